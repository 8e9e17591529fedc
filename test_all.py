"""Every test: the papers' mathematics first, then metrics, data, extras/, the layout and the docs.

No test uses the network. Those on the real corpora skip unless the data folder holds them, and
those on the field's reference scores skip unless $DIALOG_GOLDEN names their folder.
"""

import ast
import copy
import csv
import functools
import gzip
import hashlib
import http.server
import importlib
import inspect
import io
import itertools
import json
import math
import os
import random
import re
import shlex
import shutil
import socket
import struct
import subprocess
import sys
import tarfile
import threading
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import sacrebleu
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from torch import nn
from torch.testing import assert_close

import common
import dast
import data
import metrics
import ttos
from common import EOS, PAD, SOS, UNK
from data import Dialog, Goal, InputError, Turn
from extras import augmentation, bounded_teacher, dast_plus, dot_attention, grounding, ttos_plus
from extras.averaging import fit_averaged
from extras.bot.catalogue import Catalogue
from extras.bot.conversation import Conversation, Plan
from extras.bot.phrasebook import Phrasebook
from extras.consensus import consensus, known_slots
from extras.dast_bot import lexicalise
from extras.ttos_bot import fault_of, look_inside, origins
from scripts import (
    compare,
    converse,
    counting,
    efficiency,
    evidence,
    figures,
    planted,
    probe,
    record,
    reproduce,
    verdicts,
)
from support import downloads, fast_tanh, graphs, memory, parsed, threads
from support.checkpoints import load_file
from support.database import Table as ValueTable
from support.devices import pick_device
from support.domain import synonyms_of
from support.files import write_atomically
from support.fingerprint import code_of, fingerprint
from support.flags import RunSettings, dashed, kept_defaults, read_settings
from support.folder import read_state
from support.migration import FORMAT
from support.multiwoz_spelling import multiwoz_state
from support.predictions import read_predictions
from support.progress import Progress
from support.runs import Run
from support.standard_spelling import nearly_within, standard_state
from support.table import read_sheet
from support.text import as_name, placeholders
from support.vectors import read_vectors

ROOT, CPU = Path(__file__).parent, torch.device("cpu")
quick = settings(max_examples=100, deadline=None, derandomize=True, database=None)
SOURCES = [
    path
    for path in sorted([*ROOT.glob("*.py"), *ROOT.glob("[es]*/**/*.py")])
    if path.stem != "test_all"
]
on_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
both_recipes = pytest.mark.parametrize("recipe", ["paper", "plus"])


@pytest.fixture(autouse=True, scope="session")
def offline(tmp_path_factory):
    """A download that no test asked for finds an empty folder, never the network."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DIALOG_MIRROR", tmp_path_factory.mktemp("mirror").as_uri())
        yield


@pytest.fixture(autouse=True)
def seeded(tmp_path, monkeypatch):
    """Each test starts from the same seed, in an empty folder."""
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)


def needs(*corpora):
    absent = [
        name
        for name in data.PINS
        if name.startswith(corpora) and not (downloads.data_folder() / name).exists()
    ]
    if absent:
        pytest.skip(f"{absent[0]} is not in the data folder")


def golden(name):
    if not os.environ.get("DIALOG_GOLDEN"):
        pytest.skip("$DIALOG_GOLDEN is not set")
    return Path(__file__).parent / os.environ["DIALOG_GOLDEN"] / name


@functools.cache
def real_corpus(name):
    needs(name)
    return data.load_corpus(name)


def write(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def blob_id(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def read_csv(path):
    return read_sheet(path).rows


def kb_lines(rows, triples):
    return ValueTable(rows).kb_lines(rows, triples)


def read(path):
    return json.loads(Path(path).read_text(encoding="utf-8"))


def refusal(capsys, main, *argv):
    """The line with which a command refuses its input. It must exit 2 and print nothing else."""
    capsys.readouterr()
    with pytest.raises(SystemExit) as stop:
        main([*map(str, argv)])
    out, err = capsys.readouterr()
    assert (stop.value.code, out, err.count("\n")) == (2, "", 1), err
    return err


def python(*argv):
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
    return subprocess.run(
        [sys.executable, *map(str, argv)], capture_output=True, text=True, env=env
    )


# =========================================================================================== common


def weights(module):
    return copy.deepcopy(module.state_dict())


def same(first, second):
    """Are two sets of weights equal, bit for bit?"""
    return first.keys() == second.keys() and all(
        torch.equal(first[name], second[name]) for name in first
    )


def sgd(module, lr=0.01):
    return torch.optim.SGD(module.parameters(), lr)


def test_unknown_words_are_copied_under_ids_of_their_own():
    vocabulary, unknown = common.Vocabulary(["a", "b"]), {}
    assert vocabulary.encode_input("a x <eos> x".split(), unknown) == [4, 6, 7, 6]
    assert vocabulary.encode_target("b x z".split(), unknown) == [5, 6, UNK, EOS]
    assert vocabulary.decode([5, 6, 7, EOS, 4], unknown) == ["b", "x", "<eos>"]


def test_vocabulary_leaves_out_rare_words_that_can_be_copied():
    dialogs = [({"shared", "rare", "generated"}, {"generated"}), ({"shared", "once"}, set())]
    assert common.worth_knowing(dialogs) == ["generated", "shared"]


@pytest.mark.parametrize("count", [1, 8, 9, 100])
def test_batches_hold_every_item_once_with_little_padding(count):
    items = random.Random(0).sample(range(count), count)
    batches = common.shuffled_batches(items, 8, lambda item: (item, item), random.Random(0))
    assert sorted(sum(batches, [])) == sorted(items) and len(batches) == math.ceil(count / 8)
    assert all(len(batch) <= 8 and max(batch) - min(batch) < 35 for batch in batches)
    assert common.map_batches(
        lambda some: [-item for item in some], items, 8, lambda i: (i, 0)
    ) == [-i for i in items]


@pytest.mark.parametrize("directions", [1, 2])
def test_gru_and_bigru_equal_torchs_in_output_and_gradient(directions):
    theirs = nn.GRU(3, 4, batch_first=True, bidirectional=directions == 2).double()
    ours = (common.BiGRU if directions == 2 else common.GRU)(3, 4).double()
    names = {
        "W.weight": "weight_ih",
        "W.bias": "bias_ih",
        "U.weight": "weight_hh",
        "U.bias": "bias_hh",
    }
    tied = {}  # our GRUs run on their weights, so that both gradients arrive in the same place
    for name, _ in ours.named_parameters():
        end = "_l0_reverse" if name.startswith("backwards") else "_l0"
        tied[name] = getattr(theirs, names[".".join(name.split(".")[-2:])] + end)
    x, lengths = torch.randn(3, 5, 3).double().requires_grad_(), torch.tensor([3, 5, 1])
    mask, packed = (
        torch.arange(5) < lengths[:, None],
        nn.utils.rnn.pack_padded_sequence(x, lengths, True, False),
    )
    if directions == 2:
        (states, final), (expected, last) = (
            torch.func.functional_call(ours, tied, (x, mask)),
            theirs(packed),
        )
    else:
        h = torch.randn(3, 4).double()
        states, (expected, last) = (
            torch.func.functional_call(ours, tied, (x, h)),
            theirs(packed, h[None]),
        )
        final = states[range(3), lengths - 1]
    got = torch.cat([states[mask], final])
    wanted = torch.cat(
        [nn.utils.rnn.pad_packed_sequence(expected, True)[0][mask], torch.cat([*last], -1)]
    )
    assert_close(got, wanted)
    probe = torch.randn_like(got)
    assert_close(
        *(torch.autograd.grad(output, [x, *theirs.parameters()], probe) for output in (got, wanted))
    )


def test_attention_equals_torchs_and_skips_padding():
    (queries, keys, values), mask = (
        torch.randn(3, 2, 4, 5),
        torch.arange(4) < torch.tensor([[2], [4]]),
    )
    readings, attention = common.attend(queries, keys, values, mask)
    assert_close(
        readings,
        nn.functional.scaled_dot_product_attention(queries, keys, values, mask[:, None], scale=1),
    )
    assert not attention[0, :, 2:].any()


def test_copies_of_a_repeated_word_add_up():
    generated, copied = torch.tensor([[[0.1, 0.0]]]), torch.tensor([[[0.2, 0.4, 0.3]]])
    assert_close(
        common.add_copies(generated, copied, torch.tensor([[1, 2, 1]]), 3),
        torch.tensor([[[0.1, 0.5, 0.4]]]),
    )


def test_the_end_token_counts_and_padding_does_not():
    P = torch.rand(1, 4, 6).softmax(-1)
    padded, littered = (
        common.log_likelihood(P, torch.tensor([[4, EOS, *rest]])) for rest in ([PAD, PAD], [5, EOS])
    )
    assert_close(padded, torch.tensor([[P[0, 0, 4].log(), P[0, 1, EOS].log(), 0, 0]]))
    assert torch.equal(padded, littered)


class Table(NamedTuple):
    """A toy decoder for each of B sequences. Its state is the token before the previous one."""

    P: torch.Tensor  # (B, W, W, W) the next token's distribution after each pair of tokens

    @staticmethod
    def step(token, state, memory):
        return memory.P[range(len(token)), state, token], token

    def run(self, decoder, *options):
        return decoder(self.step, torch.full((len(self.P),), SOS), self, *options).tolist()


def random_table():
    return Table((1.5 * torch.randn(24, 6, 6, 6)).softmax(-1))


def plain_beam_search(P, limit, K):
    beam = [([], 0.0)]
    for _ in range(limit):
        candidates = [(tokens, total) for tokens, total in beam if EOS in tokens]
        for (tokens, total), word in itertools.product(beam, range(len(P))):
            if EOS not in tokens:
                *_, before, last = SOS, SOS, *tokens
                candidates.append(([*tokens, word], total + math.log(P[before][last][word])))
        beam = sorted(candidates, key=lambda candidate: -candidate[1] / len(candidate[0]))[:K]
    return beam[0][0]


@pytest.mark.parametrize("K", [1, 2, 3, 4])
def test_beam_search_equals_a_plain_python_one(K):
    table = random_table()
    for P, tokens in zip(table.P.tolist(), table.run(common.beam_search, 8, K), strict=True):
        expected = plain_beam_search(P, 8, K)
        assert tokens == expected + [PAD] * (len(tokens) - len(expected))


def test_a_beam_of_one_is_greedy_and_a_wider_one_is_not():
    table = random_table()
    assert (
        table.run(common.generate, 8)
        == table.run(common.beam_search, 8, 1)
        != table.run(common.beam_search, 8, 2)
    )


def test_samples_follow_the_distribution():
    P = torch.tensor([0, 0, 0.3, 0.5, 0, 0.2])
    samples = [
        *map(tuple, Table(P.expand(10_000, 6, 6, 6)).run(common.generate, 2, common.sampled))
    ]
    expected = {(EOS, PAD): 0.3} | {(a, b): float(P[a] * P[b]) for a in (3, 5) for b in (EOS, 3, 5)}
    assert {sample: samples.count(sample) / 10_000 for sample in set(samples)} == approx(
        expected, abs=0.015
    )


def toy_stage(scores, losses=(), max_steps=0, fit=common.fit, **options):
    """Two steps an epoch, each adding 1 to a weight -> the weight kept, the rate, the record."""
    model, scores, losses = nn.Linear(1, 1), iter(scores), iter(losses)
    optimiser, run = sgd(model, 1.0), Run(RunSettings(out="run", max_steps=max_steps), {})
    model.weight.data.zero_()

    def step(_):
        assert model.training
        model.weight.data += 1
        return {"loss": torch.tensor(next(losses, 1.0))}

    def validate(validated):
        assert not validated.training
        return {"score": next(scores)}

    options |= {
        "batches": lambda rng: "ab",
        "step": step,
        "validate": validate,
        "optimisers": [optimiser],
    }
    stage = fit(run, "toy", {}, model, **options)
    return model.weight.item(), optimiser.param_groups[0]["lr"], stage


def test_a_stage_keeps_its_best_epoch_halves_its_rate_and_stops():
    weight, lr, stage = toy_stage([1, 3, 2, 3, 2, 9], epochs=9, halve_after=2, stop_after=3)
    assert (weight, lr, stage["best_epoch"], stage["steps"]) == (2, 0.5, 1, 8)


def test_a_stage_that_only_does_harm_still_keeps_its_own_work():
    weight, _, stage = toy_stage([9, 1, 3, 2, 2], epochs=9, stop_after=2)
    assert (weight, stage["best_epoch"], len(stage["curve"])) == (4, 2, 5)


def test_max_steps_caps_a_stage_inside_an_epoch():
    weight, _, stage = toy_stage(range(9), max_steps=3, epochs=8)
    assert weight == stage["steps"] == 3


def test_a_nan_loss_keeps_the_last_checkpoint():
    with pytest.raises(common.RunError, match="not finite in epoch 2"):
        toy_stage(range(9), [1.0, 1.0, math.nan], epochs=3)
    checkpoint = load_file(Path("run/toy.pt"))
    assert (
        len(checkpoint["curve"]) == 2
        and checkpoint["latest"][0]["weight"] == checkpoint["best"]["weight"] == 2
    )


def test_a_checkpoint_with_one_changed_byte_is_refused():
    torch.save({"format": FORMAT, "weights": torch.zeros(10_000)}, "a.pt")
    content = bytearray(Path("a.pt").read_bytes())
    content[20_000] = 1
    with pytest.raises(common.RunError, match="damaged"):
        load_file(write("a.pt", bytes(content)))


def test_a_full_disk_leaves_the_old_file_whole(monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    path = write("model.pt", "old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(common.RunError, match="model.pt: .*No space left"):
        write_atomically(path, b"new")
    assert path.read_text() == "old" and list(Path().iterdir()) == [path]


@pytest.mark.parametrize(
    "content, cause",
    [({"format": 99}, "format 99"), ({"format": FORMAT, "object": Turn([], [])}, "damaged")],
)
def test_checkpoints_of_another_format_or_with_objects_are_refused(content, cause):
    torch.save(content, "stage.pt")
    with pytest.raises(common.RunError, match=f"stage.pt: .*{cause}"):
        load_file(Path("stage.pt"))


# ============================================================================================= ttos

WORDS = common.Vocabulary(
    "<user> <system> hi any cafe in the north try is it near area name you are welcome".split()
)
KB = [line.split() for line in ("zorba name zorba", "zorba area north", "it is near the quay")]
DIALOGS = [
    Dialog("no KB", "", [Turn("hi quentin".split(), "hi quentin".split())]),
    Dialog(
        "KB",
        "",
        [
            Turn("any cafe in the north".split(), "try zorba".split(), KB[:2], ["zorba"]),
            Turn("is it near the cafe".split(), "it is near the quay".split(), KB, ["quay"]),
        ],
    ),
]
EXAMPLES = ttos.make_examples(DIALOGS, WORDS)


def network(vocabulary=WORDS, **changes):
    sizes = {"embedding": 12, "hidden": 16, "key_size": 6, "max_reply": 8, "init_std": 0.3}
    config = ttos_plus.Settings(**sizes | changes)
    net = ttos_plus.network_class(config)(vocabulary, config)
    ttos.initialise(net, config.init_std)
    return net.eval()


def force_gates(net, g1, g2):
    net.gates.bias.data = 1e4 * (torch.tensor([g1, g2]) - 0.5)


def test_initialisation_is_the_papers():
    net = network(hidden=64, init_std=0.1)
    for gate in net.decoder.U.weight.chunk(3):
        assert_close(gate @ gate.T, torch.eye(64))
    assert net.combine.weight.std().item() == approx(0.1, abs=0.005) and not net.combine.bias.any()


def test_eq_1_by_hand():
    memory = ttos.Memory(None, torch.tensor([[1, 2]]), None, None, torch.tensor([[2, 3]]), 4)
    parts = [0.4, 0.6], [0.25, 0.75], [0.1, 0.9], [0.5], [0.8]  # P_v, P_d, P_k, g1, g2
    P = ttos.mix(*(torch.tensor([[part]]) for part in parts), memory)
    assert_close(P, torch.tensor([[[0.2, 0.3 + 0.1, 0.3 + 0.01, 0.09]]]))


def test_a_word_that_can_only_be_copied_is_never_explained_as_generated():
    net, example = network(), EXAMPLES[0]
    shares = origins(net, example)
    unknown = [word >= len(net.vocabulary) for word in example.reply]
    assert any(unknown) and [generated == 0 for generated, _, _ in shares] == unknown
    assert shares[-1] == [1, 0, 0]  # <eos> can only be generated, whatever the gates say


def test_an_empty_kb_gets_no_probability():
    net = network()
    force_gates(net, 0, 0)
    output = look_inside(net, EXAMPLES[0])
    assert output.g2.eq(1).all() and not output.P[:, PAD].any()


@pytest.mark.parametrize("gates", [None, (0, 0), (0, 1), (1, 0), (1, 1)])
@pytest.mark.parametrize("case", ["mixed", "no KB", "no text", "incar"])
def test_eq_1_sums_to_one_and_the_gradients_stay_finite(case, gates):
    dialogs = {
        "mixed": DIALOGS,
        "no KB": DIALOGS[:1],
        "no text": [Dialog("", "", [Turn([], [])])],
    }.get(case)
    net = network()
    batch = ttos.collate(
        ttos.make_examples(dialogs or real_corpus(case).splits["test"][:1], WORDS), net
    )
    if gates:
        force_gates(net, *gates)
    P = net(batch)
    assert_close(P.sum(-1), torch.ones(batch.reply.shape))
    loss = ttos.supervised_loss(P, batch.reply)
    assert loss.isfinite() and all(
        g.isfinite().all() for g in torch.autograd.grad(loss, [*net.parameters()])
    )


@pytest.mark.parametrize("row", [0, 1, 2])
def test_a_kb_line_copies_its_value(row):
    net, turn = network(), EXAMPLES[2]
    force_gates(net, 0, 0)
    attention = torch.eye(3)[row].expand(1, len(turn.reply), 3)
    net.kb_memory.register_forward_hook(lambda module, inputs, output: (output[0], attention))
    P = net(ttos.collate([turn], net))
    assert P[0, 0, WORDS.encode_target(KB[row][-1:], turn.unknown)[0]] == 1


def test_a_turn_is_the_same_alone_and_in_a_padded_batch():
    net = network()
    for turn, batched in zip(EXAMPLES, net(ttos.collate(EXAMPLES, net))):
        (alone,) = net(ttos.collate([turn], net))
        assert_close(batched[: alone.shape[0], : alone.shape[1]], alone, atol=1e-5, rtol=0)
    assert ttos.respond(net, EXAMPLES) == [ttos.respond(net, [turn])[0] for turn in EXAMPLES]


def test_step_by_step_decoding_equals_teacher_forcing_and_needs_the_carried_keys():
    net = network()
    batch = ttos.collate(EXAMPLES, net)

    def stepwise(carry_keys):
        (state, memory), steps = net.encode(batch), []
        for word in common.shift_right(batch.reply).split(1, 1):
            output, following = net.decode(word, state, memory)
            state = following if carry_keys else following._replace(keys=state.keys)
            steps.append(output.P)
        return torch.cat(steps, 1)

    assert_close(stepwise(carry_keys=True), net(batch))
    assert (stepwise(carry_keys=False) - net(batch)).abs().max() > 1e-3


def test_keys_forget_and_add_where_they_were_read():
    memory = ttos.DialogMemory(hidden=1, key_size=1)
    memory.control.bias.data = torch.tensor([0, 0, math.log(3)])  # an even read, F = 0.5, A = 0.75
    keys = torch.tensor([[[2.0], [4.0], [6.0]]])
    reading, _, keys = memory(
        torch.zeros(1, 1, 1), keys, 10 * keys, torch.tensor([[True, True, False]])
    )
    assert reading.item() == approx(30)
    assert keys.flatten().tolist() == approx([2 * 0.75 + 0.375, 4 * 0.75 + 0.375, 6])


def test_a_reply_depends_on_earlier_replies_but_not_on_its_gold_one():
    net, dialog = network(), copy.deepcopy(DIALOGS[1])
    context = "<user> any cafe in the north <system> try zorba <user> is it near the cafe"
    assert ttos.contexts(dialog)[1] == context.split()
    dialog.turns[1].reply, dialog.turns[1].entities = "something else".split(), []
    assert ttos.respond(net, ttos.make_examples([dialog], WORDS)) == ttos.respond(net, EXAMPLES[1:])


def test_training_teaches_copying_of_unseen_user_words_and_kb_values():
    def dialog(i):
        turn = Turn(
            ["i", "am", f"guest{i}"],
            [f"guest{i}", "try", f"cafe{i}"],
            [["our", "name", f"cafe{i}"]],
        )
        return Dialog(str(i), "", [turn])

    train = [dialog(i) for i in range(4)]
    net = network(ttos.build_vocabulary(train))
    batch = ttos.collate(ttos.make_examples(train, net.vocabulary), net)
    optimiser = common.adam(net, 0.02)
    for _ in range(60):
        ttos.supervised_step(net, optimiser, batch)
    assert ttos.respond(net, ttos.make_examples([dialog(77)], net.vocabulary)) == [
        ["guest77", "try", "cafe77"]
    ]


@pytest.mark.parametrize(
    "kind, reply, entities, reward",
    [
        ("dp", "try home", [], 1),
        ("dp", "sorry", [], 0),
        ("kb", "home", ["home"], 1),
        ("kb", "home or work", ["home"], 2 / 3),
        ("kb", "sorry", [], 1),
        ("kb", "work", [], 0),
    ],
)
def test_each_teacher_has_its_own_reward(kind, reply, entities, reward):
    turn = Turn([], ["try", "home"], [], entities)
    assert ttos.rewards({"home", "work"})[kind](reply.split(), turn) == approx(reward)


def test_scst_loss_by_hand():
    P = torch.full((2, 4, 5), 1 / math.e)
    samples = torch.tensor([[4, EOS, PAD, PAD], [4, 4, EOS, PAD]])  # log-probabilities -2 and -3
    rewards = torch.tensor([0.8, 0.1]), torch.tensor([0.3, 0.2])
    assert ttos.scst_loss(P, samples, *rewards).item() == approx((0.5 * 2 - 0.1 * 3) / 2)


@pytest.mark.parametrize("sample_reward, direction", [(0.8, 1), (0.3, 0), (0.1, -1)])
def test_scst_moves_a_sample_by_how_it_compares_with_the_greedy_reply(
    sample_reward, direction, monkeypatch
):
    net, turn = network(), EXAMPLES[1]
    batch = ttos.collate([turn], net)
    written = {common.sampled: batch.reply, common.likeliest: torch.tensor([[EOS]])}
    monkeypatch.setattr(common, "generate", lambda *arguments: written[arguments[-1]])
    before = common.log_likelihood(net(batch), batch.reply).sum()
    ttos.scst_step(net, sgd(net, 1e-3), [turn], lambda reply, _: sample_reward if reply else 0.3)
    assert (
        common.log_likelihood(net.eval()(batch), batch.reply).sum() - before
    ).sign() == direction


def test_the_greedy_baseline_has_no_dropout(monkeypatch):
    net, decode, decoded = network(dropout=0.2).train(), common.generate, {True: [], False: []}

    def spy(*arguments):
        tokens = decode(*arguments)
        decoded[arguments[-1] is common.sampled].append(tokens.tolist())
        return tokens

    monkeypatch.setattr(common, "generate", spy)
    for _ in range(2):
        ttos.scst_step(net, sgd(net, 0), EXAMPLES, lambda reply, turn: len(reply))
        assert net.training
    assert decoded[False][0] == decoded[False][1] and decoded[True][0] != decoded[True][1]


def gan(device=CPU, **changes):
    """A student with its dropout on, two teachers as their stages leave them, and two Ds."""
    student, *teachers = (network(**changes).to(device) for _ in range(3))
    discriminators = nn.ModuleList(
        ttos.Discriminator(len(WORDS), student.settings) for _ in teachers
    )
    return student.train(), nn.ModuleList(teachers), discriminators.to(device)


@pytest.mark.parametrize("dropout_in_the_copy", [True, False])
def test_dropout_does_not_tell_a_student_from_its_own_copy(dropout_in_the_copy):
    """The second case shows that a discriminator would find that cue, if it were there."""
    student = network(dropout=0.5).train()
    twin = copy.deepcopy(student).eval()
    if not dropout_in_the_copy:
        twin.dropout.p = 0
    discriminators = nn.ModuleList([ttos.Discriminator(len(WORDS), student.settings)])
    optimisers = sgd(student, 0), common.adam(discriminators, 0.03)
    batch = ttos.collate(EXAMPLES * 10, student)
    for _ in range(60):
        ttos.adversarial_step(student, [twin], discriminators, *optimisers, batch)
    accuracy = ttos.discriminator_accuracy(student, [twin], discriminators, [batch] * 20)
    assert accuracy == approx(0.5, abs=0.03) if dropout_in_the_copy else accuracy > 0.65


def test_planted_scst_raises_a_reward_that_supervision_does_not():
    assert planted.scst_task(on=True) == {"before": 0, "after": 1}
    assert planted.scst_task(on=False)["after"] == 0


def test_planted_the_gan_passes_on_what_only_the_teacher_knows():
    assert planted.gan_task(on=True)["after"] > 0.9 > 0.5 > planted.gan_task(on=False)["after"]


def test_gan_losses_by_hand():
    def D(P, mask):
        return P.flatten().logit()

    student, teacher = torch.full((3, 1, 1), 0.2), torch.full((3, 1, 1), 0.9)  # a batch of three
    mask = torch.ones(3, 1, dtype=torch.bool)
    assert ttos.discriminator_loss(D, student, teacher, mask).item() == approx(
        -math.log(0.8) - math.log(0.9)
    )
    assert ttos.generator_loss([D, D], student, mask).item() == approx(-2 * math.log(0.2))


def test_eq_10_alone_reaches_the_student_and_ignores_padding():
    student, _, discriminators = gan()
    batch = ttos.collate(EXAMPLES, student)
    P, mask = student(batch), common.through_eos(batch.reply)
    loss = ttos.generator_loss(discriminators, P, mask)
    at_output, *at_weights = torch.autograd.grad(loss, [P, *student.parameters()])
    assert all(gradient.any() for gradient in at_weights) and torch.equal(at_output.any(-1), mask)


def test_each_gan_update_changes_only_its_own_network():
    networks = student, teachers, discriminators = gan()
    optimisers, history = (sgd(student), sgd(discriminators)), [[*map(weights, networks)]]
    for optimiser in optimisers:
        optimiser.register_step_post_hook(lambda *_: history.append([*map(weights, networks)]))
    ttos.adversarial_step(
        student, teachers, discriminators, *optimisers, ttos.collate(EXAMPLES, student)
    )
    changed = [
        [not same(*pair) for pair in zip(before, after)]
        for before, after in itertools.pairwise(history)
    ]
    assert changed == [[False, False, True], [True, False, False]]
    assert all(parameter.grad is None for parameter in teachers.parameters())


@pytest.mark.parametrize("alpha", [0, 2])
@pytest.mark.parametrize("distill", ["gan", "kd"])
def test_eq_11_weighs_the_teachers_term_by_alpha(distill, alpha):
    student, teachers, discriminators = gan(alpha=alpha, clip=math.inf, dropout=0)
    batch = ttos.collate(EXAMPLES, student)
    P, mask = student(batch), common.through_eos(batch.reply)
    log_P = (P[mask] + 1e-12).log()
    if distill == "gan":
        term = -sum(D(P, mask).sigmoid().log().sum() for D in discriminators)
    else:
        term = sum(
            nn.functional.kl_div(log_P, teacher(batch)[mask].detach(), reduction="sum")
            for teacher in teachers
        )
    expected = (
        nn.functional.nll_loss(log_P, batch.reply[mask], reduction="sum") + alpha * term
    ) / len(EXAMPLES)
    gradients = torch.autograd.grad(expected, [*student.parameters()])
    if distill == "gan":
        optimisers = sgd(student), sgd(discriminators, 0)
        reported = ttos.adversarial_step(student, teachers, discriminators, *optimisers, batch)
    else:
        reported = ttos.kd_step(student, teachers, sgd(student), batch)
    loss = reported["loss"]
    assert_close(reported["loss_g"], term / len(EXAMPLES), atol=1e-4, rtol=1e-4)
    assert_close(
        [loss, *(p.grad for p in student.parameters())],
        [expected, *gradients],
        atol=1e-4,
        rtol=1e-4,
    )


def ttos_steps(device, **changes):
    """The losses of a supervised, an adversarial and a distilling step."""
    student, teachers, discriminators = gan(device, **changes)
    optimisers = [common.adam(module, 1e-3) for module in (student.train(), discriminators)]
    batch = ttos.collate(EXAMPLES, student)
    steps = [
        ttos.supervised_step(student, optimisers[0], batch),
        ttos.adversarial_step(student, teachers, discriminators, *optimisers, batch),
        ttos.kd_step(student, teachers, optimisers[0], batch),
    ]
    return [step["loss"] for step in steps]


def test_ttos_steps_never_leave_their_device():
    """The meta device holds no numbers, so reading one back or mixing in a CPU tensor raises."""
    assert all(loss.is_meta for loss in ttos_steps(torch.device("meta"), **ttos_plus.PLUS))


TTOS_STAGES = ["student", "teacher_dp", "teacher_kb", "ttos"]
TINY_TTOS = """--embedding 8 --hidden 8 --key-size 4 --max-reply 6 --batch-size 8 --device cpu
    --lr 0.05 --scst-lr 0.01 --gan-lr 0.05 --epochs 2 --scst-epochs 2 --gan-epochs 2""".split()


@pytest.fixture(scope="session")
def cafes(tmp_path_factory):
    data.write_demo(folder := tmp_path_factory.mktemp("cafes"), size=8)
    return folder


def run_ttos(dataset, *flags, out="run"):
    ttos.main([*map(str, ["--dataset", dataset, "--out", out, *TINY_TTOS, *flags])])
    return Path(out)


@pytest.fixture(scope="session")
def ttos_run(cafes, tmp_path_factory):
    """A finished, unbroken run. Tests only read it."""
    return run_ttos(cafes, out=tmp_path_factory.mktemp("ttos"))


def assert_same_training(first, second, stages):
    """The same weights, bit for bit, and the same losses and dev scores on the way."""
    for stage in stages:
        a, b = (torch.load(run / f"{stage}.pt", weights_only=True) for run in (first, second))
        assert same(a["best"], b["best"]) and a["curve"] == b["curve"], stage


def kill(monkeypatch, command, label):
    """Interrupt a command after one step of the epoch whose progress line starts with `label`."""
    update = Progress.update

    def dying(self, *step, **named):
        if self.label.startswith(label):
            raise KeyboardInterrupt
        update(self, *step, **named)

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="130"):
        patch.setattr(Progress, "update", dying)
        command()


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_ttos_run_folder(ttos_run, cafes, capsys):
    results = read(ttos_run / "results.json")
    assert results["config"]["hidden"] == 8 and "from" in results["config"]
    assert results["data"]["db.csv"] == {
        "blob": blob_id((cafes / "db.csv").read_bytes()),
        "pinned": False,
    }
    assert {"device", "versions", "seconds"} <= results.keys()
    assert results["speed"].keys() == {"supervised", "scst", "adversarial", "decode"}
    assert {system: set(scores) for system, scores in results["scores"].items()} == dict.fromkeys(
        TTOS_STAGES, {"bleu", "f1_word", "f1_micro", "f1_macro"}
    )
    net = ttos.Bot(ttos_run).network
    replies = ttos.respond(
        net, ttos.make_examples(data.load_corpus(str(cafes)).splits["test"], net.vocabulary)
    )
    assert (ttos_run / "predictions.txt").read_text().splitlines() == [*map(" ".join, replies)]
    assert rescore(capsys, cafes, ttos_run / "predictions.txt") == results["scores"]["ttos"]


@pytest.fixture(scope="session")
def ttos_runs(ttos_run, cafes, tmp_path_factory):
    """A finished, unbroken run of each recipe."""
    paper = run_ttos(cafes, "--recipe", "paper", out=tmp_path_factory.mktemp("ttos"))
    return {"paper": paper, "plus": ttos_run}


@both_recipes
def test_ttos_records_what_each_mechanism_does(recipe, ttos_runs):
    stages = read(ttos_runs[recipe] / "results.json")["stages"]
    assert all(stage["best_epoch"] > 0 for stage in stages.values())
    assert {"reward_sampled", "reward_greedy"} <= stages["teacher_kb"]["curve"][1].keys()
    point = stages["ttos"]["curve"][1]
    assert point["loss"] == approx(point["loss_s"] + point["loss_g"])
    assert point["loss_d"] > 0 and 0 <= point["d_accuracy"] <= 1
    assert "1.W.weight" in load_file(ttos_runs[recipe] / "ttos.pt")["others"][-1]  # D_KB's


@both_recipes
@pytest.mark.parametrize("stage", TTOS_STAGES)
def test_ttos_killed_in_any_stage_ends_like_an_unbroken_run(
    stage, recipe, ttos_runs, cafes, monkeypatch, capsys
):
    command, unbroken = functools.partial(run_ttos, cafes, "--recipe", recipe), ttos_runs[recipe]
    kill(monkeypatch, command, f"{stage} 2/")
    capsys.readouterr()
    run = command()
    assert capsys.readouterr().err.startswith(f"{stage} 2/")
    assert read(run / "results.json")["config"]["recipe"] == recipe
    assert_same_training(run, unbroken, TTOS_STAGES)
    assert read(run / "results.json")["scores"] == read(unbroken / "results.json")["scores"]


def chat(script, monkeypatch, capsys, text, *flags):
    capsys.readouterr()
    monkeypatch.setattr(sys, "stdin", io.StringIO(text))
    script.main(["--chat", *map(str, flags)])
    return capsys.readouterr()


def test_ttos_chat_answers_line_by_line_and_forgets_at_an_empty_one(ttos_run, monkeypatch, capsys):
    out, err = chat(
        ttos,
        monkeypatch,
        capsys,
        "Tea in the north?\nPhone?\n\nTea in the north?",
        ttos_run,
        "--explain",
    )
    first, _, again = out.splitlines()
    assert (
        first == again == ttos.Bot(ttos_run).reply("Tea in the north?")
        and err.count("from dialog") == 3
    )


def test_ttos_chat_speaks_of_another_database_in_its_spelling(ttos_run):
    bot = ttos.Bot(ttos_run, write("db.csv", "Name;Phone\nMcZed Ünlimited;555 1234\n"))
    assert "McZed Ünlimited" in bot.reply("The phone of mczed unlimited?")
    assert "555 1234" not in bot.reply("And the phone of Quux?")


def test_a_chat_refuses_a_line_past_a_limit_and_goes_on(ttos_run, monkeypatch, capsys):
    lines = ["a " * 301, "a" * 300_000, *["hi"] * 101, "", "hi"]
    bot = ttos.Bot(ttos_run)
    monkeypatch.setattr(ttos, "respond", lambda *_: [["hello"]])
    monkeypatch.setattr("extras.ttos_bot.Bot", lambda *_: bot)
    replies = chat(ttos, monkeypatch, capsys, "\n".join(lines), ttos_run).out.splitlines()
    refused = [number for number, reply in enumerate(replies) if "at most" in reply]
    assert refused == [0, 1, 102] and len(replies) == 104


def test_a_chat_is_utf_8_whatever_the_locale_and_quiet_in_a_closed_pipe(ttos_run):
    db = write("db.csv", "name,phone\nŁódź \x1b[31mBar,555 1234\n")
    command = [sys.executable, ROOT / "ttos.py", "--chat", ttos_run, "--db", db]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, **pipes) as p:
        p.stdin.write(b"caf\xe9\nthe phone of lodz bar?\n")
        p.stdin.flush()
        p.stdout.readline()
        assert "Łódź Bar" in p.stdout.readline().decode()
        p.stdout.close()
        p.stdin.write(b"hi\n")
        p.stdin.close()
        assert (p.stderr.read(), p.wait()) == (b"", 141)


def test_chat_refuses_what_is_no_model_of_its_script(ttos_run, capsys):
    assert "not a model of dast.py" in refusal(capsys, dast.main, "--chat", ttos_run)
    assert "not the folder of a finished run" in refusal(capsys, ttos.main, "--chat", "nowhere")
    assert "damaged" in refusal(capsys, ttos.main, "--chat", write("bad/model.pt", "x").parent)


def test_a_complete_run_is_printed_again_untouched(ttos_run, cafes, capsys):
    before = contents(shutil.copytree(ttos_run, "run"))
    capsys.readouterr()
    assert contents(run_ttos(cafes)) == before
    out, err = capsys.readouterr()
    assert "stored result" in err and err.count("\n") == 1
    assert all(word in out for word in [*TTOS_STAGES, "f1_word"])


def test_other_settings_or_data_on_the_same_folder_are_refused(ttos_run, cafes, capsys):
    before = contents(shutil.copytree(ttos_run, "run"))
    data.write_demo(Path("other"), size=9)
    assert "--gan-lr 0.05;" in refusal(capsys, lambda argv: run_ttos(*argv), cafes, "--gan-lr", 0.5)
    assert "dialogs.jsonl" in refusal(capsys, lambda argv: run_ttos(*argv), "other")
    assert contents("run") == before


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: write(path, b"PK")])
def test_a_moved_run_that_lost_its_model_is_rebuilt_from_its_stages(
    damage, ttos_run, cafes, capsys
):
    damage(shutil.copytree(ttos_run, Path("moved")) / "model.pt")
    run_ttos(f"{cafes}/", out="moved")  # the same data, by another spelling of its path
    out, err = capsys.readouterr()
    assert "The run is in moved" in out and " 1/" not in err
    assert same(*(load_file(Path(run, "model.pt"))["weights"] for run in ("moved", ttos_run)))


def test_a_folder_has_one_writer(cafes, capsys):
    with Run(RunSettings(out="run"), {}):
        assert "in use" in refusal(capsys, lambda argv: run_ttos(*argv), cafes)
    assert (run_ttos(cafes, "--max-steps", 1) / "results.json").exists()


def test_a_run_whose_loss_was_not_finite_accepts_other_settings(ttos_run, cafes, capsys):
    with pytest.raises(SystemExit):
        run_ttos(cafes, "--from", ttos_run, "--alpha", 1e39)
    assert "not finite" in capsys.readouterr().err
    run = run_ttos(cafes)
    assert capsys.readouterr().err.startswith("ttos 0/") and (run / "ttos.old1").exists()
    assert_same_training(run, ttos_run, TTOS_STAGES)


def test_from_takes_an_unfinished_stage_and_overtakes_an_interrupted_one(
    ttos_run, cafes, monkeypatch, capsys
):
    kill(monkeypatch, lambda: run_ttos(cafes, out="stopped"), "student 2/")
    capsys.readouterr()
    assert_same_training(run_ttos(cafes, "--from", "stopped"), ttos_run, TTOS_STAGES)
    assert "student 1/" not in capsys.readouterr().err
    run_ttos(cafes, "--from", ttos_run, out="stopped")
    assert capsys.readouterr().err.count("taken from") == 4


def test_from_takes_nothing_after_a_stage_that_it_had_to_train(ttos_run, cafes, capsys):
    def trained(*flags, out):
        capsys.readouterr()
        run_ttos(cafes, "--from", *flags, out=out)
        return [line.split()[0] for line in capsys.readouterr().err.splitlines() if " 1/" in line]

    assert trained(ttos_run, "--retrain", "teacher_kb", out="a") == ["teacher_kb", "ttos"]
    (shutil.copytree(ttos_run, Path("gap")) / "teacher_dp.pt").unlink()
    assert trained("gap", out="b") == TTOS_STAGES[1:]
    assert trained(ttos_run, "--max-steps", 1, "--alpha", 2, out="c") == ["ttos"]
    steps = {name: stage["steps"] for name, stage in read("c/results.json")["stages"].items()}
    assert steps["ttos"] == 1 < steps["student"]
    for flags, cause in (["--from", ttos_run], "has only the stages"), ([], "needs --from"):
        assert cause in refusal(capsys, lambda a: run_ttos(cafes, *a), "--retrain", "x", *flags)


def test_a_fingerprint_ignores_comments_and_layout_and_the_other_paper():
    plain = fingerprint("def f(x):\n    return g(x, 'a')")
    assert fingerprint('def f(x):\n  "Why."\n  return g(  # how\n    x, "a",\n  )') == plain
    assert fingerprint("def f(x):\n    return g(x, 'b')") != plain
    files = code_of(ROOT / "ttos.py").keys()
    assert {"common.py", "support/table.py"} <= files
    assert not {"dast.py", "extras/chat.py"} & files


def copy_of_the_project():
    """Its source, in the current folder."""
    for path in SOURCES:
        write(path.relative_to(ROOT), path.read_bytes())


def test_edited_code_is_never_answered_with_an_old_result(cafes):
    copy_of_the_project()

    def run(*flags):
        done = python("ttos.py", "--dataset", cafes, *TINY_TTOS, "--recipe=paper", *flags)
        assert done.returncode == 0, done.stderr
        return done

    def curve(folder, stage):
        return read(f"{folder}/results.json")["stages"][stage]["curve"]

    run("--out", "run")
    before = contents("run")
    source = Path("ttos.py").read_text(encoding="utf-8")
    loss = "-log_likelihood(P, reply).sum(1)"
    source = source.replace("    hops: int", '    beta: float = flag(0.5, "new")\n    hops: int')
    write("ttos.py", source.replace(loss, "-log_likelihood(P, reply).mean(1)"))
    assert "before an edit to ttos.py" in run("--out", "run").stderr
    assert contents("run.old1") == before
    assert all(curve("run", stage) != curve("run.old1", stage) for stage in TTOS_STAGES)

    printed = run("--out", "kept", "--from", "run.old1").stdout
    assert "trained these stages: student, teacher_dp, teacher_kb." in printed
    assert curve("kept", "student") == curve("run.old1", "student")
    assert curve("kept", "ttos") != curve("run.old1", "ttos")

    run("--out", "kept", "--from", "run.old1", "--retrain", "teacher_kb")
    assert read("kept/results.json")["other_code"] == ["student", "teacher_dp"]


def test_a_finished_stage_or_result_is_never_replaced(ttos_run, cafes, capsys):
    short = run_ttos(cafes, "--max-steps", 1)
    before = (short / "student.pt").read_bytes()
    (short / "results.json").unlink()
    run_ttos(cafes, "--max-steps", 1, "--from", ttos_run)
    assert (short / "student.pt").read_bytes() == before
    for path in short.glob("*.pt"):
        path.unlink()
    assert "--max-steps 1" in refusal(capsys, lambda argv: run_ttos(*argv), cafes)


def test_from_stops_where_it_can_take_nothing(ttos_run, dast_run, cafes, capsys):
    def main(argv):
        run_ttos(cafes, *argv)

    assert "has --seed 0" in refusal(capsys, main, "--from", ttos_run, "--seed", 1)
    assert "has no student.pt" in refusal(capsys, main, "--from", dast_run)


def test_a_new_run_says_what_it_understood_of_a_folder(capsys):
    run_ttos(own_folder("Our cafes\n" + DB), "--max-steps", 1)
    err = capsys.readouterr().err
    assert "2 rows, named by 'name', with the columns area, phone" in err
    assert "footers in lines 1" in err and "6 of the table's values in their 3 replies" in err


@pytest.mark.parametrize(
    "error, status", [(KeyboardInterrupt, 130), (RuntimeError("can't allocate memory"), 2)]
)
def test_ctrl_c_and_a_lack_of_memory_end_in_one_line(error, status, monkeypatch, capsys):
    def fail(_):
        raise error

    monkeypatch.setattr(data, "load_corpus", fail)
    with pytest.raises(SystemExit, match=str(status)):
        ttos.main([])
    assert capsys.readouterr().err.strip().count("\n") == 0


def test_ctrl_c_while_torch_loads_ends_in_one_line():
    write("torch.py", "raise KeyboardInterrupt")
    env = os.environ | {"PYTHONPATH": os.getcwd()}
    done = subprocess.run([sys.executable, ROOT / "dast.py"], env=env, capture_output=True)
    assert done.returncode and done.stderr.split() == [b"interrupted"]


@pytest.mark.parametrize("name", ["run.json", "teacher_dp.pt"])
def test_a_damaged_file_of_a_run_is_named(name, ttos_run, cafes, capsys):
    shutil.copytree(ttos_run, "run", ignore=shutil.ignore_patterns("results.json"))
    write(f"run/{name}", (ttos_run / name).read_bytes()[:100])
    assert f"{name}: damaged" in refusal(capsys, lambda argv: run_ttos(*argv), cafes)


@pytest.mark.parametrize(
    "flags, taken, trained",
    [
        ("--teachers dp", ["student", "teacher_dp"], ["ttos"]),
        ("--teachers kb", ["student", "teacher_kb"], ["ttos"]),
        ("--teachers placebo", ["student"], ["ttos"]),
        ("--distill kd", TTOS_STAGES[:3], ["ttos"]),
        ("--scst-epochs 1", ["student"], TTOS_STAGES[1:]),
    ],
)
def test_ablations_take_over_the_stages_that_match(flags, taken, trained, ttos_run, cafes, capsys):
    run = run_ttos(cafes, "--from", ttos_run, *flags.split())
    log = capsys.readouterr().err.splitlines()
    assert [line.split()[0] for line in log if " 1/" in line] == trained
    results, original = read(run / "results.json"), read(ttos_run / "results.json")
    assert list(results["scores"]) == taken + trained
    assert results["stages"][trained[0]]["curve"] != original["stages"][trained[0]]["curve"]
    assert_same_training(run, ttos_run, taken)


@both_recipes
def test_the_test_file_changes_no_trained_weight(recipe):
    first = run_ttos(benchmark_folder("a", "try"), "--recipe", recipe, out="first")
    second = run_ttos(benchmark_folder("b", "xenia"), "--recipe", recipe, out="second")
    assert_same_training(first, second, TTOS_STAGES)
    assert not {"xenia", "xenias", "yara", "yaras"} & set(load_file(second / "model.pt")["words"])


def test_vectors_start_the_embeddings_and_untrained_stages_are_reported(capsys):
    vectors = write("vectors.txt", "cafe 1 2 3 4 5 6 7 8\nemu 8 7 6 5 4 3 2 1\n")
    untrained = "--epochs 0 --scst-epochs 0 --gan-epochs 0".split()
    model = load_file(
        run_ttos(benchmark_folder("folder", "xenia"), "--vectors", vectors, *untrained) / "model.pt"
    )
    assert model["weights"]["embed.weight"][
        common.SPARE + model["words"].index("cafe")
    ].tolist() == [*range(1, 9)]
    assert capsys.readouterr().out.count("the weights that the stage started from") == 4


def test_default_folders_differ_with_the_settings():
    commands = ["", "--seed 1", "--seed 2", "--teachers dp", "--dataset incar"]
    folders = {Path(read_settings(ttos.Settings, "", command.split()).out) for command in commands}
    assert len(folders) == len(commands) and {folder.parent for folder in folders} == {Path("runs")}


@pytest.mark.parametrize(
    "flags, cause",
    [
        ("--dataset nowhere", "nowhere"),
        ("--dataset .", "db.csv"),
        ("--teachers none", "--teachers"),
        ("--hidden many", "--hidden"),
        ("--batch-size 0", "--batch-size"),
        ("--lr nan", "--lr"),
        ("--lr 1e30", "--lr"),
        ("--hidden 100000", "--hidden"),
        ("--colour red", "--colour"),
        ("--vectors absent.txt", "absent.txt"),
        ("--vectors own/db.csv", "db.csv:1"),
        ("--from own", "not a run folder"),
        ("--out own", "neither empty nor a run folder"),
        ("--device cuda", "no CUDA device"),
    ],
)
def test_ttos_mistakes_exit_2_with_one_line(flags, cause, capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert cause in refusal(
        capsys, ttos.main, "--dataset", own_folder(), *TINY_TTOS, *flags.split()
    )
    assert not Path("runs").exists()


def test_ttos_learns_the_demo_and_names_entities_it_never_saw():
    splits = data.load_corpus("demo").splits
    seen = {
        word
        for dialog in splits["train"]
        for t in dialog.turns
        for word in itertools.chain(t.reply, *t.kb)
    }
    unseen = [
        entity not in seen
        for dialog in splits["test"]
        for turn in dialog.turns
        for entity in turn.entities
    ]
    assert metrics.mean(unseen) > 0.3
    ttos.main(["--dataset", "demo", "--out", "run"])
    assert read("run/results.json")["scores"]["ttos"]["f1_micro"] >= 90
    # The GAN acts: L_G, which is 2 log 2 by chance, is in the loss, and it moves the student.
    ttos.main(["--dataset", "demo", "--out", "control", "--from", "run", "--alpha", "0"])
    gan, control = (load_file(Path(run, "ttos.pt")) for run in ("run", "control"))
    assert gan["curve"][1]["loss"] - control["curve"][1]["loss"] > 1
    assert not same(gan["best"], control["best"])


# ============================================================================================= dast

DAST_SCORES = {"inform", "success", "inform_strict", "success_strict", "bleu", "slot_f1", "act_f1"}


@pytest.fixture(scope="session")
def domain(cafes):
    return data.load_domains([str(cafes)])[0]


def learners(domain, device=CPU, **changes):
    """A float64 student, its teacher, and three turns that differ in length."""
    config = dast.Settings(
        **{"vectors": "none", "embedding": 6, "hidden": 10, "max_span": 8} | changes
    )
    vocabulary = common.Vocabulary(dast.words_of(domain.dialogs[:3]))
    student = dot_attention.Student(vocabulary, config).double().to(device)
    examples = dast.labelled_examples(domain.dialogs, domain, student.vocabulary)[:3]
    return student, bounded_teacher.MetaTeacher(config).double().to(device), examples


def as_vector(tensors):
    return torch.cat([tensor.flatten() for tensor in tensors])


def meta_loss(student, teacher, batch):
    return dast.adapted_loss(student, batch, dast.token_weights(teacher, student, batch))


def test_transformer_layer_equals_torchs_in_output_and_gradient():
    ours, theirs = (
        dast.TransformerLayer(10, 5),
        nn.TransformerEncoderLayer(10, 5, 10, dropout=0, batch_first=True),
    )
    for mine, their in zip(ours.parameters(), theirs.parameters(), strict=True):
        mine.data = their.data.normal_(std=0.5)
    x, mask = torch.randn(2, 4, 10, requires_grad=True), torch.arange(4) < torch.tensor([[2], [4]])
    got, wanted = ours(x, mask)[mask], theirs(x, src_key_padding_mask=~mask)[mask]
    assert_close(got, wanted)
    probe = torch.randn_like(got)
    gradients = [
        torch.autograd.grad(y, [x, *net.parameters()], probe)
        for y, net in ((got, ours), (wanted, theirs))
    ]
    assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_additive_attention_is_bahdanaus_with_a_softmax_for_each_source():
    attention, h = dast.Attention(sources=2, hidden=4), torch.randn(1, 4)
    words = torch.tensor([[5, 6, PAD]]), torch.tensor([[7, 8]])
    sources = [dast.Source(torch.randn(*some.shape, 4), some) for some in words]
    expected = []
    for U_a, source in zip(attention.U_a, sources):
        states = source.states[0, :2]
        energies = [attention.v((attention.W_a(h[0]) + U_a(h_j)).tanh()).exp() for h_j in states]
        expected.append(sum(e * h_j for e, h_j in zip(energies, states)) / sum(energies))
    assert_close(attention(h, attention.prepare(sources))[0], torch.cat(expected))


both_attentions = pytest.mark.parametrize("attention", ["additive", "dot"])


@both_attentions
def test_a_decoder_writes_by_the_steps_that_it_trains_on(attention, domain):
    student, _, examples = learners(domain, attention=attention)
    batch, decoder = dast.collate(examples, student), student.decoder_B
    memory = student.belief_memory(student.encode(batch))
    h, steps = memory.start, []
    for word in common.shift_right(batch.belief).unbind(1):
        P, h = decoder.next_word(word, h, memory)
        steps.append(P)
    assert_close(-common.log_likelihood(torch.stack(steps, 1), batch.belief), student(batch)[0])
    attention_weights = [*decoder.attention.parameters()]
    at_attention = torch.autograd.grad(h.sum(), attention_weights, allow_unused=True)
    feeds_the_gru = all(gradient is not None for gradient in at_attention)
    assert feeds_the_gru == (attention == "additive")


@both_attentions
def test_the_students_losses_ignore_padding_and_other_turns(attention, domain):
    student, _, examples = learners(domain, attention=attention)
    together = student(dast.collate(examples, student))
    for i, turn in enumerate(examples):
        for (alone,), batched in zip(student(dast.collate([turn], student)), together, strict=True):
            assert_close(nn.functional.pad(alone, (0, batched.shape[1] - len(alone))), batched[i])


def test_a_tokens_loss_counts_generating_it_and_every_copy_of_it(domain):
    decoder = learners(domain)[0].decoder_R
    V = len(decoder.word_bias)
    copy_words = [5, V, 5, V - 1, V + 1]
    memory = dast.Memory(None, None, (), None, torch.tensor([copy_words]), None, V + 2)
    span, choices = [5, V, V - 1, V + 1, 6, EOS], torch.randn(1, 7, V + 5).softmax(-1)
    decoder.choices = lambda *_: choices
    writes = [*range(V), *copy_words]
    P = [sum(p for p, word in zip(row, writes) if word == y) for row, y in zip(choices[0], span)]
    decoder.read = lambda *_: (None, None)
    losses, _ = decoder.cross_entropy(torch.tensor([[*span, PAD]]), memory)
    assert losses[0].tolist() == approx([*(-math.log(p) for p in P), 0], abs=1e-5)


def test_the_match_vector_reaches_the_act_and_reply_but_not_the_belief(domain):
    student, _, examples = learners(domain)
    batch = dast.collate(examples, student)
    other = student(batch._replace(match=batch.match.roll(1, 1)))
    assert [torch.equal(*pair) for pair in zip(student(batch), other)] == [True, False, False]


@pytest.mark.parametrize("part", ["encoder_B", "encoder_C", "decoder_B", "decoder_A", "decoder_R"])
def test_every_gru_uses_its_adapted_weights(part, domain):
    student, _, examples = learners(domain)
    batch, before = dast.collate(examples, student), weights(student)
    adapted = {
        name: 2 * value for name, value in before.items() if name.startswith(part) and ".U." in name
    }
    assert not torch.allclose(
        torch.func.functional_call(student, adapted, (batch,))[-1], student(batch)[-1]
    )
    assert same(weights(student), before)


@pytest.mark.parametrize("whose", ["student", "teacher"])
@pytest.mark.parametrize("order", [1, 2])
def test_the_meta_gradient_matches_finite_differences(order, whose, domain):
    """Order 2 gives the true slope, and order 1 the slope with the inner step held fixed."""
    student, teacher, examples = learners(domain, order=order, inner_lr=0.3)
    batch = dast.collate(examples, student)
    first_omega = teacher(batch, student).detach()
    parameters = [*(student if whose == "student" else teacher).parameters()]
    gradient = as_vector(torch.autograd.grad(meta_loss(student, teacher, batch), parameters))
    start, direction = as_vector(parameters).detach(), torch.randn_like(gradient)

    def inner_step(omega):
        loss = dast.weighted_loss(student(batch), batch, omega)
        return -0.3 * as_vector(torch.autograd.grad(loss, [*student.parameters()]))

    def loss_at(distance):
        nn.utils.vector_to_parameters(start + distance * direction, parameters)
        # For the student omega is a constant, although the teacher reads its encoder.
        omega = first_omega if whose == "student" else teacher(batch, student).detach()
        stepped = copy.deepcopy(student)
        step = inner_step(omega) if order == 2 else first_step
        nn.utils.vector_to_parameters(as_vector(student.parameters()) + step, stepped.parameters())
        return dast.weighted_loss(stepped(batch), batch, omega).item()

    first_step = inner_step(first_omega)
    slope = (loss_at(1e-6) - loss_at(-1e-6)) / 2e-6
    assert abs(slope) > 1e-3 and (gradient @ direction).item() == approx(slope, rel=1e-5)


@pytest.mark.parametrize("method", ["dast", "maml", "transfer"])
def test_uniform_weights_give_the_maml_loss(method, domain):
    student, teacher, examples = learners(domain, method=method, inner_lr=0.3)
    batch, stepped = dast.collate(examples, student), copy.deepcopy(student)
    teacher.W.weight.data.zero_()

    def cross_entropy():
        spans = zip(stepped(batch), (batch.belief, batch.act, batch.reply))
        return sum((losses.sum(1) / (span != PAD).sum(1)).mean() for losses, span in spans)

    cross_entropy().backward()
    sgd(stepped, 0 if method == "transfer" else 0.3).step()
    assert meta_loss(student, teacher if method == "dast" else None, batch).item() == approx(
        cross_entropy().item()
    )


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("mover, direction", [("student", -1), ("teacher", 1)])
def test_the_teacher_raises_the_loss_that_the_student_lowers(mover, direction, order, domain):
    student, teacher, examples = learners(domain, order=order, l2=0)
    batch = dast.collate(examples, student)
    rates = {"student": 0, "teacher": 0, mover: 1e-4}
    optimisers = dast.Optimisers(
        common.adam(student, rates["student"]), common.adam(teacher, rates["teacher"])
    )
    loss = dast.meta_step(student, teacher, optimisers, [batch])
    assert (meta_loss(student, teacher, batch) - loss).sign() == direction


@pytest.mark.parametrize("l2, direction", [(1e4, -1), (-1e4, 1)])
def test_the_sign_of_the_l2_term_decides_whether_weights_part_or_meet(l2, direction, domain):
    student, teacher, examples = learners(domain, l2=l2)
    batch = dast.collate(examples, student)
    before = torch.special.entr(teacher(batch, student)).sum()
    optimisers = dast.Optimisers(sgd(student, 0), common.adam(teacher, 1e-4))
    dast.meta_step(student, teacher, optimisers, [batch])
    assert (torch.special.entr(teacher(batch, student)).sum() - before).sign() == direction


@pytest.mark.parametrize("seed", range(3))
def test_planted_maml_learns_sine_waves_at_both_orders(seed):
    def error(method, order):
        student = planted.sine_student(method, order, 600, seed)
        return planted.sine_errors(student, 10, 30)["1 steps"]

    second, first, pretrained = error("maml", 2), error("maml", 1), error("transfer", 1)
    assert second < 2 / 3 * pretrained and second < first < 0.85 * pretrained


@pytest.mark.parametrize("seed", range(3))
def test_planted_the_teacher_finds_domain_words_and_speeds_up_their_learning(seed):
    on, off = planted.teacher_task(True, seed), planted.teacher_task(False, seed)
    assert on["weight"] > 1.1 > off["weight"]
    gains = [figures["loss without"] - figures["loss with teacher"] for figures in (on, off)]
    assert gains[0] > 0.1 > gains[1]


@pytest.mark.parametrize("method", ["maml", "transfer"])
def test_validation_takes_the_inner_step_and_leaves_the_student_alone(method, domain):
    student, _, examples = learners(domain, method=method, inner_lr=0.1)
    batch, before = dast.collate(examples, student), weights(student)
    point = dast.dev_figures(student, None, [[batch]])
    assert point["loss_after"] == -point["score"] == approx(meta_loss(student, None, batch).item())
    assert (point["loss_after"] < point["loss_before"]) == (method == "maml")
    assert same(weights(student), before) and point["entropy"] == approx(1)


def test_eq_1_sums_over_domains(domain):
    student, teacher, examples = learners(domain, clip=math.inf)
    batches = [dast.collate(some, student) for some in (examples[:1], examples[1:])]
    expected = torch.autograd.grad(
        sum(meta_loss(student, teacher, batch) for batch in batches), [*student.parameters()]
    )
    dast.meta_step(student, teacher, dast.make_optimisers(student, teacher), batches)
    assert_close([parameter.grad for parameter in student.parameters()], [*expected])


def test_weights_depend_on_the_context_but_not_on_padding_or_other_turns(domain):
    student, teacher, examples = learners(domain)
    assert (
        len({len(turn.reply) for turn in examples}) > 1
        and len({len(turn.context) for turn in examples}) > 1
    )
    for turn, batched in zip(examples, teacher(dast.collate(examples, student), student)):
        (alone,) = teacher(dast.collate([turn], student), student)
        assert alone.sum().item() == approx(1) and not batched[len(alone) :].any()
        assert_close(batched[: len(alone)], alone)
        (elsewhere,) = teacher(
            dast.collate([turn._replace(context=turn.context[::-1])], student), student
        )
        assert (elsewhere - alone).abs().max() > 1e-5


def test_the_bound_keeps_the_weights_from_collapsing_on_one_token(domain):
    def greatest_ratio(weights):
        student, teacher, examples = learners(domain, weights=weights)
        teacher.W.weight.data *= 1000
        omega = teacher(dast.collate(examples[:1], student), student)
        return (omega.max() / omega.min()).item()

    assert greatest_ratio("bounded") <= math.exp(2) + 1e-9 and greatest_ratio("paper") > 1e6
    assert greatest_ratio("author") == approx(10.5 / 0.5, rel=0.01)


def dast_step(domain, device, **changes):
    """A meta-step's loss, and the gradients of the student and the teacher."""
    student, teacher, examples = learners(domain, device, **changes)
    loss = dast.meta_step(
        student, teacher, dast.make_optimisers(student, teacher), [dast.collate(examples, student)]
    )
    return [loss, *(parameter.grad for parameter in [*student.parameters(), *teacher.parameters()])]


def test_a_meta_step_gives_every_parameter_a_finite_gradient(domain):
    assert all(tensor.isfinite().all() and tensor.any() for tensor in dast_step(domain, CPU))


def test_a_meta_step_never_leaves_its_device(domain):
    assert all(tensor.is_meta for tensor in dast_step(domain, torch.device("meta")))


@on_cuda
def test_cuda_steps_agree_with_the_cpu(domain):
    def steps(device):
        torch.manual_seed(0)
        return ttos_steps(device, dropout=0, **ttos_plus.PLUS) + dast_step(domain, device)

    assert_close(steps(torch.device("cuda")), steps(CPU), rtol=1e-3, atol=1e-6, check_device=False)


def eager_and_replayed(train, monkeypatch):
    """What `train` returns on the GPU, without CUDA graphs and with them."""
    replays, replay = [], graphs.Graph.replay
    monkeypatch.setattr(graphs.Graph, "replay", lambda *both: replays.append(1) or replay(*both))
    outcomes = []
    for switch in "01":
        monkeypatch.setenv("DIALOG_GRAPHS", switch)
        outcomes.append(train(common.seed_all(0), torch.device("cuda")))
        assert bool(replays) == (switch == "1")
    return outcomes


@on_cuda
@pytest.mark.parametrize("ideas", [{}, ttos_plus.PLUS])
def test_cuda_graphs_train_ttos_as_eager_steps_do(ideas, monkeypatch):
    def train(rng, device):
        student, teachers, discriminators = gan(device, dropout=0, **ideas)
        everything = nn.ModuleList([student, teachers, discriminators]).double()
        G, D = (common.adam(module, 1e-3) for module in (student, discriminators))
        seen = []
        for step in range(12):
            G.param_groups[0]["lr"] = 1e-3 if step < 8 else 5e-4
            longer = [e._replace(context=e.context * rng.randint(1, 9)) for e in EXAMPLES]
            batch = ttos.collate(common.shuffled(longer, rng), student)
            seen.append(ttos.supervised_step(student, G, batch))
            seen.append(ttos.adversarial_step(student, teachers, discriminators, G, D, batch))
            seen.append(ttos.kd_step(student, teachers, G, batch))
            _, greedy = ttos.sample_and_greedy(student, batch)
            rewards = torch.rand(2, len(greedy)).to(device)
            seen.append(ttos.reinforce(student, G, batch._replace(reply=greedy), *rewards))
        return [graphs.detached(seen), everything.state_dict()]

    assert_close(*eager_and_replayed(train, monkeypatch), rtol=1e-5, atol=1e-6)


@on_cuda
@pytest.mark.parametrize("order", [1, 2])
def test_cuda_graphs_train_dast_as_eager_steps_do(order, domain, monkeypatch):
    def train(rng, device):
        student, teacher, _ = learners(domain, device, order=order, adapt_epochs=5)
        examples = dast.labelled_examples(domain.dialogs, domain, student.vocabulary)
        optimisers = dast.make_optimisers(student, teacher)
        seen = []
        for _ in range(8):
            batches = [dast.collate(rng.sample(examples, 3), student) for _ in range(4)]
            seen.append(dast.meta_step(student, teacher, optimisers, batches))
            seen.append(dast.dev_figures(student, teacher, [batches]))
        adapted = dast.adaptation(student, teacher, domain, domain.dialogs[:3], rng).after
        return [seen, adapted.state_dict(), teacher.state_dict()]

    assert_close(*eager_and_replayed(train, monkeypatch), rtol=1e-4, atol=1e-5)


@on_cuda
def test_cuda_graphs_draw_new_samples_in_every_replay(monkeypatch):
    monkeypatch.setenv("DIALOG_GRAPHS", "1")
    teacher = network().cuda()
    batch = ttos.collate(EXAMPLES, teacher)
    samples = [ttos.sample_and_greedy(teacher, batch)[0] for _ in range(5)]
    assert len({str(sample.tolist()) for sample in samples}) == 5
    assert all(not sample[~common.through_eos(sample)].any() for sample in samples)


@on_cuda
@both_recipes
@pytest.mark.parametrize("script, flag", [(ttos, "--dataset"), (dast, "--target")])
def test_cuda_runs_finish_and_leave_checkpoints_that_a_cpu_loads(script, flag, recipe, monkeypatch):
    monkeypatch.setenv("DIALOG_GRAPHS", "1")
    script.main(f"{flag} demo --recipe {recipe} --max-steps 6 --device cuda --out run".split())
    assert load_file(Path("run/results.json"))["device"] == torch.cuda.get_device_name()
    for path in Path("run").glob("*.pt"):
        saved = graphs.leaves(torch.load(path, weights_only=True))
        assert not any(leaf.is_cuda for leaf in saved if isinstance(leaf, torch.Tensor))
    assert script.Bot("run").reply("Tea in the north?")


class PretendedGpu(torch.overrides.TorchFunctionMode):
    """Marks the storage of each tensor that would lie on a GPU, and refuses what CUDA would."""

    device = torch.device("cpu", 1)
    may_mix = "copy_", "__set__", "_has_compatible_shallow_copy_type"

    def __torch_function__(self, func, types, args=(), kwargs=None):
        def tensors_in(nest):
            return [leaf for leaf in graphs.leaves(nest) if isinstance(leaf, torch.Tensor)]

        def is_marked(tensor):
            return hasattr(tensor.untyped_storage(), "on_gpu")

        name, inputs = func.__name__, tensors_in([args, kwargs])
        sides = {is_marked(tensor) for tensor in inputs if tensor.dim() or is_marked(tensor)}
        result = func(*args, **(kwargs or {}))
        if isinstance(result, torch.device):
            return self.device if True in sides else result
        assert len(sides) < 2 or name in self.may_mix, f"{name} mixes the host and the device"
        assert name != "numpy" or True not in sides
        places = [leaf for leaf in graphs.leaves([args, kwargs]) if isinstance(leaf, torch.device)]
        if name in ("to", "cpu") and isinstance(result, torch.Tensor):
            result = result.clone()
        if name != "cpu" and name not in self.may_mix:
            for tensor in tensors_in(result):
                if self.device in places or (True in sides and not places):
                    tensor.untyped_storage().on_gpu = True
        return result


def test_the_padding_of_a_graph_changes_no_sample_that_was_cut_short():
    net = network().eval()
    batch = ttos.collate(EXAMPLES, net)
    cut = batch._replace(reply=torch.full((len(EXAMPLES), 3), UNK))  # it has no <eos>
    roomy = graphs.map_leaves(graphs.with_room, cut)
    for large, small in zip(roomy[:3], cut[:3]):
        large[:, : small.shape[1]] = small
    rewards = torch.rand(2, len(EXAMPLES))
    assert roomy.reply.shape[1] > 3
    assert_close(*(ttos.scst_loss(net(each), each.reply, *rewards) for each in (roomy, cut)))


@both_recipes
@pytest.mark.parametrize("script", ["ttos", "dast"])
def test_no_run_mixes_the_host_and_the_device(script, recipe, cafes, run_dast, monkeypatch):
    run = functools.partial(run_ttos, cafes) if script == "ttos" else run_dast
    monkeypatch.setattr("support.runs.pick_device", lambda _: PretendedGpu.device)
    monkeypatch.setattr(threads, "WORKERS", math.inf)  # the marks are made in this thread alone
    with PretendedGpu():
        assert (run("--recipe", recipe, "--max-steps", 1) / "results.json").exists()
        monkeypatch.setattr(common, "start_words", lambda state: torch.tensor([SOS]))
        with pytest.raises(AssertionError, match="mixes the host and the device"):
            run("--recipe", recipe, "--max-steps", 1, out="planted")


def test_a_batch_in_pieces_has_the_same_gradient_and_keeps_less(domain, monkeypatch):
    net = network().eval()
    student, teacher, examples = learners(domain, CPU, order=2, inner_lr=0.5)

    def ttos_loss():
        batch = ttos.collate(EXAMPLES, net)
        return ttos.supervised_loss(net(batch), batch.reply)

    def dast_loss():
        return meta_loss(student, teacher, dast.collate(examples, student))

    def gradient_and_kept(loss_of, model):
        kept = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x) or x, lambda x: x):
            loss = loss_of()
        sizes = {x.data_ptr(): x.numel() for x in kept}  # each piece keeps the very same weights
        return torch.autograd.grad(loss, [*model.parameters()]), sum(sizes.values())

    for case in (ttos_loss, net), (dast_loss, dast.together(student, teacher)):
        whole, kept_whole = gradient_and_kept(*case)
        with monkeypatch.context() as patch:
            patch.setattr(memory, "MOST_PAIRS", 1)
            patch.setattr(memory, "PAIRS_IN_A_PIECE", 1)
            pieced, kept_pieced = gradient_and_kept(*case)
        assert_close(pieced, whole)
        assert kept_pieced < kept_whole / 2


def test_a_piece_has_the_same_dropout_when_it_is_computed_again(monkeypatch):
    monkeypatch.setattr(memory, "MOST_PAIRS", 1)
    monkeypatch.setattr(memory, "PAIRS_IN_A_PIECE", 1)
    net = network(dropout=0.5).double().train()
    batch, bias = ttos.collate(EXAMPLES, net), net.gates.bias

    def loss_at(bias):
        torch.manual_seed(0)
        P = torch.func.functional_call(net, {"gates.bias": bias}, (batch,))
        return ttos.supervised_loss(P, batch.reply)

    assert torch.autograd.gradcheck(loss_at, bias.detach().requires_grad_())
    assert not torch.equal(net(batch), net(batch))


def test_the_fast_tanh_equals_torchs_in_value_and_two_derivatives():
    def three(tanh):
        x = torch.linspace(-30, 30, fast_tanh.WORTH_IT, requires_grad=True)
        (first,) = torch.autograd.grad((y := tanh(x)).sum(), x, create_graph=True)
        return y, first, *torch.autograd.grad(first.sum(), x)

    assert_close(three(fast_tanh.tanh), three(torch.tanh), rtol=0, atol=1e-6)


@pytest.mark.parametrize("dropout", [0, 0.5])
def test_two_threads_give_the_gradient_of_one(dropout, domain, monkeypatch):
    student, teacher, examples = learners(domain)
    batches = [dast.collate(examples[i % 3 :], student) for i in range(6)]
    seen, encode = set(), dast.Student.encode

    def spy(self, batch):
        seen.add(threading.get_ident())
        encoded = encode(self, batch)
        return encoded._replace(start=nn.functional.dropout(encoded.start, dropout))

    def gradient(count):
        torch.manual_seed(0)
        monkeypatch.setattr(torch, "get_num_threads", lambda: count)
        dast.meta_gradient(student, teacher, batches, both := dast.together(student, teacher))
        return as_vector(parameter.grad for parameter in both.parameters())

    monkeypatch.setattr(dast.Student, "encode", spy)
    monkeypatch.setattr(threads, "draws_numbers", set())
    assert_close(gradient(2), gradient(1))
    assert len(seen) > 1 and bool(threads.draws_numbers) == bool(dropout)


def test_operations_and_reads_are_counted():
    x = torch.ones(3)
    assert counting.operations_and_reads(lambda: (x + x).tolist())[1] == 1
    assert counting.operations_and_reads(lambda: (x + x).exp()) == (2, 0)


def test_each_process_of_torchrun_takes_a_gpu_of_its_own(monkeypatch):
    chosen = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", chosen.append)
    for rank in "012":
        monkeypatch.setenv("LOCAL_RANK", rank)
        assert pick_device("auto").index == chosen[-1]
    assert chosen == [0, 1, 0]


def test_new_words_keep_the_old_weights_and_start_from_their_vectors(domain):
    student, _, _ = learners(domain)
    wider = student.with_words(["emu", "yak"], {"yak": [1.0] * 6})
    assert wider.vocabulary.words == [*student.vocabulary.words, "emu", "yak"]
    assert all(
        torch.equal(new[: len(old)], old)
        for new, old in zip(wider.parameters(), student.parameters())
    )
    assert wider.embed(torch.tensor(wider.vocabulary.ids["yak"])).tolist() == [1] * 6


def area_dialog(area):
    """The second turn's state holds what only the first turn's user said."""
    turn = Turn(
        ["in", area], ["which", "price"], state={"area": area}, acts=[("cafe", "request", "price")]
    )
    last = Turn(
        ["cheap"],
        OFFER.split(),
        state={"area": area, "price": "cheap"},
        acts=[("cafe", "inform", "name")],
    )
    return Dialog(area, "cafe", [turn, last])


@pytest.fixture(scope="session")
def adapted():
    """A student that met every word of its task in the shots."""
    shots, rng = [area_dialog(f"zone{i}") for i in range(3)], common.seed_all("shots")
    config = dast.Settings(
        vectors="none", embedding=16, hidden=20, max_span=8, adapt_lr=0.02, adapt_epochs=60
    )
    student = dast.Student(common.Vocabulary([]), config)
    return dast.adaptation(student, None, toy_domain(), shots, rng).after


def test_words_of_the_shots_are_learned_and_those_of_the_test_are_copied(adapted):
    dialogs = [area_dialog("north"), area_dialog("south")]
    assert "north" not in adapted.vocabulary.ids
    assert (
        dast.predict(adapted, dialogs, toy_domain())
        == metrics.controls(dialogs, toy_domain())["gold"]
    )


@pytest.mark.parametrize("gain, passes", [(0, 12), (1e-3, 6)])
def test_adaptation_stops_once_five_passes_gain_too_little(gain, passes, domain):
    student, teacher, examples = learners(domain, adapt_gain=gain)
    batches, rng = [dast.collate(examples, student)], random.Random(0)
    assert dast.adapt(student, teacher, sgd(student, 0), batches, 12, rng).done == passes
    assert dast.adapt(student, teacher, sgd(student, 0.1), batches, 12, rng).done == 12


def test_gold_labels_reach_neither_the_replies_nor_the_database(adapted):
    def converse(dialog):
        domain, queries = toy_domain(), []
        domain.find = lambda state: queries.append(state) or data.Domain.find(domain, state)
        return dast.predict(adapted, [dialog], domain), queries

    scrambled = area_dialog("north")
    scrambled.turns[-1].reply = ["bye"]
    for turn in scrambled.turns:
        turn.state, turn.acts, turn.booked = {"area": "south"}, [("general", "bye", "none")], False
    predictions, queries = converse(scrambled)
    assert (predictions, queries) == converse(area_dialog("north"))
    assert queries == [turn["state"]["cafe"] for turn in predictions["north"]]


def test_every_adaptation_starts_afresh_and_leaves_the_teacher_alone(domain, monkeypatch):
    student, teacher, _ = learners(domain, shots=2, adapt_epochs=2)
    before, adapt, trained = [weights(student), weights(teacher)], dast.adapt, []

    def spy(learner, *arguments):
        assert all(
            torch.equal(new[: len(old)], old)
            for new, old in zip(learner.parameters(), before[0].values())
        )
        trained.append(learner)
        return adapt(learner, *arguments)

    def scores(out, number, teacher=teacher):
        run = Run(RunSettings(out=out), {})
        return dast.adapt_and_test(run, number, student, teacher, [], domain)["scores"]

    monkeypatch.setattr(dast, "adapt", spy)
    alone, _, after_another, _ = (
        scores("a", 1),
        scores("b", 0),
        scores("b", 1),
        scores("c", 1, teacher=None),
    )
    assert alone == after_another
    assert [same(weights(trained[0]), weights(other)) for other in trained[1:]] == [
        False,
        True,
        False,
    ]
    assert same(weights(student), before[0]) and same(weights(teacher), before[1])


def test_the_student_knows_the_shots_wordings_and_the_sources_but_not_the_tests(domain):
    dialogs = [area_dialog(f"zone{i}") for i in range(4)]
    for dialog in dialogs:
        dialog.wordings = [("area", dialog.id, "north")]
    target = replace(toy_domain(dialogs), synonyms=synonyms_of(dialogs))
    source = replace(toy_domain(), synonyms={("side", "up"): "north", ("side", "x"): "moon"})
    student, seen = learners(domain, shots=1, adapt_epochs=1)[0], []

    def spy(self, examples, searched):
        seen.append(searched.synonyms)
        return [([], [], [])] * len(examples)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dast.Student, "respond", spy)
        run = Run(RunSettings(out="run"), {})
        outcome = dast.adapt_and_test(run, 0, student, None, [source], target)
    (shot,) = {dialog.id for dialog in dialogs} - outcome["predictions"].keys()
    expected = {("area", shot): "north", ("area", "up"): "north"}
    assert seen and all(table == expected for table in seen)
    assert outcome["model"]["domain"]["synonyms"] == expected


TINY_DAST = """--vectors none --embedding 6 --hidden 10 --layers 1 --max-span 8 --batch-size 10
    --device cpu --order 2 --lr 0.03 --epochs 2 --shots 2 --runs 2 --adapt-epochs 2""".split()
TINY_IDEAS = "--swaps 1 --replay 2 --candidates 3".split()


@pytest.fixture(scope="session")
def run_dast(cafes, tmp_path_factory):
    sources = [tmp_path_factory.mktemp(name) for name in ("gym", "shop")]
    for folder, name in zip(sources, ("gym", "shop")):
        data.write_demo(folder, name, size=5)

    def run(*flags, out="run"):
        tiny = TINY_DAST if "paper" in flags else TINY_DAST + TINY_IDEAS
        dast.main(
            [*map(str, ["--target", cafes, "--sources", *sources, "--out", out, *tiny, *flags])]
        )
        return Path(out)

    return run


@pytest.fixture(scope="session")
def dast_run(run_dast, tmp_path_factory):
    """A finished, unbroken run. Tests only read it."""
    return run_dast(out=tmp_path_factory.mktemp("dast"))


def assert_same_adaptation(first, second):
    assert_same_training(first, second, ["meta_train"])
    a, b = (load_file(run / "run_1.pt")["model"] for run in (first, second))
    assert a["words"] == b["words"] and same(a["weights"], b["weights"])


def test_dast_run_folder(run_dast, cafes, capsys):
    run = run_dast(
        *"--embedding 16 --hidden 20 --max-span 14 --adapt-lr 0.02 --adapt-epochs 60".split()
    )
    results = read(run / "results.json")
    runs = results["scores"]["dast"].pop("runs")
    assert (
        results["speed"].keys() == {"meta_train", "rehearse", "adapt", "decode"} and len(runs) == 2
    )
    assert all(
        results["scores"][system].keys() == DAST_SCORES
        for system in ("dast", "gold", "empty", "stuffed")
    )
    assert results["scores"]["dast"] == approx(
        {name: (runs[0][name] + runs[1][name]) / 2 for name in DAST_SCORES}
    )
    assert len(read(run / "predictions.json")) == 8 - 2
    assert all(runs[0][name] > 0 for name in ("bleu", "slot_f1", "act_f1"))
    assert rescore(capsys, cafes, run / "predictions.json") == runs[0]


@pytest.fixture(scope="session")
def dast_runs(run_dast, dast_run, tmp_path_factory):
    """A finished, unbroken run of each recipe."""
    paper = run_dast("--recipe", "paper", out=tmp_path_factory.mktemp("dast"))
    return {"paper": paper, "plus": dast_run}


@pytest.mark.parametrize(
    "recipe, label, resumes_at",
    [
        ("paper", "meta_train 2/", "meta_train 2/"),
        ("paper", "adapt", "run 1/2"),
        ("plus", "meta_train 2/", "meta_train 2/"),
        ("plus", "rehearse 2/", "rehearse 2/"),
        ("plus", "adapt", "run 1/2"),
    ],
)
def test_dast_killed_in_any_stage_ends_like_an_unbroken_run(
    recipe, label, resumes_at, run_dast, dast_runs, monkeypatch, capsys
):
    command, dast_run = functools.partial(run_dast, "--recipe", recipe), dast_runs[recipe]
    kill(monkeypatch, command, label)
    capsys.readouterr()
    run = command()
    out, err = capsys.readouterr()
    assert (
        err.startswith(resumes_at)
        and "order 2" in out
        and "teacher's weights" in out
        and "\033" not in out
    )
    assert_same_adaptation(run, dast_run)
    assert read(run / "results.json")["scores"] == read(dast_run / "results.json")["scores"]


def test_dast_killed_between_adaptations_does_only_the_rest(run_dast, dast_run, capsys):
    shutil.copytree(
        dast_run,
        "run",
        ignore=shutil.ignore_patterns("results.json", "predictions.json", "run_2.pt"),
    )
    assert read(run_dast() / "results.json")["scores"] == read(dast_run / "results.json")["scores"]
    assert capsys.readouterr().err.startswith("run 2/2")
    assert read("run/predictions.json") == read(dast_run / "predictions.json")


@both_recipes
def test_no_test_dialog_reaches_the_vocabulary_the_training_or_the_stopping(
    recipe, run_dast, dast_runs, cafes
):
    dast_run = dast_runs[recipe]
    path = shutil.copytree(cafes, Path(cafes.name)) / "dialogs.jsonl"
    lines, secret = (
        path.read_text().splitlines(),
        {"user": "secret", "system": "hidden", "state": {"area": "moon"}},
    )
    for number in read(dast_run / "predictions.json"):
        lines[int(number) - 1] = json.dumps({"turns": [secret]})
    write(path, "\n".join(lines))
    run = run_dast("--target", path.parent, "--runs", 1, "--recipe", recipe)
    assert_same_adaptation(run, dast_run)
    assert read(run / "predictions.json") != read(dast_run / "predictions.json")


@pytest.mark.parametrize("flags", ["--method maml", "--method transfer", "--order 1"])
def test_every_method_trains_anew_on_the_same_shots(flags, run_dast, dast_run, capsys):
    run = run_dast("--runs", 1, *flags.split())
    ours, theirs = (read(folder / "results.json") for folder in (run, dast_run))
    assert ours["stages"]["meta_train"]["curve"] != theirs["stages"]["meta_train"]["curve"]
    assert read(run / "predictions.json").keys() == read(dast_run / "predictions.json").keys()
    assert flags.removeprefix("--method").strip("- ") in capsys.readouterr().out


@pytest.mark.parametrize("flags", ["--shots 3", "--runs 3", "--target own", "--ground 0"])
def test_other_adaptations_take_over_the_meta_training(flags, run_dast, dast_run, capsys):
    own_folder()
    run = run_dast("--from", dast_run, *flags.split())
    assert "meta_train: taken from" in capsys.readouterr().err
    ours, theirs = (read(folder / "predictions.json") for folder in (run, dast_run))
    assert (ours == theirs) == (flags == "--runs 3")


def test_a_schema_guided_run_with_glove_rescores(capsys):
    needs("sgd", "glove")
    flags = "--sources Banks_1 --vectors glove --embedding 50 --runs 1 --max-steps 1"
    flags += " --batch-size 64 --max-span 3"
    dast.main(["--target", "rentalcars_1", "--out", "run", *TINY_DAST, *TINY_IDEAS, *flags.split()])
    (scores,) = read("run/results.json")["scores"]["dast"]["runs"]
    assert rescore(capsys, "sgd", "run/predictions.json") == scores


@pytest.mark.parametrize(
    "flags, cause",
    [
        ("--target nowhere", "nowhere"),
        ("--sources nowhere", "nowhere"),
        ("--target own --sources own", "different domains"),
        ("--target own", '"state"'),
        ("--shots 9", "has 8 dialogs"),
        ("--hidden 12", "multiple of --heads"),
        ("--order 3", "--order"),
        ("--vectors absent.txt", "absent.txt"),
    ],
)
def test_dast_mistakes_exit_2_with_one_line(flags, cause, run_dast, capsys):
    own_folder(dialogs=LINE.replace('"state"', '"note"') if "state" in cause else LINE)
    assert cause in refusal(capsys, lambda argv: run_dast(*argv), *flags.split())
    assert not Path("run").exists()


def test_all_dialogs_as_shots_give_a_model_and_no_scores(run_dast, dast_run, monkeypatch, capsys):
    run = run_dast("--shots", 8, "--from", dast_run)
    assert (
        "none is left for a test" in capsys.readouterr().out
        and read(run / "results.json")["scores"] == {}
    )
    out, err = chat(dast, monkeypatch, capsys, "Tea in the north?\nPhone?\n", run, "--explain")
    assert len(out.splitlines()) == 2 == err.count("belief") and "[value" not in out


def test_dast_chat_keeps_to_its_row_while_it_matches(dast_run):
    header = "phone,name,speciality,area,price,address\n"
    rows = "555 1,Aa,tea,south,,\n555 2,Bb,tea,north,,\n555 3,Cc,cake,north,,\n"
    bot = dast.Bot(dast_run, write("db.csv", header + rows))
    lines = ["In the north", "With tea", "Phone?", "Cake then", "Phone?", "In the south"]
    replies = [bot.reply(line) for line in lines]
    said = [re.findall(r"Aa|Bb|Cc|555 \d|Sorry", reply) for reply in replies]
    assert said == [["Bb"], ["Bb"], ["555 2"], ["Cc"], ["555 3"], ["Sorry"]]
    assert "belief" in bot.explain() and "nothing fits" in bot.explain()
    with pytest.raises(InputError, match="lacks: speciality"):
        dast.Bot(dast_run, write("db.csv", DB))


def test_the_student_chooses_among_the_owners_sentences(dast_run):
    bot = dast.Bot(dast_run)
    name = bot.domain.database.rows[0]["name"]
    for word in "call", "number":
        bias = bot.student.decoder_R.word_bias.data
        bias.zero_()[bot.student.vocabulary.ids[word]] = 8
        assert word in bot.reply(f"The phone of {name}?").lower()


def test_dast_adapts_to_the_demo():
    dast.main(["--target", "demo", "--out", "run", "--runs", "1"])
    success = {
        system: scores["success_strict"]
        for system, scores in read("run/results.json")["scores"].items()
    }
    assert success["dast"] >= max(success["empty"], success["unadapted"]) + 30
    # The teacher acts: it has learned unequal weights, and they are what the shots get.
    results = read("run/results.json")
    assert max(weight for reply in results["weights"] for _, weight in reply) > 1.5


def test_other_systems_predictions_score_as_ours_do(capsys):
    needs("multiwoz")
    ours = dict(itertools.islice(read(golden("multiwoz/damd.json")).items(), 40))
    text = json.dumps({name.upper() + ".json": turns for name, turns in ours.items()})
    for old, new in (
        ("[value_name]", "[hotel_name]"),
        ("[value_id]", "[trainID]"),
        ("[value_reference]", "[ref]"),
    ):
        text = text.replace(old, new)
    theirs = json.loads(text.replace('"people"', '"book people"')) | {
        "MUL0448": []
    }  # a multi-domain dialog
    files = write("a.json", json.dumps(ours)), write("b.json", json.dumps(theirs))
    assert rescore(capsys, "multiwoz", files[0]) == rescore(capsys, "multiwoz", files[1])


# ========================================================================================== metrics


@pytest.mark.parametrize("seed", range(8))
def test_bleu_equals_sacrebleu(seed):
    rng = random.Random(seed)
    replies, references = (
        [rng.choices("abc", k=rng.randint(0, 16)) for _ in range(60)] for _ in range(2)
    )
    oracle = sacrebleu.BLEU(tokenize="none", smooth_method="none")
    expected = oracle.corpus_score([*map(" ".join, replies)], [[*map(" ".join, references)]]).score
    assert expected > 0 and metrics.bleu(replies, references) == approx(expected)
    smoothed = sacrebleu.BLEU(
        tokenize="none", smooth_method="add-k", smooth_value=1, effective_order=True
    )
    for reply, reference in zip(replies, references):
        expected = smoothed.sentence_score(" ".join(reply), [" ".join(reference)]).score
        assert metrics.sentence_bleu(reply, reference) == approx(expected)


def test_reward_bleu_needs_a_shared_word_but_not_four():
    short = "you are welcome".split()
    assert metrics.sentence_bleu(["yes"], ["no"]) == metrics.sentence_bleu([], short) == 0
    assert metrics.bleu([short], [short]) == 0
    assert metrics.sentence_bleu(short, short) == approx(100)


def gold_turn(*entities, kb=()):
    return Turn([], [], [["row", "column", value] for value in kb], list(entities))


def test_a_wrong_entity_of_the_kb_or_the_list_is_a_false_positive():
    for turn, entities in (
        (gold_turn("chevron", kb=["chevron", "home"]), ()),
        (gold_turn("chevron"), {"home"}),
    ):
        assert metrics.entity_f1([("chevron or home".split(), turn)], entities)[
            "f1_micro"
        ] == approx(66.7, abs=0.05)


@pytest.mark.parametrize(
    "reply, reward", [("a b", 100), ("a a b x x", 100), ("a b b", 80), ("a a a b c c", 400 / 7)]
)
def test_the_entity_reward_charges_for_repeats_beyond_the_gold_replys(reply, reward):
    assert metrics.sentence_f1(
        reply.split(), Turn([], "a b a".split(), entities=["a", "b"]), {"c"}
    ) == approx(reward)


def test_micro_and_macro_f1_carry_their_own_names():
    pairs = [(["a"], gold_turn("a")), (["sorry"], gold_turn("b", "c", "d")), (["a"], gold_turn())]
    assert metrics.entity_f1(pairs, {"a"}) == {"f1_word": 50, "f1_macro": 50, "f1_micro": 40}


def test_word_f1_gives_a_half_right_name_some_credit():
    scores = metrics.entity_f1([(["blue_fig"], gold_turn("blue_door"))], ())
    assert scores == {"f1_word": approx(200 / 3), "f1_macro": 0, "f1_micro": 0}


def test_f1_by_domain():
    dialogs = [
        Dialog("1", "weather", [gold_turn("rain")]),
        Dialog("2", "navigate", [gold_turn("home")]),
    ]
    scores = metrics.score_replies([["rain"], ["sorry"]], dialogs, ())
    assert (scores["f1_word"], scores["f1_word_weather"], scores["f1_word_navigate"]) == (
        50,
        100,
        0,
    )


def said(response, **state):
    return {"response": response, "state": {"cafe": state} if state else {}}


OFFER, PHONE = "try [value_name]", "call [value_phone]"
BROAD, RIGHT = said(OFFER, area="north"), said(OFFER, area="north", price="cheap")


@pytest.mark.parametrize(
    "predictions, overlap, strict",
    [
        ([RIGHT, RIGHT | {"response": PHONE}], (True, True), (True, True)),
        ([RIGHT, RIGHT], (True, False), (True, False)),
        ([BROAD, BROAD | {"response": PHONE}], (True, True), (False, False)),
        ([BROAD, RIGHT], (True, False), (True, False)),
        ([RIGHT, BROAD], (True, False), (True, False)),
        ([RIGHT, said(OFFER + PHONE, area="south")], (False, False), (False, False)),
        ([RIGHT | {"response": PHONE}] * 2, (False, False), (False, False)),
        ([said(OFFER + PHONE)] * 2, (False, False), (False, False)),
    ],
    ids="right no-phone too-broad narrowed widened replaced no-offer no-state".split(),
)
def test_inform_and_success_by_hand(predictions, overlap, strict):
    dialog = Dialog("1", "cafe", [Turn([], [])] * 2, Goal(RIGHT["state"]["cafe"], ["phone"]))
    assert metrics.inform_success(predictions, dialog, toy_domain(), strict=False) == overlap
    assert metrics.inform_success(predictions, dialog, toy_domain(), strict=True) == strict


@pytest.mark.parametrize("booked", [False, True])
def test_a_reference_counts_only_where_a_booking_was_made(booked):
    dialog = Dialog("1", "cafe", [Turn([], [], booked=booked)], Goal({}, ["reference"], "none"))
    assert metrics.inform_success(
        [said("[value_reference]")], dialog, toy_domain(), strict=True
    ) == (True, booked)


def test_slot_and_act_f1_by_hand():
    acts = [("cafe", "inform", "name"), ("cafe", "bye", "none")]
    domain = toy_domain(
        [Dialog("1", "cafe", [Turn([], [], state={"area": "north", "price": "dear"}, acts=acts)])]
    )
    scores = metrics.score_dialogs({"1": [RIGHT | {"acts": acts[:1] * 3}]}, [domain])
    assert (scores["slot_f1"], scores["act_f1"]) == approx((50, 200 / 3))
    assert "act_f1" not in metrics.score_dialogs({"1": [RIGHT]}, [domain])


def rescore(capsys, dataset, path):
    capsys.readouterr()
    metrics.main(["--dataset", str(dataset), str(path)])
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("kind", ["gold", "retrieved", "noisy"])
@pytest.mark.parametrize("name", data.BENCHMARKS)
def test_golden_replies_get_the_reference_scores(name, kind, capsys):
    needs(name)
    expected = read(golden("replies/expected.json"))[f"{name}-{kind}.txt"]
    scores = rescore(capsys, name, golden(f"replies/{name}-{kind}.txt"))
    assert {score: scores[score] for score in expected} == approx(expected, abs=0.01)


def test_golden_systems_get_the_standard_scorers_verdict_on_every_dialog(capsys):
    needs("multiwoz")
    for name, expected in read(golden("multiwoz/expected.json")).items():
        predictions, domains = read_predictions(
            golden(f"multiwoz/{name}"), "multiwoz", data.domains_holding
        )
        cases = [(dialog, domain) for domain in domains for dialog in domain.dialogs]
        verdicts = {
            d.id: [*metrics.inform_success(predictions[d.id], d, domain, strict=True)]
            for d, domain in cases
            if d.id in predictions
        }
        assert verdicts == expected["by_dialog"], name
    scores = rescore(capsys, "multiwoz", golden(f"multiwoz/{name}"))
    assert all(
        round(scores[f"{score}_strict"], 1) == expected[score] for score in ("inform", "success")
    )


def test_published_files_get_the_standard_scorers_figures(capsys):
    needs("multiwoz")
    for name, expected in read(golden("published/expected.json")).items():
        scores = rescore(capsys, "multiwoz", golden(f"published/{name}"))
        ours = [scores["inform_strict"], scores["success_strict"]]
        assert ours == approx([expected["inform"], expected["success"]], abs=0.06), name


@pytest.mark.parametrize(
    "slot, written, value",
    [
        *(("leave", time, "17:15") for time in ("17 : 15", "1715", "after 17:15", "5:15 pm")),
        ("arrive", "by 9", "09:00"),
        ("arrive", "noon", "12:00"),
        ("name", "Pizza & Co", "pizza and co"),
        ("destination", "Christs", "christ 's college"),
        ("food", "portugese", "portuguese"),
        ("parking", "free", "yes"),
    ],
)
def test_another_systems_values_are_read_as_the_standard_scorer_does(slot, written, value):
    assert standard_state(multiwoz_state({slot: written})) == {slot: value}


def test_the_fuzzy_match_forgives_one_slip_in_ten_letters():
    assert nearly_within("cambrige belfry", "the cambridge belfry")
    assert nearly_within("modern european", "european") and not nearly_within("ely", "eli")


def test_punctuation_costs_another_system_nothing_and_our_own_files_are_left_alone(capsys):
    reply = "[value_name] is. Call [value_phone]."
    turn = {"response": reply, "state": {"own": {"area": "North"}}}
    path = write("p.json", json.dumps({"1": [turn]}))
    assert rescore(capsys, own_folder(), path)["bleu"] == approx(100)
    ours = {"response": "see [own] 1,200", "state": {}, "acts": []}
    path = write("p.json", json.dumps({"1": [ours]}))
    assert read_predictions(path, "own", data.domains_holding)[0] == {"1": [ours]}


GOLD_SCORES = dict.fromkeys(data.SGD, (100, 100))
GOLD_SCORES |= {  # Inform and Success of the human replies, by another scorer
    "Media_1": (99.6, 99.6),
    "Restaurants_1": (98.6, 98.6),
    "attraction": (98, 92),
    "restaurant": (93.7, 84.9),
    "train": (95.4, 89.3),
    "hotel": (85.5, 77),
    "taxi": (100, 97.7),
    "police": (100, 93.5),
    "hospital": (100, 91.3),
}


@pytest.mark.parametrize("name", GOLD_SCORES)
def test_gold_replies_score_as_documented_in_every_domain(name):
    domain, (inform, success) = real_domain(name), GOLD_SCORES[name]
    scores = metrics.score_dialogs(metrics.controls(domain.dialogs, domain)["gold"], [domain])
    assert scores["bleu"] == approx(100) and scores["act_f1"] == 100
    assert -3 <= scores["inform"] - inform <= 6 and -3 <= scores["success"] - success <= 6


@pytest.mark.parametrize(
    "name", [name for name in GOLD_SCORES if name in data.SGD_TARGETS or name in data.MULTIWOZ[:4]]
)
def test_every_gold_belief_of_a_searched_target_is_read_back_whole(name):
    domain = real_domain(name)
    for state in (turn.state for dialog in domain.dialogs for turn in dialog.turns if turn.state):
        assert domain.parse_belief(data.belief_span(domain.name, state)) == {domain.name: state}


def test_scores_refuse_what_they_would_misread(capsys):
    (domain,) = data.load_domains([own_folder()])
    for call in (
        lambda: metrics.bleu(["try oak"], ["try elm"]),
        lambda: metrics.entity_f1_of_lists(["try oak"], [["oak"]], {"oak"}),
        lambda: metrics.score_dialogs({"99": []}, [domain]),
    ):
        with pytest.raises(InputError):
            call()
    path = write(
        "p.json", json.dumps({"1": [{"response": "", "state": {"other": {"area": "north"}}}]})
    )
    assert "about other" in refusal(capsys, metrics.main, "--dataset", own_folder(), path)


def test_stuffing_games_the_papers_rule_but_not_the_strict_one():
    (domain,) = data.load_domains([own_folder()])
    scores = {
        name: metrics.score_dialogs(c, [domain])
        for name, c in metrics.controls(domain.dialogs, domain).items()
    }
    successes = {name: (row["success"], row["success_strict"]) for name, row in scores.items()}
    assert successes == {"gold": (100, 100), "empty": (0, 0), "stuffed": (100, 0)}


def test_a_replies_file_may_hold_an_empty_reply(capsys):
    folder = benchmark_folder("folder", "xenia")
    for text in "Try XENIA now\n\n", "\ufefftry xenia now\r\n\r\n", "\ntry xenia now":
        assert rescore(capsys, folder, write("replies.txt", text))["f1_macro"] == 50


@pytest.mark.parametrize(
    "dataset, name, content, cause",
    [
        ("folder", "short.txt", "hi\n", "1 replies, but the test set of folder has 2 turns"),
        ("folder", "long.txt", "hi\n" * 3, "3 replies, but the test set of folder has 2 turns"),
        (
            "own",
            "long.json",
            json.dumps({"1": [RIGHT] * 2}),
            "dialog 1 has 1 system turns, but 2 predictions",
        ),
        ("own", "stranger.json", json.dumps({"9": [RIGHT]}), "stranger.json: dialog 9"),
        ("own", "shape.json", json.dumps({"1": ["hi"]}), "shape.json: dialog 1: expected"),
        ("own", "bare.json", json.dumps({"1": [{"response": ""}]}), 'turn 1 has no "state"'),
        ("own", "broken.json", "{\n", "broken.json:2: broken JSON"),
        ("nowhere", "replies.txt", "hi\n", "nowhere"),
    ],
)
def test_predictions_that_do_not_fit_get_no_score(dataset, name, content, cause, capsys):
    own_folder(), benchmark_folder("folder", "xenia")
    assert cause in refusal(capsys, metrics.main, "--dataset", dataset, write(name, content))


# ============================================================================================= data

CONTENT = b"1 hello\thi there\t[]\n"
DB = "name,area,phone\nBlue Door,north,555 0101\nRed Fig,south,555 0102\n"
ROWS = [
    {"name": "Blue Door", "area": "north", "phone": "555 0101"},
    {"name": "Red Fig", "area": "south", "phone": "555 0102"},
]
TURN = {
    "user": "Any cafe in the North?",
    "system": "BLUE DOOR is. Call 555 0101.",
    "state": {"area": "north"},
}
LINE = json.dumps({"turns": [TURN]})


def own_folder(db=DB, dialogs=f"{LINE}\n" * 3):
    write("own/db.csv", db)
    return str(write("own/dialogs.jsonl", dialogs).parent)


def benchmark_folder(name, test_word):
    for split, word in ("train", "zorba"), ("dev", "yara"), ("test", test_word):
        write(
            f"{name}/{split}.txt",
            f"0 cafe name {word}\n1 {word}s cafe ?\ttry {word} now\t['{word}']\n\n" * 2,
        )
    return name


class Mirror(http.server.BaseHTTPRequestHandler):
    """Answers /<case>/tiny/train.txt."""

    def do_GET(self):
        case, _, name = self.path[1:].partition("/")
        body = {"good": CONTENT, "truncated": CONTENT[:5], "wrong": CONTENT.upper()}.get(case)
        if body is None or name != "tiny/train.txt":
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """An empty data folder, a pinned file, and a function that points DIALOG_MIRROR at a case."""
    monkeypatch.setenv("DIALOG_DATA", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setitem(data.PINS, "tiny/train.txt", ("unused", blob_id(CONTENT)))
    with http.server.HTTPServer(("127.0.0.1", 0), Mirror) as server, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))  # holds a port, and never listens
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

        def choose(case):
            port = deaf.getsockname()[1] if case == "refused" else server.server_port
            monkeypatch.setenv("DIALOG_MIRROR", f"http://127.0.0.1:{port}/{case}/")

        yield choose
        server.shutdown()


def test_blob_id_is_gits():
    facts = downloads.facts_of(write("hello.txt", "hello\n"), "hello.txt")
    assert facts["blob"] == "ce013625030ba8dba906f756967f9e9ca394464a"


def test_download_is_verified_and_happens_once(mirror):
    for case in ("good", "refused"):
        mirror(case)
        path = data.fetch("tiny/train.txt", files := {})
        assert path.read_bytes() == CONTENT and list(path.parent.iterdir()) == [path]
        assert files == {"tiny/train.txt": {"blob": blob_id(CONTENT), "pinned": True}}


@pytest.mark.parametrize(
    "case, cause",
    [
        ("truncated", "IncompleteRead"),
        ("wrong", "checksum"),
        ("absent", "404"),
        ("refused", "refused"),
    ],
)
def test_failed_download_leaves_nothing_and_says_what_to_do(mirror, case, cause):
    mirror(case)
    with pytest.raises(InputError) as error:
        data.fetch("tiny/train.txt", {})
    advice = str(error.value).replace(os.environ["DIALOG_MIRROR"], "")
    assert (
        cause in advice
        and str(downloads.data_folder() / "tiny/train.txt") in advice
        and "demo" in advice
    )
    assert not [path for path in Path().rglob("*") if path.is_file()]


def test_present_file_is_used_pinned_or_not_unless_empty(mirror):
    mirror("good")
    path = write("cache/tiny/train.txt", "my own copy")
    assert data.fetch("tiny/train.txt", files := {}).read_text() == "my own copy"
    assert downloads.stand_ins(files) == ["tiny/train.txt"]
    write(path, "")
    with pytest.raises(InputError, match="train.txt: the file is empty"):
        data.fetch("tiny/train.txt", {})


@pytest.mark.parametrize(
    "name, header", [("glove.txt", ""), ("word2vec.txt", "3 2\n"), ("word2vec.gz", "3 2\n")]
)
def test_only_the_wanted_vectors_are_read(name, header):
    text = f"{header}the 1 2\ncat 3 4\ndog 5 -6e-1\n".encode()
    write(name, gzip.compress(text) if name.endswith(".gz") else text)
    assert read_vectors(name, {"the", "dog", "emu"}, 2) == {"the": [1, 2], "dog": [5, -0.6]}
    with pytest.raises(InputError, match="2 wide, but --embedding is 3"):
        read_vectors(name, (), 3)


def test_binary_word2vec_is_read_and_a_word_that_is_not_utf_8_is_passed_over():
    entries = {b"the": (1, 2), b"clich\xe9s": (3, 4), b"cafe": (5, 32.0078125)}
    binary = b"".join(word + b" " + struct.pack("<2f", *v) + b"\n" for word, v in entries.items())
    text = b"".join(b"%s %r %r\n" % (word, *vector) for word, vector in entries.items())
    files = {"a.bin": b"3 2\n" + binary, "a.vec": b"3 2\n" + text}
    for name, content in (files | {"a.bin.gz": gzip.compress(files["a.bin"])}).items():
        write(name, content)
        assert read_vectors(name, {"the", "cafe"}, 2) == {"the": [1, 2], "cafe": [5, 32.0078125]}


@pytest.mark.parametrize(
    "name, content, cause",
    [
        ("a.gz", gzip.compress(b"the 1 2\n" * 99)[:12] + b"\xff" * 9, "damaged"),
        ("a.gz", b"the 1 2\n", "damaged"),
        ("a.zip", b"PK\3\4 and so on", "zip archive"),
    ],
    ids=["broken-gzip", "no-gzip", "zip"],
)
def test_other_files_of_vectors_get_one_line(name, content, cause):
    with pytest.raises(InputError, match=cause):
        read_vectors(str(write(name, content)), {"cafe"}, 2)


def test_a_download_shows_its_progress_on_a_terminal(mirror, monkeypatch, capsys):
    mirror("good")
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    data.fetch("tiny/train.txt", {})
    assert "0 of 0 MB" in capsys.readouterr().err


@pytest.mark.parametrize("domain", ["hotel", "taxi"])
def test_an_empty_multiwoz_database_is_refused_by_name(domain, monkeypatch):
    monkeypatch.setenv("DIALOG_DATA", "cache")
    write(f"cache/multiwoz/{domain}_db.json", "[]")
    with pytest.raises(InputError, match=f"{domain}_db.json: not MultiWOZ's"):
        data.multiwoz_phrases(domain, {})


def test_a_folder_with_a_built_in_name_needs_its_path():
    Path(own_folder()).rename("restaurant")
    with pytest.raises(InputError, match="write ./restaurant for the folder"):
        data.domain_name("restaurant")
    (domain,) = data.load_domains([data.domain_name("./restaurant")])
    assert len(domain.dialogs) == 3 and "restaurant" not in data.default_sources("./restaurant")


def folder_domain(db, *turns):
    """A table, and a dialog for each (user, reply, state) -> its domain."""
    keys = "user", "system", "state"
    lines = [json.dumps({"turns": [dict(zip(keys, turn))]}) for turn in turns]
    return data.load_domains([own_folder(db, "\n".join(lines))])[0]


def replies_of(domain):
    return [" ".join(d.turns[0].reply).replace("value_", "") for d in domain.dialogs]


@pytest.mark.parametrize(
    "db, reply, entity",
    [
        ("shop_id,name,area|C1,Oak,north|C2,Elm,south", "Try Oak.", "name"),
        ("Cafe ID,Cafe Name,area|101,Oak,north|102,1947,south", "Try Oak.", "cafe_name"),
        ("county,area,library|Kent,north,Oak|Kent,south,Elm", "In the north is Oak.", "library"),
        ("route,area,phone|12,north,555 0101|34,south,555 0102", "Take the 12 north.", "route"),
        ("owner,area,cafe|Ann,north,Oak|Bob,south,Elm", "Try Oak.", "cafe"),
        ("phone,cafe,area|555 0101,Oak,north|555 0102,Elm,south", "555 0101 is Oak's.", "cafe"),
        (",cafe,area|0,Oak,north|1,Elm,south", "No idea.", "cafe"),
        ('"cafe","area"|"1","Oak","north"|"2","Elm","south"', "Try Oak.", "cafe"),
    ],
)
def test_the_entity_is_the_column_that_the_dialogs_use_as_a_name(db, reply, entity):
    domain = folder_domain(db.replace("|", "\n"), ("In the north?", reply, {"area": "north"}))
    assert domain.offers == [entity] and len(domain.database.rows) == 2


@pytest.mark.parametrize(
    "cell, reply, expected",
    [
        ("4.0", "It has 4 of them", "it has [x] of them"),
        ("12.5", "At 12.50 or 12,50", "at [x] or [x]"),
        ("1200", "At 1,200 or 1 200, not 12", "at [x] or [x] , not 12"),
        ("£27", "At £27, or 27 pounds", "at [x] , or [x] pounds"),
        ("2.7E+01", "At 27", "at [x]"),
        ("$$$$", "It is $$$$.", "it is [x] ."),
        ("$", "It is $, or $12.", "it is [x] , or $ 12 ."),
        ("01632 960101", "Call 01632960101 or (01632) 960-101.", "call [x] or ( [x] ."),
        ("1-2", "For 12", "for 12"),
        ("İzmir", "In izmir", "in [x]"),
        ("crêpes", "Crepes!", "[x] !"),
        ("coffee, tea", "Has tea, or coffee, tea", "has [x] , or [x]"),
        ("none", "It has none", "it has none"),
        ("उत्तर", "इलाका है उत्तर।", "इलाका है [x] ।"),
        ("الشمال", "هل الشمال، الشمال؟", "هل [x] ، [x] ؟"),
        ("강남", "강남에 있습니다", "[x] 에 있습니다"),
        ("สีลม", "อยู่ที่สีลมค่ะ", "อยู่ที่ [x] ค่ะ"),
        ("Ann\x1b[31m", "Ask Ann \ud83d", "ask [x]"),
    ],
)
def test_a_value_is_found_however_it_is_written(cell, reply, expected):
    domain = folder_domain(f"name;x\nOak;{cell}\nElm;other\n", ("Oak?", reply, {"name": "oak"}))
    assert replies_of(domain) == [expected]


def test_a_search_finds_a_value_in_any_spelling_and_in_a_list():
    db = "name;town;drinks;stars\nOak;İzmir;coffee, tea;4.0\nElm;Izmir;tea;4\nAsh;Ely;coffee;4.5\n"
    state = {"town": "izmir", "drinks": "Tea", "stars": 4}
    domain = folder_domain(db, ("Tea?", "Oak.", state))
    assert domain.find(domain.dialogs[0].turns[0].state) == {0, 1}


def test_a_name_of_several_rows_leaves_the_choice_to_the_other_slots():
    state = {"name": "Oak", "area": "south"}
    domain = folder_domain("name,area\nOak,north\nOak,south\n", ("Oak?", "Oak.", state))
    assert domain.find({"name": "oak", "area": "south"}) == {1}


def test_an_everyday_word_is_a_value_only_where_it_is_used_as_one():
    db = "name,hygiene\nOak,good\nElm,poor\n"
    texts = {"Oak": "Good morning! It is good.", "Elm": "Good morning! It is poor."}
    domain = folder_domain(db, *((name, text, {"name": name}) for name, text in texts.items()))
    assert replies_of(domain) == ["good morning ! it is [hygiene] ."] * 2


NUMBER_FORMATS = ["{:g}".format, "{:.2f}".format, "{:,.2f}".format]
NUMBER_FORMATS.append(lambda number: f"{number:.2f}".replace(".", ","))


@quick
@given(st.randoms(use_true_random=False))
def test_a_tables_meaning_survives_the_way_in_which_it_is_saved(rng):
    names = rng.sample(["Oak", "Elm Tree", "1947", "Crêpe & Co", "Ash, Sons", "Yew"], 4)
    prices = rng.sample([4, 12.5, 1200, 3.25, 70, 15000.5], 4)
    areas = ["north", "south", *rng.choices(["north", "south", "far east"], k=2)]
    phones = [f"555 010{i}" for i in range(4)]
    entity = rng.choice(["name", "cafe"])
    turns = [
        (f"In the {area}?", f"Try {name}, at {price:g}. Call {phone}.", {"area": area})
        for name, price, area, phone in zip(names, prices, areas, phones)
    ]

    def meaning(text):
        domain = folder_domain(text, *turns)
        found = [domain.find(dialog.turns[0].state) for dialog in domain.dialogs]
        index = {c: dict(domain.database.index[c]) for c in (entity, "price", "area", "phone")}
        return domain.offers, replies_of(domain), found, index, len(domain.database.rows)

    def saved(columns, separator=",", above=(), below=()):
        text = io.StringIO()
        rows = zip(*([title, *cells] for title, cells in columns))
        csv.writer(text, delimiter=separator).writerows([*above, *rows, *below])
        return text.getvalue()

    clean = {entity: names, "price": prices, "area": areas, "phone": phones}
    case = rng.choice([str, str.upper, str.lower])
    changed = clean | {"price": map(rng.choice(NUMBER_FORMATS), prices)}
    columns = [(case(title), [*map(case, cells)]) for title, cells in changed.items()]
    rng.shuffle(columns)
    columns[:0] = rng.choice([[], [("", "0123")], [("id", "1234")]])
    separator = rng.choice(",;\t|")
    padding = [""] * rng.choice([0, len(columns) - 2])
    above = rng.choice([[], [["Our cafes"]], [["Cafes of Ely", "March 2026", *padding], []]])
    below = rng.choice([[], [["Source: a survey"]], [[], ["Correct in May", "", *padding]]])
    assert meaning(saved(columns, separator, above, below)) == meaning(saved(clean.items()))


def test_a_benchmark_folders_dev_file_may_be_called_valid():
    folder = Path(benchmark_folder("f", "xenia"))
    (folder / "dev.txt").rename(folder / "valid.txt")
    assert data.load_corpus("f").splits["dev"][0].turns[0].entities == ["yara"]


def test_kb_lines_that_end_in_tags_are_refused():
    write("f/train.txt", "0 oak phone 555 name phone\n1 hi\tcall 555\t['555']\n\n" * 5)
    with pytest.raises(InputError, match="must end in its value"):
        data.load_corpus("f")


@pytest.mark.parametrize(
    "text, tokens",
    [
        ("I don’t care, it's £3.50 at 21:05!", "i do n't care , it 's £ 3.50 at 21:05 !"),
        ("Café  ZÜRICH\tfree_wifi", "café zürich free_wifi"),
        ("安い店。", "安 い 店 。"),
    ],
)
def test_tokenise(text, tokens):
    assert data.tokenise(text) == tokens.split()


def test_longest_phrase_wins():
    phrases = data.Phrases({"blue": "A", "blue door": "B", "blue door inn": "C"})
    assert phrases.replace("blue door inn , blue door or blue".split()) == "C , B or A".split()


def test_kb_lines_of_any_length_keep_their_value_last():
    kb = ["home distance 6_miles", "6_miles no_traffic rest_stop poi the_inn"]
    text = f"#navigate#\n0 {kb[0]}\n0 {kb[1]}\n1 where to ?\ttry the_inn\t['the_inn']\n\n"
    text += "#weather#\n\n1 hi\thello\t[]"
    assert data.read_benchmark_file(write("train.txt", text)) == [
        Dialog(
            "0",
            "navigate",
            [Turn(["where", "to", "?"], ["try", "the_inn"], [*map(str.split, kb)], ["the_inn"])],
        ),
        Dialog("1", "", [Turn(["hi"], ["hello"])]),
    ]


@pytest.mark.parametrize(
    "line", ["2 no tabs", "2 hi\thello\t[oops", "2 hi\thello\t7", "2 hi\t" + "a " * 301 + "\t[]"]
)
def test_benchmark_mistakes_name_their_line(line):
    with pytest.raises(InputError, match="train.txt:2: "):
        data.read_benchmark_file(write("train.txt", CONTENT.decode() + line))


@pytest.mark.parametrize(
    "name, sizes", [("camrest", [406, 135, 135]), ("incar", [2425 - 4, 302, 304])]
)
def test_benchmark_splits_have_their_published_sizes(name, sizes):
    """Four of In-Car's training dialogs have no turn."""
    assert [len(dialogs) for dialogs in real_corpus(name).splits.values()] == sizes


@pytest.mark.parametrize(
    "text",
    [
        DB,
        "\ufeff" + DB.replace("\n", "\r\n"),
        DB.replace("\n", "\r"),
        DB.replace(",", ";"),
        DB.replace(",", "\t"),
        DB.replace(",", " , "),
        DB.replace("\n", ",,\n"),
        DB.replace("\n", "\n,,\n\n"),
        DB.replace("name,area,phone", 'Name,"AREA",Phone').strip(),
        "Our cafes,,\n\n" + DB,
        "Our cafes, spring list\n" + DB.replace(",", ";"),
        "Our cafes, March 2026\n" + DB,
        "Our cafes,March 2026,\n" + DB,
        DB + "Source: a survey, 2026\n",
        DB.replace("Red Fig", "name,area,phone\nRed Fig"),
    ],
)
def test_db_as_people_save_it(text):
    assert read_csv(write("db.csv", text)) == ROWS


def test_db_cells_may_hold_separators_or_nothing():
    decimals = read_csv(write("db.csv", "name;price, EUR\nOak;12,50\n"))
    assert decimals == [{"name": "Oak", "price_eur": "12,50"}]
    rows = read_csv(write("db.csv", 'name;Price Range;note\n"Fig; Sons";1,50;\nOak;2,50;a, b, c\n'))
    assert [list(row.items()) for row in rows] == [
        [("name", "Fig; Sons"), ("price_range", "1,50"), ("note", "")],
        [("name", "Oak"), ("price_range", "2,50"), ("note", "a, b, c")],
    ]


@pytest.mark.parametrize(
    "text",
    [
        f"{LINE}\n" * 3,
        "\ufeff" + f"{LINE}\r\n" * 3,
        f"\n{LINE}\n \n{LINE}\n\n{LINE}",
        f"{LINE.upper()}\n" * 3,
    ],
    ids=["plain", "bom-crlf", "empty-lines", "case"],
)
def test_dialogs_as_people_save_them(text):
    for (dialog,) in data.load_corpus(own_folder(dialogs=text)).splits.values():
        (turn,) = dialog.turns
        assert turn.user == "any cafe in the north ?".split() and turn.state == {"area": "north"}
        assert turn.reply == "blue_door is . call 555_0101 .".split() and turn.entities == [
            "blue_door",
            "555_0101",
        ]
        assert ["blue_door", "phone", "555_0101"] in turn.kb


def test_a_state_is_the_same_in_any_order_and_with_a_full_stop():
    state = read_state(
        {"Price": "Cheap.", "area": "north"},
        data.Database([{"name": "", "area": "", "price": ""}]),
        "here",
    )
    assert list(state.items()) == [("area", "north"), ("price", "cheap")]


def test_rules_and_fences_are_no_rows():
    assert read_csv(write("db.csv", "```\nname,area\n---,---\nAa,north\n```\n")) == [
        {"name": "Aa", "area": "north"}
    ]


@pytest.mark.parametrize("shape", [lambda dialog: [dialog], lambda dialog: dialog])
def test_dialogs_saved_as_indented_json_are_told_the_form(shape):
    with pytest.raises(InputError, match="jsonl:1: .* on each line"):
        data.own_corpus(Path(own_folder(dialogs=json.dumps(shape(json.loads(LINE)), indent=1))))


def dialog_with(**fields):
    return f"{LINE}\n{json.dumps({'turns': [TURN]} | fields)}\n{LINE}\n"


@pytest.mark.parametrize(
    "files, message",
    [
        ({"db": ""}, "db.csv: expected a header row"),
        ({"db": "name,area\n"}, "db.csv: expected a header row"),
        ({"db": (DB + "Café,west,1").encode("latin-1")}, "db.csv:4: not UTF-8"),
        ({"db": DB.encode("utf-16")}, "db.csv:1: not UTF-8"),
        ({"db": DB.replace("phone", "Area")}, "db.csv:1: .*'area' twice"),
        ({"db": DB + "Oak,west,1,2"}, "db.csv:4: cell 4"),
        ({"db": DB + ",west,1"}, "db.csv:4: the column 'name', which names the entity"),
        ({"db": DB + '"Oak,west,1'}, "db.csv:4: broken CSV"),
        ({"db": DB.replace("north,", "")}, "db.csv:2: this row has 2 cells"),
        ({"db": DB.replace(",phone", ",")}, "db.csv:2: cell 3 has no name"),
        ({"db": DB + "Oak,west," + "1" * 10**6}, "db.csv:4: a line may have at most"),
        ({"db": DB + "Oak,west,1\n" * 100_000}, "db.csv: .*at most 100,000 rows"),
        ({"db": DB + "Oak" + ",1" * 101}, "db.csv: .*100 columns"),
        ({"dialogs": LINE + " " * 10**6}, "dialogs.jsonl:1: a line may have at most"),
        ({"dialogs": LINE.replace("state", "states")}, "jsonl:1: no key 'states'.* state, acts"),
        ({"dialogs": f"{LINE}\n\n{LINE[:-1]}"}, "dialogs.jsonl:3: broken JSON"),
        ({"dialogs": "[" * 100_000}, "dialogs.jsonl:1: "),
        ({"dialogs": "9" * 5000}, "dialogs.jsonl:1: "),
        ({"dialogs": f"[{LINE}]"}, "dialogs.jsonl:1: expected a dialog"),
        ({"dialogs": LINE}, "dialogs.jsonl: .*at least one dialog each"),
        ({"dialogs": dialog_with(turns=[{"user": "hi"}])}, "dialogs.jsonl:2: expected a dialog"),
        ({"dialogs": dialog_with(turns=[TURN] * 101)}, "dialogs.jsonl:2: .*at most 100 turns"),
        (
            {"dialogs": dialog_with(turns=[TURN | {"state": {"size": "xl"}}])},
            "dialogs.jsonl:2: .*'size' is no column",
        ),
        ({"dialogs": dialog_with(kb=["Oak"])}, "dialogs.jsonl:2: .*'Oak'"),
        ({"dialogs": dialog_with(split="final")}, "dialogs.jsonl:2: no split 'final'"),
    ],
)
def test_mistakes_in_a_folder_name_file_line_and_cause(files, message):
    with pytest.raises(InputError, match=message):
        data.load_corpus(own_folder(**files))


def test_a_benchmark_folder_needs_only_its_training_file():
    write(
        "f/train.txt",
        "".join(
            f"#hotel#\n0 west name inn_{i}\n1 hi\ttry inn_{i}\t['inn_{i}']\n\n" for i in range(20)
        ),
    )
    corpus = data.load_corpus("f")
    named = {
        split: {d.turns[0].entities[0] for d in dialogs} for split, dialogs in corpus.splits.items()
    }
    assert [len(named[split]) for split in data.SPLITS] == [17, 1, 2] and len(
        set().union(*named.values())
    ) == 20
    assert corpus.entities == named["train"]
    write("f/global_entities.json", '{"name": ["Inn 3"]}')
    assert data.load_corpus("f").entities == {"inn_3"}


@pytest.mark.parametrize(
    "reply, text",
    [
        ("[value_name] is it . i 'd call [value_phone] .", "iBar is it. I'd call 555-01."),
        ("booked ! your code is [value_reference] . anything else ?", "Booked! Anything else?"),
        ("it is in the [value_area] . <unk> .", ""),
    ],
)
def test_a_sentence_without_its_value_is_left_out(reply, text):
    assert lexicalise(reply.split(), {"name": "iBar", "phone": "555-01", "area": ""}) == text


def test_swapped_values_agree_between_text_and_state():
    (domain,) = data.load_domains([own_folder()])
    copies = [
        augmentation.swap_values(domain.dialogs[0], domain, random.Random(seed)).turns[0]
        for seed in range(20)
    ]
    assert {(" ".join(turn.user), turn.state["area"]) for turn in copies} == {
        (f"any cafe in the {area} ?", area) for area in ("north", "south")
    }
    assert all(turn.reply == domain.dialogs[0].turns[0].reply for turn in copies)


def test_a_turn_sees_the_rows_mentioned_so_far_but_not_those_of_its_reply():
    db = "name,area\n" + "".join(f"cafe{i},zone{i}\n" for i in range(40))
    turns = [
        {"user": "Any in zone20?", "system": "Try cafe30."},
        {"user": "Thanks.", "system": "Bye."},
    ]
    corpus = data.load_corpus(own_folder(db, (json.dumps({"turns": turns}) + "\n") * 3))
    first, second = ({line[0] for line in turn.kb} for turn in corpus.splits["test"][0].turns)
    assert "cafe20" in first and "cafe30" not in first and {"cafe20", "cafe30"} <= second


def texts(*pieces):
    """Arbitrary text, rich in the pieces that mean something to a reader."""
    return st.lists(st.sampled_from(pieces) | st.text(max_size=3), max_size=25).map("".join)


KEYS = st.sampled_from(["turns", "user", "system", "state", "area", "kb", "split", "acts", "goal"])
JSON = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_subnormal=False)
    | texts("north", "Blue Door", "test"),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=4,
)
FIELDS = st.dictionaries(KEYS, JSON, max_size=2)
DIALOG_LINES = st.builds(
    lambda turn, dialog: json.dumps({"turns": [TURN | turn]} | dialog), FIELDS, FIELDS
)


@quick
@given(
    texts(
        "0 a b c\n",
        "1 hi\tyes\t",
        "[]\n",
        "['a']",
        "[",
        "{",
        "}",
        "#x#",
        "\t",
        "\n",
        "\r",
        " ",
        "1",
    )
)
def test_any_benchmark_text_gives_dialogs_or_an_input_error(text):
    try:
        dialogs = data.read_benchmark_file(write("train.txt", text))
    except InputError as error:
        assert str(error).startswith("train.txt")
    else:
        assert dialogs and all(dialog.turns for dialog in dialogs)


@quick
@given(
    st.tuples(
        texts(DB, "name,area\n", "a", ",", ";", '"', "\t", "\n", "\r", " ") | st.binary(),
        st.just(LINE),
    )
    | st.tuples(
        st.just(DB),
        DIALOG_LINES | JSON.map(json.dumps) | texts(LINE, "{", "[", '"', "\n") | st.binary(),
    )
)
def test_any_folder_gives_dialogs_or_an_input_error(files):
    db, line = files
    folder = own_folder(
        db, f"{LINE}\n".encode() * 3 + (line if isinstance(line, bytes) else line.encode())
    )
    for load in (
        lambda: data.load_corpus(folder).splits["test"],
        lambda: data.load_domains([folder])[0].dialogs,
    ):
        try:
            dialogs = load()
        except InputError as error:
            assert str(error).startswith(folder)
        else:
            assert dialogs and all(dialog.turns for dialog in dialogs)


@functools.cache
def real_domains(corpus):
    needs(corpus)
    names = data.MULTIWOZ if corpus == "multiwoz" else list(data.SGD)
    return dict(zip(names, data.load_domains(names)))


def real_domain(name):
    return real_domains("sgd" if name in data.SGD else "multiwoz")[name]


def test_spans_are_read_back_as_written():
    state = {"food": "north indian", "area": "east"}
    acts = [
        ("cafe", "inform", "food"),
        ("cafe", "inform", "area"),
        ("cafe", "book", "none"),
        ("general", "bye", "none"),
    ]
    assert data.belief_span("cafe", state) == "[cafe] food north indian area east".split()
    domain = data.Domain("cafe", [], data.Database([]), list(state), [], {}, {})
    assert domain.parse_belief(data.belief_span("cafe", state)) == {"cafe": state}
    assert data.parse_acts(data.act_span(acts)) == acts
    assert domain.parse_belief("area east [cafe] stray food area west".split()) == {
        "cafe": {"area": "west"}
    }


INNS = """ID,Name,Stars,No. of rooms,State,Type,Bar,Price (£)
1,Oak,4,2,IN,wine bar,yes,12.50
2,Elm,2,4,OR,inn,no,45
"""


def inns(*turns):
    lines = [
        json.dumps({"turns": [{"user": "Hi", "system": reply, "state": state}]})
        for reply, state in turns
    ]
    return data.own_domain(Path(own_folder(INNS, "\n".join(lines).replace('"12.50"', "12.50"))))


def test_a_value_gets_the_column_that_its_row_and_its_neighbours_give_it():
    replies = {
        "Oak has 4 stars and 2 rooms.": "[name] has [stars] stars and [no_of_rooms] rooms .",
        "Elm has 4 rooms, and is rated 2.": (
            "[name] has [no_of_rooms] rooms , and is rated [stars] ."
        ),
        "Oak is in town, 1 mile off": "[name] is in town , 1 mile off",
        "Elm is in town, 1 mile off, at £45": "[name] is in town , 1 mile off , at £ [price]",
    }
    domain = inns(*((reply, {"stars": 4}) for reply in replies))
    assert [" ".join(d.turns[0].reply).replace("value_", "") for d in domain.dialogs] == list(
        replies.values()
    )
    assert domain.offers == ["name"] and domain.dialogs[0].goal.requests == ["no_of_rooms"]


def test_states_find_their_rows_however_they_are_typed():
    domain = inns(
        ("Oak", {"Type": "Wine Bar", "bar": True, "Price (£)": "12.50"}), ("No", {"type": "in"})
    )
    state = domain.dialogs[0].turns[0].state
    assert domain.find(domain.parse_belief(data.belief_span(domain.name, state))[domain.name]) == {
        0
    }
    assert domain.notes[-1].endswith("jsonl:2: no row has the type 'in'")


@quick
@given(st.text("aB1 _-./(£)[]é", max_size=12))
def test_a_name_is_its_own_name_and_fits_a_placeholder(text):
    name = as_name("a" + text)
    assert as_name(name) == name and placeholders(data.placeholder(name)) == [name]


def test_a_folders_acts_and_goal_are_derived_unless_given():
    given = {
        "turns": [TURN | {"acts": ["Request Area", "bye"]}],
        "goal": {"state": {"area": "South"}, "requests": []},
    }
    derived, stated = data.load_domains([own_folder(dialogs=f"{LINE}\n{json.dumps(given)}")])[
        0
    ].dialogs
    assert derived.turns[0].reply == "[value_name] is . call [value_phone] .".split()
    assert derived.turns[0].acts == [("own", "inform", "name"), ("own", "inform", "phone")]
    assert derived.goal == Goal({"area": "north"}, ["phone"])
    assert stated.turns[0].acts == [("own", "request", "area"), ("own", "bye", "none")]
    assert stated.goal == Goal({"area": "south"}, [])


def toy_domain(dialogs=()):
    """Four cafes in the north, of which two are cheap, and one in the south."""
    cells = ["a north cheap", "b north cheap", "c north dear", "d north dear", "e south dear"]
    columns = ["name", "area", "price"]
    database = data.Database([dict(zip(columns, row.split())) for row in cells])
    return data.Domain(
        "cafe", list(dialogs), database, columns, ["name"], dict.fromkeys(columns, "equal"), {}
    )


@pytest.mark.parametrize(
    "state, vector",
    [
        ({}, [0, 0, 0, 0]),
        ({"area": "west"}, [1, 0, 0, 0]),
        ({"area": "south", "people": "2", "name": "unheard of"}, [0, 1, 0, 0]),
        ({"area": "west", "name": "a"}, [0, 1, 0, 0]),
        ({"price": "cheap"}, [0, 0, 1, 0]),
        ({"price": "dear"}, [0, 0, 1, 0]),
        ({"area": "north", "price": "dontcare"}, [0, 0, 0, 1]),
    ],
)
def test_match_vector(state, vector):
    assert toy_domain().match_vector(state) == vector


def test_trains_are_searched_by_real_times():
    trains = real_domain("train")
    state = {"departure": "cambridge", "destination": "ely", "day": "monday", "leave": "21:00"}
    assert sorted(trains.database.rows[row]["leave"] for row in trains.find(state)) == [
        "21:50",
        "23:50",
    ]
    assert [
        trains.database.rows[row]["leave"] for row in trains.find(state | {"arrive": "23:00"})
    ] == ["21:50"]


@pytest.mark.parametrize(
    "text, expected",
    [
        ("your reference number is ab12cd34 .", "your reference number is [value_reference] ."),
        (
            "Call 01223 351707 , postcode C.B 2 , 1 U.F",
            "call [value_phone] , postcode [value_postcode]",
        ),
        (
            "TR1234 leaves at 9:05 and arrives by 5pm",
            "[value_id] leaves at [value_leave] and arrives by [value_arrive]",
        ),
        ("from Ely to Ely , barely", "from [value_departure] to [value_destination] , barely"),
        (
            "Two fit , at 4.40 pounds for 3 people",
            "[value_choice] fit , at [value_price] for [value_people] people",
        ),
    ],
)
def test_multiwoz_replies_are_delexicalised_without_spans(text, expected):
    assert (
        data.delexicalise(text, [data.Phrases({"ely": "[value_destination]"})], travel=True)
        == expected.split()
    )


VALUES = {"Blue Door": "name", "Blue Door Inn": "name", "north": "area", "01223 351707": "phone"}
NOT_VALUES = ["blue", "northern", "doorway", "is", "number", "reference", ",", "?"]


@quick
@given(
    st.lists(st.sampled_from([*VALUES, *NOT_VALUES])),
    st.sampled_from([str, str.upper]),
    st.sampled_from([" ", "  "]),
)
def test_delexicalising_replaces_every_value_and_nothing_else(pieces, case, gap):
    text = case(" ".join(pieces).replace(" ", gap))
    expected = [f"[value_{VALUES[piece]}]" if piece in VALUES else piece for piece in pieces]
    phrases = data.Phrases(
        {value.lower(): f"[value_{slot}]" for value, slot in VALUES.items() if slot != "phone"}
    )
    assert data.delexicalise(text, [phrases]) == expected
    db = "name,area,phone\nBlue Door,north,01223 351707\nBlue Door Inn,north,yes\n"
    (domain,) = data.load_domains(
        [own_folder(db, json.dumps({"turns": [TURN | {"system": text}]}))]
    )
    assert domain.dialogs[0].turns[0].reply == expected


def test_multiwoz_is_read_from_its_archive(monkeypatch):
    def exchange(user, system, acts, semi, book):
        metadata = {"hotel": {"semi": semi, "book": book}}
        return [
            {"text": user, "metadata": {}},
            {"text": system, "metadata": metadata, "dialog_act": acts},
        ]

    booking = {"stay": "2", "booked": [{"reference": "ABCDEFGH"}]}
    log = exchange(
        "In the center",
        "Try Oak Lodge",
        {},
        {"area": "center", "type": "not mentioned"},
        {"booked": []},
    )
    log += exchange(
        "Two nights",
        "Done : ABCDEFGH",
        {"Booking-Book": [["Ref", "?"]]},
        {"stars": "don't care"},
        booking,
    )
    goal = {
        "hotel": {"info": {"area": "centre"}, "reqt": ["phone", "parking"], "book": {"stay": "2"}},
        "taxi": {},
    }
    corpus = {
        "SNG01.json": {"goal": goal, "log": log},
        "MUL02.json": {"goal": goal | {"taxi": {"info": {}}}, "log": log},
    }
    monkeypatch.setenv("DIALOG_DATA", "cache")
    write("cache/multiwoz/hotel_db.json", '[{"id": "0", "name": "oak lodge", "area": "centre"}]')
    with zipfile.ZipFile(f"cache/{data.MULTIWOZ_ZIP}", "w") as archive:
        archive.writestr("annotated_user_da_with_span_full.json", json.dumps(corpus))
    (dialog,) = data.load_domains(["hotel"])[0].dialogs
    first, second = dialog.turns
    assert (dialog.id, dialog.goal) == ("sng01", Goal({"area": "centre"}, ["phone", "reference"]))
    assert (first.reply, first.state, first.booked) == (
        ["try", "[value_name]"],
        {"area": "centre"},
        False,
    )
    assert second.reply == ["done", ":", "[value_reference]"] and second.booked
    assert second.state == {"area": "centre", "stars": "dontcare", "stay": "2"}
    assert second.acts == [("hotel", "offerbooked", "reference")]

    reads, read = [], data.read_multiwoz
    monkeypatch.setattr(data, "read_multiwoz", lambda names: reads.append(1) or read(names))
    assert data.load_domains(["hotel"])[0].dialogs == [dialog] and not reads
    changes = [
        lambda: write("cache/multiwoz/hotel_db.json", '[{"id": "1", "name": "oak lodge"}]'),
        lambda: monkeypatch.setattr(parsed, "CODE", "other code"),
        lambda: write(parsed.place_of("hotel"), b"cos\nmkdir\n(Vplanted\ntR."),
    ]
    for number, change in enumerate(changes, 1):
        change()
        assert data.load_domains(["hotel"])[0].database.rows[0]["id"] == "1"
        assert len(reads) == number
    assert not Path("planted").exists()


def test_schema_guided_replies_take_the_longer_span_and_leave_booleans():
    frame = {
        "slots": [
            {"slot": "city", "start": 0, "exclusive_end": 4},
            {"slot": "name", "start": 0, "exclusive_end": 10},
        ],
        "actions": [{"slot": "seats", "values": ["2"]}, {"slot": "music", "values": ["True"]}],
    }
    assert (
        data.sgd_reply("Napa Grill has 2 of 20, true.", frame)
        == "[value_name] has [value_seats] of 20 , true .".split()
    )


TARGET_SIZES = dict(zip(data.MULTIWOZ, [150, 1311, 345, 636, 434, 245, 287]))
TARGET_SIZES |= {
    "Restaurants_1": 367,
    "Events_1": 216,
    "Flights_2": 185,
    "RentalCars_1": 104,
    "Services_1": 178,
}


@pytest.mark.parametrize("target, size", TARGET_SIZES.items())
def test_every_real_target_loads_apart_from_its_sources(target, size):
    sources = data.default_sources(data.domain_name(target.upper()))
    assert target not in sources and len(sources) == (7 if target in data.SGD else 6)
    dialogs = real_domain(target).dialogs
    assert len(dialogs) == approx(size, rel=0.02) and all(dialog.turns for dialog in dialogs)
    assert not {dialog.id for dialog in dialogs} & {
        d.id for source in sources for d in real_domain(source).dialogs
    }


def test_demo_template_is_the_demo_and_never_overwrites():
    assert python(data.__file__, "demo", "template").returncode == 0
    assert data.load_corpus("template") == data.load_corpus("demo")
    again = python(data.__file__, "demo", "template")
    assert again.returncode == 2 and "exists already" in again.stderr


def test_data_and_metrics_never_import_torch():
    assert (
        python("-c", "import data, metrics, sys; print('torch' in sys.modules)").stdout == "False\n"
    )


# ============================================================================================= plus


@pytest.mark.parametrize(
    "script, name, corpus", [(ttos_plus, "--dataset", "camrest"), (dast_plus, "--target", "hotel")]
)
def test_plus_is_the_default_on_a_folder_alone_and_flags_still_win(script, name, corpus, cafes):
    def ideas(*flags):
        settings = read_settings(script.Settings, "", [name, *map(str, flags)])
        return {idea: getattr(settings, idea) for idea in script.PLUS}

    assert (
        ideas(corpus)
        == ideas("demo")
        == ideas(cafes, "--recipe", "paper")
        == dict.fromkeys(script.PLUS, 0)
    )
    assert ideas(cafes) == ideas(corpus, "--recipe", "plus") == script.PLUS
    assert ideas(cafes, "--average", 0) == script.PLUS | {"average": 0}
    assert read_settings(script.Settings, "", [name, corpus, "--recipe", "plus"]).out.endswith(
        f"{corpus}-recipe=plus"
    )


def test_an_idea_that_is_off_is_no_part_of_a_run(run_dast, capsys):
    flags = "--recipe paper --runs 1".split()
    before = contents(run_dast(*flags))
    assert "--ground" not in read("run/run.json")["key"]
    assert contents(run_dast(*flags, "--ground", 0)) == before
    assert "--ground 0" in refusal(capsys, lambda argv: run_dast(*argv), *flags, "--ground", 1)


def test_the_papers_run_takes_over_no_stage_that_had_an_idea(cafes, capsys):
    run_ttos(cafes, "--recipe", "paper", "--focus", 1, out="focused")
    flags = "--recipe paper --from focused".split()
    assert "has --focus 1" in refusal(capsys, lambda argv: run_ttos(cafes, *argv), *flags)


@quick
@given(st.integers(0, 10**6), st.booleans())
def test_hints_agree_with_a_plain_reading_of_the_table(seed, triples):
    rng = random.Random(seed)
    rows = [
        {
            "name": f"n{i}",
            "area": f"a{rng.randrange(2)}",
            "phone": f"p{i}",
            "twin": f"a{rng.randrange(2)}",
        }
        for i in range(rng.randint(1, 4))
    ]
    said = rng.choices(
        [*(cell for row in rows for cell in row.values()), "hi", "phone"], k=rng.randint(1, 6)
    )
    dialog = Dialog("", "", [Turn(said, [], kb_lines(rows, triples))])
    example, net = ttos.make_examples([dialog], WORDS)[0], network()
    batch = ttos.collate([example, *EXAMPLES], net)  # the others bring padding
    hints, lines = ttos_plus.hints_of(batch.kb, batch.width), dialog.turns[0].kb

    def words(ids):
        return WORDS.decode(ids.tolist(), example.unknown)

    assert words(hints.rows[0, : len(lines)]) == [row["name"] for row in rows for _ in row]
    expected, focus = [], "<pad>"
    for word in ["<user>", *said]:
        holders = [row["name"] for row in rows if word in row.values()]
        expected.append(focus := holders[0] if len(holders) == 1 else focus)
    context = batch.context[:, : 1 + len(said)]
    assert words(ttos_plus.in_focus(context, hints)[0]) == expected
    for word, column in zip(said, words(hints.columns.gather(1, context)[0, 1:]), strict=True):
        assert column in ([c for row in rows for c in row if row[c] == word] or ["<pad>"])
    counts = [sum(cell in said for cell in row.values()) for row in rows for _ in row]
    assert ttos_plus.mentions(batch.kb, batch.context, batch.width)[0, : len(lines)].tolist() == [
        [line[-1] in said, sum(word in said for word in line[:-1]), 0 < count == max(counts)]
        for line, count in zip(lines, counts)
    ]


def test_plus_decodes_word_by_word_as_it_is_trained():
    net = network(**ttos_plus.PLUS)
    batch = ttos.collate(EXAMPLES, net)
    (state, memory), steps = net.encode(batch), []
    for word in common.shift_right(batch.reply).split(1, 1):
        output, state = net.decode(word, state, memory)
        steps.append(output.P)
    assert_close(torch.cat(steps, 1), net(batch))


def test_focus_keeps_the_kb_memory_to_the_row_last_named():
    kb = kb_lines(
        [{"name": name, "area": "north", "phone": f"{name}1"} for name in "ab"], triples=True
    )
    net = network(focus=1)
    net.focus_gate.bias.data.fill_(100)
    (example,) = ttos.make_examples(
        [Dialog("", "", [Turn(["is", "a", "near"], ["try", "b", "in"], kb)])], WORDS
    )
    on_b = look_inside(net, example).P_k[:, 3:].sum(1)
    assert on_b.tolist() == approx([0, 0, 1, 1], abs=1e-4)


def test_the_average_is_the_mean_of_the_best_epochs_steps():
    weight, _, _ = toy_stage([0, 1, 3, 2], fit=fit_averaged, epochs=3)
    assert weight == (3 + 4) / 2


def test_averaging_changes_what_is_kept_but_not_the_training(cafes):
    flags = "--scst-epochs", 0, "--gan-epochs", 0, "--average"
    off, on = (load_file(run_ttos(cafes, *flags, n, out=f"run{n}") / "student.pt") for n in (0, 1))
    assert [point["loss"] for point in off["curve"][1:]] == [
        point["loss"] for point in on["curve"][1:]
    ]
    assert [point["dp"] for point in off["curve"][1:]] != [point["dp"] for point in on["curve"][1:]]


@pytest.mark.parametrize(
    "decoded, last, user, expected",
    [
        ("", "area north", "thanks", "area north"),  # nothing is forgotten
        ("price dear", "", "hello", ""),  # nor made up
        ("price north", "", "in the north", "area north"),  # nor put in another column's slot
        (
            "",
            "area north",
            "south , and cheap",
            "area south price cheap",
        ),  # the database knows these
        ("area moon", "area north", "on the moon", "area moon"),  # a search may fail
        ("[gym] price dontcare", "", "any", "price dontcare"),
        ("price cheap", "", "on a budget", "price cheap"),  # implied
        ("", "", "a cafe", ""),  # plain, although a cafe is called "a"
        ("area north", "", "north , not south", "area north"),
        ("", "name b", "and its phone ?", "name b"),
        ("", "name b", "in the south then", "area south"),  # b is in the north
        ("area 2", "", "at 20:15", ""),
    ],
)
def test_grounding(decoded, last, user, expected):
    ground = grounding.Grounder(
        toy_domain(), {"slots": ["name", "area", "price"], "plain": ["a"], "implied": ["cheap"]}
    )
    context = ["south", "?", "<user>", *user.split()]  # what the system said is never looked up
    assert ground(decoded.split(), last.split(), context) == ["[cafe]", *expected.split()]


def test_the_shots_tell_slots_plain_words_and_implied_values():
    turns = [
        Turn("a cafe up north".split(), [], state={"area": "north"}),
        Turn("on a budget , not south".split(), [], state={"area": "north", "price": "cheap"}),
    ]
    habits = grounding.habits_of([Dialog("", "cafe", turns)])
    assert habits == {"slots": ["area", "price"], "plain": ["a"], "implied": ["cheap"]}
    assert grounding.Grounder(toy_domain(), habits)([], [], ["<user>", "plan", "b"]) == [
        "[cafe]"
    ]  # nobody asks by name


def test_replay_serves_each_shot_in_turn_and_leaves_out_foreign_placeholders():
    def dialog(*texts):
        return Dialog("", "", [Turn(*map(str.split, text.split(">"))) for text in texts])

    shots = [dialog("book a table > done [value_reference]", "bye now > bye")]
    source = dialog(
        "book a room > done [value_reference]",
        "book it > at [value_area]",
        "bye > bye",
        "a taxi > ok",
    )
    foreign = dialog("book a table > done [value_car]")

    def replayed(dialogs, count):
        sources = [replace(toy_domain(), dialogs=dialogs)]
        return [
            (d is source, t)
            for _, d, t in augmentation.replayed(sources, toy_domain(), shots, count)
        ]

    assert replayed([foreign, source], 2) == [(True, 0), (True, 2)]
    assert sorted(replayed([foreign, source], 9)) == [(True, t) for t in range(4)]
    assert replayed([foreign], 2) == []


@quick
@given(
    st.lists(st.sets(st.sampled_from("abcdef")), min_size=1, max_size=8),
    st.sets(st.sampled_from("abcdefg")),
)
def test_nearest_ranks_by_the_cosine_of_tf_idf(bags, shot):
    def vector(bag):
        return np.array(
            [
                math.log(len(bags) / n) * (w in bag)
                for w in "abcdef"
                if (n := sum(w in b for b in bags))
            ]
        )

    order = augmentation.nearest(
        [Turn(sorted(bag), []) for bag in bags], [Turn(sorted(shot), [])], len(bags)
    )
    cosines = [
        vector(bags[i]) @ vector(shot) / (np.linalg.norm(vector(bags[i])) or 1) for i in order
    ]
    assert sorted(order) == list(range(len(bags))) and cosines == approx(
        sorted(cosines, reverse=True), abs=1e-3
    )


@quick
@given(
    st.lists(st.sampled_from(["a", "b", "[value_x]", "[value_y]"]), max_size=8), st.integers(0, 3)
)
def test_the_consensus_is_never_the_odd_one_out(reply, place):
    reply = [word for i, word in enumerate(reply) if word in "ab" or word not in reply[:i]]
    replies = [["try", *reply]] * 3  # no fact is repeated, which would rightly cost votes
    replies.insert(place, ["no", "[value_z]", "here"])
    assert consensus(replies) != place


def test_the_consensus_can_be_a_reply_that_was_sampled_once():
    replies = ["call [value_phone]", "call [value_phone] at [value_address]", "at [value_address]"]
    assert consensus([reply.split() for reply in replies]) == 1


def test_a_fact_is_worth_giving_unless_it_is_known():
    replies = [
        text.split()
        for text in ["we have some for you ."] * 9 + ["we have [value_name] for you ."] * 7
    ]
    assert [consensus(replies, known) for known in ({}, {"name": "b"})] == [9, 0]


def test_a_fact_that_one_sample_gives_earns_nothing():
    replies = ["call [value_phone] or see [value_address]", "bye now", "good bye", "bye , thanks"]
    assert consensus([reply.split() for reply in replies]) != 0


def test_the_user_knows_what_they_chose_but_not_what_they_left_open():
    domain = replace(
        toy_domain(), searchable={"area": "equal", "price": "equal", "leave": "no earlier"}
    )
    state = {"area": "north", "price": "dontcare", "leave": "10:00", "people": "2"}
    assert known_slots(state, domain) == {"area", "people"}


def test_a_reply_that_gives_what_the_user_names_beats_the_consensus():
    replies = [["it", "is", "[value_phone]"]] * 5 + [
        ["it", "is", "[value_address]"],
        ["it", "is", "good"],
    ] * 2
    asked = "hello", "its address ?", "its postcode ?"
    assert [consensus(replies, asked=user.split()) for user in asked] == [0, 5, 0]


def test_rehearsal_lowers_the_dev_loss_and_is_a_stage_of_its_own(run_dast, dast_run, capsys):
    stages = read(dast_run / "results.json")["stages"]
    kept = stages["meta_train"]["curve"][stages["meta_train"]["best_epoch"]]
    first, *later = [-point["score"] for point in stages["rehearse"]["curve"]]
    assert first == approx(kept["loss_before"]) and min(later) < first
    run_dast("--from", dast_run, "--runs", 1, "--shots", 3, out="a")
    assert "rehearse: taken from" in capsys.readouterr().err
    run_dast("--from", dast_run, "--runs", 1, "--rehearse", 1, out="b")
    err = capsys.readouterr().err
    assert "meta_train: taken from" in err and "rehearse: not taken" in err


def test_a_name_is_never_implied():
    ground = grounding.Grounder(toy_domain(), {"slots": ["name"], "plain": [], "implied": ["b"]})
    assert ground(["name", "b"], [], ["<user>", "hello"]) == ["[cafe]"]


# ========================================================================================== the bot

DINERS = """name,cuisine,area,price,delivery,dietary,phone
Oak Tree,thai,north,18,yes,vegan; halal,555 0101
The Fat Goose,greek,north,32,no,none,555 0102
Golden Wok,thai,south,12,no,vegan,555 0103
Beanery,greek,south,25,yes,halal,555 0104
Beanery,french,east,40,no,vegan,555 0105
"""
DINER_DIALOGS = [
    [
        ("Thai food in the north?", "Oak Tree serves Thai food and they deliver.", "thai north"),
        ("Do they deliver?", "Yes, they deliver.", ""),
        ("Thanks", "Enjoy!", ""),
    ],
    [
        ("Greek food in the north?", "The Fat Goose serves Greek food. It is cosy.", "greek north"),
        ("Do they deliver?", "No, they don't deliver.", ""),
        ("Number?", "Call 555 0102.", ""),
    ],
    [("A curry in the south?", "Golden Wok is a tiny place in the south.", "thai south")],
]


def layer(domain, choose=lambda sentences: sentences[0]):
    """A bot without a network: a function from a user's lines to the replies."""
    catalogue = Catalogue(domain.database, domain.transcript, ())
    phrasebook = Phrasebook(catalogue)

    def talk(*lines):
        state = Conversation(catalogue)
        return [phrasebook.say(state.hear(line, {}), state, choose) for line in lines]

    return talk


@pytest.fixture
def diners():
    def turn(user, system, values):
        state = dict(zip(["cuisine", "area"], values.split())) or None
        return {"user": user, "system": system, "state": state}

    lines = [json.dumps({"turns": [turn(*each) for each in dialog]}) for dialog in DINER_DIALOGS]
    return data.load_domains([own_folder(DINERS, "\n".join(lines))])[0]


@pytest.mark.parametrize(
    "lines, expected",
    [
        ("Thai, but not in the north", "Golden Wok"),
        ("neither Thai nor Greek", "Beanery"),
        ("Greek or French in the east|phone?", "555 0105"),
        ("something under 15 pounds", "Golden Wok"),
        ("Greek, not more than 30 pounds|number?", "555 0104"),
        ("the cheapest Greek", "Beanery"),
        ("halal food in the north", "Oak Tree"),
        ("Thai food that doesn't deliver", "Golden Wok"),
        ("a curry in the north", "Oak Tree"),
        ("Thai|any others?", "Golden Wok"),
        ("Thai|any others?|another one", "no other"),
        ("French in the north|any area", "Beanery"),
        ("Thai|what is the price and the phone number?", "Oak Tree 18 555 0101"),
        ("Thai|the number of Golden Wock?", "Golden Wok 555 0103"),
        ("Thai|and the number for Fat Goose?|do they deliver?", "don't deliver"),
        ("Thai|the number for Nanno's?", "do not know"),
        ("Thai|the number for the good place?", "do not know"),
        ("Korean food in the north|phone?", "do not know"),
        ("Korean food in the north|yes", "Oak Tree"),
        ("Thai|is there parking?", "do not know"),
        ("the number of Beanery?", "do you mean"),
        ("the number of Beanery?|the French one", "Beanery 555 0105"),
        ("is The Fat Goose vegan?", "The Fat Goose"),
        ("phone number?", ""),
    ],
)
def test_the_bot_speaks_of_the_right_row_or_of_none(lines, expected, diners):
    *_, reply = layer(diners)(*lines.split("|"))
    marks = "Oak Tree|The Fat Goose|Golden Wok|Beanery|555 010.|18|no other|do not know"
    found = re.findall(f"{marks}|do you mean|don't deliver|none", reply)
    assert " ".join(dict.fromkeys(found)) == expected, reply


def test_an_owners_sentence_is_said_only_of_the_rows_that_it_is_true_of(diners):
    for seed, row in itertools.product(range(5), diners.database.rows):
        talk = layer(diners, random.Random(seed).choice)
        offer, answer = talk(f"{row['cuisine']} in the {row['area']}", "Do they deliver?")
        assert answer.startswith({"yes": "Yes, they deliver", "no": "No, they"}[row["delivery"]])
        assert "deliver" not in offer or row["delivery"] == "yes"
        assert "cosy" not in offer and ("tiny" not in offer or row["name"] == "Golden Wok")


@settings(quick, max_examples=60)
@given(st.randoms(use_true_random=False))
def test_no_conversation_gets_a_value_from_the_wrong_row(rng):
    """A model of the user keeps the wishes and the row at hand, and checks each reply by them."""
    words = ["".join(rng.choices("bdgkmpz", k=1)) + f"{v}x{w}q" for v in "aiou" for w in "aiou"]
    colours, towns = ["amber", "teal", "mauve"], ["ely", "leeds", "truro"]
    rows = [
        {
            "name": f"{word.title()} Hall",
            "colour": rng.choice(colours),
            "town": rng.choice(towns),
            "price": str(rng.randint(10, 99)),
            "parking": rng.choice(["yes", "no"]),
            "phone": f"555 {1000 + i}",
        }
        for i, word in enumerate(rng.sample(words, rng.randint(2, 12)))
    ]
    table = "\n".join(",".join(row) for row in [rows[0].keys(), *map(dict.values, rows)])
    turns = []
    for row in rows[:3]:
        has = {"yes": "has parking", "no": "has no parking"}[row["parking"]]
        reply = f"{row['name']} is {row['colour']} and {has}. Call {row['phone']}."
        turns.append((f"In {row['town']}?", reply, {"town": row["town"]}))
    domain = folder_domain(table, *turns)
    catalogue = Catalogue(domain.database, domain.transcript, ())
    phrasebook, conversation = Phrasebook(catalogue), Conversation(catalogue)
    wishes, at_hand = {}, None
    for _ in range(12):
        column = rng.choice(["colour", "town"])
        value, other = rng.choice(rows)[column], rng.choice(rows)[column]
        bound, named = rng.randint(10, 99), rng.choice(rows)
        moves = {
            f"{value} please": lambda cell, v=value: cell == v,
            f"{value} or {other}": lambda cell, v=(value, other): cell in v,
            f"anything but {value}": lambda cell, v=value: cell != v,
            f"any {column}": lambda cell: True,
            f"a price under {bound}": lambda cell, b=bound: int(cell) < b,
        }
        others = ["another one", "phone?", "do they have parking?", "the phone of Zzyzx?"]
        line = rng.choice([*moves, *others, f"the phone of {named['name']}?"])
        if line in moves:
            wishes["price" if "price" in line else column] = moves[line]
        reply = phrasebook.say(conversation.hear(line, {}), conversation, rng.choice)
        spoken_of = [row for row in rows if row["name"] in reply]
        assert len(spoken_of) <= 1
        if named["name"] in line:
            assert spoken_of == [named]
        elif spoken_of and (line in moves or spoken_of != [at_hand]):
            assert all(fits(spoken_of[0][column]) for column, fits in wishes.items()), reply
        at_hand = None if "Zzyzx" in line else next(iter(spoken_of), at_hand)
        facts = re.findall(r"555 \d+|(?<=is )(?:amber|teal|mauve)", reply)
        assert set(facts) <= set(at_hand.values() if at_hand else ()), reply
        if "has parking" in reply or "has no parking" in reply:
            assert ("has parking" in reply) == (at_hand["parking"] == "yes")


@pytest.mark.parametrize(
    "reply, fault",
    [
        ("oak_tree is thai . the phone is 555_0101", ""),
        ("oak_tree is thai . the phone is 555_0102", "is not of a row"),
        ("golden_wok is thai", "is not of a row"),
        ("the phone of oak_tree is 18", "given as the phone"),
        ("oak_tree 's phone is 18", "given as the phone"),
        ("oak_tree is not thai", "denies"),
        ("oak_tree has delivery", "yes-or-no"),
        ("the phone is 555_0101", "leaves out the name"),
    ],
)
def test_a_ttos_reply_that_its_row_does_not_bear_out_is_withheld(reply, fault, diners):
    catalogue = Catalogue(diners.database, [], ())
    found = fault_of(reply.split(), Plan("offer", [0], must_name=True), catalogue)
    assert fault in found and bool(found) == bool(fault)
    assert fault_of(["try", "oak_tree"], Plan("greet"), catalogue)


def test_scripted_conversations_are_counted(dast_run, capsys):
    name = dast.Bot(dast_run).domain.database.rows[0]["name"]
    script = [{"say": [f"The phone of {name}?"], "must": [name], "must_not": [w]} for w in "5#"]
    converse.main([str(dast_run), str(write("c.json", json.dumps(script)))])
    assert "1 of 2 passed" in capsys.readouterr().out


# ======================================================================================= the layout

MAY_IMPORT = {
    "support": {"support"},
    "data": {"support"},
    "metrics": {"support", "data"},
    "common": {"support"},
    "ttos": {"support", "data", "metrics", "common"},
    "dast": {"support", "data", "metrics", "common"},
}
DOORWAY = " the doorway to extras/\n"


def imported_by(source):
    """The places of this project that some code imports, at any depth."""
    names = set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names.add(node.module)
    return {name.split(".")[0] for name in names} & {*MAY_IMPORT, "extras", "scripts"}


def test_no_import_runs_upwards_but_through_a_doorway():
    assert {path.stem for path in ROOT.glob("*.py")} == {*MAY_IMPORT, "test_all"} - {"support"}
    for path in SOURCES:
        place = path.relative_to(ROOT).parts[0].removesuffix(".py")
        above_the_doorway = path.read_text(encoding="utf-8").partition(DOORWAY)[0]
        if place in MAY_IMPORT:
            assert imported_by(above_the_doorway) <= MAY_IMPORT[place], path


@pytest.mark.parametrize("script", ["ttos", "dast", "common", "metrics", "data"])
def test_a_script_names_the_extras_only_in_its_header_and_its_doorway(script):
    _, _, code = (ROOT / f"{script}.py").read_text(encoding="utf-8").split('"""', 2)
    body, _, doorway = code.partition(DOORWAY)
    assert not re.findall(r"(?i)\b(?:plus|chat|bot|extras)\b", body)
    assert len(doorway.splitlines()) < 35


def test_both_papers_train_and_score_without_the_extras(cafes, ttos_runs, run_dast, dast_runs):
    shutil.copytree(ROOT / "support", "copy/support")
    for name in "ttos", "dast", "common", "metrics", "data":
        shutil.copy(ROOT / f"{name}.py", "copy")

    def run(script, *flags):
        command = [sys.executable, f"copy/{script}.py", *map(str, flags)]
        return subprocess.run(command, capture_output=True, text=True)

    sources = read(dast_runs["paper"] / "results.json")["config"]["sources"]
    for script, flags, with_extras in (
        ("ttos", ["--dataset", cafes, *TINY_TTOS], ttos_runs["paper"]),
        ("dast", ["--target", cafes, "--sources", *sources, *TINY_DAST], dast_runs["paper"]),
    ):
        assert run(script, *flags, "--out", script).returncode == 0
        assert (
            read(f"{script}/results.json")["scores"] == read(with_extras / "results.json")["scores"]
        )
        assert read(f"{script}/run.json")["key"] == read(with_extras / "run.json")["key"]
        refused = run(script, *flags, "--recipe", "plus")
        assert refused.returncode == 2 and "invalid choice: 'plus'" in refused.stderr


def test_a_script_that_is_run_and_its_extras_share_one_module(cafes):
    source = (ROOT / "ttos.py").read_text(encoding="utf-8")
    copy = write(
        "edited/ttos.py", source.replace("\nimport copy\n", "\nprint('loaded')\nimport copy\n")
    )
    shutil.copytree(ROOT / "extras", "edited/extras")
    out = python(copy, "--dataset", cafes, *TINY_TTOS, "--max-steps", 1).stdout
    assert (
        out.count("loaded") == 1
        and read(next(Path().glob("runs/*/results.json")))["config"]["focus"]
    )


# ============================================================================= released run folders

RELEASE = "90d1125"  # it writes format 1
# With one batch an epoch and no dropout, today's code must take the release's very steps.
WHOLE_BATCH = "--batch-size 1000 --epochs 3".split()
RELEASED_TTOS = [
    "--dataset",
    "cafe",
    *TINY_TTOS,
    *WHOLE_BATCH,
    *"--dropout 0 --gan-epochs 3".split(),
]
RELEASED_DAST = ["--target", "cafe", "--sources", "gym", "shop", *TINY_DAST, *WHOLE_BATCH]
RELEASED_COMMANDS = {
    "ttos-paper": [*RELEASED_TTOS, "--recipe", "paper"],
    "ttos-plus": RELEASED_TTOS,
    "dast-paper": [*RELEASED_DAST, *"--recipe paper --adapt-epochs 40 --adapt-lr 0.03".split()],
    "dast-plus": [*RELEASED_DAST, *"--rehearse 3 --swaps 1 --replay 2 --candidates 0".split()],
}
INTERRUPTIONS = [
    ("ttos-paper", "student"),
    ("ttos-paper", "ttos"),
    ("ttos-plus", "student"),
    ("ttos-plus", "ttos"),
    ("dast-paper", "meta_train"),
    ("dast-plus", "rehearse"),
]
WRITE_RELEASED_RUNS = """
import contextlib, json, pathlib, sys
import common, dast, data, ttos

commands, interruptions, losses_source = json.loads(sys.argv[1])
exec(losses_source)
scripts, update = {"ttos": ttos, "dast": dast}, common.Progress.update
for name, size in ("cafe", 8), ("gym", 5), ("shop", 5):
    data.write_demo(pathlib.Path(name), name, size)
for name, flags in commands.items():
    scripts[name[:4]].main([*flags, "--out", name])
    seen = {"losses": losses_of(name)}
    pathlib.Path(f"{name}.json").write_text(json.dumps(seen))
for name, stage in interruptions:
    def dying(self, *step):
        if self.label.startswith(f"{stage} 2/"):
            raise KeyboardInterrupt
        update(self, *step)
    common.Progress.update = dying
    with contextlib.suppress(SystemExit):
        scripts[name[:4]].main([*commands[name], "--out", f"{name}-{stage}"])
"""


def losses_of(run):
    """A run's losses on the cafe dialogs. Both the release and today's code run this function."""
    if run.startswith("ttos"):
        net = ttos.Bot(run).network
        batch = ttos.collate(
            ttos.make_examples(data.load_corpus("cafe").splits["train"], net.vocabulary), net
        )
        return common.log_likelihood(net(batch), batch.reply).sum(1).tolist()
    student, (domain,) = dast.Bot(run).student, data.load_domains(["cafe"])
    batch = dast.collate(
        dast.labelled_examples(domain.dialogs, domain, student.vocabulary), student
    )
    return [loss for span in student(batch) for loss in span.sum(1).tolist()]


@pytest.fixture(scope="session")
def written_by_the_release(tmp_path_factory):
    archive = shutil.which("git") and subprocess.run(
        ["git", "archive", RELEASE], cwd=ROOT, capture_output=True
    )
    if not archive or archive.returncode:
        pytest.skip(f"there is no git history that holds {RELEASE}")
    code, folder = tmp_path_factory.mktemp("release"), tmp_path_factory.mktemp("released-runs")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        for name in "common", "dast", "data", "metrics", "plus", "ttos":
            write(code / f"{name}.py", files.extractfile(f"{name}.py").read())
    script = write(code / "write_runs.py", WRITE_RELEASED_RUNS)
    plan = json.dumps([RELEASED_COMMANDS, INTERRUPTIONS, inspect.getsource(losses_of)])
    subprocess.run([sys.executable, script, plan], cwd=folder, check=True)
    return folder


@pytest.fixture
def released(written_by_the_release):
    """Copies the release's run folders here, and gives a function that repeats one's command."""
    shutil.copytree(written_by_the_release, ".", dirs_exist_ok=True)

    def run(name, *flags, out):
        script = ttos if name.startswith("ttos") else dast
        script.main([*RELEASED_COMMANDS[name], *flags, "--out", out])
        return read(f"{out}/results.json")

    return run


@pytest.mark.parametrize("name", RELEASED_COMMANDS)
def test_a_released_run_is_reported_and_left_untouched(name, released, capsys):
    before = contents(name)
    capsys.readouterr()
    results = released(name, out=name)
    out, err = capsys.readouterr()
    assert results["format"] == 1 and contents(name) == before
    assert "stored result" in err and all(system in out for system in results["scores"])
    assert "An earlier release began this run" in out


@pytest.mark.parametrize("name", RELEASED_COMMANDS)
def test_a_released_run_chats_with_the_network_that_it_had(name, released, monkeypatch, capsys):
    script = ttos if name.startswith("ttos") else dast
    row = read_csv(Path("cafe/db.csv"))[3]
    lines = f"A cafe in the {row['area']}?\nWhat is the phone number of {row['name']}?"
    offer, phone = chat(script, monkeypatch, capsys, lines, name, "--explain").out.splitlines()
    assert "House" in offer and row["phone"] in phone
    assert losses_of(name) == approx(read(f"{name}.json")["losses"], rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("name, stage", INTERRUPTIONS)
def test_an_interrupted_released_run_goes_on_as_it_would_have(name, stage, released, capsys):
    capsys.readouterr()
    resumed = released(name, out=f"{name}-{stage}")["stages"][stage]["curve"]
    assert capsys.readouterr().err.startswith(f"{stage} 2/")
    unbroken = read(f"{name}/results.json")["stages"][stage]["curve"]
    # The third epoch's loss rests on the second's step, and so on Adam's stored moments.
    assert [point["loss"] for point in resumed[1:]] == approx(
        [point["loss"] for point in unbroken[1:]], rel=1e-4
    )


def test_a_released_stage_is_not_taken_over_under_other_defaults(released, capsys):
    flags = "--from dast-paper --adapt-epochs 1".split()
    message = refusal(capsys, lambda argv: released("dast-paper", *argv, out="new"), *flags)
    assert "has --attention dot" in message


@pytest.mark.parametrize("name", RELEASED_COMMANDS)
def test_every_stage_of_a_released_run_is_taken_over(name, released, capsys):
    capsys.readouterr()
    results = released(name, "--from", name, *kept_defaults(Path(name)), out=f"{name}-new")
    stored = read(f"{name}/results.json")
    lines = capsys.readouterr().err.splitlines()
    assert [line for line in lines if not line.startswith("cafe")] == [
        f"{stage}: taken from {Path(name, stage)}.pt" for stage in stored["stages"]
    ]
    assert results["scores"] == stored["scores"]
    assert losses_of(f"{name}-new") == approx(read(f"{name}.json")["losses"], rel=1e-4, abs=1e-4)


# ================================================================================= scripts and docs


def test_two_processes_record_what_one_does(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    script = ROOT / "scripts" / "reproduce.py"
    assert python(script, "demo", "--record", "1.jsonl", "--runs", "1").returncode == 0
    for rank in "01":  # the two variables by which torchrun tells a process its share
        monkeypatch.setenv("RANK", rank), monkeypatch.setenv("WORLD_SIZE", "2")
        assert python(script, "demo", "--record", "2.jsonl", "--runs", "2").returncode == 0
    one, two = ({c: r["scores"] for c, r in record.read(Path(f"{n}.jsonl")).items()} for n in "12")
    assert one == two and len(one) == 3
    assert (
        python(script, "demo", "--record", "2.jsonl", "--runs", "3").returncode == 0
        and not Path("3").exists()
    )


def test_gold_beliefs_mend_a_wrong_belief_but_not_a_wrong_reply():
    (domain,) = data.load_domains([own_folder()])
    controls = metrics.controls(domain.dialogs, domain)
    no_beliefs = {
        name: [{**turn, "state": {}} for turn in turns] for name, turns in controls["gold"].items()
    }
    assert metrics.score_dialogs(no_beliefs, [domain])["inform"] == 0
    assert evidence.with_gold_beliefs(no_beliefs, domain) == {"inform": 100, "success": 100}
    assert evidence.with_gold_beliefs(controls["empty"], domain) == {"inform": 0, "success": 0}


def test_a_cut_reply_shows_in_its_length_and_in_its_reward():
    gold = [list("abcdefgh"), list("ijkl")]
    replies = [list("abcd"), list("ijkl")]  # every n-gram matches, so only brevity costs
    figures = evidence.behind_bleu(replies, gold)
    assert figures["length"] == pytest.approx(8 / 12)
    assert figures["sentence_bleu"] == pytest.approx((100 / math.e + 100) / 2)


def test_a_probe_reads_each_kind_of_run(ttos_runs, dast_runs):
    assert probe.probe(ttos_runs["paper"])["d_accuracy_on_a_copy"] == approx(0.5, abs=0.3)
    figures = probe.probe(dast_runs["paper"])
    assert figures["own_domain"] < figures["no_step"] and 0 < figures["cosine"] <= 1.001
    assert 0 <= figures["weights_at_a_bound"] <= 1


def test_the_bootstrap_agrees_with_the_paired_normal_interval():
    rng = np.random.RandomState(1)
    base, gains = (
        rng.normal(50, 20, 900),
        rng.normal(0.5, 3, 900),
    )  # unpaired, the interval would be nine times as wide
    first, second = (np.stack([x, np.ones(900)], -1)[None] for x in (base + gains, base))
    gain, half = (
        metrics.bootstrap([(first, second)], metrics.average),
        1.96 * gains.std() / 30,
    )
    assert gain == approx((gains.mean(), gains.mean() - half, gains.mean() + half), abs=half / 10)
    assert metrics.bootstrap([(second, first)], metrics.average).high == approx(-gain.low)


@pytest.mark.parametrize("over", ["seeds", "targets"])
def test_a_gain_that_changes_sign_between_seeds_or_targets_is_undecided(over):
    second = np.ones((3, 50, 2))
    first = second + np.array([[4, 0], [1, 0], [-2, 0]])[:, None]
    pairs = [(first, second)] if over == "seeds" else list(zip(first[:, None], second[:, None]))
    gain = metrics.bootstrap(pairs, metrics.average)
    assert gain.mean == approx(1) and gain.low < 0 < gain.high


def test_more_seeds_do_not_average_away_the_luck_of_the_dialogs():
    gains = np.random.RandomState(1).normal(0, 3, 400)
    pair = (np.stack([gains, np.ones(400)], -1)[None],)
    one, ten = (metrics.bootstrap([pair] * n, metrics.average, same_dialogs=True) for n in (1, 10))
    assert ten == approx(one)


def test_two_files_give_a_gain_with_its_interval(cafes, dast_run, capsys):
    def compared(dataset, *files):
        capsys.readouterr()
        metrics.main(["--dataset", *map(str, [dataset, *files])])
        return json.loads(capsys.readouterr().out)

    gold = [t.reply for dialog in data.load_corpus("demo").splits["test"] for t in dialog.turns]
    whole = write("whole.txt", "".join(" ".join(reply) + "\n" for reply in gold))
    cut = write("cut.txt", "".join(" ".join(reply[:-2]) + "\n" for reply in gold))
    result = compared("demo", cut, whole)
    assert [result["first"], result["second"]] == [compared("demo", x) for x in (cut, whole)]
    for name, (gain, low, high) in result["gain"].items():
        assert gain == approx(100 - result["first"][name]) and 0 < low < gain < high

    ours = dast_run / "predictions.json"
    assert compared(cafes, ours, ours)["gain"] == {name: [0, 0, 0] for name in DAST_SCORES}
    fewer = write("fewer.json", json.dumps(dict([*read(ours).items()][1:])))
    assert "same dialogs" in refusal(capsys, metrics.main, "--dataset", cafes, ours, fewer)


def test_runs_are_compared_by_the_scores_that_they_reported(ttos_runs, dast_runs, capsys):
    for runs, system in (ttos_runs, "ttos"), (dast_runs, "dast"):
        capsys.readouterr()
        compare.main([str(runs["plus"]), "--against", str(runs["paper"])])
        lines = [line.split() for line in capsys.readouterr().out.splitlines() if line]
        rows = {name: cells for name, *cells in lines}
        plus, paper = (read(runs[r] / "results.json")["scores"][system] for r in ("plus", "paper"))
        for name in plus.keys() - {"runs"}:
            expected = [plus[name], paper[name], plus[name] - paper[name]]
            assert [*map(float, rows[name][:3])] == approx(expected, abs=0.006)
    assert "both have seed 0" in refusal(capsys, compare.main, *ttos_runs.values())
    results = read(shutil.copytree(ttos_runs["plus"], Path("stale")) / "results.json")
    results["scores"]["ttos"]["bleu"] += 1
    write("stale/results.json", json.dumps(results))
    assert "another bleu" in refusal(capsys, compare.main, "stale")
    mixed = ttos_runs["plus"], "--against", dast_runs["plus"]
    assert "some of dast.py" in refusal(capsys, compare.main, *mixed)


def test_any_run_is_drawn_as_far_as_it_has_come(ttos_run, dast_run, cafes, monkeypatch, capsys):
    kill(monkeypatch, lambda: run_ttos(cafes, out="stopped"), "teacher_dp 2/")
    cases = (ttos_run, {"gates"}), (dast_run, {"token-weights"}), ("stopped", set())
    for number, (run, expected) in enumerate(cases):
        figures.main([str(run), "--out", f"out{number}"])
        assert {path.stem for path in Path(f"out{number}").iterdir()} == {"curves", *expected}
    assert "not a run folder" in refusal(capsys, figures.main, "out0")


def test_students_t_equals_the_printed_tables():
    table = {(0.975, 1): 12.706, (0.975, 2): 4.303, (0.975, 9): 2.262, (0.8, 4): 0.941}
    for arguments, quantile in table.items():
        assert verdicts.t_quantile(*arguments) == approx(quantile, abs=1e-3)


def test_an_interval_covers_the_true_gain_and_finds_the_least_visible_one():
    audits = np.random.RandomState(0).normal(0, 2, (1000, 5)).tolist()
    intervals = [verdicts.interval(gains) for gains in audits]
    assert np.mean([gain.low < 0 < gain.high for gain in intervals]) == approx(0.95, abs=0.02)
    visible = math.sqrt(np.mean([verdicts.least_visible(gains) ** 2 for gains in audits]))
    assert np.mean([gain.low + visible > 0 for gain in intervals]) == approx(0.8, abs=0.04)


@pytest.mark.parametrize(
    "low, high, claimed, expected",
    [
        (1, 5, 4, "holds"),
        (5, 6, 4, "holds"),
        (1, 3, 4, "holds, but smaller"),
        (-1, 3, 4, "not found"),
        (0, 0, 4, "not found"),
        (-3, -1, 4, "reversed"),
        (-1, 5, 4, "cannot tell"),
        (1, 3, None, "holds"),
        (-1, 3, None, "cannot tell"),
    ],
)
def test_a_verdict_weighs_the_papers_gain(low, high, claimed, expected):
    assert verdicts.verdict(metrics.Gain((low + high) / 2, low, high), claimed) == expected


def test_a_claim_pairs_draws_and_is_held_against_the_papers_gain_on_the_same_targets():
    success = {"hotel": ([30, 10], [28, 6]), "taxi": ([60, 70], [61, 71]), "train": ([9, 9],)}
    results = {
        record.dast_job(target, method): {
            "config": {"method": method},
            "scores": {method: {"runs": [{"success": each} for each in draws]}},
        }
        for target, both in success.items()
        for method, draws in zip(("dast", "maml"), both)
    }
    (claim,) = verdicts.judged(*verdicts.dast_claims(results))
    assert claim.gains == [3, -1] and claim.claimed == approx((7.4 + 2.0) / 2)


def test_a_curve_by_passes_repeats_the_runs_own_adaptation(run_dast, monkeypatch):
    flags = "--recipe paper --method maml --adapt-lr 0.05 --adapt-gain 0 --adapt-epochs".split()
    folders = [run_dast(*flags, passes, out=Path(passes)) for passes in ("12", "25")]
    short, long = (load_file(each / "results.json")["scores"]["maml"]["runs"] for each in folders)
    assert short != long
    monkeypatch.setattr(efficiency, "PASSES", (12,))
    monkeypatch.setattr(efficiency, "SCORES", tuple(short[0]))
    curves = efficiency.by_passes(folders[1])
    for score, draws in curves["maml"].items():
        assert draws == [approx([a[score], b[score]]) for a, b in zip(short, long)]
    assert curves["fixed"] != curves["maml"]


def test_the_fixed_rule_stresses_domain_words_and_placeholders(domain):
    student, _, examples = learners(domain)
    student = student.with_words(["try", "cafe", "[value_name]"], {})
    replies = [["try", "cafe", "[value_name]"], ["try"]]
    examples = [
        example._replace(reply=student.vocabulary.encode_target(reply, {}))
        for example, reply in zip(examples, replies)
    ]
    rule = efficiency.FixedRule(student.settings, {"cafe"})
    omega = rule(dast.collate(examples, student), student)
    assert_close(omega, torch.tensor([[1, 3, 3, 1], [4, 4, 0, 0]]) / 8)


def test_the_record_is_small_and_holds_only_its_jobs():
    jobs = {job for groups in record.JOBS.values() for group in groups for job in group}
    assert record.read().keys() <= jobs and record.RECORD.stat().st_size < 2 * 2**20
    for command, run in record.read().items():
        assert run["scores"] and all(file["blob"] for file in run["data"].values()), command


def test_every_figure_of_the_docs_is_drawn_from_the_record():
    figures.main(["--out", "."])
    assert (
        {path.name for path in Path().glob("*.png")}
        == {path.name for path in ROOT.glob("docs/figures/*")}
        != set()
    )


@pytest.mark.parametrize("page", reproduce.PAGES, ids=lambda page: page.name)
def test_the_docs_tables_are_those_of_the_record(page):
    text = page.read_text(encoding="utf-8")
    assert "<!-- table " in text and text == reproduce.rewritten(page)


def keys_in(tree):
    """Every key of nested dictionaries."""
    if isinstance(tree, dict):
        return set(tree).union(*map(keys_in, tree.values()))
    return set().union(*map(keys_in, tree)) if isinstance(tree, list) else set()


@functools.cache
def known_names():
    """What a page may name: modules, their definitions and members, settings, and results' keys."""
    names = keys_in([*record.read().values()])
    for path in SOURCES:
        module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
        for name, thing in vars(module).items():
            own = [name]
            if isinstance(thing, type) and thing.__module__.split(".")[0] in (
                *MAY_IMPORT,
                "extras",
                "scripts",
            ):
                members = {*dir(thing), *getattr(thing, "__annotations__", ())}
                own += [f"{name}.{member}" for member in members]
            names |= {*own, *(f"{path.stem}.{each}" for each in own)}
    for script in ttos_plus, dast_plus:
        names |= vars(script.Settings()).keys()
    return names | {"ttos.Bot", "dast.Bot"}


def unknown_names(text):
    """The names of code in a page's prose that today's code does not have."""
    prose = re.sub(r"```.*?```", "", text, flags=re.S)
    unknown = set()
    for name in re.findall(r"`([A-Za-z][\w./]*)(?:\([^`]*\))?`", prose):
        if name.endswith((".py", ".md")):
            exists = (ROOT / name).exists()
        elif re.search(r"/|\.(pt|txt|jsonl?|csv)$|^torch\.", name) or re.fullmatch("[a-z]+", name):
            exists = True  # a file of a user's, a name of torch's, or a plain word
        else:
            exists = name in known_names()
        if not exists:
            unknown.add(name)
    return unknown - {"no_of_rooms"}  # a column in an example


def test_the_check_of_the_docs_finds_a_wrong_owner_and_a_part_of_a_name():
    right = "`Network.encode`, `common.fit`, `scst_loss`, `f1_word`, `support/runs.py`"
    wrong = {"Network.follow", "common.mix", "scst_los", "weighted_losses", "Memry", "plus.py"}
    assert unknown_names(right + " ".join(f"`{name}`" for name in wrong)) == wrong


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_every_name_flag_and_link_in_the_docs_exists(page):
    text = page.read_text(encoding="utf-8")
    assert not unknown_names(text)
    source = "".join(path.read_text(encoding="utf-8") for path in SOURCES)
    flags = {dashed(name) for script in (ttos_plus, dast_plus) for name in vars(script.Settings())}
    flags |= {*re.findall(r'add_argument\(\s*"(--[\w-]+)', source), "--help", "--nproc-per-node"}
    assert set(re.findall(r"(?<![\w!-])--[a-z][\w-]*", text)) <= flags
    for link, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / link if link else page
        assert target.exists(), link
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M)
            anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
            assert heading in anchors, f"{link}#{heading}"


def tags_of(script):
    """Each tag in a script, as (its status in a guide, the class or function that holds it)."""
    source = (ROOT / f"{script}.py").read_text(encoding="utf-8")
    statuses = {"Differs from paper": "departs", "Paper silent": "open"}
    tags = []
    for node in ast.parse(source).body:
        lines = "\n".join(source.splitlines()[node.lineno - 1 : node.end_lineno])
        tags += [(statuses[tag], node.name) for tag in re.findall("|".join(statuses), lines)]
    return sorted(tags)


def test_the_guides_rows_are_the_tags_in_the_code():
    shared = set()
    for script in "ttos", "dast":
        text = (ROOT / "docs" / f"{script}.md").read_text(encoding="utf-8")
        rows = re.findall(r"\| (departs|open) \| `([\w.]+)` \| \S", text)
        assert sorted(row for row in rows if "." not in row[1]) == tags_of(script)
        shared |= {(status, name.removeprefix("common.")) for status, name in rows if "." in name}
        assert text.count("| as stated |") > 15
    assert sorted(shared) == tags_of("common")


@pytest.mark.parametrize("script", ["ttos", "dast"])
def test_the_own_data_walk_through_works(script, monkeypatch, capsys):
    """Every command of the page, with training cut short."""
    if script == "dast":
        needs("multiwoz", "glove")
    short_replies = "--max-span=4" if script == "dast" else "--max-reply=4"
    text = (ROOT / "docs" / "own-data.md").read_text(encoding="utf-8")
    for line in "".join(re.findall(r"```sh\n(.*?)```", text, re.S)).splitlines():
        said, _, command = line.rpartition(" | ")
        _, name, *flags = shlex.split(command)
        if name == "data.py":
            assert python(ROOT / name, *flags).returncode == 0
        elif name == f"{script}.py" and said:
            assert (
                chat(
                    sys.modules[script], monkeypatch, capsys, shlex.split(said)[1], *flags[1:]
                ).out.count("\n")
                == 1
            )
        elif name == f"{script}.py":
            sys.modules[script].main([*flags, "--max-steps=1", "--hidden=10", short_replies])
    for block in re.findall(r"```python\n(.*?)```", text, re.S) if script == "dast" else ():
        exec(block, {})
        assert capsys.readouterr().out.endswith(
            "{'f1_word': 66.66666666666667, 'f1_micro': 50.0, 'f1_macro': 50.0}\n"
            "66.66666666666667\n"
        )


def follow(page, more_flags=""):
    """Do what a page says, in a copy of the project -> what each command printed, by its line."""
    copy_of_the_project()
    for name in "test_all.py", "pyproject.toml":
        shutil.copy(ROOT / name, name)
    printed = {}
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    for kind, block in re.findall(r"```(sh|diff)\n(.*?)```", text, re.S):
        lines = block.splitlines()
        if kind == "diff":
            old, new = ("".join(x[1:] + "\n" for x in lines if x[0] != sign) for sign in "+-")
            (script,) = [p for p in Path().glob("[dt]???.py") if old in p.read_text("utf-8")]
            write(script, script.read_text("utf-8").replace(old, new))
            continue
        for line in lines:
            command = line.replace("--out", f"{more_flags} --out")
            command = command.replace("python ", f"{shlex.quote(sys.executable)} ")
            done = subprocess.run(["sh", "-ec", command], capture_output=True, text=True)
            assert done.returncode == 0, (line, done.stdout, done.stderr)
            printed[line] = done.stdout + done.stderr
    return printed


with_a_shell = pytest.mark.skipif(not shutil.which("sh"), reason="needs a POSIX shell")


@with_a_shell
def test_the_lab_shows_what_it_promises_on_three_seeds():
    text = "".join(follow("lab.md").values())

    def figures_of(label, lines=3):
        found = re.findall(rf"^{label}(?:, seed \d)? +(.*)", text, re.M)
        assert len(found) == lines
        return [[*map(float, re.findall(r"\d+\.\d+", line))] for line in found]

    assert re.search(r"^\w+_house +0.00 +0.00 +1.00 ", text, re.M)
    assert figures_of("scst on") == [[0, 1]] * 3 and figures_of("scst off") == [[0, 0]] * 3
    assert figures_of("gaming on") == [[1, 0]] * 3
    assert all(dish == 1 for _, dish in figures_of("gaming off"))
    assert all(after > 0.9 for _, after in figures_of("gan on"))
    assert all(after < 0.5 for _, after in figures_of("gan off"))
    for run in "lab", "lab-control":
        assert read(f"runs/{run}/results.json")["scores"]["ttos"]["f1_micro"] > 90
    methods = "maml, order 2", "maml, order 1", "transfer, order 1"
    second, first, transfer = (figures_of(f"{name}, 10 points", 1)[0][0] for name in methods)
    assert second < 2 / 3 * transfer and second < first < transfer
    for on, off in zip(figures_of("teacher on", 1), figures_of("teacher off", 1)):
        assert on[0] > max(1, off[0]) and on[2] - on[1] > max(0, off[2] - off[1])
    pictures = {path.name for path in Path("runs").glob("*/*.png")}
    assert pictures == {path.name for path in ROOT.glob("docs/lab/*")}


@with_a_shell
def test_both_extensions_end_in_an_interval():
    """With training cut short."""
    printed = follow("extending.md", "--max-steps 2 --hidden 10")
    comparisons = [text for line, text in printed.items() if "compare.py" in line]
    assert len(comparisons) == 2
    assert all("seeds 0, 1, 2" in text and "95% interval" in text for text in comparisons)
    assert "teacher_length" in read("runs/three-2/results.json")["scores"]
    weights = [read(f"runs/{run}-0/results.json")["weights"][0] for run in ("equal", "hard")]
    assert [len({round(weight, 3) for _, weight in reply}) > 1 for reply in weights] == [
        False,
        True,
    ]

"""TTOS: He et al. (2020), "Amalgamating Knowledge from Two Teachers for Task-oriented Dialogue System with
Adversarial Training". A student learns from two reinforcement-learned teachers through two discriminators.

    python ttos.py --dataset camrest
    python ttos.py --chat RUN [--db FILE] [--explain]

    3.1  the network        Network, DialogMemory, KBMemory    Eq. 1 mix             Eq. 2 supervised_loss
    3.2  the two teachers   scst_step, train_teacher           Eq. 3, 4 scst_loss
    3.3  the GAN            adversarial_step (Algorithm 1)     Eq. 5, 6 Discriminator
                            Eq. 7-9 discriminator_loss         Eq. 10 generator_loss
"""

# Shapes: B turns, M context words, N KB lines, T reply words, E embedding size, H hidden size, K key size,
# V vocabulary, W = V + the batch's unknown words. Search for "Paper silent:" and "Differs from paper:".

from __future__ import annotations

import copy
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim import Optimizer

import common
import data
import metrics
import plus
from common import PAD, BiGRU, Run, Vocabulary, attend, descend, flag, log_likelihood, through_eos
from data import Corpus, Dialog, Tokens, Turn


@dataclass(frozen=True)
class Settings(common.RunSettings):
    dataset: str = flag("camrest", "camrest, incar, demo, or a folder")
    vectors: str = flag("none", "none, or a word2vec (as in the paper) or GloVe text file for the embeddings")
    # The network. Sizes are those of section 4, "Training Details", unless marked "ours".
    embedding: int = flag(300, "size of a word vector", least=1)
    hidden: int = flag(256, "size of the decoder's state, and of the encoder's two directions together", least=2)
    key_size: int = flag(64, "size of the dialogue memory's keys (ours)", least=1)
    hops: int = flag(3, "hops over the KB memory", least=1)
    dropout: float = flag(0.2, "dropout in the student; the teachers run without", most=0.9)
    init_std: float = flag(0.05, "the weights' initial spread (ours: see `initialise`)")
    beam: int = flag(2, "beam width, as in the authors' code", least=1, most=4)
    max_reply: int = flag(40, "the longest reply to decode, in words (ours)", least=1)
    # Training. The paper gives no lengths, and a rate for the GAN stage alone: the others were chosen on dev.
    batch_size: int = flag(32, "turns a batch: the paper's 8, which its code counts in dialogs", least=1)
    clip: float = flag(100.0, "largest gradient norm: a guard only, since Eq. 2 sums over words (ours)")
    lr: float = flag(1e-3, "Adam's rate for the supervised student S#")
    epochs: int = flag(16, "epochs for S#")
    scst_lr: float = flag(1e-4, "Adam's rate for the teachers")
    scst_epochs: int = flag(5, "epochs for each teacher")
    teachers: str = flag("both", "which teachers to learn from (Table 5)", ["both", "dp", "kb"])
    distill: str = flag("gan", "how to learn from them (Table 5)", ["gan", "kd"])
    alpha: float = flag(1.0, "weight of the teachers' term in Eq. 11")
    gan_lr: float = flag(1e-4, "Adam's rate for the student and the discriminators in the last stage")
    gan_epochs: int = flag(6, "epochs of the last stage")
    # Not in the paper: the ideas of --recipe plus (see plus.py). 0 is off.
    columns: int = flag(0, "add its column's vector to each word that is a value of the KB", most=1)
    mentions: int = flag(0, "mark the KB's lines and rows that the dialog mentions", most=1)
    focus: int = flag(0, "let the KB memory keep to the row that was last spoken of", most=1)
    average: int = flag(0, "validate and keep each epoch's mean weights", most=1)


PRESETS: dict[str, dict[str, Any]] = {  # a dataset's own defaults; flags still win
    "incar": {"epochs": 18, "scst_epochs": 2, "gan_epochs": 3},
    "demo": {
        "embedding": 128,
        "hidden": 64,
        "key_size": 32,
        "init_std": 0.12,
        "lr": 3e-3,
        "epochs": 18,
        "scst_epochs": 1,
        "gan_epochs": 1,
    },
}
PLUS: dict[str, Any] = {"columns": 1, "mentions": 1, "focus": 1, "average": 1}
GAN_SETTINGS = ("teachers", "distill", "alpha", "gan_lr", "gan_epochs")  # --from may change these and keep the teachers
SCST_SETTINGS = ("scst_lr", "scst_epochs")  # ... and these too, and keep S#

# ------------------------------------------------------------------------------------------------ turns as tensors


class Example(NamedTuple):
    turn: Turn
    context: list[int]  # x: every utterance so far, each after its speaker's mark
    kb: list[list[int]]
    reply: list[int]  # y
    unknown: dict[str, int]  # the words outside the vocabulary that this turn can copy


class Batch(NamedTuple):
    context: Tensor  # (B, M)
    kb: Tensor  # (B, N, words a line), padded on the left so that [..., -1] is the line's value
    reply: Tensor  # (B, T)
    width: int  # W


def contexts(dialog: Dialog) -> list[Tokens]:
    """The dialog context x of each turn."""
    result, history = [], Tokens()
    for turn in dialog.turns:
        result.append([*history, "<user>", *turn.user])
        history = [*result[-1], "<system>", *turn.reply]
    return result


def build_vocabulary(train: list[Dialog]) -> Vocabulary:
    """From the training dialogs alone. Any other word can still be copied.

    Paper silent: being a value in a dialog's KB does not earn a word its place. Most names and phone numbers stay
    unknown, and the network learns to look them up, where it would otherwise learn the training set's by heart.
    """

    def words(dialog: Dialog) -> tuple[set[str], set[str]]:
        used, generated = set[str](), set[str]()
        for context, turn in zip(contexts(dialog), dialog.turns):
            values = {line[-1] for line in turn.kb}
            used |= {*context, *turn.reply, *(word for line in turn.kb for word in line)} - values
            generated |= set(turn.reply) - values - set(context)
        return used, generated

    return Vocabulary(common.worth_knowing(map(words, train)))


def make_examples(dialogs: list[Dialog], vocabulary: Vocabulary) -> list[Example]:
    examples = []
    for dialog in dialogs:
        for context, turn in zip(contexts(dialog), dialog.turns):
            unknown: dict[str, int] = {}
            kb = [vocabulary.encode_input(line, unknown) for line in turn.kb]
            x = vocabulary.encode_input(context, unknown)
            examples.append(Example(turn, x, kb, vocabulary.encode_target(turn.reply, unknown), unknown))
    return examples


def lengths(example: Example) -> tuple[float, ...]:
    """What makes a turn expensive, in rough proportion to the cost of padding it."""
    return len(example.context), len(example.kb) / 3, 3 * len(example.reply)


def collate(examples: Sequence[Example], network: Network) -> Batch:
    device, lines = network.embed.weight.device, max(1, *(len(e.kb) for e in examples))
    kb = [line[::-1] for e in examples for line in e.kb + [[]] * (lines - len(e.kb))]
    return Batch(
        common.pad([e.context for e in examples], device),
        common.pad(kb, device).flip(1).unflatten(0, (len(examples), lines)),
        common.pad([e.reply for e in examples], device),
        len(network.vocabulary) + max(len(e.unknown) for e in examples),
    )


# -------------------------------------------------------------------------------------------------- 3.1 the network


class Memory(NamedTuple):
    """What stays fixed while a reply is written."""

    values: Tensor  # (B, M, H) the dialogue memory's values
    context: Tensor  # (B, M) the word that each of them copies
    embedded: Tensor  # (B, M, E) those words' vectors
    kb: Tensor  # (B, N, E) the KB memory
    kb_values: Tensor  # (B, N) the word that each line copies
    width: int
    hints: plus.Hints | None = None  # --recipe plus


class DecoderState(NamedTuple):
    """What changes from word to word."""

    s: Tensor  # (B, H) the decoder GRU's state
    keys: Tensor  # (B, M, K) the dialogue memory's keys
    row: Tensor | None = None  # --recipe plus: (B, 1) the row in focus


class DialogMemory(nn.Module):
    """The dynamic key-value memory (Zhang et al., 2017): fixed values, and keys that record the attention so far.

    Paper silent: one read a step, which is not fed back to the decoder's GRU.
    """

    def __init__(self, hidden: int, key_size: int) -> None:
        super().__init__()
        self.first_keys = nn.Linear(hidden, key_size)
        self.control = nn.Linear(hidden, 3 * key_size)

    def forward(self, s: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Decoder states (B, T, H) -> readings (B, T, H), attention P_d (B, T, M), the keys after step T (B, M, K)."""
        query, forget, add = self.control(s).unsqueeze(2).chunk(3, -1)  # (B, T, 1, K) each
        query, weights = query * keys.shape[-1] ** -0.5, []
        for q_t, F_t, A_t in zip(query.unbind(1), forget.sigmoid().unbind(1), add.sigmoid().unbind(1)):
            w = common.masked_softmax((keys * q_t).sum(-1), mask)  # (B, M)
            # Paper silent: key_i <- key_i (1 - w_i F) + w_i A, as the authors' code has it.
            keys = keys + w.unsqueeze(2) * (A_t - keys * F_t)
            weights.append(w)
        P_d = torch.stack(weights, 1)
        return P_d @ values, P_d, keys


class KBMemory(nn.Module):
    """The end-to-end memory network (Sukhbaatar et al., 2015). A KB line is the sum of its words' vectors.

    Paper silent: keys and values, in every hop, share the one word embedding.
    """

    def __init__(self, hidden: int, embedding: int, hops: int) -> None:
        super().__init__()
        self.query = nn.Linear(2 * hidden, embedding)
        self.hops = hops

    def forward(
        self, decoder: Tensor, question: Tensor, kb: Tensor, mask: Tensor, bonus: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """(B, T, 2H), (B, T, E), (B, N, E), (B, N) -> the last hop's state u (B, T, E) and attention p (B, T, N)."""
        u = question + self.query(decoder)
        for _ in range(self.hops):
            reading, p = attend(u, kb, kb, mask, bonus)
            u = u + reading
        return u, p


def mix(P_v: Tensor, P_d: Tensor, P_k: Tensor, g1: Tensor, g2: Tensor, memory: Memory) -> Tensor:
    """Eq. 1: P = g1 P_v + (1 - g1) [g2 P_d + (1 - g2) P_k].

    P_v (B, T, V) is over words; P_d (B, T, M) and P_k (B, T, N) are over positions; the gates are (B, T, 1).
    """
    has_kb = (memory.kb_values != PAD).any(1)[:, None, None]
    g2 = torch.where(has_kb, g2, 1.0)  # Paper silent: an empty KB gets no probability
    copied = (1 - g1) * torch.cat([g2 * P_d, (1 - g2) * P_k], -1)
    return common.add_copies(g1 * P_v, copied, torch.cat([memory.context, memory.kb_values], 1), memory.width)


class Network(nn.Module):
    """The memory seq2seq network. The student and both teachers are each one of these."""

    def __init__(self, vocabulary: Vocabulary, settings: Settings) -> None:
        super().__init__()
        self.vocabulary, self.settings = vocabulary, settings
        E, H = settings.embedding, settings.hidden // 2 * 2
        self.embed = common.Embedding(len(vocabulary), E)
        self.encoder = BiGRU(E, H // 2)  # Paper silent: its 256 units are both directions together
        self.dialog_memory = DialogMemory(H, settings.key_size)
        self.kb_memory = KBMemory(H, E, settings.hops)
        self.decoder = common.GRU(E, H)
        self.combine = nn.Linear(2 * H + E, H)
        self.words = nn.Linear(H, len(vocabulary))
        self.gates = nn.Linear(H, 2)
        self.dropout = nn.Dropout(settings.dropout)
        if settings.mentions:  # --recipe plus, as are all `hints` and rows in focus below
            self.mention_vectors = nn.Linear(3, E, bias=False)
        if settings.focus:
            self.focus_gate = nn.Linear(2 * H, 1)
        initialise(self, settings.init_std)

    def vectors(self, words: Tensor, hints: plus.Hints | None) -> Tensor:
        """(B, T) -> (B, T, E)."""
        vectors = self.embed(words)
        if hints and self.settings.columns:  # --recipe plus
            vectors = vectors + self.embed(hints.columns.gather(1, words))
        return self.dropout(vectors)

    def encode(self, batch: Batch) -> tuple[DecoderState, Memory]:
        """Fill both memories."""
        hints = plus.hints(batch.kb, batch.width) if self.settings.columns or self.settings.focus else None
        embedded = self.vectors(batch.context, hints)
        values, final = self.encoder(embedded, batch.context != PAD)  # (B, M, H), (B, H)
        rows = self.embed.rows(batch.kb).flatten(0, 1)
        kb = F.embedding_bag(rows, self.embed.weight, mode="sum", padding_idx=common.SPARE + PAD)
        kb = kb.unflatten(0, batch.kb.shape[:2])  # (B, N, E)
        if self.settings.mentions:  # --recipe plus
            kb = kb + self.mention_vectors(plus.mentions(batch.kb, batch.context, batch.width).to(kb))
        row = plus.in_focus(batch.context, hints)[:, -1:] if hints else None
        memory = Memory(values, batch.context, embedded, kb, batch.kb[..., -1], batch.width, hints)
        return DecoderState(final, self.dialog_memory.first_keys(values), row), memory

    def decode(self, previous: Tensor, state: DecoderState, memory: Memory) -> tuple[Tensor, DecoderState]:
        """P_t (B, T, W) after each of the words `previous` (B, T): a whole reply in training, one word in decoding."""
        s = self.decoder(self.vectors(previous, memory.hints), state.s)  # (B, T, H)
        readings, P_d, keys = self.dialog_memory(s, state.keys, memory.values, memory.context != PAD)
        decoder = self.dropout(torch.cat([s, readings], -1))  # (B, T, 2H)
        question = P_d @ memory.embedded  # (B, T, E) Paper silent: the KB is asked about the words just attended to
        bonus = row = None
        if memory.hints and self.settings.focus:  # --recipe plus
            rows = plus.in_focus(previous, memory.hints, state.row)  # (B, T)
            bonus, row = self.focus_gate(decoder) * (rows.unsqueeze(2) == memory.hints.rows.unsqueeze(1)), rows[:, -1:]
        u, P_k = self.kb_memory(decoder, question, memory.kb, memory.kb_values != PAD, bonus)
        output = self.dropout(torch.tanh(self.combine(torch.cat([decoder, u], -1))))  # (B, T, H)
        g1, g2 = self.gates(output).sigmoid().chunk(2, -1)
        return mix(self.words(output).softmax(-1), P_d, P_k, g1, g2, memory), DecoderState(s[:, -1], keys, row)

    def forward(self, batch: Batch) -> Tensor:
        """The output distributions P (B, T, W) along batch.reply (teacher forcing)."""
        return self.decode(common.shift_right(batch.reply), *self.encode(batch))[0]


def initialise(network: nn.Module, std: float) -> None:
    """Section 4: recurrent weights orthogonal (gate by gate), other weights normal, biases zero.

    Differs from paper: its N(0, 0.01) may mean a spread of 0.1 or of 0.01, and 0.05 beat both on dev.
    """
    for name, parameter in network.named_parameters():
        if name.endswith("bias"):
            nn.init.zeros_(parameter)
        elif name.endswith("recurrent_weight"):
            for gate in (gate for gru in parameter.data.view(-1, *parameter.shape[-2:]) for gate in gru.chunk(3, -1)):
                gate.copy_(nn.init.orthogonal_(torch.empty(gate.shape)))
        else:
            nn.init.normal_(parameter, std=std)


def supervised_loss(P: Tensor, reply: Tensor) -> Tensor:
    """Eq. 2: L_S = -sum_t log P_t(y_t), averaged over the batch."""
    return -log_likelihood(P, reply).sum(1).mean()


def supervised_step(student: Network, optimiser: Optimizer, batch: Batch) -> Tensor:
    loss = supervised_loss(student(batch), batch.reply)
    descend(optimiser, loss, student.settings.clip)
    return loss


def to_words(tokens: Tensor, examples: Sequence[Example], vocabulary: Vocabulary) -> list[Tokens]:
    return [vocabulary.decode(ids, example.unknown) for ids, example in zip(tokens.tolist(), examples)]


@torch.inference_mode()
def respond(network: Network, examples: Sequence[Example]) -> list[Tokens]:
    """The reply to each example, by beam search. The gold replies are not read."""
    settings = network.settings

    def search(some: list[Example]) -> list[Tokens]:
        state, memory = network.encode(collate(some, network))
        tokens = common.beam_search(network.decode, state, memory, settings.max_reply, settings.beam)
        return to_words(tokens, some, network.vocabulary)

    # Every word reads the whole KB, once a hop and a beam, so here it is the KB's padding that costs most.
    return common.map_batches(search, examples, 48, lambda e: (len(e.context), 2 * len(e.kb)))


# --------------------------------------------------------------------------------------------- 3.2 the two teachers

Reward = Callable[[Tokens, Turn], float]  # from 0 to 1


def rewards(entities: set[str]) -> dict[str, Reward]:
    """T_DP is rewarded for the dialogue pattern, by BLEU, and T_KB for the KB's entities, by entity F1.

    Paper silent: to score a single reply, BLEU is smoothed, and F1 counts a repeated entity as a false positive.
    """
    return {
        "dp": lambda reply, turn: metrics.sentence_bleu(reply, turn.reply) / 100,
        "kb": lambda reply, turn: metrics.sentence_f1(reply, turn, entities) / 100,
    }


def scst_loss(P: Tensor, sample: Tensor, sample_reward: Tensor, greedy_reward: Tensor) -> Tensor:
    """Eq. 3 and 4: L = -(r(y^s) - r(y^)) sum_t log P_t(y^s_t), averaged over the batch.

    A sample that beats the greedy reply becomes likelier, and a worse one less likely.
    """
    return -((sample_reward - greedy_reward) * log_likelihood(P, sample).sum(1)).mean()


def scst_step(teacher: Network, optimiser: Optimizer, examples: Sequence[Example], reward: Reward) -> Tensor:
    """Self-critical sequence training (Rennie et al., 2017)."""
    # Paper silent: dropout is off. The baseline is then the reply that a test would see, and the gradient is that of
    # the very distribution that was sampled.
    teacher.eval()
    state, memory = teacher.encode(collate(examples, teacher))
    sample = common.decode(teacher.decode, state, memory, teacher.settings.max_reply, sample=True)  # y^s, no gradient
    greedy = common.decode(teacher.decode, state, memory, teacher.settings.max_reply)  # y^, no gradient

    def score(tokens: Tensor) -> Tensor:
        replies = to_words(tokens, examples, teacher.vocabulary)
        return state.s.new_tensor([reward(reply, example.turn) for reply, example in zip(replies, examples)])

    P, _ = teacher.decode(common.shift_right(sample), state, memory)  # the sample again, now with gradients
    loss = scst_loss(P, sample, score(sample), score(greedy))
    descend(optimiser, loss, teacher.settings.clip)
    teacher.train()
    return loss


# -------------------------------------------------------------------------------------------------------- 3.3 the GAN


class Discriminator(nn.Module):
    """Did a teacher write this sequence of output distributions?"""

    def __init__(self, words: int, settings: Settings) -> None:
        super().__init__()
        self.words = words
        self.bigru = BiGRU(words, settings.hidden // 2)
        self.W = nn.Linear(settings.hidden // 2 * 2, 1)
        initialise(self, settings.init_std)

    def forward(self, P: Tensor, mask: Tensor) -> Tensor:
        """(B, T, W) -> (B,) the logit of D(P). The losses apply Eq. 6's sigmoid, inside a stable logarithm."""
        # Paper silent: columns past V mean other words in each turn, so D sees them only as missing probability.
        _, h_T = self.bigru(P[..., : self.words], mask)  # Eq. 5
        return self.W(h_T).squeeze(1)  # Eq. 6


def discriminator_loss(D: nn.Module, P_student: Tensor, P_teacher: Tensor, mask: Tensor) -> Tensor:
    """Eq. 7 and 8: -log(1 - D(P^s)) - log D(P^teacher)."""
    student, teacher = D(torch.cat([P_student, P_teacher]), mask.repeat(2, 1)).chunk(2)
    return -(F.logsigmoid(-student) + F.logsigmoid(teacher)).mean()


def generator_loss(discriminators: nn.ModuleList, P_student: Tensor, mask: Tensor) -> Tensor:
    """Eq. 10: L_G = -log D_DP(P^s) - log D_KB(P^s)."""
    return -torch.stack([F.logsigmoid(D(P_student, mask)).mean() for D in discriminators]).sum()


def adversarial_step(
    student: Network,
    teachers: Sequence[Network],
    discriminators: nn.ModuleList,
    student_optimiser: Optimizer,
    discriminator_optimiser: Optimizer,
    batch: Batch,  # line 3
) -> Tensor:
    """Algorithm 1, lines 3 to 7. Paper silent: all three networks are teacher-forced, as in the authors' code."""
    settings, mask = student.settings, through_eos(batch.reply)
    with torch.no_grad():  # line 4; the teachers never learn again, and have no dropout
        P_teachers = [teacher(batch) for teacher in teachers]
    P = student(batch)  # line 5
    # Line 6, Eq. 9. Detaching P fixes the generator.
    L_D = [discriminator_loss(D, P.detach(), P_teacher, mask) for D, P_teacher in zip(discriminators, P_teachers)]
    descend(discriminator_optimiser, torch.stack(L_D).sum(), settings.clip)
    # Line 7, Eq. 11. The gradient passes through the discriminators, but only the student moves.
    loss = supervised_loss(P, batch.reply) + settings.alpha * generator_loss(discriminators, P, mask)
    descend(student_optimiser, loss, settings.clip)
    return loss


def kd_step(student: Network, teachers: Sequence[Network], optimiser: Optimizer, batch: Batch) -> Tensor:
    """Table 5's "TTOS with KD". Paper silent: L_G becomes the word-by-word KL divergence from each teacher."""
    with torch.no_grad():
        P_teachers = torch.stack([teacher(batch) for teacher in teachers])  # (teachers, B, T, W)
    P = student(batch)
    KL = (P_teachers * (common.safe_log(P_teachers) - common.safe_log(P))).sum((0, 3)) * through_eos(batch.reply)
    loss = supervised_loss(P, batch.reply) + student.settings.alpha * KL.sum(1).mean()
    descend(optimiser, loss, student.settings.clip)
    return loss


# --------------------------------------------------------------------------------------------------- the three stages


@dataclass
class Experiment:
    """What every stage works from. No stage sees the test dialogs."""

    run: Run
    train: list[Example]
    dev: list[Example]
    entities: set[str]

    def fit(
        self,
        name: str,
        network: Network,
        step: Callable[[list[Example]], Tensor],
        goal: Sequence[str],
        later: Sequence[str],
        **how: Any,
    ) -> dict[str, Any]:
        """Repeat `step`, and keep the epoch with the best dev sum of `goal`. The `later` settings play no part here."""

        def validate() -> dict[str, float]:
            replies, turns = respond(network, self.dev), [example.turn for example in self.dev]
            dev = {"bleu": metrics.bleu(replies, [turn.reply for turn in turns])}
            dev |= metrics.entity_f1(zip(replies, turns), self.entities)
            dev |= {
                r: 100 * metrics.mean([*map(reward, replies, turns)]) for r, reward in rewards(self.entities).items()
            }
            return dev | {"score": sum(dev[part] for part in goal)}

        batches = partial(common.shuffled_batches, self.train, network.settings.batch_size, lengths)
        key = self.run.key(ignoring=later)
        return common.fit(
            self.run,
            name,
            key,
            network,
            batches=batches,
            step=lambda some: (step(some), len(some)),
            validate=validate,
            average=bool(network.settings.average),
            **how,
        )


def train_student(experiment: Experiment, student: Network) -> dict[str, Any]:
    """S#: supervised learning."""
    optimiser = common.adam(student.parameters(), student.settings.lr)
    return experiment.fit(
        "student",
        student,
        lambda examples: supervised_step(student, optimiser, collate(examples, student)),
        goal=["bleu", "f1_micro"],
        later=SCST_SETTINGS + GAN_SETTINGS,
        epochs=student.settings.epochs,
        optimisers=[optimiser],
        halve_after=3,  # Paper silent: the rate halves after 3 epochs without a better dev score
    )


def train_teacher(experiment: Experiment, teacher: Network, kind: str) -> dict[str, Any]:
    """T_DP or T_KB: SCST on its own reward."""
    optimiser = common.adam(teacher.parameters(), teacher.settings.scst_lr)
    return experiment.fit(
        f"teacher_{kind}",
        teacher,
        partial(scst_step, teacher, optimiser, reward=rewards(experiment.entities)[kind]),
        goal=[kind],
        later=GAN_SETTINGS,
        epochs=teacher.settings.scst_epochs,
        optimisers=[optimiser],
    )


def amalgamate(experiment: Experiment, student: Network, teachers: list[Network]) -> dict[str, Any]:
    """TTOS: Algorithm 1, or plain distillation."""
    settings = student.settings
    common.seed_all(settings.seed, "discriminators")
    discriminators = nn.ModuleList(Discriminator(len(student.vocabulary), settings) for _ in teachers)  # line 1
    discriminators.to(experiment.run.device)
    G_optimiser, D_optimiser = (common.adam(net.parameters(), settings.gan_lr) for net in (student, discriminators))

    def step(examples: list[Example]) -> Tensor:
        batch = collate(examples, student)
        if settings.distill == "kd":
            return kd_step(student, teachers, G_optimiser, batch)
        return adversarial_step(student, teachers, discriminators, G_optimiser, D_optimiser, batch)

    return experiment.fit(
        "ttos",
        student,
        step,
        goal=["bleu", "f1_micro"],
        later=(),
        epochs=settings.gan_epochs,
        optimisers=[G_optimiser, D_optimiser],
        others=[discriminators],
    )


def train(run: Run, corpus: Corpus, settings: Settings) -> tuple[dict[str, Network], dict[str, Any]]:
    """The whole paper -> the networks and each stage's record, by name."""
    vocabulary = build_vocabulary(corpus.splits["train"])
    train_set, dev_set = (make_examples(corpus.splits[split], vocabulary) for split in ("train", "dev"))
    experiment = Experiment(run, train_set, dev_set, corpus.entities)
    common.seed_all(settings.seed, "weights")
    student = Network(vocabulary, settings)
    student.embed.set_vectors(vocabulary, data.read_vectors(settings.vectors, vocabulary.ids, settings.embedding))
    stages = {"student": train_student(experiment, student.to(run.device))}
    teachers = {}
    for kind in ("dp", "kb") if settings.teachers == "both" else (settings.teachers,):
        # Differs from paper: a teacher starts from S#. From random weights no sample would ever earn a reward.
        teachers[f"teacher_{kind}"] = teacher = copy.deepcopy(student)
        stages[f"teacher_{kind}"] = train_teacher(experiment, teacher, kind)
    final = copy.deepcopy(student)
    stages["ttos"] = amalgamate(experiment, final, list(teachers.values()))
    return {"student": student, **teachers, "ttos": final}, stages


# --------------------------------------------------------------------------------------------------- the command line

# Differs from paper: its text says micro F1, but its authors' scorer computes what is here called f1_word.
PAPER = {  # Tables 1 and 2: BLEU and entity F1
    "camrest": {
        "student": (18.77, 58.80),
        "teacher_dp": (20.49, 57.03),
        "teacher_kb": (18.77, 59.26),
        "ttos": (20.45, 61.50),
    },
    "incar": {
        "student": (16.80, 51.84),
        "teacher_dp": (17.23, 51.49),
        "teacher_kb": (17.05, 55.88),
        "ttos": (17.35, 55.38),
    },
}


def train_and_test(run: Run, corpus: Corpus, settings: Settings) -> dict[str, Any]:
    networks, stages = train(run, corpus, settings)
    final, test = networks["ttos"], corpus.splits["test"]
    examples, started = make_examples(test, final.vocabulary), time.perf_counter()
    replies = {name: respond(network, examples) for name, network in networks.items()}
    decoding = {"turns": len(networks) * len(examples), "seconds": time.perf_counter() - started}
    model = {"script": "ttos.py", "config": run.config, "words": final.vocabulary.words, "weights": final.state_dict()}
    run.save("model", model | {"rows": corpus.rows, "triples": corpus.triples})
    run.save("replies", replies)
    lines = [" ".join(reply) for reply in replies["ttos"]]
    common.write_atomically(run.folder / "predictions.txt", "".join(line + "\n" for line in lines).encode())
    return run.finish(
        speed={
            "supervised": common.speed(stages["student"]),
            "scst": common.speed(*(stage for name, stage in stages.items() if name.startswith("teacher"))),
            "adversarial": common.speed(stages["ttos"]),
            "decode": common.speed(decoding),
        },
        scores={name: metrics.score_replies(replies[name], test, corpus.entities) for name in networks},
        stages=stages,
        samples=[
            {"user": " ".join(t.user), "gold": " ".join(t.reply), "ttos": line} for t, line in zip(test[0].turns, lines)
        ],
    )


def report(results: dict[str, Any]) -> None:
    config, scores = results["config"], results["scores"]
    paper = PAPER.get(config["dataset"], {})
    columns = [name for name in scores["ttos"] if not name.startswith(("f1_micro_", "f1_macro_"))]
    rows = [
        [system, *(f"{row[name]:.2f}" for name in columns), *(f"{figure:.2f}" for figure in paper.get(system, ()))]
        for system, row in scores.items()
    ]
    print(f"{config['dataset']}, test set, seed {config['seed']}, {results['seconds']:.0f} s on {results['device']}\n")
    print(common.table(["", *columns, *(["paper bleu", "paper f1_word"] if paper else [])], rows), end="\n\n")
    for sample in results["samples"]:
        print(*(f"{speaker}: {text}" for speaker, text in sample.items()), "", sep="\n")
    common.print_caveats(results, data.stand_ins(results["data"]))


@torch.no_grad()
def look_inside(network: Network, example: Example) -> tuple[Tensor, Tensor, Tensor]:
    """Eq. 1's parts along the example's reply: the gates (T, 2), P_d (T, M) and P_k (T, N)."""
    parts, seen = (network.dialog_memory, network.kb_memory, network.gates), list[Any]()
    hooks = [part.register_forward_hook(lambda _, __, output: seen.append(output)) for part in parts]
    network(collate([example], network))
    for hook in hooks:
        hook.remove()
    (_, P_d, _), (_, P_k), gates = seen
    return gates[0].sigmoid(), P_d[0], P_k[0]


class Bot:
    """A finished run, to talk to: `Bot("runs/ttos-camrest").reply("Any cheap Italian food?")`."""

    def __init__(self, run: str | Path, db: str | Path | None = None) -> None:
        model = common.load_model(run, "ttos.py")
        self.network = Network(Vocabulary(model["words"]), Settings(**model["config"])).eval()
        self.network.load_state_dict(model["weights"])
        self.database, self.triples = data.Database(data.read_csv(Path(db)) if db else model["rows"]), model["triples"]
        if not self.database.rows:
            raise data.InputError(f"{run}: its corpus has no one database; give one with --db")
        self.joiner = self.database.joiner()
        self.spellings = {data.as_token(cell): cell for row in self.database.rows for cell in row.values()}
        self.reset()

    def reset(self) -> None:
        """Start a new dialog."""
        self.dialog = Dialog("chat", "", [])

    def reply(self, text: str) -> str:
        turn = Turn(self.joiner.replace(data.tokenise(text)), [])
        data.check_limits([*self.dialog.turns, turn], f"turn {len(self.dialog.turns) + 1}")
        self.dialog.turns.append(turn)
        # A network trained on CamRest expects every row of its KB to fit, so it gets the best one alone.
        rows = self.database.mentioned_rows(contexts(self.dialog)[-1], 1 if self.triples else data.KB_ROWS)
        turn.kb = data.kb_lines(rows, self.triples)
        turn.reply = respond(self.network, make_examples([self.dialog], self.network.vocabulary)[-1:])[0]
        return data.detokenise(
            [word for word in turn.reply if word not in (*common.SPECIALS, "<user>", "<system>")], self.spellings
        )

    def explain(self) -> str:
        """For each word of the last reply: the gates of Eq. 1, and where each memory was looking."""
        if not self.dialog.turns:
            return ""
        turn, context = self.dialog.turns[-1], contexts(self.dialog)[-1]
        gates, P_d, P_k = look_inside(self.network, make_examples([self.dialog], self.network.vocabulary)[-1])
        rows = [
            [word, f"{g1:.2f}", f"{g2:.2f}", context[d.argmax()], " ".join(turn.kb[k.argmax()][-3:])]
            for word, (g1, g2), d, k in zip(turn.reply, gates, P_d, P_k)
        ]
        return common.table(["word", "g1: generate", "g2: dialog, not KB", "dialog word", "KB line"], rows)


def read_settings(argv: Sequence[str] | None) -> Settings:
    given = common.parse_flags(Settings, __doc__, argv)
    dataset = given.get("dataset", Settings.dataset)
    recipe = "paper" if dataset in (*data.BENCHMARKS, "demo") else "plus"
    defaults = Settings(dataset=dataset, recipe=recipe, **PRESETS.get(dataset, {}))
    defaults = replace(defaults, **(PLUS if given.get("recipe", recipe) == "plus" else {}))
    settings = replace(defaults, **given)
    return replace(
        settings, out=settings.out or common.default_folder(f"ttos-{Path(dataset).name}", settings, defaults)
    )


def main(argv: Sequence[str] | None = None) -> None:
    with data.plain_errors(common.RunError):
        if common.chat(Bot, argv):
            return
        settings = read_settings(argv)
        corpus = data.load_corpus(settings.dataset)
        data.check_vectors(settings.vectors, settings.embedding, corpus.files)
        run = Run(settings, corpus.files)
        report(run.results() or train_and_test(run, corpus, settings))


if __name__ == "__main__":
    main()

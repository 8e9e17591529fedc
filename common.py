"""The PyTorch that both papers need: GRU, attention, copying, decoding, batching, the run folder.

Shapes: B batch, T and S sequence lengths, H hidden size, V vocabulary, W = V + the batch's unknown words.
True in a mask always means a real token.
"""

from __future__ import annotations

import argparse
import copy
import dataclasses
import io
import json
import math
import os
import platform
import random
import re
import sys
import time
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

Item = TypeVar("Item")

# ----------------------------------------------------------------------------------------------------------- words

SPECIALS = ["<pad>", "<sos>", "<eos>", "<unk>"]
PAD, SOS, EOS, UNK = range(4)
SPARE = 128  # embedding rows that stand in for unknown words


class Vocabulary:
    """Words and their ids. An example's j-th unknown input word gets the id V + j, under which it can be copied."""

    def __init__(self, words: Iterable[str]) -> None:
        self.words = list(dict.fromkeys([*SPECIALS, *words]))
        self.ids = {word: i for i, word in enumerate(self.words) if i >= len(SPECIALS)}  # a typed "<eos>" is text

    def __len__(self) -> int:
        return len(self.words)

    def encode_input(self, tokens: Iterable[str], unknown: dict[str, int]) -> list[int]:
        """Ids of an input. Its unknown words are added to the example's `unknown`."""
        return [self.ids.get(token) or unknown.setdefault(token, len(self) + len(unknown)) for token in tokens]

    def encode_target(self, tokens: Iterable[str], unknown: dict[str, int]) -> list[int]:
        """Ids of an output, with <eos>. A word that can be neither generated nor copied is <unk>."""
        return [self.ids.get(token) or unknown.get(token, UNK) for token in tokens] + [EOS]

    def decode(self, ids: list[int], unknown: dict[str, int]) -> list[str]:
        copied = {i: word for word, i in unknown.items()}
        ids = ids[: ids.index(EOS)] if EOS in ids else ids
        return [self.words[i] if i < len(self) else copied.get(i, SPECIALS[UNK]) for i in ids]


def worth_knowing(dialogs: Iterable[tuple[Iterable[str], Iterable[str]]]) -> list[str]:
    """The words that two dialogs use, or that one must generate. Each dialog is (words used, words generated).

    The rest stay unknown, which is how training teaches a network to copy words that it has never seen.
    """
    counts: Counter[str] = Counter()
    for used, generated in dialogs:
        counts.update([*set(used), *generated, *generated])
    return sorted(word for word, count in counts.items() if count >= 2)


class Embedding(nn.Embedding):
    """Word vectors after SPARE rows that unknown words take in turn, so that two unknown words can be told apart."""

    def __init__(self, words: int, size: int) -> None:
        super().__init__(SPARE + words, size)

    def rows(self, ids: Tensor) -> Tensor:
        words = len(self.weight) - SPARE
        return torch.where(ids < words, ids + SPARE, (ids - words) % SPARE)

    def forward(self, ids: Tensor) -> Tensor:
        return F.embedding(self.rows(ids), self.weight)

    def set_vectors(self, vocabulary: Vocabulary, vectors: Mapping[str, list[float]]) -> None:
        if known := [word for word in vectors if word in vocabulary.ids]:
            rows = [SPARE + vocabulary.ids[word] for word in known]
            self.weight.data[rows] = self.weight.new_tensor([vectors[word] for word in known])


# -------------------------------------------------------------------------------------------------------- batching


def pad(sequences: Sequence[Sequence[int]], device: torch.device) -> Tensor:
    """(B, S) ids, padded on the right."""
    ids = np.full((len(sequences), max(1, *map(len, sequences))), PAD, dtype=np.int64)
    for row, sequence in zip(ids, sequences):
        row[: len(sequence)] = sequence
    return torch.from_numpy(ids).to(device)


def bucket(lengths: np.ndarray, size: int) -> list[np.ndarray]:
    """Row numbers of `lengths` (items, kinds of length), in batches that need little padding.

    Sort by each kind of length, make the one cut that saves the most padding, and repeat on both parts.
    """
    if len(lengths) <= size:
        return [np.arange(len(lengths))]
    orders, cuts = lengths.argsort(0, kind="stable").T, np.arange(size, len(lengths), size)
    cuts = cuts[len(cuts) // 64 :: 1 + len(cuts) // 64]  # at most 64 candidates, so that large corpora split quickly
    longest = np.take_along_axis(lengths.T, orders, 1)  # (kinds, items) each row sorted
    saved = cuts * (longest[:, -1:] - longest[:, cuts - 1])  # (kinds, cuts)
    kind, cut = np.unravel_index(saved.argmax(), saved.shape) if saved.any() else (0, len(cuts) // 2)
    parts = np.split(orders[kind], [cuts[cut]])
    return [part[batch] for part in parts for batch in bucket(lengths[part], size)]


def shuffled_batches(
    items: Sequence[Item], size: int, lengths: Callable[[Item], Sequence[float]], rng: random.Random
) -> list[list[Item]]:
    """One epoch. A little noise on the lengths gives other batches in every epoch."""
    noisy = np.array([[length * rng.uniform(0.85, 1.15) for length in lengths(item)] for item in items])
    batches = [[items[i] for i in batch] for batch in bucket(noisy, size)]
    return rng.sample(batches, len(batches))


def map_batches(
    function: Callable[[list[Item]], Sequence[Any]],
    items: Sequence[Item],
    size: int,
    lengths: Callable[[Item], Sequence[float]],
) -> list[Any]:
    """One result an item, in the items' order, from a function that works on a batch."""
    results: dict[int, Any] = {}
    for batch in bucket(np.array([lengths(item) for item in items]), size):
        results.update(zip(batch, function([items[i] for i in batch]), strict=True))
    return [results[i] for i in range(len(items))]


def shift_right(targets: Tensor) -> Tensor:
    """A decoder's inputs under teacher forcing: <sos>, y_1 ... y_T-1."""
    return F.pad(targets[:, :-1], (1, 0), value=SOS)


def through_eos(tokens: Tensor) -> Tensor:
    """(B, T) True up to and including the first <eos>."""
    ends = (tokens == EOS).long()
    return ends.cumsum(1) - ends == 0


# ------------------------------------------------------------------------------------------------------------- GRU


class GRU(nn.Module):
    """A gated recurrent unit (Cho et al., 2014), in torch.nn.GRU's form, which on CUDA has no second derivative.

    A `pair` is two GRUs that run side by side: every weight, input and state then has a first axis of 2.
    """

    def __init__(self, inputs: int, hidden: int, pair: bool = False) -> None:
        super().__init__()

        def uniform(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty((2, *shape) if pair else shape).uniform_(-(hidden**-0.5), hidden**-0.5))

        self.input_weight, self.input_bias = uniform(inputs, 3 * hidden), uniform(1, 3 * hidden)
        self.recurrent_weight, self.recurrent_bias = uniform(hidden, 3 * hidden), uniform(1, 3 * hidden)
        self.affine = torch.baddbmm if pair else torch.addmm  # (b, x, W) -> b + x W

    def scan(self, x: Tensor, h: Tensor) -> Tensor:
        """(T, B, I), (B, H) -> (T, B, H). Time comes before batch, which keeps each step's slice contiguous."""
        # The input's share of the gates needs no recurrence: one product serves all T steps.
        projected = self.affine(self.input_bias, x.flatten(-3, -2), self.input_weight).unflatten(-2, x.shape[-3:-1])
        sizes, states = [2 * h.shape[-1], h.shape[-1]], []
        for x_t in projected.unbind(-3):
            x_gates, x_new = x_t.split_with_sizes(sizes, -1)
            h_gates, h_new = self.affine(self.recurrent_bias, h, self.recurrent_weight).split_with_sizes(sizes, -1)
            reset, update = torch.sigmoid(x_gates + h_gates).chunk(2, -1)
            candidate = torch.tanh(x_new + reset * h_new)
            h = torch.lerp(candidate, h, update)  # (1 - update) * candidate + update * h
            states.append(h)
        return torch.stack(states, -3)

    def forward(self, x: Tensor, h: Tensor) -> Tensor:
        """(B, T, I), (B, H) -> (B, T, H)."""
        return self.scan(x.transpose(0, 1), h).transpose(0, 1).contiguous()


class BiGRU(nn.Module):
    """A GRU in each direction. It equals torch.nn.GRU(bidirectional=True) on packed sequences, so a reader may skip it.

    Each sequence is reversed within its own length, so padding always comes last. F.embedding is only a fast way to
    pick rows here.
    """

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.hidden, self.gru = hidden, GRU(inputs, hidden, pair=True)

    def forward(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """(B, S, I), (B, S) -> states (B, S, 2H), which mean nothing at padding, and both final states (B, 2H)."""
        (B, S), device = mask.shape, x.device
        b, s, d = (
            torch.arange(B, device=device)[:, None],
            torch.arange(S, device=device),
            torch.arange(2, device=device),
        )
        last = (mask.sum(1, keepdim=True) - 1).clamp(min=0)  # (B, 1)
        # when[b, s, d]: the step at which direction d reads position s, and equally the position read at step s.
        when = torch.stack([s.expand(B, S), torch.where(mask, last - s, s)], -1)
        inputs = F.embedding((b[..., None] * S + when).permute(2, 1, 0), x.flatten(0, 1))  # (2, S, B, I) a row look-up
        states = self.gru.scan(inputs, x.new_zeros(2, B, self.hidden)).flatten(0, 2)  # (2 * S * B, H)
        when = torch.cat([when, last[..., None].expand(B, 1, 2)], 1)  # one more position, for the final states
        by_position, final = F.embedding((d * S + when) * B + b[..., None], states).flatten(2).split([S, 1], 1)
        return by_position.contiguous(), final.squeeze(1)


# ------------------------------------------------------------------------------------------- attention and copying


def masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    """Softmax over the last axis with no weight on padding. A row of nothing but padding is uniform, never NaN."""
    return scores.masked_fill(~mask, -1e9).softmax(-1)


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, bonus: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Dot-product attention: (B, T, K), (B, S, K), (B, S, H), (B, S) -> readings (B, T, H), weights (B, T, S)."""
    scores = queries @ keys.mT
    weights = masked_softmax(scores if bonus is None else scores + bonus, mask.unsqueeze(-2))
    return weights @ values, weights


def add_copies(generated: Tensor, copied: Tensor, source: Tensor, width: int) -> Tensor:
    """Add each source position's probability to its word's: (B, T, V), (B, T, S), ids (B, S) -> (B, T, W)."""
    widened = F.pad(generated, (0, width - generated.shape[-1]))
    return widened.scatter_add_(2, source.unsqueeze(1).expand_as(copied), copied)


def safe_log(probabilities: Tensor) -> Tensor:
    """A saturated gate can make a probability exactly 0."""
    return (probabilities + 1e-12).log()


def log_likelihood(distributions: Tensor, targets: Tensor) -> Tensor:
    """log P of each target token, and 0 after <eos>: (B, T, W), (B, T) -> (B, T)."""
    return safe_log(distributions.gather(2, targets.unsqueeze(2)).squeeze(2)) * through_eos(targets)


def descend(optimiser: torch.optim.Optimizer, loss: Tensor, clip: float) -> None:
    """One gradient step on the optimiser's parameters. No other parameter gets a gradient."""
    parameters = [parameter for group in optimiser.param_groups for parameter in group["params"]]
    optimiser.zero_grad()
    loss.backward(inputs=parameters)
    nn.utils.clip_grad_norm_(parameters, clip, foreach=True if loss.is_cpu else None)
    optimiser.step()


class Average:
    """The mean of some weights over the steps so far (Polyak and Juditsky, 1992), which evens out their noise."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self.pairs, self.steps = [(parameter.data.clone(), parameter.data) for parameter in parameters], 0

    def update(self) -> None:
        self.steps += 1
        for mean, weight in self.pairs:
            mean.lerp_(weight, 1 / self.steps)

    def swap(self) -> None:
        """Put the mean into the network. A second call puts the network's own weights back."""
        for mean, weight in self.pairs:
            own = weight.clone()
            weight.copy_(mean)
            mean.copy_(own)


def adam(parameters: Iterable[Tensor], lr: float, **options: Any) -> torch.optim.Adam:
    parameters = list(parameters)
    return torch.optim.Adam(parameters, lr, fused=parameters[0].device.type in ("cpu", "cuda"), **options)


# -------------------------------------------------------------------------------------------------------- decoding

# (previous tokens (B, 1), state, memory) -> (distributions (B, 1, W), next state). Only the state ever changes.
Step = Callable[[Tensor, Any, Any], tuple[Tensor, Any]]


def select(tensors: Any, rows: Tensor) -> Any:
    """Some rows of a tensor, or of each tensor in nested tuples, named or not."""
    if isinstance(tensors, tuple):
        return getattr(tensors, "_make", tuple)(select(tensor, rows) for tensor in tensors)
    return tensors.index_select(0, rows) if isinstance(tensors, Tensor) else tensors


@torch.no_grad()
def decode(step: Step, state: Any, memory: Any, limit: int, sample: bool = False) -> Tensor:
    """Greedy or sampled decoding -> (B, T) tokens, with <pad> after <eos>."""
    B, device = len(memory[0]), memory[0].device
    tokens = torch.full((B, limit), PAD, device=device)
    rows = torch.arange(B, device=device)  # where the sequences still in the batch belong
    token, alive = torch.full((B, 1), SOS, device=device), torch.ones(B, dtype=torch.bool, device=device)
    for t in range(limit):
        distribution, state = step(token, state, memory)
        if sample:  # invert the cumulative distribution: one random number a sequence
            cumulative = distribution.squeeze(1).cumsum(-1)
            token = torch.searchsorted(cumulative, (1 - torch.rand(len(rows), 1, device=device)) * cumulative[:, -1:])
        else:
            token = distribution.max(-1).indices
        tokens[rows, t] = token.squeeze(1).masked_fill(~alive, PAD)
        alive = alive & (token.squeeze(1) != EOS)
        keep = alive.nonzero().squeeze(1)
        if len(keep) == 0:
            break
        if len(keep) <= 0.75 * len(rows):  # enough have finished to pay for dropping them
            rows, token, alive, state, memory = (select(x, keep) for x in (rows, token, alive, state, memory))
    return tokens[:, : t + 1]


@torch.no_grad()
def beam_search(step: Step, state: Any, memory: Any, limit: int, K: int) -> Tensor:
    """Keep each sequence's K best hypotheses, by mean log-probability a token -> the best one's (B, T) tokens."""
    B, device = len(memory[0]), memory[0].device
    best = torch.full((B, limit), PAD, device=device)
    rows, beams = torch.arange(B, device=device), torch.arange(K, device=device)
    state, memory = select(state, rows.repeat_interleave(K)), select(memory, rows.repeat_interleave(K))
    tokens = torch.full((B * K, 1), SOS, device=device)
    total = torch.where(beams == 0, 0.0, -math.inf).repeat(B).unsqueeze(1)  # (B * K, 1) one hypothesis to begin with
    length, ended = torch.zeros_like(total), torch.zeros_like(total, dtype=torch.bool)
    for t in range(limit):
        distribution, state = step(tokens[:, -1:], state, memory)
        probability, word = distribution.squeeze(1).topk(K)  # (B * K, K) no other continuation can make the beam
        # An ended hypothesis has one continuation, <pad>, which costs nothing.
        total = total + torch.where(ended, torch.where(beams == 0, 0.0, -math.inf), safe_log(probability))
        word, length = word.masked_fill(ended, PAD), length + ~ended
        choice = (total / length).view(-1, K * K).topk(K).indices  # (B, K) best first
        choice = (choice + K * K * torch.arange(len(rows), device=device).unsqueeze(1)).flatten()
        parent, word, total = choice // K, word.view(-1, 1)[choice], total.view(-1, 1)[choice]
        tokens, length, ended = torch.cat([tokens[parent], word], 1), length[parent], ended[parent] | (word == EOS)
        state = select(state, parent)
        best[rows, : t + 1] = tokens[::K, 1:]
        keep = (~ended.view(-1, K).all(1)).nonzero()  # (sequences, 1)
        if len(keep) == 0:
            break
        if len(keep) <= 0.75 * len(rows):
            rows, keep = rows[keep.squeeze(1)], (keep * K + beams).flatten()
            tokens, total, length, ended, state, memory = (
                select(x, keep) for x in (tokens, total, length, ended, state, memory)
            )
    return best[:, : t + 1]


# -------------------------------------------------------------------------------------------------------- settings


class RunError(Exception):
    """A run that cannot start or go on, for a reason that the user can mend."""


def flag(
    default: Any, help: str, choices: Sequence[Any] | None = None, least: float = 0, most: float = math.inf
) -> Any:
    """A field of a settings dataclass. Each becomes a flag; a number must lie between `least` and `most`."""
    return dataclasses.field(default=default, metadata={"help": help, "choices": choices, "range": (least, most)})


@dataclasses.dataclass(frozen=True)
class RunSettings:
    """The settings that both scripts share."""

    out: str = flag("", "the run folder (default: under runs/, named after the flags given)")
    reuse: str = flag("", "another run folder, whose finished stages are taken over where settings and data match")
    device: str = flag("auto", "where to compute", ["auto", "cpu", "cuda"])
    seed: int = flag(0, "seeds the weights, the batches, dropout and every draw")
    recipe: str = flag("paper", "plus turns on ideas of ours, and is the default on a folder", ["paper", "plus"])
    max_steps: int = flag(0, "cap every training stage at this many steps (0: no cap)")


def flag_name(field: str) -> str:
    return "from" if field == "reuse" else field  # `from` cannot name a field


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> Any:
        raise RunError(message)


def parse_flags(settings: type, description: str | None, argv: Sequence[str] | None) -> dict[str, Any]:
    """The flags that were given, by field name."""
    parser = Parser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    fields = {field.name: field for field in dataclasses.fields(settings)}
    for name, field in fields.items():
        default, several = field.default, isinstance(field.default, tuple)
        parser.add_argument(
            "--" + flag_name(name).replace("_", "-"),
            dest=name,
            type=str if several else type(default),
            nargs="+" if several else None,
            choices=field.metadata["choices"],
            default=argparse.SUPPRESS,
            metavar=None if field.metadata["choices"] else "N" if isinstance(default, int | float) else "NAME",
            help=field.metadata["help"] + (f" [{default}]" if default else ""),
        )
    given = {name: tuple(v) if isinstance(v, list) else v for name, v in vars(parser.parse_args(argv)).items()}
    for name, value in given.items():
        least, most = fields[name].metadata["range"]
        if isinstance(value, int | float) and not least <= value <= most:
            allowed = f"at least {least}" if most == math.inf else f"between {least} and {most}"
            raise RunError(f"--{name.replace('_', '-')} must be {allowed}, not {value}")
    return given


def default_folder(name: str, settings: RunSettings, defaults: RunSettings) -> str:
    """runs/camrest, runs/camrest-seed=1, ...: other settings never land in the same folder."""
    changed = [
        f"{key}={'+'.join(Path(str(item)).name for item in (value if isinstance(value, tuple) else [value]))}"
        for key, value in vars(settings).items()
        if value != getattr(defaults, key) and key not in ("out", "reuse", "device")
    ]
    return str(Path("runs") / re.sub(r"[^\w=+.-]", "_", "-".join([name, *changed])))


def pick_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        raise RunError("--device cuda: torch finds no CUDA device here; use --device cpu")
    torch.set_flush_denormal(True)  # vanishing probabilities and gradients otherwise slow a CPU down severalfold
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")


def seed_all(*labels: object) -> random.Random:
    """Seed torch from labels such as (seed, stage, epoch). Nothing then depends on what ran before, or on a resume."""
    seed = zlib.crc32(repr(labels).encode())
    torch.manual_seed(seed)
    return random.Random(seed)


# -------------------------------------------------------------------------------------------------- the run folder

FORMAT = 1  # of every file in a run folder


def write_atomically(path: Path, content: bytes) -> None:
    """A kill or a full disk leaves the old file whole."""
    partial = path.with_name(path.name + ".part")
    try:
        with open(partial, "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise RunError(f"{path}: cannot write ({error.strerror}); what was saved before is intact") from None
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, content: Any) -> None:
    write_atomically(path, (json.dumps(content, indent=1, ensure_ascii=False) + "\n").encode())


def load_file(path: Path) -> dict[str, Any]:
    """A checkpoint or a JSON file of a run folder."""
    content = path.read_bytes()
    try:
        if path.suffix == ".json":
            saved = json.loads(content)
        else:  # a checkpoint is a zip file, whose checksums torch does not read
            damaged = zipfile.ZipFile(io.BytesIO(content)).testzip()
            saved = {} if damaged else torch.load(io.BytesIO(content), "cpu", weights_only=True)
        version = saved["format"]
    except Exception:  # torch reports damage by half a dozen kinds of exception
        raise RunError(f"{path}: damaged, or not written by this program") from None
    if version != FORMAT:
        raise RunError(f"{path}: has format {version}, and this release reads format {FORMAT}")
    return saved


class Run:
    """A run folder: run.json (what it is a run of), one checkpoint a stage, and at the end results.json."""

    def __init__(self, settings: RunSettings, files: dict[str, Any]) -> None:
        self.settings, self.files, self.folder = settings, files, Path(settings.out)
        self.device, self.started = pick_device(settings.device), time.perf_counter()
        self.config = json.loads(json.dumps({flag_name(key): value for key, value in vars(settings).items()}))
        if settings.reuse and not (Path(settings.reuse) / "run.json").exists():
            raise RunError(f"--from {settings.reuse}: not a run folder")
        if (self.folder / "run.json").exists():
            saved = load_file(self.folder / "run.json")
            if changed := differences(saved["key"], self.key()):
                raise RunError(f"{self.folder} holds a run with other {', '.join(changed)}; choose another --out")
            self.started -= saved["seconds"]
        elif self.folder.exists() and any(path.suffix != ".part" for path in self.folder.iterdir()):
            raise RunError(f"{self.folder} is neither empty nor a run folder; choose another --out")
        else:
            self.folder.mkdir(parents=True, exist_ok=True)
            self.save_clock()

    def key(self, ignoring: Collection[str] = (), files: dict[str, Any] | None = None) -> dict[str, Any]:
        """The settings and data that a result depends on."""
        config = {f"--{k}": v for k, v in self.config.items() if k not in {"out", "from", "device", *ignoring}}
        return config | {name: file["blob"] for name, file in (self.files if files is None else files).items()}

    def save_clock(self) -> None:
        seconds = time.perf_counter() - self.started
        write_json(self.folder / "run.json", {"format": FORMAT, "key": self.key(), "seconds": seconds})

    def save(self, name: str, checkpoint: dict[str, Any]) -> None:
        buffer = io.BytesIO()
        torch.save({"format": FORMAT, **checkpoint}, buffer)
        write_atomically(self.folder / f"{name}.pt", buffer.getvalue())
        self.save_clock()

    def load(self, name: str, key: dict[str, Any], quiet: bool = False) -> dict[str, Any] | None:
        """This run's checkpoint of a stage or, failing that, a finished and matching one from --from."""
        path, other = self.folder / f"{name}.pt", Path(self.settings.reuse) / f"{name}.pt"
        if path.exists():
            return load_file(path)
        if self.settings.reuse and other.exists() and (checkpoint := load_file(other))["done"]:
            changed = ", ".join(differences(checkpoint["key"], key)[:5])
            if not quiet:
                log(
                    f"{name}: not taken from {other}, which has other {changed}"
                    if changed
                    else f"{name}: taken from {other}"
                )
            if not changed:
                self.save(name, checkpoint)
                return checkpoint
        return None

    def results(self) -> dict[str, Any] | None:
        return load_file(self.folder / "results.json") if (self.folder / "results.json").exists() else None

    def finish(self, **results: Any) -> dict[str, Any]:
        """Write results.json, which marks the run as complete."""
        on_cuda = self.device.type == "cuda"
        results = {
            "format": FORMAT,
            "config": self.config,
            "data": self.files,
            "device": torch.cuda.get_device_name() if on_cuda else f"cpu, {torch.get_num_threads()} threads",
            "versions": {"python": platform.python_version(), "torch": torch.__version__, "numpy": np.__version__},
            "seconds": round(time.perf_counter() - self.started, 1),
            **results,
        }
        write_json(self.folder / "results.json", results)
        return results


def load_model(run: str | Path, script: str) -> dict[str, Any]:
    """A finished run's model.pt, with its settings under their field names."""
    path = Path(run) / "model.pt"
    if not path.exists():
        raise RunError(f"{run}: not the folder of a finished run, which holds a model.pt")
    model = load_file(path)
    if model.get("script") != script:
        raise RunError(f"{path}: not a model of {script}")
    return model | {"config": {"reuse" if key == "from" else key: value for key, value in model["config"].items()}}


def differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """The files, and the settings that matter now, that are not as a stored key has them. One that it lacks was off."""
    names = sorted({*new, *(name for name in old if not name.startswith("--"))})
    names = [name for name in names if old.get(name, 0) != new.get(name)]
    return [name.replace("_", "-") if name.startswith("--") else name for name in names]


def fit(
    run: Run,
    name: str,
    key: dict[str, Any],
    model: nn.Module,
    *,
    batches: Callable[[random.Random], Sequence[Item]],
    step: Callable[[Item], tuple[Tensor, int]],
    validate: Callable[[], dict[str, float]],
    epochs: int,
    optimisers: Sequence[torch.optim.Optimizer],
    others: Sequence[nn.Module] = (),
    halve_after: float = math.inf,
    stop_after: float = math.inf,
    average: bool = False,
) -> dict[str, Any]:
    """Run one training stage, or resume it, and leave its best dev weights in `model`. Returns the stage's record.

    `step` trains on one of the epoch's `batches`, and returns its loss and its number of turns. `validate` returns
    dev figures, of which "score" picks the checkpoint. `others` are networks that learn beside the model. The rates
    halve after `halve_after` epochs without a better score, and the stage ends after `stop_after`. With
    `average`, what is validated and kept is the mean of the weights over an epoch's steps.
    """
    stateful: list[Any] = [model, *others, *optimisers]
    stage = run.load(name, key) or {"key": key, "done": False, "curve": [], "steps": 0, "turns": 0, "seconds": 0.0}
    for part, state in zip(stateful, stage.get("latest", [])):
        part.load_state_dict(state)
    cap = run.settings.max_steps or math.inf
    while not stage["done"]:
        epoch = len(stage["curve"])  # epoch 0 only validates the weights that the stage starts from
        rng, point = seed_all(run.settings.seed, name, epoch), {}
        mean = Average(model.parameters() if average else [])
        if epoch:
            model.train()
            planned = batches(rng)
            planned = planned[: int(min(len(planned), cap - stage["steps"]))]
            progress = Progress(f"{name} {epoch}/{epochs}", len(planned), later=len(planned) * (epochs - epoch))
            for batch in planned:
                progress.update(*step(batch))
                mean.update()
            point["loss"] = progress.loss()
            if not math.isfinite(point["loss"]):
                raise RunError(f"{name}: the loss is not finite in epoch {epoch}; try a lower learning rate")
            for total, amount in ("steps", len(planned)), ("turns", progress.turns), ("seconds", progress.seconds()):
                stage[total] += amount
        model.eval()
        mean.swap()
        stage["curve"].append(point | validate())
        scores = [point["score"] for point in stage["curve"]]
        stage["best_epoch"] = scores.index(max(scores))
        stale = epoch - stage["best_epoch"]
        if not stale:
            stage["best"] = copy.deepcopy(model.state_dict())
        mean.swap()
        if stale and stale % halve_after == 0:
            for group in (group for optimiser in optimisers for group in optimiser.param_groups):
                group["lr"] /= 2
        stage["done"] = epoch >= epochs or stale >= stop_after or stage["steps"] >= cap
        stage["latest"] = [] if stage["done"] else [part.state_dict() for part in stateful]
        run.save(name, stage)
        figures = "  ".join(f"{label} {value:.4g}" for label, value in stage["curve"][-1].items())
        log(f"{name} {epoch}/{epochs}  {figures}" + (f"  {progress.pace()}" if epoch else ""))
    model.load_state_dict(stage["best"])
    model.eval()
    return {label: stage[label] for label in ("best_epoch", "curve", "steps", "turns", "seconds")}


def speed(*stages: dict[str, Any]) -> float:
    """Turns per second."""
    return round(sum(stage["turns"] for stage in stages) / (sum(stage["seconds"] for stage in stages) or 1), 1)


# ---------------------------------------------------------------------------------------------------------- output


def log(line: str, end: str = "\n") -> None:
    print(("\r\033[K" if sys.stderr.isatty() else "") + line, end=end, file=sys.stderr, flush=True)


class Progress:
    """Counts an epoch's steps. On a terminal it redraws one line, twice a second; only then is the loss read back."""

    def __init__(self, label: str, steps: int, later: int) -> None:
        self.label, self.steps, self.later = label, steps, later  # `later`: steps in the epochs to come
        self.losses: list[Tensor] = []
        self.turns = 0
        self.started = self.drawn = self.updated = time.perf_counter()

    def update(self, loss: Tensor, turns: int) -> None:
        self.losses.append(loss.detach())
        self.turns, self.updated = self.turns + turns, time.perf_counter()
        if sys.stderr.isatty() and self.updated > self.drawn + 0.5:
            self.drawn = self.updated
            log(f"{self.label}  step {len(self.losses)}/{self.steps}  loss {self.loss():.3f}  {self.pace()}", end="")

    def loss(self) -> float:
        loss = torch.stack(self.losses).mean().item()
        self.updated = time.perf_counter()  # only now is a GPU sure to have finished the steps
        return loss

    def seconds(self) -> float:
        return self.updated - self.started

    def pace(self) -> str:
        left = round((self.steps + self.later - len(self.losses)) * self.seconds() / len(self.losses))
        return f"{self.turns / self.seconds():.0f} turns/s  {left // 60}:{left % 60:02} left"


def chat(make_bot: Callable[[str, str | None], Any], argv: Sequence[str] | None) -> bool:
    """If the command line has --chat, answer each line of stdin with one of stdout. Returns whether it had."""
    if not any(word.partition("=")[0] == "--chat" for word in (sys.argv[1:] if argv is None else argv)):
        return False
    parser = Parser(description="Talk to a finished run. An empty line starts a new dialog.")
    parser.add_argument("--chat", metavar="RUN", required=True)
    parser.add_argument("--db", metavar="FILE", help="talk about this database, in place of the run's own")
    parser.add_argument("--explain", action="store_true", help="show the inner state on stderr")
    arguments = parser.parse_args(argv)
    bot = make_bot(arguments.chat, arguments.db)
    if sys.stdin.isatty():
        log("Type a line. An empty line starts a new dialog, and Ctrl-D ends.")
    for line in sys.stdin:
        if not line.strip():
            bot.reset()
            continue
        print(bot.reply(line), flush=True)
        if arguments.explain:
            log(bot.explain())
    return True


def print_caveats(results: dict[str, Any], stand_ins: Sequence[str]) -> None:
    """What a reader of the scores must know, and where the run is."""
    for name, stage in results["stages"].items():
        if stage["best_epoch"] == 0:
            print(f"{name}: no epoch did better on dev, so these are the weights that the stage started from.")
    if stand_ins:
        print(f"Not the published file: {', '.join(stand_ins)}.")
    print(f"The run is in {results['config']['out']}")


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, *rows]
    first, *widths = (max(map(len, column)) for column in zip(*lines))
    return "\n".join("  ".join([line[0].ljust(first), *map(str.rjust, line[1:], widths)]).rstrip() for line in lines)

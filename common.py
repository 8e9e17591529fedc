"""The PyTorch that both papers need.

    words        Vocabulary, Embedding        attention and copying   attend, add_copies
    batching     shuffled_batches, pad        decoding                generate, beam_search
    the GRU      GRU, BiGRU                   training                descend, fit

Shapes: B sequences in a batch, S input words, T output words, E embedding size, H hidden size,
K hypotheses in a beam, and V words in the vocabulary. W is V plus the most unknown words that one
example of the batch has. A mask is True at a real word, and False at padding.
"""

import copy
import math
import random
import sys
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from support.errors import InputError
from support.graphs import is_recording
from support.keys import Key
from support.progress import Progress, log_figures
from support.runs import Run

RunError = InputError  # the name under which docs/own-data.md offers it to callers

# -------------------------------------------------------------------------------------------- words

SPECIALS = ["<pad>", "<sos>", "<eos>", "<unk>"]  # padding, start, end, unknown
PAD, SOS, EOS, UNK = range(4)  # their ids
SPARE = 128  # how many vectors are set aside for unknown words


class Vocabulary:
    """Words and their ids.

    A word that is not among the V can still be copied from the input. Each example therefore has
    its own dictionary `unknown`, which gives such words the ids V, V + 1, and so on.
    """

    def __init__(self, words: Iterable[str]) -> None:
        self.words = list(dict.fromkeys([*SPECIALS, *words]))  # in order, without repeats
        # The specials are left out here, so that an "<eos>" which a user types is only text.
        self.ids = {word: i for i, word in enumerate(self.words) if word not in SPECIALS}

    def __len__(self) -> int:
        return len(self.words)

    def encode_input(self, tokens: Iterable[str], unknown: dict[str, int]) -> list[int]:
        """The ids of an input. Its unknown words are added to `unknown`."""
        ids = []
        for token in tokens:
            if token in self.ids:
                ids.append(self.ids[token])
            else:
                next_free_id = len(self) + len(unknown)
                ids.append(unknown.setdefault(token, next_free_id))
        return ids

    def encode_target(self, tokens: Iterable[str], unknown: dict[str, int]) -> list[int]:
        """The ids of an output, then <eos>. An unknown word that no input has is <unk>."""
        ids = [self.ids[t] if t in self.ids else unknown.get(t, UNK) for t in tokens]
        return [*ids, EOS]

    def decode(self, ids: Sequence[int], unknown: dict[str, int]) -> list[str]:
        """The words before the first <eos>."""
        if EOS in ids:
            ids = ids[: ids.index(EOS)]
        copied = {i: word for word, i in unknown.items()}
        return [self.words[i] if i < len(self) else copied.get(i, "<unk>") for i in ids]

    def decode_batch(self, ids: Tensor, examples: Sequence[Any]) -> list[list[str]]:
        """`decode` for each row of ids (B, T), with the unknown words of that row's example."""
        return [self.decode(row, example.unknown) for row, example in zip(ids.tolist(), examples)]


def worth_knowing(dialogs: Iterable[tuple[set[str], set[str]]]) -> list[str]:
    """The words for a vocabulary: those that two dialogs use, and those that must be generated.

    Each dialog comes as (the words that it uses, the output words that it cannot copy). Rarer words
    stay unknown, which is how a network learns to copy words that it has never seen.
    """
    dialogs_using: Counter[str] = Counter()
    must_generate: set[str] = set()
    for used, not_copyable in dialogs:
        dialogs_using.update(used)
        must_generate |= not_copyable
    shared = {word for word, count in dialogs_using.items() if count >= 2}
    return sorted(shared | must_generate)


class Embedding(nn.Embedding):
    """Word vectors. The table has SPARE rows for unknown words, and then a row for each known one.

    Paper silent: neither paper says what an unknown word's vector is. Here an example's unknown
    words take different spare rows, so that a network can tell them apart.
    """

    def __init__(self, words: int, size: int) -> None:
        super().__init__(SPARE + words, size)

    def rows(self, ids: Tensor) -> Tensor:
        """The table's row for each id."""
        V = self.num_embeddings - SPARE
        known_row = SPARE + ids
        spare_row = (ids - V) % SPARE  # after SPARE unknown words, the rows are used again
        return torch.where(ids < V, known_row, spare_row)

    def forward(self, ids: Tensor) -> Tensor:
        """(B, S) -> (B, S, E)."""
        return F.embedding(self.rows(ids), self.weight)

    def summed(self, ids: Tensor) -> Tensor:
        """(lines, S) -> (lines, E): the sum of each line's vectors, without its padding."""
        return F.embedding_bag(self.rows(ids), self.weight, mode="sum", padding_idx=SPARE + PAD)

    def known(self) -> Tensor:
        """(V, E): the vectors of the vocabulary's words."""
        return self.weight[SPARE:]

    @torch.no_grad()
    def set_vectors(self, vocabulary: Vocabulary, vectors: Mapping[str, list[float]]) -> None:
        """Overwrite some words' rows with pretrained vectors."""
        for word, vector in vectors.items():
            self.weight[SPARE + vocabulary.ids[word]] = self.weight.new_tensor(vector)


# ----------------------------------------------------------------------------------------- batching


def pad(sequences: Sequence[Sequence[int]], device: torch.device) -> Tensor:
    """(B, S) ids. The shorter sequences are filled up with <pad> on the right."""
    S = max(len(sequence) for sequence in sequences)
    rows = [[*sequence, *[PAD] * (S - len(sequence))] for sequence in sequences]
    return torch.tensor(rows, dtype=torch.long, device=device)


def in_groups[Item](items: Sequence[Item], size: int) -> list[list[Item]]:
    """Slices of `size` items. The last may be shorter."""
    return [list(items[start : start + size]) for start in range(0, len(items), size)]


def shuffled[Item](items: Sequence[Item], rng: random.Random) -> list[Item]:
    """A copy in random order."""
    return rng.sample(items, len(items))


def shuffled_batches[Item](
    items: Sequence[Item],
    size: int,
    lengths: Callable[[Item], tuple[float, float]],
    rng: random.Random,
) -> list[list[Item]]:
    """One epoch. Items of similar length share a batch, which then needs little padding.

    `lengths` gives the length of an item's input and that of its output.
    """

    def noisy(length: float) -> float:
        return length * rng.uniform(0.9, 1.1)  # so that every epoch has other batches

    batches = []
    by_input = sorted(items, key=lambda item: noisy(lengths(item)[0]))
    pool = 8 * size  # eight batches' worth of similar inputs are sorted again, by their outputs
    for similar_inputs in in_groups(by_input, pool):
        by_output = sorted(similar_inputs, key=lambda item: noisy(lengths(item)[1]))
        batches += in_groups(by_output, size)
    return shuffled(batches, rng)


def map_batches[Item](
    function: Callable[[list[Item]], Sequence[Any]],
    items: Sequence[Item],
    size: int,
    lengths: Callable[[Item], tuple[float, float]],
) -> list[Any]:
    """Call `function` on batches of similar inputs -> a result for each item, in their order."""
    by_input = sorted(range(len(items)), key=lambda i: lengths(items[i])[0])
    results: dict[int, Any] = {}
    for places in in_groups(by_input, size):
        batch = [items[i] for i in places]
        results.update(zip(places, function(batch), strict=True))
    return [results[i] for i in range(len(items))]


def shift_right(targets: Tensor) -> Tensor:
    """What a decoder reads while it learns y_1 ... y_T: the words <sos>, y_1 ... y_(T-1)."""
    return F.pad(targets[:, :-1], (1, 0), value=SOS)


def through_eos(words: Tensor) -> Tensor:
    """A mask for `words` (..., T), which is True up to and including the first <eos>."""
    is_end = (words == EOS).long()
    earlier_ends = is_end.cumsum(-1) - is_end
    return earlier_ends == 0


# ------------------------------------------------------------------------------------------ the GRU


def next_state(Wx: Tensor, Uh: Tensor, h: Tensor) -> Tensor:
    """The equations of a gated recurrent unit (Cho et al., 2014), as torch.nn.GRU has them.

    r = sigmoid(W_r x + U_r h)        the reset gate
    z = sigmoid(W_z x + U_z h)        the update gate
    n = tanh(W_n x + r * (U_n h))     the candidate state
    h' = (1 - z) n + z h              the next state

    W x and U h are (..., 3H), with the three products side by side. h and h' are (..., H).
    """
    x_r, x_z, x_n = Wx.chunk(3, -1)
    h_r, h_z, h_n = Uh.chunk(3, -1)
    r = torch.sigmoid(x_r + h_r)
    z = torch.sigmoid(x_z + h_z)
    n = torch.tanh(x_n + r * h_n)
    return torch.lerp(n, h, z)  # (1 - z) n + z h, in one operation


class GRU(nn.Module):
    """The weights W and U of `next_state`, and the loop over a sequence."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.hidden = hidden
        self.W = nn.Linear(inputs, 3 * hidden)  # W_r, W_z and W_n, stacked, with their biases
        self.U = nn.Linear(hidden, 3 * hidden)  # U_r, U_z and U_n likewise
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -(hidden**-0.5), hidden**-0.5)  # as torch.nn.GRU starts

    @torch.no_grad()
    def make_orthogonal(self) -> None:
        """Start each of the recurrent matrices U_r, U_z and U_n as a random orthogonal one."""
        for matrix in self.U.weight.chunk(3):
            nn.init.orthogonal_(matrix)

    def cell(self, x: Tensor, h: Tensor) -> Tensor:
        """One input (B, inputs) and the state h (B, H) -> the next state (B, H)."""
        return next_state(self.W(x), self.U(h), h)

    def forward(self, x: Tensor, h: Tensor) -> Tensor:
        """Inputs (B, T, inputs) and a first state (B, H) -> the state after each one (B, T, H)."""
        states = []
        for Wx in self.W(x).unbind(1):  # W x needs no state, so one product serves all T steps
            h = next_state(Wx, self.U(h), h)
            states.append(h)
        return torch.stack(states, 1)


def reverse(x: Tensor, lengths: Tensor) -> Tensor:
    """Reverse each sequence of x (B, S, size) within its own length. Padding stays at the end.

    With a length of 3, the sequence "a b c <pad>" becomes "c b a <pad>".
    """
    B, S, _ = x.shape
    position = torch.arange(S, device=x.device)  # (S,)
    mirrored = lengths.unsqueeze(1) - 1 - position  # (B, S), and negative at padding
    origin = torch.where(mirrored >= 0, mirrored, position)
    # result[b, s] = x[b, origin[b, s]]. That is fastest as a choice among the B * S rows of x.
    first_row = S * torch.arange(B, device=x.device).unsqueeze(1)  # (B, 1)
    return F.embedding(first_row + origin, x.flatten(0, 1))


class BiGRU(nn.Module):
    """One GRU reads a sequence from left to right, and another reads it from right to left."""

    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.forwards = GRU(inputs, hidden)
        self.backwards = GRU(inputs, hidden)

    def run_both(self, x: Tensor, x_reversed: Tensor) -> tuple[Tensor, ...]:
        """The loop of `GRU.forward` for both GRUs at once -> the states (B, S, H) of each."""
        one, other = self.forwards, self.backwards
        inputs = torch.stack([one.W(x), other.W(x_reversed)])  # (2, B, S, 3H)
        U = torch.stack([one.U.weight.T, other.U.weight.T])  # (2, H, 3H)
        bias = torch.stack([one.U.bias, other.U.bias]).unsqueeze(1)  # (2, 1, 3H)
        h = x.new_zeros(2, len(x), one.hidden)
        states = []
        for Wx in inputs.unbind(2):
            Uh = torch.baddbmm(bias, h, U)  # bias + h @ U, in one operation
            h = next_state(Wx, Uh, h)
            states.append(h)
        return torch.stack(states, 2).unbind(0)

    def forward(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """(B, S, inputs), (B, S) -> both states at each word (B, S, 2H), both last states (B, 2H).

        The states at padding mean nothing.
        """
        B = len(x)
        lengths = mask.sum(1)  # (B,)
        forwards, backwards = self.run_both(x, reverse(x, lengths))  # the second in reversed order
        states = torch.cat([forwards, reverse(backwards, lengths)], -1)

        each = torch.arange(B, device=x.device)
        last = lengths - 1  # the step at which either GRU has read the whole sequence
        final = torch.cat([forwards[each, last], backwards[each, last]], -1)
        return states, final


# ---------------------------------------------------------------------------- attention and copying


def masked_softmax(scores: Tensor, mask: Tensor) -> Tensor:
    """Softmax over the last axis, with no weight on padding."""
    # A row that is all padding gets equal weights. With -inf in place of -1e9, it would get NaN.
    return scores.masked_fill(~mask, -1e9).softmax(-1)


def attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Dot-product attention -> the readings (B, T, H) and the weights (B, T, S).

    The queries are (B, T, H), the keys and values (B, S, H), and the mask (B, S).
    All four may have an axis of heads after B.
    """
    scores = queries @ keys.mT  # (B, T, S); .mT swaps the last two axes
    weights = masked_softmax(scores, mask.unsqueeze(-2))
    return weights @ values, weights


def add_copies(generated: Tensor, copied: Tensor, source: Tensor, width: int) -> Tensor:
    """Join the probabilities of generating and of copying into one distribution (B, T, W).

    `generated` (B, T, V) is over words, and `copied` (B, T, S) over positions. `source` (B, S) is
    the word at each position. A word that stands in several positions gets the sum of them all.
    """
    unknown_words = width - generated.shape[-1]
    P = F.pad(generated, (0, unknown_words))  # (B, T, W); an unknown word cannot be generated
    word_at = source.unsqueeze(1).expand_as(copied)  # (B, T, S)
    return P.scatter_add_(2, word_at, copied)  # P[b, t, word_at[b, t, s]] += copied[b, t, s]


def safe_log(probabilities: Tensor) -> Tensor:
    """A logarithm that stays finite where a saturated gate has made a probability exactly 0."""
    return (probabilities + 1e-12).log()


def log_likelihood(P: Tensor, targets: Tensor) -> Tensor:
    """log P_t(y_t) for each target word, and 0 at padding: (B, T, W), (B, T) -> (B, T)."""
    P_target = P.gather(2, targets.unsqueeze(2)).squeeze(2)
    is_word = through_eos(targets) & (targets != PAD)  # a sample that was cut short has no <eos>
    return safe_log(P_target) * is_word


# ----------------------------------------------------------------------------------------- decoding

# A decoder's step: (the previous words (B,), state, memory) -> (P (B, W), the next state).
# State and memory are tensors or tuples. Each tensor has the batch first. The memory never changes.
Step = Callable[[Tensor, Any, Any], tuple[Tensor, Any]]


def for_tensors(function: Callable[[Tensor], Tensor], nest: Any) -> Any:
    """Apply a function to a tensor, or to each tensor in nested tuples. All else stays as it is."""
    if isinstance(nest, Tensor):
        return function(nest)
    if not isinstance(nest, tuple):
        return nest
    parts = [for_tensors(function, part) for part in nest]
    if hasattr(nest, "_fields"):  # a NamedTuple keeps its class
        return type(nest)(*parts)
    return tuple(parts)


def select(nest: Any, rows: Tensor) -> Any:
    """The rows of the batch with these numbers, from each tensor in `nest`."""
    return for_tensors(lambda tensor: tensor.index_select(0, rows), nest)


def numbers_of(mask: Tensor) -> Tensor:
    """The numbers of the rows at which a mask (B,) is True."""
    return mask.nonzero().squeeze(1)


def start_words(state: Any) -> Tensor:
    """(B,) <sos> for each sequence. The state's first tensor tells B and the device."""
    while not isinstance(state, Tensor):
        state = state[0]
    return torch.full((len(state),), SOS, device=state.device)


def likeliest(P: Tensor) -> Tensor:
    """Greedy choice: (B, W) -> (B,)."""
    return P.max(-1).indices


def sampled(P: Tensor) -> Tensor:
    """Random choice, in proportion to P: (B, W) -> (B,)."""
    # On a CPU, torch takes two draws by a much faster method than it takes one.
    draws = torch.multinomial(P, 2, replacement=True)
    return draws[:, 0]


@torch.no_grad()
def generate(
    step: Step, state: Any, memory: Any, limit: int, choose: Callable[[Tensor], Tensor] = likeliest
) -> Tensor:
    """Write up to `limit` words, one at a time -> (B, T), with <pad> after <eos>."""
    word = start_words(state)
    result = word.new_full((len(word), limit), PAD)
    rows = torch.arange(len(word), device=word.device)  # the rows of `result` still being written
    for t in range(limit):
        P, state = step(word, state, memory)
        word = choose(P)
        result[rows, t] = word
        if is_recording(word):  # a CUDA graph cannot look at the words, so it runs to the limit
            continue

        # A sequence that has ended leaves the batch, so that it costs no more time.
        going = numbers_of(word != EOS)
        if len(going) == 0:
            break
        if len(going) < len(rows):
            rows, word, state, memory = select((rows, word, state, memory), going)
    written = result[:, : t + 1]
    return written.masked_fill(~through_eos(written), PAD)


class Beam(NamedTuple):
    """The K best hypotheses for each of B sequences, best first."""

    words: Tensor  # (B, K, words so far) beginning with <sos>, and with <pad> after <eos>
    log_P: Tensor  # (B, K) the sum of its words' log-probabilities
    length: Tensor  # (B, K) how many words that sum has
    ended: Tensor  # (B, K) has it written <eos>?


def first_beam(start: Tensor, K: int) -> Beam:
    """From <sos> (B,). Only one hypothesis counts at first, or all K would take the same word."""
    words = start.view(-1, 1, 1).repeat(1, K, 1)
    zeros = torch.zeros(len(start), K, device=start.device)
    log_P = zeros.clone()
    log_P[:, 1:] = -math.inf
    return Beam(words, log_P, length=zeros, ended=zeros.bool())


def extend(beam: Beam, P: Tensor) -> tuple[Beam, Tensor]:
    """Try every next word, by P (B, K, W), after every hypothesis, and keep the K best.

    Also returns each new hypothesis's parent (B, K), which is its place in the old beam.
    """
    B, K, W = P.shape
    only_pad = P.new_full((W,), -math.inf)
    only_pad[PAD] = 0.0
    log_P_word = safe_log(P)  # (B, K, W)
    log_P_word[beam.ended] = only_pad  # an ended hypothesis goes on with <pad>, at no cost
    log_P = beam.log_P.unsqueeze(2) + log_P_word  # (B, K, W)
    length = torch.where(beam.ended, beam.length, beam.length + 1)  # (B, K)

    # Paper silent: hypotheses rank by their mean. By the sum, short ones would be favoured.
    scores = log_P / length.unsqueeze(2)
    best = scores.view(B, K * W).topk(K).indices  # (B, K) places among the K * W candidates
    parent = best // W
    word = best % W

    each = torch.arange(B, device=P.device).unsqueeze(1)  # (B, 1)
    # x[each, parent] is (B, K), and has x[b, parent[b, k]] at [b, k].
    extended = Beam(
        words=torch.cat([beam.words[each, parent], word.unsqueeze(2)], 2),
        log_P=log_P[each, parent, word],
        length=length[each, parent],
        ended=beam.ended[each, parent] | (word == EOS),
    )
    return extended, parent


def step_all(step: Step, words: Tensor, state: Any, memory: Any) -> tuple[Tensor, Any]:
    """`step` where all tensors begin with (B, K). The decoder sees B * K separate sequences."""
    B, K = words.shape
    words, state, memory = for_tensors(lambda x: x.flatten(0, 1), (words, state, memory))
    P, state = step(words, state, memory)
    return for_tensors(lambda x: x.unflatten(0, (B, K)), (P, state))


def of_parents(state: Any, parent: Tensor) -> Any:
    """Give each new hypothesis the decoder state (B, K, ...) of its parent (B, K)."""
    each = torch.arange(len(parent), device=parent.device).unsqueeze(1)  # (B, 1)
    return for_tensors(lambda x: x[each, parent], state)  # [b, k] gets x[b, parent[b, k]]


@torch.no_grad()
def beam_search(step: Step, state: Any, memory: Any, limit: int, K: int) -> Tensor:
    """Follow K hypotheses for each sequence -> the best one's words (B, T)."""
    start = start_words(state)
    beam = first_beam(start, K)
    state, memory = for_tensors(lambda x: torch.stack([x] * K, 1), (state, memory))  # (B, K, ...)
    result = start.new_full((len(start), limit), PAD)
    rows = torch.arange(len(start), device=start.device)  # the rows of `result` still being written
    for t in range(limit):
        P, state = step_all(step, beam.words[:, :, -1], state, memory)  # (B, K, W)
        beam, parent = extend(beam, P)
        state = of_parents(state, parent)
        result[rows, : t + 1] = beam.words[:, 0, 1:]  # the best hypothesis, without its <sos>

        # A sequence whose hypotheses have all ended leaves the batch, as in `generate`.
        going = numbers_of(~beam.ended.all(1))
        if len(going) == 0:
            break
        if len(going) < len(rows):
            rows, beam, state, memory = select((rows, beam, state, memory), going)
    return result[:, : t + 1]


# ----------------------------------------------------------------------------------------- training


def seed_all(*labels: object) -> random.Random:
    """Seed torch from labels such as (seed, stage, epoch), and give Python a generator to match.

    What follows then depends on the labels alone, so a resumed run equals an unbroken one.
    """
    seed = zlib.crc32(repr(labels).encode())
    torch.manual_seed(seed)
    return random.Random(seed)


def adam(network: nn.Module, lr: float) -> Optimizer:
    """torch's Adam. Its fused form, where there is one, computes the same in fewer operations."""
    device = next(network.parameters()).device
    return torch.optim.Adam(network.parameters(), lr, fused=device.type in ("cpu", "cuda"))


def parameters_of(optimiser: Optimizer) -> list[Tensor]:
    return [parameter for group in optimiser.param_groups for parameter in group["params"]]


def step_down(optimiser: Optimizer, clip: float) -> None:
    """Move against the gradient that `backward` has left, after cutting its norm to `clip`."""
    nn.utils.clip_grad_norm_(parameters_of(optimiser), clip)
    optimiser.step()


def step_up(optimiser: Optimizer, clip: float) -> None:
    """Move along that gradient instead, which raises the loss. DAST's meta-teacher does this."""
    for parameter in parameters_of(optimiser):
        if parameter.grad is not None:
            parameter.grad.neg_()
    step_down(optimiser, clip)


def descend(optimiser: Optimizer, loss: Tensor, clip: float) -> None:
    """One step of gradient descent. Only the optimiser's own parameters get a gradient."""
    optimiser.zero_grad()
    loss.backward(inputs=parameters_of(optimiser))
    step_down(optimiser, clip)


Figures = dict[str, Tensor]  # what a training step reports: its "loss", and whatever else it likes


def fit[Model: nn.Module](
    run: Run,  # the folder in which the stage is saved after every epoch
    name: str,  # the stage's name
    key: Key,  # the settings and data that the stage depends on
    model: Model,
    *,
    batches: Callable[[random.Random], Sequence[Any]],  # gives the batches of one epoch
    step: Callable[[Any], Figures],  # trains on one batch
    validate: Callable[[Model], dict[str, float]],  # gives dev figures; a higher "score" is better
    epochs: int,
    optimisers: Sequence[Optimizer],
    others: Sequence[nn.Module] = (),  # networks that learn beside the model
    halve_after: float = math.inf,  # halve the rates after this many epochs without a better score
    stop_after: int = 0,  # end the stage after this many; 0 means never
    turns_in: Callable[[Any], int] = len,  # counts a batch's turns, for the progress line
) -> dict[str, Any]:
    """Run one training stage, or resume it -> its record. `model` ends with its best weights.

    Epoch 0 only calls `validate`, on the weights that the stage starts from. They take no part in
    the choice, so a stage that trains at all ends with its own work, even where that is worse.
    """
    networks = nn.ModuleList([model, *others])
    saved_parts: list[Any] = [*networks, *optimisers]
    schedulers = [halving(optimiser, halve_after) for optimiser in optimisers]
    max_steps = run.settings.max_steps or sys.maxsize  # 0 means no cap

    # `stage` is what the run folder keeps: a `curve` with each epoch's figures, a count of `steps`,
    # the model's `best` weights and the `others`' of that epoch, and the `latest` state of all.
    stage = run.stage(name, key, model)
    if stage.latest:  # the stage was interrupted
        # The schedulers see the earlier scores again, to learn how many epochs have been stale.
        # They halve the rates on the way, so the saved optimisers and their rates are loaded last.
        for scheduler in schedulers:
            for point in stage.curve[1:]:
                scheduler.step(point["score"])
        for part, state in zip(saved_parts, stage.latest):
            part.load_state_dict(state)

    while not stage.done:
        epoch = len(stage.curve)
        label = f"{name} {epoch}/{epochs}"
        rng = seed_all(run.settings.seed, name, epoch)
        point, pace = {}, ""
        if epoch > 0:
            steps_left = max_steps - stage.steps
            planned = batches(rng)[:steps_left]
            # The progress line estimates the time left from the steps that may follow this epoch.
            in_later_epochs = len(planned) * (epochs - epoch)
            under_the_cap = steps_left - len(planned)
            later_steps = min(in_later_epochs, under_the_cap)
            progress = Progress(label, len(planned), later_steps)
            networks.train()
            for batch in planned:
                progress.update(step(batch), turns_in(batch))
            point = progress.means()
            if not math.isfinite(point["loss"]):
                run.fail(f"{name}: the loss is not finite in epoch {epoch}; try a lower rate")
            stage.add_work(progress)  # its steps, turns and seconds
            pace = progress.pace()

        networks.eval()
        point |= validate(model)
        stage.curve.append(point)
        if epoch > 0:
            for scheduler in schedulers:
                scheduler.step(point["score"])
        best_is_untrained = stage.best_epoch == 0
        if best_is_untrained or point["score"] > stage.curve[stage.best_epoch]["score"]:
            stage.best_epoch = epoch
            stage.best = copy.deepcopy(model.state_dict())
            stage.others = [copy.deepcopy(other.state_dict()) for other in others]

        stale_epochs = epoch - stage.best_epoch
        converged = stop_after != 0 and stale_epochs >= stop_after
        stage.done = converged or epoch >= epochs or stage.steps >= max_steps
        stage.latest = [] if stage.done else [part.state_dict() for part in saved_parts]
        run.save(name, vars(stage))
        log_figures(label, point, pace)

    model.load_state_dict(stage.best)
    networks.eval()
    return stage.record()


def halving(optimiser: Optimizer, after: Any) -> ReduceLROnPlateau:
    """A scheduler that halves the rate each time that `after` epochs bring no better score."""
    tolerated = after - 1  # torch acts in the first stale epoch beyond its patience
    return ReduceLROnPlateau(optimiser, mode="max", factor=0.5, patience=tolerated, threshold=0)

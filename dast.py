"""DAST: a student and a meta-teacher train against each other, then adapt to a new domain.

Qian, Wei and Yu (2021), "A Student-Teacher Architecture for Dialog Domain Adaptation under the
Meta-Learning Setting".

    python dast.py --target hotel
    python dast.py --chat RUN [--db FILE] [--explain]

    Student Model        Student, Encoder, Decoder, Attention
    Meta-Teacher Model   MetaTeacher, TransformerLayer
    Training Process     weighted_loss, adapted_loss, Eq. 1 meta_gradient,
                         the Algorithm meta_step and meta_train
    Adaptation           adapt
    Testing              predict
"""

# Shapes: B turns in a batch, S input words, T output words, E embedding size, H hidden size,
# V words in the vocabulary, and W = V + room for a turn's unknown words. B_t is the paper's belief
# span, and omega holds the teacher's weight for each token of a reply. A "span" is a belief, an act
# or a reply, as a sequence of words. The "shots" are the few dialogs of the target domain that the
# student adapts on. "The author's code" is the first author's, which docs/dast.md compares.
# Some methods and arguments exist so that a variant of the method can replace one part of it.
# Comments that begin "Paper silent:" or "Differs from paper:" mark this code's own choices.
# for_each is a loop over batches, which runs them side by side.
# @graphed_exactly only makes a function faster on a GPU, and @bounded only saves memory.

import support.early  # noqa: F401 (this makes Ctrl-C quiet during the imports below)

import copy
import math
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call
from torch.optim import Optimizer

import common
import data
import metrics
from common import EOS, GRU, PAD, BiGRU, Vocabulary, through_eos
from support.devices import decoding_batch
from support.dialogs import Dialog, draw
from support.domain import Domain
from support.errors import InputError, plain_errors
from support.fast_tanh import tanh  # torch.tanh, only faster on a CPU
from support.files import write_json
from support.flags import Flags, RunSettings, flag, read_settings
from support.graphs import for_each, graphed_exactly
from support.keys import Key
from support.memory import bounded
from support.pins import GLOVE
from support.predictions import Predictions
from support.progress import Progress, log_figures, speed
from support.reports import report_dast
from support.runs import Run
from support.text import Tokens
from support.vectors import read_vectors, vectors_file

# ----------------------------------------------------------------------------------------- settings


@dataclass(frozen=True)
class Settings(RunSettings):
    """Each field is a flag. Its default is the paper's, unless its help or a comment says not."""

    target: str = flag(
        "hotel",
        "a MultiWOZ domain, a Schema-Guided service, demo, or a folder",
        parse=data.domain_name,
    )
    sources: tuple[str, ...] = flag(
        (), "what to meta-train on (default: the paper's sources)", parse=data.domain_name
    )
    method: str = flag(
        "dast",
        "maml has no teacher, and transfer no inner step either",
        ["dast", "maml", "transfer"],
    )
    order: int = flag(2, "2 differentiates through the inner step; the author's code has 1", [1, 2])
    # The networks.
    vectors: str = flag("glove", "glove, none, or a file of word2vec or GloVe")
    embedding: int = flag(50, "size of a word vector", least=1, most=4096)
    hidden: int = flag(100, "size of every GRU and of the teacher", least=1, most=4096)
    attention: str = flag("additive", "the paper's kind; a variant may add others", ["additive"])
    layers: int = flag(2, "the teacher's transformer layers")
    heads: int = flag(5, "their attention heads", least=1)
    weights: str = flag(
        "paper", "omega is a softmax; the author's code rescales it", ["paper", "author"]
    )
    max_span: int = flag(50, "the longest belief, act or reply to decode, in words (ours)", least=1)
    # Meta-training.
    batch_size: int = flag(32, "turns from each domain in a step", least=1)
    # Paper silent: its rate of 0.005 is for Adam, but the Algorithm's inner step is a plain one.
    # At 0.005, a plain step lowers the loss by only 2%.
    inner_lr: float = flag(0.015, "alpha, the inner step's rate (ours)")
    lr: float = flag(0.005, "beta, Adam's rate for the student", most=1)
    teacher_lr: float = flag(0.005, "gamma, Adam's rate for the teacher", most=1)
    l2: float = flag(
        -20.0, "weight of the L2 term; below 0, it evens omega out (ours)", least=-math.inf
    )
    clip: float = flag(5.0, "largest gradient norm, as in the author's code")
    halve_after: int = flag(3, "halve the rates after this many epochs without a gain", least=1)
    stop_after: int = flag(5, "stop after this many", least=1)
    epochs: int = flag(100, "the most epochs; only a guard (ours)")
    # Adaptation.
    shots: int = flag(9, "target dialogs to adapt on; the rest are the test set", least=1)
    runs: int = flag(10, "adaptations, each with another draw of the shots", least=1)
    adapt_lr: float = flag(0.005, "Adam's rate on the shots (ours)", most=1)
    adapt_gain: float = flag(0.05, "stop when five passes lower the loss by less; 0: never (ours)")
    adapt_epochs: int = flag(100, "the most passes over the shots (ours)")

    # RunSettings adds the flags that both papers share, such as --seed, --recipe (which picks a set
    # of defaults) and --from (which takes over the stages of another run). Meta-training does not
    # read the following settings, so that other run may differ in them.
    ADAPTATION: ClassVar[Sequence[str]] = (
        "target shots runs adapt_lr adapt_gain adapt_epochs max_span recipe".split()
    )

    def __post_init__(self) -> None:
        if self.method == "dast" and self.hidden % self.heads != 0:
            raise InputError(f"--hidden {self.hidden} must be a multiple of --heads {self.heads}")

    @classmethod
    def presets(cls, given: Flags) -> Flags:
        """The defaults of the chosen target. A flag that is given still wins."""
        target = given.get("target", cls.target)
        sources = tuple(data.default_sources(target))
        return {"target": target, "sources": sources, **PRESETS.get(target, {})}

    def label(self) -> str:
        """How the name of the default run folder begins."""
        return f"dast-{Path(self.target).resolve().name}"


PRESETS: dict[str, dict[str, Any]] = {  # a target's own defaults; flags still win
    "demo": {
        "vectors": "none",
        "embedding": 32,
        "hidden": 40,
        "lr": 0.01,
        "l2": -2.0,  # the demo's losses are a tenth of a real corpus's
        "epochs": 2,
        "runs": 3,
    },
}

# --------------------------------------------------------------------------------- turns as tensors


class Spans(NamedTuple):
    """One turn as words."""

    last_belief: Tokens  # B_(t-1)
    context: Tokens  # C_t
    belief: Tokens  # B_t, such as: [hotel] area north
    act: Tokens  # A_t, such as: [hotel] (inform) name
    reply: Tokens  # R_t, with placeholders for values, such as: try [value_name]


class Example(NamedTuple):
    """One turn as word ids. In a test it has only the first three fields."""

    last_belief: list[int]
    context: list[int]
    unknown: dict[str, int]  # the words outside the vocabulary that this turn can copy
    belief: Sequence[int] = ()
    match: Sequence[float] = ()  # m_t
    act: Sequence[int] = ()
    reply: Sequence[int] = ()


class Batch(NamedTuple):
    """Some examples, padded. Each field has a length S or T of its own."""

    last_belief: Tensor  # (B, S)
    context: Tensor  # (B, S)
    belief: Tensor  # (B, T)
    match: Tensor  # (B, MATCH_SIZE)
    act: Tensor  # (B, T)
    reply: Tensor  # (B, T)
    width: int  # W


MATCH_SIZE = 4  # m_t is one-hot over no match, one, a few, and many


def context(dialog: Dialog, t: int) -> Tokens:
    """C_t: the last reply R_(t-1), a mark, and the user's utterance U_t."""
    last_reply = dialog.turns[t - 1].reply if t > 0 else []
    return [*last_reply, "<user>", *dialog.turns[t].user]


def spans(dialog: Dialog) -> list[Spans]:
    """Each turn of a dialog, with its gold labels."""
    result = []
    last_belief: Tokens = []
    for t, turn in enumerate(dialog.turns):
        belief = data.belief_span(dialog.domain, turn.state)
        act = data.act_span(turn.acts)
        result.append(Spans(last_belief, context(dialog, t), belief, act, turn.reply))
        last_belief = belief
    return result


def words_of(dialogs: Iterable[Dialog]) -> Tokens:
    """The words of these dialogs that belong in the vocabulary."""
    word_sets = []
    for dialog in dialogs:
        used: set[str] = set()
        not_copyable: set[str] = set()
        for turn in spans(dialog):
            inputs = {*turn.last_belief, *turn.context}
            outputs = {*turn.belief, *turn.act, *turn.reply}
            used |= inputs | outputs
            not_copyable |= outputs - inputs
        word_sets.append((used, not_copyable))
    return common.worth_knowing(word_sets)


def make_example(last_belief: Tokens, context: Tokens, vocabulary: Vocabulary) -> Example:
    """An example without labels."""
    unknown: dict[str, int] = {}
    belief_ids = vocabulary.encode_input(last_belief, unknown)
    belief_ids.append(EOS)  # so that even a first turn gives Encoder_B something to read
    context_ids = vocabulary.encode_input(context, unknown)
    return Example(belief_ids, context_ids, unknown)


def labelled_examples(
    dialogs: Iterable[Dialog], domain: Domain, vocabulary: Vocabulary
) -> list[Example]:
    examples = []
    for dialog in dialogs:
        for turn, words in zip(dialog.turns, spans(dialog)):
            example = make_example(words.last_belief, words.context, vocabulary)
            labelled = example._replace(
                belief=vocabulary.encode_target(words.belief, example.unknown),
                match=domain.match_vector(turn.state),
                act=vocabulary.encode_target(words.act, example.unknown),
                reply=vocabulary.encode_target(words.reply, example.unknown),
            )
            examples.append(labelled)
    return examples


def lengths(example: Example) -> tuple[float, float]:
    """The lengths of a turn's inputs and of its outputs."""
    inputs = len(example.last_belief) + len(example.context)
    outputs = len(example.belief) + len(example.act) + len(example.reply)
    return inputs, outputs


def collate(examples: Sequence[Example], student: Student) -> Batch:
    """Pad some examples into a batch, on the student's device."""
    device = student.embed.weight.device
    most_unknown = max(len(example.unknown) for example in examples)
    return Batch(
        last_belief=common.pad([example.last_belief for example in examples], device),
        context=common.pad([example.context for example in examples], device),
        belief=common.pad([example.belief for example in examples], device),
        match=torch.tensor([example.match for example in examples], device=device),
        act=common.pad([example.act for example in examples], device),
        reply=common.pad([example.reply for example in examples], device),
        width=len(student.vocabulary) + most_unknown,
    )


# ------------------------------------------------------------------------------------ Student Model


class Source(NamedTuple):
    """A sequence that a decoder attends to and copies from. It is not a source domain."""

    states: Tensor  # (B, S, H)
    words: Tensor  # (B, S) the word that each state copies


class Encoded(NamedTuple):
    """What the encoders give to all three decoders."""

    h_B: Source
    h_C: Source
    start: Tensor  # (B, H) every decoder's first state
    embed: common.Embedding  # the word vectors, which the whole student shares
    width: int  # W


class Attended(NamedTuple):
    """A decoder's sources, end to end, ready for attention."""

    states: Tensor  # (B, S, H)
    keys: Tensor  # (B, S, H) U_a times each state
    in_source: Tensor  # (B, sources, S) True at the real words of each source


class Memory(NamedTuple):
    """What stays fixed while one decoder writes."""

    start: Tensor  # (B, H) its first state
    match: Tensor  # (B, MATCH_SIZE) m_t
    attended: Attended
    copy_keys: Tensor  # (B, S, H) for the positions of all the sources, end to end
    copy_words: Tensor  # (B, S) the words at those positions
    embed: common.Embedding
    width: int  # W


def add_directions(states: Tensor) -> Tensor:
    """A BiGRU's (..., 2H) -> (..., H). Paper silent: the two directions are added, as in DAMD."""
    forwards, backwards = states.chunk(2, -1)
    return forwards + backwards


class Encoder(nn.Module):
    """Encoder_B or Encoder_C."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.bigru = BiGRU(settings.embedding, settings.hidden)

    def forward(self, words: Tensor, embed: common.Embedding) -> tuple[Source, Tensor]:
        """(B, S) -> a state for each word (B, S, H), and the final state (B, H)."""
        states, final = self.bigru(embed(words), words != PAD)
        return Source(add_directions(states), words), add_directions(final)


class Attention(nn.Module):
    """Additive attention (Bahdanau et al., 2014): position j scores v^T tanh(W_a h + U_a h_j)."""

    def __init__(self, sources: int, hidden: int) -> None:
        super().__init__()
        self.W_a = nn.Linear(hidden, hidden, bias=False)
        self.U_a = nn.ModuleList(nn.Linear(hidden, hidden) for _ in range(sources))
        self.v = nn.Linear(hidden, 1, bias=False)

    def prepare(self, sources: Sequence[Source]) -> Attended:
        """U_a h_j does not depend on the decoder's state, so it is computed once."""
        states = torch.cat([source.states for source in sources], 1)
        keys = torch.cat([U_a(source.states) for U_a, source in zip(self.U_a, sources)], 1)
        in_source = states.new_zeros(len(states), len(sources), states.shape[1], dtype=torch.bool)
        start = 0
        for number, source in enumerate(sources):
            end = start + source.words.shape[1]
            in_source[:, number, start:end] = source.words != PAD
            start = end
        return Attended(states, keys, in_source)

    def forward(self, h: Tensor, attended: Attended) -> Tensor:
        """The decoder's state (B, H) -> a reading of each source, side by side (B, sources * H)."""
        query = self.W_a(h).unsqueeze(1)  # (B, 1, H)
        scores = self.v(tanh(query + attended.keys)).mT  # (B, 1, S)
        # Paper silent: as in DAMD, each source has a softmax of its own. The one row of scores is
        # repeated for each source, and the mask hides the other sources' positions.
        weights = common.masked_softmax(scores, attended.in_source)  # (B, sources, S)
        readings = weights @ attended.states  # (B, sources, H)
        return readings.flatten(1)


class Decoder(nn.Module):
    """A GRU that attends to each of its sources, and copies from them all (Gu et al., 2016)."""

    def __init__(self, sources: int, words: int, settings: Settings) -> None:
        super().__init__()
        E, H = settings.embedding, settings.hidden
        self.gru = GRU(E + MATCH_SIZE + sources * H, H)
        self.attention = Attention(sources, H)
        self.combine = nn.Linear(H + sources * H, H)
        self.to_word = nn.Linear(H, E)
        self.word_bias = nn.Parameter(torch.zeros(words))
        self.copy_key = nn.Linear(H, H)

    def remember(self, encoded: Encoded, sources: tuple[Source, ...], match: Tensor) -> Memory:
        """Prepare all that does not change from word to word."""
        states = torch.cat([source.states for source in sources], 1)  # (B, S, H)
        return Memory(
            start=encoded.start,
            match=match,
            attended=self.attention.prepare(sources),
            copy_keys=tanh(self.copy_key(states)),
            copy_words=torch.cat([source.words for source in sources], 1),
            embed=encoded.embed,
            width=encoded.width,
        )

    def read(self, previous: Tensor, h: Tensor, memory: Memory) -> tuple[Tensor, Tensor]:
        """Take a step for each of the words `previous` (B, T), from the state h (B, H) on.

        Returns the states (B, T, H), and what attention read at each step (B, T, sources * H).
        In training, `previous` is a whole span. While a span is being written, it is one word.
        """
        states, readings = [], []
        for word in memory.embed(previous).unbind(1):  # (B, E)
            reading = self.attention(h, memory.attended)
            x = torch.cat([word, memory.match, reading], -1)  # the reading feeds the GRU
            h = self.gru.cell(x, h)
            states.append(h)
            readings.append(reading)
        return torch.stack(states, 1), torch.stack(readings, 1)

    def choices(self, states: Tensor, readings: Tensor, memory: Memory) -> Tensor:
        """What `read` gives -> (B, T, V + S): one softmax over words and positions to copy."""
        output = tanh(self.combine(torch.cat([states, readings], -1)))  # (B, T, H)
        # Paper silent: a word is scored by its own vector, so GloVe helps with a target's words.
        word_scores = F.linear(self.to_word(output), memory.embed.known(), self.word_bias)
        copy_scores = output @ memory.copy_keys.mT  # (B, T, S)
        is_padding = (memory.copy_words == PAD).unsqueeze(1)
        copy_scores = copy_scores.masked_fill(is_padding, -1e9)
        return torch.cat([word_scores, copy_scores], -1).softmax(-1)

    def distribution(self, states: Tensor, readings: Tensor, memory: Memory) -> Tensor:
        """What `read` gives -> P (B, T, W). A word's P is the sum of all choices that write it."""
        V = len(self.word_bias)
        S = memory.copy_words.shape[1]
        generated, copied = self.choices(states, readings, memory).split([V, S], -1)
        return common.add_copies(generated, copied, memory.copy_words, memory.width)

    def follow(self, span: Tensor, memory: Memory) -> tuple[Source, Tensor]:
        """Read a given span (B, T) -> that span as a source for later decoders, and the readings.

        Each state offers for copying the word that it has just read. So the three states along
        "area north <eos>" offer "<sos> area north".
        """
        previous = common.shift_right(span)
        states, readings = self.read(previous, memory.start, memory)
        # The state that predicts <eos> has read the last word. The later states offer nothing.
        after_the_end = ~through_eos(span)
        words = previous.masked_fill(after_the_end, PAD)
        return Source(states, words), readings

    def cross_entropy(self, span: Tensor, memory: Memory) -> tuple[Tensor, Source]:
        """-log P (B, T) of each token of a gold span, and that span as a source."""
        source, readings = self.follow(span, memory)
        P = self.distribution(source.states, readings, memory)
        return -common.log_likelihood(P, span), source

    def next_word(self, word: Tensor, h: Tensor, memory: Memory) -> tuple[Tensor, Tensor]:
        """One step of decoding: the last word (B,) and state (B, H) -> P (B, W), the next state."""
        states, readings = self.read(word.unsqueeze(1), h, memory)  # T is 1
        P = self.distribution(states, readings, memory)
        return P.squeeze(1), states.squeeze(1)


class Belief(NamedTuple):
    """The outcome of the first half of a turn."""

    words: list[Tokens]  # each turn's belief span
    B_t: Source  # the same, as Decoder_B's states
    m_t: Tensor  # (B, MATCH_SIZE) what the database finds for it


class Student(nn.Module):
    """Figure 1(a): the DAMD model (Zhang, Ou and Yu, 2019)."""

    # Differs from paper: there is no batch normalisation. The paper does not say where it goes.

    decoder_class = Decoder
    turns_at_once = 128  # the batch size in a test, which changes only the speed

    def __init__(self, vocabulary: Vocabulary, settings: Settings) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.settings = settings
        V = len(vocabulary)
        self.embed = common.Embedding(V, settings.embedding)
        nn.init.normal_(self.embed.weight, std=0.5)  # GloVe's scale, for the words that it lacks
        self.encoder_B = Encoder(settings)
        self.encoder_C = Encoder(settings)
        self.decoder_B = self.decoder_class(sources=2, words=V, settings=settings)
        self.decoder_A = self.decoder_class(sources=2, words=V, settings=settings)
        self.decoder_R = self.decoder_class(sources=3, words=V, settings=settings)

    def encode(self, batch: Batch) -> Encoded:
        h_B, final_B = self.encoder_B(batch.last_belief, self.embed)  # h_B = Encoder_B(B_(t-1))
        h_C, final_C = self.encoder_C(batch.context, self.embed)  # h_C = Encoder_C(C_t)
        start = final_B + final_C  # Paper silent: every decoder starts from this sum
        return Encoded(h_B, h_C, start, self.embed, batch.width)

    def belief_memory(self, encoded: Encoded) -> Memory:
        """The inputs of B_t = Decoder_B(h_B, h_C). It comes before the search, so m_t is zero."""
        no_match = encoded.start.new_zeros(len(encoded.start), MATCH_SIZE)
        return self.decoder_B.remember(encoded, (encoded.h_B, encoded.h_C), no_match)

    def act_memory(self, encoded: Encoded, B_t: Source, m_t: Tensor) -> Memory:
        """The inputs of A_t = Decoder_A(B_t, m_t, h_C)."""
        return self.decoder_A.remember(encoded, (B_t, encoded.h_C), m_t)

    def reply_memory(self, encoded: Encoded, B_t: Source, m_t: Tensor, A_t: Source) -> Memory:
        """The inputs of R_t = Decoder_R(B_t, m_t, A_t, h_C)."""
        return self.decoder_R.remember(encoded, (B_t, A_t, encoded.h_C), m_t)

    @bounded
    def forward(self, batch: Batch) -> list[Tensor]:
        """In training: the cross-entropy (B, T) of each token of the gold belief, act and reply."""
        encoded = self.encode(batch)
        memory = self.belief_memory(encoded)
        belief_losses, B_t = self.decoder_B.cross_entropy(batch.belief, memory)
        memory = self.act_memory(encoded, B_t, batch.match)
        act_losses, A_t = self.decoder_A.cross_entropy(batch.act, memory)
        memory = self.reply_memory(encoded, B_t, batch.match, A_t)
        reply_losses, _ = self.decoder_R.cross_entropy(batch.reply, memory)
        return [belief_losses, act_losses, reply_losses]

    @torch.inference_mode()
    def respond(
        self, examples: Sequence[Example], domain: Domain
    ) -> list[tuple[Tokens, Tokens, Tokens]]:
        """In a test: each turn's belief, act and reply, as in the Algorithm's "Student Model"."""
        encoded = self.encode(collate(examples, self))
        belief = self.track_belief(examples, encoded, domain)
        acts, replies = self.act_and_reply(examples, encoded, belief)
        return list(zip(belief.words, acts, replies))

    def write_belief(
        self, examples: Sequence[Example], memory: Memory
    ) -> tuple[Tensor, list[Tokens]]:
        """Decode B_t greedily -> its ids (B, T), and its words."""
        span = common.generate(
            self.decoder_B.next_word, memory.start, memory, self.settings.max_span
        )
        return span, self.vocabulary.decode_batch(span, examples)

    def track_belief(self, examples: Sequence[Example], encoded: Encoded, domain: Domain) -> Belief:
        """B_t = Decoder_B(h_B, h_C), and m_t = SearchDatabase(B_t)."""
        memory = self.belief_memory(encoded)
        span, beliefs = self.write_belief(examples, memory)
        B_t, _ = self.decoder_B.follow(span, memory)
        matches = []
        for belief in beliefs:
            state = domain.parse_belief(belief).get(domain.name, {})  # such as {"area": "north"}
            matches.append(domain.match_vector(state))
        return Belief(beliefs, B_t, torch.tensor(matches, device=span.device))

    def act_and_reply(
        self,
        examples: Sequence[Example],
        encoded: Encoded,
        belief: Belief,
        choose: Callable[[Tensor], Tensor] = common.likeliest,
    ) -> tuple[list[Tokens], list[Tokens]]:
        """Decode A_t and then R_t -> their words."""
        limit = self.settings.max_span
        memory = self.act_memory(encoded, belief.B_t, belief.m_t)
        act = common.generate(self.decoder_A.next_word, memory.start, memory, limit, choose)
        A_t, _ = self.decoder_A.follow(act, memory)

        memory = self.reply_memory(encoded, belief.B_t, belief.m_t, A_t)
        reply = common.generate(self.decoder_R.next_word, memory.start, memory, limit, choose)
        acts = self.vocabulary.decode_batch(act, examples)
        replies = self.vocabulary.decode_batch(reply, examples)
        return acts, replies

    @torch.no_grad()
    def with_words(self, words: Iterable[str], vectors: dict[str, list[float]]) -> Student:
        """A copy that knows `words` too. Those in `vectors` start from their pretrained vector."""
        wider = type(self)(Vocabulary([*self.vocabulary.words, *words]), self.settings)
        wider.to(self.embed.weight.device, self.embed.weight.dtype)
        wider.embed.set_vectors(wider.vocabulary, vectors)
        # The embedding and the word biases have new rows at the end, so the old rows go in front.
        # Every other parameter has kept its length, and is copied whole.
        for new, old in zip(wider.parameters(), self.parameters()):
            new[: len(old)] = old
        return wider

    def saved(self) -> dict[str, Any]:
        """What a checkpoint needs to build this student again, beside the settings."""
        return {"words": self.vocabulary.words, "weights": self.state_dict()}


# ------------------------------------------------------------------------------- Meta-Teacher Model


class TransformerLayer(nn.Module):
    """An encoder layer of Vaswani et al. (2017)."""

    def __init__(self, size: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(size, 3 * size)  # makes the queries, keys and values
        self.merge = nn.Linear(size, size)
        self.feed_forward = nn.Sequential(nn.Linear(size, size), nn.ReLU(), nn.Linear(size, size))
        self.norm_1 = nn.LayerNorm(size)
        self.norm_2 = nn.LayerNorm(size)

    def self_attention(self, x: Tensor, mask: Tensor) -> Tensor:
        """Multi-head attention: (B, S, H), (B, S) -> (B, S, H)."""
        B, S, H = x.shape
        d = H // self.heads

        def split_heads(vectors: Tensor) -> Tensor:
            """(B, S, H) -> (B, heads, S, d)."""
            return vectors.view(B, S, self.heads, d).transpose(1, 2)

        queries, keys, values = map(split_heads, self.qkv(x).chunk(3, -1))
        every_head = mask.unsqueeze(1)  # (B, 1, S)
        readings, _ = common.attend(queries * d**-0.5, keys, values, every_head)
        joined = readings.transpose(1, 2).reshape(B, S, H)
        return self.merge(joined)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """(B, S, H), (B, S) -> (B, S, H)."""
        x = self.norm_1(x + self.self_attention(x, mask))
        return self.norm_2(x + self.feed_forward(x))


def context_and_reply(batch: Batch) -> tuple[Tensor, Tensor]:
    """[C_t, R_t] (B, S + T), with no padding between them, and the reply's places in it (B, T)."""
    T = batch.reply.shape[1]
    context_length = (batch.context != PAD).sum(1, keepdim=True)  # (B, 1)
    places = context_length + torch.arange(T, device=batch.reply.device)
    with_room = F.pad(batch.context, (0, T), value=PAD)
    words = with_room.scatter(1, places, batch.reply)  # words[b, places[b, t]] = reply[b, t]
    return words, places


class MetaTeacher(nn.Module):
    """Figure 1(b): how much does each token of the gold reply matter, given the context?"""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.rule = settings.weights
        layers = [TransformerLayer(settings.hidden, settings.heads) for _ in range(settings.layers)]
        self.layers = nn.ModuleList(layers)
        self.W = nn.Linear(settings.hidden, 1, bias=False)

    @bounded
    def forward(self, batch: Batch, student: Student) -> Tensor:
        """omega (B, T): a weight for each token of the reply."""
        words, reply_places = context_and_reply(batch)
        # Paper silent: no gradient flows from omega to the shared encoder. The student could
        # otherwise lower its loss by moving the weights, and not by learning.
        with torch.no_grad():
            h_1, _ = student.encoder_C(words, student.embed)  # h_1 = Encoder_C([C_t, R_t])
        h_2 = h_1.states  # (B, S + T, H)
        for layer in self.layers:
            h_2 = layer(h_2, words != PAD)
        logits = self.W(h_2).squeeze(2)  # (B, S + T)
        return self.normalise(logits.gather(1, reply_places), batch.reply)

    def normalise(self, logits: Tensor, reply: Tensor) -> Tensor:
        """The logits (B, T) of the reply's tokens -> omega (B, T)."""
        omega = common.masked_softmax(logits, reply != PAD)  # omega = softmax(W h_2)
        if self.rule == "author":
            with_floor = 0.5 + 10 * omega  # the two numbers of the first author's code
            is_real = reply != PAD
            length = is_real.sum(1, keepdim=True)  # (B, 1)
            return with_floor * is_real / length  # these weights sum to 0.5 + 10 / length
        return omega


def uniform(span: Tensor) -> Tensor:
    """(B, T) equal weights on each span's tokens, which sum to 1."""
    real = span != PAD
    return real / real.sum(1, keepdim=True)


def token_weights(teacher: MetaTeacher | None, student: Student, batch: Batch) -> Tensor:
    """omega (B, T). The baselines, MAML and transfer, have no teacher and weight tokens equally."""
    if teacher is None:
        return uniform(batch.reply)
    return teacher(batch, student)


# --------------------------------------------------------------------------------- Training Process


def weighted_loss(losses: Sequence[Tensor], batch: Batch, omega: Tensor) -> Tensor:
    """Loss(M(c), r, omega) = L(M(c), r)^T omega, averaged over the batch."""
    belief_losses, act_losses, reply_losses = losses  # (B, T) each
    # Paper silent: the belief's and the act's mean losses are added, and the teacher has no say.
    belief_loss = (belief_losses * uniform(batch.belief)).sum(1).mean()
    act_loss = (act_losses * uniform(batch.act)).sum(1).mean()
    reply_loss = (reply_losses * omega).sum(1).mean()
    return belief_loss + act_loss + reply_loss


def inner_step(student: Student, loss: Tensor, order: int) -> dict[str, Tensor]:
    """M' = M - alpha * gradient, as new tensors by name. The student itself does not change.

    At order 2 the gradient stays a function of M and omega, so both learn through it.
    At order 1 it is a constant.
    """
    M = dict(student.named_parameters())
    gradients = torch.autograd.grad(loss, list(M.values()), create_graph=order == 2)
    M_prime = {}
    for name, gradient in zip(M, gradients):
        M_prime[name] = M[name] - student.settings.inner_lr * gradient
    return M_prime


def adapted_loss(student: Student, batch: Batch, omega: Tensor) -> Tensor:
    """Loss_k(M'): one domain's loss after an inner step on the same batch."""
    loss = weighted_loss(student(batch), batch, omega)  # Loss_k(M)
    if student.settings.method == "transfer":  # this baseline takes no inner step
        return loss
    M_prime = inner_step(student, loss, student.settings.order)
    losses = functional_call(student, M_prime, (batch,))  # student(batch), with the weights M'
    return weighted_loss(losses, batch, omega)


def domain_gradient(
    student: Student, teacher: MetaTeacher | None, learners: nn.Module, batch: Batch
) -> tuple[Tensor, Sequence[Tensor]]:
    """One domain's term of Eq. 1 -> its loss, and its gradient for each parameter of `learners`."""
    omega = token_weights(teacher, student, batch)
    loss = adapted_loss(student, batch, omega)
    # The sum of omega^2 is least when the weights are equal. It gives the student no gradient.
    # Differs from paper: its L2 term is meant to push the weights apart. Our l2 is negative, so
    # the teacher, which maximises, is penalised for unequal weights. Otherwise it would put most
    # of the weight on a reply's few hardest tokens.
    regulariser = student.settings.l2 * omega.square().sum(1).mean()
    parameters = list(learners.parameters())
    gradient = torch.autograd.grad(loss + regulariser, parameters, materialize_grads=True)
    return loss.detach(), gradient


def meta_gradient(
    student: Student, teacher: MetaTeacher | None, batches: Sequence[Batch], learners: nn.Module
) -> Tensor:
    """Leave the gradient of Eq. 1 in the parameters of `learners` -> the domains' mean loss.

    `batches` has one batch from each source domain. `learners` is the teacher, or both networks.
    """
    terms = for_each(batches, domain_gradient, student, teacher, learners)  # for S_k in Sources
    losses = [loss for loss, _ in terms]
    # Eq. 1 sums over the domains. Adding up their gradients gives the same in less memory.
    for i, parameter in enumerate(learners.parameters()):
        parameter.grad = torch.stack([gradient[i] for _, gradient in terms]).sum(0)
    return torch.stack(losses).mean()


class Optimisers(NamedTuple):
    student: Optimizer
    teacher: Optimizer | None  # the baselines have none


def make_optimisers(student: Student, teacher: MetaTeacher | None) -> Optimisers:
    settings = student.settings
    teacher_optimiser = None if teacher is None else common.adam(teacher, settings.teacher_lr)
    return Optimisers(common.adam(student, settings.lr), teacher_optimiser)


def together(student: Student, teacher: MetaTeacher | None) -> nn.ModuleList:
    """The networks that meta-training learns, as one module."""
    return nn.ModuleList([student] if teacher is None else [student, teacher])


def meta_step(
    student: Student, teacher: MetaTeacher | None, optimisers: Optimisers, batches: Sequence[Batch]
) -> Tensor:
    """The body of the Algorithm's loop: one step of min over M and max over T of Eq. 1."""
    clip = student.settings.clip
    loss = meta_gradient(student, teacher, batches, learners=together(student, teacher))
    common.step_down(optimisers.student, clip)  # min: M <- M - beta * gradient
    if optimisers.teacher is not None:
        common.step_up(optimisers.teacher, clip)  # max: T <- T + gamma * gradient
    return loss


def domain_batches(
    domains: Sequence[list[Example]], size: int, rng: random.Random
) -> list[tuple[list[Example], ...]]:
    """The steps of one epoch. Each step has a batch of up to `size` turns from every domain."""
    # Paper silent: an epoch has as many turns as all the domains together.
    turns = sum(len(examples) for examples in domains)
    steps = math.ceil(turns / (size * len(domains)))
    by_domain = []
    for examples in domains:
        batches: list[list[Example]] = []
        while len(batches) < steps:  # a small domain goes round more than once
            batches += common.shuffled_batches(examples, size, lengths, rng)
        by_domain.append(batches[:steps])
    return list(zip(*by_domain))


def split(source: Domain) -> tuple[list[Dialog], list[Dialog]]:
    """Paper silent: a source's dialogs are nine tenths train and one tenth dev, in every run."""
    train_size = len(source.dialogs) * 9 // 10
    return draw(source.dialogs, train_size, random.Random(0))


def source_examples(
    sources: Sequence[Domain], vocabulary: Vocabulary
) -> tuple[list[list[Example]], list[list[Example]]]:
    """Each source's training examples, and each source's dev examples."""
    train, dev = [], []
    for source in sources:
        train_dialogs, dev_dialogs = split(source)
        train.append(labelled_examples(train_dialogs, source, vocabulary))
        dev.append(labelled_examples(dev_dialogs, source, vocabulary))
    return train, dev


def entropy_share(omega: Tensor, reply: Tensor) -> Tensor:
    """The entropy of omega over its greatest: 1 for equal weights, and 0 for all on one token."""
    shares = omega / omega.sum(1, keepdim=True)  # the author's weights do not sum to 1
    entropy = torch.special.entr(shares).sum()  # entr(p) = -p log p
    greatest = torch.special.entr(uniform(reply)).sum()
    return torch.where(greatest > 0, entropy / greatest, 1.0)  # it is 0 if all replies are empty


def batch_figures(student: Student, teacher: MetaTeacher | None, batch: Batch) -> common.Figures:
    """What the inner step and the teacher do with one batch. No network learns from this.

    Both losses weight the tokens equally, so that they mean the same for every method.
    """
    with torch.no_grad():
        omega = token_weights(teacher, student, batch)
    before = student(batch)
    if student.settings.method == "transfer":  # this baseline takes no inner step
        after = before
    else:
        M_prime = inner_step(student, weighted_loss(before, batch, omega), order=1)
        with torch.no_grad():
            after = functional_call(student, M_prime, (batch,))
    equal = uniform(batch.reply)
    return {
        "loss_before": weighted_loss(before, batch, equal).detach(),
        "loss_after": weighted_loss(after, batch, equal).detach(),
        "entropy": entropy_share(omega, batch.reply),
    }


def dev_figures(
    student: Student, teacher: MetaTeacher | None, steps: Sequence[Sequence[Batch]]
) -> dict[str, float]:
    """The means of `batch_figures`. Each step has a batch of each domain, so they count equally."""
    figures = []
    for batches in steps:
        figures += for_each(batches, batch_figures, student, teacher)
    means = {name: statistics.fmean(each[name].item() for each in figures) for name in figures[0]}
    # Paper silent: MAML seeks weights that are good after the inner step, so that is the score.
    return means | {"score": -means["loss_after"]}


def source_key(run: Run, sources: Sequence[Domain], ignoring: Sequence[str]) -> Key:
    """What a saved stage must match to be used again: its settings, sources and word vectors."""
    vector_files = GLOVE, "vectors"  # the names in `run.files` of the default and of a user's file
    vectors = {name: file for name, file in run.files.items() if name in vector_files}
    return run.key(ignoring, files=data.files_of(sources) | vectors)


def meta_train(
    run: Run,
    sources: Sequence[Domain],
    settings: Settings,
    student_class: type[Student] = Student,
    teacher_class: type[MetaTeacher] = MetaTeacher,
) -> tuple[Student, MetaTeacher | None, dict[str, Any]]:
    """The Algorithm, on the sources alone -> the student, the teacher and the stage's record."""
    train_dialogs = [dialog for source in sources for dialog in split(source)[0]]
    vocabulary = Vocabulary(words_of(train_dialogs))
    train, dev = source_examples(sources, vocabulary)

    common.seed_all(settings.seed, "weights")
    student = student_class(vocabulary, settings).to(run.device)
    vectors = read_vectors(settings.vectors, vocabulary.ids, settings.embedding)
    student.embed.set_vectors(vocabulary, vectors)
    teacher = teacher_class(settings).to(run.device) if settings.method == "dast" else None
    optimisers = make_optimisers(student, teacher)

    def as_batches(by_domain: Sequence[list[Example]]) -> list[Batch]:
        return [collate(examples, student) for examples in by_domain]

    def step(by_domain: Sequence[list[Example]]) -> common.Figures:
        return {"loss": meta_step(student, teacher, optimisers, as_batches(by_domain))}

    dev_epoch = domain_batches(dev, settings.batch_size, random.Random(0))  # always the same one
    dev_steps = [as_batches(by_domain) for by_domain in dev_epoch]

    def validate(_: nn.Module) -> dict[str, float]:
        figures = dev_figures(student, teacher, dev_steps)
        # As the paper says, the teacher learns from the validation data too. The student does not.
        # It does so after each scoring, even in epoch 0. The teacher that is saved with an epoch
        # has therefore had one more pass than the one that was scored.
        if teacher is not None and optimisers.teacher is not None:
            for batches in dev_steps:
                meta_gradient(student, teacher, batches, learners=teacher)
                common.step_up(optimisers.teacher, settings.clip)
        return figures

    stage = common.fit(  # while not converged
        run,
        "meta_train",
        source_key(run, sources, ignoring=settings.ADAPTATION),
        together(student, teacher),
        batches=lambda rng: domain_batches(train, settings.batch_size, rng),
        step=step,
        validate=validate,
        epochs=settings.epochs,
        optimisers=[optimiser for optimiser in optimisers if optimiser is not None],
        halve_after=settings.halve_after,
        stop_after=settings.stop_after,
        turns_in=lambda by_domain: sum(len(examples) for examples in by_domain),
    )
    return student, teacher, stage


# --------------------------------------------------------------------------------------- Adaptation


def has_stalled(losses: Sequence[float], settings: Settings) -> bool:
    """Have the last five passes together lowered the shots' loss by less than --adapt-gain?"""
    # Paper silent: nine dialogs leave none for dev, so their own loss tells when to stop.
    if len(losses) <= 5 or settings.adapt_gain == 0:
        return False
    best_five_passes_ago = min(losses[:-5])
    best_now = min(losses)
    return best_five_passes_ago - best_now < settings.adapt_gain


@graphed_exactly
def adapt_step(student: Student, optimiser: Optimizer, batch: Batch, omega: Tensor) -> Tensor:
    """One step of gradient descent on the weighted loss of a batch of shots -> that loss."""
    loss = weighted_loss(student(batch), batch, omega)
    common.descend(optimiser, loss, student.settings.clip)
    return loss.detach()


def adapt(
    student: Student,
    teacher: MetaTeacher | None,
    optimiser: Optimizer,
    batches: Sequence[Batch],
    most_passes: int,
    rng: random.Random,
) -> Progress:
    """Fine-tune the student, in place, on the teacher's weighted loss -> a count of the work."""
    settings = student.settings
    # The teacher is fixed, but it reads the student's Encoder_C, which is about to change.
    # Paper silent: so omega is computed once, before the first step.
    with torch.no_grad():
        lessons = [(batch, token_weights(teacher, student, batch)) for batch in batches]

    progress = Progress("adapt", most_passes * len(lessons))
    pass_losses: list[float] = []  # the mean loss of each pass so far
    while len(pass_losses) < most_passes and not has_stalled(pass_losses, settings):
        losses = []
        for batch, omega in common.shuffled(lessons, rng):
            loss = adapt_step(student, optimiser, batch, omega)
            losses.append(loss)
            progress.update({"loss": loss}, turns=len(batch.reply))
            if settings.max_steps != 0 and progress.done >= settings.max_steps:
                return progress
        pass_losses.append(torch.stack(losses).mean().item())
    return progress


def for_target(M_source: Student, target: Domain, shots: Sequence[Dialog]) -> Student:
    """A copy of the student that also knows the target's slots and the shots' words."""
    settings = M_source.settings
    words = target.schema_words() + words_of(shots)
    new_words = [word for word in words if word not in M_source.vocabulary.ids]
    vectors = read_vectors(settings.vectors, set(new_words), settings.embedding)
    return M_source.with_words(new_words, vectors)


class Adapted(NamedTuple):
    before: Student  # it has the target's words, but has not trained on the shots
    after: Student
    progress: Progress


def adaptation(
    M_source: Student,
    teacher: MetaTeacher | None,
    target: Domain,
    shots: list[Dialog],
    rng: random.Random,
) -> Adapted:
    """M_source -> M_T. The meta-trained student M_source stays as it is, for the next run."""
    settings = M_source.settings
    before = for_target(M_source, target, shots)
    student = copy.deepcopy(before)
    examples = labelled_examples(shots, target, student.vocabulary)
    groups = common.shuffled_batches(examples, settings.batch_size, lengths, rng)
    batches = [collate(some, student) for some in groups]
    # Paper silent: it says "gradient descent" of the baseline. Every method gets the same Adam.
    optimiser = common.adam(student, settings.adapt_lr)
    progress = adapt(student, teacher, optimiser, batches, settings.adapt_epochs, rng)
    return Adapted(before, student, progress)


# ------------------------------------------------------------------------------------------ Testing


def predict(student: Student, dialogs: Sequence[Dialog], domain: Domain) -> Predictions:
    """The student's side of each dialog. All dialogs take their first turn, then their second.

    A turn starts from the student's own last belief. Its context holds the recorded last reply,
    because that is what the recorded user is answering.
    """

    def respond(examples: list[Example]) -> list[tuple[Tokens, Tokens, Tokens]]:
        return student.respond(examples, domain)

    batch_size = decoding_batch(student.turns_at_once, student)
    predictions: Predictions = {dialog.id: [] for dialog in dialogs}
    last_belief: dict[str, Tokens] = {dialog.id: [] for dialog in dialogs}
    most_turns = max((len(dialog.turns) for dialog in dialogs), default=0)
    for t in range(most_turns):
        going = [dialog for dialog in dialogs if t < len(dialog.turns)]
        examples = [
            make_example(last_belief[d.id], context(d, t), student.vocabulary) for d in going
        ]
        outputs = common.map_batches(respond, examples, batch_size, lengths)
        for dialog, (belief, act, reply) in zip(going, outputs):
            last_belief[dialog.id] = belief
            prediction = {
                "response": " ".join(reply),
                "state": domain.parse_belief(belief),
                "acts": data.parse_acts(act),
            }
            predictions[dialog.id].append(prediction)
    return predictions


@torch.no_grad()
def sample_weights(
    student: Student, teacher: MetaTeacher | None, examples: list[Example]
) -> list[list[tuple[str, float]]]:
    """For Figure 3: each reply's tokens, with their weights as multiples of the reply's mean."""
    batch = collate(examples, student)
    omega = token_weights(teacher, student, batch)
    tokens = (batch.reply != PAD).sum(1, keepdim=True)  # (B, 1); <eos> counts, but is not shown
    mean = omega.sum(1, keepdim=True) / tokens
    multiples = (omega / mean).tolist()
    replies = student.vocabulary.decode_batch(batch.reply, examples)
    return [list(zip(reply, weights)) for reply, weights in zip(replies, multiples)]


def control_scores(unadapted: Predictions, test: list[Dialog], target: Domain) -> dict[str, Any]:
    """The scores of four systems to compare with: three fixed ones, and the unadapted student."""
    systems = metrics.controls(test, target)
    systems["unadapted"] = unadapted
    return {name: metrics.score_dialogs(said, [target]) for name, said in systems.items()}


def adapt_and_test(
    run: Run,  # the folder of the whole experiment
    number: int,  # which draw of the shots this is, from 0
    M_source: Student,
    teacher: MetaTeacher | None,
    sources: Sequence[Domain],
    target: Domain,
    adapt_by: Callable[..., Adapted] = adaptation,
) -> dict[str, Any]:
    """Draw the shots, adapt on them, and test on the other dialogs -> the saved outcome."""
    settings = M_source.settings
    name = f"run_{number + 1}"  # the checkpoint's name; the paper calls a draw a run
    key = run.key(ignoring=["runs"])  # a draw does not depend on how many there are
    saved = run.load(name, key, quiet=True)
    if saved is not None:
        return saved

    # The draw depends only on the seed and the number, so every method gets the same shots.
    rng = common.seed_all(settings.seed, "adapt", number)
    shots, test = draw(target.dialogs, settings.shots, rng)
    # A search needs synonyms, such as "sf" for "san francisco", and these come from labels. So the
    # student searches `known`, which has only those of the shots and the sources.
    known = target.known_from(shots, sources)
    unadapted, student, progress = adapt_by(M_source, teacher, known, shots, rng)
    if not all(math.isfinite(mean) for mean in progress.means().values()):
        run.fail(f"{name}: the loss is not finite; try a lower --adapt-lr")

    started = time.perf_counter()
    predictions = predict(student, test, known)
    seconds = time.perf_counter() - started
    examples = labelled_examples(shots, known, unadapted.vocabulary)
    outcome: dict[str, Any] = {
        "key": key,
        "done": True,
        "predictions": predictions,
        "scores": metrics.score_dialogs(predictions, [target]) if test else {},
        "weights": sample_weights(unadapted, teacher, examples[:100]),  # omega, for the figures
        "adapt": {"turns": progress.turns, "seconds": progress.seconds()},
        "decode": {"turns": sum(len(dialog.turns) for dialog in test), "seconds": seconds},
    }
    if number == 0:  # only the first run keeps its student, and scores the controls
        outcome["model"] = student.saved() | {"domain": known.saved()}
        if test:
            outcome["controls"] = control_scores(predict(unadapted, test, known), test, target)
    run.save(name, outcome)
    log_figures(f"run {number + 1}/{settings.runs}", outcome["scores"])
    return outcome


def test_and_save(
    run: Run,
    student: Student,
    teacher: MetaTeacher | None,
    sources: Sequence[Domain],
    target: Domain,
    stages: dict[str, Any],  # the records of the stages that trained these two
    adapt_by: Callable[..., Adapted] = adaptation,
) -> dict[str, Any]:
    """Adapt and test as often as --runs says, and complete the run folder -> its results."""
    settings = student.settings
    has_test = settings.shots < len(target.dialogs)
    outcomes = []
    for number in range(settings.runs if has_test else 1):
        outcomes.append(adapt_and_test(run, number, student, teacher, sources, target, adapt_by))
    first = outcomes[0]

    write_json(run.folder / "predictions.json", first["predictions"])
    model = {
        "script": "dast.py",
        "config": run.config,
        "rows": target.database.rows,
        **first["model"],
    }
    model.setdefault("domain", target.saved())  # a draw saved by an earlier release lacks it
    run.save("model", model)

    scores = {}
    if has_test:
        runs = [outcome["scores"] for outcome in outcomes]
        means = {name: statistics.fmean(one[name] for one in runs) for name in first["scores"]}
        scores = {settings.method: {**means, "runs": runs}, **first["controls"]}
    speeds = {name: speed(stage) for name, stage in stages.items()}
    speeds["adapt"] = speed(*[outcome["adapt"] for outcome in outcomes])
    speeds["decode"] = speed(*[outcome["decode"] for outcome in outcomes])
    shown = first["weights"][:5]  # the report shows omega on five replies
    return run.finish(speed=speeds, scores=scores, stages=stages, weights=shown)


# --------------------------------------------------------------------------------- the command line


def train_and_test(
    run: Run, sources: Sequence[Domain], target: Domain, settings: Settings
) -> dict[str, Any]:
    """The whole method -> the run's results."""
    student, teacher, stage = meta_train(run, sources, settings)
    return test_and_save(run, student, teacher, sources, target, {"meta_train": stage})


def check_domains(sources: Sequence[Domain], target: Domain, settings: Settings) -> None:
    """Refuse, before any training, what could not be trained or tested."""
    names = [domain.name for domain in [*sources, target]]
    if len(set(names)) < len(names):
        raise InputError(
            "the sources and the target must be different domains, with different names"
        )
    for source in sources:
        if len(source.dialogs) < 2:
            need = "at least two dialogs: one to train on and one for dev"
            raise InputError(f"the source {source.name} needs {need}")
    if settings.shots > len(target.dialogs):
        size = f"{settings.target} has {len(target.dialogs)} dialogs"
        raise InputError(f"--shots is {settings.shots}, but {size}")


def train_and_report(settings: Settings, method: Callable[..., Any] = train_and_test) -> None:
    """Train and test by `method`, unless the run folder holds the results. Then print them."""
    *sources, target = data.load_domains([*settings.sources, settings.target])
    check_domains(sources, target, settings)
    files = data.files_of([*sources, target]) | vectors_file(settings.vectors, settings.embedding)
    with Run(settings, files, notes=target.notes) as run:
        results = run.results()
        if results is None:
            results = method(run, sources, target, settings)
    report_dast(results, schema_guided=settings.target in data.SGD_TARGETS)


def main(argv: Sequence[str] | None = None) -> None:
    with plain_errors():
        if not doorway(argv):
            train_and_report(read_settings(Settings, __doc__, argv))


# --------------------------------------------------------------------------- the doorway to extras/

# The paper ends above. extras/ holds what it lacks, and may be deleted.
HAS_EXTRAS = (Path(__file__).parent / "extras" / "command_line.py").exists()


def doorway(argv: Sequence[str] | None) -> bool:
    """Hand over `--chat`, `--recipe plus` and that recipe's flags -> whether extras/ took them."""
    if not HAS_EXTRAS:
        return False
    from extras import command_line

    return command_line.take_over("dast", argv)


def __getattr__(name: str) -> Any:
    """Python calls this for a name that the module lacks. It serves `dast.Bot`."""
    if name != "Bot" or not HAS_EXTRAS:
        raise AttributeError(f"module 'dast' has no attribute '{name}'")
    from extras.dast_bot import Bot

    return Bot


if __name__ == "__main__":
    # Run as a script, this module is called "__main__". `import dast` would load a second copy.
    sys.modules["dast"] = sys.modules["__main__"]
    main()

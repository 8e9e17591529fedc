"""DAST: Qian, Wei and Yu (2021), "A Student-Teacher Architecture for Dialog Domain Adaptation under the Meta-Learning
Setting". A student and a meta-teacher train against each other under MAML, then adapt to a new domain from 9 dialogs.

    python dast.py --target hotel
    python dast.py --chat RUN [--db FILE] [--explain]

    Student Model        Student, Decoder                  Meta-Teacher Model   MetaTeacher, TransformerLayer
    Training Process     weighted_loss, adapted_loss (Eq. 1), meta_step (the Algorithm), meta_train
    Adaptation           adapt                             Testing              predict
"""

# Shapes: B turns, S input words, T output words, E embedding size, H hidden size, V vocabulary,
# W = V + the batch's unknown words. Search for "Paper silent:" and "Differs from paper:".

from __future__ import annotations

import itertools
import math
import random
import statistics
import sys
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call
from torch.optim import Optimizer

import common
import data
import metrics
import plus
from common import EOS, PAD, BiGRU, Run, Vocabulary, attend, flag, through_eos
from data import Dialog, Domain, InputError, Tokens
from metrics import Prediction


@dataclass(frozen=True)
class Settings(common.RunSettings):
    target: str = flag("hotel", "a MultiWOZ domain, a Schema-Guided service, demo, or a folder")
    sources: tuple[str, ...] = flag(
        (), "the domains or folders to meta-train on (default: the paper's for this target)"
    )
    method: str = flag("dast", "maml has no teacher; transfer has no inner step either", ["dast", "maml", "transfer"])
    order: int = flag(2, "2 differentiates through the inner step; 1 is how the author ran it", [1, 2])
    # The networks. Values are those of "Implementation Details", unless marked "ours".
    vectors: str = flag("glove", "glove, none, or a word2vec or GloVe text file")
    embedding: int = flag(50, "size of a word vector", least=1)
    hidden: int = flag(100, "size of every GRU and of the teacher", least=1)
    layers: int = flag(2, "the teacher's transformer layers")
    heads: int = flag(5, "their attention heads", least=1)
    weights: str = flag("bounded", "how the teacher's logits become omega (ours)", ["bounded", "paper", "author"])
    max_span: int = flag(50, "the longest belief, act or reply to decode, in words (ours)", least=1)
    # Meta-training.
    batch_size: int = flag(32, "turns a domain in each step", least=1)
    inner_lr: float = flag(0.005, "alpha, the inner step's rate")
    lr: float = flag(0.005, "beta and gamma, Adam's rate for the student and the teacher")
    l2: float = flag(0.01, "weight of the regulariser against uniform weights (ours)")
    clip: float = flag(5.0, "largest gradient norm, as in the author's code")
    halve_after: int = flag(3, "halve beta and gamma after this many epochs without a better dev loss", least=1)
    stop_after: int = flag(5, "stop after this many", least=1)
    epochs: int = flag(6, "a cap, which usually comes first (ours; raise it for the paper's schedule)")
    # Adaptation.
    shots: int = flag(9, "target dialogs to adapt on; the rest are the test set", least=1)
    runs: int = flag(10, "adaptations, each with another draw of the shots", least=1)
    adapt_lr: float = flag(0.005, "Adam's rate on the shots")
    adapt_epochs: int = flag(30, "passes over the shots (ours, fixed on the development targets)")
    # Not in the paper: the ideas of --recipe plus (see plus.py). 0 is off.
    rehearse: int = flag(0, "after meta-training, this many epochs of plain training on the sources")
    ground: int = flag(0, "hold the belief to what the user said, and to the database", most=1)
    swaps: int = flag(0, "adapt on this many copies of each shot too, with other values from the database")
    replay: int = flag(0, "... and on this many source turns, those most like the shots'")
    average: int = flag(0, "keep the adaptation's mean weights", most=1)
    candidates: int = flag(0, "sample this many acts and replies, and give the one that they support most", most=64)
    answer: int = flag(0, "among those, prefer one that gives the slots that the user names", most=1)


PRESETS: dict[str, dict[str, Any]] = {  # a target's own defaults; flags still win
    "demo": {"vectors": "none", "embedding": 32, "hidden": 40, "epochs": 3, "runs": 3, "lr": 0.01},
}
PLUS = {"rehearse": 2, "ground": 1, "swaps": 16, "replay": 1250, "average": 1, "candidates": 16, "answer": 1}
# The ideas take time, which is saved here: swapped copies stand in for passes, and the first order is twice as fast.
PLUS_SAVINGS = {"adapt_epochs": 8, "order": 1}
TEMPERATURE = 0.8  # of --candidates. Chosen on dev: higher gives more Success, and lower more BLEU
# --from may change these, and keep the meta-training:
ADAPTATION_SETTINGS = ("target", "shots", "runs", "adapt_lr", "adapt_epochs", "max_span", "recipe", *PLUS)

# ------------------------------------------------------------------------------------------------ turns as tensors


class Example(NamedTuple):
    last_belief: list[int]  # B_t-1
    context: list[int]  # C_t: the last reply R_t-1, then the user's turn U_t
    unknown: dict[str, int]  # the words outside the vocabulary that this turn can copy
    # The gold labels, which a test example does not have:
    belief: Sequence[int] = ()  # B_t
    match: Sequence[float] = ()  # m_t
    act: Sequence[int] = ()  # A_t
    reply: Sequence[int] = ()  # R_t


class Batch(NamedTuple):
    last_belief: Tensor  # (B, S)
    context: Tensor  # (B, S)
    belief: Tensor  # (B, T)
    match: Tensor  # (B, 4)
    act: Tensor  # (B, T)
    reply: Tensor  # (B, T)
    width: int  # W


def context(dialog: Dialog, t: int) -> Tokens:
    return [*(dialog.turns[t - 1].reply if t else []), "<user>", *dialog.turns[t].user]


def spans(dialog: Dialog) -> Iterable[tuple[Tokens, Tokens, Tokens, Tokens, Tokens]]:
    """Each turn's B_t-1, C_t, B_t, A_t and R_t."""
    beliefs = [[], *(data.belief_span(dialog.domain, turn.state) for turn in dialog.turns)]
    for t, turn in enumerate(dialog.turns):
        yield beliefs[t], context(dialog, t), beliefs[t + 1], data.act_span(turn.acts), turn.reply


def words_of(dialogs: Iterable[Dialog]) -> Tokens:
    def words(dialog: Dialog) -> tuple[Tokens, Tokens]:
        turns = [(last + C, B + A + R) for last, C, B, A, R in spans(dialog)]
        return [w for x, y in turns for w in x + y], [w for x, y in turns for w in y if w not in x]

    return common.worth_knowing(map(words, dialogs))


def make_example(last_belief: Tokens, context: Tokens, vocabulary: Vocabulary) -> Example:
    unknown: dict[str, int] = {}
    return Example(
        vocabulary.encode_input(last_belief, unknown) + [EOS], vocabulary.encode_input(context, unknown), unknown
    )


def labelled_examples(dialogs: Iterable[Dialog], domain: Domain, vocabulary: Vocabulary) -> list[Example]:
    examples = []
    for dialog in dialogs:
        for turn, (last_belief, C, *outputs) in zip(dialog.turns, spans(dialog)):
            example = make_example(last_belief, C, vocabulary)
            belief, act, reply = (vocabulary.encode_target(span, example.unknown) for span in outputs)
            examples.append(
                example._replace(belief=belief, match=domain.match_vector(turn.state), act=act, reply=reply)
            )
    return examples


def lengths(example: Example) -> tuple[float, ...]:
    """What makes a turn expensive, in rough proportion to the cost of padding it."""
    return (
        len(example.context),
        2 * len(example.belief or example.last_belief),
        len(example.act),
        2 * len(example.reply),
    )


def collate(examples: Sequence[Example], student: Student) -> Batch:
    weight = student.embed.weight
    names = ("last_belief", "context", "belief", "act", "reply")
    return Batch(
        **{name: common.pad([getattr(example, name) for example in examples], weight.device) for name in names},
        match=weight.new_tensor([example.match for example in examples]),
        width=len(student.vocabulary) + max(len(example.unknown) for example in examples),
    )


# --------------------------------------------------------------------------------------------------- Student Model


class Source(NamedTuple):
    """A sequence that a decoder attends to and copies from."""

    states: Tensor  # (B, S, H)
    words: Tensor  # (B, S)


class Memory(NamedTuple):
    """What stays fixed while a decoder writes."""

    match: Tensor  # (B, 4) m_t, or zeros for the belief decoder, which runs before the search
    sources: tuple[Source, ...]
    copy_keys: Tensor  # (B, S, H) for all the sources, end to end
    copy_words: Tensor  # (B, S)
    width: int


class Encoder(nn.Module):
    """A BiGRU whose two directions are summed, as in DAMD."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.bigru = BiGRU(settings.embedding, settings.hidden)

    def forward(self, words: Tensor, embed: common.Embedding) -> tuple[Source, Tensor]:
        states, final = (torch.add(*both.chunk(2, -1)) for both in self.bigru(embed(words), words != PAD))
        return Source(states, words), final  # (B, S, H), (B, H)


class Decoder(nn.Module):
    """A GRU with attention over each of its sources, and copying from all of them (Gu et al., 2016)."""

    def __init__(self, sources: int, words: int, settings: Settings) -> None:
        super().__init__()
        E, H = settings.embedding, settings.hidden
        self.gru = common.GRU(E + 4, H)
        self.queries = nn.Linear(H, sources * H)
        self.combine = nn.Linear((1 + sources) * H, H)
        self.to_word = nn.Linear(H, E)
        self.word_bias = nn.Parameter(torch.zeros(words))
        self.copy_key = nn.Linear(H, H)

    def remember(self, match: Tensor, sources: tuple[Source, ...], width: int) -> Memory:
        states, words = (torch.cat(each, 1) for each in zip(*sources))
        return Memory(match, sources, torch.tanh(self.copy_key(states)), words, width)

    def read(self, previous: Tensor, h: Tensor, match: Tensor, embed: common.Embedding) -> Tensor:
        """The GRU's states (B, T, H) after each of the words `previous` (B, T)."""
        return self.gru(torch.cat([embed(previous), match.unsqueeze(1).expand(-1, previous.shape[1], -1)], -1), h)

    def choices(self, s: Tensor, memory: Memory, embed: common.Embedding) -> Tensor:
        """States (B, T, H) -> (B, T, V + S): one softmax over the words to generate and the positions to copy."""
        # Differs from paper: attention is a dot product taken after the GRU, where Bahdanau's is additive and feeds it.
        # All T steps then attend at once, which is what makes the second-order gradient affordable.
        queries = (self.queries(s) * s.shape[-1] ** -0.5).chunk(len(memory.sources), -1)
        readings = [attend(q, states, states, words != PAD)[0] for q, (states, words) in zip(queries, memory.sources)]
        output = torch.tanh(self.combine(torch.cat([s, *readings], -1)))  # (B, T, H)
        # Paper silent: words are scored by their own vectors, so GloVe helps with those first met in the shots.
        generate = F.linear(self.to_word(output), embed.weight[common.SPARE :], self.word_bias)  # (B, T, V)
        copy = (output @ memory.copy_keys.mT).masked_fill((memory.copy_words == PAD).unsqueeze(1), -1e9)  # (B, T, S)
        return torch.cat([generate, copy], -1).softmax(-1)

    def cross_entropy(self, choices: Tensor, span: Tensor, memory: Memory) -> Tensor:
        """-log P (B, T) of a gold span's tokens. P sums over every choice that writes the token."""
        V, y = len(self.word_bias), span.unsqueeze(2)
        # Only 1 + S choices can write y: its own word, if it is in the vocabulary, and each position to copy from.
        word = y.clamp(max=V - 1)  # (B, T, 1)
        positions = torch.arange(V, choices.shape[-1], device=y.device).expand(*span.shape, -1)  # (B, T, S)
        candidates = choices.gather(2, torch.cat([word, positions], -1))  # (B, T, 1 + S)
        writes_y = torch.cat([word == y, memory.copy_words.unsqueeze(1) == y], -1)  # (B, T, 1 + S)
        P = (candidates * writes_y).sum(-1)
        return -common.safe_log(P) * through_eos(span)

    def follow(self, span: Tensor, h: Tensor, memory: Memory, embed: common.Embedding) -> Source:
        """The states along a gold or decoded span. They stand for that span in the later decoders.

        The state that writes word t has just read word t - 1, so that is the word which a later decoder copies from it.
        """
        previous = common.shift_right(span)
        return Source(self.read(previous, h, memory.match, embed), previous.masked_fill(~through_eos(span), PAD))

    def generate(self, h: Tensor, memory: Memory, embed: common.Embedding, limit: int, sample: bool) -> Tensor:
        """Greedy or sampled decoding -> (B, T)."""

        def step(previous: Tensor, h: Tensor, memory: Memory) -> tuple[Tensor, Tensor]:
            s = self.read(previous, h, memory.match, embed)
            generated, copied = self.choices(s, memory, embed).tensor_split([len(self.word_bias)], -1)
            P = common.add_copies(generated, copied, memory.copy_words, memory.width)
            if sample:  # --recipe plus
                P = P.log_().div_(TEMPERATURE).exp_()  # P ** (1 / TEMPERATURE), but faster
            return P, s.squeeze(1)

        return common.decode(step, h, memory, limit, sample=sample)


class Student(nn.Module):
    """DAMD (Zhang, Ou and Yu, 2019), Figure 1(a). Differs from paper: no batch normalisation, whose place it omits."""

    def __init__(self, vocabulary: Vocabulary, settings: Settings) -> None:
        super().__init__()
        self.vocabulary, self.settings, V = vocabulary, settings, len(vocabulary)
        self.embed = common.Embedding(V, settings.embedding)
        nn.init.normal_(self.embed.weight, std=0.5)  # about the scale of GloVe, for the words that it lacks
        self.encoder_B, self.encoder_C = Encoder(settings), Encoder(settings)
        self.decoder_B, self.decoder_A, self.decoder_R = (Decoder(sources, V, settings) for sources in (2, 2, 3))

    def encode(self, batch: Batch) -> tuple[Source, Tensor, Memory]:
        """-> h_C, the state that every decoder starts from, and Decoder_B's memory."""
        h_B, last_B = self.encoder_B(batch.last_belief, self.embed)  # h_B = Encoder_B(B_t-1)
        h_C, last_C = self.encoder_C(batch.context, self.embed)  # h_C = Encoder_C(C_t)
        return h_C, last_B + last_C, self.decoder_B.remember(last_C.new_zeros(len(last_C), 4), (h_B, h_C), batch.width)

    def forward(self, batch: Batch) -> list[Tensor]:
        """The cross-entropy (B, T) of each token of the gold belief, act and reply (teacher forcing)."""
        h_C, h, memory = self.encode(batch)
        losses = []

        def force(decoder: Decoder, span: Tensor, memory: Memory) -> Source:
            source = decoder.follow(span, h, memory, self.embed)
            losses.append(decoder.cross_entropy(decoder.choices(source.states, memory, self.embed), span, memory))
            return source

        B_t = force(self.decoder_B, batch.belief, memory)
        A_t = force(self.decoder_A, batch.act, self.decoder_A.remember(batch.match, (B_t, h_C), batch.width))
        force(self.decoder_R, batch.reply, self.decoder_R.remember(batch.match, (B_t, A_t, h_C), batch.width))
        return losses

    @torch.inference_mode()
    def respond(
        self, examples: Sequence[Example], domain: Domain, ground: plus.Grounder | None = None
    ) -> list[tuple[Tokens, Tokens, Tokens]]:
        """The Algorithm's "Student Model" -> each turn's belief, act and reply. No gold label is read."""
        batch, vocabulary = collate(examples, self), self.vocabulary
        h_C, h, memory = self.encode(batch)

        def write(decoder: Decoder, memory: Memory, K: int = 1) -> tuple[Tensor, list[Tokens]]:
            span = decoder.generate(h, memory, self.embed, self.settings.max_span, sample=K > 1)
            return span, [vocabulary.decode(ids, examples[i // K].unknown) for i, ids in enumerate(span.tolist())]

        span, beliefs = write(self.decoder_B, memory)  # B_t = Decoder_B(h_B, h_C)
        if ground:  # --recipe plus
            inputs = ([vocabulary.decode(ids, e.unknown) for ids in (e.last_belief, e.context)] for e in examples)
            beliefs = [ground(belief, *said) for belief, said in zip(beliefs, inputs)]
            span = common.pad([vocabulary.encode_target(b, e.unknown) for b, e in zip(beliefs, examples)], h.device)
        B_t = self.decoder_B.follow(span, h, memory, self.embed)
        states = [domain.parse_belief(belief).get(domain.name, {}) for belief in beliefs]
        m_t = h.new_tensor([domain.match_vector(state) for state in states])  # m_t = SearchDatabase(B_t)
        if (K := self.settings.candidates or 1) > 1:  # --recipe plus: from here on, each turn K times
            turns = torch.arange(len(h) * K, device=h.device) // K
            h, h_C, B_t, m_t = common.select((h, h_C, B_t, m_t), turns)
        memory = self.decoder_A.remember(m_t, (B_t, h_C), batch.width)
        span, acts = write(self.decoder_A, memory, K)
        A_t = self.decoder_A.follow(span, h, memory, self.embed)
        _, replies = write(self.decoder_R, self.decoder_R.remember(m_t, (B_t, A_t, h_C), batch.width), K)
        if K > 1:  # --recipe plus: back to one a turn
            chosen = []
            for i, (example, state) in enumerate(zip(examples, states)):
                user = plus.users_part(vocabulary.decode(example.context, example.unknown))
                known, asked = plus.known_slots(state, domain), user if self.settings.answer else ()
                chosen.append(i * K + plus.consensus(replies[i * K : i * K + K], known, asked))
            acts, replies = [acts[i] for i in chosen], [replies[i] for i in chosen]
        return list(zip(beliefs, acts, replies))

    def with_words(self, words: Iterable[str], vectors: dict[str, list[float]]) -> Student:
        """A copy that knows `words` too. Their rows come after the old ones, and start from `vectors`."""
        copy = Student(Vocabulary([*self.vocabulary.words, *words]), self.settings).to(self.embed.weight)
        copy.embed.set_vectors(copy.vocabulary, vectors)
        for new, old in zip(copy.parameters(), self.parameters()):
            new.data[: len(old)] = old.data
        return copy


# ---------------------------------------------------------------------------------------------- Meta-Teacher Model


class TransformerLayer(nn.Module):
    """An encoder layer of Vaswani et al. (2017): self-attention, then a feed-forward net, each added and normalised."""

    def __init__(self, size: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv, self.merge = nn.Linear(size, 3 * size), nn.Linear(size, size)
        self.feed_forward = nn.Sequential(nn.Linear(size, size), nn.ReLU(), nn.Linear(size, size))
        self.norm_1, self.norm_2 = nn.LayerNorm(size), nn.LayerNorm(size)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        """(B, S, H), (B, S) -> (B, S, H)."""
        q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)  # (B, heads, S, H / heads) each
        readings, _ = attend(q * q.shape[-1] ** -0.5, k, v, mask.unsqueeze(1))
        x = self.norm_1(x + self.merge(readings.transpose(1, 2).flatten(2)))
        return self.norm_2(x + self.feed_forward(x))


class MetaTeacher(nn.Module):
    """Figure 1(b): how much each token of the gold reply matters, given the context."""

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.rule = settings.weights
        self.layers = nn.ModuleList(TransformerLayer(settings.hidden, settings.heads) for _ in range(settings.layers))
        self.W = nn.Linear(settings.hidden, 1, bias=False)

    def forward(self, batch: Batch, student: Student) -> Tensor:
        """omega (B, T): a weight on each token of the reply. A row sums to 1, except by the author's rule."""
        real, T = batch.reply != PAD, batch.reply.shape[1]
        start = (batch.context != PAD).sum(1, keepdim=True)
        place = start + torch.arange(T, device=real.device)  # (B, T) where each reply token stands in [C_t, R_t]
        words = F.pad(batch.context, (0, T)).scatter(1, place, batch.reply)
        with torch.no_grad():  # Paper silent: the encoder is the student's, and must not ascend with the teacher
            h = student.encoder_C(words, student.embed)[0].states  # h_1 = Encoder_C([C_t, R_t])
        for layer in self.layers:
            h = layer(h, words != PAD)  # h_2
        logits = self.W(h).squeeze(2).gather(1, place)  # (B, T)
        if self.rule == "paper":
            return common.masked_softmax(logits, real)  # omega = softmax(W h_2)
        if self.rule == "author":  # the first author's code puts a floor under that
            return (0.5 + 10 * common.masked_softmax(logits, real)) * uniform(batch.reply)
        # Differs from paper (the default): bounded logits. Unbounded, the best attack is all the weight on one token.
        mean = (logits * uniform(batch.reply)).sum(1, keepdim=True)
        return common.masked_softmax(torch.tanh(logits - mean), real)


def uniform(span: Tensor) -> Tensor:
    """(B, T) equal weights on a span's tokens: plain cross-entropy."""
    return (span != PAD) / (span != PAD).sum(1, keepdim=True)


def token_weights(teacher: MetaTeacher | None, student: Student, batch: Batch) -> Tensor:
    """omega. The baselines have no teacher."""
    return uniform(batch.reply) if teacher is None else teacher(batch, student)


# ------------------------------------------------------------------------------------------------ Training Process


def weighted_loss(losses: Sequence[Tensor], batch: Batch, omega: Tensor) -> Tensor:
    """Loss(M(c), r, omega) = L(M(c), r)^T omega. Paper silent: the belief's and the act's mean losses are added."""
    weights = uniform(batch.belief), uniform(batch.act), omega
    return torch.stack([(L * w).sum(1).mean() for L, w in zip(losses, weights)]).sum()


def adapted_loss(student: Student, batch: Batch, omega: Tensor) -> Tensor:
    """One domain's term of Eq. 1: the loss after the inner step, on the same batch."""
    settings, M = student.settings, dict(student.named_parameters())
    loss = weighted_loss(student(batch), batch, omega)  # Loss_k(M)
    if settings.method == "transfer":
        return loss
    # With create_graph the inner gradient stays a function of M and omega, so both learn through it.
    gradients = torch.autograd.grad(loss, list(M.values()), create_graph=settings.order == 2)
    M_prime = {name: M[name] - settings.inner_lr * gradient for name, gradient in zip(M, gradients)}
    return weighted_loss(functional_call(student, M_prime, (batch,)), batch, omega)  # Loss_k(M')


def meta_step(
    student: Student, teacher: MetaTeacher | None, optimisers: Sequence[Optimizer], batches: Iterable[Batch]
) -> Tensor:
    """The body of the Algorithm's loop: min over M and max over T of Eq. 1. Only the `optimisers`' networks move."""
    learners, losses = [optimiser.param_groups[0]["params"] for optimiser in optimisers], []
    for optimiser in optimisers:
        optimiser.zero_grad()
    for batch in batches:  # for S_k in source domains
        omega = token_weights(teacher, student, batch)
        loss = adapted_loss(student, batch, omega)
        # The teacher maximises the regulariser too, so it pushes away from equal weights. The student never feels it.
        regulariser = student.settings.l2 * omega.square().sum(1).mean()
        # Eq. 1 sums over domains, and so do the gradients: only one domain's graph is ever in memory.
        (loss + regulariser).backward(inputs=[parameter for some in learners for parameter in some])
        losses.append(loss.detach())
    for optimiser, parameters in zip(optimisers, learners):
        nn.utils.clip_grad_norm_(parameters, student.settings.clip)
        optimiser.step()  # the student's descends; the teacher's ascends, by maximize=True below
    return torch.stack(losses).mean()


def make_optimisers(student: Student, teacher: MetaTeacher | None) -> list[Optimizer]:
    lr = student.settings.lr
    return [
        common.adam(student.parameters(), lr),
        *([common.adam(teacher.parameters(), lr, maximize=True)] if teacher else []),
    ]


def domain_batches(domains: Sequence[list[Example]], size: int, rng: random.Random) -> list[tuple[list[Example], ...]]:
    """An epoch: each step has a batch from every domain. Paper silent: it is as many turns as the sources hold."""
    steps = math.ceil(sum(map(len, domains)) / size / len(domains))
    columns = []
    for examples in domains:
        batches: list[list[Example]] = []
        while len(batches) < steps:  # a small domain goes round more than once
            batches += common.shuffled_batches(examples, size, lengths, rng)
        columns.append(batches[:steps])
    return list(zip(*columns))


def split(source: Domain) -> tuple[list[Dialog], list[Dialog]]:
    """Nine tenths of a source's dialogs to train on, and the rest for dev. The same in every run."""
    return data.draw(source.dialogs, len(source.dialogs) * 9 // 10, random.Random(0))


def source_examples(sources: Sequence[Domain], vocabulary: Vocabulary) -> tuple[list[list[Example]], ...]:
    """Each source's training examples, and each source's dev examples."""
    train = [labelled_examples(split(source)[0], source, vocabulary) for source in sources]
    dev = [labelled_examples(split(source)[1], source, vocabulary) for source in sources]
    return train, dev


def source_key(run: Run, sources: Sequence[Domain], ignoring: Iterable[str]) -> dict[str, Any]:
    """What a stage on the sources depends on. The target is no part of it, so --from can give it to another."""
    vectors = {name: file for name, file in run.files.items() if name in (data.GLOVE, "vectors")}
    return run.key(set(ignoring), data.files_of(sources) | vectors)


def meta_train(
    run: Run, sources: Sequence[Domain], settings: Settings
) -> tuple[Student, MetaTeacher | None, dict[str, Any]]:
    """Train on the source domains alone -> the student, the teacher and the stage's record."""
    vocabulary = Vocabulary(words_of(dialog for source in sources for dialog in split(source)[0]))
    train, dev = source_examples(sources, vocabulary)
    common.seed_all(settings.seed, "weights")
    student = Student(vocabulary, settings).to(run.device)
    student.embed.set_vectors(vocabulary, data.read_vectors(settings.vectors, vocabulary.ids, settings.embedding))
    teacher = MetaTeacher(settings).to(run.device) if settings.method == "dast" else None
    optimisers = make_optimisers(student, teacher)

    def step(some: Sequence[list[Example]], optimisers: Sequence[Optimizer] = optimisers) -> tuple[Tensor, int]:
        return meta_step(student, teacher, optimisers, (collate(each, student) for each in some)), sum(map(len, some))

    def validate() -> dict[str, float]:
        """Before the first epoch and after each: score, then let the teacher, never the student, learn from dev.

        Paper silent: the score is the unweighted loss, which means the same for every method.
        """
        figures = [dev_figures(student, teacher, examples) for examples in dev]
        loss, entropy = (statistics.fmean(column) for column in zip(*figures))
        for some in domain_batches(dev, settings.batch_size, random.Random(0)) if teacher else ():
            step(some, optimisers[1:])  # the teacher's optimiser alone
        return {"entropy": entropy, "score": -loss}

    stage = common.fit(
        run,
        "meta_train",
        source_key(run, sources, ADAPTATION_SETTINGS),
        nn.ModuleList([student, *([teacher] if teacher else [])]),
        batches=lambda rng: domain_batches(train, settings.batch_size, rng),
        step=step,
        validate=validate,
        epochs=settings.epochs,
        optimisers=optimisers,
        halve_after=settings.halve_after,
        stop_after=settings.stop_after,
    )
    return student, teacher, stage


@torch.no_grad()
def dev_figures(student: Student, teacher: MetaTeacher | None, examples: list[Example]) -> tuple[float, float]:
    """The unweighted loss, and the entropy of omega as a share of its greatest: 1 is uniform, 0 is one token."""
    totals = torch.zeros(3, device=student.embed.weight.device)
    for some in common.shuffled_batches(examples, student.settings.batch_size, lengths, random.Random(0)):
        batch = collate(some, student)
        omega, equal = token_weights(teacher, student, batch), uniform(batch.reply)
        loss, shares = weighted_loss(student(batch), batch, equal) * len(some), omega / omega.sum(1, keepdim=True)
        totals += torch.stack([loss, torch.special.entr(shares).sum(), torch.special.entr(equal).sum()])
    return totals[0].item() / len(examples), (totals[1] / totals[2]).item()


# ------------------------------------------------------------------------------------------ Adaptation and testing


def rehearse(run: Run, student: Student, sources: Sequence[Domain]) -> dict[str, Any]:
    """Not in the paper (--rehearse): plain training on the sources, in place, keeping an epoch's mean weights.

    After meta-training the student still underfits the sources. Plain steps are cheaper, and count every turn equally.
    The teacher stays as it is, though the Encoder_C that it reads moves on, and its weights drift a little with that.
    """
    settings, (train, dev) = student.settings, source_examples(sources, student.vocabulary)
    examples = [example for some in train for example in some]
    optimiser = common.adam(student.parameters(), 0.6 * settings.lr)  # a little lower, as training is well along

    def step(some: list[Example]) -> tuple[Tensor, int]:
        batch = collate(some, student)
        loss = weighted_loss(student(batch), batch, uniform(batch.reply))
        common.descend(optimiser, loss, settings.clip)
        return loss, len(some)

    return common.fit(
        run,
        "rehearse",
        source_key(run, sources, set(ADAPTATION_SETTINGS) - {"rehearse"}),
        student,
        batches=lambda rng: common.shuffled_batches(examples, settings.batch_size, lengths, rng),
        step=step,
        validate=lambda: {"score": -statistics.fmean(dev_figures(student, None, some)[0] for some in dev)},
        epochs=settings.rehearse,
        optimisers=[optimiser],
        average=True,
    )


def extra_examples(
    student: Student, examples: list[Example], swapped: list[Dialog], shots: list[Dialog], domains: Sequence[Domain]
) -> list[Example]:
    """Not in the paper (--swaps, --replay). A copy keeps its original's match vector, which its reply answers."""
    *sources, target = domains
    copies = labelled_examples(swapped, target, student.vocabulary)
    extra = [copy._replace(match=original.match) for copy, original in zip(copies, itertools.cycle(examples))]
    if count := student.settings.replay:
        for source, dialog, t in plus.replayed(sources, target, shots, count):
            extra.append(labelled_examples([dialog], source, student.vocabulary)[t])
    return extra


def adapt(
    student: Student, teacher: MetaTeacher | None, examples: list[Example], rng: random.Random, extra: Sequence = ()
) -> common.Progress:
    """Fine-tune `student`, in place, on the weighted loss. Paper silent: the length is fixed beforehand."""
    settings, passes = student.settings, student.settings.adapt_epochs
    if extra:  # --recipe plus: each is seen once, mixed in among all the passes
        examples, passes = [*examples * passes, *extra], 1
    by = (lambda _: [1]) if extra else lengths  # sorted by length, a batch would be copies of a single turn
    batches = [collate(some, student) for some in common.shuffled_batches(examples, settings.batch_size, by, rng)]
    order = [i for _ in range(passes) for i in rng.sample(range(len(batches)), len(batches))]
    order = order[: settings.max_steps or None]
    optimiser, progress = common.adam(student.parameters(), settings.adapt_lr), common.Progress("adapt", len(order), 0)
    mean = common.Average(student.parameters() if settings.average else [])  # --recipe plus; else it does nothing
    with torch.no_grad():  # the teacher is fixed, so omega is computed once, before these steps move its Encoder_C
        omegas = {i: token_weights(teacher, student, batches[i]) for i in set(order)}
    for i in order:
        loss = weighted_loss(student(batches[i]), batches[i], omegas[i])
        common.descend(optimiser, loss, settings.clip)
        progress.update(loss, len(batches[i].reply))
        mean.update()
    mean.swap()
    return progress


def predict(
    student: Student, dialogs: Sequence[Dialog], domain: Domain, ground: plus.Grounder | None = None
) -> dict[str, list[Prediction]]:
    """All dialogs advance together, each on its own predicted belief. The one gold input is the last reply, in C_t."""
    predictions: dict[str, list[Prediction]] = {dialog.id: [] for dialog in dialogs}
    beliefs: dict[str, Tokens] = {dialog.id: [] for dialog in dialogs}
    size = 128 // max(1, student.settings.candidates // 4)  # turns a batch
    for t in range(max((len(dialog.turns) for dialog in dialogs), default=0)):
        going = [dialog for dialog in dialogs if t < len(dialog.turns)]
        examples = [make_example(beliefs[dialog.id], context(dialog, t), student.vocabulary) for dialog in going]
        outputs = common.map_batches(lambda some: student.respond(some, domain, ground), examples, size, lengths)
        for dialog, (belief, act, reply) in zip(going, outputs):
            beliefs[dialog.id], state = belief, domain.parse_belief(belief)
            predictions[dialog.id].append({"response": " ".join(reply), "state": state, "acts": data.parse_acts(act)})
    return predictions


def adapt_and_test(
    run: Run, number: int, source: Student, teacher: MetaTeacher | None, domains: Sequence[Domain]
) -> dict[str, Any]:
    """One of the runs. Its draw depends on the seed and `number` alone, so every method gets the same shots."""
    settings, name, target = source.settings, f"run_{number + 1}", domains[-1]
    if saved := run.load(name, run.key(["runs"]), quiet=True):
        return saved
    rng = common.seed_all(settings.seed, "adapt", number)
    shots, test = data.draw(target.dialogs, settings.shots, rng)
    swapped = [data.swap_values(dialog, target, rng) for _ in range(settings.swaps) for dialog in shots]
    words = [word for word in target.schema_words() + words_of(shots + swapped) if word not in source.vocabulary.ids]
    student = source.with_words(words, data.read_vectors(settings.vectors, set(words), settings.embedding))
    examples, outcome = labelled_examples(shots, target, student.vocabulary), dict[str, Any]()
    ground = plus.Grounder(target, plus.habits_of(shots)) if settings.ground else None
    if number == 0 and test:
        controls = metrics.controls(test, target) | {"unadapted": predict(student, test, target)}
        outcome["controls"] = {system: metrics.score_dialogs(said, [target]) for system, said in controls.items()}
    outcome["weights"] = sample_weights(student, teacher, examples[:100])
    progress = adapt(student, teacher, examples, rng, extra_examples(student, examples, swapped, shots, domains))
    if progress.losses and not math.isfinite(progress.loss()):
        raise common.RunError(f"{name}: the loss is not finite; try a lower --adapt-lr")
    started = time.perf_counter()
    predictions = predict(student, test, target, ground)
    outcome["decode"] = {"turns": sum(map(len, predictions.values())), "seconds": time.perf_counter() - started}
    outcome["adapt"] = {"turns": progress.turns, "seconds": progress.seconds()}
    outcome |= {"predictions": predictions, "scores": metrics.score_dialogs(predictions, [target]) if test else {}}
    if number == 0:
        outcome |= {"words": student.vocabulary.words, "student": student.state_dict(), "habits": plus.habits_of(shots)}
    run.save(name, outcome | {"key": run.key(["runs"]), "done": True})
    common.log(f"run {number + 1}/{settings.runs}  " + "  ".join(f"{k} {v:.1f}" for k, v in outcome["scores"].items()))
    return outcome


@torch.no_grad()
def sample_weights(
    student: Student, teacher: MetaTeacher | None, examples: list[Example]
) -> list[list[tuple[str, float]]]:
    """For Figure 3: some replies' tokens, each with its weight as a multiple of the reply's mean."""
    batch = collate(examples, student)
    omega = token_weights(teacher, student, batch)
    relative = (omega / (omega * uniform(batch.reply)).sum(1, keepdim=True)).tolist()
    return [list(zip(student.vocabulary.decode(list(e.reply), e.unknown), row)) for e, row in zip(examples, relative)]


# --------------------------------------------------------------------------------------------------- the command line

PAPER_COLUMNS = ("inform", "success", "bleu", "slot_f1", "act_f1")
PAPER: dict[str, Any] = {  # Tables 1, 2 and 3
    "attraction": {"maml": (45.5, 22.5, 9.5, 31.5, 40.0), "dast": (54.7, 32.5, 10.2, 38.4, 41.4)},
    "restaurant": {"maml": (46.0, 10.8, 7.0, 36.1, 32.7), "dast": (51.2, 17.5, 8.0, 42.5, 36.9)},
    "train": {"maml": (76.3, 49.0, 5.7, 37.5, 29.0), "dast": (76.9, 50.0, 5.5, 41.8, 31.0)},
    "hotel": {"maml": (48.6, 17.7, 6.6, 22.4, 27.2), "dast": (49.1, 25.1, 7.6, 26.0, 29.1)},
    "taxi": {"maml": (None, 59.8, 7.7, None, 44.0), "dast": (None, 61.8, 7.7, None, 45.2)},
    "police": {"maml": (None, 41.2, 7.0, None, 51.5), "dast": (None, 47.2, 8.2, None, 53.9)},
    "hospital": {"maml": (None, 47.6, 9.8, None, 52.1), "dast": (None, 48.2, 10.4, None, 51.1)},
} | dict.fromkeys(data.SGD_TARGETS, {"maml": (69.2, 47.9, 12.0, 22.5, 50.3), "dast": (89.6, 61.6, 12.1, 23.2, 59.5)})


def train_and_test(run: Run, sources: Sequence[Domain], target: Domain, settings: Settings) -> dict[str, Any]:
    student, teacher, stage = meta_train(run, sources, settings)
    stages = {"meta_train": stage} | ({"rehearse": rehearse(run, student, sources)} if settings.rehearse else {})
    draws = settings.runs if settings.shots < len(target.dialogs) else 1  # all the dialogs can be drawn in one way only
    outcomes = [adapt_and_test(run, number, student, teacher, [*sources, target]) for number in range(draws)]
    first, runs = outcomes[0], [outcome["scores"] for outcome in outcomes]
    common.write_json(run.folder / "predictions.json", first["predictions"])
    model = {"script": "dast.py", "config": run.config, "words": first["words"], "weights": first["student"]}
    run.save("model", model | {"rows": target.database.rows, "domain": target.saved(), "habits": first.get("habits")})
    means = {name: statistics.fmean(scores[name] for scores in runs) for name in runs[0]}
    return run.finish(
        speed={name: common.speed(stage) for name, stage in stages.items()}
        | {name: common.speed(*(outcome[name] for outcome in outcomes)) for name in ("adapt", "decode")},
        scores={settings.method: means | {"runs": runs}, **first["controls"]} if means else {},
        stages=stages,
        weights=first["weights"][:5],
    )


def shade(token: str, weight: float) -> str:
    """Figure 3: the greater the weight, the darker the blue."""
    if not sys.stdout.isatty():
        return f"{token}({weight:.1f})"
    light = round(255 - 200 * min(weight / 3, 1))
    return f"\033[38;5;16;48;2;{light};{light};255m{token}\033[0m"


def report(results: dict[str, Any]) -> None:
    config, scores = results["config"], results["scores"]
    if not scores:
        print(f"All {config['shots']} dialogs were shots, so none is left for a test. The model is ready for --chat.")
        return common.print_caveats(results, data.stand_ins(results["data"]))
    method, columns = config["method"], list(scores["gold"])
    rows = [[system, *(f"{row[name]:.1f}" for name in columns)] for system, row in scores.items()]
    if len(runs := scores[method]["runs"]) > 1:
        rows.insert(
            1, ["  s.d. over runs", *(f"{statistics.stdev(run[name] for run in runs):.1f}" for name in columns)]
        )
    for system, figures in PAPER.get(config["target"], {}).items():
        label = f"paper's {system}" + " (mean of its targets)" * (config["target"] in data.SGD)
        rows.append([label, *(str(dict(zip(PAPER_COLUMNS, figures)).get(name) or "") for name in columns)])
    order = f"order {config['order']}, " * (method != "transfer")
    print(f"{config['target']}: {len(runs)} runs of {config['shots']} shots, each tested on all other dialogs")
    print(f"{order}seed {config['seed']}, {results['seconds']:.0f} s on {results['device']}\n")
    print(common.table(["", *columns], rows), end="\n\n")
    if method == "dast":
        print("The teacher's weights on some of the shots (1 is uniform):")
        print(*("  " + " ".join(shade(*pair) for pair in reply) for reply in results["weights"]), "", sep="\n")
    common.print_caveats(results, data.stand_ins(results["data"]))


class Bot:
    """A finished run's first adapted student, to talk to: `Bot("runs/dast-hotel").reply("A cheap hotel?")`."""

    def __init__(self, run: str | Path, db: str | Path | None = None) -> None:
        model = common.load_model(run, "dast.py")
        self.student = Student(Vocabulary(model["words"]), Settings(**model["config"])).eval()
        self.student.load_state_dict(model["weights"])
        database = data.Database(data.read_csv(Path(db)) if db else model["rows"])
        self.domain = Domain(dialogs=[], database=database, files={}, **model["domain"])
        if missing := [column for column in self.domain.searchable if column not in database.columns]:
            raise InputError(f"{db}: the run searches by columns that this file lacks: {', '.join(missing)}")
        self.ground = plus.Grounder(self.domain, model["habits"]) if self.student.settings.ground else None
        self.reset()

    def reset(self) -> None:
        """Start a new dialog."""
        self.dialog, self.belief, self.act = Dialog("chat", self.domain.name, []), Tokens(), Tokens()
        self.matches, self.row = set[int](), -1  # the rows that fit the belief, and the one being talked about

    def reply(self, text: str) -> str:
        domain, turns = self.domain, self.dialog.turns
        turn = data.Turn(domain.tokenise(text), [])
        data.check_limits([*turns, turn], f"turn {len(turns) + 1}")
        turns.append(turn)
        example = make_example(self.belief, context(self.dialog, len(turns) - 1), self.student.vocabulary)
        with torch.random.fork_rng(devices=[]):  # --candidates samples, and the same words should get the same reply
            torch.default_generator.manual_seed(0)
            self.belief, self.act, turn.reply = self.student.respond([example], domain, self.ground)[0]
        if len(turn.reply) == self.student.settings.max_span:  # cut off: keep its whole sentences
            turn.reply = turn.reply[: max((i for i, word in enumerate(turn.reply, 1) if word in ".?!"), default=0)]
        state = domain.state_of(self.belief)
        self.matches = domain.find(state)
        self.row = self.row if self.row in self.matches else min(self.matches, default=-1)
        # Without a row, a reply may repeat what the user asked for, but it cannot offer anything.
        values = {slot: value for slot, value in state.items() if slot not in domain.offers}
        if self.matches:
            values |= dict.fromkeys(["choice", "count"], str(len(self.matches))) | domain.database.rows[self.row]
        apology = "Sorry, I do not know that." if self.matches else "Sorry, I found nothing that fits."
        return data.lexicalise(turn.reply, values) or apology

    def explain(self) -> str:
        """The last turn's belief, matches, act and delexicalised reply."""
        if not self.dialog.turns:
            return ""
        matches = f"{len(self.matches)}" + (f", now {self.domain.database.rows[self.row]}" if self.matches else "")
        spans = {"belief": self.belief, "matches": [matches], "act": self.act, "reply": self.dialog.turns[-1].reply}
        return "\n".join(f"  {name:8}{' '.join(span)}" for name, span in spans.items())


def read_settings(argv: Sequence[str] | None) -> Settings:
    given = common.parse_flags(Settings, __doc__, argv)
    target = given["target"] = data.domain_name(given.get("target", Settings.target))
    if "sources" in given:
        given["sources"] = tuple(map(data.domain_name, given["sources"]))
    recipe = "paper" if target in (*data.MULTIWOZ, *data.SGD, "demo") else "plus"
    preset = PRESETS.get(target, {})
    if given.get("recipe", recipe) == "plus":
        preset = preset | PLUS | PLUS_SAVINGS
    defaults = Settings(target=target, sources=tuple(data.default_sources(target)), recipe=recipe, **preset)
    settings = replace(defaults, **given)
    if settings.hidden % settings.heads:
        raise InputError(f"--hidden {settings.hidden} must be a multiple of --heads {settings.heads}")
    return replace(settings, out=settings.out or common.default_folder(f"dast-{Path(target).name}", settings, defaults))


def main(argv: Sequence[str] | None = None) -> None:
    with data.plain_errors(common.RunError):
        if common.chat(Bot, argv):
            return
        settings = read_settings(argv)
        *sources, target = domains = data.load_domains([*settings.sources, settings.target])
        if len({domain.name for domain in domains}) < len(domains):
            raise InputError("the sources and the target must be different domains, with different names")
        if small := [source.name for source in sources if len(source.dialogs) < 2]:
            raise InputError(f"the source {small[0]} needs at least two dialogs: one to train on and one for dev")
        if settings.shots > len(target.dialogs):
            raise InputError(f"--shots is {settings.shots}, but {settings.target} has {len(target.dialogs)} dialogs")
        files = data.files_of(domains)
        data.check_vectors(settings.vectors, settings.embedding, files)
        run = Run(settings, files)
        report(run.results() or train_and_test(run, sources, target, settings))


if __name__ == "__main__":
    main()

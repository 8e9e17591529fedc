"""The ideas of `--recipe plus`, which neither paper has. Each is one setting; docs/results.md says what it is worth.

    ttos.py   --columns  hints       --mentions  mentions    --focus       hints, in_focus
    dast.py   --ground   Grounder    --replay    replayed    --candidates, --answer  consensus

Elsewhere: --average is common.Average, --swaps is data.swap_values, and --rehearse is dast.rehearse.
"""

# Shapes are those of ttos.py: B turns, N KB lines, T words of a sequence, W word ids.

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

import data
import metrics
from common import PAD
from data import Dialog, Domain, State, Tokens, Turn

# ------------------------------------------------------------------------------------------------------------ TTOS


def by_word(words: Tensor, marks: Tensor, width: int, reduce: str = "amax") -> Tensor:
    """Word ids (B, S), each with a mark (B, S) -> a table (B, W) of every word's greatest mark, or 0."""
    table = marks.new_zeros(len(words), width)
    return table.scatter_reduce(1, words, marks * (words != PAD), reduce, include_self=False)


def columns_of(kb: Tensor) -> Tensor:
    """(B, N) the word before each line's value: "phone" for a phone number."""
    return kb[..., -2:][..., 0]


def rows_of(kb: Tensor) -> Tensor:
    """(B, N) the name of each line's row, which is its first word. Rows of one name count as one.

    But in In-Car's form, a row opens with a line that ends in the name, which the next line then begins with.
    """
    first, columns = kb.gather(2, (kb != PAD).long().argmax(2, keepdim=True)).squeeze(2), columns_of(kb)
    opens = (columns == columns[:, :1]) & (kb[..., -1] == F.pad(first[:, 1:], (0, 1)))
    return torch.where(opens, kb[..., -1], first)


def mentions(kb: Tensor, context: Tensor, width: int) -> Tensor:
    """--mentions (B, N, 3): has the dialog said the line's value? How many of its other words? Most of this row?"""
    said = by_word(context, torch.ones_like(context), width).gather(1, kb.flatten(1)).view_as(kb)  # (B, N, words)
    rows = rows_of(kb)
    of_row = by_word(rows, said[..., -1], width, "sum").gather(1, rows)  # (B, N)
    best = (of_row == of_row.amax(1, keepdim=True)) & (of_row > 0)
    return torch.stack([said[..., -1], said[..., :-1].sum(2), best], -1)


class Hints(NamedTuple):
    columns: Tensor  # (B, W) the column of each word that is a value of the KB
    owners: Tensor  # (B, W) the one row that a word points to, as a name or a phone number does
    rows: Tensor  # (B, N) each line's row


def hints(kb: Tensor, width: int) -> Hints:
    """For --columns and --focus. A word that has no column, or no single row, gets <pad>."""
    rows, values = rows_of(kb), kb[..., -1]
    words, their_rows = torch.cat([rows, values], 1), rows.repeat(1, 2)
    most, least = by_word(words, their_rows, width), by_word(words, their_rows, width, "amin")
    return Hints(by_word(values, columns_of(kb), width), most * (most == least), rows)


def in_focus(words: Tensor, hints: Hints, before: Tensor | None = None) -> Tensor:
    """(B, T) up to each of the `words` (B, T), the row that was pointed to last. Until then, `before` (B, 1)."""
    rows = hints.owners.gather(1, words)
    rows = torch.cat([torch.zeros_like(rows[:, :1]) if before is None else before, rows], 1)
    latest = ((rows != PAD) * torch.arange(rows.shape[1], device=rows.device)).cummax(1).values
    return rows.gather(1, latest)[:, 1:]


# ------------------------------------------------------------------------------------------------------------ DAST


class Grounder:
    """--ground: hold a decoded belief to what was said and to the database, which needs no training to be right.

    `habits` are what the shots show of users: see `habits_of`.
    """

    def __init__(self, domain: Domain, habits: dict[str, Tokens]) -> None:
        self.domain, self.plain = domain, set(habits["plain"])
        names = {name for slot in domain.offers for name in domain.database.index.get(slot, ())}
        self.implied = {*habits["implied"], *data.YES_NO, data.DONTCARE} - names  # a name has to be said
        self.columns: dict[str, Tokens] = {}  # value -> the columns that hold it. A number or a yes could mean anything
        for slot in (slot for slot in domain.searchable if slot in habits["slots"]):
            for value in domain.database.index[slot]:
                if re.search(r"[^\W\d]", value) and value not in (*data.YES_NO, data.DONTCARE):
                    self.columns.setdefault(value, []).append(slot)
        self.phrases = data.Phrases({value: value for value in self.columns})

    def __call__(self, belief: Tokens, last_belief: Tokens, context: Tokens) -> Tokens:
        domain, last = self.domain, self.domain.state_of(last_belief)
        heard = {
            slot: value
            for slot, value in domain.state_of(belief).items()
            if is_said(value, context) or value in self.implied
            if slot not in domain.searchable or slot in self.columns.get(value, [slot])  # and is not another column's
        }
        user = self.phrases.replace(users_part(context))
        found = [value for value in user if len(self.columns.get(value, ())) == 1 and value not in self.plain]
        # In "coffee, not tea", the decoder chooses.
        heard |= {self.columns[value][0]: value for value in found if heard.get(self.columns[value][0]) not in found}
        state = last | heard
        for name in domain.offers[:1]:  # an entity named earlier gives way to a request that it does not fit
            if name in last and state != last and state[name] == last[name] and not domain.find(state, strict=True):
                del state[name]
        return data.belief_span(domain.name, state)


def users_part(context: Tokens) -> Tokens:
    return context[context.index("<user>") + 1 :]


def is_said(value: str, words: Tokens) -> bool:
    """A long value may take an ending: "moderately" says "moderate", but "20:15" does not say "2"."""
    return f" {value}{' ' * (len(value) < 4)}" in f" {' '.join(words)} "


def habits_of(shots: Sequence[Dialog]) -> dict[str, Tokens]:
    """The `slots` that users fill. `plain` words, which they say without asking for them, as "good" in "good morning".
    `implied` values, which they ask for without saying them, as "budget" by "cheap"."""
    slots, votes, implied = set[str](), Counter[str](), set[str]()
    for dialog in shots:
        for last, turn in zip([State(), *(turn.state for turn in dialog.turns)], dialog.turns):
            asked = " ".join(turn.state.values()).split()
            votes.update({word: 1 if word in asked else -1 for word in turn.user})
            implied |= {value for _, value in turn.state.items() - last.items() if not is_said(value, turn.user)}
            slots |= turn.state.keys()
    plain = [word for word, vote in votes.items() if vote < -1]  # one slip of a label must not switch a value off
    return {"slots": sorted(slots), "plain": sorted(plain), "implied": sorted(implied)}


def replayed(
    sources: Sequence[Domain], target: Domain, shots: Sequence[Dialog], count: int
) -> list[tuple[Domain, Dialog, int]]:
    """--replay: the `count` source turns most like the shots', of those whose placeholders the target has too.

    Each comes as (source, dialog, turn number).
    """

    def slots(turn: Turn) -> set[str]:
        return set(data.placeholders(" ".join(turn.reply)))

    turns = [turn for dialog in shots for turn in dialog.turns]
    own = set(target.database.columns).union(*map(slots, turns))
    pool = [(s, d, t) for s in sources for d in s.dialogs for t, turn in enumerate(d.turns) if slots(turn) <= own]
    return [pool[i] for i in nearest([d.turns[t] for _, d, t in pool], turns, count)] if pool else []


def nearest(turns: Sequence[Turn], wanted: Sequence[Turn], count: int) -> list[int]:
    """Which `count` of the `turns` are most like the `wanted` ones, by the cosine of their TF-IDF vectors?

    The wanted turns choose in rotation, so a booking is chosen about as often as they have one.
    """

    def terms(turn: Turn) -> list[tuple[str, ...]]:
        """The user's words, the reply's words, and the acts without their domain."""
        words = [("user", word) for word in turn.user] + [("reply", word) for word in turn.reply]
        return sorted({*words, *(("act", act, slot) for _, act, slot in turn.acts)})

    bags, choosers = [*map(terms, turns)], [*map(terms, wanted[:count])]  # later ones would never get to choose
    idf = {term: math.log(len(bags) / n) for term, n in Counter(term for bag in bags for term in bag).items()}
    ids = {term: i for i, term in enumerate(idf)}
    has = torch.zeros(len(ids), len(choosers))  # (terms, choosers)
    for j, bag in enumerate(choosers):
        has[[ids[term] for term in bag if term in ids], j] = 1
    rows, sizes = torch.tensor([ids[term] for bag in bags for term in bag]).long(), torch.tensor([*map(len, bags)])

    def sum_over_terms(table: Tensor) -> Tensor:
        """(terms, columns) -> (turns, columns)."""
        return F.embedding_bag(rows, table, sizes.cumsum(0) - sizes, mode="sum")

    squares = torch.tensor([*idf.values()]).square().unsqueeze(1)  # (terms, 1)
    # (turns, choosers). A chooser's own norm is left out, since it does not change its ranking.
    cosines = sum_over_terms(has * squares) / (sum_over_terms(squares) + 1e-6).sqrt()
    ranks = cosines.topk(min(count, len(bags)), 0).indices  # everyone's first choice, then everyone's second, ...
    return list(dict.fromkeys(ranks.flatten().tolist()))[:count]


def known_slots(state: State, domain: Domain) -> set[str]:
    """The slots whose value the user knows, having chosen it. "Any area" and "after ten" leave it open."""
    bounds = {slot for slot, rule in domain.searchable.items() if rule in ("no earlier", "no later")}
    return {slot for slot, value in state.items() if value != data.DONTCARE} - bounds


def consensus(replies: Sequence[Tokens], known: Collection[str] = (), asked: Collection[str] = ()) -> int:
    """--candidates: which sampled reply is the best bet, if the samples stand for what the right reply might be?

    Its words earn their BLEU against the samples' mean counts (DeNero et al., 2009). Each fact, a slot that is not
    `known`, earns the percentage of samples that give it. Every placeholder costs one vote, so its own is no gain.

    --answer passes the user's words as `asked`. A fact that they name, such as "phone", then has all the votes.
    """
    K, length = len(replies), metrics.mean([*map(len, replies)])
    grams = [[metrics.ngrams(reply, n) for n in (1, 2, 3, 4)] for reply in replies]
    all_grams = Counter(gram for orders in grams for counts in orders for gram in counts.elements())
    slots = [data.placeholders(" ".join(reply)) for reply in replies]
    votes = Counter(slot for some in slots for slot in set(some) if slot not in known)
    votes.update({slot: K - n for slot, n in votes.items() if slot in asked})

    def worth(k: int) -> float:
        matches = [sum(min(count, all_grams[gram] / K) for gram, count in counts.items()) for counts in grams[k]]
        bleu = metrics.bleu_of_counts([*matches, *(counts.total() for counts in grams[k]), length], smoothing=1)
        return bleu + 100 * (sum(votes[slot] for slot in set(slots[k])) - len(slots[k])) / K

    return max(range(K), key=worth)

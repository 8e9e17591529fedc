"""Score text: BLEU, entity F1, Inform and Success, Slot F1, Act F1.

    python metrics.py --dataset camrest|incar|multiwoz|sgd|DIR PREDICTIONS

Every score is a percentage. docs/metrics.md defines each, and says which one the papers' tables hold.
"""

from __future__ import annotations

import argparse
import json
import math
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import data
from data import Dialog, InputError, Tokens, Turn

Scores = dict[str, float]
Counts = tuple[int, int, int]  # true positives, false positives, false negatives


def mean(values: Sequence[float]) -> float:
    return sum(values) / len(values) if values else 0.0


# ------------------------------------------------------------------------------------------------------------ BLEU


def ngrams(tokens: Tokens, n: int) -> Counter[tuple[str, ...]]:
    return Counter(zip(*(tokens[i:] for i in range(n))))


def bleu(replies: Sequence[Tokens], references: Sequence[Tokens], smoothing: int = 0) -> float:
    """Corpus BLEU-4 (Papineni et al., 2002), with one reference a reply."""
    log_precision = 0.0
    for n in (1, 2, 3, 4):
        matches = total = smoothing if n > 1 else 0
        for reply, reference in zip(replies, references, strict=True):
            matches += (ngrams(reply, n) & ngrams(reference, n)).total()  # & clips each count to the reference's
            total += max(len(reply) - n + 1, 0)
        if not matches:
            return 0.0
        log_precision += math.log(matches / total) / 4
    log_brevity = min(0.0, 1 - sum(map(len, references)) / sum(map(len, replies)))
    return 100 * math.exp(log_precision + log_brevity)


def sentence_bleu(reply: Tokens, reference: Tokens) -> float:
    """T_DP's reward. Adding one to the 2- to 4-gram counts lets a short reply score; no shared word still scores 0."""
    return bleu([reply], [reference], smoothing=1)


# ------------------------------------------------------------------------------------------------------- entity F1


def f1(counts: Iterable[Counts]) -> float:
    """F1 of the summed counts: the micro average."""
    tp, fp, fn = map(sum, zip((0, 0, 0), *counts))
    return 200 * tp / (2 * tp + fp + fn) if tp else 0.0


def overlap(predicted: set, gold: set) -> Counts:
    return len(predicted & gold), len(predicted - gold), len(gold - predicted)


def entity_counts(reply: Tokens, turn: Turn, entities: Collection[str]) -> Counts:
    """Whole entities. A token counts as one if it is gold, in the entity list, or a value of the turn's KB."""
    known = {*turn.entities, *(line[-1] for line in turn.kb)}
    return overlap({token for token in reply if token in known or token in entities}, set(turn.entities))


def word_counts(reply: Tokens, turn: Turn, entities: Collection[str]) -> Counts:
    """The TTOS authors' rule: entities are split into words, so a half-right name earns half its credit."""
    words = set(" ".join(reply).replace("_", " ").split())
    gold = " ".join(dict.fromkeys(turn.entities)).replace("_", " ").split()
    hits = sum(word in words for word in gold)
    return hits, sum(word in entities and word not in gold for word in words), len(gold) - hits


def sentence_f1(reply: Tokens, turn: Turn, entities: Collection[str]) -> float:
    """T_KB's reward. Where the gold reply names no entity, naming none earns full marks."""
    counts = entity_counts(reply, turn, entities)
    return f1([counts]) if any(counts) else 100.0


def entity_f1(pairs: Iterable[tuple[Tokens, Turn]], entities: Collection[str]) -> Scores:
    """The three entity F1s of (reply, turn) pairs. Only turns with a gold entity count."""
    pairs = [(reply, turn) for reply, turn in pairs if turn.entities]
    whole = [entity_counts(reply, turn, entities) for reply, turn in pairs]
    return {
        "f1_word": mean([f1([word_counts(reply, turn, entities)]) for reply, turn in pairs]),
        "f1_micro": f1(whole),
        "f1_macro": mean([f1([counts]) for counts in whole]),
    }


def score_replies(replies: Sequence[Tokens], dialogs: Sequence[Dialog], entities: Collection[str]) -> Scores:
    """TTOS's scores for one reply a turn; where dialogs name their domain, the F1s by domain too."""
    turns = [turn for dialog in dialogs for turn in dialog.turns]
    domains = [dialog.domain for dialog in dialogs for _ in dialog.turns]
    scores = {"bleu": bleu(replies, [turn.reply for turn in turns])} | entity_f1(zip(replies, turns), entities)
    for domain in sorted(set(domains) - {""}):
        pairs = [(reply, turn) for reply, turn, name in zip(replies, turns, domains) if name == domain]
        scores |= {f"{name}_{domain}": score for name, score in entity_f1(pairs, entities).items()}
    return scores


# @@DAST@@

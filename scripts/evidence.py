"""What the tables and figures need from a run folder, beside its results.json."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

import data
import metrics
from data import Corpus, Dialog, Domain, Tokens
from scripts import efficiency, probe, record
from support.checkpoints import load_file
from support.predictions import Predictions
from support.text import placeholders

LAST_TURN = 6  # Figure 2 pools this turn with the later ones, of which there are few
CASE_STUDY = {"south", "panasian"}  # the first turn of the dialog in TTOS's Table 3 has these words


def bleu_by_turn(replies: list[list[Tokens]], dialogs: Sequence[Dialog]) -> list[float]:
    turns: dict[int, list[tuple[Tokens, Tokens]]] = {}
    for some, dialog in zip(replies, dialogs):
        for t, (reply, turn) in enumerate(zip(some, dialog.turns), 1):
            turns.setdefault(min(t, LAST_TURN), []).append((reply, turn.reply))
    return [metrics.bleu(*zip(*pairs)) for pairs in turns.values()]


def fullness(triples: Iterable[tuple[Tokens, Tokens, Collection[str]]]) -> dict[str, float]:
    """From (reply, gold reply, values): the replies' words and values, as multiples of gold's."""
    ours: Counter[str] = Counter()
    gold: Counter[str] = Counter()
    for reply, gold_reply, values in triples:
        for counts, text in (ours, reply), (gold, gold_reply):
            counts["words"] += len(text)
            counts["values"] += sum(word in values for word in text)
    return {kind: ours[kind] / max(gold[kind], 1) for kind in ("words", "values")}


def behind_bleu(replies: Sequence[Tokens], gold: Sequence[Tokens]) -> dict[str, float]:
    """The replies' length as a multiple of gold's, and their mean reward from T_DP, times 100."""
    length = sum(map(len, replies)) / sum(map(len, gold))
    rewards = [metrics.sentence_bleu(*pair) for pair in zip(replies, gold, strict=True)]
    return {"length": length, "sentence_bleu": metrics.mean(rewards)}


def of_ttos(folder: Path, corpus: Corpus, systems: Iterable[str]) -> dict[str, Any]:
    test = corpus.splits["test"]
    saved = load_file(folder / "replies.pt")
    replies = {}  # a system -> each dialog's replies
    for system in systems:
        flat = iter(saved[system])
        replies[system] = [[next(flat) for _ in dialog.turns] for dialog in test]
    turns = [turn for dialog in test for turn in dialog.turns]
    gold = [turn.reply for turn in turns]
    evidence: dict[str, Any] = {
        "bleu_by_turn": {system: bleu_by_turn(some, test) for system, some in replies.items()},
        "behind_bleu": {system: behind_bleu(saved[system], gold) for system in replies},
        "fullness": fullness(
            (reply, turn.reply, metrics.named_entities(reply + turn.reply, turn, corpus.entities))
            for reply, turn in zip(saved["ttos"], turns)
        ),
    }
    for i in [i for i, dialog in enumerate(test) if set(dialog.turns[0].user) >= CASE_STUDY][:1]:
        evidence["case_study"] = [
            {"user": " ".join(turn.user), "gold": " ".join(turn.reply)}
            | {system: " ".join(some[i][t]) for system, some in replies.items()}
            for t, turn in enumerate(test[i].turns)
        ]
    return evidence


def weights_by_kind(replies: list[Any], typical: set[str]) -> dict[str, float]:
    """The mean weight of each kind of token in one draw's shots, where a reply's mean is 1."""
    kinds: dict[str, list[float]] = {}
    for word, weight in (pair for reply in replies for pair in reply):
        kind = "domain words" if word in typical else "others"
        kinds.setdefault("placeholders" if placeholders(word) else kind, []).append(weight)
    return {kind: metrics.mean(weights) for kind, weights in kinds.items()}


def with_gold_beliefs(predictions: Predictions, target: Domain) -> dict[str, float]:
    """Inform and Success of the same replies, had each turn's belief been right."""
    mended = {
        dialog.id: [
            {**said, "state": {target.name: turn.state}}
            for said, turn in zip(predictions[dialog.id], dialog.turns)
        ]
        for dialog in target.dialogs
        if dialog.id in predictions
    }
    scores = metrics.score_dialogs(mended, [target])
    return {name: scores[name] for name in ("inform", "success")}


def of_dast(folder: Path, sources: Sequence[Domain], target: Domain, runs: int) -> dict[str, Any]:
    typical = efficiency.domain_words(sources, target.dialogs)
    weights, gold_beliefs, triples = [], [], []
    for number in range(1, runs + 1):
        run = load_file(folder / f"run_{number}.pt")
        weights.append(weights_by_kind(run["weights"], typical))
        gold_beliefs.append(with_gold_beliefs(run["predictions"], target))
        for dialog in target.dialogs:
            for said, turn in zip(run["predictions"].get(dialog.id, []), dialog.turns):
                reply = said["response"].split()
                values = {word for word in reply + turn.reply if word.startswith("[value_")}
                triples.append((reply, turn.reply, values))
    return {"weights_by_kind": weights, "gold_beliefs": gold_beliefs, "fullness": fullness(triples)}


def gather(command: str, folder: Path, results: dict[str, Any]) -> dict[str, Any]:
    config = results["config"]
    if "target" in config:
        *sources, target = data.load_domains([*config["sources"], config["target"]])
        evidence = of_dast(folder, sources, target, config["runs"])
    else:
        is_main_run = command == record.ttos_job(config["dataset"], config["seed"])
        systems = results["scores"] if is_main_run else ["ttos"]
        evidence = of_ttos(folder, data.load_corpus(config["dataset"]), systems)
    if command in record.PROBED:
        evidence |= probe.probe(folder)
    if command in record.BY_PASSES:
        evidence["by_passes"] = efficiency.by_passes(folder)
    return evidence

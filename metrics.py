"""Score text: BLEU, entity F1, Inform and Success, Slot F1, Act F1.

    python metrics.py --dataset camrest|incar|multiwoz|sgd|demo|DIR PREDICTIONS

Every score is a percentage. docs/metrics.md defines each, and says which one the papers' tables hold.
"""

from __future__ import annotations

import argparse
import gc
import json
import math
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import data
from data import Dialog, Domain, InputError, State, Tokens, Turn

Scores = dict[str, float]
Counts = tuple[int, int, int]  # true positives, false positives, false negatives


def mean(values: Sequence[float]) -> float:
    return sum(values) / len(values) if values else 0.0


# ------------------------------------------------------------------------------------------------------------ BLEU


def ngrams(tokens: Tokens, n: int) -> Counter[tuple[str, ...]]:
    data.expect(tokens, list | tuple, "BLEU", "a list of tokens, such as text.split()")
    return Counter(zip(*(tokens[i:] for i in range(n))))


def bleu_counts(replies: Sequence[Tokens], references: Sequence[Tokens]) -> list[int]:
    """All that BLEU reads: the 1- to 4-grams that match, the replies' 1- to 4-grams, and the references' length."""
    matches, totals = [0] * 4, [0] * 4
    for reply, reference in zip(replies, references, strict=True):
        for n in (1, 2, 3, 4):
            matches[n - 1] += (ngrams(reply, n) & ngrams(reference, n)).total()  # & clips to the reference's count
            totals[n - 1] += max(len(reply) - n + 1, 0)
    return [*matches, *totals, sum(map(len, references))]


def bleu_of_counts(counts: Sequence[float], smoothing: int = 0) -> float:
    log_precision = 0.0
    for matches, total, extra in zip(counts[:4], counts[4:8], (0, smoothing, smoothing, smoothing)):
        if not matches + extra:
            return 0.0
        log_precision += math.log((matches + extra) / (total + extra)) / 4
    log_brevity = min(0.0, 1 - counts[8] / counts[4])
    return 100 * math.exp(log_precision + log_brevity)


def bleu(replies: Sequence[Tokens], references: Sequence[Tokens]) -> float:
    """Corpus BLEU-4 (Papineni et al., 2002), with one reference a reply."""
    return bleu_of_counts(bleu_counts(replies, references))


def sentence_bleu(reply: Tokens, reference: Tokens) -> float:
    """T_DP's reward. Adding one to the 2- to 4-gram counts lets a short reply score; no shared word still scores 0."""
    return bleu_of_counts(bleu_counts([reply], [reference]), smoothing=1)


# ------------------------------------------------------------------------------------------------------- entity F1


def f1(counts: Iterable[Counts]) -> float:
    """F1 of the summed counts: the micro average."""
    tp, fp, fn = map(sum, zip((0, 0, 0), *counts))
    return 200 * tp / (2 * tp + fp + fn) if tp else 0.0


def overlap(predicted: set, gold: set) -> Counts:
    return len(predicted & gold), len(predicted - gold), len(gold - predicted)


def set_f1(predicted: Iterable[Iterable[Any]], gold: Iterable[Iterable[Any]]) -> float:
    """Micro F1 between each turn's predicted and gold items. Slot F1 and Act F1 are this, over triples."""
    return f1(overlap(set(ours), set(theirs)) for ours, theirs in zip(predicted, gold, strict=True))


def named_entities(reply: Tokens, turn: Turn, entities: Collection[str]) -> set[str]:
    """A token is an entity if it is gold, in the entity list, or a value of the turn's KB."""
    known = {*turn.entities, *(line[-1] for line in turn.kb)}
    return {token for token in reply if token in known or token in entities}


def entity_counts(reply: Tokens, turn: Turn, entities: Collection[str]) -> Counts:
    """Whole entities, each counted once."""
    return overlap(named_entities(reply, turn, entities), set(turn.entities))


def word_counts(reply: Tokens, turn: Turn, entities: Collection[str]) -> Counts:
    """The TTOS authors' rule: entities are split into words, so a half-right name earns half its credit."""
    words = set(" ".join(reply).replace("_", " ").split())
    gold = " ".join(dict.fromkeys(turn.entities)).replace("_", " ").split()
    hits = sum(word in words for word in gold)
    return hits, sum(word in entities and word not in gold for word in words), len(gold) - hits


def sentence_f1(reply: Tokens, turn: Turn, entities: Collection[str]) -> float:
    """T_KB's reward. Where the gold reply names no entity, naming none earns full marks.

    Naming an entity again, more often than the gold reply does, is a false positive. Were it free, T_KB would learn to
    go round and round until it is cut off.
    """
    named = named_entities(reply, turn, entities)
    tp, fp, fn = overlap(named, set(turn.entities))
    fp += sum(max(0, reply.count(entity) - max(1, turn.reply.count(entity))) for entity in named)
    return f1([(tp, fp, fn)]) if tp + fp + fn else 100.0


def entity_f1(pairs: Iterable[tuple[Tokens, Turn]], entities: Collection[str]) -> Scores:
    """The three entity F1s of (reply, turn) pairs. Only turns with a gold entity count."""
    pairs = [(reply, turn) for reply, turn in pairs if turn.entities]
    whole = [entity_counts(reply, turn, entities) for reply, turn in pairs]
    return {
        "f1_word": mean([f1([word_counts(reply, turn, entities)]) for reply, turn in pairs]),
        "f1_micro": f1(whole),
        "f1_macro": mean([f1([counts]) for counts in whole]),
    }


def entity_f1_of_lists(replies: Sequence[Tokens], gold: Sequence[Tokens], entities: Collection[str]) -> Scores:
    """`entity_f1` from plain lists: each reply's tokens, and each reply's gold entities."""
    for tokens in *replies, *gold:
        data.expect(tokens, list | tuple | set, "entity F1", "a list of tokens, such as text.split()")
    return entity_f1(zip(replies, (Turn([], [], entities=some) for some in gold), strict=True), entities)


def score_replies(replies: Sequence[Tokens], dialogs: Sequence[Dialog], entities: Collection[str]) -> Scores:
    """TTOS's scores for one reply a turn; where dialogs name their domain, the F1s by domain too."""
    turns = [turn for dialog in dialogs for turn in dialog.turns]
    domains = [dialog.domain for dialog in dialogs for _ in dialog.turns]
    scores = {"bleu": bleu(replies, [turn.reply for turn in turns])} | entity_f1(zip(replies, turns), entities)
    for domain in sorted(set(domains) - {""}):
        pairs = [(reply, turn) for reply, turn, name in zip(replies, turns, domains) if name == domain]
        scores |= {f"{name}_{domain}": score for name, score in entity_f1(pairs, entities).items()}
    return scores


# ---------------------------------------------------------------------------------------------- Inform and Success

# One turn of a DAST system: {"response": text, "state": {domain: {slot: value}}, "acts": [[domain, act, slot]]}.
Prediction = dict[str, Any]


def active_turns(states: Sequence[dict[str, State]], domain: str, at_start: bool) -> list[bool]:
    """The standard scorer counts a turn only while its guess of the active domain, from the states, is the goal's."""
    active, previous, changed_before, counts = domain if at_start else None, dict[str, State](), list[str](), []
    for state in states:
        changed = [name for name, slots in state.items() if slots.items() - previous.get(name, {}).items()]
        if changed and active not in changed:
            active = max(changed, key=lambda name: len(state[name]))
        elif not changed and len(changed_before) > 1:
            active = next((name for name in changed_before if name in state and name != active), active)
        previous, changed_before = state, changed
        counts.append(active == domain)
    return counts


def inform_success(
    predictions: Sequence[Prediction], dialog: Dialog, domain: Domain, strict: bool
) -> tuple[bool, bool]:
    """Was a fitting entity offered (Inform), and was every request answered too (Success)?

    By the paper's rule an offer fits if it overlaps the goal's entities; by the strict rule, if it lies within them.
    """
    goal, states = dialog.goal, [prediction["state"] for prediction in predictions]
    if strict and not goal.search:
        guesses = active_turns(states, domain.name, at_start=not goal.constraints)
        given = [prediction.get("active_domains") for prediction in predictions]
        counts = [guess if names is None else domain.name in names for guess, names in zip(guesses, given)]
    else:
        counts = [not turn.small_talk for turn in dialog.turns]
    first, slots = goal.search or (0, domain.searchable)
    offers, provided = list[set](), set[str]()
    for t, (prediction, turn) in enumerate(zip(predictions, dialog.turns, strict=True)):
        mentioned = set(data.placeholders(prediction["response"])) if counts[t] else set()
        provided |= mentioned if turn.booked else mentioned - {"reference"}
        if t >= first and mentioned & set(domain.offers):
            state = {slot: value for slot, value in states[t].get(domain.name, {}).items() if slot in slots}
            offers.append(domain.entities(state, strict) if domain.name in states[t] else set())
    if not goal.search:  # MultiWOZ judges one offer; Schema-Guided takes any from the goal's search on
        standing: set = set()
        for offer in offers:  # the strict rule lets an offer be narrowed; the paper's keeps the broader one
            if (not standing or not standing <= offer) if strict else not offer <= standing:
                standing = offer
        offers = [standing]
    wanted = domain.entities(goal.constraints, strict)
    fits = any(offer and (offer <= wanted if strict else offer & wanted) for offer in offers)
    inform = fits or goal.offer == "none" or (goal.offer == "optional" and not any(offers))
    return inform, inform and provided >= set(goal.requests)


def triples(state: dict[str, State]) -> set[tuple[str, str, str]]:
    return {(domain, slot, value) for domain, slots in state.items() for slot, value in slots.items()}


def score_dialogs(predictions: Mapping[str, Sequence[Prediction]], domains: Iterable[Domain]) -> Scores:
    """DAST's scores over the dialogs that `predictions` names. Act F1 needs every turn's "acts"."""
    cases = [(predictions[d.id], d, domain) for domain in domains for d in domain.dialogs if d.id in predictions]
    if unknown := predictions.keys() - {dialog.id for _, dialog, _ in cases}:
        raise InputError(f"no dialog has the id {min(unknown)}")
    said = [prediction for some, _, _ in cases for prediction in some]
    turns = [turn for _, dialog, _ in cases for turn in dialog.turns]
    states = [{dialog.domain: turn.state} for _, dialog, _ in cases for turn in dialog.turns]
    scores = Scores()
    for suffix, strict in ("", False), ("_strict", True):
        informs, successes = zip(*(inform_success(*case, strict) for case in cases))
        scores |= {f"inform{suffix}": 100 * mean(informs), f"success{suffix}": 100 * mean(successes)}
    scores["bleu"] = bleu([p["response"].split() for p in said], [turn.reply for turn in turns])
    scores["slot_f1"] = set_f1((triples(p["state"]) for p in said), map(triples, states))
    if all("acts" in p for p in said):
        scores["act_f1"] = set_f1((map(tuple, p["acts"]) for p in said), (turn.acts for turn in turns))
    return scores


def controls(dialogs: Sequence[Dialog], domain: Domain) -> dict[str, dict[str, list[Prediction]]]:
    """Three systems that show what the scores are worth: the gold turns, silence, and every placeholder at once."""
    slots = sorted({*domain.offers, *(slot for dialog in dialogs for slot in dialog.goal.requests)})
    anything = {domain.name: {next(iter(domain.searchable), "name"): data.DONTCARE}}  # matches the whole database
    stuffed = {"response": " ".join(map(data.placeholder, slots)), "state": anything, "acts": []}

    def gold(turn: Turn) -> Prediction:
        return {"response": " ".join(turn.reply), "state": {domain.name: turn.state}, "acts": turn.acts}

    return {
        "gold": {dialog.id: [gold(turn) for turn in dialog.turns] for dialog in dialogs},
        "empty": {dialog.id: [{"response": "", "state": {}, "acts": []}] * len(dialog.turns) for dialog in dialogs},
        "stuffed": {dialog.id: [stuffed] * len(dialog.turns) for dialog in dialogs},
    }


# ------------------------------------------------------------------------------------------------ the command line


def score_replies_file(dataset: str, path: Path) -> tuple[Scores, data.Files]:
    """One reply a line, in test order. An empty line is an empty reply."""
    corpus, lines = data.load_corpus(dataset, splits=["test"]), data.read_text(path).lower().split("\n")
    test = corpus.splits["test"]
    expected = sum(len(dialog.turns) for dialog in test)
    if not lines[-1]:  # what follows the last newline is no line
        lines.pop()
    while len(lines) > expected and not lines[-1].strip():
        lines.pop()
    if len(lines) != expected:
        raise InputError(f"{path}: {len(lines)} replies, but the test set of {dataset} has {expected} turns")
    return score_replies([line.split() for line in lines], test, corpus.entities), corpus.files


def respell(turn: dict[str, Any], domain: Domain) -> Prediction:
    """A prediction from a file, in the corpus's spelling. It needs its state: the gold one never stands in."""
    response, token = turn["response"].lower(), data.as_name
    prediction: Prediction = {
        "response": data.multiwoz_placeholders(response) if domain.multiwoz else response,
        "state": {token(name): domain.respell(state) for name, state in turn["state"].items()},
    }
    if "acts" in turn:
        prediction["acts"] = [(token(name), token(act), token(slot)) for name, act, slot in turn["acts"]]
    if "active_domains" in turn:
        prediction["active_domains"] = [token(name) for name in turn["active_domains"]]
    return prediction


def read_predictions(dataset: str, path: Path) -> tuple[dict[str, list[Prediction]], list[Domain]]:
    """{dialog id: [one Prediction a turn]}, checked and in the corpus's spelling, and the domains that it concerns."""
    shape = '{"dialog id": [{"response": "...", "state": {"domain": {"slot": "value"}}}, ...], ...}'
    raw = data.expect(data.read_json(path) or None, dict, str(path), shape)
    ids = {data.dialog_id(name) for name in raw}
    domains = data.domains_holding(dataset, ids)
    known = {dialog.id: (dialog, domain) for domain in domains for dialog in domain.dialogs}
    mixed, predictions = ids & {name for domain in domains for name in domain.mixed}, dict[str, list[Prediction]]()
    for name, turns in raw.items():
        where = f"{path}: dialog {name}"
        if data.dialog_id(name) in mixed:
            continue
        if data.dialog_id(name) not in known:
            raise InputError(f"{where} is no single-domain dialog of {dataset}")
        dialog, domain = known[data.dialog_id(name)]
        if len(data.expect(turns, list, where, shape)) != len(dialog.turns):
            raise InputError(f"{where} has {len(dialog.turns)} system turns, but {len(turns)} predictions")
        try:
            predictions[dialog.id] = [respell(data.with_keys(turn, where, shape), domain) for turn in turns]
        except (KeyError, TypeError, AttributeError, ValueError):
            raise InputError(f"{where}: expected {shape}") from None
    named = {name for turns in predictions.values() for turn in turns for name in turn["state"]}
    if named and not named & {domain.name for domain in domains} and dataset not in ("multiwoz", "sgd"):
        raise InputError(f"{path}: its states are about {min(named)}, but this folder's domain is {domains[0].name}")
    if not predictions:
        raise InputError(f"{path}: every dialog is a multi-domain one, and only single-domain dialogs are scored")
    if mixed:
        print(f"Scoring {len(predictions)} single-domain dialogs; {len(mixed)} others are left out.", file=sys.stderr)
    return predictions, domains


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dataset", required=True, help="camrest, incar, multiwoz, sgd, demo, or a folder")
    parser.add_argument("predictions", type=Path, help="TTOS: text, one reply a line. DAST: a .json file")
    arguments = parser.parse_args(argv)
    dataset, path = arguments.dataset, arguments.predictions
    with data.plain_errors():
        if dataset in ("multiwoz", "sgd") or (dataset not in data.BENCHMARKS and path.suffix.lower() == ".json"):
            predictions, domains = read_predictions(dataset, path)
            scores, files = score_dialogs(predictions, domains), data.files_of(domains)
        else:
            scores, files = score_replies_file(dataset, path)
    if stand_ins := data.stand_ins(files):
        print(f"Not the published file: {', '.join(stand_ins)}.", file=sys.stderr)
    print(json.dumps(scores))


if __name__ == "__main__":
    gc.disable()  # reading a corpus makes a million objects and no garbage; looking for it takes a third of the time
    main()

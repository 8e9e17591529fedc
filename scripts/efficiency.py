"""Does the meta-teacher make adaptation faster? Test scores after 1, 2, 4, ... passes.

    python scripts/efficiency.py RUN

A finished DAST run adapts again on each of its draws, and stops early. A run of `--method maml`
also adapts with a fixed rule of weights, which needs no teacher. docs/results.md has the curves.
"""

import argparse
import json
import random
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import common
import dast
import data
import metrics
from data import Dialog, Domain
from scripts import probe
from support.checkpoints import load_file
from support.devices import pick_device
from support.dialogs import draw
from support.errors import InputError, plain_errors
from support.text import placeholders

PASSES = (1, 2, 4, 8, 16)  # a curve has one more point, where the run's own rule stops
SCORES = ("success", "slot_f1")
TEST_DIALOGS = 150  # each draw is scored on a sample of its test dialogs, to save time
TYPICAL = 5  # a domain word is this many times as frequent in the target as in the sources
STRESS = 3  # under the fixed rule, a domain word or placeholder counts this many times

Curves = dict[str, list[list[float]]]  # a score -> for each draw, its value at each point


def domain_words(sources: Sequence[Domain], dialogs: Iterable[Dialog]) -> set[str]:
    """The words that are typical of these dialogs' replies."""

    def counts(some: Iterable[Dialog]) -> Counter[str]:
        return Counter(word for dialog in some for turn in dialog.turns for word in turn.reply)

    there = counts(dialog for source in sources for dialog in source.dialogs)
    here = counts(dialogs)
    scale = there.total() / here.total()
    return {word for word, n in here.items() if n * scale >= TYPICAL * (there[word] + 1)}


class FixedRule(dast.MetaTeacher):
    """What the paper says that its teacher learns: stress domain words and placeholders."""

    def __init__(self, settings: dast.Settings, typical: set[str]) -> None:
        super().__init__(replace(settings, layers=0))
        self.typical = typical

    def forward(self, batch: dast.Batch, student: dast.Student) -> Tensor:
        ids = student.vocabulary.ids
        stressed = [i for word, i in ids.items() if word in self.typical or placeholders(word)]
        is_stressed = torch.isin(batch.reply, batch.reply.new_tensor(stressed))  # (B, T)
        weights = torch.where(is_stressed, STRESS, 1) * (batch.reply != common.PAD)
        return weights / weights.sum(1, keepdim=True)


def curves_of(folder: Path, fixed_rule: bool = False) -> Curves:
    M_source, teacher, sources = probe.meta_trained(folder)
    settings = M_source.settings
    if settings.recipe != "paper":
        raise InputError(f"{folder}: only a run of --recipe paper adapts in passes")
    (target,) = data.load_domains([settings.target])
    if settings.shots >= len(target.dialogs):
        raise InputError(f"{folder}: all its dialogs were shots, so it has no test")
    dast.together(M_source, teacher).to(pick_device(settings.device))

    def scores_after(passes: int, number: int) -> dict[str, float]:
        rng = common.seed_all(settings.seed, "adapt", number)  # as in dast.adapt_and_test
        shots, test = draw(target.dialogs, settings.shots, rng)
        sample = common.shuffled(test, random.Random(number))[:TEST_DIALOGS]
        if passes == settings.adapt_epochs and not fixed_rule:  # the run itself did this
            said = load_file(folder / f"run_{number + 1}.pt")["predictions"]
            return metrics.score_dialogs({d.id: said[d.id] for d in sample}, [target])
        M_source.settings = replace(settings, adapt_epochs=passes)
        known = target.known_from(shots, sources)
        rule = FixedRule(settings, domain_words(sources, shots)) if fixed_rule else teacher
        student = dast.adaptation(M_source, rule, known, shots, rng).after
        return metrics.score_dialogs(dast.predict(student, sample, known), [target])

    points = [*PASSES, settings.adapt_epochs]
    draws = [[scores_after(passes, n) for passes in points] for n in range(settings.runs)]
    return {name: [[point[name] for point in curve] for curve in draws] for name in SCORES}


def by_passes(folder: Path) -> dict[str, Curves]:
    """The run's curves, under the name of its method, and for MAML those of the fixed rule too."""
    own = curves_of(folder)
    method = load_file(folder / "results.json")["config"]["method"]
    if method == "maml":
        return {method: own, "fixed": curves_of(folder, fixed_rule=True)}
    return {method: own}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("run", type=Path, metavar="RUN", help="the folder of a finished run")
    with plain_errors():
        curves = by_passes(parser.parse_args(argv).run)
    print(json.dumps({"passes": [*PASSES, "default"], **curves}))


if __name__ == "__main__":
    main()

"""Does each claim hold, and is the gain as large as the paper's? docs/results.md has the method."""

import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from metrics import Gain
from scripts import record
from scripts.record import CORPORA, Results, dast_job, draws_of, ttos_job
from support import published


def t_quantile(probability: float, degrees: int) -> float:
    """Student's t, above its median. With t = sqrt(degrees) tan(a), a's density is cos(a)^(d-1)."""
    angles = np.linspace(0, math.pi / 2, 20_001)
    density = np.cos(angles) ** (degrees - 1)
    area = np.cumulative_sum(density[1:] + density[:-1], include_initial=True)
    angle = np.interp(2 * probability - 1, area / area[-1], angles)
    return math.sqrt(degrees) * math.tan(angle)


def standard_error(samples: Sequence[float]) -> float:
    return statistics.stdev(samples) / math.sqrt(len(samples))


def interval(samples: Sequence[float]) -> Gain:
    """The mean of two or more samples, with its 95% interval."""
    mean = statistics.fmean(samples)
    half = t_quantile(0.975, len(samples) - 1) * standard_error(samples)
    return Gain(mean, mean - half, mean + half)


def least_visible(samples: Sequence[float]) -> float:
    """About the least true gain whose interval would lie above zero in four audits of five."""
    degrees = len(samples) - 1
    return (t_quantile(0.975, degrees) + t_quantile(0.8, degrees)) * standard_error(samples)


def verdict(gain: Gain, claimed: float | None) -> str:
    """`claimed` is the gain that the paper reports, if it reports one."""
    rules_it_out = claimed is not None and gain.high < claimed
    if gain.low > 0:
        return "holds, but smaller" if rules_it_out else "holds"
    if gain.high < 0:
        return "reversed"
    return "not found" if rules_it_out else "cannot tell"


class Claim(NamedTuple):
    text: str
    score: str
    where: str
    unit: str  # what each of the gains is of: "seeds", "targets" or "draws"
    gains: list[float]
    claimed: float | None = None


# --------------------------------------------------------------------------------------------- TTOS

System = tuple[str, str]  # a network's name in the scores, and its run's flags
TTOS, STUDENT, CONTROL = ("ttos", ""), ("student", ""), ("ttos", record.CONTROL)
PLACEBO, AUTHORS_GAN = ("ttos", record.PLACEBO), ("ttos", record.AUTHORS_GAN)
TTOS_SCORES = {"BLEU": "bleu", "F1": "f1_word"}
TTOS_CLAIMS = [
    ("T_DP beats S#", ["BLEU"], ("teacher_dp", ""), STUDENT),
    ("T_KB beats S#", ["F1"], ("teacher_kb", ""), STUDENT),
    ("TTOS beats S#", ["BLEU", "F1"], TTOS, STUDENT),
    ("TTOS beats S# with the same extra steps", ["BLEU", "F1"], TTOS, CONTROL),
    ("TTOS beats placebo teachers", ["BLEU", "F1"], TTOS, PLACEBO),
    ("TTOS at the authors' rates beats S#", ["BLEU", "F1"], AUTHORS_GAN, STUDENT),
    ("The GAN beats KD", ["BLEU", "F1"], TTOS, ("ttos", record.KD)),
    ("T_DP is needed", ["BLEU", "F1"], TTOS, ("ttos", record.WITHOUT_DP)),
    ("T_KB is needed", ["BLEU", "F1"], TTOS, ("ttos", record.WITHOUT_KB)),
]
STANDS_FOR = {CONTROL: STUDENT, PLACEBO: STUDENT, AUTHORS_GAN: TTOS}  # the paper has no such runs


def published_score(dataset: str, system: System, score: str) -> float:
    name, flags = STANDS_FOR.get(system, system)
    row = record.TABLE_5[flags][dataset] if flags else published.TTOS[dataset][name]
    return dict(zip(TTOS_SCORES, row))[score]


def gains_by_seed(results: Results, dataset: str, score: str, *systems: System) -> list[float]:
    gains = []
    for seed in record.SEEDS[dataset]:
        runs = [(results.get(ttos_job(dataset, seed, flags)), name) for name, flags in systems]
        pair = [run["scores"][name][TTOS_SCORES[score]] for run, name in runs if run]
        if len(pair) == 2:
            gains.append(pair[0] - pair[1])
    return gains


def ttos_claims(results: Results) -> Iterator[Claim]:
    for dataset, where in CORPORA.items():
        for text, scores, *systems in TTOS_CLAIMS:
            for score in scores:
                first, second = (published_score(dataset, system, score) for system in systems)
                gains = gains_by_seed(results, dataset, score, *systems)
                yield Claim(text, score, where, "seeds", gains, first - second)


# --------------------------------------------------------------------------------------------- DAST

ByDraw = Callable[[str], list[float]]  # a target -> the gain in each of its draws, if it was run


def versus(results: Results, first: str, second: str) -> list[float]:
    """The gain in Success of one command over another, in each draw."""
    pairs = zip(draws_of(results, first), draws_of(results, second))
    return [ours["success"] - theirs["success"] for ours, theirs in pairs]


def curves_of(results: Results, target: str, name: str, score: str) -> list[list[float]]:
    """Each draw's score by passes, for a method or for the "fixed" rule on MAML's student."""
    run = results.get(dast_job(target, "maml" if name == "fixed" else name), {})
    curves = run.get("evidence", {}).get("by_passes")
    return curves[name][score] if curves else []


def head_start(results: Results, name: str) -> ByDraw:
    """The gain in Success over MAML, as a mean over the points before the default."""

    def by_draw(target: str) -> list[float]:
        pairs = zip(*(curves_of(results, target, each, "success") for each in (name, "maml")))
        return [statistics.fmean(ours[:-1]) - statistics.fmean(maml[:-1]) for ours, maml in pairs]

    return by_draw


def stress(results: Results, kind: str) -> ByDraw:
    """The teacher's mean weight on a kind of token, less that on ordinary words."""

    def by_draw(target: str) -> list[float]:
        evidence = results.get(dast_job(target, "dast"), {}).get("evidence", {})
        draws = evidence.get("weights_by_kind", [])
        return [draw[kind] - draw["others"] for draw in draws if kind in draw]

    return by_draw


def published_gain(targets: Sequence[str]) -> float:
    """DAST's Success less MAML's in the paper, on these targets."""
    rows = [published.DAST_MULTIWOZ.get(target, published.DAST_SGD) for target in targets]
    success = published.DAST_COLUMNS.index("success")
    return statistics.fmean(row["dast"][success] - row["maml"][success] for row in rows)  # type: ignore


def over_targets(text: str, score: str, by_draw: ByDraw, is_sized: bool) -> Iterator[Claim]:
    """A claim on each corpus. With `is_sized`, it is held against the paper's gain in Success."""
    for where, targets in record.TARGETS.items():
        run = [target for target in targets if by_draw(target)]
        gains = [statistics.fmean(by_draw(target)) for target in run]
        claimed = published_gain(run or targets) if is_sized else None
        yield Claim(text, score, where, "targets", gains, claimed)


def dast_claims(results: Results) -> Iterator[Claim]:
    def methods(first: str, second: str, flags: str = "") -> ByDraw:
        return lambda t: versus(results, dast_job(t, first, flags), dast_job(t, second))

    on_hotel = published_gain(["hotel"])
    yield from over_targets("DAST beats MAML", "Success", methods("dast", "maml"), True)
    seeds = [versus(results, *record.hotel_pair(seed)) for seed in record.HOTEL_SEEDS]
    gains = [statistics.fmean(draws) for draws in seeds if draws]
    yield Claim("DAST beats MAML", "Success", "hotel", "seeds", gains, on_hotel)
    authors = methods("dast", "maml", record.AUTHORS_WEIGHTS)
    yield from over_targets("DAST with the author's weights beats MAML", "Success", authors, True)
    yield from over_targets("MAML beats transfer", "Success", methods("maml", "transfer"), False)
    for text, score, by_draw, is_sized in [
        ("DAST adapts faster than MAML", "early Success", head_start(results, "dast"), True),
        ("A fixed rule adapts faster", "early Success", head_start(results, "fixed"), False),
        ("The teacher stresses domain words", "weight", stress(results, "domain words"), False),
        ("The teacher stresses placeholders", "weight", stress(results, "placeholders"), False),
    ]:
        yield from over_targets(text, score, by_draw, is_sized)
        yield Claim(text, score, "hotel", "draws", by_draw("hotel"), on_hotel if is_sized else None)


def plus_claims(results: Results) -> Iterator[Claim]:
    def plus(target: str) -> str:
        return dast_job(target, "dast", record.PLUS)

    text = "`plus` beats `paper`"
    for dataset, where in CORPORA.items():
        for score in TTOS_SCORES:
            gains = gains_by_seed(results, dataset, score, ("ttos", record.PLUS), TTOS)
            yield Claim(text, score, where, "seeds", gains)
    yield from over_targets(
        text, "Success", lambda t: versus(results, plus(t), dast_job(t, "dast")), False
    )
    for target in record.DEV_TARGETS:
        gains = versus(results, plus(target), record.dast_idea_job(target, "rehearse"))
        yield Claim("`--rehearse` adds to the rest", "Success", target, "draws", gains)
    for target in record.DEV_TARGETS:
        gains = versus(results, *record.mended_pair(target))
        text = "`plus` gains from `paper`'s inner rate and teacher"
        yield Claim(text, "Success", target, "draws", gains)


def judged(*claims: Claim) -> list[Claim]:
    """Those that have the two gains which an interval needs."""
    return [claim for claim in claims if len(claim.gains) >= 2]

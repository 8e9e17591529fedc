"""The tables of README.md and docs/results.md, made from the record. The papers' own figures are quoted here."""

from __future__ import annotations

import re
import statistics
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import dast
import data
import ttos
from scripts import record, verdicts
from scripts.record import CORPORA, METHODS, SEEDS, Results, dast_job, ttos_job

PAGES = record.ROOT / "README.md", record.ROOT / "docs" / "results.md"
Scores = dict[str, float]

OTHERS = {  # TTOS's Tables 1 and 2: other people's systems, as that paper gives them
    "camrest": {"Mem2Seq": (13.51, 33.57), "BossNet": (15.2, 43.1), "ECET": (18.5, 58.6), "GLMP": (16.7, 50.61)},
    "incar": {"Mem2Seq": (12.6, 33.4), "BossNet": (8.3, 35.9), "ECET": (14.1, 53.7), "GLMP": (14.79, 59.97)},
}
ABLATIONS = {  # TTOS's Table 5: a row's flags, and the paper's CamRest and In-Car figures
    "TTOS": ("", "20.45 / 61.5", "17.35 / 55.38"),
    "without T_DP": (record.WITHOUT_DP, "19.56 / 60.66", "17.02 / 54.69"),
    "without T_KB": (record.WITHOUT_KB, "19.98 / 59.88", "17.11 / 52.96"),
    "KD in place of the GAN": (record.KD, "19.79 / 60.1", "16.95 / 53.74"),
    "control: S# with the same extra steps": (record.CONTROL, "", ""),
    "the authors' weight and rate": (record.AUTHORS_GAN, "", ""),
}
MULTIWOZ_MEANS = {"maml": (54.1, 35.5, 7.6), "dast": (58.0, 40.3, 8.2)}  # DAST's Table 1
TABLE_4 = {  # DAST's: Inform / Success / BLEU of SOLOIST, MAML and DAST
    20: ("58.4 / 35.3 / 10.58", "62.09 / 38.36 / 9.96", "62.7 / 38.68 / 9.49"),
    100: ("69.3 / 52.3 / 11.8", "72.31 / 52.91 / 10.87", "74.52 / 54.45 / 11.08"),
    200: ("69.9 / 51.9 / 14.6", "74.78 / 57.71 / 11.29", "75.92 / 57.72 / 11.52"),
    400: ("74 / 60.1 / 15.24", "76.73 / 60.61 / 11.99", "77.95 / 60.87 / 11.97"),
}
TTOS_SCORES, DAST_SCORES, F1S = ("bleu", "f1_word"), dast.PAPER_COLUMNS[:3], dast.PAPER_COLUMNS[3:]


def cell(samples: Sequence[Scores], names: Sequence[str]) -> str:
    """Each score's mean, with its standard deviation where there are several samples."""
    columns = ([sample[name] for sample in samples] for name in names if samples)
    figures = (f"{statistics.fmean(c):.1f}" + (f" ± {statistics.stdev(c):.1f}" if c[1:] else "") for c in columns)
    return " / ".join(figures) or "not run"


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def quoted(figures: Iterable[float | None]) -> str:
    return " / ".join("–" if figure is None else f"{figure:g}" for figure in figures)


def judged(gain: verdicts.Gain | None, digits: int = 1) -> str:
    if gain is None:
        return "not run"
    mean, low, high = (f"{figure:+.{digits}f}" for figure in gain)
    return f"{gain.verdict()}: " + (f"{mean} ({low} to {high})" if any(gain) else "the same replies")


# ------------------------------------------------------------------------------------------------------------ TTOS


def runs_of(results: Results, dataset: str, flags: str = "") -> list[dict]:
    commands = (ttos_job(dataset, seed, flags) for seed in SEEDS[dataset])
    return [results[command] for command in commands if command in results]


def seeds_of(results: Results, dataset: str, system: str, flags: str = "") -> list[Scores]:
    return [run["scores"][system] for run in runs_of(results, dataset, flags)]


def ttos_table(dataset: str, more: Sequence[str], results: Results) -> str:
    rows = [[f"{name} (quoted)", quoted(paper), *[""] * (len(more) + 2)] for name, paper in OTHERS[dataset].items()]
    for system, paper in ttos.PAPER[dataset].items():
        seeds = seeds_of(results, dataset, system)
        ours = [cell(seeds, TTOS_SCORES), *(cell(seeds, [name]) for name in more)]
        rows.append([f"`{system}`", quoted(paper), *ours, str(len(seeds))])
    return markdown(["", "paper: BLEU / F1", "ours: `bleu` / `f1_word`", *(f"`{n}`" for n in more), "seeds"], rows)


def case_study_table(results: Results) -> str:
    turns = [turn for run in runs_of(results, "camrest")[:1] for turn in run["evidence"]["case_study"]]
    rows = [
        [str(t) * (who == "user"), who, f"`{text}`"] for t, turn in enumerate(turns, 1) for who, text in turn.items()
    ]
    return markdown(["turn", "", "utterance"], rows)


def ablation_table(results: Results) -> str:
    rows = []
    for label, (flags, *papers) in ABLATIONS.items():
        rows.append([label])
        for dataset, paper in zip(CORPORA, papers):
            runs = runs_of(results, dataset, flags)
            kept = ", ".join(str(run["stages"]["ttos"]["best_epoch"]) for run in runs)
            rows[-1] += [paper, cell(seeds_of(results, dataset, "ttos", flags), TTOS_SCORES), kept]
    return markdown(["", "CamRest: paper", "ours", "epoch kept", "In-Car: paper", "ours", "epoch kept"], rows)


def teachers_table(results: Results) -> str:
    """Each teacher's own reward on dev, epoch by epoch, from S#'s at epoch 0."""
    rows = []
    for dataset, name in CORPORA.items():
        for run, teacher in ((run, f"teacher_{kind}") for run in runs_of(results, dataset) for kind in ("dp", "kb")):
            curve, best = (
                [f"{p['score']:.1f}" for p in run["stages"][teacher]["curve"]],
                run["stages"][teacher]["best_epoch"],
            )
            curve[best] = f"**{curve[best]}**"
            rows.append([f"{name}, seed {run['config']['seed']}", f"`{teacher}`", curve[0], ", ".join(curve[1:])])
    return markdown(["run", "teacher", "S#", "after each SCST epoch"], rows)


def ttos_verdicts_table(results: Results) -> str:
    rows = ([claim, score, *map(judged, gains)] for claim, score, gains in verdicts.ttos_verdicts(results))
    return markdown(["claim", "score", *CORPORA.values()], rows)


# ------------------------------------------------------------------------------------------------------------ DAST


def draws_of(results: Results, command: str) -> list[Scores]:
    return results[command]["scores"][results[command]["config"]["method"]]["runs"] if command in results else []


def mean_draws(results: Results, commands: Iterable[str]) -> list[Scores]:
    """The first draws of all the commands averaged, then the second, and so on. None unless every command has run."""
    draws = zip(*(draws_of(results, command) for command in commands))
    return [{name: statistics.fmean(scores[name] for scores in draw) for name in draw[0]} for draw in draws]


def multiwoz_means(results: Results, method: str) -> list[Scores]:
    """As in the paper, Inform is averaged over the four domains that have a database to search."""
    seven, four = (
        mean_draws(results, [dast_job(t, method) for t in some]) for some in (data.MULTIWOZ, data.MULTIWOZ[:4])
    )
    return [draw | {"inform": of_four["inform"]} for draw, of_four in zip(seven, four)]


def dast_table(table: str, results: Results) -> str:
    rows = []
    commands = [command for group in record.JOBS[table] for command in group]
    for target in data.MULTIWOZ if table == "dast-1" else data.SGD_TARGETS:
        for command in (command for command in commands if command.split()[3] == target):
            flags, draws = " ".join(command.split()[4:]), draws_of(results, command)
            method = next((name for name in ("maml", "transfer") if name in flags), "dast")
            paper = dast.PAPER[target].get(method, ()) if table == "dast-1" and "author" not in flags else ()
            label = [target + " (dev)" * (target in ("restaurant", "train")), f"`{flags}`" if flags else "none"]
            ours = [cell(draws, names) for names in (DAST_SCORES, ("inform_strict", "success_strict"), F1S)]
            rows.append([*label, quoted(paper[:3]), *ours[:2], quoted(paper[3:]), ours[2]])
    for method in METHODS:
        if table == "dast-1":
            paper, draws = MULTIWOZ_MEANS[method], multiwoz_means(results, method)
            rows.append(["**mean**", f"{method}, order 1", quoted(paper), cell(draws, DAST_SCORES), "", "", ""])
        else:
            paper = dast.PAPER[data.SGD_TARGETS[0]][method]
            draws = mean_draws(results, [dast_job(target, method) for target in data.SGD_TARGETS])
            ours = [cell(draws, names) for names in (DAST_SCORES, ("inform_strict", "success_strict"), F1S)]
            rows.append(["**mean**", method, quoted(paper[:3]), *ours[:2], quoted(paper[3:]), ours[2]])
    header = ["paper: Inform / Success / BLEU", "ours", "ours, strict", "paper: Slot F1 / Act F1", "ours"]
    return markdown(["target", "flags", *header], rows)


def shots_table(results: Results) -> str:
    rows = []
    for shots, (soloist, *papers) in TABLE_4.items():
        capped = ", ".join(f"{target} {most}" for target, most in record.TABLE_4_MOST.items() if most < shots)
        rows.append([str(shots) + f" (capped: {capped})" * bool(capped), soloist])
        for method, paper in zip(METHODS, papers):
            commands = [record.table_4_job(target, method, shots) for target in record.TABLE_4_MOST]
            rows[-1] += [paper, cell(mean_draws(results, commands), DAST_SCORES)]
    return markdown(["shots a domain", "SOLOIST (quoted)", "MAML: paper", "ours", "DAST: paper", "ours"], rows)


def dast_verdicts_table(results: Results) -> str:
    rows = (
        [claim, where, str(targets), judged(gain, 2 if claim.startswith("The teacher") else 1)]
        for claim, where, targets, gain in verdicts.dast_verdicts(results)
    )
    return markdown(["claim", "on", "targets", "verdict"], rows)


# ------------------------------------------------------------------------------------------------------- the pages


def headline_table(results: Results) -> str:
    rows = []
    for dataset, name in CORPORA.items():
        for system, label in ("student", "S# (no teachers)"), ("ttos", "TTOS"):
            ours = cell(seeds_of(results, dataset, system), TTOS_SCORES)
            rows.append([f"{name}, {label}", "BLEU / entity F1", quoted(ttos.PAPER[dataset][system]), ours])
    for method in METHODS:
        ours = cell(draws_of(results, dast_job("hotel", method, order=2)), DAST_SCORES)
        rows.append(
            [f"hotel, {method.upper()}", "Inform / Success / BLEU", quoted(dast.PAPER["hotel"][method][:3]), ours]
        )
    for method in METHODS:
        label, ours = f"MultiWOZ mean, {method.upper()}, order 1", cell(multiwoz_means(results, method), DAST_SCORES)
        rows.append([label, "Inform / Success / BLEU", quoted(MULTIWOZ_MEANS[method]), ours])
    return markdown(["", "scores", "paper", "ours"], rows)


BY_DOMAIN = [f"f1_word_{domain}" for domain in ("schedule", "weather", "navigate")]
TABLES: dict[str, Callable[[Results], str]] = {
    "headline": headline_table,
    "ttos-1": partial(ttos_table, "camrest", ["f1_micro", "f1_macro"]),
    "ttos-2": partial(ttos_table, "incar", ["f1_micro", *BY_DOMAIN]),
    "ttos-3": case_study_table,
    "ttos-5": ablation_table,
    "teachers": teachers_table,
    "ttos-verdicts": ttos_verdicts_table,
    "dast-1": partial(dast_table, "dast-1"),
    "dast-3": partial(dast_table, "dast-3"),
    "dast-4": shots_table,
    "dast-verdicts": dast_verdicts_table,
}


def with_tables(page: str, results: Results) -> str:
    """A page with what stands between each `<!-- table NAME -->` and `<!-- end -->` made anew."""
    pattern = re.compile(r"(<!-- table (\S+) -->\n).*?(<!-- end -->)", re.S)
    return pattern.sub(lambda match: f"{match[1]}{TABLES[match[2]](results)}\n{match[3]}", page)

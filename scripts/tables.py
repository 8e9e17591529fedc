"""The tables of README.md, docs/results.md and docs/plus.md, made from the record."""

import re
import statistics
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import data
from extras import dast_plus, ttos_plus
from scripts import efficiency, record, verdicts
from scripts.record import CORPORA, METHODS, SEEDS, Results, dast_job, draws_of, ttos_job
from support import published

Scores = dict[str, float]
Tables = dict[str, Callable[[Results], str]]  # a table's name -> what makes it

OTHERS = {  # TTOS's Tables 1 and 2: other people's systems, as that paper gives them
    "camrest": {
        "Mem2Seq": (13.51, 33.57),
        "BossNet": (15.2, 43.1),
        "ECET": (18.5, 58.6),
        "GLMP": (16.7, 50.61),
    },
    "incar": {
        "Mem2Seq": (12.6, 33.4),
        "BossNet": (8.3, 35.9),
        "ECET": (14.1, 53.7),
        "GLMP": (14.79, 59.97),
    },
}
ABLATIONS = {  # a row of TTOS's Table 5, or of ours -> its flags
    "TTOS": "",
    "without T_DP": record.WITHOUT_DP,
    "without T_KB": record.WITHOUT_KB,
    "KD in place of the GAN": record.KD,
    "control: S# with the same extra steps": record.CONTROL,
    "placebo teachers": record.PLACEBO,
    "the authors' weight and rate": record.AUTHORS_GAN,
}
MULTIWOZ_MEANS = {
    "maml": (54.1, 35.5, 7.6, 31.9, 39.5),
    "dast": (58.0, 40.3, 8.2, 37.2, 41.2),
}  # DAST's Tables 1, 2
TABLE_4 = {  # DAST's: Inform / Success / BLEU of SOLOIST, MAML and DAST
    20: ("58.4 / 35.3 / 10.58", "62.09 / 38.36 / 9.96", "62.7 / 38.68 / 9.49"),
    100: ("69.3 / 52.3 / 11.8", "72.31 / 52.91 / 10.87", "74.52 / 54.45 / 11.08"),
    200: ("69.9 / 51.9 / 14.6", "74.78 / 57.71 / 11.29", "75.92 / 57.72 / 11.52"),
    400: ("74 / 60.1 / 15.24", "76.73 / 60.61 / 11.99", "77.95 / 60.87 / 11.97"),
}
TTOS_SCORES, DAST_SCORES, F1S = (
    ("bleu", "f1_word"),
    published.DAST_COLUMNS[:3],
    published.DAST_COLUMNS[3:],
)
NOT_RECORDED = "The runs of this table are not recorded yet."
STRICT, RECIPES = ("inform_strict", "success_strict"), ("", record.PLUS)


def cell(samples: Sequence[Scores], names: Sequence[str]) -> str:
    """Each score's mean, with its standard deviation where there are several samples."""
    columns = ([sample[name] for sample in samples] for name in names if samples)
    figures = (
        f"{statistics.fmean(c):.1f}" + (f" ± {statistics.stdev(c):.1f}" if c[1:] else "")
        for c in columns
    )
    return " / ".join(figures) or "not run"


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    rows = list(rows)
    if not rows:
        return NOT_RECORDED
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def quoted(figures: Iterable[float | None]) -> str:
    return " / ".join("–" if figure is None else f"{figure:g}" for figure in figures)


def verdicts_table(
    claims_of: Callable[[Results], Iterable[verdicts.Claim]], results: Results
) -> str:
    rows = []
    for claim in verdicts.judged(*claims_of(results)):
        gain = verdicts.interval(claim.gains)
        digits = 2 if claim.score == "weight" else 1
        mean = f"{gain.mean:+z.{digits}f}"
        low, high = (f"{end:+.{digits}f}" for end in gain[1:])  # "-0.0" shows the side of zero
        rows.append(
            [
                claim.text,
                claim.score,
                f"{claim.where}, {len(claim.gains)} {claim.unit}",
                "" if claim.claimed is None else f"{claim.claimed:+.1f}",
                f"{mean} ({low} to {high})",
                f"{verdicts.least_visible(claim.gains):.{digits}f}",
                verdicts.verdict(gain, claim.claimed),
            ]
        )
    header = ["claim", "score", "on", "paper's gain", "our gain", "least visible", "verdict"]
    return markdown(header, rows)


# --------------------------------------------------------------------------------------------- TTOS


def runs_of(results: Results, dataset: str, flags: str = "") -> list[dict]:
    commands = (ttos_job(dataset, seed, flags) for seed in SEEDS[dataset])
    return [results[command] for command in commands if command in results]


def seeds_of(results: Results, dataset: str, system: str, flags: str = "") -> list[Scores]:
    return [run["scores"][system] for run in runs_of(results, dataset, flags)]


def ttos_table(dataset: str, more: Sequence[str], results: Results) -> str:
    if not runs_of(results, dataset):
        return NOT_RECORDED
    rows = [
        [f"{name} (quoted)", quoted(paper), *[""] * (len(more) + 2)]
        for name, paper in OTHERS[dataset].items()
    ]
    for system, paper in published.TTOS[dataset].items():
        seeds = seeds_of(results, dataset, system)
        ours = [cell(seeds, TTOS_SCORES), *(cell(seeds, [name]) for name in more)]
        rows.append([f"`{system}`", quoted(paper), *ours, str(len(seeds))])
    return markdown(
        ["", "paper: BLEU / F1", "ours: `bleu` / `f1_word`", *(f"`{n}`" for n in more), "seeds"],
        rows,
    )


def lengths_table(results: Results) -> str:
    """Each network's BLEU beside the length of its replies, on the seeds that recorded it."""
    rows = []
    for dataset, name in CORPORA.items():
        runs = [run for run in runs_of(results, dataset) if "behind_bleu" in run["evidence"]]
        for system in published.TTOS[dataset] if runs else ():
            seeds = [run["scores"][system] | run["evidence"]["behind_bleu"][system] for run in runs]
            scores = [cell(seeds, [score]) for score in ("bleu", "sentence_bleu")]
            length = statistics.fmean(seed["length"] for seed in seeds)
            rows.append([name, f"`{system}`", *scores, f"{length:.2f}", str(len(seeds))])
    return markdown(["corpus", "", "BLEU", "T_DP's reward", "length", "seeds"], rows)


def case_study_table(results: Results) -> str:
    studies = (run["evidence"].get("case_study") for run in runs_of(results, "camrest"))
    turns: list[dict[str, str]] = next(filter(None, studies), [])
    rows = [
        [str(t) if who == "user" else "", who, f"`{text}`"]
        for t, turn in enumerate(turns, 1)
        for who, text in turn.items()
    ]
    return markdown(["turn", "", "utterance"], rows)


def ablation_table(results: Results) -> str:
    rows = []
    for dataset, name in CORPORA.items():
        papers = {flags: row[dataset] for flags, row in record.TABLE_5.items()}
        papers[""] = published.TTOS[dataset]["ttos"]
        for label, flags in ABLATIONS.items():
            if seeds := seeds_of(results, dataset, "ttos", flags):
                paper = quoted(papers.get(flags, ()))
                rows.append([name, label, paper, cell(seeds, TTOS_SCORES), str(len(seeds))])
    return markdown(["corpus", "", "paper", "ours", "seeds"], rows)


# --------------------------------------------------------------------------------------------- DAST


def target_label(target: str) -> str:
    return f"{target} (dev)" if target in record.DEV_TARGETS else target


def means_by_draw(runs: Iterable[list[Scores]]) -> list[Scores]:
    """The mean of all the runs' first draws, then of their second, and so on."""
    return [
        {name: statistics.fmean(scores[name] for scores in draw) for name in draw[0]}
        for draw in zip(*runs)
    ]


def mean_draws(results: Results, commands: Iterable[str]) -> list[Scores]:
    return means_by_draw(draws_of(results, command) for command in commands)


def multiwoz_means(results: Results, method: str, flags: str = "") -> list[Scores]:
    """As in the paper, Inform and Slot F1 cover only the four domains that have a search."""
    seven, four = (
        mean_draws(results, [dast_job(t, method, flags) for t in some])
        for some in (data.MULTIWOZ, data.MULTIWOZ[:4])
    )
    return [
        draw | {name: of_four[name] for name in ("inform", "inform_strict", "slot_f1")}
        for draw, of_four in zip(seven, four)
    ]


def sgd_means(results: Results, method: str, flags: str = "") -> list[Scores]:
    return mean_draws(results, [dast_job(target, method, flags) for target in data.SGD_TARGETS])


def beside_the_paper(paper: Sequence[float | None], draws: Sequence[Scores]) -> list[str]:
    return [
        quoted(paper[:3]),
        cell(draws, DAST_SCORES),
        cell(draws, STRICT),
        quoted(paper[3:]),
        cell(draws, F1S),
    ]


def dast_table(table: str, results: Results) -> str:
    on_multiwoz = table == "dast-1"
    commands = dict.fromkeys(command for group in record.JOBS[table] for command in group)
    rows = []
    for target in data.MULTIWOZ if on_multiwoz else data.SGD_TARGETS:
        for command in commands:
            _, _, _, its_target, *flags = command.split()
            if its_target == target and command in results:
                method = results[command]["config"]["method"]
                paper = published.DAST_MULTIWOZ.get(target, {}).get(method, ())
                label = [target_label(target), f"`{' '.join(flags)}`" if flags else "none"]
                rows.append([*label, *beside_the_paper(paper, draws_of(results, command))])
    for method in METHODS:
        papers = MULTIWOZ_MEANS if on_multiwoz else published.DAST_SGD
        draws = multiwoz_means(results, method) if on_multiwoz else sgd_means(results, method)
        if draws:
            rows.append(["**mean**", method, *beside_the_paper(papers.get(method, ()), draws)])
    header = [
        "paper: Inform / Success / BLEU",
        "ours",
        "ours, strict",
        "paper: Slot F1 / Act F1",
        "ours",
    ]
    return markdown(["target", "flags", *header], rows)


def gold_beliefs_cell(results: Results, commands: Sequence[str]) -> str:
    """Mean Inform / Success of these runs' replies, had each turn's belief been right."""
    draws: list[Scores] = []
    if all(command in results for command in commands):
        draws = means_by_draw(results[c]["evidence"]["gold_beliefs"] for c in commands)
    return cell(draws, ("inform", "success"))


def beliefs_table(results: Results) -> str:
    """How much of the shortfall on Schema-Guided is the belief's."""
    rows = []
    for recipe, flags in zip(("`--recipe paper`", "`--recipe plus`"), RECIPES):
        commands = [dast_job(target, "dast", flags) for target in data.SGD_TARGETS]
        if draws := mean_draws(results, commands):
            own = cell(draws, ("inform", "success"))
            rows.append([recipe, own, gold_beliefs_cell(results, commands)])
    return markdown(
        ["mean Inform / Success", "with its own beliefs", "with the gold beliefs"], rows
    )


def shots_jobs(method: str, shots: int) -> list[str]:
    return [record.table_4_job(target, method, shots) for target in record.TABLE_4_MOST]


def shots_means(results: Results, method: str, shots: int) -> list[Scores]:
    return mean_draws(results, shots_jobs(method, shots))


def shots_table(results: Results) -> str:
    rows = []
    for shots, (soloist, papers_maml, papers_dast) in TABLE_4.items():
        maml, dast = (shots_means(results, method, shots) for method in ("maml", "dast"))
        capped = [
            f"{target} {most}" for target, most in record.TABLE_4_MOST.items() if most < shots
        ]
        label = f"{shots} (capped: {', '.join(capped)})" if capped else str(shots)
        if maml or dast:
            ours = cell(maml, DAST_SCORES), cell(dast, DAST_SCORES)
            gold = gold_beliefs_cell(results, shots_jobs("dast", shots))
            rows.append([label, soloist, papers_maml, ours[0], papers_dast, ours[1], gold])
    header = ["shots a domain", "SOLOIST (quoted)", "MAML: paper", "ours", "DAST: paper", "ours"]
    return markdown([*header, "ours, with the gold beliefs"], rows)


def mean_curves(results: Results, score: str) -> dict[str, dict[str, list[float]]]:
    """A MultiWOZ target -> each curve, as a mean over the draws, if it has two to compare."""
    means: dict[str, dict[str, list[float]]] = {}
    for target in data.MULTIWOZ:
        for name in (*METHODS, "fixed"):
            if draws := verdicts.curves_of(results, target, name, score):
                curve = [statistics.fmean(point) for point in zip(*draws)]
                means.setdefault(target, {})[name] = curve
    return {target: curves for target, curves in means.items() if len(curves) >= 2}


def passes_table(results: Results) -> str:
    rows = (
        [target, name, *(f"{point:.1f}" for point in curve)]
        for target, curves in mean_curves(results, "success").items()
        for name, curve in curves.items()
    )
    return markdown(
        ["target", "Success after passes", *map(str, efficiency.PASSES), "default"], rows
    )


# ------------------------------------------------------------------------------------ --recipe plus


def fullness(results: Results, commands: Iterable[str]) -> str:
    ratios = [
        results[command]["evidence"]["fullness"] for command in commands if command in results
    ]
    return " / ".join(
        f"{statistics.fmean(r[kind] for r in ratios):.2f}" for kind in ("words", "values") if ratios
    )


def ttos_plus_table(results: Results) -> str:
    rows = []
    for dataset, name in CORPORA.items():
        commands = [ttos_job(dataset, seed, record.PLUS) for seed in SEEDS[dataset]]
        for system in "student", "ttos":
            seeds = seeds_of(results, dataset, system, record.PLUS)
            scores = cell(seeds, [*TTOS_SCORES, "f1_micro"])
            counts = fullness(results, commands) if system == "ttos" else ""
            rows.append([name, f"`{system}`", scores, counts])
    return markdown(["", "", "`bleu` / `f1_word` / `f1_micro`", "words / entities"], rows)


def dast_plus_table(where: str, results: Results) -> str:
    def row(label: str, draws: list[Scores], commands: Iterable[str]) -> list[str]:
        others = (cell(draws, [name]) for name in ("success_strict", "slot_f1"))
        return [label, cell(draws, DAST_SCORES), *others, fullness(results, commands)]

    jobs = {target: dast_job(target, "dast", record.PLUS) for target in record.TARGETS[where]}
    rows = [
        row(target_label(target), draws_of(results, job), [job])
        for target, job in jobs.items()
        if job in results
    ]
    means_of = multiwoz_means if where == "MultiWOZ" else sgd_means
    if means := means_of(results, "dast", record.PLUS):
        rows.append(row("**mean**", means, jobs.values()))
    header = ["Inform / Success / BLEU", "strict Success", "Slot F1", "words / placeholders"]
    return markdown(["target", *header], rows)


def ttos_ideas_table(results: Results) -> str:
    jobs = {"`plus`": ttos_job("camrest", 0, record.PLUS)}
    jobs |= {f"`--{idea} 0`": record.ttos_idea_job(idea) for idea in ttos_plus.PLUS}
    rows = []
    for label, command in jobs.items():
        stage = results[command]["stages"]["student"] if command in results else {}
        best = [stage["curve"][stage["best_epoch"]]] if stage else []
        rows.append([label, *(cell(best, [name]) for name in (*TTOS_SCORES, "f1_micro", "score"))])
    return markdown(
        ["S# on CamRest, seed 0", "`bleu`", "`f1_word`", "`f1_micro`", "`bleu` + `f1_micro`"], rows
    )


def dast_ideas_table(results: Results) -> str:
    jobs = {"`plus`": [dast_job(target, "dast", record.PLUS) for target in record.DEV_TARGETS]}
    jobs |= {
        f"`--{idea} 0`": [record.dast_idea_job(t, idea) for t in record.DEV_TARGETS]
        for idea in dast_plus.PLUS
    }
    names = ("success", "success_strict", "bleu", "slot_f1")
    rows = (
        [
            label,
            *(cell(mean_draws(results, commands)[: record.IDEA_DRAWS], [name]) for name in names),
        ]
        for label, commands in jobs.items()
    )
    return markdown(["restaurant and train", "Success", "strict Success", "BLEU", "Slot F1"], rows)


# ---------------------------------------------------------------------------------------- the pages


def headline_table(results: Results) -> str:
    rows = []
    for dataset, name in CORPORA.items():
        ours = [cell(seeds_of(results, dataset, "ttos", flags), TTOS_SCORES) for flags in RECIPES]
        rows.append(
            [f"TTOS, {name}", "BLEU / entity F1", quoted(published.TTOS[dataset]["ttos"]), *ours]
        )
    scores = "Inform / Success / BLEU"
    defaults = record.DEFAULT_HOTEL, dast_job("hotel", "dast", record.PLUS)
    ours = [cell(draws_of(results, command), DAST_SCORES) for command in defaults]
    rows.append(
        [
            "DAST, hotel",
            scores,
            quoted(published.DAST_MULTIWOZ["hotel"]["dast"][:3]),
            *ours,
        ]
    )
    ours = [cell(multiwoz_means(results, "dast", flags), DAST_SCORES) for flags in RECIPES]
    rows.append(["DAST, MultiWOZ mean", scores, quoted(MULTIWOZ_MEANS["dast"][:3]), *ours])
    ours = [cell(sgd_means(results, "dast", flags), DAST_SCORES) for flags in RECIPES]
    rows.append(["DAST, Schema-Guided mean", scores, quoted(published.DAST_SGD["dast"][:3]), *ours])
    return markdown(["", "scores", "paper", "`--recipe paper`", "`--recipe plus`"], rows)


def intervals_table(results: Results) -> str:
    """Each paper's headline figures against our 95% intervals."""
    cases: list[tuple[str, list[Scores], Sequence[str], Sequence[Any]]] = [
        (name, seeds_of(results, dataset, "ttos"), TTOS_SCORES, published.TTOS[dataset]["ttos"])
        for dataset, name in CORPORA.items()
    ]
    hotel = draws_of(results, record.DEFAULT_HOTEL)
    cases.append(("hotel", hotel, DAST_SCORES, published.DAST_MULTIWOZ["hotel"]["dast"]))
    multiwoz = multiwoz_means(results, "dast")
    cases.append(("MultiWOZ mean", multiwoz, DAST_SCORES, MULTIWOZ_MEANS["dast"]))
    for shots, (*_, papers_dast) in TABLE_4.items():
        success = float(papers_dast.split(" / ")[1])
        cases.append(
            (f"{shots} shots", shots_means(results, "dast", shots), ["success"], [success])
        )
    rows = []
    for label, samples, names, papers in cases:
        for name, paper in zip(names, papers) if len(samples) >= 2 else ():
            ours = verdicts.interval([sample[name] for sample in samples])
            stands = "above" if ours.low > paper else "below" if ours.high < paper else "level"
            interval = "{:.1f} ({:.1f} to {:.1f})".format(*ours)
            rows.append([f"{label}, `{name}`", f"{paper:g}", interval, stands])
    return markdown(["", "paper", "ours, `--recipe paper`", "ours is"], rows)


def recorded_table(results: Results) -> str:
    rows = []
    for table, groups in record.JOBS.items():
        commands = {command for group in groups for command in group}
        if table != "demo":
            rows.append([f"`{table}`", f"{len(commands & results.keys())} of {len(commands)}"])
    return markdown(["table", "commands recorded"], rows)


BY_DOMAIN = [f"f1_word_{domain}" for domain in ("schedule", "weather", "navigate")]
TABLES: Tables = {
    "headline": headline_table,
    "intervals": intervals_table,
    "recorded": recorded_table,
    "ttos-1": partial(ttos_table, "camrest", ["f1_micro", "f1_macro"]),
    "ttos-2": partial(ttos_table, "incar", ["f1_micro", *BY_DOMAIN]),
    "lengths": lengths_table,
    "ttos-3": case_study_table,
    "ttos-5": ablation_table,
    "ttos-verdicts": partial(verdicts_table, verdicts.ttos_claims),
    "dast-1": partial(dast_table, "dast-1"),
    "dast-3": partial(dast_table, "dast-3"),
    "beliefs": beliefs_table,
    "dast-4": shots_table,
    "passes": passes_table,
    "dast-verdicts": partial(verdicts_table, verdicts.dast_claims),
    "plus-verdicts": partial(verdicts_table, verdicts.plus_claims),
    "ttos-plus": ttos_plus_table,
    "dast-plus": partial(dast_plus_table, "MultiWOZ"),
    "sgd-plus": partial(dast_plus_table, "Schema-Guided"),
    "ttos-ideas": ttos_ideas_table,
    "dast-ideas": dast_ideas_table,
}


def with_tables(page: str, results: Results, tables: Tables) -> str:
    """A page with what stands between each `<!-- table NAME -->` and `<!-- end -->` made anew."""
    pattern = re.compile(r"(<!-- table (\S+) -->\n).*?(<!-- end -->)", re.S)
    return pattern.sub(lambda match: f"{match[1]}{tables[match[2]](results)}\n{match[3]}", page)

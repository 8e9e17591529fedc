"""Run the jobs behind the papers' tables, record them in docs/results.jsonl, and rewrite the tables in the docs.

    python scripts/reproduce.py ttos-1 dast-1                       some tables; with none, only rewrite the docs
    torchrun --nproc-per-node 2 scripts/reproduce.py ttos-5         the same, split over processes or machines

A job that is recorded is skipped. Jobs that share stages form a group, which one process runs with --from.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

import dast  # noqa: E402
import data  # noqa: E402
import ttos  # noqa: E402

RECORD = ROOT / "docs" / "results.jsonl"
PAGES = ROOT / "README.md", ROOT / "docs" / "results.md"
Results = dict[str, dict[str, Any]]  # command -> its line of the record

# -------------------------------------------------------------------------------------------------------- the jobs

SEEDS = {"camrest": (0, 1, 2), "incar": (0,)}
ABLATIONS = {  # row of TTOS's Table 5 -> its flags, and the paper's CamRest and In-Car figures
    "without T_DP": (" --teachers kb", "19.56 / 60.66", "17.02 / 54.69"),
    "without T_KB": (" --teachers dp", "19.98 / 59.88", "17.11 / 52.96"),
    "KD in place of the GAN": (" --distill kd", "19.79 / 60.10", "16.95 / 53.74"),
    "control: S# with the same extra steps": (" --alpha 0", "", ""),
    "TTOS": ("", "20.45 / 61.50", "17.35 / 55.38"),
}
TABLE_4_DIALOGS = {"attraction": 150, "restaurant": 1311, "train": 345, "hotel": 636}
TABLE_4_PAPER = {  # shots a domain -> Inform / Success / BLEU
    20: {"maml": "62.09 / 38.36 / 9.96", "dast": "62.70 / 38.68 / 9.49"},
    100: {"maml": "72.31 / 52.91 / 10.87", "dast": "74.52 / 54.45 / 11.08"},
    200: {"maml": "74.78 / 57.71 / 11.29", "dast": "75.92 / 57.72 / 11.52"},
    400: {"maml": "76.73 / 60.61 / 11.99", "dast": "77.95 / 60.87 / 11.97"},
}
METHODS = ("maml", "dast")


def ttos_job(dataset: str, seed: int, flags: str = "") -> str:
    return f"python ttos.py --dataset {dataset}" + f" --seed {seed}" * bool(seed) + flags


def dast_job(target: str, method: str, order: int = 1, flags: str = "") -> str:
    return (
        f"python dast.py --target {target}"
        + f" --method {method}" * (method != "dast")
        + " --order 1" * (order == 1)
        + flags
    )


def table_4_job(target: str, method: str, shots: int) -> str:
    """At least 50 dialogs stay for the test."""
    return dast_job(target, method, flags=f" --shots {min(shots, TABLE_4_DIALOGS[target] - 50)} --runs 3")


MULTIWOZ_GROUPS = [
    *([dast_job("hotel", method, order=2)] for method in METHODS),
    *([dast_job(target, method)] for target in data.MULTIWOZ for method in METHODS),
    *([dast_job(target, "transfer")] for target in ("hotel", "restaurant", "attraction")),
]
TABLES: dict[str, list[list[str]]] = {
    "ttos-1": [[ttos_job("camrest", seed)] for seed in SEEDS["camrest"]],
    "ttos-2": [[ttos_job("incar", seed)] for seed in SEEDS["incar"]],
    "ttos-5": [
        [ttos_job(dataset, seed, flags) for flags, _, _ in reversed(ABLATIONS.values())]
        for dataset, seeds in SEEDS.items()
        for seed in seeds
    ],
    "dast-1": MULTIWOZ_GROUPS,
    "dast-2": MULTIWOZ_GROUPS,
    "dast-3": [
        [dast_job("Restaurants_1", "dast", order=2)],
        *([dast_job(target, method) for target in data.SGD_TARGETS] for method in METHODS),
    ],
    "dast-4": [
        [dast_job(target, method), *(table_4_job(target, method, shots) for shots in TABLE_4_PAPER)]
        for target in TABLE_4_DIALOGS
        for method in METHODS
    ],
    "demo": [  # seconds, to try the machinery; give it a --record of its own
        [ttos_job("demo", 0, " --max-steps 3" + flags) for flags in ("", " --distill kd")],
        [dast_job("demo", "dast", flags=" --max-steps 2 --runs 1")],
    ],
}


def read_record(path: Path) -> Results:
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    return {result["command"]: result for result in map(json.loads, filter(None, lines))}


def append(record: Path, folder: Path, command: str, commit: str) -> None:
    """Add a finished run to the record, in one write, so that processes do not interleave."""
    result = json.loads((folder / "results.json").read_text(encoding="utf-8"))
    result["config"] |= {"out": "", "from": ""}  # where it ran is no part of the result
    with open(record, "ab", buffering=0) as file:
        file.write(json.dumps({"command": command, "commit": commit, **result}).encode() + b"\n")


def run_group(group: Sequence[str], record: Path, runs: Path, commit: str) -> None:
    folders = {command: runs / re.sub(r"\W+", "-", command.removeprefix("python ")) for command in group}
    for command, folder in folders.items():
        if command in read_record(record):
            continue
        reuse = [f"--from={other}" for other in folders.values() if (other / "results.json").exists()][:1]
        _, script, *flags = command.split()
        print(command, file=sys.stderr)
        subprocess.run([sys.executable, ROOT / script, *flags, f"--out={folder}", *reuse], check=True)
        append(record, folder, command, commit)


# ------------------------------------------------------------------------------------------------------ the tables


def cell(samples: Sequence[dict[str, float]], names: Sequence[str]) -> str:
    """Each score's mean, with its standard deviation where there are several samples."""
    columns = [[sample[name] for sample in samples] for name in names]
    if not samples:
        return "not run"
    return " / ".join(
        f"{statistics.fmean(c):.1f}" + (f" ± {statistics.stdev(c):.1f}" if c[1:] else "") for c in columns
    )


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def quoted(figures: Iterable[float | None]) -> str:
    return " / ".join("–" if figure is None else f"{figure:g}" for figure in figures)


def seeds_of(results: Results, dataset: str, system: str, flags: str = "") -> list[dict[str, float]]:
    commands = (ttos_job(dataset, seed, flags) for seed in SEEDS[dataset])
    return [results[command]["scores"][system] for command in commands if command in results]


def draws_of(results: Results, command: str) -> list[dict[str, float]]:
    return results[command]["scores"][results[command]["config"]["method"]]["runs"] if command in results else []


def ttos_table(results: Results, dataset: str, more: Sequence[str]) -> str:
    rows = []
    for system, paper in ttos.PAPER[dataset].items():
        seeds = seeds_of(results, dataset, system)
        rows.append(
            [
                f"`{system}`",
                quoted(paper),
                cell(seeds, ["bleu", "f1_word"]),
                *(cell(seeds, [n]) for n in more),
                str(len(seeds)),
            ]
        )
    return markdown(
        ["system", "paper: BLEU / F1", "ours: `bleu` / `f1_word`", *(f"`{n}`" for n in more), "seeds"], rows
    )


def ablation_table(results: Results) -> str:
    rows = []
    for label, (flags, *papers) in ABLATIONS.items():
        rows.append([label])
        for dataset, paper in zip(SEEDS, papers):
            seeds = seeds_of(results, dataset, "ttos", flags)
            rows[-1] += [paper, cell(seeds, ["bleu", "f1_word"]) + f" (n = {len(seeds)})" * bool(seeds)]
    return markdown(["", "CamRest: paper", "ours", "In-Car: paper", "ours"], rows)


def teachers_table(results: Results) -> str:
    """Each teacher's own reward on dev, epoch by epoch, from S#'s at epoch 0."""
    rows = []
    for dataset, seed in ((dataset, seed) for dataset, seeds in SEEDS.items() for seed in seeds):
        for kind in ("dp", "kb") if ttos_job(dataset, seed) in results else ():
            stage = results[ttos_job(dataset, seed)]["stages"][f"teacher_{kind}"]
            curve = [f"{point['score']:.1f}" for point in stage["curve"]]
            curve[stage["best_epoch"]] = f"**{curve[stage['best_epoch']]}**"
            rows.append([f"{dataset}, seed {seed}", f"`teacher_{kind}`", curve[0], ", ".join(curve[1:])])
    return markdown(["run", "teacher", "S#", "after each SCST epoch"], rows)


def dast_table(results: Results, targets: Sequence[str]) -> str:
    rows = []
    for target in targets:
        jobs = [(method, order) for method in ("transfer", *METHODS) for order in (2, 1)]
        done = [(method, order) for method, order in jobs if dast_job(target, method, order) in results]
        for method, order in done + [(method, 0) for method in METHODS if method not in dict(done)]:
            draws, paper = (
                draws_of(results, dast_job(target, method, order)) if order else [],
                dast.PAPER[target].get(method, ()),
            )
            label = f"{target}{' (dev)' * (target in ('restaurant', 'train'))}, `{method}`" + f", order {order}" * bool(
                order
            )
            ours = [
                cell(draws, names)
                for names in (dast.PAPER_COLUMNS[:3], ["inform_strict", "success_strict"], dast.PAPER_COLUMNS[3:])
            ]
            rows.append([label, quoted(paper[:3]), *ours[:2], quoted(paper[3:]), ours[2]])
    header = ["target", "paper: Inform / Success / BLEU", "ours", "ours, strict", "paper: Slot F1 / Act F1", "ours"]
    return markdown(header, rows)


def shots_table(results: Results) -> str:
    rows = []
    for shots, papers in TABLE_4_PAPER.items():
        capped = ", ".join(f"{target} {n - 50}" for target, n in TABLE_4_DIALOGS.items() if n - 50 < shots)
        rows.append([str(shots) + f" (capped: {capped})" * bool(capped)])
        for method in METHODS:
            draws = zip(*(draws_of(results, table_4_job(target, method, shots)) for target in TABLE_4_DIALOGS))
            means = [{name: statistics.fmean(scores[name] for scores in draw) for name in draw[0]} for draw in draws]
            rows[-1] += [papers[method], cell(means, dast.PAPER_COLUMNS[:3])]
    return markdown(["shots a domain", "MAML: paper", "ours", "DAST: paper", "ours"], rows)


def headline_table(results: Results) -> str:
    rows = [
        [
            f"{name}, {label}",
            "BLEU / entity F1",
            quoted(ttos.PAPER[dataset][system]),
            cell(seeds_of(results, dataset, system), ["bleu", "f1_word"]),
        ]
        for dataset, name in (("camrest", "CamRest"), ("incar", "In-Car"))
        for system, label in (("student", "S# (no teachers)"), ("ttos", "TTOS"))
    ]
    for method in METHODS:
        ours = cell(draws_of(results, dast_job("hotel", method, order=2)), dast.PAPER_COLUMNS[:3])
        rows.append(
            [f"hotel, {method.upper()}", "Inform / Success / BLEU", quoted(dast.PAPER["hotel"][method][:3]), ours]
        )
    return markdown(["", "scores", "paper", "ours"], rows)


def with_tables(page: str, results: Results) -> str:
    """A page with what stands between each `<!-- table NAME -->` and `<!-- end -->` made anew."""
    by_domain = [f"f1_word_{domain}" for domain in ("schedule", "weather", "navigate")]
    tables = {
        "headline": headline_table(results),
        "ttos-1": ttos_table(results, "camrest", ["f1_micro", "f1_macro"]),
        "ttos-2": ttos_table(results, "incar", ["f1_micro", *by_domain]),
        "ttos-5": ablation_table(results),
        "teachers": teachers_table(results),
        "dast-1": dast_table(results, data.MULTIWOZ),
        "dast-3": dast_table(results, data.SGD_TARGETS),
        "dast-4": shots_table(results),
    }
    return re.sub(
        r"(<!-- table (\S+) -->\n).*?(<!-- end -->)", lambda m: f"{m[1]}{tables[m[2]]}\n{m[3]}", page, flags=re.S
    )


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=f"any of {', '.join(TABLES)}")
    parser.add_argument("--record", type=Path, default=RECORD, help="another record; the docs are then left alone")
    parser.add_argument("--runs", type=Path, default=Path("runs/reproduce"), help="where the run folders go")
    arguments = parser.parse_args(argv)
    if unknown := set(arguments.tables) - set(TABLES):
        parser.error(f"no table {min(unknown)}; choose from {', '.join(TABLES)}")
    groups: dict[str, list[str]] = {}  # by first job, so that no two processes ever run the same one
    for group in (group for table in arguments.tables for group in TABLES[table]):
        groups.setdefault(group[0], []).extend(group)
    git = subprocess.run(["git", "describe", "--always", "--dirty"], cwd=ROOT, capture_output=True, text=True)
    rank, processes = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    with data.plain_errors(subprocess.CalledProcessError):
        for group in list(groups.values())[rank::processes]:
            run_group(group, arguments.record, arguments.runs, git.stdout.strip())
    for page in PAGES if arguments.record == RECORD else ():
        partial = page.with_name(f"{page.name}.{rank}.part")  # another process may be reading the page
        partial.write_text(with_tables(page.read_text(encoding="utf-8"), read_record(RECORD)), encoding="utf-8")
        partial.replace(page)


if __name__ == "__main__":
    main()

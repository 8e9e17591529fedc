"""Draw a run, or the figures of the docs. Needs the `figures` extra.

    python scripts/figures.py RUN     a run's curves, and its gates or token weights, into RUN
    python scripts/figures.py         the figures of docs/results.md, from docs/results.jsonl

A run that is not finished is drawn as far as it has come.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from scripts import efficiency, record, run_figures, tables, verdicts
from scripts.record import Results
from support.errors import plain_errors

SYSTEMS = {"student": "S#", "teacher_dp": "T_DP", "teacher_kb": "T_KB", "ttos": "TTOS"}
CURVES = {"dast": "DAST", "maml": "MAML", "transfer": "transfer", "fixed": "MAML, fixed rule"}
COLOURS = {
    "holds": "#00795a",
    "holds, but smaller": "#2a7fb8",
    "not found": "#c25400",
    "reversed": "#a0203c",
    "cannot tell": "#707070",
}


def draw_claims(axes: Axes, claims: Sequence[verdicts.Claim]) -> None:
    labels = []
    for row, claim in enumerate(claims):
        gain = verdicts.interval(claim.gains)
        verdict = verdicts.verdict(gain, claim.claimed)
        colour = COLOURS[verdict]
        axes.plot([gain.low, gain.high], [row, row], color=colour, linewidth=2.5)
        axes.plot(gain.mean, row, "o", color=colour)
        if claim.claimed is not None:
            axes.plot(claim.claimed, row, "kD", markerfacecolor="white", zorder=3)
        axes.text(
            1.02, row, verdict, color=colour, va="center", transform=axes.get_yaxis_transform()
        )
        basis = f"{claim.where}, {len(claim.gains)} {claim.unit}"
        labels.append(f"{claim.text}: {claim.score}\n({basis})")
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(range(len(claims)), labels, fontsize=9)
    axes.set_ylim(len(claims) - 0.5, -0.5)


def claims(results: Results) -> Figure:
    """Every claim of both papers that has a verdict."""
    ttos = verdicts.judged(*verdicts.ttos_claims(results))
    dast = verdicts.judged(*verdicts.dast_claims(results))
    panels = {
        f"TTOS on {corpus}: gain in points": [claim for claim in ttos if claim.where == corpus]
        for corpus in record.CORPORA.values()
    }
    panels |= {
        "DAST: gain in points": [claim for claim in dast if claim.score != "weight"],
        "DAST: extra weight, where a token's mean is 1": [c for c in dast if c.score == "weight"],
    }
    panels = {title: some for title, some in panels.items() if some}
    heights = [len(some) for some in panels.values()]
    figure = Figure((9, 0.4 * sum(heights) + 0.75 * len(panels) + 0.4), layout="constrained")
    grid = figure.add_gridspec(len(panels), height_ratios=heights)
    for row, (title, some) in enumerate(panels.items()):
        axes = figure.add_subplot(grid[row])
        draw_claims(axes, some)
        axes.set_title(title, fontsize=10, loc="left")
    figure.suptitle("Our gain (●) with its 95% interval, and the paper's gain (◇)")
    return figure


def by_passes(results: Results) -> Figure:
    """Scores against the passes over the shots."""
    targets = list(tables.mean_curves(results, "success"))
    figure = Figure((9, 1.9 * len(targets) + 0.8), layout="constrained")
    grid = figure.add_gridspec(len(targets), len(efficiency.SCORES))
    points = [*map(str, efficiency.PASSES), "default"]
    markers = dict(zip(CURVES, "os^x"))
    colours = {name: f"C{i}" for i, name in enumerate(CURVES)}  # the same in every panel
    legend = {}
    for column, score in enumerate(efficiency.SCORES):
        for row, (target, curves) in enumerate(tables.mean_curves(results, score).items()):
            if not np.any(list(curves.values())):  # police has empty beliefs, so no Slot F1
                continue
            axes = figure.add_subplot(grid[row, column])
            for name, curve in curves.items():
                (line,) = axes.plot(points, curve, marker=markers[name], color=colours[name])
                legend[CURVES[name]] = line
            axes.set(ylabel=score, title=target)
    figure.supxlabel("passes over the shots")
    figure.legend(legend.values(), legend, loc="outside upper center", ncols=len(legend))
    return figure


def bleu_by_turn(results: Results) -> Figure:
    """TTOS's Figure 2."""
    figure = Figure((6, 3.4), layout="constrained")
    axes = figure.subplots()
    runs = [run for run in tables.runs_of(results, "camrest") if "bleu_by_turn" in run["evidence"]]
    for (system, label), marker in zip(SYSTEMS.items(), "os^x"):
        bleu = np.mean([run["evidence"]["bleu_by_turn"][system] for run in runs], 0)
        axes.plot(
            [*map(str, range(1, len(bleu))), f"{len(bleu)} and later"],
            bleu,
            marker=marker,
            label=label,
        )
    seeds = ", ".join(str(run["config"]["seed"]) for run in runs)
    axes.set(xlabel="turn", ylabel="BLEU", title=f"CamRest test set (seeds: {seeds})")
    axes.legend()
    return figure


def token_weights(results: Results) -> Figure:
    replies = results[record.dast_job("restaurant", "dast")]["weights"]
    return run_figures.token_weights(replies, "restaurant")


def learning_curves(results: Results) -> Figure:
    """Dev scores by stage. A later TTOS stage begins at the epoch of S# that it starts from."""
    figure = Figure((11, 3.3), layout="constrained")
    *panels, meta = figure.subplots(1, 3)
    stages = tables.runs_of(results, "camrest")[0]["stages"]
    for axes, score in zip(panels, tables.TTOS_SCORES):
        for system, label in SYSTEMS.items():
            start = 0 if system == "student" else stages["student"]["best_epoch"]
            points = [
                (epoch, point[score])
                for epoch, point in enumerate(stages[system]["curve"], start)
                if epoch > 2
            ]
            axes.plot(*zip(*points), marker=".", label=label)
        axes.set(xlabel="epoch", ylabel=f"dev {score}", title="CamRest, seed 0")
    for method in record.METHODS:
        if run := results.get(record.dast_job("hotel", method)):
            losses = [-point["score"] for point in run["stages"]["meta_train"]["curve"][1:]]
            meta.plot(range(1, len(losses) + 1), losses, marker=".", label=method)
    meta.set(xlabel="epoch", ylabel="the sources' dev loss", title="Meta-training for hotel")
    for axes in figure.axes:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend()
    return figure


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("run", type=Path, nargs="?", metavar="RUN")
    parser.add_argument("--out", type=Path, metavar="DIR", help="where the pictures go")
    arguments = parser.parse_args(argv)
    out = arguments.out or arguments.run or record.ROOT / "docs" / "figures"
    with plain_errors():
        if arguments.run:
            pictures = run_figures.of_run(arguments.run)
        else:
            results = record.read()
            drawers = claims, by_passes, bleu_by_turn, token_weights, learning_curves
            pictures = {draw.__name__.replace("_", "-"): draw(results) for draw in drawers}
        out.mkdir(parents=True, exist_ok=True)
        for name, figure in pictures.items():
            figure.savefig(out / f"{name}.png", dpi=110)
            print(out / f"{name}.png")


if __name__ == "__main__":
    main()

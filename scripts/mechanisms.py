"""The tables of docs/mechanisms.md, made from the record."""

from collections.abc import Iterator
from typing import Any

from scripts import record, tables
from scripts.record import CONTROL, DEV_TARGETS, SECOND_ORDER, Results, dast_job, draws_of, ttos_job
from scripts.tables import cell, markdown


def kept(run: dict[str, Any], stage: str) -> dict[str, float]:
    """The dev figures of the epoch that a stage kept."""
    return run["stages"][stage]["curve"][run["stages"][stage]["best_epoch"]]


def epochs(run: dict[str, Any], stage: str) -> str:
    return f"{run['stages'][stage]['best_epoch']} of {len(run['stages'][stage]['curve']) - 1}"


def ttos_runs(results: Results, flags: str = "") -> list[dict[str, Any]]:
    commands = [ttos_job("camrest", seed, flags) for seed in record.MECHANISM_SEEDS]
    return [results[command] for command in commands if command in results]


def stages_table(results: Results) -> str:
    systems = {
        "S#": ("student", ""),
        "T_DP": ("teacher_dp", ""),
        "T_KB": ("teacher_kb", ""),
        "TTOS": ("ttos", ""),
        "the control": ("ttos", CONTROL),
    }
    rows = []
    for label, (stage, flags) in systems.items():
        runs = ttos_runs(results, flags)
        by_seed = [
            ", ".join(f"{kept(run, stage)[score]:.1f}" for run in runs)
            for score in ("bleu", "f1_micro")
        ]
        means = cell([kept(run, stage) for run in runs], ["bleu", "f1_micro"])
        rows.append([label, ", ".join(epochs(run, stage) for run in runs), *by_seed, means])
    dev = ["dev `bleu`", "dev `f1_micro`", "mean of both"]
    return markdown(["", "epoch kept", *dev], rows)


def discriminators_table(results: Results) -> str:
    rows = []
    for run in ttos_runs(results):
        accuracies = [point["d_accuracy"] for point in run["stages"]["ttos"]["curve"]]
        on_a_copy = run["evidence"]["d_accuracy_on_a_copy"]
        figures = accuracies[0], kept(run, "ttos")["d_accuracy"], accuracies[-1], on_a_copy
        rows.append([str(run["config"]["seed"]), *(f"{figure:.3f}" for figure in figures)])
    header = ["untrained", "at the epoch kept", "at the last epoch", "between S# and its copy"]
    return markdown(["seed", *header], rows)


def dast_runs(results: Results, *methods: str) -> Iterator[tuple[list[str], dict[str, Any]]]:
    for target in DEV_TARGETS:
        for method in methods:
            if run := results.get(dast_job(target, method)):
                yield [target, method], run


def inner_step_table(results: Results) -> str:
    rows = []
    for label, run in dast_runs(results, "maml", "dast"):
        before, after = (kept(run, "meta_train")[name] for name in ("loss_before", "loss_after"))
        second = [run["evidence"][name] for name in ("no_step", "own_domain", "other_domain")]
        same_batch = f"{before:.2f} → {after:.2f} (−{100 * (1 - after / before):.0f}%)"
        rows.append([*label, same_batch, *(f"{loss:.3f}" for loss in second)])
    second_batch = ["second batch: no step", "own domain's step", "another domain's step"]
    return markdown(["target", "method", "the same batch", *second_batch], rows)


def teacher_table(results: Results) -> str:
    rows = []
    for command in dast_job("restaurant", "dast"), *record.WEAKER_L2, record.PAPERS_L2:
        if run := results.get(command):
            entropy = f"{kept(run, 'meta_train')['entropy']:.2f}"
            bound = f"{100 * run['evidence']['weights_at_a_bound']:.1f}%"
            early_loss = f"{run['stages']['meta_train']['curve'][2]['loss_after']:.2f}"
            draws = draws_of(results, command)
            scores = cell(draws, ["success", "bleu"]) if len(draws) > 1 else ""
            rows.append([f"{run['config']['l2']:g}", entropy, bound, early_loss, scores])
    figures = ["`entropy`", "weights at a bound", "`loss_after` in epoch 2", "Success / BLEU"]
    return markdown(["`--l2`", *figures], rows)


def orders_table(results: Results) -> str:
    rows = []
    for order, command in (1, dast_job("restaurant", "maml")), (2, SECOND_ORDER):
        if run := results.get(command):
            points = run["stages"]["meta_train"]["curve"][1:5]
            losses = [f"{p['loss_before']:.2f} → {p['loss_after']:.2f}" for p in points]
            probed = [run["evidence"][name] for name in ("norm_order_1", "norm_order_2", "cosine")]
            rows.append([str(order), *losses, *(f"{figure:.2f}" for figure in probed)])
    gradients = ["norm at order 1", "at order 2", "cosine"]
    return markdown(["order", "epoch 1", "2", "3", "4", *gradients], rows)


TABLES: tables.Tables = {
    "stages": stages_table,
    "discriminators": discriminators_table,
    "inner-step": inner_step_table,
    "teacher": teacher_table,
    "orders": orders_table,
}

"""Does the mechanism of a finished run act? Figures that its curves do not show, from dev data.

    python scripts/probe.py RUN

docs/mechanisms.md explains each figure.
"""

import argparse
import copy
import json
import random
import statistics
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import common
import dast
import data
import ttos
from extras import bounded_teacher, dast_plus, dot_attention, ttos_plus
from support.checkpoints import load_file, load_model
from support.errors import plain_errors

Steps = Sequence[Sequence[dast.Batch]]  # each step has a batch of each source domain


def against_its_own_copy(folder: Path, epochs: int = 3) -> dict[str, float]:
    """Train a discriminator between a fixed S# and its copy. Dropout stays on, on dev too."""
    model = load_model(folder, "ttos.py")
    settings = ttos_plus.Settings(**model["config"])
    vocabulary = common.Vocabulary(model["words"])
    splits = data.load_corpus(settings.dataset).splits
    rng = common.seed_all(settings.seed, "probe")
    student = ttos_plus.network_class(settings)(vocabulary, settings)
    student.load_state_dict(load_file(folder / "student.pt")["best"])
    twin = copy.deepcopy(student)
    D = ttos.Discriminator(len(vocabulary), settings)
    optimiser = common.adam(D, settings.discriminator_lr)

    def batches(split: str) -> list[ttos.Batch]:
        examples = ttos.make_examples(splits[split], vocabulary)
        groups = common.shuffled_batches(examples, settings.batch_size, ttos.lengths, rng)
        return [ttos.collate(some, student) for some in groups]

    for _ in range(epochs):
        for batch in batches("train"):
            with torch.no_grad():
                P_student = student(batch)
            (P_twin,) = ttos.teacher_outputs([twin], student, batch)
            loss = ttos.discriminator_loss(D, P_student, P_twin, common.through_eos(batch.reply))
            common.descend(optimiser, loss, settings.clip)
    accuracy = ttos.discriminator_accuracy(student, [twin], nn.ModuleList([D]), batches("dev"))
    return {"d_accuracy_on_a_copy": accuracy}


def meta_trained(folder: Path) -> tuple[dast.Student, dast.MetaTeacher | None, list[data.Domain]]:
    """The networks that meta-training kept, and their sources."""
    settings = dast_plus.Settings(**load_model(folder, "dast.py")["config"])
    sources = data.load_domains(settings.sources)
    dialogs = [dialog for source in sources for dialog in dast.split(source)[0]]
    student = dot_attention.Student(common.Vocabulary(dast.words_of(dialogs)), settings)
    teacher = bounded_teacher.MetaTeacher(settings) if settings.method == "dast" else None
    dast.together(student, teacher).load_state_dict(load_file(folder / "meta_train.pt")["best"])
    return student, teacher, sources


def dev_steps(student: dast.Student, sources: Sequence[data.Domain]) -> Steps:
    """The sources' dev turns, in random batches."""
    # Each step has two halves of a domain's dev dialogs to draw on, so that a second batch never
    # shares a dialog with the first.
    rng = random.Random(0)
    steps = []
    for step in range(8):
        batches = []
        for source in sources:
            dev = dast.split(source)[1]
            half = dev[step % 2 :: 2] or dev
            examples = dast.labelled_examples(half, source, student.vocabulary)
            some = common.shuffled(examples, rng)[: student.settings.batch_size]
            batches.append(dast.collate(some, student))
        steps.append(batches)
    return steps


def second_batch(student: dast.Student, teacher: Any, steps: Steps) -> dict[str, float]:
    """A batch's loss without a step, and after one on another batch of its own or other domains."""
    losses: dict[str, list[float]] = {"no_step": [], "own_domain": [], "other_domain": []}

    @torch.no_grad()
    def loss_of(batch: dast.Batch, weights: dict[str, Tensor]) -> float:
        token_losses = functional_call(student, weights, (batch,))
        return dast.weighted_loss(token_losses, batch, dast.uniform(batch.reply)).item()

    for firsts, seconds in zip(steps[::2], steps[1::2]):
        losses["no_step"] += [loss_of(second, {}) for second in seconds]
        for k, first in enumerate(firsts):
            omega = dast.token_weights(teacher, student, first)
            M_prime = dast.inner_step(student, dast.weighted_loss(student(first), first, omega), 1)
            for j, second in enumerate(seconds):
                losses["own_domain" if j == k else "other_domain"].append(loss_of(second, M_prime))
    return {name: statistics.fmean(values) for name, values in losses.items() if values}


def compare_orders(student: dast.Student, teacher: Any, steps: Steps) -> dict[str, float]:
    """The meta-gradient's norm at each order, and the cosine between the two."""
    gradients = []
    for order in 1, 2:
        student.settings = replace(student.settings, order=order)
        rows = []
        for batches in steps[:4]:
            dast.meta_gradient(student, teacher, batches, learners=student)
            rows.append(torch.cat([p.grad.flatten() for p in student.parameters()]))  # type: ignore
        gradients.append(torch.stack(rows))
    first, second = gradients
    return {
        "norm_order_1": first.norm(dim=1).mean().item(),
        "norm_order_2": second.norm(dim=1).mean().item(),
        "cosine": torch.cosine_similarity(first, second).mean().item(),
    }


@torch.no_grad()
def weights_at_a_bound(student: dast.Student, teacher: Any, steps: Steps) -> dict[str, float]:
    """A softmax's bounds are 0 and 1. At 0 means under a twentieth of the reply's mean weight."""
    at_a_bound = []
    for batch in (batch for batches in steps for batch in batches):
        omega = teacher(batch, student)
        shares = omega / omega.sum(1, keepdim=True)
        extreme = (shares < 0.05 * dast.uniform(batch.reply)) | (shares > 0.95)
        at_a_bound.append(extreme[batch.reply != common.PAD])
    return {"weights_at_a_bound": torch.cat(at_a_bound).float().mean().item()}


def probe(folder: Path) -> dict[str, float]:
    if (folder / "student.pt").exists():
        return against_its_own_copy(folder)
    student, teacher, sources = meta_trained(folder)
    steps = dev_steps(student, sources)
    figures = second_batch(student, teacher, steps) | compare_orders(student, teacher, steps)
    if teacher is not None:
        figures |= weights_at_a_bound(student, teacher, steps)
    return figures


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("run", type=Path, metavar="RUN", help="the folder of a finished run")
    with plain_errors():
        print(json.dumps(probe(parser.parse_args(argv).run)))


if __name__ == "__main__":
    main()

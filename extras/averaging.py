"""--average: keep the mean of the weights over many steps (Polyak and Juditsky, 1992)."""

import random
from collections.abc import Callable, Sequence
from typing import Any

from torch import nn
from torch.optim.swa_utils import AveragedModel

import common
from support.keys import Key
from support.runs import Run


def fit_averaged(
    run: Run,
    name: str,
    key: Key,
    model: nn.Module,
    *,
    batches: Callable[[random.Random], Sequence[Any]],
    step: Callable[[Any], common.Figures],
    others: Sequence[nn.Module] = (),
    **options: Any,
) -> dict[str, Any]:
    """`common.fit`, but what is validated and kept is the mean of the weights over each epoch.

    The mean takes the model's place there, and the model learns on beside it.
    """
    mean = AveragedModel(model)

    def new_epoch(rng: random.Random) -> Sequence[Any]:
        mean.n_averaged.zero_()
        return batches(rng)

    def step_and_average(batch: Any) -> common.Figures:
        figures = step(batch)
        mean.update_parameters(model)
        return figures

    options |= {"batches": new_epoch, "step": step_and_average, "others": [model, *others]}
    stage = common.fit(run, name, key, mean.module, **options)
    model.load_state_dict(mean.module.state_dict())
    return stage

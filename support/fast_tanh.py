"""tanh, by a way that a CPU takes faster. A reader of the papers can skip this file."""

from typing import Any

import torch
from torch import Tensor

WORTH_IT = 30_000  # elements; on fewer, the call through Python costs more than it saves


class Tanh(torch.autograd.Function):
    """tanh x = 2 sigmoid(2x) - 1. On an AMD core, torch's sigmoid takes a third of tanh's time."""

    generate_vmap_rule = True

    @staticmethod
    def forward(x: Tensor) -> Tensor:
        return (2 * x).sigmoid_().mul_(2).sub_(1)

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Tensor) -> None:
        context.save_for_backward(output)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return torch.ops.aten.tanh_backward(gradient, *context.saved_tensors)


def tanh(x: Tensor) -> Tensor:
    return Tanh.apply(x) if x.is_cpu and x.numel() >= WORTH_IT else torch.tanh(x)

"""Bound a training step's memory by its tokens. A reader of the papers can skip this file.

Attention keeps a vector for each pair of an input word and a reply word until the backward pass.
A batch with too many such pairs goes through the network in pieces, and each piece is computed
again when its gradient is due. That costs time, and leaves the gradient as it is.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

MOST_PAIRS = 2_500_000  # no batch of the papers' corpora has as many
PAIRS_IN_A_PIECE = 500_000
ENCODING = 32  # encoding an input word takes the memory of about this many pairs
WORDS_IN_A_PAIR = 50  # so many scores over the vocabulary take the memory of about one pair
TEACHER_SCORES_IN_A_PAIR = 12  # and so do so many of the meta-teacher's, between two tokens
SECOND_ORDER = 3  # DAST keeps about this many times as much for a pair as TTOS does


def pairs_in(batch: Any) -> int:
    """Any field of word ids may be attended to. Only a batch is a named tuple with a `reply`."""
    if not hasattr(batch, "_fields") or not hasattr(batch, "reply"):
        return 0
    B, T = batch.reply.shape
    words = [field for field in batch if isinstance(field, Tensor) and field.dtype == torch.long]
    S = sum(field.shape[1] for field in words)
    pairs = B * S * (T + ENCODING) + B * T * batch.width // WORDS_IN_A_PAIR
    if not hasattr(batch, "belief"):  # it is TTOS's
        return pairs
    return SECOND_ORDER * (pairs + B * S * S // TEACHER_SCORES_IN_A_PAIR)


def is_large(batch: Any) -> bool:
    return pairs_in(batch) > MOST_PAIRS


def pieces_of(batch: Any) -> list[Any]:
    B = len(batch.reply)
    size = max(1, B * PAIRS_IN_A_PIECE // pairs_in(batch))
    return [
        batch._make(x[start : start + size] if isinstance(x, Tensor) else x for x in batch)
        for start in range(0, B, size)
    ]


Function = Callable[..., Sequence[Tensor]]


def pulled_back(function: Function, count: int, *tensors: Tensor) -> Sequence[Tensor]:
    """(A function's `count` inputs, its outputs' gradients) -> its inputs' gradients."""
    inputs, gradients = tensors[:count], tensors[count:]
    is_differentiated = torch.is_grad_enabled()
    if not is_differentiated:
        inputs = tuple(x.detach().requires_grad_() for x in inputs)
    with torch.enable_grad():
        outputs = function(*inputs)
    return torch.autograd.grad(
        outputs, inputs, gradients, create_graph=is_differentiated, materialize_grads=True
    )


class Recomputed(torch.autograd.Function):
    """function(*inputs), which keeps only its inputs for the backward pass.

    Its gradient is of this kind too. That of torch's checkpoint is not, so at order 2 it keeps all.
    """

    @staticmethod
    def forward(context: Any, function: Function, *inputs: Tensor) -> tuple[Tensor, ...]:
        context.function = function
        context.save_for_backward(*inputs)
        return tuple(function(*inputs))

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        inputs = context.saved_tensors
        backwards = functools.partial(pulled_back, context.function, len(inputs))
        return None, *Recomputed.apply(backwards, *inputs, *gradients)


class Method(nn.Module):
    """One method of a network, as a module for `functional_call`."""

    def __init__(self, network: nn.Module, method: Callable[..., Any]) -> None:
        super().__init__()
        self.network = network
        self.forward = functools.partial(method, network)


def recomputed(method: Method, *arguments: Any) -> Sequence[Tensor]:
    """The method's tensors, by the weights that the network has now, which may be MAML's M'."""
    weights = dict(method.named_parameters())
    device = next(iter(weights.values())).device
    seed = int(torch.randint(2**62, (), device="cpu"))

    def function(*values: Tensor) -> Sequence[Tensor]:
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            torch.manual_seed(seed)  # so that dropout is the same each time
            output = functional_call(method, dict(zip(weights, values)), arguments)
        return [output] if isinstance(output, Tensor) else output

    return Recomputed.apply(function, *weights.values())


def bounded[Forward: Callable[..., Any]](forward: Forward) -> Forward:
    """For a network's method that takes a batch, and gives one tensor or several, batch first."""

    @functools.wraps(forward)
    def call(network: nn.Module, batch: Any, *others: Any, **named: Any) -> Any:
        is_recording = batch.reply.is_cuda and torch.cuda.is_current_stream_capturing()
        if is_recording or not is_large(batch):
            return forward(network, batch, *others, **named)
        method = Method(network, functools.partial(forward, **named))
        outputs = [recomputed(method, piece, *others) for piece in pieces_of(batch)]
        joined = [torch.cat(parts) for parts in zip(*outputs)]
        return joined[0] if len(joined) == 1 else joined

    return call  # type: ignore[return-value]

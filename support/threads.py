"""Run independent calls of a network on two threads. This changes only the speed on a CPU.

DAST's tensors are so small that a second core hardly speeds up one operation. It does more good by
taking another batch, since torch lets other threads run while it computes.
"""

import copy
import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import nn

from support.memory import pairs_in

WORKERS = 2  # each holds a batch's activations, so more would multiply the memory
MOST_PAIRS_SIDE_BY_SIDE = 1_700_000  # larger batches go one at a time, for the same reason
draws_numbers: set[Any] = set()  # the functions and networks that were seen to use chance


@functools.cache
def workers(threads_each: int) -> ThreadPoolExecutor:
    def start() -> None:
        torch.get_num_threads()  # torch sets a thread up on first use, and would undo the next line
        torch.set_num_threads(threads_each)
        torch.set_flush_denormal(True)

    return ThreadPoolExecutor(WORKERS, initializer=start)


def stand_in(argument: Any) -> Any:
    """A network with modules of its own, but the very same parameters.

    `functional_call` swaps a module's weights for a while, which another thread must not see.
    """
    if not isinstance(argument, nn.Module):
        return argument
    twin = copy.copy(argument)
    twin._parameters = dict(argument._parameters)
    twin._modules = {name: stand_in(module) for name, module in argument._modules.items()}
    return twin


def in_threads[Result](function: Callable[..., Result], calls: Sequence[Any]) -> list[Result]:
    """`function(*arguments)` for each of `calls`, in their order. A batch comes last."""
    kind = function, type(calls[0][0])
    is_worth_it = len(calls) > 1 and torch.get_num_threads() >= WORKERS
    fits_twice = all(pairs_in(arguments[-1]) <= MOST_PAIRS_SIDE_BY_SIDE for arguments in calls)
    if not is_worth_it or not fits_twice or kind in draws_numbers:
        return [function(*arguments) for arguments in calls]
    with_gradients = torch.is_grad_enabled()

    def call(arguments: Any) -> Result:
        with torch.set_grad_enabled(with_gradients):
            return function(*map(stand_in, arguments))

    chance = torch.get_rng_state()
    results = list(workers(torch.get_num_threads() // WORKERS).map(call, calls))
    if not torch.equal(chance, torch.get_rng_state()):
        # The threads took random numbers in no fixed order, so a seed would not repeat this.
        torch.set_rng_state(chance)
        draws_numbers.add(kind)
        return in_threads(function, calls)
    return results

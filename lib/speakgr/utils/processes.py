"""Share work among the processes that torchrun starts. It all works with one process too.

Every process runs the same code and makes these calls in the same order. Gradients are
averaged, so each process's loss is scaled to make their mean the loss of the whole batch.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any, ParamSpec, TypeVar

import torch
import torch.distributed as dist

from speakgr.errors import UserError
from speakgr.utils.sequences import Item

Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")
# Inside `repeatable`: the results of earlier attempts that are still to be given again, and all.
_attempt: tuple[list[Any], list[Any]] | None = None


def count() -> int:
    """Return the number of processes that train together."""
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    """Return this process's number, counted from 0."""
    return dist.get_rank() if count() > 1 else 0


def gather(value: Item) -> list[Item]:
    """Return every process's value, by rank."""
    if count() == 1:
        return [value]
    to_repeat, exchanged = _attempt or ([], [])
    if to_repeat:
        return deepcopy(to_repeat.pop(0))
    values: list[Any] = [value] * count()
    dist.all_gather_object(values, value)
    if _attempt:
        exchanged.append(deepcopy(values))
    return values


@contextmanager
def repeatable(exchanged: list[Any]) -> Iterator[None]:
    """Let this process attempt a block again, while the others go through it only once.

    Give every attempt the same list, in which the results of `gather` collect. A later attempt
    gets those results again, in order, and meets the other processes where the last one failed.
    """
    global _attempt
    _attempt = list(exchanged), exchanged
    try:
        yield
    finally:
        _attempt = None


def mean(value: float) -> float:
    """Return the mean of every process's value."""
    return sum(gather(value)) / count()


def on_first(
    work: Callable[Arguments, Result], *arguments: Arguments.args, **options: Arguments.kwargs
) -> Result:
    """Call `work` in the first process only, and give all processes its result or `UserError`."""
    try:
        outcome: Any = work(*arguments, **options) if rank() == 0 else None
    except UserError as error:
        outcome = error
    outcome = gather(outcome)[0]
    if isinstance(outcome, UserError):
        raise outcome
    return outcome


def spread(
    work: Callable[[Sequence[Item]], Sequence[Result]], items: Sequence[Item]
) -> list[Result]:
    """Return `work(items)`, one result for each item, dividing the items among processes."""
    own = items[rank() :: count()]
    by_process = gather(work(own) if own else [])
    return [by_process[index % count()][index // count()] for index in range(len(items))]


def micro_batches(items: Sequence[Item], size: int) -> Iterator[tuple[Sequence[Item], int]]:
    """Yield this process's part of `items`, `size` at a time, with a scale for each summed loss.

    Given the same `size`, all processes get equally many micro-batches, since under FSDP a pass
    waits for the others. A process that has no item left repeats the first, at a scale of 0.
    """
    each = math.ceil(len(items) / count())  # neighbours stay together, as they may begin alike
    own = items[rank() * each : (rank() + 1) * each]
    for start in range(0, each, size):
        part = own[start : start + size]
        yield (part, count()) if part else (items[:1], 0)


def average_gradients(weights: Sequence[torch.Tensor]) -> None:
    """Average the gradients over the processes, once the step's last backward pass is done."""
    if count() == 1:
        return
    for weight in weights:
        if weight.grad is None:  # another process may have used it
            weight.grad = torch.zeros_like(weight)
        dist.all_reduce(weight.grad.div_(count()))

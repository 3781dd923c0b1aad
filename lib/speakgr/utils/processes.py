"""Share work among the processes that torchrun starts. With one process, all of it is plain.

Every process runs the same code and makes these calls in the same order. Gradients are
averaged, so each process's loss is scaled to make their mean the loss of the whole batch.
"""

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
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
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
    return sum(gather(value)) / count()


def on_first(
    work: Callable[Arguments, Result], *arguments: Arguments.args, **options: Arguments.kwargs
) -> Result:
    """Only the first process does the work. The others wait, and get its result or its refusal."""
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
    """`work(items)`, with each process taking a share. `work` gives a result for each item."""
    share = items[rank() :: count()]
    shares = gather(work(share) if share else [])
    return [shares[index % count()][index // count()] for index in range(len(items))]


def micro_batches(items: Sequence[Item], size: int) -> Iterator[tuple[Sequence[Item], int]]:
    """This process's share of `items`, `size` at a time, each with a scale for its summed loss.

    With one `size`, all get equally many, since under FSDP a pass waits for the others. One that
    is left without an item repeats another's, at a scale of 0.
    """
    each = -(-len(items) // count())  # neighbours stay together, as they may begin alike
    share = items[rank() * each : (rank() + 1) * each]
    for start in range(0, each, size):
        part = share[start : start + size]
        yield (part, count()) if part else (items[:1], 0)


def average_gradients(weights: Sequence[torch.Tensor]) -> None:
    """After the last backward pass, so that until then each process goes at its own pace."""
    for weight in weights if count() > 1 else []:
        if weight.grad is None:  # another process may have used it
            weight.grad = torch.zeros_like(weight)
        dist.all_reduce(weight.grad.div_(count()))

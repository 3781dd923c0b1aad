"""Measure the time and memory of two ways to do a job, and check that their results agree."""

import logging
import os
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from itertools import accumulate, cycle, islice
from typing import Any

import numpy as np
import torch
from torch.profiler import ProfilerActivity, profile

from speakgr.config import Config, SidSettings

os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # the profiler would announce each start and stop
REPEATS = 5
SMOKE_DIVISOR = 32  # divides every size for the tiny model, whose bench is a quick check
PAPER_SIDS = SidSettings(embedder="hashed", levels=5, codes=256)
log = logging.getLogger("speakgr.bench")


@dataclass(frozen=True)
class Finding:
    """Hold one measurement of our code and of the stock code."""

    name: str  # ends with the unit
    ours: Any  # one number, or one for each round
    stock: Any
    _: KW_ONLY
    is_cost: bool = False  # both are ours, and the ratio is what the first costs over the second

    def record(self) -> dict[str, Any]:
        """Return both medians and their ratio, which says how many times better ours is.

        `low` and `high` are the least and the greatest ratio in any one round.
        """
        if self.is_cost:
            above, below = self.ours, self.stock
        else:
            above, below = self.stock, self.ours
        ratios = np.divide(above, below)
        return {
            "name": self.name,
            "ours": np.median(self.ours),
            "stock": np.median(self.stock),
            "ratio": np.median(above) / np.median(below),
            "low": ratios.min(),
            "high": ratios.max(),
        }


def scaled(size: int, config: Config) -> int:
    """Return a problem's size, which is made smaller for the tiny model."""
    return size // SMOKE_DIVISOR if config.model.name == "tiny" else size


def random_sids(count: int, shape: SidSettings = PAPER_SIDS) -> torch.Tensor:
    """Return random SIDs, (count, levels). The codes' values do not affect the time."""
    generator = torch.Generator().manual_seed(0)
    return torch.randint(shape.codes, (count, shape.levels), generator=generator)


def in_turn(items: Sequence[Any], count: int, first: int) -> list[Any]:
    """Return `count` items from position `first` on, wrapping around at the end."""
    return list(islice(cycle(items), first, first + count))


def require_same(
    name: str, ours: Any, stock: Any, *, bfloat16: bool = False, exact: bool = False
) -> None:
    """Raise an `AssertionError` unless two results agree, so that wrong code is never timed."""
    if exact:
        tolerance = 0.0
    elif bfloat16:
        tolerance = 0.05
    else:
        tolerance = 1e-3
    torch.testing.assert_close(
        torch.as_tensor(ours).cpu().double(),
        torch.as_tensor(stock).cpu().double(),
        rtol=tolerance,
        atol=tolerance / 100,
        msg=lambda difference: f"{name}: our answer is not the stock way's. {difference}",
    )


def interleave(
    works: Mapping[str, Callable[[int], object]], device: torch.device, repeats: int | None = None
) -> dict[str, np.ndarray]:
    """Time each function in several rounds, and return its seconds in each.

    They take turns, so that a slow spell of the machine affects them alike. Each is given the
    round's number, from 1. Round 0 is left to the caller, to check results and warm up.
    """
    rounds = [
        {name: seconds(partial(work, number), device) for name, work in works.items()}
        for number in range(1, (repeats or REPEATS) + 1)
    ]
    return {name: np.array([times[name] for times in rounds]) for name in works}


def peak_bytes(work: Callable[[], object], device: torch.device) -> int:
    """Return the most tensor memory that `work` holds at once, as the allocator counts it."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        work()
        return torch.cuda.max_memory_allocated(device) - before
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recording:
        work()
    profiler: Any = recording.profiler
    events = [event for event in profiler.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events))


def seconds(work: Callable[[], object], device: torch.device) -> float:
    """Return the time that `work` takes, including whatever it queues on the device."""
    wait = torch.get_device_module(device).synchronize
    wait()
    started = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - started

"""How a comparison is timed, weighed and checked."""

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
SMOKE_DIVISOR = 32  # of every size, so that the tiny model's bench is a quick check
PAPER_SIDS = SidSettings(embedder="hashed", levels=5, codes=256)
log = logging.getLogger("speakgr.bench")


@dataclass(frozen=True)
class Finding:
    name: str  # ends with the unit
    ours: Any  # one figure, or one for each round
    stock: Any
    _: KW_ONLY
    is_cost: bool = False  # both are ours, and the ratio is what the first costs over the second

    def record(self) -> dict[str, Any]:
        """Medians, and their ratio: how many times better ours is. The rounds' ratios bound it."""
        above, below = (self.ours, self.stock) if self.is_cost else (self.stock, self.ours)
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
    return size // SMOKE_DIVISOR if config.model.name == "tiny" else size


def random_sids(count: int, shape: SidSettings = PAPER_SIDS) -> torch.Tensor:
    """Any codes take the same time."""
    generator = torch.Generator().manual_seed(0)
    return torch.randint(shape.codes, (count, shape.levels), generator=generator)


def in_turn(items: Sequence[Any], count: int, first: int) -> list[Any]:
    """`count` items from position `first` on, beginning again at the end."""
    return list(islice(cycle(items), first, first + count))


def require_same(
    name: str, ours: Any, stock: Any, *, bfloat16: bool = False, exact: bool = False
) -> None:
    """A path that gives another answer is never timed."""
    tolerance = 0 if exact else 0.05 if bfloat16 else 1e-3
    torch.testing.assert_close(
        *(torch.as_tensor(answer).cpu().double() for answer in (ours, stock)),
        rtol=tolerance,
        atol=tolerance / 100,
        msg=lambda difference: f"{name}: our answer is not the stock way's. {difference}",
    )


def interleave(
    works: Mapping[str, Callable[[int], object]], device: torch.device, repeats: int | None = None
) -> dict[str, np.ndarray]:
    """Each work's seconds by round. They take turns, so that a slow spell hits them alike.

    A work is given the number of the round, from 1; round 0 is the caller's, to check and warm.
    """
    rounds = [
        {name: seconds(partial(work, number), device) for name, work in works.items()}
        for number in range(1, (repeats or REPEATS) + 1)
    ]
    return {name: np.array([times[name] for times in rounds]) for name in works}


def peak_bytes(work: Callable[[], object], device: torch.device) -> int:
    """The most tensor memory that `work` holds at once, counted by the allocator."""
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
    """The time that `work` takes, with whatever it queues on the device."""
    wait = torch.get_device_module(device).synchronize
    wait()
    started = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - started

"""Log live curves to TensorBoard or Weights & Biases, through accelerate's trackers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from accelerate import PartialState, tracking

from speakgr.errors import UserError
from speakgr.training.loop import Record
from speakgr.utils import processes


def require_tracker(name: str | None) -> None:
    """Refuse a tracker that is not installed."""
    if name and name not in map(str, tracking.get_available_trackers()):
        raise UserError(f"train.tracker: {name} is not installed. Run `pip install {name}`.")


@contextmanager
def tracked(
    name: str | None, method: Path, settings: dict[str, Any], history: Sequence[Record]
) -> Iterator[Callable[[Record], None]]:
    """Yield a function that logs a step. A resumed method's `history` is logged again first."""
    if name is None or processes.rank() > 0:
        yield lambda record: None
        return
    PartialState()  # the trackers and their logger need accelerate's state to exist
    if name == "wandb":
        place = {"group": method.parent.name, "name": method.name, "dir": method}
        tracker = tracking.WandBTracker("speakgr", config=settings, **place)
    else:  # the purge hides the steps that a stopped run took after its last checkpoint
        tracker = tracking.TensorBoardTracker("tensorboard", method, purge_step=1)

    def log(record: Record) -> None:
        numbers = {key: float(v) for key, v in record.items() if isinstance(v, int | float)}
        tracker.log(numbers, step=record["step"])

    tracker.start()
    try:
        for record in history:
            log(record)
        yield log
    finally:
        tracker.finish()

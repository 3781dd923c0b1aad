"""Make Ctrl-C and SIGTERM wait for the end of the training step, so that it can be saved."""

import logging
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from speakgr.runs.signals import handling
from speakgr.utils import processes

ECHO_SECONDS = 1.0  # a launcher may pass on a Ctrl-C that the terminal has sent too
NOTICE = b"\nStopping when this step is saved. Interrupt again to stop without saving.\n"
log = logging.getLogger(__name__)


@contextmanager
def holding_signals(folder: Path) -> Iterator[Callable[[Callable[[], None]], None]]:
    """Hold back signals during the block, and yield a function to call between steps.

    That function takes another, which saves the training into `folder`. If any process has had a
    signal, all of them save, and then the signal takes its course. A signal that comes after the
    last call waits for the end of the block.
    """
    received = 0
    since = 0.0

    def hold(number: int, _frame: Any) -> None:
        """Note the first signal, and stop at once on a second Ctrl-C."""
        nonlocal received, since
        if not received:
            received = number
            since = time.monotonic()
            with suppress(OSError):  # unbuffered, since the signal may have interrupted a write
                os.write(2, NOTICE if processes.rank() == 0 else b"")
        elif number == signal.SIGINT and time.monotonic() - since >= ECHO_SECONDS:
            raise KeyboardInterrupt

    def stop_if_asked(save: Callable[[], None]) -> None:
        """Save and stop, if any process has had a signal."""
        if number := max(processes.gather(received)):
            save()
            log.warning("Saved %s. The same command or call goes on from there.", folder)
            if callable(handlers[number]):
                handlers[number](number, None)
            if number == signal.SIGINT:
                raise KeyboardInterrupt
            raise SystemExit(128 + number)

    with handling(hold) as handlers:
        yield stop_if_asked
    stop_if_asked(lambda: None)

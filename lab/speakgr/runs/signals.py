"""Handle Ctrl-C and SIGTERM for the length of a block."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any


@contextmanager
def handling(
    handler: Callable[..., None], numbers: Sequence[int] = (signal.SIGINT, signal.SIGTERM)
) -> Iterator[dict[int, Any]]:
    """Handle these signals with `handler` during the block, and yield their former handlers.

    An ignored signal stays ignored. Outside the main thread, Python lets no handler change.
    """
    before = {number: signal.getsignal(number) for number in numbers}
    is_main = threading.current_thread() is threading.main_thread()
    with ExitStack() as restoring:
        for number, former in before.items():
            if is_main and former not in (None, signal.SIG_IGN):
                signal.signal(number, handler)
                restoring.callback(signal.signal, number, former)
        yield before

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
    """Yield the former handlers. An ignored signal stays so, and only the main thread gets any."""
    before = {number: signal.getsignal(number) for number in numbers}
    with ExitStack() as restoring:
        for number, former in before.items():
            is_main = threading.current_thread() is threading.main_thread()
            if is_main and former not in (None, signal.SIG_IGN):
                restoring.callback(signal.signal, number, signal.signal(number, handler))
        yield before

"""Execute one notebook with papermill, and fail where papermill alone would carry on."""

import logging
import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import papermill
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_core.utils import run_sync
from nbclient.exceptions import CellExecutionError, DeadKernelError
from nbclient.output_widget import OutputWidget
from papermill.clientwrap import PapermillNotebookClient
from papermill.engines import Engine, papermill_engines

from speakgr.errors import UserError
from speakgr.headless import FOR_PAGES
from speakgr.runs.signals import handling

ENGINE = "speakgr"
log = logging.getLogger(__name__)
# papermill cannot read a default such as "sft@lr=1e-3", and says so, though it needs none.
logging.getLogger("papermill.translators").setLevel(logging.ERROR)


@contextmanager
def shared_kernel() -> Iterator[AsyncKernelManager]:
    """Yield one kernel for several notebooks, so that torch is imported only once.

    Only variables are cleared between them, so they must leave nothing else behind.
    """
    kernel = _OwnKernel(kernel_name="python3")
    try:
        yield kernel
    finally:
        if kernel.has_kernel:
            run_sync(kernel.shutdown_kernel)(now=True)


def execute(
    path: Path, result: Path, parameters: dict[str, Any], kernel: AsyncKernelManager | None = None
) -> None:
    """Execute the notebook at `path` into the copy `result`, in a new kernel unless one is given.

    A cell that fails raises a `UserError`, which names the notebook and the cell.
    """
    try:
        papermill.execute_notebook(
            _as_template(path.absolute()),  # recorded in the copy, where its page finds pictures
            _as_template(result),
            parameters,
            engine_name=ENGINE,
            kernel_name="python3",
            language="python",
            progress_bar=False,
            kernel=kernel,
        )
    except UserError as error:
        raise UserError(f"{path.name}, {error}\nThe executed copy is {result}.") from error


def _as_template(path: Path) -> str:
    """Return the path with its braces doubled, since papermill reads it as a format string."""
    return str(path).replace("{", "{{").replace("}", "}}")


class _OwnKernel(AsyncKernelManager):
    """This kernel runs the present interpreter, even if another is registered as `python3`."""

    def __init__(self, **options: Any) -> None:
        """Hide every registered kernel, which leaves only ipykernel's own."""
        options["kernel_spec_manager"] = KernelSpecManager(kernel_dirs=[])
        super().__init__(**options)
        self.transport_encryption = "auto"  # where the kernel can; it warns otherwise


class _SilentOutput(OutputWidget):
    """This stand-in for an Output widget sends nothing back to the kernel.

    nbclient's own sends its state on the socket whose reply it awaits. The send can swallow that
    reply's wake-up, and the run then waits for ever. `explore` keeps clear of this, but a reader's
    own `interact` does not.
    """

    def send(self, *arguments: Any, **options: Any) -> None:
        """Drop the message."""


class _StrictClient(PapermillNotebookClient):
    """This client stops at any error, even one inside a widget or a `SystemExit(0)`."""

    failure: str | None = None
    stopped_by = 0  # a signal's number
    stopped_at = 0.0
    is_busy = False

    def __init__(self, *arguments: Any, **options: Any) -> None:
        """Make a client whose Output widgets are silent."""
        super().__init__(*arguments, **options)
        self.widget_registry["@jupyter-widgets/output"]["OutputModel"] = _SilentOutput

    def process_message(self, message: dict[str, Any], *place: Any) -> Any:
        """Handle a message from the kernel, and remember the first traceback among them."""
        if message["msg_type"] == "error" and self.failure is None:
            self.failure = "{ename}: {evalue}".format(**message["content"])
        return super().process_message(message, *place)

    def stop(self, number: int, frame: Any) -> None:
        """Interrupt the kernel at the first signal, so that training saves. A second kills it.

        The kernel has a session of its own, so the terminal's signals do not reach it.
        """
        if not self.stopped_by:
            self.stopped_by = number
            self.stopped_at = time.monotonic()
            if self.is_busy:
                log.warning(
                    "\nStopping once the cell has saved its work. Ctrl-C again ends it now."
                )
                run_sync(self.km.interrupt_kernel)()
        elif self.is_busy and time.monotonic() > self.stopped_at + 1:  # make sends one signal twice
            run_sync(self.km.provisioner.kill)()

    def execute_cell(self, cell: Any, index: int) -> None:
        """Execute one cell, and raise an error if it failed or if a signal has arrived."""
        try:
            if not self.stopped_by:
                self.is_busy = True
                super().execute_cell(cell, index)
        except CellExecutionError as error:  # a wrong use of a magic fails with no traceback
            self.failure = self.failure or f"{error.ename}: {error.evalue}"
        except DeadKernelError:
            self.failure = "The kernel died. If memory ran out, lower train.micro_batch_size."
        finally:
            self.is_busy = False
            if self.stopped_by:
                raise KeyboardInterrupt
            if self.failure:
                first_line = cell.source.partition("\n")[0]
                raise UserError(f"cell [{self.code_cells_executed}] ({first_line}): {self.failure}")


class _StrictEngine(Engine):
    """This engine makes papermill execute a notebook with `_StrictClient`."""

    @classmethod
    def execute_managed_notebook(cls, manager: Any, kernel_name: str, **given: Any) -> None:
        """Execute every cell, and then clear the variables of a kernel that is shared."""
        client = _StrictClient(
            manager,
            km=given.get("kernel"),
            kernel_name=kernel_name,
            kernel_manager_class=_OwnKernel,
            extra_arguments=["--ext=speakgr.headless.shell"],
            timeout=None,
            startup_timeout=120,
            stderr_file=sys.stderr,  # training's progress bar
        )
        environment = dict(os.environ)
        # Only the course shares a kernel. A reader's view may be too slow to draw at every value.
        if given.get("kernel"):
            environment[FOR_PAGES] = "1"
        try:
            with handling(client.stop):
                client.execute(env=environment)
        finally:
            if client.kc:  # the kernel lives on
                client.kc.execute("%reset -f", silent=True)
                client.kc.stop_channels()
            if client.stopped_by:  # the signal was only put off
                signal.raise_signal(client.stopped_by)


papermill_engines.register(ENGINE, _StrictEngine)

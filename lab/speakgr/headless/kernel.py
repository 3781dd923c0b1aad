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
from nbclient.exceptions import DeadKernelError
from nbclient.output_widget import OutputWidget
from papermill.clientwrap import PapermillNotebookClient
from papermill.engines import Engine, papermill_engines

from speakgr.errors import UserError
from speakgr.headless import FOR_PAGES
from speakgr.utils.signals import handling

ENGINE = "speakgr"
log = logging.getLogger(__name__)
# papermill cannot read a default such as "sft@lr=1e-3", and says so, though it needs none.
logging.getLogger("papermill.translators").setLevel(logging.ERROR)


@contextmanager
def shared_kernel() -> Iterator[AsyncKernelManager]:
    """For notebooks that leave nothing behind but variables: torch is then imported only once."""
    kernel = _OwnKernel(kernel_name="python3")
    try:
        yield kernel
    finally:
        if kernel.has_kernel:
            run_sync(kernel.shutdown_kernel)(now=True)


def execute(
    path: Path, result: Path, parameters: dict[str, Any], kernel: AsyncKernelManager | None = None
) -> None:
    try:
        papermill.execute_notebook(
            path,
            result,
            parameters,
            engine_name=ENGINE,
            kernel_name="python3",
            language="python",
            progress_bar=False,
            kernel=kernel,
        )
    except UserError as error:
        raise UserError(f"{path.name}, {error}\nThe executed copy is {result}.") from error


class _OwnKernel(AsyncKernelManager):
    """This interpreter, whichever other one the user has registered as `python3`."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options | {"kernel_spec_manager": KernelSpecManager(kernel_dirs=[])})
        self.transport_encryption = "auto"  # where the kernel can; it warns otherwise


class _SilentOutput(OutputWidget):
    """nbclient echoes an Output widget's state to the kernel on the socket whose reply it awaits.

    The send can swallow that reply's wake-up, and the run then waits for ever. `explore` keeps
    clear of this, but a reader's own `interact` does not.
    """

    def send(self, *arguments: Any, **options: Any) -> None:
        pass


class _StrictClient(PapermillNotebookClient):
    """Any traceback stops the run: one inside a widget, and that of `SystemExit(0)`, too."""

    failure: str | None = None
    stopped_by = 0  # a signal's number
    stopped_at = 0.0
    is_busy = False

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.widget_registry["@jupyter-widgets/output"]["OutputModel"] = _SilentOutput

    def process_message(self, message: dict[str, Any], *place: Any) -> Any:
        if message["msg_type"] == "error" and self.failure is None:
            self.failure = "{ename}: {evalue}".format(**message["content"])
        return super().process_message(message, *place)

    def stop(self, number: int, frame: Any) -> None:
        """Pass a signal on, since the kernel has a session of its own, and let training save."""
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
        try:
            if not self.stopped_by:
                self.is_busy = True
                super().execute_cell(cell, index)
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
    @classmethod
    def execute_managed_notebook(cls, manager: Any, kernel_name: str, **given: Any) -> None:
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
        # Only in the course: a view of the reader's own may be too slow to draw at every value.
        environment = os.environ | ({FOR_PAGES: "1"} if given.get("kernel") else {})
        try:
            with handling(client.stop):
                client.execute(env=environment)
        finally:
            if client.kc:  # the kernel lives on
                client.kc.execute("%reset -f", silent=True)
                client.kc.stop_channels()
            if client.stopped_by:  # it was only put off
                signal.raise_signal(client.stopped_by)


papermill_engines.register(ENGINE, _StrictEngine)

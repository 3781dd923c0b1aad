"""Execute notebooks with papermill, and fail where papermill alone would carry on."""

import logging
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import papermill
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from papermill.clientwrap import PapermillNotebookClient
from papermill.engines import Engine, papermill_engines

from speakgr import runs
from speakgr.config import default_folder
from speakgr.errors import UserError
from speakgr.export import write_pages
from speakgr.files import notebooks_folder, read_json
from speakgr.parameters import lesson_config

CONFIG_PARAMETERS = ("profile", "data", "model", "seed", "overrides")
log = logging.getLogger(__name__)


def find(requests: Sequence[str]) -> list[Path]:
    """Each request is a notebook's number or a file. With none, the whole course."""
    course = {path.name[:2]: path for path in sorted(notebooks_folder().glob("[0-9][0-9]_*.ipynb"))}
    paths = [course.get(request.zfill(2), Path(request)) for request in requests]
    for path in paths:
        if path.suffix != ".ipynb" or not path.is_file():
            raise UserError(
                f"There is no notebook {path}. Give an .ipynb file, or one of {', '.join(course)}."
            )
    if len({path.name for path in paths}) < len(paths):
        raise UserError(f"Two of {', '.join(requests)} have the same name. Give each name once.")
    return paths or list(course.values())


def copy(paths: Sequence[Path], folder: Path) -> None:
    if taken := [path.name for path in paths if (folder / path.name).exists()]:
        raise UserError(f"{folder / taken[0]} exists. Nothing was copied; choose another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path in paths:
            shutil.copyfile(path, folder / path.name)
    except OSError as error:
        raise UserError(f"Cannot copy to {folder}: {error.strerror}. Choose another.") from error


def run(paths: Sequence[Path], parameters: Mapping[str, Any]) -> Path:
    """Write executed copies and their pages into the run folder, and return the first page."""
    config = lesson_config(**{k: v for k, v in parameters.items() if k in CONFIG_PARAMETERS})
    out = Path(str(parameters.get("out") or default_folder(config)))
    executed = out / runs.EXECUTED_FOLDER
    accepted = {path: _accepted(path, parameters, out) for path in paths}
    for path in paths:
        if path.resolve().parent == executed.resolve():
            raise UserError(f"{path} would be overwritten by its own copy. Move it elsewhere.")
    runs.make_folder(out)
    executed.mkdir(exist_ok=True)
    done = {page.with_suffix(".ipynb") for page in executed.glob("*.html")}
    try:
        for path, given in accepted.items():
            log.info("Running %s.", path.name)
            result = executed / path.name
            done.discard(result)
            result.with_suffix(".html").unlink(missing_ok=True)
            _execute(path, result, given)
            done.add(result)
    finally:
        index = write_pages(sorted(path for path in done if path.exists()), executed)
    return index


def _accepted(path: Path, parameters: Mapping[str, Any], out: Path) -> dict[str, Any]:
    """The parameters to inject. papermill would only warn of one that the notebook lacks."""
    if not isinstance(notebook := read_json(path), dict) or "cells" not in notebook:
        raise UserError(f"{path} has no cells. Give a notebook that JupyterLab can open.")
    declared = papermill.inspect_notebook(path, parameters=None) if _is_tagged(notebook) else {}
    if unknown := [name for name in parameters if name not in [*declared, "out"]]:
        raise UserError(
            f"{path.name} has no parameter {unknown[0]!r}. It has {', '.join(declared) or 'none'}; "
            "for a setting, use --set key=value."
        )
    given = {**parameters, "out": str(out.absolute())}
    return {name: value for name, value in given.items() if name in declared}


def _is_tagged(notebook: dict[str, Any]) -> bool:
    return any("parameters" in cell["metadata"].get("tags", []) for cell in notebook["cells"])


def _execute(path: Path, result: Path, parameters: dict[str, Any]) -> None:
    try:
        papermill.execute_notebook(
            path,
            result,
            parameters,
            engine_name="speakgr",
            kernel_name="python3",
            language="python",
            progress_bar=False,
        )
    except _CellError as error:
        raise UserError(f"{path.name}, {error}\nThe traceback is in {result}.") from error


class _CellError(Exception):
    pass


class _OwnKernel(AsyncKernelManager):
    """This interpreter, whichever other one the user has registered as `python3`."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options | {"kernel_spec_manager": KernelSpecManager(kernel_dirs=[])})
        self.transport_encryption = "auto"  # where the kernel can; it warns otherwise


class _StrictClient(PapermillNotebookClient):
    """Any traceback stops the run: one inside a widget, and that of `SystemExit(0)`, too."""

    failure: str | None = None

    def process_message(self, message: dict[str, Any], *place: Any) -> Any:
        if message["msg_type"] == "error" and self.failure is None:
            self.failure = "{ename}: {evalue}".format(**message["content"])
        return super().process_message(message, *place)

    def execute_cell(self, cell: Any, index: int) -> None:
        try:
            super().execute_cell(cell, index)
        finally:
            if self.failure:
                first_line = cell.source.partition("\n")[0]
                raise _CellError(f"cell [{cell.execution_count}] ({first_line}): {self.failure}")


class _StrictEngine(Engine):
    @classmethod
    def execute_managed_notebook(cls, manager: Any, kernel_name: str, **unused: Any) -> None:
        _StrictClient(
            manager,
            kernel_name=kernel_name,
            kernel_manager_class=_OwnKernel,
            timeout=None,
            startup_timeout=120,
            stderr_file=sys.stderr,  # training's progress bar
        ).execute()


papermill_engines.register("speakgr", _StrictEngine)

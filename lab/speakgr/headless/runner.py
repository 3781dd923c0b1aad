"""`speakgr notebooks`: find them, check their parameters, execute them and write their pages."""

import ast
import logging
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import nbformat

from speakgr import runs
from speakgr.config import default_folder
from speakgr.errors import UserError
from speakgr.headless.kernel import execute, shared_kernel
from speakgr.headless.parameters import REFERENCE, lesson_config
from speakgr.headless.website import INDEX_PAGE, title_of, write_index, write_page
from speakgr.utils.files import bundled, notebooks_folder

CONFIG_PARAMETERS = ("profile", "data", "model", "seed", "overrides")
COURSE_LENGTH = 6  # the notebooks that `make run` fits into half an hour
COURSE_NOTICE = (
    "The whole course trains a real model three times: about 30 minutes on two cores, less\n"
    "whatever the run folder holds. To skip the wait, add --profile reference (our recorded run)\n"
    'or --profile smoke (a tiny random model); with make, ARGS="--profile smoke".'
)
log = logging.getLogger(__name__)


def find(requests: Sequence[str], *, everything: bool = False) -> list[Path]:
    """Each request is a notebook's number or a file. With none, the course or `everything`."""
    course = {path.name[:2]: path for path in sorted(notebooks_folder().glob("[0-9][0-9]_*.ipynb"))}
    paths = [course.get(request.zfill(2), Path(request)) for request in requests]
    for path in paths:
        if path.suffix != ".ipynb" or not path.is_file():
            raise UserError(
                f"There is no notebook {path}. Give an .ipynb file, or one of {', '.join(course)}."
            )
    if len({path.name for path in paths}) < len(paths):
        raise UserError(f"Two of {', '.join(requests)} have the same name. Give each name once.")
    return paths or list(course.values())[: None if everything else COURSE_LENGTH]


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
    """Write executed copies and their pages into the run folder, and return their index."""
    defaults = {path: _defaults(path) for path in paths}
    known = dict.fromkeys(chain(*defaults.values()))
    if unknown := [name for name in parameters if name not in [*known, "profile", "out"]]:
        raise UserError(
            f"{paths[0].name} has no parameter {unknown[0]!r}. Choose from "
            f"{', '.join(known) or 'none'}; for a setting, use --set key=value."
        )
    lessons = [found | dict(parameters) for found in defaults.values() if "overrides" in found]
    out = _run_folder(lessons or [dict(parameters)])
    executed = out / runs.EXECUTED_FOLDER
    for path in paths:
        if path.resolve().parent == executed.resolve():
            raise UserError(f"{path} would be overwritten by its own copy. Move it elsewhere.")
    runs.make_folder(out)
    executed.mkdir(exist_ok=True)
    if any(lesson.get("profile") == "course" for lesson in lessons):
        log.info(COURSE_NOTICE)

    given = {**parameters, "out": str(out.absolute())}
    now = {path.stem: path for path in paths}
    earlier = {
        old.stem: old for old in executed.glob("*.ipynb") if old.with_suffix(".html").exists()
    }
    links = {stem: title_of(path) for stem, path in sorted((earlier | now).items())}
    for stem in earlier.keys() - now.keys():  # for their links
        write_page(earlier[stem], links)
    write_index(executed, links)
    with shared_kernel() as kernel:
        for path, declared in defaults.items():
            result = executed / path.name
            is_ours = path.parent == notebooks_folder()
            result.with_suffix(".html").unlink(missing_ok=True)
            own = {name: given[name] for name in given if name in declared}
            if given == {"profile": REFERENCE, "out": given["out"]} and (kept := recording(path)):
                shutil.copyfile(kept, result)
            else:
                log.info("Running %s.", path.name)
                execute(path, result, own, kernel if is_ours else None)
            # Now, so that a reader can begin while the rest trains.
            log.info("Wrote %s.", write_page(result, links))
    write_index(executed, links)  # by now there may be a report to link to
    return executed / INDEX_PAGE


def recording(path: Path) -> Path | None:
    """Our executed copy of a notebook, unless it has been edited since."""

    def sources(notebook: Path) -> list[str]:
        return [cell.source for cell in nbformat.read(notebook, as_version=4).cells]

    kept = bundled("reference") / runs.EXECUTED_FOLDER / path.name
    return kept if kept.exists() and sources(kept) == sources(path) else None


def _defaults(path: Path) -> dict[str, Any]:
    """What the notebook's parameters cell assigns; a value that is not a literal counts as None.

    papermill would only warn of a parameter that is not among them, and its own reader skips
    a line such as `methods = "sft@lr=1e-3"`.
    """
    try:
        cells = nbformat.read(path, as_version=4).cells
        code = [cell.source for cell in cells if "parameters" in cell.metadata.get("tags", [])]
        statements = ast.parse("\n".join(code)).body
    except (ValueError, AttributeError, SyntaxError, nbformat.ValidationError) as error:
        raise UserError(
            f"{path}: {error}. Give a notebook whose parameters cell is plain Python."
        ) from error
    defaults: dict[str, Any] = {}
    for line in statements:
        if isinstance(line, ast.Assign | ast.AnnAssign) and line.value:
            name = ast.unparse(line.targets[0] if isinstance(line, ast.Assign) else line.target)
            defaults[name] = None
            with suppress(ValueError):
                defaults[name] = ast.literal_eval(line.value)
    return defaults


def _run_folder(lessons: Sequence[Mapping[str, Any]]) -> Path:
    """The folder that the notebooks' parameters lead to. A bad setting is refused on the way."""
    folders = set()
    for lesson in lessons:
        config = lesson_config(
            **{name: lesson[name] for name in CONFIG_PARAMETERS if name in lesson}
        )
        folders.add(Path(str(lesson.get("out") or default_folder(config))))
    if len(folders) > 1:
        names = " and ".join(sorted(map(str, folders)))
        raise UserError(f"These notebooks use different run folders, {names}. Run them apart.")
    return folders.pop()

"""Find notebooks, and copy them or else execute them and write their pages."""

import ast
import logging
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import nbformat
from filelock import FileLock, Timeout

from speakgr.config import default_folder
from speakgr.errors import UserError
from speakgr.headless.folder import notebooks_folder
from speakgr.headless.kernel import execute, shared_kernel
from speakgr.headless.parameters import REFERENCE, lesson_config
from speakgr.headless.website import INDEX_PAGE, Links, title_of, write_index, write_page
from speakgr.runs.folder import EXECUTED_FOLDER, LOCK_FILE, make_folder
from speakgr.utils.files import bundled

CONFIG_PARAMETERS = ("profile", "data", "model", "seed", "overrides")
COURSE_LENGTH = 6  # the notebooks on the paper's method, which `make run` executes
COURSE_NOTICE = (
    "The whole course trains a real model three times: about 10 minutes on two cores, less\n"
    "whatever the run folder holds. To skip the wait, add --profile reference (our recorded run)\n"
    'or --profile smoke (a tiny random model); with make, ARGS="--profile smoke".'
)
PROFILE_LINE = re.compile(r"""^(profile\b[^=\n]*=\s*)(None|"[^"]*"|'[^']*')""", re.MULTILINE)
log = logging.getLogger(__name__)


def find(requests: Sequence[str], *, everything: bool = False) -> list[Path]:
    """Return the notebooks that are requested, each by its number or as a file.

    With no request, return those that `make run` executes, or all of ours if `everything`.
    """
    ours = sorted(notebooks_folder().glob("[0-9][0-9]_*.ipynb"))
    if not requests:
        return ours if everything else ours[:COURSE_LENGTH]
    course = {path.name[:2]: path for path in ours}
    paths = [course.get(request.zfill(2), Path(request)) for request in requests]
    for path in paths:
        if path.suffix != ".ipynb" or not path.is_file():
            raise UserError(
                f"There is no notebook {path}. Give an .ipynb file, or one of {', '.join(course)}."
            )
    if len({path.name for path in paths}) < len(paths):
        raise UserError(f"Two of {', '.join(requests)} have the same name. Give each name once.")
    return paths


def copy(paths: Sequence[Path], folder: Path, parameters: Mapping[str, Any]) -> None:
    """Copy files into a folder, and write the profile, if one is given, into each notebook.

    Other parameters are refused. They may hold paths, and JupyterLab would start those from the
    copy's folder and not from this one.
    """
    for name in parameters:
        if name != "profile":
            raise UserError(
                f"--copy can set only the profile, and not {name}. Nothing was copied. Leave the "
                "other options out, and edit the parameters cell of each copy."
            )
    for path in paths:
        if (folder / path.name).exists():
            raise UserError(
                f"{folder / path.name} exists. Nothing was copied; choose another folder."
            )
    contents = {path: path.read_bytes() for path in paths}
    if "profile" in parameters:
        profile = parameters["profile"]
        lesson_config(profile)  # this refuses an unknown one
        for path in paths:
            # Our scripts have no profile, and notebook 12 shows the same study under every one.
            if not _is_ours(path) or (path.suffix == ".ipynb" and "profile" in _defaults(path)):
                contents[path] = _with_profile(path, profile).encode()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, content in contents.items():
            (folder / path.name).write_bytes(content)
    except OSError as error:
        raise UserError(f"Cannot copy to {folder}: {error.strerror}. Choose another.") from error


def _with_profile(path: Path, profile: str) -> str:
    """Return the text of a notebook whose parameters cell assigns this profile instead."""
    if "profile" in _defaults(path):
        notebook = nbformat.read(path, as_version=4)
        for cell in _parameters_cells(notebook):
            cell.source, count = PROFILE_LINE.subn(rf'\1"{profile}"', cell.source)
            if count:
                return nbformat.writes(notebook) + "\n"
    raise UserError(
        f'The parameters cell of {path} has no line such as profile = "course". Nothing was '
        "copied. Add that line, or leave out --profile."
    )


def run(paths: Sequence[Path], parameters: Mapping[str, Any]) -> Path:
    """Write executed copies and their pages into the run folder, and return their index."""
    defaults = {path: _defaults(path) for path in paths}
    _check_names(parameters, defaults)
    lessons = [found | dict(parameters) for found in defaults.values() if "overrides" in found]
    out = _run_folder(lessons or [dict(parameters)])
    executed = out / EXECUTED_FOLDER
    for path in paths:
        if path.resolve().parent == executed.resolve():
            raise UserError(f"{path} would be overwritten by its own copy. Move it elsewhere.")
    make_folder(out)

    given = {**parameters, "out": str(out.absolute())}
    is_as_recorded = given.keys() == {"profile", "out"} and given["profile"] == REFERENCE
    with _locked(executed), shared_kernel() as kernel:
        if any(lesson.get("profile") == "course" for lesson in lessons):
            log.info(COURSE_NOTICE)
        links = _link_pages(executed, paths)
        for path, declared in defaults.items():
            result = executed / path.name
            result.with_suffix(".html").unlink(missing_ok=True)
            if is_as_recorded and (recorded := recording(path)):
                shutil.copyfile(recorded, result)
            else:
                log.info("Running %s.", path.name)
                own = {name: value for name, value in given.items() if name in declared}
                execute(path, result, own, kernel if _is_ours(path) else None)
            # Write the page now, so that a reader can begin while the rest trains.
            page = write_page(result, links)
            log.info("Wrote %s.", page)
        write_index(executed, links)  # by now there may be a report to link to
    return executed / INDEX_PAGE


def _check_names(parameters: Mapping[str, Any], defaults: Mapping[Path, Mapping[str, Any]]) -> None:
    """Refuse a parameter that none of the notebooks has. papermill would only warn of it."""
    known = dict.fromkeys(chain.from_iterable(defaults.values()))  # each name once, in order
    for name in parameters:
        if name not in known and name not in ("profile", "out"):
            first_notebook = next(iter(defaults))
            raise UserError(
                f"{first_notebook.name} has no parameter {name!r}. Choose from "
                f"{', '.join(known) or 'none'}; for a setting, use --set key=value."
            )


@contextmanager
def _locked(executed: Path) -> Iterator[None]:
    """Create the folder of pages, and refuse any other command that would write pages there.

    The run folder's own lock cannot serve, since the notebooks' kernel takes it to train.
    """
    executed.mkdir(exist_ok=True)
    try:
        held = FileLock(executed / LOCK_FILE).acquire(timeout=0)
    except Timeout as error:
        raise UserError(
            f"Another `speakgr notebooks` is writing in {executed}. Wait, or choose another --out."
        ) from error
    with held:
        yield


def _link_pages(executed: Path, coming: Sequence[Path]) -> Links:
    """Link the index and the folder's earlier pages to the coming ones, and return all links."""
    coming_names = {path.name for path in coming}
    earlier = [
        path
        for path in executed.glob("*.ipynb")
        if path.name not in coming_names and path.with_suffix(".html").exists()
    ]
    in_order = sorted([*earlier, *coming], key=lambda path: path.stem)
    links = {path.stem: title_of(path) for path in in_order}
    for path in earlier:
        write_page(path, links)
    write_index(executed, links)
    return links


def _is_ours(path: Path) -> bool:
    """Return whether a file is one of the course's own, and not a reader's."""
    return path.parent == notebooks_folder()


def recording(path: Path) -> Path | None:
    """Return our executed copy of a notebook, or None if there is none with the same cells."""
    recorded = bundled("reference") / EXECUTED_FOLDER / path.name
    if recorded.exists() and _sources(recorded) == _sources(path):
        return recorded
    return None


def _sources(path: Path) -> list[str]:
    """Return the source of each cell of a notebook."""
    return [cell.source for cell in nbformat.read(path, as_version=4).cells]


def _parameters_cells(notebook: Any) -> list[Any]:
    """Return the cells that have papermill's `parameters` tag."""
    return [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", [])]


def _defaults(path: Path) -> dict[str, Any]:
    """Return what the notebook's parameters cell assigns, with None for what is not a literal.

    papermill's own reader would skip a line such as `methods = "sft@lr=1e-3"`.
    """
    try:
        cells = _parameters_cells(nbformat.read(path, as_version=4))
        statements = ast.parse("\n".join(cell.source for cell in cells)).body
    except (ValueError, AttributeError, SyntaxError, nbformat.ValidationError) as error:
        raise UserError(
            f"{path}: {error}. Give a notebook whose parameters cell is plain Python."
        ) from error
    defaults: dict[str, Any] = {}
    for line in statements:
        if isinstance(line, ast.Assign | ast.AnnAssign) and line.value:
            target = line.targets[0] if isinstance(line, ast.Assign) else line.target
            name = ast.unparse(target)
            defaults[name] = None
            with suppress(ValueError):
                defaults[name] = ast.literal_eval(line.value)
    return defaults


def _run_folder(lessons: Sequence[Mapping[str, Any]]) -> Path:
    """Return the one run folder that the notebooks' parameters lead to, and refuse bad settings."""
    folders = set()
    for lesson in lessons:
        given = {name: lesson[name] for name in CONFIG_PARAMETERS if name in lesson}
        config = lesson_config(**given)
        folders.add(Path(str(lesson.get("out") or default_folder(config))))
    if len(folders) > 1:
        names = " and ".join(sorted(map(str, folders)))
        raise UserError(f"These notebooks use different run folders, {names}. Run them apart.")
    return folders.pop()

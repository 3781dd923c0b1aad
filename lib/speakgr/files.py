"""Read files with errors that name the line, and write them whole or not at all."""

import hashlib
import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from speakgr.errors import UserError

if TYPE_CHECKING:
    from torch import Tensor


def bundled(name: str) -> Path:
    """An entry of the repository's `data/` folder, which a wheel carries inside the package."""
    package = Path(__file__).parent
    installed = package / "bundled"
    return (installed if installed.is_dir() else package.parents[1] / "data") / name


def notebooks_folder() -> Path:
    """The course, which a wheel carries inside the package too."""
    return bundled("").parent / "notebooks"


def checksum(value: object) -> str:
    """SHA-256 of anything that fits in JSON."""
    digest = hashlib.sha256()
    for piece in json.JSONEncoder().iterencode(value):
        digest.update(piece.encode())
    return digest.hexdigest()


@contextmanager
def reading(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError as error:
        near = error.object[max(error.start - 20, 0) : error.end]
        raise UserError(f"{path}: the end of {near!r} is not UTF-8. Save it as UTF-8.") from error
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}. Check the path.") from error


def read_text(path: Path) -> str:
    with reading(path) as file:
        return file.read()


def read_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each line that is not blank, after its place, `path, line N`, for use in messages."""
    with reading(path) as file:
        for number, line in enumerate(file, start=1):
            if line.strip():
                yield f"{path}, line {number}", line.removesuffix("\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise UserError(
            f"{path}, line {error.lineno}: not valid JSON ({error.msg}). Mend or replace the file."
        ) from error


def read_jsonl(path: Path) -> Iterator[tuple[str, Any]]:
    """Each record, after its place."""
    for place, line in read_lines(path):
        try:
            yield place, json.loads(line)
        except json.JSONDecodeError as error:
            raise UserError(
                f"{place}: not valid JSON ({error.msg}). Put one whole object on each line."
            ) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write a file or a new folder at; it becomes `path` if the block ends."""
    workshop = path.with_name(path.name + ".partial")
    shutil.rmtree(workshop, ignore_errors=True)
    workshop.mkdir(parents=True)
    try:
        yield workshop / path.name
        (workshop / path.name).replace(path)
    finally:
        shutil.rmtree(workshop)


def write_text(path: Path, text: str | Iterable[str]) -> None:
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines([text] if isinstance(text, str) else text)


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def write_jsonl(path: Path, records: Iterable[object]) -> None:
    write_text(path, (json.dumps(record, ensure_ascii=False) + "\n" for record in records))


def append_jsonl(path: Path, record: object) -> None:
    with path.open("a", encoding="utf-8", newline="\n") as file:
        file.write(json.dumps(record, ensure_ascii=False) + "\n")


def write_tensors(
    path: Path, tensors: "dict[str, Tensor]", header: dict[str, str] | None = None
) -> None:
    from safetensors.torch import save_file

    with replacing(path) as draft:
        save_file(tensors, draft, header)

"""Read files with errors that name the line, and write them whole or not at all."""

import hashlib
import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from speakgr.errors import UserError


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
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path}: byte {error.start} is not UTF-8. Save it as UTF-8.") from error
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}. Check the path.") from error


def read_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each line that is not blank, after its place, `path, line N`, for use in messages."""
    # splitlines() would also cut at U+2028 and its kin, which JSON allows inside a string.
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if line.strip():
            yield f"{path}, line {number}", line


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


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="\n")


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def write_jsonl(path: Path, records: Iterable[object]) -> None:
    write_text(path, "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records))

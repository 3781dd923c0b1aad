"""Look for data at a path, under SPEAKGR_DATA, and on the hub."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from speakgr.data.locating import PACKED, locate
from speakgr.errors import UserError, cause_of

HIDDEN = (".", "~$")  # Word and Excel keep a file of the second kind beside one that is open


def find_file(name: str, setting: str) -> Path:
    """Return the file `name`, or raise a `UserError` that names `setting`."""
    path = locate(name)
    if path is None or not path.is_file():
        raise UserError(f"{setting}: {name} does not exist, or is not a file. Check the path.")
    return path


def or_packed(path: Path) -> Path:
    """Return `path`, or a compressed file in its place if only that exists."""
    others = (path.with_name(path.name + suffix) for suffix in ("", *PACKED))
    return next(filter(Path.exists, others), path)


def files_under(folder: Path, pattern: str = "**/*") -> list[Path]:
    """Return a folder's files, by default at any depth, sorted and without hidden ones."""
    return [
        path
        for path in sorted(folder.glob(pattern), key=Path.as_posix)
        if not any(part.startswith(HIDDEN) for part in path.relative_to(folder).parts)
        and (path.is_symlink() or not path.is_dir())
    ]


def beginning(path: Path) -> str:
    """Return the ASCII characters at a file's start, to tell its format by.

    An unreadable file gives an empty string, and its reader will say what is wrong.
    """
    from xopen import xopen

    with suppress(Exception), xopen(path, "rb", threads=0) as file:
        return file.read(4000).replace(b"\0", b"").decode("ascii", "ignore").lstrip()
    return ""


@contextmanager
def fetching(repository: str, remedy: str) -> Iterator[str]:
    """Yield where a dataset is: a copy of its repository under SPEAKGR_DATA, or else the hub."""
    try:
        yield str(locate(repository) or repository)
    except UserError:
        raise
    except Exception as error:  # the hub's client raises many kinds, with no common base
        cause = cause_of(error)
        raise UserError(
            f"Cannot load {repository} ({type(error).__name__}: {cause}). "
            f"Check the network, or {remedy}."
        ) from error


def download(repository: str, subset: str | None, split: str, remedy: str) -> Any:
    """Return the rows of a dataset, from a local copy or from the hub."""
    import datasets

    with fetching(repository, remedy) as source:
        return datasets.load_dataset(source, subset, split=split)

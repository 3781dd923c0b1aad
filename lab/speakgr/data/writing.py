"""Write files of records, and share the writing of many files among processes."""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout
from tqdm import tqdm

from speakgr.utils.files import write_text, writing


def write_jsonl(path: Path, records: Iterable[object]) -> None:
    """Write the records to a JSON Lines file, replacing it."""
    write_text(path, (json.dumps(record, ensure_ascii=False) + "\n" for record in records))


def append_jsonl(path: Path, record: object) -> None:
    """Add one record to the end of a JSON Lines file."""
    with writing(path), path.open("a", encoding="utf-8", newline="\n") as file:
        file.write(json.dumps(record, ensure_ascii=False) + "\n")


def fill_in(paths: Sequence[Path], write: Callable[[int], None], name: str) -> None:
    """Call `write(index)`, which must write all or nothing, for each path that does not exist.

    A process first skips the files that others are writing. Then it waits for each of those, and
    writes it itself if the other process has died.
    """
    for waits in (False, True):
        for index, path in enumerate(tqdm(paths, name, disable=waits or len(paths) < 2)):
            if not path.exists():
                with suppress(Timeout), FileLock(f"{path}.lock", blocking=waits):
                    if not path.exists():
                        write(index)

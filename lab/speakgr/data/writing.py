"""Write files of records, and share the writing of many files among processes."""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout
from tqdm import tqdm

from speakgr.utils.files import write_text, writing


def write_jsonl(path: Path, records: Iterable[object]) -> None:
    write_text(path, (json.dumps(record, ensure_ascii=False) + "\n" for record in records))


def append_jsonl(path: Path, record: object) -> None:
    with writing(path), path.open("a", encoding="utf-8", newline="\n") as file:
        file.write(json.dumps(record, ensure_ascii=False) + "\n")


def fill_in(paths: Sequence[Path], write: Callable[[int], None], name: str) -> None:
    """Call `write(index)`, which must write all or nothing, for each path that does not exist.

    A process passes over what another is writing. Then it waits for those, in case that one dies.
    """
    for waits in (False, True):
        for index, path in enumerate(tqdm(paths, name, disable=waits or len(paths) < 2)):
            if not path.exists():
                with suppress(Timeout), FileLock(f"{path}.lock", blocking=waits):
                    if not path.exists():
                        write(index)

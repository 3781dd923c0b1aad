"""Know a published model or corpus by what it holds, wherever its files lie."""

from collections.abc import Mapping
from typing import Any

from speakgr.utils.files import locate, read_bytes, read_json

COUNT_TOLERANCE = 0.01  # two preparations of one corpus differ by a few documents


def is_near(documents: int, published: int) -> bool:
    return abs(documents - published) <= COUNT_TOLERANCE * published


def is_copy(name: str, marks: Mapping[str, Any]) -> bool:
    """marks: some entries of a model's `config.json`, or a corpus's number of `documents`."""
    if not (path := locate(name)):
        return False
    if "documents" in marks:
        files = path.glob("corpus.jsonl*") if path.is_dir() else [path]
        return is_near(sum(read_bytes(file).count(b"\n") for file in files), marks["documents"])
    return any(marks.items() <= read_json(file).items() for file in path.glob("config.json"))

"""Recognise a local copy of a published model or corpus by its contents."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from xopen import xopen

from speakgr.data.locating import locate
from speakgr.utils.files import read_json

COUNT_TOLERANCE = 0.01  # two preparations of one corpus differ by a few documents


def is_near(documents: int, published: int) -> bool:
    """Return whether a number of documents is within the tolerance of the published one."""
    return abs(documents - published) <= COUNT_TOLERANCE * published


def is_copy(name: str, traits: Mapping[str, Any]) -> bool:
    """Return whether the path `name` holds the published model or corpus that `traits` describe.

    traits: some entries of a model's `config.json`, or a corpus's number of `documents`.
    """
    if not (path := locate(name)):
        return False
    if "documents" in traits:
        files = path.glob("corpus.jsonl*") if path.is_dir() else [path]
        return is_near(sum(map(_count_lines, files)), traits["documents"])
    return any(traits.items() <= read_json(file).items() for file in path.glob("config.json"))


def _count_lines(path: Path) -> int:
    """Return a file's number of lines, or 0 if it cannot be read. Its reader will say why."""
    lines = 0
    with suppress(Exception), xopen(path, "rb", threads=0) as file:
        while piece := file.read(2**20):
            lines += piece.count(b"\n")
        return lines
    return 0

"""What a correction fixed and what it broke, part by part."""

import re
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from speakgr.data.pairs import PARTS, Pair
from speakgr.measure.answers import says
from speakgr.measure.intervals import paired_p_value, proportion_interval


def first_lines(text: str, count: int) -> str:
    """Up to the end of `count` lines that hold text. Blank lines before them stay, for DPO."""
    lines = re.match(rf"(?:\s*\S.*){{1,{count}}}", text)
    return lines[0] if lines else text


def mark(pairs: Sequence[Pair], said: Sequence[str]) -> list[bool]:
    return [says(text, pair.answers) for pair, text in zip(pairs, said, strict=True)]


def marks_by_part(
    pairs: Sequence[Pair], said: Sequence[str], base_said: Sequence[str]
) -> dict[str, dict[str, Any]]:
    """A part without questions is left out."""
    marked = list(zip(pairs, mark(pairs, said), mark(pairs, base_said), strict=True))
    parts = {part: [entry for entry in marked if entry[0].part == part] for part in PARTS}
    return {part: _summary(entries) for part, entries in parts.items() if entries}


def _summary(entries: list[tuple[Pair, bool, bool]]) -> dict[str, Any]:
    ours = [int(now) for _, now, _ in entries]
    base = [int(before) for _, _, before in entries]
    topics = dict.fromkeys(pair.topic for pair, *_ in entries if pair.topic)
    return {
        "questions": len(entries),
        "right": fmean(ours),
        "interval": proportion_interval(ours),
        "fixed": sum(now > before for now, before in zip(ours, base, strict=True)),
        "broken": sum(now < before for now, before in zip(ours, base, strict=True)),
        "p": paired_p_value(ours, base),
        "topics": {
            name: fmean(ok for pair, ok, _ in entries if pair.topic == name) for name in topics
        },
    }


def changes(
    pairs: Sequence[Pair], said: Sequence[str], base_said: Sequence[str]
) -> list[Mapping[str, str]]:
    """Each question that was fixed or broken, with both answers."""
    columns = zip(pairs, said, base_said, mark(pairs, said), mark(pairs, base_said), strict=True)
    return [
        {
            "change": "fixed" if now else "broken",
            "part": pair.part,
            "question": pair.question,
            "right": pair.answers[0],
            "before": old.strip(),
            "after": new.strip(),
        }
        for pair, new, old, now, before in columns
        if now != before
    ]

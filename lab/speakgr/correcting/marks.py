"""What a correction fixed and what it broke, part by part."""

import re
from collections.abc import Sequence

import pandas as pd

from speakgr.data.pairs import PARTS, Pair
from speakgr.measure.answers import says
from speakgr.measure.intervals import paired_p_value, proportion_interval
from speakgr.utils.files import JsonObject


def first_lines(text: str, count: int) -> str:
    """Up to the end of `count` lines that hold text. Blank lines before them stay, for DPO."""
    lines = re.match(rf"(?:\s*\S.*){{1,{count}}}", text)
    return lines[0] if lines else text


def mark(pairs: Sequence[Pair], said: Sequence[str], base_said: Sequence[str]) -> pd.DataFrame:
    """A row for each question. `gain` is 1 if its answer was fixed, and −1 if it was broken."""
    return pd.DataFrame(
        {
            "part": pair.part,
            "topic": pair.topic,
            "question": pair.question,
            "right": pair.answers[0],
            "before": old.strip(),
            "after": new.strip(),
            "score": int(says(new, pair.answers)),
            "gain": says(new, pair.answers) - says(old, pair.answers),
        }
        for pair, new, old in zip(pairs, said, base_said, strict=True)
    )


def marks_by_part(marks: pd.DataFrame) -> dict[str, JsonObject]:
    """Each part's share right, and its changes from the base's. An empty part is left out."""
    parts = marks.groupby("part")
    return {part: _summary(parts.get_group(part)) for part in PARTS if part in parts.groups}


def _summary(marks: pd.DataFrame) -> JsonObject:
    return {
        "questions": len(marks),
        "scores": marks.score.tolist(),
        "base_answered": [int(bool(said)) for said in marks.before],
        "right": float(marks.score.mean()),
        "interval": proportion_interval(marks.score),
        "fixed": sum(marks.gain > 0),
        "broken": sum(marks.gain < 0),
        "p": paired_p_value(marks.score, marks.score - marks.gain),
        "topics": marks[marks.topic != ""].groupby("topic", sort=False).score.mean().to_dict(),
    }


def changes(marks: pd.DataFrame) -> list[dict[str, str]]:
    """Each question that was fixed or broken, with both answers."""
    marks = marks.assign(change=marks.gain.map({1: "fixed", -1: "broken"}))
    columns = ["change", "part", "question", "right", "before", "after"]
    return marks[columns].dropna().to_dict("records")

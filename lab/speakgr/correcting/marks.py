"""Score which answers a correction fixed and which it broke, for each part of the questions."""

import re
from collections.abc import Sequence

import pandas as pd

from speakgr.data.pairs import PARTS, Pair
from speakgr.measure.answers import says
from speakgr.measure.intervals import paired_p_value, proportion_interval
from speakgr.utils.files import JsonObject


def first_lines(text: str, count: int) -> str:
    """Return the text up to the end of its `count`th non-blank line.

    Leading blank lines stay, since DPO trains against the reply as the model wrote it.
    """
    lines = re.match(rf"(?:\s*\S.*){{1,{count}}}", text)
    return lines[0] if lines else text


def mark(pairs: Sequence[Pair], said: Sequence[str], base_said: Sequence[str]) -> pd.DataFrame:
    """Return a table that scores each question. `gain` is 1 if it was fixed, and −1 if broken."""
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


def marks_by_part(table: pd.DataFrame) -> dict[str, JsonObject]:
    """Return the accuracy and the changes from the base model, for each part that has questions."""
    parts = table.groupby("part")
    return {part: _summary(parts.get_group(part)) for part in PARTS if part in parts.groups}


def _summary(table: pd.DataFrame) -> JsonObject:
    """Return the metrics of one part, from its rows of the table that `mark` returns."""
    scores = table["score"]
    gains = table["gain"]
    base_scores = scores - gains
    with_topic = table[table["topic"] != ""]
    return {
        "questions": len(table),
        "scores": scores.tolist(),
        "base_answered": [int(bool(said)) for said in table["before"]],
        "right": float(scores.mean()),
        "interval": proportion_interval(scores),
        "fixed": sum(gains > 0),
        "broken": sum(gains < 0),
        "p": paired_p_value(scores, base_scores),
        "topics": with_topic.groupby("topic", sort=False)["score"].mean().to_dict(),
    }


def changes(table: pd.DataFrame) -> list[dict[str, str]]:
    """Return each question that was fixed or broken, with the answers before and after."""
    table = table.assign(change=table["gain"].map({1: "fixed", -1: "broken"}))
    columns = ["change", "part", "question", "right", "before", "after"]
    return table[columns].dropna().to_dict("records")

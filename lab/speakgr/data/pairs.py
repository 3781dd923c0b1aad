"""Questions with their right answers, for `speakgr correct`."""

import re
from dataclasses import dataclass, field

from speakgr.data.readers.columns import Cells, Column, select
from speakgr.data.readers.corpus import warn_left_out
from speakgr.data.readers.places import find_file
from speakgr.data.readers.records import as_answers, as_several, as_words, filled, read_records
from speakgr.data.splits import wording
from speakgr.errors import UserError
from speakgr.utils.files import SAMPLE_FOLDER

PARTS = ("reworded", "unseen", "trained")  # as they are reported: the last can be memorised
LONG_WORD = re.compile(r"\w{5,}")  # shorter ones, such as "what", are in every question
COLUMNS = {
    "question": Column(
        "question", "query", "prompt", "context", "input", "instruction", needed=True
    ),
    "instruction": Column("instruction"),
    "answer": Column(
        "answer", "continuation", "target", "output", "response", "completion", needed=True
    ),
    "aliases": Column("aliases"),
    "part": Column("part"),
    "topic": Column("topic"),
}


@dataclass(frozen=True)
class Pair:
    question: str
    answers: list[str]  # the first is taught, and any counts as right
    part: str
    topic: str
    place: str = field(default="", compare=False)

    @property
    def key(self) -> str:
        """The question without case or spaces. Punctuation stays, or 7 + 2 would be 7 − 2."""
        return "".join(self.question.casefold().split())

    @property
    def lines(self) -> int:
        """How many lines of text the tallest answer has."""
        return max(len(re.findall(r"\S.*", answer)) for answer in self.answers)


def read_pairs(name: str, encoding: str | None = None) -> list[Pair]:
    path = SAMPLE_FOLDER / "exam.jsonl" if name == "sample" else find_file(name, "PAIRS")
    pairs: dict[str, Pair] = {}
    unanswered = []
    for place, row in select(read_records(path, encoding, COLUMNS), COLUMNS):
        part = as_words(row.get("part"), "part", place).lower() or "trained"
        if part not in PARTS:
            raise UserError(
                f"{place}: the part is {part!r:.40}. Write {', '.join(PARTS)} or nothing."
            )
        if "instruction" in row and not wording(as_words(row["answer"], "answer", place)):
            unanswered.append(place)  # published sets of instructions have a few
            continue
        # What follows an instruction may itself be JSON, to be taught as it stands.
        listed = [] if "instruction" in row else as_answers(row["answer"])
        aliases = as_several(cell := row.get("aliases"))
        if aliases == [cell] and str(cell).lstrip().startswith("["):
            raise UserError(
                f'{place}: the aliases {cell!r:.40} are no JSON list. Write ["one", "another"].'
            )
        given = (listed or [row["answer"]]) + aliases
        answers = [filled(answer, "answer", place) for answer in given]
        if not all(map(wording, answers)):
            raise UserError(f"{place}: an answer has no letter or digit. Write it as a word.")
        topic = as_words(row.get("topic"), "topic", place)
        pair = Pair(_question(row, place), answers, part, topic, place)
        if (first := pairs.setdefault(pair.key, pair)) is not pair:
            raise UserError(f"{place}: this question is also at {first.place}. Keep one.")
    warn_left_out("instruction(s) with no answer in words", unanswered)
    if not any(pair.part == "trained" for pair in pairs.values()):
        raise UserError(f"{path} holds no question to train on. Add some; see docs/correcting.md.")
    return list(pairs.values())


def with_unseen(pairs: list[Pair]) -> list[Pair]:
    """Return `pairs`, and if none of them is unseen, the sample's that they do not teach."""
    if any(pair.part == "unseen" for pair in pairs):
        return pairs
    unseen = [pair for pair in read_pairs("sample") if pair.part == "unseen"]
    return pairs + [one for one in unseen if not any(_teaches(pair, one) for pair in pairs)]


def _teaches(taught: Pair, asked: Pair) -> bool:
    """Return whether `taught` is the same question, or a related one with the same answer."""
    if taught.key == asked.key:
        return True
    first, second = (set(LONG_WORD.findall(pair.question.casefold())) for pair in (taught, asked))
    is_related = bool(first & second)
    return is_related and f" {wording(asked.answers[0])} " in f" {wording(taught.answers[0])} "


def _question(row: Cells, place: str) -> str:
    """Alpaca's is an instruction and then an input, which may be empty."""
    if not (instruction := as_words(row.get("instruction"), "instruction", place)):
        return filled(row["question"], "question", place)
    given = as_words(row["question"], "question", place)
    return instruction if given in ("", instruction) else f"{instruction}\n{given}"

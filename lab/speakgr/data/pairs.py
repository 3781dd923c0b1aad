"""Read the questions and right answers that `speakgr correct` trains and tests on."""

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
    """A pair is a question with its right answers. `part` is one of `PARTS`."""

    question: str
    answers: list[str]  # the first is trained on, and any counts as right
    part: str
    topic: str
    place: str = field(default="", compare=False)

    @property
    def key(self) -> str:
        """Return the question without case or spaces.

        Punctuation stays, or 7 + 2 would be the same question as 7 − 2.
        """
        return "".join(self.question.casefold().split())

    @property
    def lines(self) -> int:
        """Return the greatest number of non-blank lines in any answer."""
        return max(len(re.findall(r"\S.*", answer)) for answer in self.answers)


def read_pairs(name: str, encoding: str | None = None) -> list[Pair]:
    """Return the pairs in the file `name`, or the bundled ones for `sample`."""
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
        # What follows an instruction may itself be JSON, to be trained on as it stands.
        listed = [] if "instruction" in row else as_answers(row["answer"])
        cell = row.get("aliases")
        aliases = as_several(cell)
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
        if pair.key in pairs:
            raise UserError(f"{place}: this question is also at {pairs[pair.key].place}. Keep one.")
        pairs[pair.key] = pair
    warn_left_out("instruction(s) with no answer in words", unanswered)
    if not any(pair.part == "trained" for pair in pairs.values()):
        raise UserError(f"{path} holds no question to train on. Add some; see docs/correcting.md.")
    return list(pairs.values())


def with_unseen(pairs: list[Pair]) -> list[Pair]:
    """Return `pairs`, adding the sample's unseen questions if none of its own is unseen.

    A sample question is left out if one of `pairs` would give its answer away.
    """
    if any(pair.part == "unseen" for pair in pairs):
        return pairs
    unseen = [pair for pair in read_pairs("sample") if pair.part == "unseen"]
    return pairs + [one for one in unseen if not any(_gives_away(pair, one) for pair in pairs)]


def _gives_away(given: Pair, asked: Pair) -> bool:
    """Return whether `given` is the same question, or a related one with the same answer."""
    if given.key == asked.key:
        return True
    given_words = set(LONG_WORD.findall(given.question.casefold()))
    asked_words = set(LONG_WORD.findall(asked.question.casefold()))
    is_related = bool(given_words & asked_words)
    return is_related and f" {wording(asked.answers[0])} " in f" {wording(given.answers[0])} "


def _question(row: Cells, place: str) -> str:
    """Return a row's question. In Alpaca's layout it is the instruction and then any input."""
    if not (instruction := as_words(row.get("instruction"), "instruction", place)):
        return filled(row["question"], "question", place)
    given = as_words(row["question"], "question", place)
    return instruction if given in ("", instruction) else f"{instruction}\n{given}"

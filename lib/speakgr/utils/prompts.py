"""The prompts with which a model is asked a question about a passage."""

from collections.abc import Sequence
from dataclasses import dataclass

from speakgr.utils.files import SAMPLE_FOLDER, read_text

ANY_PASSAGE_QUESTIONS = (
    "Who is this about?",
    "When did it happen?",
    "Where was it?",
    "How many were there?",
)
# One worked example makes a small model answer with a phrase instead of a sentence.
EXAMPLE_PASSAGE = "The ferry to Holm leaves at seven. It is run by the Larsen family."
EXAMPLE_QUESTION = "Who runs the ferry to Holm?"
EXAMPLE_ANSWER = "the Larsen family"


@dataclass(frozen=True)
class Question:
    """A training query, with its passage and any known answers."""

    text: str
    passage: int  # a row of the SID table
    answers: Sequence[str] = ()


def bundled_turns(kind: str) -> list[str]:
    """Return the lines of a file in data/sample/turns, which are model-written."""
    return read_text(SAMPLE_FOLDER / "turns" / f"{kind}.txt").splitlines()


def reading_turn(question: str, passage: str) -> str:
    """Return a user's chat turn that gives a passage and asks a question about it."""
    return f"{passage}\n\nAnswer from the passage above: {question}"


def answer_prompt(question: str, passage: str | None) -> str:
    """Return a one-shot prompt for a short answer, from a passage if there is one."""

    def turn(question: str, passage: str | None) -> str:
        lines = [f"Passage: {passage}"] if passage else []
        return "\n".join([*lines, f"Question: {question}", "Short answer:"])

    example = turn(EXAMPLE_QUESTION, EXAMPLE_PASSAGE if passage else None)
    return f"{example} {EXAMPLE_ANSWER}\n\n{turn(question, passage)}"

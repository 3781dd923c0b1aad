"""The wording of what a model is asked."""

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
    text: str
    passage: int  # a row of the SID table
    answers: Sequence[str] = ()


def bundled_turns(kind: str) -> list[str]:
    """Return the lines of a file in data/sample/turns, which are model-written."""
    return read_text(SAMPLE_FOLDER / "turns" / f"{kind}.txt").splitlines()


def reading_turn(question: str, passage: str) -> str:
    return f"{passage}\n\nAnswer from the passage above: {question}"


def answer_prompt(question: str, passage: str | None) -> str:
    def turn(question: str, passage: str | None) -> str:
        lines = [f"Passage: {passage}"] if passage else []
        return "\n".join([*lines, f"Question: {question}", "Short answer:"])

    example = turn(EXAMPLE_QUESTION, passage and EXAMPLE_PASSAGE)
    return f"{example} {EXAMPLE_ANSWER}\n\n{turn(question, passage)}"

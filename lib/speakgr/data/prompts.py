"""What a model is asked: the pool of prompts for the speak loss, and a question on a passage."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from speakgr.data.readers.places import find_file
from speakgr.data.readers.records import (
    SUFFIXES,
    Column,
    as_text,
    as_words,
    has_tabbed_header,
    read_records,
    select,
)
from speakgr.errors import UserError
from speakgr.utils.files import bundled, read_lines, suffix_of
from speakgr.utils.spans import PASSAGE_WORDS, SENTENCE_END, opening, paragraphs
from speakgr.utils.templates import Tokenizer, make_template

PASSAGE_TASKS = (
    "Continue this text: {}",
    "Explain in plain words: {}",
    "What is this about? {}",
    "Rewrite more simply: {}",
    "Ask a question about this: {}",
)
QUESTION_TASKS = ("{}", "Answer briefly: {}", "{} Explain why.", "Rephrase this question: {}")
ANY_PASSAGE_QUESTIONS = (
    *("Who is this about?", "When did it happen?"),
    *("Where was it?", "How many were there?"),
)
# One worked example makes a small model answer with a phrase instead of a sentence.
EXAMPLE_PASSAGE = "The ferry to Holm leaves at seven. It is run by the Larsen family."
EXAMPLE_QUESTION, EXAMPLE_ANSWER = "Who runs the ferry to Holm?", "the Larsen family"
POOL_COLUMNS = {"text": Column(("text", "prompt"), needed=True), "chat": Column(("chat",))}


@dataclass(frozen=True)
class Prompt:
    text: str
    chat: bool  # an instruction, as against the start of a text to be continued


@dataclass(frozen=True)
class Question:
    text: str
    passage: int  # a row of the SID table
    answers: Sequence[str] = ()


def build_pool(
    prose: str, passages: Sequence[str], questions: Sequence[str], size: int, words: int, seed: int
) -> list[Prompt]:
    """Prefixes of `prose` and instructions, in turn, so that every update gets both kinds."""
    rng = random.Random(seed)

    def excerpt(text: str) -> str:
        text = text.strip()
        starts = [0, *(end.end() for end in SENTENCE_END.finditer(text) if end.end() < len(text))]
        return opening(text[rng.choice(starts) :], words)

    def instruction() -> str:
        if questions and rng.random() < 0.5:
            return rng.choice(QUESTION_TASKS).format(rng.choice(questions))
        return rng.choice(PASSAGE_TASKS).format(excerpt(rng.choice(passages)))

    sources = paragraphs(prose)
    prefixes = rng.choices(sources, weights=list(map(len, sources)), k=size - size // 2)
    return [
        Prompt(instruction(), chat=True) if i % 2 else Prompt(excerpt(prefixes[i // 2]), chat=False)
        for i in range(size)
    ]


def passage_prompts(
    prose: str, passages: Sequence[str], asked: Sequence[Question], seed: int
) -> Iterator[Prompt]:
    """Without end, in turn: a paragraph to continue, and a question on a passage, bare and in chat.

    Without any that were `asked`, the question is one that fits every passage.
    """
    rng, sources = random.Random(f"{seed}:passages"), paragraphs(prose)

    def reading() -> tuple[str, str]:
        vague = Question(rng.choice(ANY_PASSAGE_QUESTIONS), rng.randrange(len(passages)))
        question = rng.choice(asked) if asked else vague
        return question.text, opening(passages[question.passage], PASSAGE_WORDS)

    lengths = list(accumulate(map(len, sources)))
    while True:
        yield Prompt(opening(rng.choices(sources, cum_weights=lengths)[0], PASSAGE_WORDS), False)
        yield Prompt(answer_prompt(*reading()), chat=False)
        yield Prompt(reading_turn(*reading()), chat=True)


def read_pool(name: str) -> list[Prompt]:
    """A user's own: an instruction on each line, or a table of `text` and optionally `chat`."""
    path = find_file(name, "language.prompts")
    if suffix_of(path) not in SUFFIXES and not has_tabbed_header(path, POOL_COLUMNS["text"]):
        pool = [Prompt(line.strip(), chat=True) for _, line in read_lines(path)]
    else:
        pool = []
        for place, row in select(read_records(path, POOL_COLUMNS), POOL_COLUMNS):
            text = as_text(row["text"], "text", place)
            chat = as_words(row.get("chat"), "chat", place).lower() or "true"
            if not text.strip() or chat not in ("true", "false"):
                raise UserError(f"{place}: give some text, and for chat true or false.")
            pool.append(Prompt(text, chat == "true"))
    if not pool:
        raise UserError(f"{path} holds no prompts. Add some, or unset language.prompts.")
    return pool


def bundled_turns(kind: str) -> list[str]:
    """A file of data/sample/turns, which are model-written."""
    return [line for _, line in read_lines(bundled("sample") / "turns" / f"{kind}.txt")]


def encode_prompts(tokenizer: Tokenizer, prompts: Sequence[Prompt]) -> list[list[int]]:
    templates = {chat: make_template(tokenizer, chat=chat) for chat in (False, True)}
    return [templates[prompt.chat].encode(prompt.text) for prompt in prompts]


def reading_turn(question: str, passage: str) -> str:
    return f"{passage}\n\nAnswer from the passage above: {question}"


def answer_prompt(question: str, passage: str | None) -> str:
    def turn(question: str, passage: str | None) -> str:
        lines = [f"Passage: {passage}"] if passage else []
        return "\n".join([*lines, f"Question: {question}", "Short answer:"])

    example = turn(EXAMPLE_QUESTION, passage and EXAMPLE_PASSAGE)
    return f"{example} {EXAMPLE_ANSWER}\n\n{turn(question, passage)}"

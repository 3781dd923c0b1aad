"""The pool of prompts for the speak loss."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from speakgr.data.readers.columns import Column, select
from speakgr.data.readers.delimited import has_tabbed_header
from speakgr.data.readers.places import find_file
from speakgr.data.readers.records import SUFFIXES, as_text, as_words, read_records
from speakgr.data.reading import read_lines, suffix_of
from speakgr.errors import UserError
from speakgr.utils.prompts import (
    ANY_PASSAGE_QUESTIONS,
    Question,
    answer_prompt,
    reading_turn,
)
from speakgr.utils.spans import PASSAGE_WORDS, SENTENCE_END, opening, paragraphs
from speakgr.utils.templates import TokenIds, Tokenizer, make_template

PASSAGE_TASKS = (
    "Continue this text: {}",
    "Explain in plain words: {}",
    "What is this about? {}",
    "Rewrite more simply: {}",
    "Ask a question about this: {}",
)
QUESTION_TASKS = ("{}", "Answer briefly: {}", "{} Explain why.", "Rephrase this question: {}")
POOL_COLUMNS = {"text": Column("text", "prompt", needed=True), "chat": Column("chat")}


@dataclass(frozen=True)
class Prompt:
    text: str
    chat: bool  # an instruction, as against the start of a text to be continued


def encode_prompts(tokenizer: Tokenizer, prompts: Sequence[Prompt]) -> list[TokenIds]:
    templates = {chat: make_template(tokenizer, chat=chat) for chat in (False, True)}
    return [templates[prompt.chat].encode(prompt.text) for prompt in prompts]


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
    rng = random.Random(f"{seed}:passages")
    sources = paragraphs(prose)

    def reading() -> tuple[str, str]:
        vague = Question(rng.choice(ANY_PASSAGE_QUESTIONS), rng.randrange(len(passages)))
        question = rng.choice(asked) if asked else vague
        return question.text, opening(passages[question.passage], PASSAGE_WORDS)

    lengths = list(accumulate(map(len, sources)))
    while True:
        yield Prompt(opening(rng.choices(sources, cum_weights=lengths)[0], PASSAGE_WORDS), False)
        yield Prompt(answer_prompt(*reading()), chat=False)
        yield Prompt(reading_turn(*reading()), chat=True)


def read_pool(name: str, encoding: str | None = None) -> list[Prompt]:
    """Read a user's prompts: an instruction on each line, or a table of `text` and `chat`."""
    path = find_file(name, "language.prompts")
    if suffix_of(path) not in SUFFIXES and not has_tabbed_header(
        path, encoding, POOL_COLUMNS["text"]
    ):
        pool = [Prompt(line.strip(), chat=True) for _, line in read_lines(path, encoding)]
    else:
        pool = []
        for place, row in select(read_records(path, encoding, POOL_COLUMNS), POOL_COLUMNS):
            text = as_text(row["text"], "text", place)
            chat = as_words(row.get("chat"), "chat", place).lower() or "true"
            if not text.strip() or chat not in ("true", "false"):
                raise UserError(f"{place}: give some text, and for chat true or false.")
            pool.append(Prompt(text, chat == "true"))
    if not pool:
        raise UserError(f"{path} holds no prompts. Add some, or unset language.prompts.")
    return pool

"""Build or read the pool of prompts for the speak loss."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

from speakgr.data.readers.columns import Column, select
from speakgr.data.readers.delimited import has_tabbed_header
from speakgr.data.readers.places import find_file
from speakgr.data.readers.records import SUFFIXES, as_text, as_words, read_records
from speakgr.data.reading import read_lines, suffix_of
from speakgr.data.spans import PASSAGE_WORDS, SENTENCE_END
from speakgr.errors import UserError
from speakgr.utils.prompts import (
    ANY_PASSAGE_QUESTIONS,
    Question,
    answer_prompt,
    bundled_turns,
    reading_turn,
)
from speakgr.utils.spans import opening, paragraphs
from speakgr.utils.templates import TokenIds, Tokenizer, make_template, render_chat

PASSAGE_TASKS = (
    "Continue this text: {}",
    "Explain in plain words: {}",
    "What is this about? {}",
    "Rewrite more simply: {}",
    "Ask a question about this: {}",
)
QUESTION_TASKS = ("{}", "Answer briefly: {}", "{} Explain why.", "Rephrase this question: {}")
MIXED_TEXTS = 32  # of each kind; with MIXED_TOKENS, about 4,000 tokens in all
MIXED_TOKENS = 48
MIXED_REPLY_WORDS = 12
POOL_COLUMNS = {"text": Column("text", "prompt", needed=True), "chat": Column("chat")}


@dataclass(frozen=True)
class Prompt:
    """A prompt is a text that the model continues or replies to, for the speak loss."""

    text: str
    chat: bool  # an instruction, as against the start of a text to be continued


def encode_prompts(tokenizer: Tokenizer, prompts: Sequence[Prompt]) -> list[TokenIds]:
    """Return each prompt's token ids, in the chat template if it is an instruction."""
    templates = {chat: make_template(tokenizer, chat=chat) for chat in (False, True)}
    return [templates[prompt.chat].encode(prompt.text) for prompt in prompts]


def mixed_text(tokenizer: Tokenizer, prose: str, passages: Sequence[str]) -> list[TokenIds]:
    """Return short samples of what a model reads when it speaks: prose, passages and chat.

    They are short so that many first positions are among them, whose states are unlike the others.
    """
    rng = random.Random(0)
    encode = make_template(tokenizer).encode
    sources = paragraphs(prose)
    texts = rng.choices(sources, k=MIXED_TEXTS) + rng.choices(passages, k=MIXED_TEXTS)
    sequences = [encode(opening(text, MIXED_TOKENS))[:MIXED_TOKENS] for text in texts]
    if tokenizer.chat_template:
        turns = bundled_turns("questions") + bundled_turns("other")
        for turn in rng.sample(turns, MIXED_TEXTS):
            reply = opening(rng.choice(sources), MIXED_REPLY_WORDS)
            exchange = render_chat(tokenizer, [turn, reply])
            sequences.append(tokenizer.encode(exchange, add_special_tokens=False))
    return [ids for ids in sequences if ids]


def build_pool(
    prose: str, passages: Sequence[str], questions: Sequence[str], size: int, words: int, seed: int
) -> list[Prompt]:
    """Return `size` prompts: prefixes of `prose` and instructions, in turn.

    They alternate so that every update gets both kinds.
    """
    rng = random.Random(seed)

    def excerpt(text: str) -> str:
        """Return up to `words` words of `text`, from the start of a random sentence."""
        text = text.strip()
        starts = [0, *(end.end() for end in SENTENCE_END.finditer(text) if end.end() < len(text))]
        return opening(text[rng.choice(starts) :], words)

    def instruction() -> str:
        if questions and rng.random() < 0.5:
            return rng.choice(QUESTION_TASKS).format(rng.choice(questions))
        return rng.choice(PASSAGE_TASKS).format(excerpt(rng.choice(passages)))

    sources = paragraphs(prose)
    prefixes = rng.choices(sources, weights=list(map(len, sources)), k=size - size // 2)
    pool = []
    for prefix in prefixes:
        pool.append(Prompt(excerpt(prefix), chat=False))
        if len(pool) < size:
            pool.append(Prompt(instruction(), chat=True))
    return pool


def passage_prompts(
    prose: str, passages: Sequence[str], asked: Sequence[Question], seed: int
) -> Iterator[Prompt]:
    """Yield prompts about passages, without end.

    They come in threes: a paragraph of `prose` to continue, a question on a passage as plain text,
    and one as a chat turn. If `asked` is empty, each question is one that fits any passage.
    """
    rng = random.Random(f"{seed}:passages")
    sources = paragraphs(prose)

    def reading() -> tuple[str, str]:
        """Return a random question and the opening of its passage."""
        vague = Question(rng.choice(ANY_PASSAGE_QUESTIONS), rng.randrange(len(passages)))
        question = rng.choice(asked) if asked else vague
        return question.text, opening(passages[question.passage], PASSAGE_WORDS)

    lengths = list(accumulate(map(len, sources)))
    while True:
        [paragraph] = rng.choices(sources, cum_weights=lengths)
        yield Prompt(opening(paragraph, PASSAGE_WORDS), chat=False)
        yield Prompt(answer_prompt(*reading()), chat=False)
        yield Prompt(reading_turn(*reading()), chat=True)


def read_pool(name: str, encoding: str | None = None) -> list[Prompt]:
    """Read a user's prompts: an instruction on each line, or a table of `text` and `chat`."""
    path = find_file(name, "language.prompts")
    text_column = POOL_COLUMNS["text"]
    is_table = suffix_of(path) in SUFFIXES or has_tabbed_header(path, encoding, text_column)
    if not is_table:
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

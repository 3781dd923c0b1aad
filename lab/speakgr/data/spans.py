"""Cut spans out of a text, as snippets or as stand-ins for queries."""

import random
import re

from speakgr.utils.spans import WORD

SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])")
QUESTION_OPENINGS = (
    "What", "What is", "What was", "What did", "Which", "Who", "When did", "Where",
    "How", "How many", "How do I", "Why did", "In what",
)  # fmt: skip
PASSAGE_WORDS = 120  # as many as the default spans cover, and MiniLM reads, with a title
PARAGRAPH_WORDS = 600  # for a corpus that its makers have cut already
KEPT = 0.65  # the share of a span's words that its question has


def snippet(text: str, characters: int) -> str:
    """The beginning, on one line."""
    line = " ".join(text.split())
    if len(line) <= characters:
        return line
    return re.sub(r" \S{0,20}$", "", line[: characters - 2]) + " …"  # no half word, if it has words


def spans(text: str, words: int, count: int, rng: random.Random) -> list[str]:
    """`count` runs of `words` words, which cover the whole text before they cover it again.

    As many independent draws as it takes to cover a text this way would miss a third of it.
    """
    pieces = WORD.findall(text)
    last = max(len(pieces) - words, 0)
    starts: list[int] = []
    while len(starts) < count:
        tiles = range(-rng.randrange(words), len(pieces), words)
        cover = sorted({min(max(start, 0), last) for start in tiles})
        starts += rng.sample(cover, len(cover))
    return ["".join(pieces[start : start + words]).strip() for start in starts[:count]]


def questions(text: str, words: int, count: int, rng: random.Random) -> list[str]:
    """Spans in the form of questions, of about `words` words.

    A real question skips most of its sentence, so each is a longer span with words left out.
    """

    def question(span: str) -> str:
        pieces = [piece.rstrip('.,;:)"') for piece in WORD.findall(span)]
        kept = "".join(piece for piece in pieces if rng.random() < KEPT).strip() or span
        return f"{rng.choice(QUESTION_OPENINGS)} {kept}?"

    return list(map(question, spans(text, int((words - 0.5) / KEPT) or 1, count, rng)))

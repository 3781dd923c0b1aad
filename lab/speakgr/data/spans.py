"""Cut spans out of a text, as snippets or as stand-ins for queries."""

import random
import re

from speakgr.utils.spans import WORD

SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?<=[。！？])")
QUESTION_OPENINGS = (
    "What", "What is", "What was", "What did", "Which", "Who", "When did", "Where",
    "How", "How many", "How do I", "Why did", "In what",
)  # fmt: skip
PASSAGE_WORDS = 120  # the default spans cover this many, and MiniLM reads them with a title
PARAGRAPH_WORDS = 600  # for a corpus that its makers have cut already
KEPT = 0.65  # the fraction of a span's words that its question keeps


def snippet(text: str, characters: int) -> str:
    """Return the beginning of a text on one line, in at most `characters` characters."""
    line = " ".join(text.split())
    if len(line) <= characters:
        return line
    return re.sub(r" \S{0,20}$", "", line[: characters - 2]) + " …"  # no half word, if it has words


def spans(text: str, words: int, count: int, rng: random.Random) -> list[str]:
    """Return `count` runs of `words` words, which cover the text before they cover it again.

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
    """Return `count` spans in the form of questions, each of about `words` words.

    A real question skips most of its sentence, so each is a longer span with words left out.
    """

    def question(span: str) -> str:
        pieces = [piece.rstrip('.,;:)"') for piece in WORD.findall(span)]
        kept = "".join(piece for piece in pieces if rng.random() < KEPT).strip() or span
        return f"{rng.choice(QUESTION_OPENINGS)} {kept}?"

    span_words = max(int((words - 0.5) / KEPT), 1)
    return [question(span) for span in spans(text, span_words, count, rng)]

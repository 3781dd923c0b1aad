"""Exact match and F1 of a short answer, by SQuAD's definitions (Rajpurkar et al. 2016)."""

import string
from collections import Counter
from collections.abc import Sequence

from speakgr.data.spans import WORD

ARTICLES = {"a", "an", "the"}
NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def _words(text: str) -> list[str]:
    """In a script without spaces, each character counts as a word."""
    words = map(str.strip, WORD.findall(text.lower().translate(NO_PUNCTUATION)))
    return [word for word in words if word not in ARTICLES]


def exact_match(given: str, answers: Sequence[str]) -> float:
    return float(any(_words(given) == _words(answer) for answer in answers))


def f1(given: str, answers: Sequence[str]) -> float:
    """The harmonic mean of precision and recall over words, against the closest answer."""

    def against(answer: str) -> float:
        ours, theirs = Counter(_words(given)), Counter(_words(answer))
        words = ours.total() + theirs.total()
        return 2 * (ours & theirs).total() / words if words else 1.0

    return max(map(against, answers))

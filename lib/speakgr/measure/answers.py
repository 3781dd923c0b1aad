"""Is a short answer right? Exact match and F1 are SQuAD's (Rajpurkar et al. 2016)."""

import re
import string
from collections import Counter
from collections.abc import Sequence

from speakgr.utils.spans import UNSPACED, WORD

ARTICLES = {"a", "an", "the"}
NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
# A number keeps its sign, decimals and fraction bar, so that 12 is not found in -12 or 12.5.
WHOLE_WORD = re.compile(
    rf"[{UNSPACED}]|(?:(?<![\w)])-)?(?:(?<!\w)\.)?\d+(?:[.,/:]\d+)*[^\W{UNSPACED}]*|[^\W{UNSPACED}]+"
)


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


def says(given: str, answers: Sequence[str]) -> bool:
    """Whether one of `answers` stands in `given` as whole words, whatever their case."""

    def spaced(text: str) -> str:
        plain = re.sub(r"(?<=\d),(?=\d{3}\b)", "", text.casefold().replace("−", "-"))
        return f" {' '.join(WHOLE_WORD.findall(plain))} "

    return any(spaced(answer) in spaced(given) for answer in answers if spaced(answer).strip())

"""Is a short answer right? Exact match and F1 are SQuAD's (Rajpurkar et al. 2016)."""

import re
import string
from collections import Counter
from collections.abc import Sequence

from speakgr.utils.spans import UNSPACED, WORD

ARTICLES = {"a", "an", "the"}
NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
# A number keeps its sign, decimals and fraction bar, so that 12 is not found in -12 or 12.5.
NUMBER = re.compile(r"(?:(?<![\w)])-)?(?:(?<!\w)\.)?\d+(?:[.,/:]\d+)*")
WHOLE_WORD = re.compile(rf"[{UNSPACED}]|{NUMBER.pattern}[^\W{UNSPACED}]*|[^\W{UNSPACED}]+")
CLAUSE_END = re.compile(r"(?<!\d)[.,]|[.,](?!\d)|$")


def _words(text: str) -> list[str]:
    """In a script without spaces, each character counts as a word."""
    words = map(str.strip, WORD.findall(text.lower().translate(NO_PUNCTUATION)))
    return [word for word in words if word not in ARTICLES]


def exact_match(given: str, answers: Sequence[str]) -> float:
    return float(any(_words(given) == _words(answer) for answer in answers))


def f1(given: str, answers: Sequence[str]) -> float:
    """The harmonic mean of precision and recall over words, against the closest answer."""
    ours = Counter(_words(given))

    def against(answer: str) -> float:
        theirs = Counter(_words(answer))
        words = ours.total() + theirs.total()
        return 2 * (ours & theirs).total() / words if words else 1.0

    return max(map(against, answers))


def _plain(text: str) -> str:
    """In lower case, with one kind of minus sign and no commas between thousands."""
    return re.sub(r"(?<=\d),(?=\d{3}\b)", "", text.casefold().replace("−", "-"))


def says(given: str, answers: Sequence[str]) -> bool:
    """Whether one of `answers` stands in `given` as whole words, whatever their case."""

    def spaced(text: str) -> str:
        return f" {' '.join(WHOLE_WORD.findall(_plain(text)))} "

    return any(spaced(answer) in spaced(given) for answer in answers if spaced(answer).strip())


def opens_with(line: str, answers: Sequence[str]) -> bool:
    """Whether `line`, up to its end or to some full stop or comma, is one of `answers`."""

    def essence(text: str) -> tuple[list[str], list[str]]:
        # Exact match alone takes 3.5 for 35, and silence for "A".
        plain = _plain(text)
        return _words(plain) or plain.split(), NUMBER.findall(plain)

    openings = [essence(line[: end.start()]) for end in CLAUSE_END.finditer(line)]
    return any(essence(answer) in openings for answer in answers)

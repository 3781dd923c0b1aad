"""Score short answers, with SQuAD's exact match and F1 (Rajpurkar et al. 2016).

Both ignore the punctuation of every script, as MLQA's scorer does.
"""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence

from speakgr.utils.spans import UNSPACED, WORD

# Stored scores are keyed by this. Raise it whenever an answer would be scored differently.
SCORER_VERSION = 2
ARTICLES = {"a", "an", "the"}
# A number keeps its sign, decimals and fraction bar, so that 12 is not found in -12 or 12.5.
NUMBER = re.compile(r"(?:(?<![\w)])-)?(?:(?<!\w)\.)?\d+(?:[.,/:]\d+)*")
WHOLE_WORD = re.compile(rf"[{UNSPACED}]|{NUMBER.pattern}[^\W{UNSPACED}]*|[^\W{UNSPACED}]+")
# A full stop or comma that is not inside a number; one of another script; or the end of the line.
CLAUSE_END = re.compile(r"(?<!\d)[.,．，]|[.,．，](?!\d)|[。、،۔।]|$")


def _is_punctuation(character: str) -> bool:
    return character in string.punctuation or unicodedata.category(character).startswith("P")


def _words(text: str) -> list[str]:
    """Return the words to compare. In a script without spaces, each character is one."""
    text = unicodedata.normalize("NFC", text.lower())  # an accent may be a character of its own
    bare = "".join(character for character in text if not _is_punctuation(character))
    words = map(str.strip, WORD.findall(bare))
    return [word for word in words if word not in ARTICLES]


def exact_match(given: str, answers: Sequence[str]) -> float:
    """Return 1 if `given` has the same words as one of `answers`, and 0 otherwise."""
    return float(any(_words(given) == _words(answer) for answer in answers))


def f1(given: str, answers: Sequence[str]) -> float:
    """Return the harmonic mean of precision and recall over words, against the closest answer."""
    ours = Counter(_words(given))

    def against(answer: str) -> float:
        theirs = Counter(_words(answer))
        words = ours.total() + theirs.total()
        return 2 * (ours & theirs).total() / words if words else 1.0

    return max(map(against, answers))


def _plain(text: str) -> str:
    """Return the text in lower case, with one kind of minus sign and no thousands separators."""
    return re.sub(r"(?<=\d),(?=\d{3}\b)", "", text.casefold().replace("−", "-"))


def says(given: str, answers: Sequence[str]) -> bool:
    """Return whether one of `answers` stands in `given` as whole words, whatever their case."""

    def spaced(text: str) -> str:
        return f" {' '.join(WHOLE_WORD.findall(_plain(text)))} "

    return any(spaced(answer) in spaced(given) for answer in answers if spaced(answer).strip())


def opens_with(line: str, answers: Sequence[str]) -> bool:
    """Return whether `line`, up to its end or to some full stop or comma, is one of `answers`."""

    def essence(text: str) -> tuple[list[str], list[str]]:
        """Return a text's words and its numbers, both of which must match."""
        # Exact match alone takes 3.5 for 35, –5 for 5, and silence for "A".
        plain = _plain(text).replace("–", "-")
        return _words(plain) or plain.split(), NUMBER.findall(plain)

    openings = [essence(line[: end.start()]) for end in CLAUSE_END.finditer(line)]
    return any(essence(answer) in openings for answer in answers)

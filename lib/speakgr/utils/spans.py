"""Cut text into words and paragraphs, in scripts written with spaces or without."""

import re
from itertools import islice

# Thai, Lao, Myanmar, Khmer, kana and Han, in which each character counts as a word.
UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
# A word is matched with the space before it, and a run of over 100 characters is several words.
WORD = re.compile(rf"(?<!\s)\s*+(?:[{UNSPACED}]|[^\s{UNSPACED}]{{1,100}})")


def opening(text: str, words: int) -> str:
    """Return the first `words` words of a text."""
    return "".join(word[0] for word in islice(WORD.finditer(text), words)).strip()


def paragraphs(text: str) -> list[str]:
    """Return the lines that are neither blank nor headings, which WikiText begins with `=`."""
    return [line for line in text.split("\n") if line.strip()[:1] not in ("", "=")]

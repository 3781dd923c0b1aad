"""Score texts by BM25, through bm25s and PyStemmer."""

import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from Stemmer import Stemmer

from speakgr.utils.spans import UNSPACED

INDIC = "\u0900-\u0963\u0966-\u0dff"  # with their vowel signs, which `\w` leaves out
TERM = rf"[{UNSPACED}]{{1,2}}|[\w{INDIC}]{{2,}}"
# These are about a tenth of English prose. Other stop words, such as "in", are not only English.
ENGLISH_WORDS = {"the", "and", "that", "this", "with", "from", "which", "you"}
ENGLISH_FRACTION = 0.04
SAMPLED_TEXTS = 500  # from whose beginnings the language is judged
SAMPLED_CHARACTERS = 1000


class Bm25:
    """An index of texts in Lucene's variant of BM25. It is kept in memory only.

    `language` is the setting `search.language`, which chooses the stemmer and the stop list. In a
    script without spaces, each character and each pair of neighbours is a term.
    """

    def __init__(self, texts: Sequence[str], language: str | None) -> None:
        if language == "auto":
            language = "english" if is_english(texts) else None
        self._stemmer = Stemmer(language) if language else None
        self._stop_words = _stop_words(language)
        self._size = len(texts)
        self._index = _bm25s().BM25()
        corpus = self._terms(texts, as_ids=True)
        self._has_terms = any(corpus.ids)  # a single letter is no term
        if self._has_terms:
            self._index.index(corpus, show_progress=False)

    def scores(self, query: str) -> np.ndarray:
        """Return each text's score, which is 0 if it shares no term with the query: (texts,)."""
        [terms] = self._terms([query], as_ids=False)
        if not (terms and self._has_terms):
            return np.zeros(self._size)
        return self._index.get_scores(terms)

    def best(self, query: str, count: int) -> list[tuple[int, float]]:
        """Return the rows and scores of the best `count` texts that share a term with the query.

        The best comes first, and equal scores keep the texts' order.
        """
        scores = self.scores(query)
        rows = np.flatnonzero(scores)
        if len(rows) > count:  # so that only a few are sorted
            rows = rows[scores[rows] >= np.partition(scores[rows], -count)[-count]]
        rows = rows[np.argsort(-scores[rows], kind="stable")][:count]
        return list(zip(rows.tolist(), scores[rows].tolist(), strict=True))

    def _terms(self, texts: Iterable[str], *, as_ids: bool) -> Any:
        """Return each text's terms, stemmed and without stop words."""
        return _bm25s().tokenize(
            [_spaced(text) for text in texts],
            token_pattern=TERM,
            stopwords=self._stop_words,
            stemmer=self._stemmer,
            return_ids=as_ids,
            show_progress=False,
        )


def is_english(texts: Sequence[str]) -> bool:
    """Return whether the texts are English, by the commonest words in a sample of them."""
    sample = texts[:: len(texts) // SAMPLED_TEXTS + 1]
    beginnings = " ".join(text[:SAMPLED_CHARACTERS] for text in sample)
    terms = re.findall(TERM, beginnings.lower())
    return sum(term in ENGLISH_WORDS for term in terms) > ENGLISH_FRACTION * len(terms)


def _stop_words(language: str | None) -> Sequence[str]:
    """Return bm25s's stop list for a language, or its short English list if it has no other."""
    lists = _bm25s().stopwords
    if language == "english":
        return lists.STOPWORDS_EN_PLUS
    return getattr(lists, f"STOPWORDS_{str(language).upper()}", lists.STOPWORDS_EN)


def _spaced(text: str) -> str:
    """Write each character of an unspaced script as a word, and again with its next neighbour."""
    return re.sub(f"([{UNSPACED}])(?=([{UNSPACED}]?))", r" \1 \1\2 ", text)


def _bm25s() -> Any:
    """Import bm25s. That starts JAX, if it is installed, which would take 75% of a GPU."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import bm25s

    return bm25s

"""Cut long documents into overlapping passages. Each passage then gets its own SID."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from speakgr.data.readers.corpus import Corpus
from speakgr.data.readers.markdown import sections
from speakgr.data.spans import PARAGRAPH_WORDS, PASSAGE_WORDS
from speakgr.utils.sequences import grouped
from speakgr.utils.spans import UNSPACED, WORD

Ask = tuple[str, Sequence[str]]  # a query's text, and its answers
TERM = re.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]+")


@dataclass(frozen=True, slots=True)
class Passage:
    """A passage is a span of a document's text."""

    id: str  # a document's first passage has the document's id
    document: str
    start: int  # in characters of the document's text
    end: int
    heading: str = ""  # of its section, in Markdown

    def text(self, corpus: Corpus) -> str:
        """Return the passage's text. A part of a document begins with its title and heading."""
        whole = corpus.documents[self.document]
        title = corpus.titles.get(self.document, "")
        part = whole[self.start : self.end]
        if len(part) == len(whole) and not self.heading:
            return part
        for name in (self.heading, title):
            if not part.lstrip("# ").startswith(name):
                part = f"{name}: {part}"
        return part


def cut_passages(
    corpus: Corpus, words: int | None, overlap: float, taken: Sequence[str] = ()
) -> list[Passage]:
    """Cut each document into passages of equal length, of at most `words` words.

    With `words=0` the documents stay whole, and with None the corpus decides the length. `overlap`
    is the fraction of `words` that neighbours share. No new id is one of `taken`.
    """
    if words is None:
        words = PARAGRAPH_WORDS if corpus.in_paragraphs else PASSAGE_WORDS
    passages = []
    used = {*corpus.documents, *taken}
    for document, text in corpus.documents.items():
        parts = [("", 0, len(text))]
        if words and corpus.in_markdown and document.lower().endswith(".md"):
            parts = sections(text, corpus.titles.get(document, ""))
        cuts = (
            (offset + start, offset + end, heading)
            for heading, offset, stop in parts
            for start, end in _bounds(text[offset:stop], words, overlap)
        )
        for number, cut in enumerate(cuts, start=1):
            id_ = document if number == 1 else f"{document}#p{number}"
            while number > 1 and id_ in used:
                id_ += "'"
            used.add(id_)
            passages.append(Passage(id_, document, *cut))
    return passages


def _bounds(text: str, words: int, overlap: float) -> list[tuple[int, int]]:
    """Return the start and end, in characters, of each passage of `text`."""
    found = list(WORD.finditer(text)) if 0 < words < len(text) else []
    if len(found) <= words:
        return [(0, len(text))]
    shared = int(words * overlap)
    count = math.ceil((len(found) - shared) / (words - shared))
    cuts = [index * (len(found) - shared) // count for index in range(count + 1)]
    bounds = []
    for cut, next_cut in pairwise(cuts):
        first_word = found[cut]
        last_word = found[next_cut + shared - 1]
        start = first_word.end() - len(first_word[0].lstrip())  # after any leading space
        bounds.append((start, last_word.end()))
    return bounds


def best_passages(texts: Sequence[str], asks: Sequence[Ask]) -> list[int]:
    """Return the index of the passage that each query is about, among one document's `texts`.

    Judgments name only the document. A passage that holds an answer comes first, and then the one
    that shares the most words with the query. A word counts less the more passages have it.
    """
    if len(texts) == 1:
        return [0] * len(asks)
    asked = [set(TERM.findall(query.casefold())) for query, _ in asks]
    wanted = set().union(*asked)
    lists = grouped(
        (term, index)
        for index, text in enumerate(texts)  # each is read once, however many queries there are
        for term in wanted.intersection(TERM.findall(text.casefold()))
    )
    holders = {term: np.array(indices) for term, indices in lists.items()}

    def best(terms: set[str], answers: Sequence[str]) -> int:
        # Each weight is split into its float32 part and the rest. Both parts sum exactly, so the
        # order in which the set yields its terms cannot decide a tie.
        high = np.zeros(len(texts))
        low = np.zeros(len(texts))
        for term in terms & holders.keys():
            weight = 1 / len(holders[term])
            rounded = float(np.float32(weight))
            high[holders[term]] += rounded
            low[holders[term]] += weight - rounded
        scores = high + low
        top = int(scores.argmax())

        def holds_answer(index: int) -> bool:
            return any(answer in texts[index] for answer in answers)

        if not answers or holds_answer(top):
            return top
        ranked = np.argsort(-scores, kind="stable")
        return next((int(index) for index in ranked if holds_answer(index)), top)

    return [best(terms, answers) for terms, (_, answers) in zip(asked, asks, strict=True)]

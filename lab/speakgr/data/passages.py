"""Long documents become overlapping passages, and it is the passages that get SIDs."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from speakgr.data.readers.corpus import Corpus
from speakgr.data.readers.markdown import sections
from speakgr.utils.sequences import grouped
from speakgr.utils.spans import PARAGRAPH_WORDS, PASSAGE_WORDS, UNSPACED, WORD

Ask = tuple[str, Sequence[str]]  # a query's text, and its answers
TERM = re.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]+")


@dataclass(frozen=True, slots=True)
class Passage:
    id: str  # a document's first passage has the document's id
    document: str
    start: int  # in characters of the document's text
    end: int
    heading: str = ""  # of its section, in Markdown

    def text(self, corpus: Corpus) -> str:
        """A part of a document begins with its title, and then its heading."""
        whole = corpus.documents[self.document]
        title = corpus.titles.get(self.document, "")
        part = whole[self.start : self.end]
        if len(part) == len(whole) and not self.heading:
            return part
        for name in (self.heading, title):
            part = part if part.lstrip("# ").startswith(name) else f"{name}: {part}"
        return part


def cut_passages(
    corpus: Corpus, words: int | None, overlap: float, taken: Sequence[str] = ()
) -> list[Passage]:
    """Equal passages of at most `words` words; 0 leaves documents whole. Ids avoid `taken`."""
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
    found = list(WORD.finditer(text)) if 0 < words < len(text) else []
    if len(found) <= words:
        return [(0, len(text))]
    shared = int(words * overlap)
    count = math.ceil((len(found) - shared) / (words - shared))
    cuts = [index * (len(found) - shared) // count for index in range(count + 1)]
    return [
        (found[first].end() - len(found[first][0].lstrip()), found[after + shared - 1].end())
        for first, after in pairwise(cuts)
    ]


def best_passages(texts: Sequence[str], asks: Sequence[Ask]) -> list[int]:
    """Which of a document's passages each query is about, since judgments do not say.

    One that holds an answer comes first; then the one that shares the most words with the
    query, each counting less the more of the passages have it.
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
        high, low = np.zeros((2, len(texts)))  # each half sums exactly, so order decides no tie
        for term in terms & holders.keys():
            weight = 1 / len(holders[term])
            high[holders[term]] += (part := float(np.float32(weight)))
            low[holders[term]] += weight - part
        fits = high + low

        def holds_answer(index: int) -> bool:
            return any(answer in texts[index] for answer in answers)

        if not answers or holds_answer(int(fits.argmax())):
            return int(fits.argmax())
        return int(next(filter(holds_answer, np.argsort(-fits, kind="stable")), fits.argmax()))

    return [best(terms, answers) for terms, (_, answers) in zip(asked, asks, strict=True)]

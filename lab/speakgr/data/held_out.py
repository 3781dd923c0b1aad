"""Make test queries for a corpus that has none, by taking sentences out of its documents."""

import random
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from speakgr.data.passages import TERM, Passage
from speakgr.data.readers.corpus import Corpus, Texts
from speakgr.data.spans import SENTENCE_END
from speakgr.data.splits import SENTENCE_PREFIX, wording
from speakgr.utils.sequences import grouped
from speakgr.utils.spans import WORD

SPLITS = ("test", "validation")
MOST_IN_A_SPLIT = 1000
SENTENCE_WORDS = range(4, 61)  # fewer say nothing, and more are likely a table or code
HELD_OUT_FRACTION = 0.05  # of the sentences, since the model does not learn these
REPEATED_WORDS = 8  # a sentence counts as repeated if so many of its words are, in a row
HIDDEN = "\udc00"  # no document holds half of a surrogate pair


class Sentence(NamedTuple):
    """A held-out sentence is stored with the id of the document that it came from."""

    document: str
    text: str


def with_held_out_sentences(
    corpus: Corpus, passages: Sequence[Passage], other_texts: Iterable[str], seed: int
) -> Corpus:
    """Return the corpus with some of its sentences as test and validation queries, if it can.

    other_texts: what training reads besides the documents.
    """
    chosen = unseen_sentences(_choose(corpus, random.Random(seed)), corpus, passages, other_texts)
    grown = corpus.only(corpus.documents)  # queries without a judgment have been reported
    grown.given_splits.clear()
    for number, (document, text) in enumerate(chosen):
        id_ = f"{SENTENCE_PREFIX}{number}:{document}"
        grown.queries[id_] = text
        grown.judgments[id_] = {document: 1}
        grown.given_splits.setdefault(SPLITS[number % len(SPLITS)], []).append(id_)
    return grown


def _choose(corpus: Corpus, rng: random.Random) -> list[Sentence]:
    """Return a sample of the sentences. None begins a paragraph, so each keeps some text."""
    counts: Counter[int] = Counter()
    spare = []
    ids = list(corpus.documents)
    for document in rng.sample(ids, min(len(ids), 20 * MOST_IN_A_SPLIT)):
        for paragraph in re.split(r"\n\s*\n|\n(?=#)", corpus.documents[document]):
            sentences = [text.strip() for text in SENTENCE_END.split(paragraph)]
            counts.update(hash(wording(text)) for text in sentences)
            fit = (text for text in sentences[1:] if len(WORD.findall(text)) in SENTENCE_WORDS)
            spare += [Sentence(document, text) for text in fit]
    spare = [one for one in spare if counts[hash(wording(one.text))] == 1]
    if len(spare) < len(SPLITS):
        return []
    wanted = max(int(HELD_OUT_FRACTION * counts.total()), 2 * len(SPLITS))
    return rng.sample(spare, min(wanted, len(spare), len(SPLITS) * MOST_IN_A_SPLIT))


def held_out_sentences(corpus: Corpus) -> dict[str, Sentence]:
    """Return the queries that are sentences of their documents, by id."""
    return {
        query: Sentence(corpus.relevant(query)[0], text)
        for query, text in corpus.queries.items()
        if query.startswith(SENTENCE_PREFIX)
    }


def unseen_sentences(
    sentences: Sequence[Sentence],
    corpus: Corpus,
    passages: Sequence[Passage],
    other_texts: Iterable[str],
) -> list[Sentence]:
    """Return the sentences that training cannot see once they are removed from their documents.

    A sentence is still shown if it is repeated in any document or in `other_texts`; if it begins
    within a title or a heading, which other passages quote; or if a passage has no other text.
    """
    if not sentences:
        return []
    names = {*corpus.titles.items(), *((one.document, one.heading) for one in passages)}
    texts = chain(corpus.documents.values(), (name for _, name in names), other_texts)
    repeated = _repeated([one.text for one in sentences], texts)
    quoted = grouped(
        (document, part) for document, name in names for part in SENTENCE_END.split(name)[1:]
    )
    left = passages_without(sentences, corpus, passages)
    emptied = grouped((one.document, one) for one in passages if left.get(one.id) == "")

    def is_shown(document: str, text: str) -> bool:
        start = corpus.documents[document].find(text)
        end = start + len(text)
        return (
            text in repeated
            or any(part and text.startswith(part) for part in quoted.get(document, []))
            or any(one.start < end and start < one.end for one in emptied.get(document, []))
        )

    return [sentence for sentence in sentences if not is_shown(*sentence)]


def _repeated(sentences: Sequence[str], texts: Iterable[str]) -> set[str]:
    """Return the sentences with a word n-gram that `texts` do not hold exactly once.

    Case, spacing and punctuation do not count, and a short sentence is one n-gram.
    """
    ngrams_of = {}
    for sentence in sentences:
        words = TERM.findall(sentence.casefold())
        ngrams_of[sentence] = list(_ngrams(words, min(len(words), REPEATED_WORDS)))
    wanted = set(chain.from_iterable(ngrams_of.values()))
    lengths = {len(ngram) for ngram in wanted}
    counts: Counter[tuple[str, ...]] = Counter()
    for text in texts:
        words = TERM.findall(text.casefold())
        for length in lengths:
            # This sees every n-gram of the corpus, and `filter` is faster than a Python loop.
            counts.update(filter(wanted.__contains__, _ngrams(words, length)))
    return {
        sentence
        for sentence, ngrams in ngrams_of.items()
        if not ngrams or any(counts[ngram] != 1 for ngram in ngrams)
    }


def _ngrams(words: Sequence[str], length: int) -> Iterator[tuple[str, ...]]:
    """Return the n-grams of `words`, with n = `length`."""
    return zip(*(words[start:] for start in range(length)), strict=False)


def documents_without(sentences: Iterable[Sentence], corpus: Corpus) -> Texts:
    """Return each document that has any of these sentences, without them."""
    return {id_: _closed_up(text) for id_, text in _blanked(sentences, corpus).items()}


def passages_without(
    sentences: Iterable[Sentence], corpus: Corpus, passages: Sequence[Passage]
) -> Texts:
    """Return each passage of those documents, without any part of the sentences."""
    blanked = replace(corpus, documents=_blanked(sentences, corpus))
    own = (passage for passage in passages if passage.document in blanked.documents)
    return {passage.id: _closed_up(passage.text(blanked)) for passage in own}


def _blanked(sentences: Iterable[Sentence], corpus: Corpus) -> Texts:
    """Return the sentences' documents, with each character of those sentences set to `HIDDEN`.

    No length changes, so the passages' start and end offsets stay valid.
    """
    documents: Texts = {}
    for id_, text in sentences:
        document = documents.get(id_, corpus.documents[id_])
        documents[id_] = document.replace(text, HIDDEN * len(text))
    return documents


def _closed_up(text: str) -> str:
    """Return the text without its `HIDDEN` characters and the spaces that follow them."""
    return re.sub(rf"{HIDDEN}+\s*", "", text).strip()

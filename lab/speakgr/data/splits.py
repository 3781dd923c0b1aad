"""Split the queries into training, validation and test sets."""

import hashlib
import re
from collections.abc import Container, Sequence
from dataclasses import dataclass

from speakgr.data.readers.corpus import Corpus, warn_left_out

PSEUDO_PREFIX = "pseudo:"  # begins the id of a held-out pseudo-query
SENTENCE_PREFIX = f"{PSEUDO_PREFIX}sentence:"  # and of one that is taken out of its document
PSEUDO_NOTE = (
    "Recall is measured on held-out sentences of the documents, for want of real queries. Neither "
    "training nor any scorer is shown them, but they are not questions. Give data.queries for a "
    "realistic score."
)
NO_SCORE_NOTE = (
    "No retrieval score is reported, since no test query has been measured that neither training "
    "nor a scorer was shown. Searching works all the same. Give data.queries for a score."
)


@dataclass(frozen=True)
class Splits:
    """This holds the ids of the training, validation and test queries."""

    train: list[str]
    validation: list[str]
    test: list[str]

    @property
    def held_out(self) -> list[str]:
        """Return the ids of the validation and test queries."""
        return self.validation + self.test

    def without(self, ids: Container[str]) -> "Splits":
        """Return the splits without the queries `ids`."""
        return Splits(
            [query for query in self.train if query not in ids],
            [query for query in self.validation if query not in ids],
            [query for query in self.test if query not in ids],
        )


def has_pseudo_queries(ids: Sequence[str]) -> bool:
    """Return whether any of these query ids is that of a held-out pseudo-query."""
    return any(id_.startswith(PSEUDO_PREFIX) for id_ in ids)


def score_note(test: Sequence[str], is_scored: bool) -> str | None:
    """Return what a reader must know about the scores of these test queries, if anything."""
    if not is_scored:
        return NO_SCORE_NOTE
    return PSEUDO_NOTE if has_pseudo_queries(test) else None


def wording(text: str) -> str:
    """Return a text's words in lower case, so that spacing and punctuation do not count."""
    return " ".join(re.findall(r"\w+", text.casefold()))


def split_queries(corpus: Corpus, seed: int) -> Splits:
    """Keep the published splits, or hold out questions document by document.

    The order comes from a hash of each id, so a part of a corpus is split as the whole is.
    With too few queries, `test` is empty.
    """

    def shuffled(ids: list[str]) -> list[str]:
        """Return the distinct queries that have a relevant document, in the order of a hash."""
        answerable = filter(corpus.relevant, dict.fromkeys(ids))
        return sorted(answerable, key=lambda id_: hashlib.sha256(f"{seed}:{id_}".encode()).digest())

    given = {name: shuffled(ids) for name, ids in corpus.given_splits.items()}
    listed = {query for ids in given.values() for query in ids}
    unlisted = corpus.queries.keys() - listed
    given["train"] = shuffled([*given.get("train", []), *unlisted])
    test = given.get("test") or given.pop("validation", [])
    if test:
        train = given["train"]
        validation = given.get("validation", [])
        if not validation:
            validation = train[: len(train) // 10]
            train = train[len(validation) :]
    else:
        train, validation, test = _hold_out_by_document(corpus, shuffled(list(corpus.queries)))
    if not test and len(train) >= 3:  # each document has one query at most
        train = shuffled(train)
        tenth = max(len(train) // 10, 1)
        test = train[:tenth]
        validation = train[tenth : 2 * tenth]
        train = train[2 * tenth :]
    unanswerable = [_place(corpus, query) for query in corpus.queries if not corpus.relevant(query)]
    warn_left_out("queries that have no relevant document", unanswerable)
    validation = without_repeats(corpus, validation, test, "validation")
    return Splits(without_repeats(corpus, train, validation + test, "training"), validation, test)


def _hold_out_by_document(corpus: Corpus, ids: list[str]) -> tuple[list[str], list[str], list[str]]:
    """Return the training, validation and test queries, chosen document by document.

    Each document gives a test query and then a validation query, as long as one is left to train.
    """
    by_document: dict[str, list[str]] = {document: [] for document in corpus.documents}
    for query in ids:
        by_document[corpus.relevant(query)[0]].append(query)
    train: list[str] = []
    validation: list[str] = []
    test: list[str] = []
    for queries in by_document.values():
        for held_out in (test, validation):
            if len(queries) > 1:
                held_out.append(queries.pop(0))
        train += queries
    return train, validation, test


def without_repeats(corpus: Corpus, ids: list[str], held_out: list[str], name: str) -> list[str]:
    """Return the queries of `ids` whose wording differs from that of every held-out query."""
    taken = {wording(corpus.queries[query]) for query in held_out}
    repeats = {
        query: _place(corpus, query) for query in ids if wording(corpus.queries[query]) in taken
    }
    # Nobody can fix the repeats among pseudo-queries, or in a published dataset.
    if not (has_pseudo_queries(ids) or corpus.in_paragraphs):
        warn_left_out(f"{name} queries that repeat a held-out one", list(repeats.values()))
    return [query for query in ids if query not in repeats]


def _place(corpus: Corpus, query: str) -> str:
    """Return where a query was read, for a message."""
    return corpus.places.get(("query", query), f"the query {query!r}")

"""Hold a corpus in memory, with the checks that every reader shares."""

import logging
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any
from urllib.parse import unquote

from speakgr.errors import UserError

Texts = dict[str, str]  # id -> text
Judgments = dict[str, dict[str, int]]  # query id -> document id -> relevance
Judgment = tuple[str, str, int, str]  # query, document, relevance and place
MOST_CHARACTERS = 10_000_000  # in a document: three times War and Peace
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Corpus:
    """A corpus holds documents, queries, and the judgments that say which are relevant to which."""

    documents: Texts = field(default_factory=dict)  # in file order
    queries: Texts = field(default_factory=dict)
    judgments: Judgments = field(default_factory=dict)
    given_splits: dict[str, list[str]] = field(default_factory=dict)  # query ids, if published
    titles: Texts = field(default_factory=dict)  # of the documents that have one
    answers: dict[str, list[str]] = field(default_factory=dict)  # of the queries that have some
    # For messages: the file and line of ("document", id) and of ("query", id).
    places: dict[tuple[str, str], str] = field(default_factory=dict, compare=False)
    in_paragraphs: bool = False  # its makers have already cut it into passages
    in_markdown: bool = False  # its documents whose ids end in .md are cut at their headings
    is_numbered: bool = False  # its file had no ids
    empty: dict[str, str] = field(default_factory=dict, compare=False)  # left out: id -> place

    def relevant(self, query_id: str) -> list[str]:
        """Return the ids of the documents that are judged relevant to a query."""
        grades = self.judgments.get(query_id, {})
        return [document for document, grade in grades.items() if grade > 0]

    def add_document(self, id_: str, text: str, place: str, title: str = "") -> None:
        """Add a document. One without text is only noted in `empty`."""
        if not text.strip():
            self.empty.setdefault(id_, place)
            return
        self._add("document", self.documents, id_, text, place)
        if title.strip():
            self.titles[id_] = checked_text(id_, title, place)

    def add_query(self, id_: str, text: str, place: str, answers: Sequence[str] = ()) -> None:
        """Add a query, with any answers that it has."""
        self._add("query", self.queries, id_, text, place)
        self.add_answers(id_, answers, place)

    def add_answers(self, query: str, answers: Sequence[str], place: str) -> None:
        """Add the answers that a query does not have yet."""
        known = self.answers.get(query, [])
        new = [checked_text(query, text, place) for text in answers if text not in known]
        if new:
            self.answers[query] = known + new

    def _add(self, kind: str, table: Texts, id_: str, text: str, place: str) -> None:
        """Add an entry to `table`, refusing an empty or repeated id and an empty text."""
        if not id_.strip():
            raise UserError(f"{place}: the id is empty. Give each entry its own id.")
        if id_ in table:
            raise UserError(
                f"{place}: the id {id_!r} is used twice, first at {self.places[kind, id_]}. "
                "Give each entry its own id."
            )
        if not text.strip():
            raise UserError(f"{place}: {id_!r} has no text. Fill it in or remove it.")
        table[id_] = checked_text(id_, text, place)
        self.places[kind, id_] = place

    def judge_known(self, judgments: Sequence[Judgment]) -> None:
        """Add the judgments whose query and document exist, and warn of the others.

        Published judgments often name a few entries that are gone. If all do, that is an error.
        """
        spelling = respelt((document for _, document, _, _ in judgments), self.documents)
        strays = []
        for query, written, grade, place in judgments:
            document = spelling[written]
            if self.is_numbered and _plain_id(written) == "0":
                raise UserError(
                    f"{place}: this names document 0, but the documents have no ids and are "
                    "numbered from 1. Give them an id column."
                )
            if query not in self.queries:
                strays.append(f"{place}: unknown query {query!r}")
            elif document not in self.documents:
                strays.append(f"{place}: unknown document {document!r}")
            elif self.judgments.setdefault(query, {}).setdefault(document, grade) != grade:
                raise UserError(f"{place}: an earlier line grades this pair differently. Keep one.")
        if strays and len(strays) == len(judgments):
            raise UserError(
                f"{strays[0]}, and no other judgment fits either. Spell the ids as the queries "
                "and documents do."
            )
        warn_left_out("judgment(s)", strays)

    def first(self, count: int) -> "Corpus":
        """Return the corpus with only its first `count` documents."""
        return self.only(islice(self.documents, count))

    def only(self, ids: Iterable[str]) -> "Corpus":
        """Return the corpus with only these documents, and the queries judged against them."""
        documents = {id_: self.documents[id_] for id_ in ids}
        judgments = {}
        for query, grades in self.judgments.items():
            kept = {id_: grade for id_, grade in grades.items() if id_ in documents}
            if kept:
                judgments[query] = kept
        splits = {
            name: [query for query in queries if query in judgments]
            for name, queries in self.given_splits.items()
        }
        return replace(
            self,
            documents=documents,
            queries={query: self.queries[query] for query in judgments},
            judgments=judgments,
            given_splits=splits,
            titles={id_: title for id_, title in self.titles.items() if id_ in documents},
            answers={id_: answers for id_, answers in self.answers.items() if id_ in judgments},
        )


def warn_left_out(what: str, places: Sequence[str]) -> None:
    """Log how many entries were left out and where the first is, if there are any."""
    if places:
        log.warning("Left out %d %s, the first at %s.", len(places), what, places[0])


def checked_text(id_: str, text: str, place: str) -> str:
    """Return the text stripped, refusing one that is too long or is not valid Unicode."""
    if len(text) > MOST_CHARACTERS:
        raise UserError(
            f"{place}: {id_!r} has {len(text):,} characters, and the limit is "
            f"{MOST_CHARACTERS:,}. Split it into several documents."
        )
    try:
        (id_ + text).encode()
    except UnicodeEncodeError as error:
        raise UserError(
            f"{place}: {id_!r} holds half of a \\u surrogate pair. Fix or remove that escape."
        ) from error
    return text.strip()


def respelt(ids: Iterable[str], known: Collection[str]) -> dict[str, str]:
    """Map each of `ids` to its spelling in `known`, or to itself if `known` has none like it."""
    found = {id_: id_ for id_ in ids}
    if unknown := [id_ for id_ in found if id_ not in known]:
        alike = {_plain_id(id_): id_ for id_ in known}
        found |= {id_: alike.get(_plain_id(id_), id_) for id_ in unknown}
    return found


def _plain_id(id_: str) -> str:
    """Return an id without the changes that other tools make to its spelling.

    Those are pandas' `.0`, Windows' backslashes, macOS's split accents and our TREC files' `%20`.
    """
    id_ = unicodedata.normalize("NFC", unquote(id_)).replace("\\", "/")
    return re.sub(r"^(\d+)\.0$", r"\1", id_)


def with_title(title: str, text: str) -> str:
    """Return the text with its title in front, for a title that came in a field of its own."""
    return f"{title} {text}".strip()


def required(record: Any, name: str, kind: type, place: str) -> Any:
    """Return a field of a JSON object, refusing one that is missing or not of type `kind`."""
    if not isinstance(record, dict) or name not in record:
        raise UserError(f'{place}: expected an object with "{name}". Add it; see docs/data.md.')
    if not isinstance(record[name], kind):
        raise UserError(
            f'{place}: "{name}" is {record[name]!r:.40}. Make it a {kind.__name__}; '
            "see docs/data.md."
        )
    return record[name]

"""Read queries and judgments from files of their own."""

import csv
from contextlib import suppress
from pathlib import Path
from typing import Any

from speakgr.data.readers import trec
from speakgr.data.readers.columns import Cells, Column, Records, select
from speakgr.data.readers.corpus import Corpus, Judgment, respelt
from speakgr.data.readers.delimited import DELIMITERS, NoHeaderError
from speakgr.data.readers.documents import DOCUMENT_IDS, DSI_ID, DSI_PREFIX, ID_AND_TEXT
from speakgr.data.readers.places import beginning
from speakgr.data.readers.records import (
    as_answers,
    as_id,
    as_several,
    as_text,
    peek,
    read_records,
    read_whole_json,
)
from speakgr.data.reading import read_lines, suffix_of
from speakgr.errors import UserError

SPLIT_NAMES = {"train": "train", "test": "test"}
SPLIT_NAMES |= dict.fromkeys(("dev", "val", "valid", "validation"), "validation")
QUERY_IDS = ("query_id", "qid", "question_id")
RELEVANT_IDS = (*DOCUMENT_IDS[1:-1], "document", "doc", "text_id")
RELEVANCE = Column(
    "relevance",
    "rel",
    "relevant",
    "is_relevant",
    "judgment",
    "judgement",
    "qrel",
    "relevance_score",
    "relevance_grade",
    "relevance_label",
    "relevance_level",
    "score",
    "grade",
    "label",
    "rating",
)
VERDICTS = dict.fromkeys(("true", "yes", "relevant", "positive"), 1)
VERDICTS |= dict.fromkeys(("false", "no", "irrelevant", "negative"), 0)
QUERY_COLUMNS = {
    "id": Column("id", *QUERY_IDS),
    "text": Column("text", "query", "question", needed=True),
    "document": Column(*RELEVANT_IDS),
    "answers": Column("answer", "answers"),
    "split": Column("split"),
    "relevance": RELEVANCE,
    "text_id": DSI_ID,
}
JUDGMENT_COLUMNS = {
    "query": Column(*QUERY_IDS, "query", needed=True),
    "document": Column(*RELEVANT_IDS, needed=True),
    "relevance": RELEVANCE,
}


def query_records(path: Path, encoding: str | None) -> Records:
    """Return TREC's topics, a table's rows, or the lines of a .txt file that is no table."""
    if trec.kind_of(path) == "topics":
        return trec.read_topics(path, encoding)
    try:
        # Peeking reads the header now, so that a missing one is caught here.
        _, records = peek(read_records(path, encoding, QUERY_COLUMNS, ID_AND_TEXT))
        return records
    except NoHeaderError:
        if suffix_of(path) != ".txt" or "\t" in beginning(path):
            raise
    return ((place, {"text": line}) for place, line in read_lines(path, encoding))


def add_queries(records: Records, corpus: Corpus, query_ids: str) -> None:
    """Add to `corpus` each query, with its document, answers and split where the rows have them.

    A query may take several rows, one for each of its documents or answers.
    """
    listed = list(records)
    ids: dict[object, str] = {}
    judgments: list[Judgment] = []
    unsplit = None
    for number, (place, row) in enumerate(select(iter(listed), QUERY_COLUMNS), start=1):
        text = as_text(row["text"], "text", place)
        prefix = DSI_PREFIX.match(text) if "text_id" in row else None
        if prefix:
            text = text[prefix.end() :]
        split = as_text(row.get("split"), "split", place).lower()
        if split and split not in SPLIT_NAMES:
            raise UserError(f"{place}: the split is {split!r}. Write train, dev or test.")
        id_ = as_id(row.get("id", f"q{number}"), place)
        is_named_by_text = "id" not in row and "relevance" in row and "document" in row
        key = (None if is_named_by_text else id_, text, split)  # the same in all of a query's rows
        if key not in ids:
            ids[key] = str(len(ids) + 1) if query_ids == "by_position" else id_
            corpus.add_query(ids[key], text, place)
            if split:
                corpus.given_splits.setdefault(SPLIT_NAMES[split], []).append(ids[key])
            else:
                unsplit = unsplit or place
        corpus.add_answers(ids[key], as_answers(row.get("answers")), place)
        for document in as_several(row.get("document")):
            if document not in (None, ""):
                judgments.append((ids[key], as_id(document, place), _grade(row, place), place))
    if unsplit and corpus.given_splits:
        raise UserError(f"{unsplit}: this query has no split, and others have. Give it one.")
    if judgments:
        _refuse_unread_grades(listed)
    corpus.judge_known(judgments)


def _refuse_unread_grades(records: list[tuple[str, Cells]]) -> None:
    """Refuse a table with no relevance column, if another column could hold the grades.

    A pair without a grade counts as relevant, which would then be a guess.
    """
    place, first = records[0]
    if RELEVANCE.find(first):
        return
    for key in first:
        if key and not any(column.find([key]) for column in QUERY_COLUMNS.values()):
            values = {_number(record.get(key)) for _, record in records}
            if len(values) > 1 and all(value is not None and value <= 1 for value in values):
                raise UserError(
                    f"{place}: {key!r} could say which pairs are relevant. If it does, name it "
                    "relevance; if not, remove it."
                )


def judgment_records(path: Path, encoding: str | None) -> Records:
    """Return a table's rows, JSON such as {"query": {"document": 1}}, or qrels with no header."""
    if suffix_of(path) == ".json" and _is_by_query(content := read_whole_json(path, encoding)):
        return (
            (f"{path}, key {query!r}", {"query": query, "document": document, "relevance": grade})
            for query, grades in content.items()
            for document, grade in grades.items()
        )
    try:
        first, records = peek(read_records(path, encoding, JUDGMENT_COLUMNS))
    except NoHeaderError:
        return _qrels(path, encoding)
    if len(first) > 2 and not RELEVANCE.find(first):
        place, _ = next(records)
        raise UserError(f"{place}: found no relevance among {list(first)}. {RELEVANCE.remedy}")
    return records


def _is_by_query(content: Any) -> bool:
    """Return whether this is an object of objects, in which no key names a query column."""
    return isinstance(content, dict) and all(
        isinstance(grades, dict) and not JUDGMENT_COLUMNS["query"].find([query, *grades])
        for query, grades in content.items()
    )


def _qrels(path: Path, encoding: str | None) -> Records:
    """Read BEIR's three columns or TREC's four. A first line without a grade is a header."""
    delimiters = DELIMITERS if suffix_of(path) == ".csv" else "\t"
    for row, (place, line) in enumerate(read_lines(path, encoding)):
        # Some of TREC's lines have one tab, among spaces.
        delimiter = next((mark for mark in delimiters if line.strip().count(mark) > 1), None)
        cells = next(csv.reader([line.strip()], delimiter=delimiter)) if delimiter else line.split()
        if len(cells) not in (3, 4):
            raise UserError(
                f"{place}: found {len(cells)} column(s). Write query id, document id and a whole "
                "number, in that order, separated by tabs."
            )
        query, *_, document, relevance = map(str.strip, cells)
        if row > 0 or _number(relevance) is not None or any(map(str.isdecimal, query + document)):
            yield place, {"query": query, "document": document, "relevance": relevance}


def add_judgments(records: Records, corpus: Corpus, query_ids: str) -> list[str]:
    """Add the judgments in `records` to `corpus`, and return the queries that they judge."""
    written = [
        (as_id(row["query"], place), as_id(row["document"], place), _grade(row, place), place)
        for place, row in select(records, JUDGMENT_COLUMNS)
    ]
    # TREC's topic 051 is 51 in its judgments.
    spelling = {id_.lstrip("0"): id_ for id_ in corpus.queries if id_.isdecimal()}
    ids = {
        query: id_ if id_ in corpus.queries else spelling.get(id_, id_)
        for query, id_ in respelt((query for query, *_ in written), corpus.queries).items()
    }
    judgments = [(ids[query], document, grade, place) for query, document, grade, place in written]
    if query_ids == "checked":
        _refuse_possible_positions(judgments, list(corpus.queries))
    corpus.judge_known(judgments)
    return [id_ for id_ in ids.values() if id_ in corpus.queries]


def _refuse_possible_positions(judgments: list[Judgment], queries: list[str]) -> None:
    """Refuse judgments that may number the queries by position, where that changes their meaning.

    There are two signs of it. A judged number is no query's id; or the judged numbers run from 1
    to N, while the ids are not simply the numbers from 1 in some order.
    """
    judged = {query for query, *_ in judgments}
    if not all(query.isdecimal() and int(query) <= len(queries) for query in judged):
        return
    known = set(queries)
    is_sequence_suspect = _count_from_one(judged) and not _count_from_one(known)
    for query, _, _, place in judgments:
        if query not in known:
            doubt = f"no query has the id {query!r}, and no judged id is above {len(queries)}"
        elif is_sequence_suspect and (other := queries[int(query) - 1]) != query:
            doubt = f"{query!r} could be an id, or the position of the query whose id is {other!r}"
        else:
            continue
        raise UserError(
            f"{place}: {doubt}. If the judgments count the {len(queries)} queries from 1, set "
            "data.query_ids=by_position. If they do give ids, set data.query_ids=as_written."
        )


def _count_from_one(ids: set[str]) -> bool:
    """Return whether these ids are the numbers from 1 to N, with no gap."""
    numbers = {int(id_) for id_ in ids if id_.isdecimal()}
    return numbers == set(range(1, len(ids) + 1))


def _grade(row: Cells, place: str) -> int:
    """Return a row's relevance as a whole number. A row without one is relevant."""
    grade = _number(row.get("relevance", 1))
    if grade is None or grade % 1:
        raise UserError(
            f"{place}: the relevance is {row['relevance']!r}. Write a whole number, above 0 for a "
            "relevant pair; or rename the column, if it holds something else."
        )
    return int(grade)


def _number(value: object) -> float | None:
    """Return a cell as a number, where words such as "yes" and "no" are 1 and 0, or else None."""
    with suppress(ValueError):
        return float(str(value).replace("−", "-"))
    return VERDICTS.get(str(value).lower())

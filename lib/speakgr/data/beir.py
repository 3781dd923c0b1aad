"""A BEIR folder: corpus.jsonl, queries.jsonl, and judgments for each split in qrels/."""

import csv
from pathlib import Path

from speakgr.data.corpus import Corpus, Judgments, add_text, required, required_id
from speakgr.errors import UserError
from speakgr.files import read_jsonl, read_lines, write_jsonl

SPLIT_OF_FILE = {"train": "train", "dev": "validation", "validation": "validation", "test": "test"}
COLUMNS = "Write query id, document id and a whole number, in that order, separated by tabs."


def read_beir(folder: Path) -> Corpus:
    corpus = Corpus(_read_texts(folder / "corpus.jsonl"), _read_texts(folder / "queries.jsonl"))
    for path in sorted(folder.glob("qrels/[!.]*")):
        if path.stem not in SPLIT_OF_FILE:
            raise UserError(f"{path}: unknown split. Name it train, dev or test, or move it.")
        judgments = read_judgments(path, corpus)
        corpus.given_splits.setdefault(SPLIT_OF_FILE[path.stem], []).extend(judgments)
        for query, grades in judgments.items():
            corpus.judgments.setdefault(query, {}).update(grades)
    if not corpus.judgments:
        raise UserError(f"{folder / 'qrels'} holds no judgments. Add qrels/test.tsv.")
    return corpus


def write_beir(corpus: Corpus, folder: Path) -> None:
    for name, texts in [("corpus", corpus.documents), ("queries", corpus.queries)]:
        records = ({"_id": id_, "text": text} for id_, text in texts.items())
        write_jsonl(folder / f"{name}.jsonl", records)
    (folder / "qrels").mkdir()
    for split, queries in corpus.given_splits.items():
        with (folder / f"qrels/{split}.tsv").open("w", encoding="utf-8", newline="") as file:
            grades = (
                (query, *pair) for query in queries for pair in corpus.judgments[query].items()
            )
            csv.writer(file, delimiter="\t").writerows(grades)


def _read_texts(path: Path) -> dict[str, str]:
    texts: dict[str, str] = {}
    for place, record in read_jsonl(path):
        id_, text = required_id(record, "_id", place), required(record, "text", str, place)
        add_text(texts, id_, f"{record.get('title') or ''} {text}", place)
    if not texts:
        raise UserError(f"{path} is empty. Put one JSON object on each line; see docs/data.md.")
    return texts


def read_judgments(path: Path, corpus: Corpus) -> Judgments:
    """BEIR's three columns, with or without a header, or TREC's four."""
    judgments: Judgments = {}
    for row, (place, line) in enumerate(read_lines(path)):
        cells = next(csv.reader([line.strip()], delimiter="\t")) if "\t" in line else line.split()
        if len(cells) not in (3, 4):
            raise UserError(f"{place}: found {len(cells)} column(s). {COLUMNS}")
        query, document, relevance = (cell.strip() for cell in (cells[0], *cells[-2:]))
        grade = _whole_number(relevance)
        if row == 0 and grade is None and query not in corpus.queries:
            continue  # the header
        if grade is None:
            raise UserError(f"{place}: the relevance is {relevance!r}. {COLUMNS}")
        if query not in corpus.queries:
            raise UserError(f"{place}: unknown query {query!r}. Add it or remove this line.")
        if document not in corpus.documents:
            raise UserError(f"{place}: unknown document {document!r}. Add it or remove this line.")
        if judgments.setdefault(query, {}).setdefault(document, grade) != grade:
            raise UserError(f"{place}: an earlier line grades this pair differently. Keep one.")
    return judgments


def _whole_number(text: str) -> int | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return int(number) if number.is_integer() else None

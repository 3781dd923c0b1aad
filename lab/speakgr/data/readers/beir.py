"""Read and write a BEIR folder: corpus.jsonl, queries.jsonl, and each split's file in qrels/."""

from pathlib import Path

from speakgr.config import DataSettings
from speakgr.data.locating import unpacked
from speakgr.data.readers.corpus import Corpus
from speakgr.data.readers.documents import read_table
from speakgr.data.readers.places import files_under, or_packed
from speakgr.data.readers.queries import (
    SPLIT_NAMES,
    add_judgments,
    add_queries,
    judgment_records,
    query_records,
)
from speakgr.data.writing import write_jsonl
from speakgr.errors import UserError

CORPUS_FILE = "corpus.jsonl"


def read_beir(folder: Path, settings: DataSettings) -> Corpus:
    """Return the corpus in a BEIR folder, with any queries, judgments and splits that it has."""
    corpus = read_table(or_packed(folder / CORPUS_FILE), settings)
    qrels = files_under(folder, "qrels/*")
    queries = or_packed(folder / "queries.jsonl")
    if qrels or queries.exists():
        add_queries(query_records(queries, settings.encoding), corpus, settings.query_ids)
    if qrels:
        corpus.given_splits.clear()  # the files' names decide
    for path in qrels:
        if not (split := SPLIT_NAMES.get(unpacked(path).stem)):
            raise UserError(f"{path}: unknown split. Name it train, dev or test, or move it.")
        records = judgment_records(path, settings.encoding)
        judged = add_judgments(records, corpus, settings.query_ids)
        corpus.given_splits.setdefault(split, []).extend(judged)
    if qrels and not corpus.judgments:
        raise UserError(f"{folder / 'qrels'} holds no judgments. Add some, or remove that folder.")
    return corpus


def write_beir(corpus: Corpus, folder: Path) -> None:
    """Write a corpus as a BEIR folder that `read_beir` can read."""
    for name, texts in [("corpus", corpus.documents), ("queries", corpus.queries)]:
        records = ({"_id": id_, "text": text} for id_, text in texts.items())
        write_jsonl(folder / f"{name}.jsonl", records)
    for split, queries in corpus.given_splits.items():
        grades = (
            {"query_id": query, "doc_id": document, "relevance": grade}
            for query in queries
            for document, grade in corpus.judgments[query].items()
        )
        write_jsonl(folder / f"qrels/{split}.jsonl", grades)

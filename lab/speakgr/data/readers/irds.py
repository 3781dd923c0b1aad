"""Read a dataset of ir_datasets by its name."""

from typing import Any

from speakgr.config import DataSettings
from speakgr.data.readers.columns import Cells, Records
from speakgr.data.readers.corpus import Corpus
from speakgr.data.readers.documents import read_documents
from speakgr.data.readers.queries import SPLIT_NAMES, add_judgments, add_queries
from speakgr.data.readers.records import numbered
from speakgr.errors import UserError, cause_of

PREFIX = "irds:"


def _load(source: str) -> Any:
    """Return the dataset that `irds:NAME` names, without reading its entries."""
    import ir_datasets

    name = source.removeprefix(PREFIX)
    try:
        return ir_datasets.load(name)
    except KeyError as error:
        raise UserError(
            f"data.source: ir_datasets has no dataset {name!r}. `ir_datasets list` names them."
        ) from error


def entries(source: str, kind: str) -> Records:
    """Yield (place, named tuple) for each of a dataset's `docs`, `queries` or `qrels`."""
    dataset = _load(source)
    try:
        yield from numbered(f"{source}, {kind}", getattr(dataset, f"{kind}_iter")())
    except Exception as error:  # its downloads and parsers raise many kinds
        cause = cause_of(error)
        raise UserError(
            f"Cannot load {source} ({type(error).__name__}: {cause:.300}). Check the network, "
            "and whether ir_datasets needs you to supply this dataset's files."
        ) from error


def read_irds(source: str, settings: DataSettings) -> Corpus:
    """Return the corpus `irds:NAME`, with its queries and judgments if it has both.

    The queries are for testing, unless a part of the name, such as `train` or `dev`, names a split.
    """
    dataset = _load(source)
    if not dataset.has_docs():
        raise UserError(f"data.source: {source} has no documents. Name one of its parts.")
    documents = (
        (place, _fields(entry, settings.text_column)) for place, entry in entries(source, "docs")
    )
    corpus = read_documents(documents, settings)
    if dataset.has_queries() and dataset.has_qrels() and not settings.queries:
        split = next((part for part in source.split("/") if part in SPLIT_NAMES), "test")
        queries = (
            (place, {"id": query.query_id, "text": _text(query), "split": split})
            for place, query in entries(source, "queries")
        )
        add_queries(queries, corpus, settings.query_ids)
        judgments = ((place, qrel._asdict()) for place, qrel in entries(source, "qrels"))
        add_judgments(judgments, corpus, settings.query_ids)
    return corpus


def _text(entry: Any) -> Any:
    """Return a query's default text, or else its second field."""
    return entry.default_text() if hasattr(entry, "default_text") else entry[1]


def _fields(document: Any, text_column: str | None) -> Cells:
    """Return a document's fields, with the dataset's default text unless the user chose a column.

    The default text often begins with the title, which is removed from it.
    """
    if text_column or not hasattr(document, "default_text"):
        return document._asdict()
    title = getattr(document, "title", None) or ""
    text = document.default_text().removeprefix(f"{title} ")
    return {"id": document.doc_id, "title": title, "text": text}

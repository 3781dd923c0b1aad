"""Read documents from a table's rows, or from a folder of text files."""

import logging
import re
from pathlib import Path

from speakgr.config import DataSettings
from speakgr.data.locating import unpacked
from speakgr.data.readers.columns import Column, Columns, Records, select
from speakgr.data.readers.corpus import MOST_CHARACTERS, Corpus, warn_left_out, with_title
from speakgr.data.readers.delimited import has_tabbed_header
from speakgr.data.readers.markdown import split_front_matter
from speakgr.data.readers.places import beginning, files_under
from speakgr.data.readers.records import (
    SUFFIXES,
    as_id,
    as_text,
    peek,
    read_records,
)
from speakgr.data.reading import read_data_text, suffix_of
from speakgr.errors import UserError

TEXT_SUFFIXES = (".txt", ".md")
MOST_DOCUMENT_BYTES = 4 * MOST_CHARACTERS  # the most that UTF-8 could take
DOCUMENT_IDS = ("id", "doc_id", "document_id", "docno", "pid", "passage_id", "corpus_id", "key")
USUAL_NAMES = {
    "id": (*DOCUMENT_IDS, "text_id"),
    "text": (
        "text",
        "content",
        "body",
        "contents",
        "document",
        "passage",
        "context",
        "abstract",
        "description",
    ),
    "title": ("title", "heading"),
}
DSI_ID = Column("text_id")
DSI_PREFIX = re.compile(r"\s*(?:document|passage|(question|query)):\s*", re.IGNORECASE)
# MS MARCO's passages and queries, and its documents. An id has a digit, which tells it from a name,
# unless the text is such a name too: col1, col2.
ID_AND_TEXT = {"id text": r"\S*\d\S*\t(?![A-Za-z_]{0,8}\d$)[^\t]+"}
HEADLESS_DOCUMENTS = ID_AND_TEXT | {"id url title text": r"\S*\d\S*\thttps?:\S+\t[^\t]*\t[^\t]+"}
HEADING = re.compile(r"\s*#+ +(.{1,200})$", re.MULTILINE)
log = logging.getLogger(__name__)


def document_columns(settings: DataSettings) -> Columns:
    """Return the id, text and title columns, under the user's names or else the usual ones."""
    columns = {}
    for name, usual in USUAL_NAMES.items():
        given = getattr(settings, f"{name}_column")
        names = [given] if given else usual
        is_needed = name == "text" or bool(given)
        columns[name] = Column(*names, needed=is_needed, setting=f"data.{name}_column")
    return columns


def read_table(path: Path, settings: DataSettings) -> Corpus:
    """Return a corpus with a document for each row of a table."""
    headless = None if settings.text_column or settings.id_column else HEADLESS_DOCUMENTS
    records = read_records(path, settings.encoding, document_columns(settings), headless)
    return read_documents(records, settings)


def read_documents(records: Records, settings: DataSettings) -> Corpus:
    """Return a corpus with a document for each record.

    In DSI's layout, which is known by its name for the id, a document may recur, and a row may
    hold a query for the document with its id.
    """
    columns = document_columns(settings)
    first, records = peek(records)
    id_keys = columns["id"].find(first)
    is_dsi = bool(DSI_ID.find(id_keys))
    corpus = Corpus(is_numbered=not id_keys)
    judgments = []
    for number, (place, row) in enumerate(select(records, columns), start=1):
        if corpus.is_numbered == ("id" in row):
            raise UserError(f"{place}: some records have an id and some do not. Give each one.")
        if corpus.is_numbered and number == 1:
            log.warning(
                "%s: found no id, so documents are numbered from 1. "
                "To use your own, set data.id_column.",
                place,
            )
        id_ = as_id(row.get("id", number), place)
        title = as_text(row.get("title"), "title", place)
        text = as_text(row["text"], "text", place)
        prefix = DSI_PREFIX.match(text) if is_dsi else None
        if prefix:
            text = text[prefix.end() :]
        whole = with_title(title, text)
        if prefix and prefix[1]:  # "question:" or "query:"
            corpus.add_query(f"q{number}", text, place)
            judgments.append((f"q{number}", id_, 1, place))
        elif not is_dsi or corpus.documents.get(id_) != whole:
            corpus.add_document(id_, whole, place, title)
    corpus.judge_known(judgments)
    return corpus


def is_table(path: Path, settings: DataSettings) -> bool:
    """Return whether a file is a table. A .txt file needs a header, or an id on each line."""
    if suffix_of(path) != ".txt":
        return suffix_of(path) in SUFFIXES
    first, *others = beginning(path).split("\n")
    lines = [first, *filter(str.strip, others[:-1])]  # the last may be cut short
    has_ids = all(re.match(r"[\w-]*\d[\w-]*\t", line) for line in lines)
    text_column = document_columns(settings)["text"]
    return has_ids or has_tabbed_header(path, settings.encoding, text_column)


def read_text_files(source: Path, settings: DataSettings) -> Corpus:
    """Make a document of each text file, whose id is its path within the folder.

    Its title is that of its front matter, or a first heading, or else its name.
    """
    root = source if source.is_dir() else source.parent
    corpus = Corpus(in_markdown=settings.markdown)
    paths = files_under(source) if source.is_dir() else [source]
    others = []
    for path in paths:
        name = unpacked(path.relative_to(root))
        if suffix_of(path) not in TEXT_SUFFIXES:
            others.append(str(path))
            continue
        text = read_data_text(path, settings.encoding, MOST_DOCUMENT_BYTES)
        title = ""
        if settings.markdown:
            title, text = split_front_matter(text)
        if not title:
            heading = HEADING.match(text)
            title = heading[1] if heading else re.sub("[_-]", " ", name.stem)
        corpus.add_document(name.as_posix(), text, f"{path}, line 1", title)
    if others and corpus.documents.keys() <= {"README.md"}:
        raise UserError(
            f"{source} holds no .txt or .md documents, but files such as {others[0]}. Give one "
            f"of its tables, or hf:{source} if it is a copy of a dataset on the hub."
        )
    warn_left_out("file(s) other than .txt and .md", others)
    return corpus

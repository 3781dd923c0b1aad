"""Turn the name or path of a dataset into a corpus."""

import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from speakgr.config import DataSettings
from speakgr.data.copies import is_near
from speakgr.data.locating import locate
from speakgr.data.readers import hub, irds, nq_open, trec
from speakgr.data.readers.beir import CORPUS_FILE, read_beir
from speakgr.data.readers.columns import Records
from speakgr.data.readers.corpus import Corpus, warn_left_out
from speakgr.data.readers.documents import (
    TEXT_SUFFIXES,
    document_columns,
    is_table,
    read_documents,
    read_table,
    read_text_files,
)
from speakgr.data.readers.places import files_under, find_file, or_packed
from speakgr.data.readers.queries import add_judgments, add_queries, judgment_records, query_records
from speakgr.data.readers.records import begins_as_json, json_records, read_whole_json
from speakgr.data.readers.squad import is_squad, parse_squad
from speakgr.data.reading import suffix_of
from speakgr.errors import UserError
from speakgr.utils.files import SAMPLE_FOLDER

FORMATS = (
    "a CSV, TSV, JSON, JSON Lines or Parquet file, a folder of .txt or .md files, a BEIR folder, "
    "a TREC collection, irds:NAME, hf:OWNER/NAME"
)
XQUAD_SMALL_DOCUMENTS = 80  # the first 16 articles
NAMES = ("sample", "xquad-small", *hub.NAMED)
LOCAL_COPIES = {"xquad": "xquad/xquad.en.json", "nq-open": nq_open.LOCAL_FILE}
PAPERS_NAMES = {"msmarco": "ms300k", "nq": "nq320k"}
log = logging.getLogger(__name__)


def _local(source: str) -> Path | None:
    """Return the path of a source that is on this machine, or None."""
    if source == "sample":
        return SAMPLE_FOLDER / "corpus.json"
    return locate(LOCAL_COPIES.get(source, source))


def named_to_fetch(source: str) -> hub.Named | None:
    """Return the named dataset that loading `source` would download, if any."""
    if source == "xquad-small":
        whole = named_to_fetch("xquad")
        if whole is None:
            return None
        return replace(whole, documents=XQUAD_SMALL_DOCUMENTS, queries=whole.queries // 3)
    named = hub.NAMED.get(source)
    if named is None or _local(source) or locate(named.repository) or hub.kept_cut(source).exists():
        return None
    return named


def load_corpus(source: str, settings: DataSettings | None = None) -> Corpus:
    """Return the corpus that `source` names.

    `settings` may name its columns, and files of queries and judgments.
    """
    settings = settings or DataSettings()
    corpus = _read(source, settings)
    if not corpus.documents:
        raise UserError(f"{source} holds no documents. Give {FORMATS}; see docs/data.md.")
    named = hub.NAMED.get(source)
    if named and not is_near(len(corpus.documents), named.documents):
        log.warning(
            "%s has %d documents here, and %d as published, so its results are not comparable.",
            source,
            len(corpus.documents),
            named.documents,
        )
    warn_left_out("empty document(s)", list(corpus.empty.values()))
    corpus = with_queries(corpus, settings)
    return corpus.first(settings.max_documents) if settings.max_documents else corpus


def with_queries(corpus: Corpus, settings: DataSettings) -> Corpus:
    """Return the corpus with the queries and judgments of any files that `settings` name."""
    if settings.queries:  # in place of any that the source has
        corpus = replace(corpus, queries={}, judgments={}, given_splits={}, answers={})
        path = find_file(settings.queries, "data.queries")
        add_queries(query_records(path, settings.encoding), corpus, settings.query_ids)
        if not corpus.queries:
            raise UserError(f"{path} holds no queries. Add some, or unset data.queries.")
    if settings.judgments:
        path = find_file(settings.judgments, "data.judgments")
        if not corpus.queries:
            raise UserError(f"{path} has no queries to judge. Give them as data.queries.")
        records = judgment_records(path, settings.encoding)
        if not add_judgments(records, corpus, settings.query_ids):
            raise UserError(f"{path} holds no judgments. Add some, or unset data.judgments.")
    return corpus


def _read(source: str, settings: DataSettings) -> Corpus:
    """Read a source with the reader that its name or path calls for."""
    if source == "xquad-small":
        return _read("xquad", settings).first(XQUAD_SMALL_DOCUMENTS)
    if source.startswith(irds.PREFIX):
        return irds.read_irds(source, settings)
    if source.startswith(hub.PREFIX):
        return hub.load_any(source, settings)
    if source == "nq-open":
        return nq_open.load_nq_open()
    if path := _local(source):
        return _read_path(path, settings)
    if source in hub.NAMED:
        return hub.load_named(source)
    remedy = f"Give {FORMATS}, or one of {', '.join(NAMES)}."
    if source in PAPERS_NAMES:
        remedy = f"For the papers' subset of that dataset, give {PAPERS_NAMES[source]}."
    raise UserError(f"data.source: {source} does not exist, here or under SPEAKGR_DATA. {remedy}")


def _read_path(path: Path, settings: DataSettings) -> Corpus:
    """Read a file or folder with the reader that its format calls for."""
    suffix = suffix_of(path)
    if path.is_dir() and or_packed(path / CORPUS_FILE).exists():
        return read_beir(path, settings)
    files = files_under(path) if path.is_dir() else [path]
    kinds = {file: trec.kind_of(file) for file in files}
    if "documents" in kinds.values():
        return _read_trec(kinds, settings)
    if path.is_file() and suffix != ".json" and is_table(path, settings):
        return read_table(path, settings)
    if path.is_dir() or suffix in TEXT_SUFFIXES:
        return read_text_files(path, settings)
    if suffix != ".json" and not begins_as_json(path):
        raise UserError(f"{path}: speakgr does not read this kind of file. Give {FORMATS}.")
    content = read_whole_json(path, settings.encoding)
    if is_squad(content):
        return parse_squad(content["data"], str(path))
    return read_documents(json_records(content, path, document_columns(settings)), settings)


def _read_trec(kinds: dict[Path, str | None], settings: DataSettings) -> Corpus:
    """Read a TREC collection, whose folder may hold topics and judgments among its documents."""

    def records(kind: str, read: Callable[[Path, str | None], Records]) -> Records:
        for path in kinds:
            if kinds[path] == kind:
                yield from read(path, settings.encoding)

    warn_left_out("file(s) of no TREC format", [str(path) for path in kinds if not kinds[path]])
    corpus = read_documents(records("documents", trec.read_documents), settings)
    if not settings.queries:
        add_queries(records("topics", trec.read_topics), corpus, settings.query_ids)
    if corpus.queries and not settings.judgments:
        add_judgments(records("judgments", judgment_records), corpus, settings.query_ids)
    return corpus

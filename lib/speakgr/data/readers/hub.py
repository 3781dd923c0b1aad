"""Corpora that are downloaded by their names."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from speakgr.config import DataSettings
from speakgr.data.readers import subsets
from speakgr.data.readers.beir import read_beir, write_beir
from speakgr.data.readers.corpus import Corpus
from speakgr.data.readers.documents import read_documents
from speakgr.data.readers.places import download
from speakgr.data.readers.records import numbered, peek
from speakgr.data.readers.squad import parse_squad
from speakgr.utils.files import replacing


def _paragraphs(rows: Iterable[dict[str, Any]], name: str) -> Corpus:
    """The hub gives SQuAD's data as a row for each question."""
    questions: dict[tuple[str, str], list[Any]] = {}
    for row in rows:
        questions.setdefault((row.get("title", name), row["context"]), []).append(row)
    articles = [
        {"title": title, "paragraphs": [{"context": context, "qas": asked}]}
        for (title, context), asked in questions.items()
    ]
    return parse_squad(articles, name)


@dataclass(frozen=True)
class Named:
    repository: str
    # Round figures, for a dry run, which must not download anything:
    gigabytes: float
    documents: int
    queries: int


PREFIX = "hf:"
NAMED = {
    "xquad": Named("google/xquad", 0.01, 240, 1190),
    "squad": Named("rajpurkar/squad", 0.04, 21_000, 98_000),
    "ms300k": Named(subsets.MS_MARCO, 8.5, 320_000, 368_000),
    "nq320k": Named(subsets.NQ, 45, 110_000, 315_000),
}
# The subset and the split of those that are taken whole. SQuAD's two splits share no paragraph,
# so its questions are held out by paragraph.
WHOLE = {"xquad": ("xquad.en", "validation"), "squad": ("plain_text", "train+validation")}


def kept_cut(name: str) -> Path:
    from datasets.config import HF_DATASETS_CACHE

    return Path(HF_DATASETS_CACHE, "speakgr", name)


def load_named(name: str) -> Corpus:
    """A large dataset is streamed once, and its cut kept as a BEIR folder."""
    if name in WHOLE:
        repository = NAMED[name].repository
        local = "xquad/xquad.en.json" if name == "xquad" else f"a copy of {repository}"
        remedy = f"put {local} under the folder that SPEAKGR_DATA names"
        return _paragraphs(download(repository, *WHOLE[name], remedy), name)
    folder = kept_cut(name)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):  # under torchrun, one process cuts and the others wait
        if not folder.exists():
            with replacing(folder) as draft:
                write_beir(subsets.CUTS[name](), draft)
    return replace(read_beir(folder, DataSettings()), in_paragraphs=True)


def load_any(source: str, settings: DataSettings) -> Corpus:
    """`hf:owner/name`, then optionally `:subset` and `:split`: rows of documents, or SQuAD's."""
    repository, subset, split, *_ = [*source.removeprefix(PREFIX).split(":"), "", ""]
    rows = download(repository, subset or None, split or "train", "the name (data.source)")
    first, records = peek(numbered(f"{source}, row", rows))
    if {"id", "context", "question"} <= first.keys() and not settings.text_column:
        return _paragraphs((row for _, row in records), repository.rpartition("/")[2])
    return read_documents(records, settings)

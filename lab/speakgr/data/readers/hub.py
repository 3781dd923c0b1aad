"""Download corpora by their names."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from speakgr.config import DataSettings
from speakgr.data.readers import nq_open, subsets
from speakgr.data.readers.beir import read_beir, write_beir
from speakgr.data.readers.columns import Cells
from speakgr.data.readers.corpus import Corpus
from speakgr.data.readers.documents import read_documents
from speakgr.data.readers.places import download
from speakgr.data.readers.records import numbered, peek
from speakgr.data.readers.squad import parse_squad
from speakgr.data.writing import fill_in
from speakgr.utils.files import replacing
from speakgr.utils.sequences import grouped


def _paragraphs(rows: Iterable[Cells], name: str) -> Corpus:
    """Return a corpus from SQuAD data as the hub gives it, with a row for each question."""
    questions = grouped(((row.get("title", name), row["context"]), row) for row in rows)
    articles = [
        {"title": title, "paragraphs": [{"context": context, "qas": asked}]}
        for (title, context), asked in questions.items()
    ]
    return parse_squad(articles, name)


@dataclass(frozen=True)
class Named:
    """This describes a dataset that `data.source` can name: where it is, and how large."""

    repository: str
    # For a dry run, which must not download anything. The documents are as published.
    gigabytes: float
    documents: int
    queries: int


PREFIX = "hf:"
NAMED = {
    "xquad": Named("google/xquad", 0.01, 240, 1190),
    "nq-open": Named(nq_open.URL, 0.01, 2599, 2655),
    "squad": Named("rajpurkar/squad", 0.04, 20_963, 98_000),
    "ms300k": Named(subsets.MS_MARCO, 8.5, 319_872, 368_000),
    "nq320k": Named(subsets.NQ, 45, 109_739, 315_000),
}
# The subset and the split of those that are taken whole. SQuAD's two splits share no paragraph,
# so its questions are held out by paragraph.
WHOLE = {"xquad": ("xquad.en", "validation"), "squad": ("plain_text", "train+validation")}


def kept_cut(name: str) -> Path:
    """Return the folder in which our subset of a large dataset is cached."""
    from datasets.config import HF_DATASETS_CACHE

    return Path(HF_DATASETS_CACHE, "speakgr", name)


def load_named(name: str) -> Corpus:
    """Return one of the `NAMED` corpora, downloading it if need be.

    A large dataset is streamed once, and its subset is cached as a BEIR folder.
    """
    if name in WHOLE:
        repository = NAMED[name].repository
        local = "xquad/xquad.en.json" if name == "xquad" else f"a copy of {repository}"
        remedy = f"put {local} under the folder that SPEAKGR_DATA names"
        return _paragraphs(download(repository, *WHOLE[name], remedy), name)
    folder = kept_cut(name)
    streamed = None
    if name == "nq320k" and not folder.exists():  # every process takes a share of its files
        streamed = subsets.cut_nq320k(kept_cut("nq320k-pieces"))

    def write(_: int) -> None:
        with replacing(folder) as draft:
            write_beir(streamed or subsets.cut_ms300k(), draft)

    fill_in([folder], write, name)
    return replace(read_beir(folder, DataSettings()), in_paragraphs=True)


def load_any(source: str, settings: DataSettings) -> Corpus:
    """Return the corpus `hf:owner/name`, which may be followed by `:subset` and `:split`.

    Its rows are documents, or questions in SQuAD's layout.
    """
    repository, subset, split, *_ = [*source.removeprefix(PREFIX).split(":"), "", ""]
    rows = download(repository, subset or None, split or "train", "the name (data.source)")
    first, records = peek(numbered(f"{source}, row", rows))
    if {"id", "context", "question"} <= first.keys() and not settings.text_column:
        return _paragraphs((row for _, row in records), repository.rpartition("/")[2])
    return read_documents(records, settings)

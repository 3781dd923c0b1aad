"""Corpora that are downloaded by their names."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from filelock import FileLock
from tqdm import tqdm

from speakgr.config import DataSettings
from speakgr.data.readers import irds, subsets
from speakgr.data.readers.beir import read_beir, write_beir
from speakgr.data.readers.corpus import Corpus
from speakgr.data.readers.documents import read_documents
from speakgr.data.readers.places import download
from speakgr.data.readers.records import peek
from speakgr.data.readers.squad import parse_squad
from speakgr.data.readers.subsets import Rows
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
    return parse_squad({"data": articles}, name)


def cut_xquad(rows: Rows) -> Corpus:
    return _paragraphs(rows("validation"), "xquad")


def cut_squad(rows: Rows) -> Corpus:
    """Both splits as one: they share no paragraph, so questions are held out by paragraph."""
    return _paragraphs(chain(rows("train"), rows("validation")), "squad")


@dataclass(frozen=True)
class Named:
    repository: str
    subset: str
    cut: Callable[[Rows], Corpus]
    # Round figures, for a dry run, which must not download anything:
    gigabytes: float
    documents: int
    queries: int


PREFIX = "hf:"
NQ = "google-research-datasets/natural_questions"
NAMED = {
    "xquad": Named("google/xquad", "xquad.en", cut_xquad, 0.01, 240, 1190),
    "squad": Named("rajpurkar/squad", "plain_text", cut_squad, 0.04, 21_000, 98_000),
    "ms300k": Named("irds:msmarco-document", "", subsets.cut_ms300k, 8.5, 320_000, 368_000),
    "nq320k": Named(NQ, "default", subsets.cut_nq320k, 45, 110_000, 315_000),
}


def kept_cut(name: str) -> Path:
    from datasets.config import HF_DATASETS_CACHE

    return Path(HF_DATASETS_CACHE, "speakgr", name)


def load_named(name: str) -> Corpus:
    """A large dataset is streamed once, and its cut kept as a BEIR folder."""
    dataset = NAMED[name]
    is_large = dataset.gigabytes > 1
    local = "xquad/xquad.en.json" if name == "xquad" else f"a copy of {dataset.repository}"
    remedy = f"put {local} under the folder that SPEAKGR_DATA names"

    def rows(split: str) -> Iterable[dict[str, Any]]:
        if dataset.repository.startswith(irds.PREFIX):
            part, kind = split.split()
            return (row._asdict() for _, row in irds.entries(f"{dataset.repository}/{part}", kind))
        found = download(dataset.repository, dataset.subset, split, remedy, streaming=is_large)
        return tqdm(found, desc=f"{name}, {split}", disable=not is_large)

    if not is_large:
        return dataset.cut(rows)
    folder = kept_cut(name)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):  # under torchrun, one process cuts and the others wait
        if not folder.exists():
            with replacing(folder) as draft:
                write_beir(dataset.cut(rows), draft)
    return replace(read_beir(folder, DataSettings()), in_paragraphs=True)


def load_any(source: str, settings: DataSettings) -> Corpus:
    """`hf:owner/name`, then optionally `:subset` and `:split`: rows of documents, or SQuAD's."""
    repository, subset, split, *_ = [*source.removeprefix(PREFIX).split(":"), "", ""]
    rows = download(repository, subset or None, split or "train", "the name (data.source)")
    first, records = peek((f"{source}, row {number}", row) for number, row in enumerate(rows, 1))
    if {"id", "context", "question"} <= first.keys() and not settings.text_column:
        return _paragraphs((row for _, row in records), repository.rpartition("/")[2])
    return read_documents(records, settings)

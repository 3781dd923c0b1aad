"""Measure the time and memory of each stage that grows with the corpus, on synthetic documents."""

import random
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import torch

from speakgr.config import PseudoQuerySettings
from speakgr.data.pseudo_queries import StoredExamples, cut_pseudo_queries
from speakgr.data.readers.corpus import Corpus, Texts
from speakgr.data.splits import Splits
from speakgr.data.stages import Batches, stage_examples
from speakgr.decoding import build_trie
from speakgr.measure.machine import watch_memory
from speakgr.model.embedding import load_embedder
from speakgr.runs.indexing import assign_sids
from speakgr.settings import TrainSettings
from speakgr_bench.gauges import PAPER_SIDS

SIZES = (32_000, 320_000)
TOPICS = 2000
TOPIC_WORDS = 50
DOCUMENT_WORDS = 40


def synthetic_documents(count: int) -> Texts:
    """Generate documents that each draw their words from one topic, so that they form clusters."""
    rng = random.Random(0)
    documents = {}
    for number in range(count):
        topic = rng.randrange(TOPICS)
        words = rng.choices(range(TOPIC_WORDS), k=DOCUMENT_WORDS)
        documents[str(number)] = " ".join(f"t{topic}w{word}" for word in words)
    return documents


def measure_scale() -> list[dict[str, Any]]:
    """Return the time and memory of each stage at each of `SIZES`.

    Each size runs in a new process, so that none inherits memory that another freed.
    """
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        return [row for rows in pool.map(measure_stages, SIZES) for row in rows]


def measure_stages(count: int) -> list[dict[str, Any]]:
    """Return the time and memory of each stage, for a corpus of `count` documents.

    A stage's memory is how far it raises the process's resident memory.
    """
    documents = synthetic_documents(count)
    rows = []

    @contextmanager
    def stage(name: str) -> Iterator[None]:
        """Measure the `with` block, and add its row."""
        with watch_memory(torch.device("cpu")) as peak:
            before = peak()
            started = perf_counter()
            yield
            took = perf_counter() - started
            added = peak() - before
        rows.append({"stage": name, "documents": count, "seconds": took, "memory_mb": added})

    with stage("embedding"):
        embeddings, _ = load_embedder(PAPER_SIDS.embedder, "cpu")(list(documents.values()), [])
    with stage("quantising"):
        *_, sids = assign_sids(embeddings, PAPER_SIDS)
    with stage("trie"):
        build_trie(sids)
    # Write four pseudo-queries a document, plan a pass over both stages, and read every batch.
    with TemporaryDirectory() as folder, stage("batches"):
        path = Path(folder, "pseudo_queries.jsonl")
        spans = PseudoQuerySettings(per_document=4)
        StoredExamples.write(path, cut_pseudo_queries(documents, spans, 0))
        stages = stage_examples(Corpus(documents), Splits([], [], []), StoredExamples(path), 12)
        for _ in Batches(stages, documents, TrainSettings(batch_size=512), 0):
            pass
    return rows

"""Time and memory of everything that grows with the corpus, on synthetic documents."""

import random
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from speakgr.config import PseudoQuerySettings, SidSettings, TrainSettings
from speakgr.data.pseudo_queries import StoredExamples, make_pseudo_queries
from speakgr.data.readers.corpus import Corpus
from speakgr.data.splits import Splits
from speakgr.data.stages import Batches, stage_examples
from speakgr.decoding import build_trie
from speakgr.measure.machine import watch_memory
from speakgr.model.embedding import load_embedder
from speakgr.runs.indexing import assign_sids
from speakgr_bench.gauges import seconds

SIZES = (32_000, 320_000)
SIDS = SidSettings(embedder="hashed", levels=5, codes=256, collisions="resolve")
TOPICS = 2000
TOPIC_WORDS = 50
DOCUMENT_WORDS = 40


def synthetic_documents(count: int) -> dict[str, str]:
    """Each draws its words from one topic, so that the embeddings form clusters."""
    rng = random.Random(0)

    def document(topic: int) -> str:
        return " ".join(f"t{topic}w{word}" for word in rng.choices(words, k=DOCUMENT_WORDS))

    words = range(TOPIC_WORDS)
    return {str(number): document(rng.randrange(TOPICS)) for number in range(count)}


def measure_scale(sizes: Sequence[int] = SIZES) -> list[dict[str, Any]]:
    """Each size runs in a new process, so that none inherits memory that another freed."""
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        return [row for rows in pool.map(measure_stages, sizes) for row in rows]


def measure_stages(count: int) -> list[dict[str, Any]]:
    """A stage's memory is how far it raises the process's resident memory."""
    corpus = Corpus(synthetic_documents(count))
    cpu = torch.device("cpu")
    rows = []

    def stage(name: str, work: Callable[[], Any]) -> Any:
        results: list[Any] = []
        with watch_memory(cpu) as peak:
            before = peak()
            took = seconds(lambda: results.append(work()), cpu)
            added = peak() - before
        rows.append({"stage": name, "documents": count, "seconds": took, "memory_mb": added})
        return results[0]

    texts = list(corpus.documents.values())
    embeddings, _ = stage("embedding", lambda: load_embedder(SIDS.embedder, "cpu")(texts, []))
    _, _, sids = stage("quantising", lambda: assign_sids(embeddings, SIDS))
    stage("trie", lambda: build_trie(sids))
    with TemporaryDirectory() as folder:
        stage("batches", lambda: _feed_once(corpus, Path(folder, "pseudo_queries.jsonl")))
    return rows


def _feed_once(corpus: Corpus, path: Path) -> int:
    """Write four pseudo-queries a document, plan a pass over both stages, and read every batch."""
    spans = PseudoQuerySettings(per_document=4)
    settings = TrainSettings(batch_size=512)
    StoredExamples.write(path, make_pseudo_queries(corpus.documents, spans, 0, "cpu"))
    stages = stage_examples(corpus, Splits([], [], []), StoredExamples(path), 12)
    return sum(len(batch.queries) for batch in Batches(stages, corpus.documents, settings, 0))

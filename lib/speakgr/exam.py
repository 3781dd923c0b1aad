"""`speakgr answers`: can each model of a run still answer, from the right passage or its own?"""

import logging
import operator
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from speakgr import runs
from speakgr.config import Config
from speakgr.data.collection import Collection
from speakgr.data.prompts import answer_prompt
from speakgr.decoding import build_trie
from speakgr.errors import UserError
from speakgr.measure.answers import exact_match, f1
from speakgr.measure.rankers import own_documents, rank_bm25, rerank_hits, search_documents
from speakgr.measure.retrieval import summarise
from speakgr.model import Retriever
from speakgr.model.answering import answer
from speakgr.runs.indexing import load_index
from speakgr.runs.models import open_base, open_model
from speakgr.runs.results import Comparisons, compare
from speakgr.stored import QUERIES, read_stored
from speakgr.utils.files import checksum, read_json, write_json

PASSAGES = ("gold", "retrieved", "none")
MEASURES = {"exact_match": exact_match, "f1": f1}
COMPARISONS: Comparisons = {
    "exact_match_difference": ("exact_match", operator.sub),
    "f1_difference": ("f1", operator.sub),
    "f1_ratio": ("f1", operator.truediv),
}
log = logging.getLogger(__name__)


def take_exam(
    folder: Path,
    config: Config,
    collection: Collection,
    method: str,
    queries: Sequence[str],
    kinds: Sequence[str] = PASSAGES,
    opened: Retriever | None = None,
) -> dict[str, Any]:
    """The passage that `method` finds for each query, and its answers from each kind of passage.

    The base model cannot retrieve, so BM25 finds its passage: the usual two-part system.
    `opened` is the method's model, if the caller has it loaded.
    """
    corpus, own = collection.by_passage, own_documents(collection.corpus, queries)
    texts = [corpus.queries[query] for query in queries]
    if method == "base":
        model, tokenizer = (
            (opened.model, opened.template.tokenizer) if opened else open_base(folder, config)
        )
        owner = dict(zip(corpus.documents, collection.owners, strict=True))
        pairs = zip(rank_bm25(corpus.documents, texts), own, strict=True)
        found = [next((id_ for id_ in ids if owner[id_] != itself), None) for ids, itself in pairs]
    else:
        retriever = opened or open_model(folder / method, config)
        model, tokenizer = retriever.model, retriever.template.tokenizer
        index, settings = load_index(folder, collection), config.evaluation
        trie, sizes = build_trie(index.sids.to(model.device)), (settings.beams, settings.batch_size)
        hits = search_documents(retriever, texts, trie, collection.owners, *sizes, own=own)
        if config.sids.collisions == "rerank":  # as `ask` does
            row_of = {query: row for row, query in enumerate(collection.splits.held_out)}
            hits = rerank_hits(hits, index.documents, index.queries[[row_of[q] for q in queries]])
        found = [collection.passages[best[0][0][0]].id for best in hits]
    gold = [corpus.relevant(query)[0] for query in queries]
    sources: dict[str, Sequence[str | None]] = {
        "gold": gold,
        "retrieved": found,
        "none": [None] * len(gold),
    }
    passages = [id_ and corpus.documents[id_] for kind in kinds for id_ in sources[kind]]
    said = iter(answer(model, tokenizer, list(zip(texts * len(kinds), passages, strict=True))))
    return {"found": found} | {kind: [next(said) for _ in queries] for kind in kinds}


def measure_answers(
    run: str | Path, methods: Sequence[str] | None = None, device: str = "auto"
) -> list[dict[str, Any]]:
    """Score base and `methods` on the test queries that have answers, reusing what is scored.

    Any other model that has been scored on them keeps its rows.
    """
    folder = Path(run)
    runs.require_task(folder, "retrieval")
    config = runs.read_config(folder, device=device)
    names = [runs.choose_method(folder, name) for name in methods or runs.trained_methods(folder)]
    collection = read_stored(folder)
    answers = collection.corpus.answers
    if not (queries := [query for query in collection.splits.test if query in answers]):
        raise UserError(
            f"{folder / QUERIES} has no test query with an answer. Give `speakgr run` again, with "
            "SQuAD JSON or with an answer column in data.queries; finished models are reused."
        )
    own = filter(None, own_documents(collection.corpus, queries))
    key = checksum([answer_prompt("", "."), [[query, answers[query]] for query in queries], *own])
    with runs.locked_unless_read_only(folder):
        scores = {}
        for name in ["base", *runs.trained_methods(folder)]:
            path = folder / name / runs.ANSWERS_FILE
            if not path.exists() or read_json(path, has="checksum")["checksum"] != key:
                if name not in ["base", *names]:
                    continue
                runs.require_writable(folder)
                log.info("Answering %d questions with %s.", len(queries), name)
                said = take_exam(folder, config, collection, name, queries)
                found = _score(said, [answers[query] for query in queries])
                write_json(path, {"checksum": key, "scores": found})
            scores[name] = read_json(path, has="scores")["scores"]
        rows = [_row(name, kind, scores) for kind in PASSAGES for name in scores]
        runs.write_table(folder / runs.ANSWERS_FILE, {"questions": len(queries), "rows": rows})
    return rows


def _score(said: dict[str, Any], answers: list[list[str]]) -> dict[str, dict[str, list[float]]]:
    return {
        kind: {name: list(map(measure, said[kind], answers)) for name, measure in MEASURES.items()}
        for kind in PASSAGES
    }


def _row(method: str, kind: str, scores: dict[str, Any]) -> dict[str, Any]:
    """Comparisons with base are paired on the questions. A ratio to zero is left out."""
    ours, base = scores[method][kind], scores["base"][kind]
    row = {"method": method, "passage": kind} | summarise(ours)
    if method == "base":
        return row
    comparison = compare(ours, base, COMPARISONS)
    return row | comparison | {"intervals": row["intervals"] | comparison["intervals"]}

"""Measure for `speakgr answers` how well each model answers, from a passage or without one."""

import logging
import operator
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from speakgr.errors import UserError, intact
from speakgr.measure.answers import SCORER_VERSION, exact_match, f1
from speakgr.measure.generation import answer
from speakgr.measure.retrieval import PerQuery, own_documents, summarise
from speakgr.model import Retriever
from speakgr.runs.folder import AGAIN, ANSWERS_FILE, RunFolder
from speakgr.runs.models import open_reader
from speakgr.runs.results import Comparisons, compare
from speakgr.runs.search import Search
from speakgr.stored import QUERIES, read_removed, read_stored
from speakgr.utils.files import JsonObject
from speakgr.utils.prompts import answer_prompt

PASSAGES = ("gold", "retrieved", "none")
MEASURES = {"exact_match": exact_match, "f1": f1}
COMPARISONS: Comparisons = {
    "exact_match_difference": ("exact_match", operator.sub),
    "f1_difference": ("f1", operator.sub),
    "f1_ratio": ("f1", operator.truediv),
}
log = logging.getLogger(__name__)


def take_exam(
    search: Search, reader: Retriever, queries: Sequence[str], kinds: Sequence[str] = PASSAGES
) -> JsonObject:
    """Return the passage that a model finds for each query id, and its answer from each kind.

    The base model cannot retrieve, so BM25 finds its passage: the usual two-part system.
    """
    collection = search.collection
    corpus = collection.by_passage
    texts = [corpus.queries[query] for query in queries]
    own = own_documents(collection.corpus, queries)
    found: list[str | None]
    if reader.model.vocabulary.levels:
        results = search.best(reader, texts, own=own)
        found = [collection.passages[best[0].row].id for best in results]
    else:
        rows = map(search.best_by_words, texts, own)
        found = [collection.passages[best[0]].id if best else None for best in rows]
    sources: dict[str, Sequence[str | None]] = {
        "gold": [corpus.relevant(query)[0] for query in queries],
        "retrieved": found,
        "none": [None] * len(queries),
    }
    passages = [corpus.documents[id_] if id_ else None for kind in kinds for id_ in sources[kind]]
    questions = list(zip(texts * len(kinds), passages, strict=True))
    said = iter(answer(reader.model, reader.template.tokenizer, questions))
    return {"found": found} | {kind: [next(said) for _ in queries] for kind in kinds}


def measure_answers(
    run: str | Path, methods: Sequence[str] | None = None, device: str = "auto"
) -> list[JsonObject]:
    """Score base and `methods` on the test queries that have answers, reusing what is scored.

    Any other model that has been scored on them keeps its rows.
    """
    opened = RunFolder(run, device)
    opened.require_task("retrieval")
    names = ["base", *map(opened.choose_method, methods or opened.trained)]
    folder = opened.folder
    collection = read_stored(folder)
    answers = collection.corpus.answers
    queries = [query for query in collection.splits.test if query in answers]
    if not queries:
        raise UserError(
            f"{folder / QUERIES} has no test query with an answer. Give `speakgr run` again, with "
            "SQuAD JSON or with an answer column in data.queries; finished models are reused."
        )
    if left_out := len(collection.splits.test) - len(queries):
        log.warning(
            "Left out %d of the %d test queries, since they have no answer to compare with, like "
            "SQuAD 2's unanswerable questions. The scores are for the other %d.",
            left_out,
            len(collection.splits.test),
            len(queries),
        )
    own = [id_ for id_ in own_documents(collection.corpus, queries) if id_]
    asked = [[query, answers[query]] for query in queries]
    key = [SCORER_VERSION, answer_prompt("", "."), asked, *own, *read_removed(folder)]
    search = Search(folder, opened.config, collection)

    def examine(name: str) -> JsonObject:
        log.info("Answering %d questions with %s.", len(queries), name)
        said = take_exam(search, open_reader(folder / name, opened.config), queries)
        right = [answers[query] for query in queries]
        return {"scores": {kind: _score(said[kind], right) for kind in PASSAGES}}

    for name in names:
        opened.cached(name, ANSWERS_FILE, partial(examine, name), key)
    held = {name: opened.stored(name, ANSWERS_FILE, key) for name in ["base", *opened.trained]}
    with intact(folder / "*" / ANSWERS_FILE, AGAIN):
        scores = {name: found["scores"] for name, found in held.items() if found}
    for name in held:
        if name not in scores and opened.has(name, ANSWERS_FILE):
            log.warning("%s leaves the table: its scores are out of date. Score it again.", name)
    rows = [_row(name, kind, scores) for kind in PASSAGES for name in scores]
    table = {"questions": len(queries), "left_out": left_out, "rows": rows}
    opened.write_table(ANSWERS_FILE, table)
    return rows


def _score(said: list[str], answers: list[list[str]]) -> PerQuery:
    """Return each metric's value for each answer in `said`."""
    return {name: list(map(measure, said, answers)) for name, measure in MEASURES.items()}


def _row(method: str, kind: str, scores: JsonObject) -> JsonObject:
    """Return a model's scores, and their paired comparison with base's, less any ratio to zero."""
    ours = scores[method][kind]
    row = {"method": method, "passage": kind} | summarise(ours)
    if method == "base":
        return row
    comparison = compare(ours, scores["base"][kind], COMPARISONS)
    return row | comparison | {"intervals": row["intervals"] | comparison["intervals"]}

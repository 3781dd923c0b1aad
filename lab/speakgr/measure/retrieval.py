"""Compute recall, MRR and nDCG over documents, and format TREC files for others to check."""

import re
from collections.abc import Sequence
from statistics import fmean
from typing import Any
from urllib.parse import quote

import ir_measures

from speakgr.data.readers.corpus import Corpus, Judgments, with_title
from speakgr.measure.intervals import proportion_interval
from speakgr.utils.files import JsonObject

DEPTH = 10
MEASURES = {
    ir_measures.R @ 1: "recall@1",
    ir_measures.R @ DEPTH: "recall@10",
    ir_measures.RR @ DEPTH: "mrr@10",
    ir_measures.nDCG @ DEPTH: "ndcg@10",
}
NEXT_ITEM_MEASURES = MEASURES | {ir_measures.R @ 5: "recall@5"}
Rankings = dict[str, list[str]]  # query id -> document ids, best first
PerQuery = dict[str, list[float]]  # measure -> its value for each query


def own_documents(corpus: Corpus, queries: Sequence[str]) -> list[str | None]:
    """Return, for each query id, the document that is the query itself, or None.

    ArguAna's queries are documents, for example. Both the id and the text must match, since queries
    and documents may both be numbered from 1. A document that is judged relevant does not count.
    """

    def is_own(id_: str) -> bool:
        query = corpus.queries[id_]
        spellings = query.split(), with_title(corpus.titles.get(id_, ""), query).split()
        return corpus.documents[id_].split() in spellings and id_ not in corpus.relevant(id_)

    return [id_ if id_ in corpus.documents and is_own(id_) else None for id_ in queries]


def _by_rank(documents: Sequence[str]) -> dict[str, float]:
    """Return a score for each document that falls with its rank."""
    # Evaluation tools sort by score and break ties their own way, so no two may be equal.
    return {document: float(len(documents) - rank) for rank, document in enumerate(documents)}


def score_queries(
    rankings: Rankings,
    judgments: Judgments,
    queries: Sequence[str],
    measures: dict[Any, str] = MEASURES,
) -> PerQuery:
    """Return each metric's value for each of `queries`, in their order."""
    run = {query: _by_rank(rankings[query]) for query in queries}
    qrels = {query: judgments[query] for query in queries}
    values = {
        (result.measure, result.query_id): result.value
        for result in ir_measures.iter_calc(list(measures), qrels, run)
    }
    return {
        name: [values[measure, query] for query in queries] for measure, name in measures.items()
    }


def summarise(per_query: PerQuery) -> JsonObject:
    """Return each metric's mean, and under `intervals` its 95% interval."""
    means: JsonObject = {name: fmean(values) for name, values in per_query.items()}
    intervals = {name: proportion_interval(values) for name, values in per_query.items()}
    return means | {"intervals": intervals}


def trec_id(id_: str) -> str:
    """Return an id with its white space percent-encoded, since TREC splits columns at spaces.

    `unquote` undoes it. A percent sign is encoded only where it would be taken for an escape.
    """
    return re.sub(r"\s|%(?=[0-9A-Fa-f]{2})", lambda found: quote(found[0]), id_)


def trec_run(rankings: Rankings, queries: Sequence[str], name: str) -> str:
    """Return the rankings as the text of a TREC run file."""
    return "".join(
        f"{trec_id(query)} Q0 {trec_id(document)} {rank} {score:g} {name}\n"
        for query in queries
        for rank, (document, score) in enumerate(_by_rank(rankings[query]).items(), start=1)
    )


def trec_qrels(judgments: Judgments, queries: Sequence[str]) -> str:
    """Return the judgments as the text of a TREC qrels file."""
    return "".join(
        f"{trec_id(query)} 0 {trec_id(document)} {grade}\n"
        for query in queries
        for document, grade in judgments[query].items()
    )

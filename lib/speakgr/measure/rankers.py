"""Rankings from BM25, dense search, a retriever's SIDs, and three recommenders without a model.

Rankings count documents, each of which ranks as its best passage does. `own` gives, for each
query, the document that is that query, and so is no result.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import pairwise, zip_longest

import torch
from torch import Tensor

from speakgr.data.collection import Collection
from speakgr.data.histories import from_query, training_windows
from speakgr.data.readers.corpus import Corpus, with_title
from speakgr.decoding import Trie
from speakgr.measure.retrieval import DEPTH
from speakgr.model.retriever import Hit, Retriever

MOST_BEAMS = 2048  # that a search widens to
Own = Sequence[str | None]
Scored = list[tuple[str, float]]  # documents with their scores, best first


def own_documents(corpus: Corpus, queries: Sequence[str]) -> Own:
    """For each query id, the document with that id and text, unless it is judged relevant.

    ArguAna's queries are documents, say. An id alone proves nothing, where both count from 1.
    """

    def is_own(id_: str) -> bool:
        query, title = corpus.queries[id_], corpus.titles.get(id_, "")
        spellings = query.split(), with_title(title, query).split()
        return corpus.documents[id_].split() in spellings and id_ not in corpus.relevant(id_)

    return [id_ if id_ in corpus.documents and is_own(id_) else None for id_ in queries]


def _without(own: Own, rankings: list[list[str]], depth: int = DEPTH) -> list[list[str]]:
    pairs = zip_longest(rankings, own)
    return [[id_ for id_ in ranking if id_ != itself][:depth] for ranking, itself in pairs]


def bm25_search(documents: dict[str, str]) -> Callable[[Sequence[str], int], list[Scored]]:
    """bm25s as it comes, on whole documents: Lucene's variant, English stop words, no stemming.

    Returns a function of the queries and of how many documents each should find.
    """
    # Importing bm25s starts JAX, if that is installed, which would take 75% of a GPU.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import bm25s

    ids, corpus = list(documents), bm25s.tokenize(list(documents.values()), show_progress=False)
    if not any(corpus.ids):  # it keeps no word of one character
        return lambda queries, depth: [[] for _ in queries]
    index = bm25s.BM25()
    index.index(corpus, show_progress=False)

    def search(queries: Sequence[str], depth: int) -> list[Scored]:
        words = bm25s.tokenize(list(queries), return_ids=False, show_progress=False)
        found = index.retrieve(
            words, k=min(depth, len(ids)), show_progress=False, backend_selection="numpy"
        )
        return [
            [(ids[row], float(score)) for row, score in zip(*best, strict=True) if score > 0]
            for best in zip(*found, strict=True)
        ]

    return search


def rank_bm25(documents: dict[str, str], queries: Sequence[str], own: Own = ()) -> list[list[str]]:
    found = bm25_search(documents)(queries, DEPTH + any(own))
    return _without(own, [[id_ for id_, _ in best] for best in found])


def rank_dense(
    passages: Tensor, owners: Sequence[str], queries: Tensor, own: Own = (), depth: int = DEPTH
) -> list[list[str]]:
    """Exact search among unit vectors (passages, dimensions) for (queries, dimensions)."""
    ids = list(dict.fromkeys(owners))
    column_of = {id_: column for column, id_ in enumerate(ids)}
    columns, rankings = torch.tensor([column_of[owner] for owner in owners]), []
    for chunk in queries.split(256):
        best = torch.full((len(chunk), len(ids)), -torch.inf)
        best.scatter_reduce_(1, columns.expand(len(chunk), -1), chunk @ passages.T, "amax")
        rankings += best.topk(min(depth + any(own), len(ids))).indices.tolist()
    return _without(own, [[ids[column] for column in ranking] for ranking in rankings], depth)


def search_documents(
    retriever: Retriever,
    queries: Sequence[str],
    trie: Trie,
    owners: Sequence[str],
    beams: int,
    batch_size: int,
    depth: int = DEPTH,
    own: Own = (),
) -> list[list[Hit]]:
    """A search that widens for the queries whose beams hold fewer than `depth` documents."""
    own, documents, beams = own or [None] * len(queries), len(set(owners)), max(beams, depth)
    wanted = [min(depth, documents - bool(itself)) for itself in own]
    hits: list[list[Hit]] = [[] for _ in queries]
    short = list(range(len(queries)))
    while short:
        searched = retriever.search([queries[at] for at in short], trie, beams, batch_size)
        for at, found in zip(short, searched, strict=True):
            others = (([r for r in rows if owners[r] != own[at]], score) for rows, score in found)
            hits[at] = [hit for hit in others if hit[0]]
        if beams >= MOST_BEAMS:
            break
        short = [at for at in short if len(best_rows(hits[at], owners, depth)) < wanted[at]]
        beams, batch_size = 2 * beams, max(batch_size // 2, 1)
    return hits


def best_rows(
    hits: list[Hit], owners: Sequence[str], depth: int = DEPTH
) -> dict[str, tuple[int, float]]:
    """The first `depth` documents, each with its best passage and that SID's score."""
    best: dict[str, tuple[int, float]] = {}
    for bucket, score in hits:
        for row in bucket:
            if len(best) < depth:
                best.setdefault(owners[row], (row, score))
    return best


def rank_hits(hits: Sequence[list[Hit]], owners: Sequence[str]) -> list[list[str]]:
    """Passages that share a SID stay in the order of their bucket."""
    return [list(best_rows(found, owners)) for found in hits]


def rerank_hits(hits: Sequence[list[Hit]], passages: Tensor, queries: Tensor) -> list[list[Hit]]:
    """As in the paper, the frozen embedder orders each bucket, and only within it."""

    def ordered(bucket: list[int], query: Tensor) -> list[int]:
        order = (passages[bucket] @ query).argsort(descending=True, stable=True)
        return [bucket[position] for position in order.tolist()]

    pairs = zip(hits, queries, strict=True)
    return [[(ordered(bucket, query), score) for bucket, score in found] for found, query in pairs]


def by_popularity(collection: Collection) -> list[str]:
    """Every item, by how often it comes next in training. Ties keep the catalogue's order."""
    counts: Counter[str] = Counter()
    for query, last in training_windows(collection):
        counts.update([*from_query(query)[1][1:], last])
    return sorted(collection.texts, key=lambda item: -counts[item])


def rank_popular(collection: Collection, queries: Sequence[str]) -> list[list[str]]:
    return [by_popularity(collection)[:DEPTH]] * len(queries)


def rank_markov(collection: Collection, queries: Sequence[str]) -> list[list[str]]:
    """A first-order chain: by how often an item follows the history's last; then by popularity."""
    popular, follows = by_popularity(collection), defaultdict[str, Counter[str]](Counter)
    for query, last in training_windows(collection):
        for item, following in pairwise([*from_query(query)[1], last]):
            follows[item][following] += 1
    place = {item: at for at, item in enumerate(popular)}

    def rank(counts: Counter[str]) -> list[str]:
        return sorted({*counts, *popular[:DEPTH]}, key=lambda item: (-counts[item], place[item]))

    return [rank(follows[from_query(query)[1][-1]])[:DEPTH] for query in queries]


def rank_by_prefix(collection: Collection, sids: Tensor, queries: Sequence[str]) -> list[list[str]]:
    """By the longest SID prefix shared with the history; then the later item; then popularity.

    The history's own items would share all of it, and so are left out. sids: (items, levels).
    """
    sid_of = dict(zip(collection.texts, map(tuple, sids.tolist()), strict=True))
    lengths = range(sids.shape[1], -1, -1)
    under: dict[tuple[int, ...], list[str]] = {}
    for item in by_popularity(collection):
        for length in lengths:
            under.setdefault(sid_of[item][:length], []).append(item)

    def rank(history: list[str]) -> list[str]:
        prefixes = (sid_of[item][:length] for length in lengths for item in reversed(history))
        near = (item for prefix in prefixes for item in under[prefix][: DEPTH + len(history)])
        return [item for item in dict.fromkeys(near) if item not in history][:DEPTH]

    return [rank(from_query(query)[1]) for query in queries]

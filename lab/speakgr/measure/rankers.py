"""Rankings that need no trained model: BM25, dense search, and three recommenders."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from speakgr.data.collection import Collection
from speakgr.data.histories import from_query, training_windows
from speakgr.data.readers.corpus import Texts
from speakgr.measure.retrieval import DEPTH
from speakgr.utils.sequences import grouped
from speakgr.utils.spans import UNSPACED

INDIC = "\u0900-\u0963\u0966-\u0dff"  # with their vowel signs, which `\w` leaves out
TERM = rf"[{UNSPACED}]{{1,2}}|[\w{INDIC}]{{2,}}"
Scored = list[tuple[str, float]]  # documents with their scores, best first


def bm25_search(documents: Texts) -> Callable[[Sequence[str], int], list[Scored]]:
    """A function of the queries, and of how many documents each should find.

    It is bm25s as it comes: Lucene's variant, English stop words, no stemming. In a script
    without spaces, each character and each pair of neighbours is a term.
    """
    # Importing bm25s starts JAX, if that is installed, which would take 75% of a GPU.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import bm25s

    def terms(texts: Iterable[str], *, as_ids: bool) -> Any:
        spaced = [re.sub(f"([{UNSPACED}])(?=([{UNSPACED}]?))", r" \1 \1\2 ", t) for t in texts]
        return bm25s.tokenize(spaced, token_pattern=TERM, return_ids=as_ids, show_progress=False)

    ids = list(documents)
    corpus = terms(documents.values(), as_ids=True)
    if not any(corpus.ids):  # a single letter is no term
        return lambda queries, depth: [[] for _ in queries]
    index = bm25s.BM25()
    index.index(corpus, show_progress=False)

    def search(queries: Sequence[str], depth: int) -> list[Scored]:
        asked = terms(queries, as_ids=False)
        found = index.retrieve(
            asked, k=min(depth, len(ids)), show_progress=False, backend_selection="numpy"
        )
        return [
            [(ids[row], float(score)) for row, score in zip(*best, strict=True) if score > 0]
            for best in zip(*found, strict=True)
        ]

    return search


def dense_search(
    passages: Tensor, owners: Sequence[str], queries: Tensor, depth: int
) -> list[list[str]]:
    """Each query's best documents, by their nearest passages. Both tensors hold unit vectors."""
    ids = list(dict.fromkeys(owners))
    column_of = {id_: column for column, id_ in enumerate(ids)}
    columns = torch.tensor([column_of[owner] for owner in owners])
    rankings = []
    for chunk in queries.split(256):
        best = torch.full((len(chunk), len(ids)), -torch.inf)
        best.scatter_reduce_(1, columns.expand(len(chunk), -1), chunk @ passages.T, "amax")
        rankings += best.topk(min(depth, len(ids))).indices.tolist()
    return [[ids[column] for column in ranking] for ranking in rankings]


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
    popular = by_popularity(collection)
    follows: dict[str, Counter[str]] = defaultdict(Counter)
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
    under = grouped(
        (sid_of[item][:length], item) for item in by_popularity(collection) for length in lengths
    )

    def rank(history: list[str]) -> list[str]:
        prefixes = (sid_of[item][:length] for length in lengths for item in reversed(history))
        near = (item for prefix in prefixes for item in under[prefix][: DEPTH + len(history)])
        return [item for item in dict.fromkeys(near) if item not in history][:DEPTH]

    return [rank(from_query(query)[1]) for query in queries]

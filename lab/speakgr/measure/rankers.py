"""Rank without a trained model: by BM25, by dense search, or by one of three recommenders."""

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
    """Index the documents, and return a function `search(queries, depth)` that ranks them.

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
        rankings = []
        for rows, scores in zip(*found, strict=True):
            ranked = zip(rows, scores, strict=True)
            rankings.append([(ids[row], float(score)) for row, score in ranked if score > 0])
        return rankings

    return search


def dense_search(
    passages: Tensor, owners: Sequence[str], queries: Tensor, depth: int
) -> list[list[str]]:
    """Return each query's `depth` best documents, each scored by its nearest passage.

    passages: (passages, dimensions), and `owners` names the document of each. queries: (queries,
    dimensions). Both tensors hold unit vectors.
    """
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
    """Return every item, most frequent training target first. Ties keep the catalogue's order."""
    counts: Counter[str] = Counter()
    for query, last in training_windows(collection):
        _, history = from_query(query)
        counts.update([*history[1:], last])
    return sorted(collection.texts, key=lambda item: -counts[item])


def rank_popular(collection: Collection, queries: Sequence[str]) -> list[list[str]]:
    """Return the most popular items for every query."""
    return [by_popularity(collection)[:DEPTH]] * len(queries)


def rank_markov(collection: Collection, queries: Sequence[str]) -> list[list[str]]:
    """Rank items by how often they follow the history's last item, and then by popularity."""
    popular = by_popularity(collection)
    follows: dict[str, Counter[str]] = defaultdict(Counter)
    for query, last in training_windows(collection):
        _, history = from_query(query)
        for item, following in pairwise([*history, last]):
            follows[item][following] += 1
    place = {item: at for at, item in enumerate(popular)}

    def rank(query: str) -> list[str]:
        _, history = from_query(query)
        counts = follows[history[-1]]
        candidates = {*counts, *popular[:DEPTH]}
        return sorted(candidates, key=lambda item: (-counts[item], place[item]))[:DEPTH]

    return [rank(query) for query in queries]


def rank_by_prefix(collection: Collection, sids: Tensor, queries: Sequence[str]) -> list[list[str]]:
    """Rank items by the longest SID prefix that they share with an item of the history.

    Ties go to the more recent history item, and then to the more popular item. The history's own
    items would match in full, and so are left out. sids: (items, levels).
    """
    sid_of = dict(zip(collection.texts, map(tuple, sids.tolist()), strict=True))
    lengths = range(sids.shape[1], -1, -1)
    under = grouped(
        (sid_of[item][:length], item) for item in by_popularity(collection) for length in lengths
    )

    def rank(query: str) -> list[str]:
        _, history = from_query(query)
        prefixes = (sid_of[item][:length] for length in lengths for item in reversed(history))
        near = (item for prefix in prefixes for item in under[prefix][: DEPTH + len(history)])
        return [item for item in dict.fromkeys(near) if item not in history][:DEPTH]

    return [rank(query) for query in queries]

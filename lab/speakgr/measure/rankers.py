"""Rank without a trained model: by dense search, or by one of three recommenders."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor

from speakgr.data.collection import Collection
from speakgr.data.histories import from_query, training_windows
from speakgr.measure.retrieval import DEPTH
from speakgr.utils.sequences import grouped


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

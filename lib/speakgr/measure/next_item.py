"""Two recommenders that need no model."""

from collections import Counter
from collections.abc import Sequence

from torch import Tensor

from speakgr.data.collection import Collection
from speakgr.data.histories import from_query, training_windows
from speakgr.measure.retrieval import DEPTH


def by_popularity(collection: Collection) -> list[str]:
    """Every item, by how often it comes next in training. Ties keep the catalogue's order."""
    counts: Counter[str] = Counter()
    for query, last in training_windows(collection):
        counts.update([*from_query(query)[1][1:], last])
    return sorted(collection.texts, key=lambda item: -counts[item])


def rank_popular(collection: Collection, queries: Sequence[str]) -> list[list[str]]:
    return [by_popularity(collection)[:DEPTH]] * len(queries)


def rank_by_prefix(collection: Collection, sids: Tensor, queries: Sequence[str]) -> list[list[str]]:
    """By the longest SID prefix shared with the history; then the later item; then popularity.

    The history's own items come first, since people do take an item again. sids: (items, levels).
    """
    sid_of = dict(zip(collection.texts, map(tuple, sids.tolist()), strict=True))
    lengths = range(sids.shape[1], -1, -1)
    under: dict[tuple[int, ...], list[str]] = {}
    for item in by_popularity(collection):
        for length in lengths:
            under.setdefault(sid_of[item][:length], []).append(item)

    def rank(history: list[str]) -> list[str]:
        prefixes = (sid_of[item][:length] for length in lengths for item in reversed(history))
        found = dict.fromkeys(item for prefix in prefixes for item in under[prefix][:DEPTH])
        return list(found)[:DEPTH]

    return [rank(from_query(query)[1]) for query in queries]

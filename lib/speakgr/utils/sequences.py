"""Put items into batches, or into groups."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Key = TypeVar("Key")


def batched(items: Sequence[Item], size: int) -> list[list[Item]]:
    """Return the items in order, `size` to a batch. The last batch may be shorter."""
    return [list(items[start : start + size]) for start in range(0, len(items), size)]


def grouped(pairs: Iterable[tuple[Key, Item]]) -> dict[Key, list[Item]]:
    """Return the items of each key. Both keys and items keep the order in which they come."""
    groups: dict[Key, list[Item]] = {}
    for key, item in pairs:
        groups.setdefault(key, []).append(item)
    return groups

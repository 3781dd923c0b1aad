"""Put items into batches, or into groups."""

from collections.abc import Sequence
from typing import TypeVar

Item = TypeVar("Item")


def batched(items: Sequence[Item], size: int) -> list[list[Item]]:
    """`size` items at a time, in their order. The last batch may be shorter."""
    return [list(items[start : start + size]) for start in range(0, len(items), size)]

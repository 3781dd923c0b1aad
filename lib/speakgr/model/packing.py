"""Lay token sequences out as tensors: packed for training, left-padded for decoding."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

ROW_TOKENS = 256  # longer rows waste attention on other sequences; shorter ones share less
Tree = dict[tuple[int, int], int]  # (the column before, or -1; a token) -> that token's column


@dataclass(frozen=True)
class Tokens:
    """A model's input, and the positions at which its output is wanted."""

    ids: Tensor  # (rows, width)
    positions: Tensor  # (rows, width); each token's place in its own sequence
    wanted: Tensor  # any shape; indices into the flattened (rows * width) tokens
    # Either (rows, cached + width), 0 on padding, or (rows, width, cached + width), True where
    # a token sees another. Without one, a token sees all that come before it in its row.
    mask: Tensor | None = None


def pack(
    sequences: Sequence[Sequence[int]],
    last: Sequence[int],
    *,
    share_rows: bool = True,
    rows: Sequence[int] = (),
) -> Tokens:
    """Lay sequences out in a few even rows, wanting the `last[i]` tokens of each.

    A row is a prefix tree. Sequences that begin alike, as all do with the template, hold
    that beginning once, and the mask lets a token see its ancestors only. For a model that
    cannot take such a mask, `share_rows=False` lets no row fork. A caller that knows which
    sequences begin alike may name their `rows`.
    """
    hosts = _hosts(sequences)
    longest = sorted(set(hosts), key=lambda index: (-len(sequences[index]), index))
    total = sum(len(sequences[index]) for index in longest)
    row_count = min(len(longest), -(-total // ROW_TOKENS)) if share_rows else len(longest)
    rows = rows if share_rows else ()
    trees: list[Tree] = [{} for _ in range(max(rows) + 1 if rows else row_count)]
    paths = {}
    for index in longest:
        row = rows[index] if rows else min(range(row_count), key=lambda row: len(trees[row]))
        paths[index] = row, _insert(trees[row], sequences[index])

    width = max(map(len, trees))
    ids, positions = np.zeros((2, len(trees), width), dtype=np.int64)  # numpy indexes far faster
    forks = sum(map(bool, trees)) < len(longest)
    mask = np.tile(np.eye(width, dtype=bool), (len(trees), 1, 1)) if forks else None
    wanted = []
    for index, (sequence, count) in enumerate(zip(sequences, last, strict=True)):
        row, columns = paths[hosts[index]]
        columns = columns[: len(sequence)]
        order = np.arange(len(sequence))
        ids[row, columns] = sequence
        positions[row, columns] = order
        if mask is not None:
            mask[row, columns[:, None], columns] = order[:, None] >= order
        wanted.append(row * width + columns[len(columns) - count :])
    return Tokens(
        torch.from_numpy(ids),
        torch.from_numpy(positions),
        torch.from_numpy(np.concatenate(wanted)),
        None if mask is None else torch.from_numpy(mask),
    )


def _hosts(sequences: Sequence[Sequence[int]]) -> list[int]:
    """For each sequence, one that begins with all of it and is itself the beginning of no other.

    So the steps of one user's history cost no more than the whole history does.
    """
    listed = list(map(list, sequences))
    hosts = list(range(len(sequences)))
    for later, earlier in pairwise(sorted(hosts, key=listed.__getitem__, reverse=True)):
        if listed[later][: len(listed[earlier])] == listed[earlier]:
            hosts[earlier] = hosts[later]
    return hosts


def _insert(tree: Tree, sequence: Sequence[int]) -> np.ndarray:
    """The column of each token, which is new unless the tree holds the sequence up to there."""
    columns = [-1]
    for token in sequence:
        columns.append(tree.setdefault((columns[-1], token), len(tree)))
    return np.array(columns[1:], dtype=np.int64)


def pad_left(sequences: Sequence[Sequence[int]]) -> Tokens:
    """One sequence a row, all ending together, wanting the last token of each."""
    width = max(map(len, sequences))
    ids = torch.tensor([[0] * (width - len(sequence)) + list(sequence) for sequence in sequences])
    padding = torch.tensor([width - len(sequence) for sequence in sequences])
    positions = torch.arange(width) - padding[:, None]
    wanted = torch.arange(1, len(sequences) + 1) * width - 1
    return Tokens(ids, positions.clamp(min=0), wanted, mask=(positions >= 0).long())

"""Lay token sequences out as tensors: packed for training, left-padded for decoding."""

import math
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
    """A model's input, and the positions at which its output is needed."""

    ids: Tensor  # (rows, width)
    positions: Tensor  # (rows, width); each token's place in its own sequence
    # The output positions, in any shape, as indices into the flattened (rows * width) tokens.
    wanted: Tensor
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
    """Pack sequences into a few even rows, with outputs at the `last[i]` tokens of sequence i.

    A row is a prefix tree. Sequences that begin alike, as all do with the template, hold
    that beginning once, and the mask lets a token see its ancestors only. For a model that
    cannot take such a mask, `share_rows=False` lets no row fork. A caller that knows which
    sequences begin alike may name their `rows`.
    """
    hosts = _hosts(sequences)
    longest_first = sorted(set(hosts), key=lambda index: (-len(sequences[index]), index))
    total = sum(len(sequences[index]) for index in longest_first)
    if not share_rows:
        rows = ()
        row_count = len(longest_first)
    elif rows:
        row_count = max(rows) + 1
    else:
        row_count = min(len(longest_first), math.ceil(total / ROW_TOKENS))
    trees: list[Tree] = [{} for _ in range(row_count)]
    paths = {}  # for each host, its row and the columns of its tokens
    for index in longest_first:
        row = rows[index] if rows else min(range(row_count), key=lambda row: len(trees[row]))
        paths[index] = row, _insert(trees[row], sequences[index])

    width = max(map(len, trees))
    ids, positions = np.zeros((2, len(trees), width), dtype=np.int64)  # numpy indexes far faster
    used_rows = sum(1 for tree in trees if tree)
    mask = None
    if used_rows < len(longest_first):  # some row forks
        mask = np.tile(np.eye(width, dtype=bool), (len(trees), 1, 1))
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
    """Return the index of each sequence's host, which is the sequence that holds its tokens.

    A sequence that is a prefix of another needs no tokens of its own, and any other hosts itself.
    So the steps of one user's history cost no more than the whole history does.
    """
    listed = [list(sequence) for sequence in sequences]
    hosts = list(range(len(sequences)))
    # In sorted order, a prefix comes just before the sequences that extend it.
    descending = sorted(hosts, key=lambda index: listed[index], reverse=True)
    for later, earlier in pairwise(descending):
        if listed[later][: len(listed[earlier])] == listed[earlier]:
            hosts[earlier] = hosts[later]
    return hosts


def _insert(tree: Tree, sequence: Sequence[int]) -> np.ndarray:
    """Add a sequence to a row's tree, reusing any prefix it holds. Return each token's column."""
    columns = [-1]
    for token in sequence:
        columns.append(tree.setdefault((columns[-1], token), len(tree)))
    return np.array(columns[1:], dtype=np.int64)


def pad_left(sequences: Sequence[Sequence[int]]) -> Tokens:
    """Return one left-padded row for each sequence, with the output at its last token."""
    width = max(map(len, sequences))
    ids = torch.tensor([[0] * (width - len(sequence)) + list(sequence) for sequence in sequences])
    padding = torch.tensor([width - len(sequence) for sequence in sequences])
    positions = torch.arange(width) - padding[:, None]
    wanted = torch.arange(1, len(sequences) + 1) * width - 1
    return Tokens(ids, positions.clamp(min=0), wanted, mask=(positions >= 0).long())

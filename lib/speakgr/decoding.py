"""Beam search through the trie of document SIDs. It sees codes, never tokens or text."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

# step(level, parents, codes) -> log-probabilities (queries * beams, codes per level) at `level`.
# Row i continues row parents[i] of the previous call with codes[i]; both are (queries * beams,).
NextScores = Callable[[int, Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Trie:
    """The distinct SIDs as flat arrays, with the nodes of each level in sorted order.

    The children of node n are nodes `offsets[level][n]` to `offsets[level][n + 1]` of
    `level`, and `codes[level]` holds the code that leads to each. The documents of leaf n
    are `documents[buckets[n]:buckets[n + 1]]`.
    """

    offsets: tuple[Tensor, ...]
    codes: tuple[Tensor, ...]
    buckets: Tensor
    documents: Tensor

    def bucket(self, leaf: int) -> list[int]:
        """Return the rows of the SID table that have this leaf's SID, in table order."""
        return self.documents[self.buckets[leaf] : self.buckets[leaf + 1]].tolist()


def build_trie(sids: Tensor) -> Trie:
    """Return the trie of integer SIDs (documents, levels), on their device."""
    if sids.dim() != 2 or sids.numel() == 0:
        raise ValueError(f"sids has shape {tuple(sids.shape)}; give each document a row of codes")
    width = int(sids.max()) + 1
    node = sids.new_zeros(len(sids), dtype=torch.long)  # every document starts at the root
    offsets = []
    codes = []
    for column in sids.T:
        # An edge is a parent node and a code in one number. Each distinct one leads to a new node.
        edges, node = torch.unique(node * width + column, return_inverse=True)
        offsets.append(_offsets(edges // width))
        codes.append((edges % width).int())
    return Trie(tuple(offsets), tuple(codes), _offsets(node), node.argsort(stable=True).int())


def _offsets(groups: Tensor) -> Tensor:
    """Return the index at which each group starts in sorted order, followed by the total."""
    return torch.cat([groups.new_zeros(1), groups.bincount().cumsum(0)]).int()


def beam_search(first: Tensor, step: NextScores, trie: Trie, beams: int) -> tuple[Tensor, Tensor]:
    """Return the best SIDs of each query, scored by the sum of their levels' log-probabilities.

    first: (queries, codes per level), the log-probabilities at level 0. The trie masks
    and does not renormalise. Returns leaves and scores, best first, both
    (queries, min(beams, distinct SIDs)).
    """
    if beams < 1:
        raise ValueError(f"beams is {beams}; it must be at least 1")
    queries = len(first)
    query_rows = torch.arange(queries, device=first.device)[:, None]
    nodes = torch.zeros_like(query_rows)
    scores = first.new_zeros(queries, 1)
    log_probs = first
    for level, (offsets, codes) in enumerate(zip(trie.offsets, trie.codes, strict=True)):
        width = nodes.shape[1]
        start = offsets[nodes, None]
        end = offsets[nodes + 1, None]
        children = start + torch.arange(int((end - start).max()), device=first.device)
        exists = children < end  # (queries, width, most children of a node)
        children = children.where(exists, start)

        code_scores = log_probs.view(queries, width, -1).gather(2, codes[children].long())
        # The floor keeps a real SID of probability 0 ahead of the slots that hold none.
        totals = (scores[..., None] + code_scores).clamp(min=torch.finfo(scores.dtype).min)
        totals = totals.masked_fill(~exists, -torch.inf).flatten(1)
        # Every node has a child, so there are always this many real candidates.
        scores, best = totals.topk(min(beams, len(codes)))
        nodes = children.flatten(1).gather(1, best)

        if level + 1 < len(trie.codes):
            parents = query_rows * width + best // children.shape[2]
            log_probs = step(level + 1, parents.flatten(), codes[nodes].flatten().long())
    return nodes, scores

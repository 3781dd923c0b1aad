"""Beam search, and the trie that it follows, on random SIDs of the paper's shape."""

import logging
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from speakgr.config import with_overrides
from speakgr.decoding import build_trie
from speakgr.experiment.inputs import Inputs
from speakgr_bench import stock
from speakgr_bench.gauges import Finding, interleave, require_same, where_time_goes

LEVELS = 5
CODES = 256
PEER_BEAMS = 10
QUERIES_FOR_BEAMS = {100: 4, 10: 16}  # in a batch; the stock way copies a prompt for each beam
log = logging.getLogger("speakgr.bench")


def random_sids(count: int) -> Tensor:
    return torch.randint(CODES, (count, LEVELS), generator=torch.Generator().manual_seed(0))


def compare_search(inputs: Inputs, documents: int, repeats: int) -> list[Finding]:
    config = with_overrides(inputs.config, {"sids": {"levels": LEVELS, "codes": CODES}})
    retriever = replace(inputs, config=config).new_student()
    sids = random_sids(documents)
    device = retriever.model.device
    texts = inputs.collection.held_out_texts
    flat = build_trie(sids.to(device))
    nested = stock.dict_trie(sids.tolist())

    def queries(number: int, beams: int) -> list[str]:
        size = QUERIES_FOR_BEAMS[beams]
        return [texts[turn % len(texts)] for turn in range(number * size, (number + 1) * size)]

    def ours(number: int, beams: int) -> list[list[float]]:
        found = retriever.search(queries(number, beams), flat, beams)
        return [[score for _, score in hits] for hits in found]

    def theirs(number: int, beams: int) -> Tensor:
        return stock.search(retriever, queries(number, beams), nested, beams)[1]

    def by_prefix(number: int) -> Tensor:
        return stock.search_by_prefix(retriever, queries(number, PEER_BEAMS), nested, PEER_BEAMS)

    findings = []
    for beams, size in QUERIES_FOR_BEAMS.items():
        name = f"search, {beams} beams, {documents:,} SIDs (s a query)"
        # An untrained model's beams nearly tie, and in bfloat16 rounding decides which are pruned.
        retriever.model.autocast = False
        require_same(name, ours(0, beams), theirs(0, beams))
        retriever.model.autocast = inputs.teacher.autocast
        for warm_up in (ours, theirs):
            warm_up(0, beams)
        works: dict[str, Callable[[int], object]]
        works = {"ours": partial(ours, beams=beams), "stock": partial(theirs, beams=beams)}
        works |= {"prefix": by_prefix} if beams == PEER_BEAMS else {}
        times = {key: took / size for key, took in interleave(works, repeats, device).items()}
        findings.append(Finding(name, times["ours"], times["stock"]))
        if beams == PEER_BEAMS:
            name = f"search, {beams} beams, generate with prefix_allowed_tokens_fn (s a query)"
            findings.append(Finding(name, times["ours"], times["prefix"]))
        operations, shares = where_time_goes(partial(ours, 0, beams), device)
        log.info(
            "Our search with %d beams, %d queries at once, does %.3g GFLOP a query: %s.",
            *(beams, size, operations / size / 1e9, shares),
        )
    return findings


def compare_tries(documents: int) -> list[Finding]:
    sids = random_sids(documents)
    flat = build_trie(sids)
    nested = stock.dict_trie(sids.tolist())
    require_same("The trie's documents, in order", flat.documents, _documents(nested), exact=True)
    ours = sum(part.nbytes for part in (*flat.offsets, *flat.codes, flat.buckets, flat.documents))
    return [Finding(f"trie, {documents:,} SIDs (MiB)", ours / 2**20, _bytes(nested) / 2**20)]


def _documents(node: Any) -> list[int]:
    if isinstance(node, list):
        return node
    return [document for code in sorted(node) for document in _documents(node[code])]


def _bytes(node: Any) -> int:
    """Codes cost nothing, since Python keeps one object for each small integer."""
    below = map(sys.getsizeof, node) if isinstance(node, list) else map(_bytes, node.values())
    return sys.getsizeof(node) + sum(below)

"""Measure beam search and its trie, on random SIDs of the paper's shape."""

import sys
from dataclasses import replace
from functools import partial
from typing import Any

from torch import Tensor

from speakgr.decoding import build_trie
from speakgr.experiment.inputs import Inputs
from speakgr_bench import stock
from speakgr_bench.gauges import (
    PAPER_SIDS,
    Finding,
    in_turn,
    interleave,
    random_sids,
    require_same,
    scaled,
)


def compare_search(inputs: Inputs) -> list[Finding]:
    """Time our beam search against that of `generate`, with 100 beams and with 10."""
    config = inputs.config.model_copy(update={"sids": PAPER_SIDS})
    retriever = replace(inputs, config=config).new_student()
    model = retriever.model
    sids = random_sids(scaled(320_000, config))
    flat = build_trie(sids.to(model.device))
    nested = stock.dict_trie(sids.tolist())

    def compare(beams: int, size: int, with_peer: bool = False) -> list[Finding]:
        """Time batches of `size` queries. The stock search copies each prompt for every beam.

        `with_peer` also times `generate` with `prefix_allowed_tokens_fn`.
        """
        queries = partial(in_turn, inputs.collection.held_out_texts, size)

        def ours(number: int) -> list[list[float]]:
            found = retriever.search(queries(number * size), flat, beams)
            return [[score for _, score in hits] for hits in found]

        def theirs(number: int, by_prefix: bool = False) -> Tensor:
            return stock.search(retriever, queries(number * size), nested, beams, by_prefix)[1]

        name = f"search, {beams} beams, {len(sids):,} SIDs (s a query)"
        # An untrained model's beams nearly tie, and in bfloat16 rounding decides which are pruned.
        model.autocast = False
        require_same(name, ours(0), theirs(0))
        model.autocast = inputs.teacher.autocast
        ours(0)  # to warm up
        theirs(0)
        rivals = {name: theirs}
        if with_peer:
            name = f"search, {beams} beams, generate with prefix_allowed_tokens_fn (s a query)"
            rivals[name] = partial(theirs, by_prefix=True)
        times = interleave({"ours": ours, **rivals}, model.device)
        return [Finding(name, times["ours"] / size, times[name] / size) for name in rivals]

    return compare(beams=100, size=4) + compare(beams=10, size=16, with_peer=True)


def compare_tries(inputs: Inputs) -> list[Finding]:
    """Compare the memory of our flat trie with that of a trie of nested dicts."""
    sids = random_sids(scaled(1_000_000, inputs.config))
    flat = build_trie(sids)
    nested = stock.dict_trie(sids.tolist())
    require_same("The trie's documents, in order", flat.documents, _documents(nested), exact=True)
    ours = sum(part.nbytes for part in (*flat.offsets, *flat.codes, flat.buckets, flat.documents))
    return [Finding(f"trie, {len(sids):,} SIDs (MiB)", ours / 2**20, _bytes(nested) / 2**20)]


def _documents(node: Any) -> list[int]:
    """List the documents under a node of a dict trie, in the order of their SIDs."""
    if isinstance(node, list):
        return node
    return [document for code in sorted(node) for document in _documents(node[code])]


def _bytes(node: Any) -> int:
    """Return the memory that a node of a dict trie takes, with everything under it.

    Codes cost nothing, since Python keeps one object for each small integer.
    """
    if isinstance(node, list):
        below = sum(sys.getsizeof(document) for document in node)
    else:
        below = sum(_bytes(child) for child in node.values())
    return sys.getsizeof(node) + below

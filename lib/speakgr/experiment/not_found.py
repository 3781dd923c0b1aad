"""For a model that converses: when it searches, and the gain below which it cites nothing."""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
from torch import Tensor

from speakgr.data.prompts import bundled_turns
from speakgr.data.splits import has_pseudo_queries
from speakgr.decoding import build_trie
from speakgr.experiment.inputs import Inputs
from speakgr.measure.rankers import search_documents
from speakgr.measure.rereading import reread_hits
from speakgr.model import Retriever
from speakgr.model.conversing import chat_template, would_search

TURNED_AWAY = 0.05  # of the validation questions
CITED_STRAYS = 0.1  # of the questions about other things, where too few validate


def measure_chat(
    inputs: Inputs,
    retriever: Retriever,
    sids: Tensor,
    gains: Sequence[dict[str, float]],
    depth: int,
) -> dict[str, Any]:
    """gains: from rereading each held-out query's results. Shares are of the turns of one kind."""
    splits, template = inputs.splits, chat_template(retriever.template.tokenizer)
    best = dict(zip(splits.held_out, map(_best, gains), strict=True))
    real = [query for query in splits.validation if not has_pseudo_queries([query])]
    if len(real) >= 1 / TURNED_AWAY:
        threshold = float(np.quantile([best[query] for query in real], TURNED_AWAY))
    else:  # held-out sentences would not do: they gain far more from a passage than questions
        threshold = float(
            np.quantile(_stray_gains(inputs, retriever, sids, depth), 1 - CITED_STRAYS)
        )

    def searched(turns: Sequence[str]) -> float:
        return fmean(would_search(retriever.model, list(map(template.prompt, turns))))

    found: dict[str, Any] = {"threshold": threshold, "reread": depth}
    for part, (name, queries) in enumerate([("validation", real), ("test", splits.test)]):
        found[name] = {"other_turns_searched": searched(bundled_turns("held-out")[part::2])}
        if queries and not has_pseudo_queries(queries):
            found[name] |= {
                "questions_searched": searched([inputs.corpus.queries[id_] for id_ in queries]),
                "questions_turned_away": fmean(best[id_] < threshold for id_ in queries),
            }
    return found


def _best(gains: dict[str, float]) -> float:
    return max(gains.values(), default=0.0)


def _stray_gains(inputs: Inputs, retriever: Retriever, sids: Tensor, depth: int) -> list[float]:
    """For the bundled questions, few of which any one corpus can answer."""
    strays, settings = bundled_turns("questions"), inputs.config.evaluation
    trie, owners = build_trie(sids.to(retriever.model.device)), inputs.collection.owners
    hits = search_documents(retriever, strays, trie, owners, settings.beams, settings.batch_size)
    return list(map(_best, reread_hits(retriever, inputs.collection, strays, hits, depth)))

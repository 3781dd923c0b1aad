"""Measure when a model that converses searches, and choose its threshold for "not found".

If no passage's reranker score reaches that threshold, a conversation cites nothing.
"""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from speakgr.data.splits import has_pseudo_queries
from speakgr.model import Retriever
from speakgr.runs.conversing import chat_template, would_search
from speakgr.runs.search import Match, Search
from speakgr.utils.files import JsonObject
from speakgr.utils.prompts import bundled_turns

DEPTH = 5  # how many passages a conversation reranks, unless evaluation.reread is set
TURNED_AWAY = 0.05  # the fraction of validation questions that fall below the threshold
# With too few validation questions, this fraction of unrelated questions reaches it instead.
UNRELATED_CITED = 0.1
RerankerScores = dict[Match, float]  # of one query's reranked passages, best first


def chat_depth(search: Search) -> int:
    """Return how many passages a conversation reranks. Several may be of one document."""
    return search.config.evaluation.reread or DEPTH


def measure_chat(
    search: Search, retriever: Retriever, scores: list[RerankerScores], weight: float | None
) -> JsonObject:
    """Return the row's `chat`, from the reranker scores of each held-out query's passages.

    Those must come from the search that a conversation uses, which is guided if it has a `weight`.
    """
    collection = search.collection
    depth = chat_depth(search)
    splits = collection.scored
    best = dict(zip(splits.held_out, map(_best, scores), strict=True))
    real = [query for query in splits.validation if not has_pseudo_queries([query])]
    if len(real) >= 1 / TURNED_AWAY:
        threshold = float(np.quantile([best[query] for query in real], TURNED_AWAY))
    else:  # held-out sentences would not do, since they are not questions
        unrelated = bundled_turns("questions")  # few of which any one corpus can answer
        passages = search.passages(retriever, unrelated, weight=weight)
        best_unrelated = [
            _best(one) for one in search.reread(retriever, unrelated, passages, depth)
        ]
        threshold = float(np.quantile(best_unrelated, 1 - UNRELATED_CITED))

    template = chat_template(retriever.template.tokenizer)

    def searched(turns: Sequence[str]) -> float:
        """Return the fraction of these turns on which the model chooses to search."""
        return fmean(would_search(retriever.model, list(map(template.prompt, turns))))

    chat: JsonObject = {"threshold": threshold, "reread": depth}
    # Validation and test each get half of the chat turns that call for no search.
    for half, (part, queries) in enumerate([("validation", real), ("test", splits.test)]):
        chat[part] = {"other_turns_searched": searched(bundled_turns("held-out")[half::2])}
        if queries and not has_pseudo_queries(queries):
            chat[part] |= {
                "questions_searched": searched([collection.corpus.queries[q] for q in queries]),
                "questions_turned_away": fmean(best[query] < threshold for query in queries),
            }
    return chat


def _best(scores: RerankerScores) -> float:
    """Return the highest of one query's reranker scores, or zero if it found nothing."""
    return max(scores.values(), default=0.0)

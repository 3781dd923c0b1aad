"""For a model that converses: when it searches, and the gain below which it cites nothing."""

from collections.abc import Sequence
from statistics import fmean

import numpy as np

from speakgr.data.splits import has_pseudo_queries
from speakgr.model import Retriever
from speakgr.model.conversing import chat_template, would_search
from speakgr.runs.search import Match, MatchesByQuery, Search
from speakgr.utils.files import JsonObject
from speakgr.utils.prompts import bundled_turns

DEPTH = 5  # how many passages a conversation rereads, unless evaluation.reread is set
TURNED_AWAY = 0.05  # of the validation questions
CITED_STRAYS = 0.1  # of the questions about other things, where too few validate
Gains = dict[Match, float]  # of the passages that were reread for one query, best first


def measure_chat(
    search: Search, retriever: Retriever, found: MatchesByQuery
) -> tuple[list[Gains], JsonObject]:
    """Return the gains of the passages `found` for each scored query, and the row's `chat`.

    A conversation must choose a passage, so it may read several of one document.
    """
    collection = search.collection
    depth = search.config.evaluation.reread or DEPTH
    splits = collection.scored
    texts = [collection.corpus.queries[query] for query in splits.held_out]
    gains = search.for_scoring().reread(retriever, texts, found, depth)
    best = dict(zip(splits.held_out, map(_best, gains), strict=True))
    real = [query for query in splits.validation if not has_pseudo_queries([query])]
    if len(real) >= 1 / TURNED_AWAY:
        threshold = float(np.quantile([best[query] for query in real], TURNED_AWAY))
    else:  # held-out sentences would not do, since they are not questions
        strays = bundled_turns("questions")  # few of which any one corpus can answer
        stray_gains = search.reread(retriever, strays, search.passages(retriever, strays), depth)
        threshold = float(np.quantile(list(map(_best, stray_gains)), 1 - CITED_STRAYS))

    template = chat_template(retriever.template.tokenizer)

    def searched(turns: Sequence[str]) -> float:
        return fmean(would_search(retriever.model, list(map(template.prompt, turns))))

    chat: JsonObject = {"threshold": threshold, "reread": depth}
    for half, (part, queries) in enumerate([("validation", real), ("test", splits.test)]):
        chat[part] = {"other_turns_searched": searched(bundled_turns("held-out")[half::2])}
        if queries and not has_pseudo_queries(queries):
            chat[part] |= {
                "questions_searched": searched([collection.corpus.queries[q] for q in queries]),
                "questions_turned_away": fmean(best[query] < threshold for query in queries),
            }
    return gains, chat


def _best(gains: Gains) -> float:
    return max(gains.values(), default=0.0)

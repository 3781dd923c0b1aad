"""Choose how much the model counts in a guided search, on a run's validation questions."""

from collections.abc import Sequence

import numpy as np

from speakgr.data.splits import has_pseudo_queries
from speakgr.experiment.tasks import Task
from speakgr.runs.search import Candidates, ranking

WEIGHTS = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0)


def choose_weight(task: Task, candidates: Sequence[Candidates]) -> float:
    """Return the weight of log p(SID) beside BM25, given each held-out query's candidates.

    It is `search.weight`, unless one of `WEIGHTS` has an MRR@10 on the real validation questions
    that is higher by more than a standard error. Held-out sentences are not questions: they share
    far more words with their documents.
    """
    default = task.config.search.weight
    splits = task.collection.scored
    found = dict(zip(splits.held_out, candidates, strict=True))
    questions = [query for query in splits.validation if not has_pseudo_queries([query])]
    if len(questions) < 2:
        return default

    def reciprocal_ranks(weight: float) -> np.ndarray:
        rankings = [ranking(found[query].guided(weight)) for query in questions]
        return np.array(task.score(questions, rankings)["mrr@10"])

    by_default = reciprocal_ranks(default)

    def sure_gain(weight: float) -> float:
        """Return the mean gain over the default, less its standard error."""
        gains = reciprocal_ranks(weight) - by_default
        error = gains.std(ddof=1) / np.sqrt(len(gains))
        return round(float(gains.mean() - error), 9)  # so that rounding error is no gain

    return max([default, *WEIGHTS], key=sure_gain)

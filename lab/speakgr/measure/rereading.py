"""A model reorders its own results by reading them: query likelihood, as in UPR (2204.07496)."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter

from speakgr.measure.benchmarks import likelihoods
from speakgr.model import Rollout, SidModel
from speakgr.utils import processes
from speakgr.utils.sequences import Key, batched
from speakgr.utils.templates import Tokenizer, make_template

PASSAGE_TOKENS = 512  # that are read of a longer passage
PASS_TOKENS = 1024
PassageAndQuery = tuple[str, str]  # a passage's text, or nothing, and a query's


def reread(
    model: SidModel,
    tokenizer: Tokenizer,
    queries: Sequence[str],
    results: Sequence[Mapping[Key, str]],
) -> list[dict[Key, float]]:
    """Each query's results, best first, each with its gain.

    `results` hold the passages' texts. A gain is the query's mean log-probability after the
    passage, less that after none.
    """
    asked = list(zip(queries, results, strict=True))
    pairs = {(text, query) for query, found in asked for text in ["", *found.values()]}
    groups = [list(group) for _, group in groupby(sorted(pairs), itemgetter(0))]
    scores: dict[PassageAndQuery, float] = {}
    for some in processes.spread(partial(_score, model, tokenizer), groups):
        scores |= some
    gains = (
        [(key, scores[text, query] - scores["", query]) for key, text in found.items()]
        for query, found in asked
    )
    return [dict(sorted(own, key=itemgetter(1), reverse=True)) for own in gains]


def _score(
    model: SidModel, tokenizer: Tokenizer, groups: Sequence[list[PassageAndQuery]]
) -> list[dict[PassageAndQuery, float]]:
    """The query's mean log-probability, by pair. A group shares a passage, which is read once."""
    template = make_template(tokenizer)
    start = len(template.encode(""))
    cue = template.encode("\nQuestion:")[start:]
    scores = []
    for group in groups:
        queries = [template.encode(f" {query}")[start:] for _, query in group]
        room = min(PASSAGE_TOKENS, model.context_tokens - len(cue) - max(map(len, queries)))
        passage = template.encode(f"Passage: {group[0][0]}")[: max(room, start)]
        prompt = passage + cue if group[0][0] else template.encode("Question:")
        size = max(PASS_TOKENS // max(map(len, queries)), 1)
        means = []
        for endings in batched([Rollout(prompt, ids) for ids in queries], size):
            totals = zip(likelihoods(model, [endings])[0], endings, strict=True)
            means += [total / len(ending.sample) for (total, _), ending in totals]
        scores.append(dict(zip(group, means, strict=True)))
    return scores

"""Rerank a model's own results by query likelihood, as UPR does (arXiv 2204.07496)."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter

from speakgr.measure.benchmarks import likelihoods
from speakgr.model import Rollout, SidModel
from speakgr.utils import processes
from speakgr.utils.sequences import Key, batched
from speakgr.utils.templates import Tokenizer, make_template

PASSAGE_TOKENS = 512  # a longer passage is cut to this length
PASS_TOKENS = 1024  # query tokens in one forward pass
PassageAndQuery = tuple[str, str]  # a passage's text, or nothing, and a query's


def reread(
    model: SidModel,
    tokenizer: Tokenizer,
    queries: Sequence[str],
    results: Sequence[Mapping[Key, str]],
) -> list[dict[Key, float]]:
    """Return each query's results with their reranker scores, best first.

    `results` hold the passages' texts. A score is the query's mean log-probability after the
    passage, less its mean log-probability after no passage.
    """
    asked = list(zip(queries, results, strict=True))
    pairs = {(text, query) for query, found in asked for text in ["", *found.values()]}
    groups = [list(group) for _, group in groupby(sorted(pairs), itemgetter(0))]
    scores: dict[PassageAndQuery, float] = {}
    for some in processes.spread(partial(_score, model, tokenizer), groups):
        scores |= some
    reranked = []
    for query, found in asked:
        without_passage = scores["", query]
        scored = [(key, scores[text, query] - without_passage) for key, text in found.items()]
        reranked.append(dict(sorted(scored, key=itemgetter(1), reverse=True)))
    return reranked


def _score(
    model: SidModel, tokenizer: Tokenizer, groups: Sequence[list[PassageAndQuery]]
) -> list[dict[PassageAndQuery, float]]:
    """Return the query's mean log-probability for each (passage, query) pair.

    The pairs of a group share their passage, so they share its forward pass.
    """
    template = make_template(tokenizer)
    start = len(template.encode(""))  # the tokens that begin every text, such as BOS
    cue = template.encode("\nQuestion:")[start:]
    scores = []
    for group in groups:
        queries = [template.encode(f" {query}")[start:] for _, query in group]
        longest = max(len(query) for query in queries)
        passage, _ = group[0]
        if passage:
            room = min(PASSAGE_TOKENS, model.context_tokens - len(cue) - longest)
            prompt = template.encode(f"Passage: {passage}")[: max(room, start)] + cue
        else:
            prompt = template.encode("Question:")
        size = max(PASS_TOKENS // longest, 1)
        means = []
        for endings in batched([Rollout(prompt, ids) for ids in queries], size):
            totals = zip(likelihoods(model, [endings])[0], endings, strict=True)
            means += [total / len(ending.sample) for (total, _), ending in totals]
        scores.append(dict(zip(group, means, strict=True)))
    return scores

"""A model reorders its own results by reading them: query likelihood, as in UPR (2204.07496)."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import TypeVar

from speakgr.data.collection import Collection
from speakgr.measure.benchmarks import likelihoods
from speakgr.measure.rankers import best_rows
from speakgr.model import Retriever, Rollout, SidModel
from speakgr.model.retriever import Hit
from speakgr.utils import processes
from speakgr.utils.templates import Tokenizer, make_template

PASSAGE_TOKENS = 512  # that are read of a longer passage
PASS_TOKENS = 1024
CHAT_DEPTH = 5  # how many passages a conversation rereads, unless evaluation.reread is set
Key = TypeVar("Key")
Pair = tuple[str, str]  # a passage's text, or nothing, and a query's


def reread(
    model: SidModel,
    tokenizer: Tokenizer,
    queries: Sequence[str],
    results: Sequence[Mapping[Key, str]],
    depth: int,
) -> list[dict[Key, float]]:
    """The first `depth` of each query's results, best first, each with its gain.

    `results` hold the passages' texts. A gain is the query's mean log-probability after the
    passage, less that after none.
    """
    tops = [list(found.items())[:depth] for found in results]
    pairs = {(text, query) for query, top in zip(queries, tops, strict=True) for _, text in top}
    pairs |= {("", query) for query in queries}
    groups = [list(group) for _, group in groupby(sorted(pairs), itemgetter(0))]
    scores: dict[Pair, float] = {}
    for found in processes.spread(partial(_score, model, tokenizer), groups):
        scores |= found
    gains = (
        [(id_, scores[text, query] - scores["", query]) for id_, text in top]
        for query, top in zip(queries, tops, strict=True)
    )
    return [dict(sorted(own, key=itemgetter(1), reverse=True)) for own in gains]


def reread_hits(
    retriever: Retriever,
    collection: Collection,
    queries: Sequence[str],
    hits: Sequence[list[Hit]],
    depth: int,
) -> list[dict[str, float]]:
    """By document, the gain of its best passage among the retriever's own first hits.

    A model that converses must choose a passage, so it may read several of one document.
    """
    texts, owners = list(collection.texts.values()), collection.owners
    units = list(collection.texts) if retriever.model.vocabulary.switch else owners
    results = [{row: texts[row] for row, _ in best_rows(one, units).values()} for one in hits]
    found: list[dict[str, float]] = []
    for gains in reread(retriever.model, retriever.template.tokenizer, queries, results, depth):
        found.append({})
        for row, gain in gains.items():
            found[-1].setdefault(owners[row], gain)
    return found


def _score(
    model: SidModel, tokenizer: Tokenizer, groups: Sequence[list[Pair]]
) -> list[dict[Pair, float]]:
    """The query's mean log-probability, by pair. A group shares a passage, which is read once."""
    template, scores = make_template(tokenizer, chat=False), []
    start = len(template.encode(""))
    cue = template.encode("\nQuestion:")[start:]
    for group in groups:
        queries = [template.encode(f" {query}")[start:] for _, query in group]
        room = min(PASSAGE_TOKENS, model.context_tokens - len(cue) - max(map(len, queries)))
        passage = template.encode(f"Passage: {group[0][0]}")[: max(int(room), start)]
        prompt = passage + cue if group[0][0] else template.encode("Question:")
        size, means = max(PASS_TOKENS // max(map(len, queries)), 1), []
        for at in range(0, len(queries), size):
            endings = [Rollout(prompt, ids) for ids in queries[at : at + size]]
            totals = zip(likelihoods(model, [endings])[0], endings, strict=True)
            means += [total / len(ending.sample) for (total, _), ending in totals]
        scores.append(dict(zip(group, means, strict=True)))
    return scores

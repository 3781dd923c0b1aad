"""The three training stages, cut into the batches that every method shares."""

import logging
import math
import random
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress, count, islice
from typing import Any

from speakgr.data.pseudo_queries import Example
from speakgr.data.readers.corpus import Corpus
from speakgr.data.splits import Splits, wording
from speakgr.errors import UserError
from speakgr.methods.batch import Batch
from speakgr.settings import TrainSettings
from speakgr.utils.spans import opening

STAGES = ("documents", "pseudo_queries", "queries")
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stage:
    examples: Sequence[Example]
    kept: Sequence[int]  # the positions of those that train


def stage_examples(
    corpus: Corpus, splits: Splits, pseudo_queries: Sequence[Example], document_words: int
) -> list[Stage]:
    """What each stage trains on. A pseudo-query that repeats a held-out query is left out."""
    held_out = {wording(corpus.queries[query]) for query in splits.held_out}
    is_unseen = (wording(text) not in held_out for text, _ in pseudo_queries)
    unseen = array("i", compress(count(), is_unseen))
    if repeats := len(pseudo_queries) - len(unseen):
        log.warning("Left out %d pseudo-queries that repeat a held-out query.", repeats)
    openings = [(opening(text, document_words), id_) for id_, text in corpus.documents.items()]
    real = [
        (corpus.queries[query], id_) for query in splits.train for id_ in corpus.relevant(query)
    ]
    return [
        Stage(openings, range(len(openings))),
        Stage(pseudo_queries, unseen),
        Stage(real, range(len(real))),
    ]


def stage_steps(sizes: Sequence[int], settings: TrainSettings) -> list[int]:
    """`train.steps` if set; or else `train.passes` over each stage, stretched to `min_steps`.

    A stage without examples is skipped.
    """
    if settings.steps is not None:
        steps = [given if size else 0 for given, size in zip(settings.steps, sizes, strict=True)]
    else:
        pairs = zip(settings.passes, sizes, strict=True)
        exact = [passes * size / settings.batch_size for passes, size in pairs]
        stretch = max(1.0, settings.min_steps / (sum(exact) or 1))
        steps = [math.ceil(length * stretch) for length in exact]
    if not any(steps):
        raise UserError("train.steps or train.passes leaves no step to take. Raise one of them.")
    return steps


class Batches(Sequence[Batch]):
    """One batch for each step, the same whatever the method. Each is read when it is asked for."""

    def __init__(
        self, stages: Sequence[Stage], documents: Iterable[str], settings: TrainSettings, seed: int
    ) -> None:
        self.row_of = {id_: row for row, id_ in enumerate(documents)}
        self.plan: list[tuple[str, Stage, Sequence[int]]] = []
        steps = stage_steps([len(stage.kept) for stage in stages], settings)
        for name, stage, length in zip(STAGES, stages, steps, strict=True):
            order = reshuffled_forever(stage.kept, random.Random(f"{seed}:{name}"))
            self.plan += [
                (name, stage, array("i", islice(order, settings.batch_size))) for _ in range(length)
            ]

    def __len__(self) -> int:
        return len(self.plan)

    def __getitem__(self, step: Any) -> Any:
        name, stage, positions = self.plan[step]
        queries, documents = zip(*(stage.examples[at] for at in positions), strict=True)
        return Batch(name, list(queries), [self.row_of[id_] for id_ in documents])


def reshuffled_forever(positions: Sequence[int], rng: random.Random) -> Iterator[int]:
    while True:
        yield from rng.sample(positions, len(positions))

"""Build the three training stages, and cut them into the batches that every method shares."""

import logging
import math
import random
from array import array
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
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
    """A stage holds its examples, and the positions of those that are trained on."""

    examples: Sequence[Example]
    kept: Sequence[int]  # the positions of those that train


def stage_examples(
    corpus: Corpus, splits: Splits, pseudo_queries: Sequence[Example], document_words: int
) -> list[Stage]:
    """Return the three stages: the documents' openings, the pseudo-queries and the real queries.

    A pseudo-query that repeats a held-out query is left out.
    """
    held_out = {wording(corpus.queries[query]) for query in splits.held_out}
    unseen = array("i")  # far smaller than a list, and there may be millions
    for position, (text, _) in enumerate(pseudo_queries):
        if wording(text) not in held_out:
            unseen.append(position)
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
    """Return the number of steps in each stage, given its number of examples.

    That is `train.steps` if it is set. Otherwise it is `train.passes` over each stage, stretched so
    that the total is at least `train.min_steps`. A stage without examples gets no steps.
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
    """This sequence has one batch for each step, the same for every method.

    A batch's examples are read only when it is asked for.
    """

    def __init__(
        self, stages: Sequence[Stage], documents: Iterable[str], settings: TrainSettings, seed: int
    ) -> None:
        self.row_of = {id_: row for row, id_ in enumerate(documents)}
        self.plan: list[tuple[str, Stage, Sequence[int]]] = []
        steps = stage_steps([len(stage.kept) for stage in stages], settings)
        for name, stage, length in zip(STAGES, stages, steps, strict=True):
            order = reshuffled_forever(stage.kept, random.Random(f"{seed}:{name}"))
            for _ in range(length):
                positions = array("i", islice(order, settings.batch_size))
                self.plan.append((name, stage, positions))

    def __len__(self) -> int:
        return len(self.plan)

    def __getitem__(self, step: Any) -> Any:
        name, stage, positions = self.plan[step]
        examples = [stage.examples[position] for position in positions]
        queries = [query for query, _ in examples]
        rows = [self.row_of[document] for _, document in examples]
        return Batch(name, queries, rows)


def reshuffled_forever(positions: Sequence[int], rng: random.Random) -> Iterator[int]:
    """Yield `positions` without end, in a new random order on each pass."""
    while True:
        yield from rng.sample(positions, len(positions))

"""Treat next-item prediction as retrieval: an item is a document, and a history is a query."""

import json
import logging
import random
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from speakgr.config import Config, DataSettings, RecommendSettings
from speakgr.data.collection import Collection
from speakgr.data.passages import cut_passages
from speakgr.data.readers.interactions import Interactions
from speakgr.data.splits import Splits
from speakgr.data.stages import Batches, Stage
from speakgr.errors import UserError
from speakgr.methods.batch import Batch
from speakgr.settings import TrainSettings

log = logging.getLogger(__name__)


def as_query(user: str, items: Sequence[str]) -> str:
    """Return a user's history as JSON, which takes the place of a query's text."""
    return json.dumps([user, *items])


def from_query(query: str) -> tuple[str, list[str]]:
    """Return the user and the items that `as_query` wrote."""
    user, *items = json.loads(query)
    return user, items


def leave_one_out(
    interactions: Interactions, data: DataSettings, settings: RecommendSettings
) -> Collection:
    """Split each history: the last item tests, the one before validates, and the rest train."""
    histories = interactions.histories
    corpus = replace(interactions.catalogue, queries={}, judgments={})
    most = settings.history_items

    def add(id_: str, user: str, end: int) -> str:
        """Add the query that predicts the user's item at position `end`, and return its id."""
        items = histories[user]
        corpus.queries[id_] = as_query(user, items[max(end - most, 0) : end])
        corpus.judgments[id_] = {items[end]: 1}
        return id_

    testable = [user for user, items in histories.items() if len(items) >= 3]
    if short := len(histories) - len(testable):
        log.warning("Left out %d users who have fewer than 3 items.", short)

    def hold_out(name: str, from_end: int, count: int | None) -> list[str]:
        """Add a query for the item `from_end` places from the end, for `count` random users."""
        rng = random.Random(f"{data.split_seed}:{name}")
        rows = sorted(rng.sample(range(len(testable)), len(testable))[:count])
        users = (testable[row] for row in rows)
        return [add(f"{name}:{user}", user, len(histories[user]) - from_end) for user in users]

    train = [
        add(f"train:{end}:{user}", user, end)
        for user in testable
        for end in range(len(histories[user]) - 3, 0, -most)  # every step lies in one window
    ]
    if not train:
        raise UserError(
            f"data.source: no user of {data.source} has 4 items, so nothing is left to "
            "train on once two are held out. Give longer histories."
        )
    validation = hold_out("validation", 2, settings.validation_users)
    splits = Splits(train, validation, hold_out("test", 1, settings.test_users))
    return Collection(corpus, splits, cut_passages(corpus, words=0, overlap=0))


def training_windows(collection: Collection) -> list[tuple[str, str]]:
    """Return each training query with the item that follows it."""
    corpus = collection.corpus
    return [(corpus.queries[id_], corpus.relevant(id_)[0]) for id_ in collection.splits.train]


def in_one_stage(settings: TrainSettings) -> TrainSettings:
    """Return the settings with any `train.steps` moved into the last stage."""
    steps = None if settings.steps is None else (0, 0, sum(settings.steps))
    return settings.model_copy(update={"steps": steps})


def training_examples(collection: Collection, settings: RecommendSettings) -> list[tuple[str, str]]:
    """Return the examples that `train.batch_size` counts, as (history, next item).

    They are the windows, or with `batch_of="targets"` each target with its own history.
    """
    windows = training_windows(collection)
    if settings.batch_of == "windows":
        return windows
    histories: dict[str, list[str]] = {}
    for query, last in reversed(windows):  # a window begins with the item that ends the one before
        user, items = from_query(query)
        histories.setdefault(user, items[:1]).extend([*items[1:], last])
    return [
        (as_query(user, items[:end][-settings.history_items :]), items[end])
        for user, items in histories.items()
        for end in range(1, len(items))
    ]


class HistoryBatches(Batches):
    """These batches train in one stage, and predict every item of a window but its first."""

    def __init__(self, collection: Collection, config: Config) -> None:
        self.batch_of = config.recommend.batch_of
        examples = training_examples(collection, config.recommend)
        empty = Stage([], [])
        stages = [empty, empty, Stage(examples, range(len(examples)))]
        super().__init__(stages, collection.texts, in_one_stage(config.train), config.seed)

    def __getitem__(self, step: Any) -> Any:
        windows = super().__getitem__(step)
        if self.batch_of == "targets":
            return replace(windows, stage="histories")
        queries = []
        documents = []
        for query, last in zip(windows.queries, windows.documents, strict=True):
            user, items = from_query(query)
            queries += [as_query(user, items[:end]) for end in range(1, len(items) + 1)]
            documents += [*(self.row_of[item] for item in items[1:]), last]
        return Batch("histories", queries, documents)

"""The next items for a history, or for many, from a trained recommender."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from speakgr import runs
from speakgr.data.histories import as_query
from speakgr.decoding import build_trie
from speakgr.errors import UserError
from speakgr.measure.rankers import MOST_BEAMS, best_rows
from speakgr.model.recommender import as_recommender
from speakgr.runs.indexing import load_sids
from speakgr.runs.models import open_model
from speakgr.serving.searching import SNIPPET_CHARACTERS, serving_config
from speakgr.stored import read_stored
from speakgr.utils.spans import snippet


@dataclass(frozen=True)
class Suggestion:
    id: str
    score: float  # the log-probability of its SID
    snippet: str


def recommend(
    run: str | Path,
    history: Sequence[str],
    k: int = 10,
    user: str = "",
    method: str | None = None,
    device: str = "auto",
    *,
    unseen: bool = False,
) -> list[Suggestion]:
    """history: item ids, oldest first. An item of it may come again, unless `unseen` is set."""
    items = [history] if isinstance(history, str) else history
    return recommend_many(run, {user: items}, k, method, device, unseen=unseen)[user]


def recommend_many(
    run: str | Path,
    histories: Mapping[str, Sequence[str]],
    k: int = 10,
    method: str | None = None,
    device: str = "auto",
    *,
    unseen: bool = False,
) -> dict[str, list[Suggestion]]:
    """For each user, with the model loaded once."""
    folder = Path(run)
    runs.require_task(folder, "recommendation")
    method, config = runs.choose_method(folder, method), serving_config(folder, device)
    collection = read_stored(folder, with_queries=False)
    texts, asked = collection.texts, {user: [*map(str, own)] for user, own in histories.items()}
    if not 1 <= k <= MOST_BEAMS:
        raise UserError(f"k is {k}. Ask for between 1 and {MOST_BEAMS} items.")
    for user, items in asked.items():
        whose = f" of {user!r}" if user else ""
        if config.recommend.user_tokens and not user:
            raise UserError(
                f"{folder} was trained with user tokens. Say whose history, with --user."
            )
        if not items:
            raise UserError(f"The history{whose} is empty. Give at least one item.")
        if unknown := [item for item in items if item not in texts]:
            raise UserError(
                f"{folder} has no item {unknown[0]!r}, from the history{whose}. Its sids.json "
                "lists the ids."
            )
    sids = load_sids(folder, collection)
    recommender = as_recommender(open_model(folder / method, config), texts, sids)
    queries = [
        as_query(user, own[-config.recommend.history_items :]) for user, own in asked.items()
    ]
    depth = k + unseen * max((len(set(items)) for items in asked.values()), default=0)
    trie, settings = build_trie(sids.to(recommender.model.device)), config.evaluation
    searched = recommender.search(queries, trie, max(settings.beams, depth), settings.batch_size)
    return {
        user: [
            Suggestion(id_, score, snippet(texts[id_], SNIPPET_CHARACTERS))
            for id_, (_, score) in best_rows(hits, collection.owners, depth).items()
            if not (unseen and id_ in asked[user])
        ][:k]
        for user, hits in zip(asked, searched, strict=True)
    }

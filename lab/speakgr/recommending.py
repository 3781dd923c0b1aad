"""Recommend the next items for one history, or for many, with a trained recommender."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from speakgr.data.histories import as_query
from speakgr.data.spans import snippet
from speakgr.errors import UserError
from speakgr.runs.folder import RunFolder
from speakgr.runs.models import open_model
from speakgr.runs.recommender import as_recommender
from speakgr.runs.search import Search
from speakgr.serving.searching import SNIPPET_CHARACTERS, check_k, serving_config
from speakgr.stored import read_stored


@dataclass(frozen=True)
class Suggestion:
    """A recommended item."""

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
    """Return the `k` most likely next items after `history`, a list of item ids, oldest first.

    An item of the history may be recommended again, unless `unseen` is set.
    """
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
    """Return what `recommend` would for each user's history, loading the model only once."""
    folder = Path(run)
    opened = RunFolder(folder, device)
    opened.require_task("recommendation")
    method = opened.choose_method(method)
    config = serving_config(opened)
    search = Search(folder, config, read_stored(folder, with_queries=False))
    texts = search.collection.texts
    asked = {user: [str(item) for item in items] for user, items in histories.items()}
    check_k(k)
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
    recommender = as_recommender(open_model(folder / method, config), texts, search.sids)
    latest = config.recommend.history_items
    queries = [as_query(user, items[-latest:]) for user, items in asked.items()]
    seen = {user: set(items if unseen else ()) for user, items in asked.items()}
    depth = k + max(map(len, seen.values()), default=0)
    suggestions = {}
    for user, found in zip(asked, search.best(recommender, queries, depth), strict=True):
        allowed = [match for match in found if match.document not in seen[user]]
        suggestions[user] = [
            Suggestion(one.document, one.score, snippet(texts[one.document], SNIPPET_CHARACTERS))
            for one in allowed[:k]
        ]
    return suggestions

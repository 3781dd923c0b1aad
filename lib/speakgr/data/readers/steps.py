"""MiniOneRec's table, which has a row for each step: a window of history, and the next item."""

import logging
import re
from dataclasses import dataclass, field
from typing import Any

from speakgr.data.readers.records import Column, Records, as_id, as_list, select
from speakgr.errors import UserError

USER = Column(("user", "user_id", "reviewer_id", "customer_id"), needed=True)
STEP_COLUMNS = {
    "user": USER,
    "id": Column(("item_id",), needed=True),
    "history_id": Column(("history_item_id",), needed=True),
    **{name: Column((f"item_{name}",)) for name in ("title", "sid")},
    **{f"history_{name}": Column((f"history_item_{name}",)) for name in ("title", "sid")},
}
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Steps:
    histories: dict[str, list[str]] = field(default_factory=dict)  # user -> items, oldest first
    places: dict[str, str] = field(default_factory=dict)  # where each item first occurs
    titles: dict[str, Any] = field(default_factory=dict)
    sids: dict[str, str] = field(default_factory=dict)


def read_steps(records: Records) -> Steps:
    steps = Steps()
    windows: dict[str, list[list[str]]] = {}
    for place, row in select(records, STEP_COLUMNS):
        items = [as_id(item, place) for item in _window(row, "id", place)]
        items[-1] = re.sub(r"^(\d+)\.0$", r"\1", items[-1])  # as pandas can write a column
        windows.setdefault(as_id(row["user"], place), []).append(items)
        if not (new := {item for item in items if item not in steps.places}):
            continue
        titles, sids = (_window(row, name, place, len(items)) for name in ("title", "sid"))
        steps.places.update((item, place) for item in items if item in new)
        steps.titles.update(zip(items, titles, strict=False))
        steps.sids.update(zip(items, map(str, sids), strict=False))
    joined = {user: _join(own) for user, own in windows.items()}
    if broken := [user for user, items in joined.items() if not items]:
        log.warning(
            "The rows of %d user(s), such as %r, do not join. Their last row is their history.",
            len(broken),
            broken[0],
        )
    steps.histories.update((user, items or windows[user][-1]) for user, items in joined.items())
    return steps


def _window(row: dict[str, Any], name: str, place: str, length: int | None = None) -> list[Any]:
    if name not in row or f"history_{name}" not in row:
        return []
    earlier = as_list(cell := row[f"history_{name}"] or [])
    if earlier is None or length not in (None, len(earlier) + 1):
        raise UserError(
            f"{place}: history_item_{name} is {cell!r:.40}. Write a list, with an entry for each "
            "earlier item."
        )
    return [*earlier, row[name]]


def _join(windows: list[list[str]]) -> list[str]:
    """The history that all the windows were cut from, or nothing. They may come in any order."""
    items, *rest = sorted(windows, key=len)
    while rest:
        for window in rest:
            if window != items and window[: len(items)] == items:
                items = window
            elif window[:-1] == items[len(items) + 1 - len(window) :]:
                items = [*items, window[-1]]
            elif window[1:] == items[: len(window) - 1]:
                items = [window[0], *items]
            else:
                continue
            rest.remove(window)
            break
        else:  # what is left may only repeat other rows
            return items if all(windows.count(left) > rest.count(left) for left in rest) else []
    return items

"""Read MiniOneRec's table, whose rows each hold a window of history and the next item."""

import logging
import re
from dataclasses import dataclass, field
from typing import Any

from speakgr.data.readers.columns import Cells, Column, Records, select
from speakgr.data.readers.records import as_id, parsed
from speakgr.errors import UserError

USER = Column("user", "user_id", "reviewer_id", "customer_id", needed=True)
STEP_COLUMNS = {
    "user": USER,
    "id": Column("item_id", needed=True),
    "history_id": Column("history_item_id", needed=True),
    "title": Column("item_title"),
    "history_title": Column("history_item_title"),
    "sid": Column("item_sid"),
    "history_sid": Column("history_item_sid"),
}
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Steps:
    """This holds the histories in a file, and any titles and SIDs that it gives the items."""

    histories: dict[str, list[str]] = field(default_factory=dict)  # user -> items, oldest first
    places: dict[str, str] = field(default_factory=dict)  # where each item first occurs
    titles: dict[str, Any] = field(default_factory=dict)
    sids: dict[str, str] = field(default_factory=dict)

    def add(self, user: str, items: list[Any], place: str) -> None:
        """Append items to a user's history."""
        history = self.histories.setdefault(user, [])
        for item in items:
            history.append(as_id(item, place))
            self.places.setdefault(history[-1], place)


def read_steps(records: Records) -> Steps:
    """Return each user's whole history, joined from the windows in the rows."""
    steps = Steps()
    windows: dict[str, list[list[str]]] = {}
    for place, row in select(records, STEP_COLUMNS):
        items = [as_id(item, place) for item in _window(row, "id", place)]
        items[-1] = re.sub(r"^(\d+)\.0$", r"\1", items[-1])  # as pandas can write a column
        windows.setdefault(as_id(row["user"], place), []).append(items)
        if steps.places.keys() >= set(items):
            continue
        for item in items:
            steps.places.setdefault(item, place)
        titles = _window(row, "title", place, len(items))
        sids = _window(row, "sid", place, len(items))
        steps.titles.update(zip(items, titles, strict=False))
        steps.sids.update(zip(items, map(str, sids), strict=False))
    broken = []
    for user, own in windows.items():
        joined = _join(own)
        steps.histories[user] = joined or own[-1]
        if not joined:
            broken.append(user)
    if broken:
        log.warning(
            "The rows of %d user(s), such as %r, do not join. Their last row is their history.",
            len(broken),
            broken[0],
        )
    return steps


def _window(row: Cells, name: str, place: str, length: int | None = None) -> list[Any]:
    """Return a row's `id`, `title` or `sid` for each earlier item, and then for the next one."""
    if name not in row or f"history_{name}" not in row:
        return []
    cell = row[f"history_{name}"] or []
    earlier = parsed(cell)
    if not isinstance(earlier, list) or length not in (None, len(earlier) + 1):
        raise UserError(
            f"{place}: history_item_{name} is {cell!r:.40}. Write a list, with an entry for each "
            "earlier item."
        )
    return [*earlier, row[name]]


def _join(windows: list[list[str]]) -> list[str]:
    """Return the history that all the windows were cut from, or [] if they do not join.

    The windows may come in any order.
    """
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

"""Find a table's columns under any of their usual names."""

import logging
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from speakgr.errors import UserError

Records = Iterator[
    tuple[str, Any]
]  # (place, record); a place, such as "a.csv, line 3", is for messages
Cells = dict[str, Any]  # of one row, by column
log = logging.getLogger(__name__)


class Column:
    """A column is known by any of `names`, which come in order of preference.

    `setting` is the setting with which a user can give another name, if there is one.
    """

    def __init__(self, *names: str, needed: bool = False, setting: str = "") -> None:
        self.names = names
        self.needed = needed
        named = f", or give its name as {setting}" if setting else ""
        self.remedy = f"Name a column {' or '.join(names[:3])}{named}."

    def find(self, keys: Collection[Any]) -> list[Any]:
        """Return the keys that spell its most preferred name, ignoring case and punctuation."""
        for name in self.names:
            if found := [key for key in keys if plain(key) == plain(name)]:
                return ["_id"] if "_id" in found else found  # BEIR's, in some files beside `id`
        return []


Columns = Mapping[str, Column]  # by our names for them


@lru_cache(maxsize=4096)
def plain(name: object) -> str:
    """Return a name's letters and digits, without the type that RecBole adds (`user_id:token`)."""
    return re.sub(r":(token|float)(_seq)?\W*$|[\W_]", "", str(name).casefold())


def count_known(columns: Columns, names: Iterable[str]) -> int:
    """Return how many of `columns` are among `names`, or 0 if a needed one is missing."""
    names = [name for name in names if len(name.strip()) < 200]
    missing = [column for column in columns.values() if not column.find(names)]
    return 0 if any(column.needed for column in missing) else len(columns) - len(missing)


def select(records: Records, columns: Columns) -> Records:
    """Yield each record with our names for its columns, omitting the columns that it lacks."""
    layouts: dict[tuple[Any, ...], dict[str, Any]] = {}
    for place, record in records:
        if not isinstance(record, dict):
            raise UserError(f"{place}: found {record!r:.40}. Give an object with named fields.")
        keys = tuple(record)
        if keys not in layouts:
            layout = dict(_find_all(columns, list(keys), place))
            if not layouts:  # only the first record is reported
                unread = [key for key in keys if key and key not in layout.values()]
                if unread:
                    log.info("%s: not reading the columns %.200s.", place, unread)
            layouts[keys] = layout
        yield place, {name: record[key] for name, key in layouts[keys].items()}


def _find_all(columns: Columns, keys: list[Any], place: str) -> Iterator[tuple[str, Any]]:
    """Yield (our name, the record's key) for each column that is among `keys`."""
    for name, column in columns.items():
        match column.find(keys):
            case [key]:
                yield name, key
            case [one, other, *_]:
                raise UserError(
                    f"{place}: both {one!r} and {other!r} could be the {name}. Rename one."
                )
            case [] if column.needed:
                raise UserError(f"{place}: found no {name} among {keys!r:.200}. {column.remedy}")

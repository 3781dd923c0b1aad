"""A table's columns, under any of their usual names."""

import logging
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from speakgr.errors import UserError

Records = Iterator[tuple[str, Any]]  # each after its place
Cells = dict[str, Any]  # of one row, by column
log = logging.getLogger(__name__)


class Column:
    """`names` come in order of preference. With `setting`, a user can give another."""

    def __init__(self, *names: str, needed: bool = False, setting: str = "") -> None:
        self.names = names
        self.needed = needed
        named = f", or give its name as {setting}" if setting else ""
        self.remedy = f"Name a column {' or '.join(names[:3])}{named}."

    def find(self, keys: Collection[Any]) -> list[Any]:
        """The keys that spell its most preferred name, whatever their case and punctuation."""
        for name in self.names:
            if found := [key for key in keys if plain(key) == plain(name)]:
                return ["_id"] if "_id" in found else found  # BEIR's, in some files beside `id`
        return []


Columns = Mapping[str, Column]  # by our names for them


@lru_cache(maxsize=4096)
def plain(name: object) -> str:
    """Its letters and digits, less the type that RecBole adds, as in `user_id:token`."""
    return re.sub(r":(token|float)(_seq)?\W*$|[\W_]", "", str(name).casefold())


def count_known(columns: Columns, names: Iterable[str]) -> int:
    """How many of `columns` these names head, or 0 if they lack one that is needed."""
    names = [name for name in names if len(name.strip()) < 200]
    missing = [column for column in columns.values() if not column.find(names)]
    return 0 if any(column.needed for column in missing) else len(columns) - len(missing)


def select(records: Records, columns: Columns) -> Records:
    """Each record under our names for its columns. One that it lacks is left out."""
    layouts: dict[tuple[Any, ...], dict[str, Any]] = {}
    for place, record in records:
        if not isinstance(record, dict):
            raise UserError(f"{place}: found {record!r:.40}. Give an object with named fields.")
        if (keys := tuple(record)) not in layouts:
            layout = dict(_find_all(columns, list(keys), place))
            if not layouts and (unread := [k for k in keys if k and k not in layout.values()]):
                log.info("%s: not reading the columns %.200s.", place, unread)
            layouts[keys] = layout
        yield place, {name: record[key] for name, key in layouts[keys].items()}


def _find_all(columns: Columns, keys: list[Any], place: str) -> Iterator[tuple[str, Any]]:
    """Our name for each column that is there, and its key."""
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

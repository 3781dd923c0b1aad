"""Rows from a file of any of the formats, and their columns under any of the usual names."""

import ast
import json
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import Any

from speakgr.data.readers.corpus import checked_text
from speakgr.data.readers.delimited import HEADER_LINES, Headless, read_delimited
from speakgr.data.readers.places import beginning
from speakgr.errors import UserError
from speakgr.utils.files import parse_json, read_bytes, read_jsonl, read_lines, read_text, suffix_of

DELIMITED = (".csv", ".tsv", ".inter", ".item")  # the last two are RecBole's
JSON_LINES = (".jsonl", ".ndjson")
SUFFIXES = (*DELIMITED, *JSON_LINES, ".json", ".parquet")
NOT_A_LITERAL = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)
STRING = re.compile(r"""(['"])(?:\\.|(?!\1).)*\1""")
ARRAY = re.compile(r"\barray\((\[.*?\])(?:,\s*dtype=[^)]*)?\)", re.DOTALL)
Records = Iterator[tuple[str, Any]]  # each after its place
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Column:
    names: Sequence[str]  # in order of preference
    needed: bool = False
    setting: str | None = None  # with which a user names it

    @property
    def remedy(self) -> str:
        named = f", or give its name as {self.setting}" if self.setting else ""
        return f"Name a column {' or '.join(self.names[:3])}{named}."

    def find(self, keys: Iterable[Any]) -> list[Any]:
        """The keys that spell its most preferred name, whatever their case and punctuation."""
        spelt = [(_plain(key), key) for key in keys]
        matches = ([key for plain, key in spelt if plain == _plain(name)] for name in self.names)
        found = next(filter(None, matches), [])
        return ["_id"] if "_id" in found else found  # BEIR's, which some files have beside `id`


@lru_cache(maxsize=4096)
def _plain(name: object) -> str:
    """RecBole writes a column's type after its name, as in `user_id:token`."""
    return re.sub(r":(token|float)(_seq)?$|[\W_]", "", str(name).casefold())


def peek(records: Records) -> tuple[dict[Any, Any], Records]:
    """The first record, and all the records."""
    first = list(islice(records, 1))
    return first[0][1] if first and isinstance(first[0][1], dict) else {}, chain(first, records)


def select(records: Records, columns: Mapping[str, Column]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each record under our names for its columns. One that it lacks is left out."""
    layouts: dict[tuple[Any, ...], dict[str, Any]] = {}
    for place, record in records:
        if not isinstance(record, dict):
            raise UserError(f"{place}: found {record!r:.40}. Give an object with named fields.")
        if (keys := tuple(record)) not in layouts:
            layouts[keys] = _layout(keys, columns, place, is_first=not layouts)
        yield place, {name: record[key] for name, key in layouts[keys].items()}


def _layout(
    keys: Sequence[Any], columns: Mapping[str, Column], place: str, *, is_first: bool
) -> dict[str, Any]:
    layout = {}
    for name, column in columns.items():
        found = column.find(keys)
        if len(found) > 1:
            raise UserError(
                f"{place}: both {found[0]!r} and {found[1]!r} could be the {name}. Rename one."
            )
        if column.needed and not found:
            raise UserError(f"{place}: found no {name} among {list(keys)!r:.200}. {column.remedy}")
        if found:
            layout[name] = found[0]
    if is_first and (unread := [key for key in keys if key and key not in layout.values()]):
        log.info("%s: not reading the columns %.200s.", place, unread)
    return layout


def as_id(value: Any, place: str) -> str:
    """Ids are strings; a whole number counts as its digits, though pandas may write it as 1.0."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    if type(value) not in (str, int):
        raise UserError(f"{place}: the id is {value!r:.40}. Write it as a string.")
    return str(value)


def as_text(value: Any, name: str, place: str) -> str:
    if value is None or value != value:  # pandas writes NaN for nothing
        return ""
    if type(value) not in (str, int):
        raise UserError(f"{place}: the {name} is {value!r:.40}. Write it as one string.")
    return str(value)


def as_words(value: Any, name: str, place: str) -> str:
    """More lenient: a list is joined by commas, and a number or truth value is written out."""
    if isinstance(value, list):
        return ", ".join(filter(None, (as_words(part, name, place) for part in value)))
    if isinstance(value, float | bool) and value == value:
        return str(value)
    return checked_text(name, as_text(value, name, place), place)


def parsed(cell: Any) -> Any:
    """The list or object in a CSV's cell, as JSON, Python or NumPy writes it; or else the cell."""
    if not isinstance(cell, str) or not cell.lstrip().startswith(("[", "{")):
        return cell
    with suppress(*NOT_A_LITERAL):
        return json.loads(cell)
    with suppress(*NOT_A_LITERAL):
        found = ast.literal_eval(ARRAY.sub(r"\1", cell.strip()))
        if isinstance(found, list) and list(map(type, found)) == [str]:
            # NumPy writes ['a' 'b'], which Python takes for ['ab'].
            return [ast.literal_eval(match[0]) for match in STRING.finditer(cell)]
        return found
    return cell


def as_list(cell: Any) -> list[Any] | None:
    return found if isinstance(found := parsed(cell), list) else None


def as_answers(cell: Any) -> list[str]:
    """The texts of one answer, a list, SQuAD's list of objects, or the hub's object of lists."""
    found = parsed(cell)
    if isinstance(found, dict) and "text" in found:
        return as_answers(found["text"])
    # A text such as "[1, 2]" is one answer.
    if isinstance(found, list) and (found is cell or all(type(a) in (str, dict) for a in found)):
        return [text for answer in found for text in as_answers(answer)]
    is_nothing = cell is None or cell != cell or isinstance(cell, dict)  # pandas writes NaN
    return [] if is_nothing or not str(cell).strip() else [str(cell)]


def filled(value: Any, name: str, place: str) -> str:
    """One piece of text, which may not be empty."""
    if isinstance(value, list):
        raise UserError(f"{place}: the {name} is {value!r:.40}. Write it as one string.")
    if not (text := as_words(value, name, place)):
        raise UserError(f"{place}: the {name} is empty. Fill it in, or remove this entry.")
    return text


def read_records(
    path: Path, columns: Mapping[str, Column], headless: Headless | None = None
) -> Records:
    """`columns` help to find the header of a CSV or TSV file."""
    suffix = suffix_of(path)
    if suffix in DELIMITED or (suffix not in SUFFIXES and not begins_as_json(path)):
        wanted = " ".join(column.remedy for column in columns.values() if column.needed)
        return read_delimited(path, partial(_known, columns), wanted, headless or {})
    if beginning(path).startswith("{'"):
        return _read_literals(path)
    if suffix in JSON_LINES:
        return read_jsonl(path, json.JSONDecoder(object_pairs_hook=_without_repeats))
    if suffix == ".parquet":
        return _read_parquet(path)
    return json_records(read_whole_json(path), path, columns)


def _known(columns: Mapping[str, Column], names: Iterable[Any]) -> int:
    """How many of `columns` these names head, or 0 if they lack one that is needed."""
    names = [name for name in names if len(name) < 200]
    if any(column.needed and not column.find(names) for column in columns.values()):
        return 0
    return sum(bool(column.find(names)) for column in columns.values())


def begins_as_json(path: Path) -> bool:
    return beginning(path).startswith(("{", "["))


def has_tabbed_header(path: Path, column: Column) -> bool:
    """Excel's text is a table that is named .txt. It pads any rows above the header with tabs."""
    lines = takewhile(lambda line: "\t" in line, beginning(path).splitlines()[:HEADER_LINES])
    rows = (line.split("\t") for line in lines)
    return any(column.find(row) and max(map(len, row)) < 40 for row in rows)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Python's reader would keep the last of two equal keys, and so could lose a document."""
    if len(found := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} is used twice in one object")
    return found


def read_whole_json(path: Path) -> Any:
    """A JSON file; or a list of objects, if it proves to have one a line."""
    text = read_text(path)
    if re.match(r"\s*\{.*\}[ \t]*\n\s*\{", text):  # as `Dataset.to_json` writes
        text = "[" + re.sub(r"(?<=\})[ \t]*(?=\n\s*\S)", ",", text) + "]"
    return parse_json(text, path, decoder=json.JSONDecoder(object_pairs_hook=_without_repeats))


def json_records(content: Any, path: Path, columns: Mapping[str, Column]) -> Records:
    """The records of a JSON file.

    It holds one record; a list of them, alone or as the one list in an object; an object of them
    by id; or an object of columns, as pandas writes by default.
    """
    if isinstance(content, dict):
        lists = [value for value in content.values() if isinstance(value, list)]
        plain = [key for key, value in content.items() if not isinstance(value, dict | list)]
        if _known(columns, plain):
            content = [content]
        elif len(lists) == 1 and all(isinstance(record, dict) for record in lists[0]):
            content = lists[0]
        elif not lists:
            is_by_column = not plain and _known(columns, content)
            for id_, value in (_by_row(content) if is_by_column else content).items():
                fields = value if isinstance(value, dict) else {"text": value}
                if "id" in columns and not (is_by_column and columns["id"].find(fields)):
                    fields = {key: fields[key] for key in fields if _plain(key) != "id"}
                    fields["id"] = id_
                yield f"{path}, key {id_!r}", fields
            return
    if not isinstance(content, list):
        raise UserError(
            f"{path}: found no one list of records. Give a list of objects; see docs/data.md."
        )
    for number, record in enumerate(content, start=1):
        yield f"{path}, record {number}", record


def _by_row(table: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    labels = next(iter(table.values()))
    return {label: {name: table[name].get(label) for name in table} for label in labels}


def _read_literals(path: Path) -> Records:
    """Amazon's metadata of 2014 is named .json, but has a Python dictionary on each line."""
    for place, line in read_lines(path):
        try:
            yield place, ast.literal_eval(line.strip())
        except NOT_A_LITERAL as error:
            raise UserError(
                f"{place}: not valid JSON. Put one whole object on each line."
            ) from error


def _read_parquet(path: Path) -> Records:
    import pyarrow
    import pyarrow.parquet

    try:
        batches = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(read_bytes(path))).iter_batches()
        rows = (row for batch in batches for row in batch.to_pylist())
        for number, row in enumerate(rows, start=1):
            yield f"{path}, row {number}", row
    except (pyarrow.ArrowInvalid, NotImplementedError, OSError) as error:
        raise UserError(
            f"{path} is not a whole Parquet file ({error}). Export it again."
        ) from error

"""Read records from a file of any format, and their cells as ids, texts and lists."""

import ast
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from speakgr.data.readers.columns import Columns, Records, count_known, plain
from speakgr.data.readers.corpus import checked_text
from speakgr.data.readers.delimited import Headless, read_delimited
from speakgr.data.readers.places import beginning
from speakgr.data.reading import read_bytes, read_data_text, read_jsonl, read_lines, suffix_of
from speakgr.errors import UserError
from speakgr.utils.files import parse_json

DELIMITED = (".csv", ".tsv", ".inter", ".item")  # the last two are RecBole's
JSON_LINES = (".jsonl", ".ndjson")
SUFFIXES = (*DELIMITED, *JSON_LINES, ".json", ".parquet")
NOT_A_LITERAL = (ValueError, SyntaxError, TypeError, RecursionError, MemoryError)
STRING = re.compile(r"""(['"])(?:\\.|(?!\1).)*\1""")
ARRAY = re.compile(r"\barray\((\[.*?\])(?:,\s*dtype=[^)]*)?\)", re.DOTALL)


def numbered(name: str, records: Iterable[Any]) -> Records:
    """Yield (place, record) for each record, where the places are `name 1`, `name 2` and so on."""
    for number, record in enumerate(records, start=1):
        yield f"{name} {number}", record


def peek(records: Records) -> tuple[dict[Any, Any], Records]:
    """Return the first record, and an iterator that still yields all the records."""
    for place, first in records:
        return first if isinstance(first, dict) else {}, chain([(place, first)], records)
    return {}, records


def as_id(value: Any, place: str) -> str:
    """Return a cell as an id. A whole number gives its digits, even if pandas wrote it as 1.0."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        value = int(value)
    if type(value) not in (str, int):
        raise UserError(f"{place}: the id is {value!r:.40}. Write it as a string.")
    return str(value)


def as_text(value: Any, name: str, place: str) -> str:
    """Return a string or whole number as text, and an empty cell as an empty string."""
    if value is None or value != value:  # pandas writes NaN for nothing
        return ""
    if type(value) not in (str, int):
        raise UserError(f"{place}: the {name} is {value!r:.40}. Write it as one string.")
    return str(value)


def as_words(value: Any, name: str, place: str) -> str:
    """Return a cell as text, more leniently than `as_text`.

    A list is joined by commas, and a number or truth value is written out.
    """
    if isinstance(value, list):
        return ", ".join(filter(None, (as_words(part, name, place) for part in value)))
    if isinstance(value, float | bool) and value == value:  # NaN is an empty cell
        return str(value)
    return checked_text(name, as_text(value, name, place), place)


def parsed(cell: Any) -> Any:
    """Return the list or object that JSON, Python or NumPy wrote in a cell, or else the cell."""
    if not isinstance(cell, str) or not cell.lstrip().startswith(("[", "{")):
        return cell
    with suppress(*NOT_A_LITERAL):
        return json.loads(cell)
    with suppress(*NOT_A_LITERAL):
        found = ast.literal_eval(ARRAY.sub(r"\1", cell.strip()))
        if isinstance(found, list) and len(found) == 1 and isinstance(found[0], str):
            # NumPy writes ['a' 'b'], which Python takes for ['ab'].
            return [ast.literal_eval(match[0]) for match in STRING.finditer(cell)]
        return found
    return cell


def as_several(cell: Any) -> list[Any]:
    """Return a cell as a list. A cell that holds no list is its one entry, unless it is empty."""
    if isinstance(found := parsed(cell), list):
        return found
    return [] if cell in (None, "") else [cell]


def as_answers(cell: Any) -> list[str]:
    """Return the texts of the answers in a cell.

    It may hold one answer, a list of them, SQuAD's list of objects, or the hub's object of lists.
    """
    found = parsed(cell)
    if isinstance(found, dict) and "text" in found:
        return as_answers(found["text"])
    # A text such as "[1, 2]" is one answer.
    if isinstance(found, list) and (found is cell or all(type(a) in (str, dict) for a in found)):
        return [text for answer in found for text in as_answers(answer)]
    is_nothing = cell is None or cell != cell or isinstance(cell, dict)  # pandas writes NaN
    return [] if is_nothing or not str(cell).strip() else [str(cell)]


def filled(value: Any, name: str, place: str) -> str:
    """Return a cell as one text, refusing a list or an empty cell."""
    if isinstance(value, list):
        raise UserError(f"{place}: the {name} is {value!r:.40}. Write it as one string.")
    if not (text := as_words(value, name, place)):
        raise UserError(f"{place}: the {name} is empty. Fill it in, or remove this entry.")
    return text


def read_records(
    path: Path, encoding: str | None, columns: Columns, headless: Headless | None = None
) -> Records:
    """Return a table's records. `columns` help to find the header of a CSV or TSV file."""
    suffix = suffix_of(path)
    if suffix in DELIMITED or (suffix not in SUFFIXES and not begins_as_json(path)):
        return read_delimited(path, encoding, columns, headless or {})
    if beginning(path).startswith("{'"):
        return _read_literals(path, encoding)
    if suffix in JSON_LINES:
        return read_jsonl(path, encoding)
    if suffix == ".parquet":
        return _read_parquet(path)
    return json_records(read_whole_json(path, encoding), path, columns)


def begins_as_json(path: Path) -> bool:
    """Return whether a file begins as a JSON object or list does."""
    return beginning(path).startswith(("{", "["))


def read_whole_json(path: Path, encoding: str | None) -> Any:
    """Return the value in a JSON file, or a list of objects if it proves to have one a line."""
    text = read_data_text(path, encoding)
    if re.match(r"\s*\{.*\}[ \t]*\n\s*\{", text):  # as `Dataset.to_json` writes
        text = "[" + re.sub(r"(?<=\})[ \t]*(?=\n\s*\S)", ",", text) + "]"
    return parse_json(text, path)


def json_records(content: Any, path: Path, columns: Columns) -> Records:
    """Yield (place, record) for each record in the content of a JSON file.

    It holds one record; a list of them, alone or as the one list in an object; an object of them
    by id; or an object of columns, as pandas writes by default.
    """
    if isinstance(content, dict):
        lists = [value for value in content.values() if isinstance(value, list)]
        simple = [key for key, value in content.items() if not isinstance(value, dict | list)]
        if count_known(columns, simple):
            content = [content]
        elif len(lists) == 1 and all(isinstance(record, dict) for record in lists[0]):
            content = lists[0]
        elif not lists:
            is_by_column = not simple and count_known(columns, content) > 0
            if is_by_column:
                labels = next(iter(content.values()))
                content = {at: {name: content[name].get(at) for name in content} for at in labels}
            for id_, value in content.items():
                fields = value if isinstance(value, dict) else {"text": value}
                if "id" in columns and not (is_by_column and columns["id"].find(fields)):
                    fields = {key: fields[key] for key in fields if plain(key) != "id"}
                    fields["id"] = id_
                yield f"{path}, key {id_!r}", fields
            return
    if not isinstance(content, list):
        raise UserError(
            f"{path}: found no one list of records. Give a list of objects; see docs/data.md."
        )
    yield from numbered(f"{path}, record", content)


def _read_literals(path: Path, encoding: str | None) -> Records:
    """Yield the Python dictionary on each line, as Amazon's .json metadata of 2014 has them."""
    for place, line in read_lines(path, encoding):
        try:
            yield place, ast.literal_eval(line.strip())
        except NOT_A_LITERAL as error:
            raise UserError(
                f"{place}: not valid JSON. Put one whole object on each line."
            ) from error


def _read_parquet(path: Path) -> Records:
    """Yield (place, row) for each row of a Parquet file."""
    from pyarrow import ArrowInvalid, BufferReader
    from pyarrow.parquet import ParquetFile

    try:
        batches = ParquetFile(BufferReader(read_bytes(path))).iter_batches()
        rows = (row for batch in batches for row in batch.to_pylist())
        yield from numbered(f"{path}, row", rows)
    except (ArrowInvalid, NotImplementedError, OSError) as error:
        raise UserError(
            f"{path} is not a whole Parquet file ({error}). Export it again."
        ) from error

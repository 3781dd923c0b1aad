"""Read CSV and TSV files as spreadsheets and people write them."""

import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice, product, zip_longest
from pathlib import Path

from speakgr.data.readers.columns import Column, Columns, Records, count_known
from speakgr.data.readers.places import beginning
from speakgr.data.reading import read_data_text, suffix_of
from speakgr.errors import UserError

DELIMITERS = ",;\t|"
HEADER_LINES = 20  # the header is looked for among this many
HEADER_WIDTH = 4000  # and below the first line, in this many characters of each
LONGEST_NAME = 40  # characters in a column's name, in a .txt file
LONGEST_TITLE = 200  # a longer line above the header of a .txt file is a paragraph
QUOTED = re.compile(r' *"([^"]*+(?:""[^"]*+)*+)("?)')
QUOTED_TSV_CELL = re.compile(r'(?<![^\t\n])"[^"]*+(?:""[^"]*+)*+"(?![^\t\n])')
# Tables that are published with no header: their columns, and a pattern for a tab-joined row.
Headless = Mapping[str, str]
log = logging.getLogger(__name__)


class NoHeaderError(UserError):
    """The file has no line that names the columns which are needed."""


def read_delimited(
    path: Path, encoding: str | None, columns: Columns, headless: Headless
) -> Records:
    """Yield each row by the names in its header, which `columns` help to find."""
    text = read_data_text(path, encoding).removesuffix("\n") + "\n"
    delimiters = DELIMITERS if suffix_of(path) == ".csv" else "\t,;|"
    for delimiter, (names, pattern) in product(delimiters, headless.items()):
        if _begins_with_data(_rows(text, delimiter, path), pattern, columns):
            header = names.split()
            log.info("%s has no header, and is read as %s.", path, ", ".join(header))
            rows = _rows(text, delimiter, path)
            break
    else:
        skipped, delimiter = _find_header(text, delimiters, columns, path)
        rows = _rows(text.split("\n", skipped)[-1], delimiter, path, skipped + 1)
        place, header = next(rows)
        if repeated := [name for name in header if name and header.count(name) > 1]:
            raise UserError(f"{place}: {repeated[0]!r} heads two columns. Rename one.")
    width = max(column for column, name in enumerate(header, start=1) if name)
    for place, cells in rows:
        if any(cells[width:]):
            raise UserError(
                f"{place}: this row has more cells than the header's {width}. Put quotes around "
                f"a text that holds {delimiter!r}, or name the other columns."
            )
        if cells == header:
            raise UserError(f"{place}: the header stands here again. Remove this line.")
        if any(cells):
            yield place, dict(zip_longest(header[:width], cells[:width], fillvalue=""))


def has_tabbed_header(path: Path, encoding: str | None, column: Column) -> bool:
    """Return whether a text file is a tab-separated table whose header names `column`.

    A title may stand above the header. Prose can hold a table too, so a file with such lines
    counts only if they are short, and at least half of its lines have tabs.
    """
    if "\t" not in beginning(path):
        return False
    start = read_data_text(path, encoding)[: HEADER_LINES * HEADER_WIDTH]
    lines = start.split("\n")[:HEADER_LINES]
    header = next((number for number, line in enumerate(lines) if _is_header(line, column)), None)
    if header is None:
        return False
    titles = [line for line in lines[:header] if line.strip() and "\t" not in line]
    if not titles:
        return True
    # A quoted cell may run over several lines, which count as one.
    rows = list(filter(str.strip, QUOTED_TSV_CELL.sub("cell", start).split("\n")))
    rows_with_tabs = sum("\t" in row for row in rows)
    return max(map(len, titles)) <= LONGEST_TITLE and rows_with_tabs >= len(rows) / 2


def _is_header(line: str, column: Column) -> bool:
    """Return whether a line is tab-separated short names, one of which names `column`."""
    names = line.split("\t")
    return len(names) > 1 and bool(column.find(names)) and max(map(len, names)) < LONGEST_NAME


def _begins_with_data(rows: Records, pattern: str, columns: Columns) -> bool:
    """Return whether a table has no header, and begins with a row that fits `pattern`.

    The rows after it must be as wide, and none of them may be a header.
    """

    def fits(row: list[str]) -> bool:
        return bool(re.fullmatch(pattern, "\t".join(row).rstrip()))

    with suppress(UserError):  # the quotes need not suit a delimiter that is not the file's
        top = (row for _, row in islice(rows, HEADER_LINES) if any(row))
        first: list[str] = next(top, [])
        if fits(first) and not count_known(columns, first):
            return all(
                len(row) == len(first) and (fits(row) or not count_known(columns, row))
                for row in top
            )
    return False


def _find_header(text: str, delimiters: str, columns: Columns, path: Path) -> tuple[int, str]:
    """Return the number, from 0, and the delimiter of the first line that names most `columns`."""
    first, *others = text.split("\n", HEADER_LINES)[:HEADER_LINES]
    lines = [first, *(line[:HEADER_WIDTH] for line in others)]
    scores = {
        (number, mark): count_known(columns, line.split(mark))
        for (number, line), mark in product(enumerate(lines), delimiters)
    }
    if not any(scores.values()):
        first = next(filter(str.strip, lines), "").rstrip()
        wanted = " ".join(column.remedy for column in columns.values() if column.needed)
        raise NoHeaderError(f"{path}, line 1: found no header in or after {first[:80]!r}. {wanted}")
    skipped, delimiter = max(scores, key=scores.__getitem__)
    if "".join(lines[:skipped]).strip(DELIMITERS + " "):
        log.warning(
            "%s: the header is line %d; what stands above it is not read.", path, skipped + 1
        )
    return skipped, delimiter


def _rows(text: str, delimiter: str, path: Path, line: int = 1) -> Records:
    """Yield (place, cells) for each row, without the spaces around the cells.

    Python's reader is several times slower on long cells, and has no rule for a lone quote.
    """
    has_tabs = bool(re.match(r"( *\n)*+.*\t", text))  # in the first row
    start = 0
    while start < len(text):
        place = f"{path}, line {line}"
        position = start
        end = text.index("\n", start)
        cells = []
        while text.find('"', position, end) >= 0:
            cell = QUOTED.match(text, position)
            if cell and _is_quoted(cell, delimiter, place, has_tabs=has_tabs):
                cells.append(cell[1].replace('""', '"'))
                position = cell.end() + 1
                end = text.index("\n", cell.end())
            else:
                cells.append(text[position:end].partition(delimiter)[0])
                position += len(cells[-1]) + 1
        if position <= end:
            cells += text[position:end].split(delimiter)
        yield place, list(map(str.strip, cells))
        line += text.count("\n", start, end + 1)
        start = end + 1


def _is_quoted(cell: re.Match[str], delimiter: str, place: str, *, has_tabs: bool) -> bool:
    """Return whether a cell's opening quote is markup. In a TSV file it is often just text."""
    is_whole = bool(cell[2]) and cell.string[cell.end()] in (delimiter, "\n")
    if delimiter != "\t":
        if not is_whole:
            raise UserError(
                f"{place}: a quote opens a cell and does not end it. Put quotes around the whole "
                "cell, and double those inside it."
            )
        return True
    if not is_whole or cell[0].startswith(" "):
        return False
    later_lines = list(filter(str.strip, cell[1].split("\n")[1:]))
    if later_lines and not has_tabs:
        raise UserError(
            f"{place}: a quote opens here and closes on a later line, which could be one cell or "
            "several rows. Save the file as CSV or JSON Lines."
        )
    are_rows = bool(later_lines) and all(line.find("\t") > 0 for line in later_lines)
    return not are_rows

"""CSV and TSV files as spreadsheets and people write them."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from itertools import islice, product, zip_longest
from pathlib import Path

from speakgr.errors import UserError
from speakgr.utils.files import read_text, suffix_of

DELIMITERS = ",;\t|"
HEADER_LINES = 20  # the header is looked for among this many
HEADER_WIDTH = 4000  # and below the first line, in this many characters of each
QUOTED = re.compile(r' *"([^"]*+(?:""[^"]*+)*+)("?)')
Rows = Iterator[tuple[int, list[str]]]  # each after the line on which it starts
Known = Callable[[list[str]], int]
# Tables that are published with no header: their columns, and a pattern for a tab-joined row.
Headless = Mapping[str, str]
log = logging.getLogger(__name__)


class NoHeaderError(UserError):
    """The file has no line that names the columns which are needed."""


def read_delimited(
    path: Path, known: Known, wanted: str, headless: Headless
) -> Iterator[tuple[str, dict[str, str]]]:
    """Each row by its column names, after its place."""
    text = read_text(path).removesuffix("\n") + "\n"
    delimiters = DELIMITERS if suffix_of(path) == ".csv" else "\t,;|"
    skipped = 0
    if layout := _without_header(text, delimiters, known, headless, path):
        header, delimiter = layout
        log.info("%s has no header, and is read as %s.", path, ", ".join(header))
        rows = _rows(text, delimiter, path)
    else:
        top = text.split("\n", HEADER_LINES)[:HEADER_LINES]
        skipped, delimiter = _find_header(top, delimiters, known, path, wanted)
        rows = _rows(text.split("\n", skipped)[-1], delimiter, path, skipped + 1)
        header = [name.strip() for name in next(rows)[1]]
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise UserError(
            f"{path}, line {skipped + 1}: {repeated[0]!r} heads two columns. Rename one."
        )
    width = max(column for column, name in enumerate(header, start=1) if name)
    for number, raw in rows:
        place = f"{path}, line {number}"
        cells = [cell.strip() for cell in raw]
        if any(cells[width:]):
            raise UserError(
                f"{place}: this row has more cells than the header's {width}. Put quotes around "
                f"a text that holds {delimiter!r}, or name the other columns."
            )
        if cells == header:
            raise UserError(f"{place}: the header stands here again. Remove this line.")
        if any(cells):
            yield place, dict(zip_longest(header[:width], cells[:width], fillvalue=""))


def _find_header(
    lines: list[str], delimiters: str, known: Known, path: Path, wanted: str
) -> tuple[int, str]:
    """The first line, and its delimiter, with the most names that are `known`."""
    lines = [lines[0], *(line[:HEADER_WIDTH] for line in lines[1:])]
    scores = {
        (number, mark): known([name.strip().strip('"') for name in line.split(mark)])
        for (number, line), mark in product(enumerate(lines), delimiters)
    }
    if not any(scores.values()):
        first = next(filter(str.strip, lines), "").rstrip()
        raise NoHeaderError(f"{path}, line 1: found no header in or after {first[:80]!r}. {wanted}")
    skipped, delimiter = max(scores, key=scores.__getitem__)
    if any(line.strip(DELIMITERS + " \n") for line in lines[:skipped]):
        log.warning(
            "%s: the header is line %d; what stands above it is not read.", path, skipped + 1
        )
    return skipped, delimiter


def _without_header(
    text: str, delimiters: str, known: Known, headless: Headless, path: Path
) -> tuple[list[str], str] | None:
    """The columns and the delimiter, if the first row is data and no later one is a header."""
    for delimiter, (names, pattern) in product(delimiters, headless.items()):
        top = islice(_rows(text, delimiter, path), HEADER_LINES)
        rows = ((row, line) for _, row in top if (line := "\t".join(map(str.strip, row)).rstrip()))
        with suppress(UserError):  # the quotes need not suit a delimiter that is not the file's
            first, line = next(rows, ([], ""))
            is_data = re.fullmatch(pattern, line) and not known(first)
            if is_data and all(
                len(row) == len(first) and (not known(row) or re.fullmatch(pattern, line))
                for row, line in rows
            ):
                return names.split(), delimiter
    return None


def _rows(text: str, delimiter: str, path: Path, line: int = 1) -> Rows:
    """Python's reader is several times slower on long cells, and has no rule for a lone quote."""
    has_tabs = bool(re.match(r"( *\n)*+.*\t", text))  # in the first row
    start = 0
    while start < len(text):
        position = start
        end = text.index("\n", start)
        cells = []
        while text.find('"', position, end) >= 0:
            cell = QUOTED.match(text, position)
            if cell and _is_quoted(cell, delimiter, f"{path}, line {line}", has_tabs=has_tabs):
                cells.append(cell[1].replace('""', '"'))
                position = cell.end() + 1
                end = text.index("\n", cell.end())
            else:
                cells.append(text[position:end].partition(delimiter)[0])
                position += len(cells[-1]) + 1
        yield line, cells + (text[position:end].split(delimiter) if position <= end else [])
        line += text.count("\n", start, end + 1)
        start = end + 1


def _is_quoted(cell: re.Match[str], delimiter: str, place: str, *, has_tabs: bool) -> bool:
    """Whether a cell's first quote is markup. Most TSV files do not quote, so it may be text."""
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
    are_rows = later_lines and all(line.find("\t") > 0 for line in later_lines)
    return not are_rows

"""Read data files, which may be compressed, or in an encoding that the user has named."""

import io
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from speakgr.data.locating import unpacked
from speakgr.errors import UserError
from speakgr.utils.files import decode, parse_json

MOST_FILE_BYTES = 8 * 2**30  # a file is held in memory
MOST_PACKING = 100  # ordinary text is packed to a third or a tenth
ALWAYS_ALLOWED_BYTES = 2**26  # a file may unpack to this size, however small it is


def suffix_of(path: Path) -> str:
    """Return the suffix that names the format: `.csv` for a.csv and for A.CSV.gz."""
    return unpacked(path).suffix.lower()


def read_bytes(path: Path, most: int = MOST_FILE_BYTES) -> bytes:
    """Return the file's content, decompressed, if that is no more than `most` bytes."""
    from xopen import xopen

    too_large = UserError(f"{path} holds more than {most:,} bytes. Split it, or give a part of it.")
    content = io.BytesIO()
    try:
        if path.stat().st_size > most:
            raise too_large
        with path.open("rb") as packed, xopen(packed, "rb", threads=0) as file:
            while content.write(file.read(2**20)):
                if content.tell() > most:
                    raise too_large
                if content.tell() > ALWAYS_ALLOWED_BYTES + MOST_PACKING * packed.tell():
                    raise UserError(
                        f"{path} unpacks to over {MOST_PACKING} times its size. If it is meant "
                        "to, decompress it yourself."
                    )
    except UserError:
        raise
    except MemoryError as error:
        raise UserError(f"{path} does not fit in memory. Free some, or give a part.") from error
    except Exception as error:  # each decompressor raises kinds of its own
        if cause := getattr(error, "strerror", None):
            raise UserError(f"{path}: {cause}. Check the path.") from error
        raise UserError(f"{path} cannot be decompressed ({error}). Fetch it again.") from error
    return content.getvalue()


def read_data_text(path: Path, encoding: str | None, most: int = MOST_FILE_BYTES) -> str:
    """Return the text of a data file, which may be compressed.

    `encoding` is the setting `data.encoding`. It applies only to a file that is not UTF-8, since
    one run reads many files, and a user's old spreadsheet seldom shares its encoding with the rest.
    """
    content = read_bytes(path, most)
    if encoding:
        with suppress(UserError):
            return decode(content, path)
    try:
        return decode(content, path, encoding or "UTF-8")
    except UserError as error:
        raise UserError(
            f"{error} A command that takes settings can instead be told the file's encoding, as in "
            "--set data.encoding=cp1252 for Western European Windows; docs/data.md lists others."
        ) from error


def read_lines(path: Path, encoding: str | None = None) -> Iterator[tuple[str, str]]:
    """Yield (place, line) for each line that is not blank. A place reads `path, line N`."""
    for number, line in enumerate(read_data_text(path, encoding).split("\n"), start=1):
        if line.strip():
            yield f"{path}, line {number}", line


def read_jsonl(path: Path, encoding: str | None = None) -> Iterator[tuple[str, Any]]:
    """Yield (place, record) for each record of a JSON Lines file."""
    for place, line in read_lines(path, encoding):
        yield place, parse_json(line.strip(), path, place)

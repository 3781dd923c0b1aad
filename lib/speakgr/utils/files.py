"""Read files with errors that name the line, and write them whole or not at all."""

import hashlib
import io
import json
import logging
import math
import os
import re
import shutil
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from tqdm import tqdm

from speakgr.errors import UserError, intact

if TYPE_CHECKING:
    from torch import Tensor

PARTIAL = ".partial"  # ends the name of a folder in which something is being written
PACKED = (".gz", ".bz2", ".xz", ".zst")
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # the first that can decode a file is taken
MOST_FILE_BYTES = 8 * 2**30  # a file is held in memory
CHECKSUM = "crc32"  # in the header of a file of tensors
MOST_MESS = 0.3  # by charset-normalizer's score: French has 0.15, and garbled German 0.4
GARBLED = re.compile(rb"[\xc2\xc3][\x80-\xbf]|\xe2\x80")  # UTF-8 read as Windows-1252: Ã©, â€™
MOST_PACKING = 100  # ordinary text is packed to a third or a tenth
Checksums = dict[str, str]  # by the name of what each was taken of
JsonObject = dict[str, Any]
log = logging.getLogger(__name__)


def bundled(name: str) -> Path:
    """An entry of the repository's `data/` folder, which a wheel carries inside the package."""
    package = Path(__file__).parents[1]
    installed = package / "bundled"
    return (installed if installed.is_dir() else package.parents[1] / "data") / name


SAMPLE_FOLDER = bundled("sample")


def notebooks_folder() -> Path:
    """The course, which a wheel carries inside the package too."""
    return bundled("").parent / "notebooks"


def checksum(value: object) -> str:
    """SHA-256 of anything that fits in JSON."""
    digest = hashlib.sha256()
    for piece in json.JSONEncoder().iterencode(value):
        digest.update(piece.encode())
    return digest.hexdigest()


def unpacked(path: Path) -> Path:
    """Its name without any suffix of compression."""
    return path.with_suffix("") if path.suffix.lower() in PACKED else path


def suffix_of(path: Path) -> str:
    """`.csv` for a.csv and for A.CSV.gz."""
    return unpacked(path).suffix.lower()


def read_bytes(path: Path, most: int = MOST_FILE_BYTES) -> bytes:
    """The file's content, decompressed, if that is no more than `most` bytes."""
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
                if content.tell() > 2**26 + MOST_PACKING * packed.tell():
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


def reading(path: Path, most: int = MOST_FILE_BYTES) -> TextIO:
    """The file as text. Any bytes pass for Windows-1252, so that must also read as a language."""
    from charset_normalizer import from_bytes

    content = read_bytes(path, most)
    # No threshold, or valid UTF-8 that looks untidy, as JSON can, would be taken for another.
    matches = from_bytes(
        content, threshold=math.inf, cp_isolation=ENCODINGS, preemptive_behaviour=False
    )
    match = min(matches, key=lambda match: ENCODINGS.index(match.encoding), default=None)
    if (
        match is None
        or "\0" in str(match)
        or (match.encoding == "cp1252" and (match.chaos > MOST_MESS or GARBLED.search(content)))
    ):
        raise UserError(
            f"{path} is not text in one of UTF-8, UTF-16 with a byte-order mark, and "
            "Windows-1252, or it holds NULs. Save all of it as UTF-8."
        )
    if match.encoding == "cp1252":
        log.warning(
            "%s is not UTF-8, and is read as Windows-1252. If it is neither, save it as UTF-8.",
            path,
        )
    return io.TextIOWrapper(io.BytesIO(content), match.encoding.replace("utf_8", "utf_8_sig"))


def read_text(path: Path, most: int = MOST_FILE_BYTES) -> str:
    return reading(path, most).read()


def read_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each line that is not blank, after its place, `path, line N`, for use in messages."""
    for number, line in enumerate(reading(path), start=1):
        if line.strip():
            yield f"{path}, line {number}", line.removesuffix("\n")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Python's reader would keep the last of two equal keys, and so could lose a document."""
    if len(found := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} is used twice in one object")
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


def parse_json(text: str, path: Path, place: str = "") -> Any:
    """`text` is all of `path`, or its one line at `place`."""
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        too_deep = isinstance(error, RecursionError)
        cause = "it is nested too deeply" if too_deep else getattr(error, "msg", error)
        remedy = "Put one whole object on each line." if place else "Mend or replace the file."
        place = place or str(path) + (f", line {error.lineno}" if hasattr(error, "lineno") else "")
        raise UserError(f"{place}: not valid JSON ({cause}). {remedy}") from error


def read_json(path: Path, has: str | int | None = None) -> Any:
    """`has` is a key that a file of ours holds unless it is damaged."""
    content = parse_json(read_text(path), path)
    with intact(path):
        if has is not None and content[has] is None:
            raise KeyError(has)
    return content


def read_jsonl(path: Path) -> Iterator[tuple[str, Any]]:
    """Each record, after its place."""
    for place, line in read_lines(path):
        yield place, parse_json(line.strip(), path, place)


def _tensors_checksum(tensors: "dict[str, Tensor]", header: dict[str, str]) -> str:
    import torch

    value = zlib.crc32(json.dumps(header, sort_keys=True).encode())
    for name in sorted(tensors):
        content = tensors[name].detach().cpu().flatten().view(torch.uint8)
        value = zlib.crc32(content.numpy().data, value)
    return str(value)


def read_tensors(
    path: Path, remedy: str = "Restore it from a copy.", *, copies: bool = True
) -> "tuple[dict[str, Tensor], dict[str, str]]":
    """The tensors and the header of a safetensors file, which must fit any checksum that it has.

    Without `copies` they are mapped, so processes share them; but on Windows nothing can replace
    the file while one is alive.
    """
    try:
        with safe_open(path, "pt") as file:
            tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
            header = file.metadata() or {}
    except (SafetensorError, OSError) as error:
        raise UserError(f"{path} is damaged ({error}). {remedy}") from error
    stored = header.pop(CHECKSUM, None)
    if stored and stored != _tensors_checksum(tensors, header):
        raise UserError(f"{path} is damaged (it fails its checksum). {remedy}")
    return {name: one.clone() for name, one in tensors.items()} if copies else tensors, header


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError) as error:
        raise UserError(
            f"Cannot write {path}: {getattr(error, 'strerror', None) or error}. Nothing finished "
            "is lost. Make room or mend the permissions, and give the same command again."
        ) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write a file or a new folder at; it becomes `path` if the block ends."""
    workshop = path.with_name(path.name + PARTIAL)
    shutil.rmtree(workshop, ignore_errors=True)
    try:
        with _writing(path):
            workshop.mkdir(parents=True)
            yield workshop / path.name
            for written in filter(Path.is_file, workshop.rglob("*")):
                with written.open("rb+") as file:
                    os.fsync(file.fileno())  # or a power cut could leave the name without the data
                # safetensors saves for the owner alone. The new folder's mode shows the umask.
                with suppress(OSError):  # some file systems have no modes
                    written.chmod(workshop.stat().st_mode & 0o666)
            (workshop / path.name).replace(path)
    finally:
        shutil.rmtree(workshop, ignore_errors=True)


def fill_in(paths: Sequence[Path], write: Callable[[int], None], name: str) -> None:
    """Call `write(index)`, which must write all or nothing, for each path that does not exist.

    A process passes over what another is writing. Then it waits for those, in case that one dies.
    """
    for waits in (False, True):
        for index, path in enumerate(tqdm(paths, name, disable=waits or len(paths) < 2)):
            if not path.exists():
                with suppress(Timeout), FileLock(f"{path}.lock", blocking=waits):
                    if not path.exists():
                        write(index)


def write_text(path: Path, text: str | Iterable[str]) -> None:
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines([text] if isinstance(text, str) else text)


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def write_jsonl(path: Path, records: Iterable[object]) -> None:
    write_text(path, (json.dumps(record, ensure_ascii=False) + "\n" for record in records))


def append_jsonl(path: Path, record: object) -> None:
    with _writing(path), path.open("a", encoding="utf-8", newline="\n") as file:
        file.write(json.dumps(record, ensure_ascii=False) + "\n")


def write_tensors(
    path: Path, tensors: "dict[str, Tensor]", header: dict[str, str] | None = None
) -> None:
    from safetensors.torch import save_file

    header = header or {}
    with replacing(path) as draft:
        save_file(tensors, draft, header | {CHECKSUM: _tensors_checksum(tensors, header)})


def locate(name: str) -> Path | None:
    """`name` as a path, or else under the folder that SPEAKGR_DATA names."""
    for root in ("", os.environ.get("SPEAKGR_DATA", "")):
        if (path := Path(root).expanduser() / Path(name).expanduser()).exists():
            return path
    return None

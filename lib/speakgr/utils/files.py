"""Read files with errors that name the line, and write them whole or not at all."""

import codecs
import json
import os
import shutil
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors import SafetensorError, safe_open

from speakgr.errors import UserError, intact

if TYPE_CHECKING:
    from torch import Tensor

PARTIAL = ".partial"  # ends the name of a folder in which something is being written
BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "UTF-8-sig",
    codecs.BOM_UTF32_LE: "UTF-32",  # before UTF-16's mark, with which it begins
    codecs.BOM_UTF32_BE: "UTF-32",
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
}
SHOWN_CHARACTERS = 40  # on each side of a byte that cannot be decoded
CHECKSUM = "crc32"  # in the header of a file of tensors
JsonObject = dict[str, Any]


def bundled(name: str) -> Path:
    """Return an entry of the repository's `data/` folder, which a wheel carries in the package."""
    package = Path(__file__).parents[1]
    installed = package / "bundled"
    return (installed if installed.is_dir() else package.parents[1] / "data") / name


SAMPLE_FOLDER = bundled("sample")


def decode(content: bytes, path: Path, encoding: str = "UTF-8") -> str:
    """Return the text of a file's bytes, with Unix line ends.

    A byte order mark takes precedence over `encoding`. No text holds a NUL, so one is refused.
    """
    declared = (name for mark, name in BYTE_ORDER_MARKS.items() if content.startswith(mark))
    encoding = next(declared, encoding)
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(encoding)
        text = error.object.decode(encoding, errors="replace")
        raise _not_text(path, encoding, before, text[len(before) :]) from error
    if (position := text.find("\0")) >= 0:
        raise _not_text(path, encoding, text[:position], text[position:])
    return _with_unix_line_ends(text)


def _with_unix_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _not_text(path: Path, encoding: str, before: str, after: str) -> UserError:
    """Return an error that shows the line in which `before` ends and `after` begins."""
    lines = _with_unix_line_ends(before).split("\n")
    shown = lines[-1][-SHOWN_CHARACTERS:] + after[:SHOWN_CHARACTERS].splitlines()[0]
    return UserError(
        f"{path}, line {len(lines)}: {shown!r} is not text in {encoding.removesuffix('-sig')}. "
        "If the file is damaged, repair that line. Otherwise save it as UTF-8."
    )


def read_text(path: Path) -> str:
    """Return the text of a file that `data.encoding` does not apply to, such as one of ours."""
    try:
        return decode(path.read_bytes(), path)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}. Check the path.") from error


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Return the pairs as a dict, refusing a repeated key, of which Python would keep the last."""
    found = dict(pairs)
    if len(found) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} is used twice in one object")
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)


def parse_json(text: str, path: Path, place: str = "") -> Any:
    """Return the value of `text`, which is all of `path`, or its one line at `place`."""
    try:
        return _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        too_deep = isinstance(error, RecursionError)
        cause = "it is nested too deeply" if too_deep else getattr(error, "msg", error)
        remedy = "Put one whole object on each line." if place else "Fix or replace the file."
        if not place:
            place = f"{path}, line {error.lineno}" if hasattr(error, "lineno") else str(path)
        raise UserError(f"{place}: not valid JSON ({cause}). {remedy}") from error


def read_json(path: Path, has: str | int | None = None) -> Any:
    """Return the value in a JSON file of ours, which holds the key `has` unless it is damaged."""
    content = parse_json(read_text(path), path)
    with intact(path):
        if has is not None and content[has] is None:
            raise KeyError(has)
    return content


def _tensors_checksum(tensors: "dict[str, Tensor]", header: dict[str, str]) -> str:
    """Return the CRC-32 of a header and of the tensors' bytes."""
    import torch

    value = zlib.crc32(json.dumps(header, sort_keys=True).encode())
    for name in sorted(tensors):
        content = tensors[name].detach().cpu().flatten().view(torch.uint8)
        value = zlib.crc32(content.numpy().data, value)
    return str(value)


def read_tensors(
    path: Path, remedy: str = "Restore it from a copy.", *, copies: bool = True
) -> "tuple[dict[str, Tensor], dict[str, str]]":
    """Return the tensors and the header of a safetensors file, after checking any checksum in it.

    With `copies=False` they are memory-mapped, so that processes share them. On Windows, nothing
    can then replace the file while one of them is alive.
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
    if copies:
        tensors = {name: tensor.clone() for name, tensor in tensors.items()}
    return tensors, header


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write `path` into a `UserError`."""
    try:
        yield
    except (OSError, SafetensorError) as error:
        raise UserError(
            f"Cannot write {path}: {getattr(error, 'strerror', None) or error}. Nothing finished "
            "is lost. Make room or fix the permissions, and give the same command again."
        ) from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or a new folder, and move it to `path` on success."""
    staging = path.with_name(path.name + PARTIAL)
    shutil.rmtree(staging, ignore_errors=True)
    try:
        with writing(path):
            staging.mkdir(parents=True)
            yield staging / path.name
            for written in filter(Path.is_file, staging.rglob("*")):
                with written.open("rb+") as file:
                    os.fsync(file.fileno())  # or a power cut could leave the name without the data
                # safetensors saves for the owner alone. The new folder's mode shows the umask.
                with suppress(OSError):  # some file systems have no modes
                    written.chmod(staging.stat().st_mode & 0o666)
            (staging / path.name).replace(path)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def write_text(path: Path, text: str | Iterable[str]) -> None:
    """Write a text, or its pieces, atomically as UTF-8."""
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines([text] if isinstance(text, str) else text)


def write_json(path: Path, value: object) -> None:
    """Write a value atomically as indented JSON."""
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def write_tensors(
    path: Path, tensors: "dict[str, Tensor]", header: dict[str, str] | None = None
) -> None:
    """Write a safetensors file atomically, with a checksum in its header."""
    from safetensors.torch import save_file

    header = header or {}
    with replacing(path) as draft:
        save_file(tensors, draft, header | {CHECKSUM: _tensors_checksum(tensors, header)})

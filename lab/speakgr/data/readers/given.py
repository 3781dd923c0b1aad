"""Read the embeddings or SIDs that a user brings, with a row for each document."""

import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import ascii_lowercase
from typing import Any

import numpy as np

from speakgr.data.readers.columns import Column, select
from speakgr.data.readers.corpus import respelt
from speakgr.data.readers.documents import TEXT_SUFFIXES
from speakgr.data.readers.places import beginning, find_file
from speakgr.data.readers.records import DELIMITED, as_id, parsed, read_records, read_whole_json
from speakgr.data.readers.steps import STEP_COLUMNS, read_steps
from speakgr.data.reading import read_bytes, suffix_of
from speakgr.errors import UserError

MOST_CODES = 65_536
MOST_PLAIN_CODES = 8192  # more than a published codebook has, and fewer than a vocabulary
EMBEDDING_COLUMNS = {
    "id": Column("id", "doc_id", "document_id", "item_id", needed=True),
    "embedding": Column("embedding", "vector", needed=True),
}


def read_embeddings(name: str, documents: Sequence[str], encoding: str | None = None) -> np.ndarray:
    """Return the embeddings, of shape (documents, dimensions).

    They come from a .npy file in the corpus's order, or from a table of id and embedding.
    """
    path = find_file(name, "sids.embeddings")
    try:
        if suffix_of(path) == ".npy":
            _check_row_order(path, documents)
            table = np.load(io.BytesIO(read_bytes(path)), allow_pickle=False).astype(np.float32)
        else:
            table = np.array(_in_order(_vectors(path, encoding), documents, path), dtype=np.float32)
    except (ValueError, TypeError, EOFError, AttributeError) as error:
        raise UserError(f"{path}: {error}. Give equally many numbers for each document.") from error
    if table.ndim != 2 or len(table) != len(documents) or not table.size:
        raise UserError(
            f"{path} has the shape {table.shape}, and the corpus {len(documents)} documents. "
            "Give one row for each."
        )
    bad = np.flatnonzero(~np.isfinite(table).all(1))
    if len(bad):
        raise UserError(f"{path}: the row of {documents[bad[0]]!r} is not finite. Embed it again.")
    return table


def _check_row_order(path: Path, ids: Sequence[str]) -> None:
    """Refuse rows without ids if the documents have more than one natural order."""
    remedy = "Give a table of id and embedding."
    if len(ids) > 1 and all(id_.lower().endswith(TEXT_SUFFIXES) for id_ in ids):
        raise UserError(f"{path}: files have no one order, so its rows could be anyone's. {remedy}")
    numbers = [int(match[1]) for id_ in ids if (match := re.fullmatch(r"\D*(\d+)", id_))]
    first = 0 if 0 in numbers else 1
    are_consecutive = sorted(numbers) == list(range(first, first + len(ids)))
    if are_consecutive and numbers != sorted(numbers):
        raise UserError(
            f"{path}: its rows could be in the order in which the ids are listed "
            f"({', '.join(ids[:4])}, …), or in that of their numbers. {remedy}"
        )


def _vectors(path: Path, encoding: str | None) -> dict[str, Any]:
    """Return each id's embedding from a table, unchecked."""
    vectors = {}
    for place, row in select(read_records(path, encoding, EMBEDDING_COLUMNS), EMBEDDING_COLUMNS):
        if (id_ := as_id(row["id"], place)) in vectors:
            raise UserError(f"{place}: the id {id_!r} is used twice. Keep one.")
        vectors[id_] = parsed(row["embedding"])
    return vectors


def read_sids(name: str, documents: Sequence[str], encoding: str | None = None) -> np.ndarray:
    """Return the SIDs, of shape (documents, levels).

    They come from JSON such as {"id": ["<a_3>", "<b_0>"]} or {"id": [3, 0]}. Shorter SIDs are
    padded with a code that none has, so those that differ still do.
    """
    path = find_file(name, "sids.file")
    index = read_index(path, encoding)
    sids = [
        _codes(sid, f"{path}: {document!r} has the SID {sid!r:.60}", len(index))
        for document, sid in zip(documents, _in_order(index, documents, path), strict=True)
    ]
    levels = max(len(sid) for sid in sids)
    padding = max(max(sid) for sid in sids) + 1
    return np.array([sid + [padding] * (levels - len(sid)) for sid in sids])


def read_index(path: Path, encoding: str | None) -> dict[str, Any]:
    """Return each id's SID, unchecked: from JSON, or from MiniOneRec's table of steps."""
    if suffix_of(path) in (*DELIMITED, ".parquet") or "history_item_id" in beginning(path):
        return read_steps(read_records(path, encoding, STEP_COLUMNS)).sids
    content = read_whole_json(path, encoding)
    if not isinstance(content, dict):
        raise UserError(f'{path}: expected an object such as {{"id": ["<a_3>", "<b_0>"]}}.')
    return content


def _codes(sid: Any, described: str, documents: int) -> list[int]:
    """Return one SID's codes as numbers, or raise a `UserError` that begins with `described`."""
    if isinstance(sid, str):
        sid = re.findall(r"<[^<>]*>", sid)
    parts = list(map(str, sid)) if isinstance(sid, list) else []
    # A SID of one level is a document's number, so it may be as large as the corpus.
    most = max(MOST_PLAIN_CODES, documents + 1) if len(parts) == 1 else MOST_PLAIN_CODES
    if any(part.isdecimal() and int(part) >= most for part in parts):
        raise UserError(
            f"{described}, which looks like token ids. Each code of each level becomes a new "
            "token, so text cannot serve as a SID. Unset sids.file; or, if these are codes, "
            'write them as ["<a_9000>", "<b_0>"].'
        )
    found = [
        re.fullmatch(rf"<{level}_(\d+)>|(\d+)", part)
        for level, part in zip(ascii_lowercase, parts, strict=False)
    ]
    codes = [int(match[1] or match[2]) for match in found if match]
    if not codes or len(codes) < len(parts) or max(codes) >= MOST_CODES:
        raise UserError(
            f"{described}. Give 1 to 26 codes below {MOST_CODES:,}, "
            'as ["<a_3>", "<b_0>"] or [3, 0].'
        )
    return codes


def _in_order(rows: Mapping[str, Any], documents: Sequence[str], path: Path) -> list[Any]:
    """Return the row of each of `documents`, refusing a file that lacks any."""
    keys = respelt(documents, rows).values()
    if missing := [key for key in keys if key not in rows]:
        raise UserError(
            f"{path} lacks {len(missing)} document(s), such as {missing[0]!r}. Add them."
        )
    return [rows[key] for key in keys]

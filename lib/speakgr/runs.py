"""The run folder: the names of its files, its lock, and its export."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from speakgr.errors import UserError
from speakgr.files import read_json

FORMAT_VERSION = 1
MANIFEST_FILE, LOCK_FILE = "manifest.json", ".lock"
SIDS_FILE, EMBEDDINGS_FILE = "sids.json", "embeddings.safetensors"
PSEUDO_QUERIES_FILE = "pseudo_queries.jsonl"
SETTINGS_FILE, MEASURES_FILE = "settings.json", "measures.json"
HISTORY_FILE, CHECKPOINT_FILE = "history.jsonl", "checkpoint.safetensors"
MODEL_FOLDER, EXECUTED_FOLDER, RECORDED_FOLDER = "model", "executed", "recorded"

# All that a run holds except weights and the corpus's own text.
RESULT_FILES = (
    *(MANIFEST_FILE, "results.json", SIDS_FILE, "sid_diagnostics.json", "splits.json"),
    *("test_qrels.trec", "*/ranking.trec", "*/samples.json", f"*/{RECORDED_FOLDER}/*.json"),
    *(f"*/{name}" for name in (SETTINGS_FILE, MEASURES_FILE, HISTORY_FILE)),
)


def make_folder(folder: Path) -> None:
    """Create the folder, unless it holds something other than a run."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot make {folder}: {error.strerror}. Choose another --out.") from error
    own = {LOCK_FILE, EXECUTED_FOLDER, f"{MANIFEST_FILE}.partial"}
    if not (folder / MANIFEST_FILE).exists() and any(p.name not in own for p in folder.iterdir()):
        raise UserError(f"{folder} holds files but is not a run folder. Choose another --out.")


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create the folder, and keep other processes out of it."""
    make_folder(folder)
    try:
        held = FileLock(folder / LOCK_FILE).acquire(timeout=0)
    except Timeout as error:
        raise UserError(f"Another run is using {folder}. Wait, or choose another --out.") from error
    with held:
        yield


def read_manifest(folder: Path) -> dict[str, Any]:
    manifest = read_json(folder / MANIFEST_FILE)
    found = manifest.get("format_version") if isinstance(manifest, dict) else None
    if found != FORMAT_VERSION:
        raise UserError(
            f"{folder / MANIFEST_FILE} has format version {found}, and this speakgr reads "
            f"{FORMAT_VERSION}. Upgrade speakgr, or choose another --out."
        )
    return manifest


def disk_needed(model_bytes: int, methods: int) -> int:
    """A checkpoint is three models in size, and two exist while one replaces the other."""
    return model_bytes * (6 + methods)


def check_disk(folder: Path, model_bytes: int, methods: int) -> None:
    kept = sum(path.stat().st_size for path in folder.glob(f"*/{CHECKPOINT_FILE}"))
    needed, free = disk_needed(model_bytes, methods) - kept, shutil.disk_usage(folder).free
    if methods and free < needed:
        raise UserError(
            f"{folder} has {free / 1e9:.1f} GB free, and training needs {needed / 1e9:.1f} GB. "
            "Free some space, or choose another --out."
        )


def export_results(run: str | Path, destination: str | Path) -> None:
    """Copy a run's small result files, leaving out weights and the corpus's text."""
    read_manifest(Path(run))
    for pattern in RESULT_FILES:
        for path in Path(run).glob(pattern):
            target = Path(destination) / path.relative_to(run)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)

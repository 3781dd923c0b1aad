"""The run folder: the names of its files, and `RunFolder`, which opens it without torch."""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from speakgr.config import Config, FlatSettings, flatten, stored_config
from speakgr.data.checksums import checksum
from speakgr.data.reading import read_jsonl
from speakgr.errors import UserError, intact
from speakgr.runs import upgrade
from speakgr.runs.paths import find_inputs, leads_to, without_folders
from speakgr.utils.files import PARTIAL, JsonObject, read_json, write_json
from speakgr.utils.sequences import grouped

# In a run's folder. docs/run-folder.md says what each holds.
MANIFEST_FILE = "manifest.json"
RESULTS_FILE = "results.json"
REPORT_FILE = "report.html"
SPLITS_FILE = "splits.json"
SIDS_FILE = "sids.json"
DIAGNOSTICS_FILE = "sid_diagnostics.json"
EMBEDDINGS_FILE = "embeddings.safetensors"
QUANTISER_FILE = "quantiser.safetensors"
PSEUDO_QUERIES_FILE = "pseudo_queries.jsonl"
REMOVED_FILE = "removed.json"
ADDED_FILE = "added.json"
CORRECTIONS_FILE = "corrections.json"
EXECUTED_FOLDER = "executed"
PIECES_FOLDER = "pieces"
LOCK_FILE = ".lock"
# A table in the run's folder, and the scores behind it in each method's.
ANSWERS_FILE = "answers.json"
BENCHMARKS_FILE = "benchmarks.json"
# In a method's folder.
SETTINGS_FILE = "settings.json"
HISTORY_FILE = "history.jsonl"
CHECKPOINT_FILE = "checkpoint.safetensors"
MEASURES_FILE = "measures.json"
SAMPLES_FILE = "samples.json"
CHANGES_FILE = "changes.jsonl"
RECORDED_FOLDER = "recorded"
MECHANISM_FILE = "recorded/mechanism.json"
ADAPTER_FOLDER = "adapter"
MODEL_FOLDER = "model"
DESCRIPTION_FILE = "retrieval.json"  # in a model's folder

# The recording `asked` is not exported, since an answer may quote the corpus.
EXPORTED_RECORDINGS = ("geometry", "snapshot", "searches", "rollouts", "mechanism", "spectrum")
# With the manifest, all that a run or a method holds except weights and the corpus's own text.
RESULT_FILES = (
    RESULTS_FILE, SIDS_FILE, DIAGNOSTICS_FILE, SPLITS_FILE, ADDED_FILE, CORRECTIONS_FILE,
    ANSWERS_FILE, BENCHMARKS_FILE, SETTINGS_FILE, MEASURES_FILE, HISTORY_FILE, SAMPLES_FILE,
    "test_qrels.trec", "ranking.trec",
    *(f"{RECORDED_FOLDER}/{name}.json" for name in EXPORTED_RECORDINGS),
)  # fmt: skip
METHOD_NAME = re.compile(r"\w[\w@=.+\[\],-]*")  # it names a folder, never a file of code
AGAIN = "Delete it, and give the same command again."
Row = dict[str, Any]


class RunFolder:
    """Reads a run folder of any release, in today's format.

    Everything but `config` is read from disk at each use, so it follows a run that is training.
    """

    def __init__(self, folder: str | Path, device: str | None = None) -> None:
        self.folder = Path(folder)
        self.device = device  # in place of the one that the run was made on

    def read(self, name: str, has: str | int | None = None) -> Any:
        """Return one of the run's JSON files. It counts as damaged if it lacks the key `has`."""
        return read_json(self.folder / name, has)

    def has(self, *path: str) -> bool:
        """Return whether the run's folder holds this file or folder."""
        return self.folder.joinpath(*path).exists()

    @property
    def manifest(self) -> JsonObject:
        """Return the run's manifest. Refuse a folder that has none, or a damaged one."""
        if not self.has(MANIFEST_FILE):
            raise UserError(
                f"{self.folder} is not a run folder: it has no {MANIFEST_FILE}. Check the path."
            )
        with intact(self.folder / MANIFEST_FILE):
            manifest = upgrade.manifest(self.read(MANIFEST_FILE), self.folder)
            inputs = "pairs" if manifest["config"]["task"] == "correction" else "documents"
            if not isinstance(manifest["checksums"][inputs], str):
                raise TypeError("it has no checksums")
            for name in manifest["methods"]:
                if not METHOD_NAME.fullmatch(name):
                    raise ValueError(f"{name!r} is no method's name")
        return manifest

    @cached_property
    def config(self) -> Config:
        """Return the run's settings, with paths that are valid from the working folder."""
        given = flatten(self.manifest["config"])
        paths = self.input_paths
        moved = {key: path for key, path in paths.items() if not leads_to(given[key], path)}
        return stored_config(given | moved | {"device": self.device or given["device"]})

    @property
    def input_paths(self) -> dict[str, str]:
        """Return where the files that the run was given now lie, by setting."""
        with intact(self.folder / MANIFEST_FILE):
            return find_inputs(self.folder, self.manifest["paths"])

    @property
    def task(self) -> str:
        """Return the run's task: retrieval, recommendation or correction."""
        return self.manifest["config"]["task"]

    def require_task(self, *tasks: str) -> None:
        """Refuse a run whose task is not among `tasks`."""
        if self.task not in tasks:
            raise UserError(
                f"{self.folder} is a run of {self.task}. Give one of {' or '.join(tasks)}."
            )

    def methods_with(self, *names: str) -> list[str]:
        """List the methods whose folders hold any of `names`, in the order of first request."""
        methods = self.manifest["methods"]
        return [method for method in methods if any(self.has(method, name) for name in names)]

    @property
    def begun(self) -> list[str]:
        """List the methods that have a checkpoint, trained weights or measurements."""
        return self.methods_with(CHECKPOINT_FILE, MODEL_FOLDER, ADAPTER_FOLDER, MEASURES_FILE)

    @property
    def trained(self) -> list[str]:
        """List the methods that have a model to search or recommend with."""
        self.require_task("retrieval", "recommendation")
        return self.methods_with(MODEL_FOLDER)

    @property
    def finished(self) -> list[str]:
        """List the methods that have been measured."""
        return self.methods_with(MEASURES_FILE)

    @property
    def preferred(self) -> list[str]:
        """List the trained methods, with those most likely to have kept their language first.

        A later version, such as `Mine_2`, comes before an earlier one.
        """
        order = {"speakgr": 0, "adaptive": 1, "gated_lora": 2, "weight_decay": 4, "sft": 4}
        names = sorted(self.trained, key=lambda name: (order.get(kind_of(name), 3), "@" in name))
        versions = grouped((re.sub(r"_\d+(?=[+@]|$)", "", name), name) for name in names)
        return [name for oldest_first in versions.values() for name in reversed(oldest_first)]

    def choose_method(self, method: str | None = None) -> str:
        """Return `method` if it has a model, and by default the first of `preferred`."""
        if not (trained := self.trained):
            raise UserError(
                f"{self.folder} holds no trained model. Give `speakgr run` again to finish one."
            )
        if method is None:
            return self.preferred[0]
        if method not in trained:
            raise UserError(
                f"{self.folder} has no trained {method!r}. Choose from {', '.join(trained)}."
            )
        return method

    @property
    def rows(self) -> dict[str, Row]:
        """Return the rows of the run's results by method, with the baselines first.

        A correction's rows are those of `corrections.json`.
        """
        name = CORRECTIONS_FILE if self.task == "correction" else RESULTS_FILE
        with intact(self.folder / name, AGAIN):
            rows = self.read(name)["rows"] if self.has(name) else []
            return {row["method"]: upgrade.row(row, self) for row in rows}

    def measures(self, method: str) -> JsonObject:
        """Return a method's or a baseline's `measures.json`.

        Its `row` holds the metrics, and its `items` hold their values for each query or block of
        text.
        """
        path = self.folder / method / MEASURES_FILE
        with intact(path, AGAIN):
            measures = read_json(path, has="items")
            items = upgrade.items(measures, self)
            return measures | {"row": upgrade.row(measures["row"], self), "items": items}

    def record(self, method: str) -> JsonObject:
        """Return a method's `sections`, `settings`, `version`, `code` and `hardware`."""
        path = self.folder / method / SETTINGS_FILE
        with intact(path, f"Delete {path.parent} to train it again."):
            return upgrade.record(read_json(path), self)

    def settings(self, method: str) -> FlatSettings:
        """Return the settings that a method was trained with."""
        return self.record(method)["settings"]

    def history(self, method: str) -> list[Row]:
        """Return a record for each training step of a method. Refuse a history with gaps."""
        path = self.folder / method / HISTORY_FILE
        history = [record for _, record in read_jsonl(path)]
        with intact(path, f"Delete {path.parent} to train it again."):
            if history[-1]["step"] != len(history):
                raise ValueError("steps are missing")
        return history

    def stored(self, method: str, name: str, key: object = None, entry: str | None = None) -> Any:
        """Return what `cached` has kept for this `key`, or None if it has nothing."""
        path = self.folder / method / name
        if not path.exists():
            return None
        with intact(path, AGAIN):
            value = read_json(path)
            if entry:
                value = value.get(entry, {})
            if key is not None and value.get("checksum") != checksum(key):
                return None
            return value

    def cached(
        self,
        method: str,
        name: str,
        compute: Callable[[], Any],
        key: object = None,
        entry: str | None = None,
    ) -> Any:
        """Return `compute()`, which is called only once and kept in the method's file `name`.

        `key` is whatever the value depends on besides the model, as JSON values. With a key, the
        value must be a dict. `entry` names the value's place in a file that holds several.
        """
        if (value := self.stored(method, name, key, entry)) is not None:
            return value
        with locked(self.folder):
            content = compute()
            if key is not None:
                content = {"checksum": checksum(key)} | content
            if entry:
                other_entries = self.stored(method, name) or {}
                content = other_entries | {entry: content}
            write_json(self.folder / method / name, content)
        return self.stored(method, name, key, entry)

    def forget(self, method: str) -> None:
        """Delete what is cached for a method, and the run's tables that show it."""
        shutil.rmtree(self.folder / method / RECORDED_FOLDER, ignore_errors=True)
        for name in (ANSWERS_FILE, BENCHMARKS_FILE):
            if self.has(method, name):
                (self.folder / name).unlink(missing_ok=True)
                (self.folder / method / name).unlink()

    def write_table(self, name: str, table: JsonObject) -> None:
        """Store a table in the run's folder, unless that is read-only.

        A table is made from stored scores alone, so it can be shown without being written.
        """
        if not is_read_only(self.folder):
            write_json(self.folder / name, table)

    @property
    def public_manifest(self) -> JsonObject:
        """Return the manifest for sharing, which names files without their local folders."""
        manifest = self.manifest
        return manifest | {"config": without_folders(manifest["config"]), "paths": {}}


def kind_of(name: str) -> str:
    """Return a variant's name without its settings: `sft` for `sft@lr=1e-3`."""
    return name.partition("@")[0]


def make_folder(folder: Path) -> None:
    """Create the folder, unless it holds something other than a run."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot make {folder}: {error.strerror}. Choose another --out.") from error
    own = {LOCK_FILE, EXECUTED_FOLDER, MANIFEST_FILE + PARTIAL}
    is_run = (folder / MANIFEST_FILE).exists()
    if not is_run and any(path.name not in own for path in folder.iterdir()):
        raise UserError(f"{folder} holds files but is not a run folder. Choose another --out.")


def is_read_only(folder: Path) -> bool:
    """Return whether the folder exists and this process may not write in it."""
    as_acting_user = os.access in os.supports_effective_ids
    return folder.is_dir() and not os.access(folder, os.W_OK, effective_ids=as_acting_user)


def require_writable(folder: Path) -> None:
    """Refuse a read-only folder."""
    if is_read_only(folder):
        raise UserError(
            f"Cannot write in {folder}: it is read-only. Work on a copy, or fix its permissions."
        )


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create the folder, and keep other processes and threads out of it. It may be nested."""
    require_writable(folder)
    make_folder(folder)
    try:
        held = FileLock(folder.resolve() / LOCK_FILE, is_singleton=True).acquire(timeout=0)
    except Timeout as error:
        raise UserError(f"Another run is using {folder}. Wait, or choose another --out.") from error
    except OSError as error:
        raise UserError(f"Cannot write in {folder}: {error.strerror}. Work on a copy.") from error
    with held:
        # A killed process left these, and they may be large. Pages are written without the lock.
        for draft in [*folder.glob(f"*{PARTIAL}"), *folder.glob(f"*/*{PARTIAL}")]:
            if draft.parent != folder / EXECUTED_FOLDER:
                shutil.rmtree(draft, ignore_errors=True)
        yield


def disk_needed(model_bytes: int, methods: int) -> int:
    """Return the bytes of disk that training so many methods needs.

    Each leaves one model. A checkpoint is three models in size, and two checkpoints exist while one
    replaces the other.
    """
    return model_bytes * (6 + methods)


def check_disk(folder: Path, model_bytes: int, methods: int) -> None:
    """Refuse to train so many methods if the folder's disk has too little room."""
    kept = sum(path.stat().st_size for path in folder.glob(f"*/{CHECKPOINT_FILE}"))
    needed = disk_needed(model_bytes, methods) - kept
    free = shutil.disk_usage(folder).free
    if methods and free < needed:
        raise UserError(
            f"{folder} has {free / 1e9:.1f} GB free, and training needs {needed / 1e9:.1f} GB. "
            "Free some space, or choose another --out."
        )

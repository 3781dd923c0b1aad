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
DESCRIPTION_FILE = "retrieval.json"  # in that

# Not `asked`, since an answer may quote the corpus.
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
    """A run folder of any release, in today's format. All but `config` is read at each use."""

    def __init__(self, folder: str | Path, device: str | None = None) -> None:
        self.folder = Path(folder)
        self.device = device  # in place of the one that the run was made on

    def read(self, name: str, has: str | int | None = None) -> Any:
        return read_json(self.folder / name, has)

    def has(self, *path: str) -> bool:
        return self.folder.joinpath(*path).exists()

    @property
    def manifest(self) -> JsonObject:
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
        """The run's settings, with paths that hold from the working folder."""
        given = flatten(self.manifest["config"])
        moved = {key: to for key, to in self.input_paths.items() if not leads_to(given[key], to)}
        return stored_config(given | moved | {"device": self.device or given["device"]})

    @property
    def input_paths(self) -> dict[str, str]:
        """By setting, where the files that the run was given now lie."""
        with intact(self.folder / MANIFEST_FILE):
            return find_inputs(self.folder, self.manifest["paths"])

    @property
    def task(self) -> str:
        return self.manifest["config"]["task"]

    def require_task(self, *tasks: str) -> None:
        if self.task not in tasks:
            raise UserError(
                f"{self.folder} is a run of {self.task}. Give one of {' or '.join(tasks)}."
            )

    def methods_with(self, *names: str) -> list[str]:
        """The methods whose folders hold any of these, in the order of their first request."""
        methods = self.manifest["methods"]
        return [method for method in methods if any(self.has(method, name) for name in names)]

    @property
    def begun(self) -> list[str]:
        return self.methods_with(CHECKPOINT_FILE, MODEL_FOLDER, ADAPTER_FOLDER, MEASURES_FILE)

    @property
    def trained(self) -> list[str]:
        """The methods that have a model to search or recommend with."""
        self.require_task("retrieval", "recommendation")
        return self.methods_with(MODEL_FOLDER)

    @property
    def finished(self) -> list[str]:
        return self.methods_with(MEASURES_FILE)

    @property
    def preferred(self) -> list[str]:
        """The trained methods, those most likely to speak first, and `Mine_2` before `Mine`."""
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
        """By method, the baselines first. A correction's are those of `corrections.json`."""
        name = CORRECTIONS_FILE if self.task == "correction" else RESULTS_FILE
        with intact(self.folder / name, AGAIN):
            rows = self.read(name)["rows"] if self.has(name) else []
            return {row["method"]: upgrade.row(row, self) for row in rows}

    def measures(self, method: str) -> JsonObject:
        """A method's or a baseline's `row`, and its `items`: a value for each query or block."""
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
        return self.record(method)["settings"]

    def history(self, method: str) -> list[Row]:
        """A record for each step of a method that has been trained."""
        path = self.folder / method / HISTORY_FILE
        history = [record for _, record in read_jsonl(path)]
        with intact(path, f"Delete {path.parent} to train it again."):
            if history[-1]["step"] != len(history):
                raise ValueError("steps are missing")
        return history

    def stored(self, method: str, name: str, key: object = None, entry: str | None = None) -> Any:
        """What `cached` has kept for this `key`, or else None."""
        path = self.folder / method / name
        if not path.exists():
            return None
        with intact(path, AGAIN):
            value = read_json(path).get(entry, {}) if entry else read_json(path)
            return value if key is None or value.get("checksum") == checksum(key) else None

    def cached(
        self,
        method: str,
        name: str,
        compute: Callable[[], Any],
        key: object = None,
        entry: str | None = None,
    ) -> Any:
        """`compute()`, called once for a method's model, and kept in its file `name`.

        key: whatever else the value depends on, as JSON values. The value must then be a dict.
        entry: its place in a file that holds several.
        """
        if (value := self.stored(method, name, key, entry)) is not None:
            return value
        with locked(self.folder):
            value = compute() if key is None else {"checksum": checksum(key)} | compute()
            content = (self.stored(method, name) or {}) | {entry: value} if entry else value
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
        """A table is made of stored scores alone, so a read-only run shows it without writing."""
        if not is_read_only(self.folder):
            write_json(self.folder / name, table)

    @property
    def public_manifest(self) -> JsonObject:
        """The manifest for others to see: it names files, but no folder that they lie in."""
        manifest = self.manifest
        return manifest | {"config": without_folders(manifest["config"]), "paths": {}}


def kind_of(name: str) -> str:
    """`sft@lr=1e-3` -> `sft`."""
    return name.partition("@")[0]


def make_folder(folder: Path) -> None:
    """Create the folder, unless it holds something other than a run."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot make {folder}: {error.strerror}. Choose another --out.") from error
    own = {LOCK_FILE, EXECUTED_FOLDER, MANIFEST_FILE + PARTIAL}
    if not (folder / MANIFEST_FILE).exists() and any(p.name not in own for p in folder.iterdir()):
        raise UserError(f"{folder} holds files but is not a run folder. Choose another --out.")


def is_read_only(folder: Path) -> bool:
    as_acting_user = os.access in os.supports_effective_ids
    return folder.is_dir() and not os.access(folder, os.W_OK, effective_ids=as_acting_user)


def require_writable(folder: Path) -> None:
    if is_read_only(folder):
        raise UserError(
            f"Cannot write in {folder}: it is read-only. Work on a copy, or mend its permissions."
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
    """A checkpoint is three models in size, and two exist while one replaces the other."""
    return model_bytes * (6 + methods)


def check_disk(folder: Path, model_bytes: int, methods: int) -> None:
    kept = sum(path.stat().st_size for path in folder.glob(f"*/{CHECKPOINT_FILE}"))
    needed = disk_needed(model_bytes, methods) - kept
    free = shutil.disk_usage(folder).free
    if methods and free < needed:
        raise UserError(
            f"{folder} has {free / 1e9:.1f} GB free, and training needs {needed / 1e9:.1f} GB. "
            "Free some space, or choose another --out."
        )

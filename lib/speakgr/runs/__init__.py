"""The run folder: the names of its files, its lock, and its export."""

import os
import re
import shlex
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from speakgr.config import Config, flatten, stored_config, with_overrides
from speakgr.errors import UserError, intact
from speakgr.runs.paths import find_inputs, leads_to
from speakgr.utils.files import PARTIAL, read_json, read_jsonl, replacing, write_json

if TYPE_CHECKING:
    from speakgr.runs.opened import Results

FORMAT_VERSION = 2
METHOD_NAME = re.compile(r"\w[\w@=.+\[\],-]*")  # it names a folder, never a file of code
MANIFEST_FILE, LOCK_FILE = "manifest.json", ".lock"
SIDS_FILE, EMBEDDINGS_FILE = "sids.json", "embeddings.safetensors"
QUANTISER_FILE, PSEUDO_QUERIES_FILE = "quantiser.safetensors", "pseudo_queries.jsonl"
REMOVED_FILE, ANSWERS_FILE, ADDED_FILE = "removed.json", "answers.json", "added.json"
BENCHMARKS_FILE, CORRECTIONS_FILE = "benchmarks.json", "corrections.json"
CHANGES_FILE = "changes.jsonl"
SETTINGS_FILE, MEASURES_FILE = "settings.json", "measures.json"
HISTORY_FILE, CHECKPOINT_FILE = "history.jsonl", "checkpoint.safetensors"
MODEL_FOLDER, EXECUTED_FOLDER, RECORDED_FOLDER = "model", "executed", "recorded"
DESCRIPTION_FILE = "retrieval.json"  # in a model's folder
# What a run did before it had these settings, where that is not their default.
ADDED_LATER = {
    **{"data.passage_words": 0, "data.markdown": False, "data.held_out": "spans"},
    "language.raw": False,
}

# Not `asked`, since an answer may quote the corpus.
EXPORTED_RECORDINGS = ("geometry", "snapshot", "searches", "rollouts", "mechanism", "spectrum")
# All that a run holds except weights and the corpus's own text.
RESULT_FILES = (
    *(MANIFEST_FILE, "results.json", SIDS_FILE, "sid_diagnostics.json", "splits.json"),
    *(ANSWERS_FILE, ADDED_FILE, BENCHMARKS_FILE, f"*/{ANSWERS_FILE}", f"*/{BENCHMARKS_FILE}"),
    *(CORRECTIONS_FILE, "test_qrels.trec", "*/ranking.trec", "*/samples.json"),
    *(f"*/{RECORDED_FOLDER}/{name}.json" for name in EXPORTED_RECORDINGS),
    *(f"*/{name}" for name in (SETTINGS_FILE, MEASURES_FILE, HISTORY_FILE)),
)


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


def locked_unless_read_only(folder: Path) -> AbstractContextManager[None]:
    """For work that may be finished already. What is not must first `require_writable`."""
    return nullcontext() if is_read_only(folder) else locked(folder)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create the folder, and keep other processes out of it."""
    require_writable(folder)
    make_folder(folder)
    try:
        held = FileLock(folder / LOCK_FILE).acquire(timeout=0)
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


def read_manifest(folder: Path) -> dict[str, Any]:
    """Of any format so far, as today's would have it."""
    path = folder / MANIFEST_FILE
    if not path.exists():
        raise UserError(f"{folder} is not a run folder: it has no {MANIFEST_FILE}. Check the path.")
    manifest = read_json(path)
    with intact(path):
        if (found := manifest["format_version"]) > FORMAT_VERSION:
            raise UserError(
                f"{path} has format version {found}, and this speakgr reads up to "
                f"{FORMAT_VERSION}. Upgrade speakgr, or choose another folder."
            )
        manifest["config"].setdefault("task", "retrieval")
        for key, former in ADDED_LATER.items():
            section, name = key.split(".")
            manifest["config"][section].setdefault(name, former)
        if (pseudo_queries := manifest["config"]["pseudo_queries"])["model"]:
            pseudo_queries.setdefault("max_tokens", 32)
        is_correction = manifest["config"]["task"] == "correction"
        if not isinstance(manifest["checksums"]["pairs" if is_correction else "documents"], str):
            raise TypeError("it has no checksums")
        if strange := [name for name in manifest["methods"] if not METHOD_NAME.fullmatch(name)]:
            raise ValueError(f"{strange[0]!r} is no method's name")
    return manifest


def read_config(folder: Path, **changes: Any) -> Config:
    """The run's settings, with paths that hold from here. A newer setting takes its default."""
    config = stored_config(read_manifest(folder)["config"] | changes)
    given, found = flatten(config.model_dump()), input_paths(folder).items()
    moved = {key: path for key, path in found if not leads_to(given[key], path)}
    return with_overrides(config, moved)


def input_paths(folder: Path) -> dict[str, str]:
    """By setting, where the files that the run was given now lie."""
    manifest = read_manifest(folder)
    with intact(folder / MANIFEST_FILE):
        return find_inputs(stored_config(manifest["config"]), folder, manifest.get("paths"))


def kind_of(name: str) -> str:
    """`sft@lr=1e-3` -> `sft`."""
    return name.partition("@")[0]


def read_history(method: Path) -> list[dict[str, Any]]:
    history = [record for _, record in read_jsonl(method / HISTORY_FILE)]
    with intact(method / HISTORY_FILE, f"Delete {method} to train it again."):
        if history[-1]["step"] != len(history):
            raise ValueError("steps are missing")
    return history


def write_table(path: Path, table: dict[str, Any]) -> None:
    """One that is made of stored scores alone, and so can be shown without being written."""
    if not is_read_only(path.parent):
        write_json(path, table)


def require_task(folder: Path, *tasks: str) -> None:
    if (task := read_manifest(folder)["config"]["task"]) not in tasks:
        raise UserError(f"{folder} is a run of {task}. Give one of {' or '.join(tasks)}.")


def trained_methods(folder: Path) -> list[str]:
    require_task(folder, "retrieval", "recommendation")
    methods = read_manifest(folder)["methods"]
    return [name for name in methods if (folder / name / MODEL_FOLDER).exists()]


def choose_method(folder: Path, method: str | None) -> str:
    """By default, the trained method that is most likely to speak."""
    trained = trained_methods(folder)
    if not trained:
        raise UserError(f"{folder} holds no trained model. Give `speakgr run` again to finish one.")
    if method is None:
        order = {"speakgr": 0, "adaptive": 1, "gated_lora": 2, "weight_decay": 4, "sft": 4}
        return min(trained, key=lambda name: (order.get(kind_of(name), 3), "@" in name))
    if method not in trained:
        raise UserError(f"{folder} has no trained {method!r}. Choose from {', '.join(trained)}.")
    return method


def choose_chat_method(folder: Path, method: str | None) -> str:
    """By default, the first trained method whose model has the switch."""
    require_task(folder, "retrieval")
    for name in [choose_method(folder, method)] if method else trained_methods(folder):
        if "search_id" in read_json(folder / name / MODEL_FOLDER / DESCRIPTION_FILE):
            return name
    config = read_manifest(folder)["config"]
    options = (
        "--data",
        config["data"]["source"],
        "--methods",
        "chat",
        "--profile",
        config["profile"],
    )
    remedy = f"`speakgr run {shlex.join([*options, '--out', str(folder)])}`"
    remedy += ", and any other settings that made the run"
    if (folder / ADDED_FILE).exists():  # whose source is only the documents that were added
        remedy = "`speakgr run --methods chat`, on all the documents and into a new folder"
    raise UserError(
        f"{f'{method} of {folder}' if method else folder} has no model that decides when to "
        f"search. Train one with {remedy}."
    )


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


def open_run(folder: str | Path, *other_seeds: str | Path) -> "Results":
    """Any run, read-only, even while it trains. Several runs are averaged."""
    from speakgr.runs.opened import Results  # it imports pandas

    return Results(tuple(map(Path, (folder, *other_seeds))))


def export_results(run: str | Path, destination: str | Path) -> None:
    """Copy a run's small result files, leaving out weights and the corpus's text."""
    read_manifest(Path(run))
    for pattern in RESULT_FILES:
        for path in Path(run).glob(pattern):
            with replacing(Path(destination) / path.relative_to(run)) as draft:
                shutil.copyfile(path, draft)
    manifest = read_json(Path(run) / MANIFEST_FILE)
    if manifest.pop("paths", None):  # they would show the folders of this machine
        write_json(Path(destination) / MANIFEST_FILE, manifest)

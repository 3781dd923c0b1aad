"""A finished result is never overwritten by other settings, and never reused for them."""

import logging
import platform
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from speakgr import __version__, runs
from speakgr.config import (
    FREE_SETTINGS,
    SHARED_SECTIONS,
    Config,
    flatten,
    load_config,
    setting_defaults,
    with_overrides,
)
from speakgr.errors import UserError, intact
from speakgr.experiment.variants import Variant, config_for, require_distinct
from speakgr.model import adapter
from speakgr.runs import upgrade
from speakgr.runs.paths import leads_to, places_of
from speakgr.utils.files import read_json, write_json

METHOD_WORK = (runs.CHECKPOINT_FILE, runs.MODEL_FOLDER, adapter.FOLDER, runs.MEASURES_FILE)
FINISHED_WORK = (runs.SIDS_FILE, runs.PSEUDO_QUERIES_FILE, *(f"*/{name}" for name in METHOD_WORK))
# What runs were made with before these settings' defaults, or a profile's, were improved.
FORMER = upgrade.BEFORE | {
    **{"pseudo_queries.max_tokens": 32, "train.constant_lr": None, "train.min_steps": 50},
    **{"speak.prompts": 6, "speak.max_tokens": 32, "speak.passage_every": 0},
    **{"speak.positions": "sampled", "evaluation.chat_prompts": 0, "model.bfloat16": False},
}
log = logging.getLogger(__name__)


def as_made_before(config: Config, folder: Path) -> Config:
    """A folder that was made with a former value keeps it, in place of today's default."""
    if not (folder / runs.MANIFEST_FILE).exists() or not _has_finished_work(folder):
        return config
    made = setting_defaults() | flatten(runs.read_manifest(folder)["config"])
    asked, usual = (flatten(one.model_dump()) for one in (config, load_config(config.profile)))
    unasked = (key for key in FORMER if asked[key] == usual[key] and key != "task")
    kept = {key: made[key] for key in unasked if made[key] == FORMER[key] != asked[key]}
    if kept:
        values = ", ".join(f"{key}={value}" for key, value in kept.items())
        log.warning(
            "%s keeps what it was made with: %s. For others, choose another --out.", folder, values
        )
    return with_overrides(config, kept)


def claim(
    folder: Path,
    config: Config,
    variants: Sequence[Variant],
    checksums: dict[str, str],
    hardware: dict[str, Any],
) -> None:
    """Record these settings, unless the folder holds work that was done with others.

    A read-only folder is only checked, and must have finished all the variants.
    """
    manifest = runs.read_manifest(folder) if (folder / runs.MANIFEST_FILE).exists() else {}
    if _has_finished_work(folder):
        _check_shared(folder, manifest, config, checksums)
        sources = {variant.name: variant.source for variant in variants}
        for name in manifest["methods"]:
            if _has_work(folder / name):
                _check_method(folder / name, config, sources)
    else:
        runs.require_writable(folder)
        manifest = _new_manifest(hardware)
    if not all((folder / variant.name / runs.MEASURES_FILE).exists() for variant in variants):
        runs.require_writable(folder)
    if runs.is_read_only(folder):
        return

    methods = list(dict.fromkeys([*manifest["methods"], *(variant.name for variant in variants)]))
    require_distinct(methods)
    current = {"methods": methods, "config": config.model_dump(), "checksums": checksums}
    current["paths"] = places_of(config, folder)
    write_json(folder / runs.MANIFEST_FILE, manifest | current)
    for variant in variants:
        if not _has_work(folder / variant.name):
            record = {
                "sections": variant.sections,
                "settings": _binding(variant.config, variant.sections),
                "source": variant.source,
                "hardware": hardware,
            }
            write_json(folder / variant.name / runs.SETTINGS_FILE, record)


def _new_manifest(hardware: dict[str, Any]) -> dict[str, Any]:
    libraries = ("torch", "transformers", "accelerate", "sentence-transformers", "ir-measures")
    versions = {"speakgr": __version__, "python": platform.python_version()}
    return {
        "format_version": upgrade.FORMAT_VERSION,
        "versions": versions | {name: version(name) for name in libraries},
        "hardware": hardware,
        "methods": [],
    }


def _has_finished_work(folder: Path) -> bool:
    return any(path for pattern in FINISHED_WORK for path in folder.glob(pattern))


def _has_work(folder: Path) -> bool:
    return any((folder / name).exists() for name in METHOD_WORK)


def _binding(config: Config, sections: Iterable[str]) -> dict[str, Any]:
    """The settings of `sections` that results depend on."""
    settings = flatten(config.model_dump(include=set(sections)))
    return {key: value for key, value in settings.items() if key not in FREE_SETTINGS}


def _changes(recorded: dict[str, Any], current: dict[str, Any]) -> list[str]:
    """A setting that is newer than the record had its default then."""
    old = setting_defaults() | recorded
    return [
        f"{key} was {old[key]!r} and is now {value!r}"
        for key, value in current.items()
        if (tuple(old[key]) if isinstance(old[key], list) else old[key]) != value
    ]


def _check_shared(
    folder: Path, manifest: dict[str, Any], config: Config, checksums: dict[str, str]
) -> None:
    if (folder / runs.SIDS_FILE).exists() and not (folder / runs.EMBEDDINGS_FILE).exists():
        raise UserError(f"{folder} holds a run's results, not the run. Choose another --out.")
    sections = list(SHARED_SECTIONS)
    if (folder / runs.PSEUDO_QUERIES_FILE).exists():  # until then, a wrong name can be mended
        sections.append("pseudo_queries")
    old, new = flatten(manifest["config"]), _binding(config, sections)
    for key, path in runs.input_paths(folder).items():
        if leads_to(new.get(key), path):  # the same embedder, say, by another way
            old[key] = new[key]
    recorded = manifest["checksums"]
    changed = [name for name in recorded | checksums if recorded.get(name) != checksums.get(name)]
    if changes := _changes(old, new) + [f"the {name} changed" for name in changed]:
        raise UserError(
            f"{folder} holds a different run: {'; '.join(changes)}. Nothing was changed. "
            "Choose another --out."
        )


def _check_method(folder: Path, config: Config, sources: dict[str, str | None]) -> None:
    """Methods that were not asked for are checked too, since they share the results table."""
    record = read_json(folder / runs.SETTINGS_FILE)
    with intact(folder / runs.SETTINGS_FILE, f"Delete {folder} to train it again."):
        own = config_for(folder.name, record["sections"], config)
        changes = _changes(record["settings"], _binding(own, record["sections"]))
        if sources.get(folder.name, record["source"]) != record["source"]:
            changes.append("its source code changed")
    if changes:
        raise UserError(
            f"{folder} was trained differently: {'; '.join(changes)}. Nothing was changed. Choose "
            "another --out, ask for a variant such as sft@lr=1e-3, or delete that folder."
        )

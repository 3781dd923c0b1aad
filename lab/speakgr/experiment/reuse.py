"""Check a run folder, so that other settings or code never overwrite or reuse a result."""

import logging
import platform
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from speakgr.config import Config, with_defaults, with_overrides
from speakgr.data.checksums import Checksums
from speakgr.errors import UserError
from speakgr.experiment.code import library_checksum
from speakgr.experiment.variants import Variant, named_settings, require_distinct
from speakgr.measure.machine import choose_device, describe_hardware
from speakgr.runs import identity, upgrade
from speakgr.runs.folder import (
    CHECKPOINT_FILE,
    EMBEDDINGS_FILE,
    MANIFEST_FILE,
    MEASURES_FILE,
    PSEUDO_QUERIES_FILE,
    SETTINGS_FILE,
    SIDS_FILE,
    RunFolder,
    is_read_only,
    require_writable,
)
from speakgr.runs.paths import leads_to, places_of
from speakgr.runs.version import VERSION
from speakgr.utils.files import JsonObject, write_json

LIBRARIES = ("torch", "transformers", "accelerate", "sentence-transformers", "ir-measures")
log = logging.getLogger(__name__)


def as_made_before(config: Config, folder: Path) -> Config:
    """Return `config`, with the defaults that the folder's work was done with in place of today's.

    A setting that was asked for, then or now, stays as `config` has it.
    """
    run = RunFolder(folder)
    if not _has_work(run) or run.manifest["config"]["profile"] != config.profile:
        return config
    manifest = run.manifest
    sections = _shared_sections(run) - {"task"}
    for method in run.begun:
        sections.update(run.record(method)["sections"])
    made = identity.in_sections(manifest["config"], sections)
    grown = {"sids.codes"} if made["sids.grow"] else set()  # to fit the corpus, unasked
    asked = (set(manifest["asked"]) - grown) | set(config.asked)
    today = config.values()
    kept = {key: made[key] for key in made if key not in asked and made[key] != today[key]}
    if kept:
        values = ", ".join(f"{key}={value}" for key, value in kept.items())
        log.info("%s keeps the defaults that it was made with: %s.", folder, values)
    return with_defaults(config, kept)


def claim(
    folder: Path,
    config: Config,
    variants: Sequence[Variant],
    checksums: Checksums,
) -> dict[str, JsonObject]:
    """Record in the folder what is to be done. Refuse it if its work was done in another way.

    Return the record that each variant gets if it is trained now, for `begin_training`.
    A read-only folder is only checked, and must have finished all the variants.
    """
    run = RunFolder(folder)
    wanted = {
        "config": config.model_dump(mode="json"),
        "asked": config.asked,
        "checksums": checksums,
        "paths": places_of(config, folder),
    }
    library = {f"{identity.LIBRARY_CODE} {VERSION}": library_checksum()}
    hardware = describe_hardware(choose_device(config.device))
    versions = {"speakgr": VERSION, "python": platform.python_version()}
    manifest: JsonObject = {
        "format_version": upgrade.FORMAT_VERSION,
        "versions": versions | {name: version(name) for name in LIBRARIES},
        "code": library,
        "hardware": hardware,
        "methods": [],
    }
    by_name = {variant.name: variant for variant in variants}
    begun = []
    if _has_work(run):
        manifest = run.manifest
        begun = run.begun
        _check_library(run, library)
        _check_shared(run, wanted)
        for method in begun:  # those that were not asked for too, since they share the table
            _check_method(run, method, config, by_name.get(method))
            if method in by_name:
                _say_if_of_another_version(run, method)
        if is_read_only(folder) and by_name.keys() <= set(run.finished):
            return {}
    require_writable(folder)

    methods = list(dict.fromkeys([*manifest["methods"], *by_name]))
    require_distinct(methods)
    write_json(folder / MANIFEST_FILE, manifest | wanted | {"methods": methods})
    records = {}
    today = {"version": VERSION, "code": library, "hardware": hardware}
    for name, variant in by_name.items():
        made_by = run.record(name) if name in begun else today
        write_json(folder / name / SETTINGS_FILE, _record(variant, made_by))
        records[name] = _record(variant, today)
        if run.has(name, CHECKPOINT_FILE):
            records[name]["hardware"] = made_by["hardware"]
    return records


def begin_training(run: RunFolder, name: str, record: JsonObject) -> None:
    """Delete what was measured on an earlier model of this name, and store the new one's record."""
    run.forget(name)
    (run.folder / name / MEASURES_FILE).unlink(missing_ok=True)
    write_json(run.folder / name / SETTINGS_FILE, record)


def _record(variant: Variant, made_by: JsonObject) -> JsonObject:
    """Return a variant's `settings.json`, with the speakgr and the hardware of `made_by`."""
    code = {k: v for k, v in made_by["code"].items() if k.startswith(identity.LIBRARY_CODE)}
    if variant.own_code:
        code[identity.OWN_CODE] = variant.own_code
    return {
        "sections": variant.sections,
        "settings": identity.binding(variant.config.values(), variant.sections),
        "version": made_by["version"],
        "code": code,
        "hardware": made_by["hardware"],
    }


def _check_library(run: RunFolder, library: Checksums) -> None:
    """Refuse a folder whose SIDs, baselines or methods this version made with other code."""
    [(key, today)] = library.items()
    edited = f"The code of speakgr {VERSION} has been edited since it made"
    remedy = "Nothing was changed. Choose another --out, or undo the edit"
    if run.manifest.get("code", {}).get(key, today) != today:
        raise UserError(f"{edited} {run.folder}. {remedy}.")
    for name in run.begun:  # in a folder that another version began
        if run.record(name)["code"].get(key, today) != today:
            raise UserError(f"{edited} {run.folder / name}. {remedy}, or delete that folder.")


def _say_if_of_another_version(run: RunFolder, name: str) -> None:
    """Tell the user if a method's result comes from another version of speakgr."""
    record = run.record(name)
    if upgrade.has_unknown_code(record):
        log.warning(
            "%s comes from speakgr %s, whose checksum of your code cannot be compared with "
            "today's. It is taken to be unchanged. If you have edited it, delete %s.",
            name,
            record["version"],
            run.folder / name,
        )
    elif record["version"] != VERSION:
        log.info("%s comes from speakgr %s.", name, record["version"])


def _has_work(run: RunFolder) -> bool:
    """Return whether the folder holds anything that depends on the run's settings."""
    if run.has(SIDS_FILE) or run.has(PSEUDO_QUERIES_FILE):
        return True
    return run.has("base", MEASURES_FILE) or (run.has(MANIFEST_FILE) and bool(run.begun))


def _shared_sections(run: RunFolder) -> set[str]:
    """Return the sections of the config that can no longer change in this run.

    A wrong setting of the pseudo-queries can be fixed until they have been made.
    """
    unmade = set() if run.has(PSEUDO_QUERIES_FILE) else {"pseudo_queries"}
    return set(identity.SHARED_SECTIONS) - unmade


def _check_shared(run: RunFolder, wanted: JsonObject) -> None:
    """Refuse a folder whose inputs or shared settings are not those of the manifest `wanted`."""
    if run.has(SIDS_FILE) and not run.has(EMBEDDINGS_FILE):
        raise UserError(f"{run.folder} holds a run's results, not the run. Choose another --out.")
    old = identity.of_run(run.manifest, _shared_sections(run))
    new = identity.of_run(wanted, _shared_sections(run))
    for key, path in run.input_paths.items():
        if leads_to(new.get(key), path):  # the same embedder, say, by another path
            old[key] = new[key]
    if changes := identity.differences(old, new):
        raise UserError(
            f"{run.folder} holds a different run: {changes}. Nothing was changed. "
            "Choose another --out."
        )


def _check_method(run: RunFolder, name: str, config: Config, variant: Variant | None) -> None:
    """Refuse a method that differs from `variant`, or else from `config` under the same name."""
    old = run.record(name)
    if variant:
        new = _record(variant, old)
        if variant.own_code and upgrade.has_unknown_code(old):
            old["code"] = new["code"]
    else:
        named = named_settings(name, old["sections"])
        own = with_overrides(config, {k: v for k, v in old["settings"].items() if k in named})
        new = old | {"settings": own.values()}
    if changes := identity.differences(identity.of_method(old), identity.of_method(new)):
        raise UserError(
            f"{run.folder / name} was trained differently: {changes}. Nothing was changed. Choose "
            "another --out, ask for a variant such as sft@lr=1e-3, or delete that folder."
        )

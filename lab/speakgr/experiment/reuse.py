"""A finished result is never overwritten by other settings or code, and never reused for them."""

import logging
import platform
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from speakgr import runs
from speakgr.config import Config, with_defaults, with_overrides
from speakgr.errors import UserError
from speakgr.experiment.code import code_of
from speakgr.experiment.variants import Variant, named_settings, require_distinct
from speakgr.measure.machine import choose_device, describe_hardware
from speakgr.runs import Run, identity, upgrade
from speakgr.runs.paths import leads_to, places_of
from speakgr.utils.files import Checksums, JsonObject, write_json
from speakgr.version import VERSION

LIBRARIES = ("torch", "transformers", "accelerate", "sentence-transformers", "ir-measures")
log = logging.getLogger(__name__)


def as_made_before(config: Config, folder: Path) -> Config:
    """`config`, with the defaults that the folder's work was done with in place of today's.

    A setting that was asked for, then or now, stays as `config` has it.
    """
    run = Run(folder)
    if not _has_work(run) or run.manifest["config"]["profile"] != config.profile:
        return config
    manifest = run.manifest
    own = (section for method in run.begun for section in run.record(method)["sections"])
    made = identity.in_sections(manifest["config"], {*_shared_sections(run), *own} - {"task"})
    grown = {"sids.codes"} if made["sids.grow"] else set()  # to fit the corpus, unasked
    asked = {*manifest["asked"]} - grown | {*config.asked}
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
) -> None:
    """Record what is to be done, unless the folder holds work that was done otherwise.

    A read-only folder is only checked, and must have finished all the variants.
    """
    run = Run(folder)
    edits = {f"code of {name}": sum_ for name, sum_ in code_of([], ["speakgr.sids"]).items()}
    wanted = {
        "config": config.model_dump(mode="json"),
        "asked": config.asked,
        "checksums": checksums | edits,
        "paths": places_of(config, folder),
    }
    hardware = describe_hardware(choose_device(config.device))
    versions = {"speakgr": VERSION, "python": platform.python_version()}
    manifest: JsonObject = {
        "format_version": upgrade.FORMAT_VERSION,
        "versions": versions | {name: version(name) for name in LIBRARIES},
        "hardware": hardware,
        "methods": [],
    }
    by_name = {variant.name: variant for variant in variants}
    begun = []
    if _has_work(run):
        manifest = run.manifest
        begun = run.begun
        _check_shared(run, wanted)
        for method in begun:  # those that were not asked for too, since they share the table
            _check_method(run, method, config, by_name.get(method))
        if runs.is_read_only(folder) and by_name.keys() <= set(run.finished):
            return
    runs.require_writable(folder)

    methods = list(dict.fromkeys([*manifest["methods"], *by_name]))
    require_distinct(methods)
    write_json(folder / runs.MANIFEST_FILE, manifest | wanted | {"methods": methods})
    for name, variant in by_name.items():
        trained_on = run.record(name)["hardware"] if name in begun else hardware
        write_json(folder / name / runs.SETTINGS_FILE, variant.record | {"hardware": trained_on})


def _has_work(run: Run) -> bool:
    if run.has(runs.SIDS_FILE) or run.has(runs.PSEUDO_QUERIES_FILE):
        return True
    return run.has("base", runs.MEASURES_FILE) or (run.has(runs.MANIFEST_FILE) and any(run.begun))


def _shared_sections(run: Run) -> set[str]:
    """Until the pseudo-queries are made, a wrong setting of theirs can be mended."""
    unmade = set() if run.has(runs.PSEUDO_QUERIES_FILE) else {"pseudo_queries"}
    return set(identity.SHARED_SECTIONS) - unmade


def _check_shared(run: Run, wanted: JsonObject) -> None:
    if run.has(runs.SIDS_FILE) and not run.has(runs.EMBEDDINGS_FILE):
        raise UserError(f"{run.folder} holds a run's results, not the run. Choose another --out.")
    old = identity.of_run(run.manifest, _shared_sections(run))
    new = identity.of_run(wanted, _shared_sections(run))
    for key, path in run.input_paths.items():
        if leads_to(new.get(key), path):  # the same embedder, say, by another way
            old[key] = new[key]
    if changes := identity.differences(old, new):
        raise UserError(
            f"{run.folder} holds a different run: {changes}. Nothing was changed. "
            "Choose another --out."
        )


def _check_method(run: Run, name: str, config: Config, variant: Variant | None) -> None:
    """Against the `variant` that is asked for, or else against `config` under the same name."""
    old = run.record(name)
    if variant:
        old["code"] = variant.code_in(old)
        new = variant.record
    else:
        named = named_settings(name, old["sections"])
        own = with_overrides(config, {k: v for k, v in old["settings"].items() if k in named})
        new = old | {"settings": own.values()}
    if changes := identity.differences(identity.of_method(old), identity.of_method(new)):
        raise UserError(
            f"{run.folder / name} was trained differently: {changes}. Nothing was changed. Choose "
            "another --out, ask for a variant such as sft@lr=1e-3, or delete that folder."
        )

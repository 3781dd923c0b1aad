"""Find the settings that differ between runs, and which runs are seeds of one experiment."""

import json
from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import combinations
from typing import Any

from speakgr.config import FlatSettings, flatten, setting_defaults
from speakgr.data.checksums import checksum
from speakgr.errors import UserError
from speakgr.runs import identity
from speakgr.runs.folder import SETTINGS_FILE, SIDS_FILE, SPLITS_FILE, RunFolder

# A change in these sections may change a run's documents, model, splits or SIDs.
INPUT_SECTIONS = ("task", "data", "language", "model", "sids", "pseudo_queries", "recommend")


class Grid:
    """Runs that differ in their seeds, their settings, or both."""

    def __init__(self, given: Sequence[RunFolder]) -> None:
        """Take the runs. Their files are read when they are first needed."""
        self.runs = given

    @cached_property
    def varied(self) -> list[str]:
        """List the settings that differ between any two of the runs, in the config's order."""
        pairs = combinations(self.runs, 2)
        found = {key for first, second in pairs for key in self._differing(first, second)}
        return [key for key in setting_defaults() if key in found]

    def settings(self, run: RunFolder, method: str) -> FlatSettings:
        """Return the value of each varied setting for a method, as a table's cell can hold it.

        A method that does not read a setting, such as BM25, has its run's value.
        """
        if not self.varied:
            return {}
        values = self._configs[run] | self._methods[run].get(method, {})
        return {key: _as_cell(values[key]) for key in self.varied}

    def variant(self, run: RunFolder, method: str) -> str:
        """Name a method with the varied settings that it reads, as in `sft@train.lr=0.001`."""
        already_named = {part.partition("=")[0] for part in method.split("@")[1:]}
        trained_with = self._methods[run].get(method, {})
        name = method
        for key, value in self.settings(run, method).items():
            section, _, short_key = key.partition(".")
            is_read = section in identity.SHARED_SECTIONS or key in trained_with
            if is_read and already_named.isdisjoint([key, short_key]):
                name += f"@{key}={setting_text(value)}"
        return name

    def check(self) -> None:
        """Refuse a seed that is given twice, and any difference that no setting explains."""
        for first, second in combinations(self.runs, 2):
            differing = self._differing(first, second)
            if not any(key.partition(".")[0] in INPUT_SECTIONS for key in differing):
                _require_same(first, second, "the run", self._inputs[first], self._inputs[second])
            for method, ours in self._methods[first].items():
                theirs = self._methods[second].get(method, ours)
                _require_same(first, second, method, _code(ours), _code(theirs))
            if not differing and first.config.seed == second.config.seed:
                raise UserError(
                    f"{first.folder} and {second.folder} both have seed {first.config.seed} and "
                    "the same settings, so one result would count twice. Give only one of them."
                )

    def _differing(self, first: RunFolder, second: RunFolder) -> list[str]:
        """List the settings in which two runs differ."""
        asked = _changed(self._configs[first], self._configs[second])
        differing = [key for key in asked if key.partition(".")[0] in identity.SHARED_SECTIONS]
        # A manifest holds the last command's settings, so ask each method what it was trained with.
        for method, ours in self._methods[first].items():
            differing += _changed(ours, self._methods[second].get(method, ours))
        if not differing and first.config.seed == second.config.seed:
            return asked  # they may belong to a method that one of the runs has yet to begin
        return differing

    @cached_property
    def _configs(self) -> dict[RunFolder, FlatSettings]:
        """Return each run's settings, without those that only affect speed or memory.

        Runs that read the same inputs from different paths all get the paths of the first.
        """
        configs = {}
        paths_by_inputs: dict[str, FlatSettings] = {}
        for run in self.runs:
            manifest = run.public_manifest
            values = flatten(manifest["config"])
            of_inputs = identity.in_sections(values, INPUT_SECTIONS)
            paths = {key: values[key] for key in of_inputs if key in identity.FREE_SETTINGS}
            paths = paths_by_inputs.setdefault(checksum(manifest["checksums"]), paths)
            unneeded = identity.FREE_SETTINGS | {"profile", "device"}
            configs[run] = {key: values[key] for key in values if key not in unneeded} | paths
        return configs

    @cached_property
    def _methods(self) -> dict[RunFolder, dict[str, identity.Identity]]:
        """Return the settings and the code that each method of each run was trained with."""
        found = {}
        for run in self.runs:
            methods = run.methods_with(SETTINGS_FILE)
            found[run] = {method: identity.of_method(run.record(method)) for method in methods}
        return found

    @cached_property
    def _inputs(self) -> dict[RunFolder, identity.Identity]:
        """Return the checksums of each run's inputs, SIDs and splits."""
        return {run: inputs_of(run) for run in self.runs}


def inputs_of(run: RunFolder, sections: Collection[str] = ()) -> identity.Identity:
    """Return the checksums of a run's inputs, SIDs and splits, with its settings of `sections`."""
    made = filter(run.has, (SIDS_FILE, SPLITS_FILE))
    given = identity.of_run(run.manifest, sections)
    return given | {name: checksum(run.read(name)) for name in made}


def setting_text(value: Any) -> str:
    """Write a setting's value as it would be given to `--set`."""
    if value is None:
        return "none"
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def _as_cell(value: Any) -> Any:
    """Turn a list into text, by which rows can be grouped. Any other value stays as it is."""
    return setting_text(value) if isinstance(value, list | tuple) else value


def _changed(first: FlatSettings, second: FlatSettings) -> list[str]:
    """List the settings, other than the seed, whose values differ."""
    keys = setting_defaults().keys() - {"seed"}
    return [key for key in keys if first.get(key) != second.get(key)]


def _code(method: identity.Identity) -> identity.Identity:
    """Return the part of a method's identity that is not a setting."""
    settings = setting_defaults()
    return {key: value for key, value in method.items() if key not in settings}


def _require_same(
    first: RunFolder,
    second: RunFolder,
    what: str,
    ours: identity.Identity,
    theirs: identity.Identity,
) -> None:
    """Refuse two runs in which `what` has different checksums."""
    if changes := identity.differences(ours, theirs):
        raise UserError(
            f"From {first.folder} to {second.folder}, {what} differs: {changes}. No setting "
            "explains that, so they cannot share a table. Give them one at a time."
        )

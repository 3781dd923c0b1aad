"""The figures of one run, or of several seeds, as data frames. Nothing is written or locked."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, combinations
from operator import sub
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import pandas as pd

from speakgr import runs
from speakgr.errors import UserError, intact
from speakgr.measure.intervals import seed_interval
from speakgr.runs import Row, Run, identity
from speakgr.runs.results import COMPARISONS, compare, items_of
from speakgr.utils.files import checksum, parse_json, read_text
from speakgr.utils.sequences import grouped

Part = Literal["test", "validation"]


class Results:
    """Each call reads the folders afresh, so it follows a run that is still training."""

    def __init__(self, *folders: str | Path, against: str | None = None) -> None:
        self.runs = list(map(Run, folders))
        self.against = against  # the row that the others are paired with, in place of their SFT
        require_seeds(self.runs)

    def table(self, part: Part = "test") -> pd.DataFrame:
        """A row for each finished method. `fkl_low` and `fkl_high` bound `fkl`, and so on."""
        records: list[Row] = []
        for row in self.rows(part):
            records.append(record := {})
            intervals = row.pop("intervals")
            for name, value in row.items():
                record[name] = value
                if name in intervals:
                    record[f"{name}_low"], record[f"{name}_high"] = intervals[name]
        fullest_first = chain(["method"], *sorted(records, key=len, reverse=True))
        return pd.DataFrame(records, columns=list(dict.fromkeys(fullest_first)))

    def curves(self) -> pd.DataFrame:
        """A row for each step taken so far, by method and seed. Probes fill only some rows."""
        require_seeds(self.runs)
        records = []
        for run in self.runs:
            for method in run.methods_with(runs.HISTORY_FILE):
                seed = run.settings(method).get("seed", run.config.seed)
                steps = _steps_so_far(run, method)
                records += [{"method": method, "seed": seed} | step for step in steps]
        return pd.DataFrame(records, columns=None if records else ["method", "seed", "step"])

    def rows(self, part: Part = "test") -> list[Row]:
        """The table as dicts, each with its `intervals`."""
        if part not in ("test", "validation"):
            raise UserError(f"A run has no part {part!r}. Choose test or validation.")
        require_seeds(self.runs)
        by_method = grouped(
            (row["method"], row) for run in self.runs for row in _flat_rows(run, part, self.against)
        )
        return [rows[0] if len(self.runs) == 1 else average(rows) for rows in by_method.values()]


def open_groups(folders: Iterable[str | Path], against: str | None = None) -> dict[str, Results]:
    """The seeds of each setting, under its name. Runs differ in setting by model, data or SIDs."""
    settings = grouped((_setting(Run(folder)), folder) for folder in folders)
    groups = {}
    for number, seeds in enumerate(settings.values(), start=1):
        results = Results(*seeds, against=against)
        config = results.runs[0].config
        name = f"{Path(config.data.source).name}, {model_name(config.model.name)}"
        groups[f"{name} ({number})" if name in groups else name] = results
    return groups


def _setting(run: Run) -> str:
    sids = run.has(runs.SIDS_FILE) and run.read(runs.SIDS_FILE)
    return checksum([sorted(run.manifest["checksums"].items()), sids])


def model_name(model: str) -> str:
    name = Path(model).name
    return "a tiny random model (its figures mean nothing)" if name == "tiny" else name


def grouped_table(groups: Mapping[str, Results]) -> pd.DataFrame:
    """The test tables one under another, with the column `setting`."""
    return pd.concat(results.table().assign(setting=name) for name, results in groups.items())


def require_seeds(given: Sequence[Run]) -> None:
    """Refuse runs whose spread would not be that of the seed alone."""
    seeds = {run: run.config.seed for run in given}
    for first, second in combinations(given, 2):
        if (seed := seeds[first]) == seeds[second]:
            raise UserError(
                f"{first.folder} and {second.folder} both have seed {seed}, so their spread would "
                "not be that of seeds. Give one run for each seed."
            )
        other = _identities(second)
        for name, own in _identities(first).items():
            if changes := identity.differences(own, other.get(name, own)):
                raise UserError(
                    f"From {first.folder} to {second.folder}, {name} differs: {changes}. They "
                    "cannot be averaged. Give runs that differ only in `seed`, or one at a time."
                )


def _identities(run: Run) -> dict[str, identity.Identity]:
    """That of the run, without its seed, and that of each of its methods."""
    made = filter(run.has, (runs.SIDS_FILE, runs.SPLITS_FILE))
    shared = identity.of_run(run.manifest) | {name: checksum(run.read(name)) for name in made}
    methods = run.methods_with(runs.SETTINGS_FILE)
    own = {method: identity.of_method(run.record(method)) for method in methods}
    return {"the run": shared | {"seed": None}} | own


def average(rows: Sequence[Row]) -> Row:
    """One method's figures under each seed -> their means, with Student's 95% intervals.

    A figure that some seed lacks is left out, and a single seed has no interval.
    """
    mean: Row = {"method": rows[0]["method"], "seeds": len(rows), "intervals": {}}
    for name in rows[0]:
        values: list[Any] = [row.get(name) for row in rows]
        if all(isinstance(value, int | float) for value in values):
            mean[name] = fmean(values)
            if len(rows) > 1:
                mean["intervals"][name] = seed_interval(name, values)
    return mean


def _steps_so_far(run: Run, method: str) -> list[Row]:
    if run.has(method, runs.MEASURES_FILE):
        return run.history(method)
    path = run.folder / method / runs.HISTORY_FILE
    lines = read_text(path).split("\n")[:-1]  # the last may be half done
    return [parse_json(line, path, f"{path}, line {n}") for n, line in enumerate(lines, start=1)]


def _flat_rows(run: Run, part: Part, against: str | None) -> list[Row]:
    """Answers, benchmarks and the mechanism join the test figures, where they were measured."""
    rows: dict[str, Row] = {}

    def add(method: str, figures: Row | None, prefix: str = "") -> None:
        row = rows.setdefault(method, {"method": method, "intervals": {}})
        figures = figures or {}
        row |= {prefix + k: v for k, v in figures.items() if isinstance(v, int | float)}
        row["intervals"] |= {prefix + k: v for k, v in figures.get("intervals", {}).items()}

    def table(name: str) -> list[Row]:
        return run.read(name)["rows"] if run.has(name) and part == "test" else []

    with intact(run.folder, "Give its command again, to write its results anew."):
        for method, row in run.rows.items():
            if part == "test":
                for name, marks in row.get("parts", {}).items():
                    add(method, {name: marks["right"], "intervals": {name: marks["interval"]}})
                add(method, row)
                add(method, row.get("other_text"), "other_text_")
                add(method, _paired(run, method, against) if against else row.get("versus_sft"))
                add(method, _mechanism(run.stored(method, runs.MECHANISM_FILE)))
            elif "validation" in row:
                add(method, row["validation"] | {"merges": row.get("merges")})
        for row in table(runs.ANSWERS_FILE):
            add(row["method"], row, f"{row['passage']}_")
        for row in table(runs.BENCHMARKS_FILE):
            add(row["method"], row, "benchmark_")
    return list(rows.values())


def _paired(run: Run, method: str, against: str) -> Row | None:
    if against not in run.rows:
        raise UserError(
            f"{run.folder} has no row {against!r} to pair with. Choose from {', '.join(run.rows)}."
        )
    ours = items_of(run, method)
    differences = {f"{measure}_difference": (measure, sub) for measure in ours}
    comparisons = COMPARISONS | differences
    return None if method == against else compare(ours, items_of(run, against), comparisons)


def _mechanism(found: Row | None) -> Row | None:
    if found:
        found["last_layer_drift"] = found["layers"]["all"]["drift"][-1]
        if found["within_text"] > 0:  # a student that predicts the text better has no excess
            found["leakage_share"] = found["leakage"] / (found["leakage"] + found["within_text"])
    return found

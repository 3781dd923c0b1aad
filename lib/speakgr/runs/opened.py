"""The figures of one run, or of several seeds, as data frames. Nothing is written or locked."""

from collections.abc import Sequence
from itertools import chain, combinations
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import pandas as pd

from speakgr import runs
from speakgr.errors import UserError, intact
from speakgr.measure.intervals import seed_interval
from speakgr.runs import Row, Run, identity
from speakgr.utils.files import checksum, parse_json, read_text

Part = Literal["test", "validation"]


class Results:
    """Each call reads the folders afresh, so it follows a run that is still training."""

    def __init__(self, *folders: str | Path) -> None:
        self.runs = list(map(Run, folders))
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
        by_method: dict[str, list[Row]] = {}
        for run in self.runs:
            for row in _flat_rows(run, part):
                by_method.setdefault(row["method"], []).append(row)
        return [rows[0] if len(self.runs) == 1 else _average(rows) for rows in by_method.values()]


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


def _average(rows: Sequence[Row]) -> Row:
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


def _flat_rows(run: Run, part: Part) -> list[Row]:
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
                add(method, row.get("versus_sft"))
                add(method, run.stored(method, f"{runs.RECORDED_FOLDER}/mechanism.json"))
            elif "validation" in row:
                add(method, row["validation"] | {"merges": row.get("merges")})
        for row in table(runs.ANSWERS_FILE):
            add(row["method"], row, f"{row['passage']}_")
        for row in table(runs.BENCHMARKS_FILE):
            add(row["method"], row, "benchmark_")
    return list(rows.values())

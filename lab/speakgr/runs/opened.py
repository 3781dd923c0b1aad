"""Show one run, several seeds or a grid as data frames. Nothing is written or locked."""

import math
from collections.abc import Iterable, Mapping, Sequence
from operator import sub
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import pandas as pd

from speakgr.data.checksums import checksum
from speakgr.errors import UserError, intact
from speakgr.measure.intervals import seed_interval
from speakgr.runs.folder import (
    ANSWERS_FILE,
    BENCHMARKS_FILE,
    HISTORY_FILE,
    MEASURES_FILE,
    MECHANISM_FILE,
    SIDS_FILE,
    Row,
    RunFolder,
)
from speakgr.runs.grid import Grid
from speakgr.runs.results import COMPARISONS, compare, items_of
from speakgr.utils.files import parse_json, read_text
from speakgr.utils.sequences import grouped

Split = Literal["test", "validation"]


class Results:
    """The results of some runs. Each call reads them afresh, so it follows one that is training."""

    def __init__(self, *folders: str | Path, against: str | None = None) -> None:
        """Open the runs. `against` is the row to pair the others with, in place of their SFT."""
        self.runs = [RunFolder(folder) for folder in folders]
        self.against = against
        self.grid().check()

    def grid(self) -> Grid:
        """Return the runs as a grid, whose `varied` lists the settings in which they differ."""
        return Grid(self.runs)

    def table(self, part: Split = "test") -> pd.DataFrame:
        """Return a row for each finished method, under each combination of differing settings.

        The columns `fkl_low` and `fkl_high` bound `fkl`, and likewise for any other metric.
        """
        return as_frame(self.rows(part))

    def curves(self) -> pd.DataFrame:
        """Return a row for each step taken so far, by method, differing settings and seed.

        Drift is measured only at some steps, so its columns are empty in the other rows.
        """
        grid = self.grid()
        grid.check()
        records = []
        for run in self.runs:
            for method in run.methods_with(HISTORY_FILE):
                seed = run.settings(method).get("seed", run.config.seed)
                labels = _labels(grid, run, method) | {"seed": seed}
                records += [labels | step for step in _steps_so_far(run, method)]
        return pd.DataFrame(records, columns=None if records else ["method", "seed", "step"])

    def counted_rows(self) -> list[Row]:
        """Return the test rows, each with its number of `seeds`, which a lone run's rows lack."""
        return [{"method": row["method"], "seeds": 1} | row for row in self.rows()]

    def rows(self, part: Split = "test", within: Grid | None = None) -> list[Row]:
        """Return the table as dicts, each with its `intervals`.

        `within` is a larger grid that holds these runs. Its varied settings get columns too.
        """
        if part not in ("test", "validation"):
            raise UserError(f"A run has no part {part!r}. Choose test or validation.")
        grid = self.grid()
        grid.check()
        labels: dict[str, Row] = {}
        by_seed: dict[str, dict[int, Row]] = {}
        for run in self.runs:
            peer_settings = grid.settings(run, self.against) if self.against else None
            for row in _flat_rows(run, part, self.against):
                own = _labels(grid, run, row["method"])
                combination = checksum([own, peer_settings])
                if within:
                    own |= within.settings(run, row["method"])
                labels.setdefault(combination, own)
                # Every run of a grid over train.lr has the same `sft@lr=1e-3`, which counts once.
                by_seed.setdefault(combination, {}).setdefault(run.config.seed, row)

        has_means = any(len(seeds) > 1 for seeds in by_seed.values())
        rows = []
        for combination, seeds in by_seed.items():
            found = list(seeds.values())
            count = {"seeds": len(found)} if len(self.runs) > 1 else {}
            metrics = average(found) if has_means else found[0]
            row = labels[combination] | count | metrics
            _add_fkl_change(row)
            _blank_zero_widths(row["intervals"])
            rows.append(row)
        return rows


def as_frame(rows: Sequence[Row]) -> pd.DataFrame:
    """Turn rows into a data frame, in which an interval is two columns after its metric."""
    records = []
    for row in rows:
        record = {}
        for name, value in row.items():
            if name != "intervals":
                record[name] = value
            if name in row["intervals"]:
                record[f"{name}_low"], record[f"{name}_high"] = row["intervals"][name]
        records.append(record)
    fullest_first = sorted(records, key=len, reverse=True)
    columns = ["method", *(name for record in fullest_first for name in record)]
    return pd.DataFrame(records, columns=list(dict.fromkeys(columns)))


def group_folders(folders: Iterable[str | Path]) -> dict[str, list[str | Path]]:
    """Group run folders by their model, data and SIDs, under names that give the first two."""
    groups: dict[str, list[str | Path]] = {}
    by_inputs = grouped((_inputs(RunFolder(folder)), folder) for folder in folders)
    for number, group in enumerate(by_inputs.values(), start=1):
        name = data_and_model(RunFolder(group[0]))
        groups[f"{name} ({number})" if name in groups else name] = group
    return groups


def open_groups(folders: Iterable[str | Path], against: str | None = None) -> dict[str, Results]:
    """Open each of `group_folders`, whose runs must differ only in their seeds."""
    groups = {}
    for name, group in group_folders(folders).items():
        groups[name] = Results(*group, against=against)
        if varied := groups[name].grid().varied:
            raise UserError(
                f"The runs of {name} differ in {', '.join(varied)}, so they are not seeds of one "
                "experiment. Give runs that differ only in `seed`."
            )
    return groups


def _inputs(run: RunFolder) -> str:
    """Return one checksum of a run's model, data and SIDs."""
    sids = run.read(SIDS_FILE) if run.has(SIDS_FILE) else None
    return checksum([sorted(run.manifest["checksums"].items()), sids])


def data_and_model(run: RunFolder) -> str:
    """Name a run's data and model, without their folders."""
    return f"{Path(run.config.data.source).name}, {model_name(run.config.model.name)}"


def model_name(model: str) -> str:
    """Name a model without its folder or owner, and warn the reader if its weights are random."""
    name = Path(model).name
    return "a tiny random model (its results mean nothing)" if name == "tiny" else name


def grouped_table(groups: Mapping[str, Results]) -> pd.DataFrame:
    """Stack the groups' test tables, with each group's name in the column `setting`."""
    return pd.concat(
        as_frame(results.counted_rows()).assign(setting=name) for name, results in groups.items()
    )


def _labels(grid: Grid, run: RunFolder, method: str) -> Row:
    """Return the columns that say whose row this is: the method's name, and any varied settings."""
    if not grid.varied:
        return {"method": method}
    return {"method": method, "variant": grid.variant(run, method)} | grid.settings(run, method)


def average(rows: Sequence[Row]) -> Row:
    """Average one method's rows over its seeds, with Student's 95% intervals.

    A metric that some seed lacks is left out, and a single seed has no interval.
    """
    mean: Row = {"method": rows[0]["method"], "seeds": len(rows), "intervals": {}}
    for name in rows[0]:
        values: list[Any] = [row.get(name) for row in rows]
        if all(isinstance(value, int | float) for value in values):
            mean[name] = fmean(values)
            if len(rows) > 1:
                mean["intervals"][name] = seed_interval(name, values)
    return mean


def _add_fkl_change(row: Row) -> None:
    """Add `fkl_change`, which is `fkl_reduction` with the sign that a difference has."""
    if "fkl_reduction" in row:
        row["fkl_change"] = -row["fkl_reduction"]
    if "fkl_reduction" in row["intervals"]:
        low, high = row["intervals"]["fkl_reduction"]
        row["intervals"]["fkl_change"] = [-high, -low]


def _blank_zero_widths(intervals: dict[str, list[float]]) -> None:
    """Blank each interval whose ends meet, such as BM25's over seeds, since it measures nothing."""
    for name, (low, high) in intervals.items():
        if math.isclose(low, high, rel_tol=1e-6):
            intervals[name] = [math.nan, math.nan]


def _steps_so_far(run: RunFolder, method: str) -> list[Row]:
    """Read a method's history, even while it is being written."""
    if run.has(method, MEASURES_FILE):
        return run.history(method)
    path = run.folder / method / HISTORY_FILE
    lines = read_text(path).split("\n")[:-1]  # the last may be half done
    return [parse_json(line, path, f"{path}, line {n}") for n, line in enumerate(lines, start=1)]


def _flat_rows(run: RunFolder, part: Split, against: str | None) -> list[Row]:
    """Gather all of each method's metrics in one flat row.

    Answers, benchmarks and the mechanism join the test metrics, where they were measured.
    """
    rows: dict[str, Row] = {}

    def add(method: str, metrics: Row | None, prefix: str = "") -> None:
        """Add the numbers in `metrics`, and their intervals, to a method's row."""
        row = rows.setdefault(method, {"method": method, "intervals": {}})
        metrics = metrics or {}
        for name, value in metrics.items():
            if isinstance(value, int | float):
                row[prefix + name] = value
        for name, interval in metrics.get("intervals", {}).items():
            row["intervals"][prefix + name] = interval

    def table(name: str) -> list[Row]:
        """Read one of the run's other tables, all of which are measured on test data."""
        return run.read(name)["rows"] if run.has(name) and part == "test" else []

    with intact(run.folder, "Give its command again, to write its results anew."):
        for method, row in run.rows.items():
            if part == "test":
                for name, scores in row.get("parts", {}).items():
                    add(method, {name: scores["right"], "intervals": {name: scores["interval"]}})
                add(method, row)
                add(method, row.get("other_text"), "other_text_")
                add(method, _paired(run, method, against) if against else row.get("versus_sft"))
                add(method, _mechanism(run.stored(method, MECHANISM_FILE)))
            elif "validation" in row:
                add(method, row["validation"] | {"merges": row.get("merges")})
        for row in table(ANSWERS_FILE):
            add(row["method"], row, f"{row['passage']}_")
        for row in table(BENCHMARKS_FILE):
            add(row["method"], row, "benchmark_")
    return list(rows.values())


def _paired(run: RunFolder, method: str, against: str) -> Row | None:
    """Compare a method with the row `against`, on the same queries and the same text."""
    if against not in run.rows:
        raise UserError(
            f"{run.folder} has no row {against!r} to pair with. Choose from {', '.join(run.rows)}."
        )
    if method == against:
        return None
    ours = items_of(run, method)
    differences = {f"{measure}_difference": (measure, sub) for measure in ours}
    return compare(ours, items_of(run, against), COMPARISONS | differences)


def _mechanism(found: Row | None) -> Row | None:
    """Add the last layer's drift and the leakage's fraction to a recorded mechanism."""
    if found:
        found["last_layer_drift"] = found["layers"]["all"]["drift"][-1]
        if found["within_text"] > 0:  # a student that predicts the text better has no excess
            found["leakage_share"] = found["leakage"] / (found["leakage"] + found["within_text"])
    return found

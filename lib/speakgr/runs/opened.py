"""The figures of one run, or of several seeds, as data frames. Nothing is written or locked."""

from itertools import chain
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from speakgr import runs
from speakgr.errors import UserError, intact
from speakgr.runs.results import Row
from speakgr.runs.seeds import average, require_alike
from speakgr.utils.files import parse_json, read_json, read_text

Part = Literal["test", "validation"]


class Results:
    """Each call reads the folders afresh, so it follows a run that is still training."""

    def __init__(self, *folders: str | Path) -> None:
        self.folders = [Path(folder) for folder in folders]
        self.runs = [runs.Run(folder) for folder in folders]
        self._methods()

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
        records = [
            {"method": method, "seed": seed} | record
            for folder, seeds in self._methods().items()
            for method, seed in seeds.items()
            for record in _steps_so_far(folder / method / runs.HISTORY_FILE)
        ]
        return pd.DataFrame(records, columns=None if records else ["method", "seed", "step"])

    def rows(self, part: Part = "test") -> list[Row]:
        """The table as dicts, each with its `intervals`."""
        if part not in ("test", "validation"):
            raise UserError(f"A run has no part {part!r}. Choose test or validation.")
        by_method: dict[str, list[Row]] = {}
        for folder in self._methods():
            for row in _rows(folder, part):
                by_method.setdefault(row["method"], []).append(row)
        return [rows[0] if len(self.folders) == 1 else average(rows) for rows in by_method.values()]

    def _methods(self) -> dict[Path, dict[str, int]]:
        """Each folder's methods, with the seed of each, if the folders can be averaged."""
        found: dict[Path, dict[str, int]] = {}
        seeds: dict[int, Path] = {}
        for folder in self.folders:
            manifest = runs.read_manifest(folder)
            if (seed := manifest["config"]["seed"]) in seeds:
                raise UserError(
                    f"{seeds[seed]} and {folder} both have seed {seed}, so their spread would "
                    "not be that of seeds. Give one run for each seed."
                )
            seeds[seed] = folder
            found[folder] = {name: _own_seed(folder / name, seed) for name in manifest["methods"]}
        if len(found) > 1:
            require_alike(self.folders, {name for names in found.values() for name in names})
        return found


def _own_seed(method: Path, default: int) -> int:
    path = method / runs.SETTINGS_FILE
    settings = read_json(path, has="settings")["settings"] if path.exists() else {}
    return settings.get("seed", default)


def _steps_so_far(path: Path) -> list[dict[str, Any]]:
    lines = read_text(path).split("\n")[:-1] if path.exists() else []  # the last may be half done
    return [parse_json(line, path, f"{path}, line {n}") for n, line in enumerate(lines, start=1)]


def _rows(folder: Path, part: Part) -> list[Row]:
    """Flat rows. Answers and benchmarks join the test figures, where they have been measured."""

    def stored(name: str) -> list[Row]:
        return read_json(folder / name, has="rows")["rows"] if (folder / name).exists() else []

    rows: dict[str, Row] = {}

    def add(method: str, figures: Row | None, prefix: str = "") -> None:
        row, figures = rows.setdefault(method, {"method": method, "intervals": {}}), figures or {}
        row |= {prefix + k: v for k, v in figures.items() if isinstance(v, int | float)}
        row["intervals"] |= {prefix + k: v for k, v in figures.get("intervals", {}).items()}

    with intact(folder, "Give its command again, to write its results anew."):
        for row in stored("results.json"):
            add(row["method"], row if part == "test" else row["validation"])
            if part == "test":
                add(row["method"], row["other_text"], "other_text_")
                add(row["method"], row["versus_sft"])
        if part == "test":
            for row in stored(runs.CORRECTIONS_FILE):
                for name, marks in row["parts"].items():
                    right = {name: marks["right"], "intervals": {name: marks["interval"]}}
                    add(row["method"], right)
                add(row["method"], row)
            for row in stored(runs.ANSWERS_FILE):
                add(row["method"], row, f"{row['passage']}_")
            for row in stored(runs.BENCHMARKS_FILE):
                add(row["method"], row, "benchmark_")
    return list(rows.values())

"""Runs that differ in their seed: choose on validation, and report mean and spread."""

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev

from speakgr.errors import UserError
from speakgr.runs import open_run
from speakgr.runs.results import Row
from speakgr.tables import Table
from speakgr.utils.files import read_json

Sweep = dict[str, list[Row]]  # method -> its row under each seed


def read_sweep(folders: Sequence[Path], methods: Sequence[str]) -> Sweep:
    """The folders may differ only in their seed, or the spread would not be the seed's."""
    open_run(*folders)
    sweep: Sweep = {method: [] for method in methods}
    for folder in folders:
        rows = {row["method"]: row for row in read_json(folder / "results.json")["rows"]}
        for method in methods:
            if method not in rows:
                raise UserError(f"{folder} has no results for {method}. Train it there first.")
            if rows[method]["validation"]["mrr@10"] is None:
                raise UserError(f"{folder} has no validation queries to choose on. Add some.")
            sweep[method].append(rows[method])
    return sweep


def choose(sweep: Sweep, baseline: str = "sft", share: float = 0.97) -> str:
    """The least drift among methods with `share` of the baseline's MRR@10, all on validation.

    The baseline always qualifies, and is chosen if nothing else does.
    """

    def mean(method: str, figure: str) -> float:
        return fmean(row["validation"][figure] for row in sweep[method])

    floor = min(share, 1) * mean(baseline, "mrr@10")
    qualified = [method for method in sweep if mean(method, "mrr@10") >= floor]
    return min(qualified, key=lambda method: mean(method, "fkl"))


def sweep_table(sweep: Sweep, chosen: str) -> Table:
    """Each cell is the mean over seeds ± their sample standard deviation."""
    table = [["Method", "Validation MRR@10", "Validation FKL", "Test MRR@10", "Test FKL", "Chosen"]]
    for method, rows in sweep.items():
        parts = ([row["validation"] for row in rows], rows)
        cells = [_spread([row[key] for row in part]) for part in parts for key in ("mrr@10", "fkl")]
        table.append([method, *cells, "yes" if method == chosen else ""])
    return table


def _spread(values: list[float]) -> str:
    return f"{fmean(values):.3f}" + (f" ± {stdev(values):.3f}" if len(values) > 1 else "")

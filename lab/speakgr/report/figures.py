"""The figures of a run, or of the mean of several seeds, for the report and the export alike."""

from typing import TYPE_CHECKING
from urllib.parse import quote

import plotly.graph_objects as go

from speakgr import runs
from speakgr.report import plots
from speakgr.tables import MAIN_MEASURE

if TYPE_CHECKING:
    from pandas import DataFrame

    from speakgr.runs.opened import Results

# A history's numbers that are bookkeeping, or that say again what FKL says.
NOT_DRAWN = (
    *("seed", "step", "lr", "grad_norm", "seconds", "peak_memory_mb", "merged"),
    *("top1_agreement", "sid_mass"),
)


def run_figures(results: "Results") -> dict[str, tuple[go.Figure, "DataFrame"]]:
    """Each figure with its numbers: the trade-off, and a curve for each key that was recorded."""
    first = results.runs[0]
    figures = {}
    if measure := MAIN_MEASURE.get(first.task):
        names = ["method", *plots.with_intervals(measure, "fkl")]
        table = results.table().reindex(columns=names).dropna(subset=measure)
        figures["trade_off"] = plots.trade_off(table, measure, title="On the test set"), table
    steps = results.curves()
    for key in steps.select_dtypes("number").columns.difference(NOT_DRAWN, sort=False):
        if key == "loss" and "retrieval_loss" in steps:  # the sum of curves that are drawn
            continue
        # The mean is over the seeds that have reached that step, and the band spans them.
        by_step = steps.dropna(subset=key).groupby(["method", "step"], sort=False)[key]
        band = {f"{key}_low": "min", f"{key}_high": "max"} if results.runs[1:] else {}
        means = by_step.agg(**{key: "mean", "seeds": "count"} | band).reset_index()
        title = "On the tuning text" if key in ("fkl", "perplexity") else ""
        figure = plots.curves(means, key, title=title)
        if key == "smoothed_kl":
            plots.mark_targets(figure, targets(first, first.finished))
        # A method may record any key, even one with a slash or the name of another of our files.
        name = f"{key}_curve" if key in ("results", "trade_off") else quote(key, safe="@")
        figures[name] = figure, means
    return figures


def targets(run: runs.Run, methods: list[str]) -> dict[str, float]:
    """The ε of each of these methods that has one."""
    found = {method: run.settings(method).get("adaptive.epsilon") for method in methods}
    return {method: epsilon for method, epsilon in found.items() if epsilon}

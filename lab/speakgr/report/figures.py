"""The figures of a run, of several seeds or of a grid, for the report and the export alike."""

from typing import TYPE_CHECKING
from urllib.parse import quote

import plotly.graph_objects as go

from speakgr.report import plots
from speakgr.report.axes import Axis, needs_log_scale
from speakgr.runs.folder import RunFolder
from speakgr.tables import MAIN_MEASURE

if TYPE_CHECKING:
    from pandas import DataFrame

    from speakgr.runs.opened import Results

# A history's numbers that are bookkeeping, or that say again what FKL says.
NOT_DRAWN = (
    *("seed", "seeds", "step", "lr", "grad_norm", "seconds", "peak_memory_mb", "merged"),
    *("top1_agreement", "sid_mass"),
)


def run_figures(
    results: "Results", names: plots.ByMethod = None, colours: plots.ByMethod = None
) -> dict[str, tuple[go.Figure, "DataFrame"]]:
    """Return each figure with its numbers: the trade-off, and a curve for each recorded key.

    Runs with no ranking score have no trade-off.
    """
    grid = results.grid()
    figures = {}
    if measure := MAIN_MEASURE.get(results.runs[0].task):
        table = plots.by_variant(results.table())
        seeds = ["seeds"] if "seeds" in table else []
        columns = ["method", *grid.varied, *seeds, *plots.with_intervals(measure, "fkl")]
        table = table.reindex(columns=columns).dropna(subset=measure)
        if not table.empty:
            title = "On the test set"
            figure = plots.trade_off(table, measure, title=title, names=names, colours=colours)
            figures["trade_off"] = figure, table

    steps = plots.by_variant(results.curves())
    numbers = steps.select_dtypes("number").columns
    for key in numbers.difference([*NOT_DRAWN, *grid.varied], sort=False):
        if key == "loss" and "retrieval_loss" in steps:  # the sum of curves that are drawn
            continue
        means = plots.over_seeds(steps[["method", "step", key]], key)
        title = "On the validation text" if key in ("fkl", "perplexity") else ""
        figure = plots.curves(means, key, title=title, names=names, colours=colours)
        if key == "perplexity" and needs_log_scale(means[key]):  # a collapse would hide the rest
            values = means[plots.with_intervals(key)].to_numpy()
            figure.update_yaxes(Axis(plots.label(key), values, is_log=True).layout, type="log")
        if key == "smoothed_kl":
            epsilons = {}
            for run in results.runs:
                for method, epsilon in targets(run, run.finished).items():
                    epsilons[grid.variant(run, method)] = epsilon
            plots.mark_targets(figure, epsilons)
        # A method may record any key, even one with a slash or the name of another of our files.
        name = f"{key}_curve" if key in ("results", "trade_off") else quote(key, safe="@")
        figures[name] = figure, means
    return figures


def targets(run: RunFolder, methods: list[str]) -> dict[str, float]:
    """Return the ε of each of these methods that has one."""
    found = {method: run.settings(method).get("adaptive.epsilon") for method in methods}
    return {method: epsilon for method, epsilon in found.items() if epsilon}

"""Tables and figures for a paper, from one run or the mean of several seeds."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd
import plotly.graph_objects as go

from speakgr.errors import UserError
from speakgr.report import plots
from speakgr.runs import open_run, read_config
from speakgr.runs.results import Row
from speakgr.tables import RANKING, ranking_columns, results_table
from speakgr.utils.files import write_text

EXAM = {name: name.capitalize() for name in ("trained", "reworded", "unseen")}
# A page has room for a few intervals. The CSV has them all.
WITH_INTERVALS = ("mrr@10", "ndcg@10", "reworded", "fkl")
Figure = tuple[go.Figure, pd.DataFrame]  # and its numbers
log = logging.getLogger(__name__)


def write_export(folders: Sequence[str | Path], out: str | Path) -> list[Path]:
    """Write `results.csv`, `results.tex`, and each figure as CSV, SVG and PDF. Returns them."""
    results, out = open_run(*folders), Path(out)
    rows, table, task = results.rows(), results.table(), read_config(results.folders[0]).task
    if not rows:
        raise UserError(f"{folders[0]} has no finished method yet. Let it run, and try again.")
    curves = results.curves()
    colours = plots.method_colours(list(curves["method"].unique()))
    figures = dict(_curves(curves, colours))
    if task in RANKING:
        figures["trade_off"] = _trade_off(rows, table, colours, list(RANKING[task])[-1])
    frames = {"results": table} | {name: numbers for name, (_, numbers) in figures.items()}
    texts = {
        f"{name}.csv": f.to_csv(index=False, lineterminator="\n") for name, f in frames.items()
    }
    texts["results.tex"] = _latex(rows, ranking_columns(task, rows) if task in RANKING else EXAM)
    for name, text in texts.items():
        write_text(out / name, text)
    images = _draw({name: figure for name, (figure, _) in figures.items()}, out) if figures else []
    return [*(out / name for name in texts), *images]


def _latex(rows: Sequence[Row], scores: dict[str, str]) -> str:
    columns = scores | {"fkl": "FKL", "perplexity": "Perplexity"}
    columns = {key: name for key, name in columns.items() if any(key in row for row in rows)}
    spread = "the test items, by bootstrap"
    if "seeds" in rows[0]:
        columns["seeds"], spread = "Seeds", "seeds, from Student's t"
    shown = [
        row | {"intervals": {key: row["intervals"].get(key) for key in WITH_INTERVALS}}
        for row in rows
    ]
    header, *lines = results_table(shown, columns, intervals=True)
    frame = pd.DataFrame(lines, columns=header).replace("–", "--")
    tabular = frame.to_latex(index=False, escape=True, column_format="l" + "r" * len(columns))
    return f"% Needs \\usepackage{{booktabs}}. Brackets: 95% intervals over {spread}.\n{tabular}"


def _trade_off(
    rows: Sequence[Row], table: pd.DataFrame, colours: dict[str, str], measure: str
) -> Figure:
    blank: Row = {measure: None, "fkl": None}
    points = [blank | row for row in rows]
    for point in points:  # a method with one seed among several has no bars
        point["intervals"] = {name: [point[name]] * 2 for name in blank} | point["intervals"]
    figure = plots.recall_against_drift(points, colours, measure)
    names = [f"{name}{end}" for name in blank for end in ("", "_low", "_high")]
    return figure, table.reindex(columns=["method", *names]).dropna(subset=measure)


def _curves(curves: pd.DataFrame, colours: dict[str, str]) -> Iterator[tuple[str, Figure]]:
    """Each curve is the mean over the seeds that have reached that step."""
    for key in curves.columns.intersection(list(plots.CURVE_LABELS)):
        steps = curves.dropna(subset=key).groupby(["method", "step"], sort=False)[key]
        means = steps.agg(**{key: "mean", "seeds": "count"}).reset_index()
        histories = {
            name: own.to_dict("records") for name, own in means.groupby("method", sort=False)
        }
        yield key, (plots.training_curve(histories, colours, key), means)


def _draw(figures: dict[str, go.Figure], out: Path) -> list[Path]:
    import kaleido
    from kaleido.errors import ChromeNotFoundError

    jobs = [
        {"fig": figure, "path": out / f"{name}.{kind}"}
        for name, figure in figures.items()
        for kind in ("svg", "pdf")
    ]
    try:  # without MathJax, which would be fetched, and which no label needs
        kaleido.write_fig_from_object_sync(jobs, kopts={"mathjax": False}, cancel_on_error=True)
    except ChromeNotFoundError:
        log.warning(
            "The figures' numbers are written, but drawing them needs Chrome or Chromium. "
            "Install one, or run `plotly_get_chrome`, and export again."
        )
        return []
    return [job["path"] for job in jobs]

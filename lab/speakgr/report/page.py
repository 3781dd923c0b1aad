"""Write `report.html`, one page that works offline, from a run's result files alone."""

from pathlib import Path
from typing import Any

import plotly.graph_objects as go
from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.io import to_html
from plotly.offline import get_plotlyjs

from speakgr import runs
from speakgr.config import stored_config
from speakgr.data.splits import score_note
from speakgr.report import plots
from speakgr.report.figures import run_figures
from speakgr.runs.folder import DIAGNOSTICS_FILE, REPORT_FILE, SAMPLES_FILE, SIDS_FILE, SPLITS_FILE
from speakgr.runs.results import main_rate
from speakgr.tables import (
    COST,
    DRIFT,
    SMOKE_WARNING,
    VERSUS,
    marked,
    present,
    ranking_columns,
    results_table,
)
from speakgr.utils.files import write_text

PAGES = Environment(
    loader=PackageLoader("speakgr.pages", "."), autoescape=True, undefined=StrictUndefined
)


def write_report(run: str | Path, destination: str | Path | None = None) -> Path:
    """Write the report of a run folder, or of its exported results, and return its path."""
    results = runs.open_run(run)
    [opened] = results.runs
    manifest = opened.public_manifest  # the page is for others, and shows none of our folders
    config = stored_config(manifest["config"])
    rows = list(opened.rows.values())
    trained = [row["method"] for row in rows if row["steps"]]
    machines = [manifest["hardware"], *(opened.record(name)["hardware"] for name in trained)]
    splits = opened.read(SPLITS_FILE, has="test")
    ranking = ranking_columns(config.task, rows)
    is_scored = bool(present(ranking, rows))
    queries = {part: len(ids) for part, ids in splits.items()}
    # Where a row says how many queries were scored, that count replaces the split's.
    queries |= next((row["queries"] for row in rows if "queries" in row), {})
    tables = {
        "Test queries and test text": results_table(rows, ranking | DRIFT, intervals=True),
        "Paired with SFT at the same training settings": results_table(
            rows, VERSUS, "versus_sft", intervals=True
        ),
        "Without the reranker: documents that share a SID keep the corpus's order": results_table(
            rows, ranking, "unreranked", intervals=True
        ),
        "Drift on text of another kind": results_table(rows, DRIFT, "other_text"),
        "Validation queries and validation text: choose settings here": results_table(
            rows, ranking | DRIFT, "validation"
        ),
        "Cost; the time leaves out drift probes and checkpoints": results_table(rows, COST),
    }
    figures = {name: figure_html(figure) for name, (figure, _) in run_figures(results).items()}
    trade_off = figures.pop("trade_off", None)  # a run with no retrieval score has none
    distinct_machines = {str(machine): machine for machine in machines if machine}
    page = PAGES.get_template("report.html").render(
        manifest=manifest,
        config=config,
        warning=SMOKE_WARNING if config.model.name == "tiny" else None,
        note=score_note(splits["test"], is_scored),
        documents=len(opened.read(SIDS_FILE)),
        queries=queries,
        diagnostics=opened.read(DIAGNOSTICS_FILE, has="final"),
        colours=plots.method_colours(trained),
        rates=[{"method": name, "rate": main_rate(opened.settings(name))} for name in trained],
        tables={caption: marked(table, opened.folder) for caption, table in tables.items()},
        trade_off=trade_off,
        curves=list(figures.values()),
        speech={name: opened.read(f"{name}/{SAMPLES_FILE}", has=0) for name in ["base", *trained]},
        machines=distinct_machines.values(),
        plotly=get_plotlyjs(),
    )
    path = Path(destination or opened.folder / REPORT_FILE)
    write_text(path, page)
    return path


def figure_html(figure: go.Figure | dict[str, Any]) -> str:
    """Return a figure's HTML, for a page that loads plotly.js itself."""
    return to_html(
        figure,
        plots.CONFIG,
        auto_play=False,
        include_plotlyjs=False,
        full_html=False,
        validate=False,
    )

"""`report.html`: one page that works offline, drawn from a run's result files alone."""

from pathlib import Path
from typing import Any

import plotly.graph_objects as go
from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.io import to_html
from plotly.offline import get_plotlyjs

from speakgr.data.splits import PSEUDO_NOTE, has_pseudo_queries
from speakgr.report import plots
from speakgr.runs import SETTINGS_FILE, SIDS_FILE, read_config, read_history, read_manifest
from speakgr.runs.results import Row, main_rate
from speakgr.tables import COST, DRIFT, VERSUS, ranking_columns, results_table
from speakgr.utils.files import read_json, write_text

PAGES = Environment(
    loader=PackageLoader("speakgr", "pages"), autoescape=True, undefined=StrictUndefined
)
SMOKE_WARNING = (
    "This run used a tiny model with random weights. It shows that the code works; "
    "its figures and its text mean nothing."
)
CURVES = ("retrieval_loss", "fkl", "speak_loss", "lambda", "smoothed_kl")


def write_report(run: str | Path, destination: str | Path | None = None) -> Path:
    """Write the report of a run folder, or of its exported results, and return its path."""
    folder = Path(run)
    manifest, rows = read_manifest(folder), read_json(folder / "results.json", has="rows")["rows"]
    trained = [row["method"] for row in rows if row["steps"]]
    records = {name: read_json(folder / name / SETTINGS_FILE) for name in trained}
    settings = {name: record["settings"] for name, record in records.items()}
    machines = [manifest["hardware"], *(record["hardware"] for record in records.values())]
    splits = read_json(folder / "splits.json", has="test")
    config = read_config(folder)
    trade_off, *curves = map(figure_html, run_figures(folder).values())
    page = PAGES.get_template("report.html").render(
        manifest=manifest,
        config=config,
        warning=SMOKE_WARNING if manifest["config"]["model"]["name"] == "tiny" else None,
        note=PSEUDO_NOTE if has_pseudo_queries(splits["test"]) else None,
        documents=len(read_json(folder / SIDS_FILE)),
        is_cut="passages" in manifest["checksums"],
        splits=splits,
        diagnostics=read_json(folder / "sid_diagnostics.json", has="final"),
        colours=plots.method_colours(trained),
        rates=[{"method": name, "rate": main_rate(found)} for name, found in settings.items()],
        tables=_tables(rows, ranking_columns(config.task, rows)),
        trade_off=trade_off,
        curves=curves,
        speech={
            name: read_json(folder / name / "samples.json", has=0) for name in ["base", *trained]
        },
        machines={str(machine): machine for machine in machines}.values(),
        plotly=get_plotlyjs(),
    )
    path = Path(destination) if destination else folder / "report.html"
    write_text(path, page)
    return path


def _tables(rows: list[Row], ranking: dict[str, str]) -> dict[str, list[list[str]]]:
    return {
        "test": results_table(rows, ranking | DRIFT, intervals=True),
        "versus": results_table(rows, VERSUS, "versus_sft", intervals=True),
        "reranked": results_table(rows, ranking, "reranked", intervals=True),
        "other_text": results_table(rows, DRIFT, "other_text"),
        "validation": results_table(rows, ranking | DRIFT, "validation"),
        "cost": results_table(rows, COST),
    }


def run_figures(folder: Path) -> dict[str, go.Figure]:
    """`trade_off`, and then each of `CURVES` that some trained method recorded."""
    rows = read_json(folder / "results.json", has="rows")["rows"]
    trained = [row["method"] for row in rows if row["steps"]]
    settings = {name: read_json(folder / name / SETTINGS_FILE)["settings"] for name in trained}
    histories = {name: read_history(folder / name) for name in trained}
    colours = plots.method_colours(trained)
    curves = {key: plots.training_curve(histories, colours, key) for key in CURVES}
    plots.mark_targets(curves["smoothed_kl"], settings, colours)
    recall = "recall@10" if read_config(folder).recommends else "recall@1"
    trade_off = plots.recall_against_drift(rows, colours, recall)
    return {"trade_off": trade_off} | {key: curve for key, curve in curves.items() if curve.data}


def figure_html(figure: go.Figure | dict[str, Any]) -> str:
    options: dict[str, Any] = {"full_html": False, "include_plotlyjs": False, "validate": False}
    return to_html(figure, config=plots.CONFIG, auto_play=False, **options)

"""Notebook 10: a run of `speakgr correct`, and its figures."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import plotly.graph_objects as go
from IPython.display import HTML

from speakgr import runs
from speakgr.correcting.marks import changes
from speakgr.course import views
from speakgr.course.lesson import lesson_folder
from speakgr.course.run import ITEMS, benchmark_files, model_name
from speakgr.data.pairs import read_pairs
from speakgr.errors import UserError
from speakgr.headless.parameters import REFERENCE, lesson_config, read_overrides, split_methods
from speakgr.report.plots import GREY, as_text, error_bars, in_a_row, method_colours, new_figure
from speakgr.runs.results import Row
from speakgr.tables import corrections_table
from speakgr.utils.files import bundled, read_json

ALL, CHANGES = "all", ("broken", "fixed")


@dataclass(frozen=True, repr=False)
class Corrections:
    folder: Path
    title: str
    methods: list[str]

    def __repr__(self) -> str:
        config = runs.read_config(self.folder)
        return f"{self.title}: {model_name(config.model.name)}, {Path(config.data.source).name}"

    @property
    def rows(self) -> dict[str, Row]:
        return self._chosen(read_json(self.folder / runs.CORRECTIONS_FILE))

    @property
    def benchmarks(self) -> dict[str, Any]:
        board = read_json(self.folder / runs.BENCHMARKS_FILE)
        return board | {"rows": list(self._chosen(board).values())}

    def _chosen(self, content: dict[str, Any]) -> dict[str, Row]:
        rows = {row["method"]: row for row in content["rows"]}
        if missing := [method for method in self.methods if method not in rows]:
            raise UserError(f"methods: {self!r} has no {missing[0]}. Choose from {list(rows)}.")
        return {name: rows[name] for name in ["base", *self.methods]}


def open_exam(
    profile: str = "course",
    data: str | None = None,
    model: str | None = None,
    seed: int | None = None,
    out: str | Path | None = None,
    methods: str | Sequence[str] = "crn",
    overrides: Mapping[str, Any] | Sequence[str] | str | None = None,
) -> Corrections:
    """As `open_lesson`. `data` is a file of pairs; with none, the sample's exam, beside `out`."""
    # One command gives its settings to every notebook, and `train` is for the others.
    own = {k: v for k, v in read_overrides(overrides).items() if not k.startswith("train.")}
    config, names = lesson_config(profile, data, model, seed, own), split_methods(methods)
    if profile == REFERENCE:
        return reference("exam", names)

    from transformers.utils.logging import disable_progress_bar

    from speakgr.correcting.experiment import correct

    disable_progress_bar()
    folder = lesson_folder(config, out, beside="" if data else "exam")
    correct(config, folder, names, benchmark_files(config), ITEMS)
    return Corrections(folder, "Your run", names)


def reference(name: str = "exam", methods: str | Sequence[str] | None = None) -> Corrections:
    """`exam` or `wikidata`, with all its methods or with those named."""
    folder = bundled("reference") / name
    names = split_methods(methods) or runs.read_manifest(folder)["methods"]
    return Corrections(folder, "Our reference run", names)


def marks(run: Corrections) -> HTML:
    return views.table(corrections_table(list(run.rows.values())), repr(run))


def benchmarks(run: Corrections) -> HTML:
    return views.benchmarks(run.benchmarks, run.title)


def against_capability(run: Corrections) -> go.Figure:
    """What was corrected, and beside it what was kept, with 95% intervals."""
    right = new_figure("Corrected", "Questions", "Share right")
    kept = new_figure("Capability", "Benchmark", "Score")
    drift = new_figure("Drift", "", "FKL (nats per token)").update_xaxes(showticklabels=False)
    board = {row["method"]: row["scores"] for row in run.benchmarks["rows"]}
    taken = [name for name in board["base"] if all(name in scores for scores in board.values())]
    for method, colour in ({"base": GREY} | method_colours(run.methods)).items():
        row, look = run.rows[method], {"name": as_text(method), "marker_color": colour}
        scores = {name: board[method][name] for name in taken}
        for panel, found, key in [(right, row["parts"], "right"), (kept, scores, "score")]:
            bars = [{key: own[key], "intervals": {key: own["interval"]}} for own in found.values()]
            x, y = [*map(as_text, found)], [bar[key] for bar in bars]
            panel.add_bar(x=x, y=y, error_y=error_bars(bars, key), **look)
        drift.add_bar(x=["all"], y=[row["fkl"]], error_y=error_bars([row], "fkl"), **look)
    return in_a_row(repr(run), [right, kept, drift]).update_layout(height=460)


def gates(run: Corrections) -> go.Figure:
    """The supervised loss and the gate by step. DPO follows the supervised steps."""
    loss = new_figure("Supervised loss", "Step", "Nats per token")
    gate = new_figure("The gate", "Step", "Gate").update_yaxes(rangemode="tozero")
    for method, colour in method_colours(run.methods).items():
        history = runs.read_history(run.folder / method)
        look = {"x0": 1, "name": as_text(method), "mode": "lines", "line_color": colour}
        loss.add_scatter(y=[step["loss"] for step in history if step["stage"] == "sft"], **look)
        if "gate" in history[0]:
            gate.add_scatter(y=[step["gate"] for step in history], **look)
    return in_a_row(repr(run), [loss, gate])


def changed(run: Corrections, method: str, part: str, change: str = ALL) -> HTML:
    """Every answer that was `broken` or `fixed`. Both `part` and `change` may be `all`."""
    pairs = read_pairs(runs.read_manifest(run.folder)["config"]["data"]["source"])
    said = (read_json(run.folder / name / runs.MEASURES_FILE)["said"] for name in (method, "base"))
    found = [one for one in changes(pairs, *said) if part in (ALL, one["part"])]
    kinds = {
        kind: [one for one in found if one["change"] == kind]
        for kind in CHANGES
        if change in (ALL, kind)
    }
    keys = ("change", "part", "question", "right", "before", "after")
    cells = [[one[key] for key in keys] for some in kinds.values() for one in some]
    cells = [[key.capitalize() for key in keys], *(cells or [["none", *[""] * 5]])]
    counts = " and ".join(f"{len(some)} {kind}" for kind, some in kinds.items())
    return views.table(cells, f"{run.title}, {method}, {part} questions: {counts}")

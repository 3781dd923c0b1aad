"""Draw the README's figure from the three seeds. It needs kaleido, and Chrome or Chromium."""

from pathlib import Path

import plotly.graph_objects as go

from speakgr.report import plots
from speakgr.runs import open_run

HERE = Path(__file__).parent
METHODS = ("sft", "speakgr", "nullspace", "nullspace+speakgr")
ROWS = {row["method"]: row for row in open_run(*HERE.glob("xquad-seeds/seed-*")).rows()}


def against_drift(title: str, measure: str, label: str) -> go.Figure:
    panel = plots.new_figure(title, "Drift (FKL, log scale); left is better", label)
    for method, colour in plots.method_colours(METHODS).items():
        row = ROWS[method]
        panel.add_scatter(
            x=[row["fkl"]],
            y=[row[measure]],
            error_x=plots.error_bars([row], "fkl"),
            error_y=plots.error_bars([row], measure),
            name=method,
            mode="markers",
            marker={"size": 10, "color": colour},
        )
    return panel.update_xaxes(type="log", tickvals=[0.01, 0.03, 0.1, 0.3, 1])


figure = plots.in_a_row(
    "SmolLM2-135M on XQuAD: means of three seeds, with 95% intervals",
    [
        against_drift("Searching", "mrr@10", "MRR@10, without rereading"),
        against_drift("Answering", "gold_f1", "F1 from the right passage"),
    ],
)
levels = {"BM25": ROWS["bm25"]["mrr@10"], "the original model": ROWS["base"]["gold_f1"]}
for column, (name, level) in enumerate(levels.items(), start=1):
    line = {"color": plots.GREY, "dash": "dot", "width": 1}
    figure.add_hline(level, line=line, label={"text": name, "textposition": "end"}, col=column)
figure.update_yaxes(range=[0.75, 1], col=1)
figure.write_image(HERE.parents[1] / "docs" / "headline.svg", width=820, height=440)

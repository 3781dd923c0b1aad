"""Draw the README's figure from the three seeds. It needs kaleido, and Chrome or Chromium."""

from pathlib import Path

import plotly.express as px

from speakgr.course.figures import by_measure
from speakgr.report import plots
from speakgr.runs import open_run

HERE = Path(__file__).parent
METHODS = ["sft", "speakgr", "nullspace", "nullspace+speakgr"]
PANELS = {  # each measure's title and axis, and the row that it is held against
    "mrr@10": ("Searching", "MRR@10, without rereading", "bm25", "BM25"),
    "gold_f1": ("Answering", "F1 from the right passage", "base", "the original model"),
}

table = open_run(*HERE.glob("xquad-seeds/seed-*")).table().set_index("method", drop=False)
trained = table.loc[METHODS].reset_index(drop=True)
points = by_measure(trained, *PANELS).merge(
    by_measure(trained, "fkl"), on="method", suffixes=("", "_fkl")
)
figure = px.scatter(
    points,
    x="value_fkl",
    y="value",
    error_x="above_fkl",
    error_x_minus="below_fkl",
    error_y="above",
    error_y_minus="below",
    color="method",
    color_discrete_map=plots.method_colours(METHODS),
    facet_col="measure",
    facet_col_spacing=0.1,
    log_x=True,
    labels={"value_fkl": "Drift (FKL, log scale); left is better", "method": ""},
    title="SmolLM2-135M on XQuAD: means of three seeds, with 95% intervals",
    template=plots.TEMPLATE,
)
for column, (measure, (title, axis, row, name)) in enumerate(PANELS.items(), start=1):
    figure.layout.annotations[column - 1].text = title
    figure.update_yaxes(title=axis, matches=None, showticklabels=True, col=column)
    line = {"color": plots.GREY, "dash": "dot", "width": 1}
    label = {"text": name, "textposition": "end"}
    figure.add_hline(table.loc[row, measure], line=line, label=label, col=column)
figure.update_traces(marker_size=10, error_x_thickness=1, error_y_thickness=1)
figure.update_xaxes(tickvals=[0.01, 0.03, 0.1, 0.3, 1]).update_layout(margin_t=80)
figure.update_yaxes(range=[0.75, 1], col=1)
figure.write_image(HERE.parents[1] / "docs" / "headline.svg", width=820, height=440)

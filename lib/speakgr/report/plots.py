"""Figures, with one colour for each method throughout. `pages/fit.js` fits them to a screen."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import cache
from hashlib import sha256
from html import escape
from importlib.resources import files
from itertools import count, cycle
from typing import Any

import plotly.graph_objects as go
import plotly.io
from plotly.subplots import make_subplots

from speakgr.report.labels import Point, place_names
from speakgr.runs.results import Row
from speakgr.tables import NEXT_ITEM, RETRIEVAL

GREY = "#777777"
PAPER = "rgba(255, 255, 255, 0.8)"  # behind a label
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = {"sft": "#D55E00", "speakgr": "#0072B2", "adaptive": "#009E73"}
COLOURS |= {"orbit": "#E69F00", "soup": "#CC79A7", "lora": "#56B4E9", "crn": "#000000"}
SALT = 568  # one that sets far apart the variants which the course shows together
ALIKE = 70  # colours nearer than this, in RGB, are taken for each other
DASHES = ("solid", "dash", "dashdot", "longdash")  # for lines whose colours are alike
CURVE_LABELS = {
    "retrieval_loss": ("Retrieval loss", "Nats per SID token"),
    "recall@1": ("Retrieval on validation queries", "Recall@1"),
    "fkl": ("Drift on the tuning text", "FKL (nats per token)"),
    "perplexity": ("Perplexity on the tuning text", "Perplexity"),
    "speak_loss": ("Speak loss on rollouts", "Nats per token"),
    "lambda": ("The speak loss's coefficient", "λ"),
    "smoothed_kl": ("Moving average of the speak loss", "K (nats per token)"),
    "distance": ("Distance before any merge", "In ORBIT's measure"),
    "sign_dissimilarity": ("Distance from the original", "Share of signs flipped"),
    "l2_distance": ("Distance from the original", "L2 distance"),
}
AXIS = {"gridcolor": "#EBF0F8", "zerolinecolor": "#EBF0F8", "automargin": True}
AXIS |= {"title": {"font_size": 13, "standoff": 8}}
STYLE = {
    "xaxis": AXIS,
    "yaxis": AXIS,
    "font_color": "#2A3F5F",
    "title": {"font_size": 14, "x": 0, "y": 1, "yanchor": "top", "pad": {"l": 8, "t": 24}},
    "legend": {"orientation": "h", "xref": "container", "x": 0, "yref": "container", "y": 0},
    "margin": {"l": 50, "r": 15, "t": 50, "b": 50},
    "hoverlabel_namelength": -1,
}
# A template of our own: plotly copies and checks its large ones for every figure.
LAYOUT = {"template": {"layout": STYLE}, "height": 400, "showlegend": True}
AROUND = 140  # pixels of a figure's height that go to its title, its x axis and a short legend
CONFIG = {"displaylogo": False, "showSendToCloud": False}
FIT = (files("speakgr") / "pages/fit.js").read_text(encoding="utf-8")
WIDTHS = (260, 350, 500, 700, 900)  # of the figures for which points' names are placed
FEW = 6  # more methods than this are a crowd
Histories = Mapping[str, Sequence[dict[str, Any]]]


class Figure(go.Figure):
    """Tells `fit.js` its plot's height, and brings that script along to a notebook."""

    def to_dict(self) -> dict[str, Any]:
        content = super().to_dict()
        layout = content["layout"]
        layout["meta"] = layout.get("meta", {}) | {"area": layout.get("height", 450) - AROUND}
        return content

    def _ipython_display_(self) -> None:
        from IPython.display import display_html

        plotly.io.show(self, config=CONFIG)
        display_html(f"<script>{FIT}</script>", raw=True)


def as_text(label: str) -> str:
    """plotly reads labels as HTML, but does not decode an escaped quotation mark."""
    return escape(label, quote=False)


def method_colours(methods: Sequence[str]) -> dict[str, str]:
    """A colour follows from the name alone, so it is the same beside any other methods."""
    return {method: COLOURS.get(method) or _colour_from(method) for method in methods}


@cache
def _colour_from(name: str) -> str:
    """The first of the name's hashes that is a strong colour, and unlike any of `COLOURS`."""

    def suits(colour: str) -> bool:
        red, green, blue = channels = bytes.fromhex(colour[1:])
        is_strong = max(channels) - min(channels) > 80 and 3 * red + 6 * green + blue < 1450
        return is_strong and not _look_alikes(colour, [*COLOURS.values(), GREY])

    hashes = (sha256(f"{SALT} {attempt} {name}".encode()).hexdigest() for attempt in count())
    return next(filter(suits, (f"#{digits[:6]}" for digits in hashes)))


def _look_alikes(colour: str, others: Sequence[str]) -> int:
    known = [bytes.fromhex(c[1:]) for c in [colour, *others] if re.fullmatch(r"#[\da-fA-F]{6}", c)]
    return sum(math.dist(known[0], other) < ALIKE for other in known[1:])


def new_figure(title: str, x: str, y: str) -> go.Figure:
    return Figure(layout=LAYOUT | {"title": title, "xaxis_title": x, "yaxis_title": y})


def in_a_row(title: str, panels: Sequence[go.Figure]) -> go.Figure:
    """Figures side by side, under one title and one legend. On a narrow screen they stack."""
    row = make_subplots(
        1, len(panels), horizontal_spacing=0.1, figure=new_figure(as_text(title), "", "")
    )
    named, domains = set(), [axis.domain for axis in row.select_xaxes()]
    for column, panel in enumerate(panels, start=1):
        for trace in panel.data:
            trace.update(legendgroup=trace.name, showlegend=trace.name not in named)
            row.add_trace(trace, 1, column)
            named.add(trace.name)
        row.update_xaxes(panel.layout.xaxis, row=1, col=column)
        row.update_yaxes(panel.layout.yaxis, row=1, col=column)
        axis = column if column > 1 else ""  # tied to its panel, so that it moves with it
        place = {"xref": f"x{axis} domain", "x": 0.5, "yref": f"y{axis} domain", "y": 1}
        text = panel.layout.title.text
        row.add_annotation(place, text=text, yanchor="bottom", showarrow=False, font_size=13)
    meta = {"panels": len(panels), "domains": domains}
    return row.update_layout(margin_t=80, meta=meta, legend_tracegroupgap=0)


def error_bars(rows: Sequence[Row], name: str) -> dict[str, Any]:
    below = [row[name] - row["intervals"][name][0] for row in rows]
    above = [row["intervals"][name][1] - row[name] for row in rows]
    return {"array": above, "arrayminus": below, "thickness": 1}


def named_points(
    figure: go.Figure,
    rows: Sequence[Row],
    x: str,
    y: str,
    colours: Mapping[str, str],
    *,
    intervals: bool = False,
    levels: Sequence[float] = (),
    front: Sequence[str] = (),
) -> go.Figure:
    """Add a point for each row, with its name beside it and a line through those of `front`.

    The y axis takes in `levels` too. Drift crowds near 0, so many methods get a log scale.
    """
    if not rows:
        return figure
    xs, ys = (
        [end for row in rows for end in [row[key], *(row["intervals"][key] if intervals else [])]]
        for key in (x, y)
    )
    is_log = x == "fkl" and len(rows) > FEW and max(xs) > 0
    floor = _log_axis(figure, xs) if is_log else -math.inf

    def along(value: float) -> float:
        return math.log10(max(value, floor)) if is_log else value

    x_range = _padded([*map(along, xs), *([0] if x == "fkl" and not is_log else [])])
    y_range = _padded([*ys, *levels])
    figure.update_layout(xaxis_range=x_range, yaxis_range=y_range, height=400 + 14 * len(rows))
    drawn = {row["method"]: (max(row[x], floor), row[y]) for row in rows}
    if front:
        line = dict(zip("xy", zip(*map(drawn.__getitem__, front), strict=True), strict=True))
        figure.add_scatter(**line, name="Pareto front", mode="lines", line_color="#cccccc")

    points = [(along(row[x]), row[y]) for row in rows]
    # A long name breaks before each setting.
    names = [name.replace("@", "\n@") if len(name) > 24 else name for name in drawn]
    height = figure.layout.height - AROUND
    places = {w: place_names(names, points, x_range, y_range, w - 80, height) for w in WIDTHS}
    for index, (row, name, (left, up)) in enumerate(zip(rows, names, points, strict=True)):
        method, colour = row["method"], colours[row["method"]]
        # A point that later ones would cover is larger, and shows as a ring around them.
        near = (0.02 * (x_range[1] - x_range[0]), 0.01 * (y_range[1] - y_range[0]))
        covers = sum(
            abs(a - left) < near[0] and abs(b - up) < near[1] for a, b in points[index + 1 :]
        )
        bars = (
            {"error_x": error_bars([row], x), "error_y": error_bars([row], y)} if intervals else {}
        )
        figure.add_scatter(
            x=[drawn[method][0]],
            y=[up],
            **{key: bar | {"width": 0, "thickness": 0.7} for key, bar in bars.items()},
            name=as_text(method),
            meta=method,
            showlegend=False,
            hovertemplate=f"{row[x]:.3f}, {row[y]:.3f}",
            marker={
                "size": 10 + 8 * covers,
                "color": colour,
                "line": {"color": "white", "width": 1},
            },
            mode="markers",
        )
        figure.add_annotation(
            places[700][index],  # the width of a figure that is written to a file
            x=left,
            y=up,
            axref="x",
            ayref="y",
            text=as_text(name).replace("\n", "<br>"),
            name=method,
            font={"size": 11, "color": colour},
            bgcolor=PAPER,
            borderpad=0,
            arrowcolor=colour,
            arrowwidth=0.7,
            standoff=4 + 4 * covers,
        )
    return figure.update_layout(meta={"labels": list(places.items())})


def _padded(values: Sequence[float]) -> Point:
    margin = 0.08 * (max(values) - min(values)) or 0.05
    return min(values) - margin, max(values) + margin


def _log_axis(figure: go.Figure, values: Sequence[float]) -> float:
    """Returns where to draw 0, which a log scale lacks: a step before the least other value."""
    least = min(value for value in values if value > max(values) / 1e4)
    powers = range(math.floor(math.log10(least)), math.ceil(math.log10(max(values))) + 1)
    ticks = {digit * 10.0**power for power in powers for digit in (1, 3)}
    texts = {tick: f"{tick:g}" for tick in sorted(ticks) if tick >= least}
    texts |= {least / 2: "0"} if min(values) < least else {}
    title = figure.layout.xaxis.title.text.replace("per token)", "per token, log scale)")
    figure.update_xaxes(
        type="log", tickvals=list(texts), ticktext=list(texts.values()), title=title
    )
    return least / 2


def recall_against_drift(
    rows: Sequence[Row], colours: Mapping[str, str], recall: str = "recall@1"
) -> go.Figure:
    """A point for each trained method. Rankers without a model are level lines."""
    x, y = "FKL on test text (nats per token)", f"{(RETRIEVAL | NEXT_ITEM)[recall]} on the test set"
    figure = new_figure("Upper left is better", x, y)
    trained = [row for row in rows if row["method"] in colours]
    levels = {r["method"]: r[recall] for r in rows if r not in trained and r[recall] is not None}
    for (name, level), dash in zip(levels.items(), cycle(("dot", "dash", "dashdot"))):
        line = {"color": GREY, "dash": dash, "width": 1}
        figure.add_hline(level, line=line, name=as_text(name), showlegend=True)
    return named_points(
        figure, trained, "fkl", recall, colours, intervals=True, levels=[*levels.values()]
    )


def training_curve(histories: Histories, colours: Mapping[str, str], key: str) -> go.Figure:
    """`key` by step, for each method that records it."""
    title, unit = CURVE_LABELS[key]
    figure = new_figure(title, "Step", unit)
    drawn: list[str] = []
    for method, history in histories.items():
        records = [record for record in history if key in record]
        if records:
            alikes = 0 if method in COLOURS else _look_alikes(colours[method], drawn)
            drawn.append(colours[method])
            figure.add_scatter(
                x=[record["step"] for record in records],
                y=[record[key] for record in records],
                name=as_text(method),
                meta=method,
                mode="lines" if len(records) == len(history) else "lines+markers",
                line={"color": colours[method], "width": 1.5, "dash": DASHES[alikes % len(DASHES)]},
            )
    figure.layout.height += 10 * max(len(drawn) - FEW, 0)  # in a file, the legend takes from it
    return figure.update_yaxes(rangemode="tozero")


def mark_targets(
    figure: go.Figure,
    settings: Mapping[str, Mapping[str, Any]],
    colours: Mapping[str, str],
    column: int | str = "all",
) -> None:
    """Draw the ε of each method that has one."""
    for method, found in settings.items():
        if epsilon := found.get("adaptive.epsilon"):
            line = {"color": colours[method], "dash": "dot", "width": 1}
            # On the left, where the curve is still near zero.
            label = {"annotation_text": f"ε = {epsilon:g}", "annotation_position": "top left"}
            label["annotation_bgcolor"] = PAPER
            figure.add_hline(
                epsilon, line=line, col=column, name=method, annotation_name=method, **label
            )

"""The curve and the trade-off, each drawn from a data frame, with one colour for each method.

The report, the export and the course all draw through these two. `pages/fit.js` fits any figure
with our template to a screen.
"""

import math
from collections.abc import Iterable, Mapping
from functools import cache, partial
from hashlib import sha256
from html import escape
from importlib.resources import files
from itertools import count, cycle
from typing import TYPE_CHECKING

import numpy as np
import plotly.graph_objects as go

from speakgr.measure.pareto import pareto_front
from speakgr.report.labels import Point, place_names

if TYPE_CHECKING:
    from pandas import DataFrame, Series

GREY = "#777777"
PAPER = "rgba(255, 255, 255, 0.8)"  # behind a label
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = {
    "base": GREY,
    "sft": "#D55E00",
    "speakgr": "#0072B2",
    "adaptive": "#009E73",
    "orbit": "#E69F00",
    "soup": "#CC79A7",
    "lora": "#56B4E9",
    "crn": "#000000",
}
SALT = 0  # one that sets far apart the variants which the course shows together
ALIKE = 70  # colours nearer than this, in RGB, are taken for each other
DASHES = ("solid", "dash", "dashdot", "longdash")  # for lines whose colours are alike
# What an axis says. Any other key stands for itself.
LABELS = {
    "loss": "Loss",
    "retrieval_loss": "Retrieval loss (nats per token)",
    "recall@1": "Recall@1",
    "mrr@10": "MRR@10",
    "ndcg@10": "NDCG@10",
    "fkl": "FKL (nats per token)",
    "perplexity": "Perplexity",
    "speak_loss": "Speak loss (nats per token)",
    "lambda": "Coefficient λ",
    "smoothed_kl": "K, the smoothed speak loss",
    "distance": "Distance, before any merge",
    "sign_dissimilarity": "Share of signs flipped",
    "l2_distance": "L2 distance from the original",
}
AXIS = {
    "gridcolor": "#EBF0F8",
    "zerolinecolor": "#EBF0F8",
    "automargin": True,
    "exponentformat": "none",
    "title": {"font_size": 13, "standoff": 8},
}
# Small, since plotly copies and checks a template for every figure.
TEMPLATE = {
    "layout": {
        "meta": "speakgr",  # by which fit.js knows our figures
        "xaxis": AXIS,
        "yaxis": AXIS,
        "colorway": [GREY, "#6A3D9A", "#7F8C00", "#B2182B"],  # for what is not a method
        "font_color": "#2A3F5F",
        "title": {"font_size": 14, "x": 0, "y": 1, "yanchor": "top", "pad": {"l": 8, "t": 24}},
        "legend": {
            "orientation": "h",
            "xref": "container",
            "x": 0,
            "yref": "container",
            "y": 0,
            "tracegroupgap": 0,
        },
        "margin": {"l": 50, "r": 15, "t": 50, "b": 50},
        "hoverlabel_namelength": -1,
    },
    "data": {"bar": [{"error_y_thickness": 1}]},
}
HEIGHT = 400
AROUND = 140  # pixels of a figure's height that go to its title, its x axis and a short legend
CONFIG = {"displaylogo": False, "showSendToCloud": False}
FIT = (files("speakgr.pages") / "fit.js").read_text(encoding="utf-8")
WIDTHS = (260, 350, 500, 700, 900)  # of the figures for which points' names are placed
FEW = 6  # more methods than this are a crowd
# A point's place on each axis of the trade-off, and the ends of its interval.
ACROSS = ["x", "left", "right"]
UP = ["y", "bottom", "top"]


def curves(steps: "DataFrame", *keys: str, title: str = "") -> go.Figure:
    """A panel for each key, with a line for each method that records it.

    `steps` has a row for each `method` and `step`. Rows that name another run in the column
    `dotted` get dotted lines of their own. `fkl_low` and `fkl_high` bound a band around `fkl`.
    """
    colours = method_colours(steps["method"].unique())
    dashes = _dashes(colours)
    # In a file, a long legend takes its room from the plot.
    figure = _new_figure(title, height=HEIGHT + 10 * max(len(colours) - FEW, 0))
    figure.set_subplots(1, len(keys), horizontal_spacing=0.1)
    steps = steps.reindex(columns=["method", "dotted", "step", *with_intervals(*keys)])
    steps["dotted"] = steps["dotted"].astype(object).fillna("")
    for column, key in enumerate(keys, start=1):
        recorded = steps.dropna(subset=key)
        for (method, dotted), own in recorded.groupby(["method", "dotted"], sort=False):
            name = as_text(f"{method}, {dotted}" if dotted else method)
            is_sparse = len(own) < max(own["step"].max(), 10)
            add = partial(
                figure.add_scatter,
                xaxis=f"x{column}",
                yaxis=f"y{column}",
                name=name,
                meta=method,  # by which the report hides a method
                legendgroup=name,
                line_color=colours[method],
            )
            add(
                x=own["step"].tolist(),
                y=own[key].tolist(),
                showlegend=all(trace.name != name for trace in figure.data),
                mode="lines+markers" if is_sparse and not dotted else "lines",
                line_dash="dot" if dotted else dashes[method],
                line_width=1.5,
            )
            if own[f"{key}_low"].notna().any():
                add(
                    x=[*own["step"], *own["step"][::-1]],
                    y=[*own[f"{key}_low"], *own[f"{key}_high"][::-1]],
                    showlegend=False,
                    mode="lines",
                    fill="toself",
                    line_width=0,
                    opacity=0.4,
                )
        figure.layout[f"xaxis{column}"].title = "Step" if len(recorded) else "This run has none"
        figure.layout[f"yaxis{column}"].update(title=label(key), rangemode="tozero")
    return figure


def mark_targets(
    figure: go.Figure, targets: Mapping[str, float], column: int | str = "all"
) -> go.Figure:
    """Draw each method's ε across a panel of `curves`."""
    for method, colour in method_colours(targets).items():
        figure.add_hline(
            targets[method],
            col=column,
            name=method,
            line={"color": colour, "dash": "dot", "width": 1},
            annotation={"text": f"ε = {targets[method]:g}", "name": method, "bgcolor": PAPER},
            annotation_position="top left",  # where the curve is still near zero
        )
    return figure


def trade_off(
    table: "DataFrame", y: str, *, title: str = "", intervals: bool = True, front: bool = False
) -> go.Figure:
    """A named point for each method of `table`, with the Pareto front if that is asked for.

    Less is better of `fkl`, which runs across, and more of `y`. A row with no `fkl`, such as
    BM25's, is a level line.
    """
    if not intervals:
        table = table.filter(["method", "fkl", y])
    rows = table.set_index("method").reindex(columns=with_intervals("fkl", y)).astype(float)
    rows.columns = ACROSS + UP
    rows["value"] = rows.x  # a log scale draws 0 elsewhere
    points = rows.dropna(subset=["x", "y"]).copy()
    figure = _new_figure(
        title,
        xaxis_title=f"{label('fkl')}; left is better",
        yaxis_title=label(y),
        height=HEIGHT + 14 * len(points),
    )
    levels = rows.drop(points.index).y.dropna()
    for (name, level), dash in zip(levels.items(), cycle(("dot", "dash", "dashdot"))):
        line = {"color": GREY, "dash": dash, "width": 1}
        figure.add_hline(level, line=line, name=as_text(name), showlegend=True)
    if points.empty:
        return figure

    across = points[ACROSS]
    if len(points) > 3 and points.x.max() > 0:  # drift crowds near 0
        points[ACROSS] = across.clip(lower=_log_axis(figure, across.stack()))
        across = np.log10(points[ACROSS])
    if front:
        gains = {p.Index: (-p.value, p.y) for p in points.itertuples()}
        edge = points.loc[pareto_front(gains)]
        figure.add_scatter(
            x=list(edge.x), y=list(edge.y), name="Pareto front", mode="lines", line_color="#ccc"
        )
    ranges = [_padded(*across.stack()), _padded(*points[UP].stack(), *levels)]
    _add_points(figure, points, np.column_stack([across.x, points.y]), ranges)
    return figure.update_layout(xaxis_range=ranges[0], yaxis_range=ranges[1])


def with_intervals(*keys: str) -> list[str]:
    """The columns that hold these figures and the ends of their intervals."""
    return [key + end for key in keys for end in ("", "_low", "_high")]


def _add_points(
    figure: go.Figure, points: "DataFrame", spots: np.ndarray, ranges: list[Point]
) -> None:
    """Each with its error bars and its name. `spots` and `ranges` are in the axes' own units."""
    # A long name breaks before each setting.
    names = [name.replace("@", "\n@") if len(name) > 24 else name for name in points.index]
    area = figure.layout.height - AROUND
    places = {wide: place_names(names, spots, ranges, (wide - 80, area)) for wide in WIDTHS}
    figure.update_layout(meta={"labels": list(places.items())})
    colours = method_colours(points.index)
    near = np.ptp(ranges, axis=1) * (0.02, 0.01)
    for index, (method, x, left, right, y, bottom, top, value) in enumerate(points.itertuples()):
        # A point that later ones would cover is larger, and shows as a ring around them.
        covers = (abs(spots[index + 1 :] - spots[index]) < near).all(1).sum()
        figure.add_scatter(
            x=[x],
            y=[y],
            error_x=_error_bar(x - left, right - x),
            error_y=_error_bar(y - bottom, top - y),
            name=as_text(method),
            meta=method,
            showlegend=False,
            hovertemplate=f"{value:.3f}, {y:.3f}",
            mode="markers",
            marker_size=10 + 8 * covers,
            marker_color=colours[method],
            marker_line_color="white",
            marker_line_width=1,
        )
        figure.add_annotation(
            places[700][index],  # the width of a figure that is written to a file
            x=spots[index, 0],
            y=y,
            axref="x",
            ayref="y",
            text=as_text(names[index]).replace("\n", "<br>"),
            name=method,
            font_size=11,
            font_color=colours[method],
            bgcolor=PAPER,
            borderpad=0,
            arrowcolor=colours[method],
            arrowwidth=0.7,
            standoff=4 + 4 * covers,
        )


def _error_bar(below: float, above: float) -> dict[str, object]:
    return {"arrayminus": [below], "array": [above], "width": 0, "thickness": 0.7}


def _log_axis(figure: go.Figure, values: "Series") -> float:
    """Make the x axis logarithmic. Returns where it draws 0: a step before the least value."""
    least = values[values > values.max() / 1e4].min()
    ticks = (digit * 10.0**power for power in range(-9, 3) for digit in (1, 2, 5))
    texts = {tick: f"{tick:g}" for tick in ticks if tick >= least}
    if values.min() < least:
        texts[least / 2] = "0"
    title = figure.layout.xaxis.title.text.replace(")", ", log scale)")
    figure.update_xaxes(type="log", tickvals=[*texts], ticktext=[*texts.values()], title=title)
    return least / 2


def _padded(*values: float) -> Point:
    """A range that holds the values, any of which may be missing."""
    low = np.nanmin(values)
    high = np.nanmax(values)
    margin = 0.08 * (high - low) or 0.05
    return low - margin, high + margin


def _new_figure(title: str, **layout: object) -> go.Figure:
    return go.Figure(layout=dict(layout, template=TEMPLATE, title=as_text(title), showlegend=True))


def label(key: str) -> str:
    return LABELS.get(key) or as_text(key)


def as_text(text: str) -> str:
    """`text`, safe as a label. plotly reads HTML, but does not decode a quotation mark."""
    return escape(text, quote=False)


def method_colours(methods: Iterable[str]) -> dict[str, str]:
    """A colour follows from the name alone, so it is the same beside any other methods.

    A remark after a comma and a space, as in `sft, 1e-4`, is no part of the name.
    """
    return {method: _colour_of(method.partition(", ")[0]) for method in methods}


@cache
def _colour_of(name: str) -> str:
    """One of `COLOURS`, or else the first of the name's hashes that is strong and unlike them."""

    def suits(colour: str) -> bool:
        red, green, blue = channels = bytes.fromhex(colour[1:])
        is_strong = max(channels) - min(channels) > 80 and 3 * red + 6 * green + blue < 1450
        return is_strong and not _look_alikes(colour, COLOURS.values())

    hashes = (sha256(f"{SALT} {attempt} {name}".encode()).hexdigest() for attempt in count())
    return COLOURS.get(name) or next(filter(suits, (f"#{digits[:6]}" for digits in hashes)))


def _look_alikes(colour: str, others: Iterable[str]) -> int:
    own = bytes.fromhex(colour[1:])
    return sum(math.dist(own, bytes.fromhex(other[1:])) < ALIKE for other in others)


def _dashes(colours: Mapping[str, str]) -> dict[str, str]:
    """A method's line differs in its dashes from the earlier ones of a like colour."""
    dashes: dict[str, str] = {}
    for method, colour in colours.items():
        alikes = 0 if method in COLOURS else _look_alikes(colour, map(colours.__getitem__, dashes))
        dashes[method] = DASHES[alikes % len(DASHES)]
    return dashes

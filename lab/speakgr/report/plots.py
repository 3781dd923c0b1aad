"""The curve and the trade-off, each drawn from a data frame, with one colour for each method.

The report, the export and the course all draw through these two. `pages/fit.js` fits any figure
with our template to a screen.
"""

import textwrap
from collections.abc import Mapping
from html import escape
from importlib.resources import files
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
import plotly.graph_objects as go

from speakgr.measure.pareto import pareto_front
from speakgr.report.axes import Axis, needs_log_scale
from speakgr.report.colours import GREY, line_dashes
from speakgr.report.colours import method_colours as method_colours
from speakgr.report.labels import place_names
from speakgr.runs.folder import kind_of
from speakgr.runs.results import UNTRAINED

if TYPE_CHECKING:
    from pandas import DataFrame, Series

PAPER = "rgba(255, 255, 255, 0.8)"  # behind a label
FRONT = "Pareto front"
# What an axis says. Any other key stands for itself.
LABELS = {
    "loss": "Loss",
    "retrieval_loss": "Retrieval loss (nats per token)",
    "recall@1": "Recall@1",
    "recall@10": "Recall@10",
    "mrr@10": "MRR@10",
    "ndcg@10": "NDCG@10",
    "fkl": "FKL (nats per token)",
    "perplexity": "Perplexity",
    "speak_loss": "Speak loss (nats per token)",
    "replay_loss": "Replay loss (nats per token)",
    "budget_fkl": "FKL against the budget (nats per token)",
    "pull": "Regularisation strength",
    "lambda": "Coefficient λ",
    "smoothed_kl": "K, the smoothed speak loss",
    "distance": "Distance, before any merge",
    "sign_dissimilarity": "Fraction of signs flipped",
    "l2_distance": "L2 distance from the base model",
}
AXIS = {
    "gridcolor": "#EBF0F8",
    "zerolinecolor": "#EBF0F8",
    "automargin": True,
    "exponentformat": "none",
    "minorloglabels": "complete",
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
FILE_WIDTH = 700  # of a figure that is written to a file
FEW = 6  # more methods than this are a crowd
# A point's place on each axis of the trade-off, and the ends of its interval.
ACROSS = ["x", "left", "right"]
UP = ["y", "bottom", "top"]
ByMethod = Mapping[str, str] | None


def curves(
    steps: "DataFrame",
    *keys: str,
    title: str = "",
    names: ByMethod = None,
    colours: ByMethod = None,
) -> go.Figure:
    """Draw a panel for each key, with a line for each method that records it.

    `steps` has a row for each `method` and `step`, or one for each seed, which are then averaged.
    Rows that name another run in the column `dotted` get dotted lines of their own. `fkl_low` and
    `fkl_high` bound a band around `fkl`. `names` and `colours` replace those of the methods.
    """
    steps = by_variant(steps)
    steps = steps.reindex(columns=["method", "dotted", "step", "seeds", *with_intervals(*keys)])
    steps["dotted"] = steps["dotted"].astype(object).fillna("")
    colours = _colours(steps["method"], colours)
    dashes = line_dashes(colours)
    # In a file, a long legend takes its room from the plot.
    figure = _new_figure(title, height=HEIGHT + 20 * max(len(colours) - FEW, 0))
    figure.set_subplots(1, len(keys), horizontal_spacing=0.1)
    for column, key in enumerate(keys, start=1):
        recorded = steps.dropna(subset=key)
        if recorded.duplicated(["method", "dotted", "step"]).any():
            recorded = over_seeds(recorded, key)
        seeds_differ = recorded.groupby("method")["seeds"].max().nunique() > 1
        for (method, dotted), own in recorded.groupby(["method", "dotted"], sort=False):
            remarks = [dotted] if dotted else []
            if seeds_differ:
                remarks.append(_seeds_text(own["seeds"].max()))
            name = ", ".join([(names or {}).get(method, method), *remarks])
            name = _as_lines(_wrap(name, 80))
            style = {
                "xaxis": f"x{column}",
                "yaxis": f"y{column}",
                "name": name,
                "meta": method,  # by which the report hides a method
                "legendgroup": name,
                "line_color": colours[method],
            }
            is_sparse = len(own) < max(own["step"].max(), 10)
            figure.add_scatter(
                x=own["step"].tolist(),
                y=own[key].tolist(),
                showlegend=all(trace.name != name for trace in figure.data),
                mode="lines+markers" if is_sparse and not dotted else "lines",
                line_dash="dot" if dotted else dashes[method],
                line_width=1.5,
                **style,
            )
            if own[f"{key}_low"].notna().any():
                _add_band(figure, own, key, style)
        figure.layout[f"xaxis{column}"].title = "Step" if len(recorded) else "This run has none"
        figure.layout[f"yaxis{column}"].update(title=label(key), rangemode="tozero")
    return figure


def _add_band(figure: go.Figure, steps: "DataFrame", key: str, style: dict[str, Any]) -> None:
    """Shade the range around one line. Where a step has no range, the band narrows to the line."""
    low = steps[f"{key}_low"].fillna(steps[key])
    high = steps[f"{key}_high"].fillna(steps[key])
    figure.add_scatter(
        x=[*steps["step"], *steps["step"][::-1]],
        y=[*low, *high[::-1]],
        showlegend=False,
        mode="lines",
        fill="toself",
        line_width=0,
        opacity=0.4,
        **style,
    )


def over_seeds(steps: "DataFrame", key: str) -> "DataFrame":
    """Average a key over the seeds that have reached each step, and give the range that they span.

    The range is empty where it would have no width.
    """
    columns = [column for column in ("method", "dotted", "step") if column in steps]
    by_step = steps.dropna(subset=key).groupby(columns, sort=False)[key]
    low, high = f"{key}_low", f"{key}_high"
    means = by_step.agg(**{key: "mean", "seeds": "count", low: "min", high: "max"}).reset_index()
    means[[low, high]] = means[[low, high]].where(means[low] < means[high])
    return means


def by_variant(frame: "DataFrame") -> "DataFrame":
    """Name the methods of a grid by their `variant`, and keep each of their results once.

    A grid repeats a method under each value of a setting that it does not read.
    """
    if "variant" not in frame.select_dtypes(exclude="number"):
        return frame
    frame = frame.assign(method=frame["variant"]).reset_index(drop=True)
    if "seeds" in frame:  # of a repeated row, keep the mean over the most seeds
        frame = frame.sort_values("seeds", ascending=False, kind="stable")
    columns = [column for column in ("method", "seed", "step") if column in frame]
    return frame.drop_duplicates(columns).sort_index()


def mark_targets(
    figure: go.Figure, targets: Mapping[str, float], column: int | str = "all"
) -> go.Figure:
    """Draw each method's ε across a panel of `curves`, in the colour of its line."""
    colours = method_colours(targets)
    heights = list(targets.values())
    for trace in figure.select_traces(col=None if column == "all" else column):
        heights.extend(trace.y)
        if trace.meta in targets:
            colours[trace.meta] = trace.line.color
    for method, epsilon in targets.items():
        # Unlike an annotation, a shape's label stays with it when the axis becomes logarithmic.
        # It stands at the left, where the curve is near zero, and under a line that is high up.
        anchor = "top" if epsilon > max(heights) / 2 else "bottom"
        figure.add_hline(
            epsilon,
            col=column,
            name=method,
            line={"color": colours[method], "dash": "dot", "width": 1},
            label_text=f"ε = {epsilon:g}",
            label_font_color=colours[method],
            label_textposition="start",
            label_yanchor=anchor,
        )
    return figure


def trade_off(
    table: "DataFrame",
    y: str,
    *,
    title: str = "",
    intervals: bool = True,
    front: bool = False,
    names: ByMethod = None,
    colours: ByMethod = None,
) -> go.Figure:
    """Draw a named point for each method of `table`, with the Pareto front if that is asked for.

    Less is better of `fkl`, which runs across, and more of `y`. A row with no `fkl`, such as
    BM25's, is a level line, and so is the untrained student, which traded nothing. A point from
    fewer `seeds` than others is hollow. `names` and `colours` replace those of the methods. Either
    axis can be made logarithmic afterwards.
    """
    columns = [*with_intervals("fkl", y), "seeds"]
    rows = by_variant(table).set_index("method").reindex(columns=columns).astype(float)
    rows.columns = [*ACROSS, *UP, "seeds"]
    rows["text"] = [(names or {}).get(method, method) for method in rows.index]
    rows.loc[rows.index.map(kind_of) == UNTRAINED, ACROSS] = np.nan
    rows = rows.dropna(subset="y")
    points = rows.dropna(subset="x")
    levels = rows.drop(points.index)
    titles = {"xaxis": f"{label('fkl')}; left is better", "yaxis": label(y)}
    figure = _new_figure(
        title,
        xaxis_title=titles["xaxis"],
        yaxis_title=titles["yaxis"],
        height=HEIGHT + 14 * len(points),
    )
    for level, dash in zip(levels.itertuples(), cycle(("dot", "dash", "dashdot"))):
        line = {"color": (colours or {}).get(level.Index, GREY), "dash": dash, "width": 1}
        figure.add_hline(level.y, line=line, name=as_text(level.text), showlegend=True)
    if points.empty:
        return figure

    if front:
        figure.add_scatter(name=FRONT, mode="lines", line_color="#ccc")
    _add_points(figure, points, _colours(points.index, colours))
    if len(points) > 3 and needs_log_scale(points.x):  # drift crowds near 0
        figure.update_xaxes(type="log")
    our_layout = {f"{axis}.title.text": text for axis, text in titles.items()}

    def lay_out(*_: object) -> None:
        """Fit the axes, the points and their names to the scale that each axis now has."""
        # The axes hold the intervals even when those are hidden, so that a control can show them.
        values = {"xaxis": rows[ACROSS].to_numpy(), "yaxis": rows[UP].to_numpy()}
        axes = {
            name: Axis(titles[name], values[name], figure.layout[name].type == "log")
            for name in titles
        }
        for name, axis in axes.items():
            for key, value in axis.layout.items():
                path = f"{name}.{key}"
                if figure.layout[path] == our_layout.get(path):  # or else the reader has set it
                    figure.layout[path] = value
                    our_layout[path] = figure.layout[path]
        _place_points(figure, points, axes["xaxis"], axes["yaxis"], intervals)
        for shape, height in zip(figure.layout.shapes, axes["yaxis"].drawn(levels.y), strict=False):
            shape.update(y0=height, y1=height)

    lay_out()
    # plotly reads ranges and annotations as logarithms on a log axis, and does not convert them.
    figure.layout.on_change(lay_out, "xaxis.type", "yaxis.type")
    return figure


def with_intervals(*keys: str) -> list[str]:
    """List the columns that hold these metrics and the ends of their intervals."""
    return [key + end for key in keys for end in ("", "_low", "_high")]


def _add_points(figure: go.Figure, points: "DataFrame", colours: Mapping[str, str]) -> None:
    """Add a marker and a name for each point, which `_place_points` then puts in place."""
    most_seeds = points.seeds.max()
    for point in points.itertuples():
        colour = colours[point.Index]
        figure.add_scatter(
            name=as_text(point.text),
            meta=point.Index,
            showlegend=False,
            hovertemplate=f"{point.x:.3f}, {point.y:.3f}",
            mode="markers",
            marker=_marker(colour, point.seeds, most_seeds),
        )
        figure.add_annotation(
            axref="x",
            ayref="y",
            text=_as_lines(_point_name(point.text)),
            name=point.Index,
            font_size=11,
            font_color=colour,
            bgcolor=PAPER,
            borderpad=0,
            arrowcolor=colour,
            arrowwidth=0.7,
        )
    if points.seeds.nunique() > 1:
        for seeds in sorted(points.seeds.dropna().unique(), reverse=True):
            marker = _marker(GREY, seeds, most_seeds)
            name = _seeds_text(seeds)
            figure.add_scatter(x=[None], y=[None], name=name, mode="markers", marker=marker)


def _place_points(
    figure: go.Figure, points: "DataFrame", across: Axis, up: Axis, intervals: bool
) -> None:
    """Move each point, with its error bars and its name, and the front to their places."""
    drawn = points.copy()
    drawn[ACROSS] = across.drawn(points[ACROSS])
    drawn[UP] = up.drawn(points[UP])
    if not intervals:
        drawn[["left", "right", "bottom", "top"]] = np.nan
    gains = {point.Index: (-point.x, point.y) for point in points.itertuples()}
    edge = drawn.loc[pareto_front(gains)]
    figure.update_traces(x=list(edge.x), y=list(edge.y), selector={"name": FRONT, "meta": None})

    spots = np.column_stack([across.position(points.x), up.position(points.y)])  # (points, 2)
    ranges = [figure.layout.xaxis.range, figure.layout.yaxis.range]
    names = [_point_name(text) for text in points.text]
    height = figure.layout.height - AROUND
    places = {width: place_names(names, spots, ranges, (width - 80, height)) for width in WIDTHS}
    figure.update_layout(meta={"labels": list(places.items())})
    near = np.ptp(ranges, axis=1) * (0.02, 0.01)
    markers = [trace for trace in figure.data if trace.meta is not None]
    for index, point in enumerate(drawn.itertuples()):
        # A point that later ones would cover is larger, and shows as a ring around them.
        covers = (abs(spots[index + 1 :] - spots[index]) < near).all(1).sum()
        markers[index].update(
            x=[point.x],
            y=[point.y],
            error_x=_error_bar(point.x - point.left, point.right - point.x),
            error_y=_error_bar(point.y - point.bottom, point.top - point.y),
            marker_size=10 + 8 * covers,
        )
        figure.layout.annotations[index].update(
            places[FILE_WIDTH][index],
            x=spots[index, 0],
            y=spots[index, 1],
            standoff=4 + 4 * covers,
        )


def _marker(colour: str, seeds: float, most_seeds: float) -> dict[str, Any]:
    """Style a point: a hollow circle for one seed beside means, or a diamond for too few others."""
    if seeds < most_seeds:
        symbol = "circle-open" if seeds == 1 else "diamond-open"
        return {"color": colour, "size": 10, "symbol": symbol, "line_width": 2}
    return {"color": colour, "size": 10, "line_color": "white", "line_width": 1}


def _seeds_text(seeds: float) -> str:
    """Say how many seeds a point or a line stands for."""
    return "1 seed" if seeds == 1 else f"mean of {seeds:.0f} seeds"


def _error_bar(below: float, above: float) -> dict[str, object]:
    """Describe one point's error bar, which is not drawn if its lengths are NaN."""
    return {"arrayminus": [below], "array": [above], "width": 0, "thickness": 0.7}


def _point_name(name: str) -> str:
    """Break a long name into lines: at its spaces, or else before each of its settings."""
    if len(name) <= 24:
        return name
    return _wrap(name, 24) if " " in name else name.replace("@", "\n@")


def _wrap(text: str, width: int) -> str:
    """Break text at its spaces into lines of about `width` characters."""
    return textwrap.fill(text, width, break_long_words=False, break_on_hyphens=False)


def _colours(methods: "Series", chosen: ByMethod) -> dict[str, str]:
    """Return each method's chosen colour, or else its usual one."""
    usual = method_colours(methods.unique())
    return {method: (chosen or {}).get(method, colour) for method, colour in usual.items()}


def _new_figure(title: str, **layout: object) -> go.Figure:
    """Return an empty figure with our template."""
    return go.Figure(layout=dict(layout, template=TEMPLATE, title=as_text(title), showlegend=True))


def label(key: str) -> str:
    """Return the title of an axis that shows this key."""
    return LABELS.get(key) or as_text(key)


def as_text(text: str) -> str:
    """Escape text for a label. plotly reads HTML, but does not decode a quotation mark."""
    return escape(text, quote=False)


def _as_lines(text: str) -> str:
    """Escape text for a label, and keep its line breaks."""
    return as_text(text).replace("\n", "<br>")

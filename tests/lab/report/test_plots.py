"""What a reader does to a figure after it is made: other scales, and intervals on or off."""

import math

import pandas as pd
import pytest

from speakgr.report import plots

TABLE = pd.DataFrame(
    [
        ("bm25", None, None, None, 0.95, 0.9, 0.99),
        ("base", 0.0, None, None, 0.0, None, None),
        ("sft", 5.0, 2.0, 8.0, 0.6, 0.3, 1.0),
        ("speakgr", 0.2, 0.0, 0.5, 0.5, 0.45, 0.55),
    ],
    columns=["method", *plots.with_intervals("fkl", "mrr@10")],
)


def position(figure, axis, value):
    """Where plotly draws a trace's value, in the units of its ranges and annotations."""
    return math.log10(value) if figure.layout[f"{axis}axis"].type == "log" else value


def assert_whole(figure, ranges_of=None):
    """Each name points at its own point, and all lie inside the axes with their intervals."""
    points = {trace.meta: trace for trace in figure.data if trace.meta}
    assert [label.name for label in figure.layout.annotations] == list(points)
    for axis in "xy":
        low, high = (ranges_of or figure).layout[f"{axis}axis"].range
        for label in figure.layout.annotations:
            point = points[label.name]
            [value] = point[axis]
            assert label[axis] == pytest.approx(position(figure, axis, value))
            assert low < label[axis] < high and low < label[f"a{axis}"] < high
            bar = point[f"error_{axis}"]
            for end in (value - bar.arrayminus[0], value + bar.array[0]):
                assert math.isnan(end) or low < position(figure, axis, end) < high
    low, high = figure.layout.yaxis.range
    assert all(low < position(figure, "y", line.y0) < high for line in figure.layout.shapes)


@pytest.mark.parametrize(
    "change",
    [
        lambda figure: figure.update_xaxes(type="log"),
        lambda figure: figure.update_yaxes(type="log"),
        lambda figure: figure.update_layout(xaxis_type="log", yaxis={"type": "log"}),
        lambda figure: setattr(figure.layout.xaxis, "type", "log"),
    ],
)
def test_a_trade_off_keeps_its_points_and_names_on_a_log_axis(change):
    figure = plots.trade_off(TABLE, "mrr@10", front=True)
    before = figure.to_json()
    change(figure)
    assert_whole(figure)
    [sft] = figure.select_traces({"meta": "sft"})
    assert (sft.x, sft.y) == ((5,), (0.6,))
    figure.update_xaxes(type=None).update_yaxes(type=None)
    assert_whole(figure)
    assert figure.to_json().count("log") == before.count("log")


def test_a_trade_off_that_chose_a_log_axis_can_be_made_linear():
    table = pd.DataFrame({"method": list("abcd"), "fkl": [0, 0.01, 1, 2], "mrr@10": 0.5})
    figure = plots.trade_off(table, "mrr@10")
    assert figure.layout.xaxis.type == "log"
    figure.update_xaxes(type="linear")
    assert_whole(figure)
    assert [point.x[0] for point in figure.data] == list(table["fkl"])
    assert figure.layout.xaxis.tickvals is None and "log" not in figure.layout.xaxis.title.text


def test_the_readers_own_range_title_and_note_are_kept():
    figure = plots.trade_off(TABLE, "mrr@10").add_annotation(x=1, y=1, text="Mine")
    figure.update_xaxes(type="log", range=[-3, 2], title_text="Drift")
    axis = figure.layout.xaxis
    assert (axis.range, axis.title.text, figure.layout.annotations[-1].x) == ((-3, 2), "Drift", 1)


@pytest.mark.parametrize("scale", ["linear", "log"])
def test_intervals_that_are_turned_on_fit_the_axes_of_the_figure_without_them(scale):
    hidden, shown = (
        plots.trade_off(TABLE, "mrr@10", intervals=intervals).update_xaxes(type=scale)
        for intervals in (False, True)
    )
    assert all(math.isnan(point.error_y.array[0]) for point in hidden.data)
    assert_whole(shown, ranges_of=hidden)


def test_a_target_is_labelled_by_its_own_line_and_has_its_curves_colour():
    steps = pd.DataFrame({"method": "adaptive", "step": [1, 2], "smoothed_kl": [0.01, 0.1]})
    figure = plots.curves(steps, "smoothed_kl", colours={"adaptive": "#123456"})
    plots.mark_targets(figure, {"adaptive": 0.07}).update_yaxes(type="log")
    [line] = figure.layout.shapes
    assert (line.y0, line.label.text, line.line.color) == (0.07, "ε = 0.07", "#123456")
    assert not figure.layout.annotations  # which a log axis would put at 10 ** 0.07


def test_a_curve_of_several_seeds_is_their_mean_inside_their_range():
    steps = pd.DataFrame({"method": "sft", "step": [1, 2, 1, 2], "fkl": [0, 1, 0, 3]})
    line, band = plots.curves(steps, "fkl").data
    assert (line.y, band.y) == ((0, 2), (0, 1, 3, 0))

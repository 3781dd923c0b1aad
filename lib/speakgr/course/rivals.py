"""Notebooks 08 and 09: the methods side by side, and what merging does."""

from itertools import pairwise

import plotly.graph_objects as go
from IPython.display import HTML

from speakgr.course import views
from speakgr.course.run import Run
from speakgr.measure.pareto import pareto_front
from speakgr.report import plots
from speakgr.report.plots import COLOURS, GREY, as_text, in_a_row, method_colours, new_figure
from speakgr.report.standings import PEER_RULE, points, standings
from speakgr.runs import kind_of
from speakgr.runs.results import Row
from speakgr.tables import chance_table, standings_table

AXES = {
    "drift": ("fkl", "FKL on test text (nats per token); left is better"),
    "benchmarks": ("average", "Mean benchmark score; right is better"),
}


def _standings(run: Run) -> list[Row]:
    return standings(run.folder, run.methods, None if run.config.recommends else run.benchmarks)


def chart(run: Run, language: str = "drift", intervals: bool = False) -> go.Figure:
    """Ranking against `drift` or `benchmarks`, with the Pareto front."""
    (axis, label), rows = AXES[language], _standings(run)
    measure, known = rows[0]["measure"], [row for row in rows if row[axis] is not None]
    figure = new_figure(as_text(repr(run)), label, f"{measure.upper()}; up is better")
    colours, front = method_colours(run.methods), pareto_front(points(rows, axis))
    plots.named_points(figure, known, axis, measure, colours, intervals=intervals, front=front)
    if known and axis == "average":
        base = run.benchmarks["rows"][0]["average"]
        figure.add_vline(base, line={"color": GREY, "dash": "dot"}, name="base", showlegend=True)
        low, high = figure.layout.xaxis.range
        figure.update_xaxes(range=[min(low, base - 0.002), max(high, base + 0.002)])
    if not known:
        figure.layout.title.text += "<br>(the base model is near chance on every benchmark)"
    return figure


def table(run: Run) -> HTML:
    caption = f"{run!r}. A star marks the Pareto front; a lower DTIP is better. {PEER_RULE}"
    return views.table(standings_table(_standings(run)), caption)


def chance(run: Run) -> HTML:
    return views.table(chance_table(run.benchmarks), f"{run.title}: base, beside chance")


def benchmarks(run: Run) -> HTML:
    return views.benchmarks(run.benchmarks, run.title)


def costs(run: Run) -> go.Figure:
    figure = new_figure(as_text(repr(run)), "Training time (seconds)", "")
    times = {as_text(name): run.rows[name]["train_seconds"] for name in run.methods}
    colours = list(method_colours(run.methods).values())
    look = {"orientation": "h", "marker_color": colours, "width": 0.3, "offset": 0.02}
    figure.add_bar(x=[*times.values()], y=[*times], **look)
    figure.update_layout(showlegend=False, height=plots.AROUND + 34 * len(times), margin_l=15)
    # Each name stands above its bar, where a long one takes no width from the plot.
    names = {"ticklabelposition": "inside top", "ticklabeloverflow": "allow"}
    figure.update_xaxes(range=[0, 1.05 * max(times.values(), default=1)])
    return figure.update_yaxes(names, type="category", range=[len(times) - 0.5, -0.9])


def thresholds(run: Run) -> go.Figure:
    """Each `orbit` of the run by its τ. Plain fine-tuning is the dotted line."""
    orbits = [name for name in run.methods if kind_of(name) == "orbit"]
    orbits.sort(key=lambda name: run.settings(name)["orbit.tau"])
    taus, rows = [run.settings(n)["orbit.tau"] for n in orbits], [run.rows[n] for n in orbits]
    titles, panels = {"mrr@10": "Retrieval", "fkl": "Drift"}, []
    for key, title in titles.items():
        panel = new_figure(title, "Threshold τ", key.upper()).update_yaxes(rangemode="tozero")
        y, line = [row[key] for row in rows], {"color": "#cccccc", "width": 1}
        panel.add_scatter(x=taus, y=y, name="orbit, by τ", mode="lines", line=line)
        for tau, row, (name, colour) in zip(
            taus, rows, method_colours(orbits).items(), strict=True
        ):
            look = {
                "name": as_text(name),
                "mode": "markers",
                "marker": {"size": 10, "color": colour},
            }
            panel.add_scatter(x=[tau], y=[row[key]], error_y=plots.error_bars([row], key), **look)
        if "sft" in run.methods:
            line, y = {"color": COLOURS["sft"], "dash": "dot"}, [run.rows["sft"][key]] * len(taus)
            panel.add_scatter(x=taus, y=y, name="sft", mode="lines", line=line)
        panels.append(panel.update_xaxes(tickvals=taus))
    return in_a_row(repr(run), panels)


def merge_steps(run: Run, method: str) -> list[int]:
    return [record["step"] for record in run.history(method) if record.get("merged")]


def merges(run: Run) -> go.Figure:
    """For each method that checks a distance: that distance by step, and the gaps it leaves."""
    histories = {name: run.history(name) for name in run.methods}
    checked = {name: history for name, history in histories.items() if "distance" in history[0]}
    colours = method_colours(list(checked))
    gaps = new_figure("Gaps between merges", "Merge", "Steps since the one before")
    for name, colour in colours.items():
        y = [after - before for before, after in pairwise([0, *merge_steps(run, name)])]
        gaps.add_scatter(x0=1, y=y, name=as_text(name), mode="lines+markers", line_color=colour)
    panels = [plots.training_curve(checked, colours, "distance"), gaps]
    return in_a_row(repr(run), panels).update_yaxes(rangemode="tozero")


def distance_against_drift(run: Run, distance: str = "sign_dissimilarity") -> go.Figure:
    """A point for each probe in training; the last is the large one."""
    x, y = plots.CURVE_LABELS[distance][1], "FKL on the tuning text (nats per token)"
    figure = new_figure(as_text(repr(run)), f"Distance from the original ({x.lower()})", y)
    for name, colour in method_colours(run.methods).items():
        probes = [record for record in run.history(name) if distance in record]
        figure.add_scatter(
            x=[record[distance] for record in probes],
            y=[record["fkl"] for record in probes],
            text=[f"step {record['step']}" for record in probes],
            name=as_text(name),
            mode="lines+markers",
            line={"color": colour, "width": 1},
            marker={"size": [6] * (len(probes) - 1) + [14], "opacity": 1},
        )
    return figure.update_layout(height=460)

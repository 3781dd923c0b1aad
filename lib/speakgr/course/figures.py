"""The notebooks' plots. Each title or legend says whose run it draws."""

from collections import Counter
from collections.abc import Sequence
from itertools import accumulate, cycle
from typing import Any

import plotly.graph_objects as go

from speakgr.controller import Controller
from speakgr.course.lesson import reference_run
from speakgr.course.run import Run
from speakgr.course.simulation import simulate
from speakgr.report import plots
from speakgr.report.plots import COLOURS, GREY, as_text, in_a_row, method_colours, new_figure
from speakgr.runs import kind_of

RATE_SWEEP = {  # reference run -> its methods that differ in nothing but rate and loss
    "xquad-small": "sft@lr=1e-4,sft,speakgr@lr=1e-4,speakgr",
    "xquad-small-high-rate": "sft,speakgr",
}
NAMES = {"sft": "Plain fine-tuning (SFT)", "speakgr": "SpeakGR"}
MOST_DRAWN = 500
TOY_COLOURS = ("#6A3D9A", "#8C564B", "#7F8C00", "#B2182B")  # no method's
LAYER_MEASURES = {
    "drift": ("Change in the hidden states", "1 − cosine"),
    "cka": ("Geometry", "Linear CKA"),
}


def sid_tree(run: Run) -> go.Figure:
    """Click a prefix to open it, and the bar on top to go back."""
    nodes = {"root": ("", "all documents", "")}  # id -> parent, label, hover text
    for document, sid in sorted(run.sids.items(), key=lambda pair: pair[1])[:MOST_DRAWN]:
        path = ["root", *accumulate(sid)]
        for parent, prefix, token in zip(path, path[1:], sid, strict=False):
            nodes[prefix] = parent, token, prefix
        nodes[f"document {document}"] = path[-1], document, run.corpus.documents[document][:80]
    parents, labels, hover = (
        [*map(as_text, column)] for column in zip(*nodes.values(), strict=True)
    )
    tree = go.Icicle(
        ids=[*map(as_text, nodes)],
        parents=parents,
        labels=labels,
        hovertext=hover,
        hoverinfo="text",
        root_color="#eeeeee",
    )
    cut = f", cut to {MOST_DRAWN} documents" if len(run.sids) > MOST_DRAWN else ""
    figure = new_figure(f"{run.title}: the SID tree{cut}", "", "").add_trace(tree)
    return figure.update_layout(height=760, margin={"l": 0, "r": 0, "b": 0})


def code_use(run: Run) -> go.Figure:
    panels = []
    for level, tokens in enumerate(zip(*run.sids.values(), strict=True), start=1):
        counts = sorted(Counter(tokens).values(), reverse=True)
        counts += [0] * (run.config.sids.codes - len(counts))
        panel = new_figure(f"Level {level}", "Codes, the fullest first", "Documents")
        panels.append(panel.add_bar(x0=1, y=counts, name="documents", marker_color=GREY))
    figure = in_a_row(f"{run.title}: how the documents spread over the codes", panels)
    return figure.update_layout(showlegend=False, height=340).update_yaxes(matches="y")


def prefix_similarity(run: Run) -> go.Figure:
    groups = run.recorded("geometry", "base")
    title = f"{run.title}: how alike two documents are"
    figure = new_figure(title, "Leading codes that they share", "Mean cosine of embeddings")
    figure.add_bar(
        x=[str(group["shared"]) for group in groups],
        y=[group["cosine"] for group in groups],
        text=[f"{group['pairs']:,} pairs" for group in groups],
        marker_color=GREY,
    )
    return figure.update_layout(showlegend=False, height=340)


def curves(run: Run, *keys: str, beside: Run | None = None) -> go.Figure:
    """Each key by step. The same methods of the run `beside` are dotted."""
    colours = method_colours(run.methods)
    panels = [plots.training_curve(_histories(run), colours, key) for key in keys]
    for panel in panels:
        if not panel.data:  # no validation queries, or no method with a speak loss
            panel.layout.title.text += "<br>(this run has none)"
    if beside and beside.folder != run.folder:
        shared = {name: history for name, history in _histories(beside).items() if name in colours}
        for panel, key in zip(panels, keys, strict=True):
            for trace in plots.training_curve(shared, colours, key).data:
                name = f"{trace.name}, {beside.title.lower()}"
                panel.add_trace(trace.update(name=name, mode="lines", line_dash="dot"))
    for panel, key in zip(panels, keys, strict=True):
        if key == "perplexity":
            panel.update_yaxes(type="log", title="Perplexity (log scale)", dtick="D2")
            panel.update_yaxes(minorloglabels="complete")
    figure = in_a_row(repr(run), panels)
    if "smoothed_kl" in keys:
        settings = {method: run.settings(method) for method in run.methods}
        plots.mark_targets(figure, settings, colours, column=keys.index("smoothed_kl") + 1)
    return figure


def _histories(run: Run) -> dict[str, list[dict[str, Any]]]:
    """With each snapshot's figures in its step's record."""
    histories = {}
    for method in run.methods:
        snapshots = run.snapshots(method) if run.config.evaluation.snapshots else {}
        histories[method] = [r | snapshots.get(r["step"], {}) for r in run.history(method)]
    return histories


def _rate_sweep(kind: str) -> dict[float, dict[str, Any]]:
    """The test row of `sft` or `speakgr` at each learning rate, the lowest first."""
    rows = {}
    for name, methods in RATE_SWEEP.items():
        run = reference_run(name, methods)
        for method in run.methods:
            if kind_of(method) == kind:
                rows[run.settings(method)["train.lr"]] = run.rows[method]
    return dict(sorted(rows.items()))


def _rate(rate: float) -> str:
    return f"{rate:.0e}".replace("e-0", "e-")


def learning_rates() -> go.Figure:
    """What the rate does to plain fine-tuning, from our runs on `xquad-small`."""
    sweep, panels = _rate_sweep("sft"), []
    rows, rates = list(sweep.values()), [*map(_rate, sweep)]
    titles = {"recall@1": "Retrieval", "fkl": "Drift", "perplexity": "Perplexity"}
    for key, title in titles.items():
        panel = new_figure(title, "Learning rate", plots.CURVE_LABELS[key][1])
        heights = [row[key] for row in rows]
        bars = plots.error_bars(rows, key) if key in rows[0]["intervals"] else None
        panel.add_bar(x=rates, y=heights, error_y=bars, name="sft", marker_color=COLOURS["sft"])
        panels.append(panel.update_xaxes(type="category"))
    return in_a_row("Our reference runs: SmolLM2-135M, 80 XQuAD paragraphs, 50 steps, test", panels)


def both_by_rate() -> go.Figure:
    """Retrieval against drift, for SFT and SpeakGR at three rates, with 95% intervals."""
    title = "Our reference runs: SmolLM2-135M on 80 XQuAD paragraphs, at three learning rates"
    drift = "Drift from the original model (FKL, nats per token, log scale); left is better"
    figure = new_figure(title, drift, "Retrieval (MRR@10); up is better")
    for kind, name in NAMES.items():
        sweep = _rate_sweep(kind)
        rows = list(sweep.values())
        figure.add_scatter(
            x=[row["fkl"] for row in rows],
            y=[row["mrr@10"] for row in rows],
            error_x=plots.error_bars(rows, "fkl"),
            error_y=plots.error_bars(rows, "mrr@10"),
            text=[f" {_rate(rate)}" for rate in sweep],
            textposition="top right",
            textfont_color=COLOURS[kind],
            name=name,
            mode="lines+markers+text",
            marker={"size": 10, "color": COLOURS[kind]},
            line_width=1,
            cliponaxis=False,
        )
    figure.update_xaxes(type="log", tickvals=[0.02, 0.05, 0.1, 0.2, 0.5, 1, 2])
    return figure.update_layout(height=440, margin_r=35)


headline = both_by_rate  # its released name


def distributions(title: str, **probabilities: Sequence[float]) -> go.Figure:
    """Toy distributions over a few tokens; the first is drawn as bars."""
    figure = new_figure(title, "Token", "Probability")
    (name, first), *others = probabilities.items()
    figure.add_bar(y=list(first), name=as_text(name), marker_color="#bbbbbb")
    for (name, values), colour in zip(others, cycle(TOY_COLOURS)):
        figure.add_scatter(y=list(values), name=as_text(name.replace("_", " ")), line_color=colour)
    return figure


def simulation(**constants: float) -> go.Figure:
    """A `Controller(**constants)` on a simulated speak loss."""
    controller = Controller(**constants)
    history, name = simulate(controller), "simulated"
    colours = {name: COLOURS["adaptive"]}
    panels = [plots.training_curve({name: history}, colours, k) for k in ("smoothed_kl", "lambda")]
    seen = [record["speak_loss"] for record in history]
    panels[0].add_scatter(
        x0=1, y=seen, name="D, the speak loss", line={"color": GREY, "width": 0.5}
    )
    given = ", ".join(f"{key} {value:g}" for key, value in constants.items())
    figure = in_a_row(f"A simulation, with {given or 'the constants of the paper'}", panels)
    plots.mark_targets(figure, {name: {"adaptive.epsilon": controller.epsilon}}, colours, column=1)
    return figure


def by_layer(run: Run, measure: str) -> go.Figure:
    """`drift` (1 − cosine) or `cka` at each layer, with a panel for each choice of positions."""
    title, unit = LAYER_MEASURES[measure]
    panels: dict[str, go.Figure] = {}
    for method, colour in method_colours(run.methods).items():
        for positions, found in run.recorded("mechanism", method)["layers"].items():
            empty = new_figure(f"Positions: {positions}", "Layer (0 is the embedding)", unit)
            panel = panels.setdefault(positions, empty.update_yaxes(rangemode="tozero"))
            panel.add_scatter(
                y=found[measure], name=as_text(method), mode="lines", line_color=colour
            )
    return in_a_row(f"{title}. {run!r}", list(panels.values())).update_yaxes(matches="y")


def one_layer(run: Run, layer: int, positions: str) -> go.Figure:
    """The first positions of a block at one layer; the legend sums up all that are chosen."""
    first = 0 if positions == "all" else 1
    lengths = new_figure("Length of the original's state", "Position", "Euclidean norm")
    drifts = new_figure("Change in the state", "Position", "1 − cosine").update_yaxes(
        rangemode="tozero"
    )
    for method, colour in method_colours(run.methods).items():
        found = run.recorded("mechanism", method)
        drift, cka = (found["layers"][positions][key][layer] for key in LAYER_MEASURES)
        name = as_text(f"{method}: 1 − cosine {drift:.2f}, CKA {cka:.2f}")
        values = found["by_position"]["drift"][layer][first:]
        drifts.add_scatter(x0=first, y=values, name=name, mode="lines", line_color=colour)
    norms = found["by_position"]["teacher_norm"][layer][first:]
    lengths.add_bar(x0=first, y=norms, name="base", marker_color=GREY)
    return in_a_row(f"{run.title}: layer {layer}; positions: {positions}", [lengths, drifts])


def energies(energy: Sequence[float], title: str) -> go.Figure:
    figure = new_figure(as_text(title), "Direction, the quietest first", "Energy s (log scale)")
    figure.add_scatter(x0=1, y=list(energy), name="base", mode="lines", line_color=GREY)
    return figure.update_yaxes(type="log", exponentformat="power")


def change_by_energy(run: Run) -> go.Figure:
    """Where in the middle block's spectrum each method changed the weights, and what that does."""
    axis, panels = "Energy s of the direction u", {}
    panels["change"] = new_figure("The change to the weights", axis, "‖D·u‖²")
    panels["effect"] = new_figure("Its effect on text", axis, "s · ‖D·u‖²")
    for method, colour in method_colours(run.methods).items():
        found, look = (
            run.recorded("spectrum", method),
            {"mode": "lines+markers", "line_color": colour},
        )
        for key, panel in panels.items():
            panel.add_scatter(x=found["energy"], y=found[key], name=as_text(method), **look)
    logarithmic = {"type": "log", "exponentformat": "power"}
    figure = in_a_row(as_text(repr(run)), list(panels.values()))
    return figure.update_xaxes(logarithmic).update_yaxes(logarithmic)


def answer_scores(run: Run) -> go.Figure:
    """F1 from each kind of passage, with 95% intervals."""
    figure = plots.new_figure(plots.as_text(repr(run)), "The passage that it answers from", "F1")
    colours = {"base": plots.GREY} | plots.method_colours(run.methods)
    for method, colour in colours.items():
        rows = [row for row in run.answers if row["method"] == method]
        figure.add_bar(
            x=[row["passage"] for row in rows],
            y=[row["f1"] for row in rows],
            error_y=plots.error_bars(rows, "f1"),
            name=plots.as_text(method),
            marker_color=colour,
        )
    return figure

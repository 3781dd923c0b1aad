"""Draw the figures that several notebooks show. One that a single notebook shows is in its cell."""

from collections.abc import Sequence

import pandas as pd
import plotly.express as px
import plotly.graph_objects as go
import plotly.io
from IPython.core.getipython import get_ipython
from IPython.display import display_html

from speakgr.course.run import Run
from speakgr.report import plots
from speakgr.report.figures import targets

INTERRUPTED = "Interrupted. Run the cell again: the training of a run goes on where it stopped."


def use_style() -> None:
    """Apply our plot template and axis labels, and make figures fit the screen.

    In a notebook, an interrupt then prints one line in place of a traceback.
    """
    px.defaults.template = plots.TEMPLATE
    px.defaults.labels = plots.LABELS
    px.defaults.height = plots.HEIGHT
    shell = get_ipython()
    if shell and shell.display_formatter:
        shell.display_formatter.ipython_display_formatter.for_type(go.Figure, _show)
        shell.set_custom_exc((KeyboardInterrupt,), lambda *_, **__: print(INTERRUPTED))


def _show(figure: go.Figure) -> None:
    """Display a figure with the script that fits it to the screen."""
    plotly.io.show(figure, config=plots.CONFIG)
    display_html(f"<script>{plots.FIT}</script>", raw=True)


def curves(run: Run, *keys: str, beside: Run | None = None) -> go.Figure:
    """Plot these columns of `run.curves()` against the step, with a panel for each.

    The same methods of the run `beside` are drawn with dotted lines.
    """
    steps = run.curves()
    if beside and beside.folder != run.folder:
        others = beside.curves().assign(dotted=beside.title.lower())
        steps = pd.concat([steps, others[others["method"].isin(run.methods)]])
    figure = plots.curves(steps, *keys, title=repr(run))
    if "smoothed_kl" in keys:
        plots.mark_targets(figure, targets(run, run.methods), keys.index("smoothed_kl") + 1)
    return figure


def bars(run: Run, keys: Sequence[str], across: str, up: str) -> go.Figure:
    """Draw a bar with its interval for each method and each test metric in `keys`.

    `across` and `up` are the titles of the x axis and the y axis.
    """
    table = run.table()
    parts = [
        table[["method"]].assign(
            measure=key,
            value=table[key],
            above=table[f"{key}_high"] - table[key],
            below=table[key] - table[f"{key}_low"],
        )
        for key in keys
    ]
    return px.bar(
        pd.concat(parts).dropna(subset="value"),
        x="measure",
        y="value",
        error_y="above",
        error_y_minus="below",
        color="method",
        color_discrete_map=run.colours,
        barmode="group",
        labels={"measure": across, "value": up},
        title=repr(run),
    )

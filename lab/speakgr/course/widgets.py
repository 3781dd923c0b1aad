"""Put interactive controls around a plain function."""

import os
from collections.abc import Callable, Sequence
from html import escape
from typing import Any

import ipywidgets
import plotly.graph_objects as go
import plotly.io
from IPython.display import display, display_html
from IPython.utils.capture import capture_output

from speakgr.errors import UserError
from speakgr.headless import FOR_PAGES
from speakgr.report.plots import CONFIG, FIT, as_text

LOOK = {"style": {"description_width": "7em"}, "layout": {"width": "min(100%, 50em)"}}


def explore(view: Callable[..., Any], *given: Any, **controls: Any) -> ipywidgets.VBox:
    """Show `view(*given, **values)`, and show it again whenever a control changes.

    A control is a widget, or a list: of numbers for a slider, or of strings for a menu.
    A view may return a tuple of things to show.
    """
    widgets = {name: _control(name, control) for name, control in controls.items()}
    output = ipywidgets.Output()

    def current(**changed: Any) -> Any:
        """Call the view with the controls' values, except for those in `changed`."""
        values = {name: widget.value for name, widget in widgets.items()}
        return view(*given, **(values | changed))

    def redraw(change: Any) -> None:
        if str(change.new).strip():  # a box that has just been cleared asks nothing yet
            with output:
                output.clear_output(wait=True)
                _display(current())

    # The first view is captured by hand. `with output` would swallow an exception, and sometimes
    # hangs papermill. `append_display_data` would draw a plotly figure outside the widget.
    first = current()
    with capture_output(stdout=False, stderr=False) as captured:
        _display(first)
    output.outputs = tuple(
        {"output_type": "display_data", "data": shown.data, "metadata": shown.metadata}
        for shown in captured.outputs
    )
    # A static page has no kernel, so it gets a figure for every value of the first control.
    if os.environ.get(FOR_PAGES) and isinstance(first, go.Figure) and widgets:
        name, widget = next(iter(widgets.items()))
        if isinstance(widget, ipywidgets.SelectionSlider):
            figures = {label: current(**{name: label}) for label in widget.options}
            display(_with_slider(first, widget, figures))
    for widget in widgets.values():
        widget.observe(redraw, names="value")
    return ipywidgets.VBox([*widgets.values(), output])


def _display(shown: Any) -> None:
    """Display what a view returned, which is one thing or a tuple of them."""
    parts = shown if isinstance(shown, tuple) else (shown,)
    for part in parts:
        if isinstance(part, go.Figure) and plotly.io.renderers.default == "colab":
            display_html(_framed(part), raw=True)
        else:
            display(part)


def _framed(figure: go.Figure) -> str:
    """Return the HTML of a figure inside an iframe, for Colab.

    In an Output widget, Colab draws a figure before plotly.js has loaded, and so draws nothing.
    An iframe runs its scripts in order. See googlecolab/colabtools, issue 5889.
    """
    resize = "frameElement.height = document.body.scrollHeight + 20"
    grow = f"new ResizeObserver(() => {resize}).observe(document.body);"
    body = figure.to_html(CONFIG, include_plotlyjs="cdn", full_html=False, post_script=[FIT, grow])
    page = escape(f"<!doctype html><body style='margin: 0'>{body}")
    return f'<iframe srcdoc="{page}" width="100%" height="480" style="border: 0"></iframe>'


def _with_slider(figure: go.Figure, widget: Any, figures: dict[Any, go.Figure]) -> go.Figure:
    """Return a copy of `figure` with plotly's own slider, which needs no kernel.

    `figures` holds the figure for each value of the slider `widget`.
    """
    jump = {"mode": "immediate", "frame": {"duration": 0}, "transition": {"duration": 0}}
    frames = []
    steps = []
    for value, other in figures.items():
        name = as_text(str(value))
        changing = {key: other.layout[key] for key in ("title", "shapes", "annotations")}
        frames.append({"name": name, "data": other.data, "layout": changing})
        steps.append({"label": name, "method": "animate", "args": [[name], jump]})
    control = {"steps": steps, "active": widget.index, "y": 1, "yanchor": "bottom", "pad_b": 30}
    control["currentvalue"] = {"prefix": f"{widget.description}: "}
    copy = go.Figure(figure.data, figure.layout, frames)  # a view may return a figure it keeps
    return copy.update_layout(sliders=[control], margin_t=150)


def slider(values: Sequence[float], start: float | None = None) -> ipywidgets.SelectionSlider:
    """Return a slider over `values`, which begins at `start` or else at the first of them."""
    value = values[0] if start is None else start
    return ipywidgets.SelectionSlider(options=values, value=value, continuous_update=False, **LOOK)


def text_box(suggestions: Sequence[str], *, free: bool) -> ipywidgets.ValueWidget:
    """Return a menu of the suggestions, or if `free`, a box that also takes any typed text."""
    settings = {"options": list(suggestions), "value": suggestions[0], **LOOK}
    if free:
        return ipywidgets.Combobox(continuous_update=False, **settings)
    return ipywidgets.Dropdown(**settings)


def chat_box(conversation: Any) -> ipywidgets.VBox:
    """Return a chat box for a conversation from `load_chat`. A reply appears as it is written."""
    page = ipywidgets.HTML()
    hint = "Say something, and press Enter"
    typed = ipywidgets.Text(placeholder=hint, continuous_update=False, **LOOK)
    again = ipywidgets.Button(description="New conversation")
    transcript: list[str] = []

    def write(text: str) -> None:
        transcript.append(escape(text))
        plain = 'class="mathjax_ignore tex2jax_ignore" style="white-space: pre-wrap"'
        page.value = f"<div {plain}>{''.join(transcript)}</div>"

    def reply(change: Any) -> None:
        turn = change.new.strip()
        if not turn:
            return
        typed.value = ""
        write(f"You: {turn}\nModel: ")
        try:
            for source in conversation.say(turn, write).sources:
                write(f"\nSource: {source.id}: {source.snippet}")
        except UserError as error:
            write(str(error))
        write("\n\n")

    def reset(_: Any) -> None:
        conversation.reset()
        transcript.clear()
        write("")

    typed.observe(reply, names="value")
    again.on_click(reset)
    return ipywidgets.VBox([page, typed, again])


def _control(name: str, control: Any) -> ipywidgets.ValueWidget:
    """Return a labelled widget. A list of strings becomes a menu, and one of numbers a slider."""
    if not isinstance(control, ipywidgets.Widget):
        values = list(control)
        control = text_box(values, free=False) if isinstance(values[0], str) else slider(values)
    control.description = name.replace("_", " ")
    return control

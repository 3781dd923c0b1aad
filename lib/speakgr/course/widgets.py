"""Controls around a plain function."""

from collections.abc import Callable, Sequence
from typing import Any

import ipywidgets
from IPython.display import display

LOOK = {"style": {"description_width": "7em"}, "layout": {"width": "min(100%, 50em)"}}


def explore(view: Callable[..., Any], *given: Any, **controls: Any) -> ipywidgets.VBox:
    """Show `view(*given, **values)`, and again whenever a control moves.

    A control is a widget, or a list: of numbers for a slider, or of strings for a menu.
    """
    widgets = {name: _control(name, control) for name, control in controls.items()}
    output = ipywidgets.Output()

    def current() -> Any:
        return view(*given, **{name: widget.value for name, widget in widgets.items()})

    def redraw(change: Any) -> None:
        with output:
            output.clear_output(wait=True)
            display(current())

    first = current()  # outside `output`, which would swallow an exception
    with output:
        display(first)
    for widget in widgets.values():
        widget.observe(redraw, names="value")
    return ipywidgets.VBox([*widgets.values(), output])


def slider(values: Sequence[float], start: float | None = None) -> ipywidgets.SelectionSlider:
    value = values[0] if start is None else start
    return ipywidgets.SelectionSlider(options=values, value=value, continuous_update=False, **LOOK)


def text_box(suggestions: Sequence[str], *, free: bool) -> ipywidgets.ValueWidget:
    """A box that takes any text on Enter if `free`; or else a menu of the suggestions."""
    settings = {"options": list(suggestions), "value": suggestions[0], **LOOK}
    if free:
        return ipywidgets.Combobox(continuous_update=False, **settings)
    return ipywidgets.Dropdown(**settings)


def _control(name: str, control: Any) -> ipywidgets.ValueWidget:
    if not isinstance(control, ipywidgets.Widget):
        values = list(control)
        control = text_box(values, free=False) if isinstance(values[0], str) else slider(values)
    control.description = name.replace("_", " ")
    return control

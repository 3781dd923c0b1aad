"""Draw a notebook's widgets from their last state, for a page that has no kernel."""

from collections.abc import Iterator, Mapping
from html import escape
from typing import Any

import nbformat

WIDGET = "application/vnd.jupyter.widget-view+json"
STATE = "application/vnd.jupyter.widget-state+json"
NOTE = '<p class="note">In JupyterLab, this cell has live controls.</p>'
BOXES = ("BoxModel", "HBoxModel", "VBoxModel")
PROGRESS_BARS = ("FloatProgressModel", "IntProgressModel")
DISPLAYS = (*BOXES, *PROGRESS_BARS, "HTMLModel", "LabelModel", "OutputModel")  # they take no input
WidgetState = Mapping[str, Any]


def replace_widgets(notebook: Any) -> None:
    """Replace each widget by what it showed last, or by a note if it has controls."""
    saved = notebook.metadata.pop("widgets", {}).get(STATE, {}).get("state", {})
    # One widget refers to another by its id after this prefix.
    states = {f"IPY_MODEL_{model_id}": widget["state"] for model_id, widget in saved.items()}
    for cell in notebook.cells:
        if "outputs" in cell:
            cell.outputs = list(_without_widgets(cell.outputs, states))


def _without_widgets(outputs: list[Any], states: Mapping[str, WidgetState]) -> Iterator[Any]:
    """Yield the outputs, with ordinary ones in the place of each widget."""
    for output in outputs:
        if WIDGET not in output.get("data", {}):
            yield output
            continue
        reference = f"IPY_MODEL_{output.data[WIDGET]['model_id']}"
        if _is_display(reference, states):
            yield from _outputs_of(states[reference], states)
        else:
            yield _html_output(NOTE)


def _is_display(reference: str, states: Mapping[str, WidgetState]) -> bool:
    """Return whether a widget's state was saved, and neither it nor any child is a control."""
    if reference not in states or states[reference]["_model_name"] not in DISPLAYS:
        return False
    return all(_is_display(child, states) for child in states[reference].get("children", []))


def _outputs_of(state: WidgetState, states: Mapping[str, WidgetState]) -> Iterator[Any]:
    """Yield the ordinary outputs that show a widget which has no controls."""
    layout = states.get(state["layout"], {})
    if layout.get("visibility") == "hidden" or layout.get("display") == "none":
        return  # as for a tqdm bar with leave=False
    if state["_model_name"] == "OutputModel":
        yield from _without_widgets(state["outputs"], states)
    elif state["_model_name"] in BOXES:
        parts = [part for child in state["children"] for part in _outputs_of(states[child], states)]
        pieces = [part.get("data", {}).get("text/html") for part in parts]
        if state["_model_name"] == "HBoxModel" and all(pieces):
            yield _html_output(f'<div class="widgets">{"".join(pieces)}</div>')
        else:
            yield from parts
    else:
        yield _html_output(f"<div>{escape(state['description'])} {_value_html(state)}</div>")


def _value_html(state: WidgetState) -> str:
    """Return the HTML for the value of a progress bar, a label or an HTML widget."""
    if state["_model_name"] in PROGRESS_BARS:
        done = state["value"] - state["min"]
        total = state["max"] - state["min"]
        return f'<progress value="{done}" max="{total}"></progress>'
    if state["_model_name"] == "LabelModel":
        return escape(state["value"])
    return state["value"]


def _html_output(html: str) -> Any:
    """Return a cell output that shows this HTML."""
    return nbformat.v4.new_output("display_data", {"text/html": html})

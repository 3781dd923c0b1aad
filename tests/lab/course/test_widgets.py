from html import escape

import nbformat
import plotly.graph_objects as go
import pytest
from nbclient import NotebookClient
from nbclient.output_widget import OutputWidget

from speakgr.course import explore, widgets
from speakgr.headless import FOR_PAGES
from speakgr.headless.kernel import shared_kernel
from speakgr.headless.website import PLOTLY
from speakgr.serving import load_chat


def test_moving_a_control_calls_the_view_again():
    calls = []
    box = explore(
        lambda *given, **values: calls.append((given, values)), "run", step=[1, 5], by=["a"]
    )
    box.children[0].value = 5
    assert calls == [(("run",), {"step": step, "by": "a"}) for step in (1, 5)]


def test_a_view_may_show_several_things(monkeypatch):
    shown = []
    monkeypatch.setattr(widgets, "display", shown.append)
    explore(lambda step: (f"mark {step}", f"text {step}"), step=[1, 5]).children[0].value = 5
    assert shown == ["mark 1", "text 1", "mark 5", "text 5"]


def test_a_cleared_box_asks_nothing():
    asked = []
    box = explore(lambda query: asked.append(query), query=widgets.text_box(["a"], free=True))
    for text in (" ", "b"):
        box.children[0].value = text
    assert asked == ["a", "b"]


def test_a_broken_view_raises_at_once():
    with pytest.raises(ZeroDivisionError):
        explore(lambda step: 1 / step, step=[0, 1])


def test_the_first_view_is_in_the_widget_and_needs_no_reply_from_a_front_end(monkeypatch):
    """The reply that plain papermill sends on a front end's behalf is what can hang it."""
    replies = []
    monkeypatch.setattr(OutputWidget, "_publish_msg", lambda *_, **sent: replies.append(sent))
    source = """import plotly.graph_objects as go
from speakgr.course import explore
explore(lambda size: go.Figure(go.Bar(y=[size])), size=[3, 4])"""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)])
    with shared_kernel() as kernel:
        client = NotebookClient(notebook, km=kernel)
        client.execute()
        client.kc.stop_channels()
    [[shown]] = [state["outputs"] for state in client.widget_state.values() if "outputs" in state]
    assert shown["data"][PLOTLY]["data"][0]["y"] == [3]
    assert replies == [] and len(notebook.cells[0].outputs) == 1


def test_for_the_pages_the_first_slider_gets_a_frame_for_each_value(monkeypatch):
    shown = []
    monkeypatch.setattr(widgets, "display", shown.append)
    monkeypatch.setenv(FOR_PAGES, "1")

    def view(first, second):
        return go.Figure(go.Bar(y=[first, second]))

    explore(view, first=widgets.slider([1, 2, 3], start=2), second=[7, 8])
    assert [frame.data[0].y for frame in shown[-1].frames] == [(1, 7), (2, 7), (3, 7)]
    assert shown[-1].data[0].y == (2, 7) and shown[-1].layout.sliders[0].active == 1


def test_the_chat_box_shows_each_turn_as_text_and_can_start_again(chat_run):
    conversation = load_chat(chat_run)
    page, typed, again = widgets.chat_box(conversation).children
    typed.value = "<b>hello</b>"
    assert "You: &lt;b&gt;hello" in page.value and escape(conversation.turns[1]) in page.value
    typed.value = "x" * 5000
    assert typed.value == "" and "Cut it" in page.value
    again.click()
    assert "hello" not in page.value and conversation.turns == []

import pytest

from speakgr.course import explore


def test_moving_a_control_calls_the_view_again():
    calls = []
    box = explore(
        lambda *given, **values: calls.append((given, values)), "run", step=[1, 5], by=["a"]
    )
    box.children[0].value = 5
    assert calls == [(("run",), {"step": step, "by": "a"}) for step in (1, 5)]


def test_a_broken_view_raises_at_once():
    with pytest.raises(ZeroDivisionError):
        explore(lambda step: 1 / step, step=[0, 1])

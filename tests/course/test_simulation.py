import pytest

from speakgr.controller import Controller
from speakgr.course.simulation import simulate


def test_a_fixed_weight_settles_where_push_and_pull_cancel():
    history = simulate(Controller(eta=0, weight=0.5), noise=0)
    assert [history[i]["speak_loss"] for i in (149, 299)] == pytest.approx([0.5, 1.0], abs=1e-4)


def test_the_controller_finds_the_weight_that_holds_epsilon():
    controller = Controller(alpha=0.5, eta=0.1, dead_zone=0)
    history = simulate(controller, steps=2000, noise=0)
    assert [history[i]["lambda"] for i in (999, 1999)] == pytest.approx([0.25, 0.5], abs=1e-3)
    assert controller.smoothed_kl is None

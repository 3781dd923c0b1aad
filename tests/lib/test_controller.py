import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from speakgr.controller import Controller


def test_three_steps_worked_by_hand():
    controller = Controller(epsilon=2.0, alpha=0.5, eta=1.0, weight=0.5)
    # K = 2.2, e = 0.1; K = 1.1, e = −0.45, clipped to −0.2; K = 2.05, e = 0.025, ignored.
    weights = [controller.update(kl) for kl in (2.2, 0.0, 3.0)]
    assert weights == pytest.approx([0.552585, 0.452419, 0.452419], abs=1e-6)
    assert controller.smoothed_kl == pytest.approx(2.05)


def test_the_papers_defaults_need_231_steps_to_reach_the_ceiling():
    controller = Controller()
    weights = [controller.update(50.0) for _ in range(300)]
    assert weights.index(1.0) + 1 == 231


@pytest.mark.parametrize(
    ("steps", "alpha", "eta"),
    [(12_000, 0.95, 0.05), (3000, 0.9025, 0.1), (120, 0.598737, 0.5), (48_000, 0.974679, 0.025)],
)
def test_scaling_to_a_runs_length_worked_by_hand(steps, alpha, eta):
    # k = √(12,000 / steps) is 1, 2, 10 and 1/2.
    controller = Controller(epsilon=0.3, weight=0.2)
    scaled = controller.scaled(12_000, steps)
    assert (scaled.alpha, scaled.eta) == pytest.approx((alpha, eta), abs=1e-6)
    assert replace(scaled, alpha=0.95, eta=0.05) == controller == Controller(0.3, weight=0.2)


def test_it_settles_where_the_kl_meets_epsilon():
    controller = Controller(epsilon=0.5, alpha=0.5, eta=0.5)
    for _ in range(200):
        controller.update(0.2 / controller.weight)
    assert controller.weight == pytest.approx(0.4, rel=0.06)


@given(st.lists(st.floats(0, 100), min_size=1, max_size=50))
def test_the_weight_keeps_to_its_limits_and_its_pace(observations):
    controller = Controller(eta=2.0)
    for kl in observations:
        before = controller.weight
        after = controller.update(kl)
        assert 0.01 <= after <= 1.0
        assert abs(math.log(after / before)) <= 2.0 * 0.2 + 1e-12


@pytest.mark.parametrize("setting", [{"epsilon": 0}, {"alpha": 1}, {"weight": 2}])
def test_impossible_settings_are_named(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        Controller(**setting)

import numpy as np
import pytest
from scipy.stats import binomtest
from scipy.stats import bootstrap as scipys

from speakgr.measure.intervals import (
    bootstrap,
    mean_interval,
    paired_p_value,
    proportion_interval,
    seed_interval,
)


@pytest.mark.parametrize(("right", "items"), [(0, 100), (100, 100), (1, 3), (70, 100), (0, 1)])
def test_the_interval_of_right_and_wrong_is_wilsons(right, items):
    low, high = proportion_interval([1] * right + [0] * (items - right))
    assert [low, high] == pytest.approx(
        list(binomtest(right, items).proportion_ci(method="wilson"))
    )
    assert 0 <= low <= right / items <= high <= 1


def test_partial_scores_are_given_their_own_spread():
    margin = 1.96 * 0.25 / 400**0.5
    assert proportion_interval([0.5, 1] * 200) == pytest.approx(
        [0.75 - margin, 0.75 + margin], abs=0.001
    )


def test_a_mean_over_seeds_has_students_interval_within_the_figures_range():
    values, margin = [0.1, 0.5, 0.9], 4.3027 * 0.4 / 3**0.5
    assert seed_interval("mrr@10", values) == seed_interval("gold_f1", values) == [0, 1]
    assert seed_interval("fkl", values) == pytest.approx([0, 0.5 + margin], abs=1e-4)
    assert seed_interval("mrr@10_difference", values)[0] == pytest.approx(0.5 - margin, abs=1e-4)


@pytest.mark.parametrize(("won", "lost"), [(9, 1), (3, 12), (5, 5), (1, 0)])
def test_on_right_and_wrong_the_paired_test_is_mcnemars(won, lost):
    ours, other = [1] * won + [0] * lost + [1] * 30, [0] * won + [1] * lost + [1] * 30
    assert paired_p_value(ours, other) == pytest.approx(binomtest(won, won + lost).pvalue, abs=0.01)


def test_equal_scores_do_not_differ():
    assert paired_p_value([0.5, 1], [0.5, 1]) == 1


@pytest.mark.parametrize("interval", [mean_interval, proportion_interval])
def test_each_group_weighs_the_same_in_an_average_whatever_its_size(interval):
    low, high = interval([0, 1] * 200, [1] * 10)
    margin = 1.96 * 0.5 / 400**0.5 / 2
    assert [low, high] == pytest.approx([0.75 - margin, 0.75 + margin], abs=0.003)


def test_a_paired_interval_is_scipys():
    ours, other = np.random.default_rng(1).random((2, 50))
    plain = scipys(
        (ours, other),
        lambda a, b: a.mean() / b.mean(),
        paired=True,
        n_resamples=2000,
        method="percentile",
        random_state=np.random.default_rng(0),
    )
    assert bootstrap(np.divide, ours, other) == pytest.approx(list(plain.confidence_interval))

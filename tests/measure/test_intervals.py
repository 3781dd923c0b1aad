import pytest
from scipy.stats import binomtest

from speakgr.measure.intervals import average_interval, paired_p_value


@pytest.mark.parametrize(("won", "lost"), [(9, 1), (3, 12), (5, 5), (1, 0)])
def test_on_right_and_wrong_the_paired_test_is_mcnemars(won, lost):
    ours, other = [1] * won + [0] * lost + [1] * 30, [0] * won + [1] * lost + [1] * 30
    assert paired_p_value(ours, other) == pytest.approx(binomtest(won, won + lost).pvalue, abs=0.01)


def test_equal_scores_do_not_differ():
    assert paired_p_value([0.5, 1], [0.5, 1]) == 1


def test_each_group_weighs_the_same_in_an_average_whatever_its_size():
    low, high = average_interval([[0, 1] * 200, [1] * 10])
    margin = 1.96 * 0.5 / 400**0.5 / 2
    assert [low, high] == pytest.approx([0.75 - margin, 0.75 + margin], abs=0.003)

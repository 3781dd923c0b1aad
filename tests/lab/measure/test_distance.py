import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from speakgr.measure.pareto import dtip, pareto_front
from speakgr.model.distance import InitialSigns, l2_distance, pack_bits


@given(st.lists(st.booleans(), min_size=1, max_size=70))
def test_bits_are_packed_as_numpy_packs_them(bits):
    assert pack_bits(torch.tensor(bits)).tolist() == np.packbits(bits, bitorder="little").tolist()


def test_both_distances_worked_by_hand():
    first = [torch.tensor([[1.0, -2.0], [0.0, 4.0]]), torch.tensor([-1.0, 0.0, 3.0])]
    now = [torch.tensor([[-1.0, -2.0], [-2.0, 5.0]]), torch.tensor([3.0, 0.0, 3.0])]
    assert InitialSigns(first).dissimilarity(now) == pytest.approx(2 / 5)
    assert l2_distance(now, first) == pytest.approx(5)


def test_the_signs_take_two_bits_a_weight():
    [packed] = InitialSigns([torch.randn(40, 20)]).packed
    assert sum(part.nbytes for part in packed) == 800 * 2 / 8


def test_the_front_and_dtip_worked_by_hand():
    points = {"a": (0, 10), "b": (7, 6), "twin": (7, 6), "c": (10, 0), "below": (7, 5)}
    assert pareto_front(points) == ["a", "b", "twin", "c"]
    expected = {"a": 1, "b": 0.5, "twin": 0.5, "c": 1, "below": 0.34**0.5}
    assert dtip(points) == pytest.approx(expected)
    assert dtip({"alone": (3, 4)}) == {"alone": 0} and dtip({}) == {}

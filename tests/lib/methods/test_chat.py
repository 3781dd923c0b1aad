import pytest
import torch

from speakgr.methods.chat import MARGIN, RIDGE, fit_switch


def test_the_switch_of_two_turns_worked_by_hand():
    """Each state is 2 along an axis of its own, and the first already has its margin."""
    change = fit_switch(2 * torch.eye(2), torch.tensor([7.0, 1.0]), torch.tensor([1, -1]))
    assert change.tolist() == pytest.approx([0, -(MARGIN + 1) / (2 + 4 * RIDGE)], abs=1e-5)

import pytest
import torch

from speakgr.measure.comparison import compare_outputs
from speakgr.measure.distance import l2_distance
from speakgr.measure.mechanism import linear_cka
from speakgr.model.drift import DriftText
from support import disturb, make_pair


class OnMps(torch.Tensor):
    """Whatever is computed from it refuses float64 too, until it is moved to the CPU."""

    @classmethod
    def __torch_function__(cls, function, types, arguments=(), options=None):
        result = super().__torch_function__(function, types, arguments, options)
        if function is torch.Tensor.cpu:
            return result.as_subclass(torch.Tensor)
        with torch._C.DisableTorchFunctionSubclass():
            assert getattr(result, "dtype", None) != torch.float64
        return result


def test_no_measure_needs_float64_on_the_device():
    teacher, retriever = make_pair()
    disturb(student := retriever.model)
    blocks, pair = torch.arange(12).view(2, 6), torch.rand(2, 9, 4)

    def figures(kind):
        student.lm.model.norm.register_forward_hook(lambda *call: call[2].as_subclass(kind))
        now, first = pair.as_subclass(kind)
        drift = DriftText(teacher, blocks.tolist()).measure(student).figures()
        others = {"l2": l2_distance([now], [first]), "cka": linear_cka(now, first)}
        outputs = compare_outputs(teacher, student, blocks)
        del outputs["by_block"]
        return outputs | drift | others

    assert figures(torch.Tensor) == pytest.approx(figures(OnMps))

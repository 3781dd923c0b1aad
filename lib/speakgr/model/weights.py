"""The weights that a student shares with its teacher, and moving them back towards it."""

from collections.abc import Iterator

import torch
from torch import Tensor

from speakgr.model.network import SidModel
from speakgr.model.vocabulary import token_tables


def shared_weights(model: SidModel) -> Iterator[Tensor]:
    """Yield all weights but the SID embeddings, in the same order for student and teacher.

    They are views, except that a weight with an adapter comes as a merged copy.
    """
    tables = set(token_tables(model.lm))
    layers = model.adapter.layers if model.adapter else []
    adapted = {layer.get_base_layer().weight: layer for layer in layers}
    for name, weight in model.lm.named_parameters():
        if weight in tables:
            yield weight.detach()[model.vocabulary.text_rows]
        elif weight in adapted:
            yield adapted[weight].get_delta_weight("default").detach().add_(weight)
        elif ".lora_" not in name:
            yield weight.detach()


@torch.no_grad()
def move_back(student: SidModel, teacher: SidModel, share: float) -> None:
    """Set θ ← (1 − share) · θ + share · θ_init. The SID embeddings have no θ_init, and stay."""
    if student.adapter:  # θ − θ_init is B·A, so scaling B alone scales it
        for layer in student.adapter.layers:
            layer.lora_B["default"].weight.mul_(1 - share)
        return
    for weight, original in zip(shared_weights(student), shared_weights(teacher), strict=True):
        weight.lerp_(original, share)

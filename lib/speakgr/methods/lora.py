"""LoRA: the original weights stay, and a low-rank change and the SID rows train."""

from typing import Any

from torch import Tensor

from speakgr.methods.base import (
    CHOOSES_WEIGHTS,
    FOLDS_ADAPTER,
    INTERPOLATES,
    MERGES,
    SPEAKS,
    Context,
    Groups,
    Method,
)
from speakgr.model import SidModel
from speakgr.model.adapter import Adapter
from speakgr.model.vocabulary import token_tables

CANNOT_DRIFT = dict.fromkeys((SPEAKS, MERGES, INTERPOLATES), "with the first, nothing can drift")


def sid_rows_only(model: SidModel) -> dict[str, Any]:
    """A parameter group in which only SID rows move: with no gradient, a row takes no step."""

    def drop_text_gradient(table: Tensor) -> None:
        assert table.grad is not None
        table.grad[: model.vocabulary.first_sid] = 0

    tables = token_tables(model.lm)
    for table in tables:
        table.requires_grad_().register_post_accumulate_grad_hook(drop_text_gradient)
    return {"params": tables}


class Adapted(Method):
    """An adapter and the SID rows train. A student that has an adapter goes on training it."""

    sections = ("lora",)
    needs_whole_weights = freezes_backbone = True
    gated = False

    def prepare(self, context: Context) -> Groups:
        model = context.student
        settings = context.config.lora
        if not model.adapter:
            model.adapter = Adapter(model.lm, settings.rank, settings.alpha, gated=self.gated)
        return [{"params": model.adapter.weights, "lr": settings.lr}, sid_rows_only(model)]


class Lora(Adapted):
    """Saved merged, so the adapter is on whether the model retrieves or speaks."""

    roles = (CHOOSES_WEIGHTS, FOLDS_ADAPTER)

    def finish(self, model: SidModel) -> None:
        assert model.adapter
        model.adapter.merge()
        model.adapter = None


class GatedLora(Adapted):
    """Ours: on only while the model retrieves, so that speech is the original's exactly.

    The price: the caller must say which mode it wants.
    """

    roles = (CHOOSES_WEIGHTS,)
    clashes = CANNOT_DRIFT
    gated = True

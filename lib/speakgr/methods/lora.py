"""LoRA: the base weights are frozen, and a low-rank adapter and the SID embeddings train."""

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

# The clashes of a method that leaves the text logits as they are: no role that limits drift helps.
CANNOT_DRIFT = dict.fromkeys((SPEAKS, MERGES, INTERPOLATES), "with the first, nothing can drift")


def sid_embedding_group(model: SidModel) -> dict[str, Any]:
    """Return a parameter group of the embedding and the head, in which only SID embeddings train.

    A parameter cannot be frozen in part, so the text embeddings' gradients are set to zero.
    """

    def drop_text_gradient(table: Tensor) -> None:
        """Zero the gradient of every embedding that comes before the SID tokens."""
        assert table.grad is not None
        table.grad[: model.vocabulary.first_sid] = 0

    tables = token_tables(model.lm)
    for table in tables:
        table.requires_grad_().register_post_accumulate_grad_hook(drop_text_gradient)
    return {"params": tables}


class Adapted(Method):
    """The base class of the methods that train a LoRA adapter and the SID embeddings."""

    sections = ("lora",)
    needs_whole_weights = True
    freezes_backbone = True
    gated = False  # whether the adapter is on only while the model retrieves

    def prepare(self, context: Context) -> Groups:
        """Add an adapter, unless the student has one, and return the weights to train."""
        model = context.student
        settings = context.config.lora
        if not model.adapter:
            model.adapter = Adapter(model.lm, settings.rank, settings.alpha, gated=self.gated)
        return [{"params": model.adapter.weights, "lr": settings.lr}, sid_embedding_group(model)]


class Lora(Adapted):
    """Train a plain LoRA adapter, which is on both when the model retrieves and when it speaks."""

    roles = (CHOOSES_WEIGHTS, FOLDS_ADAPTER)

    def finish(self, model: SidModel) -> None:
        """Merge the adapter into the weights, so that a plain model is saved."""
        assert model.adapter
        model.adapter.merge()
        model.adapter = None


class GatedLora(Adapted):
    """Train an adapter that is on only while the model retrieves. This is not in the paper.

    The model's text is then exactly the base model's, but a caller must say which mode it wants.
    """

    roles = (CHOOSES_WEIGHTS,)
    clashes = CANNOT_DRIFT
    gated = True

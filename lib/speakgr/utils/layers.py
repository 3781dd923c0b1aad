"""Find the layers of a Hugging Face model."""

from torch import nn
from transformers import PreTrainedModel
from transformers.modeling_layers import GradientCheckpointingLayer


def decoder_layers(lm: PreTrainedModel) -> list[nn.Module]:
    """Return the transformer blocks that read text, without a multimodal model's other ones."""
    parts = lm.get_decoder().modules()
    return [part for part in parts if isinstance(part, GradientCheckpointingLayer)]

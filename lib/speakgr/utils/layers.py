"""Find the layers of a Hugging Face model."""

from torch import nn
from transformers import PreTrainedModel
from transformers.modeling_layers import GradientCheckpointingLayer


def decoder_layers(lm: PreTrainedModel) -> list[nn.Module]:
    """Those that read text: a multimodal model has others before them."""
    parts = lm.get_decoder().modules()
    return [part for part in parts if isinstance(part, GradientCheckpointingLayer)]

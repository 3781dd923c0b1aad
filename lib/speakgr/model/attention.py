"""An attention function for bfloat16 on a CPU, where both of transformers' own are slow.

The fused kernel has a slow backward pass there. It and the eager version also copy the keys and
values for each query head that shares them.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import eager_mask

NAME = "speakgr_grouped"
# The models whose attention is a plain masked softmax, with no cap, sink or position bias.
PLAIN_MODELS = ("llama", "mistral", "qwen2", "qwen3", "gemma3_text", "gpt2")
MOST_SCORES = 2**25  # beyond this the fused kernel is used, which never holds them all at once


def grouped_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    scaling: float,
    **_: Any,
) -> tuple[Tensor, Tensor | None]:
    """Return softmax(Q·Kᵀ · scaling + mask)·V and the attention weights, without dropout.

    The query heads that share a key head are stacked, so that one product serves them all.
    query: (batch, heads, tokens, size). key, value: (batch, key heads, all tokens, size).
    Returns (batch, tokens, heads, size) and (batch, heads, tokens, all tokens).
    """
    batch, heads, tokens, _size = query.shape
    if batch * heads * tokens * key.shape[2] > MOST_SCORES:
        return sdpa_attention_forward(module, query, key, value, attention_mask, scaling=scaling)
    stacked = (batch, key.shape[1], heads // key.shape[1] * tokens, -1)
    apart = (batch, heads, tokens, -1)
    scores = (query.reshape(stacked) @ key.mT).view(apart) * scaling
    if attention_mask is not None:
        scores = scores + attention_mask
    weights = scores.softmax(-1, dtype=torch.float32).to(value.dtype)
    output = (weights.view(stacked) @ value).view(apart)
    return output.transpose(1, 2).contiguous(), weights


def choose_attention(lm: PreTrainedModel, device: str | torch.device, bfloat16: bool) -> None:
    """Give the model `grouped_attention` if that is right for it and faster on this device."""
    if bfloat16 and torch.device(device).type == "cpu" and lm.config.model_type in PLAIN_MODELS:
        lm.set_attn_implementation(NAME)


AttentionInterface.register(NAME, grouped_attention)
AttentionMaskInterface.register(NAME, eager_mask)

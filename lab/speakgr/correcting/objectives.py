"""Compute CRN v2's two losses."""

import torch
import torch.nn.functional as F
from torch import Tensor

from speakgr.losses import forward_kl


def token_weights(length: int, first: float, end: float) -> Tensor:
    """Return the loss weight of each token of an answer, of shape (length,).

    The first token gets `first`, the end token that closes the answer gets `end`, and the others 1.
    """
    weights = torch.ones(length)
    weights[0] = first
    weights[-1] = end
    return weights


def anchored_loss(
    logits: Tensor, base_logits: Tensor, targets: Tensor, weights: Tensor, kl_weight: float
) -> Tensor:
    """Return the weighted mean cross-entropy, plus `kl_weight` × the mean KL(base ‖ corrected).

    Both logits: (answer positions, vocabulary). targets, weights: (answer positions,).
    """
    cross_entropy = F.cross_entropy(logits, targets, reduction="none") @ weights / weights.sum()
    return cross_entropy + kl_weight * forward_kl(base_logits, logits).mean()


def preference_loss(right: Tensor, wrong: Tensor, beta: float) -> Tensor:
    """Return the reference-free DPO loss, from the log-probabilities of two whole answers."""
    return -F.logsigmoid(beta * (right - wrong))

"""CRN v2's two losses."""

import torch
import torch.nn.functional as F
from torch import Tensor

from speakgr.losses import forward_kl


def token_weights(length: int, first: float, end: float) -> Tensor:
    """(length,), for an answer whose last token is the end token."""
    weights = torch.ones(length)
    weights[0], weights[-1] = first, end
    return weights


def anchored_loss(
    logits: Tensor, base_logits: Tensor, targets: Tensor, weights: Tensor, kl_weight: float
) -> Tensor:
    """The weighted mean cross-entropy, plus `kl_weight` × the mean KL(base ‖ corrected).

    Both logits: (answer positions, vocabulary). targets, weights: (answer positions,).
    """
    cross_entropy = F.cross_entropy(logits, targets, reduction="none") @ weights / weights.sum()
    return cross_entropy + kl_weight * forward_kl(base_logits, logits).mean()


def preference_loss(right: Tensor, wrong: Tensor, beta: float) -> Tensor:
    """Reference-free DPO, from the log-probabilities of two whole answers."""
    return -F.logsigmoid(beta * (right - wrong))

"""Measure what changed in a model that drifted: its output distribution and its hidden states."""

import torch
import torch.nn.functional as F
from torch import Tensor


def split_excess_nll(
    teacher_logits: Tensor, text_logits: Tensor, sid_logits: Tensor, targets: Tensor
) -> tuple[Tensor, Tensor]:
    """Split the student's extra loss on `targets` into leakage to SIDs and change within V_text.

    teacher_logits, text_logits: (positions, text vocabulary). sid_logits: (positions, SID
    tokens). targets: (positions,). The parts, each (positions,), add up to the student's
    negative log-likelihood over its whole vocabulary, less the teacher's.
    """
    leakage = F.softplus(sid_logits.logsumexp(-1) - text_logits.logsumexp(-1))  # −log(1 − mass)
    student_nll = F.cross_entropy(text_logits, targets, reduction="none")
    teacher_nll = F.cross_entropy(teacher_logits, targets, reduction="none")
    return leakage, student_nll - teacher_nll


def shared_mass(teacher_logits: Tensor, student_logits: Tensor) -> Tensor:
    """Return Σ min(π0, πθ), which is 1 for equal distributions and 0 for disjoint ones.

    Both logits: (..., text vocabulary). The result: (...).
    """
    return torch.minimum(teacher_logits.softmax(-1), student_logits.softmax(-1)).sum(-1)


def residual_drift(teacher_states: Tensor, student_states: Tensor) -> Tensor:
    """Return 1 − cosine, which is 0 for the same direction and 2 for the opposite one.

    Both states: (..., hidden). The result: (...).
    """
    return 1 - F.cosine_similarity(teacher_states, student_states, dim=-1)


def linear_cka(teacher_states: Tensor, student_states: Tensor) -> float:
    """Return the linear CKA: 1 if the states are the same up to shift, rotation and scale.

    Both states: (positions, hidden), row for row.
    """
    x = teacher_states.float()
    y = student_states.float()
    x = x - x.mean(0)
    y = y - y.mean(0)

    def size_of_product(left: Tensor, right: Tensor) -> float:
        # Its squares can overflow float32, and MPS has no float64.
        return float((left.T @ right).cpu().double().norm())

    return size_of_product(x, y) ** 2 / (size_of_product(x, x) * size_of_product(y, y))

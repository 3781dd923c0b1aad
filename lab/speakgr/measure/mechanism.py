"""What changed in a model that drifted: its output distribution, and its layers' states."""

import torch
import torch.nn.functional as F
from torch import Tensor


def split_excess_nll(
    teacher_logits: Tensor, text_logits: Tensor, sid_logits: Tensor, targets: Tensor
) -> tuple[Tensor, Tensor]:
    """The student's extra loss on `targets`, as leakage and as change within V_text.

    teacher_logits, text_logits: (positions, text vocabulary). sid_logits: (positions, SID
    tokens). targets: (positions,). The parts, each (positions,), add up to the student's
    negative log-likelihood over its whole vocabulary, less the teacher's.
    """
    leakage = F.softplus(sid_logits.logsumexp(-1) - text_logits.logsumexp(-1))  # −log(1 − mass)
    student, teacher = (
        F.cross_entropy(logits, targets, reduction="none")
        for logits in (text_logits, teacher_logits)
    )
    return leakage, student - teacher


def shared_mass(teacher_logits: Tensor, student_logits: Tensor) -> Tensor:
    """Σ min(π0, πθ), from 1 for equal distributions to 0. (..., text vocabulary) -> (...)."""
    return torch.minimum(teacher_logits.softmax(-1), student_logits.softmax(-1)).sum(-1)


def residual_drift(teacher_states: Tensor, student_states: Tensor) -> Tensor:
    """1 − cosine, from 0 for the same direction to 2 for the opposite. (..., hidden) -> (...)."""
    return 1 - F.cosine_similarity(teacher_states, student_states, dim=-1)


def linear_cka(teacher_states: Tensor, student_states: Tensor) -> float:
    """How alike two clouds of points are, up to shift, rotation and scale; 1 is the same.

    Both states: (positions, hidden), row for row.
    """
    x, y = (states - states.mean(0) for states in (teacher_states.float(), student_states.float()))

    def size_of_product(left: Tensor, right: Tensor) -> float:
        # Its squares can overflow float32, and MPS has no float64.
        return float((left.T @ right).cpu().double().norm())

    return size_of_product(x, y) ** 2 / (size_of_product(x, x) * size_of_product(y, y))

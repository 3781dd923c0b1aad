"""The two losses of SpeakGR.

Both return sums. The caller divides by the token count of the whole update, so that
cutting a batch into micro-batches does not change the gradient.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.checkpoint import checkpoint

Head = Callable[[Tensor], Tensor]  # states (positions, hidden) -> logits (positions, vocabulary)
Divergence = Callable[[Tensor, Tensor], Tensor]  # the teacher's logits and the student's -> (...)


def retrieval_loss(level_logits: Tensor, codes: Tensor) -> Tensor:
    """Return the cross-entropy of the true codes, summed over all SID tokens.

    level_logits: (batch, levels, codes per level). codes: (batch, levels). A code competes with
    the codes of its own level only.
    """
    return F.cross_entropy(level_logits.float().flatten(0, 1), codes.flatten(), reduction="sum")


def forward_kl(teacher_logits: Tensor, student_logits: Tensor) -> Tensor:
    """Return KL(π0 ‖ πθ) at each position. Its gradient on the student's logits is πθ − π0.

    Both logits: (..., text vocabulary). Leaving out the SID columns is what renormalises
    the student to V_text. Returns (...).
    """
    teacher = teacher_logits.detach().float().log_softmax(-1)
    student = student_logits.float().log_softmax(-1)
    probabilities = teacher.exp()
    # A token that the teacher rules out adds nothing, where 0 * -inf would give NaN.
    log_ratio = (teacher - student).masked_fill(probabilities == 0, 0.0)
    return (probabilities * log_ratio).sum(-1)


def chunked_kl(
    teacher_head: Head,
    teacher_states: Tensor,
    student_head: Head,
    student_states: Tensor,
    chunk_size: int = 256,
    divergence: Divergence = forward_kl,
    weights: Tensor | None = None,
) -> Tensor:
    """Return the summed forward KL, holding the logits of `chunk_size` positions at a time.

    Both states: (positions, hidden). weights: (positions,), by default 1 each. A chunk's logits
    are dropped after use and computed again in the backward pass, except those of the chunk
    with which that pass begins.
    """

    def chunk_kl(teacher: Tensor, student: Tensor) -> Tensor:
        with torch.no_grad():
            teacher_logits = teacher_head(teacher)
        return divergence(teacher_logits, student_head(student))

    chunks = zip(teacher_states.split(chunk_size), student_states.split(chunk_size), strict=True)
    first, *others = chunks
    recomputed = [checkpoint(chunk_kl, *pair, use_reentrant=False) for pair in others]
    kl = torch.cat([chunk_kl(*first), *recomputed])
    return kl.sum() if weights is None else kl @ weights.to(kl)

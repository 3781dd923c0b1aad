"""Checks on what the hooks of a user's method return."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from speakgr.errors import UserError
from speakgr.methods.base import Method
from speakgr.methods.combined import owner_of
from speakgr.model import Rollout, SidModel

TRIALS = 8  # the number of made-up examples or positions on which a loss is tried


def check_retrieval_loss(method: Method, levels: int, codes: int, device: torch.device) -> None:
    """Refuse a retrieval loss whose value on a batch is not the sum over the batch's examples."""
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(TRIALS, levels, codes, generator=generator).to(device)
    targets = torch.randint(codes, (TRIALS, levels), generator=generator).to(device)
    # Each call gets a copy of the logits, since the hook may change them in place.
    together = method.retrieval_loss(logits.clone(), targets)
    examples = zip(logits.split(1), targets.split(1), strict=True)
    apart = [method.retrieval_loss(own.clone(), sid) for own, sid in examples]
    name = type(owner_of("retrieval_loss", method)).__name__
    if not isinstance(together, Tensor) or together.dim() != 0:
        raise UserError(
            f"{name}.retrieval_loss must return a tensor that holds one number. Return the `sum()` "
            "of the losses of the examples that it is given."
        )
    if not _are_close(together, torch.stack(apart).sum()):
        raise UserError(
            f"{name}.retrieval_loss must return the sum of its examples' losses, or micro-batches "
            "and the number of processes would change the result. Take no mean over the examples, "
            "use no example as another's negative, and draw no random numbers."
        )


def check_divergence(
    method: Method, divergence: Callable[[Tensor, Tensor], Tensor], teacher: SidModel
) -> None:
    """Refuse a divergence whose value at one position depends on the other positions."""
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(2, TRIALS, teacher.vocabulary.text_size, generator=generator)
    sharpness = torch.arange(1, TRIALS + 1)[:, None]  # gives the positions different entropies
    teacher_logits, student_logits = (logits * sharpness).to(teacher.device)
    together = divergence(teacher_logits, student_logits)
    positions = zip(teacher_logits.split(1), student_logits.split(1), strict=True)
    apart = torch.cat([divergence(*position).flatten() for position in positions])
    if together.shape != (TRIALS,) or not _are_close(together, apart):
        raise UserError(
            f"{type(method).__name__}.token_divergence must give one value for each position, "
            "whatever the other positions are, or memory settings would change the result. "
            "To choose or weight positions, define position_weights; see docs/api.md."
        )


def check_position_weights(method: Method, weights: Tensor, positions: int) -> None:
    """Refuse anything but one weight of 0 or more for each position."""
    if weights.shape != (positions,) or not (weights >= 0).all():
        raise UserError(
            f"{type(method).__name__}.position_weights gave shape {tuple(weights.shape)} for "
            f"{positions} positions. Give a weight of 0 or more for each."
        )


def check_rollouts(method: Method, rollouts: object, prompts: int, teacher: SidModel) -> None:
    """Refuse rollouts that the teacher cannot score, or that a checkpoint cannot hold."""
    hook = f"{type(method).__name__}.sample_rollouts"
    if not isinstance(rollouts, Sequence) or len(rollouts) != prompts:
        raise UserError(f"{hook} was given {prompts} prompts. Return a list of as many rollouts.")
    text_size = teacher.vocabulary.text_size
    for rollout in rollouts:
        is_rollout = isinstance(rollout, Rollout)
        if not (is_rollout and _is_token_list(rollout.prompt) and _is_token_list(rollout.sample)):
            raise UserError(
                f"{hook} must return Rollout(prompt, sample) objects. Make both parts lists of "
                "one or more token ids, with `tolist()` if they are tensors."
            )
        for token in rollout.prompt + rollout.sample:
            if not 0 <= token < text_size:
                raise UserError(
                    f"{hook} returned token {token}, which the teacher does not have. Keep to the "
                    f"text tokens, 0 to {text_size - 1}, as `speakgr.model.roll_out` does."
                )


def check_sid_embeddings(method: Method, embeddings: object, shape: torch.Size) -> None:
    """Refuse initial SID embeddings that have the wrong shape or are not finite."""
    hook = f"{type(owner_of('initialise_sids', method)).__name__}.initialise_sids"
    if not isinstance(embeddings, Tensor) or embeddings.shape != shape:
        raise UserError(
            f"{hook} must return an embedding for each code. Return a tensor of shape "
            f"{tuple(shape)}, which is (levels, codes, hidden)."
        )
    if not embeddings.isfinite().all():
        raise UserError(
            f"{hook} returned NaN or infinity. Return finite values, also for the codes that no "
            "passage has."
        )


def _is_token_list(tokens: object) -> bool:
    """Return whether this is a list of at least one Python integer."""
    if not isinstance(tokens, list) or not tokens:
        return False
    return all(isinstance(token, int) for token in tokens)


def _are_close(first: Tensor, second: Tensor) -> bool:
    """Return whether two results differ by no more than rounding."""
    return first.allclose(second, rtol=1e-3, atol=1e-5)

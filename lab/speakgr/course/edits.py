"""Tell a reader what follows from an edit to one of the functions that a notebook writes out."""

import logging

import torch
from torch import Tensor

from speakgr.errors import UserError, cause_of
from speakgr.losses import Divergence, forward_kl

POSITIONS = 6
TOKENS = 2000  # enough for any usual top-k, unlike the notebook's toy
log = logging.getLogger(__name__)


def compare_with_library(
    name: str, yours: object, library: object, *, otherwise: str, tolerance: float = 1e-3
) -> None:
    """Say whether the reader's function `name` gave the numbers that the library gave.

    A difference is no error, since the reader may have edited the function on purpose. It gives
    a warning that ends with `otherwise`, which says where the edit takes effect.
    """
    found, expected = (
        torch.as_tensor(values).detach().cpu().double().flatten() for values in (yours, library)
    )
    if len(found) != len(expected):
        difference = f"{len(found)} numbers where the library gives {len(expected)}"
    elif (is_close := found.isclose(expected, rtol=tolerance, atol=1e-4)).all():
        print(f"Your `{name}` agrees with the library.")
        return
    else:
        first = int((~is_close).nonzero()[0])
        difference = f"{found[first]:.5g} where the library gives {expected[first]:.5g}"
    log.warning("Your `%s` gives %s. %s", name, difference, otherwise)


def try_divergence(divergence: Divergence) -> None:
    """Try the reader's `divergence` on random logits, and print its mean beside the forward KL's.

    One that cannot train a model is refused, and one that ignores part of the logits is warned of.
    """
    generator = torch.Generator().manual_seed(0)
    teacher, student = torch.randn(2, POSITIONS, TOKENS, generator=generator)
    sharpness = torch.arange(1, POSITIONS + 1)[:, None]  # from a flat distribution to a peaked one
    teacher, student = teacher * sharpness, student * sharpness
    student[-1] = teacher[-1]  # as at the first step of training

    values = _values(divergence, teacher, student)
    _refuse_bad_gradient(divergence, teacher, student)
    if not _values(divergence, teacher[:1], student[:1]).allclose(values[:1], rtol=1e-3):
        raise UserError(
            "`divergence` mixes the positions. Take each softmax and sum over dimension -1."
        )
    _warn_of_ignored_tokens(divergence, teacher[:1], student[:1])
    print(
        f"On random logits, your divergence is {values.mean():.3f}, and the library's forward KL "
        f"is {forward_kl(teacher, student).mean():.3f}."
    )


def _values(divergence: Divergence, teacher: Tensor, student: Tensor) -> Tensor:
    """Call the divergence, and refuse anything but one finite number for each position.

    Both logits: (positions, tokens). Returns (positions,).
    """
    try:
        values = divergence(teacher.clone(), student.clone())
    except Exception as error:  # whatever a reader's code raises
        raise UserError(
            f"`divergence` fails on logits of shape {tuple(student.shape)}, with "
            f"{type(error).__name__}: {cause_of(error)}"
        ) from error
    if not isinstance(values, Tensor):
        raise UserError(
            f"`divergence` returns a {type(values).__name__}. Return a tensor with one number for "
            "each position."
        )
    if values.shape != (len(student),):
        raise UserError(
            f"`divergence` returns shape {tuple(values.shape)} for {len(student)} positions. Sum "
            "over the tokens, and take no mean over the positions: `speak` takes that."
        )
    if not values.isfinite().all():
        raise UserError(
            "`divergence` returns NaN or infinity. Logits can be negative and probabilities can "
            "be 0, so take logarithms with `log_softmax`."
        )
    return values


def _refuse_bad_gradient(divergence: Divergence, teacher: Tensor, student: Tensor) -> None:
    """Refuse a divergence whose gradient on the student's logits is missing or not finite."""
    student = student.clone().requires_grad_()
    values = _values(divergence, teacher, student)
    if values.requires_grad:
        values.sum().backward()
    if student.grad is None or not student.grad.any():
        raise UserError(
            "`divergence` gives the student no gradient, so it would train nothing. Do not detach "
            "the student's logits. The library's `forward_kl` detaches its first argument."
        )
    if not student.grad.isfinite().all():
        raise UserError(
            "`divergence` has a gradient of NaN or infinity. Avoid a square root or a logarithm "
            "of 0, and remember that the student equals the teacher at the first step."
        )


def _warn_of_ignored_tokens(divergence: Divergence, teacher: Tensor, student: Tensor) -> None:
    """Warn if the divergence stays the same when the student's logits move to other tokens.

    Both logits: (1, tokens).
    """
    value = _values(divergence, teacher, student)

    def ignores_order_of(tokens: Tensor) -> bool:
        """Return whether the value stays the same when these tokens' logits are reversed."""
        moved = student.clone()
        moved[0, tokens] = student[0, tokens.flip(0)]
        return _values(divergence, teacher, moved).allclose(value, rtol=1e-5, atol=0)

    least_likely_first = torch.maximum(teacher, student)[0].argsort()
    if ignores_order_of(least_likely_first):
        log.warning(
            "`divergence` does not compare the two models on the same tokens. For a top-k, take "
            "the indices from one model, and `gather` the other model's values at those indices."
        )
    elif ignores_order_of(least_likely_first[: TOKENS // 2]):
        log.warning(
            "`divergence` compares only the likeliest tokens. It can be trained, but it leaves "
            "the student free to move probability among all the others."
        )

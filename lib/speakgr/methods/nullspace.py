"""Ours: learn retrieval in the directions that ordinary text hardly uses.

A change D to a linear layer moves its output on text by tr(D·C·Dᵀ) in mean square, where C is
the second moment of its input. Adam-NSCL (arXiv 2103.07113), NESS (2602.21919) and CrispEdit
(2602.15823) rest on the same idea.
"""

import random
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import torch
from torch import Tensor

from speakgr.config import NullspaceSettings
from speakgr.data.prompts import ANY_PASSAGE_QUESTIONS, answer_prompt
from speakgr.methods.base import Context, Method
from speakgr.methods.lora import sid_rows_only
from speakgr.model.spectrum import Spectrum, decompose, mlp_outputs, second_moments
from speakgr.utils import processes
from speakgr.utils.spans import opening, paragraphs
from speakgr.utils.templates import make_template

SEQUENCE_TOKENS, PROMPTS_IN_A_TURN = 256, 8  # so that the three kinds of text weigh about alike


class Nullspace(Method):
    """Only each MLP's output layer and the SID rows train. No teacher runs during training."""

    sections: ClassVar[tuple[str, ...]] = ("nullspace", "speak")  # the pool's are the latter
    needs_whole_weights = True

    def prepare(self, context: Context) -> list[dict[str, Any]]:
        self.context, self.settings = context, context.config.nullspace
        weights = [layer.weight for layer in mlp_outputs(context.student)]
        return [{"params": weights, "lr": self.settings.lr}, sid_rows_only(context.student)]

    def make_optimiser(self, groups: list[dict[str, Any]]) -> torch.optim.Optimizer:
        teacher = self.context.teacher
        originals: list[Tensor] = [layer.weight for layer in mlp_outputs(teacher)]
        lr, dtype = (
            self.context.config.train.lr,
            torch.bfloat16 if teacher.autocast else torch.float32,
        )
        return EigenAdam(groups, lr, self.settings, originals, self.spectra, dtype)

    def spectra(self) -> list[Spectrum]:
        """One process finds them, since an eigenvector's sign depends on rounding."""

        def find() -> list[Spectrum]:
            teacher = self.context.teacher
            width = max(layer.in_features for layer in mlp_outputs(teacher))
            tokens = self.settings.tokens_per_input * width
            return list(
                map(decompose, second_moments(teacher, ordinary_text(self.context), tokens))
            )

        return processes.on_first(find)


def ordinary_text(context: Context) -> Iterator[list[int]]:
    """Without end: prose, language prompts, and a question on a whole passage, in turn."""
    rng, prose = random.Random(context.config.seed), paragraphs(context.prose)
    encode = make_template(context.tokenizer).encode
    most = int(min(SEQUENCE_TOKENS, context.teacher.context_tokens))
    while True:
        yield encode(rng.choice(prose))[:most]
        yield from rng.choices(context.prompts, k=PROMPTS_IN_A_TURN)
        passage = opening(rng.choice(context.passages or prose), most // 2)
        yield encode(answer_prompt(rng.choice(ANY_PASSAGE_QUESTIONS), passage))[:most]


class EigenAdam(torch.optim.AdamW):
    """Adam, whose first group of weights steps in the eigenbasis U of each one's input.

    With A as Adam's step for G·U, s a direction's energy and `share` the schedule's:

        D ← (D + A / √(1 + s)) / (1 + pull · share · s)        W = W₀ + D·Uᵀ

    The first divisor slows the loud directions. The second pulls them back to the original, as
    a proximal step on tr(D·C·Dᵀ). U, s and D are part of the state, and so of a checkpoint.
    """

    def __init__(
        self,
        groups: list[dict[str, Any]],
        lr: float,
        settings: NullspaceSettings,
        originals: list[Tensor],
        find_spectra: Callable[[], list[Spectrum]],
        rotate_in: torch.dtype = torch.float32,
    ) -> None:
        super().__init__(groups, lr=lr, weight_decay=0.0, fused=True)
        self.settings, self.originals, self.find_spectra = settings, originals, find_spectra
        self.rotate_in = rotate_in

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        weights = group["params"]
        if not self.state:  # not before, since a resume brings its own
            self._start(weights)
        for weight in weights:
            weight.grad.copy_(self._rotated(weight.grad, self.state[weight]["basis"]))
            weight.zero_()  # so that Adam leaves its step there
        super().step()
        pull = self.settings.pull * group["lr"] / self.settings.lr
        for weight, original in zip(weights, self.originals, strict=True):
            basis, energy, change = (
                self.state[weight][key] for key in ("basis", "energy", "change")
            )
            change.addcdiv_(weight, (1 + energy).sqrt()).div_(1 + pull * energy)
            torch.add(original, self._rotated(change, basis.T), out=weight)

    def _rotated(self, matrix: Tensor, basis: Tensor) -> Tensor:
        """Half of a step's work. Under autocast, the passes round these matrices anyway."""
        return matrix.to(self.rotate_in) @ basis.to(self.rotate_in)

    def _start(self, weights: list[Tensor]) -> None:
        """A student that `speakgr add` hands over has a change already."""
        for weight, original, found in zip(
            weights, self.originals, self.find_spectra(), strict=True
        ):
            basis, energy = (part.to(weight.device) for part in found)
            self.state[weight] = {
                "step": torch.zeros((), device=weight.device),
                "exp_avg": torch.zeros_like(weight),
                "exp_avg_sq": torch.zeros_like(weight),
                **{"basis": basis, "energy": energy, "change": (weight - original) @ basis},
            }

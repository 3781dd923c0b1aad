"""Ours: learn retrieval in the directions that ordinary text hardly uses.

A change D to a linear layer moves its output on text by tr(D·C·Dᵀ) in mean square, where C is
the second moment of its input. Adam-NSCL (arXiv 2103.07113), NESS (2602.21919) and CrispEdit
(2602.15823) rest on the same idea.
"""

import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from speakgr.controller import Controller
from speakgr.methods.base import CHOOSES_WEIGHTS, MERGES, Context, Groups, Method, State, Step
from speakgr.methods.lora import sid_rows_only
from speakgr.model import SidModel, drift_text
from speakgr.model.spectrum import Spectrum, decompose, mlp_outputs, second_moments
from speakgr.settings import NullspaceSettings, SpeakSettings
from speakgr.utils import processes
from speakgr.utils.prompts import ANY_PASSAGE_QUESTIONS, answer_prompt
from speakgr.utils.spans import opening, paragraphs
from speakgr.utils.templates import TokenIds, Tokenizer, make_template

SEQUENCE_TOKENS = 256
PROMPTS_IN_A_TURN = 8  # so that the three kinds of text weigh about alike
PROBE_EVERY = 3  # steps
PROBE_PARAGRAPHS = 64  # from which the probe's blocks are cut
PROBE: dict[str, Any] = {"blocks": 4, "block_tokens": 96}
# A probe comes seldom and is not noisy, so the controller takes each at its word and acts hard.
PULL_CONTROL = {"alpha": 0, "eta": 1.0, "clip": 1.5, "weight": 0.01, "min_weight": 1e-3}


class Nullspace(Method):
    """Only each MLP's output layer and the SID rows train. No teacher runs during training.

    With a budget, SpeakGR's controller sets the pull so that the FKL on a little prose meets it.
    """

    sections: tuple[str, ...] = ("nullspace", "speak")  # of `speak`, only what builds the prompts
    ignores = tuple(
        f"speak.{name}"
        for name in SpeakSettings.model_fields
        if name not in ("pool_size", "prompt_words", "passage_every")
    )
    roles = (CHOOSES_WEIGHTS,)
    clashes: Mapping[str, str] = {MERGES: "the first's next step would undo a merge"}
    needs_whole_weights = True

    def check(self, teacher: SidModel, tokenizer: Tokenizer) -> None:
        mlp_outputs(teacher)

    def prepare(self, context: Context) -> Groups:
        self.context = context
        self.settings = context.config.nullspace
        self.controller = None
        if self.settings.budget:
            self.controller = Controller(self.settings.budget, **PULL_CONTROL)
            prose = random.Random(0).choices(paragraphs(context.prose), k=PROBE_PARAGRAPHS)
            self.probe = drift_text(context.teacher, context.tokenizer, "\n".join(prose), **PROBE)
        weights = [layer.weight for layer in mlp_outputs(context.student)]
        return [{"params": weights, "lr": self.settings.lr}, sid_rows_only(context.student)]

    def make_optimiser(self, groups: Groups) -> torch.optim.Optimizer:
        teacher = self.context.teacher
        originals: list[Tensor] = [layer.weight for layer in mlp_outputs(teacher)]
        lr = self.context.config.train.lr
        dtype = torch.bfloat16 if teacher.autocast else torch.float32
        self.optimiser = EigenAdam(groups, lr, self.settings, originals, self.spectra, dtype)
        return self.optimiser

    def before_update(self, model: SidModel, step: Step) -> None:
        if self.controller:
            self.optimiser.pull = self.controller.weight

    def after_update(self, model: SidModel, step: Step) -> dict[str, float]:
        if not self.controller or (step.index + 1) % PROBE_EVERY:
            return {}
        fkl = self.probe.measure(model).fkl
        self.controller.update(fkl)
        return {"pull": self.optimiser.pull, "budget_fkl": fkl}

    def state_dict(self) -> State:
        return asdict(self.controller) if self.controller else {}

    def load_state_dict(self, state: State) -> None:
        self.controller = Controller(**state) if state else None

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


def ordinary_text(context: Context) -> Iterator[TokenIds]:
    """Without end: prose, language prompts, and a question on a whole passage, in turn."""
    rng = random.Random(context.config.seed)
    prose = paragraphs(context.prose)
    encode = make_template(context.tokenizer).encode
    most = min(SEQUENCE_TOKENS, context.teacher.context_tokens)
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
        groups: Groups,
        lr: float,
        settings: NullspaceSettings,
        originals: list[Tensor],
        find_spectra: Callable[[], list[Spectrum]],
        rotate_in: torch.dtype = torch.float32,
    ) -> None:
        super().__init__(groups, lr=lr, weight_decay=0.0, fused=True)
        self.settings = settings
        self.originals = originals
        self.find_spectra = find_spectra
        self.rotate_in = rotate_in
        self.pull = settings.pull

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
        pull = self.pull * group["lr"] / self.settings.lr
        for weight, original in zip(weights, self.originals, strict=True):
            basis, energy, change = (
                self.state[weight][key] for key in ("basis", "energy", "change")
            )
            change.addcdiv_(weight, (1 + energy).sqrt()).div_(1 + pull * energy)
            torch.add(original, self._rotated(change, basis.T), out=weight)

    def _rotated(self, matrix: Tensor, basis: Tensor) -> Tensor:
        """matrix · basis. Under autocast it is in bfloat16, as the passes are anyway."""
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
                "basis": basis,
                "energy": energy,
                "change": (weight - original) @ basis,
            }

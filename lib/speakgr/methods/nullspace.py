"""Nullspace: learn retrieval in the directions that ordinary text hardly uses.

This method is not in the paper. A change D to a linear layer moves its output on text by
tr(D·C·Dᵀ) in mean square, where C is the second moment of its input. So a change along C's
low-variance directions does little to the text. Adam-NSCL (arXiv 2103.07113), NESS (2602.21919)
and CrispEdit (2602.15823) rest on the same idea.
"""

import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from speakgr.controller import Controller
from speakgr.methods.base import CHOOSES_WEIGHTS, MERGES, Context, Groups, Method, State, Step
from speakgr.methods.lora import sid_embedding_group
from speakgr.model import SidModel, drift_text
from speakgr.model.spectrum import Spectrum, decompose, mlp_outputs, second_moments
from speakgr.settings import NullspaceSettings, SpeakSettings
from speakgr.utils import processes
from speakgr.utils.prompts import ANY_PASSAGE_QUESTIONS, answer_prompt
from speakgr.utils.spans import opening, paragraphs
from speakgr.utils.templates import TokenIds, Tokenizer, make_template

SEQUENCE_TOKENS = 256  # the longest sequence of ordinary text
PROMPTS_PER_ROUND = 8  # prompts are short, so this many have about the tokens of one paragraph
# The probe measures the FKL on a little prose, for the controller.
PROBE_EVERY = 3  # steps
PROBE_PARAGRAPHS = 64  # from which the probe's blocks are cut
PROBE_SIZE: dict[str, Any] = {"blocks": 4, "block_tokens": 96}
# The probe is rare and has no sampling noise, so the controller uses no smoothing and a high gain.
CONTROLLER = {"alpha": 0, "eta": 1.0, "clip": 1.5, "weight": 0.01, "min_weight": 1e-3}
POOL_SETTINGS = ("pool_size", "prompt_words", "passage_every")  # those of `speak` that it reads


class Nullspace(Method):
    """Train each MLP's output layer with `EigenAdam`, and the SID embeddings with plain Adam.

    No loss is added. With `nullspace.budget`, SpeakGR's controller sets the regularisation
    strength, `pull`, so that the FKL on a little prose stays near that budget.
    """

    sections: tuple[str, ...] = ("nullspace", "speak")
    ignores = tuple(
        f"speak.{name}" for name in SpeakSettings.model_fields if name not in POOL_SETTINGS
    )
    roles = (CHOOSES_WEIGHTS,)
    clashes: Mapping[str, str] = {MERGES: "the first's next step would undo a merge"}
    needs_whole_weights = True

    def check(self, teacher: SidModel, tokenizer: Tokenizer) -> None:
        """Refuse a model in which the MLPs' output layers cannot be found."""
        mlp_outputs(teacher)

    def prepare(self, context: Context) -> Groups:
        """Set up the controller and its probe, if there is a budget, and return what to train."""
        self.context = context
        self.settings = context.config.nullspace
        self.controller = None
        if self.settings.budget:
            self.controller = Controller(self.settings.budget, **CONTROLLER)
            chosen = random.Random(0).choices(paragraphs(context.prose), k=PROBE_PARAGRAPHS)
            prose = "\n".join(chosen)
            self.probe = drift_text(context.teacher, context.tokenizer, prose, **PROBE_SIZE)
        weights = [layer.weight for layer in mlp_outputs(context.student)]
        return [{"params": weights, "lr": self.settings.lr}, sid_embedding_group(context.student)]

    def make_optimiser(self, groups: Groups) -> torch.optim.Optimizer:
        """Return an `EigenAdam` that regularises the MLP weights towards the teacher's."""
        teacher = self.context.teacher
        base_weights: list[Tensor] = [layer.weight for layer in mlp_outputs(teacher)]
        lr = self.context.config.train.lr
        dtype = torch.bfloat16 if teacher.autocast else torch.float32
        self.optimiser = EigenAdam(groups, lr, self.settings, base_weights, self.spectra, dtype)
        return self.optimiser

    def before_update(self, model: SidModel, step: Step) -> None:
        """Give the optimiser the controller's current regularisation strength."""
        if self.controller:
            self.optimiser.pull = self.controller.weight

    def after_update(self, model: SidModel, step: Step) -> dict[str, float]:
        """Every `PROBE_EVERY` steps, measure the FKL, update the controller, and return both."""
        is_probed = (step.index + 1) % PROBE_EVERY == 0
        if not self.controller or not is_probed:
            return {}
        fkl = self.probe.measure(model).fkl
        self.controller.update(fkl)
        return {"pull": self.optimiser.pull, "budget_fkl": fkl}

    def state_dict(self) -> State:
        """Return the controller's state, if there is a controller."""
        return asdict(self.controller) if self.controller else {}

    def load_state_dict(self, state: State) -> None:
        """Restore the controller."""
        self.controller = Controller(**state) if state else None

    def spectra(self) -> list[Spectrum]:
        """Return the eigenvectors and relative variances of each MLP output layer's input.

        One process computes them for all, since an eigenvector's sign depends on rounding.
        """
        return processes.on_first(self._compute_spectra)

    def _compute_spectra(self) -> list[Spectrum]:
        """Run the teacher on ordinary text, and decompose the second moment of each input."""
        teacher = self.context.teacher
        width = max(layer.in_features for layer in mlp_outputs(teacher))
        tokens = self.settings.tokens_per_input * width
        moments = second_moments(teacher, ordinary_text(self.context), tokens)
        return [decompose(moment) for moment in moments]


def ordinary_text(context: Context) -> Iterator[TokenIds]:
    """Yield a paragraph of prose, some prompts and a question on a passage, in endless rounds."""
    rng = random.Random(context.config.seed)
    prose = paragraphs(context.prose)
    encode = make_template(context.tokenizer).encode
    max_tokens = min(SEQUENCE_TOKENS, context.teacher.context_tokens)
    while True:
        yield encode(rng.choice(prose))[:max_tokens]
        yield from rng.choices(context.prompts, k=PROMPTS_PER_ROUND)
        passage = opening(rng.choice(context.passages or prose), max_tokens // 2)
        question = rng.choice(ANY_PASSAGE_QUESTIONS)
        yield encode(answer_prompt(question, passage))[:max_tokens]


class EigenAdam(torch.optim.AdamW):
    """Adam, in which each weight W of the first group steps in the eigenbasis U of its input.

    Let A be Adam's step for the rotated gradient G·U, s each direction's relative variance (its
    `energy`), and f the learning rate as a fraction of its peak. Then the change D from the base
    weight W₀ is updated as:

        D ← (D + A / √(1 + s)) / (1 + pull · f · s)        W = W₀ + D·Uᵀ

    The first divisor slows the high-variance directions. The second shrinks the change along
    them, as a proximal step on tr(D·C·Dᵀ). U, s and D are part of the optimiser's state, and so
    of a checkpoint.
    """

    def __init__(
        self,
        groups: Groups,
        lr: float,
        settings: NullspaceSettings,
        base_weights: list[Tensor],
        find_spectra: Callable[[], list[Spectrum]],
        rotation_dtype: torch.dtype = torch.float32,
    ) -> None:
        """Take W₀ for each weight of the first group, and a function that returns its U and s."""
        super().__init__(groups, lr=lr, weight_decay=0.0, fused=True)
        self.settings = settings
        self.base_weights = base_weights
        self.find_spectra = find_spectra
        self.rotation_dtype = rotation_dtype
        self.pull = settings.pull  # the regularisation strength

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update the first group by the formula above, and any other group by plain Adam."""
        group = self.param_groups[0]
        weights = group["params"]
        if not self.state:  # a resumed run has loaded its state, and need not find the spectra
            self._initialise_state(weights)
        for weight in weights:
            weight.grad.copy_(self._rotated(weight.grad, self.state[weight]["basis"]))
            weight.zero_()  # so that after Adam's update the weight holds A alone
        super().step()
        strength = self.pull * group["lr"] / self.settings.lr  # pull · f
        for weight, base_weight in zip(weights, self.base_weights, strict=True):
            state = self.state[weight]
            energy = state["energy"]
            change = state["change"]
            change.addcdiv_(weight, (1 + energy).sqrt())
            change.div_(1 + strength * energy)
            torch.add(base_weight, self._rotated(change, state["basis"].T), out=weight)

    def _rotated(self, matrix: Tensor, basis: Tensor) -> Tensor:
        """Return matrix · basis, in bfloat16 if the model's own passes use that."""
        return matrix.to(self.rotation_dtype) @ basis.to(self.rotation_dtype)

    def _initialise_state(self, weights: list[Tensor]) -> None:
        """Create Adam's moments and U, s and D for each weight.

        D is not zero for a student that has been trained before, as in `speakgr add`.
        """
        spectra = self.find_spectra()
        for weight, base_weight, spectrum in zip(weights, self.base_weights, spectra, strict=True):
            basis, energy = (part.to(weight.device) for part in spectrum)
            self.state[weight] = {
                "step": torch.zeros((), device=weight.device),
                "exp_avg": torch.zeros_like(weight),
                "exp_avg_sq": torch.zeros_like(weight),
                "basis": basis,
                "energy": energy,
                "change": (weight - base_weight) @ basis,
            }

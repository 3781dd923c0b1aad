"""SpeakGR: a forward KL to the frozen original, on text that the student samples itself."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict

import torch
from torch import Tensor, nn

from speakgr.errors import UserError
from speakgr.losses import forward_kl
from speakgr.methods.base import SPEAKS, Context, Method, State, Step
from speakgr.methods.samples import Samples
from speakgr.model import Rollout, SidModel, speak_loss
from speakgr.model.rollouts import entropies, sampled_tokens
from speakgr.utils import processes
from speakgr.utils.templates import Tokenizer


class SpeakGR(Method):
    """L = L_ret + λ · L_speak, with λ fixed, and L_speak the mean of KL(π0 ‖ πθ) over positions."""

    sections: tuple[str, ...] = ("speak",)
    roles = (SPEAKS,)
    # Define this to make that a weighted mean. It is given, for every position of the step, the
    # token that follows and the teacher's entropy. All three: (positions,).
    position_weights: Callable[[Tensor, Tensor], Tensor] | None = None

    def prepare(self, context: Context) -> None:
        """Of the config it reads only `speak` and `seed`."""
        self.context = context
        self.settings = context.config.speak
        self.samples = Samples(context, self.settings)
        self.kl = 0.0  # D, the latest step's L_speak

    @property
    def weight(self) -> float:
        """λ for the coming step."""
        return self.settings.weight

    def loss(self, model: nn.Module, step: Step) -> Iterator[Tensor]:
        """λ · L_speak, in a term for each micro-batch."""
        if step.index == 0:
            self._check_divergence(self.context.teacher)
        rollouts = self.samples.take(step)
        weights = self._weights(rollouts)
        total = sum(float(own.sum()) for own in weights) or 1
        kl = 0.0
        size = self.settings.micro_batch_size
        for rows, scale in processes.micro_batches(range(len(rollouts)), size):
            some = [rollouts[row] for row in rows]
            term = scale * self.summed(model, some, torch.cat([weights[r] for r in rows])) / total
            kl += term.item()
            yield self.weight * term
        self.kl = processes.mean(kl)

    def use_less_memory(self) -> bool:
        """Halve the micro-batch, unless it is a single rollout."""
        size = min(self.settings.micro_batch_size, self.settings.prompts)
        self.settings = self.settings.model_copy(update={"micro_batch_size": math.ceil(size / 2)})
        return size > 1

    def summed(self, model: nn.Module, rollouts: Sequence[Rollout], weights: Tensor) -> Tensor:
        return speak_loss(model, self.context.teacher, rollouts, self.token_divergence, weights)

    def token_divergence(self, teacher_logits: Tensor, student_logits: Tensor) -> Tensor:
        """Both (positions, text vocabulary) -> (positions,).

        It is given any few positions at a time, some of them twice, so its value at one
        position may not depend on the others.
        """
        return forward_kl(teacher_logits, student_logits)

    def _weights(self, rollouts: Sequence[Rollout]) -> Sequence[Tensor]:
        """For each rollout, (its positions,)."""
        lengths = [len(rollout.sample) for rollout in rollouts]
        if self.position_weights is None:
            return torch.ones(sum(lengths)).split(lengths)
        tokens = sampled_tokens(rollouts)
        weights = self.position_weights(tokens, entropies(self.context.teacher, rollouts)).float()
        if weights.shape != tokens.shape or not (weights >= 0).all():
            raise UserError(
                f"{type(self).__name__}.position_weights gave shape {tuple(weights.shape)} for "
                f"{len(tokens)} positions. Give a weight of 0 or more for each."
            )
        return weights.split(lengths)

    def check(self, teacher: SidModel, tokenizer: Tokenizer) -> None:
        with suppress(AttributeError):  # it reads what `prepare` sets, and waits for the first step
            self._check_divergence(teacher)

    def _check_divergence(self, teacher: SidModel) -> None:
        """Try it on made-up positions of very different entropies: together, and one by one."""
        generator = torch.Generator().manual_seed(0)
        logits = torch.randn(2, 8, teacher.vocabulary.text_size, generator=generator)
        logits = (logits * torch.arange(1, 9)[:, None]).to(teacher.device)
        together = self.token_divergence(*logits)
        apart = [self.token_divergence(*one).flatten() for one in logits.split(1, dim=1)]
        if together.shape != (8,) or not together.allclose(torch.cat(apart), 1e-3, 1e-5):
            raise UserError(
                f"{type(self).__name__}.token_divergence must give one value for each position, "
                "whatever the other positions are, or memory settings would change the result. "
                "To choose or weight positions, define position_weights; see docs/api.md."
            )

    def after_update(self, model: SidModel, step: Step) -> dict[str, float]:
        return {"speak_loss": self.kl, "lambda": self.weight}

    def state_dict(self) -> State:
        return {"pending": [asdict(rollout) for rollout in self.samples.pending]}

    def load_state_dict(self, state: State) -> None:
        self.samples.pending = [Rollout(**rollout) for rollout in state["pending"]]

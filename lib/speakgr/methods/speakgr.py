"""SpeakGR: a forward KL to the frozen original, on text that the student samples itself."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any, ClassVar

from torch import Tensor, nn

from speakgr.losses import forward_kl
from speakgr.methods.base import Context, Method, Step
from speakgr.model import SidModel, speak_loss
from speakgr.model.fixed_text import cut_rollouts
from speakgr.model.rollouts import Rollout, roll_out, stop_ids
from speakgr.model.sharding import gathered
from speakgr.utils import processes


class SpeakGR(Method):
    """L = L_ret + λ · L_speak, with λ fixed."""

    sections: ClassVar[tuple[str, ...]] = ("speak",)

    def prepare(self, context: Context) -> None:
        """Of the config it reads only `speak` and `seed`."""
        self.context, self.settings = context, context.config.speak
        self.pending: list[Rollout] = []  # drawn, and waiting for their update
        self.kl = 0.0  # D, the latest step's token-mean speak loss

    @property
    def weight(self) -> float:
        """λ for the coming step."""
        return self.settings.weight

    def token_divergence(self, teacher_logits: Tensor, student_logits: Tensor) -> Tensor:
        """Both (positions, text vocabulary) -> (positions,)."""
        return forward_kl(teacher_logits, student_logits)

    def _summed_loss(self, model: nn.Module, rollouts: Sequence[Rollout]) -> Tensor:
        return speak_loss(model, self.context.teacher, rollouts, self.token_divergence)

    def loss(self, model: nn.Module, step: Step) -> Iterator[Tensor]:
        if not self.pending:
            with gathered(self.context.student):
                self.pending = self.draw(step)
        count, size = self.settings.prompts, self.settings.micro_batch_size
        rollouts, self.pending = self.pending[:count], self.pending[count:]
        rollouts = self.scored(rollouts)
        tokens = sum(len(rollout.sample) for rollout in rollouts)
        kl = 0.0
        for some, scale in processes.micro_batches(rollouts, size):
            share = scale * self._summed_loss(model, some) / tokens
            kl += share.item()
            yield self.weight * share
        self.kl = processes.mean(kl)

    def scored(self, rollouts: Sequence[Rollout]) -> list[Rollout]:
        """With `positions = all` a prompt counts as sampled: both models read it in any case."""
        if self.settings.positions == "sampled":
            return list(rollouts)
        return [Rollout(one.prompt[:1], one.prompt[1:] + one.sample) for one in rollouts]

    def draw(self, step: Step) -> list[Rollout]:
        """Samples for this update and the next `rollout_every - 1`, from today's student."""
        context, settings = self.context, self.settings
        end = min(step.index + settings.rollout_every, step.total)
        turns = range(step.index * settings.prompts, end * settings.prompts)
        prompts = [context.prompts[turn % len(context.prompts)] for turn in turns]
        seed = hash((context.config.seed, step.index))  # stable: only strings' hashes vary
        if settings.text == "fixed":
            return cut_rollouts(
                context.prose, context.tokenizer, prompts, settings.max_tokens, seed
            )
        sampling = settings.model_dump(include={"max_tokens", "temperature", "top_k", "top_p"})
        stop = stop_ids(context.student, context.tokenizer)
        return roll_out(context.student, prompts, seed=seed, stop=stop, **sampling)

    def after_update(self, model: SidModel, step: Step) -> dict[str, float]:
        return {"speak_loss": self.kl, "lambda": self.weight}

    def state_dict(self) -> dict[str, Any]:
        return {"pending": [asdict(rollout) for rollout in self.pending]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.pending = [Rollout(**rollout) for rollout in state["pending"]]

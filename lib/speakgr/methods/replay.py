"""Offline replay: go on learning ordinary text, with no teacher."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from speakgr.methods.base import Context, Step
from speakgr.methods.speakgr import SpeakGR
from speakgr.model import SidModel
from speakgr.model.rollouts import Rollout, sampled_positions, sampled_tokens


class Replay(SpeakGR):
    """L = L_ret + λ · cross-entropy over V_text on fixed text, at the speak loss's budget."""

    ignores = ("speak.temperature", "speak.top_k", "speak.top_p", "speak.text")

    def prepare(self, context: Context) -> None:
        super().prepare(context)
        self.samples.settings = self.settings.model_copy(update={"text": "fixed"})

    def summed(self, model: nn.Module, rollouts: Sequence[Rollout], weights: Tensor) -> Tensor:
        logits = model(sampled_positions(self.context.teacher, rollouts), "speak")
        targets = sampled_tokens(rollouts).to(logits.device)
        losses = F.cross_entropy(logits, targets, reduction="none")
        return losses @ weights.to(losses)

    def after_update(self, model: SidModel, step: Step) -> dict[str, float]:
        return {"replay_loss": self.kl}

"""Offline replay: go on training on ordinary text, with no teacher."""

from collections.abc import Iterator

import torch.nn.functional as F
from torch import Tensor, nn

from speakgr.methods.base import Step
from speakgr.methods.speakgr import SpeakGR
from speakgr.model import SidModel
from speakgr.model.fixed_text import cut_rollouts
from speakgr.model.rollouts import Rollout, sampled_positions, sampled_tokens
from speakgr.utils import processes
from speakgr.utils.templates import TokenIds


class Replay(SpeakGR):
    """Train on L = L_ret + λ · L_LM, where L_LM is the cross-entropy over V_text on fixed text.

    It reads as many tokens in each step as SpeakGR does, so that the two can be compared.
    """

    ignores = ("speak.temperature", "speak.top_k", "speak.top_p", "speak.text")

    def sample_rollouts(self, model: SidModel, prompts: list[TokenIds], seed: int) -> list[Rollout]:
        """Return a stretch of prose for each prompt, as long as that prompt's rollout could be."""
        context = self.context
        max_tokens = self.settings.max_tokens
        return cut_rollouts(context.prose, context.tokenizer, prompts, max_tokens, seed)

    def loss(self, model: nn.Module, step: Step) -> Iterator[Tensor]:
        """Yield λ · L_LM, as one term for each micro-batch."""
        mean_loss = 0.0
        for batch in self.micro_batches(step):
            logits = model(sampled_positions(self.context.teacher, batch.rollouts), "speak")
            targets = sampled_tokens(batch.rollouts).to(logits.device)
            losses = F.cross_entropy(logits, targets, reduction="none")
            term = batch.part_of_mean(losses @ batch.weights.to(losses))
            mean_loss += term.item()
            yield self.weight * term
        self.replay_loss = processes.mean(mean_loss)

    def after_update(self, model: SidModel, step: Step) -> dict[str, float]:
        """Return this step's L_LM, for the history."""
        return {"replay_loss": self.replay_loss}

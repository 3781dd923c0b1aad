"""The text on which the speak loss is taken, drawn several steps ahead."""

from dataclasses import dataclass, field

from speakgr.methods.base import Context, Step
from speakgr.model.fixed_text import cut_rollouts
from speakgr.model.rollouts import Rollout, roll_out, stop_ids
from speakgr.model.sharding import gathered
from speakgr.settings import SpeakSettings


@dataclass
class Samples:
    context: Context
    settings: SpeakSettings
    pending: list[Rollout] = field(default_factory=list)  # drawn, and waiting for their step

    def take(self, step: Step) -> list[Rollout]:
        """This step's. Each one's `sample` is the tokens whose positions the loss covers."""
        if not self.pending:
            with gathered(self.context.student):
                self.pending = self.draw(step)
        rollouts = self.pending[: self.settings.prompts]
        del self.pending[: self.settings.prompts]
        if self.settings.positions == "all":  # both models read the prompt in any case
            return [Rollout(one.prompt[:1], one.prompt[1:] + one.sample) for one in rollouts]
        return rollouts

    def draw(self, step: Step) -> list[Rollout]:
        """For this step and the next `rollout_every - 1`, from the student as it is now."""
        context = self.context
        settings = self.settings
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

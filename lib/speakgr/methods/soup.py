"""Average the weights with the base model's: every few steps (Soup-to-Go), or once at the end."""

from speakgr.methods.base import INTERPOLATES, MERGES, Context, Method, Step
from speakgr.model import SidModel
from speakgr.model.weights import move_back


class Soup(Method):
    """Every k steps, and after the last, set θ ← (1 − β) · θ + β · θ_init."""

    sections = ("soup",)
    roles = (MERGES,)
    trains_on = False
    keeps_rate_constant = True
    needs_whole_weights = True

    def prepare(self, context: Context) -> None:
        """Keep the settings and the teacher, whose weights are θ_init."""
        self.settings = context.config.soup
        self.teacher = context.teacher

    def after_update(self, model: SidModel, step: Step) -> dict[str, float]:
        """Merge if it is time to, and return whether it merged."""
        steps_taken = step.index + 1
        merged = steps_taken % self.settings.every == 0 or steps_taken == step.total
        if merged:
            move_back(model, self.teacher, self.settings.beta)
        return {"merged": merged}


class Interpolate(Method):
    """After plain fine-tuning, set θ ← (1 − β) · θ_SFT + β · θ_init.

    If the run has an SFT model with the same settings, that model is used and nothing is trained.
    """

    sections = ("interpolate",)
    roles = (INTERPOLATES,)
    trains_on = False
    only_finishes = True
    needs_whole_weights = True

    def prepare(self, context: Context) -> None:
        """Keep β and the teacher, whose weights are θ_init."""
        self.beta = context.config.interpolate.beta
        self.teacher = context.teacher

    def finish(self, model: SidModel) -> None:
        """Interpolate between the trained weights and the teacher's."""
        move_back(model, self.teacher, self.beta)

"""Averaging with the original on a fixed timetable: Soup-to-Go, or once at the end."""

from speakgr.methods.base import INTERPOLATES, MERGES, Context, Method, Step
from speakgr.model import SidModel
from speakgr.model.weights import move_back


class Soup(Method):
    """Every k steps, and after the last, θ ← (1 − β) · θ + β · θ_init."""

    sections = ("soup",)
    roles = (MERGES,)
    trains_on = False
    keeps_rate_constant = needs_whole_weights = True

    def prepare(self, context: Context) -> None:
        self.settings = context.config.soup
        self.teacher = context.teacher

    def after_update(self, model: SidModel, step: Step) -> dict[str, float]:
        taken = step.index + 1
        if merged := taken % self.settings.every == 0 or taken == step.total:
            move_back(model, self.teacher, self.settings.beta)
        return {"merged": merged}


class Interpolate(Method):
    """θ ← (1 − β) · θ_SFT + β · θ_init. It trains only if the run has no such SFT model."""

    sections = ("interpolate",)
    roles = (INTERPOLATES,)
    trains_on = False
    only_finishes = True
    needs_whole_weights = True

    def prepare(self, context: Context) -> None:
        self.beta = context.config.interpolate.beta
        self.teacher = context.teacher

    def finish(self, model: SidModel) -> None:
        move_back(model, self.teacher, self.beta)

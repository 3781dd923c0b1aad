"""ORBIT: average with the original whenever the weights have strayed too far from it."""

import logging

from speakgr.methods.base import MERGES, Context, Method, Step
from speakgr.model import SidModel
from speakgr.model.distance import InitialSigns, l2_distance
from speakgr.model.weights import move_back, shared_weights

log = logging.getLogger(__name__)


class Orbit(Method):
    """After each update, if the distance is above τ, θ ← (θ + θ_init) / 2."""

    sections = ("orbit",)
    roles = (MERGES,)
    keeps_rate_constant = needs_whole_weights = True

    def prepare(self, context: Context) -> None:
        self.settings = context.config.orbit
        self.teacher = context.teacher
        if self.settings.distance == "sign":
            self.signs = InitialSigns(shared_weights(self.teacher))

    def distance(self, model: SidModel) -> float:
        if self.settings.distance == "sign":
            return self.signs.dissimilarity(shared_weights(model))
        return l2_distance(shared_weights(model), shared_weights(self.teacher))

    def after_update(self, model: SidModel, step: Step) -> dict[str, float]:
        distance = self.distance(model)
        if merged := distance > self.settings.tau:
            move_back(model, self.teacher, 0.5)
        if merged and step.index == 0:
            log.warning(
                "One step went %.3g, past orbit.tau: it will learn little. Raise τ.", distance
            )
        return {"distance": distance, "merged": merged}

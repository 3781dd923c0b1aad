"""ORBIT: average the weights with the base model's whenever they have moved too far from them."""

import logging

from speakgr.methods.base import MERGES, Context, Method, Step
from speakgr.model import SidModel
from speakgr.model.distance import InitialSigns, l2_distance
from speakgr.model.weights import move_back, shared_weights

log = logging.getLogger(__name__)


class Orbit(Method):
    """After each update that leaves the distance above τ, set θ ← (θ + θ_init) / 2."""

    sections = ("orbit",)
    roles = (MERGES,)
    keeps_rate_constant = True
    needs_whole_weights = True

    def prepare(self, context: Context) -> None:
        """Keep the teacher, and the signs of its weights if the distance needs them."""
        self.settings = context.config.orbit
        self.teacher = context.teacher
        if self.settings.distance == "sign":
            self.signs = InitialSigns(shared_weights(self.teacher))

    def distance(self, model: SidModel) -> float:
        """Return the fraction of weights whose sign has flipped, or the L2 distance to θ_init."""
        if self.settings.distance == "sign":
            return self.signs.dissimilarity(shared_weights(model))
        return l2_distance(shared_weights(model), shared_weights(self.teacher))

    def after_update(self, model: SidModel, step: Step) -> dict[str, float]:
        """Merge if the distance is above τ, and return the distance and whether it merged."""
        distance = self.distance(model)
        merged = distance > self.settings.tau
        if merged:
            move_back(model, self.teacher, 0.5)
        if merged and step.index == 0:
            log.warning(
                "The first step moved the weights by %.3g, which is more than orbit.tau, so ORBIT "
                "will merge often and learn little. Raise orbit.tau.",
                distance,
            )
        return {"distance": distance, "merged": merged}

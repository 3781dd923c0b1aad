"""Measure how far a student's weights are from its teacher's."""

from speakgr.model import SidModel
from speakgr.model.distance import InitialSigns, l2_distance
from speakgr.model.weights import shared_weights


def distances(student: SidModel, teacher: SidModel) -> dict[str, float]:
    """Return the sign dissimilarity and the L2 distance of the weights that both models have."""
    signs = InitialSigns(shared_weights(teacher))
    return {
        "sign_dissimilarity": signs.dissimilarity(shared_weights(student)),
        "l2_distance": l2_distance(shared_weights(student), shared_weights(teacher)),
    }

"""A stand-in for training, on which a controller can be tried in a millisecond."""

import math
import random
from dataclasses import replace

from speakgr.controller import Controller


def simulate(
    controller: Controller,
    steps: int = 300,
    push: float = 0.25,
    pull: float = 1.0,
    noise: float = 0.2,
) -> list[dict[str, float]]:
    """A history, as training would write it. `controller` is left as it was.

    Each step, retrieval adds `push` to the KL and the speak loss removes the share
    `pull` · λ of it, so a fixed λ settles at push / (pull · λ). Half-way, the push doubles,
    as when a new stage begins. The controller sees the KL times log-normal `noise`.
    """
    controller, rng = replace(controller), random.Random(0)
    kl, history = 0.0, []
    for step in range(1, steps + 1):
        weight = controller.weight
        kl = kl * max(1 - pull * weight, 0) + push * (1 if step <= steps // 2 else 2)
        observed = kl * math.exp(rng.gauss(0, noise))
        controller.update(observed)
        assert controller.smoothed_kl is not None
        seen = {"speak_loss": observed, "smoothed_kl": controller.smoothed_kl}
        history.append({"step": step, "lambda": weight} | seen)
    return history

"""The feedback controller that sets λ, the weight of the speak loss."""

import math
from dataclasses import dataclass, replace


@dataclass
class Controller:
    """Raise λ while the smoothed KL is above `epsilon`, and lower it while it is below.

    The defaults are the paper's. They move λ by at most 1% a step, so a run of a few
    hundred steps needs a larger `eta` and a smaller `alpha`, which `scaled` gives.
    """

    epsilon: float = 1.0  # ε, the KL to hold, in nats per token
    alpha: float = 0.95  # α, the fraction of the old average that each step keeps
    eta: float = 0.05  # η, the gain
    clip: float = 0.2  # c, the largest relative error acted on
    dead_zone: float = 0.05  # δ, the largest relative error ignored
    min_weight: float = 0.01
    max_weight: float = 1.0
    weight: float = 0.1  # λ for the coming step
    smoothed_kl: float | None = None  # K, which starts at the first observation

    def __post_init__(self) -> None:
        """Refuse values with which the controller cannot work."""
        if self.epsilon <= 0:
            raise ValueError(f"epsilon is {self.epsilon}; it must be above 0")
        if not 0 <= self.alpha < 1:
            raise ValueError(f"alpha is {self.alpha}; it must be at least 0 and below 1")
        if not 0 < self.min_weight <= self.weight <= self.max_weight:
            raise ValueError(
                f"weight is {self.weight}, with limits {self.min_weight} and {self.max_weight}; "
                "choose 0 < min_weight <= weight <= max_weight"
            )

    def scaled(self, reference_steps: int, steps: int) -> "Controller":
        """Return a copy for a run of `steps`, of a controller meant for `reference_steps`.

        One step counts as k = √(reference_steps / steps) of the longer run's, so α becomes α^k
        and η becomes k·η. The whole ratio would be too much: the speak loss is as noisy in a
        short run as in a long one, and the optimiser needs as many steps to react to λ.
        """
        k = math.sqrt(reference_steps / steps)
        return replace(self, alpha=self.alpha**k, eta=k * self.eta)

    def update(self, kl: float) -> float:
        """Observe this step's token-mean speak loss D, and return the next step's λ."""
        previous = kl if self.smoothed_kl is None else self.smoothed_kl
        self.smoothed_kl = self.alpha * previous + (1 - self.alpha) * kl
        error = _clamp(self.smoothed_kl / self.epsilon - 1, -self.clip, self.clip)
        if abs(error) > self.dead_zone:
            moved = self.weight * math.exp(self.eta * error)
            self.weight = _clamp(moved, self.min_weight, self.max_weight)
        return self.weight


def _clamp(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)

"""Choose among points on two axes, where more is better on both."""

import math
from collections.abc import Mapping

Points = Mapping[str, tuple[float, float]]


def pareto_front(points: Points) -> list[str]:
    """Return the names of the points that no other point dominates, from left to right."""

    def is_beaten(x: float, y: float) -> bool:
        return any(a >= x and b >= y and (a, b) != (x, y) for a, b in points.values())

    front = [name for name, point in points.items() if not is_beaten(*point)]
    return sorted(front, key=lambda name: points[name])


def dtip(points: Points) -> dict[str, float]:
    """Return each point's distance to the ideal point (1, 1), with each axis scaled to [0, 1]."""
    ranges = [(min(axis), max(axis)) for axis in zip(*points.values(), strict=True)]

    def distance(point: tuple[float, float]) -> float:
        gaps = []
        for value, (low, high) in zip(point, ranges, strict=True):
            span = high - low or 1  # on an axis where all points agree, every gap is 0
            gaps.append((high - value) / span)
        return math.hypot(*gaps)

    return {name: distance(point) for name, point in points.items()}

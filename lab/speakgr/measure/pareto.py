"""Choosing among points on two axes, where more is better on both."""

import math
from collections.abc import Mapping

Points = Mapping[str, tuple[float, float]]


def pareto_front(points: Points) -> list[str]:
    """Those that no other point matches on one axis and beats on the other, from left to right."""

    def is_beaten(x: float, y: float) -> bool:
        return any(a >= x and b >= y and (a, b) != (x, y) for a, b in points.values())

    return sorted((name for name in points if not is_beaten(*points[name])), key=points.__getitem__)


def dtip(points: Points) -> dict[str, float]:
    """Distance to the ideal point (1, 1), once each axis is scaled to run from 0 to 1."""
    ranges = [(min(axis), max(axis)) for axis in zip(*points.values(), strict=True)]

    def distance(point: tuple[float, float]) -> float:
        axes = zip(point, ranges, strict=True)
        return math.hypot(*((high - at) / (high - low or 1) for at, (low, high) in axes))

    return {name: distance(point) for name, point in points.items()}

"""Where to write the names of a scatter plot's points, which plotly would let overlap."""

from collections.abc import Sequence

import numpy as np

Point = tuple[float, float]


def place_names(
    names: Sequence[str], points: np.ndarray, ranges: Sequence[Point], size: Point
) -> list[dict[str, float]]:
    """The middle of each name: the nearest spot that is clear of the points and of other names.

    ranges: of the two axes. size: the plot's, in pixels. Spots are in the axes' units, so a wider
    figure or a zoom only moves the names apart.
    """
    origin, end = np.transpose(ranges)
    scale = size / (end - origin)
    pixels = (points - origin) * scale
    grid = np.mgrid[0 : size[0] : 8, 0 : size[1] : 5].reshape(2, -1).T
    # The boxes that are taken: the middle of each, and half its size.
    middles = list(pixels)
    halves = [np.array([14, 14])] * len(pixels)  # a point that others cover is drawn larger
    for name, pixel in zip(names, pixels, strict=True):
        lines = name.split("\n")
        half = np.array([3.5 * max(map(len, lines)) + 4, 7.2 * len(lines) + 1])
        is_outside = ((grid < half) | (grid > size - half)).any(1)
        overlaps = (abs(grid[:, None] - middles) < half + halves).all(2).sum(1)
        away = abs(grid - pixel)
        distance = np.linalg.norm((away - half).clip(0), axis=1) + away.sum(1) / 10
        middles.append(grid[(distance + 1000 * (is_outside + overlaps)).argmin()])
        halves.append(half)
    return [{"ax": x, "ay": y} for x, y in (origin + middles[len(pixels) :] / scale).tolist()]

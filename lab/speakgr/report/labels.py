"""Where to write the names of a scatter plot's points, which plotly would let overlap."""

from collections.abc import Sequence

import numpy as np

Point = tuple[float, float]
CHARACTER_WIDTH = 7  # pixels
LINE_HEIGHT = 14.4


def place_names(
    names: Sequence[str], points: np.ndarray, ranges: Sequence[Point], size: Point
) -> list[dict[str, float]]:
    """Return a spot for the middle of each name: the nearest that is clear of points and names.

    `points` has the shape (names, 2), `ranges` are those of the two axes, and `size` is the plot's,
    in pixels. Spots are in the axes' units, so a wider figure or a zoom only moves the names apart.
    """
    origin, end = np.transpose(ranges)
    scale = size / (end - origin)
    pixels = (points - origin) * scale
    grid = np.mgrid[0 : size[0] : 8, 0 : size[1] : 5].reshape(2, -1).T  # (spots, 2), in pixels
    # The boxes that are taken: the middle of each, and half its size.
    middles = list(pixels)
    halves = [np.array([14, 14])] * len(pixels)  # a point that others cover is drawn larger
    for name, pixel in zip(names, pixels, strict=True):
        lines = name.split("\n")
        longest = max(len(line) for line in lines)
        half = np.array([CHARACTER_WIDTH * longest / 2 + 4, LINE_HEIGHT * len(lines) / 2 + 1])
        is_outside = ((grid < half) | (grid > size - half)).any(1)
        overlaps = (abs(grid[:, None] - middles) < half + halves).all(2).sum(1)
        away = abs(grid - pixel)
        to_edge = np.linalg.norm((away - half).clip(0), axis=1)
        to_middle = away.sum(1)  # it breaks ties between spots whose edges are as near
        cost = to_edge + to_middle / 10 + 1000 * (is_outside + overlaps)
        middles.append(grid[cost.argmin()])
        halves.append(half)
    spots = origin + middles[len(pixels) :] / scale
    return [{"ax": x, "ay": y} for x, y in spots.tolist()]

"""The colour of each method in a figure."""

import math
from collections.abc import Iterable, Mapping
from functools import cache
from hashlib import sha256
from itertools import count

GREY = "#777777"
# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = {
    "base": GREY,
    "sft": "#D55E00",
    "speakgr": "#0072B2",
    "adaptive": "#009E73",
    "orbit": "#E69F00",
    "soup": "#CC79A7",
    "lora": "#56B4E9",
    "crn": "#000000",
}
# Unlike those and each other, and dark enough for text on white.
SPARE_COLOURS = (
    "#6A3D9A", "#8C510A", "#E7298A", "#7F8C00", "#000075", "#B2182B", "#00BFC4", "#9F7BFF",
    "#1B5E20", "#FF7F7F", "#4DB800", "#5C0029", "#2B2BFF", "#B39B72", "#C400E8",
)  # fmt: skip
SALT = 0  # one that sets far apart the variants which the course shows together
ALIKE = 70  # colours nearer than this, in RGB, are taken for each other
DASHES = ("solid", "dash", "dashdot", "longdash")  # for lines whose colours are alike


def method_colours(methods: Iterable[str]) -> dict[str, str]:
    """Give each method a colour that follows from its name, and so is the same beside any others.

    A remark after a comma and a space, as in `sft, 1e-4`, is no part of the name.
    """
    return {method: _colour_of(method.partition(", ")[0]) for method in methods}


def distinct_colours(methods: Iterable[str]) -> dict[str, str]:
    """Give these methods colours that are all unlike each other, for the figures of one paper.

    Those in `COLOURS` keep theirs. Any beyond the spare colours have those of `method_colours`.
    """
    colours = method_colours(methods)
    others = [method for method in colours if method not in COLOURS]
    return colours | dict(zip(others, SPARE_COLOURS, strict=False))


def line_dashes(colours: Mapping[str, str]) -> dict[str, str]:
    """Give each method's line other dashes than the earlier lines of a like colour have."""
    dashes: dict[str, str] = {}
    for method, colour in colours.items():
        earlier = [colours[other] for other in dashes]
        alikes = 0 if method in COLOURS else _look_alikes(colour, earlier)
        dashes[method] = DASHES[alikes % len(DASHES)]
    return dashes


@cache
def _colour_of(name: str) -> str:
    """Return the name's colour in `COLOURS`, or else the first of its hashes that is usable."""
    if name in COLOURS:
        return COLOURS[name]
    hashes = (sha256(f"{SALT} {attempt} {name}".encode()).hexdigest() for attempt in count())
    candidates = (f"#{digits[:6]}" for digits in hashes)
    return next(colour for colour in candidates if _is_usable(colour))


def _is_usable(colour: str) -> bool:
    """Tell whether a colour is saturated, dark enough for text, and unlike all of `COLOURS`."""
    channels = bytes.fromhex(colour[1:])
    red, green, blue = channels
    is_saturated = max(channels) - min(channels) > 80
    is_dark = 3 * red + 6 * green + blue < 1450
    return is_saturated and is_dark and not _look_alikes(colour, COLOURS.values())


def _look_alikes(colour: str, others: Iterable[str]) -> int:
    """Count the others that could be taken for this colour."""
    own = bytes.fromhex(colour[1:])
    return sum(math.dist(own, bytes.fromhex(other[1:])) < ALIKE for other in others)

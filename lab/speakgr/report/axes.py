"""An axis that holds all of a plot's values, on a linear or a log scale."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from speakgr.report.labels import Point

ROUND_NUMBERS = [digit * 10.0**power for power in range(-9, 10) for digit in (1, 2, 5)]
MOST_TICKS = 13


@dataclass(frozen=True)
class Axis:
    """One axis of a plot, with the values that it must hold.

    A log axis has no zero, so it draws zero a step before its least value, at a tick of its own.
    """

    title: str
    values: np.ndarray  # NaN where one is missing
    is_log: bool

    def drawn(self, values: Any) -> Any:
        """Return the values at which these are drawn."""
        return np.maximum(values, self._least / 2) if self.is_log else values

    def position(self, values: Any) -> Any:
        """Convert values to the units of plotly's ranges and annotations on this axis."""
        return np.log10(self.drawn(values)) if self.is_log else values

    @property
    def range(self) -> Point:
        """Return a range that holds every value, with a margin."""
        positions = self.position(self.values)
        low = float(np.nanmin(positions))
        high = float(np.nanmax(positions))
        margin = 0.08 * (high - low) or 0.05
        return low - margin, high + margin

    @property
    def layout(self) -> dict[str, Any]:
        """Return the axis's title, range and ticks, by their paths in plotly's layout."""
        ticks = self._log_ticks() if self.is_log else {}
        return {
            "title.text": _log_title(self.title) if self.is_log else self.title,
            "range": self.range,
            "tickvals": list(ticks) or None,
            "ticktext": list(ticks.values()) or None,
        }

    @property
    def _least(self) -> float:
        """Return the least value that is more than rounding error above zero, or 1 if none is."""
        noise = np.clip(np.nanmax(self.values) / 1e4, 0, 1e-3)
        return float(min(self.values[self.values > noise], default=1))

    def _log_ticks(self) -> dict[float, str]:
        """Return the text of each tick, by its value."""
        least = self._least
        most = max(np.nanmax(self.values), least)
        ticks = [tick for tick in ROUND_NUMBERS if least <= tick <= most]
        if len(ticks) > MOST_TICKS:
            ticks = [tick for tick in ROUND_NUMBERS[::3] if least <= tick <= most]  # powers of 10
        if len(ticks) < 2:
            ticks = [float(f"{tick:.2g}") for tick in np.linspace(least, most, 4)]
        texts = {tick: f"{tick:,g}" for tick in ticks}
        lowest = np.nanmin(self.values)
        if lowest < least:
            texts[least / 2] = "0" if lowest > -1e-6 else "≤ 0"
        return texts


def _log_title(title: str) -> str:
    """Add "log scale" to an axis's title, inside the brackets of its unit if it has one."""
    return title.replace(")", ", log scale)") if ")" in title else f"{title} (log scale)"


def needs_log_scale(values: Any) -> bool:
    """Tell whether the positive values span more than a factor of ten."""
    positive = values[values > 0]
    return len(positive) > 0 and bool(positive.max() > 10 * positive.min())

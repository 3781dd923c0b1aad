"""Write out what was found for a claim, with the paper's value and ours in the same unit."""

import math
from collections.abc import Sequence

import pandas as pd

from speakgr.report.claims import CLAIMS, NOT_TESTED, Check, verdicts
from speakgr.tables import Table

# By a check's unit: the factor that its values are shown with, and their format.
UNITS = {
    "": (1, "{:.2f}"),
    "%": (100, "{:.1f}%"),
    "points": (100, "{:+.1f}"),
    "times": (1, "{:,.1f}×"),
}
SMALL_PERCENT = "{:.2f}%"  # for a fraction under 1%


def in_unit(value: float, unit: str) -> str:
    """Return a value as text in a check's unit, such as `81.2%` or `−8.2`."""
    factor, pattern = UNITS[unit]
    if unit == "%" and 0 < abs(value) < 0.01:
        pattern = SMALL_PERCENT
    return pattern.format(factor * value).replace("-", "−")


def quantity_of(check: Check) -> str:
    """Return what a check computes, with its unit where the values do not show it."""
    return check["quantity"] + (", in points" if check["unit"] == "points" else "")


def claim_table(found: pd.DataFrame, number: str) -> Table:
    """Return a row for each check, setting and method of a claim, with its control beside it."""
    table = [["Quantity", "Setting", "Paper", "Ours", "Passes if", "Control"]]
    for (index, setting), rows in found[found["claim"] == number].groupby(["check", "setting"]):
        check = CLAIMS[number]["checks"][index]
        unit = check["unit"]
        own = rows[rows["control"] == ""]
        controls = [
            f"{row.control}: {_with_interval(row.value, row.low, row.high, unit)}"
            for row in rows[rows["control"] != ""].itertuples()
        ]
        for row in own.itertuples():
            method = f" ({row.method})" if len(own) > 1 else ""
            seeds = f", {row.seeds} seeds" if row.seeds > 1 else ", 1 seed"
            table.append(
                [
                    quantity_of(check) + method,
                    setting + seeds,
                    " to ".join(in_unit(value, unit) for value in check.get("paper", [])) or "–",
                    _with_interval(row.value, row.low, row.high, unit),
                    _range(check["effect"], unit) if "effect" in check else "–",
                    "; ".join(controls) or "–",
                ]
            )
    return table


def verdict_sentences(found: pd.DataFrame, number: str) -> list[str]:
    """Return a sentence or two on a claim for each setting, or on the lack of any."""
    sentences = []
    for row in verdicts(found[found["claim"] == number]).itertuples():
        if row.effect == NOT_TESTED:
            sentences.append(f"{row.setting}: {NOT_TESTED}. {row.why}")
        elif row.size == "–":
            sentences.append(f"{row.setting}: {row.effect}.")
        else:
            sentences.append(f"{row.setting}. Effect: {row.effect}. Size: {row.size}.")
    why = "These runs lack a method or a measurement that it needs."
    return sentences or [f"{NOT_TESTED.capitalize()}. {why}"]


def _with_interval(value: float, low: float, high: float, unit: str) -> str:
    """Return `value [low, high]`, or the value alone if it has no interval."""
    if not low < high:
        return in_unit(value, unit)
    return f"{in_unit(value, unit)} [{in_unit(low, unit)}, {in_unit(high, unit)}]"


def _range(ends: Sequence[float], unit: str) -> str:
    """Return a range in words, such as `above 50.0%`."""
    least, most = ends
    above = [f"above {in_unit(least, unit)}"] if least > -math.inf else []
    below = [f"below {in_unit(most, unit)}"] if most < math.inf else []
    return " and ".join(above + below)

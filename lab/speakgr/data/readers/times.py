"""Read when each event took place, from whichever columns say so."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from speakgr.data.readers.columns import Cells, Column
from speakgr.errors import UserError

EVENT_KINDS = ("event", "order", "purchase", "review", "invoice", "transaction", "visit")
TIME_COLUMNS = {
    "time": Column("time", "time_of_day", "clock", "event_time"),
    "timestamp": Column("timestamp", "unix_review_time"),
    "date": Column("date", "datetime", *(f"{kind}_date" for kind in EVENT_KINDS), "created_at"),
    "hour": Column("hour", "hour_of_day"),
    **{name: Column(name) for name in ("year", "month", "day", "minute", "second")},
}
MOST_IN_A_DAY = 3e8  # above 235959999, and below the seconds from 1970 to 1980
CLOCK = re.compile(r"\d\d?(:\d\d|(\.\d\d)? ?[ap]\.?m|h\d\d)", re.IGNORECASE)
UNORDERED_DATE = re.compile(r"(?:[A-Za-z]+\W+)?(\d\d?)[./-](\d\d?)[./-](\d{4}|\d\d?)\b")
CLASHES = {"date": ("ms", "number"), "s": ("ms",), "ms": ("date", "s"), "number": ("date",)}
PlacedRows = Sequence[tuple[str, Cells]]  # (place, row)


def time_columns(first: dict[Any, Any]) -> dict[str, Column]:
    """Return the usual time columns, and any others that complete a time in the first row."""
    cells = {str(key): str(value).strip() for key, value in first.items()}
    columns = dict(TIME_COLUMNS)

    def values(*names: str) -> list[str]:
        return [cells[key] for name in names for key in columns[name].find(cells)]

    if not values("time", "timestamp", "hour"):
        clocks = [key for key in cells if "time" in key.lower() and CLOCK.match(cells[key])]
        columns["time"] = Column(*(f"{kind}_time" for kind in EVENT_KINDS), *clocks)
    has_clock = bool(values("hour"))
    if times := values("time"):  # or it could be a count, or hold its own date
        has_clock = bool(CLOCK.match(times[0]) or re.fullmatch(r"\d{3,4}", times[0]))
    if has_clock and not values("date", "day", "timestamp"):
        columns["date"] = Column(*(key for key in cells if key.lower().endswith("date")))
    halves = [key for key in cells if has_clock and cells[key].upper() in ("AM", "PM")]
    return columns | {"half": Column("am_pm", *halves)}


def read_moments(rows: PlacedRows) -> list[tuple[float, ...]]:
    """Return a key for each row that sorts by time. A time of day counts only within its date."""
    names = {name for _, row in rows for name in row}
    clock = "timestamp" if "time" not in names and {"timestamp", "date"} <= names else "time"
    dates: list[str] = []
    if "timestamp" in names and clock != "timestamp":
        dates = ["timestamp"]
    elif "date" in names:
        dates = ["date"]
    elif "day" in names:
        dates = [name for name in ("year", "month", "day") if name in names]
    times = _column(rows, clock, has_date=bool(dates)) if clock in names else []
    if times and (not dates or max(times) > MOST_IN_A_DAY):
        return [(time,) for time in times]
    if not dates:
        raise UserError(f"{rows[0][0]}: found no time. Name a column time, timestamp or date.")
    finer = [name for name in ("hour", "minute", "second") if name in names]
    columns = [_column(rows, name, has_date=name in finer) for name in dates + finer]
    if times:
        columns.append(times)
    return list(zip(*columns, strict=True))


def _column(rows: PlacedRows, name: str, *, has_date: bool) -> list[float]:
    """Return a column's values: numbers as they are, and anything else in seconds from 1970."""
    texts = [str(row.get(name, "")).strip() for _, row in rows]
    if has_date and name not in ("minute", "second"):
        halves = (row.get("half") or "" for _, row in rows)
        texts = [f"{text} {half}".strip() for text, half in zip(texts, halves, strict=True)]
    numbers = list(map(_number, texts))
    if None in numbers:  # beside dates, 20240302 is one too
        numbers = [None if n and 19e6 < n < 21e6 else n for n in numbers]
    places = {
        text: place
        for text, (place, _), number in zip(texts, rows, numbers, strict=True)
        if number is None
    }
    if not has_date and (clock := next(filter(CLOCK.match, places), None)):
        raise UserError(f"{places[clock]}: the time {clock!r} has no date. Add a column date.")
    seconds = _seconds(places, name) if places else {}
    _check_units(rows, name, numbers)
    return [seconds[text] if n is None else n for text, n in zip(texts, numbers, strict=True)]


def _number(text: str) -> float | None:
    """Return the finite number that a text spells, or None."""
    if "," in text:  # a decimal comma, where it cannot part thousands
        text = re.sub(r"^(\d{4,}|0),", r"\1.", text)
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return int(text) if text.isdecimal() else number  # nanoseconds outgrow a float
    return None


def _check_units(rows: PlacedRows, name: str, numbers: list[float | None]) -> None:
    """Refuse a user's times if their units differ. Seconds from 1970 may be mixed with dates."""
    seen: dict[tuple[str, str], str] = {}
    for (place, row), number in zip(rows, numbers, strict=True):
        digits = len(str(int(number or 0)))
        unit = "date" if number is None else {9: "s", 10: "s", 13: "ms"}.get(digits, "number")
        for other in CLASHES[unit]:
            if first := seen.get((row["user"], other)):
                raise UserError(
                    f"{place}: the {name} {row.get(name)!r:.40} is not spelt as the one at "
                    f"{first}, so their order is unknown. Write them all in one way."
                )
        seen.setdefault((row["user"], unit), place)


def _seconds(places: dict[str, str], name: str) -> dict[str, float]:
    """Return the seconds from 1970 of each text in `places`.

    A date such as 01/02/2024 is read in each way that suits the whole column, and all those
    readings must put the events in one order.
    """
    import pandas as pd

    readings = []
    is_ambiguous = any(UNORDERED_DATE.match(text) for text in places)
    orders = ["mdy", "dmy", "ymd"] if is_ambiguous else [""]
    for order in orders:
        texts = [_year_first(text, order) for text in places]
        moments = pd.to_datetime(texts, format="mixed", utc=True, errors="coerce").as_unit("us")
        readings.append(pd.Series(moments.asi8 / 1e6, list(places)).where(moments.year > 1))
    best = max(readings, key=pd.Series.count)
    bad = best.index[best.isna()]
    if len(bad):
        raise UserError(
            f"{places[bad[0]]}: the {name} is {bad[0]!r:.40}. Write a number, or a date as "
            "2024-03-01 14:30."
        )
    for other in readings:
        if other.hasnans:  # this reading does not suit the whole column
            continue
        moved = best.index[best.rank() != other.rank()]
        if len(moved):
            raise UserError(
                f"{places[moved[0]]}: {moved[0]!r} does not show which number is the day, and the "
                "order of events depends on it. Write dates as 2024-03-01."
            )
    return best.to_dict()


def _year_first(text: str, order: str) -> str:
    """Rewrite a date whose parts are in `order`, such as "dmy", to begin with year-month-day.

    A bare time of day is put on 1970-01-01. The result is empty if the day would have four digits.
    """
    text = re.sub(r"([AP])\.M\.?", r"\1M", text)  # or the M is taken for a time zone
    text = re.sub(r"(:\d\d:\d\d),(?=\d)", r"\1.", text)  # pandas 2 drops what follows the comma
    if CLOCK.match(text):
        return f"1970-01-01 {text}"
    if not (match := UNORDERED_DATE.match(text)):
        return text
    year, month, day = (match[order.index(part) + 1] for part in "ymd")
    if len(day) > 2:
        return ""
    if len(year) < 4:
        century = "19" if int(year) > 68 else "20"
        year = f"{century}{year:0>2}"
    return f"{year}-{month:0>2}-{day:0>2}{text[match.end() :]}"

"""When each event took place, from whichever columns say so."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from speakgr.data.readers.columns import Cells, Column
from speakgr.errors import UserError

DEEDS = ("event", "order", "purchase", "review", "invoice", "transaction", "visit")
TIME_COLUMNS = {
    "time": Column("time", "time_of_day", "clock", "event_time"),
    "timestamp": Column("timestamp", "unix_review_time"),
    "date": Column("date", "datetime", *(f"{deed}_date" for deed in DEEDS), "created_at"),
    "hour": Column("hour", "hour_of_day"),
    **{name: Column(name) for name in ("year", "month", "day", "minute", "second")},
}
MOST_IN_A_DAY = 3e8  # above 235959999, and below the seconds from 1970 to 1980
CLOCK = re.compile(r"\d\d?(:\d\d|(\.\d\d)? ?[ap]\.?m|h\d\d)", re.IGNORECASE)
UNORDERED_DATE = re.compile(r"(?:[A-Za-z]+\W+)?(\d\d?)[./-](\d\d?)[./-](\d{4}|\d\d?)\b")
CLASHES = {"date": ("ms", "number"), "s": ("ms",), "ms": ("date", "s"), "number": ("date",)}
PlacedRows = Sequence[tuple[str, Cells]]  # each after its place


def time_columns(first: dict[Any, Any]) -> dict[str, Column]:
    """The usual names, and others where the first row shows that they complete a time."""
    cells = {str(key): str(value).strip() for key, value in first.items()}
    columns = dict(TIME_COLUMNS)

    def values(*names: str) -> list[str]:
        return [cells[key] for name in names for key in columns[name].find(cells)]

    if not values("time", "timestamp", "hour"):
        clocks = [key for key in cells if "time" in key.lower() and CLOCK.match(cells[key])]
        columns["time"] = Column(*(f"{deed}_time" for deed in DEEDS), *clocks)
    has_clock = bool(values("hour"))
    if times := values("time"):  # or it could be a count, or hold its own date
        has_clock = bool(CLOCK.match(times[0]) or re.fullmatch(r"\d{3,4}", times[0]))
    if has_clock and not values("date", "day", "timestamp"):
        columns["date"] = Column(*(key for key in cells if key.lower().endswith("date")))
    halves = [key for key in cells if has_clock and cells[key].upper() in ("AM", "PM")]
    return columns | {"half": Column("am_pm", *halves)}


def read_moments(rows: PlacedRows) -> list[tuple[float, ...]]:
    """For each row, a key that sorts by time. A time of day counts only within its date."""
    names = {name for _, row in rows for name in row}
    clock = "timestamp" if "time" not in names and {"timestamp", "date"} <= names else "time"
    dates = sorted(names & {"timestamp", "date"} - {clock})[-1:]  # a timestamp, if there are both
    if "day" in names and not dates:
        dates = [name for name in ("year", "month", "day") if name in names]
    times = _column(rows, clock, has_date=bool(dates)) if clock in names else []
    if times and (not dates or max(times) > MOST_IN_A_DAY):
        return [(time,) for time in times]
    if not dates:
        raise UserError(f"{rows[0][0]}: found no time. Name a column time, timestamp or date.")
    finer = [name for name in ("hour", "minute", "second") if name in names]
    columns = [_column(rows, name, has_date=name in finer) for name in dates + finer]
    return list(zip(*columns, *filter(None, [times]), strict=True))


def _column(rows: PlacedRows, name: str, *, has_date: bool) -> list[float]:
    """Numbers as they are, and anything else in seconds from 1970."""
    texts = [str(row.get(name, "")).strip() for _, row in rows]
    if has_date and name not in ("minute", "second"):
        halves = (row.get("half") or "" for _, row in rows)
        texts = [f"{text} {half}".strip() for text, half in zip(texts, halves, strict=True)]
    numbers = list(map(_number, texts))
    if None in numbers:  # beside dates, 20240302 is one too
        numbers = [None if n and 19e6 < n < 21e6 else n for n in numbers]
    places = {t: row[0] for t, row, n in zip(texts, rows, numbers, strict=True) if n is None}
    if not has_date and (clock := next(filter(CLOCK.match, places), None)):
        raise UserError(f"{places[clock]}: the time {clock!r} has no date. Add a column date.")
    seconds = _seconds(places, name) if places else {}
    _check_units(rows, name, numbers)
    return [seconds[text] if n is None else n for text, n in zip(texts, numbers, strict=True)]


def _number(text: str) -> float | None:
    if "," in text:  # a decimal comma, where it cannot part thousands
        text = re.sub(r"^(\d{4,}|0),", r"\1.", text)
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return int(text) if text.isdecimal() else number  # nanoseconds outgrow a float
    return None


def _check_units(rows: PlacedRows, name: str, numbers: list[float | None]) -> None:
    """One user's times must be comparable. Seconds from 1970 are, with dates."""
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
    """01/02/2024 is read in each way that suits the whole column, and all must give one order."""
    import pandas as pd

    readings = []
    for order in ("mdy", "dmy", "ymd") if any(map(UNORDERED_DATE.match, places)) else ("",):
        texts = [_year_first(text, order) for text in places]
        moments = pd.to_datetime(texts, format="mixed", utc=True, errors="coerce").as_unit("us")
        readings.append(pd.Series(moments.asi8 / 1e6, list(places)).where(moments.year > 1))
    best = max(readings, key=pd.Series.count)
    if len(bad := best.index[best.isna()]):
        raise UserError(
            f"{places[bad[0]]}: the {name} is {bad[0]!r:.40}. Write a number, or a date as "
            "2024-03-01 14:30."
        )
    for other in readings:
        if not other.hasnans and len(moved := best.index[best.rank() != other.rank()]):
            raise UserError(
                f"{places[moved[0]]}: {moved[0]!r} does not show which number is the day, and the "
                "order of events depends on it. Write dates as 2024-03-01."
            )
    return best.to_dict()


def _year_first(text: str, order: str) -> str:
    text = re.sub(r"([AP])\.M\.?", r"\1M", text)  # or the M is taken for a time zone
    text = re.sub(r"(:\d\d:\d\d),(?=\d)", r"\1.", text)  # pandas 2 drops what follows the comma
    if CLOCK.match(text):
        return f"1970-01-01 {text}"
    if not (match := UNORDERED_DATE.match(text)):
        return text
    year, month, day = (match[order.index(part) + 1] for part in "ymd")
    century = "" if len(year) == 4 else "19" if int(year) > 68 else "20"
    return f"{century}{year:0>2}-{month:0>2}-{day:0>2}{text[match.end() :]}" if len(day) < 3 else ""

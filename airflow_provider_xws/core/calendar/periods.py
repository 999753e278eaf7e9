"""The periods of a timezone, from hours to years. Those of one unit tile time, with no gap or overlap."""

import re
from collections.abc import Iterable, Iterator
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from airflow_provider_xws.core.times import FAR_FUTURE_MS, MINUTE, from_ms, to_ms

# A length, with its first day or month if that is not the usual one: "month", "week-SUN" or "quarter-APR".
Unit = str
LENGTHS = ("hour", "day", "week", "month", "quarter", "year")
WEEKDAYS = ("MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN")
MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")

_MONTHS_IN = {"month": 1, "quarter": 3, "year": 12}
_QUARTER_HOUR = 15 * MINUTE  # every timezone's offset is a multiple of this
_CACHED = 8192


class Period(NamedTuple):
    """A barrier fires once for each period. A job's periods are called its slots."""

    start_ms: int
    end_ms: int
    unit: Unit
    label: str
    first_day: date
    last_day: date

    def contains(self, other: "Period") -> bool:
        return self.start_ms <= other.start_ms and other.end_ms <= self.end_ms


def unit_of(length: str, week_start: str | None = None, year_start: str | None = None) -> Unit:
    start = {"week": week_start, "quarter": year_start, "year": year_start}.get(length)
    return length if start in (None, "MON", "JAN") else f"{length}-{start}"


def length_of(unit: Unit) -> str:
    return unit.partition("-")[0]


def beginning_of(unit: Unit) -> str:
    """Empty if it is the usual one."""
    return unit.partition("-")[2]


def is_coarser(unit: Unit, than: Unit) -> bool:
    return LENGTHS.index(length_of(unit)) > LENGTHS.index(length_of(than))


def wall_clock(zone: str, moment_ms: int) -> datetime:
    return from_ms(moment_ms).astimezone(ZoneInfo(zone))


def local_ms(zone: str, day: date, at: time = time()) -> int:
    """A time that occurs twice is the first. One that the clocks skip moves on with them."""
    return to_ms(datetime.combine(day, at, ZoneInfo(zone)))


def local_text(zone: str, moment_ms: int) -> str:
    """Such as "2026-12-25 07:00 CET"."""
    return f"{wall_clock(zone, moment_ms):%Y-%m-%d %H:%M %Z}"


def period_at(zone: str, unit: Unit, moment_ms: int) -> Period:
    if unit == "hour":
        return _hour(zone, moment_ms - moment_ms % _QUARTER_HOUR)
    return period_on(zone, unit, wall_clock(zone, moment_ms).date())


@lru_cache(_CACHED)
def period_on(zone: str, unit: Unit, day: date) -> Period:
    """The day, or the longer period, of that date."""
    if unit == "day":
        first, after, label = day, day + timedelta(1), day.isoformat()
    else:
        first, after, label = _week(unit, day) if length_of(unit) == "week" else _months(unit, day)
    return Period(local_ms(zone, first), local_ms(zone, after), unit, label, first, after - timedelta(1))


def _week(unit: Unit, day: date) -> tuple[date, date, str]:
    """Its first day, the day after it, and its label, which has the ISO week of its Monday."""
    start = beginning_of(unit)
    first = day - timedelta((day.weekday() - WEEKDAYS.index(start or "MON")) % 7)
    monday = first + timedelta(-first.weekday() % 7)
    return first, first + timedelta(7), f"{monday:%G-W%V}" + (f"-{start}" if start else "")


def _months(unit: Unit, day: date) -> tuple[date, date, str]:
    """The same for a month, a quarter or a year. A fiscal year's label has the year in which it begins."""
    start, months = beginning_of(unit), _MONTHS_IN[length_of(unit)]
    skipped = MONTHS.index(start or "JAN")
    year, into = divmod(12 * day.year + day.month - 1 - skipped, 12)
    into -= into % months
    name = f"FY{year}-{start}" if start else str(year)
    label = {1: f"{day:%Y-%m}", 3: f"{name}-Q{into // 3 + 1}", 12: name}[months]
    return _month_of(year, skipped + into), _month_of(year, skipped + into + months), label


def _month_of(year: int, months_later: int) -> date:
    return date(year + months_later // 12, months_later % 12 + 1, 1)


def read_label(label: str) -> tuple[date, Unit] | None:
    """A day in the week or the longer period that it names, and that one's unit. None for any other text."""
    if week := re.fullmatch(rf"(\d{{4}}-?W\d\d)(?:-({'|'.join(WEEKDAYS)}))?", label):
        return date.fromisoformat(week[1]), unit_of("week", week_start=week[2])
    if month := re.fullmatch(r"(\d{4})[/-](\d\d)", label):
        return date(int(month[1]), int(month[2]), 1), "month"
    if found := re.fullmatch(rf"(?:(\d{{4}})|FY(\d{{4}})-({'|'.join(MONTHS)}))(?:[ -]?Q([1-4]))?", label):
        year, fiscal_year, start, quarter = found.groups()
        first = _month_of(int(year or fiscal_year), MONTHS.index(start or "JAN") + 3 * (int(quarter or 1) - 1))
        return first, unit_of("quarter" if quarter else "year", year_start=start)
    return None


@lru_cache(_CACHED)
def labelled(zone: str, label: str) -> Period:
    """The period with a label that this module made."""
    if ":" in label:
        return period_at(zone, "hour", to_ms(datetime.fromisoformat(label)))
    day, unit = read_label(label) or (date.fromisoformat(label), "day")
    return period_on(zone, unit, day)


def overlapping(zone: str, unit: Unit, start_ms: int, end_ms: int) -> Iterator[Period]:
    while start_ms < end_ms:
        period = period_at(zone, unit, start_ms)
        yield period
        start_ms = period.end_ms


@lru_cache(_CACHED)
def _hour(zone: str, quarter_ms: int) -> Period:
    """From one full hour on the clock to the next, so a change of the clocks by 30 minutes makes an hour of 90."""

    def full_hour(moment_ms: int, step_ms: int) -> int:
        while wall_clock(zone, moment_ms).minute >= 15:
            moment_ms += step_ms
        return moment_ms

    start_ms, end_ms = full_hour(quarter_ms, -_QUARTER_HOUR), full_hour(quarter_ms + _QUARTER_HOUR, _QUARTER_HOUR)
    start = wall_clock(zone, start_ms)
    return Period(start_ms, end_ms, "hour", start.isoformat(timespec="minutes"), start.date(), start.date())


def within(
    zone: str, unit: Unit, spans: Iterable[tuple[int, int]], start_ms: int = 0, end_ms: int = FAR_FUTURE_MS
) -> Iterator[Period]:
    """Those that overlap the spans, between those two moments."""
    for start, end in spans:
        yield from overlapping(zone, unit, max(start, start_ms), min(end, end_ms))

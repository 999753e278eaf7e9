"""The hours, days, weeks and months of a timezone. Those of one unit tile time, with no gap or overlap."""

from collections.abc import Iterable, Iterator
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

from airflow_provider_xws.core.times import FAR_FUTURE_MS, MINUTE, from_ms, to_ms

Unit = Literal["hour", "day", "week", "month"]
UNITS: tuple[Unit, ...] = ("hour", "day", "week", "month")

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


def is_coarser(unit: Unit, than: Unit) -> bool:
    return UNITS.index(unit) > UNITS.index(than)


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
    """The day, week or month of that date."""
    first, days, label = day, 1, day.isoformat()
    if unit == "week":
        first, days, label = day - timedelta(day.weekday()), 7, f"{day:%G-W%V}"
    elif unit == "month":
        first, label = day.replace(day=1), f"{day:%Y-%m}"
        days = ((first + timedelta(31)).replace(day=1) - first).days
    after = first + timedelta(days)
    return Period(local_ms(zone, first), local_ms(zone, after), unit, label, first, after - timedelta(1))


@lru_cache(_CACHED)
def labelled(zone: str, label: str) -> Period:
    """The period with a label that this module made."""
    if "T" in label:
        return period_at(zone, "hour", to_ms(datetime.fromisoformat(label)))
    if "W" in label:
        return period_on(zone, "week", date.fromisoformat(label))
    is_month = label.count("-") == 1
    return period_on(zone, "month" if is_month else "day", date.fromisoformat(f"{label}-01" if is_month else label))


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

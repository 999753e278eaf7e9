"""The types of the arguments that describe a calendar, each read as people write it."""

import calendar
import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from difflib import get_close_matches
from typing import Annotated
from zoneinfo import ZoneInfo, available_timezones

from pydantic import BeforeValidator

from airflow_provider_xws.core.arguments.values import choice
from airflow_provider_xws.core.calendar.dates import precision_of, read_date
from airflow_provider_xws.core.calendar.due import MAX_DAYS, Due, read_due
from airflow_provider_xws.core.calendar.durations import read_duration
from airflow_provider_xws.core.calendar.periods import LENGTHS, MONTHS, WEEKDAYS
from airflow_provider_xws.core.calendar.workdays import DAY_NAMES, read_days, read_holidays, read_worked
from airflow_provider_xws.core.times import DAY, SECOND

MAX_OFFSET_DAYS = 366


def _timezone(value: object) -> str:
    name = "_".join(str(value).split()).replace("_/", "/").replace("/_", "/")
    try:
        if name != "localtime":  # that would differ from one machine to the next
            return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        pass
    known = {zone.lower(): zone for zone in available_timezones() - {"localtime"}}
    if name.lower() not in known:
        places = [zone for zone in known if zone.endswith(f"/{name.lower()}")]
        close = places or get_close_matches(name.lower(), (zone for zone in known if "/" in zone), cutoff=0.8)
        has_a_place = re.search("[a-z]", re.sub("utc|gmt", "", name.lower()))
        step = "name a place, as in 'Europe/Berlin', or write 'UTC'"
        step = f"the nearest is {known[min(places or close[:1])]!r}" if close and has_a_place else step
        raise ValueError(f"{value!r} is not an IANA timezone; {step}")
    return known[name.lower()]


def _offset(value: object) -> float | str:
    """Seconds, or working days as in "-1B"."""
    if found := re.fullmatch(r"([+-]?\d\d?)B", "".join(str(value).upper().split())):
        if not 0 < abs(int(found[1])) <= MAX_DAYS:
            raise ValueError(f"{value!r} is out of range; give 1 to {MAX_DAYS} working days either way")
        return f"{int(found[1]):+}B"
    span = read_duration(value)
    if isinstance(span, bool) or not isinstance(span, timedelta | int | float):
        raise ValueError(
            f"{value!r} is not a duration; write timedelta(days=-1) or '-1d' for a job that runs the day after, "
            "or '-1B' for the working day after"
        )
    seconds = span.total_seconds() if isinstance(span, timedelta) else float(span)
    if not abs(seconds) * SECOND <= MAX_OFFSET_DAYS * DAY:
        raise ValueError(f"{value!r} is out of range; give up to {MAX_OFFSET_DAYS} days either way")
    return seconds


def _date_format(value: object) -> str:
    text, sample = str(value).strip(), datetime(2026, 12, 24, tzinfo=ZoneInfo("UTC"))
    if "%V" in text and re.search("%[Yy]", text):
        raise ValueError(f"{value!r} has an ISO week, which needs the ISO year; write {re.sub('%[Yy]', '%G', text)!r}")
    if not (precision_of(text) and read_date(sample.strftime(text), text)):
        raise ValueError(
            f"{value!r} is not a strptime format with a year and a month, such as '%d.%m.%Y'. Drop it for ISO dates, "
            "for labels such as 2026-Q4 or 2026, and for seconds since 1970"
        )
    return text


def _named(short_names: Sequence[str], names: Sequence[str]) -> BeforeValidator:
    """A day or a month, from three or more of its letters."""

    def choose(value: object) -> str:
        typed = str(value).strip().upper()
        for short_name, name in zip(short_names, names, strict=True):
            if len(typed) >= 3 and name.upper().startswith(typed):
                return short_name
        raise ValueError(f"{value!r} is not one of {', '.join(short_names)}")

    return BeforeValidator(choose)


Length = Annotated[str, choice(*LENGTHS)]
Zone = Annotated[str, BeforeValidator(_timezone)]
DateOffset = Annotated[float | str, BeforeValidator(_offset)]
Days = Annotated[str, BeforeValidator(read_days)]
DaysOff = Annotated[tuple[str, ...], BeforeValidator(read_holidays)]
DaysWorked = Annotated[tuple[str, ...], BeforeValidator(read_worked)]
Deadline = Annotated[Due, BeforeValidator(read_due)]
WeekStart = Annotated[str, _named(WEEKDAYS, DAY_NAMES)]
YearStart = Annotated[str, _named(MONTHS, calendar.month_name[1:])]
DateFormat = Annotated[str, BeforeValidator(_date_format)]

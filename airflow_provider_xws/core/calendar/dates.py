"""Dates as jobs and people write them."""

import re
from datetime import UTC, datetime, time
from zoneinfo import ZoneInfo

from airflow_provider_xws.core.calendar.periods import Unit, beginning_of, is_coarser, length_of, read_label
from airflow_provider_xws.core.times import SECOND, from_ms, to_ms

_MAX_CHARACTERS = 100

_DAY = r"\d{4}-\d\d-\d\d|\d{8}|\d{4}-?W\d\d-?\d"
# Seconds or milliseconds since 1970. Ten digits such as 2026122413 may also name an hour, so they are left out.
_EPOCH = re.compile(r"(?P<seconds>(?!20\d\d[01]\d[0-3]\d[0-2]\d)[1-3]\d{9}(\.\d+)?)|[1-3]\d{12}")
# The `strptime` directives that tell each unit, finest first.
_DIRECTIVES: dict[Unit, str] = {"hour": "HIXc", "day": "djxuwaA", "week": "VWU", "month": "mbB"}


def as_date_if_midnight(text: str, moment: datetime) -> datetime:
    """Tools write a date as its midnight, at an offset that says nothing of where the day is kept."""
    return moment.replace(tzinfo=None) if moment.time() == time() and not _EPOCH.fullmatch(text) else moment


def why_unfit(precision: Unit, unit: Unit) -> str:
    """Why a date of that precision is in no one period of the unit. It follows "names", and is empty if it is."""
    if is_coarser(precision, unit):
        return f"a whole {length_of(precision)}"
    is_own_week = length_of(precision) == "week" == length_of(unit) and beginning_of(precision)
    if (is_own_week or is_coarser(precision, "month")) and beginning_of(precision) != beginning_of(unit):
        return f"a {length_of(precision)} of a calendar with another start"
    return ""


def read_date(text: str, date_format: str | None = None) -> tuple[datetime, Unit] | None:
    """The start of what the text names, and how fine that is. None if it cannot be read without a guess."""
    try:
        return None if len(text) > _MAX_CHARACTERS else _by_format(text, date_format) if date_format else _iso(text)
    except ValueError:
        return None


def precision_of(date_format: str) -> Unit | None:
    """None if the format does not tell a year and a month, or the like."""
    directives = set(re.findall(r"%(.)", date_format))
    units = (unit for unit, telling in _DIRECTIVES.items() if directives & set(telling))
    has_date = directives & set("cx") or (directives & set("YyG") and directives & set("mbBjVWU"))
    return next(units) if has_date else None


def readings_ms(zone: str, moment: datetime) -> list[int]:
    """A local time has two if the clocks go back over it."""
    if moment.tzinfo:
        return [to_ms(moment)]
    first, second = (moment.replace(tzinfo=ZoneInfo(zone), fold=fold).astimezone(UTC) for fold in (0, 1))
    return [to_ms(first), to_ms(second)] if first < second else [to_ms(first)]


def _by_format(text: str, date_format: str) -> tuple[datetime, Unit] | None:
    precision = precision_of(date_format)
    if precision == "week":  # `strptime` reads a week only with a day in it
        text, date_format = f"{text} 1", f"{date_format} %u"
    return (datetime.strptime(text, date_format), precision) if precision else None  # noqa: DTZ007


def _iso(text: str) -> tuple[datetime, Unit] | None:
    text = re.sub(r"^(\d{4})[/-](\d\d?)[/-](\d\d?)\b", lambda day: f"{day[1]}-{day[2]:0>2}-{day[3]:0>2}", text.upper())
    if named := read_label(text):
        return datetime.combine(named[0], time()), named[1]
    if epoch := _EPOCH.fullmatch(text):
        return from_ms(round(float(text) * (SECOND if epoch["seconds"] else 1))), "hour"
    shapes: dict[Unit, str] = {"day": _DAY, "hour": rf"({_DAY})[T ]\d\d.*"}
    unit = next((unit for unit, shape in shapes.items() if re.fullmatch(shape, text)), None)
    return (datetime.fromisoformat(text), unit) if unit else None

"""When a period is due."""

import math
import re
from datetime import time, timedelta

from airflow_provider_xws.core.calendar.durations import read_duration
from airflow_provider_xws.core.calendar.periods import Period, Unit, length_of, local_ms
from airflow_provider_xws.core.calendar.workdays import Workdays
from airflow_provider_xws.core.times import DAY, SECOND

MAX_DAYS = 60
_LONGEST_DAYS: dict[str, float] = {"hour": 1 / 24, "day": 1, "week": 7, "month": 31, "quarter": 92, "year": 366}

Due = str | float  # as `read_due` returns it: "D+1 07:00", "B+3 12:00", or seconds after the period's end


def read_due(value: object) -> Due:
    if isinstance(span := read_duration(value), timedelta | int | float) and not isinstance(span, bool):
        seconds = span.total_seconds() if isinstance(span, timedelta) else float(span)
        if 0 <= seconds * SECOND <= MAX_DAYS * DAY:
            return seconds
        raise ValueError(f"{value!r} is out of range; give a duration from zero to {MAX_DAYS} days")
    found = re.fullmatch(r"(?:([DB])\s*\+\s*(\d\d?)\s+)?([01]?\d|2[0-3]):([0-5]\d)(?::00)?", str(value).strip().upper())
    if not found or int(found[2] or 0) > MAX_DAYS:
        raise ValueError(
            f"{value!r} is not a deadline; write '18:00' for the period's last day, 'D+1 07:00' in calendar days or "
            f"'B+3 12:00' in working days after it (up to {MAX_DAYS}), or a duration after the period's end"
        )
    return f"{found[1] or 'D'}+{int(found[2] or 0)} {found[3]:0>2}:{found[4]}"


def counts_working_days(due: Due | None) -> bool:
    return isinstance(due, str) and due[0] == "B"


def due_ms(zone: str, workdays: Workdays, due: Due, period: Period) -> int:
    if not isinstance(due, str):
        return period.end_ms + round(due * SECOND)
    count, at = due[2:].split()
    if counts_working_days(due):
        return local_ms(zone, workdays.count_from(period.last_day, int(count)), time.fromisoformat(at))
    return local_ms(zone, period.last_day + timedelta(int(count)), time.fromisoformat(at))


def longest_wait(unit: Unit, workdays: Workdays, due: Due | None) -> timedelta:
    """Ample time from one period's firing until the next period is over and due, in any year."""
    days_a_week = len(workdays.days.split(","))
    days = 2 * _LONGEST_DAYS[length_of(unit)]  # the last period may have fired as it began
    days += 7 - days_a_week + (7 if workdays.holidays else 0)
    if isinstance(due, str):
        count = int(due[2:].split()[0])
        days += 7 * math.ceil(count / days_a_week) if counts_working_days(due) else count
    elif due:
        days += due * SECOND / DAY
    return timedelta(days=days + 1)  # a day for late runs, and for a change of the clocks

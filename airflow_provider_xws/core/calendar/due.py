"""When a period is due."""

import re
from datetime import time, timedelta

from airflow_provider_xws.core.calendar.periods import Period, local_ms
from airflow_provider_xws.core.calendar.workdays import Workdays
from airflow_provider_xws.core.times import DAY, SECOND

MAX_DAYS = 60

Due = str | float  # as `read_due` returns it: "D+1 07:00", "B+3 12:00", or seconds after the period's end


def read_due(value: object) -> Due:
    if isinstance(value, timedelta | int | float) and not isinstance(value, bool):
        seconds = value.total_seconds() if isinstance(value, timedelta) else float(value)
        if 0 <= seconds * SECOND <= MAX_DAYS * DAY:
            return seconds
        raise ValueError(f"{value!r} is out of range; give a duration from zero to {MAX_DAYS} days")
    found = re.fullmatch(r"(?:([DB])\s*\+\s*(\d\d?)\s+)?([01]?\d|2[0-3]):([0-5]\d)(?::00)?", str(value).strip().upper())
    if not found or int(found[2] or 0) > MAX_DAYS:
        raise ValueError(
            f"{value!r} is not a deadline; write '18:00' for the period's last day, 'D+1 07:00' in calendar days or "
            f"'B+3 12:00' in working days after it (up to {MAX_DAYS}), or a timedelta after the period's end"
        )
    return f"{found[1] or 'D'}+{int(found[2] or 0)} {found[3]:0>2}:{found[4]}"


def due_ms(zone: str, workdays: Workdays, due: Due, period: Period) -> int:
    if not isinstance(due, str):
        return period.end_ms + round(due * SECOND)
    count, at = due[2:].split()
    if due[0] == "B":
        return local_ms(zone, workdays.count_from(period.last_day, int(count)), time.fromisoformat(at))
    return local_ms(zone, period.last_day + timedelta(int(count)), time.fromisoformat(at))

"""Databricks' dynamic value references, such as `{{job.start_time.iso_date}}`, which a run lists unresolved."""

import re
from collections.abc import Callable
from datetime import datetime

from airflow_provider_xws.core.times import from_ms, to_ms

UNRESOLVED = "which holds a reference that only Databricks can resolve"

_REFERENCE = re.compile(r"\{\{[^{}]*\}\}")
_TIME = re.compile(r"\{\{\s*job\.(start_time|trigger\.time)\.(\w+)\s*\}\}")
_PARTS: dict[str, Callable[[datetime], object]] = {
    "iso_date": datetime.date,
    "iso_datetime": lambda moment: moment.replace(tzinfo=None).isoformat(timespec="milliseconds"),
    "iso_weekday": datetime.isoweekday,
    "is_weekday": lambda moment: "true" if moment.isoweekday() <= 5 else "false",
    "year": lambda moment: moment.year,
    "month": lambda moment: moment.month,
    "day": lambda moment: moment.day,
    "hour": lambda moment: moment.hour,
    "minute": lambda moment: moment.minute,
    "second": lambda moment: moment.second,
    "timestamp_ms": to_ms,
}


def has_reference(text: str) -> bool:
    return "{{" in text and _REFERENCE.search(text) is not None


def refers_to_time_of_day(text: str) -> bool:
    return "{{" in text and any(part in ("iso_datetime", "hour") for _, part in _TIME.findall(text))


def resolve_times(text: str, start_ms: int, *, scheduled: bool) -> str:
    """The text with its time references resolved in UTC. Any other reference stays as it is."""
    if "{{" not in text or not start_ms:
        return text
    start = from_ms(start_ms)
    # The API does not say when a run was triggered. A schedule does so on the minute.
    moments = {"start_time": start, "trigger.time": start.replace(second=0, microsecond=0) if scheduled else start}
    return _TIME.sub(lambda found: str(part(moments[found[1]])) if (part := _PARTS.get(found[2])) else found[0], text)

"""A DAG's cron schedule. Airflow has no public way to ask, and each version names the parts differently."""

from typing import Any

import pendulum
from airflow.utils.dates import cron_presets

from airflow_provider_xws.core.cron import Cron


def cron_of(dag: Any) -> Cron | None:
    """None for any other schedule, a timedelta included."""
    timetable = _part(dag.timetable, "timetable") or dag.timetable  # as in a schedule on assets or a time
    crons = [each for each in _part(timetable, "timetables") or [timetable] if _part(each, "expression")]
    if not crons:
        return None
    zone = _part(crons[0], "timezone")
    expressions = tuple(cron_presets.get(text, text) for text in (_part(each, "expression") for each in crons))
    return Cron(expressions, pendulum.timezone(zone) if isinstance(zone, str | int) else zone)


def _part(timetable: Any, name: str) -> Any:
    return getattr(timetable, name, None) or getattr(timetable, f"_{name}", None)

"""When a DAG on a time schedule runs. Airflow has no public way for a task to ask."""

from typing import Any

import pendulum
from airflow.utils.dates import cron_presets

from airflow_provider_xws.airflow_io.schedules import is_on_a_clock, part_of, timetable_of
from airflow_provider_xws.core.arguments.cron import Cron
from airflow_provider_xws.core.times import from_ms, to_ms


def cron_of(dag: Any) -> Cron | None:
    """None for any other schedule, a timedelta included."""
    timetable = timetable_of(dag)
    crons = [each for each in part_of(timetable, "timetables") or [timetable] if part_of(each, "expression")]
    if not crons:
        return None
    zone = part_of(crons[0], "timezone")
    expressions = tuple(cron_presets.get(text, text) for text in (part_of(each, "expression") for each in crons))
    return Cron(expressions, pendulum.timezone(zone) if isinstance(zone, str | int) else zone)


def next_run_ms(dag: Any, dag_run: Any, after_ms: int) -> int | None:
    """The time of the scheduled run that follows this DAG run, whose own time is `after_ms`. None if there is none."""
    if not is_on_a_clock(dag):
        return None
    if cron := cron_of(dag):
        return cron.next_tick(after_ms)
    timetable = timetable_of(dag)
    if delta := part_of(timetable, "delta"):
        times = [from_ms(after_ms) + delta]
    elif hasattr(timetable, "event_dates"):
        times = timetable.event_dates
    else:
        times = _ask_timetable(timetable, dag_run, pendulum.instance(from_ms(after_ms)))
    return min((time_ms for time_ms in map(to_ms, times) if time_ms > after_ms), default=None)


def _ask_timetable(timetable: Any, dag_run: Any, run_time: pendulum.DateTime) -> list[pendulum.DateTime]:
    """Asks a timetable of the user's own for its next run, as the scheduler does."""
    from airflow.timetables.base import DataInterval, TimeRestriction

    if not hasattr(timetable, "next_dagrun_info"):
        return []
    if dag_run.data_interval_start:
        last = DataInterval(pendulum.instance(dag_run.data_interval_start), run_time)
    else:
        last = timetable.infer_manual_data_interval(run_after=run_time)
    restriction = TimeRestriction(earliest=last.start, latest=None, catchup=True)
    info = timetable.next_dagrun_info(last_automated_data_interval=last, restriction=restriction)
    if info is None:
        return []
    return [info.data_interval.end if info.data_interval else info.run_after]

"""Finds the barriers in Airflow's database, in the same few queries however many there are."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from airflow.utils.state import State
from sqlalchemy import and_, func, or_, select
from sqlalchemy.orm import Session, aliased

from airflow_provider_xws.airflow_io.database.endings import endings_of, pushed_by
from airflow_provider_xws.airflow_io.database.entries import Entry, Sensor, by_urgency
from airflow_provider_xws.airflow_io.database.results import standings
from airflow_provider_xws.airflow_io.database.store import read_key, stored_name
from airflow_provider_xws.airflow_io.database.tables import (
    DAG_EXISTS,
    DagModel,
    DagRun,
    Job,
    TaskInstance,
    Trigger,
    XComRow,
    is_xcom_of,
    scheduling_assets,
    watcher_triggers,
    xcom_value,
)
from airflow_provider_xws.airflow_io.state_assets import BARRIER_URI
from airflow_provider_xws.airflow_io.stores.access import BARRIER_XCOM, REPORT_XCOM
from airflow_provider_xws.core.arguments.barrier import WINDOW_ARGUMENTS
from airflow_provider_xws.core.model.errors import StateError
from airflow_provider_xws.core.model.report import Report
from airflow_provider_xws.core.stored import codec
from airflow_provider_xws.core.stored.records import REPORT, Definition, Published
from airflow_provider_xws.core.times import MINUTE, SECOND, to_ms
from airflow_provider_xws.core.view.status import Facts, barrier_view

# Long enough for a triggerer to be restarted, or for another to take over.
SILENCE_MS = 2 * MINUTE
_ENDED = ("success", "failed", "skipped")
_UNFINISHED = sorted(state.value for state in State.unfinished if state)
_SENSOR_CLASS = "JobCompletionSensor"
_RECENT_RUNS = 10_000


def list_barriers(session: Session, name: str | None = None) -> list[Entry]:
    """All barriers, or those of that name: a sensor with `since` can wait in several DAG runs at once."""
    now_ms = round(time.time() * SECOND)
    watched = _watched_triggers(session, now_ms)
    rows = _sensor_rows(session, name and name.partition("/")[0])
    entries = [*_assets(session, name, watched, now_ms), *_sensors(session, rows, watched, now_ms)]
    return by_urgency(_with_results(session, [entry for entry in entries if name in (None, entry.name)]))


def as_in_run(session: Session, entries: Sequence[Entry], dag_id: str, run_id: str) -> list[Entry]:
    """`entries`, with that DAG run's sensors in the place of any other's."""
    is_its_task = and_(TaskInstance.dag_id == dag_id, TaskInstance.run_id == run_id, TaskInstance.state.in_(_ENDED))
    rows = [row for row in session.execute(_task_query().where(is_its_task)) if row.dag_run_id]
    kept = [entry for entry in entries if not entry.sensor or entry.sensor.run_id == run_id]
    listed = {entry.name for entry in kept if entry.sensor}

    arguments = pushed_by(session, [_sensor(row) for row in rows], BARRIER_XCOM)

    def as_it_ended(entry: Entry) -> Entry:
        facts, given = entry.facts._replace(is_paused=False), entry.sensor and arguments.get(entry.sensor)
        has_window = isinstance(given, dict) and any(map(given.get, WINDOW_ARGUMENTS))
        view = barrier_view(facts, entry.at_ms)
        return replace(entry, facts=facts, view=view, is_past=True, is_taken_over=not has_window)

    ended = _sensors(session, rows, set(), round(time.time() * SECOND))
    return by_urgency([*kept, *(as_it_ended(entry) for entry in ended if entry.name not in listed)])


def _with_results(session: Session, entries: Sequence[Entry]) -> Iterator[Entry]:
    """A sensor's go with its latest DAG run."""
    latest = {entry.name: entry for entry in entries}
    names = {name: stored_name(entry) for name, entry in latest.items()}
    found = standings(session, names, {dag_id for entry in entries for dag_id in entry.dag_ids}) if entries else {}
    for entry in entries:
        if entry is latest[entry.name] and (standing := found.get(entry.name)):
            facts = entry.facts._replace(name=entry.name, has_failed_launch=False, **standing._asdict())
            yield replace(entry, facts=facts, view=barrier_view(facts, entry.at_ms))
        else:
            yield entry


def is_triggerer_up(session: Session) -> bool:
    beat = session.scalar(select(func.max(Job.latest_heartbeat)).filter_by(job_type="TriggererJob", state="running"))
    return beat is not None and time.time() * SECOND - to_ms(beat) < SILENCE_MS


def _watched_triggers(session: Session, now_ms: int) -> set[int]:
    rows = session.execute(
        select(Trigger.id, Trigger.created_date, Job.latest_heartbeat).outerjoin(Job, Job.id == Trigger.triggerer_id)
    )
    return {trigger_id for trigger_id, *signs in rows if now_ms - to_ms(max(filter(None, signs))) < SILENCE_MS}


def _assets(session: Session, name: str | None, watched: set[int], now_ms: int) -> Iterator[Entry]:
    dags: dict[str, dict[str, bool]] = defaultdict(dict)
    files = {}
    for asset_name, dag_id, paused, file in scheduling_assets(session, BARRIER_URI):
        if name in (None, asset_name):
            dags[asset_name][dag_id], files[dag_id] = paused, file or ""
    if not dags:
        return
    running = {asset_name for asset_name, trigger_id in watcher_triggers(session) if trigger_id in watched}
    reports = read_key(session, REPORT, dags.keys())
    for asset_name, paused_by_dag in dags.items():
        report, fault = _report(reports.get(asset_name))
        facts = Facts(report, fault, is_paused=all(paused_by_dag.values()), is_unwatched=asset_name not in running)
        dag_ids = tuple(sorted(paused_by_dag))
        facts = facts._replace(definitions=[Definition(dag_id=each, file=files[each]) for each in dag_ids])
        yield Entry(asset_name, dag_ids, None, now_ms, facts, barrier_view(facts, now_ms))


def _sensors(session: Session, task_rows: Sequence[Any], watched: set[int], now_ms: int) -> Iterator[Entry]:
    rows = [(_sensor(row), row) for row in task_rows]
    endings = endings_of(session, [sensor for sensor, _ in rows if sensor.state == "success"])
    for sensor, row in rows:
        # Once it has fired, its last report is about a wait that is over.
        report, fault = _report(None if sensor.state == "success" else xcom_value(row))
        facts = Facts(
            report=report,
            fault=fault,
            is_paused=row.is_paused,
            is_unwatched=sensor.state == "deferred" and sensor.trigger_id not in watched,
            task_state=sensor.state,
            has_firing=sensor in endings,
            has_failed_launch=endings.get(sensor, False),
        )
        title = f"{row.dag_id}/{row.task_id}" + (f"[{row.map_index}]" if row.map_index >= 0 else "")
        yield Entry(title, (row.dag_id,), sensor, now_ms, facts, barrier_view(facts, now_ms))


def _sensor(row: Any) -> Sensor:
    ended_ms = to_ms(row.end_date) if row.end_date and row.state in _ENDED else None
    return Sensor(
        row.dag_id, row.task_id, row.run_id, row.map_index, row.state, ended_ms, row.trigger_id, row.dag_run_id
    )


def _sensor_rows(session: Session, dag_id: str | None) -> list[Any]:
    """Every sensor that has not ended, and each one's latest if its DAG's newest run still has the task."""

    tasks = _task_query().where(DagModel.dag_id == dag_id) if dag_id else _task_query()

    def in_runs(ids: Any) -> list[Any]:
        is_its_run = and_(DagRun.dag_id == TaskInstance.dag_id, DagRun.run_id == TaskInstance.run_id)
        return list(session.execute(tasks.join(DagRun, is_its_run).where(DagRun.id.in_(ids))))

    is_unfinished = or_(TaskInstance.state.is_(None), TaskInstance.state.in_(_UNFINISHED))
    unfinished = session.execute(tasks.where(is_unfinished)).all()
    newest = in_runs(_newest_runs(session, dag_id))
    # A search of earlier runs for any other task would go through all history, and find nothing.
    passed_by = {(row.dag_id, row.task_id) for row in newest if dag_id or row.operator == _SENSOR_CLASS}
    passed_by -= {(row.dag_id, row.task_id) for row in newest if row.dag_run_id}
    latest = _latest_runs(session, passed_by) if passed_by else {}
    earlier = in_runs(latest.values()) if latest else []
    earlier = [row for row in earlier if row.dag_run_id == latest.get((row.dag_id, row.task_id))]
    listed = [*unfinished, *(row for row in (*newest, *earlier) if row.state in _ENDED)]
    return sorted((row for row in listed if row.dag_run_id), key=lambda row: row.dag_run_id)


def _newest_runs(session: Session, dag_id: str | None) -> list[int]:
    """No index leads to a DAG's newest run. Most are among the recent ones, and the other DAGs seldom have many."""
    dag_ids = {dag_id} if dag_id else set(session.scalars(select(DagModel.dag_id).where(DAG_EXISTS)))
    recent = session.execute(select(DagRun.dag_id, DagRun.id).order_by(DagRun.id.desc()).limit(_RECENT_RUNS)).all()
    newest = {dag: run for dag, run in reversed(recent) if dag in dag_ids}
    older = select(func.max(DagRun.id)).where(DagRun.dag_id.in_(dag_ids - newest.keys())).group_by(DagRun.dag_id)
    return [*newest.values(), *session.scalars(older)]


def _latest_runs(session: Session, tasks: set[tuple[str, str]]) -> dict[tuple[str, str], int]:
    """The last DAG run in which each of these tasks has run as a sensor."""
    query = (
        select(XComRow.dag_id, XComRow.task_id, func.max(XComRow.dag_run_id))
        .where(XComRow.key == BARRIER_XCOM, XComRow.dag_id.in_({dag_id for dag_id, _ in tasks}))
        .group_by(XComRow.dag_id, XComRow.task_id)
    )
    return {(dag, task): run for dag, task, run in session.execute(query) if (dag, task) in tasks}


def _task_query() -> Any:
    """`dag_run_id` is None unless the task has run as a sensor. With an inner join, SQLite would scan all XComs."""
    ti, barrier, report = TaskInstance, aliased(XComRow), aliased(XComRow)
    return (
        select(ti.dag_id, ti.task_id, ti.run_id, ti.map_index, ti.state, ti.end_date, ti.trigger_id, ti.operator)
        .add_columns(DagModel.is_paused, barrier.dag_run_id, report.value)
        .select_from(ti)
        .join(DagModel, and_(DagModel.dag_id == ti.dag_id, DAG_EXISTS))
        .outerjoin(barrier, and_(barrier.key == BARRIER_XCOM, is_xcom_of(barrier, ti)))
        .outerjoin(report, and_(report.key == REPORT_XCOM, is_xcom_of(report, ti)))
    )


def _report(value: object) -> tuple[Report | None, str]:
    try:
        return (None if value is None else codec.decode(Published, value).report), ""
    except StateError:
        return None, "Its report cannot be read. Check that all of Airflow runs the same airflow-provider-xws."

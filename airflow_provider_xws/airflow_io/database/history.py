"""What is known of one barrier beyond its report: its arguments and its arming. `receipts` has its firings."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from airflow_provider_xws.airflow_io.database.entries import Entry, Sensor
from airflow_provider_xws.airflow_io.database.store import BarrierStore
from airflow_provider_xws.airflow_io.database.tables import (
    SerializedDagModel,
    TaskInstance,
    XComRow,
    is_xcom_of,
    xcom_value,
)
from airflow_provider_xws.airflow_io.stores.access import BARRIER_XCOM
from airflow_provider_xws.core.arguments.barrier import WINDOW_ARGUMENTS, BarrierArguments
from airflow_provider_xws.core.arguments.values import parse
from airflow_provider_xws.core.calendar.workdays import Workdays
from airflow_provider_xws.core.model.barrier import Barrier, PeriodRules, Target
from airflow_provider_xws.core.model.errors import StateError
from airflow_provider_xws.core.stored import current
from airflow_provider_xws.core.stored.records import ARMING, DEFINITION, STATE, Definition, State, Stored


class History(NamedTuple):
    barrier: Barrier
    armed_ms: int | None  # or the start of its window


def barrier_of(session: Session, entry: Entry) -> Barrier:
    if entry.has_left:
        return _as_last_claimed(BarrierStore(session, entry))
    given = _rendered(session, entry.sensor) if entry.sensor else _declared(session, entry)
    if given is None:
        raise StateError(f"Airflow no longer has the arguments of {entry.name!r}. Try again once its DAG has run.")
    arguments = parse(BarrierArguments, {name: value for name, value in given.items() if name not in WINDOW_ARGUMENTS})
    return arguments.barrier(arguments.window(given))


def history_of(session: Session, entry: Entry) -> History:
    barrier = barrier_of(session, entry)
    if barrier.window:
        return History(barrier, barrier.window.since_ms)
    store = BarrierStore(session, entry)
    state = current.state_in_force(Stored(store.record(STATE, State), store.record(ARMING, State)))
    return History(barrier, state.cursor.armed_ms if state and state.cursor.lanes else None)


def sensor_xcoms(sensor: Sensor, key: str) -> Any:
    """A query for that XCom in each DAG run, the newest first."""
    where = {"dag_id": sensor.dag_id, "task_id": sensor.task_id, "map_index": sensor.map_index, "key": key}
    query = select(XComRow.run_id, XComRow.value).filter_by(**where)
    return query.join(TaskInstance, is_xcom_of(XComRow, TaskInstance)).order_by(XComRow.dag_run_id.desc())


def stored_dag_parts(session: Session, dag_id: str) -> Iterator[dict[str, Any]]:
    """Every dict in the stored DAG, since each version of Airflow nests them in its own way."""
    stored = SerializedDagModel.get(dag_id, session=session)
    return dicts_in(stored and stored.data)


def _as_last_claimed(store: BarrierStore) -> Barrier:
    """Its arguments are gone. To read its receipts, its periods and the jobs of its last firing will do."""
    state = store.stored().state
    assert state is not None
    conn_ids = {workspace_id: conn_id for conn_id, workspace_id in state.arming.workspace_ids.items()}
    runs = state.kept_claims[-1].firing.completions if state.kept_claims else ()
    jobs = dict.fromkeys((run.workspace_id, run.job_id, run.task_key, run.entry) for run in runs)
    targets = tuple(
        Target(conn_ids.get(workspace, ""), job, workspace, task, entry=entry) for workspace, job, task, entry in jobs
    )
    periods, rules = state.cursor.periods, None
    if periods:
        rules = PeriodRules(periods.unit, periods.zone, Workdays(), None, refires=False)
    group_by = None if periods else state.arming.scope or None
    return Barrier(targets, "all", group_by, "each", 0, 0, None, False, None, periods=rules)


def _rendered(session: Session, sensor: Sensor) -> dict[str, Any] | None:
    row = session.execute(sensor_xcoms(sensor, BARRIER_XCOM).where(XComRow.run_id == sensor.run_id)).first()
    given = xcom_value(row) if row else None
    return given if isinstance(given, dict) else None


def _declared(session: Session, entry: Entry) -> dict[str, Any] | None:
    """From the stored DAG: the watcher's trigger is deleted while its DAG is paused."""
    parts = stored_dag_parts(session, _own_dag(session, entry))
    watchers = (part for part in parts if part.get("asset_name") == entry.name)
    return next((dict(json.loads(watcher["barrier"])) for watcher in watchers if "barrier" in watcher), None)


def _own_dag(session: Session, entry: Entry) -> str:
    """Of several DAGs with an asset of this name, the one whose state it is."""
    if not entry.facts.has_clash:
        return entry.dag_ids[0]
    store = BarrierStore(session, entry)
    state, definition = store.record(STATE, State), store.record(DEFINITION, Definition)
    holders = (state and state.owner, definition and definition.dag_id)
    return next((str(each) for each in holders if each in entry.dag_ids), entry.dag_ids[0])


def dicts_in(value: object) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for part in value if isinstance(value, list) else ():
        yield from dicts_in(part)

"""What is known of one barrier beyond its report: its arguments, its arming and its firings."""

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
from airflow_provider_xws.airflow_io.stores import BARRIER_XCOM
from airflow_provider_xws.airflow_io.tasks import COMPLETIONS_XCOM
from airflow_provider_xws.core import codec
from airflow_provider_xws.core.arguments import WINDOW_ARGUMENTS, BarrierArguments
from airflow_provider_xws.core.errors import StateError
from airflow_provider_xws.core.protocol import arming
from airflow_provider_xws.core.records import ARMING, STATE, State, Stored
from airflow_provider_xws.core.spec import Barrier
from airflow_provider_xws.core.values import moment_ms, parse

MAX_WINDOWS = 200


class Taken(NamedTuple):
    """A firing, and the DAG run that took it."""

    closed_ms: int
    dag_id: str
    run_id: str
    run_ids: tuple[str, ...]  # in Databricks
    group: str = ""


class History(NamedTuple):
    barrier: Barrier
    armed_ms: int | None  # or the start of its window
    firings: list[Taken]  # newest first


def barrier_of(session: Session, entry: Entry) -> Barrier:
    given = _rendered(session, entry.sensor) if entry.sensor else _declared(session, entry)
    if given is None:
        raise StateError(f"Airflow no longer has the arguments of {entry.name!r}. Try again once its DAG has run.")
    arguments = parse(BarrierArguments, {name: value for name, value in given.items() if name not in WINDOW_ARGUMENTS})
    return arguments.barrier(arguments.window(given))


def history_of(session: Session, entry: Entry) -> History:
    barrier = barrier_of(session, entry)
    if entry.sensor and barrier.window:
        return History(barrier, barrier.window.since_ms, _window_firings(session, entry.sensor))
    store = BarrierStore(session, entry)
    claimed, armed = (
        None if (value := store.read(key)) is None else codec.decode(State, value) for key in (STATE, ARMING)
    )
    state = arming.state_in_force(Stored(claimed, armed))
    armed_ms = state.cursor.armed_ms if state and state.cursor.lanes else None
    return History(barrier, armed_ms, _claimed_firings(entry, claimed) if claimed else [])


def _claimed_firings(entry: Entry, state: State) -> list[Taken]:
    """Those of a DAG that no longer uses the barrier are not this one's to show."""
    dag_id = state.owner or entry.dag_ids[0]
    return [
        Taken(
            firing.closed_ms,
            dag_id,
            run_id,
            tuple(str(c.run_id) for c in firing.completions),
            firing.period or firing.group,
        )
        for run_id, firing in ((claim.run_id, claim.firing) for claim in reversed(state.claims))
        if dag_id in entry.dag_ids
    ]


def _window_firings(session: Session, sensor: Sensor) -> list[Taken]:
    """A sensor with `since` has no claims, so its XComs are all that there is."""
    query = _xcoms(sensor, COMPLETIONS_XCOM).order_by(XComRow.dag_run_id.desc()).limit(MAX_WINDOWS)
    firings = []
    for row in session.execute(query):
        completions = xcom_value(row)
        closed_ms = max(moment_ms("completion_time", c["completion_time"]) for c in completions)
        firings.append(Taken(closed_ms, sensor.dag_id, row.run_id, tuple(c["run_id"] for c in completions)))
    return firings


def _xcoms(sensor: Sensor, key: str) -> Any:
    where = {"dag_id": sensor.dag_id, "task_id": sensor.task_id, "map_index": sensor.map_index, "key": key}
    return (
        select(XComRow.run_id, XComRow.value).filter_by(**where).join(TaskInstance, is_xcom_of(XComRow, TaskInstance))
    )


def _rendered(session: Session, sensor: Sensor) -> dict[str, Any] | None:
    row = session.execute(_xcoms(sensor, BARRIER_XCOM).where(XComRow.run_id == sensor.run_id)).first()
    return dict(xcom_value(row)) if row else None


def _declared(session: Session, entry: Entry) -> dict[str, Any] | None:
    """From the stored DAG: the watcher's trigger is deleted while its DAG is paused."""
    stored = SerializedDagModel.get(entry.dag_ids[0], session=session)
    watchers = (part for part in _dicts_in(stored and stored.data) if part.get("asset_name") == entry.name)
    return next((dict(json.loads(watcher["barrier"])) for watcher in watchers if "barrier" in watcher), None)


def _dicts_in(value: object) -> Iterator[dict[str, Any]]:
    """Each version of Airflow nests a watcher's arguments in its own way."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    for part in value if isinstance(value, list) else ():
        yield from _dicts_in(part)

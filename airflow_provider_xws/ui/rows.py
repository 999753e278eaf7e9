"""The list's rows. A sensor's success does not show that it fired, or that its launch went well."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from airflow_provider_xws.airflow_io.database.entries import NEED_ATTENTION, STATUSES, Entry, Sensor
from airflow_provider_xws.airflow_io.database.launches import launches_of
from airflow_provider_xws.airflow_io.database.tables import DagRun, TaskInstance, XComRow, is_xcom_of, xcom_value
from airflow_provider_xws.airflow_io.tasks import FIRING_ID_XCOM

ROW_STATUSES = tuple(dict.fromkeys([*NEED_ATTENTION, "launch failed", *STATUSES, "marked success"]))
_NOTES = {
    "launch failed": "It fired, but its launch failed. Clear the launch task to try again.",
    "marked success": "Somebody marked the sensor as a success. It took no firing.",
}


class Row(NamedTuple):
    entry: Entry
    status: str

    @property
    def needs_attention(self) -> bool:
        return self.entry.needs_attention or self.status == "launch failed"

    @property
    def note(self) -> str:
        return _NOTES.get(self.status) or self.entry.note


def rows_of(session: Session, entries: Sequence[Entry]) -> list[Row]:
    """What needs a person comes first."""
    ended = [entry.sensor for entry in entries if entry.sensor and entry.status == "fired"]
    firing_ids = pushed_by(session, ended, FIRING_ID_XCOM)
    failures = _runs_with_failures(session, ended)

    def status(entry: Entry) -> str:
        sensor = entry.sensor
        if sensor is None or entry.status != "fired":
            return entry.status
        if sensor not in firing_ids:
            return "marked success"
        if sensor.dag_run_id not in failures:
            return "fired"
        found = launches_of(session, sensor.dag_id, {sensor.run_id: str(firing_ids[sensor])}, sensor.task_id)
        return "launch failed" if any(each.outcome == "failed" for each in found.get(sensor.run_id, ())) else "fired"

    rows = [Row(entry, status(entry)) for entry in entries]
    return sorted(rows, key=lambda row: (not row.needs_attention, ROW_STATUSES.index(row.status)))


def pushed_by(session: Session, sensors: Sequence[Sensor], key: str) -> dict[Sensor, object]:
    """That XCom of each sensor that has it, in one query."""
    by_place = {(each.dag_run_id, each.task_id, each.map_index): each for each in sensors}
    query = (
        select(XComRow.dag_run_id, XComRow.task_id, XComRow.map_index, XComRow.value)
        .join(TaskInstance, is_xcom_of(XComRow, TaskInstance))
        .where(XComRow.key == key, XComRow.dag_run_id.in_({each.dag_run_id for each in sensors}))
    )
    rows = session.execute(query) if sensors else ()
    return {by_place[row[:3]]: xcom_value(row) for row in rows if row[:3] in by_place}


def _runs_with_failures(session: Session, sensors: Sequence[Sensor]) -> set[int]:
    query = (
        select(DagRun.id)
        .join(TaskInstance, (DagRun.dag_id == TaskInstance.dag_id) & (DagRun.run_id == TaskInstance.run_id))
        .where(DagRun.id.in_({each.dag_run_id for each in sensors}), TaskInstance.state == "failed")
    )
    return set(session.scalars(query)) if sensors else set()

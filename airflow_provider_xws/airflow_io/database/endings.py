"""What came of the sensors that have succeeded. That alone does not show a firing, or a launch that went well."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from airflow_provider_xws.airflow_io.database.entries import Sensor
from airflow_provider_xws.airflow_io.database.launches import launches_of
from airflow_provider_xws.airflow_io.database.tables import DagRun, TaskInstance, XComRow, is_xcom_of, xcom_value
from airflow_provider_xws.airflow_io.tasks import FIRING_ID_XCOM


def endings_of(session: Session, sensors: Sequence[Sensor]) -> dict[Sensor, bool]:
    """Those that have fired, each with whether a launch after it has failed."""
    firing_ids = pushed_by(session, sensors, FIRING_ID_XCOM)
    failures = _runs_with_failures(session, sensors)

    def has_failed_launch(sensor: Sensor) -> bool:
        found = launches_of(session, sensor.dag_id, {sensor.run_id: str(firing_ids[sensor])}, sensor.task_id)
        return any(launch.outcome == "failed" for launch in found.get(sensor.run_id, ()))

    return {sensor: sensor.dag_run_id in failures and has_failed_launch(sensor) for sensor in firing_ids}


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

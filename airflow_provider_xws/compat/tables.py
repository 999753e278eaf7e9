"""Airflow's tables, as far as they differ between its versions. Tasks never import this."""

from typing import TYPE_CHECKING, Any

from airflow.jobs.job import Job
from airflow.models.dag import DagModel
from airflow.models.dagrun import DagRun
from airflow.models.serialized_dag import SerializedDagModel
from airflow.models.taskinstance import TaskInstance
from airflow.models.trigger import Trigger
from airflow.utils.session import create_session
from sqlalchemy import select
from sqlalchemy.orm import Session

from airflow_provider_xws.compat import AIRFLOW, XCom

if TYPE_CHECKING or AIRFLOW >= (3, 0):
    from airflow.models import asset as assets
    from airflow.models.xcom import XComModel as XComRow

    DAG_EXISTS = ~DagModel.is_stale
else:
    from airflow.models.xcom import BaseXCom as XComRow

    DAG_EXISTS = DagModel.is_active

__all__ = ["DagModel", "DagRun", "Job", "SerializedDagModel", "TaskInstance", "Trigger", "XComRow", "create_session"]


def xcom_value(row: Any) -> Any:
    """What a task pushed. With a custom XCom backend, the row holds only a reference."""
    return row.value if isinstance(row.value, dict | list | None) else XCom.deserialize_value(row)


def scheduling_assets(session: Session, uri_prefix: str) -> list[Any]:
    """The name of each asset with such a URI, with a DAG that it schedules and whether that is paused."""
    if AIRFLOW < (3, 1):
        return []
    asset, reference = assets.AssetModel, assets.DagScheduleAssetReference
    query = (
        select(asset.name, DagModel.dag_id, DagModel.is_paused)
        .join(reference, reference.asset_id == asset.id)
        .join(DagModel, DagModel.dag_id == reference.dag_id)
        .where(asset.uri.startswith(uri_prefix), DAG_EXISTS)
    )
    return list(session.execute(query))


def watcher_triggers(session: Session) -> list[Any]:
    """Asset names, each with the id of its watcher's trigger."""
    asset = assets.AssetModel
    watcher = asset.metadata.tables["asset_watcher" if AIRFLOW >= (3, 2) else "asset_trigger"]
    return list(session.execute(select(asset.name, watcher.c.trigger_id).join(watcher, watcher.c.asset_id == asset.id)))

"""Airflow's tables, as far as they differ between its versions. Tasks never import this."""

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from airflow.jobs.job import Job
from airflow.models.dag import DagModel
from airflow.models.dagrun import DagRun
from airflow.models.serialized_dag import SerializedDagModel
from airflow.models.taskinstance import TaskInstance
from airflow.models.trigger import Trigger
from airflow.utils.session import create_session
from sqlalchemy import and_, func, select
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session

from airflow_provider_xws.airflow_io.compat import AIRFLOW, BaseXCom, XCom, conf
from airflow_provider_xws.core.model.errors import StoreDownError
from airflow_provider_xws.core.text import one_line

if TYPE_CHECKING or AIRFLOW >= (3, 0):
    from airflow.models import asset as assets
    from airflow.models.xcom import XComModel as XComRow

    DAG_EXISTS = ~DagModel.is_stale
else:
    from airflow.models.xcom import BaseXCom as XComRow

    DAG_EXISTS = DagModel.is_active

__all__ = ["DagModel", "DagRun", "Job", "SerializedDagModel", "TaskInstance", "Trigger", "XComRow"]

log = logging.getLogger(__name__)


@contextmanager
def database() -> Iterator[Session]:
    try:
        with create_session() as session:
            yield session
    except DBAPIError as error:
        raise StoreDownError(
            f"Airflow's database cannot be used ({one_line(str(error.orig))}). "
            "Run this where `airflow dags list` works, as on a scheduler."
        ) from None


def is_xcom_of(xcom: Any, ti: Any) -> Any:
    """From Airflow 3.4 on, the XComs of earlier tries stay in the table."""
    if AIRFLOW >= (3, 4):
        return xcom.task_instance_id == ti.id
    return and_(*(getattr(xcom, name) == getattr(ti, name) for name in ("dag_id", "task_id", "run_id", "map_index")))


def xcom_value(row: Any) -> Any:
    """What a task pushed. With a custom XCom backend the row may hold a reference: None if that leads nowhere."""
    try:
        stored = BaseXCom.deserialize_value(row) if AIRFLOW < (3, 0) else row.value
        if isinstance(stored, dict | list | None):
            return stored
        value = XCom.deserialize_value(row)
    except Exception as error:  # a backend may raise anything, and its text may quote a signed URL
        log.warning("An XCom could not be read (%s), so what it holds is not shown.", type(error).__name__)
        return None
    if value == stored and _names_an_object(stored):
        log.warning("An XCom has gone from the object storage, so what it held is not shown.")
        return None
    return value


def _names_an_object(value: object) -> bool:
    """Airflow's object-storage backend answers with the reference itself if the object has gone."""
    folder = urlsplit(conf.get("common.io", "xcom_objectstorage_path", fallback="") or "")
    if not (folder.scheme and isinstance(value, str) and "://" in value):
        return False
    return f"{folder.netloc.rpartition('@')[2]}{folder.path}" in value


def dag_hashes(session: Session, dag_ids: Collection[str]) -> dict[str, str]:
    """Of each DAG as it was last stored. Airflow 3 keeps the earlier versions too."""
    stored = SerializedDagModel
    query = select(stored.dag_id, stored.dag_hash).where(stored.dag_id.in_(dag_ids))
    if AIRFLOW >= (3, 0):
        last = select(stored.dag_id, func.max(stored.created_at).label("at")).group_by(stored.dag_id).subquery()
        query = query.join(last, and_(last.c.dag_id == stored.dag_id, last.c.at == stored.created_at))
    return {row.dag_id: row.dag_hash for row in session.execute(query)}


def scheduling_assets(session: Session, uri_prefix: str) -> list[Any]:
    """The name of each asset with such a URI, with a DAG that it schedules, whether that is paused, and its file."""
    if AIRFLOW < (3, 1):
        return []
    asset, reference = assets.AssetModel, assets.DagScheduleAssetReference
    query = (
        select(asset.name, DagModel.dag_id, DagModel.is_paused, DagModel.relative_fileloc)
        .join(reference, reference.asset_id == asset.id)
        .join(DagModel, DagModel.dag_id == reference.dag_id)
        .where(asset.uri.startswith(uri_prefix), DAG_EXISTS)
    )
    return list(session.execute(query))


def inlet_tasks(session: Session, uri_prefix: str) -> list[Any]:
    """The name of each asset with such a URI, with the DAG and the task that have it as an inlet."""
    if AIRFLOW < (3, 1):
        return []
    asset, reference = assets.AssetModel, assets.TaskInletAssetReference
    query = select(asset.name, reference.dag_id, reference.task_id).join(reference, reference.asset_id == asset.id)
    return list(session.execute(query.where(asset.uri.startswith(uri_prefix))))


def watcher_triggers(session: Session) -> list[Any]:
    """Asset names, each with the id of its watcher's trigger."""
    asset = assets.AssetModel
    watcher = asset.metadata.tables["asset_watcher" if AIRFLOW >= (3, 2) else "asset_trigger"]
    return list(session.execute(select(asset.name, watcher.c.trigger_id).join(watcher, watcher.c.asset_id == asset.id)))

"""The DAGs that Airflow has scheduled on a barrier's asset, for `xws check` to compare with the files that it reads."""

from collections.abc import Collection, Iterator

from sqlalchemy.orm import Session

from airflow_provider_xws.airflow_io.dag_files import AssetUse
from airflow_provider_xws.airflow_io.database.history import stored_dag_parts
from airflow_provider_xws.airflow_io.database.tables import DagModel, scheduling_assets
from airflow_provider_xws.airflow_io.state_assets import BARRIER_URI


def deployed_uses(session: Session, names: Collection[str]) -> Iterator[AssetUse]:
    for name, dag_id, *_ in scheduling_assets(session, BARRIER_URI):
        if name in names and (dag := session.get(DagModel, dag_id)):
            watchers = (part for part in stored_dag_parts(session, dag_id) if part.get("asset_name") == name)
            barrier = next((watcher["barrier"] for watcher in watchers if "barrier" in watcher), None)
            yield AssetUse(name, dag_id, dag.fileloc or "", "schedule", barrier, is_plain=False)

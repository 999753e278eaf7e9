"""Which jobs each barrier launches, from the stored DAGs. Airflow's own run-now operator counts too."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import and_, func, select
from sqlalchemy.orm import Session

from airflow_provider_xws.airflow_io.database.entries import Entry
from airflow_provider_xws.airflow_io.database.history import dicts_in
from airflow_provider_xws.airflow_io.database.tables import (
    SerializedDagModel,
    XComRow,
    dag_hashes,
    inlet_tasks,
    xcom_value,
)
from airflow_provider_xws.airflow_io.database.task_graph import downstream, graph_of
from airflow_provider_xws.airflow_io.state_assets import BARRIER_URI
from airflow_provider_xws.airflow_io.tasks import RUN_PAGE_XCOM, has_template
from airflow_provider_xws.core.view.chains import LaunchedJob
from airflow_provider_xws.core.view.receipts import job_id_in


class _Launch(NamedTuple):
    dag_id: str
    task_id: str
    conn_id: str
    job: int | str | None  # None if it is known only as the task runs


# By DAG hash and source task. A stored DAG is dear to read, and the page asks about all of them every few seconds.
_known: dict[tuple[str, str], list[_Launch]] = {}


def launched_jobs(session: Session, entries: Sequence[Entry]) -> dict[str, list[LaunchedJob]]:
    """By barrier."""
    launches = _declared(session, _sources(session, entries))
    unknown = {each.dag_id for found in launches.values() for each in found if each.job is None}
    last = _last_launched(session, unknown) if unknown else {}
    return {
        name: [LaunchedJob(each.conn_id, job) for each in found if (job := each.job or last.get(each[:2]))]
        for name, found in launches.items()
    }


def _sources(session: Session, entries: Sequence[Entry]) -> dict[str, tuple[str, str]]:
    """The DAG and the task that take each barrier's firings."""
    sources = {entry.name: (entry.sensor.dag_id, entry.sensor.task_id) for entry in entries if entry.sensor}
    scheduled = {(entry.name, dag_id) for entry in entries if not entry.sensor for dag_id in entry.dag_ids}
    claims = inlet_tasks(session, BARRIER_URI) if scheduled else []
    return sources | {name: (dag_id, task_id) for name, dag_id, task_id in claims if (name, dag_id) in scheduled}


def _declared(session: Session, sources: Mapping[str, tuple[str, str]]) -> dict[str, list[_Launch]]:
    global _known
    hashes = dag_hashes(session, {dag_id for dag_id, _ in sources.values()})
    keys = {name: (hashes[dag_id], task_id) for name, (dag_id, task_id) in sources.items() if dag_id in hashes}
    known = _known
    unread = {key[0] for key in keys.values() if key not in known}
    rows = session.scalars(select(SerializedDagModel).where(SerializedDagModel.dag_hash.in_(unread)))
    graphs = {row.dag_hash: graph_of(dicts_in(row.data)) for row in rows}
    found = {
        name: known[key] if key in known else list(_launches_in(graphs.get(key[0], {}), *sources[name]))
        for name, key in keys.items()
    }
    _known = {keys[name]: launches for name, launches in found.items()}
    return found


def _launches_in(graph: Mapping[str, Mapping[str, Any]], dag_id: str, source: str) -> Iterator[_Launch]:
    for task_id in sorted(downstream(graph, source)) if source in graph else ():
        fields = {**graph[task_id].get("partial_kwargs", {}), **graph[task_id]}
        body = fields["json"] if isinstance(fields.get("json"), dict) else {}
        job_id, name = (fields.get(key) or body.get(key) for key in ("job_id", "job_name"))
        if conn_id := fields.get("databricks_conn_id"):
            yield _Launch(dag_id, task_id, str(conn_id), _job(job_id, name))


def _job(job_id: object, name: object) -> int | str | None:
    if job_id:
        return int(str(job_id)) if str(job_id).strip().isdecimal() else None
    return name if isinstance(name, str) and not has_template(name) else None


def _last_launched(session: Session, dag_ids: Collection[str]) -> dict[tuple[str, str], int | None]:
    """By DAG and task, from the link to its latest run."""
    is_link = and_(XComRow.key == RUN_PAGE_XCOM, XComRow.dag_id.in_(dag_ids))
    latest = select(func.max(XComRow.dag_run_id)).where(is_link).group_by(XComRow.dag_id, XComRow.task_id)
    query = select(XComRow.dag_id, XComRow.task_id, XComRow.value).where(is_link, XComRow.dag_run_id.in_(latest))
    rows = session.execute(query.order_by(XComRow.dag_run_id))
    return {(row.dag_id, row.task_id): job_id_in(str(xcom_value(row))) for row in rows}

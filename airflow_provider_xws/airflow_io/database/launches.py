"""What the DAG run that took a firing went on to launch, from its task instances and their XComs."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import and_, select
from sqlalchemy.orm import Session

from airflow_provider_xws.airflow_io.database.history import stored_dag_parts
from airflow_provider_xws.airflow_io.database.tables import TaskInstance, XComRow, is_xcom_of, xcom_value
from airflow_provider_xws.airflow_io.database.task_graph import downstream, graph_of
from airflow_provider_xws.airflow_io.tasks import FIRING_ID_XCOM, RUN_ID_XCOM, RUN_PAGE_XCOM
from airflow_provider_xws.core.model.result import Followed, LaunchOutcome, Result
from airflow_provider_xws.core.view.receipts import LaunchedRun, Outcome

# The official operators push these two as well.
_LAUNCH_CLASS = "LaunchJobOperator"

_OUTCOMES: dict[str | None, Outcome] = {
    "running": "running",
    "deferred": "running",
    "success": "succeeded",
    "failed": "failed",
    "skipped": "skipped",
    "upstream_failed": "not launched",
    "removed": "not launched",
}


class _Task(NamedTuple):
    row: Any
    xcoms: dict[str, Any]


def launches_of(
    session: Session, dag_id: str, firing_ids: Mapping[str, str], sensor_id: str | None
) -> dict[str, tuple[LaunchedRun, ...]]:
    """Both are by DAG run. One that Airflow no longer has is left out."""
    graph = graph_of(stored_dag_parts(session, dag_id))
    launches = {}
    for run_id, tasks in _tasks(session, dag_id, firing_ids).items():
        takers = [task.row.task_id for task in tasks if task.xcoms.get(FIRING_ID_XCOM) == firing_ids[run_id]]
        source = sensor_id or next(iter(takers), "")
        others = graph.keys() - downstream(graph, source) if source in graph else ()
        launches[run_id] = tuple(_launched(t) for t in tasks if _is_launch(t) and t.row.task_id not in others)
    return launches


def with_outcomes(
    launches: Sequence[LaunchedRun] | None, firing: Followed, outcomes: Sequence[LaunchOutcome]
) -> tuple[LaunchedRun, ...]:
    """With what each has stored of itself. That is all there is once its DAG run has been cleaned."""
    stored = {(each.task_id, each.map_index): each for each in outcomes}
    if launches is None:
        # One that did not say so itself was marked as a success, or has failed along with its DAG run.
        states: dict[Result, Outcome] = {"failed": "failed", "succeeded": "succeeded", "started": "succeeded"}
        ends = {place: states.get(each.result, "failed") for place, each in stored.items()}
        launches = [
            LaunchedRun(*place, "succeeded" if firing.is_done else end, None, "") for place, end in ends.items()
        ]

    def with_outcome(launch: LaunchedRun) -> LaunchedRun:
        own, has_succeeded = stored.get(launch[:2]), launch.outcome == "succeeded"
        has_said_so = own is not None and own.result in ("succeeded", "started")
        launch = launch._replace(is_marked=has_succeeded and not has_said_so and launch.task_id in firing.launch_ids)
        if own is None:
            return launch
        outcome = "started" if has_succeeded and own.result == "started" else launch.outcome
        return launch._replace(outcome=outcome, run_id=own.run_id, url=_web_address(own.url), code=own.code)

    return tuple(map(with_outcome, launches))


def _tasks(session: Session, dag_id: str, run_ids: Collection[str]) -> dict[str, list[_Task]]:
    ti, is_wanted = TaskInstance, XComRow.key.in_((FIRING_ID_XCOM, RUN_ID_XCOM, RUN_PAGE_XCOM))
    query = (
        select(ti.run_id, ti.task_id, ti.map_index, ti.state, ti.operator, XComRow.key, XComRow.value)
        .select_from(ti)
        .outerjoin(XComRow, and_(is_wanted, is_xcom_of(XComRow, ti)))
        .where(ti.dag_id == dag_id, ti.run_id.in_(list(run_ids)))
        .order_by(ti.task_id, ti.map_index)
    )
    found: dict[str, dict[tuple[str, int], _Task]] = defaultdict(dict)
    for row in session.execute(query):
        task = found[row.run_id].setdefault((row.task_id, row.map_index), _Task(row, {}))
        if row.key:
            task.xcoms[row.key] = xcom_value(row)
    return {run_id: list(tasks.values()) for run_id, tasks in found.items()}


def _is_launch(task: _Task) -> bool:
    return task.row.operator == _LAUNCH_CLASS or RUN_PAGE_XCOM in task.xcoms


def _launched(task: _Task) -> LaunchedRun:
    run_id, url = task.xcoms.get(RUN_ID_XCOM), str(task.xcoms.get(RUN_PAGE_XCOM) or "")
    return LaunchedRun(
        task_id=task.row.task_id,
        map_index=task.row.map_index,
        outcome=_OUTCOMES.get(task.row.state, "pending"),
        run_id=run_id if isinstance(run_id, int) else None,
        url=_web_address(url),
    )


def _web_address(url: str) -> str:
    return url if url.startswith(("https://", "http://")) else ""

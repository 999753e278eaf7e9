"""The state of a DAG run and its tasks, as a task or a trigger can ask for it."""

from enum import Enum

from airflow_provider_xws.airflow_io.compat import AIRFLOW, from_trigger
from airflow_provider_xws.core.model.errors import StoreDownError
from airflow_provider_xws.core.model.result import DagRunState, instance_name
from airflow_provider_xws.core.text import one_line
from airflow_provider_xws.core.times import to_ms


async def on_worker(dag_id: str, run_id: str) -> DagRunState | None:
    return _state_of(dag_id, run_id)


async def on_triggerer(dag_id: str, run_id: str) -> DagRunState | None:
    return await from_trigger(_state_of, dag_id, run_id)


def _state_of(dag_id: str, run_id: str) -> DagRunState | None:
    try:
        return _ask(dag_id, run_id) if AIRFLOW >= (3, 0) else in_database(dag_id, run_id)
    except Exception as error:
        raise StoreDownError(f"Airflow did not say how DAG run {run_id} stands ({one_line(str(error))}).") from error


def _ask(dag_id: str, run_id: str) -> DagRunState | None:
    """The tasks come first: for a DAG run that is gone they are empty, where its state is a 404 like a gateway's."""
    from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

    def task_states() -> dict[str, str | None]:
        return dict(RuntimeTaskInstance.get_task_states(dag_id, run_ids=[run_id]).get(run_id, {}))

    if not (tasks := task_states()):
        return None
    reply = RuntimeTaskInstance.get_dagrun_state(dag_id, run_id)
    state = reply.value if isinstance(reply, Enum) else reply
    return DagRunState(state, task_states() if state in ("success", "failed") else tasks)  # it may have just ended


def in_database(dag_id: str, run_id: str) -> DagRunState | None:
    from airflow.models.dagrun import DagRun
    from airflow.utils.session import create_session

    with create_session() as session:
        if (run := session.query(DagRun).filter_by(dag_id=dag_id, run_id=run_id).one_or_none()) is None:
            return None
        tasks = {instance_name(ti.task_id, ti.map_index): ti.state for ti in run.get_task_instances(session=session)}
        return DagRunState(str(run.state), tasks, to_ms(run.end_date) if run.end_date else None)

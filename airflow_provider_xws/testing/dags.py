"""Arming a DAG's barriers in a test. Unlike the emulator, this module imports Airflow."""

import re
import time
from collections.abc import Collection, Mapping
from typing import Any

from airflow.models.dagrun import DagRun
from airflow.utils.session import create_session
from sqlalchemy import delete

from airflow_provider_xws.airflow_io.compat import DAG
from airflow_provider_xws.airflow_io.database.store import read_key
from airflow_provider_xws.core.stored.keys import sensor_name
from airflow_provider_xws.core.stored.records import STATE
from airflow_provider_xws.operators import ClaimCompletionsOperator
from airflow_provider_xws.sensors import JobCompletionSensor

from .database import is_temporary

# A task must not tell anyone of the run that arms it, nor wait for an earlier one.
_ARMING_ONLY: dict[str, object] = {
    "retries": 0,
    "depends_on_past": False,
    "email": None,
    "on_execute_callback": [],
    "on_skipped_callback": [],
    "_pre_execute_hook": None,
}


def arm(dag: DAG, *, run_conf: Mapping[str, Any] | None = None) -> None:
    """Arms the DAG's barriers: runs that end after this call count, and those that ended before it do not.

    That is each `JobCompletionSensor` without `since`, and the asset of each `ClaimCompletionsOperator`. One that is
    armed already stays as it is. No other task and no callback runs, and no DAG run is left behind.

    :param dag: a DAG that `dag.test()` can run. Its connections and upstream jobs must exist.
    :param run_conf: as for `dag.test()`, where a sensor's templates need it.
    """
    if not is_temporary():
        raise RuntimeError(
            "arm() would write to the database of whatever Airflow this environment points at. "
            "Use the fixture airflow_database, or `with temporary_database():`."
        )
    barriers = _barriers(dag)
    if not barriers:
        raise ValueError(
            f"DAG {dag.dag_id!r} has nothing to arm: no JobCompletionSensor without `since`, and no "
            "ClaimCompletionsOperator. Call dag.test() without arm()."
        )
    if not (task_ids := _unarmed(barriers)):
        return
    time.sleep(1)  # a workspace tells its time in whole seconds, and a run that has just ended must lie before it
    errors = _check_once(dag, barriers, task_ids, run_conf)
    if task_ids := _unarmed(barriers):
        unknown = "A workspace did not answer, or the task could not start. See its log."
        raise RuntimeError(
            "\n".join(f"Task {task_id!r} could not arm. {errors.get(task_id) or unknown}" for task_id in task_ids)
        )


def _barriers(dag: DAG) -> dict[str, str]:
    """The name of each barrier that keeps state, by the id of its task."""
    names = {}
    for task in dag.tasks:
        if isinstance(task, ClaimCompletionsOperator):
            names[task.task_id] = task.asset.name
        elif isinstance(task, JobCompletionSensor) and task.since is None and task.for_date is None:
            names[task.task_id] = sensor_name(dag.dag_id, task.task_id)
    return names


def _unarmed(barriers: Mapping[str, str]) -> list[str]:
    with create_session() as session:
        return [task_id for task_id, name in barriers.items() if not read_key(session, STATE, [name])]


def _check_once(
    dag: DAG, barriers: Collection[str], task_ids: Collection[str], run_conf: Mapping[str, Any] | None
) -> dict[str, object]:
    """Runs copies of these tasks, whose first check arms. Returns the error of each one that failed."""
    errors: dict[str, object] = {}

    def note_error(context: Any) -> None:
        errors[context["ti"].task_id] = context.get("exception")

    # A sensor that was left out would seem to have left the DAG, and another could take over from it.
    copy = dag.partial_subset(list(barriers), include_upstream=False, include_downstream=False)
    copy.on_success_callback = copy.on_failure_callback = None
    for task in copy.tasks:  # or one sensor's skip would keep the next from running
        task.upstream_task_ids, task.downstream_task_ids = set(), set()
    for task_id in task_ids:
        task = copy.get_task(task_id)
        changes = _ARMING_ONLY | {"on_failure_callback": [note_error]}
        if isinstance(task, JobCompletionSensor):
            changes |= {"timeout": 0, "soft_fail": True, "never_fail": False, "silent_fail": False, "_on_alert": None}
        for name, value in changes.items():
            setattr(task, name, value)
    # A subset keeps its setup and teardown tasks.
    others = "|".join(re.escape(task_id) for task_id in copy.task_ids if task_id not in task_ids)
    run = copy.test(run_conf=dict(run_conf or {}), mark_success_pattern=others or None)
    with create_session() as session:
        session.execute(delete(DagRun).where(DagRun.dag_id == dag.dag_id, DagRun.run_id == run.run_id))
    return errors

"""Reads the arguments of our tasks from a DAG, as far as they can be known outside a DAG run."""

from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path

from jinja2 import TemplateError

from airflow_provider_xws.airflow_io.dag_files import dags_in, file_of, rendered
from airflow_provider_xws.airflow_io.schedules import cron_of
from airflow_provider_xws.airflow_io.tasks import has_template
from airflow_provider_xws.cli.subjects import Launcher, Schedule, Subjects, Waiter
from airflow_provider_xws.core.arguments import BarrierArguments, JobArguments, WindowArguments
from airflow_provider_xws.core.errors import ArgumentError
from airflow_provider_xws.core.text import one_line
from airflow_provider_xws.core.values import parse
from airflow_provider_xws.operators import ClaimCompletionsOperator, LaunchJobOperator
from airflow_provider_xws.operators.sources import size_doubts
from airflow_provider_xws.sensors import JobCompletionSensor

_OURS = (JobCompletionSensor, ClaimCompletionsOperator, LaunchJobOperator)


def read_dags(source: str) -> Subjects:
    is_file = source.endswith((".py", ".zip")) or Path(source).name != source
    dags = dags_in(Path(source) if is_file else file_of(source))
    subjects = Subjects()
    for task in (task for dag in dags if is_file or dag.dag_id == source for task in dag.tasks):
        name = f"{task.dag_id}.{task.task_id}"
        try:
            if isinstance(task, JobCompletionSensor):
                subjects.waiters.append(_sensor(name, task))
            elif isinstance(task, ClaimCompletionsOperator):
                subjects.waiters.append(Waiter(name, task.known_arguments()))
            elif isinstance(task, LaunchJobOperator):
                subjects.launchers.append(_launch(name, task))
            elif isinstance(kind := getattr(task, "operator_class", None), type) and issubclass(kind, _OURS):
                subjects.unread[name] = "it is mapped, so only a DAG run knows its arguments."
        except TemplateError as error:
            subjects.unread[name] = f"only a DAG run can render its template ({one_line(str(error))})."
    if subjects == Subjects():
        raise ArgumentError(f"{source} has no JobCompletionSensor, ClaimCompletionsOperator or LaunchJobOperator.")
    return subjects


def _sensor(name: str, task: JobCompletionSensor) -> Waiter:
    given = task.given_arguments()
    caveats = []
    # These vary from one DAG run to the next, and the jobs can be checked without them.
    jobs = given["jobs"] if isinstance(given["jobs"], list | tuple) else []
    if has_template([given["match_parameters"], *(j.get("match_parameters") for j in jobs if isinstance(j, Mapping))]):
        caveats.append("match_parameters has a template and is left out, so runs with any parameters count.")
        given["match_parameters"] = None
        if jobs:
            given["jobs"] = [{**job, "match_parameters": None} if isinstance(job, Mapping) else job for job in jobs]
    schedule = _schedule(task)
    if task.since is not None and schedule is None:
        caveats.append("since is left out: only a duration on a cron schedule gives windows outside a DAG run.")
    return Waiter(name, parse(BarrierArguments, rendered(task, given)), schedule, caveats)


def _schedule(task: JobCompletionSensor) -> Schedule | None:
    cron = cron_of(task.dag)
    times = {"since": task.since, "until": task.until}
    if not cron or task.since is None or not all(isinstance(t, timedelta | int | float | None) for t in times.values()):
        return None
    return Schedule(cron, parse(WindowArguments, times), timedelta(seconds=task.timeout))


def _launch(name: str, task: LaunchJobOperator) -> Launcher:
    job = parse(JobArguments, rendered(task, {"job_id": task.job_id, "job_name": task.job_name})).job
    upstream = [f"{task.dag_id}.{task_id}" for task_id in task.get_flat_relative_ids(upstream=True)]
    return Launcher(name, rendered(task, task.databricks_conn_id).strip(), job, upstream, [*size_doubts(task)])

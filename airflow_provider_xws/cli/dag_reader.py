"""Parses DAG files as Airflow does, and reads the arguments of our tasks. What it imports is in every Airflow."""

import json
import logging
import sys
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

from airflow import settings
from airflow.models import DagBag, DagModel, Variable
from airflow.utils.session import create_session
from jinja2 import TemplateError
from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError

from airflow_provider_xws.cli.subjects import Launcher, Schedule, Subjects, Waiter
from airflow_provider_xws.core.arguments import BarrierArguments, JobArguments, WindowArguments
from airflow_provider_xws.core.errors import AccessError, ArgumentError
from airflow_provider_xws.core.spec import BarrierOptions
from airflow_provider_xws.core.text import one_line
from airflow_provider_xws.core.values import nearest, parse
from airflow_provider_xws.operators import ClaimCompletionsOperator, LaunchJobOperator
from airflow_provider_xws.sensors import JobCompletionSensor
from airflow_provider_xws.tasks import has_template

_OURS = (JobCompletionSensor, ClaimCompletionsOperator, LaunchJobOperator)


class _QuietBag(DagBag):
    log: Any = logging.getLogger(__name__)  # Airflow's own cannot be silenced, and would print a traceback


def read_dags(source: str) -> Subjects:
    is_file = source.endswith((".py", ".zip")) or Path(source).name != source
    dags = _parse(Path(source) if is_file else _file_of(source))
    subjects = Subjects()
    for task in (task for dag in dags if is_file or dag.dag_id == source for task in dag.tasks):
        name = f"{task.dag_id}.{task.task_id}"
        try:
            if isinstance(task, JobCompletionSensor):
                subjects.waiters.append(_sensor(name, task))
            elif isinstance(task, ClaimCompletionsOperator):
                subjects.waiters.append(_claim(name, task))
            elif isinstance(task, LaunchJobOperator):
                subjects.launchers.append(_launch(name, task))
            elif isinstance(kind := getattr(task, "operator_class", None), type) and issubclass(kind, _OURS):
                subjects.unread[name] = "it is mapped, so only a DAG run knows its arguments."
        except TemplateError as error:
            subjects.unread[name] = f"only a DAG run can render its template ({one_line(str(error))})."
    if subjects == Subjects():
        raise ArgumentError(f"{source} has no JobCompletionSensor, ClaimCompletionsOperator or LaunchJobOperator.")
    return subjects


def _file_of(dag_id: str) -> Path:
    try:
        with create_session() as session:
            files = {row[0]: row[1] for row in session.execute(select(DagModel.dag_id, DagModel.fileloc))}
    except SQLAlchemyError as error:
        cause = one_line(str(getattr(error, "orig", error)))
        raise AccessError(f"Airflow's database cannot be read ({cause}). Give the DAG's file instead.") from None
    if not (file := files.get(dag_id)):
        hint = f" The nearest is {nearest(dag_id, files)!r}." if files else ""
        raise ArgumentError(
            f"Airflow knows no DAG {dag_id!r}.{hint} For a DAG that is not deployed yet, give its file."
        )
    return Path(file)


def _parse(path: Path) -> list[Any]:
    if not path.is_file():
        raise ArgumentError(f"{path}: there is no such file on this machine. Give the path of a DAG file.")
    path = path.resolve()
    # A DAG may import its neighbours.
    sys.path += [folder for folder in (settings.DAGS_FOLDER, str(path.parent)) if folder not in sys.path]
    bag: DagBag = _QuietBag(dag_folder=str(path), collect_dags=False)
    dags: list[Any] = bag.process_file(str(path), safe_mode=False)
    for trace in bag.import_errors.values():
        lines = trace.strip().splitlines()
        places = [line.split(", ")[1] for line in lines if line.lstrip().startswith(f'File "{path}", line ')]
        last_frame = max((n for n, line in enumerate(lines) if line.startswith("  ")), default=-1)
        cause = one_line(" ".join(lines[last_frame + 1 :]), 600)
        raise ArgumentError(f"{', '.join([str(path), *places[-1:]])}: the DAG file does not load. {cause}")
    return dags


def _sensor(name: str, task: JobCompletionSensor) -> Waiter:
    given = {argument: getattr(task, argument) for argument in ("jobs", *BarrierOptions.__annotations__)}
    caveats = []
    # These vary from one DAG run to the next, and the jobs can be checked without them.
    jobs = given["jobs"] if isinstance(given["jobs"], list | tuple) else []
    if has_template([given["match_parameters"], *(j.get("match_parameters") for j in jobs if isinstance(j, Mapping))]):
        caveats.append("match_parameters has a template and is left out, so runs with any parameters count.")
        given["match_parameters"] = None
        given["jobs"] = [{**j, "match_parameters": None} if isinstance(j, Mapping) else j for j in jobs] or given[
            "jobs"
        ]
    schedule = _schedule(task)
    if task.since is not None and schedule is None:
        caveats.append("since is left out: only a duration on a cron schedule gives windows outside a DAG run.")
    return Waiter(name, parse(BarrierArguments, _rendered(task, given)), schedule, caveats)


def _schedule(task: JobCompletionSensor) -> Schedule | None:
    timetable = task.dag.timetable
    cron = getattr(timetable, "expression", None) or getattr(timetable, "_expression", None)
    times = {"since": task.since, "until": task.until}
    if not cron or task.since is None or not all(isinstance(t, timedelta | int | float | None) for t in times.values()):
        return None
    return Schedule(cron, task.dag.timezone, parse(WindowArguments, times), timedelta(seconds=task.timeout))


def _claim(name: str, task: ClaimCompletionsOperator) -> Waiter:
    barrier = next(filter(None, (getattr(watcher.trigger, "barrier", None) for watcher in task.asset.watchers)))
    return Waiter(name, parse(BarrierArguments, json.loads(barrier)))


def _launch(name: str, task: LaunchJobOperator) -> Launcher:
    job = parse(JobArguments, _rendered(task, {"job_id": task.job_id, "job_name": task.job_name})).job
    upstream = [f"{task.dag_id}.{task_id}" for task_id in task.get_flat_relative_ids(upstream=True)]
    return Launcher(name, _rendered(task, task.databricks_conn_id).strip(), job, upstream)


def _rendered(task: Any, value: Any) -> Any:
    """With what templates can see outside a DAG run: Variables, and the defaults of params."""
    if isinstance(value, Mapping):
        return {key: _rendered(task, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_rendered(task, item) for item in value]
    if not isinstance(value, str):
        if has_template(value):
            raise TemplateError("it is another task's result")
        return value
    context = {"params": task.params.dump(), "var": {"value": _Variables(False), "json": _Variables(True)}}
    return task.dag.get_template_env().from_string(value).render(context)


class _Variables:
    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json

    def __getitem__(self, key: str) -> Any:
        if (value := self.get(key)) is None:
            raise TemplateError(f"there is no Variable {key!r}")
        return value

    def get(self, key: str, default: Any = None) -> Any:
        value = Variable.get(key, None, deserialize_json=self._as_json)
        return default if value is None else value

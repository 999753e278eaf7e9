"""Reads the arguments of our tasks from a DAG, as far as they can be known outside a DAG run."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

from jinja2 import TemplateError

from airflow_provider_xws.airflow_io.compat import DAG
from airflow_provider_xws.airflow_io.cron import cron_of
from airflow_provider_xws.airflow_io.dag_files import asset_uses, dags_in, file_of, rendered
from airflow_provider_xws.airflow_io.dag_folders import dag_files_in
from airflow_provider_xws.airflow_io.database.tables import database, scheduling_assets
from airflow_provider_xws.airflow_io.sources import (
    can_do_without_firing,
    date_names,
    given_arguments,
    group_terms,
    size_doubts,
    source_of,
)
from airflow_provider_xws.airflow_io.state_assets import BARRIER_URI
from airflow_provider_xws.airflow_io.tasks import has_template
from airflow_provider_xws.cli.subjects import BarrierTask, LaunchTask, Name, Schedule, Subjects
from airflow_provider_xws.core.arguments.barrier import BarrierArguments, JobArguments, WindowArguments
from airflow_provider_xws.core.arguments.values import parse
from airflow_provider_xws.core.calendar.durations import read_duration
from airflow_provider_xws.core.launch.draft import DateTerms
from airflow_provider_xws.core.launch.request import fields_in
from airflow_provider_xws.core.model.errors import AccessError, ArgumentError, XwsError
from airflow_provider_xws.core.text import nearest, one_line
from airflow_provider_xws.operators import ClaimCompletionsOperator, LaunchJobOperator
from airflow_provider_xws.sensors import JobCompletionSensor

_OURS = (JobCompletionSensor, ClaimCompletionsOperator, LaunchJobOperator)

Render = Callable[[Any], Any]


def read_dags(source: str, *, is_offline: bool = False) -> Subjects:
    """A bare word is a DAG or a barrier before it is a folder. Only Airflow's database knows those."""
    path, is_bare = Path(source), Path(source).name == source
    is_file, is_folder = os.path.isfile(path), os.path.isdir(path)  # noqa: PTH112, PTH113  Path's can raise
    if source.endswith((".py", ".zip")) or (is_file and not is_bare):
        subjects = replace(_subjects_in(_dags_of(path), is_offline=is_offline), whole_files=[path])
    elif is_folder and (is_offline or not is_bare):
        subjects = _in_folder(path, is_offline=is_offline)
    elif is_offline:
        raise ArgumentError(f"{source}: there is no such folder or DAG file. --offline takes a path, and no name.")
    elif not is_folder:
        subjects = _by_name(source.strip())
    else:
        try:
            subjects = _by_name(source)
        except XwsError:
            subjects = _in_folder(path, is_offline=False)
    if not (subjects.names or subjects.unloaded or any(use.barrier for use in subjects.assets)):
        raise ArgumentError(f"{source} has no JobCompletionSensor, ClaimCompletionsOperator or LaunchJobOperator.")
    return subjects


def _dags_of(path: Path, only: str | None = None) -> list[tuple[str, DAG]]:
    """Each with its file."""
    return [(str(path), dag) for dag in dags_in(path) if only in (None, dag.dag_id)]


def _in_folder(folder: Path, *, is_offline: bool) -> Subjects:
    dags, unloaded, paths = [], {}, dag_files_in(folder)
    for path in paths:
        try:
            dags += _dags_of(path)
        except ArgumentError as error:
            unloaded[str(path)] = str(error)
    return replace(_subjects_in(dags, is_offline=is_offline), unloaded=unloaded, whole_files=paths)


def _by_name(text: str) -> Subjects:
    """A DAG's id, an asset's name, DAG/TASK or DAG.TASK."""
    try:
        path = file_of(text)
    except AccessError as error:
        if "/" in text:
            raise ArgumentError(f"{text}: there is no such file or folder on this machine. {error}") from None
        raise
    except ArgumentError as unknown:
        return _barrier(text, str(unknown))
    return _subjects_in(_dags_of(path, text))


def _barrier(text: str, otherwise: str) -> Subjects:
    with database() as session:
        assets = [(name, dag_id) for name, dag_id, *_ in scheduling_assets(session, BARRIER_URI)]
    dag_ids = [dag_id for name, dag_id in assets if name == text]
    dag_ids += [text[: mark.start()] for mark in re.finditer(r"[./]", text)]  # either id may have dots of its own
    known = [name for name, _ in assets]
    for dag_id in dag_ids:
        try:
            path = file_of(dag_id)
        except ArgumentError:
            continue
        subjects = _subjects_in(_dags_of(path, dag_id))
        if named := [name for name in subjects.names if name.is_spelled(text)]:
            return subjects.only(named)
        known += map(str, subjects.names)
    hint = f" The nearest barrier is {nearest(text, known)!r}." if known else ""
    raise ArgumentError(f"There is no barrier, file or folder {text!r}.{hint} {otherwise}")


def _subjects_in(dags: Iterable[tuple[str, DAG]], *, is_offline: bool = False) -> Subjects:
    subjects = Subjects()
    for file, dag in dags:
        subjects.files.setdefault(dag.dag_id, []).append(file)
        claimed = [task.asset for task in dag.tasks if isinstance(task, ClaimCompletionsOperator)]
        subjects.assets.extend(asset_uses(dag, file, claimed))
        for task in dag.tasks:
            _add_task(subjects, task, partial(rendered, task, is_offline=is_offline))
    return subjects


def _add_task(subjects: Subjects, task: Any, render: Render) -> None:
    name = Name(task.dag_id, task.task_id)
    try:
        if isinstance(task, JobCompletionSensor):
            subjects.waiters.append(_sensor(name, task, render))
        elif isinstance(task, ClaimCompletionsOperator):
            name = name._replace(asset=task.asset.name)
            knows_dag = any(getattr(watcher.trigger, "claimed_in", None) for watcher in task.asset.watchers)
            subjects.waiters.append(BarrierTask(name, task.known_arguments(), knows_dag=knows_dag))
        elif isinstance(task, LaunchJobOperator):
            if fault := _fault_upstream(task):
                subjects.faults[name] = fault
            subjects.launchers.append(_launch(name, task, render))
        elif isinstance(kind := getattr(task, "operator_class", None), type) and issubclass(kind, _OURS):
            subjects.unread[name] = "it is mapped, so only a DAG run knows its arguments."
    except TemplateError as error:
        subjects.unread[name] = f"only a DAG run can render its template ({one_line(str(error))})."
    except ArgumentError as error:
        subjects.unread[name] = subjects.faults[name] = str(error)


def _fault_upstream(task: LaunchJobOperator) -> str:
    """Why the tasks before a launch cannot give it what it needs."""
    sends_firing = task.parameter_name or task.period_parameter
    try:
        source = source_of(task, is_optional=not sends_firing and can_do_without_firing(task))
    except ArgumentError as error:
        return str(error)
    if not task.period_parameter or has_template(task.period_parameter):
        return ""
    is_ours = isinstance(source, JobCompletionSensor | ClaimCompletionsOperator)  # any other task may push a period
    if source is None or (is_ours and given_arguments(source).get("period") is None):
        return "period_parameter needs a sensor or a claim with `period` upstream. Add one, or drop period_parameter."
    return ""


def _sensor(name: Name, task: JobCompletionSensor, render: Render) -> BarrierTask:
    given = task.given_arguments()
    caveats = []
    # These vary from one DAG run to the next, and the jobs can be checked without them.
    jobs = given["jobs"] if isinstance(given["jobs"], list | tuple) else []
    shared, own = (
        given["match_parameters"],
        [j.get("match_parameters") if isinstance(j, Mapping) else None for j in jobs],
    )
    if is_templated := has_template([shared, *own]):
        caveats.append("match_parameters has a template and is left out, so runs with any value there count.")
        given["match_parameters"] = None
        if jobs:
            given["jobs"], own = _without_templates(jobs, own)
    schedule = _schedule(task)
    if task.since is not None and schedule is None:
        caveats.append("since is left out: only a duration on a cron schedule gives windows outside a DAG run.")
    if task.for_date is not None:
        caveats.append("for_date is left out, so it is as if each period had had a DAG run.")
    on_alert = given.pop("on_alert")  # its templates are for the notifier
    arguments = parse(BarrierArguments, render(given) | {"on_alert": on_alert})
    templated = [[*_keys(shared), *_keys(each)] for each in own or [None] * len(arguments.jobs)]
    return BarrierTask(name, arguments, schedule, caveats, templated if is_templated else (), task.since is not None)


def _without_templates(jobs: Sequence[Any], parameters: Sequence[Any]) -> tuple[list[Any], list[Any]]:
    """Two entries for one job may differ only in those. Then one of them will do."""
    kept: tuple[list[Any], list[Any]] = [], []
    for job, own in zip(jobs, parameters, strict=True):
        plain = {name: value for name, value in own.items() if not has_template(value)} if _keys(own) else None
        if (entry := {**job, "match_parameters": plain} if isinstance(job, Mapping) else job) not in kept[0]:
            kept[0].append(entry)
            kept[1].append(own)
    return kept


def _keys(parameters: object) -> list[str]:
    return [str(name).strip() for name in parameters] if isinstance(parameters, Mapping) else []


def _schedule(task: JobCompletionSensor) -> Schedule | None:
    cron = cron_of(task.dag)
    times = {"since": task.since, "until": task.until}
    are_durations = all(isinstance(read_duration(each), timedelta | int | float | None) for each in times.values())
    if not cron or task.since is None or not are_durations:
        return None
    return Schedule(cron, parse(WindowArguments, times), timedelta(seconds=task.timeout), task.tells_runs_apart)


def _launch(name: Name, task: LaunchJobOperator, render: Render) -> LaunchTask:
    named = render({"job_id": task.job_id, "job_name": task.job_name})
    if not any(named.values()):  # then `json` names the job, once it is rendered
        named = {key: value for key, value in fields_in(render(task.json)).items() if key in named}
    job = parse(JobArguments, named).job
    upstream = [f"{task.dag_id}.{task_id}" for task_id in task.get_flat_relative_ids(upstream=True)]
    conn_id, dates = render(task.databricks_conn_id).strip(), _date_terms(task)
    own = _own_parameters(task, render) if dates and not dates.period_parameter else ()
    return LaunchTask(name, conn_id, job, upstream, [*size_doubts(task)], dates, own)


def _date_terms(task: LaunchJobOperator) -> DateTerms | None:
    if task.period_parameter:
        return DateTerms(task.period_parameter.strip())
    try:
        source = source_of(task)
    except ArgumentError:  # the task fails on that before it looks at any date
        return None
    if task.needs_no_date or source is None:
        return None
    if given_arguments(source).get("period") is None:
        return group_terms(source)
    return DateTerms(None, date_names(source))


def _own_parameters(task: LaunchJobOperator, render: Render) -> list[str] | None:
    """Only their names matter, so a dict's values may hold any template."""
    try:
        given: object = task.job_parameters
        if given is None:
            fields = task.json if isinstance(task.json, Mapping) else fields_in(render(task.json))
            given = fields.get("job_parameters")
        names = _keys(given if isinstance(given, Mapping) else fields_in(render(given)))
    except TemplateError:
        return None
    # A DAG that is run for one date takes it from its conf, under the name of a param.
    is_run_for_a_date = given_arguments(source_of(task)).get("for_date") is not None
    return [*names, *task.params] if is_run_for_a_date and task.forward_dag_params is not False else names

"""DAG files, found and parsed as Airflow does it, outside any DAG run. What this imports is in every Airflow."""

import json
import logging
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from airflow import settings
from airflow.models import DagBag, DagModel, Variable
from airflow.utils.session import create_session
from jinja2 import TemplateError
from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError

from airflow_provider_xws.airflow_io.schedules import scheduling_assets
from airflow_provider_xws.airflow_io.sources import argument_of
from airflow_provider_xws.airflow_io.state_assets import BARRIER_URI
from airflow_provider_xws.airflow_io.tasks import has_template
from airflow_provider_xws.core.model.errors import AccessError, ArgumentError
from airflow_provider_xws.core.text import nearest, one_line


class AssetUse(NamedTuple):
    """A DAG's mention of an asset."""

    name: str
    dag_id: str
    file: str
    role: Literal["schedule", "claim", "other"]
    barrier: str | None  # its watcher's arguments. None for a plain asset, or a reference by name
    is_plain: bool  # it has a URI, and no barrier's
    names_dag: bool = False  # its watcher has the claim's DAG among its arguments


class _QuietBag(DagBag):
    log: Any = logging.getLogger(__name__)  # Airflow's own cannot be silenced, and would print a traceback


def file_of(dag_id: str) -> Path:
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


def dags_in(path: Path) -> list[Any]:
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


def asset_uses(dag: Any, file: str, claimed: list[Any]) -> Iterator[AssetUse]:
    """`claimed` are the assets of its claims."""
    ends = (argument_of(task, end) for task in dag.tasks for end in ("inlets", "outlets"))
    roles: dict[Literal["schedule", "claim", "other"], list[Any]] = {
        "schedule": [asset for asset, _ in scheduling_assets(dag)],
        "claim": claimed,
        "other": [asset for assets in ends if isinstance(assets, list) for asset in assets],
    }
    for role, assets in roles.items():
        for asset in assets:
            uri = getattr(asset, "uri", None)
            if name := getattr(asset, "name", None):
                triggers = (watcher.trigger for watcher in getattr(asset, "watchers", ()))
                own = next((each for each in triggers if hasattr(each, "barrier")), None)
                is_plain = isinstance(uri, str) and not uri.startswith(BARRIER_URI)
                barrier, names_dag = (own.barrier, bool(own.claimed_in)) if own else (None, False)
                yield AssetUse(name, dag.dag_id, file, role, barrier, is_plain, names_dag)


def rendered(task: Any, value: Any, *, is_offline: bool) -> Any:
    """With what templates can see outside a DAG run: Variables, and the defaults of params."""
    if isinstance(value, Mapping):
        return {key: rendered(task, item, is_offline=is_offline) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [rendered(task, item, is_offline=is_offline) for item in value]
    if not isinstance(value, str):
        if has_template(value):
            raise TemplateError("it is another task's result")
        if callable(value):
            raise TemplateError("it is a function")
        return value
    variables = {kind: _Variables(as_json=kind == "json", is_offline=is_offline) for kind in ("value", "json")}
    return task.dag.get_template_env().from_string(value).render({"params": task.params.dump(), "var": variables})


class _Variables:
    def __init__(self, *, as_json: bool, is_offline: bool) -> None:
        self._as_json, self._is_offline = as_json, is_offline

    def __getitem__(self, key: str) -> Any:
        if (value := self.get(key)) is None:
            raise TemplateError(f"there is no Variable {key!r}")
        return value

    def get(self, key: str, default: Any = None) -> Any:
        try:
            value = self._from_environment(key) if self._is_offline else Variable.get(key, None, self._as_json)
        except json.JSONDecodeError:
            raise ArgumentError(f"The Variable {key!r} is not JSON. Correct it, or read it with var.value.") from None
        return default if value is None else value

    def _from_environment(self, key: str) -> Any:
        """Airflow may have the Variable, so a template's default cannot stand in for it."""
        name = f"AIRFLOW_VAR_{key.upper()}"
        if name not in os.environ:
            raise TemplateError(f"with --offline, it needs {name} in the environment")
        return json.loads(os.environ[name]) if self._as_json else os.environ[name]

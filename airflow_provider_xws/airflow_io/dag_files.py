"""DAG files, found and parsed as Airflow does it, outside any DAG run. What this imports is in every Airflow."""

import logging
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from airflow import settings
from airflow.models import DagBag, DagModel, Variable
from airflow.utils.session import create_session
from jinja2 import TemplateError
from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError

from airflow_provider_xws.airflow_io.tasks import has_template
from airflow_provider_xws.core.model.errors import AccessError, ArgumentError
from airflow_provider_xws.core.text import nearest, one_line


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


def rendered(task: Any, value: Any) -> Any:
    """With what templates can see outside a DAG run: Variables, and the defaults of params."""
    if isinstance(value, Mapping):
        return {key: rendered(task, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [rendered(task, item) for item in value]
    if not isinstance(value, str):
        if has_template(value):
            raise TemplateError("it is another task's result")
        if callable(value):
            raise TemplateError("it is a function")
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

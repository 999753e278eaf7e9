"""What the sensor and the operators share: templates, defaults, XCom keys and how errors end a task."""

import os
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from airflow_provider_xws.airflow_io.compat import AIRFLOW, AirflowFailException, conf
from airflow_provider_xws.core.arguments.barrier import BarrierArguments
from airflow_provider_xws.core.arguments.callback import MOVE_IT, stored_callback
from airflow_provider_xws.core.model.errors import ArgumentError, StoreDownError, XwsError

COMPLETIONS_XCOM, FIRING_ID_XCOM = "upstream_completions", "firing_id"
FOLLOWED_XCOM = "xws_firing"  # for the launches, which store their outcomes under it
JOB_ID_XCOM, RUN_ID_XCOM, RUN_PAGE_XCOM = "job_id", "run_id", "run_page_url"
# A trigger keeps its deadline, and can say what was missing. Airflow's own is for when no triggerer runs.
DEFERRAL_SLACK = timedelta(seconds=60)


class FiringSource:
    """Marks the tasks that a launch takes its completions from."""

    def known_arguments(self) -> BarrierArguments | None:
        """Its barrier's arguments. None if they have to be rendered first."""
        raise NotImplementedError


class FiringLaunch:
    """Marks the tasks that start a job for a firing."""


class KeepsPlainText:
    """Under `render_template_as_native_obj`, Airflow would turn the plain text "1.10" into the number 1.1."""

    def render_template(self: Any, content: Any, context: Any, jinja_env: Any = None, seen_oids: Any = None) -> Any:
        if isinstance(content, str):
            jinja = jinja_env = jinja_env or self.get_template_env()
            openings = jinja.variable_start_string, jinja.block_start_string, jinja.comment_start_string
            if not any(opening in content for opening in openings):
                return content
        return super().render_template(content, context, jinja_env, seen_oids)  # type: ignore[misc]


def is_template(value: object) -> bool:
    """Whether Airflow replaces the value before the task starts: Jinja, an XCom, a param or a mapped argument."""
    return hasattr(value, "iter_references") or (isinstance(value, str) and ("{{" in value or "{%" in value))


def has_template(value: object) -> bool:
    if isinstance(value, Mapping):
        return any(map(has_template, value.values()))
    return any(map(has_template, value)) if isinstance(value, list | tuple) else is_template(value)


def without_defaults(given: Mapping[str, Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Those of an operator's arguments that do not come from `default_args`. `kwargs` has its other arguments."""
    holders = kwargs.get("dag"), kwargs.get("task_group")
    defaults = [kwargs.get("default_args") or {}, *(getattr(holder, "default_args", None) or {} for holder in holders)]
    return {name: value for name, value in given.items() if not any(each.get(name) == value for each in defaults)}


def importable_callback(on_alert: object) -> dict[str, Any] | None:
    """`on_alert` as it is stored. From Airflow 3 on, a triggerer does not have the DAGs folder on its path."""
    if on_alert is None:
        return None
    try:
        stored = stored_callback(on_alert)
    except ValueError as error:
        raise ArgumentError(f"on_alert: {error}") from None
    package = stored["path"].partition(".")[0]
    try:
        spec = find_spec(package)
    except ValueError:  # the module was made by hand
        spec = None
    places = (spec.submodule_search_locations or filter(None, [spec.origin])) if spec else ()
    folder = Path(conf.get("core", "dags_folder") or "").resolve()
    on_path = (Path(entry).resolve() for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry)
    if AIRFLOW >= (3, 0) and {Path(place).resolve().parent for place in places} == {folder} and folder not in on_path:
        raise ArgumentError(f"on_alert: the triggerer cannot import {package!r} from the DAGs folder; {MOVE_IT}")
    return stored


def as_only_writer(kwargs: dict[str, Any]) -> dict[str, Any]:
    """Operator arguments under which Airflow runs one instance of the task at a time.

    Up to Airflow 3.2.1 a deferred one does not count. That is enough: its trigger only reads, and it queues to resume.
    """
    if kwargs.get("max_active_tis_per_dag") not in (None, 1):
        raise ArgumentError("max_active_tis_per_dag must be 1, or two DAG runs could take one firing; drop it")
    return kwargs | {"max_active_tis_per_dag": 1}


@contextmanager
def failing_at_once() -> Iterator[None]:
    """Spares the retries of an error that they would only repeat."""
    try:
        yield
    except StoreDownError:
        raise
    except XwsError as error:
        raise AirflowFailException(str(error)) from error


def file_of(dag: Any) -> str:
    """Within its bundle, whose own path may change with each deployment."""
    return str(dag.relative_fileloc or Path(dag.fileloc).name)


def loading_module() -> str:
    """The name of the module whose top level is running. Empty for a DAG file, whose name varies with its path."""
    frames = (frame for frame, _ in traceback.walk_stack(None) if frame.f_code.co_name == "<module>")
    name = next((str(frame.f_globals.get("__name__", "")) for frame in frames), "")
    return "" if name.startswith("unusual_prefix_") else name

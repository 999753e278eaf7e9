"""What it takes to stand in for the official `DatabricksRunNowOperator`, in a DAG whose `default_args` serve both."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from airflow_provider_xws.airflow_io.compat import BaseOperator, Context
from airflow_provider_xws.airflow_io.tasks import KeepsPlainText, is_template
from airflow_provider_xws.core.arguments.values import parse_early, plain_json
from airflow_provider_xws.core.launch.request import (
    DEFAULT_PARAMETER_NAME,
    NAMED_TASK_PARAMETERS,
    OWN_TOKEN,
    TASK_PARAMETERS,
    LaunchArguments,
    fields_in,
)
from airflow_provider_xws.core.model.errors import ArgumentError

JSON_FILE = ".json-tpl"
_ONE_EXPRESSION = re.compile(r"\s*\{\{((?!\{\{).)*\}\}\s*", re.DOTALL)
_RETRIES = "the operator keeps trying while Databricks does not answer. Drop it, and bound that with execution_timeout"
_INSTEAD = {
    "idempotency_token": f"{OWN_TOKEN}. Drop it",
    "databricks_retry_limit": _RETRIES,
    "databricks_retry_delay": f"{_RETRIES}; poke_interval is the time between its tries",
    "databricks_retry_args": _RETRIES,
    "openlineage_inject_parent_job_info": (
        "put the lineage macros of the OpenLineage provider in job_parameters, as in "
        "{'parent_run': '{{ macros.OpenLineageProviderPlugin.lineage_parent_id(task_instance) }}'}"
    ),
    "databricks_repair_reason_new_settings": (
        "the operator never changes a job. Give repair_run=True alone, and change the job in an on_retry_callback"
    ),
    "cancel_previous_runs": (
        "the operator cancels no run but its own, and queues behind the others. Drop it, or first call "
        "DatabricksHook.cancel_all_runs in a task of your own"
    ),
    "durable": "a retry always attaches to a run that goes on. Drop it, and give cancel_on_kill=True to end that run",
}


class OfficialArguments(KeepsPlainText, BaseOperator):
    """Takes the official arguments that we have no use for, to say what to write in their place.

    They are in a signature, since `default_args` and `.partial()` go by that.
    """

    template_ext: Sequence[str] = (JSON_FILE,)

    def __init__(
        self,
        *,
        idempotency_token: str | None = None,
        databricks_retry_limit: int | None = None,
        databricks_retry_delay: float | None = None,
        databricks_retry_args: Mapping[Any, Any] | None = None,
        openlineage_inject_parent_job_info: bool = False,
        databricks_repair_reason_new_settings: Mapping[str, Any] | None = None,
        cancel_previous_runs: bool = False,
        durable: bool | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        asked = {
            "idempotency_token": idempotency_token,
            "databricks_retry_limit": databricks_retry_limit,
            "databricks_retry_delay": databricks_retry_delay,
            "databricks_retry_args": databricks_retry_args or None,
            "openlineage_inject_parent_job_info": openlineage_inject_parent_job_info or None,
            "databricks_repair_reason_new_settings": databricks_repair_reason_new_settings or None,
            "cancel_previous_runs": cancel_previous_runs or None,
            "durable": None if durable else durable,
        }
        inherited = inherited_names(asked, kwargs)
        if refused := [name for name, value in asked.items() if value is not None and name not in inherited]:
            raise ArgumentError("\n".join(f"{name} is not supported: {_INSTEAD[name]}." for name in refused))
        for name in sorted(inherited):
            self.log.warning("Task %r leaves out %s of default_args: %s.", self.task_id, name, _INSTEAD[name])

    def render_template(self, content: Any, context: Context, jinja_env: Any = None, seen_oids: Any = None) -> Any:
        """Only `json` can name a file. In a parameter, such a name is plain text."""
        if content is getattr(self, "json", None) and _names_a_file(content):
            return BaseOperator.render_template(self, content, context, jinja_env, seen_oids)
        is_whole = any(content is getattr(self, name, None) for name in ("json", "job_parameters", *TASK_PARAMETERS))
        if is_whole and isinstance(content, str) and _ONE_EXPRESSION.fullmatch(content):
            jinja_env = (jinja_env or self.get_template_env()).overlay(finalize=_as_json)
        return super().render_template(content, context, jinja_env, seen_oids)


def _as_json(value: object) -> object:
    """Jinja would print a dict as Python does, and a date in it could not be read back."""
    return json.dumps(plain_json(value), ensure_ascii=False) if isinstance(value, dict | list | tuple) else value


def is_rendered_later(value: object) -> bool:
    return is_template(value) or callable(value) or _names_a_file(value)


def _names_a_file(value: object) -> bool:
    return isinstance(value, str) and value.endswith(JSON_FILE)


def inherited_names(given: Mapping[str, object], kwargs: Mapping[str, Any]) -> set[str]:
    """The arguments that came from `default_args`, which Airflow passes on among the others."""
    defaults = kwargs.get("default_args") or {}
    return {name for name, value in given.items() if value is not None and value is defaults.get(name)}


def outranked_defaults(given: Mapping[str, Any], inherited: set[str]) -> Iterator[tuple[str, str]]:
    """The inherited arguments to leave out, each with its reason. They were meant for the DAG's other tasks."""
    fields = fields_in(given["json"])
    has_job_parameters = _sends_job_parameters(fields | {k: v for k, v in given.items() if v is not None}, inherited)
    for name in sorted(inherited & {*TASK_PARAMETERS, "performance_target", "polling_period_seconds"}):
        if fault := _fault_in(name, given[name]):
            yield name, fault
        elif name in fields:
            yield name, "its json has that field"
        elif name in TASK_PARAMETERS and has_job_parameters:
            yield name, "Databricks cannot mix it with job parameters. To send it, give parameter_name=None"
        elif name == "polling_period_seconds" and given["poke_interval"] != 30:
            yield name, "it has a poke_interval"
    has_both = given["polling_period_seconds"] is not None and given["poke_interval"] != 30
    if has_both and inherited.isdisjoint({"polling_period_seconds", "poke_interval"}):
        raise ArgumentError("polling_period_seconds is another name for poke_interval; drop one")


def _fault_in(name: str, value: object) -> str:
    try:
        parse_early(LaunchArguments, {"databricks_conn_id": "any", "job_id": 1, name: value}, is_rendered_later)
    except ArgumentError as error:
        return str(error)
    return ""


def _sends_job_parameters(given: Mapping[str, Any], inherited: set[str]) -> bool:
    has_own_named = any(given.get(name) is not None for name in NAMED_TASK_PARAMETERS if name not in inherited)
    if given.get("job_parameters") or (given.get("period_parameter") and not has_own_named):
        return True
    if given.get("parameter_name") == DEFAULT_PARAMETER_NAME:  # the list gives way to a task's own task parameters
        return not any(given.get(name) for name in TASK_PARAMETERS if name not in inherited)
    return "parameter_name" in given

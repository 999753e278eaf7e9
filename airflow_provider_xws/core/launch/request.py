"""The run-now request for a firing, from the launch operator's arguments."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BeforeValidator, Field, model_validator

from airflow_provider_xws.core.arguments.barrier import JobArguments
from airflow_provider_xws.core.arguments.values import (
    Arguments,
    Name,
    Parameter,
    Parameters,
    PositiveSeconds,
    choice,
    from_text,
    parse,
    plain_json,
)
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.errors import ArgumentError
from airflow_provider_xws.core.model.firing import Completion

MAX_PARAMETER_CHARACTERS = 10_000

# With ids as long as those that Databricks gives out.
_TYPICAL = Completion(end_ms=0, run_id=10**14, job_id=10**14, workspace_id=str(10**15), code="SUCCESS")
OWN_TOKEN = "the operator makes its own, which is what prevents a second run"
# Those that are arguments too. Databricks takes none of them together with job parameters.
TASK_PARAMETERS = (
    "notebook_params",
    "python_params",
    "python_named_params",
    "jar_params",
    "spark_submit_params",
    "dbt_commands",
)
TASK_PARAMETER_FIELDS = (*TASK_PARAMETERS, "sql_params")
NAMED_TASK_PARAMETERS = ("notebook_params", "python_named_params")
DEFAULT_PARAMETER_NAME = "upstream_completions"
_NO_OWN_LIST = (None, DEFAULT_PARAMETER_NAME)

_ByName = Annotated[Parameters | None, BeforeValidator(from_text)]
_InOrder = Annotated[list[Parameter] | None, BeforeValidator(from_text)]
_Fields = Annotated[dict[str, Annotated[Any, BeforeValidator(plain_json)]] | None, BeforeValidator(from_text)]


def fields_in(given_json: object) -> dict[str, Any]:
    """What the argument `json` holds, as far as that can be told."""
    with suppress(ValueError):
        if isinstance(fields := from_text(given_json), Mapping):
            return dict(fields)
    return {}


def named_parameters(request: Mapping[str, Any]) -> dict[str, str]:
    """Those of a request that its run will list by name."""
    fields = (request.get(field) for field in ("python_named_params", "notebook_params", "job_parameters"))
    return {name: value for named in fields if isinstance(named, dict) for name, value in named.items()}


class Policy(NamedTuple):
    """The operator's arguments of the same names."""

    retry_cancelled: bool = False
    cancel_on_kill: bool = False
    fail_on_success_with_failures: bool = True
    repair_run: bool = False
    retry_failed: bool = True  # no argument: whether the author gave `retries`


class LaunchArguments(JobArguments):
    databricks_conn_id: Name
    job_parameters: _ByName = None
    parameter_name: Name | None = None
    period_parameter: Name | None = None
    forward_dag_params: bool | None = None
    notebook_params: _ByName = None
    python_named_params: _ByName = None
    python_params: _InOrder = None
    jar_params: _InOrder = None
    spark_submit_params: _InOrder = None
    dbt_commands: _InOrder = None
    performance_target: Annotated[str, choice("PERFORMANCE_OPTIMIZED", "STANDARD")] | None = None
    other_fields: _Fields = Field(default=None, alias="json")
    poke_interval: PositiveSeconds = 30
    polling_period_seconds: PositiveSeconds | None = None
    repair_run: bool = False
    retry_cancelled: bool = False
    cancel_on_kill: bool = False
    fail_on_success_with_failures: bool = True

    @model_validator(mode="before")
    @classmethod
    def _lift_from_json(cls, given: Mapping[str, object]) -> Mapping[str, object]:
        """As in the official operator, `json` may hold these arguments, and one that is given by name wins."""
        if not (fields := fields_in(given.get("json"))):
            return given
        lifted = {name: fields.pop(name) for name in ("job_id", "job_name", "job_parameters") if name in fields}
        return lifted | {name: value for name, value in given.items() if value is not None} | {"json": fields}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if "idempotency_token" in self._fields:
            raise ValueError(f"json may not hold idempotency_token: {OWN_TOKEN}; drop it")
        for field in self._task_parameters:
            if self.list_name or self.job_parameters or (self.period_parameter and not self.period_fields):
                given = field if getattr(self, field, None) else f"json's {field}"
                raise ValueError(
                    f"Databricks cannot mix {given} with job parameters; move them to job_parameters, "
                    "or give parameter_name=None and no job_parameters or period_parameter"
                )
        if field := next((each for each in self.period_fields if self.period_parameter in self._fields[each]), ""):
            raise ValueError(f"{self.period_parameter!r} is both period_parameter and in {field}; drop it from one")
        if self.parameter_name in (self.job_parameters or ()):
            raise ValueError(f"{self.parameter_name!r} is both parameter_name and in job_parameters; drop one")
        if self.period_parameter and self.period_parameter in (self.parameter_name, *(self.job_parameters or ())):
            other = "parameter_name" if self.period_parameter == self.parameter_name else "in job_parameters"
            raise ValueError(f"{self.period_parameter!r} is both period_parameter and {other}; rename or drop one")
        return self

    @property
    def _fields(self) -> dict[str, Any]:
        named = {name: getattr(self, name) for name in (*TASK_PARAMETERS, "performance_target")}
        in_json = {
            name: _with_text_values(value) if name in TASK_PARAMETER_FIELDS else value
            for name, value in (self.other_fields or {}).items()
            if value or name not in TASK_PARAMETER_FIELDS
        }
        # An empty dict says where the period is to go, unless the task has job parameters to send.
        takes_period = self.period_parameter and not self.job_parameters and self.parameter_name in _NO_OWN_LIST
        empty = {name: named[name] for name in NAMED_TASK_PARAMETERS if takes_period and named[name] == {}}
        return empty | in_json | {name: value for name, value in named.items() if value}

    @property
    def period_fields(self) -> list[str]:
        """The task parameters that the period goes into. With none, it is a job parameter."""
        fields = NAMED_TASK_PARAMETERS if self.period_parameter else ()
        return [field for field in fields if isinstance(self._fields.get(field), dict)]

    @property
    def _task_parameters(self) -> list[str]:
        return [field for field in TASK_PARAMETER_FIELDS if field in self._fields]

    @property
    def list_name(self) -> str | None:
        """The list gives way to task parameters, unless the author has named a parameter for it."""
        gives_way = self._task_parameters and self.parameter_name == DEFAULT_PARAMETER_NAME
        return None if gives_way else self.parameter_name

    @property
    def poke_seconds(self) -> float:
        return self.polling_period_seconds or self.poke_interval

    def policy(self, *, retry_failed: bool) -> Policy:
        return Policy(
            self.retry_cancelled, self.cancel_on_kill, self.fail_on_success_with_failures, self.repair_run, retry_failed
        )

    def request(
        self,
        completions: Sequence[Mapping[str, Any]],
        period: str | None = None,
        forwarded: Mapping[str, object] | None = None,
    ) -> dict[str, Any]:
        """All of the request but the job's id and the token."""
        completions = _last_slots(completions)
        parameters = dict(self.job_parameters or {})
        dated = {self.period_parameter: period} if self.period_parameter and period else {}
        fields = self._fields | {field: self._fields[field] | dated for field in self.period_fields}
        if not self.period_fields:
            parameters |= dated
        if self.list_name:
            parameters[self.list_name] = _compact(completions)
        if forwarded and not self._task_parameters:
            beneath = {name: value for name, value in forwarded.items() if name not in parameters}
            parameters = parse(_Forwarded, {"params": beneath}).params | parameters
        # Whether Databricks counts the JSON's own quotes is not documented, so they count.
        if (size := len(_compact(parameters))) > MAX_PARAMETER_CHARACTERS:
            also = " The DAG's params and the run's conf count too." if forwarded else ""
            raise ArgumentError(
                f"The job parameters take {size:,} characters with {len(completions)} completions, and Databricks "
                f"allows {MAX_PARAMETER_CHARACTERS:,}. Nothing was launched. Give parameter_name=None to send no "
                f"list, or shorten it in a task that completions_from names; then clear this task.{also}"
            )
        given = {"job_parameters": parameters} if parameters else {}
        return {"queue": {"enabled": True}, **fields, **given}

    def doubts(self, *, has_completions: bool, has_dag_params: bool) -> Iterator[str]:
        """What the request leaves out, although the arguments ask for it."""
        for field in self._task_parameters[:1]:
            cause = f"Databricks cannot mix {field} with job parameters, so"
            if has_completions and self.parameter_name:
                yield f"{cause} the completions are not sent. Use job_parameters, or give parameter_name=None."
            if has_dag_params and self.forward_dag_params:
                yield f"{cause} the DAG's params are not sent. Use job_parameters, or drop forward_dag_params."


class _Forwarded(Arguments):
    params: Parameters


def size_doubt(barrier: Barrier, parameter_name: str) -> str | None:
    """Says so if the barrier's completions will probably not fit in that job parameter."""
    typical = [
        _TYPICAL._replace(task_key=target.task_key, entry=target.entry).native()
        for target in barrier.targets
        if barrier.joins
    ]
    if (size := len(_compact({parameter_name: _compact(typical)}))) <= MAX_PARAMETER_CHARACTERS:
        return None
    return (
        f"The completions of {len(typical)} jobs take about {size:,} characters as a job parameter, and Databricks "
        f"allows {MAX_PARAMETER_CHARACTERS:,}, so the launch will probably fail. "
        "Give parameter_name=None to send no list, or shorten it in a task that completions_from names."
    )


def _last_slots(completions: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Of the entries that have a period, only each job's last: a month of runs would not fit in a parameter."""

    def job(entry: Mapping[str, Any]) -> tuple[str, ...]:
        return tuple(str(entry.get(name)) for name in ("workspace_id", "job_id", "task_key", "entry"))

    last = {job(entry): entry["period"] for entry in completions if "period" in entry}
    return [entry for entry in completions if "period" not in entry or last[job(entry)] == entry["period"]]


def _with_text_values(parameters: object) -> object:
    """Task parameters that stand in `json` are sent like those that are arguments."""

    def text(value: object) -> object:
        return value if isinstance(value, str | None) else json.dumps(value)

    if isinstance(parameters, dict):
        return {name: text(value) for name, value in parameters.items()}
    return list(map(text, parameters)) if isinstance(parameters, list) else parameters


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)

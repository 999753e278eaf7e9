"""The run-now request for a firing, from the launch operator's arguments."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Self

from pydantic import Field, model_validator

from airflow_provider_xws.core.arguments import JobArguments
from airflow_provider_xws.core.cursor import Completion
from airflow_provider_xws.core.errors import ArgumentError
from airflow_provider_xws.core.spec import Barrier
from airflow_provider_xws.core.values import Name, Parameters, PositiveSeconds

MAX_PARAMETER_CHARACTERS = 10_000

# With ids as long as those that Databricks gives out.
_TYPICAL = Completion(end_ms=0, run_id=10**14, job_id=10**14, workspace_id=str(10**15), code="SUCCESS")
_OWN_FIELDS = {
    "job_id": "give it as the operator's job_id",
    "job_parameters": "give them as the operator's job_parameters",
    "idempotency_token": "the operator makes its own, which is what prevents a second run",
}
_TASK_PARAMETERS = (
    "notebook_params",
    "python_params",
    "python_named_params",
    "jar_params",
    "spark_submit_params",
    "sql_params",
    "dbt_commands",
)


class LaunchArguments(JobArguments):
    databricks_conn_id: Name
    job_parameters: Parameters | None = None
    parameter_name: Name | None = None
    period_parameter: Name | None = None
    poke_interval: PositiveSeconds = 30
    other_fields: dict[str, Any] | None = Field(default=None, alias="json")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for field in self.other_fields or ():
            if field in _OWN_FIELDS:
                raise ValueError(f"json may not hold {field}: {_OWN_FIELDS[field]}")
            if field in _TASK_PARAMETERS and (self.parameter_name or self.period_parameter or self.job_parameters):
                raise ValueError(
                    f"Databricks cannot mix json's {field} with job parameters; move them to job_parameters, "
                    "or give parameter_name=None and no job_parameters"
                )
        if self.parameter_name in (self.job_parameters or ()):
            raise ValueError(f"{self.parameter_name!r} is both parameter_name and in job_parameters; drop one")
        if self.period_parameter and self.period_parameter in (self.parameter_name, *(self.job_parameters or ())):
            other = "parameter_name" if self.period_parameter == self.parameter_name else "in job_parameters"
            raise ValueError(f"{self.period_parameter!r} is both period_parameter and {other}; rename or drop one")
        return self

    def request(self, completions: Sequence[Mapping[str, Any]], period: str | None = None) -> dict[str, Any]:
        """All of the request but the job's id and the token."""
        parameters = dict(self.job_parameters or {})
        completions = _last_slots(completions)
        if self.period_parameter and period:
            parameters[self.period_parameter] = period
        if self.parameter_name:
            parameters[self.parameter_name] = _compact(completions)
        # Whether Databricks counts the JSON's own quotes is not documented, so they count.
        if (size := len(_compact(parameters))) > MAX_PARAMETER_CHARACTERS:
            raise ArgumentError(
                f"The job parameters take {size:,} characters with {len(completions)} completions, and Databricks "
                f"allows {MAX_PARAMETER_CHARACTERS:,}. Nothing was launched. Give parameter_name=None to send no "
                "list, or shorten it in a task that completions_from names; then clear this task."
            )
        given = {"job_parameters": parameters} if parameters else {}
        return {"queue": {"enabled": True}, **(self.other_fields or {}), **given}


def size_doubt(barrier: Barrier, parameter_name: str) -> str | None:
    """Says so if the barrier's completions will probably not fit in that job parameter."""
    typical = [_TYPICAL._replace(task_key=target.task_key).native() for target in barrier.targets if barrier.joins]
    if (size := len(_compact({parameter_name: _compact(typical)}))) <= MAX_PARAMETER_CHARACTERS:
        return None
    return (
        f"The completions of {len(typical)} jobs take about {size:,} characters as a job parameter, and Databricks "
        f"allows {MAX_PARAMETER_CHARACTERS:,}, so the launch would fail. Give parameter_name=None to send no list, "
        "or shorten it in a task that completions_from names."
    )


def _last_slots(completions: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Of the entries that have a period, only each job's last: a month of runs would not fit in a parameter."""

    def job(entry: Mapping[str, Any]) -> tuple[str, ...]:
        return tuple(str(entry.get(name)) for name in ("workspace_id", "job_id", "task_key"))

    last = {job(entry): index for index, entry in enumerate(completions) if "period" in entry}
    return [entry for index, entry in enumerate(completions) if "period" not in entry or last[job(entry)] == index]


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)

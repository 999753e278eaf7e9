"""What only a launch needs: what a job takes, which of a run's tasks failed, and what a repair has to repeat."""

from typing import Any, NamedTuple

from airflow_provider_xws.core.launch.draft import JobSettings
from airflow_provider_xws.core.launch.request import TASK_PARAMETER_FIELDS
from airflow_provider_xws.core.model.codes import SUCCESS_CODES
from airflow_provider_xws.jobs_api.payloads import Payload, outcome_of

# The fields of run-now that a repair takes too, beside the job parameters.
_REPEATED = (*TASK_PARAMETER_FIELDS, "pipeline_params", "performance_target", "duration_target")


class FailedTask(NamedTuple):
    key: str
    run_id: int | None
    code: str
    message: str


def job_settings(settings: Payload) -> JobSettings:
    return JobSettings(
        parameters={str(entry["name"]): str(entry.get("default") or "") for entry in settings["parameters"]},
        keyword_wheels=tuple(str(task["task_key"]) for task in settings["tasks"] if _is_keyword_wheel(task)),
        schedule=str((settings.get("schedule") or {}).get("quartz_cron_expression") or ""),
    )


def _is_keyword_wheel(task: Payload) -> bool:
    task = (task.get("for_each_task") or {}).get("task") or task
    return (task.get("python_wheel_task") or {}).get("named_parameters") is not None


def task_parameters(run: Payload) -> dict[str, Any]:
    """Those that run-now gave the run."""
    given = run.get("overriding_parameters") or {}
    return {name: given[name] for name in TASK_PARAMETER_FIELDS if given.get(name)}


def failed_tasks(run: Payload) -> list[FailedTask]:
    """The tasks whose latest attempt ran and did not succeed, the first to end first."""
    attempts = sorted(run["tasks"], key=lambda task: (task.get("attempt_number") or 0, task.get("start_time") or 0))
    latest = {task["task_key"]: task for task in attempts}
    failed = []
    for task in sorted(latest.values(), key=lambda task: task.get("end_time") or 0):
        _, code, _, message = outcome_of(task)
        if code and code not in (*SUCCESS_CODES, "SKIPPED", "DISABLED"):
            failed.append(FailedTask(str(task["task_key"]), task.get("run_id"), code, message))
    return failed


def repair_request(run: Payload, end_ms: int, run_now: Payload) -> dict[str, Any]:
    """Asks to run again what had failed by that end, and what depends on it.

    The run's own parameters beat those of `run_now`, whose templates may have rendered differently in this try.
    """
    request = {"run_id": run["run_id"], "rerun_all_failed_tasks": True, "rerun_dependent_tasks": True}
    given = {p["name"]: p["value"] for p in run.get("job_parameters") or () if p.get("value") is not None}
    if parameters := {**run_now.get("job_parameters", {}), **given}:
        request["job_parameters"] = parameters
    for fields in (run_now, run.get("overriding_parameters") or {}):
        request |= {name: fields[name] for name in _REPEATED if fields.get(name)}
    # A later repair is not named, so that Databricks refuses this one if the run has had it already.
    repairs = [entry for entry in run["repair_history"] if entry.get("id") and entry.get("type") != "ORIGINAL"]
    if earlier := [entry for entry in repairs if (entry.get("start_time") or 0) <= end_ms]:
        request["latest_repair_id"] = earlier[-1]["id"]
    return request

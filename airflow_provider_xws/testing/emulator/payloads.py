"""Jobs and runs in the shapes of the API."""

from .jobs import Job
from .messages import Json, page_token
from .quirks import Quirks
from .runs import LEFT_OUT_CODES, SUCCESS_CODES, TASK_PARAMETER_FIELDS, Attempt, Run, Status

ARRAY_PAGE = 100

# Termination code: legacy life cycle and result. Any other code is an ordinary failure.
LEGACY_ENDS = {
    "SUCCESS": ("TERMINATED", "SUCCESS"),
    "SUCCESS_WITH_FAILURES": ("TERMINATED", "SUCCESS_WITH_FAILURES"),
    "USER_CANCELED": ("TERMINATED", "CANCELED"),
    "CANCELED": ("TERMINATED", "TIMEDOUT"),
    "MAX_CONCURRENT_RUNS_EXCEEDED": ("SKIPPED", "MAXIMUM_CONCURRENT_RUNS_REACHED"),
    "SKIPPED": ("SKIPPED", None),
    "DISABLED": ("SKIPPED", "DISABLED"),
    "INTERNAL_ERROR": ("INTERNAL_ERROR", None),
}
TERMINATION_TYPES = {
    **dict.fromkeys((*SUCCESS_CODES, *LEFT_OUT_CODES, "USER_CANCELED"), "SUCCESS"),
    "INTERNAL_ERROR": "INTERNAL_ERROR",
    "CLOUD_FAILURE": "CLOUD_FAILURE",
}
# A task whose settings have none of these runs on serverless compute.
NOT_SERVERLESS = {"existing_cluster_id", "job_cluster_key", "new_cluster", "sql_task", "alert_task"}


def sparse(quirks: Quirks, fields: Json) -> Json:
    return fields if quirks.explicit_nulls else {key: value for key, value in fields.items() if value is not None}


def run_payload(run: Run, *, tasks: bool, repairs: bool = False) -> Json:
    job, workspace = run.job, run.job.workspace
    quirks = workspace.quirks
    attempts = run.shown_attempts()
    status = attempts[-1].status
    start_ms = run.key[0]
    end_ms = _end_time(quirks, attempts[-1], status)
    defaults = run.defaults if quirks.defaults_listed_resolved else job.parameters
    parameters = [
        sparse(
            quirks,
            {"name": name, "default": defaults.get(name), "value": run.given_parameters.get(name)},
        )
        for name in defaults | run.given_parameters
    ]
    payload = {
        "job_id": job.job_id,
        "run_id": run.run_id,
        "number_in_job": run.run_id,
        "original_attempt_run_id": run.run_id,
        "run_name": None if quirks.runs_have_no_name else job.name,
        "run_type": "JOB_RUN",
        "run_page_url": _page_url(job, run.run_id),
        "creator_user_name": job.run_as,
        "trigger": run.trigger,
        "start_time": start_ms,
        "end_time": end_ms,
        "run_duration": max(0, end_ms - start_ms) if end_ms else None,
        **_states(quirks, status, attempts[-1]),
        "job_parameters": parameters or None,
        "overriding_parameters": _task_parameters(run.task_parameters or next(iter(run.requests), {})),
        "tasks": _tasks(run, attempts) if tasks else None,
        "repair_history": [_repair(quirks, run, attempt) for attempt in attempts] if repairs else None,
    }
    return sparse(quirks, payload)


def _task_parameters(request: Json) -> Json | None:
    return {name: request[name] for name in TASK_PARAMETER_FIELDS if request.get(name)} or None


def output_payload(run: Run, task: Attempt) -> Json:
    metadata = {"job_id": run.job.job_id, "job_run_id": run.run_id, **_task(run.job, task, task.status)}
    return sparse(run.job.workspace.quirks, {"metadata": metadata, "error": task.error or None})


def job_payload(job: Job, *, tasks: bool) -> Json:
    quirks = job.workspace.quirks
    pause = {"pause_status": "PAUSED" if job.paused else "UNPAUSED"}
    schedule = {"quartz_cron_expression": job.schedule, "timezone_id": "UTC", **pause}
    settings = {
        "name": job.name,
        "format": "MULTI_TASK",
        "max_concurrent_runs": job.max_concurrent_runs,
        "schedule": schedule if job.schedule else None,
        "trigger": job.trigger | pause if job.trigger else None,
        "continuous": pause | {"task_retry_mode": job.task_retry_mode} if job.continuous else None,
        "parameters": [{"name": name, "default": value} for name, value in job.parameters.items()] or None,
        "tasks": list(job.tasks.values()) if tasks else None,
    }
    return {
        "job_id": job.job_id,
        "created_time": job.created_ms,
        "creator_user_name": job.workspace.admin.name,
        "settings": sparse(quirks, settings),
    }


def cut_arrays(holder: Json, offset: int = 0) -> str | None:
    """Cut each array in ``holder`` down to one page, and return the next page's token, if there is one."""
    arrays = {key: value for key, value in holder.items() if isinstance(value, list)}
    end = offset + ARRAY_PAGE
    for key, array in arrays.items():
        holder[key] = array[offset:end]
        if not holder[key]:
            del holder[key]
    return page_token(end) if any(len(array) > end for array in arrays.values()) else None


def _tasks(run: Run, shown: list[Attempt]) -> list[Json]:
    tasks = run.tasks
    if len(shown) < len(run.attempts):
        tasks = [task for task in tasks if task.number == 0 or task.start_ms < run.attempts[-1].start_ms]
    begun = shown[-1].status.state not in ("QUEUED", "PENDING", "BLOCKED")
    return [_task(run.job, task, task.status if begun or task.status.end_ms else Status("PENDING")) for task in tasks]


def _task(job: Job, task: Attempt, status: Status) -> Json:
    quirks, settings = job.workspace.quirks, job.tasks.get(task.task_key, {})
    payload = {
        "task_key": task.task_key,
        "run_id": task.id,
        "run_page_url": _page_url(job, task.id),
        "attempt_number": task.number,
        "depends_on": settings.get("depends_on"),
        "run_if": settings.get("run_if", "ALL_SUCCESS"),
        "environment_key": settings.get("environment_key"),
        "effective_performance_target": None if settings.keys() & NOT_SERVERLESS else "PERFORMANCE_OPTIMIZED",
        "start_time": task.start_ms,
        "end_time": status.end_ms or 0,
        "setup_duration": 0,
        "execution_duration": status.end_ms - task.start_ms if status.end_ms else 0,
        "cleanup_duration": 0,
        **_states(quirks, status, task),
    }
    return sparse(quirks, payload)


def _page_url(job: Job, run_id: int) -> str:
    return f"{job.workspace.url}/?o={job.workspace.workspace_id}#job/{job.job_id}/run/{run_id}"


def _repair(quirks: Quirks, run: Run, attempt: Attempt) -> Json:
    kind = {"type": "ORIGINAL"} if attempt is run.attempts[0] else {"type": "REPAIR", "id": attempt.id}
    times = {"start_time": attempt.start_ms, "end_time": _end_time(quirks, attempt, attempt.status)}
    return sparse(quirks, kind | times | _states(quirks, attempt.status, attempt))


def _end_time(quirks: Quirks, attempt: Attempt, status: Status) -> int | None:
    return None if attempt.skipped and quirks.skipped_run_has_no_end_time else status.end_ms or 0


def _legacy_end(quirks: Quirks, code: str, attempt: Attempt) -> tuple[str, str | None]:
    if attempt.task_key and code == "SKIPPED":
        return "SKIPPED", "UPSTREAM_FAILED"
    if attempt.skipped:
        return LEGACY_ENDS.get(code, ("SKIPPED", None))
    internal = quirks.failure_is_internal_error and not attempt.task_key
    return LEGACY_ENDS.get(code, ("INTERNAL_ERROR" if internal else "TERMINATED", "FAILED"))


def _states(quirks: Quirks, status: Status, attempt: Attempt) -> Json:
    state, code, message, end_ms = status
    life_cycle, result = "WAITING_FOR_RETRY" if state == "WAITING" else state, None
    details = None
    if code is not None:
        details = {"code": code, "type": TERMINATION_TYPES.get(code, "CLIENT_ERROR"), "message": message}
        final_life_cycle, result = _legacy_end(quirks, code, attempt)
        life_cycle = life_cycle if end_ms is None else final_life_cycle
    legacy = {
        "life_cycle_state": life_cycle,
        "result_state": result,
        "state_message": message,
        "user_cancelled_or_timedout": code in ("USER_CANCELED", "CANCELED"),
    }
    current = {"state": "WAITING" if state == "WAITING_FOR_RETRY" else state, "termination_details": details}
    return {
        "state": sparse(quirks, legacy),
        "status": None if quirks.legacy_state_only else sparse(quirks, current),
    }

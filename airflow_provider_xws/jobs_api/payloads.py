"""From the API's JSON to runs and jobs. Any field may be absent or null, and every enum is open."""

from bisect import bisect_left
from collections.abc import Mapping
from typing import Any

from airflow_provider_xws.core.model.codes import SUCCESS_CODES
from airflow_provider_xws.core.model.references import has_reference, refers_to_time_of_day, resolve_times
from airflow_provider_xws.core.model.runs import Job, Run, TaskAttempt
from airflow_provider_xws.core.text import one_line
from airflow_provider_xws.jobs_api.errors import BUSY_CODES, BUSY_WORDS

Payload = Mapping[str, Any]

_LEGACY_ENDS = {"TERMINATED", "SKIPPED", "INTERNAL_ERROR"}
_LEGACY_CODES = {
    "FAILED": "RUN_EXECUTION_ERROR",
    "CANCELED": "USER_CANCELED",
    "TIMEDOUT": "CANCELED",
    "MAXIMUM_CONCURRENT_RUNS_REACHED": "MAX_CONCURRENT_RUNS_EXCEEDED",
    "EXCLUDED": "SKIPPED",
    "UPSTREAM_FAILED": "SKIPPED",
    "UPSTREAM_CANCELED": "SKIPPED",
}
_NEVER_STARTED = {
    "DISABLED",
    "MAX_CONCURRENT_RUNS_EXCEEDED",
    "MAX_JOB_QUEUE_SIZE_EXCEEDED",
    "SKIPPED",
    "WORKSPACE_RUN_LIMIT_EXCEEDED",
}
# A task with one of these has a cluster, or needs none. Any other may be serverless.
_NOT_SERVERLESS = (
    "existing_cluster_id",
    "job_cluster_key",
    "new_cluster",
    "alert_task",
    "condition_task",
    "dashboard_task",
    "run_job_task",
    "sql_task",
)


def outcome_of(payload: Payload) -> tuple[str, str | None, int, str]:
    """The state, code, end time and message of a run or a task. There is no code until it has ended."""
    status, legacy = payload.get("status") or {}, payload.get("state") or {}
    state = str(status.get("state") or legacy.get("life_cycle_state") or "")
    if state not in _LEGACY_ENDS:
        return state, None, 0, ""
    details = status.get("termination_details") or {}
    result = legacy.get("result_state") or legacy.get("life_cycle_state") or "TERMINATED"
    code = details.get("code") or _LEGACY_CODES.get(result, result)
    # Without its end time a run cannot be ordered, so it is read again, unless it never started.
    end_ms = int(payload.get("end_time") or (_never_started(payload, code) and payload.get("start_time")) or 0)
    if not end_ms:
        return state, None, 0, ""
    code = "UNKNOWN" if code == "TERMINATED" else one_line(code, 60)
    message = "" if code == "SUCCESS" else details.get("message") or legacy.get("state_message") or ""
    return state, code, end_ms, message[:500]


def _never_started(payload: Payload, code: str) -> bool:
    """A run takes the code of its failing task, so the code alone does not show that nothing ran."""
    skipped = code in _NEVER_STARTED or (payload.get("state") or {}).get("life_cycle_state") == "SKIPPED"
    return skipped and not any(part.get("execution_duration") for part in (payload, *(payload.get("tasks") or ())))


def run_from(payload: Payload, *, with_tasks: bool = False) -> Run:
    state, code, end_ms, message = outcome_of(payload)
    start_ms, trigger = int(payload.get("start_time") or 0), str(payload.get("trigger") or "")
    entries = payload.get("job_parameters") or ()
    given = {entry["name"]: str(entry["value"]) for entry in entries if entry.get("value") is not None}
    defaults = {entry["name"]: str(entry["default"]) for entry in entries if entry.get("default") is not None}
    given |= {name: text for name, text in _task_parameters(payload).items() if not (defaults | given).get(name)}
    listed = defaults | given
    parameters = {name: resolve_times(text, start_ms, scheduled=trigger == "PERIODIC") for name, text in listed.items()}
    url = payload.get("run_page_url") or ""
    return Run(
        job_id=int(payload.get("job_id") or 0),  # one-time runs have none
        run_id=int(payload["run_id"]),
        start_ms=start_ms,
        end_ms=end_ms,
        code=code,
        state=state,
        message=message,
        url=url if url.startswith(("https://", "http://")) and url.isprintable() else "",
        parameters=parameters,
        tasks=_latest_attempts(payload, end_ms) if with_tasks else None,
        skipped_as_busy=_found_no_room(code, message) and not _any_task_ran(payload),
        name=str(payload.get("run_name") or ""),
        trigger=trigger,
        given=tuple(name for name, text in given.items() if not has_reference(text)),
        overridden=tuple(name for name, text in given.items() if text != defaults.get(name, "")),
        defaulted=tuple(name for name, text in listed.items() if name not in given and not has_reference(text)),
        resolved=tuple(name for name, text in listed.items() if refers_to_time_of_day(text)),
        skipped=code is not None and _never_started(payload, code),
    )


def _task_parameters(payload: Payload) -> dict[str, str]:
    """Those with names that run-now gave. What a task's own settings have is not listed."""
    overriding = payload.get("overriding_parameters") or {}
    named = (overriding.get("python_named_params") or {}) | (overriding.get("notebook_params") or {})
    return {name: str(value) for name, value in named.items() if value is not None}


def _found_no_room(code: str | None, message: str) -> bool:
    # Servers with only the legacy state say why in the message alone.
    return code in BUSY_CODES or (code == "SKIPPED" and BUSY_WORDS.search(message) is not None)


def _any_task_ran(payload: Payload) -> bool:
    tasks = payload.get("tasks") or ()
    ended_by_itself = any(outcome_of(task)[1] not in (None, *_NEVER_STARTED) for task in tasks)
    return ended_by_itself or any(task.get("execution_duration") or task.get("attempt_number") for task in tasks)


def needs_history(payload: Payload) -> bool:
    """Whether a listed run's tasks cannot be judged without its repairs, which only runs/get shows."""
    tasks = payload.get("tasks") or ()
    repeated = any(task.get("attempt_number") for task in tasks) or len({t["task_key"] for t in tasks}) < len(tasks)
    return repeated and any(a.code not in (None, *SUCCESS_CODES) for a in _latest_attempts(payload, 0).values())


def _latest_attempts(payload: Payload, run_end_ms: int) -> dict[str, TaskAttempt]:
    # When the run ended before each of its repairs.
    earlier_ends = sorted(int(entry.get("end_time") or 0) for entry in (payload.get("repair_history") or ())[:-1])
    attempts: dict[str, TaskAttempt] = {}
    first_numbers: dict[tuple[str, int], int] = {}  # by task and repair
    for task in sorted(
        payload.get("tasks") or (), key=lambda t: (t.get("attempt_number") or 0, t.get("start_time") or 2**63)
    ):
        key, number = task["task_key"], task.get("attempt_number") or 0
        _, code, end_ms, message = outcome_of({"start_time": run_end_ms, **_present(task)})
        if code == "DISABLED" and key in attempts:
            continue  # a repair that leaves the task out does not undo what it did before
        repair = bisect_left(earlier_ends, end_ms)
        retries = number - first_numbers.setdefault((key, repair), number if repair else 0)
        attempts[key] = TaskAttempt(number, retries, end_ms, code, message, [*earlier_ends, run_end_ms][repair])
    return attempts


def _present(payload: Payload) -> Payload:
    return {name: value for name, value in payload.items() if value}


def job_from(payload: Payload) -> Job:
    settings = payload.get("settings") or {}
    starters: list[tuple[str, Payload]] = []
    if schedule := settings.get("schedule"):
        zone = schedule.get("timezone_id") or "UTC"
        starters.append((f"schedule {schedule.get('quartz_cron_expression')!r} ({zone})", schedule))
    if (continuous := settings.get("continuous")) is not None:
        starters.append(("continuous trigger", continuous))
    for trigger in filter(None, [settings.get("trigger"), *(settings.get("triggers") or ())]):
        kind = next((name for name, value in trigger.items() if isinstance(value, dict)), "custom")
        starters.append((f"{kind.replace('_', ' ')} trigger", trigger))
    tasks = settings.get("tasks") or ()
    retries_all = continuous is not None and continuous.get("task_retry_mode") == "ON_FAILURE"
    running = [name for name, starter in starters if starter.get("pause_status") != "PAUSED"]
    return Job(
        job_id=int(payload["job_id"]),
        name=settings.get("name") or "",
        started_by=" and ".join(running or [name for name, _ in starters]),
        paused=bool(starters) and not running,
        has_schedule=bool(schedule and schedule.get("pause_status") != "PAUSED"),
        run_as=payload.get("run_as_user_name") or "",
        max_retries={task["task_key"]: task.get("max_retries") or 0 for task in tasks},
        always_retried=tuple(task["task_key"] for task in tasks if retries_all or _retries_itself(task)),
    )


def _retries_itself(task: Payload) -> bool:
    return not task.get("disable_auto_optimization") and all(task.get(name) is None for name in _NOT_SERVERLESS)

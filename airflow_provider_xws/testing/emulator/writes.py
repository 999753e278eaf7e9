"""The endpoints that start, repair and cancel runs."""

import json
import re

from .call import Call
from .jobs import Job
from .messages import ApiError, Json
from .runs import SUCCESS_CODES, TASK_PARAMETER_FIELDS, Run

MAX_TOKEN_CHARACTERS = 64
MAX_PARAMETER_CHARACTERS = 10_000


def run_now(call: Call) -> Json:
    workspace, quirks = call.workspace, call.workspace.quirks
    job = call.job("CAN_MANAGE_RUN")
    parameters = _job_parameters(call, job)
    token = call.arguments.text("idempotency_token")
    if len(token) > MAX_TOKEN_CHARACTERS:
        raise ApiError(f"idempotency_token has more than {MAX_TOKEN_CHARACTERS} characters.")
    scopes = {"workspace": "", "job": str(job.job_id), "identity": call.caller.name}
    token_key = (scopes[quirks.idempotency_token_scope], token)
    run = _earlier_run(call, token_key)
    if run is None:
        queue = call.arguments.mapping("queue").get("enabled") is True and not quirks.busy_job_skips_despite_queue
        if quirks.busy_job_is_an_error and job.busy and not queue:
            raise ApiError(f"Job {job.job_id} is at its limit of concurrent runs.", code="INVALID_STATE")
        run = job.launch(parameters, queue=queue)
        run.requests.append(call.arguments.values)
        _expand_references(run)
        if token:
            workspace.runs_by_token[token_key] = run
    return {"run_id": run.run_id, "number_in_job": run.run_id}


def repair_run(call: Call) -> Json:
    run = call.run("CAN_MANAGE_RUN")
    parameters = _job_parameters(call, run.job)
    task_keys = call.arguments.values.get("rerun_tasks") or []
    if run.active:
        raise ApiError(f"Run {run.run_id} is still active.", code="INVALID_STATE")
    if call.workspace.quirks.repair_needs_two_tasks and len(run.latest_tasks()) < 2:
        raise ApiError("Repair is supported only for jobs with two or more tasks.")
    repair_ids = [attempt.id for attempt in run.attempts[1:]]
    accepted_ids = repair_ids if call.workspace.quirks.repair_accepts_old_id else repair_ids[-1:]
    if repair_ids and call.arguments.number("latest_repair_id") not in accepted_ids:
        raise ApiError(f"latest_repair_id must name the latest repair of run {run.run_id}.")
    if bool(task_keys) == call.arguments.flag("rerun_all_failed_tasks"):
        raise ApiError("Give either rerun_tasks or rerun_all_failed_tasks.")
    if not isinstance(task_keys, list) or any(str(key) not in run.latest_tasks() for key in task_keys):
        raise ApiError(f"rerun_tasks must list tasks of run {run.run_id}.")
    kept = run.given_parameters if call.workspace.quirks.repair_keeps_parameters else {}
    run.give_parameters(kept | parameters)
    _expand_references(run)
    run.requests.append(call.arguments.values)
    dependents = call.arguments.flag("rerun_dependent_tasks")
    run.reopen(call.workspace.timeline.now_ms, list(dict.fromkeys(map(str, task_keys))), dependents=dependents)
    run.job.run_its_course(run)
    return {"repair_id": run.attempts[-1].id}


def cancel_run(call: Call) -> Json:
    run = call.run("CAN_MANAGE_RUN")
    if run.active:
        run.cancel()
    return {}


def _earlier_run(call: Call, token_key: tuple[str, str]) -> Run | None:
    workspace, quirks = call.workspace, call.workspace.quirks
    run = workspace.runs_by_token.get(token_key)
    if run is None:
        return None
    age_seconds = (workspace.timeline.now_ms - run.attempts[0].start_ms) / 1000
    if quirks.idempotency_token_seconds is not None and age_seconds >= quirks.idempotency_token_seconds:
        return None
    if run.deleted:
        raise call.missing(f"Run {run.run_id}, which this idempotency token started,")
    failed = not run.active and run.code not in SUCCESS_CODES
    return None if failed and quirks.failed_run_frees_token else run


def _job_parameters(call: Call, job: Job) -> dict[str, str]:
    parameters = call.arguments.mapping("job_parameters")
    if not all(isinstance(value, str) for value in parameters.values()):
        raise ApiError("The values of job_parameters must be strings.")
    # How the limit is measured is not published. Counting the JSON form errs on the strict side.
    if len(json.dumps(parameters, separators=(",", ":"), ensure_ascii=False)) > MAX_PARAMETER_CHARACTERS:
        raise ApiError(f"job_parameters has more than {MAX_PARAMETER_CHARACTERS} characters.")
    mixed = [name for name in TASK_PARAMETER_FIELDS if call.arguments.values.get(name)]
    if parameters and mixed:
        raise ApiError(f"job_parameters cannot be combined with {mixed[0]}.")
    undeclared = [name for name in parameters if name not in job.parameters]
    if undeclared and call.workspace.quirks.rejects_undeclared_parameters:
        raise ApiError(f"Job {job.job_id} has no parameter {undeclared[0]!r}.")
    return parameters


def _expand_references(run: Run) -> None:
    job = run.job
    if job.workspace.quirks.references_stay_literal:
        return
    known = {
        "job.id": job.job_id,
        "job.name": job.name,
        "job.run_id": run.run_id,
        "workspace.id": job.workspace.workspace_id,
    }
    expanded = {
        name: re.sub(r"\{\{\s*([\w.]+)\s*\}\}", lambda match: str(known.get(match[1], match[0])), value)
        for name, value in run.given_parameters.items()
    }
    run.give_parameters(expanded)

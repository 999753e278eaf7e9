"""Each probe reports one thing that a client can see, with its switch off and then on."""

import json
from dataclasses import fields
from random import Random

import pytest

from airflow_provider_xws.testing import Fault, Quirks
from tests.testing.emulator.client import MINUTE, NOW_MS, call, launch, listed, pages, read, send, still_workspace

PROBES = []


def probe(switch, value=True, *, off, on):
    def register(function):
        PROBES.append(pytest.param(switch, value, function, off, on, id=f"{switch}={value}"))
        return function

    return register


@probe("legacy_state_only", off=True, on=False)
def has_status(job):
    return "status" in read(job.complete())


@probe("failure_is_internal_error", off="TERMINATED", on="INTERNAL_ERROR")
def life_cycle_of_a_failure(job):
    return read(job.complete("RUN_EXECUTION_ERROR"))["state"]["life_cycle_state"]


@probe("explicit_nulls", off=None, on=[None, None])
def fields_of_an_empty_page(job):
    page = call(job.workspace, "runs/list")
    return [page["runs"], page["next_page_token"]] if page else None


@probe("no_date_header", off=True, on=False)
def has_date(job):
    return "Date" in send(job.workspace, "list").headers


@probe("active_only_omits_waiting", off=4, on=1)
def active_runs(job):
    for state in ("QUEUED", "BLOCKED", "WAITING", "WAITING_FOR_RETRY"):
        job.start(state=state)
    return len(listed(job.workspace, active_only=True))


@probe("active_only_ignores_start_time_to", off=0, on=1)
def active_runs_before_now(job):
    job.start()
    return len(listed(job.workspace, active_only=True, start_time_to=NOW_MS - 1))


@probe("missing_job_lists_empty", off=400, on=200)
@probe("missing_is_404", off=400, on=404)
def status_for_a_missing_job(job):
    return send(job.workspace, "runs/list", job_id=404).status


@probe("listing_shows_forbidden_jobs", off=0, on=1)
def runs_that_a_stranger_sees(job):
    job.start()
    return len(listed(job.workspace, token=job.workspace.identity("stranger").token))


@probe("short_pages", off=(2, 60), on=(0, 60))
def shortest_page_and_total(job):
    for _ in range(60):
        job.complete()
    sizes = [len(page) for page in pages(job.workspace, limit=2)]
    return min(sizes), sum(sizes)


@probe("listing_delay_seconds", 60, off=2, on=1)
def listed_runs(job):
    job.start()
    job.start(at=-MINUTE)
    return len(listed(job.workspace))


@probe("repair_moves_start_time", off=NOW_MS - 60_000, on=NOW_MS)
def start_after_a_repair(job):
    run = job.complete("DRIVER_ERROR", end=-MINUTE)
    run.repair()
    return read(run)["start_time"]


@probe("repair_accepts_old_id", off=400, on=200)
def repair_after_an_older_one(job):
    workspace, job.run_duration, job.run_outcome = job.workspace, 0, "DRIVER_ERROR"
    run = launch(job)
    repair = {"run_id": run.run_id, "rerun_all_failed_tasks": True}
    first_id = call(workspace, "runs/repair", **repair)["repair_id"]
    call(workspace, "runs/repair", latest_repair_id=first_id, **repair)
    return send(workspace, "runs/repair", latest_repair_id=first_id, **repair).status


@probe("terminating_seconds", 10, off=("TERMINATED", "USER_CANCELED"), on=("TERMINATING", "USER_CANCELED"))
def cancelled_run(job):
    workspace, run = job.workspace, job.start()
    call(workspace, "runs/cancel", run_id=run.run_id)
    state = read(run)["status"]["state"]
    workspace.advance(10)
    return state, run.code


@probe("repair_keeps_parameters", off={}, on={"date": "monday"})
def parameters_after_a_repair(job):
    run = job.complete("DRIVER_ERROR", parameters={"date": "monday"})
    call(job.workspace, "runs/repair", run_id=run.run_id, rerun_all_failed_tasks=True)
    return run.parameters


@probe("stale_after_repair_seconds", 5, off=[(0, 2, 1), (0, 2, 1)], on=[(NOW_MS, 1, 0), (0, 2, 1)])
def end_tasks_and_activity_after_a_repair(job):
    run = job.complete("DRIVER_ERROR")
    run.repair()
    seen = []
    for seconds in (4, 1):
        job.workspace.advance(seconds)
        active = listed(job.workspace, active_only=True)
        seen.append((read(run)["end_time"], len(read(run)["tasks"]), len(active)))
    return seen


@probe("idempotency_token_seconds", 60, off=[True, True], on=[True, False])
def token_is_remembered(job):
    first, seen = launch(job, idempotency_token="a"), []
    for seconds in (59, 1):
        job.workspace.advance(seconds)
        seen.append(launch(job, idempotency_token="a") is first)
    return seen


@probe("idempotency_token_scope", "job", off=(True, True), on=(False, True))
@probe("idempotency_token_scope", "identity", off=(True, True), on=(True, False))
def token_spans_jobs_and_identities(job):
    first, colleague = launch(job, idempotency_token="a"), job.workspace.identity("colleague", admin=True)
    return (
        launch(job.workspace.job(), idempotency_token="a") is first,
        launch(job, idempotency_token="a", token=colleague.token) is first,
    )


@probe("failed_run_frees_token", off=2, on=3)
def launches_after_a_success_and_a_failure(job):
    for code in ("SUCCESS", "DRIVER_ERROR"):
        launch(job, idempotency_token=code).finish(code)
        launch(job, idempotency_token=code)
    return len(job.launched)


@probe("busy_job_skips_despite_queue", off="QUEUED", on="TERMINATED")
def state_behind_another_run(job):
    job.start()
    return launch(job, queue={"enabled": True}).state


@probe("pending_before_skip_seconds", 20, off="TERMINATED", on="PENDING")
def state_of_a_run_with_no_room(job):
    job.start()
    return launch(job).state


@probe("busy_job_is_an_error", off=200, on=400)
def status_of_a_busy_job(job):
    job.start()
    return send(job.workspace, "run-now", job_id=job.job_id).status


@probe("rejects_undeclared_parameters", off=200, on=400)
def status_of_an_undeclared_parameter(job):
    return send(job.workspace, "run-now", job_id=job.job_id, job_parameters={"a": "1"}).status


@probe("references_stay_literal", off="7 {{other}}", on="{{job.id}} {{other}}")
def value_with_references(job):
    return launch(job, job_parameters={"a": "{{job.id}} {{other}}"}).parameters["a"]


@probe("skipped_run_has_no_end_time", off=True, on=False)
def a_skipped_run_has_an_end_time(job):
    job.start()
    return "end_time" in read(launch(job))


@probe("defaults_listed_resolved", off="{{job.start_time.timestamp_ms}}", on=str(NOW_MS))
def default_with_a_reference(job):
    job.parameters["at"] = "{{job.start_time.timestamp_ms}}"
    return read(job.start())["job_parameters"][0]["default"]


@probe("repair_needs_two_tasks", off=200, on=400)
def status_of_repairing_one_task(job):
    run = job.complete("RUN_EXECUTION_ERROR")
    return send(job.workspace, "runs/repair", run_id=run.run_id, rerun_all_failed_tasks=True).status


@probe("runs_have_no_name", off=True, on=False)
def a_run_has_its_jobs_name(job):
    return read(job.start()).get("run_name") == job.name


@probe("no_org_id_header", off=True, on=False)
def names_its_workspace_in_a_header(job):
    return "X-Databricks-Org-Id" in send(job.workspace, "list").headers


@probe("bad_token_is_403", off=401, on=403)
def status_of_a_wrong_token(job):
    return send(job.workspace, "list", token="wrong").status


@probe("numeric_error_codes", off="INVALID_PARAMETER_VALUE", on=400)
def error_code(job):
    return json.loads(send(job.workspace, "get", job_id=404).body)["error_code"]


@probe("no_retry_after", off=["1", "1"], on=[None, None])
def retry_after(job):
    job.workspace.inject(Fault.THROTTLED)
    job.workspace.inject(Fault.UNAVAILABLE)
    return [send(job.workspace, "list").headers.get("Retry-After") for _ in range(2)]


@pytest.mark.parametrize(("switch", "value", "observe", "off", "on"), PROBES)
def test_switch(switch, value, observe, off, on):
    assert observe(still_workspace().job(7)) == off
    assert observe(still_workspace(**{switch: value}).job(7)) == on


def test_every_switch_has_a_probe():
    assert {case.values[0] for case in PROBES} == {field.name for field in fields(Quirks)}


def test_random_is_seeded_and_varies_all_but_the_refusals():
    drawn = [Quirks.random(Random(seed)) for seed in range(50)]
    assert drawn[0] == Quirks.random(Random(0))
    fixed = {f.name for f in fields(Quirks) if len({getattr(quirks, f.name) for quirks in drawn}) == 1}
    assert fixed == {"busy_job_is_an_error", "rejects_undeclared_parameters"}

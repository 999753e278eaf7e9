import json
from datetime import timedelta
from random import Random

import pytest

from airflow_provider_xws.testing import Emulator, Quirks
from tests.testing.emulator.client import MINUTE, NOW, NOW_MS, call, listed, pages, read, send, still_workspace


@pytest.fixture
def workspace():
    return still_workspace()


def test_an_empty_listing_has_no_runs_key(workspace):
    assert call(workspace, "runs/list", job_id=workspace.job().job_id) == {}


def test_pages_run_newest_start_first_and_ids_are_unordered(workspace):
    job = workspace.job()
    ids = [job.complete(end=-n * MINUTE).run_id for n in range(45)]
    assert [len(page) for page in pages(workspace)] == [20, 20, 5]
    assert [len(page) for page in pages(workspace, limit=0)] == [25, 20]
    assert listed(workspace, job_id=job.job_id) == ids
    assert ids not in (sorted(ids), sorted(ids, reverse=True))
    assert [run.run_id for run in job.runs] == ids[::-1]
    assert listed(workspace, offset=10) == ids[10:]
    assert call(workspace, "/api/2.1/jobs/runs/list")["has_more"] is True
    assert "has_more" not in call(workspace, "runs/list")


def test_a_page_token_does_not_remember_the_filters(workspace):
    job, other = workspace.job(), workspace.job()
    job.complete()
    job.complete(end=-MINUTE)
    other.complete(end=-2 * MINUTE)
    token = call(workspace, "runs/list", job_id=job.job_id, limit=1)["next_page_token"]
    assert len(call(workspace, "runs/list", page_token=token)["runs"]) == 2


@pytest.mark.parametrize("seed", range(30))
def test_listings_agree_with_a_plain_scan(seed):
    rng = Random(seed)
    workspace = still_workspace(seed=seed, short_pages=seed % 2 == 0, repair_moves_start_time=seed % 3 == 0)
    jobs = [workspace.job() for _ in range(25)]
    viewer, visible = workspace.identity("viewer"), rng.sample(jobs, rng.choice([2, 12]))
    for job in visible:
        job.grant(viewer, "CAN_VIEW")
    runs = []
    for _ in range(200):
        start = rng.randint(-30, 30)
        runs.append(rng.choice(jobs).start(at=start * MINUTE))
        runs[-1].finish(at=(start + rng.randint(0, 10)) * MINUTE)
        if rng.random() < 0.2:
            runs[-1].repair(at=(start + 11) * MINUTE)
    for _ in range(8):
        workspace.advance(5 * MINUTE)
        first, last = sorted(NOW_MS + 60_000 * rng.randint(-30, 40) for _ in range(2))
        only = rng.choice(["active_only", "completed_only", "expand_tasks"])
        expected = [
            run
            for run in runs
            if run.job in visible
            and first <= run.start_ms <= min(last, workspace.now_ms())
            and only != ("completed_only" if run.active else "active_only")
        ]
        expected.sort(key=lambda run: (run.start_ms, run.run_id), reverse=True)
        filters = {"start_time_from": first, "start_time_to": last, "limit": 7, only: True}
        assert listed(workspace, token=viewer.token, **filters) == [run.run_id for run in expected]


@pytest.mark.parametrize(
    "arguments",
    [{"limit": 26}, {"active_only": True, "completed_only": True}, {"page_token": "x"}, {"job_id": "x"}],
)
def test_bad_listing_arguments_are_400(workspace, arguments):
    assert send(workspace, "runs/list", **arguments).status == 400


def test_a_late_run_can_be_read_before_it_is_listed(workspace):
    run = workspace.job().complete(listed_after=90)
    workspace.advance(89)
    assert listed(workspace) == []
    assert read(run)["end_time"] == NOW_MS
    workspace.advance(1)
    assert listed(workspace) == [run.run_id]


def test_history_lasts_sixty_days_from_the_end(workspace):
    job = workspace.job()
    active, ended = job.start(at=-timedelta(days=70)), job.complete(end=-timedelta(days=59))
    assert listed(workspace) == [ended.run_id, active.run_id]
    workspace.advance(timedelta(days=1))
    assert listed(workspace) == [active.run_id]
    assert send(workspace, "runs/get", run_id=ended.run_id).status == 400


def test_a_scheduled_life_unfolds_with_the_clock(workspace):
    run = workspace.job().start(at=MINUTE)
    run.finish("DRIVER_ERROR", at=NOW + 2 * MINUTE)
    run.repair(at=3 * MINUTE)
    run.finish(at=4 * MINUTE)
    assert send(workspace, "runs/get", run_id=run.run_id).status == 400
    seen = []
    for _ in range(4):
        workspace.advance(MINUTE)
        seen.append((run.active, run.code, read(run)["end_time"], read(run)["start_time"]))
    start = NOW_MS + 60_000
    assert seen == [
        (True, None, 0, start),
        (False, "DRIVER_ERROR", start + 60_000, start),
        (True, None, 0, start),
        (False, "SUCCESS", start + 180_000, start),
    ]


@pytest.mark.parametrize(
    ("code", "kind", "life_cycle", "result"),
    [
        ("SUCCESS_WITH_FAILURES", "SUCCESS", "TERMINATED", "SUCCESS_WITH_FAILURES"),
        ("USER_CANCELED", "SUCCESS", "TERMINATED", "CANCELED"),
        ("CANCELED", "CLIENT_ERROR", "TERMINATED", "TIMEDOUT"),
        ("SKIPPED", "SUCCESS", "SKIPPED", None),
        ("INTERNAL_ERROR", "INTERNAL_ERROR", "INTERNAL_ERROR", None),
        ("NEVER_HEARD_OF", "CLIENT_ERROR", "TERMINATED", "FAILED"),
    ],
)
def test_an_end_shows_in_both_shapes(workspace, code, kind, life_cycle, result):
    run = read(workspace.job().complete(code, message="why"))
    details = {"code": code, "type": kind, "message": "why"}
    assert run["status"] == {"state": "TERMINATED", "termination_details": details}
    assert (run["state"]["life_cycle_state"], run["state"].get("result_state")) == (life_cycle, result)


def test_unfinished_states_are_open_and_may_carry_details(workspace):
    run = workspace.job().start(state="HIBERNATING")
    assert read(run)["status"] == {"state": "HIBERNATING"}
    assert "result_state" not in read(run)["state"]
    run.set_state("TERMINATING", code="SUCCESS")
    assert read(run)["status"]["termination_details"]["code"] == "SUCCESS"
    assert (read(run)["end_time"], run.active) == (0, True)


def test_a_parameter_has_a_value_only_if_set(workspace):
    run = workspace.job(parameters={"a": "1", "b": "2"}).start(parameters={"b": "3"})
    assert read(run)["job_parameters"] == [
        {"name": "a", "default": "1"},
        {"name": "b", "default": "2", "value": "3"},
    ]
    assert run.parameters == {"a": "1", "b": "3"}


def test_retries_and_repairs_add_task_attempts(workspace):
    run = workspace.job(tasks=["load", "check"]).start()
    run.finish_task("load")
    run.retry_task("check")
    run.finish("DRIVER_ERROR")
    run.repair()
    assert [
        (task["task_key"], task["attempt_number"], task["status"].get("termination_details", {}).get("code"))
        for task in read(run)["tasks"]
    ] == [
        ("load", 0, "SUCCESS"),
        ("check", 0, "RUN_EXECUTION_ERROR"),
        ("check", 1, "DRIVER_ERROR"),
        ("check", 2, None),
    ]


def test_arrays_are_paged_at_a_hundred(workspace):
    run = workspace.job(tasks=[f"t{n}" for n in range(130)]).start()
    first = read(run)
    second = read(run, page_token=first["next_page_token"])
    assert (len(first["tasks"]), len(second["tasks"]), "next_page_token" in second) == (100, 30, False)
    (expanded,) = call(workspace, "runs/list", expand_tasks=True)["runs"]
    assert (len(expanded["tasks"]), expanded["has_more"]) == (100, True)
    assert "tasks" not in call(workspace, "runs/list")["runs"][0]


def test_job_settings(workspace):
    tasks = [{"task_key": "load", "max_retries": 2}]
    workspace.job(1, schedule="0 0 6 * * ?", paused=True, run_as="etl", tasks=tasks)
    workspace.job(2, continuous=True, trigger={"periodic": {"interval": 1}})
    first, second = call(workspace, "get", job_id=1), call(workspace, "get", job_id=2)["settings"]
    assert (first["run_as_user_name"], first["settings"]["tasks"]) == ("etl", tasks)
    assert first["settings"]["schedule"]["pause_status"] == "PAUSED"
    assert second["continuous"] == {"pause_status": "UNPAUSED", "task_retry_mode": "NEVER"}
    assert second["trigger"] == {"periodic": {"interval": 1}, "pause_status": "UNPAUSED"}


def test_the_name_filter_is_whole_and_ignores_case(workspace):
    for job_id, name in enumerate(["Sales", "sales", "sales eu", "sales"], 1):
        workspace.job(job_id, name=name)
    workspace.jobs[4].delete()
    assert [job["job_id"] for job in call(workspace, "list", name="SALES")["jobs"]] == [2, 1]
    assert call(workspace, "list", token=workspace.identity("nobody").token) == {}


def test_permissions_and_deletion(workspace):
    job, user = workspace.job(1), workspace.identity("user")
    run = job.complete()

    def statuses(token):
        by_job = [send(workspace, name, token=token, job_id=1) for name in ("get", "runs/list", "run-now")]
        return [reply.status for reply in (*by_job, send(workspace, "runs/get", token=token, run_id=run.run_id))]

    assert statuses(user.token) == [403, 403, 403, 403]
    job.grant(user, "CAN_VIEW")
    assert statuses(user.token) == [200, 200, 403, 200]
    job.revoke(user)
    assert statuses(user.token) == [403, 403, 403, 403]
    job.grant(user, "CAN_MANAGE_RUN")
    assert statuses(user.token) == [200, 200, 200, 200]
    job.delete()
    assert statuses(user.token) == [403, 403, 403, 400]
    assert statuses(workspace.token) == [400, 400, 400, 400]
    assert listed(workspace) == []


def test_each_workspace_has_its_own_clock():
    emulator = Emulator(lambda: NOW.timestamp() + 0.9)
    ahead, behind = emulator.workspace(clock_offset=10 * MINUTE), emulator.workspace(clock_offset=-600)
    ahead.advance(MINUTE)
    assert send(ahead, "list").headers["Date"] == "Mon, 02 Mar 2026 12:11:00 GMT"
    assert behind.now() == NOW - timedelta(seconds=599.1)


def test_a_seed_decides_every_byte():
    def transcript(seed):
        workspace = Emulator(NOW.timestamp, seed).workspace(quirks=Quirks(short_pages=True))
        for _ in range(30):
            workspace.job().complete()
        return json.dumps([workspace.token, *pages(workspace, expand_tasks=True)])

    assert transcript(1) == transcript(1) != transcript(2)


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda job: job.start(at=NOW.replace(tzinfo=None)), "aware datetime"),
        (lambda job: job.start(state="TERMINATED"), "run.finish"),
        (lambda job: job.complete().finish(), "repair it first"),
        (lambda job: job.start().repair(), "finish it first"),
        (lambda job: job.start().finish(at=-MINUTE), "later time"),
        (lambda job: job.complete(start=MINUTE), "later end"),
        (lambda job: job.start().finish_task("typo"), "no task 'typo'"),
        (lambda job: [job.start(run_id=5), job.start(run_id="5")], "another run_id"),
        (lambda job: job.workspace.job(job.job_id), "another job_id"),
        (lambda job: job.grant(job.workspace.admin, "OWNER"), "CAN_VIEW or"),
        (lambda job: job.grant(still_workspace().admin), "another workspace"),
        (lambda job: job.workspace.advance(-1), "clock_offset"),
    ],
)
def test_a_mistake_in_a_test_is_named(workspace, mistake, advice):
    with pytest.raises(ValueError, match=advice):
        mistake(workspace.job())

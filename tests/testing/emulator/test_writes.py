import pytest

from tests.testing.emulator.client import NOW_MS, call, launch, read, send, still_workspace

QUEUE = {"enabled": True}


@pytest.fixture
def workspace():
    return still_workspace()


def test_a_launched_run_takes_its_duration_and_outcome(workspace):
    job = workspace.job(run_duration=30, run_outcome="DRIVER_ERROR")
    job.complete()
    run = launch(job, job_parameters={"date": "monday"})
    assert (job.launched, run.active, run.parameters) == ([run], True, {"date": "monday"})
    workspace.advance(100)
    assert (run.code, run.end_ms) == ("DRIVER_ERROR", NOW_MS + 30_000)


def test_a_token_returns_its_first_run_until_that_is_deleted(workspace):
    job = workspace.job(1)
    run = launch(job, idempotency_token="a")
    run.finish("DRIVER_ERROR")
    assert launch(job, idempotency_token="a") is run
    assert launch(job, idempotency_token="b") is not run
    run.delete()
    assert send(workspace, "run-now", job_id=1, idempotency_token="a").status == 400
    assert len(job.launched) == 2


@pytest.mark.parametrize(
    "arguments",
    [
        {"idempotency_token": "x" * 65},
        {"job_parameters": {"a": "x" * 10_000}},
        {"job_parameters": {"a": 1}},
        {"job_parameters": ["a"]},
        {"job_parameters": {"a": "1"}, "notebook_params": {"b": "2"}},
    ],
)
def test_a_refused_launch_starts_nothing(workspace, arguments):
    job = workspace.job(1)
    assert send(workspace, "run-now", job_id=1, **arguments).status == 400
    assert job.runs == []


def test_the_limits_themselves_are_accepted(workspace):
    value = "x" * (10_000 - len('{"a":""}'))
    assert launch(workspace.job(), idempotency_token="x" * 64, job_parameters={"a": value}).active


def test_a_busy_job_skips(workspace):
    job = workspace.job(max_concurrent_runs=2)
    job.start()
    assert [launch(job).code for _ in range(2)] == [None, "MAX_CONCURRENT_RUNS_EXCEEDED"]


def test_queued_runs_take_turns_even_when_nobody_looks(workspace):
    job = workspace.job(run_duration=10)
    runs = [launch(job, queue=QUEUE) for _ in range(4)]
    assert [run.state for run in runs] == ["RUNNING", "QUEUED", "QUEUED", "QUEUED"]
    call(workspace, "runs/cancel", run_id=runs[1].run_id)
    workspace.advance(1000)
    assert [(run.code, run.end_ms - NOW_MS) for run in runs] == [
        ("SUCCESS", 10_000),
        ("USER_CANCELED", 0),
        ("SUCCESS", 20_000),
        ("SUCCESS", 30_000),
    ]


def test_a_second_repair_must_name_the_first(workspace):
    run = workspace.job().complete("DRIVER_ERROR")
    repair = {"run_id": run.run_id, "rerun_all_failed_tasks": True}
    repair_id = call(workspace, "runs/repair", **repair)["repair_id"]
    assert send(workspace, "runs/repair", latest_repair_id=repair_id, **repair).status == 400
    run.finish("DRIVER_ERROR")
    assert send(workspace, "runs/repair", **repair).status == 400
    call(workspace, "runs/repair", latest_repair_id=repair_id, **repair)
    history = read(run, include_history=True)["repair_history"]
    assert [item["type"] for item in history] == ["ORIGINAL", "REPAIR", "REPAIR"]


def test_a_repair_is_not_ended_by_the_attempt_before_it(workspace):
    run = launch(workspace.job(run_duration=10))
    workspace.advance(5)
    call(workspace, "runs/cancel", run_id=run.run_id)
    call(workspace, "runs/repair", run_id=run.run_id, rerun_tasks=["main"])
    workspace.advance(100)
    assert run.end_ms == NOW_MS + 15_000


@pytest.mark.parametrize(("dependents", "rerun"), [(False, ["load"]), (True, ["load", "check", "tell"])])
def test_a_repair_reruns_dependent_tasks_if_asked(workspace, dependents, rerun):
    needs = {"tell": "check", "check": "load", "load": "read"}
    tasks = [{"task_key": key, "depends_on": [{"task_key": need}]} for key, need in needs.items()]
    run = launch(workspace.job(tasks=["read", *tasks]), python_params=["a"])
    run.finish_task("load", "RUN_EXECUTION_ERROR")
    run.finish("SUCCESS_WITH_FAILURES")
    call(workspace, "runs/repair", run_id=run.run_id, rerun_all_failed_tasks=True, rerun_dependent_tasks=dependents)
    assert [task["task_key"] for task in read(run)["tasks"] if task["attempt_number"]] == rerun
    assert read(run)["overriding_parameters"] == {"python_params": ["a"]}


def test_each_task_has_an_output_and_a_run_of_several_has_none(workspace):
    run = launch(workspace.job(tasks=["read", "load"]))
    run.finish_task("load", "RUN_EXECUTION_ERROR", error="ValueError: no rows")
    task_ids = [task["run_id"] for task in read(run)["tasks"]]
    outputs = [call(workspace, "runs/get-output", run_id=task_id) for task_id in task_ids]
    assert [(output["metadata"]["task_key"], output.get("error")) for output in outputs] == [
        ("read", None),
        ("load", "ValueError: no rows"),
    ]
    assert send(workspace, "runs/get-output", run_id=run.run_id).status == 400
    assert send(workspace, "runs/get-output", run_id=1).status == 400
    assert send(workspace, "runs/get-output", run_id=task_ids[0], token=workspace.identity("other").token).status == 403
    assert call(workspace, "runs/get-output", run_id=launch(workspace.job()).run_id)["metadata"]["task_key"] == "main"

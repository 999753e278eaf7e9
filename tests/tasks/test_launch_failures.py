"""What the launch does about a run that fails or is cancelled, and about its own time-out."""

import asyncio
from datetime import timedelta

import pytest

from airflow_provider_xws.airflow_io.compat import AIRFLOW, AirflowTaskTimeout
from airflow_provider_xws.exceptions import LaunchError
from airflow_provider_xws.testing import Fault, Quirks
from tests.tasks.test_launch import alone

FAILED = "RUN_EXECUTION_ERROR"


@pytest.fixture
def job(company):
    """Its runs last until the test ends them."""
    needs = {"post_ledger": "post_tax", "publish": "post_ledger", "notify": "publish"}
    tasks = [{"task_key": key, "depends_on": [{"task_key": need}]} for key, need in needs.items()]
    return company.finance.job(98, tasks=["post_tax", *tasks])


def fail_the_ledger(run, code=FAILED):
    run.finish_task("post_tax")
    run.finish_task("post_ledger", FAILED, error="ValueError: the books\ndo not balance " + "x" * 5000)
    run.finish_task("publish", "SKIPPED")
    run.finish_task("notify")  # as under run_if: ALL_DONE
    run.finish(code)


def in_turn(job, *endings):
    """Ends the job's active run in the next of these ways, each time that the task defers."""
    endings = list(endings)

    def end(_trigger):
        for run in job.launched:
            if run.active:
                ending = endings.pop(0)
                ending(run) if callable(ending) else run.finish(ending)

    return end


def test_a_failure_names_the_failed_tasks_with_the_start_of_their_errors(run_dag, job):
    error = str(run_dag(alone(job_id=98), on_defer=in_turn(job, fail_the_ledger)).error("launch"))
    assert f"\nTask 'post_ledger' ended {FAILED}: ValueError: the books do not balance xx" in error
    assert error.count("Task '") == 1
    assert len(error) < 1000


def test_an_output_that_cannot_be_read_still_leaves_the_tasks_name(run_dag, company, job):
    company.finance.inject(Fault.FORBIDDEN, times=None, path="get-output")
    result = run_dag(alone(job_id=98), on_defer=in_turn(job, fail_the_ledger))
    assert f"Task 'post_ledger' ended {FAILED}." in str(result.error("launch"))


@pytest.mark.parametrize("strict", [False, True])
def test_success_with_failures_names_the_tasks_whether_it_fails_or_not(run_dag, job, strict):
    dag = alone(job_id=98, fail_on_success_with_failures=strict, retries=1)
    result = run_dag(dag, on_defer=in_turn(job, lambda run: fail_the_ledger(run, "SUCCESS_WITH_FAILURES")))
    assert (result.state, len(job.launched)) == ("failed" if strict else "success", 1)
    assert "Task 'post_ledger' ended" in (str(result.error("launch")) if strict else result.log)


@pytest.mark.parametrize("field", ["job_parameters", "notebook_params"])
def test_each_retry_repairs_what_failed_with_the_same_parameters(run_dag, job, field):
    given = {field: {"try": "{{ ti.try_number }}"}, "performance_target": " standard"}
    dag = alone(job_id=98, repair_run=True, retries=2, parameter_name=None, **given)
    result = run_dag(dag, on_defer=in_turn(job, fail_the_ledger, FAILED, "SUCCESS"))
    [run] = job.launched
    assert (result.state, result.tries("launch")) == ("success", 3)
    assert "The next try of this task repairs this run" in str(result.error("launch"))
    assert [task.task_key for task in run.tasks[4:]] == ["post_ledger", "publish", "notify"] * 2
    assert [(sent[field], sent["performance_target"]) for sent in run.requests] == [({"try": "1"}, "STANDARD")] * 3
    assert result.clear(on_defer=in_turn(job, "SUCCESS")).state == "success"
    assert len(job.launched) == 2


@pytest.mark.parametrize("fault", [Fault.RESET, Fault.UNAVAILABLE, Fault.TRUNCATED])
def test_a_lost_reply_makes_no_second_repair_even_if_databricks_would_take_it(run_dag, company, fault):
    company.finance.quirks = Quirks(repair_accepts_old_id=True)
    job = company.finance.job(98, tasks=["load", "post"], run_duration=0, run_outcome=FAILED)
    company.finance.inject(fault, path="runs/repair", applied=True, after=1)
    result = run_dag(alone(job_id=98, repair_run=True, retries=2))
    assert (result.state, [len(run.attempts) for run in job.launched]) == ("failed", [3])
    assert company.finance.requests.total("runs/repair") == 2


def test_the_old_end_just_after_a_repair_is_no_new_failure(run_dag, company, job):
    company.finance.quirks = Quirks(stale_after_repair_seconds=600)
    dag = alone(job_id=98, repair_run=True, retries=1)
    result = run_dag(dag, on_defer=in_turn(job, FAILED, lambda run: run.finish(at=timedelta(seconds=1))))
    assert (result.state, company.finance.requests.total("runs/repair")) == ("success", 1)


def test_a_repair_that_is_refused_says_what_to_do_and_that_works(run_dag, company, job, monkeypatch):
    monkeypatch.setenv("AIRFLOW__XWS__ERROR_GRACE_SECONDS", "0")

    def fail_and_refuse(run):
        run.finish(FAILED)
        company.finance.quirks = Quirks(rejects_undeclared_parameters=True)

    dag = alone(job_id=98, repair_run=True, retries=1, job_parameters={"undeclared": "1"})
    result = run_dag(dag, on_defer=in_turn(job, fail_and_refuse))
    assert "give repair_run=False to start a new run" in str(result.error("launch"))
    company.finance.quirks = Quirks()
    assert result.clear(dag=alone(job_id=98), on_defer=in_turn(job, "SUCCESS")).state == "success"
    assert [len(run.attempts) for run in job.launched] == [1, 1]


def test_a_task_that_now_names_another_job_starts_that_and_repairs_nothing(run_dag, company, job):
    result = run_dag(alone(job_id=98, repair_run=True), on_defer=in_turn(job, FAILED))
    assert result.clear(dag=alone(job_id=99, repair_run=True), on_defer=in_turn(job, FAILED)).state == "success"
    assert [len(run.attempts) for run in job.launched + company.close.launched] == [1, 1]


def test_under_retry_cancelled_a_cancelled_run_is_started_again(run_dag, job):
    result = run_dag(
        alone(job_id=98, retry_cancelled=True, retries=1), on_defer=in_turn(job, "USER_CANCELED", "SUCCESS")
    )
    assert (result.state, len(job.launched)) == ("success", 2)


def test_without_retry_cancelled_only_a_clear_starts_it_again(run_dag, job):
    dag = alone(job_id=98, retry_cancelled=False, retries=3)
    result = run_dag(dag, on_defer=in_turn(job, "CANCELED", "USER_CANCELED"))  # the first is the job's own time-out
    assert (result.state, result.tries("launch"), len(job.launched)) == ("failed", 2, 2)
    assert isinstance(result.error("launch").__cause__, LaunchError)
    assert result.clear(on_defer=in_turn(job, "SUCCESS")).state == "success"
    assert len(job.launched) == 3


@pytest.mark.parametrize("deferrable", [True, False])
def test_a_time_out_cancels_the_run_and_the_retry_starts_one_more(run_dag, company, job, deferrable):
    job.run_duration = 600
    quick = company.finance.job(97, run_duration=0)
    options = {"cancel_on_kill": True, "retry_cancelled": False, "deferrable": deferrable, "retries": 1}
    dag = alone(job_id="{{ 98 if ti.try_number == 1 else 97 }}", execution_timeout=timedelta(seconds=6), **options)
    result = run_dag(dag)
    assert [type(error) for error in result.errors("launch")] == [AirflowTaskTimeout]
    assert [run.code for run in job.launched + quick.launched] == ["USER_CANCELED", "SUCCESS"]
    assert company.finance.requests.total("runs/cancel") == 1


@pytest.mark.parametrize("cancel_on_kill", [False, True])
def test_a_triggers_on_kill_cancels_only_where_airflow_can_tell_a_kill_from_a_move(run_dag, job, cancel_on_kill):
    def kill(trigger):
        asyncio.run(trigger.on_kill())
        if job.launched[0].active:
            job.launched[0].finish()

    result = run_dag(alone(job_id=98, cancel_on_kill=cancel_on_kill), on_defer=kill)
    assert job.launched[0].code == ("USER_CANCELED" if cancel_on_kill and AIRFLOW >= (3, 4) else "SUCCESS")
    assert ("cannot know that it was killed" in result.log) == (cancel_on_kill and AIRFLOW < (3, 4))

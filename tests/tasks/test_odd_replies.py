"""Odd replies and odd runs, over a socket and under `dag.test()`. tests/runtime has their variants."""

from datetime import UTC, datetime, timedelta

import pytest
from airflow import DAG

from airflow_provider_xws import JobCompletionSensor, LaunchJobOperator
from airflow_provider_xws.testing import Fault, Quirks
from tests.support.company import EU, US

LOAD, PUBLISH = (EU | {"job_id": 12, "task_key": key} for key in ("load", "publish"))
FAILURE = "RUN_EXECUTION_ERROR"


def closing(*jobs, retries=0, **options):
    """Its sensor checks once, and times out if no firing is ready."""
    with DAG("close", schedule=None) as dag:
        wait = JobCompletionSensor(task_id="wait", jobs=jobs, timeout=0, poke_interval=0.2, retries=0, **options)
        wait >> LaunchJobOperator(
            task_id="launch", databricks_conn_id="finance", job_id=99, poke_interval=0.1, retries=retries
        )
    return dag


@pytest.fixture
def launches(run_dag, company):
    """`launches(dag)` runs it once, and returns the upstream run ids of every launch so far."""

    def launches(dag):
        company.advance(2)
        run_dag(dag)
        company.advance(2)
        return company.received()

    return launches


@pytest.fixture
def serverless(company):
    return company.eu.job(12, tasks=["load", "publish"])


def test_a_gateways_404_for_the_launched_run_starts_no_second_run(run_dag, company):
    company.sales.complete(end=timedelta(minutes=-1))
    company.close.run_duration = None

    def finish_behind_a_gateway(_trigger):
        if company.close.launched[0].active:
            company.finance.inject(Fault.GATEWAY_HTML_404, times=3, path="runs/get")
            company.close.launched[0].finish()
            company.close.run_duration = 0

    result = run_dag(closing(EU, since=timedelta(hours=1), retries=1), on_defer=finish_behind_a_gateway)
    assert (result.state, len(company.close.launched)) == ("success", 1)


def test_a_gateways_404_does_not_drop_a_long_run_with_26_newer_ones(launches, company):
    dag, run = closing(EU, lookback=60), company.sales.start(at=timedelta(hours=-3))
    for _ in range(26):
        company.sales.complete("USER_CANCELED", end=timedelta(hours=-2))
    launches(dag)
    run.finish()
    company.eu.inject(Fault.GATEWAY_HTML_404, path="runs/get")
    launches(dag)
    assert launches(dag) == [[str(run.run_id)]]


def test_a_lock_that_passes_fails_neither_the_first_check_nor_the_launch(run_dag, company):
    company.sales.complete(end=timedelta(minutes=-1))
    company.eu.inject(Fault.LOCKED, times=2, path="runs/list")
    company.finance.inject(Fault.LOCKED, path="run-now")
    dag = closing(EU, since=timedelta(hours=1))
    assert (run_dag(dag).states, len(company.close.launched)) == ({"wait": "success", "launch": "success"}, 1)


def test_two_tasks_that_end_together_each_launch(launches, serverless):
    dag = closing(LOAD, PUBLISH, require="any")
    launches(dag)
    run = serverless.complete()
    launches(dag)
    assert launches(dag) == [[str(run.run_id)]] * 2


def test_a_date_in_a_default_keeps_the_days_apart(launches, company):
    company.sales.parameters["day"] = company.rates.parameters["day"] = "{{job.start_time.iso_date}}"
    dag = closing(EU, US, group_by="day")
    launches(dag)
    yesterday = datetime.now(UTC) - timedelta(days=1)
    sales = company.sales.complete(start=yesterday)
    company.rates.complete()
    assert launches(dag) == []
    rates = company.rates.complete(start=yesterday)
    assert launches(dag) == [[str(sales.run_id), str(rates.run_id)]]


def test_match_parameters_sees_the_date_in_a_default(launches, company):
    company.sales.parameters["day"] = "{{job.start_time.iso_date}}"
    run = company.sales.complete(end=timedelta(minutes=-1))
    dag = closing(EU, since=timedelta(hours=1), match_parameters=run.parameters)
    assert launches(dag) == [[str(run.run_id)]]


def test_any_other_reference_is_reported_and_groups_nothing(run_dag, company):
    company.sales.parameters["day"] = company.rates.parameters["day"] = "{{job.run_id}}"
    company.complete_both(end=timedelta(minutes=-1))
    result = run_dag(closing(EU, US, since=timedelta(hours=1), group_by="day"))
    assert company.received() == []
    assert "a reference that only Databricks can resolve" in result.log


def test_a_serverless_task_has_failed_only_when_its_run_ends(launches, serverless):
    dag = closing(LOAD, if_status="FAILED")
    launches(dag)
    run = serverless.start()
    run.finish_task("load", FAILURE)
    assert launches(dag) == []
    run.retry_task("load")
    run.finish(FAILURE)
    assert launches(dag) == [[str(run.run_id)]]


def test_repairing_another_task_does_not_fire_a_failed_one_again(launches, company):
    job = company.eu.job(12, tasks=[{"task_key": "load", "max_retries": 2}, "publish"])
    dag = closing(LOAD, if_status="FAILED")
    launches(dag)
    run = job.complete(FAILURE)
    launches(dag)
    run.repair(tasks=["publish"])
    run.finish(FAILURE)
    assert launches(dag) == [[str(run.run_id)]]


def test_a_disabled_task_has_not_failed(launches, serverless):
    dag = closing(LOAD, if_status="FAILED")
    launches(dag)
    partial = serverless.start()
    partial.finish_task("load", "DISABLED")
    partial.finish()
    failed = serverless.complete(FAILURE, start=timedelta(seconds=1), end=timedelta(seconds=1))
    assert launches(dag) == [[str(failed.run_id)]]


@pytest.mark.parametrize("code", ["WORKSPACE_RUN_LIMIT_EXCEEDED", "DISABLED"])
def test_a_run_that_never_started_has_ended_though_it_has_no_end_time(launches, company, code):
    company.eu.quirks = Quirks(skipped_run_has_no_end_time=True)
    run = company.sales.start(at=timedelta(minutes=-1))
    run.skip(code)
    assert launches(closing(EU, since=timedelta(hours=1), if_status="FAILED")) == [[str(run.run_id)]]


@pytest.mark.parametrize(
    ("jobs", "code"), [([EU, US], None), ([EU, US], FAILURE), ([EU], None)], ids=["no job ran", "all failed", "one job"]
)
def test_with_stuck_after_a_barrier_that_holds_nothing_is_stuck(run_dag, company, jobs, code):
    if code:
        company.complete_both(code=code, end=timedelta(minutes=-1))
    assert "Stuck for more than 1 min" in run_dag(closing(*jobs, since=timedelta(hours=1), stuck_after=60)).log

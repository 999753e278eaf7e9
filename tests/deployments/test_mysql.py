"""One real Airflow with MySQL as its database."""

from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import create_engine, text

from airflow_provider_xws.testing import Emulator
from tests.crash.orders import assert_orders_take_turns, browser
from tests.deployments.main_job import DAGS, add_workspaces, assert_each_dag_run_launches_once
from tests.deployments.servers import scratch_mysql
from tests.real.on_call import OnCall
from tests.support.local_airflow import LocalAirflow

pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def database_url():
    with scratch_mysql() as url:
        yield url


@pytest.fixture(scope="module")
def airflow(database_url):
    with LocalAirflow(DAGS, database_url=database_url) as airflow:
        yield airflow


@pytest.fixture(scope="module")
def workspaces(airflow):
    with Emulator() as emulator:
        yield add_workspaces(airflow.api, emulator)


@pytest.fixture(scope="module")
def on_call(airflow):
    return OnCall(airflow)


def arm(airflow, name):
    airflow.api.unpause(name)
    armed = f"Asset {name!r}: The barrier is armed"
    airflow.api.wait_until(lambda: armed in airflow.log("triggerer-1"), "its watcher to arm")


def stored_bytes(database_url, dag_id):
    """Of the arguments of that DAG's trigger."""
    query = "SELECT LENGTH(t.kwargs) FROM `trigger` t JOIN task_instance i ON i.trigger_id = t.id WHERE i.dag_id = :dag"
    with create_engine(database_url).connect() as connection:
        return connection.execute(text(query), {"dag": dag_id}).scalar_one()


def test_the_main_job_runs_and_is_listed(airflow, workspaces, on_call):
    assert_each_dag_run_launches_once(airflow.api, *workspaces)

    [barrier] = on_call.xws("status", "close/wait")
    assert barrier["status"] == "fired"
    assert len(on_call.xws("history", "close/wait")["receipts"]) == 2
    with browser(airflow) as page:
        assert "close/wait" in page.get("/xws/").raise_for_status().text
        page.get("/xws/barrier", params={"name": "close/wait"}).raise_for_status()


def test_orders_given_at_once_are_all_kept_and_the_same_one_only_once(airflow, workspaces, on_call):
    eu, *_ = workspaces
    eu.job(33)
    arm(airflow, "quiet")
    assert_orders_take_turns(airflow, on_call, "quiet")


def test_a_period_fires_after_a_waiver_whose_reason_is_not_ascii(airflow, workspaces, on_call):
    eu, _, finance = workspaces
    working, _, close = eu.job(31), eu.job(32), finance.job(98, run_duration=0, parameters={"date": ""})
    today, reason = str(datetime.now(UTC).date()), "Zürich is closed 🎄"
    arm(airflow, "daily")
    working.complete(parameters={"date": today})

    on_call.xws("waive", "daily", "--job", "32", "--period", today, "--reason", reason, "--yes")

    airflow.api.wait_until(lambda: "success" in {run["state"] for run in airflow.api.runs("daily")}, "its DAG run")
    assert [run.parameters["date"] for run in close.launched] == [today]
    assert [order["reason"] for order in on_call.xws("history", "daily", "--orders")["orders"]] == [reason]
    assert [firing["period"] for firing in on_call.xws("history", "daily")["receipts"]] == [today]
    with browser(airflow) as page:
        assert "daily" in page.get("/xws/").raise_for_status().text
        assert reason in page.get("/xws/barrier", params={"name": "daily"}).raise_for_status().text


def test_a_wait_that_is_longer_than_the_column_of_a_trigger_fires(airflow, workspaces, database_url):
    api, (eu, *_) = airflow.api, workspaces
    first, second = eu.job(41), eu.job(42)
    batches = [f"{number:0900}" for number in range(80)]
    for batch in batches:
        first.complete(end=timedelta(minutes=-20), parameters={"batch": batch})
    api.unpause("long_wait")
    run = api.trigger("long_wait")
    api.wait_for_task("long_wait", run, "wait", "deferred")
    assert stored_bytes(database_url, "long_wait") < 65_535
    assert len(str(api.xcom("long_wait", run, "wait", "xws_wait"))) > 65_535

    second.complete(parameters={"batch": batches[7]})

    assert api.wait_for_run("long_wait", run) == "success"
    assert api.xcom("long_wait", run, "wait", "group") == batches[7]


def test_arguments_near_the_documented_limit_fit_the_column(airflow, workspaces, database_url):
    api, (eu, *_) = airflow.api, workspaces
    jobs = [eu.job(job_id) for job_id in (43, 44, 45)]
    api.unpause("long_arguments")
    run = api.trigger("long_arguments")
    api.wait_for_task("long_arguments", run, "wait", "deferred")
    assert 40_000 < stored_bytes(database_url, "long_arguments") < 65_535

    for job in jobs:
        job.complete(parameters={"date": str(datetime.now(UTC).date())})

    assert api.wait_for_run("long_arguments", run) == "success"


def test_arguments_past_the_column_fail_the_task_and_its_log_says_why(airflow, workspaces):
    api, (eu, *_) = airflow.api, workspaces
    for job_id in range(51, 57):
        eu.job(job_id)
    api.unpause("too_long_arguments")
    run = api.trigger("too_long_arguments")

    assert api.wait_for_run("too_long_arguments", run) == "failed"
    assert "If Airflow's database is MySQL" in api.task_log("too_long_arguments", run, "wait", try_number=1)

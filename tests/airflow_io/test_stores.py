"""State on a real Airflow whose store answers oddly, is emptied, or must not be written."""

import re
from datetime import timedelta
from importlib import import_module

import pytest
from airflow import DAG
from airflow.utils.session import create_session
from sqlalchemy import inspect, text

from airflow_provider_xws import ClaimCompletionsOperator, JobCompletionSensor, LaunchJobOperator, job_completion_asset
from airflow_provider_xws.testing import Quirks
from tests.support.barriers import parse, watch
from tests.support.company import EU, US, run_ids

state_stores = pytest.mark.needs_airflow("3.3", reason="state stores")
ASSET = pytest.param("asset", marks=pytest.mark.needs_airflow("3.1", reason="asset watchers"))
both_forms = pytest.mark.parametrize("form", ["sensor", ASSET])


def closing(form, *, launch=True, timeout=0):
    inputs = job_completion_asset("inputs", jobs=[EU, US]) if form == "asset" else None
    with DAG("close", schedule=inputs and [inputs]) as dag:
        if inputs:
            take = ClaimCompletionsOperator(task_id="take", asset=inputs, retries=1)
        else:
            take = JobCompletionSensor(task_id="take", jobs=[EU, US], timeout=timeout, poke_interval=0.2, retries=1)
        if launch:
            take >> LaunchJobOperator(task_id="launch", databricks_conn_id="finance", job_id=99, poke_interval=0.1)
    return dag


@pytest.fixture
def gateway(monkeypatch):
    """`gateway(pattern, times)` answers a task's next reads of such an address with a JSON 404."""
    from airflow.sdk.api.client import Client

    httpx = import_module(Client.__base__.__module__)  # httpx2, from Airflow 3.4
    transport_for, lies = Client._transport_for_url, []

    def answer(client, request):
        if request.method == "GET" and lies and re.search(lies[0], str(request.url)):
            lies.pop()
            return httpx.Response(404, json={"detail": "no route"})
        return transport_for(client, request.url).handle_request(request)

    monkeypatch.setattr(Client, "_transport_for_url", lambda self, _: httpx.MockTransport(lambda r: answer(self, r)))
    yield lambda pattern, times=1: lies.extend([pattern] * times)
    assert not lies, "the gateway was never asked"


@state_stores
@both_forms
@pytest.mark.parametrize("times", [1, 2])
def test_a_gateways_404_for_the_state_loses_and_doubles_nothing(run_dag, company, gateway, form, times):
    if form == "asset":  # the watcher's arming is what a false absence would fall back to
        parse(closing(form))
        watch()
    run_dag(closing(form))
    first = company.complete_both()
    run_dag(closing(form))
    second = company.complete_both()
    gateway(r"store.*\bstate$", times)
    run_dag(closing(form))
    assert company.received() == [first, second]


@state_stores
@pytest.mark.parametrize("address", [r"store.*xws_launch", r"xcoms.*firing_id"])
def test_a_gateways_404_starts_no_second_run(run_dag, company, gateway, address):
    company.finance.quirks = Quirks(idempotency_token_seconds=0)
    run_dag(closing("sensor"))
    company.complete_both()
    company.close.run_duration = None

    dag = closing("sensor")
    dag.get_task("launch").execution_timeout = timedelta(seconds=3)
    timed_out = run_dag(dag)
    company.close.launched[0].finish()
    company.close.run_duration = 0
    gateway(address)
    assert timed_out.clear("launch", dag=closing("sensor")).state == "success"
    assert len(company.close.launched) == 1


@state_stores
@both_forms
def test_state_that_airflow_deleted_goes_on_from_its_last_claim(run_dag, company, xws, form):
    run_dag(closing(form))
    first = company.complete_both()
    claimed = run_dag(closing(form))
    ready = [company.complete_both(), company.complete_both()]
    with create_session() as session:
        session.execute(text("delete from asset_state_store"))

    assert "It goes on from its last claim" in run_dag(closing(form)).log
    for _ in range(2):
        run_dag(closing(form))
    assert company.received() == [first, *ready]
    assert run_ids(claimed.clear("take").xcom("take")) == first
    assert len(xws("history", "close/take", "--json").json["receipts"]) == 3


def stored():
    with create_session() as session:
        tables = {"variable", "asset_state_store", "task_state_store"} & set(inspect(session.bind).get_table_names())
        rows = [tuple(row) for table in sorted(tables) for row in session.execute(text(f"select * from {table}"))]
        return [row for row in rows if "xws.probe" not in row and "xws.orders" not in row]


@both_forms
def test_airflow_tasks_test_changes_no_stored_state(run_dag, company, monkeypatch, form):
    monkeypatch.setenv("AIRFLOW_TEST_MODE", "True")
    run_dag(closing(form))
    assert stored() == []

    monkeypatch.delenv("AIRFLOW_TEST_MODE")
    run_dag(closing(form))
    firing, before = company.complete_both(), stored()
    monkeypatch.setenv("AIRFLOW_TEST_MODE", "True")
    tried = run_dag(closing(form, launch=False))
    assert (run_ids(tried.xcom("take")), stored()) == (firing, before)
    assert "changes no stored state" in tried.log

    monkeypatch.delenv("AIRFLOW_TEST_MODE")
    run_dag(closing(form))
    assert company.received() == [firing]


def test_under_airflow_tasks_test_a_sensor_that_has_armed_in_memory_can_defer(run_dag, company, monkeypatch):
    monkeypatch.setenv("AIRFLOW_TEST_MODE", "True")
    result = run_dag(closing("sensor", launch=False, timeout=60), on_defer=company.complete_both)
    assert (result.state, stored()) == ("success", [])

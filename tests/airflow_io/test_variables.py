"""State in Variables before Airflow 3.3, and its move to the state stores afterwards."""

import json
from datetime import timedelta

import pytest
from airflow import DAG
from airflow.models.variable import Variable
from airflow.secrets.metastore import MetastoreBackend
from airflow.utils.session import create_session
from sqlalchemy import select, text

from airflow_provider_xws import JobCompletionSensor, LaunchJobOperator, job_completion_asset
from airflow_provider_xws.airflow_io.compat import AIRFLOW
from airflow_provider_xws.airflow_io.stores import access, variables
from airflow_provider_xws.airflow_io.stores.variables import BarrierVariables
from airflow_provider_xws.core.stored.keys import sensor_name
from tests.support.company import EU, US, run_ids

in_variables = pytest.mark.needs_airflow(before="3.3", reason="state is kept in Variables")
upgraded = pytest.mark.needs_airflow("3.3", reason="state moves to the state stores")

STATE = BarrierVariables(sensor_name("close", "wait")).variable("state")


def closing(job_id=99, **options):
    with DAG("close", schedule=None) as dag:
        options = {"timeout": 0, "retries": 0, "poke_interval": 0.2} | options
        wait = JobCompletionSensor(task_id="wait", jobs=[EU, US], **options)
        wait >> LaunchJobOperator(task_id="launch", databricks_conn_id="finance", job_id=job_id, poke_interval=0.1)
    return dag


def stored():
    """Our Variables, less those that are Variables on every Airflow."""
    with create_session() as session:
        rows = session.scalars(select(Variable))
        return {row.key: row.val for row in rows if row.key.startswith(("xws.barrier.", "xws.task."))}


def unmoved():
    """From 3.4 on a clear empties a task's store, so a launch keeps a copy of its records in its ledger."""
    return [key for key in stored() if AIRFLOW < (3, 4) or not key.endswith(".ledger")]


def ledger():
    [value] = [value for key, value in stored().items() if key.endswith(".ledger")]
    return json.loads(value)


@pytest.fixture
def upgrade(monkeypatch):
    """State is kept as on an older Airflow until the test calls this. tests/upgrade has the real thing."""
    monkeypatch.setattr(access, "HAS_STATE_STORES", False)
    return lambda: monkeypatch.setattr(access, "HAS_STATE_STORES", True)


@in_variables
def test_however_many_runs_there_are_a_sensor_and_a_launch_keep_one_variable_each(run_dag, company, monkeypatch):
    monkeypatch.setattr(variables, "ARCHIVED_RECORDS", 2)
    company.finance.job(98, run_duration=0, run_outcome="DRIVER_ERROR")
    run_dag(closing())
    results = []
    for job_id in (99, 98, 99):
        company.complete_both()
        results.append(run_dag(closing(job_id)))

    assert [result.state for result in results] == ["success", "failed", "success"]
    assert len(stored()) == 3, "the sensor also has a page of receipts"
    assert (len(ledger()["finished"]), ledger()["open"]) == (2, {})
    assert results[0].clear("launch").state == "success"
    assert len(company.close.launched) == 2, "with its record gone, the token leads back to the same run"


@in_variables
def test_the_record_of_an_abandoned_launch_goes_in_the_end(run_dag, company, monkeypatch):
    company.finance.job(98)
    company.complete_both()

    def abandon(_trigger):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_dag(closing(98, since=timedelta(hours=1)), on_defer=abandon)
    assert len(stored()) == 2

    monkeypatch.setattr(variables, "ABANDONED_SECONDS", -1)
    run_dag(closing(since=timedelta(hours=1)))
    assert (len(stored()), ledger()["open"]) == (1, {})


@in_variables
def test_a_rescheduled_sensor_leaves_no_variable(run_dag, company):
    company.sales.complete()
    company.rates.start().finish(at=timedelta(seconds=5))
    with DAG("close", schedule=None) as dag:
        options = {"deferrable": False, "mode": "reschedule", "poke_interval": 1, "timeout": 60}
        JobCompletionSensor(task_id="wait", jobs=[EU, US], since=timedelta(hours=1), **options)
    assert run_dag(dag).state == "success"
    assert stored() == {}


@pytest.mark.needs_airflow("3.0", reason="the API server reports its own faults as a missing Variable")
@pytest.mark.parametrize("failing_reads", [1, 2, 1000])
def test_a_passing_fault_is_not_taken_for_a_barrier_with_no_state(
    run_dag, company, upgrade, monkeypatch, failing_reads
):
    run_dag(closing())
    firing = company.complete_both()
    read, faults = MetastoreBackend.get_variable, iter(range(failing_reads))

    def flaky(*args, **kwargs):
        if next(faults, None) is not None:
            raise OSError("the database has gone away")
        return read(*args, **kwargs)

    with monkeypatch.context() as outage:
        outage.setattr(MetastoreBackend, "get_variable", flaky)
        result = run_dag(closing())
    if result.state == "failed":
        assert "could not be read" in str(result.error("wait"))
        result = result.clear()
    assert company.received() == [firing]


@pytest.mark.needs_airflow(before="3.0", reason="a task reads the database itself")
def test_neither_a_secrets_backend_nor_a_lost_key_hides_the_state(run_dag, company, monkeypatch):
    run_dag(closing())
    monkeypatch.setenv(f"AIRFLOW_VAR_{STATE.upper()}", "{}")
    firing = company.complete_both()
    assert run_ids(run_dag(closing()).xcom("wait")) == firing

    with create_session() as session:
        session.execute(text("update variable set val = 'garbled', is_encrypted = true"))
    assert "could not be decrypted" in str(run_dag(closing()).error("wait"))


@in_variables
def test_a_variable_that_was_edited_by_hand_is_named_and_left(run_dag, company):
    with create_session() as session:
        session.add(Variable(key=STATE, val="{"))
    assert f"The Variable {STATE} is not JSON" in str(run_dag(closing()).error("wait"))
    assert stored() == {STATE: "{"}


@upgraded
def test_claims_the_cursor_and_the_launch_s_record_all_move(run_dag, company, upgrade):
    run_dag(closing())
    first = company.complete_both()
    before = run_dag(closing())
    held = company.sales.complete()
    run_dag(closing())
    assert len(stored()) == 3  # the state, the receipts and the launch's ledger

    upgrade()
    second = [str(held.run_id), str(company.rates.complete().run_id)]
    company.advance(2)
    run_dag(closing())
    assert STATE not in stored()
    before.clear()
    assert company.received() == [first, second, first], "only its record tells a cleared launch to start a new run"
    assert unmoved() == []


@upgraded
def test_a_variable_that_outlived_its_move_does_not_come_back(run_dag, company, upgrade):
    run_dag(closing())
    stale = stored()[STATE]
    upgrade()
    firing = company.complete_both()
    run_dag(closing())
    with create_session() as session:
        session.add(Variable(key=STATE, val=stale))

    assert run_dag(closing()).states["wait"] == "failed"
    assert (company.received(), unmoved()) == ([firing], [])


@pytest.mark.needs_airflow(before="3.1", reason="the asset is refused")
def test_the_asset_names_the_version_that_it_needs():
    with pytest.raises(ValueError, match=rf"needs Airflow 3.1 or later, and this is {AIRFLOW[0]}.*JobCompletionSensor"):
        job_completion_asset("inputs", jobs=[EU, US])


def test_names_that_read_alike_get_variables_of_their_own():
    names = ["a.b/c", "a/b.c", "A/b.c", "é", "è", "x" * 999, "x" * 1000]
    keys = {BarrierVariables(name).variable("progress").lower() for name in names}
    assert len(keys) == len(names)
    assert all(len(key) <= 250 and key.isascii() and "/" not in key for key in keys)

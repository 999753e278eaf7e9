"""`arm` and the temporary database, with a plain `dag.test()` as users call it."""

import os
import runpy
from contextlib import closing
from pathlib import Path
from sqlite3 import connect
from textwrap import dedent, indent

import pytest
from airflow import settings
from airflow.models.dagrun import DagRun
from airflow.utils.session import create_session
from sqlalchemy import select

from airflow_provider_xws.airflow_io.compat import AIRFLOW
from airflow_provider_xws.testing import Fault, arm, temporary_database

HEADER = """
from airflow import DAG
from airflow_provider_xws import *

JOBS = [{"databricks_conn_id": "eu", "job_id": 11}]
called = []
note = lambda context: called.append(context)

def sensor(task_id="wait", jobs=JOBS, **arguments):
    return JobCompletionSensor(task_id=task_id, jobs=jobs, **{"timeout": 0} | arguments)

def launch(task_id="launch"):
    return LaunchJobOperator(task_id=task_id, databricks_conn_id="eu", job_id=99)

with DAG("own", schedule=None, on_success_callback=note, on_failure_callback=note) as dag:
"""


@pytest.fixture
def parse():
    """`parse(tasks)` puts a DAG file in Airflow's DAG folder, and returns its names."""
    path = Path(settings.DAGS_FOLDER, "own.py")

    def parse(tasks):
        path.write_text(HEADER + indent(dedent(tasks), "    "))
        return runpy.run_path(str(path))

    yield parse
    path.unlink(missing_ok=True)


@pytest.fixture
def eu(databricks_emulator):
    workspace = databricks_emulator.workspace(111)
    databricks_emulator.connect("eu", workspace)
    workspace.job(11)
    workspace.job(99, run_duration=0)
    return workspace


def test_only_what_ends_after_the_first_arm_counts(airflow_database, parse, eu):
    dag = parse("sensor()")["dag"]
    eu.jobs[11].complete()
    arm(dag)
    after = eu.jobs[11].complete()
    arm(dag)
    [completion] = dag.test().get_task_instance("wait").xcom_pull(task_ids="wait")
    assert completion["run_id"] == str(after.run_id)


def test_it_arms_every_sensor_and_runs_nothing_else(airflow_database, parse, eu):
    names = parse("""
        hooks = dict(on_execute_callback=note, on_skipped_callback=note, on_failure_callback=note, pre_execute=note)
        first, second = sensor("first", timeout=600, **hooks), sensor("second", deferrable=False, mode="reschedule")
        launch("setup").as_setup() >> first >> second >> launch() >> launch("teardown").as_teardown()
    """)
    dag = names["dag"]
    arm(dag)
    assert (names["called"], eu.jobs[99].launched) == ([], [])
    assert (dag.get_task("first").timeout, dag.get_task("first").soft_fail) == (600, False)
    with create_session() as session:
        assert session.scalars(select(DagRun)).all() == []

    eu.jobs[11].complete()
    assert {ti.state for ti in dag.test().get_task_instances()} == {"success"}
    assert names["called"]


def test_templates_see_the_run_conf(airflow_database, parse, eu):
    dag = parse("""sensor(jobs=[{"databricks_conn_id": "eu", "job_id": "{{ dag_run.conf['job'] }}"}])""")["dag"]
    arm(dag, run_conf={"job": 11})
    eu.jobs[11].complete()
    assert dag.test(run_conf={"job": 11}).state == "success"


def test_a_missing_job_is_named(airflow_database, parse, eu):
    eu.jobs[11].delete()
    cause = "See its log" if (3, 0) <= AIRFLOW < (3, 3) else "job 11"  # their `dag.test()` tells a callback no error
    with pytest.raises(RuntimeError, match=rf"(?s)Task 'wait' could not arm.*{cause}"):
        arm(parse("sensor()")["dag"])


def test_a_workspace_that_is_down_is_an_error(airflow_database, parse, eu):
    eu.inject(Fault.SERVER_ERROR, times=None)
    with pytest.raises(RuntimeError, match="A workspace did not answer"):
        arm(parse("sensor()")["dag"])


def test_a_dag_with_nothing_to_arm_is_refused(airflow_database, parse):
    with pytest.raises(ValueError, match="nothing to arm"):
        arm(parse("sensor(since=3600)")["dag"])


def test_a_lasting_database_is_neither_seen_nor_changed(run_dag, parse, eu, pytestconfig):
    def settings_in_environment():  # every task that runs also sets AIRFLOW_CTX_... variables
        return {name: value for name, value in os.environ.items() if name.startswith("AIRFLOW__")}

    def dump():
        with closing(connect(settings.engine.url.database)) as database:
            return list(database.iterdump())

    dag = parse("sensor() >> launch()")["dag"]
    run_dag(dag)
    eu.jobs[11].complete()
    before = dump(), settings_in_environment()
    with pytest.raises(RuntimeError, match="Use the fixture airflow_database"):
        arm(dag)

    with temporary_database(pytestconfig.cache.mkdir("xws")):
        arm(dag)
        assert dag.test().state == "failed"

    assert (dump(), settings_in_environment()) == before
    assert run_dag(dag).state == "success"


def test_state_outside_the_database_is_refused(monkeypatch):
    monkeypatch.setenv("AIRFLOW__STATE_STORE__BACKEND", "company.RedisBackend")
    with pytest.raises(RuntimeError, match=r"\[state_store\] backend keeps state outside"), temporary_database():
        pass

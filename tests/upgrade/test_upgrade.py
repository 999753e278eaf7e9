"""Barriers that are half filled on a real Airflow 3.2 fire once on 3.3, after its database has been migrated.

`make upgrade-test` runs this, with the older environment's interpreter in XWS_OLD_PYTHON.
"""

import base64
import json
import os
from datetime import timedelta

import pytest

from tests.crash.postgres import scratch_postgres
from tests.support.local_airflow import LocalAirflow

pytestmark = pytest.mark.real_airflow

DAG_FILE = """
from airflow import DAG
from airflow_provider_xws import ClaimCompletionsOperator, JobCompletionSensor, LaunchJobOperator, job_completion_asset

JOBS = [{"databricks_conn_id": "eu", "job_id": 11}, {"databricks_conn_id": "us", "job_id": 22}]

with DAG("with_sensor", schedule=None):
    wait = JobCompletionSensor(task_id="wait", jobs=JOBS, poke_interval=1)
    wait >> LaunchJobOperator(task_id="launch", databricks_conn_id="eu", job_id=98, poke_interval=1)

inputs = job_completion_asset("inputs", jobs=JOBS, poke_interval=1)
with DAG("with_asset", schedule=[inputs], max_active_runs=1):
    claim = ClaimCompletionsOperator(task_id="claim", asset=inputs)
    claim >> LaunchJobOperator(task_id="launch", databricks_conn_id="eu", job_id=99, poke_interval=1)
"""


def variables(api):
    """The keys of those that hold a barrier's state."""
    keys = [row["key"] for row in api.request("GET", "/api/v2/variables")["variables"]]
    return [key for key in keys if key.startswith("xws.barrier.")]


def received(job):
    return [[int(e["run_id"]) for e in json.loads(run.parameters["upstream_completions"])] for run in job.launched]


@pytest.fixture
def database_url():
    """On SQLite, Airflow's migration to 3.3 rebuilds the table of triggers, and deferred tasks go with the old one."""
    with scratch_postgres() as url:
        yield url


def test_half_filled_barriers_fire_once_after_the_upgrade(databricks_emulator, database_url, tmp_path):
    eu, us = databricks_emulator.workspace(111), databricks_emulator.workspace(222)
    sales, rates = eu.job(11), us.job(22)
    by_sensor, by_asset = eu.job(98, run_duration=0), eu.job(99, run_duration=0)
    rates.complete(end=timedelta(hours=-1))
    (dags := tmp_path / "dags").mkdir()
    (dags / "close.py").write_text(DAG_FILE)
    site = {
        "connections": {"eu": eu.connection(), "us": us.connection()},
        "database_url": database_url,
        "env": {"AIRFLOW__CORE__FERNET_KEY": base64.urlsafe_b64encode(os.urandom(32)).decode()},
    }

    with LocalAirflow(dags, python=os.environ["XWS_OLD_PYTHON"], **site) as old:
        api = old.api
        assert api.request("GET", "/api/v2/version")["version"].startswith("3.2.")
        api.unpause("with_asset")
        api.unpause("with_sensor")
        waiting = api.trigger("with_sensor")
        api.wait_for_task("with_sensor", waiting, "wait", "deferred")
        api.wait_until(lambda: any(key.endswith(".arming") for key in variables(api)), "the watcher to arm")

        held = sales.complete()
        api.wait_until(lambda: f"satisfied: run {held.run_id}" in old.log("triggerer-1"), "the watcher to see that run")
        api.wait_until(
            lambda: str(held.run_id) in json.dumps(api.xcom("with_sensor", waiting, "wait", "xws_report")),
            "the sensor's trigger to report it",
        )
        assert any(key.endswith(".state") for key in variables(api))

    with LocalAirflow(dags, **site) as new:
        api = new.api
        assert api.request("GET", "/api/v2/version")["version"].startswith("3.3.")
        api.wait_until(
            lambda: not any(key.endswith(".arming") for key in variables(api)), "the watcher to move its state"
        )
        assert received(by_sensor) == received(by_asset) == []

        firing = [held.run_id, rates.complete().run_id]
        api.wait_for_task("with_sensor", waiting, "launch", "success")
        claiming = api.wait_until(lambda: api.runs("with_asset"), "the asset to start a DAG run")[0]["dag_run_id"]
        api.wait_for_task("with_asset", claiming, "launch", "success")

        # Further DAG runs find the firing taken.
        api.wait_for_task("with_asset", api.trigger("with_asset"), "claim", "skipped")
        api.wait_for_task("with_sensor", api.trigger("with_sensor"), "wait", "deferred")
        assert received(by_sensor) == received(by_asset) == [firing]
        assert variables(api) == []

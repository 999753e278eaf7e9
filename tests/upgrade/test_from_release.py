"""Work that an earlier release left half done on a real Airflow is finished, once, by today's package."""

import json
import os
import subprocess
from datetime import timedelta
from pathlib import Path

import pytest

from tests.real.on_call import OnCall
from tests.support.local_airflow import LocalAirflow

pytestmark = pytest.mark.real_airflow

RELEASES = {"0.1.0": "d7b6368", "0.2.0": "ab44489"}
PROJECT = Path(__file__).parents[2]

DAG_FILE = """
from airflow import DAG
from airflow_provider_xws import ClaimCompletionsOperator, JobCompletionSensor, LaunchJobOperator, job_completion_asset

JOBS = [{"databricks_conn_id": "eu", "job_id": 11}, {"databricks_conn_id": "us", "job_id": 22}]


def launch(job_id):
    return LaunchJobOperator(task_id="launch", databricks_conn_id="eu", job_id=job_id, poke_interval=1)


with DAG("with_sensor", schedule=None):
    JobCompletionSensor(task_id="wait", jobs=JOBS, poke_interval=1, retries=0) >> launch(97)

inputs = job_completion_asset("inputs", jobs=JOBS, poke_interval=1)
with DAG("with_asset", schedule=[inputs], max_active_runs=1):
    ClaimCompletionsOperator(task_id="claim", asset=inputs, retries=0) >> launch(98)

with DAG("mid_run", schedule=None):
    jobs = [{"databricks_conn_id": "eu", "job_id": 33}]
    JobCompletionSensor(task_id="wait", jobs=jobs, poke_interval=1, retries=0) >> launch(99)
"""

# Periods and orders came with 0.2.0.
DATED_DAG = """
jobs = [{"databricks_conn_id": "eu", "job_id": job_id, "date_from": "date"} for job_id in (44, 55, 66)]
dates = job_completion_asset("dates", jobs=jobs, period="day", timezone="UTC", poke_interval=1)
with DAG("with_period", schedule=[dates], max_active_runs=1):
    ClaimCompletionsOperator(task_id="claim", asset=dates, retries=0) >> launch(96)
"""

# Each component says which package it has loaded. The scheduler's imports spare its tasks, which are forks, seconds.
PLUGIN = """
import os
import sys

import airflow_provider_xws

print("Loaded", os.path.realpath(airflow_provider_xws.__file__))
if "scheduler" in sys.argv:
    import airflow.providers.databricks.hooks.databricks
    import databricks.sdk
"""


def extract_release(commit, folder):
    archive = subprocess.run(["git", "archive", commit, "airflow_provider_xws"], cwd=PROJECT, capture_output=True)
    if archive.returncode:
        pytest.fail(
            f"The released commit {commit} is not in this clone ({archive.stderr.decode().strip()}). "
            "Run this test in a git clone with its whole history: `git fetch --unshallow` completes a shallow one.",
            pytrace=False,
        )
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)


def assert_runs(airflow, project):
    loaded = f"Loaded {project.resolve() / 'airflow_provider_xws' / '__init__.py'}"
    for name in ("scheduler-1", "triggerer-1"):
        airflow.api.wait_until(lambda name=name: loaded in airflow.log(name), f"{name} to load {project}")


def barrier_states(api):
    """Each barrier's records in the asset state store, by the asset's name and the key."""
    return {
        asset["name"]: {
            row["key"]: row["value"]
            for row in api.request("GET", f"/api/v2/assets/{asset['id']}/state-store")["asset_state_store"]
        }
        for asset in api.request("GET", "/api/v2/assets")["assets"]
    }


def armings(api):
    """The ids of the armings that each barrier's records name. Each arming has a new, random one."""
    return {
        name: {record["arming"][0] for key, record in records.items() if key in ("state", "arming", "progress")}
        for name, records in barrier_states(api).items()
        if records.keys() & {"state", "arming"}
    }


def received(job):
    return [[int(e["run_id"]) for e in json.loads(run.parameters["upstream_completions"])] for run in job.launched]


class HalfFilledPeriod:
    """At the upgrade one job has completed, one is waived, and one has yet to run."""

    def __init__(self, workspace):
        self._jobs = [workspace.job(job_id) for job_id in (44, 55, 66)]
        self._close = workspace.job(96, run_duration=0)
        self._day = (workspace.now() - timedelta(days=1)).date().isoformat()
        self._run_ids = []

    def begin(self, airflow):
        api, self._on_call = airflow.api, OnCall(airflow)
        api.wait_until(lambda: "dates" in armings(api), "the dated watcher to arm")
        self._complete(0)
        self._on_call.xws("waive", "dates", "--job", "55", "--period", self._day, "--reason", "It is down.", "--yes")

        def is_stored():
            progress = json.dumps(barrier_states(api)["dates"].get("progress"))
            return str(self._run_ids[0]) in progress and "It is down." in progress

        api.wait_until(is_stored, "the watcher to store the run and the waiver")

    def finish(self, api):
        assert self._close.launched == []
        self._complete(2)
        claiming = api.wait_until(lambda: api.runs("with_period"), "the period to fire")[0]["dag_run_id"]
        api.wait_for_task("with_period", claiming, "launch", "success")
        api.wait_for_task("with_period", api.trigger("with_period"), "claim", "skipped")
        [receipt] = self._on_call.xws("history", "dates")["receipts"]
        assert (receipt["period"], receipt["missing"][0]["waiver"]["reason"]) == (self._day, "It is down.")
        assert received(self._close) == [self._run_ids]

    def _complete(self, position):
        self._run_ids.append(self._jobs[position].complete(parameters={"date": self._day}).run_id)


@pytest.mark.parametrize("release", RELEASES)
def test_nothing_arms_again_and_each_firing_launches_once(databricks_emulator, tmp_path, release):
    released, installed = tmp_path / "released", tmp_path / "installed"
    extract_release(RELEASES[release], released)
    installed.symlink_to(released)
    has_periods = release != "0.1.0"
    for folder, text in (("dags", DAG_FILE + DATED_DAG * has_periods), ("plugins", PLUGIN)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / f"upgrade_{folder}.py").write_text(text)

    eu, us = databricks_emulator.workspace(111), databricks_emulator.workspace(222)
    sales, rates, orders = eu.job(11), us.job(22), eu.job(33)
    by_sensor, by_asset, long_job = eu.job(97, run_duration=0), eu.job(98, run_duration=0), eu.job(99)
    period = HalfFilledPeriod(eu)
    rates.complete(end=timedelta(hours=-1))
    env = {
        "PYTHONPATH": os.pathsep.join([str(installed), os.environ["PYTHONPATH"]]),
        "AIRFLOW__CORE__PLUGINS_FOLDER": str(tmp_path / "plugins"),
        "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
        "AIRFLOW__TRIGGERER__TRIGGERER_HEALTH_CHECK_THRESHOLD": "10",  # when a dead triggerer's triggers move on
    }
    connections = {"eu": eu.connection(), "us": us.connection()}

    with LocalAirflow(tmp_path / "dags", connections=connections, env=env) as airflow:
        api = airflow.api
        api.wait_for_dag("with_sensor")
        waiting, launching = api.trigger("with_sensor"), api.trigger("mid_run")
        api.wait_for_task("with_sensor", waiting, "wait", "deferred")
        api.wait_for_task("mid_run", launching, "wait", "deferred")
        api.wait_until(lambda: "inputs" in armings(api), "the watcher to arm")

        held, order = sales.complete(), orders.complete()

        def is_stored():
            rates.complete("USER_CANCELED")  # a run that is read in its last second is stored only at the next change
            return str(held.run_id) in json.dumps(barrier_states(api)["inputs"].get("progress"))

        api.wait_until(is_stored, "the watcher to store that run")
        api.wait_until(
            lambda: str(held.run_id) in json.dumps(api.xcom("with_sensor", waiting, "wait", "xws_report")),
            "the sensor's trigger to report it",
        )
        api.wait_for_task("mid_run", launching, "launch", "deferred")
        if has_periods:
            period.begin(airflow)
        assert_runs(airflow, released)
        armed = armings(api)
        assert [len(ids) for ids in armed.values()] == [1] * (3 + has_periods)

        for name in airflow.components:
            airflow.kill(name)
        installed.unlink()
        installed.symlink_to(PROJECT)
        eu.runs_by_token.clear()  # so only the launch's own record can prevent a second run
        for name in airflow.components:
            airflow.start(name)
        assert_runs(airflow, PROJECT)
        reads = us.requests.total("runs/list")
        api.wait_until(lambda: us.requests.total("runs/list") > reads + 2, "the triggers to read again")
        assert received(by_sensor) == received(by_asset) == []

        firing = [held.run_id, rates.complete().run_id]
        long_job.launched[0].finish()
        api.wait_for_task("mid_run", launching, "launch", "success")
        api.wait_for_task("with_sensor", waiting, "launch", "success")
        claiming = api.wait_until(lambda: api.runs("with_asset"), "the asset to start a DAG run")[0]["dag_run_id"]
        api.wait_for_task("with_asset", claiming, "launch", "success")

        # Further DAG runs find the firings taken.
        further = {dag_id: api.trigger(dag_id) for dag_id in ("with_asset", "with_sensor", "mid_run")}
        api.wait_for_task("with_asset", further["with_asset"], "claim", "skipped")
        api.wait_for_task("with_sensor", further["with_sensor"], "wait", "deferred")
        api.wait_for_task("mid_run", further["mid_run"], "wait", "deferred")
        assert received(by_sensor) == received(by_asset) == [firing]
        assert received(long_job) == [[order.run_id]]
        if has_periods:
            period.finish(api)
        assert armings(api) == armed

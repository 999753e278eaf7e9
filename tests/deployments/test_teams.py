"""One real Airflow in multi-team mode, with a bundle of a team and a bundle of none."""

import json
import shutil

import pytest

from airflow_provider_xws.airflow_io.compat import AIRFLOW
from airflow_provider_xws.airflow_io.stores.variables import BarrierVariables
from airflow_provider_xws.core.stored import keys
from airflow_provider_xws.core.stored.records import STATE
from airflow_provider_xws.testing import Emulator
from tests.crash.orders import browser
from tests.deployments.main_job import DAGS, add_workspaces, assert_each_dag_run_launches_once
from tests.real.on_call import OnCall
from tests.support.local_airflow import LocalAirflow

pytestmark = [pytest.mark.timeout(900), pytest.mark.needs_airflow("3.2", reason="multi-team mode")]

TEAM = "ledger"
TEAM_DAGS = """
from airflow.sdk import DAG
from airflow_provider_xws import ClaimCompletionsOperator, JobCompletionSensor, LaunchJobOperator, job_completion_asset

def barrier(conn_id, *job_ids):
    return dict(jobs=[{"databricks_conn_id": conn_id, "job_id": job_id} for job_id in job_ids], poke_interval=1)

with DAG("on_workers", schedule=None):
    wait = JobCompletionSensor(task_id="wait", **barrier("own", 1, 2), deferrable=False, mode="reschedule")
    wait >> LaunchJobOperator(task_id="launch", databricks_conn_id="own", job_id=9, poke_interval=1, deferrable=False)

with DAG("deferred", schedule=None):
    wait = JobCompletionSensor(task_id="wait", **barrier("own", 3, 4))
    wait >> LaunchJobOperator(task_id="launch", databricks_conn_id="own", job_id=8, poke_interval=1)

with DAG("timing_out", schedule=None):
    JobCompletionSensor(task_id="wait", **barrier("own", 5) | {"poke_interval": 600}, since=0, timeout=15)

with DAG("upgraded", schedule=None):
    JobCompletionSensor(task_id="wait", **barrier("own", 5), retries=0)

for dag_id, conn_id in {"with_asset": "eu", "asset_with_own_connection": "own"}.items():
    inputs = job_completion_asset(dag_id, **barrier(conn_id, 6))
    with DAG(dag_id, schedule=[inputs]):
        ClaimCompletionsOperator(task_id="claim", asset=inputs)
"""


class TeamsAirflow(LocalAirflow):
    def _prepare_database(self):
        """A bundle can name its team only once that exists."""
        bundles = self._env.pop("AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST")
        super()._prepare_database()
        self._set_up("teams", "create", TEAM)
        self._env["AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST"] = bundles
        if AIRFLOW >= (3, 3):  # before, any triggerer runs a team's triggers
            self._commands["triggerer-2"] += ["--team-name", TEAM]


def bundle(folder, **fields):
    classpath = "airflow.dag_processing.bundles.local.LocalDagBundle"
    return {"name": folder.name, "classpath": classpath, "kwargs": {"path": str(folder)}, **fields}


@pytest.fixture(scope="module")
def airflow(tmp_path_factory):
    shared, own = tmp_path_factory.mktemp("shared"), tmp_path_factory.mktemp("own")
    shutil.copy(DAGS / "close.py", shared)
    (own / "ledger.py").write_text(TEAM_DAGS)
    env = {
        "AIRFLOW__CORE__MULTI_TEAM": "True",
        "AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST": json.dumps([bundle(shared), bundle(own, team_name=TEAM)]),
    }
    with TeamsAirflow(shared, env=env, triggerers=2) as airflow:
        yield airflow


@pytest.fixture(scope="module")
def emulator():
    with Emulator() as emulator:
        yield emulator


@pytest.fixture(scope="module")
def workspaces(airflow, emulator):
    return add_workspaces(airflow.api, emulator)


@pytest.fixture(scope="module")
def own(airflow, emulator):
    workspace = emulator.workspace()
    connection = {"connection_id": "own", "team_name": TEAM, **workspace.connection()}
    airflow.api.request("POST", "/api/v2/connections", connection)
    return workspace


@pytest.fixture(scope="module")
def on_call(airflow):
    return OnCall(airflow)


def start(api, dag_id):
    api.unpause(dag_id)
    return api.trigger(dag_id)


def test_the_main_job_runs_in_a_dag_with_no_team(airflow, workspaces):
    assert_each_dag_run_launches_once(airflow.api, *workspaces)


@pytest.mark.parametrize(
    ("dag_id", "job_ids", "waiting"),
    [("on_workers", (1, 2, 9), "up_for_reschedule"), ("deferred", (3, 4, 8), "deferred")],
)
def test_a_teams_tasks_work_with_its_connection_and_take_orders(airflow, own, on_call, dag_id, job_ids, waiting):
    api = airflow.api
    first, second, close = map(own.job, job_ids)

    def finish(run, launches):
        api.wait_until(lambda: len(close.launched) == launches, "its launch")
        api.wait_for_task(dag_id, run, "launch", "deferred" if waiting == "deferred" else "running")
        close.launched[-1].finish()
        assert api.wait_for_run(dag_id, run) == "success"

    run = start(api, dag_id)
    api.wait_for_task(dag_id, run, "wait", waiting)
    for job in (first, second):
        job.complete()
    finish(run, 1)

    run = api.trigger(dag_id)
    api.wait_for_task(dag_id, run, "wait", waiting)
    first.complete()
    on_call.xws("waive", f"{dag_id}/wait", "--job", str(job_ids[1]), "--reason", "It is broken.", "--yes")
    finish(run, 2)

    assert [len(json.loads(each.parameters["upstream_completions"])) for each in close.launched] == [2, 1]
    assert len(on_call.xws("history", f"{dag_id}/wait")["receipts"]) == 2
    for task_id in ("wait", "launch"):
        assert "a triggerer cannot see" not in api.task_log(dag_id, run, task_id, try_number=1)


def test_a_teams_sensor_times_out_before_its_interval_ends(airflow, own):
    api = airflow.api
    own.job(5)
    run = start(api, "timing_out")
    api.wait_for_task("timing_out", run, "wait", "deferred")

    assert api.wait_for_run("timing_out", run) == "failed"
    assert "Timed out with no firing" in api.task_log("timing_out", run, "wait", try_number=1)


def test_a_teams_task_reads_the_state_that_an_older_airflow_has_left_with_no_team(airflow, own):
    api, variable = airflow.api, BarrierVariables(keys.sensor_name("upgraded", "wait")).variable(STATE)
    api.request("POST", "/api/v2/variables", {"key": variable, "value": "{"})
    run = start(api, "upgraded")

    assert api.wait_for_run("upgraded", run) == "failed"
    assert f"The Variable {variable} is not JSON" in api.task_log("upgraded", run, "wait", try_number=1)


def test_an_asset_is_refused_in_a_teams_dag(airflow, workspaces):
    api, (eu, *_) = airflow.api, workspaces
    eu.job(6)
    run = start(api, "with_asset")

    assert api.wait_for_run("with_asset", run) == "failed"
    refusal = f"job_completion_asset does not work in a team's DAG, and this one belongs to team {TEAM!r}"
    assert refusal in api.task_log("with_asset", run, "claim", try_number=1)


def test_a_watcher_says_why_it_cannot_see_a_teams_connection(airflow, own, on_call):
    name, why = "asset_with_own_connection", "which a triggerer cannot see in multi-team mode"
    airflow.api.unpause(name)

    with browser(airflow) as page:
        airflow.api.wait_until(lambda: why in page.get("/xws/barrier", params={"name": name}).text, "its report")
    assert why in str(on_call.xws("status", name, code=1))

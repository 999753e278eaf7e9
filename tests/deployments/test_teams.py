"""One real Airflow in multi-team mode, with a bundle of a team and a bundle of none."""

import json
import shutil

import pytest

from airflow_provider_xws.testing import Emulator
from tests.deployments.main_job import DAGS, add_workspaces, assert_each_dag_run_launches_once
from tests.real.on_call import OnCall
from tests.support.local_airflow import LocalAirflow

pytestmark = [pytest.mark.timeout(900), pytest.mark.needs_airflow("3.3", reason="a triggerer for a team")]

TEAM = "ledger"
TEAM_DAGS = """
from airflow.sdk import DAG
from airflow_provider_xws import ClaimCompletionsOperator, JobCompletionSensor, LaunchJobOperator, job_completion_asset

def barrier(conn_id, *job_ids):
    return dict(jobs=[{"databricks_conn_id": conn_id, "job_id": job_id} for job_id in job_ids], poke_interval=1)

with DAG("on_workers", schedule=None):
    wait = JobCompletionSensor(task_id="wait", **barrier("own", 1, 2), deferrable=False, mode="reschedule")
    wait >> LaunchJobOperator(task_id="launch", databricks_conn_id="own", job_id=9, poke_interval=1, deferrable=False)

with DAG("with_cursor", schedule=None):
    JobCompletionSensor(task_id="wait", **barrier("eu", 3))

inputs = job_completion_asset("inputs", **barrier("eu", 3))
with DAG("with_asset", schedule=[inputs]):
    ClaimCompletionsOperator(task_id="wait", asset=inputs)

with DAG("shared_connection", schedule=None):
    wait = JobCompletionSensor(task_id="wait", **barrier("eu", 4), since=0)
    wait >> LaunchJobOperator(task_id="launch", databricks_conn_id="finance", job_id=8, poke_interval=1)

with DAG("own_connection", schedule=None):
    JobCompletionSensor(task_id="wait", **barrier("own", 5), since=0, retries=0)
"""


class TeamsAirflow(LocalAirflow):
    def _prepare_database(self):
        """A bundle can name its team only once that exists."""
        bundles = self._env.pop("AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST")
        super()._prepare_database()
        self._set_up("teams", "create", TEAM)
        self._env["AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST"] = bundles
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
        "AIRFLOW__XWS__ERROR_GRACE_SECONDS": "5",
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


def start(api, dag_id):
    api.unpause(dag_id)
    return api.trigger(dag_id)


def test_the_main_job_runs_in_a_dag_with_no_team(airflow, workspaces):
    assert_each_dag_run_launches_once(airflow.api, *workspaces)


def test_a_teams_tasks_work_on_workers_with_its_connection_and_take_orders(airflow, own):
    api, on_call = airflow.api, OnCall(airflow)
    first, second, close = own.job(1), own.job(2), own.job(9, run_duration=0)
    run = start(api, "on_workers")
    api.wait_for_task("on_workers", run, "wait", "up_for_reschedule")
    for job in (first, second):
        job.complete()
    assert api.wait_for_run("on_workers", run) == "success"

    run = api.trigger("on_workers")
    api.wait_for_task("on_workers", run, "wait", "up_for_reschedule")
    first.complete()
    on_call.xws("waive", "on_workers/wait", "--job", "2", "--reason", "It is broken.", "--yes")
    assert api.wait_for_run("on_workers", run) == "success"

    assert [len(json.loads(each.parameters["upstream_completions"])) for each in close.launched] == [2, 1]
    assert len(on_call.xws("history", "on_workers/wait")["receipts"]) == 2


@pytest.mark.parametrize(
    ("dag_id", "feature"),
    [("with_cursor", "A deferrable sensor with a cursor"), ("with_asset", "job_completion_asset")],
)
def test_what_shares_state_with_a_triggerer_is_refused_in_a_teams_dag(airflow, workspaces, dag_id, feature):
    api = airflow.api
    run = start(api, dag_id)

    assert api.wait_for_run(dag_id, run) == "failed"
    refusal = f"{feature} does not work in a team's DAG, and this one belongs to team {TEAM!r}"
    assert refusal in api.task_log(dag_id, run, "wait", try_number=1)


def test_a_teams_tasks_defer_with_since_and_a_connection_of_no_team(airflow, workspaces):
    api, (eu, _, finance) = airflow.api, workspaces
    job, close = eu.job(4), finance.job(8)
    run = start(api, "shared_connection")
    api.wait_for_task("shared_connection", run, "wait", "deferred")
    job.complete()
    api.wait_for_task("shared_connection", run, "launch", "deferred")
    [launched] = close.launched
    launched.finish()
    assert api.wait_for_run("shared_connection", run) == "success"


def test_a_trigger_says_why_it_cannot_see_a_teams_connection(airflow, own):
    api = airflow.api
    own.job(5)
    run = start(api, "own_connection")

    assert api.wait_for_run("own_connection", run) == "failed"
    assert "is a team's, which a triggerer cannot see in multi-team mode" in api.task_log("own_connection", run, "wait")

"""Two schedulers and two triggerers on PostgreSQL, set to notice a death in seconds."""

from pathlib import Path

import pytest

from airflow_provider_xws.testing import Emulator
from tests.crash.kills import Killer
from tests.crash.pipeline import Pipeline
from tests.crash.postgres import scratch_postgres
from tests.support.local_airflow import LocalAirflow

UPSTREAM_JOB_IDS = {"asset": 1, "sensor": 2, "no_retries": 3}

SETTINGS = {
    "CORE__PARALLELISM": 2,
    "CORE__PLUGINS_FOLDER": Path(__file__).parent / "plugins",
    "CORE__DEFAULT_TASK_RETRY_DELAY": 1,
    "SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": 0.5,
    "SCHEDULER__SCHEDULER_HEARTBEAT_SEC": 2,
    "SCHEDULER__SCHEDULER_HEALTH_CHECK_THRESHOLD": 10,
    "SCHEDULER__ORPHANED_TASKS_CHECK_INTERVAL": 2,
    "SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": 45,
    "SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT_DETECTION_INTERVAL": 2,
    "TRIGGERER__JOB_HEARTBEAT_SEC": 2,
    "TRIGGERER__TRIGGERER_HEALTH_CHECK_THRESHOLD": 8,
    # Workers give up on the API server before it is back, so that its death does break their calls.
    "WORKERS__EXECUTION_API_RETRIES": 3,
    "WORKERS__EXECUTION_API_RETRY_WAIT_MAX": 2,
}


@pytest.fixture(scope="package")
def emulator():
    with Emulator() as emulator:
        yield emulator


@pytest.fixture(scope="package")
def traps(tmp_path_factory):
    return tmp_path_factory.mktemp("traps")


@pytest.fixture(scope="package")
def airflow(traps):
    env = {f"AIRFLOW__{name}": str(value) for name, value in SETTINGS.items()} | {"CRASH_TRAPS": str(traps)}
    dags = Path(__file__).parent / "dags"
    with (
        scratch_postgres() as url,
        LocalAirflow(dags, database_url=url, env=env, schedulers=2, triggerers=2) as airflow,
    ):
        yield airflow


@pytest.fixture(scope="package")
def pipelines(airflow, emulator):
    def workspace(conn_id):
        # In the database, so that a worker needs the API server to look it up.
        made = emulator.workspace()
        airflow.api.request("POST", "/api/v2/connections", {"connection_id": conn_id, **made.connection()})
        return made

    eu, us = workspace("eu"), workspace("us")
    return {
        dag_id: Pipeline(airflow, dag_id, [eu.job(job_id), us.job(job_id)], workspace(dag_id).job(99, run_duration=0))
        for dag_id, job_id in UPSTREAM_JOB_IDS.items()
    }


@pytest.fixture
def killer(airflow, traps):
    return Killer(airflow, traps)

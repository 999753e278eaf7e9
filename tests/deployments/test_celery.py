"""One real Airflow with a Celery worker on Redis, a `base_url` that has a path, and XComs in object storage."""

import pytest

from airflow_provider_xws.testing import Emulator
from tests.crash.orders import browser
from tests.crash.postgres import scratch_postgres
from tests.deployments.main_job import DAGS, add_workspaces, assert_each_dag_run_launches_once
from tests.deployments.servers import scratch_redis
from tests.real.on_call import OnCall
from tests.support.local_airflow import LocalAirflow

pytestmark = pytest.mark.timeout(900)

PREFIX = "/data/airflow"


class CeleryAirflow(LocalAirflow):
    def _configure(self, port, unused_port):
        self.url = self.api.url = self.url + PREFIX
        return super()._configure(port, unused_port)

    def start_worker(self):
        self._spawn("worker", ["celery", "worker", "--skip-serve-logs", "--concurrency=2", "--without-mingle"])


def test_the_main_job_runs_on_a_celery_worker(tmp_path):
    with scratch_postgres() as database_url, scratch_redis() as broker_url, Emulator() as emulator:
        env = {
            "AIRFLOW__CORE__EXECUTOR": "CeleryExecutor",
            "AIRFLOW__CELERY__BROKER_URL": broker_url,
            "AIRFLOW__CORE__XCOM_BACKEND": "airflow.providers.common.io.xcom.backend.XComObjectStorageBackend",
            "AIRFLOW__COMMON_IO__XCOM_OBJECTSTORAGE_PATH": f"file://{tmp_path}",
            "AIRFLOW__COMMON_IO__XCOM_OBJECTSTORAGE_THRESHOLD": "0",
        }
        with CeleryAirflow(DAGS, database_url=database_url, env=env) as airflow:
            airflow.start_worker()

            run = assert_each_dag_run_launches_once(airflow.api, *add_workspaces(airflow.api, emulator))

            assert airflow.log("worker").count("succeeded in") >= 6  # each task once, and again after a deferral
            assert f"{PREFIX}/execution/task-instances/" in airflow.log("api-server")
            assert airflow.api.links("close", run, "launch")
            assert_reports_are_no_objects_and_the_others_may_go(airflow, tmp_path)


def assert_reports_are_no_objects_and_the_others_may_go(airflow, storage):
    objects = [path for path in storage.rglob("*") if path.is_file()]
    assert objects
    assert not [path for path in objects if '"report"' in path.read_text()]
    for path in objects:
        path.unlink()

    on_call = OnCall(airflow)
    assert [each["status"] for each in on_call.xws("status", "close/wait")] == ["fired"]
    assert len(on_call.xws("history", "close/wait")["receipts"]) == 2
    with browser(airflow) as page:
        assert "close/wait" in page.get("/xws/").raise_for_status().text
        page.get("/xws/barrier", params={"name": "close/wait"}).raise_for_status()

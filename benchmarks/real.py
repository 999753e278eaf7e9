"""Scenarios in a whole Airflow: workers, a scheduler, a triggerer and an API server, on PostgreSQL."""

import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

from sqlalchemy import Row, create_engine, text

from airflow_provider_xws.testing import Emulator, Workspace
from tests.crash.postgres import scratch_postgres
from tests.support.local_airflow import LocalAirflow

ROOT = Path(__file__).parent.parent
SETTINGS = {
    "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
    "AIRFLOW__CORE__DEFAULT_TASK_RETRY_DELAY": "30",
    "PYTHONDONTWRITEBYTECODE": "",  # an installed package has its bytecode
    "PYTHONPATH": str(ROOT),
}
# It spares each task seconds of imports, where only counts are measured.
PRELOAD = {"AIRFLOW__CORE__PLUGINS_FOLDER": str(ROOT / "tests/crash/plugins")}

SENSORS = """
from datetime import timedelta
from airflow.sdk import DAG
from airflow_provider_xws import JobCompletionSensor

for form, since in {"windows": timedelta(hours=6), "cursors": None}.items():
    with DAG(form, max_active_tasks=32):
        for number in range(24):
            jobs = [{"databricks_conn_id": form, "job_id": job_id} for job_id in range(1, 11)]
            JobCompletionSensor(task_id=f"wait_{number}", jobs=jobs, since=since)
"""

ASSETS = """
from airflow.sdk import DAG
from airflow_provider_xws import ClaimCompletionsOperator, LaunchJobOperator, job_completion_asset

for number in range({first}, {first} + 10):
    asset = job_completion_asset(f"inputs_{{number}}", jobs=[{{"databricks_conn_id": "eu", "job_id": 1}}])
    with DAG(f"close_{{number}}", schedule=[asset], max_active_runs=1):
        ClaimCompletionsOperator(task_id="claim", asset=asset) >> LaunchJobOperator(
            task_id="launch",
            databricks_conn_id="eu",
            job_id=99,
            job_parameters={{"asset": number}},
            wait_for_termination=False,
            retries=3,
        )
"""


class Site:
    def __init__(self, airflow: LocalAirflow, database_url: str) -> None:
        self.airflow = airflow
        self.api = airflow.api
        self._engine = create_engine(database_url)

    def row(self, query: str) -> Row:
        with self._engine.connect() as connection:
            return connection.execute(text(query)).one()

    def count(self, rows: str) -> int:
        return self.row(f"SELECT count(*) FROM {rows}")[0]

    def wait_until(self, is_so: Callable[[], bool], what: str, timeout: float = 600) -> None:
        self.api.wait_until(lambda: time.sleep(1) or is_so(), what, timeout)

    def stop_parsing(self) -> None:
        """Parsing would take a core from what is measured."""
        self.airflow.kill("dag-processor")


@contextmanager
def site(files: dict[str, str], workspaces: dict[str, Workspace], env: dict[str, str]) -> Iterator[Site]:
    connections = {name: workspace.connection() for name, workspace in workspaces.items()}
    with tempfile.TemporaryDirectory() as folder, scratch_postgres() as url:
        for name, code in files.items():
            Path(folder, f"{name}.py").write_text(code)
        with LocalAirflow(Path(folder), connections=connections, env=SETTINGS | env, database_url=url) as airflow:
            yield Site(airflow, url)


def sensors() -> dict:
    """The requests from the start of 24 sensors on the same 10 jobs, until each has reported what it waits for."""
    with Emulator() as emulator:
        workspaces = {form: emulator.workspace() for form in ("windows", "cursors")}
        for workspace in workspaces.values():
            for job in map(workspace.job, range(1, 11)):
                for days in range(30):
                    job.complete(end=-timedelta(days=days, hours=12))
        with site({"sensors": SENSORS}, workspaces, PRELOAD) as running:

            def start(form: str) -> int:
                running.api.wait_for_dag(form)
                before, run_id = workspaces[form].requests.total(), running.api.trigger(form)
                reports = f"xcom WHERE run_id = '{run_id}' AND key = 'xws_report' AND value::text NOT LIKE '%unread%'"
                running.wait_until(lambda: running.count(reports) == 24, "every sensor to wait")
                return workspaces[form].requests.total() - before

            figures = {"windows": start("windows"), "arming": start("cursors")}
            for job in workspaces["cursors"].jobs.values():
                job.complete()
            running.wait_until(lambda: running.count("dag_run WHERE state = 'success'") == 1, "the first firing")
            return figures | {"cursors": start("cursors")}


def assets(count: int = 1000) -> dict:
    """All the assets become ready at once."""
    with Emulator() as emulator:
        workspace = emulator.workspace()
        upstream, downstream = workspace.job(1), workspace.job(99, max_concurrent_runs=count)
        files = {f"assets_{first}": ASSETS.format(first=first) for first in range(0, count, 10)}
        with site(files, {"eu": workspace}, PRELOAD | {"AIRFLOW__TRIGGERER__CAPACITY": str(2 * count)}) as running:
            running.wait_until(lambda: running.count("trigger") == count, "every watcher to be registered", 1200)
            running.stop_parsing()
            armed = "asset_state_store WHERE key = 'arming'"
            running.wait_until(lambda: running.count(armed) == count, "every asset to arm", 1800)
            time.sleep(2)
            upstream.complete()
            began = time.monotonic()
            running.wait_until(lambda: len(downstream.launched) >= count, "every launch", 5 * count)
            seconds = time.monotonic() - began
            busy = ("dag_run WHERE state IN ('queued', 'running')", "asset_dag_run_queue")
            running.wait_until(lambda: not any(map(running.count, busy)), "the last DAG runs to end", 5 * count)
            launches = Counter(run.parameters["asset"] for run in downstream.launched)
            once = sum(times == 1 for times in launches.values())
            return {"assets": count, "once": once, "spare": running.count("dag_run") - count, "seconds": seconds}

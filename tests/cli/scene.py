"""The three workspaces of the sample files, and DAG files that wait in them."""

import textwrap
from pathlib import Path

SAMPLES = Path(__file__).with_name("samples")
BUNDLE, JOB_JSON = SAMPLES / "databricks.yml", SAMPLES / "job.json"
CONNECTIONS = ("--workspace", "111=eu", "--workspace", "222=us", "--launch-conn", "finance")
HOSTILE = "[bold]<b>x</b>[/nothing]\x1b[2J\x07"

_HEAD = """\
from datetime import UTC, datetime, timedelta
from airflow import DAG
from airflow_provider_xws import *
JOBS = [{"databricks_conn_id": "eu", "job_id": 11}, {"databricks_conn_id": "us", "job_id": 22}]
"""


class Scene:
    def __init__(self, emulator, folder):
        self.emulator, self.folder = emulator, folder
        self.eu, self.us, self.finance = (emulator.workspace(n, rate_limits=False) for n in (111, 222, 333))
        for conn_id in ("eu", "us", "finance"):
            emulator.connect(conn_id, getattr(self, conn_id))
        self.eu_sales, self.us_sales = self.eu.job(11, name="eu_sales"), self.us.job(22, name="us_sales")
        self.close = self.finance.job(99, name="Clôture prod", run_duration=0)

    def methods(self):
        return {request.method for workspace in (self.eu, self.us, self.finance) for request in workspace.requests}

    def write(self, source, name="close.py"):
        (self.folder / name).write_text(_HEAD + textwrap.dedent(source))
        return self.folder / name

    def dag_file(self, wait="jobs=JOBS", dag="schedule=None"):
        return self.write(f"""
            with DAG("close", start_date=datetime(2025, 1, 1, tzinfo=UTC), {dag}) as dag:
                wait = JobCompletionSensor(task_id="wait", {wait})
                wait >> LaunchJobOperator(task_id="launch", databricks_conn_id="finance", job_id=99)
        """)

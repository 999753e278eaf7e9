"""Two teams' files give their barriers one name, on a real scheduler and triggerer."""

import json
import sqlite3
from contextlib import closing

import pytest

from airflow_provider_xws.testing import Emulator
from tests.support.company import run_ids
from tests.support.local_airflow import LocalAirflow

pytestmark = [pytest.mark.real_airflow, pytest.mark.needs_airflow("3.1", reason="asset watchers")]

DAG_FILE = """
from airflow.sdk import DAG
from airflow_provider_xws import ClaimCompletionsOperator, LaunchJobOperator, job_completion_asset

jobs = [dict(databricks_conn_id="eu", job_id=job_id) for job_id in {jobs}]
inputs = job_completion_asset({name!r}, jobs=jobs, poke_interval=1)
with DAG({team!r}, schedule=[inputs], max_active_runs=1, is_paused_upon_creation=False):
    launch = LaunchJobOperator(task_id="launch", databricks_conn_id="eu", job_name={team!r}, poke_interval=1)
    ClaimCompletionsOperator(task_id="claim", asset=inputs) >> launch
"""
# Each parse puts that file's watcher in the place of the other's, so the test says when.
SETTINGS = {"AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "3600"}
SETTINGS |= {"AIRFLOW__CORE__MIN_SERIALIZED_DAG_UPDATE_INTERVAL": "0"}
# One asset that two files import is no clash.
IMPORTING = {
    "tax_assets.py": """
from airflow_provider_xws import job_completion_asset
inputs = job_completion_asset("tax_inputs", jobs=[dict(databricks_conn_id="eu", job_id=4)], poke_interval=1)
""",
    "tax.py": """
from airflow.sdk import DAG
from airflow_provider_xws import ClaimCompletionsOperator
from tax_assets import inputs
with DAG("tax", schedule=[inputs], is_paused_upon_creation=False):
    ClaimCompletionsOperator(task_id="claim", asset=inputs)
""",
    "audit.py": """
from airflow.sdk import DAG, BaseOperator
from tax_assets import inputs
with DAG("audit", schedule=None):
    BaseOperator(task_id="audit", inlets=[inputs])
""",
}
CLASH = "Two different barriers have the name 'inputs', in teams/sales.py (DAG 'sales') and teams/risk.py (DAG 'risk')"


def watchers(airflow):
    with closing(sqlite3.connect(airflow.home / "airflow.db")) as database:
        return database.execute("select id, created_date from trigger where classpath like '%Watcher'").fetchall()


def test_the_first_keeps_its_state_and_the_logs_name_both_files(tmp_path):
    def write(team, name, jobs):
        (tmp_path / "teams").mkdir(exist_ok=True)
        (tmp_path / "teams" / f"{team}.py").write_text(DAG_FILE.format(team=team, name=name, jobs=jobs))

    write("sales", "inputs", [1, 2])
    write("risk", "risk_inputs", [3])
    for name, text in IMPORTING.items():
        (tmp_path / name).write_text(text)
    with Emulator() as emulator:
        eu = emulator.workspace(111)
        orders, rates, _, returns = (eu.job(job_id) for job_id in (1, 2, 3, 4))
        sales, risk = (eu.job(name=team, run_duration=0) for team in ("sales", "risk"))
        with LocalAirflow(tmp_path, connections={"eu": eu.connection()}, env=SETTINGS) as airflow:
            api = airflow.api

            def parse(team):
                """Twice, since one parse may drop the old watcher and only the next add the new one."""
                for _ in range(2):
                    dag = api.wait_for_dag(team)
                    api.request("PUT", f"/api/v2/parseDagFile/{dag['file_token']}")
                    before = dag["last_parsed_time"]
                    api.wait_until(lambda at=before: api.wait_for_dag(team)["last_parsed_time"] != at, "the parse")

            def logged(text):
                api.wait_until(lambda: text in airflow.log("triggerer-1"), f"the triggerer to log {text!r}")

            parse("sales")
            logged("Asset 'inputs': The barrier is armed")
            first = orders.complete()
            write("risk", "inputs", [3])
            parse("risk")
            logged(CLASH)

            second = rates.complete()
            parse("sales")
            [run] = api.wait_until(lambda: sales.launched, "the first team's launch")
            assert run_ids(json.loads(run.parameters["upstream_completions"])) == [
                str(first.run_id),
                str(second.run_id),
            ]
            run_id = api.wait_until(lambda: api.runs("risk"), "a run of the second team's DAG")[0]["dag_run_id"]
            api.wait_for_task("risk", run_id, "claim", "failed")
            assert CLASH in api.task_log("risk", run_id, "claim")
            assert risk.launched == []

            parse("tax")
            logged("Asset 'tax_inputs': The barrier is armed")
            before = watchers(airflow)
            parse("audit")
            assert watchers(airflow) == before
            returns.complete()
            run_id = api.wait_until(lambda: api.runs("tax"), "a run on the imported asset")[0]["dag_run_id"]
            api.wait_for_task("tax", run_id, "claim", "success")

"""Both forms of a barrier. A test can stop any of their tasks, just before or after its work, in order to kill it."""

import os
import time
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from airflow.sdk import DAG

from airflow_provider_xws import ClaimCompletionsOperator, JobCompletionSensor, LaunchJobOperator, job_completion_asset


def stop_if_asked(moment, context, result=None):
    ti = context["ti"]
    trap = Path(os.environ["CRASH_TRAPS"]) / f"{ti.dag_id}.{ti.task_id}.{moment}"
    if trap.exists():
        trap.write_text(str(os.getpid()))
        trap.rename(f"{trap}.sprung")
        time.sleep(600)


STOPS = {"pre_execute": partial(stop_if_asked, "before"), "post_execute": partial(stop_if_asked, "after")}
# A kill costs the task one try. While the API server is down, each try fails within seconds.
RETRIES = 30


def barrier(job_id):
    return {"jobs": [{"databricks_conn_id": name, "job_id": job_id} for name in ("eu", "us")], "poke_interval": 1}


def launch(dag, **options):
    return LaunchJobOperator(
        task_id="launch", databricks_conn_id=dag.dag_id, job_id=99, poke_interval=1, **STOPS, **options
    )


inputs = job_completion_asset("inputs", **barrier(1))
with DAG("asset", schedule=[inputs], max_active_runs=1, is_paused_upon_creation=False) as dag:
    ClaimCompletionsOperator(task_id="take", asset=inputs, retries=RETRIES, **STOPS) >> launch(dag, retries=RETRIES)

with DAG("sensor", schedule="@continuous", start_date=datetime(2026, 1, 1, tzinfo=UTC), max_active_runs=1) as dag:
    JobCompletionSensor(task_id="take", **barrier(2), retries=RETRIES, **STOPS) >> launch(dag, retries=RETRIES)

with DAG("no_retries", schedule="@continuous", start_date=datetime(2026, 1, 1, tzinfo=UTC), max_active_runs=1) as dag:
    JobCompletionSensor(task_id="take", **barrier(3)) >> launch(dag, retries=0)

"""Consolidate each time the sales jobs of three regions have all newly succeeded."""

from datetime import UTC, datetime

from airflow import DAG

from airflow_provider_xws import JobCompletionSensor, LaunchJobOperator, Upstream

with DAG("continuous_fan_in", schedule="@continuous", start_date=datetime(2026, 1, 1, tzinfo=UTC), max_active_runs=1):
    wait = JobCompletionSensor(
        task_id="wait",
        jobs=[
            Upstream(databricks_conn_id="eu", job_id=11),
            Upstream(databricks_conn_id="us", job_id=22),
            Upstream(databricks_conn_id="apac", job_id=33),
        ],
    )
    wait >> LaunchJobOperator(task_id="launch", databricks_conn_id="finance", job_id=99)

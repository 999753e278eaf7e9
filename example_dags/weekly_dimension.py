"""Build a mart after each daily load of facts, with the weekly dimension if that is at most eight days old."""

from datetime import UTC, datetime, timedelta

from airflow import DAG

from airflow_provider_xws import JobCompletionSensor, LaunchJobOperator, Upstream

with DAG("weekly_dimension", schedule="@continuous", start_date=datetime(2026, 1, 1, tzinfo=UTC), max_active_runs=1):
    wait = JobCompletionSensor(
        task_id="wait",
        jobs=[
            Upstream(databricks_conn_id="eu", job_id=11),
            Upstream(databricks_conn_id="us", job_id=22, reusable=True, max_age=timedelta(days=8)),
        ],
    )
    wait >> LaunchJobOperator(task_id="launch", databricks_conn_id="finance", job_id=99)

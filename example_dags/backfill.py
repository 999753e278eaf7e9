"""Each DAG run waits for the runs of its own date, whenever they end, so 30 days can wait side by side."""

from datetime import UTC, datetime

from airflow import DAG

from airflow_provider_xws import JobCompletionSensor, LaunchJobOperator, Upstream

with DAG("backfill", schedule="@daily", start_date=datetime(2026, 1, 1, tzinfo=UTC), catchup=False, max_active_runs=30):
    wait = JobCompletionSensor(
        task_id="wait",
        jobs=[Upstream(databricks_conn_id="eu", job_id=11), Upstream(databricks_conn_id="us", job_id=22)],
        match_parameters={"business_date": "{{ ds }}"},
        since="{{ ds }}",
    )
    wait >> LaunchJobOperator(
        task_id="launch",
        databricks_conn_id="finance",
        job_id=99,
        job_parameters={"business_date": "{{ ds }}"},
    )

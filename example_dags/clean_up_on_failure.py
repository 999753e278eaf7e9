"""Run a clean-up job after each failed run of a load."""

from datetime import UTC, datetime

from airflow import DAG

from airflow_provider_xws import JobCompletionSensor, LaunchJobOperator, Upstream

with DAG("clean_up_on_failure", schedule="@continuous", start_date=datetime(2026, 1, 1, tzinfo=UTC), max_active_runs=1):
    failure = JobCompletionSensor(
        task_id="wait",
        jobs=[Upstream(databricks_conn_id="eu", job_id=11)],
        if_status="FAILED",
        soft_fail=True,  # a week with no failure is no error
    )
    failure >> LaunchJobOperator(task_id="launch", databricks_conn_id="finance", job_id=99)

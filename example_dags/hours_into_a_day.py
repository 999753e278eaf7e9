"""Roll up a day once each of its hours is loaded. A day has 23 or 25 of them when the clocks change."""

from datetime import UTC, datetime, timedelta

from airflow import DAG

from airflow_provider_xws import JobCompletionSensor, LaunchJobOperator, Upstream

with DAG("hours_into_a_day", schedule="@continuous", start_date=datetime(2026, 1, 1, tzinfo=UTC), max_active_runs=1):
    wait = JobCompletionSensor(
        task_id="wait",
        period="day",
        timezone="America/New_York",
        jobs=[Upstream(databricks_conn_id="us", job_name="clicks", every="hour", date_offset=timedelta(hours=-1))],
    )
    wait >> LaunchJobOperator(task_id="launch", databricks_conn_id="finance", job_id=99, period_parameter="day")

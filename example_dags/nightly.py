"""A report at 06:00. One upstream usually ends at about 02:00, and the other at about 07:00.

The window takes both, from the first DAG run on. It closes at noon, where without `until` it would close at midnight.
"""

from datetime import UTC, datetime, timedelta

from airflow import DAG

from airflow_provider_xws import JobCompletionSensor, LaunchJobOperator, Upstream

with DAG("nightly", schedule="0 6 * * *", start_date=datetime(2026, 1, 1, tzinfo=UTC), catchup=False) as dag:
    wait = JobCompletionSensor(
        task_id="wait",
        jobs=[Upstream(databricks_conn_id="eu", job_id=11), Upstream(databricks_conn_id="us", job_id=22)],
        since=timedelta(hours=6),  # from midnight
        until=timedelta(hours=6),  # to noon
    )
    wait >> LaunchJobOperator(task_id="launch", databricks_conn_id="finance", job_id=99)

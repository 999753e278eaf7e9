"""At 00:30 in Berlin, wait for yesterday's runs. A backfill's dates wait side by side, and a day off is skipped."""

from datetime import timedelta

import pendulum
from airflow import DAG

from airflow_provider_xws import JobCompletionSensor, LaunchJobOperator, Upstream

with DAG(
    "one_date",
    schedule="30 0 * * *",
    start_date=pendulum.datetime(2026, 1, 1, tz="Europe/Berlin"),
    catchup=False,
):
    wait = JobCompletionSensor(
        task_id="wait",
        period="day",
        timezone="Europe/Berlin",
        days="MON-FRI",
        for_date=timedelta(days=1),  # the day before the DAG run
        jobs=[
            Upstream(databricks_conn_id="eu", job_name="sales", date_from="business_date"),
            Upstream(databricks_conn_id="us", job_name="rates", date_from="run_date"),
        ],
    )
    wait >> LaunchJobOperator(
        task_id="launch", databricks_conn_id="finance", job_id=99, period_parameter="business_date"
    )

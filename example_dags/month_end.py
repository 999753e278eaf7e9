"""Close each month by noon on the third working day of the next."""

from datetime import UTC, datetime, timedelta

from airflow import DAG

from airflow_provider_xws import JobCompletionSensor, LaunchJobOperator, Upstream

with DAG("month_end", schedule="@continuous", start_date=datetime(2026, 1, 1, tzinfo=UTC), max_active_runs=1):
    wait = JobCompletionSensor(
        task_id="wait",
        period="month",
        timezone="Europe/Berlin",
        days="MON-FRI",
        holidays="DE-HE",
        due="B+3 12:00",
        jobs=[
            Upstream(databricks_conn_id="eu", job_name="sales", every="day", date_from="business_date"),
            Upstream(
                databricks_conn_id="us",
                job_name="accruals",
                every="month",
                date_offset=timedelta(days=-15),  # it runs in the first days of the next month
                match_parameters={"mode": "final"},  # trial runs do not count
            ),
        ],
    )
    wait >> LaunchJobOperator(
        task_id="launch", databricks_conn_id="finance", job_name="close", period_parameter="month"
    )

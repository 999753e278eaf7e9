"""Close each day once the day before it is closed, and tell other DAGs of each closed day."""

from airflow.sdk import DAG, Asset

from airflow_provider_xws import ClaimCompletionsOperator, LaunchJobOperator, Upstream, job_completion_asset

closed = Asset("books_closed")

inputs = job_completion_asset(
    "close_inputs",
    period="day",
    timezone="Europe/Berlin",
    due="D+1 07:00",
    finish_by="D+1 09:00",
    in_order=True,
    jobs=[
        Upstream(databricks_conn_id="eu", job_name="sales", date_from="business_date"),
        Upstream(databricks_conn_id="us", job_name="rates", date_from="business_date"),
    ],
)

with DAG("close_in_order", schedule=[inputs]):
    claim = ClaimCompletionsOperator(task_id="claim", asset=inputs)
    claim >> LaunchJobOperator(
        task_id="launch",
        databricks_conn_id="finance",
        job_name="close",
        period_parameter="business_date",
        publishes=closed,
    )

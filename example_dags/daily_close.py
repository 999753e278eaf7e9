"""Close each business date once sales and rates have both run for it, in whatever order the dates come."""

from datetime import timedelta

from airflow import DAG

from airflow_provider_xws import ClaimCompletionsOperator, LaunchJobOperator, Upstream, job_completion_asset

inputs = job_completion_asset(
    "daily_close_inputs",
    jobs=[Upstream(databricks_conn_id="eu", job_name="sales"), Upstream(databricks_conn_id="us", job_name="rates")],
    group_by="business_date",
    stuck_after=timedelta(hours=8),
)

with DAG("daily_close", schedule=[inputs], max_active_runs=1):
    claim = ClaimCompletionsOperator(task_id="claim", asset=inputs)
    claim >> LaunchJobOperator(
        task_id="launch",
        databricks_conn_id="finance",
        job_name="close",
        job_parameters={"business_date": "{{ ti.xcom_pull(task_ids='claim', key='group') }}"},
    )

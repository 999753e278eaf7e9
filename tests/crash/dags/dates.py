"""A barrier with `period`, which takes orders and never fires."""

from airflow.sdk import DAG

from airflow_provider_xws import ClaimCompletionsOperator, job_completion_asset

dates = job_completion_asset("dates", jobs=[{"databricks_conn_id": "quiet", "job_id": 1}], period="day", timezone="UTC")
with DAG("dates", schedule=[dates], max_active_runs=1):
    ClaimCompletionsOperator(task_id="take", asset=dates)

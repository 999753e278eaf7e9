"""One DAG run for each firing, with no task waiting in between."""

from airflow import DAG

from airflow_provider_xws import ClaimCompletionsOperator, LaunchJobOperator, Upstream, job_completion_asset

inputs = job_completion_asset(
    "close_inputs",
    jobs=[Upstream(databricks_conn_id="eu", job_id=11), Upstream(databricks_conn_id="us", job_id=22)],
)

with DAG("run_per_firing", schedule=[inputs], max_active_runs=1):
    claim = ClaimCompletionsOperator(task_id="claim", asset=inputs)
    claim >> LaunchJobOperator(task_id="launch", databricks_conn_id="finance", job_id=99)

from airflow.sdk import DAG

from airflow_provider_xws import ClaimCompletionsOperator, JobCompletionSensor, job_completion_asset

BARRIER = {
    "jobs": [{"databricks_conn_id": "eu", "job_id": 11}, {"databricks_conn_id": "us", "job_id": 22}],
    "poke_interval": 1,
    "stuck_after": 1,
}

inputs = job_completion_asset("payroll_inputs", **BARRIER)
with DAG("payroll", schedule=[inputs]):
    ClaimCompletionsOperator(task_id="claim", asset=inputs)

with DAG("public_report"):
    JobCompletionSensor(task_id="wait", **BARRIER)

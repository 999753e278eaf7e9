"""Wait until every load is over, however it ended, and pass on only those that succeeded."""

try:
    from airflow.sdk import DAG, task
except ImportError:  # Airflow 2
    from airflow import DAG
    from airflow.decorators import task

from airflow_provider_xws import JobCompletionSensor, LaunchJobOperator, Upstream

with DAG("filter_completions", schedule=None):

    @task
    def succeeded(completions):
        return [entry for entry in completions if entry["termination_code"] == "SUCCESS"]

    wait = JobCompletionSensor(
        task_id="wait",
        jobs=[Upstream(databricks_conn_id="eu", job_id=11), Upstream(databricks_conn_id="us", job_id=22)],
        if_status="DONE",
    )
    LaunchJobOperator(
        task_id="launch", databricks_conn_id="finance", job_id=99, completions_from=succeeded(wait.output)
    )

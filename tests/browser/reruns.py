"""DAGs for an Airflow of their own. Their sensors check once."""

from datetime import timedelta

from airflow.sdk import DAG

from airflow_provider_xws import JobCompletionSensor, LaunchJobOperator

with DAG("close", default_args={"retries": 0, "deferrable": False}):
    jobs = [{"databricks_conn_id": "eu", "job_id": 11}]
    JobCompletionSensor(task_id="wait", jobs=jobs, since=timedelta(hours=1), timeout=0) >> LaunchJobOperator(
        task_id="launch", databricks_conn_id="eu", job_id=99, wait_for_termination=False
    )

with DAG("ledger"):
    JobCompletionSensor(task_id="wait", jobs=[*jobs, {"databricks_conn_id": "eu", "job_id": 12}], timeout=0, retries=0)

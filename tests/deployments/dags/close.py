"""The first example of the README."""

from airflow.sdk import DAG

from airflow_provider_xws import JobCompletionSensor, LaunchJobOperator, Upstream

with DAG("close", schedule=None):
    jobs = [Upstream(databricks_conn_id="eu", job_id=11), Upstream(databricks_conn_id="us", job_id=22)]
    wait = JobCompletionSensor(task_id="wait", jobs=jobs, poke_interval=1, retries=0)
    wait >> LaunchJobOperator(task_id="launch", databricks_conn_id="finance", job_id=99, poke_interval=1, retries=0)

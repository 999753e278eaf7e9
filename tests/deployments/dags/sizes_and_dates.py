"""Barriers with `period`, and sensors whose triggers have large arguments."""

from datetime import date, timedelta

from airflow.sdk import DAG

from airflow_provider_xws import ClaimCompletionsOperator, JobCompletionSensor, LaunchJobOperator, job_completion_asset


def jobs(*job_ids, **options):
    return [{"databricks_conn_id": "eu", "job_id": job_id, **options} for job_id in job_ids]


DAILY = {"period": "day", "timezone": "UTC", "poke_interval": 1}

daily = job_completion_asset("daily", jobs=jobs(31, 32, date_from="date"), **DAILY)
with DAG("daily", schedule=[daily], max_active_runs=1):
    ClaimCompletionsOperator(task_id="claim", asset=daily) >> LaunchJobOperator(
        task_id="launch", databricks_conn_id="finance", job_id=98, period_parameter="date", poke_interval=1
    )

quiet = job_completion_asset("quiet", jobs=jobs(33), **DAILY)
with DAG("quiet", schedule=[quiet], max_active_runs=1):
    ClaimCompletionsOperator(task_id="claim", asset=quiet)

with DAG("long_wait", schedule=None):
    # With a short time-out, the worker makes the first check, and so has the groups as it defers.
    JobCompletionSensor(task_id="wait", jobs=jobs(41, 42), group_by="batch", since=3600, timeout=290, poke_interval=1)

holidays = [str(date(2040, 1, 1) + timedelta(days=2 * number)) for number in range(1000)]
for dag_id, job_ids in {"long_arguments": range(43, 46), "too_long_arguments": range(51, 57)}.items():
    with DAG(dag_id, schedule=None):
        JobCompletionSensor(
            task_id="wait", jobs=jobs(*job_ids, date_from="date", holidays=holidays), retries=0, **DAILY
        )

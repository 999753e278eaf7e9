"""The DAGs of `xws demo`: one barrier over two workspaces, in both of its forms, and two for the Barriers page."""

from datetime import timedelta

from airflow.sdk import DAG

from airflow_provider_xws import (
    ClaimCompletionsOperator,
    JobCompletionSensor,
    LaunchJobOperator,
    Upstream,
    job_completion_asset,
)

JOBS = [
    Upstream(databricks_conn_id="eu", job_id=11),
    Upstream(databricks_conn_id="us", job_id=22),
]

# A task waits in the triggerer, and the next one launches.
with DAG("with_sensor", max_active_runs=1):
    wait = JobCompletionSensor(task_id="wait", jobs=JOBS, if_status="SUCCESS", poke_interval=1)
    wait >> LaunchJobOperator(task_id="launch", databricks_conn_id="finance", job_id=98, poke_interval=1)

# No task waits: a firing starts a DAG run.
inputs = job_completion_asset("close_inputs", jobs=JOBS, if_status="SUCCESS", poke_interval=1)
with DAG("with_asset", schedule=[inputs], max_active_runs=1):
    claim = ClaimCompletionsOperator(task_id="claim", asset=inputs)
    claim >> LaunchJobOperator(task_id="launch", databricks_conn_id="finance", job_id=99, poke_interval=1)

# For the Barriers page, under --keep-ui: it has held two of last night's three jobs for too long.
with DAG("stuck", schedule=None):
    JobCompletionSensor(
        task_id="wait",
        jobs=[
            Upstream(databricks_conn_id="eu", job_id=31),
            Upstream(databricks_conn_id="us", job_id=32),
            Upstream(databricks_conn_id="us", job_id=33),
        ],
        since=timedelta(hours=16),
        stuck_after=timedelta(hours=3),
    )

# Also under --keep-ui: a close with weeks of dates behind it. The last one that was due waits for a waiver.
books = job_completion_asset(
    "daily_close_inputs",
    period="day",
    timezone="Europe/Berlin",
    days="MON-FRI",
    due="D+1 07:00",
    jobs=[
        Upstream(databricks_conn_id="emea", job_name="sales", date_from="business_date"),
        Upstream(databricks_conn_id="americas", job_name="ledger", date_from="business_date"),
        Upstream(databricks_conn_id="americas", job_name="fx_rates", date_from="business_date"),
        Upstream(databricks_conn_id="emea", job_name="web_clicks", date_from="business_date", optional=True),
    ],
    lookback=timedelta(hours=12),
    poke_interval=2,
)
with DAG("daily_close", schedule=[books], max_active_runs=1):
    ClaimCompletionsOperator(task_id="claim", asset=books) >> LaunchJobOperator(
        task_id="launch", databricks_conn_id="finance", job_id=97, period_parameter="business_date", poke_interval=1
    )

from datetime import timedelta

from airflow.sdk import DAG

from airflow_provider_xws import ClaimCompletionsOperator, JobCompletionSensor, LaunchJobOperator, job_completion_asset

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


def eu(*job_ids, **options):
    return [{"databricks_conn_id": "eu", "job_id": job_id, **options} for job_id in job_ids]


LEDGER = {"databricks_conn_id": "apac", "job_id": 31}

books = job_completion_asset(
    "close_inputs",
    jobs=[*eu(12, date_from="day"), LEDGER | {"date_from": "day"}],
    period="day",
    timezone="Europe/Berlin",
    due=0,
    lookback=timedelta(days=4),
    poke_interval=2,
)
with DAG("close", schedule=[books], max_active_runs=1):
    launch = LaunchJobOperator(
        task_id="launch", databricks_conn_id="eu", job_id=99, period_parameter="day", wait_for_termination=False
    )
    ClaimCompletionsOperator(task_id="claim", asset=books) >> launch

ticks = job_completion_asset("ticks", jobs=eu(13), poke_interval=2)
with DAG("ticker", schedule=[ticks], max_active_runs=1):
    ClaimCompletionsOperator(task_id="claim", asset=ticks)

troubled = job_completion_asset("troubled", jobs=[*eu(15, 16, 17), LEDGER], poke_interval=2)
with DAG("troubles", schedule=[troubled]):
    ClaimCompletionsOperator(task_id="claim", asset=troubled)

with DAG("nightly", default_args={"retries": 0, "deferrable": False, "poke_interval": 1}):
    JobCompletionSensor(task_id="no_such_job", jobs=eu(404))
    JobCompletionSensor(task_id="times_out", jobs=eu(16), timeout=0)
    JobCompletionSensor(task_id="by_hand", jobs=eu(16), timeout=0)
    fires = JobCompletionSensor(task_id="fires", jobs=eu(14), since=timedelta(hours=1))
    fires >> LaunchJobOperator(task_id="launch", databricks_conn_id="eu", job_id=98)

results = job_completion_asset(
    "results",
    jobs=eu(18, date_from="day"),
    period="day",
    timezone="Europe/Berlin",
    lookback=timedelta(days=4),
    poke_interval=2,
)
with DAG("results", schedule=[results]):
    # The test takes the pool's slot away to keep a firing pending.
    launch = LaunchJobOperator(
        task_id="launch", databricks_conn_id="eu", job_id=97, period_parameter="day", poke_interval=1, pool="books"
    )
    ClaimCompletionsOperator(task_id="claim", asset=results) >> launch

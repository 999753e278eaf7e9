"""Close each day once five jobs have run for it. Each of them tells its date in its own way."""

from datetime import timedelta

from airflow import DAG

from airflow_provider_xws import ClaimCompletionsOperator, LaunchJobOperator, Upstream, job_completion_asset

inputs = job_completion_asset(
    "business_date_inputs",
    period="day",
    timezone="Europe/Berlin",
    due="D+1 07:00",
    jobs=[
        Upstream(databricks_conn_id="eu", job_name="sales", date_from="business_date"),
        Upstream(databricks_conn_id="us", job_name="ledger", date_from="run_date"),
        Upstream(databricks_conn_id="us", job_name="stock", date_offset=timedelta(days=-1)),
        Upstream(databricks_conn_id="eu", job_name="clicks", every="hour"),
        Upstream(databricks_conn_id="eu", job_name="fx_rates", days="MON-FRI", holidays="XECB", optional=True),
    ],
)

with DAG("business_dates", schedule=[inputs], max_active_runs=1):
    claim = ClaimCompletionsOperator(task_id="claim", asset=inputs)
    claim >> LaunchJobOperator(
        task_id="launch",
        databricks_conn_id="finance",
        job_name="close",
        period_parameter="business_date",
        job_parameters={"missing": "{{ ti.xcom_pull(task_ids='claim', key='missing') | tojson }}"},
    )

"""Close three entities each day, then the group, the month on its third working day, and the quarter."""

from airflow import DAG

from airflow_provider_xws import ClaimCompletionsOperator, LaunchJobOperator, Upstream, job_completion_asset

ENTITIES = {  # its workspace, its clock and its days off
    "DE": ("eu", "Europe/Berlin", "DE-HE"),
    "US": ("us", "America/New_York", "NYSE"),
    "SG": ("apac", "Asia/Singapore", "SG"),
}
HEAD_OFFICE = {"timezone": "Europe/Berlin", "days": "MON-FRI", "holidays": "XECB"}


def close(dag_id, job_name, *, period, job_parameters=None, **barrier):
    inputs = job_completion_asset(f"{dag_id}_inputs", period=period, **barrier)
    with DAG(dag_id, schedule=[inputs]):
        ClaimCompletionsOperator(task_id="claim", asset=inputs) >> LaunchJobOperator(
            task_id="launch",
            databricks_conn_id="finance",
            job_name=job_name,
            job_parameters=job_parameters,
            period_parameter=period,
        )


for entity, (conn_id, timezone, holidays) in ENTITIES.items():
    close(
        f"close_{entity.lower()}",
        "close_entity",
        job_parameters={"entity": entity},
        period="day",
        timezone=timezone,
        days="MON-FRI",
        holidays=holidays,
        jobs=[Upstream(databricks_conn_id=conn_id, job_name="ledger", date_offset="-1B")],
    )

close(
    "close_group",
    "close_group",
    period="day",
    **HEAD_OFFICE,
    jobs=[
        Upstream(
            databricks_conn_id="finance",
            job_name="close_entity",
            match_parameters={"entity": entity},
            date_from="day",
            holidays=holidays,
        )
        for entity, (_, _, holidays) in ENTITIES.items()
    ],
)

close(
    "close_month",
    "close_month",
    period="month",
    **HEAD_OFFICE,
    not_before="B+3 06:00",
    jobs=[Upstream(databricks_conn_id="finance", job_name="close_group", every="day", date_from="day")],
)

close(
    "close_quarter",
    "close_quarter",
    period="quarter",
    **HEAD_OFFICE,
    jobs=[Upstream(databricks_conn_id="finance", job_name="close_month", every="month", date_from="month")],
)

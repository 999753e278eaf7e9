"""What a launch tells other DAGs and Airflow's retry policies, and what is refused beside `in_order`."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from airflow import DAG
from airflow.utils.session import create_session
from sqlalchemy import text

from airflow_provider_xws import ClaimCompletionsOperator, JobCompletionSensor, LaunchJobOperator, job_completion_asset
from airflow_provider_xws.airflow_io.compat import AIRFLOW, Asset
from airflow_provider_xws.exceptions import ArgumentError, LaunchError
from tests.support.company import EU

DATE = f"{datetime.now(UTC):%F}"
DAYS = {"period": "day", "timezone": "UTC", "jobs": [EU | {"date_from": "day"}]}
PARTITIONS = pytest.mark.needs_airflow("3.3", reason="partitions")
ASSETS = pytest.mark.needs_airflow("3.1", reason="asset watchers")


def closing(wait=None, **launch):
    with DAG("close", schedule=None) as dag:
        sensor = JobCompletionSensor(task_id="wait", timeout=0, retries=0, **wait or DAYS | {"for_date": DATE})
        sensor >> LaunchJobOperator(task_id="launch", databricks_conn_id="finance", job_id=99, **launch)
    return dag


def events(*columns):
    with create_session() as session:
        table = "asset_event" if AIRFLOW >= (3, 0) else "dataset_event"
        rows = session.execute(text(f"select {', '.join(('extra', *columns))} from {table}"))
        return [(json.loads(extra), *others) for extra, *others in rows]


def test_an_outlet_gets_the_period_and_the_run(run_dag, company):
    company.complete_both(parameters={"day": DATE})
    result = run_dag(closing(outlets=[Asset("books")]))
    [(extra,)] = events()
    assert extra == {
        "period": DATE,
        "firing_id": result.xcom("wait", "firing_id"),
        "job_id": 99,
        "run_id": company.close.launched[0].run_id,
        "run_page_url": result.xcom("launch", "run_page_url"),
    }


@PARTITIONS
def test_only_a_success_publishes_and_only_that_event_has_a_partition_key(run_dag, company):
    company.complete_both(parameters={"day": DATE})
    company.close.run_outcome = "DRIVER_ERROR"
    failed = run_dag(closing(publishes=Asset("closed"), outlets=[Asset("books")]))
    assert events() == []
    company.close.run_outcome = "SUCCESS"
    failed.clear("launch")
    assert sorted((extra["period"], key or "") for extra, key in events("partition_key")) == [(DATE, ""), (DATE, DATE)]


@PARTITIONS
def test_publishes_refuses_what_would_fail_in_silence(run_dag, company):
    from airflow.sdk import AssetAlias

    for options, words in [
        ({"publishes": AssetAlias("closed")}, "takes no partitions"),
        ({"publishes": job_completion_asset("inputs", jobs=[EU])}, "takes no partitions"),
        ({"publishes": Asset("closed"), "outlets": [Asset("closed")]}, "both publishes and outlets"),
        ({"publishes": Asset("closed"), "wait_for_termination": False}, "drop wait_for_termination"),
    ]:
        with pytest.raises(ArgumentError, match=words):
            closing(**options)
    company.complete_both()
    result = run_dag(closing({"jobs": [EU], "since": timedelta(hours=1)}, publishes=Asset("closed")))
    assert ("publishes needs one period" in str(result.error("launch")), company.close.launched) == (True, [])


@pytest.mark.needs_airflow(before="3.3", reason="later ones have partitions")
def test_publishes_names_the_airflow_that_it_needs():
    with pytest.raises(ArgumentError, match=r"publishes needs Airflow 3\.3"):
        closing(publishes=Asset("closed"))


def test_a_failed_run_gives_its_code_to_the_error(run_dag, company):
    company.complete_both(parameters={"day": DATE})
    company.close.run_outcome = "CLOUD_FAILURE"
    error = run_dag(closing(retries=0)).error("launch")
    assert (type(error), error.termination_code) == (LaunchError, "CLOUD_FAILURE")


def test_in_order_is_refused_beside_a_launch_that_does_not_wait(run_dag, company):
    dag = closing(DAYS | {"in_order": True}, wait_for_termination=False)
    with pytest.raises(ArgumentError, match="'launch' has wait_for_termination=False"):
        dag.resolve_template_files()  # as when its file is parsed
    assert "in_order has to know" in str(run_dag(dag).error("wait"))


@ASSETS
@pytest.mark.parametrize("option", ["depends_on_past", "wait_for_downstream"])
def test_depends_on_past_on_a_claim_points_to_in_order(option):
    with pytest.raises(ArgumentError, match="in_order=True"):
        ClaimCompletionsOperator(task_id="claim", asset=job_completion_asset("inputs", **DAYS), **{option: True})


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"jobs": [EU], "in_order": True}, "in_order needs period"),
        ({"jobs": [EU], "finish_by": "18:00"}, "finish_by needs period"),
        (DAYS | {"in_order": True, "for_date": DATE}, "in_order needs a cursor"),
        (DAYS | {"finish_by": "18:00", "for_date": DATE}, "finish_by needs a cursor"),
        (DAYS | {"due": "D+1 07:00", "finish_by": "23:00"}, "finish_by comes before due"),
        (DAYS | {"due": "B+1 07:00", "finish_by": "D+1 09:00", "days": "MON-FRI"}, "as for 2027-01-08"),
        (DAYS | {"finish_by": 1080}, "finish_by: 1080 may be seconds"),
        (DAYS | {"finish_by": "B+1 09:00"}, "counts working days"),
        (DAYS | {"period": "hour", "finish_by": "18:00"}, "finish_by: an hour"),
    ],
)
def test_what_is_refused(options, words):
    with pytest.raises(ArgumentError, match=words):
        JobCompletionSensor(task_id="wait", **options)


@PARTITIONS
def test_a_mapped_launch_cannot_publish(run_dag, company):
    company.complete_both(parameters={"day": DATE})
    with DAG("close", schedule=None) as dag:
        launch = LaunchJobOperator.partial(task_id="launch", databricks_conn_id="finance", publishes=Asset("closed"))
        JobCompletionSensor(task_id="wait", timeout=0, for_date=DATE, **DAYS) >> launch.expand(job_id=[99])
    assert (run_dag(dag).state, company.close.launched) == ("failed", [])

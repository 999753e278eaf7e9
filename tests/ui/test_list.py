"""What the list and a barrier's page say of waits that are over, and how a barrier is found."""

import re
from datetime import timedelta

import pytest
from sqlalchemy import select, update

from airflow_provider_xws import LaunchJobOperator
from airflow_provider_xws.airflow_io.database.tables import TaskInstance, create_session
from tests.support.barriers import Keys, asset_dag, sensor_dag, watch
from tests.support.company import EU, US
from tests.ui.pages import names, text

pytestmark = [pytest.mark.needs_airflow("3.1", reason="plugin pages"), pytest.mark.usefixtures("run_dag")]


def test_a_failed_launch_and_a_sensor_marked_success_are_not_shown_as_fired(get, run_dag, company):
    dag = sensor_dag()
    dag.get_task("wait") >> LaunchJobOperator(
        task_id="launch", databricks_conn_id="finance", job_id=99, retries=0, dag=dag
    )
    run_dag(dag)
    run_dag(sensor_dag("by_hand"))
    with create_session() as session:
        session.execute(update(TaskInstance).where(TaskInstance.dag_id == "by_hand").values(state="success"))
    company.close.run_outcome = "RUN_EXECUTION_ERROR"
    company.complete_both()
    run_dag(dag)

    assert re.search(
        r"close/wait \S+ Failed .* ended RUN_EXECUTION_ERROR. Open run .* by_hand/wait \S+ Marked success",
        text(get("/")),
    )
    assert f"Failed launch : failed, run {company.close.launched[0].run_id}" in text(get("/barrier", name="close/wait"))


def test_receipts_are_paged(get, run_dag, company, monkeypatch):
    monkeypatch.setattr("airflow_provider_xws.ui.stored.RECEIPTS_PER_PAGE", 2)
    dag = sensor_dag()
    armed = run_dag(dag)
    run_ids = [company.complete_both()[0] for _ in range(3)]
    for _ in run_ids:
        run_dag(dag)
    pages = [get("/barrier", name="close.wait", page=page) for page in (1, 2)]
    assert [re.findall(r"sales (\d+)", text(page)) for page in pages] == [run_ids[:0:-1], run_ids[:1]]
    assert ['rel="next"' in page.text for page in pages] == [True, False]
    assert f"#job/11/run/{run_ids[0]}" in pages[1].text

    assert names(get("/", q=run_ids[0])) == ["close/wait"]
    assert f"This address is for the DAG run {armed.run_id}" in text(
        get("/barrier", name="close/wait", run=armed.run_id)
    )


@pytest.mark.parametrize("options", [{}, {"timeout": 600, "poke_interval": 0.2}], ids=["on a worker", "deferred"])
def test_search_finds_a_fired_sensors_jobs_long_names_and_whole_ids(get, run_dag, company, options):
    company.eu.job(110, name="a name that goes on " * 6 + "to its very end")
    asset_dag("other", jobs=[EU | {"job_id": 110}])
    watch()
    run_ids = company.complete_both()
    run_dag(sensor_dag(since=company.eu.now() - timedelta(hours=1), **options))

    for query in ("rates", "11", run_ids[1]):
        assert names(get("/", q=query)) == ["close/wait"]
    for query in ("its very end", "110"):
        assert names(get("/", q=query)) == ["inputs"]
    assert names(get("/", q=run_ids[1][2:8])) == []


def test_each_of_airflows_screens_has_a_tab_with_its_own_barriers(get, run_dag, company):
    from airflow.models.asset import AssetModel

    from airflow_provider_xws.airflow_io.compat import AIRFLOW
    from airflow_provider_xws.ui.plugin import BarriersPlugin

    asset_dag("with_asset")
    run_id = run_dag(sensor_dag()).run_id
    with create_session() as session:
        asset_id = session.scalar(select(AssetModel.id).filter_by(name="inputs"))
    tabs = {view["destination"]: view["href"].removeprefix("xws") for view in BarriersPlugin.external_views}
    assert ("asset" in tabs) == (AIRFLOW >= (3, 4))
    for screen in ("dag", "dag_run", "task", "task_instance"):
        assert names(get(tabs[screen].format(DAG_ID="close", TASK_ID="wait", RUN_ID=run_id))) == ["close/wait"]
        assert names(get(tabs[screen].format(DAG_ID="with_asset", TASK_ID="claim", RUN_ID="any"))) == ["inputs"]
    assert names(get("/", asset=asset_id)) == ["inputs"]
    assert "No barrier here" in text(get("/", "guest", dag="close"))


def test_ages_are_those_of_the_page_and_times_are_in_the_readers_zone(get, company):
    asset_dag(jobs=[EU, US])
    company.rates.start(at=timedelta(hours=-3))
    watch()
    keys = Keys("inputs")
    published = keys["report"]
    job = published["report"]["jobs"][1]
    job["text"] = job["text"].replace("(3 h ago)", "(5 min ago)")
    published["report"]["alert_failure"] = "An alert could not be sent."
    keys["report"] = published

    page = text(get("/barrier", headers={"Cookie": "xws_zone=Asia/Tokyo"}, name="inputs"))
    assert re.search(r"started at [^(]* JST \((3 h|2 h 59 min) ago\)\. Open run Next: Wait for that run", page)
    assert "no schedule or trigger. Next: Find what starts the job" in page
    assert "An alert could not be sent." in page
    assert "An alert could not be sent." in text(get("/"))
    assert "Times in UTC" in text(get("/barrier", headers={"Cookie": "xws_zone=../nowhere"}, name="inputs"))

"""The list: its search, its pages and its theme."""

import re
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

from playwright.sync_api import expect

from airflow_provider_xws import LaunchJobOperator, job_completion_asset
from tests.browser.test_page import search
from tests.support.barriers import asset_dag, parse, sensor_dag, watch
from tests.support.company import EU


def with_launch(dag, job_id):
    dag.get_task("wait") >> LaunchJobOperator(task_id="book", databricks_conn_id="finance", job_id=job_id, dag=dag)
    return dag


def test_search_finds_what_the_page_shows_and_nothing_else(page, run_dag, company):
    broken, report = company.eu.job(33, name="translation"), company.finance.job(98, run_duration=0)
    asset_dag("other", jobs=[EU | {"job_id": 33}])
    watch()
    with_cursor = with_launch(sensor_dag(), 99)
    run_dag(with_cursor)
    company.advance(2)
    broken.complete("RUN_EXECUTION_ERROR")
    company.complete_both()
    watch()
    run_dag(with_cursor)
    with_window = with_launch(sensor_dag("window", since=company.eu.now() - timedelta(hours=1)), 98)
    run_id = run_dag(with_window, run_after=datetime.now(UTC).replace(minute=33, second=33) - timedelta(hours=1)).run_id
    assert ":33" in run_id

    page.goto("/xws/")
    for words, found in {
        "failed": ["inputs"],
        "job 33": ["inputs"],
        "job 33, failed.": ["inputs"],
        "33": ["inputs"],
        "run 33": [],
        "Job 99": ["close/wait"],
        f"run {company.close.launched[0].run_id}": ["close/wait"],
        "98": ["window/wait"],
        str(report.launched[0].run_id): ["window/wait"],
        "book succeeded": ["close/wait", "window/wait"],
        run_id: ["window/wait"],
        "transl": ["inputs"],
        "lation": [],
    }.items():
        search(page, words)
        assert page.locator(".name").all_text_contents() == found, words
    page.goto("/xws/barrier?name=close/wait")
    expect(page.locator(".receipts")).to_contain_text(f"run {company.close.launched[0].run_id} of job 99")


def test_next_leads_to_the_top_and_esc_ends_a_search(page):
    from airflow.sdk import DAG, AssetAny

    schedule = AssetAny(*(job_completion_asset(f"b{number:02}", jobs=[EU]) for number in range(80)))
    parse(DAG("many", schedule=schedule, is_paused_upon_creation=False))
    page.goto("/xws/")
    page.get_by_role("link", name="Next").click()
    expect(page.get_by_role("link", name="b50")).to_be_in_viewport()
    page.go_back()
    expect(page.get_by_role("link", name="b49")).to_be_in_viewport()

    for end_it in (lambda box: box.press("Escape"), lambda box: box.clear()):
        search(page, "b07")
        expect(page.locator(".name")).to_have_count(1)
        end_it(page.get_by_role("searchbox"))
        expect(page.locator(".name")).to_have_count(50)
        expect(page.get_by_role("searchbox")).to_be_focused()


def test_a_sensor_that_has_timed_out_says_to_clear_it(page, run_dag, company):
    now = company.eu.now()
    run_id = run_dag(sensor_dag()).run_id
    run_dag(sensor_dag("soft", soft_fail=True))
    run_dag(sensor_dag("closed", since=now - timedelta(hours=3), until=now - timedelta(hours=2)))
    page.goto("/xws/")
    expect(page.locator("tbody tr").filter(has_text="and then clear task 'wait'")).to_have_count(3)
    page.get_by_role("link", name="close/wait").click()
    expect(page.locator(".notes")).to_contain_text(f"clear task 'wait' in DAG run {run_id}, with its downstream tasks")
    expect(page.locator(".notes")).not_to_contain_text("window")
    page.goto("/xws/barrier?name=closed/wait")
    expect(page.locator(".notes")).to_contain_text("For a later run to count, give it a later until first")


def test_an_earlier_dag_run_is_to_be_cleared_only_if_it_has_a_window_of_its_own(page, run_dag, company):
    for dag, clearings in ((sensor_dag(), 0), (sensor_dag("window", since=timedelta(hours=1)), 1)):
        earlier = quote(run_dag(dag).run_id)
        run_dag(dag)
        page.goto(f"/xws/?dag={dag.dag_id}&run={earlier}")
        expect(page.get_by_text("clear task 'wait'")).to_have_count(clearings)
        page.locator(".name").click()
        expect(page.locator(".notes")).to_contain_text("in an earlier DAG run")
        expect(page.get_by_text("no need to clear this one")).to_have_count(1 - clearings)
        expect(page.locator(".advice")).to_have_count(3 * clearings)


def test_the_tab_of_an_assets_dag_run_leads_with_what_that_run_took(page, run_dag, company):
    dag = asset_dag()
    watch()
    company.complete_both()
    watch()
    run_id = run_dag(dag).run_id
    page.goto(f"/xws/?dag=close&run={quote(run_id)}")
    expect(page.locator("main")).to_have_text(
        re.compile("What this DAG run took from inputs.*sales.*as it is now.*Held up by", re.DOTALL)
    )

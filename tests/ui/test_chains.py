"""Chains of barriers on the page and in the API, for those who may read all of their DAGs and for those who may not."""

import pytest
from airflow import DAG

from airflow_provider_xws import ClaimCompletionsOperator, LaunchJobOperator, job_completion_asset
from airflow_provider_xws.testing import Fault
from tests.support.barriers import parse, watch
from tests.support.company import US
from tests.ui.pages import text

pytestmark = [pytest.mark.needs_airflow("3.1", reason="plugin pages"), pytest.mark.usefixtures("run_dag")]

CLOSE = {"databricks_conn_id": "finance", "job_id": 99}


def held_by_an_outage(company, **options):
    for name, job, launched in (("books", US, 99), ("public_report", CLOSE, 98)):
        asset = job_completion_asset(name, jobs=[job], poke_interval=0.2, **options)
        with DAG(name, schedule=[asset], is_paused_upon_creation=False) as dag:
            launch = LaunchJobOperator(task_id="launch", **CLOSE | {"job_id": launched}, period_parameter=None)
            ClaimCompletionsOperator(task_id="claim", asset=asset) >> launch
        parse(dag)
    watch("public_report")
    company.us.inject(Fault.UNAVAILABLE, times=None)
    watch("books")


@pytest.mark.parametrize("options", [{}, {"period": "day", "timezone": "UTC"}], ids=["plain", "with dates"])
def test_the_page_leads_to_the_first_cause_and_advises_no_start(get, company, options):
    held_by_an_outage(company, **options)
    page = get("/barrier", name="public_report")

    for shown in (text(page), text(get("/"))):
        assert "Do not start it by hand: books launches it. First cause: books is blocked, held up by job 22" in shown
        assert "Check Databricks' status page" in shown
        assert "Run the job" not in shown
    assert 'href="barrier?name=books"' in page.text
    assert "It holds up public_report" in text(get("/barrier", name="books"))


def test_a_chain_names_no_barrier_that_the_user_may_not_read(get, company):
    held_by_an_outage(company)
    for reply in (get("/", "guest"), get("/barrier", "guest", name="public_report"), get("/api/status", "guest")):
        assert "You may not read its DAG." in reply.text
        assert "books" not in reply.text
        assert "job 22" not in reply.text

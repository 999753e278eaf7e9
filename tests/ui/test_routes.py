"""The page's routes, on the test's database and behind Airflow's own check of the token."""

import json
import re
import sys
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import pytest

from airflow_provider_xws.testing import Fault
from tests.jobs_api.clouds import LACKING
from tests.support.barriers import Keys, asset_dag, parse, sensor_dag, watch
from tests.support.company import EU, US, Company
from tests.ui.pages import HOSTILE, names, text

pytestmark = [pytest.mark.needs_airflow("3.1", reason="plugin pages"), pytest.mark.usefixtures("run_dag")]


def bars(reply):
    return re.findall(r'<a class="bar (\w+)"', reply.text)


def test_every_route_refuses_without_a_login(get):
    from airflow_provider_xws.ui.app import app

    for path, methods in app.openapi()["paths"].items():
        for method in methods:
            reply = get(path.format(suffix="css"), user=None, method=method, name="inputs", verb="drop")
            assert "You are not logged in" in text(reply, 401)


@pytest.mark.parametrize("token", [None, "not-signed-by-airflow"])
def test_a_browser_with_no_login_is_led_to_it_and_back(get, monkeypatch, token):
    monkeypatch.setenv("AIRFLOW__API__BASE_URL", "http://127.0.0.1/airflow/")
    headers = {"Accept": "text/html"} | ({"Cookie": f"_token={token}"} if token else {})
    login = urlsplit(get("/barrier", user=None, headers=headers, name="a/b", span="1h").headers["Location"])
    assert login.path.endswith("/auth/login")
    assert parse_qs(login.query) == {"next": ["/airflow/xws/barrier?name=a%2Fb&span=1h"]}


def test_a_bad_address_gets_a_plain_message(get, company):
    asset_dag()
    assert "In this address, page is wrong: it should be a valid integer" in text(get("/", page="two"), 422)
    assert "In this address, name is missing." in text(get("/barrier"), 422)
    assert "has no such address" in text(get("/nowhere"), 404)
    for name in ("Inptus", "inputs\0x"):
        assert "The nearest is inputs" in text(get("/barrier", name=name), 404)
    assert "There are none this far back" in text(get("/barrier", name="inputs", page=10**30))
    assert names(get("/", asset=10**30)) == []


def test_a_user_sees_only_barriers_whose_every_dag_they_may_read(get, run_dag, company):
    run_dag(sensor_dag("payroll"))
    asset_dag("salaries", "secret")
    asset_dag("public_sales", "open")
    asset_dag("public_too", "shared")
    asset_dag("private_too", "shared")

    assert sorted(names(get("/"))) == ["open", "payroll/wait", "secret", "shared"]
    assert names(get("/", "guest")) == ["open"]
    assert "All 1 " in text(get("/", "guest"))
    unknown = get("/barrier", "guest", name="none")
    for path in ("/barrier", "/timeline"):
        for name in ("payroll/wait", "secret"):
            reply = get(path, "guest", name=name)
            assert (reply.status_code, reply.text) == (404, unknown.text)
        # The guest's own DAG has this name, so its existence is no secret. The other DAG is.
        notice = text(get(path, "guest", name="shared"), 403)
        assert "A DAG that you may not read" in notice
        assert "private_too" not in notice


def test_the_list_names_the_job_to_look_at_and_asks_no_workspace(get, company):
    company.eu.job(12, name="slow").start()
    asset_dag(jobs=[EU, EU | {"job_id": 12}, US])
    watch()
    company.advance(2)
    company.sales.complete()
    company.rates.complete("RUN_EXECUTION_ERROR")
    company.advance(2)
    watch()
    asked = company.eu.requests.total()
    assert re.search("inputs Asset of close Waiting 1 of 3 .* Did not match rates and 1 more", text(get("/")))
    assert "ended RUN_EXECUTION_ERROR" in text(get("/barrier", name="inputs"))
    assert company.eu.requests.total() == asked
    assert names(get("/", q="RATES  did not match")) == ["inputs"]
    assert "No barrier matches" in text(get("/", q="rates payroll"))


def test_the_list_is_paged_searched_and_filtered(get):
    from airflow.sdk import DAG, AssetAny

    from airflow_provider_xws import job_completion_asset

    every = [f"b{number:02}" for number in range(60)]
    schedule = AssetAny(*(job_completion_asset(name, jobs=[EU]) for name in every))
    parse(DAG("many", schedule=schedule, is_paused_upon_creation=False))
    Keys("b59")["report"] = "broken"

    assert names(get("/")) + names(get("/", page=2)) == ["b59", *every[:-1]]
    assert names(get("/", page=99)) == names(get("/", page=2))
    assert 'href="./?q=many&amp;status=waiting&amp;page=2"' in get("/", q="many", status="waiting").text
    assert names(get("/", q="B1")) == every[10:20]
    assert names(get("/", status="blocked")) == ["b59"]


def test_the_timeline_has_runs_the_arming_and_firings_with_their_links(get, run_dag, databricks_emulator):
    company = Company(databricks_emulator, clock_offset=timedelta(minutes=-15))
    dag = sensor_dag()
    run_dag(dag)
    company.advance(60)
    company.rates.complete("RUN_EXECUTION_ERROR")
    company.advance(1)
    fired_by = company.complete_both()
    fired = run_dag(dag)
    company.rates.start()

    reply = get("/timeline", name="close/wait")
    assert bars(reply) == ["succeeded", "failed", "succeeded", "running"]
    assert re.search(rf'href="http://127\.0\.0\.1[^"]*{fired_by[0]}', reply.text)
    marks = dict(re.findall(r'class="mark (\w+)" style="left: ([\d.]+)%', reply.text))
    assert 70 < float(marks["armed"]) < float(marks["firing"]) < 80
    assert f"rates {fired_by[1]} sales {fired_by[0]} {fired.run_id}" in text(get("/barrier", name="close/wait"))
    assert 'href="../dags/close/runs/manual__' in reply.text


def test_a_window_shows_its_firing_and_open_groups(get, run_dag, company):
    def complete(job, day, hours):
        job.complete(end=timedelta(hours=-hours), parameters={"day": day})

    complete(company.sales, "monday", 5)
    dag = sensor_dag(since=datetime.now(UTC) - timedelta(hours=6), group_by="day")
    run_dag(dag)
    assert "Open groups Group Jobs Open for monday 1 of 2 5 h" in text(get("/barrier", name="close/wait"))

    complete(company.rates, "monday", 1)
    fired = run_dag(dag)
    assert re.search(rf"Receipts .* monday .* {re.escape(fired.run_id)}", text(get("/barrier", name="close/wait")))
    assert len(bars(get("/timeline", name="close/wait"))) == 2
    assert bars(get("/timeline", name="close/wait", span="1h")) == []


def test_a_workspace_that_is_down_costs_only_its_own_lane(get, run_dag, company, monkeypatch):
    monkeypatch.setattr("airflow_provider_xws.jobs_api.requester.PATIENCE_SECONDS", 1)
    run_dag(sensor_dag())
    company.sales.complete()
    company.us.inject(Fault.UNAVAILABLE, times=None)
    reply = get("/timeline", name="close/wait")
    assert bars(reply) == ["succeeded"]
    assert "Job 22 us Not read" in text(reply)


def test_corrupt_state_is_named_in_place_of_the_timeline(get, run_dag, company):
    run_dag(sensor_dag())
    Keys("close/wait")["state"] = [1]
    for path in ("/barrier", "/timeline"):
        assert "xws reset" in text(get(path, name="close/wait"))


def test_foreign_text_stays_text(get, company):
    company.eu.job(13, name=HOSTILE).complete()
    asset_dag(name=HOSTILE, jobs=[EU | {"job_id": 13}, US])
    watch(HOSTILE)
    keys = Keys(HOSTILE)
    published = keys["report"]
    published["report"]["jobs"][0] |= {"url": "javascript:alert(1)", "text": HOSTILE}
    keys["report"] = published

    for reply in (get("/", q=HOSTILE), get("/barrier", name=HOSTILE, span=HOSTILE), get("/timeline", name=HOSTILE)):
        assert HOSTILE in text(reply)
        assert "<img" not in reply.text
        assert "javascript:" not in reply.text


def test_the_timeline_runs_a_connections_code_only_where_that_is_allowed(get, run_dag, company, monkeypatch):
    run_dag(sensor_dag())
    calls = []
    monkeypatch.setitem(sys.modules, "own_login", SimpleNamespace(token=lambda: calls.append(1) or "a-token"))
    extra = {"federated_token_provider": "own_login.token", "client_id": "robot"}
    monkeypatch.setenv("AIRFLOW_CONN_US", json.dumps(company.us.connection() | {"password": "", "extra": extra}))

    assert "There is no timeline: to log in, the connection 'us'" in text(get("/timeline", name="close/wait"))
    assert not calls

    monkeypatch.setenv("AIRFLOW__XWS__TIMELINE", " All ")
    assert "sales eu" in text(get("/timeline", name="close/wait"))
    assert bool(calls) == ("federated_callable" not in LACKING)  # an older provider refuses this login


@pytest.mark.parametrize(("value", "said"), [("off", "is turned off"), ("no", "Make it tokens, all or off")])
def test_a_timeline_that_is_off_or_misspelt_asks_no_workspace(get, run_dag, company, monkeypatch, value, said):
    run_dag(sensor_dag())
    monkeypatch.setenv("AIRFLOW__XWS__TIMELINE", value)
    asked = company.eu.requests.total()
    assert said in text(get("/timeline", name="close/wait"))
    assert company.eu.requests.total() == asked

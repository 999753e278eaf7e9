"""One real Airflow with barriers in all sorts of trouble, and Chromium to look at them."""

import json
import os
import shutil
import socket
from contextlib import ExitStack
from datetime import datetime, timedelta
from pathlib import Path
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
import requests

from airflow_provider_xws.testing import Emulator, Fault
from tests.browser import chromium
from tests.support.local_airflow import LocalAirflow

HERE = Path(__file__).parent
HOSTILE = "<img src=x onerror=alert(1)><b>rates</b>"
LONG_NAME = "finance nightly consolidation of regional ledgers, with eliminations and translation to euros"


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """Both barriers hold a run of `sales`, and the job with the hostile name has failed."""
    with ExitStack() as cleanup:
        emulator = cleanup.enter_context(Emulator())
        eu, us = emulator.workspace(111), emulator.workspace(222)
        sales, rates = eu.job(11, name="sales"), us.job(22, name=HOSTILE)
        earlier = rates.complete()
        statsd = cleanup.enter_context(socket.socket(type=socket.SOCK_DGRAM))
        statsd.bind(("127.0.0.1", 0))
        dags = tmp_path_factory.mktemp("dags")
        shutil.copy(HERE / "dags.py", dags)
        env = {
            "PYTHONPATH": os.pathsep.join([os.environ["PYTHONPATH"], str(HERE.parents[1])]),
            "AIRFLOW__CORE__AUTH_MANAGER": "tests.support.auth_manager.GuestAuthManager",
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": "admin:admin,guest:viewer,reader:viewer",
            "AIRFLOW__METRICS__STATSD_ON": "True",
            "AIRFLOW__METRICS__STATSD_HOST": "127.0.0.1",
            "AIRFLOW__METRICS__STATSD_PORT": str(statsd.getsockname()[1]),
            "AIRFLOW__METRICS__METRICS_ALLOW_LIST": "xws",
        }
        airflow = cleanup.enter_context(LocalAirflow(dags, env=env))
        api = airflow.api
        # In the database, where the API server and the command line find them by other ways than a task does.
        for name, workspace in (("eu", eu), ("us", us)):
            api.request("POST", "/api/v2/connections", {"connection_id": name, **workspace.connection()})
        api.unpause("payroll")
        api.unpause("public_report")
        run_id = api.trigger("public_report")
        api.wait_for_task("public_report", run_id, "wait", "deferred")

        token = api.request("POST", "/auth/token", {"username": "admin", "password": airflow.password})["access_token"]

        def listed(count, **query):
            page = requests.get(f"{airflow.url}/xws/", query, headers={"Authorization": f"Bearer {token}"}, timeout=90)
            return page.text.count('class="name"') == count

        api.wait_until(lambda: listed(2, q="sales"), "both barriers to arm")
        for workspace in (eu, us):
            workspace.advance(2)
        sales.complete()
        failure = rates.complete("RUN_EXECUTION_ERROR")
        api.wait_until(lambda: listed(2, q="RUN_EXECUTION_ERROR", status="stuck"), "both barriers to be stuck")
        runs = {"run_id": run_id, "earlier": earlier, "failure": failure}
        yield SimpleNamespace(airflow=airflow, emulator=emulator, eu=eu, listed=listed, statsd=statsd, **runs)


@pytest.fixture(scope="session")
def night(site):
    """More barriers, in the same Airflow. The workspace "apac" hangs from the moment that they have armed."""
    api, eu, apac = site.airflow.api, site.eu, site.emulator.workspace(333)
    api.request("POST", "/api/v2/connections", {"connection_id": "apac", **apac.connection()})
    names = {12: "orders", 13: "tick", 14: LONG_NAME, 15: "broken", 16: "manual", 17: "slow"}
    orders, tick, long, broken, _, slow = (eu.job(job_id, name=name) for job_id, name in names.items())
    ledger, books = apac.job(31, name="ledger"), eu.job(99, name="books", run_duration=0)
    doomed = eu.job(98, run_duration=0, run_outcome="RUN_EXECUTION_ERROR")
    today = datetime.now(ZoneInfo("Europe/Berlin")).date()
    days = [(today - timedelta(ago)).isoformat() for ago in range(4)]
    for job, day in ((orders, days[3]), (ledger, days[3]), (orders, days[2])):
        job.complete(end=timedelta(minutes=-5), parameters={"day": day})
    orders.complete("RUN_EXECUTION_ERROR", end=timedelta(minutes=-4), parameters={"day": days[1]})
    orders.start(parameters={"day": days[0]})
    taken, running = long.complete(), slow.start()

    for dag_id in ("close", "ticker", "troubles", "nightly"):
        api.unpause(dag_id)
    nightly = api.trigger("nightly")
    for query in (f"close_inputs {days[3]} {days[2]}", "ticks schedule", "troubled slow"):
        api.wait_until(lambda query=query: site.listed(1, q=query), f"a report with {query}")
    apac.inject(Fault.HANG, times=None)
    eu.advance(2)
    broken.complete("DRIVER_ERROR")
    ticks = []
    for _ in range(13):
        eu.advance(0.01)
        ticks.append(tick.complete())
    return SimpleNamespace(
        apac=apac, days=days, books=books, doomed=doomed, nightly=nightly, ticks=ticks, taken=taken, running=running
    )


@pytest.fixture(scope="session")
def browser():
    with chromium.launched() as browser:
        yield browser


@pytest.fixture
def context(site, browser):
    with chromium.profile(browser, site.airflow.url) as context:
        yield context


@pytest.fixture
def open_as(site, context):
    def open_as(username, address):
        password = json.loads((site.airflow.home / "passwords.json").read_text())[username]
        return chromium.logged_in(context, address, username, password)

    return open_as


@pytest.fixture
def open_barriers(open_as):
    """Clicks Barriers in Airflow's navigation bar, and returns the tab and the frame in it."""

    def open_barriers(username):
        page = open_as(username, "/")
        page.get_by_role("link", name="Barriers").click()
        return page, page.frame_locator("iframe")

    return open_barriers

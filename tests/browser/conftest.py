"""One real Airflow with two stuck barriers, and Chromium to look at them."""

import json
import os
import shutil
import socket
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace

import pytest
import requests
from playwright.sync_api import expect, sync_playwright

from airflow_provider_xws.cli.demo.local_airflow import LocalAirflow
from airflow_provider_xws.testing import Emulator

HERE = Path(__file__).parent
HOSTILE = "<img src=x onerror=alert(1)><b>rates</b>"
OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]

expect.set_options(timeout=60_000)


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
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": "admin:admin,guest:viewer",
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
        yield SimpleNamespace(airflow=airflow, run_id=run_id, earlier=earlier, failure=failure, statsd=statsd)


@pytest.fixture(scope="session")
def browser():
    chromium = shutil.which("chromium") or pytest.fail("These tests need `chromium` on PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def context(site, browser):
    """A fresh browser profile. No page may ask another host for anything, or run a script of a job's."""
    context = browser.new_context(base_url=site.airflow.url, color_scheme="light")
    context.set_default_timeout(90_000)
    addresses, dialogs = [], []
    context.on("request", lambda request: addresses.append(request.url))
    context.on("dialog", lambda dialog: (dialogs.append(dialog.message), dialog.dismiss()))
    yield context
    context.close()
    assert [url for url in addresses if not url.startswith(("http://127.0.0.1:", "blob:", "data:"))] == []
    assert dialogs == []


@pytest.fixture
def open_barriers(site, context):
    """Logs in through Airflow's form, clicks Barriers, and returns the tab and the frame in it."""

    def open_as(username):
        page = context.new_page()
        page.goto("/")
        page.locator("input[name=username]").fill(username)
        page.locator("input[name=password]").fill(
            json.loads((site.airflow.home / "passwords.json").read_text())[username]
        )
        page.locator("button[type=submit]").click()
        page.get_by_role("link", name="Barriers").click()
        return page, page.frame_locator("iframe")

    return open_as

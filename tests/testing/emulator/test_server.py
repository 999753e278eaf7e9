import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from airflow_provider_xws.testing import Emulator, Fault, Quirks


def fetch(workspace, path="/api/2.2/jobs/list", body=None, timeout=20):
    connection = HTTPConnection(urlsplit(workspace.url).netloc, timeout=timeout)
    try:
        headers = {"Authorization": f"Bearer {workspace.token}"}
        connection.request("POST" if body else "GET", path, body, headers)
        response = connection.getresponse()
        return response.status, response.headers, response.read()
    finally:
        connection.close()


def test_each_workspace_has_a_loopback_port_until_stop():
    emulator = Emulator()
    before = emulator.workspace(1)
    with emulator:
        after = emulator.workspace(2)
        assert [fetch(each)[1]["X-Databricks-Org-Id"] for each in (before, after)] == ["1", "2"]
        assert urlsplit(after.url).hostname == "127.0.0.1"
    with pytest.raises(ConnectionRefusedError):
        fetch(before)


def test_the_date_on_the_wire_is_the_workspaces_or_absent():
    with Emulator(lambda: 86400) as emulator:
        assert fetch(emulator.workspace())[1].get_all("Date") == ["Fri, 02 Jan 1970 00:00:00 GMT"]
        assert "Date" not in fetch(emulator.workspace(quirks=Quirks(no_date_header=True)))[1]


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (Fault.SERVER_ERROR, 500),
        (Fault.UNAVAILABLE, 503),
        (Fault.THROTTLED, 429),
        (Fault.FORBIDDEN, 403),
        (Fault.UNAUTHORIZED, 401),
    ],
)
def test_error_faults(databricks_emulator, fault, expected):
    workspace = databricks_emulator.workspace()
    workspace.inject(fault)
    assert [fetch(workspace)[0] for _ in range(2)] == [expected, 200]


@pytest.mark.parametrize("fault", [Fault.GARBAGE, Fault.TRUNCATED, Fault.HTML, Fault.EMPTY])
def test_body_faults_are_200_and_not_json(databricks_emulator, fault):
    workspace = databricks_emulator.workspace()
    workspace.inject(fault)
    status, _, body = fetch(workspace)
    assert status == 200
    with pytest.raises((json.JSONDecodeError, UnicodeDecodeError)):
        json.loads(body)


@pytest.mark.parametrize(("fault", "error"), [(Fault.RESET, ConnectionError), (Fault.HANG, TimeoutError)])
def test_connection_faults(databricks_emulator, fault, error):
    workspace = databricks_emulator.workspace()
    workspace.inject(fault)
    with pytest.raises(error):
        fetch(workspace, timeout=0.5 if fault is Fault.HANG else 20)
    assert fetch(workspace)[0] == 200


def test_a_login_redirect_leads_to_a_page(databricks_emulator):
    workspace = databricks_emulator.workspace()
    workspace.inject(Fault.LOGIN_REDIRECT, times=None)
    status, headers, _ = fetch(workspace)
    assert status == 302
    assert fetch(workspace, headers["Location"])[1]["Content-Type"] == "text/html"


def test_threads_can_change_a_workspace_while_it_serves(databricks_emulator):
    workspace = databricks_emulator.workspace(rate_limits=False)
    job = workspace.job(1)

    def work(_):
        job.complete()
        return fetch(workspace, "/api/2.2/jobs/run-now", b'{"job_id": 1, "idempotency_token": "a"}')[2]

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(work, range(80)))) == 1
    assert (len(job.runs), len(job.launched)) == (81, 1)


def test_connect_lasts_until_stop(monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_EMULATED_OLD", "before")
    emulator = Emulator()
    workspace = emulator.workspace()
    with pytest.raises(RuntimeError, match="start"):
        emulator.connect("emulated_new", workspace)
    with emulator:
        for conn_id in ("emulated_old", "emulated_old", "emulated_new"):
            emulator.connect(conn_id, workspace)
        assert json.loads(os.environ["AIRFLOW_CONN_EMULATED_NEW"]) == workspace.connection()
    assert os.environ["AIRFLOW_CONN_EMULATED_OLD"] == "before"
    assert "AIRFLOW_CONN_EMULATED_NEW" not in os.environ


def test_the_plugin_and_an_unstarted_emulator_load_nothing_heavy():
    script = """
import sys, threading
from airflow_provider_xws.testing import Emulator, Request, pytest_plugin
assert Emulator().workspace().handle(Request("GET", "/.well-known/databricks-config")).status == 200
print(threading.active_count(), sorted({"aiohttp", "airflow", "databricks"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "1 []"


def test_each_run_page_url_leads_to_its_run(databricks_emulator):
    workspace = databricks_emulator.workspace(1)
    run = workspace.job(11, name="<sales>").complete("DRIVER_ERROR", parameters={"day": "monday"})
    described = json.loads(fetch(workspace, f"/api/2.2/jobs/runs/get?run_id={run.run_id}")[2])
    for url in map(urlsplit, (described["run_page_url"], described["tasks"][0]["run_page_url"])):
        status, _, page = fetch(workspace, f"{url.path}?{url.query}")
        assert status == 200
        for part in (f'id="{url.fragment}"', "&lt;sales&gt;", "DRIVER_ERROR", "monday"):
            assert part in page.decode()

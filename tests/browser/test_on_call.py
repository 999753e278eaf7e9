"""What the person on call does, in order: look, check the metrics, and reset."""

import re
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from playwright.sync_api import expect

from tests.browser.conftest import HOSTILE


def test_log_in_find_the_stuck_barrier_and_read_its_cause(site, context, open_barriers):
    page, frame = open_barriers("admin")
    expect(frame.locator("tbody tr").first).to_contain_text("Stuck")
    frame.get_by_role("searchbox").fill("payroll")
    frame.get_by_role("searchbox").press("Enter")
    expect(frame.locator("tbody tr")).to_have_count(1)
    expect(frame.locator("tbody tr")).to_contain_text(re.compile(r"Stuck\s+1 of 2.*Did not match", re.DOTALL))

    frame.get_by_role("link", name="payroll_inputs").click()
    cause = frame.locator(".jobs tbody tr").first
    expect(cause).to_contain_text(f"Run {site.failure.run_id} ended RUN_EXECUTION_ERROR")
    expect(cause).to_contain_text(HOSTILE)
    expect(frame.locator(".lane b")).to_have_text(["sales", HOSTILE])
    expect(frame.locator(".track .succeeded")).to_have_count(2)
    expect(frame.locator("img")).to_have_count(0)

    expect(frame.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    page.emulate_media(color_scheme="dark")
    expect(frame.locator("html")).to_have_css("color-scheme", "dark")
    expect(frame.locator("body")).not_to_have_css("background-color", "rgb(255, 255, 255)")

    with context.expect_page() as opened:
        frame.locator(".track .failed").click()
    expect(opened.value.get_by_role("heading")).to_have_text(f"{HOSTILE}, run {site.failure.run_id}")
    frame.get_by_role("link", name="payroll", exact=True).click()
    page.wait_for_url(f"{site.airflow.url}/dags/payroll")


def test_a_user_who_may_not_read_a_dag_sees_none_of_its_barriers(context, open_barriers):
    _, frame = open_barriers("guest")
    expect(frame.locator(".name")).to_have_text(["public_report/wait"])
    for route in ("barrier", "timeline"):
        assert context.request.get(f"/xws/{route}?name=public_report/wait").status == 200
        assert context.request.get(f"/xws/{route}?name=payroll_inputs").status == 404


def test_without_a_login_every_route_refuses(context):
    for route in ("", "barrier", "timeline", "order", "page.css", "page.js"):
        assert context.request.get(f"/xws/{route}?name=payroll_inputs").status == 401


def test_the_triggerer_sends_its_metrics_to_statsd(site):
    awaited = {"xws.requests:1|c", "xws.stuck:1|c", "xws.barriers_waiting:2|g", "xws.barriers_stuck:2|g"}
    site.statsd.settimeout(60)
    deadline = time.monotonic() + 120
    while awaited and time.monotonic() < deadline:
        awaited.discard(site.statsd.recv(1000).decode().removeprefix("airflow."))
    assert awaited == set()


def test_a_reset_wakes_a_deferred_sensor(site):
    airflow = site.airflow
    since = (datetime.now(UTC) - timedelta(hours=1)).isoformat()
    command = [Path(sys.executable).with_name("xws"), "reset", "public_report/wait", "--since", since]
    done = subprocess.run(command, input="y\n", env=airflow._env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert f"run {site.earlier.run_id} of job 22" in done.stdout

    airflow.api.wait_for_task("public_report", site.run_id, "wait", "success")
    assert airflow.api.xcom("public_report", site.run_id, "wait")[1]["run_id"] == str(site.earlier.run_id)

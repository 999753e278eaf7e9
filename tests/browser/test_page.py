"""The page as the person on call uses it: finding a barrier, reading it, and leaving it open."""

import re

from playwright.sync_api import expect

from airflow_provider_xws.cli.demo.airflow_api import task_path
from tests.browser.conftest import LONG_NAME

# While other tests run, the 13 firings of `ticks` are being claimed. Those that need them come last.


def search(frame, words):
    frame.get_by_role("searchbox").fill(words)
    frame.get_by_role("searchbox").press("Enter")
    expect(frame.get_by_role("searchbox")).to_have_attribute("value", words)


def test_back_reload_a_shared_address_and_the_button_each_land_where_they_should(site, night, open_barriers):
    page, frame = open_barriers("admin")
    search(frame, "payroll")
    frame.get_by_role("link", name="payroll_inputs").click()
    expect(frame.locator("h1")).to_contain_text("payroll_inputs")
    page.reload()
    frame.get_by_role("link", name="payroll", exact=True).click()
    page.wait_for_url("**/dags/payroll")
    page.go_back()
    expect(frame.locator("h1")).to_contain_text("payroll_inputs")
    page.go_back()
    expect(frame.get_by_role("searchbox")).to_have_value("payroll")
    expect(frame.locator(".name")).to_have_text(["payroll_inputs"])

    page.go_forward()
    expect(frame.locator("h1")).to_contain_text("payroll_inputs")
    page.get_by_role("link", name="Barriers").click()
    expect(frame.get_by_role("searchbox")).to_have_value("")

    page.goto("/plugin/barriers/xws/barrier?name=public_report/wait&run=last_week")
    expect(frame.locator(".notes")).to_contain_text("This address is for the DAG run last_week")
    expect(frame.locator(".notes")).to_contain_text(site.run_id)


def test_a_link_leads_through_the_login_and_a_bad_one_to_a_plain_message(night, open_as):
    page = open_as("reader", "/xws/barrier?name=public_report%2Fwait&span=6h")
    expect(page.locator("h1")).to_contain_text("public_report/wait")
    expect(page.locator("[aria-label=Span] [aria-current]")).to_have_text("6h")
    page.goto("/xws/?page=two")
    expect(page.locator("main")).to_contain_text("In this address, page is wrong")
    page.goto("/xws/barrier?name=payrol_inputs")
    page.get_by_role("link", name="payroll_inputs").click()
    expect(page.locator(".jobs")).to_be_visible()

    page.context.clear_cookies()
    page.get_by_role("link", name="Barriers").click()
    expect(page.get_by_role("alert")).to_contain_text("you are logged out")


def test_a_dags_and_a_tasks_screen_have_a_tab(site, night, open_as):
    page = open_as("reader", "/dags/payroll")
    frame = page.frame_locator("iframe")
    page.locator("a[href*='plugin/dag_barriers']").click()
    expect(frame.locator("tbody tr")).to_contain_text([re.compile(r"payroll_inputs.*Stuck", re.DOTALL)])

    page.goto(f"/dags/public_report/runs/{site.run_id}/tasks/wait")
    page.locator("a[href*='plugin/task_instance_barriers']").click()
    frame.get_by_role("link", name="public_report/wait").click()
    page.wait_for_url("**/plugin/barriers/xws/barrier?*")
    expect(frame.locator("h1")).to_contain_text("public_report/wait")


def test_ended_sensors_say_what_happened_and_are_found(site, night, open_as):
    api = site.airflow.api
    assert api.wait_for_run("nightly", night.nightly) == "failed"
    api.request("PATCH", task_path("nightly", night.nightly, "by_hand"), {"new_state": "success"})
    page = open_as("reader", "/xws/")
    for task, said in {
        "no_such_job": "Cannot wait for job 404 on connection 'eu'",
        "times_out": "Timed out with no firing",
        "by_hand": "Marked success",
        "fires": "its launch failed",
    }.items():
        expect(page.get_by_role("row").filter(has_text=f"nightly/{task}")).to_contain_text(said)

    run_id = str(night.taken.run_id)
    for words, found in ((LONG_NAME, ["nightly/fires"]), (run_id[3:9], []), (run_id, ["nightly/fires"])):
        search(page, words)
        expect(page.locator(".name")).to_have_text(found)
    page.get_by_role("link", name="nightly/fires").click()
    expect(page.locator(".receipts")).to_contain_text(f"{LONG_NAME} {run_id}")
    expect(page.locator(".receipts .badge")).to_have_text("Failed")
    with page.context.expect_page() as opened:
        page.get_by_role("link", name=str(night.doomed.launched[0].run_id)).click()
    expect(opened.value.get_by_role("table")).to_contain_text("RUN_EXECUTION_ERROR")


def test_each_cause_has_a_next_step_and_the_page_follows_changes(night, open_as):
    page = open_as("admin", "/xws/barrier?name=troubled")
    page.set_viewport_size({"width": 1000, "height": 400})
    # In this order, since a job has "No schedule" too until its own cause has been noticed.
    for cause, step in {
        "Unreachable": "Check Databricks' status page",
        "Did not match": "Repair that run",
        "No schedule": "Find what starts the job",
        "Running": "open it to see what is slow",
    }.items():
        expect(page.locator(".jobs tr", has_text=cause).locator(".advice")).to_contain_text(step)

    slow = page.locator(".jobs tr", has_text="job 17")
    slow.get_by_role("link", name="Open run").focus()
    page.evaluate("scrollTo(0, 60)")
    night.running.finish()
    expect(slow).to_contain_text("Satisfied")
    expect(slow.get_by_role("link", name="Open run")).to_be_focused()
    assert page.evaluate("scrollY") > 0
    # With no new report, ages still move on.
    expect(slow).not_to_have_text(slow.text_content())


def test_a_phone_the_keyboard_and_the_readers_zone(night, open_as):
    page = open_as("admin", "/xws/barrier?name=payroll_inputs")
    expect(page.locator(".facts")).to_contain_text("Europe/Berlin")
    expect(page.locator(".jobs time").first).to_contain_text(re.compile(r"\d\d:\d\d CES?T"))

    page.set_viewport_size({"width": 360, "height": 700})
    waive = "order?name=close_inputs&verb=waive&job=ledger&period=" + night.days[2]
    for address in ("", "barrier?name=payroll_inputs", waive, "barrier?name=close_inputs"):
        page.goto(f"/xws/{address}")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
    chosen = page.locator(".grid [aria-current]")
    expect(chosen).to_be_in_viewport()
    chosen.focus()
    page.keyboard.press("ArrowLeft")
    page.keyboard.press("Enter")
    expect(page.locator("#period h2")).to_contain_text(night.days[2])
    expect(chosen).to_be_focused()


def test_receipts_are_paged_and_cost_few_tab_stops(site, night, open_as):
    api = site.airflow.api
    claims = "/api/v2/dags/ticker/dagRuns/~/taskInstances"
    api.wait_until(lambda: api.request("GET", claims, state="success")["total_entries"] == 13, "13 claims", 240)
    page = open_as("reader", "/xws/barrier?name=ticks")
    runs = [f"tick {run.run_id}" for run in reversed(night.ticks)]
    expect(page.locator(".runs")).to_have_text(runs[:10])
    expect(page.locator(".track .bar")).to_have_count(13)
    stops = page.locator("a[href]:not([tabindex='-1'])").count()
    assert stops <= 8 < 40 < page.locator("a[href]").count()
    page.get_by_role("link", name="Older").click()
    expect(page.locator(".runs")).to_have_text(runs[10:])

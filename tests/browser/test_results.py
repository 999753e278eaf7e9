"""One date, from its claim to its result. `test_stepping_in.py` has a launch that does not wait."""

from datetime import datetime
from zoneinfo import ZoneInfo

from playwright.sync_api import expect

from tests.browser.test_stepping_in import expect_cells


def test_the_grid_and_the_list_follow_a_date_until_it_has_succeeded(site, open_as):
    api, day = site.airflow.api, f"{datetime.now(ZoneInfo('Europe/Berlin')):%F}"
    upstream, books = site.eu.job(18, name="postings"), site.eu.job(97, run_duration=None)
    api.request("POST", "/api/v2/pools", {"name": "books", "slots": 0})
    api.unpause("results")
    api.wait_until(lambda: site.listed(1, q="results postings"), "the barrier to arm")
    site.eu.advance(2)
    upstream.complete(parameters={"day": day})

    page = open_as("admin", f"/xws/barrier?name=results&period={day}")
    expect_cells(page, day, "done", "pending")
    api.request("PATCH", "/api/v2/pools/books", {"pool": "books", "slots": 1, "include_deferred": False})
    expect_cells(page, day, "done", "running")

    [run] = api.wait_until(lambda: books.launched, "the launch")
    run.finish("DRIVER_ERROR")
    expect_cells(page, day, "done", "failed")
    failure = page.locator(".failure")
    expect(failure).to_contain_text(f"{day} failed: run {run.run_id} of task 'launch' ended DRIVER_ERROR.")
    assert failure.get_by_role("link", name="Open run").get_attribute("href").endswith(f"/run/{run.run_id}")
    tab = page.context.new_page()
    tab.goto("/xws/?dag=results")
    expect(tab.locator(".barriers tbody tr")).to_contain_text("Next: Put the cause right, and clear task 'launch'")

    books.run_duration = 0
    [failed] = api.wait_until(lambda: [each for each in api.runs("results") if each["state"] == "failed"], "the end")
    api.clear("results", failed["dag_run_id"], ["launch"])
    page.bring_to_front()
    expect_cells(page, day, "done", "succeeded")
    expect(failure).to_have_count(0)
    expect(page.locator("#period .receipts")).to_contain_text("Finished")

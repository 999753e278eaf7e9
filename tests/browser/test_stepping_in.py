"""The grid and its buttons, on a close whose ledger is in a workspace that hangs."""

import json
import re

from playwright.sync_api import expect

REASON = "APAC is down, <b>INC-4711</b>"


def cells(frame, day):
    """Each job's cell, and then the firing's."""
    heading = frame.locator(f".grid th[data-key='{day}']")
    return frame.locator(f".grid td:nth-child({heading.evaluate('th => th.cellIndex') + 1}) svg")


def expect_cells(frame, day, *labels):
    for cell, label in zip(cells(frame, day).all(), labels, strict=True):
        expect(cell).to_have_attribute("aria-label", label)


def give(frame, day, button, reason):
    frame.locator(f".grid th[data-key='{day}'] a").click()
    expect(frame.locator("#period h2")).to_contain_text(day)
    frame.get_by_role("link", name=button).click()
    expect(frame.get_by_role("heading", name="What will follow")).to_be_visible()
    frame.get_by_role("textbox", name="Reason").fill(reason)
    frame.get_by_role("button", name=button.split()[0]).click()


def test_a_reader_sees_the_grid_by_shape_and_no_button(night, open_as):
    page = open_as("reader", "/xws/barrier?name=close_inputs")
    today, failed, lacking, complete = night.days
    expect_cells(page, complete, "done", "done", "skipped at arming")
    expect_cells(page, lacking, "done", "late", "late")
    expect_cells(page, failed, "failed", "late", "late")
    expect_cells(page, today, "running", "missing", "open")
    shapes = [path.get_attribute("d") for path in page.locator("#dates .legend path").all()]
    assert len(set(shapes)) == len(shapes) == 13
    expect(page.locator("#period")).to_contain_text("Next: Repair that run")
    expect(page.locator(".button")).to_have_count(0)


def test_a_waiver_gives_one_launch_within_a_minute_and_says_who_and_why(site, night, open_barriers):
    api, day = site.airflow.api, night.days[2]
    page, frame = open_barriers("admin")
    frame.get_by_role("link", name="close_inputs").click()
    give(frame, day, "Waive ledger", " ")
    expect(frame.get_by_role("alert")).to_contain_text("The reason is empty")
    frame.get_by_role("textbox", name="Reason").fill(REASON)
    frame.get_by_role("button", name="Waive").click()
    api.wait_until(lambda: night.books.launched, "the launch", 60)

    expect_cells(frame, day, "done late", "waived", "started")
    receipt = frame.locator("#period .receipts")
    expect(receipt).to_contain_text(f"by admin: {REASON}")
    expect(receipt).to_contain_text(re.compile(rf"Started\s+launch: started, run {night.books.launched[0].run_id}"))
    [logged] = api.request("GET", "/api/v2/eventLogs", event="xws_waive")["event_logs"]
    assert (logged["owner"], logged["dag_id"], json.loads(logged["extra"])["reason"]) == ("admin", "close", REASON)
    assert [run.parameters["day"] for run in night.books.launched] == [day]

    page.reload()
    expect(receipt).to_contain_text("ledger: waived")
    expect(frame.locator("[data-fetch]")).to_contain_text("Reading runs from Databricks")  # and that takes 20 s


def test_a_drop_and_a_redo(site, night, open_as):
    page = open_as("admin", "/xws/barrier?name=close_inputs")
    _, failed, _, complete = night.days
    give(page, failed, f"Drop {failed}", "no trading")
    expect(page.locator("#period")).to_contain_text("by admin: no trading")
    expect_cells(page, failed, "dropped", "dropped", "dropped")

    night.apac.heal()
    give(page, complete, f"Redo {complete}", "it never went out")
    expect(page.locator("#period .receipts")).to_contain_text("by admin: it never went out", timeout=120_000)
    expect_cells(page, complete, "done", "done", "started")

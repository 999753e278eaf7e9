"""The grid of dates, where there are many, or a workspace is down."""

from datetime import date, timedelta
from itertools import pairwise

import pytest
from playwright.sync_api import expect

from airflow_provider_xws.testing import Fault
from tests.browser.test_stepping_in import expect_cells, give
from tests.support.barriers import Keys, asset_dag, change_dag, watch
from tests.support.company import US
from tests.ui.test_grid import DAILY, ago


def armed(**options):
    asset_dag(**DAILY | options)
    for _ in range(2):  # its first report is made as it arms
        watch()


# A report has sentences for only the oldest five open dates, and the newest five.
@pytest.mark.parametrize("days", [2, 11], ids=["with sentences", "without"])
def test_a_date_stays_late_after_a_waiver_and_shows_the_job_that_holds_it(page, company, days):
    day = ago(days)
    company.rates.complete(parameters={"day": day})
    company.advance(2)
    armed(due="06:00", lookback=timedelta(days=22))
    company.us.inject(Fault.FORBIDDEN, times=None)
    watch()
    page.goto("/xws/barrier?name=inputs")
    give(page, day, "Waive sales", "booked by hand")

    def check():
        expect(page.locator("#period h2")).to_contain_text(f"{day} Late")
        expect_cells(page, day, "waived", "unreadable", "late")
        holder = page.locator("#period tbody tr").first
        expect(holder).to_contain_text("holds this date until it can be read")
        expect(holder.get_by_role("link", name="Waive")).to_be_visible()
        expect(page.get_by_role("link", name="Waive sales")).to_have_count(0)

    check()  # before the barrier has seen the waiver
    watch()
    assert Keys("inputs")["report"]["report"]["last_order"] == 1
    page.reload()
    check()
    page.goto("/xws/?q=unreadable")
    expect(page.locator(".name")).to_have_text(["inputs"])


def test_a_job_that_has_its_run_no_longer_holds_a_date_after_a_waiver_on_its_connection(page, company):
    day = ago(2)
    fees = US | {"job_id": company.us.job(23, name="fees").job_id, "date_from": "day"}
    company.rates.complete(parameters={"day": day})
    company.advance(2)
    armed(due="06:00", lookback=timedelta(days=3), jobs=[*DAILY["jobs"], fees])
    company.us.inject(Fault.FORBIDDEN, times=None)
    watch()
    page.goto(f"/xws/barrier?name=inputs&period={day}")
    expect_cells(page, day, "late", "unreadable", "late", "late")
    page.get_by_role("link", name="Waive job 23").click()
    expect(page.locator("main")).to_contain_text("It still waits for job 11 on connection 'eu' (sales).")
    page.go_back()
    give(page, day, "Waive job 23", "booked by hand")
    expect(page.locator(".notes")).to_contain_text("booked by hand")
    expect_cells(page, day, "late", "done", "waived", "late")
    expect(page.locator("#period .advice")).to_have_count(1)


def test_each_of_many_open_dates_has_its_cause(page, company):
    company.sales.complete("DRIVER_ERROR", parameters={"day": ago(12)})
    company.advance(2)
    armed(due="06:00", lookback=timedelta(days=22))
    page.goto("/xws/barrier?name=inputs")
    labels = [each.get_attribute("data-key") for each in page.locator(".grid th[data-key]").all()]
    assert len(labels) >= 23
    for label in labels:
        page.locator(f".grid th[data-key='{label}'] a").click()
        expect(page.locator("#period h2")).to_contain_text(label)
        causes = page.locator("#period tbody td:nth-child(3)").all_text_contents()
        assert ["no schedule or trigger" in cause for cause in causes] == [label != ago(12), True], label
        assert ("did not match" in causes[0]) == (label == ago(12))


def test_a_day_next_week_is_dropped_and_a_long_reason_does_not_widen_the_page(page, company):
    armed()
    change_dag("close", is_paused=True)
    page.goto("/xws/barrier?name=inputs")
    page.get_by_role("link", name="Later").click()
    day, reason = ago(-7), "x" * 500
    expect(page.locator("#period h2")).to_contain_text("Ahead")
    expect(page.locator("#period").get_by_role("link", name="Waive")).to_have_count(2)
    expect(page.locator("#period .advice")).to_have_count(0)
    give(page, day, f"Drop {day}", reason)
    expect(page.locator("#period")).to_contain_text(f"by ada: {reason}")
    expect_cells(page, day, "dropped", "dropped", "dropped")
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= width

    page.goto(f"/xws/barrier?name=inputs&to={ago(-60)}")
    expect(page.locator(".grid th[data-key]").last).to_have_attribute("data-key", ago(-60))
    expect(page.locator("a[href]", has_text="Later")).to_have_count(0)


def test_headings_do_not_overprint_where_the_first_column_ends_a_month(page, company):
    armed()
    months_end = (date.fromisoformat(ago(0)).replace(day=1) + timedelta(40)).replace(day=1) - timedelta(1)
    page.goto(f"/xws/barrier?name=inputs&to={months_end + timedelta(27)}")
    expect(page.locator(".grid th[data-key]").first).to_have_attribute("data-key", str(months_end))
    boxes = [each.bounding_box() for each in page.locator(".above span:not(:empty)").all()]
    assert len(boxes) == 2
    assert all(0 < left["width"] <= right["x"] - left["x"] for left, right in pairwise(boxes))

"""Whoever gives an order learns whether it was stored."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.barriers import Keys, asset_dag, change_dag, watch

WAIVE = "/xws/order?name=inputs&verb=waive&job=rates"


@pytest.fixture(autouse=True)
def _armed(page, company):
    asset_dag()
    watch()


def reasons():
    return [order["reason"] for order in (Keys("inputs")["orders"] or {"orders": []})["orders"]]


def send(page, reason):
    page.get_by_role("textbox", name="Reason").fill(reason)
    page.get_by_role("button", name="Waive").click()


def test_after_a_request_that_failed_it_says_whether_the_order_was_stored(server, page):
    page.goto(WAIVE)
    server.fail.update(order="before", outcome="before")
    send(page, "US is down")
    expect(page.get_by_role("alert")).to_contain_text("not known yet whether the order was stored")
    del server.fail["outcome"]
    expect(page.get_by_role("alert")).to_contain_text("The order has not been stored so far. Send it again")
    expect(page.get_by_role("textbox", name="Reason")).to_have_value("US is down")
    assert reasons() == []

    server.fail["order"] = "after"
    page.get_by_role("button", name="Waive").click()
    expect(page.get_by_role("status")).to_have_text(
        re.compile("The order was stored: the waiver .* by ada: US is down")
    )
    expect(page.get_by_role("alert")).to_have_count(0)
    assert reasons() == ["US is down"]


def test_an_order_that_is_stored_after_its_request_was_given_up_is_reported(server, page):
    still_at_work = page.context.new_page()
    for each in (page, still_at_work):
        each.goto(WAIVE)
    server.fail["order"] = "before"
    send(page, "US is down")
    expect(page.get_by_role("alert")).to_contain_text("has not been stored so far")
    server.fail.clear()
    send(still_at_work, "US is down")
    expect(page.get_by_role("status")).to_contain_text("The order was stored")


def test_a_lost_order_is_not_taken_for_an_earlier_one_with_another_reason(server, page):
    second = page.context.new_page()
    for each in (page, second):
        each.goto(WAIVE)
    send(page, "US is down")
    expect(page.locator(".notes")).to_contain_text("is stored")
    server.fail["order"] = "after"
    send(second, "INC-4711")
    expect(second.get_by_role("alert")).to_contain_text("The order was not stored.")
    expect(second.locator("main")).to_contain_text("given before, by ada: US is down")


def test_a_form_still_works_after_a_link_that_led_nowhere(server, page):
    page.goto(WAIVE)
    server.fail["barrier"] = "before"
    page.get_by_role("link", name="Cancel").click()
    expect(page.get_by_role("alert")).to_contain_text("out of date")
    server.fail.clear()
    send(page, "x" * 501)
    expect(page.get_by_role("alert")).to_contain_text("500 is the limit")
    assert page.url == server.url + WAIVE
    send(page, "US is down")
    expect(page.locator(".notes")).to_contain_text("is stored, by ada: US is down")


def test_a_second_waiver_is_not_stored_and_a_paused_dag_loses_the_button(page):
    change_dag("close", is_paused=True)
    second = page.context.new_page()
    second.goto(WAIVE)
    page.goto("/xws/barrier?name=inputs")
    page.get_by_role("link", name="Waive rates").click()
    send(page, "US is down")
    expect(page.locator(".notes")).to_contain_text("is stored, by ada: US is down")
    expect(page.locator(".notes")).to_contain_text("Its DAG is paused, so nothing follows until that is unpaused")
    expect(page.locator(".jobs tr", has_text="rates")).to_contain_text("Waived")
    expect(page.locator(".button")).to_have_count(1)
    expect(page.get_by_role("link", name="Waive sales")).to_be_visible()

    send(second, "INC-4711")
    expect(second.get_by_role("alert")).to_have_text(
        re.compile("was not stored.*given before, by ada: US is down", re.S)
    )
    assert reasons() == ["US is down"]


def test_a_refusal_names_no_option_and_no_command(page):
    asset_dag("daily", "dated", period="day", timezone="UTC")
    asset_dag("grouped", "by_day", group_by="day")
    for name in ("dated", "by_day"):
        watch(name)
    for query, said in {
        "inputs&verb=waive&job=ratez": "The barrier has no job 'ratez'",
        "inputs&verb=waive&job=rates&period=2026-12-24": "This barrier has no period",
        "inputs&verb=redo": "takes only a waiver",
        "inputs&verb=drop&firing=abcdef12": "That firing has no failure to drop",
        "inputs&verb=drop&firing=abcdef12&group=a": "names both a firing and a period or a group",
        "dated&verb=drop": "Choose one in its grid of dates",
        "dated&verb=drop&period=soon": "'soon' is not a date",
        "by_day&verb=drop": "fires once for each day",
        "by_day&verb=redo&group=monday": "monday has no receipt",
    }.items():
        page.goto(f"/xws/order?name={query}")
        expect(page.get_by_role("alert")).to_contain_text(said)
        assert not re.search("--|xws", page.get_by_role("alert").text_content())

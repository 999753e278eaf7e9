"""Inside an Airflow whose `base_url` has a path: the login, the menu, the tabs, the theme and an order."""

import re
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.browser import chromium, own_airflow


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    with own_airflow.started(tmp_path_factory.mktemp("dags")) as world:
        api = world.airflow.api
        world.failed, armed = api.trigger("close"), api.trigger("ledger")
        assert (api.wait_for_run("close", world.failed), api.wait_for_run("ledger", armed)) == ("failed", "failed")
        yield world


@pytest.fixture
def open_page(world, browser):
    airflow = world.airflow
    with chromium.profile(browser, f"{airflow.url}/") as context:
        yield lambda address: chromium.logged_in(context, address, airflow.username, airflow.password)


def test_an_alerts_link_the_menu_an_order_and_a_new_tab(world, open_page):
    base = world.airflow.url
    page = open_page("xws/barrier?name=ledger%2Fwait")
    expect(page.locator(".lane b")).to_have_text(["sales", "rates"])
    page.get_by_role("link", name="ledger", exact=True).click()
    page.wait_for_url(f"{base}/dags/ledger")

    page.evaluate("localStorage.setItem('theme', 'dark')")  # as Airflow's menu does
    page.goto("./")
    expect(page.locator("html")).to_have_class(re.compile("dark"))
    page.get_by_role("link", name="Barriers").click()
    frame = page.frame_locator("iframe")
    frame.get_by_role("link", name="ledger/wait").click()
    frame.get_by_role("link", name="Waive rates").click()
    frame.get_by_role("textbox", name="Reason").fill("booked by hand")
    frame.get_by_role("button", name="Waive").click()
    expect(frame.locator(".notes")).to_contain_text("is stored, by admin: booked by hand")
    page.reload()
    expect(frame.locator(".notes")).to_contain_text("is stored, by admin: booked by hand")

    with page.context.expect_page() as opened:
        frame.get_by_role("link", name="Link to share").click()
    expect(opened.value.locator("h1")).to_contain_text("ledger/wait")
    assert opened.value.url.startswith(f"{base}/xws/barrier?name=ledger%2Fwait")
    expect(opened.value.locator("html")).to_have_css("color-scheme", "dark")


def test_the_api_signs_an_order_and_its_page_opens_after_the_login(world, open_page):
    api = world.airflow.api
    waiver = {"verb": "waive", "barrier": "ledger*", "job": 11, "reason": "by a bot"}
    [answer] = api.request("POST", "/xws/api/orders", waiver)
    assert (answer["outcome"], answer["order"]["by"]) == ("stored", world.airflow.username)
    [status] = api.request("GET", "/xws/api/status", barrier="ledger/wait")
    assert status["orders"][-1]["reason"] == "by a bot"

    page = open_page("xws/api/docs")
    expect(page.locator("h2").first).to_have_text("GET status")
    assert page.request.post("xws/api/orders", data=waiver).status == 401
    page.get_by_role("link", name="openapi.json").click()
    assert page.url == f"{world.airflow.url}/xws/api/openapi.json"
    assert "/orders" in page.request.get(page.url).json()["paths"]


def test_the_tabs_of_a_failed_run_show_that_run_and_their_advice_leads_to_a_launch(world, open_page):
    api = world.airflow.api
    world.sales.complete()
    world.eu.advance(2)
    fired = api.trigger("close")
    assert api.wait_for_run("close", fired) == "success"

    page = open_page("./")
    frame = page.frame_locator("iframe")
    page.goto(f"dags/close/runs/{quote(fired)}/plugin/dag_run_barriers")
    expect(frame.locator(".barriers .badge")).to_have_text("Fired")
    expect(frame.locator(".receipts")).to_contain_text(f"run {world.books.launched[0].run_id}")
    for screen in ("plugin/dag_run_barriers", "tasks/wait/plugin/task_instance_barriers"):
        page.goto(f"dags/close/runs/{quote(world.failed)}/{screen}")
        expect(frame.locator(".barriers .badge")).to_have_text("Failed")
        expect(frame.locator(".receipts")).to_have_count(0)
    frame.get_by_role("link", name="close/wait").click()
    expect(frame.locator("h1 .badge")).to_have_text("Failed")
    expect(frame.locator(".notes")).to_contain_text(f"clear task 'wait' in DAG run {world.failed}, with its downstream")

    api.clear("close", world.failed, ["wait"], downstream=True)
    assert api.wait_for_run("close", world.failed) == "success"
    expect(frame.locator("h1 .badge")).to_have_text("Fired")
    expect(frame.locator(".receipts")).to_contain_text("launch: succeeded")

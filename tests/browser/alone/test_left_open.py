"""A page that stays open while things change."""

import re
from datetime import timedelta

from playwright.sync_api import expect

from tests.support.barriers import asset_dag, sensor_dag, watch


def test_ages_keep_counting_while_the_server_hangs_and_a_banner_says_since_when(server, page, company):
    company.rates.start(at=timedelta(minutes=-10))
    asset_dag()
    watch()
    page.goto("/xws/barrier?name=inputs")
    expect(page.locator(".lane")).to_have_count(2)

    server.answers.clear()
    for seconds in (10, 20):
        page.clock.run_for(seconds * 1000)
    banner = page.get_by_role("alert")
    expect(banner).to_have_text(
        re.compile(r"out of date since \d\d \w+,? (at )?\d\d:\d\d:\d\d CES?T: Airflow does not answer")
    )
    said = banner.text_content()
    page.clock.fast_forward(120_000)
    expect(page.locator("#reported")).to_have_text(re.compile(r"^[2-4] min ago$"), timeout=3000)
    expect(page.locator(".jobs")).to_contain_text(re.compile(r"\(1[2-4] min ago\)"), timeout=3000)
    expect(banner).to_have_text(said)

    server.answers.set()
    page.clock.run_for(10_000)
    expect(banner).to_be_hidden()


def test_a_fired_sensors_timeline_follows_a_run_to_its_end(page, run_dag, company):
    company.complete_both()
    run_dag(sensor_dag(since=company.eu.now() - timedelta(hours=1)))
    running = company.rates.start()
    page.goto("/xws/barrier?name=close/wait")
    expect(page.locator(".track .running")).to_have_count(1)
    expect(page.locator("[data-fetch] h2")).to_contain_text(re.compile(r"read \d+ s ago"))

    running.finish("DRIVER_ERROR")
    page.clock.fast_forward(60_000)
    expect(page.locator(".track .failed")).to_have_count(1, timeout=30_000)
    expect(page.locator(".track .running")).to_have_count(0)

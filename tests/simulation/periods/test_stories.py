"""Faults with periods and edits, each cut down to a script."""

from asyncio import sleep
from dataclasses import replace
from datetime import timedelta

import pytest

from airflow_provider_xws.core.model.errors import ArgumentError
from airflow_provider_xws.core.stored import current
from airflow_provider_xws.testing import Fault, Quirks
from tests.core.dated import Close
from tests.simulation.periods.story import DAILY, Story, both_forms
from tests.simulation.stage import HOUR, MINUTE


@both_forms
def test_a_refire_goes_by_the_first_rerun_even_if_that_is_read_last(form):
    story, runs = Story(**DAILY, on_rerun="refire"), []

    async def script():
        runs.extend(job.complete().run_id for job in story.jobs)
        await sleep(15 * MINUTE)
        story.jobs[0].workspace.inject(Fault.UNAVAILABLE, times=None)
        for job in story.jobs:
            runs.append(job.complete().run_id)
            await sleep(15 * MINUTE)
        story.jobs[0].workspace.heal()
        await sleep(15 * MINUTE)

    story.play(form, script)
    assert story.launched == [runs[:2], [runs[2], runs[1]], runs[2:]]


def test_a_run_that_is_seen_to_end_before_its_job_is_listed_does_not_hide_an_earlier_one():
    close = (
        Close("A").run("A1", "12-14 01:00", "12-14 01:05").run("A2", "12-14 00:30", "12-14 01:10", trigger="PERIODIC")
    )
    close.read("12-14 00:45")
    listed = close.snapshots
    close.snapshots = lambda barrier, _: [
        each._replace(ended=close.runs[1:], active=()) for each in listed(barrier, close.ms("12-14 00:45"))
    ]
    close.read("12-14 01:11")
    close.snapshots = listed
    assert close.read("12-14 01:12") == ["2026-12-14: A1"]


def test_an_empty_page_that_hands_back_its_token_is_no_outage():
    story = Story(1, **DAILY)
    story.jobs[0].workspace.quirks = Quirks(short_pages=True)
    for _ in range(1000):
        story.jobs[0].complete("USER_CANCELED")

    story.play("asset", lambda: sleep(HOUR))
    assert "round in a circle" not in str(story.cluster.log)


def test_a_firing_that_an_edit_takes_back_keeps_the_runs_that_it_did_not_need():
    close = Close({"A": {}, "B": {"holidays": "2026-12-14"}}).run("B1", "12-14 01:00").run("A1", "12-14 03:00")
    close.read("12-14 02:00")
    barrier = current.located(close.arguments.barrier(), close.state.arming)
    verdict = close.evaluation(barrier, close.state.cursor, close.ms("12-14 04:00")).verdict
    close.state = replace(close.state, cursor=verdict.unsettled)
    close.jobs["B"] = {}
    assert close.read("12-14 05:00") == ["2026-12-14: A1 B1"]


def test_a_period_that_an_edit_closes_in_the_past_keeps_the_runs_that_it_holds():
    story, runs = Story(3, **DAILY, due="08:05"), []
    story.arguments["jobs"][1]["optional"] = story.arguments["jobs"][2]["optional"] = True

    async def script():
        for job in story.jobs[:2]:
            runs.append(job.complete().run_id)
            await sleep(15 * MINUTE)
        await story.edit()
        await sleep(15 * MINUTE)

    story.play("asset", script)
    assert story.launched == [runs]


@both_forms
def test_a_past_day_off_stays_one_after_an_edit(form):
    story = Story(1, **DAILY, days="MON-THU", poke_interval=HOUR)

    async def script():
        story.jobs[0].complete()
        await sleep(18 * HOUR)
        await story.edit(days="MON-FRI")
        await sleep(HOUR)

    story.play(form, script)
    assert story.launched == []


@both_forms
@pytest.mark.parametrize("on_rerun", ["report", "refire"])
def test_a_past_day_off_does_not_pass_for_fired_after_an_edit(form, on_rerun):
    story = Story(1, **DAILY, days="MON-THU", poke_interval=HOUR, on_rerun=on_rerun)
    story.cluster.on_alert = story.cluster.receive

    async def script():
        friday = story.jobs[0].start()
        await sleep(18 * HOUR)
        await story.edit(days="MON-FRI")
        friday.finish()
        await sleep(2 * HOUR)
        for verb in ("redo", "drop"):
            with pytest.raises(ArgumentError, match="2027-01-15 passed as a day off, and stays one"):
                await story.order(verb, period="2027-01-15")

    story.play(form, script)
    assert (story.launched, story.trace.alerts) == ([], [])


@both_forms
def test_an_edit_skips_nothing_that_closed_before_the_first_arming_had_read_its_jobs(form):
    story, runs = Story(**DAILY), []
    story.cluster.dies_at = lambda step: step in ("after writing state", "after writing arming") and not runs
    story.cluster.retry_seconds = 30 * MINUTE

    async def script():
        runs.append(story.jobs[0].complete().run_id)
        await sleep(15 * MINUTE)
        story.cluster.take_arguments(story.arguments | {"jobs": story.arguments["jobs"][:1]})
        await sleep(2 * HOUR)

    story.play(form, script)
    assert story.launched == [runs]


def test_an_edit_skips_nothing_after_a_sensor_died_as_it_armed():
    story, runs = Story(**DAILY), []
    steps = iter(["after writing state"])
    story.cluster.dies_at = lambda step: step == "after writing state" and next(steps, None)

    async def script():
        runs.append(story.jobs[0].complete().run_id)
        await sleep(15 * MINUTE)
        await story.edit(jobs=story.arguments["jobs"][:1])
        await sleep(15 * MINUTE)

    story.play("sensor", script)
    assert story.launched == [runs]


@both_forms
@pytest.mark.parametrize(
    ("fate", "late"), [("fired", []), ("skipped", []), ("dropped", []), ("open", [["2027-01-15"]])]
)
def test_only_an_open_period_is_late_while_an_outage_keeps_an_edit_from_arming(form, fate, late):
    story = Story(**DAILY, due="12:00")
    story.cluster.on_alert = story.cluster.receive
    for job in story.jobs if fate == "skipped" else ():
        job.complete(start=timedelta(minutes=-9), end=timedelta(minutes=-5))

    async def script():
        for job in story.jobs if fate == "fired" else ():
            job.complete()
        if fate == "dropped":
            await story.order("drop", period="2027-01-15")
        await sleep(HOUR)
        story.jobs[0].workspace.inject(Fault.UNAVAILABLE, times=None)
        await story.edit(jobs=story.arguments["jobs"][:1])
        await sleep(4 * HOUR)

    story.play(form, script)
    assert [list(alert.periods) for alert in story.trace.alerts if alert.kind == "late"] == late

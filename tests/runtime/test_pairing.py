"""Which runs belong together, on nights with a waiver, a rerun or a date that has two readings."""

from asyncio import sleep
from datetime import timedelta

import pytest

from airflow_provider_xws.testing import Fault, Quirks
from tests.simulation.periods.story import DAILY, Story, both_forms
from tests.simulation.stage import DAY, HOUR, MINUTE

FAILED = "RUN_EXECUTION_ERROR"


def fired(story):
    return [(claim.subject, [run[2] for run in claim.runs]) for claim in story.trace.claims]


def with_jobs(story, **options):
    for job in story.arguments["jobs"]:
        job |= options
    story.cluster.take_arguments(story.arguments)
    return story


# Waivers


@both_forms
@pytest.mark.parametrize("late", ["ends", "is repaired", "ends unseen", "is repaired with a new start"])
def test_a_waiver_stands_for_the_late_run_too(form, late):
    story = Story()
    rates, sales = story.jobs  # the waived job is the first of the day
    rates.workspace.quirks = Quirks(repair_moves_start_time="new start" in late)

    async def script():
        if late == "ends unseen":
            rates.workspace.inject(Fault.UNAVAILABLE, times=None)
        monday, run = sales.complete(), rates.start()
        if "repaired" in late:
            run.finish(FAILED, at=timedelta(minutes=1))
        await sleep(12 * MINUTE)
        await story.order("waive", job="1")
        await sleep(2 * MINUTE)
        if "repaired" in late:
            run.repair()
        run.finish(at=timedelta(minutes=1))
        await sleep(3 * MINUTE)
        rates.workspace.heal()
        await sleep(DAY)

        tuesday = sales.complete()
        await sleep(HOUR)
        in_step = [rates.complete().run_id, tuesday.run_id]
        await sleep(HOUR)
        assert story.launched == [[monday.run_id], in_step]

    story.play(form, script)


@both_forms
def test_the_late_run_of_a_waived_group_opens_nothing_and_is_there_for_a_redo(form):
    story, day = Story(group_by="day"), {"day": "mon"}

    async def script():
        first, late = story.jobs[0].complete(parameters=day), story.jobs[1].start(parameters=day)
        await sleep(12 * MINUTE)
        await story.order("waive", job="2", group="mon")
        await sleep(2 * MINUTE)
        late.finish()
        await sleep(HOUR)
        second = story.jobs[0].complete(parameters=day)
        await sleep(HOUR)
        assert story.launched == [[first.run_id]]
        await story.order("redo", group="mon")
        await sleep(2 * MINUTE)
        assert story.launched[1:] == [[second.run_id, late.run_id]]

    story.play(form, script)


# Reruns


@both_forms
@pytest.mark.parametrize("cure", ["a success", "a waiver"])
def test_a_failed_rerun_holds_its_period_for_days_and_through_restarts(form, cure):
    story, day = with_jobs(Story(**DAILY, poke_interval=HOUR), date_from="day"), {"day": "2027-01-15"}
    story.cluster.timeout_seconds = DAY

    async def script():
        first = story.jobs[0].complete(parameters=day)
        await sleep(MINUTE)
        rerun = story.jobs[0].start(parameters=day)
        await sleep(MINUTE)
        last = story.jobs[1].complete(parameters=day)
        rerun.finish(FAILED, at=timedelta(hours=2))
        await sleep(3 * HOUR)
        for _ in range(30):
            story.jobs[0].complete(FAILED, start=timedelta(seconds=-5), parameters={"day": "2027-01-01"})
        for _ in range(3):
            await sleep(DAY)
            story.cluster.kill_triggerer()
        await sleep(HOUR)
        assert story.launched == []
        if cure == "a waiver":
            await story.order("waive", job="1", period="2027-01-15")
        taken = first if cure == "a waiver" else story.jobs[0].complete(parameters=day)
        await sleep(2 * HOUR)
        assert story.launched == [[taken.run_id, last.run_id]]

    story.play(form, script)


@both_forms
@pytest.mark.parametrize("has_fired", [False, True], ids=["first firing", "refire"])
def test_a_failed_rerun_is_not_forgotten_between_its_cure_and_the_firing(form, has_fired):
    story, day = with_jobs(Story(**DAILY, on_rerun="refire"), date_from="day"), {"day": "2027-01-15"}
    story.cluster.timeout_seconds = DAY
    sales, rates = story.jobs

    async def script():
        for job in story.jobs if has_fired else ():
            job.complete(parameters=day)
            await sleep(10 * MINUTE)
        other = rates.start(parameters=day)
        await sleep(MINUTE)
        sales.complete(parameters=day)
        await sleep(MINUTE)
        rerun = sales.start(parameters=day)
        await sleep(MINUTE)
        other.finish()
        await sleep(MINUTE)
        rerun.finish(FAILED)
        await sleep(MINUTE)
        for _ in range(30):  # these take its place among the latest runs
            sales.complete(FAILED, start=timedelta(seconds=-5), parameters={"day": "2027-01-01"})
        await sleep(8 * HOUR)
        rates.workspace.inject(Fault.UNAVAILABLE, times=None)
        await sleep(MINUTE)
        cure = sales.complete(parameters=day)
        await sleep(3 * HOUR)
        story.cluster.kill_triggerer()
        await sleep(HOUR)
        rates.workspace.heal()
        await sleep(HOUR)
        assert story.launched[has_fired:] == [[cure.run_id, other.run_id]]

    story.play(form, script)


def test_a_run_that_was_skipped_is_no_rerun():
    story = Story(**DAILY)

    async def script():
        first = story.jobs[0].complete()
        await sleep(MINUTE)
        story.jobs[0].start().skip("MAX_CONCURRENT_RUNS_EXCEEDED")
        await sleep(MINUTE)
        last = story.jobs[1].complete()
        await sleep(HOUR)
        assert story.launched == [[first.run_id, last.run_id]]

    story.play("asset", script)


def test_the_repair_of_a_scheduled_run_that_had_succeeded_holds_its_period():
    story = Story(**DAILY)

    async def script():
        run = story.jobs[0].complete(trigger="PERIODIC")
        await sleep(HOUR)
        run.repair()
        story.jobs[1].complete(end=timedelta(minutes=30))
        await sleep(HOUR)
        assert story.launched == []
        run.finish()
        await sleep(HOUR)
        assert len(story.launched) == 1

    story.play("asset", script)


# Dates


@both_forms
@pytest.mark.parametrize("cure", ["rerun", "repair"])
def test_last_nights_failure_that_is_put_right_in_the_morning_is_for_last_night(form, cure):
    story = Story(1, **DAILY, poke_interval=HOUR)
    [job] = story.jobs
    job.schedule, job.workspace.quirks = "0 0 22 * * ?", Quirks(repair_moves_start_time=True)

    async def script():
        await sleep(14 * HOUR)
        run = job.complete(FAILED, start=timedelta(minutes=-1))
        await sleep(9 * HOUR)
        story.cluster.kill_triggerer(down_seconds=3 * HOUR)
        await sleep(HOUR)
        if cure == "repair":
            run.repair()
        else:
            run = job.start(trigger="ONE_TIME")
        run.finish(at=timedelta(minutes=30))
        await sleep(14 * HOUR)
        next_night = job.complete()
        await sleep(2 * HOUR)
        assert fired(story) == [("2027-01-15", [run.run_id]), ("2027-01-16", [next_night.run_id])]

    story.play(form, script)


@pytest.mark.parametrize("listed_resolved", [False, True])
@pytest.mark.parametrize(
    ("period", "hours", "label"), [("hour", 0, "2027-01-15T03:00-05:00"), ("day", 16, "2027-01-15")], ids=str
)
def test_a_time_from_a_reference_is_in_utc(listed_resolved, period, hours, label):
    """The daily run starts at midnight in UTC, which is a moment like any other."""
    story = with_jobs(Story(1, period=period, timezone="America/New_York", lookback=0), date_from="at")
    [job] = story.jobs
    job.parameters = {"at": "{{job.start_time.iso_datetime}}"}
    job.workspace.quirks = Quirks(defaults_listed_resolved=listed_resolved)

    async def script():
        start = job.workspace.now().replace(minute=0, second=0, microsecond=0) + timedelta(hours=hours)
        run = job.complete(start=start, end=start + timedelta(minutes=5))
        await sleep((hours + 1) * HOUR)
        assert fired(story) == [(label, [run.run_id])]

    story.play("asset", script)


@pytest.mark.parametrize("listed_resolved", [False, True])
@pytest.mark.parametrize("default", ["2027-01-15", "2026-06-01", "{{job.start_time.iso_date}}"])
def test_the_report_names_a_date_that_is_a_fixed_default(listed_resolved, default):
    story = with_jobs(Story(**DAILY, poke_interval=HOUR), date_from="day")
    job = story.jobs[0]
    job.parameters, job.workspace.quirks = {"day": default}, Quirks(defaults_listed_resolved=listed_resolved)

    async def script():
        for _ in range(2):
            job.complete()
            await sleep(DAY + MINUTE)
        is_named = f"has the fixed default day='{default}'" in story.cluster.store.texts["report"]
        assert (is_named, "fixed default" in story.cluster.store.texts["report"]) == (default[0] == "2",) * 2

    story.play("asset", script)


# Tasks


@pytest.mark.parametrize(("mode", "fires"), [("ON_FAILURE", False), ("NEVER", True)])
def test_a_continuous_jobs_task_has_not_failed_while_it_can_be_retried(mode, fires):
    story = with_jobs(Story(1, if_status="FAILED"), task_key="load")
    [job] = story.jobs
    job.tasks = {key: {"task_key": key, "existing_cluster_id": "shared"} for key in ("load", "publish")}
    job.continuous, job.task_retry_mode = True, mode

    async def script():
        job.start().finish_task("load", FAILED, at=timedelta(minutes=1))
        await sleep(HOUR)
        assert len(story.launched) == fires

    story.play("asset", script)

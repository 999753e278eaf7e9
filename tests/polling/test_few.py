"""What a few barriers cost against a loop, and what their cheaper reads still find in time."""

import asyncio
from datetime import timedelta

import pytest

from airflow_provider_xws.core.model.cursor import cursor_from
from airflow_provider_xws.core.times import SECOND
from airflow_provider_xws.polling.subscription import Subscription
from airflow_provider_xws.testing import Quirks
from benchmarks import few, rush

MINUTE = timedelta(minutes=1)


@pytest.mark.parametrize("by_name", [False, True], ids=["by id", "by name"])
@pytest.mark.parametrize("kind", few.OTHER_RUNS_AN_HOUR)
@pytest.mark.parametrize(("barriers", "jobs"), few.SIZES)
def test_requests_against_the_loops(barriers, jobs, kind, by_name):
    span = few.DAY if barriers * jobs <= 3 else few.DAY / 4
    figures = few.cost(barriers, jobs, kind, by_name=by_name, span=span)
    assert figures["share"] <= (0.5 if kind == "quiet" and barriers * jobs >= 3 else 1.25)


def test_a_run_is_checked_each_second_near_its_usual_end_and_not_before():
    night = rush.Night()
    job = night.job(0)
    for days in range(1, 20):
        job.complete(start=-timedelta(days), end=-timedelta(days) + 60 * MINUTE + timedelta(seconds=days))
    run = job.start()
    run.finish(at=60 * MINUTE + timedelta(seconds=10))

    async def scenario():
        fired = asyncio.create_task(night.fire([job]))
        await asyncio.sleep(59 * 60)
        assert night.workspace.requests.total("runs/get") == 0
        assert await fired - run.end_ms / SECOND <= 2

    night.world.run(scenario())


@pytest.mark.parametrize("job_count", [1, 3], ids=["alone", "in a sweep"])
def test_a_repair_of_a_run_behind_the_latest_page_is_found_within_a_poll_if_it_lasts_five_minutes(job_count):
    night = rush.Night()
    jobs = [night.job(60, 20) for _ in range(job_count)]
    failure = jobs[0].complete(rush.FAILURE, end=-timedelta(hours=30))

    async def scenario():
        fired = asyncio.create_task(night.fire(jobs, require="any"))
        await asyncio.sleep(1000)
        failure.repair()
        failure.finish(at=5.5 * MINUTE)
        assert await fired - failure.end_ms / SECOND <= 32

    night.world.run(scenario())


@pytest.mark.parametrize("restarts", [False, True], ids=["one reader", "a new reader every 20 minutes"])
@pytest.mark.parametrize("code", [rush.FAILURE, "SUCCESS"])
@pytest.mark.parametrize("job_count", [1, 3], ids=["alone", "in a sweep"])
def test_a_short_repair_of_a_run_that_no_barrier_follows_is_found_within_hours(job_count, code, restarts):
    night = rush.Night()
    jobs = [night.job(40, 24 * 60) for _ in range(job_count)]
    old = jobs[0].complete(code, end=-timedelta(days=50))
    barrier = night.barrier(jobs, require="any")

    async def scenario():
        cursor = cursor_from(barrier, [night.workspace.now_ms()] * job_count)
        old.repair(at=7 * MINUTE)
        old.finish(at=8 * MINUTE)
        for _ in range(8 if restarts else 1):
            async with Subscription(night.worker() if restarts else night.triggerer, barrier) as subscription:
                subscription.start(barrier, cursor)
                for _ in range(20 if restarts else 160):
                    verdict = (await subscription.evaluate()).verdict
                    if verdict.firing:
                        return verdict.firing
                    cursor = verdict.cursor
                    await asyncio.sleep(60)
        return None

    assert [each.run_id for each in night.world.run(scenario()).completions] == [old.run_id]


def test_a_job_with_too_many_runs_to_rescan_has_its_active_runs_listed_at_each_poll():
    night = rush.Night()
    job = night.job(1000, 5)
    old = job.complete(rush.FAILURE, end=-timedelta(days=50))

    async def scenario():
        fired = asyncio.create_task(night.fire([job]))
        old.repair(at=7 * MINUTE)
        old.finish(at=8 * MINUTE)
        async with asyncio.timeout(3600):
            assert await fired - old.end_ms / SECOND <= 32

    night.world.run(scenario())


@pytest.mark.parametrize("lists_empty", [False, True])
@pytest.mark.parametrize("job_count", [1, 3], ids=["alone", "in a sweep"])
def test_a_job_that_is_made_again_is_found_at_the_next_poll(job_count, lists_empty):
    night = rush.Night()
    night.workspace.quirks = Quirks(missing_job_lists_empty=lists_empty)
    jobs = [night.job(name=f"job {number}") for number in range(job_count)]

    async def scenario():
        fired = asyncio.create_task(night.fire([job.name for job in jobs], require="any"))
        await asyncio.sleep(1000)
        assert night.workspace.requests.total("jobs/list") == job_count
        jobs[0].delete()
        run = night.workspace.job(name="job 0").complete()
        assert await fired - run.end_ms / SECOND <= 32

    night.world.run(scenario())


def test_jobs_whose_last_run_failed_behind_the_latest_page_cost_little_and_a_short_repair_is_found():
    night = rush.Night()
    jobs = [night.job(code=rush.FAILURE) for _ in range(3)]
    night.job(30, 10)
    failure = max(jobs[0].runs, key=lambda run: run.end_ms)

    async def scenario():
        fired = asyncio.create_task(night.fire(jobs, require="any"))
        await asyncio.sleep(3 * 3600)
        assert night.requests <= 0.6 * 3 * 3 * 120
        failure.repair()
        failure.finish(at=timedelta(seconds=5))
        assert await fired - failure.end_ms / SECOND <= 335

    night.world.run(scenario())

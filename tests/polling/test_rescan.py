"""A short repair of an old run, which no poll shows, is found whatever happens to the reader that owes the rescan."""

import asyncio
from contextlib import aclosing
from datetime import timedelta

import pytest

from airflow_provider_xws.core.protocol import claiming
from airflow_provider_xws.core.stored import codec
from airflow_provider_xws.core.stored.records import Wait
from airflow_provider_xws.core.times import DAY
from airflow_provider_xws.runtime import claim
from airflow_provider_xws.runtime.records import BarrierRecords
from airflow_provider_xws.runtime.trigger import trigger_event
from airflow_provider_xws.runtime.watcher import watch
from benchmarks import rush
from benchmarks.virtual import log
from tests.simulation.world import MemoryStore, succeeded

HOUR_SECONDS = 3600
alone_or_swept = pytest.mark.parametrize("job_count", [1, 3], ids=["alone", "in a sweep"])


class Scene(rush.Night):
    """Daily jobs, of which the first has a failure that lies behind its latest page."""

    def __init__(self, job_count):
        super().__init__()
        self.jobs = [self.job(40) for _ in range(job_count)]
        self.old = self.jobs[0].complete(rush.FAILURE, end=-timedelta(days=30))
        self.any = self.barrier(self.jobs, require="any")
        self.store, self.fired = MemoryStore(), []

    def records(self, *, watched):
        return BarrierRecords(self.store, "inputs", watched=watched, dag_runs=succeeded)

    async def watcher(self, pollers):
        async with aclosing(watch(pollers, self.any, log, self.records(watched=True))) as events:
            async for event in events:
                self.fired += map(int, event["run_ids"])
                await self.claim(self.any, self.records(watched=True))

    async def deferred_wait(self):
        arguments = self.any, self.new_wait(self.any, 7 * DAY), self.records(watched=False), self.claimant()
        return (await claim.hand_over(self.worker(), *arguments)).wait

    async def trigger(self, wait):
        return await trigger_event(self.world.pollers(), self.any, wait, log, None)

    async def sensor(self):
        """One DAG run, whose trigger has a poller to itself."""
        wait = codec.from_text(Wait, (await self.trigger(await self.deferred_wait()))["resume"])
        records = self.records(watched=False)
        outcome = await claim.claim_firing(self.worker(), self.any, wait, log, records, self.claimant())
        assert isinstance(outcome, claiming.Fired)
        self.fired += [each.run_id for each in outcome.firing.completions]

    async def short_repair(self, hours_from_now):
        """It falls between two listings of the active runs."""
        await asyncio.sleep(hours_from_now * HOUR_SECONDS + 60)
        self.old.repair()
        self.old.finish(at=timedelta(minutes=2))
        await asyncio.sleep(900)
        assert self.fired == []


@alone_or_swept
@pytest.mark.parametrize("uptime_hours", [0.5, 4.5, 12.5])
@pytest.mark.parametrize("has_neighbour", [False, True], ids=["first on its job", "after a new barrier"])
def test_a_watcher_that_restarts_makes_the_rescan(job_count, uptime_hours, has_neighbour):
    scene = Scene(job_count)

    async def scenario():
        first = asyncio.create_task(scene.watcher(scene.world.pollers()))
        await scene.short_repair(uptime_hours)
        first.cancel()
        tasks = [asyncio.create_task(scene.fire(scene.jobs[:1], require="any"))] if has_neighbour else []
        await asyncio.sleep(10)
        tasks.append(asyncio.create_task(scene.watcher(scene.triggerer)))
        await asyncio.sleep(2 * HOUR_SECONDS)

    scene.world.run(scenario())
    assert scene.fired == [scene.old.run_id]


@alone_or_swept
def test_a_sensors_trigger_that_restarts_makes_the_rescan(job_count):
    scene = Scene(job_count)

    async def scenario():
        await scene.claim(scene.any, scene.records(watched=False))
        wait = await scene.deferred_wait()
        first = asyncio.create_task(scene.trigger(wait))
        await scene.short_repair(12.5)
        assert first.cancel()
        async with asyncio.timeout(120):
            return await scene.trigger(wait)

    assert [each["run_id"] for each in scene.world.run(scenario())["upstream_completions"]] == [str(scene.old.run_id)]


@alone_or_swept
def test_a_sensor_that_fires_first_leaves_the_rescan_to_later_dag_runs_however_briefly_they_wait(job_count):
    scene = Scene(job_count)

    async def scenario():
        await scene.claim(scene.any, scene.records(watched=False))
        first = asyncio.create_task(scene.sensor())
        await scene.short_repair(0.5)
        runs = [scene.jobs[0].complete()]
        await first
        for _ in range(3):
            await asyncio.sleep(24 * HOUR_SECONDS)
            runs.append(scene.jobs[0].complete())
            await asyncio.sleep(60)
            await scene.sensor()
        await scene.sensor()
        return runs

    runs = scene.world.run(scenario())
    assert sorted(scene.fired) == sorted(run.run_id for run in (scene.old, *runs))


@alone_or_swept
def test_a_burst_of_runs_does_not_put_off_a_rescan_that_is_owed(job_count):
    scene = Scene(job_count)

    async def scenario():
        watcher = asyncio.create_task(scene.watcher(scene.triggerer))
        await scene.short_repair(0)
        for _ in range(30):
            scene.jobs[0].complete()
            await asyncio.sleep(60)
        await asyncio.sleep(5.5 * HOUR_SECONDS)
        assert not watcher.done()

    scene.world.run(scenario())
    assert scene.fired.count(scene.old.run_id) == 1


@pytest.mark.parametrize("poke_seconds", [30, 45])
@pytest.mark.parametrize("offset_seconds", range(0, 330, 30))
def test_a_repair_of_just_over_five_minutes_needs_no_rescan(poke_seconds, offset_seconds):
    scene = Scene(1)

    async def scenario():
        fired = asyncio.create_task(scene.fire(scene.jobs, poke_interval=poke_seconds))
        await asyncio.sleep(600 + offset_seconds)
        scene.old.repair()
        scene.old.finish(at=timedelta(seconds=303))
        async with asyncio.timeout(303 + poke_seconds + 3):
            await fired

    scene.world.run(scenario())

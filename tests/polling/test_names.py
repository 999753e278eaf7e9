"""Jobs that are given by name, on a poller that sweeps."""

import asyncio
import json
from dataclasses import replace

import pytest

from airflow_provider_xws.core.times import SECOND
from airflow_provider_xws.testing import Quirks
from benchmarks import rush


def test_a_job_made_again_is_found_within_two_polls_however_many_are_due_for_a_resync():
    assert rush.remade_among(80) <= 60


def test_resyncs_find_a_job_made_again_if_its_runs_have_no_name():
    assert rush.remade_among(20, Quirks(runs_have_no_name=True)) <= 60


@pytest.fixture
def night():
    """With next to no resyncs, so that only a sweep can have a name looked up."""
    night = rush.Night()
    night.triggerer = night.world.pollers(probes_per_second=0.0001)
    return night


async def among_neighbours(night, jobs, **options):
    """The waiting tasks, that for `jobs` first, once their cold start is over and its requests are forgotten."""
    waits = [asyncio.create_task(night.fire(jobs, **options))]
    waits += [asyncio.create_task(night.fire([night.job()])) for _ in range(12)]
    await asyncio.sleep(100)
    night.workspace.requests.clear()
    return waits


@pytest.mark.parametrize("poke_interval", [30, 1800])
@pytest.mark.parametrize("has_ended", [False, True])
def test_another_jobs_run_under_the_name_fires_nothing_and_costs_one_look_up(night, has_ended, poke_interval):
    sales, other, handle = night.job(name="sales"), night.job(), night.workspace.handle

    def misnamed(request):  # as a run keeps the name that its job had at the time
        reply = handle(request)
        return replace(reply, body=reply.body.replace(json.dumps(other.name).encode(), b'"sales"'))

    async def scenario():
        waits = await among_neighbours(night, ["sales"], poke_interval=poke_interval)
        night.workspace.handle = lambda request: (misnamed if request.path.endswith("runs/list") else handle)(request)
        other.complete() if has_ended else other.start()
        await asyncio.sleep(900)
        assert night.workspace.requests.total("jobs/list") == 1
        assert not waits[0].done()
        run = sales.complete()
        assert await waits[0] - run.end_ms / SECOND <= 32

    night.world.run(scenario())


def test_the_jobs_own_run_costs_no_look_up(night):
    sales = night.job(name="sales")

    async def scenario():
        waits = await among_neighbours(night, ["sales"])
        sales.start()
        await asyncio.sleep(300)
        assert not waits[0].done()
        assert night.workspace.requests.total("jobs/list") == 0

    night.world.run(scenario())


def test_a_twin_of_a_job_that_no_barrier_lacks_stops_nothing(night):
    sales, rates = night.job(name="sales"), night.job(name="rates")

    async def scenario():
        waits = await among_neighbours(night, ["sales", "rates"])
        sales.complete()
        await asyncio.sleep(60)
        night.workspace.job(name="sales").complete()
        await asyncio.sleep(1200)
        run = rates.complete()
        assert 0 < await waits[0] - run.end_ms / SECOND <= 32

    night.world.run(scenario())

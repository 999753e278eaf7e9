"""How work is spread over time, so that it stalls no loop and bunches no requests."""

import asyncio
import logging
from collections import Counter

import pytest

from airflow_provider_xws.jobs_api.requester import Pacer
from airflow_provider_xws.polling.pollers import Pollers
from airflow_provider_xws.runtime.reporter import Reporter
from airflow_provider_xws.runtime.throttles import throttles_of
from tests.simulation.world import EmulatedTransport, World


def test_barriers_go_on_one_to_a_pass_after_a_slow_lookup_and_a_slow_login():
    world = World()
    workspace = world.workspace("eu")
    woken = {"lookup": Counter(), "login": Counter()}

    async def connect(conn_id):
        await asyncio.sleep(5)
        return EmulatedTransport(workspace, workspace.token, latency=lambda: 5)

    async def barrier(pollers):
        client = await pollers.client("eu")
        woken["lookup"][world.loop.passes] += 1
        await client.identify()
        woken["login"][world.loop.passes] += 1

    async def scenario():
        async with Pollers(connect, clock=world.clock) as pollers:
            await asyncio.gather(*(barrier(pollers) for _ in range(100)))

    world.run(scenario())
    assert list(woken["lookup"].values()) == list(woken["login"].values()) == [1] * 100


@pytest.mark.parametrize("readers", [1, 8])
def test_a_stall_just_before_a_request_leaves_does_not_bunch_it_with_the_next(readers):
    world, pacer, sent = World(), Pacer(0.5), []

    async def read():
        while len(sent) < 40:
            await pacer.wait("jobs/get", 60)
            if len(sent) == 15:
                world.loop.stall(1.3)
            sent.append(world.loop.time())

    async def scenario():
        await asyncio.gather(*(read() for _ in range(readers)))

    world.run(scenario())
    assert min(eleventh - first for first, eleventh in zip(sent, sent[10:], strict=False)) > 1


@pytest.mark.parametrize(("triggers", "seconds"), [(1, 0), (200, 18), (10_000, 30)])
def test_reports_wait_while_airflow_logs_the_starts_and_ends_of_many_triggers(triggers, seconds):
    world, written = World(), []

    async def scenario():
        pollers = world.pollers()
        for _ in range(triggers):
            async with Reporter(pollers, logging.getLogger(__name__)):
                pass
        throttles_of(pollers)[0].put("barrier", lambda: written.append(world.loop.time()))
        await asyncio.sleep(60)

    world.run(scenario())
    assert written == [pytest.approx(seconds, abs=0.25)]

"""Barriers that wait for the same answer do not all wake in one pass of the loop, which would stall it."""

import asyncio
from collections import Counter

from airflow_provider_xws.watching.hub import Hub
from tests.simulation.world import EmulatedTransport, World


def test_barriers_go_on_one_to_a_pass_after_a_slow_lookup_and_a_slow_login():
    world = World()
    workspace = world.workspace("eu")
    woken = {"lookup": Counter(), "login": Counter()}

    async def connect(conn_id):
        await asyncio.sleep(5)
        return EmulatedTransport(workspace, workspace.token, latency=lambda: 5)

    async def barrier(hub):
        feed = await hub.feed("eu")
        woken["lookup"][world.loop.passes] += 1
        await feed.client.identify()
        woken["login"][world.loop.passes] += 1

    async def scenario():
        async with Hub(connect, clock=world.clock) as hub:
            await asyncio.gather(*(barrier(hub) for _ in range(100)))

    world.run(scenario())
    assert list(woken["lookup"].values()) == list(woken["login"].values()) == [1] * 100

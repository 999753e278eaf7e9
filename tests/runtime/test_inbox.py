"""How often a triggerer reads the index of orders, under a virtual clock."""

import asyncio

import looptime
import pytest

from airflow_provider_xws.core.stored import keys
from airflow_provider_xws.runtime.inbox import Inbox, listening

DAY_SECONDS = 24 * 3600


class Records:
    name = "inputs"

    def __init__(self):
        self.reads, self.last = 0, {}

    async def order_index(self):
        self.reads += 1
        return dict(self.last)


@pytest.mark.parametrize("offset_seconds", [1, 21, 39])
def test_a_quiet_index_is_read_less_often_and_an_order_is_still_heard_in_time(offset_seconds):
    records = Records()

    async def seconds_to_hear(number, woken):
        loop = asyncio.get_running_loop()
        records.last[keys.index_key(records.name)], given = number, loop.time()
        woken.clear()
        await woken.wait()
        return loop.time() - given

    async def run():
        woken = asyncio.Event()
        async with listening(records, Inbox(records), woken.set):
            await asyncio.sleep(DAY_SECONDS + offset_seconds)
            assert records.reads < 2200
            assert await seconds_to_hear(1, woken) <= 40
            assert await seconds_to_hear(2, woken) <= 20

    with asyncio.Runner(loop_factory=lambda: looptime.patch_event_loop(asyncio.new_event_loop())) as runner:
        runner.run(run())

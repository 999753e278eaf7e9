"""The gauges of late, overdue and failed periods, on a clock that starts at 08:00 UTC on Friday, 2027-01-15."""

import asyncio
from asyncio import sleep

import pytest

from airflow_provider_xws.polling.gauges import BarrierGauges
from airflow_provider_xws.polling.settings import NoMeter
from airflow_provider_xws.testing import Fault
from tests.runtime.test_results import FRIDAY, Close
from tests.simulation.periods.story import both_forms
from tests.simulation.stage import HOUR, MINUTE

KINDS = ("late", "overdue", "failed")


class Collector(NoMeter):
    """As a real one does, it keeps each gauge's last value."""

    def __init__(self):
        self.values = {}

    def gauge(self, name, value):
        self.values[name, None] = value

    def barrier_gauge(self, name, value, barrier):
        self.values[name, barrier] = value

    def of(self, barrier):
        return tuple(self.values[f"periods_{kind}", barrier] for kind in KINDS)


class Measured(Close):
    """It has no `on_alert`."""

    def __init__(self, **arguments):
        super().__init__(**arguments)
        self.cluster.on_alert = None
        self.collector = self.cluster.settings["meter"] = Collector()
        self.cluster._triggerer.dead = True  # the next one has the collector

    @property
    def gauges(self):
        assert self.collector.of(None) == self.collector.of("close/wait")
        return dict(filter(lambda pair: pair[1], zip(KINDS, self.collector.of(None), strict=True)))


def test_they_follow_a_period_through_its_life():
    story = Measured(due="10:00", finish_by="12:00")

    async def script():
        await story.until(FRIDAY, 9.99)
        assert story.gauges == {}
        await story.until(FRIDAY, 10.01)
        assert story.gauges == {"late": 1}
        await story.until(FRIDAY, 12.01)
        assert story.gauges == {"late": 1, "overdue": 1}
        await story.complete(FRIDAY)
        assert story.gauges == {"overdue": 1}
        await story.end(FRIDAY, "failed")
        await sleep(10 * MINUTE)
        assert story.gauges == {"overdue": 1, "failed": 1}
        await story.end(FRIDAY, "success")
        await sleep(HOUR)
        assert story.gauges == {}

    story.play("asset", script)


def test_a_period_that_waits_for_its_claim_can_be_overdue_and_is_not_late():
    story = Measured(due="10:00", finish_by="12:00")
    story.cluster.asset_runs_from = 10 * HOUR

    async def script():
        await story.complete(FRIDAY)
        await story.until(FRIDAY, 12.01)
        assert (story.claimed, story.gauges) == ([], {"overdue": 1})

    story.play("asset", script)


@both_forms
@pytest.mark.parametrize("can_arm", [True, False])
def test_an_outage_makes_it_late_and_the_end_of_its_trigger_takes_that_back(form, can_arm):
    story = Measured(due="10:00")
    workspace = story.jobs[0].workspace
    if not can_arm:
        workspace.inject(Fault.UNAVAILABLE, times=None)

    async def script():
        workspace.inject(Fault.UNAVAILABLE, times=None)
        await story.until(FRIDAY, 10.01)
        assert story.gauges == {"late": 1}
        story.cluster.kill_triggerer(down_seconds=HOUR)  # which cancels the trigger, as a pause or a clear does
        await asyncio.sleep(1)
        assert story.gauges == {}

    story.play(form, script)


def test_waits_under_one_name_are_added_up_and_a_barrier_that_has_ended_is_sent_as_0_once():
    gauges = BarrierGauges(collector := Collector())
    for owner, barrier in enumerate(["a", "a", "b"]):
        gauges.add(owner, barrier, lambda _: {"late": 1})
    gauges.send(0)
    assert collector.values == {("late", None): 3, ("late", "a"): 2, ("late", "b"): 1}
    gauges.remove(0)
    gauges.remove(2)
    gauges.send(0)
    assert collector.values == {("late", None): 1, ("late", "a"): 1, ("late", "b"): 0}
    collector.values.clear()
    gauges.send(0)
    assert collector.values == {("late", None): 1, ("late", "a"): 1}

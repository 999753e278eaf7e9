"""A plain barrier whose jobs come to pair a day apart. As a rule, sales ends at 02:00 and rates at 07:00."""

import asyncio
from datetime import UTC, datetime, timedelta
from random import Random

import pytest

from airflow_provider_xws.core.stored import codec
from airflow_provider_xws.core.stored.records import STATE, State
from airflow_provider_xws.core.view.status import Facts, barrier_view
from tests.simulation.stage import DAY, HOUR, Stage

MIDNIGHT = datetime(2027, 1, 16, tzinfo=UTC)
SALES, RATES = 0, 1
FAILED = "RUN_EXECUTION_ERROR"


class Nights(Stage):
    def __init__(self):
        super().__init__(2, poke_interval=HOUR, settings={"fast_checks_per_second": 0, "probes_per_second": 0.001})
        self.alerts = []
        self.cluster.on_alert = self._receive

    async def _receive(self, alert):
        if alert["kind"] == "out_of_step":
            self.alerts.append((datetime.fromtimestamp(self.world.clock(), UTC) - MIDNIGHT, alert["text"]))

    def run(self, job, day, hour, code="SUCCESS", hours=1):
        end = MIDNIGHT + timedelta(days=day, hours=hour)
        self.jobs[job].complete(code, start=end - timedelta(hours=hours), end=end)

    def nightly(self, days, *, but=(), hours=(2, 7)):
        for day in range(days):
            for job in (job for job in (SALES, RATES) if (job, day) not in but):
                self.run(job, day, hours[job])

    def status_after(self, days, form="asset"):
        self.play(form, lambda: asyncio.sleep((days + 1) * DAY))
        pairing = codec.from_text(State, self.cluster.store.texts[STATE]).cursor.pairing
        return barrier_view(Facts(None, slip=pairing.slip), 0).status


@pytest.mark.parametrize("form", ["sensor", "asset"])
@pytest.mark.parametrize("day", [0, 1, 3])
def test_after_a_failure_it_alerts_once_by_its_second_such_firing_with_the_cure(form, day):
    nights = Nights()
    nights.nightly(day + 5, but={(SALES, day)})
    nights.run(SALES, day, 2, FAILED)
    assert nights.status_after(day + 5, form) == "out of step"
    [(at, text)] = nights.alerts
    assert at < timedelta(days=day + 2, hours=4)
    assert f"xws reset close/wait --since {MIDNIGHT + timedelta(day + 1):%F}T07:00:00.001Z" in text


@pytest.mark.parametrize("hour", [9, 15, 22.5])
@pytest.mark.parametrize("day", [0, 2])
def test_the_same_after_a_rerun(day, hour):
    nights = Nights()
    nights.nightly(day + 4)
    nights.run(RATES, day, hour)
    assert nights.status_after(day + 4) == "out of step"
    [(at, _)] = nights.alerts
    assert at < timedelta(days=day + 2, hours=4)


def test_it_ends_once_the_jobs_are_in_step_again():
    nights = Nights()
    nights.nightly(8, but={(SALES, 1)})
    nights.run(SALES, 5, 9)
    assert (nights.status_after(8), len(nights.alerts)) == ("waiting", 1)


@pytest.mark.parametrize("slow", [{2: 9}, {2: 23}, {2: 9, 3: 10, 4: 8}, dict.fromkeys(range(2, 10), 12)], ids=str)
def test_slow_nights_and_a_schedule_that_moves_are_in_step(slow):
    nights = Nights()
    nights.nightly(10, but={(SALES, day) for day in slow})
    for day, hour in slow.items():
        nights.run(SALES, day, hour, hours=hour - 1)
    assert (nights.status_after(10), nights.alerts) == ("waiting", [])


def test_jobs_that_always_end_far_apart_are_in_step():
    nights = Nights()
    nights.nightly(6, hours=(1, 22))
    assert (nights.status_after(6), nights.alerts) == ("waiting", [])


@pytest.mark.parametrize("every", [(1, 24), (2, 3), (12, 24), (8, 12), (24, 168), (24, 48), (20, 24)], ids=str)
def test_jobs_of_different_rhythms_are_in_step(every):
    nights, rng, days = Nights(), Random(0), min(every[1] * 12 // 24, 30)
    for job, hours in enumerate(every):
        for hour in range(0, 24 * days, hours):
            nights.run(job, 0, hour + job / 2 + rng.uniform(0, 0.3), FAILED if rng.random() < 0.1 else "SUCCESS", 0.2)
    assert (nights.status_after(days), nights.alerts) == ("waiting", [])

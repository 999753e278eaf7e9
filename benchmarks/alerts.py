"""What alerts cost in an outage, and how well `at_risk` foretells a miss. Both are on the virtual clock."""

import asyncio
import gc
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, date, datetime, timedelta
from functools import partial
from random import Random
from statistics import median
from unittest.mock import patch

from airflow_provider_xws.cli.replay.periods import replay_periods
from airflow_provider_xws.cli.subjects import BarrierTask, Name
from airflow_provider_xws.core.alerts.words import Words
from airflow_provider_xws.core.explain import durations
from airflow_provider_xws.core.model.barrier import Window
from airflow_provider_xws.core.stored.records import ALERTS
from airflow_provider_xws.core.times import SECOND, to_ms
from airflow_provider_xws.runtime.alerts import Channel
from airflow_provider_xws.runtime.records import BarrierRecords
from airflow_provider_xws.runtime.watcher import watch
from airflow_provider_xws.testing import Fault
from benchmarks.rush import Night
from tests.simulation.cluster import Log
from tests.simulation.stage import Stage
from tests.simulation.world import MemoryStore

MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
FIRST_DAY = datetime(2027, 1, 16, tzinfo=UTC)  # the day after the virtual clock starts
DUE = 7 * HOUR
# When each job starts, the median of its durations, and the standard deviation of their logarithms.
JOBS = (
    (1 * HOUR, 60 * MINUTE, 0.3),
    (2 * HOUR, 90 * MINUTE, 0.3),
    (3 * HOUR, 120 * MINUTE, 0.3),
    (4.5 * HOUR, 75 * MINUTE, 0.3),
)
CHANCES = (durations.LEAST_CHANCE, 0.2, 0.5)
FIRST_SEED = 100  # the estimate was chosen on lower ones
DELIVERY_SECONDS = 0.2


def outage(barriers: int = 1000, *, alerting: bool = True, callbacks: int = 1) -> dict:
    """Their one workspace is down for 25 minutes, of which 15 are the grace."""
    night, sent, writes = Night(), [], []
    loop, log, jobs = night.world.loop, Log(night.world), [night.job(runs=1) for _ in range(barriers // 10)]

    class Store(MemoryStore):
        async def set(self, key: str, value: object) -> None:
            writes.append((loop.time(), key))
            await super().set(key, value)

    async def send(alert: dict) -> None:
        await asyncio.sleep(DELIVERY_SECONDS)
        sent.append((loop.time(), alert["barriers"]))

    async def listen(number: int) -> None:
        barrier, name = night.barrier(Random(number).sample(jobs, 3)), f"inputs_{number}"
        channel = Channel(Words(name, ""), f"page_{number % callbacks}", send) if alerting else None
        async for _ in watch(night.triggerer, barrier, log, BarrierRecords(Store(), name, watched=True), None, channel):
            raise AssertionError("nothing ran")

    async def scenario() -> dict:
        watchers = [asyncio.create_task(listen(number)) for number in range(barriers)]
        await asyncio.sleep(300)
        began, requests = loop.time(), night.requests
        night.workspace.inject(Fault.UNAVAILABLE, times=None)
        with _passes_of(loop) as seconds:
            await asyncio.sleep(1500)
        assert not any(watcher.done() for watcher in watchers)
        moments = [at for at, _ in sent]
        return {
            "barriers": barriers,
            "once": list(Counter(name for _, names in sent for name in names).values()).count(1),
            "messages": len(sent),
            "seconds": max(moments) - min(moments) if sent else 0,
            "requests": night.requests - requests,
            "alert_writes": sum(at >= began and key == ALERTS for at, key in writes),
            "writes_a_second": max(Counter(int(at) for at, _ in writes if at >= began).values()),
            "lines": sum(at >= began for at, *_ in log.lines),
            "lines_a_second": max(Counter(int(at) for at, *_ in log.lines if at >= began).values()),
            "block": max(seconds),
        }

    return night.world.run(scenario())


@contextmanager
def _passes_of(loop: asyncio.AbstractEventLoop) -> Iterator[list[float]]:
    """The CPU time of each, with the garbage collector off."""
    seconds, select, last = [], loop.select, time.process_time()

    def timed(timeout: float | None) -> None:
        nonlocal last
        seconds.append((now := time.process_time()) - last)
        last = now
        select(timeout)

    gc.disable()
    try:
        with patch.object(loop, "select", timed):
            yield seconds
    finally:
        gc.enable()


class Nights(Stage):
    """Nightly jobs that are due at 07:00, with three weeks behind them. Their barrier is an asset."""

    def __init__(
        self, days: int, seed: int, failure_rate: float = 0.03, jobs: Sequence[tuple] = JOBS, **arguments: object
    ) -> None:
        super().__init__(len(jobs), period="day", timezone="UTC", due="07:00", lookback=12 * HOUR, **arguments)
        self.workspace.requests.counters_only = True
        self.days = [FIRST_DAY + number * DAY for number in range(days)]
        self.alerts: list[tuple[str, str, datetime]] = []  # the kind, the period and when it was sent
        self.cluster.on_alert = self._receive
        self._rng, self._failure_rate = Random(seed), failure_rate
        nights = [FIRST_DAY + number * DAY for number in range(-21, days)]
        self.complete = {day.date(): max(map(partial(self._plan, day), self.jobs, jobs)) for day in nights}

    def _plan(self, day: datetime, job: object, plan: tuple[timedelta, timedelta, float]) -> datetime:
        """Returns when the job has succeeded."""
        rng, (start, usual, sigma) = self._rng, plan
        at = day + start + (rng.uniform(0, 2) * HOUR if rng.random() < 0.05 else rng.uniform(0, 5) * MINUTE)
        if rng.random() < self._failure_rate:
            job.complete("RUN_EXECUTION_ERROR", start=at, end=(at := at + rng.random() * usual))
            at += rng.uniform(15, 120) * MINUTE
        job.complete(start=at, end=(at := at + rng.lognormvariate(0, sigma) * usual))
        return at

    async def _receive(self, alert: dict) -> None:
        now = datetime.fromtimestamp(self.world.clock(), UTC)
        self.alerts += [(alert["kind"], period, now) for period in alert["periods"]]

    async def replayed(self, days: Sequence[datetime]) -> list[tuple[str, str, datetime]]:
        """Sleeps until those days are over, and returns the alerts that `xws replay` then finds for them."""
        await asyncio.sleep((days[-1] + DAY).timestamp() - self.world.clock())
        waiter, labels = BarrierTask(Name("close", "wait"), self.cluster.arguments), [f"{day:%F}" for day in days]
        async with self.world.pollers() as pollers:
            past = await replay_periods(pollers, waiter, Window(to_ms(days[0])))
        return [
            (alert.kind, outcome.period.label, datetime.fromtimestamp(alert.found_ms / SECOND, UTC))
            for outcome in past.outcomes
            for alert in outcome.alerts
            if outcome.period.label in labels
        ]


def drawn_jobs(seed: int) -> list[tuple]:
    """Two to eight jobs of 15 minutes to 3 hours, which usually end from 45 minutes to 3 hours before `due`."""
    rng = Random(f"{seed}/jobs")
    medians = [rng.uniform(15, 180) * MINUTE for _ in range(rng.randint(2, 8))]
    return [(DUE - rng.uniform(45, 180) * MINUTE - usual, usual, rng.uniform(0.05, 0.3)) for usual in medians]


def quarter(seed: int, jobs: Sequence[tuple]) -> dict:
    """It is replayed month by month, since Databricks keeps 60 days, and the estimates need some of those."""
    nights = Nights(91, seed, jobs=jobs)

    async def replay_months() -> list:
        months = nights.days[:30], nights.days[30:60], nights.days[60:]
        return [alert for month in months for alert in await nights.replayed(month)]

    found = nights.world.run(replay_months())
    risks, late = ({date.fromisoformat(p): at for k, p, at in found if k == kind} for kind in ("at_risk", "late"))
    due = {day.date(): day + DUE for day in nights.days}
    missed = {day for day in due if nights.complete[day] > due[day]}
    assert missed == late.keys()
    return {
        "days": len(due),
        "missed": len(missed),
        "minutes_early": [(due[day] - risks[day]) / MINUTE for day in missed if day in risks],
        "false": len(risks.keys() - missed),
    }


def quarters(*, are_drawn: bool, chance: float, count: int = 20, first: int = FIRST_SEED) -> dict:
    """One has too few misses to go by."""
    with patch.object(durations, "LEAST_CHANCE", chance):
        each = [quarter(seed, drawn_jobs(seed) if are_drawn else JOBS) for seed in range(first, first + count)]
    early = [minutes for figures in each for minutes in figures["minutes_early"]]
    totals = {name: sum(figures[name] for figures in each) for name in ("days", "missed", "false")}
    return totals | {"chance": chance, "foretold": len(early), "median": median(early)}


def alerts() -> dict:
    curves = {
        name: [quarters(are_drawn=name == "drawn", chance=chance) for chance in CHANCES]
        for name in ("nightly", "drawn")
    }
    return {"with": outage(), "without": outage(alerting=False), "quarters": curves}

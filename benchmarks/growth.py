"""How the cost of firing grows with what a barrier has open, on the virtual clock."""

import asyncio
import json
import time
from collections.abc import Callable
from contextlib import aclosing
from datetime import UTC, datetime, timedelta
from functools import partial

from cryptography.fernet import Fernet

from airflow_provider_xws.airflow_io.stores.access import WAIT_XCOM
from airflow_provider_xws.core.alerts.words import Words
from airflow_provider_xws.core.model.barrier import MAX_GROUP_CHARACTERS, Barrier
from airflow_provider_xws.core.protocol.claiming import Fired
from airflow_provider_xws.core.stored import codec
from airflow_provider_xws.core.stored.records import STATE
from airflow_provider_xws.runtime import claim
from airflow_provider_xws.runtime.alerts import Channel
from airflow_provider_xws.runtime.records import BarrierRecords
from airflow_provider_xws.runtime.watcher import watch
from airflow_provider_xws.testing import Job
from benchmarks.rush import Night, in_use
from benchmarks.scaling import at_both_sizes
from benchmarks.virtual import log
from tests.simulation.world import EPOCH, MemoryStore, succeeded

MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
BEGAN = datetime.fromtimestamp(EPOCH, UTC)


class _Store(MemoryStore):
    written = 0

    async def set(self, key: str, value: object) -> None:
        await super().set(key, value)
        self.written += len(self.texts[key])


async def _ignore(alert: dict) -> None:
    pass


class _Asset:
    """An armed barrier, with its watcher and its claims."""

    def __init__(self, night: Night, barrier: Barrier, *, alerts: bool = False, watched: bool = True) -> None:
        self.night, self.barrier, self.store = night, barrier, _Store()
        self.records = BarrierRecords(self.store, "inputs", watched=watched, dag_runs=succeeded)
        self.channel = Channel(Words("inputs", ""), "page", _ignore) if alerts else None

    async def arm(self) -> None:
        await self.night.claim(self.barrier, self.records)
        await self.night.claim(self.barrier, self.records)
        await self.records.write(STATE, in_use((await self.records.read()).state))

    async def drain(self, firings: int, untimed: int = 0, after_those: Callable[[], None] = lambda: None) -> dict:
        night = self.night
        async with aclosing(watch(night.triggerer, self.barrier, log, self.records, None, self.channel)) as rings:

            async def take(count: int) -> None:
                while count:
                    await anext(rings)
                    count -= await night.claim(self.barrier, self.records)

            await take(untimed)
            after_those()
            night.workspace.now_ms()  # the emulator catches up now, and not on our time
            requests, written, began = night.requests, self.store.written, time.process_time()
            await take(firings)
            cpu = time.process_time() - began
        return {"requests": night.requests - requests, "bytes": self.store.written - written, "cpu": cpu}


def _dated(jobs: list[Job], **options: object) -> list[dict]:
    return [{"job_id": job.job_id, "date_from": "date", **options} for job in jobs]


def backfill(dates: int, *, job_by_job: bool = False) -> dict:
    """Two jobs are run for that many past dates, a run each minute, before anything is claimed."""
    night = Night()
    jobs = [night.job(0) for _ in range(2)]
    asset = _Asset(night, night.barrier(_dated(jobs), period="day", timezone="UTC"))
    runs = [(back, position) for back in range(dates, 0, -1) for position in range(2)]

    async def scenario() -> dict:
        await asset.arm()
        for back, position in sorted(runs, key=lambda run: run[1]) if job_by_job else runs:
            await asyncio.sleep(60)
            jobs[position].complete(parameters={"date": f"{BEGAN - (back + 5) * DAY:%F}"})
        return await asset.drain(dates)

    return night.world.run(scenario())


def open_hours(hours: int, firings: int = 5) -> dict:
    """One of two hourly jobs has not run for so long. Then it does, for a few of those hours."""
    night = Night()
    jobs = [night.job(0) for _ in range(2)]
    options = {"period": "hour", "timezone": "UTC", "due": HOUR}
    asset = _Asset(night, night.barrier(_dated(jobs), **options), alerts=True)

    def run(job: Job, hour: int, **when: timedelta) -> None:
        job.complete(parameters={"date": f"{BEGAN + hour * HOUR:%FT%H}:00"}, **when)

    def run_the_others() -> None:
        for hour in range(firings):
            run(jobs[1], hours - 2 - hour, end=(hour + 1) * MINUTE)

    async def scenario() -> dict:
        await asset.arm()
        for hour in range(hours):
            run(jobs[0], hour, end=(hour + 1) * HOUR)
        await asyncio.sleep(3600 * hours + 60)
        run(jobs[1], hours - 1)
        return {cost: total / firings for cost, total in (await asset.drain(firings, 1, run_the_others)).items()}

    return night.world.run(scenario())


def month_of(job_count: int) -> dict:
    """Each job runs daily, and all end together. Only the month's last day and its firing are timed."""
    night = Night()
    jobs = [night.job(0) for _ in range(job_count)]
    asset = _Asset(night, night.barrier(_dated(jobs, every="day"), period="month", timezone="UTC"))

    def run_all(month: int, days: range, ends: Callable[[int], timedelta]) -> None:
        for day in days:
            for job in jobs:
                job.complete(end=ends(day), parameters={"date": f"2027-{month:02}-{day:02}"})

    async def scenario() -> dict:
        await asset.arm()
        run_all(1, range(1, 32), lambda day: day * MINUTE)
        run_all(2, range(1, 28), lambda day: day * MINUTE)
        await asyncio.sleep(3600)
        return await asset.drain(1, 1, lambda: run_all(2, range(28, 29), lambda _: 2 * MINUTE))

    return night.world.run(scenario())


CLAIMS = {
    "task_key": ({"task_key": "main"}, {}),
    "latest": ({}, {"on_backlog": "latest"}),
    "alerts": ({}, {"period": "hour", "timezone": "UTC", "due": HOUR}),
}


def claim_behind(firings: int, kind: str) -> int:
    """The requests of a sensor's claim on its worker, behind that many hours of two hourly jobs."""
    night, (of_job, options) = Night(), CLAIMS[kind]
    jobs = [night.job(48, 60) for _ in range(2)]
    barrier = night.barrier([{"job_id": job.job_id, **of_job} for job in jobs], **options)
    sensor = _Asset(night, barrier, alerts=kind == "alerts", watched=False)

    async def scenario() -> int:
        await sensor.arm()
        for hour in range(firings):
            for job in jobs:
                job.complete(end=(hour + 0.5) * HOUR)
        await asyncio.sleep(3600 * firings)
        before, wait = night.requests, night.new_wait(barrier)
        arguments = night.worker(), barrier, wait, log, sensor.records, night.claimant(), sensor.channel
        assert isinstance(await claim.claim_firing(*arguments), Fired)
        return night.requests - before

    return night.world.run(scenario())


def deferred_bytes(job_count: int, values: list[str], **options: object) -> int:
    """A sensor's trigger arguments as Airflow stores them. All of its jobs but one have run for each of the values."""
    night = Night()
    jobs = [night.job(0) for _ in range(job_count)]
    given = _dated(jobs, every=options["period"]) if "period" in options else jobs
    sensor = _Asset(night, barrier := night.barrier(given, **options), watched=False)

    async def scenario() -> int:
        await sensor.arm()
        for number, value in enumerate(values):
            for job in jobs[1:]:
                job.complete(end=number * MINUTE / 7 + job.job_id % 1000 * MINUTE / 999, parameters={"date": value})
        await asyncio.sleep(10 * len(values) + 3600)
        await night.claim(barrier, sensor.records)
        waiting = await claim.hand_over(
            night.worker(), barrier, night.new_wait(barrier), sensor.records, night.claimant()
        )
        arguments = {"jobs": [{"databricks_conn_id": "eu", "job_id": job.job_id} for job in jobs]}
        wait = codec.to_text(waiting.wait)
        arguments["resume"] = wait if codec.fits_in_trigger(arguments, wait) else WAIT_XCOM
        return len(Fernet(Fernet.generate_key()).encrypt(json.dumps(arguments).encode()))

    return night.world.run(scenario())


def deferred() -> dict:
    days, daily = [f"{BEGAN - back * DAY:%F}" for back in range(60)], {"period": "day", "timezone": "UTC"}
    hours = [f"{BEGAN - back * HOUR:%FT%H}:00" for back in range(4000)]
    longest = [Fernet.generate_key().decode() * 30 for _ in range(1000)]
    return {
        "20 jobs for 28 days": deferred_bytes(20, days[:28], **daily),
        "300 groups": deferred_bytes(2, [f"batch {number}" for number in range(300)], group_by="date"),
        "100 jobs for 60 days": deferred_bytes(100, days, **daily),
        "4,000 slots": deferred_bytes(2, hours, period="hour", timezone="UTC"),
        "1,000 longest groups": deferred_bytes(2, [each[:MAX_GROUP_CHARACTERS] for each in longest], group_by="date"),
    }


def growth() -> dict:
    return {
        "backfill": at_both_sizes(backfill, 40),
        "backfill, job by job": at_both_sizes(partial(backfill, job_by_job=True), 40),
        "open hours": at_both_sizes(open_hours, 141),
        "month": at_both_sizes(month_of, 10),
        "claims": {kind: [claim_behind(firings, kind) for firings in (120, 1200)] for kind in CLAIMS},
        "deferred": deferred(),
    }

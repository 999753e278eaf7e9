"""The loads of a busy night, on the virtual clock: waves, backlogs and noisy neighbours."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import replace
from datetime import timedelta
from functools import partial
from itertools import count
from random import Random
from statistics import mean
from unittest.mock import Mock

from airflow_provider_xws.core.arguments.barrier import BarrierArguments
from airflow_provider_xws.core.arguments.values import parse
from airflow_provider_xws.core.model.barrier import Barrier, Window
from airflow_provider_xws.core.protocol import waiting
from airflow_provider_xws.core.protocol.arming import Claimant
from airflow_provider_xws.core.protocol.claiming import Fired
from airflow_provider_xws.core.stored.receipts import MOST_RECEIPTS
from airflow_provider_xws.core.stored.records import STATE, State, Wait
from airflow_provider_xws.core.times import DAY, HOUR, SECOND
from airflow_provider_xws.polling.pollers import Pollers
from airflow_provider_xws.runtime import claim
from airflow_provider_xws.runtime.records import BarrierRecords
from airflow_provider_xws.runtime.reporter import Log
from airflow_provider_xws.runtime.trigger import trigger_event
from airflow_provider_xws.runtime.watcher import watch
from airflow_provider_xws.testing import Job, Quirks
from benchmarks.scaling import at_both_sizes
from benchmarks.virtual import log
from tests.simulation.world import EPOCH, MemoryStore, World, succeeded

TASK_START_SECONDS = 2
FAILURE = "RUN_EXECUTION_ERROR"


class Night:
    """One workspace, with the published rate limits, and one triggerer."""

    def __init__(self) -> None:
        self.world = World()
        self.workspace = self.world.workspace("eu")
        self.workspace.requests.counters_only = True
        self.triggerer = self.world.pollers()
        self._run_ids = map(str, count())

    def worker(self) -> Pollers:
        return self.world.pollers(sweep="never")

    def job(self, runs: int = 26, minutes: float = 1440, code: str = "SUCCESS", **options) -> Job:
        """A job with that many runs behind it, so many minutes apart. The last ended half a period ago."""
        job = self.workspace.job(**options)
        for number in range(runs):
            job.complete(code, end=-timedelta(minutes=(number + 0.5) * minutes))
        return job

    def barrier(self, jobs: Sequence[Job | str | dict], since_ms: int | None = None, **options) -> Barrier:
        """`since_ms` counts back from now."""
        names = [{"job_id": job.job_id} if isinstance(job, Job) else job for job in jobs]
        names = [{"job_name": name} if isinstance(name, str) else name for name in names]
        arguments = parse(BarrierArguments, {"jobs": [{"databricks_conn_id": "eu"} | n for n in names], **options})
        return arguments.barrier(None if since_ms is None else Window(self.world.now_ms() - since_ms))

    async def fire(self, jobs: Sequence[Job | str], since_ms: int = 0, **options) -> float:
        """Waits in the triggerer, and returns when it fired."""
        barrier = self.barrier(jobs, since_ms, **options)
        await trigger_event(self.triggerer, barrier, waiting.new_wait(barrier, self.world.now_ms()), log, None)
        return self.world.clock()

    async def claim(self, barrier: Barrier, records: BarrierRecords, log: Log = log) -> bool:
        outcome = await claim.claim_firing(
            self.worker(), barrier, self.new_wait(barrier), log, records, self.claimant()
        )
        return isinstance(outcome, Fired)

    def new_wait(self, barrier: Barrier, timeout_ms: int = DAY) -> Wait:
        return waiting.new_wait(barrier, self.world.now_ms(), self.world.now_ms() + timeout_ms)

    def claimant(self) -> Claimant:
        return Claimant("close", next(self._run_ids), self.world.now_ms(), tried_before=False)

    @property
    def requests(self) -> int:
        return self.workspace.requests.total()


def wave(sensors: int = 200, slots: int = 32) -> dict:
    """Sensors on the same ten jobs start together. Those with a short timeout check on their workers."""
    return {form: wave_of(form, sensors, slots) for form in ("windows", "cursors", "on workers")}


def wave_of(form: str, sensors: int, slots: int = 32) -> dict:
    night, free, reported = Night(), asyncio.Semaphore(slots), set()
    jobs, all_wait = [night.job() for _ in range(10)], asyncio.Event()
    stores = [BarrierRecords(MemoryStore(), "close/wait", watched=False, dag_runs=succeeded) for _ in range(sensors)]

    async def sense(records: BarrierRecords) -> None:
        async def publish(_: object) -> None:
            reported.add(records)
            if len(reported) == sensors:
                all_wait.set()

        async with free:
            await asyncio.sleep(TASK_START_SECONDS)
            barrier = night.barrier(jobs, None if form == "cursors" else 6 * HOUR)
            first = night.new_wait(barrier, waiting.SHORT_WAIT_MS if form == "on workers" else DAY)
            owner = (records, night.claimant()) if form == "cursors" else ()
            unchecked = await claim.hand_over(night.worker(), barrier, first, *owner)
            wait = (unchecked or await claim.check_window(night.worker(), barrier, first, log)).wait
        await trigger_event(night.triggerer, barrier, wait, log, publish, handed_over=not wait.checked)

    async def scenario() -> dict:
        for records in stores if form == "cursors" else ():
            await night.claim(night.barrier(jobs), records)
        night.workspace.requests.clear()
        tasks = [asyncio.create_task(sense(records)) for records in stores]
        await next(asyncio.as_completed([all_wait.wait(), *tasks]))  # raises if a sensor fails first
        return {
            "waiting": len(reported),
            "requests": night.requests,
            "throttled": night.workspace.requests.total("", 429),
        }

    return night.world.run(scenario())


def neighbours() -> dict:
    crowds = {"named": remade_among(80), "nameless runs": remade_among(80, Quirks(runs_have_no_name=True))}
    return {"calm": _neighbours(noisy=False), "noisy": _neighbours(noisy=True), "remade": crowds}


def _neighbours(*, noisy: bool, samples: int = 40) -> dict:
    """The delays of barriers on running jobs, and of one whose job is made again, in seconds."""
    night, rng = Night(), Random(1)
    failing = night.job(1440 if noisy else 26, 2, FAILURE if noisy else "SUCCESS")
    crowded = night.job()
    for _ in range(120 if noisy else 1):
        crowded.start(at=timedelta(hours=-1))

    async def keep_failing() -> None:
        while noisy:
            await asyncio.sleep(120)
            failing.complete(FAILURE)

    async def calm() -> float:
        delays = []
        for _ in range(samples // 4):
            run = own[asyncio.current_task()].start()
            run.finish(at=timedelta(seconds=rng.uniform(60, 120)))
            delays.append(await night.fire([run.job]) - run.end_ms / SECOND)
        return mean(delays)

    async def remade() -> float:
        delays, job = [], night.job(name="sales")
        for _ in range(5):
            fired = asyncio.create_task(night.fire(["sales"]))
            await asyncio.sleep(rng.uniform(120, 180))
            job.delete()
            job = night.workspace.job(name="sales")
            run = job.complete()
            delays.append(await fired - run.end_ms / SECOND)
        return max(delays)

    async def scenario() -> dict:
        noise = [asyncio.create_task(work) for work in (keep_failing(), night.fire([failing]), night.fire([crowded]))]
        noise += [asyncio.create_task(night.fire([night.job()])) for _ in range(10)]  # so that the poller sweeps
        await asyncio.sleep(3500)  # into the hour at which all the old failures are due
        own.update({asyncio.create_task(calm()): night.job() for _ in range(4)})
        found, *delays = await asyncio.gather(remade(), *own)
        return {"delay": mean(delays), "remade": found}

    own: dict[asyncio.Task, Job] = {}
    return night.world.run(scenario())


def remade_among(jobs: int, quirks: Quirks | None = None) -> float:
    """The longest delay for a job that is made again, among so many given by name and as many that have failed."""
    night, rng = Night(), Random(1)
    night.workspace.quirks = quirks or Quirks()
    named = [night.job(2, name=f"job {n}") for n in range(jobs)]
    failed = [night.job(2, code=FAILURE) for _ in range(jobs)]

    async def scenario() -> float:
        waits = [asyncio.create_task(night.fire([job])) for job in (*(job.name for job in named), *failed)]
        delays = []
        for position in rng.sample(range(jobs), 10):
            await asyncio.sleep(rng.uniform(120, 400))
            named[position].delete()
            run = night.workspace.job(name=f"job {position}").complete()
            delays.append(await waits[position] - run.end_ms / SECOND)
        return max(delays)

    return night.world.run(scenario())


def cold() -> dict:
    return {"turn": turn(), **at_both_sizes(cold_read, 1400)}


def turn() -> dict:
    """How long a ready barrier takes, while eight long histories are read."""
    night = Night()
    long, ready = [night.job(1400, 2) for _ in range(8)], night.job()

    async def scenario() -> dict:
        others = [asyncio.create_task(night.fire([job], HOUR)) for job in long]
        await asyncio.sleep(1)
        began = night.world.clock()
        return {"ready": await night.fire([ready], DAY) - began, "long": max(await asyncio.gather(*others)) - began}

    return night.world.run(scenario())


def cold_read(runs: int) -> dict:
    night = Night()
    job = night.job(runs, 2800 / runs)
    began = time.process_time()
    night.world.run(night.fire([job], HOUR))
    return {"requests": night.requests, "cpu": time.process_time() - began}


def backlog() -> dict:
    """Two jobs that run every 10 minutes, and a barrier that nobody has claimed from for so many firings."""
    return {
        "claim": {firings: drain(firings, "worker", claims=1)["requests"] for firings in (50, 500, 5000)},
        **{form: at_both_sizes(partial(drain, form=form), 50) for form in ("worker", "asset")},
    }


def drain(firings: int, form: str, claims: int | None = None) -> dict:
    night = Night()
    jobs = [night.job(300, 10) for _ in range(2)]
    barrier, records = (
        night.barrier(jobs),
        BarrierRecords(MemoryStore(), "inputs", watched=form == "asset", dag_runs=succeeded),
    )
    claims = claims or firings

    async def scenario() -> dict:
        await night.claim(barrier, records)
        await records.write(STATE, in_use((await records.read()).state))
        for number in range(firings):
            for job in jobs:
                job.complete(end=timedelta(minutes=10 * number + 5))
        await asyncio.sleep(600 * firings)
        night.workspace.now_ms()  # the emulator catches up now, and not on our time
        before, began, taken = night.requests, time.process_time(), 0
        async with aclosing(watch(night.triggerer, barrier, log, records)) as rings:
            while taken < claims:
                if form == "asset":
                    await anext(rings)
                taken += await night.claim(barrier, records)
        return {"requests": night.requests - before, "cpu": time.process_time() - began}

    return night.world.run(scenario())


def in_use(state: State) -> State:
    """With all that it keeps of earlier claims, since each claim rewrites that."""
    return replace(state, claimed=tuple(range(1000 * EPOCH - MOST_RECEIPTS, 1000 * EPOCH)))


def store_calls() -> dict:
    """How often an asset's watcher calls the state store: to arm, for a firing that is claimed at once, and idle."""
    night, store = Night(), MemoryStore()
    job, counted = night.job(), Mock(wraps=store, is_reliable=False)
    barrier = night.barrier([job])

    async def listen() -> None:
        async for _ in watch(
            night.triggerer, barrier, log, BarrierRecords(counted, "inputs", watched=True, dag_runs=succeeded)
        ):
            await night.claim(barrier, BarrierRecords(store, "inputs", watched=True, dag_runs=succeeded))

    async def calls_in(seconds: float) -> int:
        counted.reset_mock()
        await asyncio.sleep(seconds)
        return len(counted.method_calls)

    async def scenario() -> dict:
        watcher = asyncio.create_task(listen())
        arming = await calls_in(60)
        job.complete()
        figures = {"to arm": arming, "for a firing": await calls_in(60), "in an idle hour": await calls_in(3600)}
        assert not watcher.done()
        return figures

    return night.world.run(scenario())


def rings(assets: int = 1000, seconds_per_run: float = 2, lost: int = 10) -> dict:
    """All become ready at once. Airflow takes their DAG runs in any order, and loses the first ring of some."""
    night, rng, queued, claimed, runs = Night(), Random(1), [], {}, count()
    job = night.job()
    barrier = night.barrier([job])

    async def listen(number: int) -> None:
        records, is_lost = BarrierRecords(MemoryStore(), "inputs", watched=True, dag_runs=succeeded), number < lost
        async for _ in watch(night.triggerer, barrier, log, records):
            queued.extend([] if is_lost else [records])
            is_lost = False

    async def scenario() -> dict:
        watchers = [asyncio.create_task(listen(number)) for number in range(assets)]
        await asyncio.sleep(60)
        job.complete()
        began = night.world.clock()
        while (queued or len(claimed) < assets) and not any(watcher.done() for watcher in watchers):
            await asyncio.sleep(seconds_per_run)
            if queued:
                next(runs)
                if await night.claim(barrier, records := queued.pop(rng.randrange(len(queued)))):
                    claimed[records] = claimed.get(records, 0) + 1
        once = sum(times == 1 for times in claimed.values())
        return {"assets": assets, "once": once, "spare": next(runs) - assets, "seconds": night.world.clock() - began}

    return night.world.run(scenario())

"""One poller for each workspace and credential, shared by all barriers on the loop.

Its polls keep every job within its `poke_interval`. Fast checks and probes run beside them, each on a budget.
"""

import asyncio
import contextvars
from collections import Counter
from collections.abc import Callable

from airflow_provider_xws.core.times import SECOND
from airflow_provider_xws.jobs_api.client import JobsClient
from airflow_provider_xws.jobs_api.pacing import Account
from airflow_provider_xws.watching.bell import Bell
from airflow_provider_xws.watching.fast_checks import FastChecks
from airflow_provider_xws.watching.job_log import Interest, JobLog, Source
from airflow_provider_xws.watching.probes import Probes
from airflow_provider_xws.watching.reader import Reader
from airflow_provider_xws.watching.tuning import Tuning

READERS = 8  # enough to reach the rate limit when replies take half a second
IDLE_SECONDS = 60
# A barrier that has fired is often back soon, and a sweep keeps its jobs warm for nothing.
LINGER_SECONDS = 300


class Feed:
    def __init__(self, client: JobsClient, tuning: Tuning, now_ms: Callable[[], int]) -> None:
        self.client = client
        self._reader = Reader(client, tuning, now_ms)
        self.fast_checks = FastChecks(self._reader, tuning.fast_checks_per_second)
        self._probes = Probes(self._reader, tuning.probes_per_second)
        self._logs = self._reader.logs
        self._intervals: Counter[float] = Counter()  # how many interests have each poke_interval
        self._queue: asyncio.Queue[JobLog] = asyncio.Queue()
        self._bell = Bell()
        self._tasks: list[asyncio.Task[None]] = []

    @property
    def in_use(self) -> bool:
        return bool(self._intervals)

    @property
    def _interval(self) -> float:
        return min(self._intervals, default=IDLE_SECONDS)

    def oldest_read_seconds(self) -> float:
        reads = [log.read_ms for log in self._logs.values() if log.read_ms and log.interests]
        return max(self.client.requester.now_ms() - min(reads), 0) / SECOND if reads else 0

    def subscribe(self, source: Source, interest: Interest, *, fresh: bool) -> JobLog:
        if source not in self._logs:
            self._logs[source] = JobLog(source)
        log = self._logs[source]
        if interest.poke_seconds < log.poke_seconds:
            self._bell.ring()
            self._probes.expect(interest.poke_seconds)
        self._intervals[interest.poke_seconds] += 1
        log.add(interest, fresh=fresh)
        if interest.pending:
            self._enqueue(log)
        if not self._tasks:
            # In a context of their own, or they would log into the task of the first barrier.
            duties = [self._poll, self.fast_checks.run, self._probes.run, *[self._read_queued] * READERS]
            self._tasks = [asyncio.create_task(duty(), context=contextvars.Context()) for duty in duties]
        return log

    def unsubscribe(self, log: JobLog, interest: Interest) -> None:
        self.fast_checks.focus(log, interest, read_after_ms=None, awaited=False)
        self._intervals -= {interest.poke_seconds: 1}
        log.remove(interest)
        log.left_at = asyncio.get_running_loop().time()
        if not (log.interests or (self._reader.sweeping and log.warm and not log.trouble)):
            self._forget(log)

    async def stop(self) -> None:
        tasks, self._tasks = self._tasks, []
        for task in tasks:
            task.cancel()
        self.client.close()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _poll(self) -> None:
        """Each cycle sweeps what it can, and queues the other jobs unless they can wait for the next."""
        loop, reader = asyncio.get_running_loop(), self._reader
        Account("poll").take_over()
        while True:
            began, sweeping = loop.time(), reader.sweeping and self.in_use
            swept = dict.fromkeys(reader.sweepable() if sweeping else ())
            next_cycle = began + self._interval
            for log in list(self._logs.values()):
                if not log.interests and (log not in swept or began > log.left_at + LINGER_SECONDS):
                    self._forget(log)
                elif log in swept:
                    log.queued = False  # as it may be from when sweeps were failing
                elif log.polled_at + log.poke_seconds < next_cycle:
                    self._enqueue(log)
            if sweeping:
                await reader.sweep(list(swept))
            await self._rest(began, next_cycle)

    async def _rest(self, began: float, next_cycle: float) -> None:
        """A shorter interval cuts it short. So does the first sweep, which saves a listing in each cold read."""
        loop = asyncio.get_running_loop()
        await asyncio.sleep(0)
        while not (self.in_use and self._reader.first_sweep_due):
            if (left := min(next_cycle, began + self._interval) - loop.time()) <= 0:
                return
            await self._bell.wait(left)

    def _enqueue(self, log: JobLog) -> None:
        if not log.queued:
            log.queued = True
            self._queue.put_nowait(log)

    def _forget(self, log: JobLog) -> None:
        log.queued = False
        del self._logs[log.source]

    async def _read_queued(self) -> None:
        Account("poll").take_over()
        while True:
            log = await self._queue.get()
            if log.queued:
                await self._reader.read(log)
                log.queued = False
                if any(interest.pending for interest in log.interests):  # it came during the read
                    self._enqueue(log)

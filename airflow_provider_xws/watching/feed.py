"""When to read: one poller for each workspace and credential, shared by all barriers on the loop.

It has three duties. Polls keep every job within its `poke_interval`. Fast checks look at what a barrier is
about to fire on. Probes look for what polls cannot see. The last two each have a budget of requests.
"""

import asyncio
import contextvars
import math
from collections.abc import Callable

from airflow_provider_xws.core.times import SECOND
from airflow_provider_xws.jobs_api.client import JobsClient
from airflow_provider_xws.watching.bell import Bell
from airflow_provider_xws.watching.job_log import NEVER, Interest, JobLog, Source
from airflow_provider_xws.watching.reader import REQUESTS_PER_JOB, Reader
from airflow_provider_xws.watching.tuning import Tuning

READERS = 8  # enough to reach the rate limit when replies take half a second
FAST_SECONDS = 2
IDLE_SECONDS = 3600
PROBE_LACKING_SECONDS = 300
PROBE_OTHERS_SECONDS = 3600


class Feed:
    def __init__(self, client: JobsClient, tuning: Tuning, now_ms: Callable[[], int]) -> None:
        self.client = client
        self._tuning = tuning
        self._reader = Reader(client, tuning, now_ms)
        self._logs = self._reader.logs
        self._queue: asyncio.Queue[JobLog] = asyncio.Queue()
        self._hurried: dict[Interest, JobLog] = {}
        self._awaited: dict[Interest, JobLog] = {}
        self._poll_bell, self._fast_bell, self._probe_bell = Bell(), Bell(), Bell()
        self._tasks: list[asyncio.Task[None]] = []

    @property
    def in_use(self) -> bool:
        return bool(self._logs)

    def oldest_read_seconds(self) -> float:
        reads = [log.read_ms for log in self._logs.values() if log.read_ms]
        return max(self.client.requester.now_ms() - min(reads), 0) / SECOND if reads else 0

    def subscribe(self, source: Source, interest: Interest, *, fresh: bool) -> JobLog:
        """With `fresh`, only a read that begins from now on serves the interest."""
        if source not in self._logs:
            self._logs[source] = JobLog(source)
        log = self._logs[source]
        if interest.poke_seconds < log.poke_seconds:
            self._poll_bell.ring()
            self._probe_bell.ring()
        log.add(interest)
        if fresh:
            interest.served, interest.pending = False, True
        if interest.pending:
            self._enqueue(log)
        if not self._tasks:
            # In a context of their own, or they would log into the task of the first barrier.
            duties = [self._poll, self._check_fast, self._probe, *[self._read_queued] * READERS]
            self._tasks = [asyncio.create_task(duty(), context=contextvars.Context()) for duty in duties]
        return log

    def unsubscribe(self, log: JobLog, interest: Interest) -> None:
        self.focus(log, interest, read_after_ms=None, awaited=False)
        log.remove(interest)
        if not log.interests:
            log.queued = False
            del self._logs[log.source]

    def focus(self, log: JobLog, interest: Interest, *, read_after_ms: int | None, awaited: bool) -> None:
        """Asks for a read as soon as that moment has passed, and for fast checks of the active runs."""
        awaited = awaited and self._tuning.fast_checks_per_second > 0
        if read_after_ms not in (None, interest.read_after_ms) or (awaited and not self._awaited):
            self._fast_bell.ring()
        interest.read_after_ms = read_after_ms
        for chosen, wanted in ((self._hurried, read_after_ms is not None), (self._awaited, awaited)):
            if wanted:
                chosen[interest] = log
            else:
                chosen.pop(interest, None)

    async def stop(self) -> None:
        tasks, self._tasks = self._tasks, []
        for task in tasks:
            task.cancel()
        self.client.close()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _enqueue(self, log: JobLog) -> None:
        if not log.queued:
            log.queued = True
            self._queue.put_nowait(log)

    async def _read_queued(self) -> None:
        while True:
            log = await self._queue.get()
            if log.queued:
                await self._reader.read(log)
                log.queued = False
                if any(interest.pending for interest in log.interests):  # it came during the read
                    self._enqueue(log)
                if not self._reader.sweeping or not log.warm or log.source.with_tasks:
                    self._poll_bell.ring()

    async def _poll(self) -> None:
        loop, reader = asyncio.get_running_loop(), self._reader
        while True:
            shortest = min((log.poke_seconds for log in self._logs.values()), default=IDLE_SECONDS)
            swept = reader.sweepable()
            if reader.sweeping and loop.time() >= reader.swept_at + shortest:
                await reader.sweep(swept)
                continue
            next_at = reader.swept_at + shortest if reader.sweeping else loop.time() + shortest
            covered = set(swept)
            for log in self._logs.values():
                if log not in covered and not log.queued:
                    if (due_at := log.polled_at + log.poke_seconds) <= loop.time():
                        self._enqueue(log)
                    else:
                        next_at = min(next_at, due_at)
            # Each pass goes over all logs, so a cold start must not set off one for each of them.
            await asyncio.sleep(min(len(self._logs) / 2000, max(next_at - loop.time(), 0)))
            await self._poll_bell.wait(next_at - loop.time())

    async def _check_fast(self) -> None:
        loop = asyncio.get_running_loop()
        checked_at = NEVER
        while True:
            now, now_ms = loop.time(), self.client.requester.now_ms()
            waits = {
                # Date has whole seconds, so only a read in the next second shows that the moment has passed.
                (log, math.floor(interest.read_after_ms / SECOND + 1) - now_ms / SECOND)
                for interest, log in self._hurried.items()
                if interest.read_after_ms and log.read_ms <= interest.read_after_ms and not log.trouble
            }
            hurried = [log for log in self._logs.values() if log in due] if (due := _due(waits)) else []
            awaited = [log for log in dict.fromkeys(self._awaited.values()) if not log.trouble]
            next_check = checked_at + FAST_SECONDS - now if self._awaited else IDLE_SECONDS
            if hurried or (awaited and next_check <= 0):
                checked_at = now if next_check <= 0 else checked_at
                requests = await self._look(hurried, awaited if next_check <= 0 else [])
                await asyncio.sleep(now + requests / (self._tuning.fast_checks_per_second or 1) - loop.time())
            else:
                soonest = min([next_check if next_check > 0 else FAST_SECONDS, *(wait for _, wait in waits)])
                await self._fast_bell.wait(soonest)

    async def _look(self, hurried: list[JobLog], awaited: list[JobLog]) -> int:
        """Reads these in the cheaper way, and returns how many requests that took."""
        reader, requests = self._reader, 0
        awaited = [log for log in awaited if log not in hurried] if hurried else awaited
        one_by_one = REQUESTS_PER_JOB * len(hurried) + len(awaited)
        if reader.last_sweep and one_by_one > reader.last_sweep.active_pages + 1 and (swept := reader.sweepable()):
            requests += await reader.sweep(swept, quick=True)
            covered = set(swept)
            hurried, awaited = ([log for log in logs if log not in covered] for logs in (hurried, awaited))
        return requests + sum(await asyncio.gather(*map(reader.read, hurried), *map(reader.read_active, awaited)))

    async def _probe(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            now = loop.time()
            periods = {log: _probe_seconds(log) for log in self._logs.values() if log.job and not log.queued}
            log = max(periods, key=lambda log: (now - log.audited_at) / periods[log], default=None)
            if log and now - log.audited_at >= periods[log]:
                requests = await self._reader.read(log, audit=True)
                await asyncio.sleep(requests / self._tuning.probes_per_second)
            else:
                shortest = min((log.poke_seconds for log in self._logs.values()), default=IDLE_SECONDS)
                await asyncio.sleep(min(shortest, 1))
                await self._probe_bell.wait(shortest - 1)


def _due(waits: set[tuple[JobLog, float]]) -> set[JobLog]:
    return {log for log, wait in waits if wait <= 0}


def _probe_seconds(log: JobLog) -> float:
    if not any(interest.lacking for interest in log.interests):
        return PROBE_OTHERS_SECONDS
    if isinstance(log.source.job, str) or log.last_failed():  # a redeploy or a repair may come at any time
        return log.poke_seconds
    return min(10 * log.poke_seconds, PROBE_LACKING_SECONDS)

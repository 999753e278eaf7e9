"""Reads between polls, of just what stands between a barrier and its firing."""

import asyncio
import math

from airflow_provider_xws.core.times import HOUR, SECOND
from airflow_provider_xws.jobs_api.pacing import Account
from airflow_provider_xws.watching.bell import Bell
from airflow_provider_xws.watching.job_log import Interest, JobLog
from airflow_provider_xws.watching.reader import REQUESTS_PER_JOB, Reader

# Ticks fall on the workspace's clock, so that all workspaces are read together and confirm each other's ends.
TICK_MS = 3 * SECOND
# One run's end wakes many barriers, and one read can serve them all.
GATHER_SECONDS = 0.05


class FastChecks:
    def __init__(self, reader: Reader, per_second: float) -> None:
        self._reader = reader
        self._per_second = per_second
        self._awaited: dict[Interest, JobLog] = {}  # the job's active runs are checked at each tick
        self._hurried: dict[Interest, JobLog] = {}  # the job is read once, when `read_after_ms` has passed
        self._bell = Bell()
        self._wake_ms = math.inf

    def focus(self, log: JobLog, interest: Interest, *, read_after_ms: int | None, awaited: bool) -> None:
        interest.read_after_ms = read_after_ms
        self._awaited.pop(interest, None)
        self._hurried.pop(interest, None)
        if awaited and self._per_second:
            self._awaited[interest] = log
            self._wake_by(_check_ms(log))
        if read_after_ms is not None:
            self._hurried[interest] = log
            self._wake_by(_read_ms(log, interest))

    def _wake_by(self, moment_ms: float) -> None:
        if moment_ms < self._wake_ms:
            self._bell.ring()

    async def run(self) -> None:
        # With fast checks off, a firing in sight is still confirmed.
        account = Account("fast_check", self._per_second or 1).take_over()
        while True:
            now_ms = self._reader.client.requester.now_ms()
            reads = [(log, _read_ms(log, interest)) for interest, log in self._hurried.items()]
            checks = [(log, _check_ms(log)) for log in self._awaited.values()]
            self._wake_ms = min((due_ms for _, due_ms in reads + checks), default=math.inf)
            if self._wake_ms > now_ms:
                await self._bell.wait(min(self._wake_ms - now_ms, HOUR) / SECOND)
                await asyncio.sleep(GATHER_SECONDS)
                continue
            to_read = {log: None for log, due_ms in reads if due_ms <= now_ms}
            to_check = {log: None for log, due_ms in checks if due_ms <= now_ms and log not in to_read}
            for log in to_check:
                log.checked_ms = round(now_ms)
            async with account.paying():
                await self._look(list(to_read), list(to_check))

    async def _look(self, to_read: list[JobLog], to_check: list[JobLog]) -> None:
        """One by one, or in a quick sweep if that takes fewer requests."""
        reader = self._reader
        swept: set[JobLog] = set()
        if REQUESTS_PER_JOB * len(to_read) + len(to_check) > reader.quick_sweep_cost and (logs := reader.sweepable()):
            swept.update(logs)
            awaited = {run_id for log in to_check if log in swept for run_id in log.active_ids()}
            await reader.sweep(logs, quick=True, unless_active=awaited if swept.isdisjoint(to_read) else set())
        await asyncio.gather(
            *(reader.read(log) for log in to_read if log not in swept),
            *(reader.read_active(log) for log in to_check if log not in swept),
        )


def _check_ms(log: JobLog) -> float:
    """The first tick since its active runs were last seen. A job in trouble is left to the polls."""
    return math.inf if log.trouble else _next(max(log.read_ms, log.checked_ms), TICK_MS)


def _read_ms(log: JobLog, interest: Interest) -> float:
    """Date has whole seconds, so only a read in the next second shows that a moment has passed."""
    after_ms = interest.read_after_ms
    return math.inf if after_ms is None or log.read_ms > after_ms or log.trouble else _next(after_ms, SECOND)


def _next(moment_ms: int, step_ms: int) -> int:
    return (moment_ms // step_ms + 1) * step_ms

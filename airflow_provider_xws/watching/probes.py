"""Looks, one job at a time, for what polls cannot see: a deleted or forbidden job, or a short repair of an old run."""

import asyncio
from functools import partial
from heapq import nlargest

from airflow_provider_xws.jobs_api.pacing import Account
from airflow_provider_xws.watching.bell import Bell
from airflow_provider_xws.watching.job_log import JobLog
from airflow_provider_xws.watching.reader import Reader

LACKING_SECONDS = 300
OTHERS_SECONDS = 3600
BATCH = 5  # ranking thousands of jobs costs more than a probe does


class Probes:
    def __init__(self, reader: Reader, per_second: float) -> None:
        self._reader = reader
        self._per_second = per_second
        self._bell = Bell()
        self._rest_seconds: float = OTHERS_SECONDS

    def expect(self, poke_seconds: float) -> None:
        """A job may now be due that often."""
        if poke_seconds < self._rest_seconds:
            self._rest_seconds = poke_seconds
            self._bell.ring()

    async def run(self) -> None:
        loop, logs = asyncio.get_running_loop(), self._reader.logs.values()
        account = Account("probe", self._per_second).take_over()
        while True:
            age = partial(_age, now=loop.time())
            due = [log for log in nlargest(BATCH, logs, key=age) if age(log) >= 1]
            for log in due:
                if _age(log, loop.time()) >= 1:
                    async with account.paying():
                        await self._reader.read(log, audit=True)
            if not due:
                self._rest_seconds = min([OTHERS_SECONDS, *(log.poke_seconds for log in logs)])
                await self._bell.wait(self._rest_seconds)


def _age(log: JobLog, now: float) -> float:
    """The time since a job's last probe, in its own periods, so that a short budget slows all alike."""
    return (now - log.audited_at) / _period_seconds(log) if log.job and log.interests and not log.queued else 0


def _period_seconds(log: JobLog) -> float:
    if not any(interest.lacking for interest in log.interests):
        return OTHERS_SECONDS
    if isinstance(log.source.job, str) or log.last_failed():  # a redeploy or a repair may come at any time
        return log.poke_seconds
    return min(10 * log.poke_seconds, LACKING_SECONDS)

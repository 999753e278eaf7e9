"""The job logs of one workspace and credential: which way to read them, and what a failure means."""

import asyncio
import logging
import math
from collections.abc import Awaitable, Callable, Set
from contextlib import suppress
from typing import TypeVar

from airflow_provider_xws.core.runs import Trouble
from airflow_provider_xws.core.times import MINUTE
from airflow_provider_xws.jobs_api.client import JobsClient
from airflow_provider_xws.jobs_api.errors import ApiError, LoginError, UnavailableError
from airflow_provider_xws.watching import reads
from airflow_provider_xws.watching.job_log import NEVER, JobLog, Source
from airflow_provider_xws.watching.tuning import Tuning

logger = logging.getLogger(__name__)
T = TypeVar("T")

REQUESTS_PER_JOB = 2
# Reads per job also see short repairs and lost permissions at once, so a sweep has to save more than this.
CHEAP_ENOUGH = 20
SWEEP_COST_SECONDS = 3600  # how long a sweep that cost too much is held against sweeping
COLD_START_JOBS = 100
FAILED_SWEEPS = 3  # after so many in a row, jobs are read one by one until a sweep works
BEHIND_MS = 30 * MINUTE  # after a longer outage, each job catches up alone


class Reader:
    def __init__(self, client: JobsClient, tuning: Tuning, now_ms: Callable[[], int]) -> None:
        self.client = client
        self.logs: dict[Source, JobLog] = {}
        self.last_sweep: reads.Sweep | None = None
        self.swept_at = NEVER  # the last try, whatever came of it
        self._failed_sweeps = 0
        self._mode = tuning.sweep
        self._now_ms = now_ms

    @property
    def sweeping(self) -> bool:
        if all(source.with_tasks for source in self.logs):
            return False
        if self._mode != "auto":
            return self._mode == "always"
        recent = asyncio.get_running_loop().time() - self.swept_at < SWEEP_COST_SECONDS
        sweep_cost = self.last_sweep.requests if self.last_sweep and recent else 0
        return REQUESTS_PER_JOB * len(self.logs) > max(CHEAP_ENOUGH, sweep_cost)

    @property
    def first_sweep_due(self) -> bool:
        return self.swept_at == NEVER and self.sweeping

    @property
    def quick_sweep_cost(self) -> float:
        """In requests. A cold start needs all the listings that the limit allows."""
        starting = sum(log.queued for log in self.logs.values()) > COLD_START_JOBS
        return self.last_sweep.active_pages + 1 if self.last_sweep and not starting else math.inf

    def sweepable(self) -> list[JobLog]:
        """The logs that a sweep would bring up to date. Listings of a whole workspace leave tasks out."""
        if not self.sweeping or (self._mode == "auto" and self._failed_sweeps >= FAILED_SWEEPS):
            return []
        behind_ms = self.client.requester.now_ms() - BEHIND_MS
        return [
            log for log in self.logs.values() if log.polled_ms > behind_ms and not log.source.with_tasks and log.warm
        ]

    async def read(self, log: JobLog, *, audit: bool = False) -> None:
        asked_at = asyncio.get_running_loop().time()
        swept = not self._failed_sweeps and self.sweeping and asked_at - self.swept_at < 2 * log.poke_seconds
        sweep = self.last_sweep if swept and not log.source.with_tasks else None
        try:
            await _guarded(reads.read_job(self.client, log, audit=audit, sweep=sweep))
        except ApiError as error:
            await self._fail(log, error)
            log.polled_at = log.audited_at = asked_at
            silent = isinstance(error, UnavailableError) and self.client.requester.answered_at < asked_at
            if silent or isinstance(error, LoginError):
                # The jobs in the queue would each find the same, slowly.
                for other in self.logs.values():
                    if other.queued:
                        other.queued, other.polled_at = False, asked_at
                        other.fail(self._trouble(error))

    async def read_active(self, log: JobLog) -> None:
        with suppress(ApiError):  # the next poll will report it
            await _guarded(reads.read_active(self.client, log))

    async def sweep(self, logs: list[JobLog], *, quick: bool = False, unless_active: Set[int] = frozenset()) -> None:
        asked_at = asyncio.get_running_loop().time()
        try:
            await _guarded(self.client.identify())
            sweep = await _guarded(reads.sweep_workspace(self.client, logs, quick=quick, unless_active=unless_active))
        except ApiError as error:
            if not quick:
                self.swept_at, self._failed_sweeps = asked_at, self._failed_sweeps + 1
                for log in logs:
                    log.polled_at = asked_at
                    log.fail(self._trouble(error))
                    await asyncio.sleep(0)  # or every barrier would wake in one pass of the loop
            return
        if sweep is None:
            return
        if not quick:
            self.last_sweep, self.swept_at, self._failed_sweeps = sweep, asked_at, 0
        for log, failure in sweep.failures.items():
            log.polled_at = asked_at
            await self._fail(log, failure)

    async def _fail(self, log: JobLog, error: ApiError) -> None:
        with suppress(ApiError):
            error = await _guarded(reads.explain(self.client, log, error))
        if not isinstance(error, UnavailableError | LoginError):
            log.go_cold()  # in a sweep it would pass for a quiet job
        log.fail(self._trouble(error))

    def _trouble(self, error: ApiError) -> Trouble:
        return Trouble(error.kind, str(error), self._now_ms())


async def _guarded(read: Awaitable[T]) -> T:
    """A fault of our own must show in the barriers' reports, not leave them waiting on a dead feed."""
    try:
        return await read
    except ApiError:
        raise
    except Exception as error:
        logger.exception("A read of a workspace failed unexpectedly.")
        raise UnavailableError(f"the read failed unexpectedly ({type(error).__name__}).") from error

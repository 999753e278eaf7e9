"""The asyncio tasks of a poller: when one may start, whose budget it spends, and what happens if it dies."""

import asyncio
import contextvars
import logging
import math
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress

from airflow_provider_xws.jobs_api.requester import Account, current_account
from airflow_provider_xws.polling import schedule
from airflow_provider_xws.polling.cache import NEVER, JobCache
from airflow_provider_xws.polling.schedule import Read

log = logging.getLogger(__name__)

STALL_SECONDS = 5  # with no new request for this long, a duty's reads count as hanging
RESTART_SECONDS = 5

Plan = tuple[list[Read], float]  # the reads to start now, and when to ask again


class Duty:
    """One kind of reads, with its own budget of requests and its own slots.

    Each request costs it 1/`per_second` seconds. It starts reads while it owes at most `credit_seconds`.
    """

    def __init__(
        self,
        account: str,
        plan: Callable[[float], Plan],
        *,
        per_second: float = math.inf,
        credit_seconds: float = 0,
        slots: int = 1,
        patience_seconds: float = STALL_SECONDS,
    ) -> None:
        self.running: dict[asyncio.Task[None], Read] = {}
        self._account = Account(account)
        self._plan = plan
        self._per_second = per_second
        self._credit_seconds = credit_seconds
        self._slots = slots
        self._patience_seconds = patience_seconds
        self._due_at = self._began_at = self._paying_from = NEVER
        self._requests_before = 0

    @property
    def ready_at(self) -> float:
        stalled_at = max(self._began_at, self._account.charged_at) + self._patience_seconds
        room_at = schedule.room_at(len(self.running), self._slots, stalled_at)
        return max(self._due_at, self._paid_at - self._credit_seconds, room_at)

    @property
    def _paid_at(self) -> float:
        return self._paying_from + max(self._account.requests - self._requests_before, 1) / self._per_second

    @property
    def being_read(self) -> set[JobCache]:
        return {cache for read in self.running.values() for cache in read.caches}

    def hurry(self, at: float = NEVER) -> bool:
        """Has it plan again by then. False if it was going to anyway."""
        sooner, self._due_at = at < self._due_at, min(at, self._due_at)
        return sooner

    def start(
        self, now: float, perform: Callable[[Read], Coroutine[None, None, None]], on_done: Callable[[Read], None]
    ) -> None:
        def done(task: asyncio.Task[None]) -> None:
            self.hurry()
            on_done(self.running.pop(task))

        due, self._due_at = self._plan(now)
        if due:
            self._paying_from = max(now, self._paid_at)
            self._began_at, self._requests_before = now, self._account.requests
        for read in due:
            context = contextvars.Context()
            context.run(current_account.set, self._account)
            task = asyncio.create_task(perform(read), context=context)
            self.running[task] = read
            task.add_done_callback(done)


def start_supervised(name: str, run: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
    """Runs it until it is cancelled. If it dies, that is logged, and it starts again."""

    async def supervise() -> None:
        while True:
            try:
                await run()
            except Exception:
                log.exception("%s failed unexpectedly, and starts again in %s s.", name, RESTART_SECONDS)
            await asyncio.sleep(RESTART_SECONDS)

    # In a context of its own, or it would log into the task of the first barrier.
    return asyncio.create_task(supervise(), context=contextvars.Context())


async def wait_for_event(event: asyncio.Event, seconds: float) -> None:
    """Returns once it is set or the time is up, and clears it."""
    with suppress(TimeoutError):
        async with asyncio.timeout(None if seconds == math.inf else max(seconds, 0.001)):
            await event.wait()
    event.clear()

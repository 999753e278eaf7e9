"""These keep a thousand barriers from swamping their triggerer. In both, a newer report replaces one that waits."""

import asyncio
import contextvars
import logging
import math
from collections.abc import Awaitable, Callable
from weakref import WeakKeyDictionary

from airflow_provider_xws.polling.pollers import Pollers

log = logging.getLogger(__name__)

REPORTS_PER_SECOND = 5  # of about 2.5 KB, for ten jobs
BURST_SECONDS = 2
AIRFLOW_LINES_PER_SECOND = 20
LONGEST_HUSH_SECONDS = 30
WRITES_PER_SECOND = 5  # Airflow serves a triggerer 20 to 40 calls a second, one at a time


class LogThrottle:
    """The triggerer's supervisor reads 4 KB of log at a time.

    Once the pipe between them is full, a write blocks the loop, and if the supervisor is sending it new triggers
    just then, both wait for ever.
    """

    def __init__(self) -> None:
        self._waiting: dict[object, tuple[contextvars.Context, Callable[[], object]]] = {}
        self._free_at = -math.inf
        self._timer: asyncio.TimerHandle | None = None

    def put(self, owner: object, write: Callable[[], object]) -> None:
        """Writes at once if there is room."""
        self._waiting[owner] = contextvars.copy_context(), write  # the context picks the task's log
        self._flush()

    def drop(self, owner: object) -> None:
        self._waiting.pop(owner, None)

    def give_way(self) -> None:
        """Airflow logs each trigger's start and end, and hundreds at once fill the pipe with no help from us."""
        now = asyncio.get_running_loop().time()
        free_at = max(self._free_at, now - BURST_SECONDS) + 1 / AIRFLOW_LINES_PER_SECOND
        self._free_at = min(free_at, now + LONGEST_HUSH_SECONDS)

    def _flush(self) -> None:
        loop = asyncio.get_running_loop()
        self._free_at = max(self._free_at, loop.time() - BURST_SECONDS)
        while self._waiting and self._free_at <= loop.time():
            self._free_at += 1 / REPORTS_PER_SECOND
            context, write = self._waiting.pop(next(iter(self._waiting)))
            context.run(write)
        if self._waiting and self._timer is None:
            self._timer = loop.call_later(1 / REPORTS_PER_SECOND, self._resume)

    def _resume(self) -> None:
        self._timer = None
        self._flush()


class WriteThrottle:
    """Reports only inform people. They trickle out, so that no firing ever waits behind them."""

    def __init__(self) -> None:
        self._owners: set[object] = set()
        self._waiting: dict[object, Callable[[], Awaitable[None]]] = {}
        self._sender: asyncio.Task[None] | None = None

    def put(self, owner: object, write: Callable[[], Awaitable[None]]) -> None:
        self._owners.add(owner)
        self._waiting[owner] = write
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send(), context=contextvars.Context())

    async def drop(self, owner: object) -> None:
        """The last owner to leave stops the sender."""
        self._owners.discard(owner)
        self._waiting.pop(owner, None)
        if not self._owners and (sender := self._sender):
            self._sender = None
            sender.cancel()
            await asyncio.wait([sender])

    async def _send(self) -> None:
        while self._waiting:
            write = self._waiting.pop(next(iter(self._waiting)))
            try:
                await write()
            except Exception as error:
                log.warning("A barrier's report could not be stored, so its page is behind: %s", error)
            await asyncio.sleep(1 / WRITES_PER_SECOND)


_throttles: WeakKeyDictionary[Pollers, tuple[LogThrottle, WriteThrottle]] = WeakKeyDictionary()


def throttles_of(pollers: Pollers) -> tuple[LogThrottle, WriteThrottle]:
    """Barriers that share their pollers share a process, and so its limits."""
    return _throttles.setdefault(pollers, (LogThrottle(), WriteThrottle()))

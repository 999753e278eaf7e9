"""Keeps the reports of many barriers from flooding the triggerer's log.

Its supervisor reads 4 KB of log at a time. Once the pipe between them is full, a write blocks the loop, and if the
supervisor is sending it new triggers just then, both wait for ever.
"""

import asyncio
import contextvars
import math
from collections.abc import Callable

REPORTS_PER_SECOND = 5  # of about 2.5 KB, for ten jobs
BURST_SECONDS = 2
AIRFLOW_LINES_PER_SECOND = 20
LONGEST_HUSH_SECONDS = 30


class LogPacer:
    def __init__(self) -> None:
        self._waiting: dict[object, tuple[contextvars.Context, Callable[[], object]]] = {}
        self._free_at = -math.inf
        self._timer: asyncio.TimerHandle | None = None

    def put(self, owner: object, write: Callable[[], object]) -> None:
        """Writes at once if there is room. Otherwise it waits its turn, in place of the owner's last."""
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

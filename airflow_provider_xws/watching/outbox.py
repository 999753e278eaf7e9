"""Writes that only inform people. They trickle out, so that no firing ever waits behind them."""

import asyncio
import contextvars
import logging
from collections.abc import Awaitable, Callable

log = logging.getLogger(__name__)

# Airflow serves a triggerer 20 to 40 calls a second, one at a time.
WRITES_PER_SECOND = 5


class Outbox:
    def __init__(self) -> None:
        self._writes: dict[object, Callable[[], Awaitable[None]]] = {}
        self._sender: asyncio.Task[None] | None = None

    def put(self, owner: object, write: Callable[[], Awaitable[None]]) -> None:
        """Replaces the owner's last write, if that is still waiting."""
        self._writes[owner] = write
        if self._sender is None or self._sender.done():
            self._sender = asyncio.create_task(self._send(), context=contextvars.Context())

    def drop(self, owner: object) -> None:
        self._writes.pop(owner, None)

    async def stop(self) -> None:
        if sender := self._sender:
            self._sender = None
            sender.cancel()
            await asyncio.wait([sender])

    async def _send(self) -> None:
        while self._writes:
            write = self._writes.pop(next(iter(self._writes)))
            try:
                await write()
            except Exception as error:
                log.warning("A barrier's report could not be stored, so its page is behind: %s", error)
            await asyncio.sleep(1 / WRITES_PER_SECOND)

"""How a triggerer hears of orders. It cannot afford a read for each barrier, so all of them share one index."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from weakref import WeakKeyDictionary

from airflow_provider_xws.core.model.cursor import Cursor
from airflow_provider_xws.core.model.errors import StateError
from airflow_provider_xws.core.stored import keys
from airflow_provider_xws.core.stored.records import Orders
from airflow_provider_xws.polling.pollers import Pollers
from airflow_provider_xws.polling.tasks import start_supervised
from airflow_provider_xws.runtime.records import BarrierRecords

log = logging.getLogger(__name__)

INDEX_SECONDS = 20
# Each read may cost a call to a secrets backend. Orders come in bursts, and this still sees the first within a minute.
QUIET_INDEX_SECONDS, QUIET_AFTER_SECONDS = 40, 600
FIRST_READ_SECONDS = 30  # time for two tries


class Inbox:
    """One barrier's orders, which are read only when the index has a number that its cursor lacks."""

    def __init__(self, records: BarrierRecords) -> None:
        self.records = records
        self.key = keys.index_key(records.name)
        self.index: _Index | None = None  # once it listens
        self.announced = 0
        self._fetched = 0  # what had been announced when they were last read
        self._orders = Orders()
        self.fault = ""  # why they could not be read, the last time

    async def orders_for(self, cursor: Cursor) -> Orders:
        """If they cannot be read, those of before. The barrier has to go on alerting, but must not fire."""
        if self.index:
            await self.index.first_read()
        if (announced := self.announced) > max(self._fetched, cursor.orders.last):
            try:
                self._orders, self._fetched, self.fault = await self.records.orders(), announced, ""
            except StateError as error:
                self.fault = f"The barrier's orders cannot be read, so it cannot fire. {error}"
        else:
            self.fault = ""
        return self._orders


class _Index:
    def __init__(self) -> None:
        self.listeners: dict[Inbox, Callable[[], None]] = {}
        self.last: dict[str, int] = {}
        self.reader: asyncio.Task[None] | None = None
        self._was_read = asyncio.Event()
        self._started_at = 0.0

    def start(self) -> None:
        self._was_read.clear()
        self._started_at = asyncio.get_running_loop().time()
        self.reader = start_supervised("The reading of orders", self._read_for_ever)

    async def first_read(self) -> None:
        """Without this wait, a triggerer that starts could page for a period that was dropped."""
        if not self._was_read.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout_at(self._started_at + FIRST_READ_SECONDS):
                    await self._was_read.wait()

    async def _read_for_ever(self) -> None:
        loop, quiet_since = asyncio.get_running_loop(), self._started_at
        while self.listeners:
            try:
                last = await next(iter(self.listeners)).records.order_index()
                if last != self.last:
                    self.last, quiet_since = last, loop.time()
                self._was_read.set()
            except StateError as error:
                quiet_since = loop.time()
                log.warning("The index of orders could not be read, so a waiver or a redo may be seen late. %s", error)
            for inbox, wake in self.listeners.items():
                announced = max(self.last.get(inbox.key, 0), inbox.announced)
                if announced > inbox.announced or inbox.fault:
                    inbox.announced, quiet_since = announced, loop.time()
                    wake()
            is_quiet = loop.time() - quiet_since >= QUIET_AFTER_SECONDS
            await asyncio.sleep(QUIET_INDEX_SECONDS if is_quiet else INDEX_SECONDS)


@asynccontextmanager
async def listening(pollers: Pollers, inbox: Inbox | None, wake: Callable[[], None]) -> AsyncIterator[None]:
    """Calls `wake` whenever there is a new order for that inbox. The last to leave stops the reading."""
    if inbox is None:
        yield
        return
    index = inbox.index = _indexes.setdefault(pollers, _Index())
    index.listeners[inbox], inbox.announced = wake, index.last.get(inbox.key, 0)
    if index.reader is None:
        index.start()
    try:
        yield
    finally:
        del index.listeners[inbox]
        if not index.listeners and (reader := index.reader):
            index.reader = None
            reader.cancel()
            await asyncio.wait([reader])


_indexes: WeakKeyDictionary[Pollers, _Index] = WeakKeyDictionary()

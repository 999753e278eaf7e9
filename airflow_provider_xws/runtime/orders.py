"""How a triggerer hears of orders. It cannot afford a read for each barrier, so all of them share one index."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from weakref import WeakKeyDictionary

from airflow_provider_xws.core import keys
from airflow_provider_xws.core.errors import StateError
from airflow_provider_xws.core.records import Orders, Progress
from airflow_provider_xws.polling.pollers import Pollers
from airflow_provider_xws.polling.tasks import start_supervised
from airflow_provider_xws.runtime.store import BarrierRecords

log = logging.getLogger(__name__)

INDEX_SECONDS = 20


class Inbox:
    """One barrier's orders, which are read only when the index has a number that its cursor lacks."""

    def __init__(self, records: BarrierRecords) -> None:
        self.records = records
        self.key = keys.index_key(records.name)
        self.announced = 0
        self._fetched = 0  # what had been announced when they were last read
        self._orders = Orders()

    async def orders_for(self, progress: Progress) -> Orders:
        if (announced := self.announced) > max(self._fetched, progress.cursor.orders.last):
            self._orders, self._fetched = await self.records.orders(), announced
        return self._orders


class _Index:
    def __init__(self) -> None:
        self.listeners: dict[Inbox, Callable[[], None]] = {}
        self.last: dict[str, int] = {}
        self.reader: asyncio.Task[None] | None = None
        self.tried = asyncio.Event()  # by this reader

    async def read_for_ever(self) -> None:
        while self.listeners:
            try:
                self.last = await next(iter(self.listeners)).records.order_index()
            except StateError as error:
                log.warning("The index of orders could not be read, so a waiver or a redo may be seen late. %s", error)
            finally:
                self.tried.set()
            for inbox, wake in self.listeners.items():
                if (announced := self.last.get(inbox.key, 0)) > inbox.announced:
                    inbox.announced = announced
                    wake()
            await asyncio.sleep(INDEX_SECONDS)


@asynccontextmanager
async def listening(pollers: Pollers, inbox: Inbox | None, wake: Callable[[], None]) -> AsyncIterator[None]:
    """Calls `wake` whenever there is a new order for that inbox. The last to leave stops the reading."""
    if inbox is None:
        yield
        return
    index = _indexes.setdefault(pollers, _Index())
    index.listeners[inbox], inbox.announced = wake, index.last.get(inbox.key, 0)
    if index.reader is None:
        index.tried.clear()
        index.reader = start_supervised("The reading of orders", index.read_for_ever)
    try:
        await index.tried.wait()  # or a triggerer that starts could page for a period that was dropped
        yield
    finally:
        del index.listeners[inbox]
        if not index.listeners and (reader := index.reader):
            index.reader = None
            reader.cancel()
            await asyncio.wait([reader])


_indexes: WeakKeyDictionary[Pollers, _Index] = WeakKeyDictionary()

"""Records in a store whose "no such key" cannot be trusted.

Airflow's client reports every JSON 404 that way, a gateway's included. Acting on a false absence would claim old
firings again, or start a second run. So a key is absent only if it stays absent while another key can be read.
"""

from collections.abc import Mapping
from typing import Any, Protocol, TypeVar

from airflow_provider_xws.core import codec, receipts
from airflow_provider_xws.core.cursor import Firing
from airflow_provider_xws.core.errors import NewerFormatError, StateError, StoreDownError
from airflow_provider_xws.core.protocol import arming
from airflow_provider_xws.core.records import (
    ALERTS,
    ARMING,
    CANARY,
    MARKER,
    ORDER_INDEX,
    ORDERS,
    PROGRESS,
    STATE,
    Alerts,
    Marker,
    OrderIndex,
    Orders,
    Progress,
    Receipt,
    Receipts,
    State,
    Stored,
)
from airflow_provider_xws.runtime.report import Log

CONFIRMATIONS = 2

R = TypeVar("R")


class Store(Protocol):
    """JSON by key, with no compare-and-set. A fault that shows is a `StoreDownError`."""

    @property
    def is_reliable(self) -> bool:
        """Whether it checks its own absences, and is never emptied behind our back."""

    async def get(self, key: str) -> Any: ...

    async def set(self, key: str, value: Any) -> None: ...


async def read(store: Store, kinds: Mapping[str, type[Any]]) -> dict[str, Any]:
    """The record under each of these keys, read in this order. None is a confirmed absence."""
    values = {key: await store.get(key) for key in kinds}
    if None in values.values() and not store.is_reliable:
        canary = next((key for key in reversed(values) if values[key] is not None), CANARY)
        await _expect(store, canary)
        for key in [*kinds] * CONFIRMATIONS:
            if values[key] is None:
                values[key] = await store.get(key)
        await _expect(store, canary)
    return {key: None if value is None else codec.decode(kinds[key], value) for key, value in values.items()}


async def _expect(store: Store, key: str) -> None:
    if await store.get(key) is not None:
        return
    if key == CANARY:
        await store.set(CANARY, "airflow-provider-xws reads this to tell a missing key from a failed read.")
    if await store.get(key) is None:
        raise StoreDownError(
            f"Airflow's state store does not find the key {key!r}, which it has just had. Nothing was changed. "
            "Check the API server and what stands before it, then try again."
        )


class BarrierRecords:
    """One barrier's keys. `name` is the one that `xws` knows it by, and `watched` is for an asset."""

    def __init__(self, store: Store, name: str, *, watched: bool) -> None:
        self.name = name
        self.watched = watched
        self._store = store

    async def read(self) -> Stored:
        """The state is read last, so that no record which vouches for it is newer."""
        kinds = {ARMING: State, PROGRESS: Progress, STATE: State} if self.watched else {STATE: State}
        found = await read(self._store, kinds)
        marker = None if found[STATE] or self._store.is_reliable else await self._peek(MARKER, Marker)
        state = await self._peek(STATE, State) if marker else found[STATE]
        return Stored(state, found.get(ARMING), found.get(PROGRESS), marker)

    async def orders(self) -> Orders:
        """Like the marker, they are a Variable, whose absence airflow_io/ confirms."""
        return await self._peek(ORDERS, Orders) or Orders()

    async def alerts(self) -> Alerts | None:
        """A corrupt record counts as none. That may repeat an alert, where an error would stop every firing."""
        try:
            record: Alerts | None = (await read(self._store, {ALERTS: Alerts}))[ALERTS]
        except (StoreDownError, NewerFormatError):
            raise
        except StateError:
            return None
        return record

    async def order_index(self) -> dict[str, int]:
        index = await self._peek(ORDER_INDEX, OrderIndex)
        return dict(index.last) if index else {}

    async def write(self, key: str, record: object) -> None:
        await self._store.set(key, codec.encode(record))

    async def mark(self, marker: Marker, log: Log) -> None:
        """What it marks has been stored already, so a fault here must not fail the task."""
        try:
            if not self._store.is_reliable:
                await self.write(MARKER, marker)
        except StoreDownError as error:
            log.warning("The barrier's marker is behind, so a loss of its state would be told less exactly. %s", error)

    async def write_receipt(self, sequence: int, receipt: Receipt | None) -> None:
        """With None, it only removes what a try that died may have left under that number."""
        earlier = () if receipts.starts_page(sequence) else await self._receipts_up_to(sequence - 1)
        await self.write(receipts.key_of(sequence), Receipts(receipts=(*earlier, receipt) if receipt else earlier))

    async def last_firing(self, subject: str, sequence: int) -> Firing | None:
        for end in receipts.page_ends(sequence):
            for receipt in reversed(await self._receipts_up_to(end)):
                if receipt.claim.firing.subject == subject:
                    return receipt.claim.firing
        return None

    async def was_armed_since(self, known: State | None) -> bool:
        """An asset's watcher and its claim can both arm, and one may have while the other was reading."""
        if not self.watched:
            return False
        found = await read(self._store, {ARMING: State, STATE: State})
        current = arming.state_in_force(Stored(found[STATE], found[ARMING]))
        return current is not None and current.arming.generation > (known.arming.generation if known else 0)

    async def has_moved_from(self, progress: Progress) -> bool:
        """Whether the state has been claimed from, reset or lost since. A watcher asks often, so a no is cheap."""
        claimed = await self._peek(STATE, State)
        if claimed and arming.is_basis(claimed, progress):
            return False
        if claimed is None and (armed := await self._peek(ARMING, State)) and arming.is_basis(armed, progress):
            return False
        state = arming.state_in_force(await self.read())
        return state is None or not arming.is_basis(state, progress)

    async def _receipts_up_to(self, sequence: int) -> tuple[Receipt, ...]:
        key = receipts.key_of(sequence)
        return receipts.up_to((await read(self._store, {key: Receipts}))[key], sequence)

    async def _peek(self, key: str, kind: type[R]) -> R | None:
        """One read, with no confirmation."""
        value = await self._store.get(key)
        return None if value is None else codec.decode(kind, value)

"""One barrier's records, in the order in which they have to be read and written.

From 3.3 on, Airflow deletes a barrier's keys once no DAG refers to it. So the state and the receipts each have a copy
among the Variables, and the state's is called its marker.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from typing import NamedTuple, TypeVar

from airflow_provider_xws.core.model.errors import NewerFormatError, StateError, StoreDownError
from airflow_provider_xws.core.model.result import DagRunState, Followed, LaunchOutcome
from airflow_provider_xws.core.orders import effect
from airflow_provider_xws.core.stored import codec, current, keys, receipts
from airflow_provider_xws.core.stored.records import (
    ALERTS,
    ARMING,
    CHECKPOINT,
    DEFINITION,
    MARKER,
    ORDER_INDEX,
    ORDERS,
    PROGRESS,
    STATE,
    Alerts,
    Claim,
    Definition,
    Launched,
    OrderIndex,
    Orders,
    Progress,
    Receipt,
    Receipts,
    State,
    Stored,
)
from airflow_provider_xws.runtime.store import Store, in_time, read

R = TypeVar("R")


class Siblings(NamedTuple):
    """What a sensor knows of the others in its DAG."""

    task_id: str  # its own
    present: Collection[str]  # the ids of all the sensors with a cursor that the DAG has now
    store: Store  # the DAG's
    records_of: Callable[[str], "BarrierRecords"]  # by task id; they reach only what outlasts a task


# From a DAG's id and a run's. None if there is no such DAG run.
ReadDagRun = Callable[[str, str], Awaitable[DagRunState | None]]


class BarrierRecords:
    """`name` is the one that `xws` knows the barrier by, and `watched` is for an asset."""

    def __init__(
        self,
        store: Store,
        name: str,
        *,
        watched: bool,
        siblings: Siblings | None = None,
        dag_runs: ReadDagRun | None = None,
    ) -> None:
        self._dag_runs = dag_runs
        self.siblings = siblings
        self.name = name
        self.watched = watched
        self._store = store

    # The state

    async def read(self) -> Stored:
        """The state is read last, so that no record which vouches for it is newer."""
        kinds = {ARMING: State, PROGRESS: Progress, STATE: State} if self.watched else {STATE: State}
        found = await read(self._store, kinds)
        stored = Stored(found[STATE], found.get(ARMING), found.get(PROGRESS))
        if self._store.is_reliable or (stored.state and self.watched):
            return stored
        if stored.state:  # a sensor's marker also says if another has taken over
            return current.recovered(stored._replace(marker=await _unless_corrupt(self._peek(MARKER, State))))
        stored = stored._replace(marker=await self._peek(MARKER, State))
        if current.is_deleted(stored):
            stored = stored._replace(checkpoint=await self.checkpoint())
        if stored.marker:
            stored = stored._replace(state=await self._peek(STATE, State))
        return current.recovered(stored)

    async def lasting_state(self) -> State | None:
        """What is left of a sensor that is no longer in its DAG."""
        return (not self._store.is_reliable and await self._peek(MARKER, State)) or await self._peek(STATE, State)

    async def write_lasting_state(self, state: State) -> None:
        await self.write(STATE if self._store.is_reliable else MARKER, state)

    async def checkpoint(self) -> Progress | None:
        return await _unless_corrupt(self._peek(CHECKPOINT, Progress))

    async def definition(self) -> Definition | None:
        return await _unless_corrupt(self._peek(DEFINITION, Definition))

    def is_saved(self, stored: Stored) -> bool:
        """Whether a sensor's state is stored in the current format, and its marker is no claim behind."""
        state, marker = stored.state, stored.marker
        if state is None or stored.is_recovered or not state.arming.jobs:
            return False
        return self._store.is_reliable or (
            marker is not None and current.goes_on_from(marker, current.progress_from(state))
        )

    async def save(self, state: State) -> None:
        """For a worker, and for state with no new claim. The marker comes first, so that it is never behind."""
        await self.write_marker(state)
        await self.write(STATE, state)

    async def save_arming(self, state: State) -> None:
        """For a watcher, which may write neither the state nor its marker."""
        if not self._store.is_reliable:
            await self.write(CHECKPOINT, current.progress_from(state))
        await self.write(ARMING, state)

    async def save_claim(self, state: State, receipt: Receipt | None) -> None:
        """The write of the state makes the claim. The task must not succeed before the marker has it too."""
        await self.write_receipt(state.sequence, receipt)
        await self.write(STATE, state)
        await self.write_marker(state)

    async def write_marker(self, state: State) -> None:
        if not self._store.is_reliable:
            await self.write(MARKER, state)

    async def was_armed_since(self, known: State | None) -> bool:
        """An asset's watcher and its claim can both arm, and one may have while the other was reading."""
        if not self.watched:
            return False
        found = await read(self._store, {ARMING: State, STATE: State})
        state = current.state_in_force(Stored(found[STATE], found[ARMING]))
        if state is None or known is None:
            return state is not None
        return state.arming.generation > known.arming.generation or state.sequence > known.sequence

    async def has_moved_from(self, progress: Progress) -> bool:
        """Whether the state has been claimed from, reset or lost since. A watcher asks often, so a no is cheap."""
        claimed = await self._peek(STATE, State)
        if claimed and current.goes_on_from(claimed, progress):
            return False
        if claimed is None and (armed := await self._peek(ARMING, State)) and current.goes_on_from(armed, progress):
            return False
        state = current.state_in_force(await self.read())
        return state is None or not current.goes_on_from(state, progress)

    # Receipts

    async def receipts(self, sequence: int) -> AsyncIterator[tuple[Receipt, ...]]:
        """Page by page, from that sequence number back."""
        for end in receipts.page_ends(sequence):
            yield await self._receipts_up_to(end)

    async def with_receipts(self, stored: Stored, needs_more: Callable[[Stored], bool]) -> Stored:
        """With the latest receipts, in as many pages as it takes."""
        stored = stored._replace(receipts=())
        for end in receipts.page_ends(stored.sequence):
            if not needs_more(stored):
                break
            stored = stored._replace(receipts=(*await self._receipts_up_to(end), *stored.receipts))
        return stored

    async def last_claim(self, state: State, subject: str) -> Claim | None:
        if state.last_claim and state.last_claim.firing.subject == subject:
            return state.last_claim
        async for page in self.receipts(state.sequence):
            if claim := effect.last_claim([receipt.claim for receipt in page], subject):
                return claim
        return effect.last_claim(state.claims, subject)

    async def write_receipt(self, sequence: int, receipt: Receipt | None) -> None:
        """With None, it only removes what a try that died may have left under that number."""
        earlier = () if receipts.starts_page(sequence) else await self._receipts_up_to(sequence - 1)
        await self.write_page(sequence, (*earlier, receipt) if receipt else earlier)

    async def close_receipts(self, sequence: int, ended: Mapping[Followed, Sequence[LaunchOutcome]]) -> None:
        """Moves how those firings ended into their receipts, with what their launches have stored."""
        by_id = {(firing.sequence, firing.firing_id): (firing, launches) for firing, launches in ended.items()}

        def closed(receipt: Receipt) -> Receipt:
            if (found := by_id.get((receipt.sequence, receipt.claim.firing_id))) is None:
                return receipt
            launches = {each.name: each for each in (*receipt.launches, *found[1])}  # a try that died has moved some
            return receipt._replace(followed=found[0], launches=tuple(launches.values()))

        keys_in_use = {receipts.key_of(firing.sequence) for firing in ended}
        for end in receipts.page_ends(sequence):
            if receipts.key_of(end) in keys_in_use:
                await self.write_page(end, tuple(map(closed, await self._receipts_up_to(end))))
        for firing, launches in ended.items():
            for launch in launches:
                await in_time(self._store.remove(keys.outcome_key(firing, launch.name)))

    async def write_page(self, sequence: int, page: tuple[Receipt, ...]) -> None:
        await self.write(receipts.key_of(sequence), Receipts(receipts=page))
        if not self._store.is_reliable:
            await self.write(receipts.copy_of(sequence), Receipts(receipts=page))

    async def lasting_page(self, sequence: int) -> tuple[Receipt, ...]:
        """Like `lasting_state`."""
        copy = None if self._store.is_reliable else await self._peek(receipts.copy_of(sequence), Receipts)
        return receipts.up_to(copy or await self._peek(receipts.key_of(sequence), Receipts), sequence)

    async def _receipts_up_to(self, sequence: int) -> tuple[Receipt, ...]:
        page = await self._confirmed(receipts.key_of(sequence), Receipts)
        if page is None and not self._store.is_reliable:
            page = await self._peek(receipts.copy_of(sequence), Receipts)
        return receipts.up_to(page, sequence)

    # Results

    async def dag_run(self, firing: Followed) -> DagRunState | None:
        assert self._dag_runs is not None, "these records are only for reading what is stored"
        return await in_time(self._dag_runs(firing.dag_id, firing.run_id))

    async def outcome(self, firing: Followed, launch: str) -> LaunchOutcome | None:
        launched = await _unless_corrupt(self._peek(keys.outcome_key(firing, launch), Launched))
        return launched.outcome if launched else None

    # Orders and alerts

    async def orders(self) -> Orders:
        """Like the marker, they are a Variable, whose absence airflow_io/ confirms."""
        return await self._peek(ORDERS, Orders) or Orders()

    async def order_index(self) -> dict[str, int]:
        index = await self._peek(ORDER_INDEX, OrderIndex)
        return dict(index.last) if index else {}

    async def alerts(self) -> Alerts | None:
        """A corrupt record counts as none. That may repeat an alert, where an error would stop every firing."""
        return await _unless_corrupt(self._confirmed(ALERTS, Alerts))

    # Single keys

    async def write(self, key: str, record: object) -> None:
        await in_time(self._store.set(key, codec.encode(record)))

    async def _peek(self, key: str, kind: type[R]) -> R | None:
        """One read, with no confirmation."""
        value = await in_time(self._store.get(key))
        return None if value is None else codec.decode(kind, value)

    async def _confirmed(self, key: str, kind: type[R]) -> R | None:
        record: R | None = (await read(self._store, {key: kind}))[key]
        return record


async def _unless_corrupt(reading: Awaitable[R | None]) -> R | None:
    """For a record that the next write replaces."""
    try:
        return await reading
    except (StoreDownError, NewerFormatError):
        raise
    except StateError:
        return None

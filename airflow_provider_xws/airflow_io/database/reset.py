"""The database's side of `xws reset`: what a plan is made from, and the one transaction that applies it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from airflow.triggers.base import TriggerEvent
from sqlalchemy import select
from sqlalchemy.orm import Session

from airflow_provider_xws.airflow_io.database.entries import Entry, latest_of
from airflow_provider_xws.airflow_io.database.history import barrier_of
from airflow_provider_xws.airflow_io.database.listing import list_barriers
from airflow_provider_xws.airflow_io.database.orders import audit
from airflow_provider_xws.airflow_io.database.store import BarrierStore
from airflow_provider_xws.airflow_io.database.tables import Trigger
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.errors import ArgumentError, StateError
from airflow_provider_xws.core.stored import codec
from airflow_provider_xws.core.stored.records import ORDERS, Receipt
from airflow_provider_xws.core.times import iso
from airflow_provider_xws.runtime.reset import KINDS, Plan, intact


class Resettable(NamedTuple):
    entry: Entry
    barrier: Barrier
    values: Mapping[str, Any]  # as they are in the store, corrupt or not
    receipts: Sequence[Receipt]  # oldest first

    @property
    def version(self) -> object:
        """Changes with a claim, an arming, an order or new arguments, but not as a cursor creeps on."""
        stored = intact(self.values)
        bases = [state and (state.arming[:2], state.sequence) for state in (stored.state, stored.arming)]
        return self.barrier, bases, stored.orders.last


def read_resettable(session: Session, entries: Sequence[Entry]) -> Resettable:
    entry = latest_of(entries)
    if entry.facts.has_clash:
        raise ArgumentError(f"Nothing was reset. {entry.view.note}")
    barrier = barrier_of(session, entry)
    if barrier.window:
        raise ArgumentError(
            f"{entry.name} has `since` or `for_date`, so it keeps nothing to reset. Clear its task to wait again."
        )
    if any(each.sensor and each.sensor.state == "running" for each in entries):
        raise StateError(
            f"The task {entry.name} is running, and could overwrite a reset. Try again once it has deferred or "
            "ended; in poke mode, mark it failed first."
        )
    store = BarrierStore(session, entry)
    values = {key: store.read(key) for key in (*KINDS, ORDERS)}
    receipts: list[Receipt] = []
    with suppress(StateError):  # a corrupt page must not stand in the way of a reset
        receipts += store.receipts(intact(values).sequence)
    return Resettable(entry, barrier, values, receipts[::-1])


def former_dag(found: Resettable) -> str | None:
    """The DAG that has fired periods under this name, if that is no longer the asset's."""
    state = intact(found.values).state
    has_fired = state and state.cursor.periods and state.cursor.periods.fired
    return state.owner if state and has_fired and state.owner not in found.entry.dag_ids else None


def apply_reset(session: Session, planned: Resettable, plan: Plan, by: str) -> None:
    entries = [e for e in list_barriers(session, planned.entry.name) if e.kind == planned.entry.kind]
    current = read_resettable(session, entries) if entries else None
    if current is None or current.version != planned.version:
        raise StateError("The barrier moved on while this was being asked, so nothing was reset. Run it again.")
    store = BarrierStore(session, current.entry)
    for key, record in plan.records(watched=current.entry.sensor is None).items():
        store.write(key, codec.encode(record))
    audit(session, current.entry, "reset", by, {"barrier": current.entry.name, "since": iso(plan.since_ms)})
    waiting = [each.sensor.trigger_id for each in entries if each.sensor and each.sensor.trigger_id]
    for trigger in session.scalars(select(Trigger).where(Trigger.id.in_(waiting))).all():
        # A deferred sensor carries the old cursor. Woken, it takes the new one, and keeps its deadline.
        event = TriggerEvent({"status": "pending", "resume": trigger.kwargs["resume"]})
        Trigger.submit_event(trigger.id, event, session=session)

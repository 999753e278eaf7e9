"""The database's side of an order, for the command line, the page and the API. Nothing else writes orders."""

import json
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

from airflow.models.log import Log
from airflow.models.variable import Variable
from sqlalchemy import select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from airflow_provider_xws.airflow_io.database.entries import Entry, latest_of
from airflow_provider_xws.airflow_io.database.history import barrier_of
from airflow_provider_xws.airflow_io.database.jobs import job_reports
from airflow_provider_xws.airflow_io.database.listing import is_triggerer_up
from airflow_provider_xws.airflow_io.database.store import BarrierStore, read_key, stored_name
from airflow_provider_xws.airflow_io.stores.variables import ORDER_INDEX_DESCRIPTION, ORDER_INDEX_VARIABLE
from airflow_provider_xws.core.model.errors import StateError
from airflow_provider_xws.core.model.order import Order
from airflow_provider_xws.core.orders import effect, planning
from airflow_provider_xws.core.orders.checks import NotApplicableError
from airflow_provider_xws.core.orders.planning import OrderPlan
from airflow_provider_xws.core.orders.request import OrderRequest, single_requests
from airflow_provider_xws.core.stored import codec, keys
from airflow_provider_xws.core.stored.records import ORDER_INDEX, ORDERS, Claim, OrderIndex
from airflow_provider_xws.core.times import SECOND, iso
from airflow_provider_xws.core.view.fates import OrderFate, fates_of


class Plans(NamedTuple):
    plans: list[OrderPlan]
    left_out: list[str]  # why each other period of a range, or job of a connection, takes no such order

    @property
    def new(self) -> list[OrderPlan]:
        return [each for each in self.plans if not each.is_repeat]

    @property
    def after(self) -> str:
        """Changes if one of their periods or groups fires."""
        return "".join(each.order.after for each in self.new)


def plan(session: Session, entries: Sequence[Entry], request: OrderRequest) -> Plans:
    """It changes nothing. `entries` are those of one barrier."""
    entry = latest_of(entries)
    barrier, store = barrier_of(session, entry), BarrierStore(session, entry)
    stored, claims = store.stored(), list[Claim]()
    older = (receipt.claim for receipt in store.receipts(stored.sequence))

    def last_claim(subject: str) -> Claim | None:
        """Each page of receipts is read once, and only if it is needed."""
        while not any(claim.firing.subject == subject for claim in claims) and (claim := next(older, None)):
            claims.append(claim)
        return next((claim for claim in claims if claim.firing.subject == subject), None)

    now_ms, named = round(time.time() * SECOND), job_reports(session, entry)
    found = Plans([], [])
    for each in single_requests(barrier, request):
        try:
            planned = planning.plan_order(
                barrier, stored, entry.report, each, now_ms, last_claim, named, entry.facts.followed
            )
        except NotApplicableError as error:
            if each == request:
                raise
            found.left_out.append(str(error))
            continue
        stored = (
            stored if planned.is_repeat else stored._replace(orders=planning.with_order(stored.orders, planned.order))
        )
        found.plans.append(planned)
    if not found.plans:
        raise NotApplicableError("No period of that range takes this order. " * request.is_range + found.left_out[0])
    return found


def give(session: Session, entries: Sequence[Entry], request: OrderRequest, after: str) -> Plans:
    """Stores the orders with their entries in the audit log. `after` is from the plans that their giver was shown."""
    _lock(session)
    entry, planned = latest_of(entries), plan(session, entries, request)
    if not planned.new:
        return planned
    if planned.after != after:
        raise StateError("It has fired while you were being asked, so nothing was stored. Look at it again.")
    store, key = BarrierStore(session, entry), keys.index_key(entry.name)
    index, orders, given = _index(store), store.orders(), []
    for each in planned.new:
        order = each.order._replace(number=max(each.order.number, index.get(key, 0) + 1))
        index[key], orders = order.number, planning.with_order(orders, order)
        details = {"barrier": entry.name, "order": order.title, "reason": order.reason, "at": iso(order.at_ms)}
        audit(session, entry, order.verb, order.by, details)
        given.append(each._replace(order=order))
    store.write(ORDERS, codec.encode(orders))
    _write_index(session, index)
    return planned._replace(plans=given)


def announce_again(session: Session, entry: Entry) -> None:
    """A triggerer hears of orders only through the index, which may have been deleted or emptied since."""
    _lock(session)
    store, key = BarrierStore(session, entry), keys.index_key(entry.name)
    index, last = _index(store), store.orders().last
    if index.get(key, 0) < last:
        _write_index(session, index | {key: last})


def orders_of(session: Session, entry: Entry) -> list[OrderFate]:
    """The barrier's last orders, newest first, with what became of each."""
    store = BarrierStore(session, entry)
    if store.orders().last == 0:
        return []
    stored = store.stored()
    receipts = store.receipts(stored.sequence)
    return fates_of(stored, receipts, entry.report.last_order if entry.report else 0)


def pending_orders(session: Session, entries: Sequence[Entry]) -> dict[str, list[OrderFate]]:
    """By name, those that have yet to take effect, oldest first. Only a barrier that has had orders is read."""
    ordered, pending = read_key(session, ORDERS, {stored_name(entry) for entry in entries}), {}
    for entry in (entry for entry in entries if stored_name(entry) in ordered):
        with suppress(StateError):  # the barrier's own report says what is wrong
            pending[entry.name] = [each for each in reversed(orders_of(session, entry)) if each.is_pending]
    return pending


def lost_to(session: Session, entry: Entry, order: Order) -> Claim | None:
    """The claim that was being written as this order was stored."""
    store = BarrierStore(session, entry)
    since = takewhile(lambda receipt: receipt.sequence > order.sequence, store.receipts(store.stored().sequence))
    return effect.lost_to(order, [receipt.claim for receipt in since][::-1])


def audit(session: Session, entry: Entry, verb: str, by: str, details: dict[str, str]) -> None:
    task_id = entry.sensor.task_id if entry.sensor else None
    for dag_id in entry.dag_ids:
        session.add(Log(event=f"xws_{verb}", owner=by, dag_id=dag_id, task_id=task_id, extra=json.dumps(details)))


def when_seen(session: Session, entries: Sequence[Entry]) -> str:
    states = {entry.sensor.state for entry in entries if entry.sensor}
    if entries[0].facts.is_paused:
        return "Its DAG is paused, so nothing follows until that is unpaused."
    if states & {"running", "up_for_reschedule"}:
        return "The sensor sees this at its next poke."
    if states and "deferred" not in states:
        return "The sensor is not waiting now, so nothing follows until it next runs."
    if any(entry.facts.is_unwatched for entry in entries) or not is_triggerer_up(session):
        return "No triggerer is running this barrier, so nothing follows until one does."
    return "The barrier sees this within a minute."


def _index(store: BarrierStore) -> dict[str, int]:
    return dict((store.record(ORDER_INDEX, OrderIndex) or OrderIndex(last={})).last)


def _write_index(session: Session, last: dict[str, int]) -> None:
    row = session.scalars(select(Variable).where(Variable.key == ORDER_INDEX_VARIABLE)).one()
    row.val = json.dumps(codec.encode(OrderIndex(last=last)))


def _lock(session: Session) -> None:
    """All orders take turns on the index's row. An UPDATE locks it in every database, SQLite included."""
    session.commit()
    session.expire_all()  # what was read before the lock may be out of date
    locking = update(Variable).where(Variable.key == ORDER_INDEX_VARIABLE).values(description=ORDER_INDEX_DESCRIPTION)
    if session.execute(locking).rowcount:  # type: ignore[attr-defined]
        return
    try:
        session.add(Variable(key=ORDER_INDEX_VARIABLE, val=json.dumps(codec.encode(OrderIndex(last={})))))
        session.commit()
    except IntegrityError:  # somebody else has just made it
        session.rollback()
    session.execute(locking)

"""The database's side of an order, for the command line and the page. Nothing else writes orders."""

import json
import time
from collections.abc import Sequence

from airflow.models.log import Log
from airflow.models.variable import Variable
from sqlalchemy import select, update
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from airflow_provider_xws.airflow_io.database.entries import Entry, latest_of
from airflow_provider_xws.airflow_io.database.history import barrier_of
from airflow_provider_xws.airflow_io.database.store import BarrierStore
from airflow_provider_xws.airflow_io.variables import ORDER_INDEX_VARIABLE
from airflow_provider_xws.core import codec
from airflow_provider_xws.core.cursor import Firing
from airflow_provider_xws.core.errors import StateError
from airflow_provider_xws.core.order_request import OrderRequest
from airflow_provider_xws.core.protocol import planning
from airflow_provider_xws.core.protocol.fates import OrderFate, fates_of
from airflow_provider_xws.core.protocol.planning import OrderPlan
from airflow_provider_xws.core.records import ORDER_INDEX, ORDERS, OrderIndex, Orders
from airflow_provider_xws.core.times import SECOND, iso


def plan(session: Session, entries: Sequence[Entry], request: OrderRequest) -> OrderPlan:
    """It changes nothing. `entries` are those of one barrier."""
    entry = latest_of(entries)
    barrier, store = barrier_of(session, entry), BarrierStore(session, entry)
    stored = store.stored()

    def last_firing(subject: str) -> Firing | None:
        firings = (receipt.claim.firing for receipt in store.receipts(stored.state.sequence if stored.state else 0))
        return next((firing for firing in firings if firing.subject == subject), None)

    return planning.plan_order(barrier, stored, entry.report, request, round(time.time() * SECOND), last_firing)


def give(session: Session, entries: Sequence[Entry], request: OrderRequest, after: str) -> OrderPlan:
    """Stores the order with its entry in the audit log. `after` is from the plan that its giver was shown."""
    _lock(session)
    entry, planned = latest_of(entries), plan(session, entries, request)
    if planned.is_repeat:
        return planned
    if planned.order.after != after:
        raise StateError("It has fired while this was being asked, so the order was not given. Look at it again.")
    store, key = BarrierStore(session, entry), codec.index_key(entry.name)
    index = dict((store.record(ORDER_INDEX, OrderIndex) or OrderIndex(last={})).last)
    order = planned.order._replace(number=max(planned.order.number, index.get(key, 0) + 1))
    store.write(ORDERS, codec.encode(planning.with_order(store.stored().orders, order)))
    row = session.scalars(select(Variable).where(Variable.key == ORDER_INDEX_VARIABLE)).one()
    row.val = json.dumps(codec.encode(OrderIndex(last=index | {key: order.number})))
    details = {"barrier": entry.name, "order": order.title, "reason": order.reason, "at": iso(order.at_ms)}
    audit(session, entry, order.verb, order.by, details)
    return planned._replace(order=order)


def orders_of(session: Session, entry: Entry) -> list[OrderFate]:
    """The barrier's last orders, newest first, with what became of each."""
    store = BarrierStore(session, entry)
    if (store.record(ORDERS, Orders) or Orders()).last == 0:
        return []
    stored = store.stored()
    return fates_of(stored, store.receipts(stored.state.sequence if stored.state else 0))


def audit(session: Session, entry: Entry, verb: str, by: str, details: dict[str, str]) -> None:
    task_id = entry.sensor.task_id if entry.sensor else None
    for dag_id in entry.dag_ids:
        session.add(Log(event=f"xws_{verb}", owner=by, dag_id=dag_id, task_id=task_id, extra=json.dumps(details)))


def _lock(session: Session) -> None:
    """All orders take turns on the index's row. An UPDATE locks it in every database, SQLite included."""
    description = "airflow-provider-xws: which barriers have new orders."
    session.commit()
    session.expire_all()  # what was read before the lock may be out of date
    locking = update(Variable).where(Variable.key == ORDER_INDEX_VARIABLE).values(description=description)
    if session.execute(locking).rowcount:  # type: ignore[attr-defined]
        return
    try:
        session.add(Variable(key=ORDER_INDEX_VARIABLE, val=json.dumps(codec.encode(OrderIndex(last={})))))
        session.commit()
    except IntegrityError:  # somebody else has just made it
        session.rollback()
    session.execute(locking)

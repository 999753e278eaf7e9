"""How a reader takes up the orders of the person on call.

The cursor has the number of the last order that it took up, and a firing has those that it used. So the claim's one
write applies them, and a reader that starts again from the stored state takes up the same ones, once.

ORDER    a period's firing has been found, not claimed   forget that first: it is found again, if it still stands
         its period or group has been claimed since      void: it lost to that claim
         it is about periods or groups of another kind   void
         a drop                                          close its period or group for good
         a waiver or redo from before this arming        void
         a waiver of a job that is removed or changed    void
         a waiver or redo whose group's firing is ready  void: that is the firing which it was for
         any other waiver or redo                        it stands, until its period or group fires
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from airflow_provider_xws.core.calendar import ranges
from airflow_provider_xws.core.calendar.periods import labelled
from airflow_provider_xws.core.cursor import Cursor, Periods
from airflow_provider_xws.core.orders import Order
from airflow_provider_xws.core.periods import cursors
from airflow_provider_xws.core.protocol.arming import last_cursor, state_in_force
from airflow_provider_xws.core.records import Claim, Orders, Progress, Stored
from airflow_provider_xws.core.spec import Barrier
from airflow_provider_xws.core.text import one_line

MAX_DROPPED_GROUPS = 1000
_EDITED = "the barrier was edited after it was given"


def new_orders(progress: Progress, orders: Orders) -> list[Order]:
    return [order for order in orders.orders if order.number > progress.cursor.orders.last]


def needs_claims(progress: Progress, orders: Orders) -> bool:
    """Whether a new order was given before a claim or an arming, or after one that this progress knows nothing of."""
    basis = progress.arming and progress.arming.id, progress.sequence
    return any((order.arming_id, order.sequence) != basis for order in new_orders(progress, orders))


def taken_up(barrier: Barrier, progress: Progress, orders: Orders, claims: Sequence[Claim] = ()) -> Progress:
    """`claims` are those since the orders were given. They may be left out unless `needs_claims`."""
    for order in new_orders(progress, orders):
        if progress.firing and progress.firing.period:
            progress = replace(progress, firing=None, backlog=0)
        cursor, why = progress.cursor, _why_void(barrier, progress, order, claims)
        if why is None and order.verb == "drop":
            cursor = _dropped(cursor, order.subject)
            if progress.firing and progress.firing.group == order.subject:
                progress = replace(progress, firing=None, backlog=0)
        elif why is None:
            cursor = cursor._replace(orders=cursor.orders._replace(standing=(*cursor.orders.standing, order)))
        elif why:
            cursor = cursor.with_notices(f"The {order.title} had no effect: {why}.")
        progress = replace(progress, cursor=cursor._replace(orders=cursor.orders._replace(last=order.number)))
    return progress


def needs_receipts(stored: Stored) -> bool:
    """Whether an order that the state has not taken up may have lost to a claim that has not been read."""
    if (state := state_in_force(stored)) is None:
        return False
    known_from = stored.receipts[0].sequence if stored.receipts else state.sequence + (state.last_claim is None)
    new = (order for order in stored.orders.orders if order.number > state.cursor.orders.last)
    return any(order.sequence + 1 < known_from for order in new)


def after_edit(barrier: Barrier, cursor: Cursor, given: Orders, *, same_groups: bool) -> tuple[Cursor, list[str]]:
    """An order ends with what it was about. Returns a notice for each waiver and redo that does."""
    ended = [order for order in cursor.orders.standing if not _applies(barrier, cursor, order)]
    standing = tuple(order for order in cursor.orders.standing if order not in ended)
    dropped = given.still_dropped(cursor.orders.dropped, barrier.scope) if same_groups else ()
    notices = [f"The {order.title} had no effect: {_EDITED}." for order in ended]
    return cursor._replace(orders=cursor.orders._replace(standing=standing, dropped=dropped)), notices


def _applies(barrier: Barrier, cursor: Cursor, order: Order) -> bool:
    """Whether the barrier still has the period or group that it is about, and the job."""
    if order.verb == "waive" and order.target not in cursor.lanes:
        return False
    if (rules := barrier.periods) and order.scope.startswith(f"{rules.unit} "):  # a label means the same in any zone
        return all(labelled(rules.zone, label).label == label for label in (order.subject, order.slot) if label)
    return order.scope == barrier.scope


def last_claim(claims: Sequence[Claim], subject: str) -> Claim | None:
    return next((claim for claim in reversed(claims) if claim.firing.subject == subject), None)


def lost_to(order: Order, claims: Sequence[Claim]) -> Claim | None:
    """A worker reads the orders before it commits, so only a claim that was being written can have passed one by."""
    claim = last_claim(claims, order.subject)
    return claim if claim and claim.firing_id != order.after and order not in claim.firing.orders else None


def is_dropped(cursor: Cursor, subject: str) -> bool:
    if periods := cursor.periods:
        return ranges.has(periods.dropped, labelled(periods.zone, subject))
    return subject in cursor.orders.dropped


def settled_periods(barrier: Barrier, stored: Stored) -> Periods | None:
    """What the next arming will keep of the last one's periods, with the drops that nobody has taken up yet."""
    periods = last_cursor(stored).periods
    if not (barrier.periods and periods and periods.unit == barrier.periods.unit):
        return None
    drops = [o.subject for o in stored.orders.orders if o.verb == "drop" and _applies(barrier, Cursor({}, {}), o)]
    periods = cursors.in_zone(cursors.without_reruns(periods)._replace(skipped=()), barrier.periods.zone)
    return reduce(cursors.dropped, drops, periods)


def _why_void(barrier: Barrier, progress: Progress, order: Order, claims: Sequence[Claim]) -> str | None:
    """Empty for an order of long ago, which is read again because the state was lost."""
    assert progress.arming is not None
    is_recent = order.sequence == progress.sequence
    if claim := lost_to(order, claims):
        return f"DAG run {one_line(claim.run_id)} claimed its firing first"
    if order.verb != "drop" and order.arming_id != progress.arming.id:
        return "the barrier was armed again after it was given" if is_recent else ""
    if not _applies(barrier, progress.cursor, order):
        return _EDITED if is_recent else ""
    if order.verb != "drop" and progress.firing and progress.firing.group == order.subject:
        return "its firing was ready without it"
    return None


def _dropped(cursor: Cursor, subject: str) -> Cursor:
    orders = cursor.orders.without(subject)
    if cursor.periods:
        return cursor._replace(periods=cursors.dropped(cursor.periods, subject), orders=orders)
    groups = {name: group for name, group in cursor.groups.items() if name != subject}
    return cursor._replace(
        groups=groups, orders=orders._replace(dropped=(*orders.dropped, subject)[-MAX_DROPPED_GROUPS:])
    )

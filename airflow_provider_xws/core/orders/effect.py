"""How a reader applies the orders of the person on call.

The cursor has the number of the last order that was applied, and a firing has those that it used. So the claim's one
write makes them count, and a reader that starts again from the stored state applies the same ones, once.

ORDER    a period's firing has been found, not claimed   forget that first: it is found again, if it still stands
         its period or group has been claimed since      void: it lost to that claim
         it is about periods or groups of another kind   void
         a drop of what has fired                        dismiss its failure, and its reruns
         any other drop                                  close its period or group for good
         a waiver or redo from before this arming        void
         a waiver of a job that is removed or changed    void
         a waiver or redo whose group's firing is ready  void: that is the firing which it was for
         any other waiver or redo                        it stands, until its period or group fires
"""

from collections.abc import Sequence
from dataclasses import replace

from airflow_provider_xws.core.engine.interface import engine_of
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.cursor import Cursor
from airflow_provider_xws.core.model.order import Order, Void
from airflow_provider_xws.core.stored import hashes
from airflow_provider_xws.core.stored.current import progress_from, state_in_force
from airflow_provider_xws.core.stored.records import Claim, Orders, Progress, State, Stored
from airflow_provider_xws.core.view import results


def reconsidered(barrier: Barrier, state: State, found: Progress | None, stored: Stored) -> Progress:
    """Where a reader goes on. A firing stands only under the options and the orders that it was found with."""
    progress = progress_from(state, found)
    if progress.terms != hashes.terms(barrier):
        progress = progress.without_firing()
    return applied(barrier, progress, stored.orders, stored.claims)


def applied(barrier: Barrier, progress: Progress, orders: Orders, claims: Sequence[Claim] = ()) -> Progress:
    """`claims` are those since the orders were given. They may be left out unless `needs_claims`."""
    for order in new_orders(progress, orders):
        if engine_of(barrier).SETTLES_AT_CLAIM:
            progress = progress.without_firing()
        progress = _apply(barrier, progress, order, claims)
        cursor = progress.cursor
        progress = replace(progress, cursor=cursor._replace(orders=cursor.orders._replace(last=order.number)))
    return progress


def _apply(barrier: Barrier, progress: Progress, order: Order, claims: Sequence[Claim]) -> Progress:
    cursor = progress.cursor
    if why := _why_void(barrier, progress, order, claims):
        # An order of long ago is read again after a recovery. Nobody needs to hear of that one.
        is_old = why in ("armed", "edited") and order.sequence != progress.sequence
        return progress if is_old else replace(progress, cursor=voided(cursor, [order], why))
    if order.verb != "drop":
        standing = (*cursor.orders.standing, order)
        return replace(progress, cursor=cursor._replace(orders=cursor.orders._replace(standing=standing)))

    engine = engine_of(barrier)
    cursor = cursor._replace(followed=tuple(results.dismissed(each, [order]) for each in cursor.followed))
    if order.dismisses == "failure":
        return replace(progress, cursor=cursor)
    cursor = cursor._replace(orders=cursor.orders.without(order.subject))
    if order.dismisses:
        cursor = engine.dismiss_reruns(cursor, order.subject, order.at_ms)
    else:
        cursor = engine.drop(cursor, order.subject)
    return replace(progress.without_firing() if _is_ready(progress, order) else progress, cursor=cursor)


def _why_void(barrier: Barrier, progress: Progress, order: Order, claims: Sequence[Claim]) -> Void | None:
    """A drop outlasts an arming, and overrules a firing that is ready."""
    assert progress.arming is not None
    is_drop = order.verb == "drop"
    if order.dismisses == "failure":  # it is about that one firing, whatever has come since
        return None
    if lost_to(order, claims):
        return "claimed"
    if not is_drop and order.arming_id != progress.arming.id:
        return "armed"
    if not _applies(barrier, progress.cursor, order):
        return "edited"
    if not is_drop and _is_ready(progress, order):
        return "ready"
    return None


def _is_ready(progress: Progress, order: Order) -> bool:
    return progress.firing is not None and progress.firing.subject == order.subject


def _applies(barrier: Barrier, cursor: Cursor, order: Order) -> bool:
    """Whether the barrier still has the period or group that it is about, and the job."""
    has_job = order.verb != "waive" or order.target in cursor.lanes
    return has_job and engine_of(barrier).has_subject(barrier, order)


def voided(cursor: Cursor, orders: Sequence[Order], why: Void) -> Cursor:
    for order in orders:
        cursor = cursor._replace(orders=cursor.orders.with_void(order, why)).with_notices(order.notice(why))
    return cursor


def after_edit(barrier: Barrier, cursor: Cursor, given: Orders, *, same_groups: bool) -> tuple[Cursor, list[Order]]:
    """An order ends with what it was about. Returns the waivers and redos that do."""
    ended = [order for order in cursor.orders.standing if not _applies(barrier, cursor, order)]
    dropped = given.still_dropped(cursor.orders.dropped, barrier.scope) if same_groups else ()
    return voided(cursor._replace(orders=cursor.orders._replace(dropped=dropped)), ended, "edited"), ended


# What has to be read first


def new_orders(progress: Progress, orders: Orders) -> list[Order]:
    return [order for order in orders.orders if order.number > progress.cursor.orders.last]


def needs_claims(progress: Progress, orders: Orders) -> bool:
    """Whether a new order was given before a claim or an arming, or after one that this progress knows nothing of."""
    now = progress.arming and progress.arming.id, progress.sequence
    return any((order.arming_id, order.sequence) != now for order in new_orders(progress, orders))


def needs_receipts(stored: Stored) -> bool:
    """Whether an order that the state has not applied may have lost to a claim that has not been read."""
    if (state := state_in_force(stored)) is None:
        return False
    if stored.receipts:
        oldest_known = stored.receipts[0].sequence
    else:
        oldest_known = state.sequence if state.last_claim else state.sequence + 1
    new = (order for order in stored.orders.orders if order.number > state.cursor.orders.last)
    return any(order.sequence + 1 < oldest_known for order in new)


def last_claim(claims: Sequence[Claim], subject: str) -> Claim | None:
    return next((claim for claim in reversed(claims) if claim.firing.subject == subject), None)


def lost_to(order: Order, claims: Sequence[Claim]) -> Claim | None:
    """A worker reads the orders before it commits, so only a claim that was being written can have passed one by."""
    claim = None if order.dismisses == "failure" else last_claim(claims, order.subject)
    return claim if claim and claim.firing_id != order.after and order not in claim.firing.orders else None

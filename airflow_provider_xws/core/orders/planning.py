"""Whether an order can be given, and what will follow. It reads no workspace, since one may be down.

PLAN     the barrier keeps no state, or is not armed     refuse
         an unknown period, group, job or slot           refuse, with the nearest
         the same order stands, or has just been used    repeat it: nothing is stored
         its subject's state does not allow it           refuse: see `checks`
         it was given before its subject last fired      repeat it, unless it may fire again
         anything else                                   the next order
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from airflow_provider_xws.core.explain.periods import why_not_expected
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.cursor import Cursor
from airflow_provider_xws.core.model.errors import ArgumentError, StateError
from airflow_provider_xws.core.model.firing import Firing
from airflow_provider_xws.core.model.order import Order
from airflow_provider_xws.core.model.report import JobReport, Report
from airflow_provider_xws.core.model.result import Followed
from airflow_provider_xws.core.orders import checks, effect, forecast
from airflow_provider_xws.core.orders.request import OrderRequest
from airflow_provider_xws.core.stored import current
from airflow_provider_xws.core.stored.records import Claim, Orders, State, Stored
from airflow_provider_xws.core.times import HOUR
from airflow_provider_xws.core.view.subjects import View

MOST_ORDERS = 200
# A waiver "for the next firing" that comes again this soon, word for word, was meant for the firing that used it.
REPEAT_MS = HOUR
# The same for one that may not fire again: the length of a night on call.
LONG_REPEAT_MS = 12 * HOUR

LastClaim = Callable[[str], Claim | None]  # of a period or a group, from the receipts


class OrderPlan(NamedTuple):
    order: Order
    is_repeat: bool  # `order` was given before
    follows: list[str]


def plan_order(
    barrier: Barrier,
    stored: Stored,
    report: Report | None,
    request: OrderRequest,
    now_ms: int,
    last_claim: LastClaim,
    named: Sequence[JobReport] = (),
    followed: Sequence[Followed] = (),
) -> OrderPlan:
    """`named` has the jobs' names and ids from earlier reports, in case this one lacks them.

    `followed` has the claimed firings as they stand now.
    """
    state = _armed_state(barrier, stored)
    barrier = current.located(barrier, state.arming)
    found = effect.reconsidered(barrier, state, stored.progress, stored)
    view, cursor = View(barrier, found, report, now_ms), found.cursor
    if request.group and request.group not in cursor.groups:
        request = request._replace(group=request.group.strip())
    jobs = [*(report.jobs if report else ()), *named]
    # Once a DAG run is gone, the database may have outcomes that the barrier cannot find.
    deleted = {each.firing_id: each for each in cursor.followed if each.failure and each.failure.cause == "deleted"}
    followed = [deleted.get(each.firing_id, each) for each in followed]
    failure = None if request.firing is None else request.failure_in(followed)
    order = _order(barrier, state, view, request, now_ms, jobs, failure, followed)
    claim = last_claim(order.subject) or effect.last_claim(state.kept_claims, order.subject)
    number = max(cursor.orders.last, stored.orders.last) + 1
    order = order._replace(number=number, after=claim.firing_id if claim else "")
    if failure:
        order = order._replace(after=failure.firing_id, dismisses="failure", had_failed=True)
    elif order.verb == "drop":
        order = order._replace(had_failed=any(e.is_failure and e.firing_id == order.after for e in followed))
        order = order._replace(dismisses=checks.what_a_drop_dismisses(barrier, view, order))
    last = claim.firing if claim else None

    has_more_to_dismiss = order.dismisses and not (failure and failure.dismissed_ms)
    if not has_more_to_dismiss and (earlier := _repeated(order, view, cursor, stored.orders, last)):
        return OrderPlan(earlier, True, list(_given_before(earlier, last)))
    checks.refuse(barrier, view, order, has_receipt=last is not None)
    if not request.may_fire_again and (earlier := _spent(order, stored.orders)):
        told = f"The {earlier.title} was given before, {earlier.signature}"
        return OrderPlan(earlier, True, [told, "It has fired since. To give the order once more, give another reason."])
    if len(effect.new_orders(current.progress_from(state, stored.progress), stored.orders)) >= MOST_ORDERS:
        raise StateError(
            f"{MOST_ORDERS} orders wait for the barrier's next claim at most. Give fewer, or let its DAG run first."
        )
    return OrderPlan(order, False, list(forecast.what_follows(barrier, view, cursor, order, jobs)))


def with_order(orders: Orders, order: Order) -> Orders:
    return Orders(orders=(*orders.orders, order)[-MOST_ORDERS:])


def what_follows_from(plans: Sequence[OrderPlan]) -> list[str]:
    """Each forecast of a waiver ends with what still holds its subject, which only the subject's last one knows."""
    last = {plan.order.subject: plan for plan in plans if not plan.is_repeat}
    lines = (
        (plan.order.subject, line)
        for plan in plans
        for line in (plan.follows if plan.is_repeat or plan is last[plan.order.subject] else plan.follows[:-1])
    )
    return [line for _, line in dict.fromkeys(lines)]


def _armed_state(barrier: Barrier, stored: Stored) -> State:
    if barrier.window:
        raise ArgumentError("With `since` or `for_date` it keeps no state, so it takes no orders. Clear its task.")
    state = current.state_in_force(stored)
    if state is None or not current.fits(barrier, state):
        raise StateError("The barrier is not armed for its jobs yet, so it takes no orders. Its status says why.")
    return state


def _order(
    barrier: Barrier,
    state: State,
    view: View,
    request: OrderRequest,
    now_ms: int,
    jobs: Sequence[JobReport],
    failure: Followed | None,
    followed: Sequence[Followed],
) -> Order:
    period = request.period_in(barrier) if barrier.periods and not failure else None
    subject = failure.subject if failure else period.label if period else request.group_in(barrier)
    is_dismissal = request.verb == "drop" and any(each.is_failure and each.subject == subject for each in followed)
    if period and not is_dismissal and (why := why_not_expected(barrier, period)):
        raise ArgumentError(f"Nothing is expected for {subject}: {why}.{checks.nearest_period(barrier, view, period)}")
    order = Order(
        number=0,
        verb=request.verb,
        subject=subject,
        at_ms=now_ms,
        by=request.checked_by(),
        reason=request.checked_reason(),
        scope=barrier.scope,
        arming_id=state.arming.id,
        sequence=state.sequence,
        after="",
    )
    if request.verb != "waive":
        return order
    position = request.position_in(barrier, jobs)
    target, slot = barrier.targets[position], request.slot_in(barrier, period, position) if period else ""
    return order._replace(target=target.key, job=target.label, slot=slot)


def _repeated(order: Order, view: View, cursor: Cursor, given: Orders, last: Firing | None) -> Order | None:
    def is_same(other: Order) -> bool:
        return other.verb == order.verb and (order.verb != "waive" or other.waives(order.target, order.slot))

    ready = view.ready(order.subject)
    earlier = [*cursor.orders.about(order.subject), *(ready.orders if ready else ())]
    if order.verb == "drop" and view.is_dropped(order.subject):
        earlier += [each for each in given.orders if each.subject == order.subject]
    if order.verb == "drop" and (order.dismisses or view.has_fired(order.subject)):
        earlier += [
            each
            for each in given.orders
            if each.dismisses and each.subject == order.subject and each.after == order.after
        ]
    if order.verb == "waive" and last and not earlier:
        recent = [each for each in last.orders if order.at_ms - each.at_ms < REPEAT_MS]
        earlier += [each for each in recent if each.reason == order.reason]
    return next(filter(is_same, earlier), None)


def _spent(order: Order, given: Orders) -> Order | None:
    """Whoever runs a command again, because some barriers refused it, must not release the others a second time."""

    def is_same(other: Order) -> bool:
        words = ("verb", "subject", "job", "slot", "reason")
        is_recent = bool(order.subject) or order.at_ms - other.at_ms < LONG_REPEAT_MS
        return is_recent and all(getattr(other, name) == getattr(order, name) for name in words)

    before_last_firing = (each for each in reversed(given.orders) if each.after != order.after)
    return None if order.verb == "drop" else next(filter(is_same, before_last_firing), None)


def _given_before(earlier: Order, last: Firing | None) -> Iterator[str]:
    yield f"The {earlier.title} was given before, {earlier.signature}"
    if last and earlier in last.orders:
        yield "A firing has used it." + ("" if last.period else " To waive the job once more, give another reason.")

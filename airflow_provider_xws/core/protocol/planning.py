"""Whether an order can be given, and what will follow. It reads no workspace, since one may be down.

PLAN     the barrier keeps no state, or is not armed     refuse
         an unknown period, group, job or slot           refuse, with the nearest
         the same order stands, or has just been used    repeat it: nothing is stored
         a waiver or a drop for what has fired           refuse
         a redo of what has not fired, or has no receipt refuse
         anything else                                   the next order
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple, get_args

from airflow_provider_xws.core.calendar import ranges
from airflow_provider_xws.core.calendar.periods import Period, labelled, overlapping
from airflow_provider_xws.core.cursor import Cursor, Firing
from airflow_provider_xws.core.errors import ArgumentError, StateError
from airflow_provider_xws.core.order_request import OrderRequest
from airflow_provider_xws.core.orders import Order
from airflow_provider_xws.core.periods.grid import Cell, cells_of
from airflow_provider_xws.core.periods.needs import next_expected
from airflow_provider_xws.core.periods.report import why_not_expected
from airflow_provider_xws.core.periods.slots import LIFE_MS
from airflow_provider_xws.core.protocol import arming, claiming, ordering
from airflow_provider_xws.core.records import Claim, Orders, State, Stored
from airflow_provider_xws.core.report import JobReport, Report
from airflow_provider_xws.core.runs import TroubleKind
from airflow_provider_xws.core.spec import Barrier
from airflow_provider_xws.core.text import listed, one_line
from airflow_provider_xws.core.times import HOUR, span_text
from airflow_provider_xws.core.values import nearest

MOST_ORDERS = 200
# A waiver "for the next firing" that comes again this soon, word for word, was meant for the firing that used it.
REPEAT_MS = HOUR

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
) -> OrderPlan:
    """`named` has the jobs' names and ids from earlier reports, in case this one lacks them."""
    state, report = _armed_state(barrier, stored), report or Report(now_ms, "", ())
    barrier = arming.located(barrier, state.arming)
    found = claiming.reconsidered(barrier, state, stored.progress, stored)
    if request.group and request.group not in found.cursor.groups:
        request = request._replace(group=request.group.strip())
    jobs = [*report.jobs, *named]
    order = _order(barrier, state, report, request, now_ms, jobs)
    claim = last_claim(order.subject) or ordering.last_claim(state.kept_claims, order.subject)
    number = max(found.cursor.orders.last, stored.orders.last) + 1
    order = order._replace(number=number, after=claim.firing_id if claim else "")
    ready = found.firing if found.firing and found.firing.subject == order.subject else None
    cursor, last = found.cursor, claim.firing if claim else None

    if earlier := _repeated(order, cursor, stored.orders, ready, last):
        return OrderPlan(earlier, True, list(_given_before(earlier, last)))
    if ready and order.verb != "drop":
        raise ArgumentError(f"{_name(order)} is ready to fire, and waits only for a DAG run to claim it.")
    if barrier.periods:
        _refuse_period(barrier, cursor, report, order, last)
    elif barrier.group_by:
        _refuse_group(cursor, report, order, ready, last)
    if len(ordering.new_orders(claiming.progress_from(state, stored.progress), stored.orders)) >= MOST_ORDERS:
        raise StateError(
            f"{MOST_ORDERS} orders wait for the barrier's next claim, which is the limit. Let its DAG run."
        )
    return OrderPlan(order, False, list(_follows(barrier, cursor, report, order, jobs)))


def with_order(orders: Orders, order: Order) -> Orders:
    return Orders(orders=(*orders.orders, order)[-MOST_ORDERS:])


def _armed_state(barrier: Barrier, stored: Stored) -> State:
    if barrier.window:
        raise ArgumentError("With `since` or `for_date` it keeps no state, so it takes no orders. Clear its task.")
    state = arming.state_in_force(stored)
    if state is None or not arming.fits(barrier, state):
        raise StateError("The barrier is not armed for its jobs yet, so it takes no orders. `xws status` says why.")
    return state


def _order(
    barrier: Barrier, state: State, report: Report, request: OrderRequest, now_ms: int, jobs: Sequence[JobReport]
) -> Order:
    period = request.period_in(barrier) if barrier.periods else None
    subject = period.label if period else request.group_in(barrier)
    if period and (why := why_not_expected(barrier, period)):
        raise ArgumentError(f"Nothing is expected for {subject}: {why}.{_nearest_period(barrier, report, period)}")
    order = Order(
        number=0,
        verb=request.verb,
        subject=subject,
        at_ms=now_ms,
        by=one_line(request.by, 80),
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


def _repeated(order: Order, cursor: Cursor, given: Orders, ready: Firing | None, last: Firing | None) -> Order | None:
    def is_same(other: Order) -> bool:
        return other.verb == order.verb and (order.verb != "waive" or other.waives(order.target, order.slot))

    earlier = [*cursor.orders.about(order.subject), *(ready.orders if ready else ())]
    if order.verb == "drop" and ordering.is_dropped(cursor, order.subject):
        earlier += [each for each in given.orders if each.subject == order.subject]
    if order.verb == "waive" and last and not earlier:
        recent = [each for each in last.orders if order.at_ms - each.at_ms < REPEAT_MS]
        earlier += [each for each in recent if each.reason == order.reason]
    return next(filter(is_same, earlier), None)


def _given_before(earlier: Order, last: Firing | None) -> Iterator[str]:
    yield f"The {earlier.title} was given before, {earlier.signature}"
    if last and earlier in last.orders:
        yield "A firing has used it." + ("" if last.period else " To waive the job once more, give another reason.")


def _refuse_period(barrier: Barrier, cursor: Cursor, report: Report, order: Order, last: Firing | None) -> None:
    periods, label = cursor.periods, order.subject
    assert periods is not None
    period = labelled(periods.zone, label)
    has_fired = ranges.has(periods.fired, period)
    is_skipped = any(each.label == label and each.state == "skipped at arming" for each in report.periods)
    is_open = label in report.grid or label in periods.outdated or bool(cursor.orders.about(label))
    is_awaited = ranges.has(periods.awaited, period) and period.start_ms - order.at_ms <= LIFE_MS
    for_date = "To run it, use a sensor with for_date."
    if ranges.has(periods.dropped, period):
        raise ArgumentError(f"{label} was dropped, and stays so. {for_date}")
    if ranges.has(periods.days_off, period):
        raise ArgumentError(f"{label} passed as a day off, and stays one. {for_date}")
    if order.verb == "redo":
        if not (has_fired or is_skipped):
            hint = "" if is_open or is_awaited else _nearest_period(barrier, report, period)
            raise ArgumentError(f"{label} has not fired, so there is nothing to redo.{hint}")
        is_kept = last or is_skipped or any(firing.period == label for firing in periods.skipped)
        if not is_kept or ranges.has(periods.lapsed, period):
            raise ArgumentError(
                f"The newest runs of {label} are no longer on record, so it cannot be redone. {for_date}"
            )
    elif has_fired or is_skipped:
        outdated = periods.outdated.get(label) or (label in report.grid and "outdated" in cells_of(report.grid[label]))
        will_fire = cursor.orders.about(label) or (outdated and barrier.period_rules.refires)
        if not (will_fire or (outdated and order.verb == "drop")):
            raise ArgumentError(f"{label} has fired, so there is nothing to {order.verb}. `xws redo` fires it again.")
    elif not (is_open or is_awaited):
        raise ArgumentError(
            f"{label} is not open, nor within the next {span_text(LIFE_MS)}.{_nearest_period(barrier, report, period)}"
        )


def _nearest_period(barrier: Barrier, report: Report, period: Period) -> str:
    zone, unit = barrier.period_rules.zone, barrier.period_rules.unit
    upcoming = next_expected(barrier, overlapping(zone, unit, report.at_ms, report.at_ms + LIFE_MS))
    known = [labelled(zone, label) for label in report.grid] or ([upcoming] if upcoming else [])
    near = min(known, key=lambda each: abs(each.start_ms - period.start_ms), default=None)
    return f" The nearest open period is {near.label}." if near else ""


def _refuse_group(cursor: Cursor, report: Report, order: Order, ready: Firing | None, last: Firing | None) -> None:
    """A deferred sensor stores no groups, and its report lists only the oldest, so any name may then be open."""
    known, name = {*cursor.groups, *(group.name for group in report.groups)}, _name(order)
    is_open = ready or cursor.orders.about(order.subject) or known & {order.subject, one_line(order.subject, 60)}
    if order.subject in cursor.orders.dropped:
        raise ArgumentError(f"{name} was dropped, and stays so.")
    if order.verb == "redo" and last is None:
        raise ArgumentError(f"{name} has no receipt, so there is nothing to redo. `xws history` lists those that have.")
    if order.verb != "redo" and not is_open and report.open_groups <= len(report.groups):
        hint = f"The nearest is {one_line(nearest(order.subject, known))!r}." if known else "No group is open."
        raise ArgumentError(f"{name} has fired, and no run has come since." if last else f"{name} is not open. {hint}")


def _follows(
    barrier: Barrier, cursor: Cursor, report: Report, order: Order, jobs: Sequence[JobReport]
) -> Iterator[str]:
    name, periods = _name(order), cursor.periods
    names = {target.key: target.label for target in barrier.targets}
    names |= {
        t.key: f"{t.label} ({job.name})" for t in barrier.targets for job in jobs if job.label == t.label and job.name
    }
    if order.verb == "drop":
        has_fired = periods and ranges.has(periods.fired, labelled(periods.zone, order.subject))
        closes = "does not fire again" if has_fired else "closes without firing"
        yield f"{name} {closes}. No later run opens it, and this cannot be undone."
        return
    if order.verb == "redo":
        yield f"{name} fires again, with the newest completion of each job."
    elif _cells(barrier, report, order).get(order.target) == "done":
        yield f"{name} has a run of {names[order.target]} already. It keeps that, and waits for no later one."
    else:
        slot = order.slot and f" for {order.slot}"
        yield f"{name} goes without {names[order.target]}{slot}, unless that completes first."
    if order.verb == "waive" and not barrier.joins:
        yield "Its runs still fire, even those that have ended and could not be read."
    elif not order.subject:
        yield "The waiver also stands for its run that is active now, or has just failed. A later run counts as usual."
    waivers = [each for each in (*cursor.orders.about(order.subject), order) if each.verb == "waive"]
    holders = _holders(barrier, report, order, {each.target for each in waivers if not each.slot}, names)
    if holders is None:
        yield "It fires once its other jobs have completed."
    elif holders:
        yield f"It still waits for {listed(holders)}."
    else:
        yield "Nothing else holds it."


def _cells(barrier: Barrier, report: Report, order: Order) -> dict[str, Cell]:
    """How each job stands in the order's period or group, by its key. Empty if the report does not say."""
    column, oldest = report.grid.get(order.subject), report.groups[0].name if report.groups else ""
    keys = [target.key for target in barrier.targets]
    if [job.label for job in report.jobs] != [target.label for target in barrier.targets]:
        return {}
    if column:
        return dict(zip(keys, cells_of(column), strict=True))
    if order.verb == "redo":
        return dict.fromkeys(keys, "done")
    if barrier.periods or order.subject != oldest:
        return {}
    cells: dict[str, Cell] = {"satisfied": "done", "waived": "waived"}
    return {key: cells.get(job.cause, "missing") for key, job in zip(keys, report.jobs, strict=True)}


def _holders(
    barrier: Barrier, report: Report, order: Order, waived: set[str], names: Mapping[str, str]
) -> Sequence[str] | None:
    """The jobs that it still waits for. None if the report does not say."""
    if not (cells := _cells(barrier, report, order)):
        return None
    rules, holders = barrier.periods, []
    due_ms = rules and rules.due_ms(labelled(rules.zone, order.subject))
    for target, job in zip(barrier.targets, report.jobs, strict=True):
        cell, is_past_due = cells[target.key], target.optional and order.at_ms > (due_ms or 0)
        if target.key in waived or is_past_due or cell in ("not expected", "waived"):
            continue
        if target.key == order.target:
            holders.append("any other slot of that job which has no run")
        elif job.cause in get_args(TroubleKind):
            holders.append(f"{names[target.key]}, which cannot be read")
        elif order.verb != "redo" and cell in ("failed", "missing", "running"):
            holders.append(names[target.key])
    return holders


def _name(order: Order) -> str:
    return one_line(order.subject, 80) or "The next firing"

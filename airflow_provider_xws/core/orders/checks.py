"""Which orders the state of a period or a group allows.

CHECK    it is dropped, or has passed as a day off       none
         its firing is ready                             only a drop
         it has fired                                    a redo, if its newest runs are on record
         it has fired, and is to fire again              a waiver or a drop too
         it has fired, and is only reported as outdated  a drop too
         it has fired, and failed                        a drop too
         it is open, or a period of the next 60 days     a waiver or a drop
"""

from typing import Literal

from airflow_provider_xws.core.calendar.periods import Period, labelled, overlapping
from airflow_provider_xws.core.engine.periods.needs import next_expected
from airflow_provider_xws.core.engine.periods.slots import LIFE_MS
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.order import Order
from airflow_provider_xws.core.orders.refusals import OrderRefusedError
from airflow_provider_xws.core.text import nearest, one_line
from airflow_provider_xws.core.times import span_text
from airflow_provider_xws.core.view.subjects import PeriodView, View

_USE_FOR_DATE = "To run it, use a sensor with for_date."


class NotApplicableError(OrderRefusedError):
    """The order is well formed, but not for a period or a group in that state. A range leaves such a period out."""


def refuse(barrier: Barrier, view: View, order: Order, *, has_receipt: bool) -> None:
    if order.dismisses:
        return
    if view.ready(order.subject):
        if order.verb != "drop":
            raise NotApplicableError(
                f"{order.subject_name} is ready to fire, and waits only for a DAG run to claim it."
            )
    elif barrier.periods:
        _refuse_period(barrier, view, order, has_receipt)
    elif barrier.group_by:
        _refuse_group(view, order, has_receipt)


def _refuse_period(barrier: Barrier, view: View, order: Order, has_receipt: bool) -> None:
    label = order.subject
    seen = view.period(labelled(barrier.period_rules.zone, label), may_guess=False)
    if seen.state == "dropped":
        raise NotApplicableError(f"{label} was dropped, and stays so. {_USE_FOR_DATE}")
    if seen.state == "not expected":  # today's calendar expects it, or there would be no order
        raise NotApplicableError(f"{label} passed as a day off, and stays one. {_USE_FOR_DATE}")
    if seen.has_fired:
        _refuse_fired(barrier, seen, order, has_receipt)
        return

    is_near = seen.period in view.reported_periods or seen.period.start_ms - order.at_ms <= LIFE_MS
    is_in_reach = seen.is_open and is_near
    hint = "" if is_in_reach else nearest_period(barrier, view, seen.period)
    if order.verb == "redo":
        raise NotApplicableError(f"{label} has not fired, so there is nothing to redo.{hint}")
    if not is_in_reach:
        raise NotApplicableError(f"{label} is not open, nor within the next {span_text(LIFE_MS)}.{hint}")


def _refuse_fired(barrier: Barrier, seen: PeriodView, order: Order, has_receipt: bool) -> None:
    label = order.subject
    if order.verb == "redo":
        if seen.has_forgotten_reruns or not (has_receipt or seen.was_skipped):
            raise NotApplicableError(
                f"The newest runs of {label} are no longer on record, so it cannot be redone. {_USE_FOR_DATE}"
            )
        return
    will_fire = seen.state == "redo ordered" or (seen.has_reruns and barrier.period_rules.refires)
    if order.verb == "drop":
        raise NotApplicableError(
            f"{label} has fired, and has neither failed nor had a rerun, so there is nothing to drop."
        )
    if not will_fire:
        why = f"{label} has fired, so there is nothing to waive."
        raise NotApplicableError(f"{why} `xws redo` fires it again.", on_page=f"{why} Redo it to fire it again.")


def what_a_drop_dismisses(barrier: Barrier, view: View, order: Order) -> Literal["", "failure", "reruns"]:
    """Nothing, if it closes its period or group, or is to be refused."""
    if not barrier.periods:
        return "failure" if order.had_failed and view.group(order.subject) == "not open" else ""
    period = labelled(barrier.period_rules.zone, order.subject)
    seen, ready = view.period(period, may_guess=False), view.ready(order.subject)
    is_to_fire_again = seen.state == "redo ordered" or (ready is not None and ready.again)
    if seen.state != "dropped" and (is_to_fire_again or seen.has_reruns or view.shows_forgotten_reruns(period)):
        return "reruns"
    return "failure" if order.had_failed else ""


def nearest_period(barrier: Barrier, view: View, period: Period) -> str:
    """A sentence to add to an error. Empty if there is no such period."""
    rules, from_ms = barrier.period_rules, view.report.at_ms
    upcoming = next_expected(barrier, overlapping(rules.zone, rules.unit, from_ms, from_ms + LIFE_MS))
    known = view.reported_periods or ([upcoming] if upcoming else [])
    near = min(known, key=lambda each: abs(each.start_ms - period.start_ms), default=None)
    return f" The nearest open period is {near.label}." if near else ""


def _refuse_group(view: View, order: Order, has_receipt: bool) -> None:
    name, state = order.subject_name, view.group(order.subject)
    if state == "dropped":
        raise NotApplicableError(f"{name} was dropped, and stays so.")
    if order.verb == "redo" and not has_receipt:
        why = f"{name} has no receipt, so there is nothing to redo."
        raise NotApplicableError(
            f"{why} `xws history` lists those that have.", on_page=f"{why} The barrier's page lists its receipts."
        )
    if order.verb != "redo" and state == "not open":
        if has_receipt:
            raise NotApplicableError(f"{name} has fired, and no run has come since.")
        names = view.group_names
        hint = f"The nearest is {one_line(nearest(order.subject, names))!r}." if names else "No group is open."
        raise NotApplicableError(f"{name} is not open. {hint}")

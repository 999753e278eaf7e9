"""What will follow from an order, in sentences for the one who is about to give it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import get_args

from airflow_provider_xws.core.calendar.periods import labelled
from airflow_provider_xws.core.explain.grid import Cell
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.cursor import Cursor
from airflow_provider_xws.core.model.order import Order
from airflow_provider_xws.core.model.report import JobReport
from airflow_provider_xws.core.model.runs import TroubleKind
from airflow_provider_xws.core.text import listed
from airflow_provider_xws.core.view.subjects import View


def what_follows(
    barrier: Barrier, view: View, cursor: Cursor, order: Order, jobs: Sequence[JobReport]
) -> Iterator[str]:
    subject = order.subject_name
    if order.dismisses:
        dismissed = {"its failure": order.had_failed, "the reruns so far": order.dismisses == "reruns"}
        what = ", nor for ".join(what for what, is_dismissed in dismissed.items() if is_dismissed)
        yield f"{subject} keeps its result, and no longer needs attention for {what}."
        if barrier.in_order and order.had_failed:
            yield "Later periods no longer wait for it."
        yield "It can still be redone." if order.subject else "Its launch can still be cleared."
        return
    if order.verb == "drop":
        yield f"{subject} closes without firing. No later run opens it, and this cannot be undone."
        return

    names, cells = _names(barrier, jobs), _cells(barrier, view, order)
    if order.verb == "redo":
        yield f"{subject} fires again, with the newest completion of each job."
        if barrier.in_order:
            yield "Later periods that have fired become outdated."
    elif cells.get(order.target) == "done":
        yield f"{subject} has a run of {names[order.target]} already. It keeps that, and waits for no later one."
    else:
        slot = order.slot and f" for {order.slot}"
        yield f"{subject} goes without {names[order.target]}{slot}, unless that completes first."
    if order.verb == "waive" and not barrier.joins:
        yield "Its runs still fire, even those that have ended and could not be read."
    elif not order.subject:
        yield "The waiver also stands for its run that is active now, or has just failed. A later run counts as usual."

    orders = *cursor.orders.about(order.subject), order
    if not cells:
        yield "It fires once its other jobs have completed."
    elif holders := list(_holders(barrier, view, orders, cells, names)):
        yield f"It still waits for {listed(holders)}."
    elif held_by := next((each.held_by for each in view.report.periods if each.label == order.subject), ""):
        yield f"It still waits for {held_by} to succeed."
    else:
        yield _last_hold(barrier, view, order)


def _last_hold(barrier: Barrier, view: View, order: Order) -> str:
    rules = barrier.periods
    if rules and (not_before_ms := rules.not_before_ms(labelled(rules.zone, order.subject))) > view.report.at_ms:
        return f"It still waits until {barrier.time_text(not_before_ms)}, which is its not_before."
    return "Nothing else holds it."


def _names(barrier: Barrier, jobs: Sequence[JobReport]) -> dict[str, str]:
    """By key, each job's label, with its name where a report has that."""
    named = {job.label: f"{job.label} ({job.name})" for job in jobs if job.name}
    return {target.key: named.get(target.label, target.label) for target in barrier.targets}


def _cells(barrier: Barrier, view: View, order: Order) -> dict[str, Cell]:
    """How each job stands, by its key. Empty if the report does not say."""
    keys, cells = [target.key for target in barrier.targets], view.reported_cells(order.subject)
    if order.verb == "redo" and view.report.jobs and not (barrier.periods and cells):
        return dict.fromkeys(keys, "done")
    return dict(zip(keys, cells, strict=True)) if cells else {}


def _holders(
    barrier: Barrier, view: View, orders: Sequence[Order], cells: Mapping[str, Cell], names: Mapping[str, str]
) -> Iterator[str]:
    """The jobs that it still waits for. The last of `orders` is the new one."""
    order, excused = orders[-1], barrier.beside({each.target for each in orders})
    waived = {each.target for each in orders if each.verb == "waive" and not each.slot}
    is_past_due = order.at_ms > (barrier.due_ms(order.subject) or 0)
    for target, job in zip(barrier.targets, view.report.jobs, strict=True):
        cell = cells[target.key]
        if target.key in waived or (target.optional and is_past_due) or cell in ("not expected", "waived"):
            continue
        is_unreadable = job.cause in get_args(TroubleKind)
        is_lacking = order.verb != "redo" and cell in ("failed", "missing", "running")
        if target.key == order.target:
            yield "any other slot of that job which has no run"
        elif is_unreadable and target.key in excused and not barrier.periods and order.verb != "redo":
            yield f"{names[target.key]}, unless that was seen to complete"  # the report has only its trouble
        elif is_unreadable and (target.key not in excused or is_lacking):
            yield f"{names[target.key]}, which cannot be read"
        elif is_lacking:
            yield names[target.key]

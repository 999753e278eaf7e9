"""The routes behind the buttons: to show what an order will do, to give it, and to say whether it was stored."""

from typing import Annotated

from airflow.api_fastapi.core_api.security import GetUserDep
from fastapi import APIRouter, Depends, Form
from fastapi.responses import RedirectResponse, Response

from airflow_provider_xws.airflow_io.database import orders
from airflow_provider_xws.airflow_io.database.entries import latest_of
from airflow_provider_xws.airflow_io.database.history import barrier_of
from airflow_provider_xws.airflow_io.database.jobs import known_jobs
from airflow_provider_xws.airflow_io.database.tables import database
from airflow_provider_xws.core.calendar.periods import labelled
from airflow_provider_xws.core.engine.periods.needs import needs_of
from airflow_provider_xws.core.model.errors import XwsError
from airflow_provider_xws.core.model.order import MAX_REASON_CHARACTERS, Order, Verb
from airflow_provider_xws.core.orders.refusals import in_page_words
from airflow_provider_xws.core.orders.request import OrderRequest
from airflow_provider_xws.core.text import digest
from airflow_provider_xws.ui.access import Choice, Chosen, require_same_origin, require_trigger_permission
from airflow_provider_xws.ui.rendering import render, url

router = APIRouter(dependencies=[Depends(require_trigger_permission)])


def _asked(
    user: GetUserDep, verb: Verb, period: str = "", group: str = "", job: str = "", slot: str = "", firing: str = ""
) -> OrderRequest:
    """The reason is asked for after the plan has been shown."""
    about = period or None, group or None, job or None, slot or None, firing or None
    return OrderRequest(verb, user.get_name(), "not given yet", *about)


Asked = Annotated[OrderRequest, Depends(_asked)]


@router.get("/order")
def ask(chosen: Chosen, asked: Asked) -> Response:
    return _form(chosen, asked)


@router.post("/order", dependencies=[Depends(require_same_origin)])
def give(
    chosen: Chosen, asked: Asked, reason: Annotated[str, Form()] = "", after: Annotated[str, Form()] = ""
) -> Response:
    request = asked._replace(reason=reason)
    try:
        with database() as session:
            [(order, is_repeat, follows)] = orders.give(session, chosen.entries, request, after).plans
    except XwsError as error:
        return _form(chosen, asked, reason, in_page_words(error))
    # The same form may come twice. Any other repeat is news to its sender.
    if is_repeat and (order.by, order.reason, order.after) != (request.checked_by(), request.checked_reason(), after):
        return _form(chosen, asked, reason, " ".join(follows))
    return RedirectResponse(url("barrier", name=chosen.entry.name, period=asked.period and order.subject), 303)


@router.post("/outcome")
def outcome(chosen: Chosen, asked: Asked, number: int, about: str, reason: Annotated[str, Form()] = "") -> Response:
    """Changes nothing. It is for a form that got no answer, whose order would have that number or a later one."""
    try:
        sent = about, asked._replace(reason=reason).checked_reason()
    except XwsError as error:
        return _form(chosen, asked, reason, in_page_words(error))
    with database() as session:
        given = [each.order for each in orders.orders_of(session, latest_of(chosen.entries))]
    if order := next((each for each in given if each.number >= number and (_about(each), each.reason) == sent), None):
        return render("stored.html", entry=chosen.entry, order=order, period=asked.period and order.subject)
    return _form(chosen, asked, reason, is_lost=True)


def _about(order: Order) -> str:
    return digest(order.verb, order.subject, order.target, order.slot, order.by)


def _form(
    chosen: Choice, asked: OrderRequest, reason: str = "", refusal: str = "", *, is_lost: bool = False
) -> Response:
    entry, plan, was_sent = latest_of(chosen.entries), None, is_lost or bool(refusal)
    with database() as session:
        barrier = barrier_of(session, entry)
        jobs = known_jobs(session, entry, barrier)
        try:
            if asked.job or asked.verb != "waive":
                [plan] = orders.plan(session, chosen.entries, asked).plans
                seen = [] if plan.is_repeat else [orders.when_seen(session, chosen.entries)]
                plan = plan._replace(follows=[*plan.follows, *seen])
        except XwsError as error:
            refusal = refusal or in_page_words(error)
    job = next((each for each in jobs if plan and each.target.label == plan.order.job), None)
    period = (
        labelled(barrier.period_rules.zone, plan.order.subject)
        if plan and barrier.periods and not asked.firing
        else None
    )
    slots = [slot.label for at, slot in needs_of(barrier, period) if at == job.position] if job and period else []
    shown = {"entry": entry, "asked": asked, "plan": plan, "jobs": jobs, "job": job, "slots": slots, "reason": reason}
    sent = {"was_sent": was_sent, "refusal": refusal, "about": plan and _about(plan.order)}
    return render("order.html", 400 if refusal else 200, limit=MAX_REASON_CHARACTERS, **sent, **shown)

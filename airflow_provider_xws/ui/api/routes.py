"""Status, history and orders. A barrier exists only for those who may read all of its DAGs."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from airflow.api_fastapi.core_api.security import GetUserDep
from fastapi import APIRouter, Query
from fastapi.responses import Response
from sqlalchemy.orm import Session

from airflow_provider_xws.airflow_io.database.answers import Answer, Command, answer_of, answers_of, needs_attention
from airflow_provider_xws.airflow_io.database.entries import Entry
from airflow_provider_xws.airflow_io.database.giving import give
from airflow_provider_xws.airflow_io.database.history_pages import HistoryQuery, page_of, pages_of
from airflow_provider_xws.airflow_io.database.listing import list_barriers
from airflow_provider_xws.airflow_io.database.names import find, find_for_history
from airflow_provider_xws.airflow_io.database.orders import pending_orders
from airflow_provider_xws.airflow_io.database.patterns import matching, of_one_kind
from airflow_provider_xws.airflow_io.database.shapes import (
    AnswerJson,
    NoHistoryJson,
    OrdersJson,
    ReceiptsJson,
    StatusJson,
    status_json,
)
from airflow_provider_xws.airflow_io.database.tables import database
from airflow_provider_xws.core.model.errors import ArgumentError
from airflow_provider_xws.core.orders.request import OrderRequest
from airflow_provider_xws.core.text import nearest, one_line
from airflow_provider_xws.ui.access import RefusedError, may_order, visible
from airflow_provider_xws.ui.api.callers import Signer
from airflow_provider_xws.ui.api.inputs import HistoryInput, OrderInput, StatusInput
from airflow_provider_xws.ui.api.replies import ErrorJson, reply

_NOT_PERMITTED = "To waive, redo or drop, you need permission to trigger each of the barrier's DAGs."
_ERRORS = {
    400: "It does not fit the barrier, or the barrier is not armed",
    401: "There is no token, or it has expired",
    403: "The token is not Airflow's, or its user may not trigger the barrier's DAGs",
    404: "There is no such barrier, or you may not read its DAG",
    422: "A field is missing, unknown or malformed",
    503: "Airflow's database cannot be used",
}
_ANSWERS: dict[str, Any] = {"model": AnswerJson | list[AnswerJson]}
_ORDER_REPLIES: dict[int | str, dict[str, Any]] = {
    200: _ANSWERS | {"description": "The barrier's answer. For a pattern, a list with each one's"},
    409: _ANSWERS | {"description": "A barrier refused, a drop lost, or all were left out. The others' are stored"},
    415: {"model": ErrorJson, "description": "The body is not application/json"},
}

router = APIRouter(responses={code: {"model": ErrorJson, "description": why} for code, why in _ERRORS.items()})


@router.get("/status", response_model=list[StatusJson], response_description="The most urgent first")
def status(user: GetUserDep, asked: Annotated[StatusInput, Query()]) -> Response:
    """What has failed, and why barriers are still waiting."""
    with database() as session:
        if asked.barrier is None:
            entries = visible(user, list_barriers(session))
        else:
            entries = matching(session, asked.barrier, partial(visible, user)) or _named(session, user, asked.barrier)
        orders = pending_orders(session, entries)
    return reply([status_json(entry, orders.get(entry.name, ())) for entry in entries])


@router.get(
    "/history",
    response_model=ReceiptsJson | OrdersJson | list[ReceiptsJson | OrdersJson | NoHistoryJson],
    response_description="A page. For a pattern, a list with each barrier's",
)
def history(user: GetUserDep, asked: Annotated[HistoryInput, Query()]) -> Response:
    """A barrier's receipts, or the orders that it was given."""
    query = HistoryQuery(**asked.model_dump(exclude={"barrier"})).checked()
    with database() as session:
        if several := matching(session, asked.barrier, partial(visible, user)):
            return reply([page.as_json() for page in pages_of(session, several, query)])
        [entry] = _named(session, user, asked.barrier, lambda *where: [find_for_history(*where)])
        return reply(page_of(session, entry, query).as_json())


@router.post("/orders", responses=_ORDER_REPLIES)
def orders(user: Signer, asked: OrderInput) -> Response:
    """Waive, redo or drop, in the name of the token's user. The same request again releases nothing twice."""
    request = OrderRequest(by=user.get_name(), **asked.model_dump(exclude={"barrier", "conn", "dry_run"}))
    with database() as session:
        several = matching(session, asked.barrier, partial(visible, user))
        entries = several or of_one_kind(_named(session, user, asked.barrier))
    if not several and not may_order(user, entries[0]):
        raise RefusedError(403, _NOT_PERMITTED)
    command = Command(request, asked.conn).checked(is_pattern=bool(several))
    with database() as session:
        answers = list(answers_of(session, several, command)) if several else [answer_of(session, entries, command)]
    answers = [_as_permitted(user, answer) for answer in answers]
    if not asked.dry_run:
        answers = give(answers, is_pattern=bool(several))
    shown = [answer.as_json() for answer in answers]
    return reply(shown if several else shown[0], 409 if needs_attention(answers) else 200)


def _as_permitted(user: GetUserDep, answer: Answer) -> Answer:
    is_permitted = answer.outcome == "left out" or may_order(user, answer.entry)
    return answer if is_permitted else Answer(answer.entry, "refused", why=_NOT_PERMITTED)


def _named(
    session: Session, user: GetUserDep, name: str, finder: Callable[[Session, str], list[Entry]] = find
) -> list[Entry]:
    try:
        entries = visible(user, finder(session, name.replace("\0", " ")))  # PostgreSQL takes no NUL
    except ArgumentError:  # its text can name a barrier that this user may not see
        entries = []
    if entries:
        return entries
    known = {entry.name for entry in visible(user, list_barriers(session))}
    near = nearest(one_line(name), known) if known else ""
    raise RefusedError(404, "There is no such barrier, or you may not read its DAG.", near)

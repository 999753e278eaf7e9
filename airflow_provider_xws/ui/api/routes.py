"""Status, history and orders. A barrier exists only for those who may read all of its DAGs."""

from functools import partial
from typing import Annotated, Any

from airflow.api_fastapi.core_api.security import GetUserDep
from fastapi import APIRouter, Query
from fastapi.responses import Response

from airflow_provider_xws.airflow_io.database.answers import Answer, answer_of, answers_of, check, needs_attention
from airflow_provider_xws.airflow_io.database.chains import with_chains
from airflow_provider_xws.airflow_io.database.giving import give
from airflow_provider_xws.airflow_io.database.history_pages import HistoryQuery, page_of, pages_of
from airflow_provider_xws.airflow_io.database.listing import list_barriers
from airflow_provider_xws.airflow_io.database.names import find_for_history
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
from airflow_provider_xws.core.orders.request import OrderRequest
from airflow_provider_xws.ui.access import NOT_PERMITTED, RefusedError, find_visible, may_order, visible
from airflow_provider_xws.ui.api.callers import Signer
from airflow_provider_xws.ui.api.inputs import HistoryInput, OrderInput, StatusInput
from airflow_provider_xws.ui.api.replies import ErrorJson, reply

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
        everything = list_barriers(session)
        if asked.barrier is None:
            entries = visible(user, everything)
        else:
            entries = matching(session, asked.barrier, partial(visible, user)) or find_visible(
                session, user, asked.barrier
            )
        entries = with_chains(session, entries, everything, partial(visible, user))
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
        [entry] = find_visible(session, user, asked.barrier, lambda *where: [find_for_history(*where)])
        return reply(page_of(session, entry, query).as_json())


@router.post("/orders", responses=_ORDER_REPLIES)
def orders(user: Signer, asked: OrderInput) -> Response:
    """Waive, redo or drop, in the name of the token's user. The same request again releases nothing twice."""
    fields = asked.model_dump(exclude={"barrier", "dry_run"})
    request = OrderRequest(by=user.get_name(), may_fire_again=False, **fields)
    with database() as session:
        several = matching(session, asked.barrier, partial(visible, user))
        entries = several or of_one_kind(find_visible(session, user, asked.barrier))
    if not several and not may_order(user, entries[0]):
        raise RefusedError(403, NOT_PERMITTED)
    check(request, is_pattern=bool(several))
    with database() as session:
        answers = list(answers_of(session, several, request)) if several else [answer_of(session, entries, request)]
    answers = [_as_permitted(user, answer) for answer in answers]
    if not asked.dry_run:
        answers = give(answers, request, is_pattern=bool(several))
    shown = [answer.as_json() for answer in answers]
    return reply(shown if several else shown[0], 409 if needs_attention(answers) else 200)


def _as_permitted(user: GetUserDep, answer: Answer) -> Answer:
    is_permitted = answer.outcome == "left out" or may_order(user, answer.entry)
    return answer if is_permitted else Answer(answer.entry, "refused", why=NOT_PERMITTED)

"""Stores the orders that somebody has agreed to. Each barrier's are stored in a transaction of their own."""

import time
from collections.abc import Sequence

from airflow_provider_xws.airflow_io.database import orders
from airflow_provider_xws.airflow_io.database.answers import Answer, turned_down
from airflow_provider_xws.airflow_io.database.listing import list_barriers
from airflow_provider_xws.airflow_io.database.orders import Plans
from airflow_provider_xws.airflow_io.database.patterns import of_one_kind
from airflow_provider_xws.airflow_io.database.tables import database
from airflow_provider_xws.core.model.errors import StateError, XwsError
from airflow_provider_xws.core.model.order import Order
from airflow_provider_xws.core.orders.request import OrderRequest

# A claim reads the orders just before its two writes. This is ample for those.
CLAIM_SECONDS = 3


def give(answers: Sequence[Answer], request: OrderRequest, *, is_pattern: bool) -> list[Answer]:
    """For a pattern, one barrier's error is its answer, and the others still get their orders."""
    given = []
    for answer in answers:
        try:
            given.append(_give(answer, request))
        except XwsError as error:
            if not is_pattern:
                raise
            given.append(turned_down(answer, error))
    if any(map(_closing_drops, given)):
        time.sleep(CLAIM_SECONDS)
    return [_with_winners(answer) for answer in given]


def _give(answer: Answer, request: OrderRequest) -> Answer:
    if answer.outcome not in ("dry run", "repeat"):
        return answer
    with database() as session:
        if answer.outcome == "repeat":
            orders.announce_again(session, answer.entry)
            return answer
        if not (entries := list_barriers(session, answer.entry.name)):
            raise StateError("The barrier has just left Airflow, so nothing was stored. Look at its DAG.")
        given = orders.give(session, of_one_kind(entries), request, Plans(list(answer.plans), []).after)
    return answer._replace(outcome="stored" if given.new else "repeat", plans=given.plans)


def _closing_drops(answer: Answer) -> list[Order]:
    return [order for order in answer.new_orders if order.verb == "drop" and order.dismisses != "failure"]


def _with_winners(answer: Answer) -> Answer:
    """The DAG runs whose claims were being written as a drop was stored. Nothing shows such a claim beforehand."""
    if not (drops := _closing_drops(answer)):
        return answer
    with database() as session:
        winners = [claim.run_id for drop in drops if (claim := orders.lost_to(session, answer.entry, drop))]
    return answer._replace(outcome="lost", winners=winners) if winners else answer

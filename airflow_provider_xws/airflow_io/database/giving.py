"""Stores the orders that somebody has agreed to. Each barrier's are stored by themselves."""

import time
from collections.abc import Sequence

from airflow_provider_xws.airflow_io.database import orders
from airflow_provider_xws.airflow_io.database.answers import Answer, Step, turned_down
from airflow_provider_xws.airflow_io.database.listing import list_barriers
from airflow_provider_xws.airflow_io.database.patterns import of_one_kind
from airflow_provider_xws.airflow_io.database.tables import database
from airflow_provider_xws.core.model.errors import StateError, XwsError
from airflow_provider_xws.core.model.order import Order

# A claim reads the orders just before its two writes. This is ample for those.
CLAIM_SECONDS = 3


def give(answers: Sequence[Answer], *, is_pattern: bool) -> list[Answer]:
    """For a pattern, one barrier's error is its answer, and the others still get their orders."""
    given = []
    for answer in answers:
        try:
            given.append(_give(answer))
        except XwsError as error:
            if not is_pattern:
                raise
            given.append(turned_down(answer, error))
    if any(map(_closing_drops, given)):
        time.sleep(CLAIM_SECONDS)
    return [_with_winners(answer) for answer in given]


def _give(answer: Answer) -> Answer:
    if answer.outcome == "repeat":
        with database() as session:
            orders.announce_again(session, answer.entry)
    if answer.outcome != "dry run":
        return answer
    steps: list[Step] = []
    for step in answer.steps:
        try:
            steps.append(_stored(answer.entry.name, step) if step.planned.new else step)
        except XwsError as error:
            if not any(each.planned.new for each in steps):
                raise
            why = f"Its waivers were stored only in part. For {step.request.job}: {error}"
            return answer._replace(outcome="refused", steps=steps, why=why)
    stored = answer._replace(steps=steps)
    return stored._replace(outcome="stored" if stored.new_orders else "repeat")


def _stored(name: str, step: Step) -> Step:
    with database() as session:
        if not (entries := list_barriers(session, name)):
            raise StateError("The barrier has just left Airflow, so nothing was stored. Look at its DAG.")
        return step._replace(planned=orders.give(session, of_one_kind(entries), step.request, step.planned.after))


def _closing_drops(answer: Answer) -> list[Order]:
    return [order for order in answer.new_orders if order.verb == "drop" and order.dismisses != "failure"]


def _with_winners(answer: Answer) -> Answer:
    """The DAG runs whose claims were being written as a drop was stored. Nothing shows such a claim beforehand."""
    if not (drops := _closing_drops(answer)):
        return answer
    with database() as session:
        winners = [claim.run_id for drop in drops if (claim := orders.lost_to(session, answer.entry, drop))]
    return answer._replace(outcome="lost", winners=winners) if winners else answer

"""What each barrier makes of one request, which may name several barriers.

ANSWER   it has no such job or connection, or that period or group needs no such order    left out
         it takes no orders, or the request does not fit its periods or groups            refused
         each order was given before                                                      repeat
         anything else                                                                    dry run, until it is given

The first two are errors where the request names one barrier.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sqlalchemy.orm import Session

from airflow_provider_xws.airflow_io.database import orders
from airflow_provider_xws.airflow_io.database.entries import Entry, latest_of
from airflow_provider_xws.airflow_io.database.history import barrier_of
from airflow_provider_xws.airflow_io.database.jobs import job_reports
from airflow_provider_xws.airflow_io.database.patterns import by_name, of_one_kind
from airflow_provider_xws.airflow_io.database.shapes import AnswerJson, OrderOutcome, order_json
from airflow_provider_xws.core.explain.periods import why_not_expected
from airflow_provider_xws.core.model.errors import ArgumentError, XwsError
from airflow_provider_xws.core.model.order import Order
from airflow_provider_xws.core.orders import planning
from airflow_provider_xws.core.orders.checks import NotApplicableError
from airflow_provider_xws.core.orders.planning import OrderPlan
from airflow_provider_xws.core.orders.request import OrderRequest, jobs_on
from airflow_provider_xws.core.text import one_line


class Answer(NamedTuple):
    entry: Entry
    outcome: OrderOutcome
    plans: Sequence[OrderPlan] = ()
    follows: Sequence[str] = ()
    why: str = ""  # it was left out, or has refused
    winners: Sequence[str] = ()  # the DAG runs that claimed what it was to drop

    @property
    def new_orders(self) -> list[Order]:
        return [plan.order for plan in self.plans if not plan.is_repeat]

    def as_json(self) -> AnswerJson:
        is_stored = self.outcome not in ("dry run", "declined")
        given = [order_json(plan.order, is_stored=is_stored) for plan in self.plans]
        first, winner = next(iter(given), None), next(iter(self.winners), None)
        return AnswerJson(self.entry.name, self.outcome, first, given, list(self.follows), winner, self.why)


def check(request: OrderRequest, *, is_pattern: bool) -> None:
    """Refuses what no barrier could take."""
    request.checked_reason()
    if request.verb == "waive" and (request.job is None) == (request.conn is None):
        raise ArgumentError("A waiver needs either --job, or --conn for each job of a connection.")
    if request.verb != "waive" and (request.job, request.slot, request.conn) != (None, None, None):
        raise ArgumentError(f"--job, --slot and --conn are for a waiver. Leave them out of a {request.verb}.")
    if request.slot is not None and request.job is None:
        raise ArgumentError("--slot names a slot of one job. Give --job in place of --conn.")
    if request.firing is not None and (is_pattern or request.verb != "drop"):
        raise ArgumentError("--firing is for a drop, and names a firing of one barrier. Give that barrier's name.")


def answer_of(session: Session, entries: Sequence[Entry], request: OrderRequest) -> Answer:
    """It changes nothing. `entries` are those of one barrier."""
    planned = orders.plan(session, entries, request)
    follows = planning.what_follows_from(planned.plans)
    follows += [f"Left out: {why}" for why in dict.fromkeys(planned.left_out)]
    if not planned.new:
        return Answer(latest_of(entries), "repeat", planned.plans, follows)
    return Answer(latest_of(entries), "dry run", planned.plans, [*follows, orders.when_seen(session, entries)])


def answers_of(session: Session, entries: Sequence[Entry], request: OrderRequest) -> Iterator[Answer]:
    """One barrier's refusal holds up no other."""
    for own in by_name(entries).values():
        try:
            if why := _why_unconcerned(session, latest_of(of_one_kind(own)), request):
                raise NotApplicableError(why)
            yield answer_of(session, own, request)
        except XwsError as error:
            yield turned_down(Answer(own[0], "refused"), error)


def turned_down(answer: Answer, error: XwsError) -> Answer:
    outcome: OrderOutcome = "left out" if isinstance(error, NotApplicableError) else "refused"
    return Answer(answer.entry, outcome, why=str(error))


def needs_attention(answers: Sequence[Answer]) -> bool:
    """A request that no barrier needed was probably mistyped."""
    outcomes = {answer.outcome for answer in answers}
    return outcomes == {"left out"} or not outcomes.isdisjoint({"refused", "lost", "declined"})


def _why_unconcerned(session: Session, entry: Entry, request: OrderRequest) -> str:
    """What is a mistake for a barrier that was named, and only to be expected among those of a pattern."""
    barrier = barrier_of(session, entry)
    if request.conn is not None and not jobs_on(barrier, request.conn):
        return f"It has no job on connection {one_line(request.conn)!r}."
    if request.job is not None and not request.may_name_a_job(barrier, [*entry.jobs, *job_reports(session, entry)]):
        return f"It has no job {one_line(request.job)!r}."
    # A drop may dismiss a failure on what has become a day off since.
    if barrier.periods and request.period is not None and request.verb != "drop":
        period = request.period_in(barrier)
        if why := why_not_expected(barrier, period):
            return f"Nothing is expected for {period.label}: {why}."
    return ""

"""What each barrier makes of one command, which may name several barriers, or all the jobs of a connection.

ANSWER   it has no such job or connection, or that period or group needs no such order    left out
         it takes no orders, or the command does not fit its periods or groups            refused
         each order was given before                                                      repeat
         anything else                                                                    dry run, until it is given

The first two are errors where the command names one barrier.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy.orm import Session

from airflow_provider_xws.airflow_io.database import orders
from airflow_provider_xws.airflow_io.database.entries import Entry, latest_of
from airflow_provider_xws.airflow_io.database.history import barrier_of
from airflow_provider_xws.airflow_io.database.jobs import job_reports
from airflow_provider_xws.airflow_io.database.orders import Plans
from airflow_provider_xws.airflow_io.database.patterns import by_name, of_one_kind
from airflow_provider_xws.airflow_io.database.shapes import AnswerJson, OrderOutcome, order_json
from airflow_provider_xws.airflow_io.database.store import BarrierStore
from airflow_provider_xws.core.explain.periods import why_not_expected
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.errors import ArgumentError, XwsError
from airflow_provider_xws.core.model.order import Order
from airflow_provider_xws.core.orders import planning
from airflow_provider_xws.core.orders.checks import NotApplicableError
from airflow_provider_xws.core.orders.planning import OrderPlan
from airflow_provider_xws.core.orders.request import OrderRequest
from airflow_provider_xws.core.text import listed, one_line
from airflow_provider_xws.core.times import HOUR, SECOND

# A waiver "for the next firing" names no period. It is the same one for the length of a night on call.
SAME_WAIVER_MS = 12 * HOUR


class Command(NamedTuple):
    request: OrderRequest
    conn_id: str | None = None  # for a waiver of each job there, in place of the request's `job`
    may_fire_again: bool = False  # even with the words of an order that a firing has followed

    def checked(self, *, is_pattern: bool) -> "Command":
        """Refuses what no barrier could take."""
        request, is_waiver = self.request, self.request.verb == "waive"
        request.checked_reason()
        if is_waiver and (request.job is None) == (self.conn_id is None):
            raise ArgumentError("A waiver needs either --job, or --conn for each job of a connection.")
        if not is_waiver and (request.job, request.slot, self.conn_id) != (None, None, None):
            raise ArgumentError(f"--job, --slot and --conn are for a waiver. Leave them out of a {request.verb}.")
        if request.slot is not None and request.job is None:
            raise ArgumentError("--slot names a slot of one job. Give --job in place of --conn.")
        if request.firing is not None and (is_pattern or request.verb != "drop"):
            raise ArgumentError("--firing is for a drop, and names a firing of one barrier. Give that barrier's name.")
        return self


class Step(NamedTuple):
    """The orders for one job, or for none. They are stored together."""

    request: OrderRequest
    planned: Plans


class Answer(NamedTuple):
    entry: Entry
    outcome: OrderOutcome
    steps: Sequence[Step] = ()
    follows: Sequence[str] = ()
    why: str = ""  # it was left out, or has refused
    winners: Sequence[str] = ()  # the DAG runs that claimed what it was to drop

    @property
    def plans(self) -> list[OrderPlan]:
        return [plan for step in self.steps for plan in step.planned.plans]

    @property
    def new_orders(self) -> list[Order]:
        return [plan.order for plan in self.plans if not plan.is_repeat]

    def as_json(self) -> AnswerJson:
        is_stored = self.outcome not in ("dry run", "declined")
        given = [order_json(plan.order, is_stored=is_stored) for plan in self.plans]
        first, winner = next(iter(given), None), next(iter(self.winners), None)
        return AnswerJson(self.entry.name, self.outcome, first, given, list(self.follows), winner, self.why)


def answer_of(session: Session, entries: Sequence[Entry], command: Command) -> Answer:
    """It changes nothing. `entries` are those of one barrier."""
    entry = latest_of(entries)
    steps, left_out = _steps(session, entries, command)
    if not command.may_fire_again:
        earlier = BarrierStore(session, entry).orders().orders
        steps = [each for step in steps for each in _without_spent(step, earlier)]
    answer = Answer(entry, "repeat", steps)
    lines = (
        _forecast_of_waivers(session, answer) if command.conn_id else (line for p in answer.plans for line in p.follows)
    )
    follows = [*dict.fromkeys(lines), *(f"Left out: {why}" for why in dict.fromkeys(left_out))]
    if answer.new_orders:
        return answer._replace(outcome="dry run", follows=[*follows, orders.when_seen(session, entries)])
    return answer._replace(follows=follows)


def answers_of(session: Session, entries: Sequence[Entry], command: Command) -> Iterator[Answer]:
    """One barrier's refusal holds up no other."""
    for own in by_name(entries).values():
        try:
            if why := _why_unconcerned(session, latest_of(of_one_kind(own)), command):
                raise NotApplicableError(why)
            yield answer_of(session, own, command)
        except XwsError as error:
            yield turned_down(Answer(own[0], "refused"), error)


def turned_down(answer: Answer, error: XwsError) -> Answer:
    outcome: OrderOutcome = "left out" if isinstance(error, NotApplicableError) else "refused"
    return Answer(answer.entry, outcome, why=str(error))


def needs_attention(answers: Sequence[Answer]) -> bool:
    """A command that no barrier needed was probably mistyped."""
    outcomes = {answer.outcome for answer in answers}
    return outcomes == {"left out"} or not outcomes.isdisjoint({"refused", "lost", "declined"})


def _why_unconcerned(session: Session, entry: Entry, command: Command) -> str:
    """What is a mistake for a barrier that was named, and only to be expected among those of a pattern."""
    barrier, request = barrier_of(session, entry), command.request
    if command.conn_id is not None and not _jobs_on(barrier, command.conn_id):
        return f"It has no job on connection {one_line(command.conn_id)!r}."
    if request.job is not None and not _has_job(session, entry, barrier, request):
        return f"It has no job {one_line(request.job)!r}."
    # A drop may dismiss a failure on what has become a day off since.
    if barrier.periods and request.period is not None and request.verb != "drop":
        period = request.period_in(barrier)
        if why := why_not_expected(barrier, period):
            return f"Nothing is expected for {period.label}: {why}."
    return ""


def _has_job(session: Session, entry: Entry, barrier: Barrier, request: OrderRequest) -> bool:
    """Each job is tried alone, so that a name which fits two counts as well."""
    reports = [*entry.jobs, *job_reports(session, entry)]
    for target in barrier.targets:
        with suppress(ArgumentError):
            request.position_in(replace(barrier, targets=(target,)), reports)
            return True
    return False


def _jobs_on(barrier: Barrier, conn_id: str) -> list[str]:
    return [target.label for target in barrier.targets if target.conn_id.casefold() == conn_id.strip().casefold()]


def _steps(session: Session, entries: Sequence[Entry], command: Command) -> tuple[list[Step], list[str]]:
    """With why each other job or period takes no order."""
    requests = [command.request]
    if command.conn_id is not None:
        barrier = barrier_of(session, latest_of(entries))
        requests = [command.request._replace(job=label) for label in _jobs_on(barrier, command.conn_id)]
        if not requests:
            known = listed(sorted({repr(target.conn_id) for target in barrier.targets}))
            raise ArgumentError(f"--conn: the barrier has no job on {one_line(command.conn_id)!r}, only on {known}.")
    steps, left_out = [], []
    for request in requests:
        try:
            steps.append(Step(request, orders.plan(session, entries, request)))
        except NotApplicableError as error:
            left_out.append(str(error))
    if not steps:
        raise NotApplicableError(left_out[0])
    return steps, [*left_out, *(why for step in steps for why in step.planned.left_out)]


def _without_spent(step: Step, earlier: Sequence[Order]) -> list[Step]:
    """Whoever runs a command again, because some barriers refused it, must not release the others a second time."""
    plans = [_as_repeat(plan, earlier) for plan in step.planned.plans]
    if plans == step.planned.plans:
        return [step]
    if not step.request.is_range:
        return [Step(step.request, Plans(plans, []))]
    single = step.request._replace(first=None, last=None)
    return [Step(single._replace(period=plan.order.subject), Plans([plan], [])) for plan in plans]


def _as_repeat(plan: OrderPlan, earlier: Sequence[Order]) -> OrderPlan:
    """If the same words were given before its subject last fired."""
    order = plan.order
    if plan.is_repeat or order.verb == "drop":
        return plan
    for other in reversed(earlier):
        is_same = all(
            getattr(other, name) == getattr(order, name) for name in ("verb", "subject", "job", "slot", "reason")
        )
        is_recent = bool(order.subject) or order.at_ms - other.at_ms < SAME_WAIVER_MS
        if is_same and is_recent and other.after != order.after:
            told = f"The {other.title} was given before, {other.signature}"
            return OrderPlan(
                other, True, [told, "It has fired since. To give the order once more, give another reason."]
            )
    return plan


def _forecast_of_waivers(session: Session, answer: Answer) -> list[str]:
    """Each is planned again as if the others stood, or it would say that the barrier still waits for their jobs."""
    entry, store = answer.entry, BarrierStore(session, answer.entry)
    barrier, stored, named = barrier_of(session, entry), store.stored(), job_reports(session, entry)
    now_ms, lines = round(time.time() * SECOND), []
    for asked, plan in [(step.request, plan) for step in answer.steps for plan in step.planned.plans]:
        others = [each for each in answer.new_orders if each.subject == plan.order.subject and each != plan.order]
        if plan.is_repeat or not others:
            lines += plan.follows
            continue
        given = stored.orders
        for number, other in enumerate(others, plan.order.number):
            given = planning.with_order(given, other._replace(number=number))
        request = asked._replace(period=plan.order.subject) if asked.is_range else asked
        lines += planning.plan_order(
            barrier, stored._replace(orders=given), entry.report, request, now_ms, lambda _: None, named
        ).follows
    return [*dict.fromkeys(reversed(lines))][::-1]  # what all of them say comes last

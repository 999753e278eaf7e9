"""The JSON of `status`, `history` and the orders. The command line and the API both give these, through `asdict`.

Programs read them, so a key may be added, but none may change or go. The docstrings show on the API's OpenAPI page.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

from airflow_provider_xws.airflow_io.database.entries import Entry
from airflow_provider_xws.core.explain.results import failure_steps
from airflow_provider_xws.core.model.firing import Firing, WhyMissing
from airflow_provider_xws.core.model.order import Order, Verb
from airflow_provider_xws.core.model.report import Report
from airflow_provider_xws.core.model.result import Followed, Result
from airflow_provider_xws.core.view.chains import Chain
from airflow_provider_xws.core.view.fates import Fate, OrderFate
from airflow_provider_xws.core.view.receipts import FullReceipt, Outcome
from airflow_provider_xws.runtime.ahead import Ahead

OrderOutcome = Literal["stored", "repeat", "dry run", "declined", "lost", "left out", "refused"]


@dataclass
class OrderJson:
    """A waiver, a redo or a drop. It has no number unless it is stored."""

    number: int | None
    verb: Verb
    subject: str
    job: str
    slot: str
    by: str
    reason: str
    at_ms: int


@dataclass
class FateJson(OrderJson):
    """An order, and what became of it."""

    fate: Fate
    why: str
    run_id: str | None


@dataclass
class AnswerJson:
    """What one barrier made of an order. If it was left out or has refused, `why` says why."""

    name: str
    outcome: OrderOutcome
    order: OrderJson | None
    orders: list[OrderJson]
    follows: list[str]
    claimed_by: str | None
    why: str


@dataclass
class FailureJson:
    """Why a firing failed."""

    cause: str
    task: str
    run_id: int | None
    code: str
    url: str


@dataclass
class OpenFailureJson(FailureJson):
    """A failure that needs a person."""

    next_step: str


@dataclass
class OutstandingJson:
    """A firing that has been claimed, and has not succeeded."""

    firing_id: str
    subject: str
    run_id: str
    result: Result
    is_overdue: bool
    failure: OpenFailureJson | None


@dataclass
class FiringJson:
    """A firing that no DAG run has taken yet."""

    closed_ms: int
    period: str
    group: str
    runs: list[dict[str, str]]


@dataclass
class WaitingJson:
    """The firings that wait for a paused DAG. Only the command line reads the jobs to find them."""

    firings: list[FiringJson]
    total: int
    unreadable: str


@dataclass
class StatusJson:
    """A barrier. A sensor has one of these for each DAG run in which it waits."""

    name: str
    kind: str
    dag_ids: list[str]
    run_id: str | None
    status: str
    needs_attention: bool
    note: str
    next_step: str
    report: Report | None
    chains: list[Chain]
    holds_up: list[str]
    outstanding: list[OutstandingJson]
    orders: list[FateJson]
    waiting: WaitingJson | None


@dataclass
class MissingJson:
    """A job, or one of its slots, that a firing went without."""

    job: str
    period: str
    reason: WhyMissing
    waiver: OrderJson | None


@dataclass
class LaunchJson:
    """A launch task, and its run in Databricks."""

    task_id: str
    map_index: int
    outcome: Outcome
    run_id: int | None
    url: str
    code: str
    is_marked: bool


@dataclass
class ReceiptJson:
    """A firing, with its runs and its result."""

    firing_id: str
    period: str
    group: str
    dag_id: str
    run_id: str
    result: Result | None
    is_marked: bool
    again: bool
    closed_ms: int
    claimed_ms: int | None
    launched_ms: int | None
    finished_ms: int | None
    due_ms: int | None
    due_met: bool | None
    late_ms: int | None
    finish_by_ms: int | None
    finish_by_met: bool | None
    overdue_ms: int | None
    is_outdated: bool
    outdated_ms: int | None
    replaced_by: str
    runs: list[dict[str, str]]
    missing: list[MissingJson]
    orders: list[OrderJson]
    launches: list[LaunchJson] | None
    failure: FailureJson | None
    dropped_by: OrderJson | None


@dataclass
class ReceiptsJson:
    """A page of a barrier's receipts, the newest first."""

    name: str
    page: int
    has_older: bool
    receipts: list[ReceiptJson]


@dataclass
class OrdersJson:
    """A page of a barrier's orders, the newest first."""

    name: str
    page: int
    has_older: bool
    orders: list[FateJson]


@dataclass
class NoHistoryJson:
    """A barrier that a pattern matches, and that cannot give the history that was asked for."""

    name: str
    why: str


def order_json(order: Order, *, is_stored: bool = True) -> OrderJson:
    number = order.number if is_stored else None
    return OrderJson(number, order.verb, order.subject, order.job, order.slot, order.by, order.reason, order.at_ms)


def fate_json(fate: OrderFate) -> FateJson:
    return FateJson(**vars(order_json(fate.order)), fate=fate.fate, why=fate.why, run_id=fate.run_id or None)


def firing_json(firing: Firing) -> FiringJson:
    return FiringJson(firing.closed_ms, firing.period, firing.group, [run.native() for run in firing.completions])


def status_json(entry: Entry, orders: Sequence[OrderFate], waiting: Ahead | None = None) -> StatusJson:
    return StatusJson(
        name=entry.name,
        kind=entry.kind,
        dag_ids=list(entry.dag_ids),
        run_id=entry.sensor.run_id if entry.sensor else None,
        status=entry.view.status,
        needs_attention=entry.view.needs_attention,
        note=entry.view.note,
        next_step=entry.next_step,
        report=entry.report,
        chains=entry.holding_chains,
        holds_up=list(entry.holds_up),
        outstanding=[_outstanding_json(entry, each) for each in entry.facts.followed if each.is_outstanding],
        orders=[fate_json(each) for each in orders],
        waiting=WaitingJson([*map(firing_json, waiting.firings)], waiting.total, waiting.unreadable)
        if waiting
        else None,
    )


def _outstanding_json(entry: Entry, firing: Followed) -> OutstandingJson:
    failure = firing.failure
    return OutstandingJson(
        firing_id=firing.firing_id,
        subject=firing.subject,
        run_id=firing.run_id,
        result=firing.result,
        is_overdue=firing.is_overdue(entry.at_ms),
        failure=OpenFailureJson(**failure._asdict(), next_step=failure_steps(entry.name, firing)) if failure else None,
    )


def receipt_json(receipt: FullReceipt) -> ReceiptJson:
    failure = receipt.followed.failure if receipt.followed else None
    converted: dict[str, Any] = {
        "runs": [run.completion.native() | {"job": run.job, "url": run.url} for run in receipt.runs],
        "missing": [
            MissingJson(gap.job, gap.slot, gap.reason, order_json(gap.waiver) if gap.waiver else None)
            for gap in receipt.missing
        ],
        "orders": [order_json(order) for order in receipt.orders],
        "launches": None if receipt.launches is None else [LaunchJson(**each._asdict()) for each in receipt.launches],
        "failure": failure and FailureJson(**failure._asdict()),
        "dropped_by": receipt.dropped_by and order_json(receipt.dropped_by),
    }
    plain = {field.name: getattr(receipt, field.name) for field in fields(ReceiptJson) if field.name not in converted}
    return ReceiptJson(**plain | converted)

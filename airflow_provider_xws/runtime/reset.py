"""Arming a barrier again by hand. The plan changes nothing, and shows what the reset would drop and fire."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from airflow_provider_xws.core.engine.evaluation import Evaluation
from airflow_provider_xws.core.explain.report import report_of
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.errors import (
    AccessError,
    ArgumentError,
    HistoryError,
    NewerFormatError,
    StateError,
)
from airflow_provider_xws.core.model.firing import Completion, Firing
from airflow_provider_xws.core.model.order import Order
from airflow_provider_xws.core.model.report import Report
from airflow_provider_xws.core.model.runs import HISTORY_MS
from airflow_provider_xws.core.orders import effect
from airflow_provider_xws.core.protocol import arming
from airflow_provider_xws.core.stored import codec, current
from airflow_provider_xws.core.stored.records import (
    ARMING,
    CHECKPOINT,
    MARKER,
    ORDERS,
    PROGRESS,
    REPORT,
    STATE,
    Claim,
    Orders,
    Progress,
    Published,
    Receipt,
    State,
    Stored,
)
from airflow_provider_xws.core.times import iso, span_text
from airflow_provider_xws.polling.pollers import Pollers
from airflow_provider_xws.polling.subscription import Subscription
from airflow_provider_xws.runtime.ahead import Ahead, ahead_of, check_from, unclaimed
from airflow_provider_xws.runtime.arming import new_arming_id

KINDS = {STATE: State, ARMING: State, PROGRESS: Progress, MARKER: State, CHECKPOINT: Progress}


class Plan(NamedTuple):
    state: State
    report: Report
    since_ms: int
    before: Ahead | None  # None where the old state cannot tell
    after: Ahead
    claims: list[Claim]  # oldest first
    loses_claims: bool
    skipped: list[str]  # periods that are complete, and so do not fire
    withdrawn: list[Order]  # waivers and redos
    has_orders: bool
    has_other_jobs: bool  # none of them is one that it had
    loses_orders: bool  # they are corrupt

    @property
    def dropped_firings(self) -> list[Firing]:
        kept = {(firing.subject, firing.completions) for firing in self.after.firings}
        lost = (
            [each for each in self.before.firings if (each.subject, each.completions) not in kept]
            if self.before
            else []
        )
        return [each for each in lost if each.orders or each.period or min(each.completions).end_ms < self.since_ms]

    @property
    def dropped_runs(self) -> list[Completion]:
        """With `period`, some that ended earlier still count."""
        kept = {run[:4] for run in (*self.after.held, *(c for each in self.after.firings for c in each.completions))}
        held = self.before.held if self.before else []
        return [run for run in held if run.end_ms < self.since_ms and run[:4] not in kept]

    def has_fired(self, firing: Firing) -> bool:
        return any(set(claim.firing.completions) == set(firing.completions) for claim in self.claims)

    def may_have_fired(self, firing: Firing) -> bool:
        """Whether it closed in a time whose claims are no longer kept."""
        if self.state.forgotten_ms is None or (firing.period and not self.loses_claims):
            return False
        # That is when a DAG run began, and its firing may have closed as late as the next one.
        oldest_kept_ms = self.claims[0].firing.closed_ms if self.claims else 0
        return self.loses_claims or firing.closed_ms <= max(self.state.forgotten_ms, oldest_kept_ms)

    def records(self, *, watched: bool) -> dict[str, object]:
        """What to write, by key, in one transaction."""
        records: dict[str, object] = {STATE: self.state, MARKER: self.state}
        if self.loses_orders:
            records[ORDERS] = Orders()
        if watched:
            # A claim that is being written now may replace the state. It cannot outrank this arming.
            records[ARMING] = self.state
            records |= {PROGRESS: current.progress_from(self.state), REPORT: Published(report=self.report)}
        return records


def intact(values: Mapping[str, Any]) -> Stored:
    """Without the records that are corrupt. What a later release wrote is not corrupt, and is never overwritten."""

    state, armed, progress, marker, checkpoint = (_intact(kind, values[key]) for key, kind in KINDS.items())
    orders = _intact(Orders, values.get(ORDERS)) or Orders()
    return current.recovered(Stored(state, armed, progress, marker, checkpoint, orders))


def _intact(kind: type[Any], value: Any) -> Any:
    try:
        return codec.decode(kind, value)
    except NewerFormatError:
        raise
    except StateError:
        return None


async def plan_reset(
    pollers: Pollers, barrier: Barrier, values: Mapping[str, Any], receipts: Sequence[Receipt], since_ms: int | None
) -> Plan:
    """`values` has each key of KINDS as it is in the store, and the orders if there are any."""
    if since_ms is not None and not pollers.now_ms() - HISTORY_MS < since_ms <= pollers.now_ms():
        raise ArgumentError(
            f"--since: {iso(since_ms)} is not in the past {span_text(HISTORY_MS)}, for which Databricks keeps runs."
        )
    stored = intact(values)._replace(receipts=tuple(receipts))
    is_whole = stored.state is not None and bool(stored.state.cursor.lanes)  # an early marker has just one claim
    lost = not is_whole and (stored.is_recovered or values[STATE] is not None or current.is_state_missing(stored))
    generation = max(current.next_generation(stored) - 1, *map(codec.generation_in, values.values()))
    async with Subscription(pollers, barrier) as subscription:
        present = _without_trouble(await subscription.evaluate_present())
        moments = present.read_moments if since_ms is None else [since_ms] * len(barrier.targets)
        assert moments is not None
        state = arming.reset(stored, present, moments, new_arming_id(), generation, lost=lost)
        before = await _before(subscription, barrier, stored)
        start = effect.reconsidered(barrier, state, None, stored)
        after = _without_trouble(await check_from(subscription, barrier, start))
    periods, old_periods = after.verdict.cursor.periods, state.cursor.periods
    skipped = [each for each in periods.skipped if each not in old_periods.skipped] if periods and old_periods else []
    old_jobs = set(stored.state.arming.jobs.values() if stored.state else ())
    return Plan(
        state=state,
        report=report_of(after),
        since_ms=min(moments),
        before=before,
        after=ahead_of(after),
        claims=stored.claims,
        loses_claims=lost,
        skipped=[firing.period for firing in skipped],
        withdrawn=_unused_orders(barrier, stored),
        has_other_jobs=bool(old_jobs) and old_jobs.isdisjoint(state.arming.jobs.values()),
        has_orders=bool(stored.orders.orders),
        loses_orders=values.get(ORDERS) is not None and _intact(Orders, values[ORDERS]) is None,
    )


async def _before(subscription: Subscription, barrier: Barrier, stored: Stored) -> Ahead | None:
    with suppress(StateError, HistoryError):  # these are what a reset is for
        return await unclaimed(subscription, barrier, stored)
    return None


def _unused_orders(barrier: Barrier, stored: Stored) -> list[Order]:
    with suppress(StateError):
        if (old := current.state_in_force(stored)) and current.fits(barrier, old):
            saved = effect.reconsidered(barrier, old, stored.progress, stored)
            return [*(saved.firing.orders if saved.firing else ()), *saved.cursor.orders.standing]
    return []


def _without_trouble(evaluation: Evaluation) -> Evaluation:
    if evaluation.troubles:
        raise AccessError(f"{evaluation.unreadable}\nNothing was reset.")
    return evaluation

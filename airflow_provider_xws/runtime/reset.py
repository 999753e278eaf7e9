"""Arming a barrier again by hand. The plan changes nothing, and shows what the reset would drop and fire."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from airflow_provider_xws.core import codec
from airflow_provider_xws.core.barrier import Evaluation, evaluate
from airflow_provider_xws.core.cursor import Completion, Firing
from airflow_provider_xws.core.errors import AccessError, ArgumentError, HistoryError, NewerFormatError, StateError
from airflow_provider_xws.core.protocol import arming, claiming
from airflow_provider_xws.core.records import (
    ARMING,
    MARKER,
    PROGRESS,
    REPORT,
    STATE,
    Marker,
    Progress,
    Published,
    State,
    Stored,
)
from airflow_provider_xws.core.report import Report
from airflow_provider_xws.core.runs import HISTORY_MS
from airflow_provider_xws.core.spec import Barrier
from airflow_provider_xws.core.times import iso, span_text
from airflow_provider_xws.polling.pollers import Pollers
from airflow_provider_xws.polling.subscription import Subscription
from airflow_provider_xws.runtime.arming import new_arming_id

KINDS = {STATE: State, ARMING: State, PROGRESS: Progress, MARKER: Marker}
MAX_FIRINGS_LISTED = 50


class Ahead(NamedTuple):
    """What a cursor has before it."""

    firings: list[Firing]  # the first few
    total: int
    held: list[Completion]  # by open groups


class Plan(NamedTuple):
    state: State
    report: Report
    since_ms: int
    before: Ahead | None  # None where the old state cannot tell
    after: Ahead
    loses_claims: bool

    def has_fired(self, firing: Firing) -> bool:
        return any(set(claim.firing.completions) == set(firing.completions) for claim in self.state.claims)

    def may_have_fired(self, firing: Firing) -> bool:
        """Whether it closed in a time whose claims are no longer kept."""
        if self.state.forgotten_ms is None:
            return False
        # That is when a DAG run began, and its firing may have closed as late as the next one.
        oldest_kept_ms = self.state.claims[0].firing.closed_ms if self.state.claims else 0
        return self.loses_claims or firing.closed_ms <= max(self.state.forgotten_ms, oldest_kept_ms)

    def records(self, *, watched: bool) -> dict[str, object]:
        """What to write, by key, in one transaction."""
        records: dict[str, object] = {STATE: self.state, MARKER: arming.marker_of(self.state)}
        if watched:
            # A claim that is being written now may replace the state. It cannot outrank this arming.
            records[ARMING] = arming.arming_record(self.state)
            records |= {PROGRESS: claiming.progress_from(self.state), REPORT: Published(report=self.report)}
        return records


def intact(values: Mapping[str, Any]) -> Stored:
    """Without the records that are corrupt. What a later release wrote is not corrupt, and is never overwritten."""

    def record(key: str) -> Any:
        try:
            return codec.decode(KINDS[key], values[key])
        except NewerFormatError:
            raise
        except StateError:
            return None

    return Stored(record(STATE), record(ARMING), record(PROGRESS), record(MARKER))


async def plan_reset(pollers: Pollers, barrier: Barrier, values: Mapping[str, Any], since_ms: int | None) -> Plan:
    """`values` has each key of KINDS as it is in the store."""
    if since_ms is not None and not pollers.now_ms() - HISTORY_MS < since_ms <= pollers.now_ms():
        raise ArgumentError(
            f"--since: {iso(since_ms)} is not in the past {span_text(HISTORY_MS)}, for which Databricks keeps runs."
        )
    stored = intact(values)
    lost = stored.state is None and (values[STATE] is not None or arming.is_state_missing(stored))
    generation = max(map(codec.generation_in, values.values()))
    async with Subscription(pollers, barrier) as subscription:
        present = _without_trouble(await subscription.evaluate_present())
        moments = present.read_moments if since_ms is None else [since_ms] * len(barrier.targets)
        assert moments is not None
        state = arming.reset(stored, present, moments, new_arming_id(), generation, lost=lost)
        before = await _before(subscription, barrier, stored)
        after = await _check_from(subscription, barrier, claiming.progress_from(state))
    return Plan(state, after.report(), min(moments), before, _ahead(after), lost)


async def _before(subscription: Subscription, barrier: Barrier, stored: Stored) -> Ahead | None:
    with suppress(StateError, HistoryError):  # these are what a reset is for
        if (old := arming.state_in_force(stored)) and arming.fits(barrier, old):
            saved = claiming.progress_from(old, stored.progress)
            return _ahead(await _check_from(subscription, barrier, saved), [saved.firing] if saved.firing else [])
    return None


async def _check_from(subscription: Subscription, barrier: Barrier, progress: Progress) -> Evaluation:
    subscription.start(arming.located(barrier, progress.arming), progress.cursor)
    return _without_trouble(await subscription.check())


def _without_trouble(evaluation: Evaluation) -> Evaluation:
    if evaluation.troubles:
        raise AccessError(f"{evaluation.unreadable}\nNothing was reset.")
    return evaluation


def _ahead(evaluation: Evaluation, found: Sequence[Firing] = ()) -> Ahead:
    verdict, firings = evaluation.verdict, list(found)
    while verdict.firing and len(firings) < MAX_FIRINGS_LISTED:
        firings.append(verdict.firing)
        verdict = evaluate(evaluation.barrier, verdict.cursor, evaluation.snapshots)
    if verdict.firing:
        return Ahead(firings, len(firings) + 1 + verdict.backlog, [])
    return Ahead(firings, len(firings), [c for _, group in verdict.diagnosis.groups for c in group.held.values()])

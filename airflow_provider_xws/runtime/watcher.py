"""An asset's watcher. It delivers nothing: it rings until a worker has claimed the firing.

So an event that is lost, merged, stranded or doubled costs a skipped DAG run at most.
"""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any, Literal
from weakref import WeakKeyDictionary

from airflow_provider_xws.core.engine.evaluation import Evaluation
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.errors import StoreDownError, XwsError
from airflow_provider_xws.core.orders import effect
from airflow_provider_xws.core.protocol import arming, claiming, waiting
from airflow_provider_xws.core.stored import current
from airflow_provider_xws.core.stored.records import (
    CHECKPOINT,
    DEFINITION,
    PROGRESS,
    REPORT,
    Definition,
    Orders,
    Progress,
    State,
    Stored,
    Wait,
)
from airflow_provider_xws.core.times import SECOND
from airflow_provider_xws.polling.pollers import Pollers
from airflow_provider_xws.runtime.alerts import Alerter, Channel
from airflow_provider_xws.runtime.arming import check_name, ensure_armed
from airflow_provider_xws.runtime.inbox import Inbox, listening
from airflow_provider_xws.runtime.records import BarrierRecords
from airflow_provider_xws.runtime.reporter import Log, Reporter
from airflow_provider_xws.runtime.wait import Waiter

FIRST_REPEAT_SECONDS, LAST_REPEAT_SECONDS = 10, 60
READS_PER_EVENT = 4
READS_PER_SECOND = 5  # by all that are announcing a firing: Airflow serves a triggerer 20 to 40 calls a second
CLAIM_MS = 5 * SECOND  # what even a small Airflow needs for each DAG run in a wave
LONG_BACKLOG = 3  # a report goes through all of it, and so is not made for each firing
# Long enough for Airflow to stop a watcher whose asset has been given other jobs.
HANDOVER_SECONDS = 120


async def watch(
    pollers: Pollers,
    barrier: Barrier,
    log: Log,
    records: BarrierRecords,
    inbox: Inbox | None = None,
    channel: Channel | None = None,
    definition: Definition | None = None,
) -> AsyncGenerator[dict[str, Any], None]:
    """The events, for ever. Errors are reported, and then it tries again."""
    reporter = Reporter(pollers, log, partial(records.write, REPORT), records.name)
    alerter = channel and Alerter(pollers, channel, log, None, on_triggerer=True)
    wait = Wait(started_ms=pollers.now_ms())
    waiter = Waiter(pollers, barrier, wait, reporter, alerter, records=records, may_fail=False, watched_from_ms=0)
    async with waiter, reporter, listening(pollers, inbox, waiter.subscription.wake):
        has_run = False
        while True:
            try:
                if not has_run:
                    await _take_up(waiter, records, definition)
                state, stored = await _armed(waiter, records, inbox, definition, has_run=has_run)
                has_run = True
                saved = await _progress(waiter, records, inbox, state, stored)
                if found := saved if saved.firing else await _next_firing(waiter, records, inbox, saved):
                    async with aclosing(_announce(waiter, records, inbox, found)) as events:
                        async for event in events:
                            yield event
            except XwsError as error:
                if alerter:
                    alerter.observe_fault(str(error))
                reporter.tell_error(str(error))
                pollers.meter.count("watcher_errors")
                await asyncio.sleep(FIRST_REPEAT_SECONDS if isinstance(error, StoreDownError) else LAST_REPEAT_SECONDS)


async def _take_up(waiter: Waiter, records: BarrierRecords, definition: Definition | None) -> None:
    """Says whose barrier this is, and goes on from its alerts. Those of another with its name are left alone."""
    if definition and (known := await records.definition()) != definition:
        stored = await records.read() if known else Stored()
        await check_name(waiter.barrier, records, stored, definition)
        state = current.state_in_force(stored)
        if state is None or not definition.dag_id or state.owner in (None, definition.dag_id):
            await records.write(DEFINITION, definition)
    if waiter.alerter:
        await waiter.alerter.keep_in(records)


async def _armed(
    waiter: Waiter, records: BarrierRecords, inbox: Inbox | None, definition: Definition | None, *, has_run: bool
) -> tuple[State, Stored]:
    """The state in force, and what was stored before. An arming is stored before anything is waited for under it."""
    waiter.begin_again()
    may_be_outdated = has_run  # state that does not fit is then a newer watcher's
    while True:
        stored = await records.read()
        arming.refuse_contradiction(stored, waiter.wait)
        state = current.state_in_force(stored)
        if waiter.alerter and waiter.barrier.periods:
            since_ms = waiter.alerter.record.since_ms
            stored = await records.with_receipts(stored, partial(_has_unjudged_claims, since_ms))
            waiter.alerter.take_claims(stored.claims)
        if state and may_be_outdated and not stored.is_recovered:
            if fitting := arming.kept(waiter.barrier, state, {}):
                return fitting, stored
            may_be_outdated = False
            await asyncio.sleep(HANDOVER_SECONDS)
            continue
        if definition:
            await check_name(waiter.barrier, records, stored, definition)
        if state and inbox and not current.fits(waiter.barrier, state):  # a dropped period is not late meanwhile
            stored = stored._replace(orders=await inbox.orders_for(current.last_cursor(stored)))
        state, present = await ensure_armed(waiter, records, stored, claimant=None)
        if state:
            return state, stored
        _note_faults(waiter, inbox)
        await asyncio.sleep(min(waiter.barrier.poke_seconds, waiter.seconds_to_next_alert))
        if present and present.refusal:  # it arms as of its first try after an outage, but not after a refusal
            waiter.begin_again()


def _has_unjudged_claims(since_ms: int, stored: Stored) -> bool:
    """Whether a period may have been claimed, and late, while nobody was alerting."""
    state = current.state_in_force(stored)
    oldest = stored.receipts[0].claim if stored.receipts else state and state.last_claim
    return bool(oldest and oldest.firing.closed_ms > since_ms)


async def _progress(
    waiter: Waiter, records: BarrierRecords, inbox: Inbox | None, state: State, stored: Stored
) -> Progress:
    """Where to go on from. It is stored if it has applied orders, so that a firing which they undid is gone."""
    before = current.progress_from(state, stored.progress)
    stored = stored._replace(orders=await inbox.orders_for(before.cursor) if inbox else Orders())
    if effect.needs_claims(before, stored.orders):
        stored = await records.with_receipts(stored, effect.needs_receipts)
    progress = effect.reconsidered(waiter.barrier, state, before, stored)
    if progress.cursor.orders.last != before.cursor.orders.last:
        await records.write(PROGRESS, progress)
    old = current.state_in_force(stored)
    if old and not old.arming.jobs and current.goes_on_from(old, progress):  # an older format lacks what an edit needs
        await records.write(CHECKPOINT, replace(current.progress_from(state), cursor=current.last_cursor(stored)))
    return progress


def _note_faults(waiter: Waiter, inbox: Inbox | None) -> None:
    """The watcher itself has none, if it has come this far."""
    waiter.reporter.show_fault(fault := inbox.fault if inbox else "")
    if waiter.alerter and fault:
        waiter.alerter.observe_fault(fault)
    elif waiter.alerter:
        waiter.alerter.observe_no_fault()


async def _has_new_orders(inbox: Inbox | None, progress: Progress) -> bool:
    return inbox is not None and bool(effect.new_orders(progress, await inbox.orders_for(progress.cursor)))


async def _next_firing(
    waiter: Waiter, records: BarrierRecords, inbox: Inbox | None, saved: Progress
) -> Progress | None:
    """Waits for a firing, and stores it. None if the state moves on meanwhile, or an order comes."""
    compared_ms, kept = waiter.pollers.now_ms(), saved

    async def decide(evaluation: Evaluation) -> Literal["fired", "moved"] | None:
        nonlocal saved, kept, compared_ms
        progress = waiter.wait.progress
        assert progress is not None
        if await _has_new_orders(inbox, progress):
            return "moved"
        is_news, needs_checkpoint = waiting.is_worth_saving(progress, saved), waiting.needs_checkpoint(progress, kept)
        if is_news or needs_checkpoint or evaluation.at_ms - compared_ms >= waiting.QUIET_MS:
            compared_ms = evaluation.at_ms
            if await records.has_moved_from(progress):
                return "moved"
        if needs_checkpoint:
            await records.write(CHECKPOINT, progress)
            kept = progress
        if is_news:
            await records.write(PROGRESS, progress)
            saved = progress
        _note_faults(waiter, inbox)
        return "fired" if progress.firing else None

    waiter.go_on_from(saved)
    return saved if await waiter.until(decide) == "fired" else None


async def _announce(
    waiter: Waiter, records: BarrierRecords, inbox: Inbox | None, found: Progress
) -> AsyncGenerator[dict[str, Any], None]:
    pollers, fired = waiter.pollers, claiming.fired_in(waiter.barrier, found)
    assert fired is not None
    event = {"firing_id": fired.firing_id, "run_ids": [str(c.run_id) for c in fired.firing.completions]}
    event |= {"period": fired.firing.period} if fired.firing.period else {}
    _note_faults(waiter, inbox)
    _read_past(waiter, found)
    began_ms, seconds = pollers.now_ms(), FIRST_REPEAT_SECONDS
    queue = _queues.setdefault(pollers, _Queue())
    queue.announcing.add(waiter)
    queue.on_first_event.add(waiter)
    try:
        while True:
            if not (inbox and inbox.fault):  # the claim would fail
                yield event
            sent_ms, most_ahead = pollers.now_ms(), queue.ahead_of(waiter)
            while pollers.now_ms() < queue.overdue_ms(waiter, sent_ms, most_ahead) + seconds * SECOND:
                if (latest := await waiter.with_results(found, at_all=waiter.barrier.in_order)).firing is None:
                    await records.write(PROGRESS, latest)
                    return
                if latest != found:
                    _read_past(waiter, found := latest)
                if waiter.alerter or found.backlog < LONG_BACKLOG or not waiter.reporter.has_just_reported:
                    evaluation = await waiter.subscription.evaluate(advance=False)
                    waiter.alert(evaluation, fired)
                    waiter.reporter.tell_unclaimed(evaluation, waiter.wait, fired, began_ms)
                await asyncio.sleep(max(seconds / READS_PER_EVENT, len(queue.announcing) / READS_PER_SECOND))
                if await records.has_moved_from(found):
                    queue.moved_ms = pollers.now_ms()
                    return
                if await _has_new_orders(inbox, found):
                    return
                _note_faults(waiter, inbox)
                most_ahead = max(most_ahead, queue.ahead_of(waiter))
            queue.on_first_event.discard(waiter)
            seconds = min(2 * seconds, LAST_REPEAT_SECONDS)
    finally:
        queue.announcing.discard(waiter)
        queue.on_first_event.discard(waiter)


def _read_past(waiter: Waiter, found: Progress) -> None:
    waiter.go_on_from(replace(found, cursor=claiming.cursor_after(found)))
    waiter.subscribe()


class _Queue:
    """The watchers of one process that have a firing. They cannot see DAG runs, and guess their wait from this."""

    def __init__(self) -> None:
        self.announcing: set[Waiter] = set()
        self.on_first_event: set[Waiter] = set()  # those whose DAG run is presumably on its way
        self.moved_ms = 0  # when a firing was last found claimed

    def ahead_of(self, waiter: Waiter) -> int:
        """Airflow may take DAG runs in any order, so all the others count."""
        return len(self.on_first_event) - (waiter in self.on_first_event)

    def overdue_ms(self, waiter: Waiter, sent_ms: int, most_ahead: int) -> int:
        """When an event's turn has passed: all the others have had time for theirs, or the queue has stood still."""
        stood_still_ms = max(sent_ms, self.moved_ms) + self.ahead_of(waiter) * CLAIM_MS
        return min(sent_ms + most_ahead * CLAIM_MS, stood_still_ms)


_queues: WeakKeyDictionary[Pollers, _Queue] = WeakKeyDictionary()

"""How a task takes a firing. With a cursor, one write moves it and records the claim; a window needs no write.

The store has no compare-and-set, so the task must be the only writer of the state while this runs.
"""

import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from airflow_provider_xws.core.alerts.owed import failure_shown
from airflow_provider_xws.core.engine.evaluation import Evaluation
from airflow_provider_xws.core.explain.report import report_of
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.cursor import Cursor
from airflow_provider_xws.core.model.errors import AccessError, MismatchError, StateError, StoreDownError, XwsError
from airflow_provider_xws.core.model.report import Report
from airflow_provider_xws.core.orders import effect
from airflow_provider_xws.core.protocol import arming, claiming, following, waiting
from airflow_provider_xws.core.protocol.arming import Claimant
from airflow_provider_xws.core.protocol.claiming import Check, Commit, Fired, Retake, Spare
from airflow_provider_xws.core.stored import codec, current
from airflow_provider_xws.core.stored.records import ALERTS, Alerts, Definition, Progress, State, Stored, Wait
from airflow_provider_xws.polling.pollers import Pollers
from airflow_provider_xws.polling.subscription import Subscription
from airflow_provider_xws.runtime.alerts import Alerter, Channel
from airflow_provider_xws.runtime.arming import check_name, ensure_armed
from airflow_provider_xws.runtime.records import BarrierRecords
from airflow_provider_xws.runtime.refire import made_whole
from airflow_provider_xws.runtime.reporter import Log, Reporter
from airflow_provider_xws.runtime.takeover import taken_over
from airflow_provider_xws.runtime.wait import Timeout, Waiter, timeout_of

log = logging.getLogger(__name__)


class NotFired(NamedTuple):
    wait: Wait  # to go on with
    report: Report
    timeout: Timeout  # what to say if the wait ends here
    is_over: bool


async def claim_firing(
    pollers: Pollers,
    barrier: Barrier,
    wait: Wait,
    log: Log,
    records: BarrierRecords,
    claimant: Claimant,
    channel: Channel | None = None,
) -> Fired | NotFired:
    """One check of a barrier with a cursor: a sensor's, or the claim of an asset's."""

    async def check(waiter: Waiter) -> Fired | NotFired:
        while (outcome := await _claim(waiter, records, claimant)) is None:
            pass
        return outcome

    return await _on_worker(check, pollers, barrier, wait, log, channel, records)


async def hand_over(
    pollers: Pollers,
    barrier: Barrier,
    wait: Wait,
    records: BarrierRecords | None = None,
    claimant: Claimant | None = None,
) -> NotFired | None:
    """Leaves the first check to a sensor's trigger, whose reads are shared. None if the worker has to make it.

    A window has no records.
    """
    if waiting.is_short(wait):
        return None
    if records and claimant:
        if not records.is_saved(stored := await records.read()):
            return None
        wait = waiting.handed_over(barrier, await _for_claim(records, stored, claimant), wait, claimant)
    if wait.progress is None:
        return None
    subscription = Subscription(pollers, current.located(barrier, wait.progress.arming))
    return _not_fired(wait, subscription.evaluate_unread(wait.progress.cursor))


async def check_window(
    pollers: Pollers, barrier: Barrier, wait: Wait, log: Log, channel: Channel | None = None
) -> Fired | NotFired:
    """One check of a barrier with `since` or `for_date`."""

    async def check(waiter: Waiter) -> Fired | NotFired:
        evaluation = await waiter.check()
        return claiming.fired_in(barrier, waiter.wait.progress) or _not_fired(waiter.wait, evaluation)

    return claiming.fired_in(barrier, wait.progress) or await _on_worker(check, pollers, barrier, wait, log, channel)


async def with_alerts(wait: Wait, records: BarrierRecords) -> Wait:
    """For a sensor with `on_alert`, which must not repeat what its earlier DAG runs have sent."""
    return wait if wait.alerts else replace(wait, alerts=await records.alerts())


async def resume(event: Mapping[str, Any], records: BarrierRecords | None) -> Wait | Timeout:
    """Takes in a trigger's event. After a time-out the cursor is stored, which saves the next wait some reading."""
    wait = codec.from_text(Wait, event["resume"]) if "resume" in event else None
    if records and wait and wait.alerts:
        await _keep_alerts(records, wait.alerts)
    if event.get("cause") == "mismatch":
        raise MismatchError(event["message"])
    if wait is None or event["status"] == "error":
        raise AccessError(event["message"])
    if event["status"] != "timeout":
        return wait
    if records and wait.progress:
        state = (await records.read()).state
        if state and not state.successor and current.goes_on_from(state, wait.progress):
            await records.save(replace(state, cursor=wait.progress.cursor))
    return Timeout(event["message"], event.get("window_closed", False))


async def _on_worker(
    check: Callable[[Waiter], Awaitable[Fired | NotFired]],
    pollers: Pollers,
    barrier: Barrier,
    wait: Wait,
    log: Log,
    channel: Channel | None,
    records: BarrierRecords | None = None,
) -> Fired | NotFired:
    """Makes the check, and then sends the alerts that it found, even if it failed."""
    alerter = channel and Alerter(pollers, channel, log, wait.alerts, on_triggerer=False)

    async def send_alerts() -> None:
        if alerter:
            await alerter.flush()
        if alerter and records and alerter.record != wait.alerts:
            await _keep_alerts(records, alerter.record)

    try:
        async with Waiter(pollers, barrier, wait, Reporter(pollers, log), alerter, records=records) as waiter:
            outcome = await check(waiter)
    except XwsError:
        await send_alerts()
        raise
    await send_alerts()
    if isinstance(outcome, Fired):
        return outcome._replace(report=waiter.latest and report_of(waiter.latest))
    if alerter is None:
        return outcome
    report = replace(outcome.report, alert_failure=failure_shown(alerter.record, pollers.now_ms()))
    return outcome._replace(wait=replace(outcome.wait, alerts=alerter.record), report=report)


async def _keep_alerts(records: BarrierRecords, alerts: Alerts) -> None:
    with suppress(StoreDownError):  # at worst an alert is repeated, which is no reason to fail the task
        await records.write(ALERTS, alerts)


async def _for_claim(records: BarrierRecords, stored: Stored, claimant: Claimant) -> Stored:
    """With the orders, and the receipts that they or this DAG run call for.

    Orders that are corrupt stop a firing, as it is committed. Until then the barrier waits and alerts as usual.
    """

    def needs_receipts(read: Stored) -> bool:
        state = current.state_in_force(read)
        return state is not None and (
            claiming.needs_receipts(state, read.claims, claimant) or effect.needs_receipts(read)
        )

    try:
        stored = stored._replace(orders=await records.orders())
    except StoreDownError:
        raise
    except StateError as error:
        log.warning("The barrier's orders cannot be read, so it cannot fire. %s", error)
    return await records.with_receipts(stored, needs_receipts)


async def _claim(waiter: Waiter, records: BarrierRecords, claimant: Claimant) -> Fired | NotFired | None:
    """None if it has passed over a firing or met a new order, and so has to look again."""
    barrier, stored = waiter.barrier, await records.read()
    if records.siblings:
        stored = await taken_over(waiter, records, stored, records.siblings, claimant)
    if records.watched:
        await check_name(barrier, records, stored, Definition(dag_id=claimant.dag_id, file=claimant.file))
    stored = await _for_claim(records, stored, claimant)
    arming.refuse_contradiction(stored, waiter.wait)
    match claiming.decide_claim(barrier, stored, waiter.wait, claimant):
        case Retake(state, fired):
            waiter.reporter.log.info("This DAG run has claimed a firing before, and takes the same one again.")
            await records.write_marker(state)  # the try that claimed it may have failed to
            return fired
        case Commit(state, found):
            if (found := await waiter.with_results(found, at_all=True)).firing is None:
                return await _check(waiter, records, stored, found, claimant)
            found = await _newest(waiter, found) if barrier.wants_newest else found
            return await _commit(waiter, records, state, found, claimant)
        case Spare(state):
            unread = Subscription(waiter.pollers, current.located(barrier, state.arming)).evaluate_unread(state.cursor)
            return _not_fired(waiter.wait, unread)
        case Check(found):
            return await _check(waiter, records, stored, found, claimant)


async def _check(
    waiter: Waiter, records: BarrierRecords, stored: Stored, found: Progress | None, claimant: Claimant
) -> Fired | NotFired | None:
    state, present = await ensure_armed(waiter, records, stored, claimant)
    if present:
        return _not_fired(waiter.wait, present)
    assert state is not None
    waiter.go_on_from(effect.reconsidered(waiter.barrier, state, found, stored))
    try:
        evaluation = await waiter.check()
    except (AccessError, MismatchError):
        # The next step may be an edit, which has to know what the barrier has seen.
        if not records.watched and waiter.latest and not waiter.latest.verdict.firing:
            await records.save(replace(state, cursor=waiter.latest.verdict.cursor))
        raise
    progress = waiter.wait.progress
    assert progress is not None
    if progress.firing:
        if (progress := await waiter.with_results(progress, at_all=True)).firing is None:
            return await _check(waiter, records, stored._replace(is_recovered=False), progress, claimant)
        return await _commit(waiter, records, state, progress, claimant)
    if not records.watched:  # else the watcher's progress is the checkpoint
        await records.save(replace(state, cursor=progress.cursor))
    return _not_fired(waiter.wait, evaluation)


async def _newest(waiter: Waiter, found: Progress) -> Progress:
    """The task may have queued for long, and a newer firing of that group may have come."""
    waiter.go_on_from(replace(found, firing=None))
    waiter.subscribe()
    return claiming.newest(found, await waiter.subscription.check())


async def _commit(
    waiter: Waiter, records: BarrierRecords, state: State, found: Progress, claimant: Claimant
) -> Fired | None:
    barrier, log = waiter.barrier, waiter.reporter.log
    trimmed = replace(found, cursor=await _without_ended(waiter, records, found))
    whole: Progress | None = trimmed
    if found.firing and found.firing.again:
        earlier = claiming.earlier_firing(found, await records.last_claim(state, found.firing.subject))
        whole = earlier and await made_whole(waiter, trimmed, earlier)
    if effect.new_orders(found, await records.orders()):  # after all that may take long
        waiter.go_on_from(found)
        return None
    state = arming.kept(barrier, state, {}) or state
    if records.watched and state.sequence == 0:  # until now only the watcher has had a copy, and it will replace that
        await records.write_marker(state)
    if whole is None:
        state, notice = claiming.pass_over(barrier, state, trimmed)
        await records.save_claim(state, None)
        log.warning("%s", notice)
        return None
    state, fired = claiming.commit(barrier, state, whole, claimant, waiter.pollers.now_ms())
    await records.save_claim(state, claiming.receipt_of(barrier, state))
    return fired


async def _without_ended(waiter: Waiter, records: BarrierRecords, found: Progress) -> Cursor:
    """The firings that need no more following go from the cursor into their receipts."""
    follower = waiter.follower
    assert follower is not None
    cursor, ended = following.without_ended(found.cursor, follower.seen, waiter.pollers.now_ms())
    await records.close_receipts(found.sequence, {each: follower.launches_of(each) for each in ended})
    return cursor


def _not_fired(wait: Wait, evaluation: Evaluation) -> NotFired:
    return NotFired(wait, report_of(evaluation), timeout_of(evaluation), waiting.has_timed_out(wait, evaluation))

"""All that a trigger does. It claims nothing, and hands what it has found to the worker."""

import asyncio
from typing import Any

from airflow_provider_xws.core.engine.evaluation import Evaluation
from airflow_provider_xws.core.explain.report import report_of
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.errors import AccessError, MismatchError, StateError, XwsError
from airflow_provider_xws.core.orders import effect
from airflow_provider_xws.core.protocol import claiming, waiting
from airflow_provider_xws.core.stored import codec
from airflow_provider_xws.core.stored.records import CHECKPOINT, Published, Wait
from airflow_provider_xws.core.times import SECOND
from airflow_provider_xws.polling.pollers import Pollers
from airflow_provider_xws.runtime.alerts import Alerter, Channel
from airflow_provider_xws.runtime.inbox import Inbox, listening
from airflow_provider_xws.runtime.records import BarrierRecords
from airflow_provider_xws.runtime.reporter import Log, Publish, Reporter
from airflow_provider_xws.runtime.wait import Waiter, timeout_of

UNARMED_PAUSE_SECONDS = 10
FIRST_CHECK_AGE_SECONDS = 60  # of the reads and connections that it may use


def error_event(error: XwsError) -> dict[str, Any]:
    """A mismatch is marked, since `soft_fail` skips for it and for no other error."""
    event = {"status": "error", "message": str(error)}
    return event | {"cause": "mismatch"} if isinstance(error, MismatchError) else event


async def trigger_event(
    pollers: Pollers,
    barrier: Barrier,
    wait: Wait,
    log: Log,
    publish: Publish | None,
    *,
    handed_over: bool = False,
    records: BarrierRecords | None = None,
    inbox: Inbox | None = None,
    channel: Channel | None = None,
    name: str = "",
) -> dict[str, Any]:
    """The event has the wait under "resume". Its status is "pending" if a worker has to look.

    With `handed_over`, no worker has checked. The caches may then be older than the task.
    `name` tags the gauges of a barrier that has no `records`.
    """
    began_ms = pollers.now_ms()
    if wait.progress is None:  # or it would hand the task straight back to a worker that cannot reach a workspace
        await asyncio.sleep(min(barrier.poke_seconds, UNARMED_PAUSE_SECONDS))
    if handed_over:
        wait = waiting.taken_over(wait, began_ms)
    reporter = Reporter(pollers, log, publish, records.name if records else name)
    alerter = channel and Alerter(pollers, channel, log, wait.alerts, on_triggerer=True)
    watched_from_ms = wait.started_ms if began_ms - wait.started_ms > barrier.poke_seconds * SECOND else None
    async with (
        Waiter(pollers, barrier, wait, reporter, alerter, records=records, watched_from_ms=watched_from_ms) as waiter,
        reporter,
        listening(pollers, inbox, waiter.subscription.wake),
    ):
        event = await _Trigger(waiter, began_ms, records, inbox, handed_over=handed_over).wait()
        if alerter and event["status"] == "error":  # a credential that is refused fails many sensors, seconds apart
            await alerter.finish_gathering()
        await waiter.leave_alerts_behind()

    if event["status"] == "fired" and (fired := claiming.fired_in(barrier, waiter.wait.progress)):
        event |= fired.outputs()
        if waiter.latest:  # the worker stores it, so that no firing waits for a write
            event["report"] = codec.encode(Published(report=report_of(waiter.latest)))
    return event | {"resume": codec.to_text(waiter.wait)}


class _Trigger:
    def __init__(
        self, waiter: Waiter, began_ms: int, records: BarrierRecords | None, inbox: Inbox | None, *, handed_over: bool
    ) -> None:
        self._waiter, self._records, self._inbox = waiter, records, inbox
        self._began, self._began_ms = waiter.wait, began_ms
        self._checkpoint = waiter.wait.progress
        self._handed_over = handed_over
        self._may_be_stale = handed_over  # what it has read may be from before the task began
        self._was_always_refused = handed_over

    async def wait(self) -> dict[str, Any]:
        waiter = self._waiter
        if self._handed_over:
            waiter.subscription.refresh(FIRST_CHECK_AGE_SECONDS)
        try:
            return await waiter.until(self._decide) if await self._apply_orders() else {"status": "pending"}
        except XwsError as error:
            if self._handed_over and not waiter.wait.checked:
                return {"status": "pending"}  # the worker checks for itself, and fails if it finds the same
            if waiter.alerter:  # the worker has to store what was sent
                return error_event(error)
            raise

    async def _decide(self, evaluation: Evaluation) -> dict[str, Any] | None:
        """None while it has to wait on."""
        waiter = self._waiter
        self._was_always_refused &= bool(evaluation.required_refusal)
        status = waiting.decide_trigger(waiter.wait, evaluation, self._began_ms)
        if self._may_be_stale and waiting.is_perishable(waiter.barrier, status):
            self._may_be_stale = False
            waiter.subscription.refresh((waiter.pollers.now_ms() - self._began_ms) / SECOND)
            return None
        if status == "fired":
            return {"status": "fired"}

        if not await self._apply_orders() or status == "pending":
            return {"status": "pending"}
        if status == "timeout":
            if self._was_always_refused:  # `soft_fail` must not skip what would have failed a first check
                raise AccessError(evaluation.refusal)
            return {"status": "timeout", **timeout_of(evaluation)._asdict()}
        if waiting.must_be_stored(self._began, waiter.wait, evaluation) or not await self._keep_checkpoint():
            return {"status": "pending"}
        return None

    async def _apply_orders(self) -> bool:
        """False if that takes a worker: a trigger cannot read its sensor's state."""
        waiter, progress = self._waiter, self._waiter.wait.progress
        if self._inbox is None or progress is None:
            return True
        orders = await self._inbox.orders_for(progress.cursor)
        waiter.reporter.show_fault(self._inbox.fault)
        if effect.needs_claims(progress, orders):
            return False
        if effect.new_orders(progress, orders):
            waiter.go_on_from(effect.applied(waiter.barrier, progress, orders))
            waiter.subscribe()
            waiter.subscription.wake()
        return True

    async def _keep_checkpoint(self) -> bool:
        """False if that takes a worker. A clear ends a trigger unheard, and an edit must know what it passed over.

        An edit of a barrier with `period` reads the open periods again, and so needs none.
        """
        progress = self._waiter.wait.progress
        if not (self._records and progress and self._checkpoint) or self._waiter.barrier.periods:
            return True
        if waiting.needs_checkpoint(progress, self._checkpoint):
            try:
                await self._records.write(CHECKPOINT, progress)
            except StateError:
                return False
            self._checkpoint = progress
        return True

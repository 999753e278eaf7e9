"""A wait for one firing, which may pass between workers and triggers many times. Watchers use the same loop."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, NamedTuple, Self, TypeVar

from airflow_provider_xws.core import codec
from airflow_provider_xws.core.alerts.owed import Outlook, Situation, failure_shown
from airflow_provider_xws.core.barrier import Evaluation
from airflow_provider_xws.core.cursor import Periods
from airflow_provider_xws.core.errors import AccessError, MismatchError, StateError, XwsError
from airflow_provider_xws.core.protocol import arming, claiming, ordering, waiting
from airflow_provider_xws.core.protocol.claiming import Fired
from airflow_provider_xws.core.records import CHECKPOINT, Progress, Published, Wait
from airflow_provider_xws.core.spec import Barrier
from airflow_provider_xws.core.times import SECOND
from airflow_provider_xws.polling.pollers import Pollers
from airflow_provider_xws.polling.subscription import Subscription
from airflow_provider_xws.runtime.alerts import Alerter, Channel
from airflow_provider_xws.runtime.orders import Inbox, listening
from airflow_provider_xws.runtime.records import BarrierRecords
from airflow_provider_xws.runtime.report import Log, Publish, Reporter

UNARMED_PAUSE_SECONDS = 10
FIRST_CHECK_AGE_SECONDS = 60  # of the reads and connections that it may use

T = TypeVar("T")


class Timeout(NamedTuple):
    message: str
    window_closed: bool = False


class Waiter:
    """Takes a barrier's evaluations into its `wait`, and reports them. A watcher's never raises for a refusal."""

    def __init__(
        self,
        pollers: Pollers,
        barrier: Barrier,
        wait: Wait,
        reporter: Reporter,
        alerter: Alerter | None = None,
        *,
        may_fail: bool = True,
    ):
        self.pollers = pollers
        self.barrier = barrier
        self.wait = wait
        self.reporter = reporter
        self.subscription = Subscription(pollers, barrier)
        self.alerter = alerter
        self.latest: Evaluation | None = None
        self._may_fail = may_fail
        self._outlook = Outlook()
        if alerter:
            alerter.call_on_failure(self.subscription.wake)  # so that the report says so

    async def __aenter__(self) -> Self:
        await self.subscription.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.subscription.__aexit__()
        if self.alerter:
            await self.alerter.stop()

    @property
    def seconds_to_next_alert(self) -> float:
        """Until one may come due with no run changing."""
        return (self._outlook.wake_ms - self.pollers.now_ms()) / SECOND

    def go_on_from(self, progress: Progress | None, earlier: Periods | None = None) -> None:
        self.wait = replace(self.wait, progress=progress, earlier=earlier)

    def begin_again(self) -> None:
        self.wait = Wait(started_ms=self.pollers.now_ms(), told=self.wait.told)

    def observe(self, evaluation: Evaluation) -> Evaluation:
        self.latest = evaluation
        try:
            if self._may_fail:
                waiting.refuse_waiting(self.wait, evaluation, self.pollers.settings.error_grace_ms)
            elif evaluation.refusal:  # no task fails for it, so it has to show somewhere
                self.pollers.meter.count("watcher_errors")
        except AccessError:
            self.alert(evaluation, is_failing=True)
            raise
        self.alert(evaluation)
        self.wait = self.reporter.tell(evaluation, waiting.observe(self.wait, evaluation))
        return evaluation

    def alert(self, evaluation: Evaluation, unclaimed: Fired | None = None, *, is_failing: bool = False) -> None:
        if self.alerter:
            grace_ms = self.pollers.settings.error_grace_ms
            self._outlook = self.alerter.observe(Situation(evaluation, self.wait, grace_ms, (), unclaimed, is_failing))
            self.subscription.read_after(self._outlook.read_after_ms)
            self.reporter.show_alert_failure(failure_shown(self.alerter.record, evaluation.at_ms))

    def subscribe(self) -> None:
        """Has the subscription go on from the wait's progress."""
        if progress := self.wait.progress:
            barrier = arming.located(self.barrier, progress.arming)
            needs_present = barrier.wants_newest or bool(self.alerter and barrier.periods)
            self.subscription.start(barrier, progress.cursor, one_firing=not needs_present)

    async def check(self) -> Evaluation:
        """One evaluation, as a worker makes it."""
        self.subscribe()
        return self.observe(await self.subscription.check())

    async def until(self, decide: Callable[[Evaluation], Awaitable[T | None]]) -> T:
        """Evaluates at each change, until `decide` has an answer."""
        self.subscribe()
        subscription = self.subscription
        while True:
            evaluation = self.observe(
                await (subscription.evaluate() if self.wait.progress else subscription.evaluate_present())
            )
            if firing := self.wait.progress and self.wait.progress.firing:
                self.pollers.meter.timing("firing_delay", max(evaluation.at_ms - firing.closed_ms, 0))
            if (answer := await decide(evaluation)) is not None:
                return answer
            seconds = (waiting.wake_ms(self.wait, evaluation) - self.pollers.now_ms()) / SECOND
            await subscription.changed(min(seconds, self.seconds_to_next_alert))


def timeout_of(evaluation: Evaluation) -> Timeout:
    closed = evaluation.verdict.closed
    why = "The window has closed" if closed else "Timed out"
    return Timeout(f"{why} with no firing. {evaluation.report()}", closed)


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
) -> dict[str, Any]:
    """All that a trigger does. It claims nothing, and hands what it has found to the worker under "resume".

    With `handed_over`, no worker has checked. The caches may then be older than the task.
    """
    began_ms, kept = pollers.now_ms(), wait.progress
    may_be_stale = is_always_refused = handed_over
    if wait.progress is None:  # or it would hand the task straight back to a worker that cannot reach a workspace
        await asyncio.sleep(min(barrier.poke_seconds, UNARMED_PAUSE_SECONDS))

    async def keep_checkpoint(records: BarrierRecords) -> bool:
        """False if that takes a worker. A clear ends a trigger unheard, and an edit must know what it passed over."""
        nonlocal kept
        progress = waiter.wait.progress
        if progress and kept and not barrier.periods and waiting.needs_checkpoint(progress, kept):
            try:
                await records.write(CHECKPOINT, kept := progress)
            except StateError:
                return False
        return True

    async def decide(evaluation: Evaluation) -> dict[str, Any] | None:
        nonlocal may_be_stale, is_always_refused
        is_always_refused = is_always_refused and bool(evaluation.required_refusal)
        status = waiting.decide_trigger(waiter.wait, evaluation, began_ms)
        if may_be_stale and waiting.is_perishable(barrier, status):
            may_be_stale = False
            waiter.subscription.refresh((pollers.now_ms() - began_ms) / SECOND)
            return None
        if inbox and status != "fired" and not await _take_up_orders(waiter, inbox):
            return {"status": "pending"}
        if status is None and waiting.must_be_stored(wait, waiter.wait, evaluation):
            return {"status": "pending"}
        if status is None and records and not await keep_checkpoint(records):
            return {"status": "pending"}
        if status == "timeout" and is_always_refused:  # `soft_fail` must not skip what would have failed a first check
            raise AccessError(evaluation.refusal)
        if status == "timeout":
            return {"status": status, **timeout_of(evaluation)._asdict()}
        return {"status": status} if status else None

    wait = waiting.taken_over(wait, began_ms) if handed_over else wait
    reporter = Reporter(pollers, log, publish)
    alerter = channel and Alerter(pollers, channel, log, wait.alerts, on_triggerer=True)
    async with (
        Waiter(pollers, barrier, wait, reporter, alerter) as waiter,
        reporter,
        listening(pollers, inbox, waiter.subscription.wake),
    ):
        if handed_over:
            waiter.subscription.refresh(FIRST_CHECK_AGE_SECONDS)
        try:
            may_wait = inbox is None or await _take_up_orders(waiter, inbox)
            event = await waiter.until(decide) if may_wait else {"status": "pending"}
        except XwsError as error:
            if handed_over and not waiter.wait.checked:
                event = {"status": "pending"}  # the worker checks for itself, and fails if it finds the same
            elif alerter:
                event = error_event(error)
            else:
                raise
        if alerter:
            waiter.wait = replace(waiter.wait, alerts=await alerter.leave_behind())
    if event["status"] == "fired" and (fired := claiming.fired_in(barrier, waiter.wait.progress)):
        event |= {"group": None} | fired.outputs()
        if waiter.latest:  # the worker stores it, so that no firing waits for a write
            event["report"] = codec.encode(Published(report=waiter.latest.report()))
    return event | {"resume": codec.to_text(waiter.wait)}


async def _take_up_orders(waiter: Waiter, inbox: Inbox) -> bool:
    """False if that takes a worker: a trigger cannot read its sensor's state."""
    if (progress := waiter.wait.progress) is None:
        return True
    orders = await inbox.orders_for(progress.cursor)
    waiter.reporter.show_fault(inbox.fault)
    if ordering.needs_claims(progress, orders):
        return False
    if ordering.new_orders(progress, orders):
        waiter.go_on_from(ordering.taken_up(waiter.barrier, progress, orders))
        waiter.subscribe()
        waiter.subscription.wake()
    return True

"""A wait for one firing, which may pass between workers and triggers many times. Watchers use the same loop."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import NamedTuple, Self, TypeVar

from airflow_provider_xws.core.alerts.owed import Outlook, Situation, failure_shown
from airflow_provider_xws.core.engine.evaluation import Evaluation
from airflow_provider_xws.core.explain.report import report_of
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.cursor import Periods
from airflow_provider_xws.core.model.errors import AccessError
from airflow_provider_xws.core.protocol import waiting
from airflow_provider_xws.core.protocol.claiming import Fired
from airflow_provider_xws.core.stored import current
from airflow_provider_xws.core.stored.records import Progress, Wait
from airflow_provider_xws.core.times import SECOND
from airflow_provider_xws.polling.pollers import Pollers
from airflow_provider_xws.polling.subscription import Subscription
from airflow_provider_xws.runtime.alerts import Alerter
from airflow_provider_xws.runtime.follower import Follower
from airflow_provider_xws.runtime.records import BarrierRecords
from airflow_provider_xws.runtime.reporter import Reporter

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
        records: BarrierRecords | None = None,
        may_fail: bool = True,
        watched_from_ms: int | None = None,
    ):
        self.pollers = pollers
        self.barrier = barrier
        self.wait = wait
        self.reporter = reporter
        self.subscription = Subscription(pollers, barrier, watched_from_ms)
        self.alerter = alerter
        self.follower = Follower(pollers, barrier, records) if records else None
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
            looked_ms = self.follower.looked_ms if self.follower else 0
            situation = Situation(evaluation, self.wait, grace_ms, (), unclaimed, is_failing, looked_ms)
            self._outlook = self.alerter.observe(situation)
            self.subscription.read_after(self._outlook.read_after_ms)
            self.reporter.show_alert_failure(failure_shown(self.alerter.record, evaluation.at_ms))

    async def leave_alerts_behind(self) -> None:
        """Into the wait, for whoever goes on with it."""
        if self.alerter:
            self.wait = replace(self.wait, alerts=await self.alerter.leave_behind())

    def subscribe(self) -> None:
        """Has the subscription go on from the wait's progress."""
        if progress := self.wait.progress:
            barrier = current.located(self.barrier, progress.arming)
            needs_present = barrier.wants_newest or bool(self.alerter and barrier.periods)
            is_watcher = not self._may_fail  # it reports from an evaluation of its own
            self.subscription.start(barrier, progress.cursor, one_firing=not needs_present, is_brief=is_watcher)

    async def with_results(self, progress: Progress, *, at_all: bool = False) -> Progress:
        return await self.follower.follow(progress, at_all=at_all) if self.follower else progress

    async def _follow(self) -> bool:
        """Takes the latest results into the wait, and says whether there were any."""
        if (before := self.wait.progress) is None or (progress := await self.with_results(before)) == before:
            return False
        self.go_on_from(progress)
        return True

    async def check(self) -> Evaluation:
        """One evaluation, as a worker makes it."""
        await self._follow()
        self.subscribe()
        return self.observe(await self.subscription.check())

    async def until(self, decide: Callable[[Evaluation], Awaitable[T | None]]) -> T:
        """Evaluates at each change, until `decide` has an answer."""
        self.subscribe()
        subscription = self.subscription
        while True:
            if await self._follow():
                self.subscribe()
            evaluation = self.observe(
                await (subscription.evaluate() if self.wait.progress else subscription.evaluate_present())
            )
            if firing := self.wait.progress and self.wait.progress.firing:
                self.pollers.meter.timing("firing_delay", max(evaluation.at_ms - firing.closed_ms, 0))
            if (answer := await decide(evaluation)) is not None:
                return answer
            seconds = (waiting.wake_ms(self.wait, evaluation) - self.pollers.now_ms()) / SECOND
            seconds = min(seconds, self.follower.seconds_to_next_look) if self.follower else seconds
            await subscription.changed(min(seconds, self.seconds_to_next_alert))


def timeout_of(evaluation: Evaluation) -> Timeout:
    closed = evaluation.verdict.is_window_over
    why = "The window has closed" if closed else "Timed out"
    return Timeout(f"{why} with no firing. {report_of(evaluation)}", closed)

"""Says what a barrier waits for, when that changes: in its log, on the page and in the metrics."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, Self

from airflow_provider_xws.core.alerts.standing import Standing, standing_of
from airflow_provider_xws.core.engine.evaluation import Evaluation
from airflow_provider_xws.core.explain.report import report_digest, report_of
from airflow_provider_xws.core.model.report import Report
from airflow_provider_xws.core.protocol import waiting
from airflow_provider_xws.core.protocol.claiming import Fired
from airflow_provider_xws.core.stored.records import Published, Wait
from airflow_provider_xws.core.text import listed, one_line
from airflow_provider_xws.core.times import MINUTE, iso, span_text
from airflow_provider_xws.polling.pollers import Pollers
from airflow_provider_xws.runtime.throttles import throttles_of

Publish = Callable[[Published], Awaitable[None]]

# The page says how long a run has been running, so it needs news even when there is no change.
REPUBLISH_MS = 9 * MINUTE


class Log(Protocol):
    def info(self, message: str, /, *args: Any) -> object: ...

    def warning(self, message: str, /, *args: Any) -> object: ...


class Reporter:
    """A trigger enters it, and so counts as a waiting barrier. A worker only calls `tell`."""

    def __init__(self, pollers: Pollers, log: Log, publish: Publish | None = None, name: str = "") -> None:
        self.log = log
        self._name = name  # the barrier's, for its gauges
        self._pollers = pollers
        self._publish = publish
        self._log_throttle, self._write_throttle = throttles_of(pollers)
        self._published = ""  # what the last published report was about
        self._published_ms = 0
        self._stuck = False
        self._standing = Standing()
        self._alert_failure = ""
        self._fault = ""

    async def __aenter__(self) -> Self:
        self._pollers.count_barriers("waiting", +1)
        self._pollers.gauges.add(self, self._name, lambda now_ms: self._standing.counts(now_ms))
        self._log_throttle.give_way()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._pollers.count_barriers("waiting", -1)
        self._pollers.gauges.remove(self)
        self._count_stuck(False)
        self._log_throttle.drop(self)
        self._log_throttle.give_way()
        await self._write_throttle.drop(self)

    @property
    def has_just_reported(self) -> bool:
        return self._pollers.now_ms() - self._published_ms < MINUTE

    def tell(self, evaluation: Evaluation, wait: Wait) -> Wait:
        """Returns the wait with what has been told, so that the next reporter repeats nothing."""
        verdict, self._standing = evaluation.verdict, standing_of(evaluation, wait)
        for notice in verdict.notices:
            self.log.warning("%s", notice)
        if verdict.firing:
            self._count_stuck(False)
            self._log_throttle.drop(self)
            return wait

        news, stuck_ms = report_digest(verdict.diagnosis), evaluation.stuck_ms
        self._count_stuck(stuck_ms is not None and evaluation.at_ms >= stuck_ms)
        overdue = [
            ms for ms in waiting.unwarned(wait, evaluation) if evaluation.at_ms >= ms + evaluation.stuck_after_ms
        ]
        if overdue and wait.progress:
            wait = replace(wait, progress=replace(wait.progress, warned_ms=overdue[-1]))
            self._warn_stuck(evaluation, _group_text(evaluation, overdue[-1]), report_of(evaluation))
        elif news != wait.told and evaluation.refusal:
            self._warn("Somebody has to act before it can fire.", report_of(evaluation))
        elif news != wait.told and any(trouble.kind == "over_limit" for _, trouble in evaluation.troubles):
            self._warn("A job cannot be read within the limits.", report_of(evaluation))
        elif news != wait.told:
            self._log_throttle.put(self, lambda: self.log.info("Waiting. %s", report_of(evaluation)))
        outdated = verdict.cursor.periods and [*verdict.cursor.periods.outdated]
        results = [(each.sequence, each.result) for each in verdict.cursor.followed if each.is_outstanding]
        after_redo = verdict.cursor.periods and verdict.cursor.periods.after_redo
        self._post(
            f"{news} {stuck_ms} {outdated} {after_redo} {results}",
            partial(report_of, evaluation),
            anyway=bool(overdue or verdict.notices),
        )
        return replace(wait, told=news)

    def tell_unclaimed(self, evaluation: Evaluation, wait: Wait, fired: Fired, ringing_since_ms: int) -> None:
        """The evaluation is of what comes after the firing."""
        self._standing = standing_of(evaluation, wait, fired.firing)
        closed_ms = fired.firing.closed_ms
        stuck_ms = waiting.unclaimed_stuck_ms(fired.firing, ringing_since_ms, evaluation.stuck_after_ms)

        def report() -> Report:
            period = f" for {fired.firing.period}" if fired.firing.period else ""
            headline = f"A firing of {iso(closed_ms)}{period} waits for a DAG run to claim it."
            return replace(
                report_of(evaluation), headline=headline, only_counts=False, opened_ms=closed_ms, stuck_ms=stuck_ms
            )

        if evaluation.at_ms >= stuck_ms and not self._stuck:
            self._warn_stuck(evaluation, ": check that its DAG has a claim task, and room for another run", report())
        self._count_stuck(evaluation.at_ms >= stuck_ms)
        self._post(fired.firing_id, report)

    def show_alert_failure(self, text: str) -> None:
        """In the reports from now on."""
        self._alert_failure = text

    def show_fault(self, text: str) -> None:
        """Something that keeps the barrier from firing, but not from waiting. It heads the reports from now on."""
        if text and text != self._fault:
            self.log.warning("%s", text)
        self._fault = text

    def tell_error(self, text: str) -> None:
        """For a watcher, which has no task to fail."""
        if not self._published.startswith(text):
            self.log.warning("The watcher cannot go on, and keeps trying. %s", text)
        self._post(text, lambda: Report(self._pollers.now_ms(), text, ()))

    def _warn_stuck(self, evaluation: Evaluation, detail: str, report: Report) -> None:
        self._pollers.meter.count("stuck")
        self._warn(f"Stuck for more than {span_text(evaluation.stuck_after_ms)}{detail}.", report)

    def _warn(self, text: str, report: Report) -> None:
        self._log_throttle.drop(self)
        self.log.warning("%s %s", text, report)

    def _count_stuck(self, stuck: bool) -> None:
        self._pollers.count_barriers("stuck", stuck - self._stuck)
        self._stuck = stuck

    def _post(self, about: str, report: Callable[[], Report], *, anyway: bool = False) -> None:
        now_ms, failure, fault = self._pollers.now_ms(), self._alert_failure, self._fault
        about += failure + fault

        def published() -> Published:
            shown = Report(now_ms, fault, ()) if fault else report()
            return Published(report=replace(shown, alert_failure=failure))

        if anyway or about != self._published or now_ms - self._published_ms > REPUBLISH_MS:
            self._published, self._published_ms = about, now_ms
            if publish := self._publish:
                self._write_throttle.put(self, lambda: publish(published()))


def _group_text(evaluation: Evaluation, opened_ms: int) -> str:
    if periods := [each.period.label for each in evaluation.verdict.diagnosis.periods if each.deadline_ms == opened_ms]:
        return f" at {listed(periods)}"
    name = next((name for name, group in evaluation.verdict.diagnosis.groups if group.opened_ms == opened_ms), "")
    return f" at {one_line(f'{evaluation.barrier.group_by}={name}', 80)}" if name else ""

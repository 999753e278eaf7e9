"""Says what a barrier waits for, when that changes: in its log, on the page and in the metrics."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, Protocol, Self

from airflow_provider_xws.core.report import Report
from airflow_provider_xws.core.text import digest
from airflow_provider_xws.core.times import MINUTE, SECOND, span_text
from airflow_provider_xws.delivery.records import Published
from airflow_provider_xws.watching.hub import Hub
from airflow_provider_xws.watching.watch import QUIET_SECONDS, Look

Publish = Callable[[dict[str, Any]], Awaitable[None]]

# The page says how long a run has been running, so it needs news even when there is no change.
REPUBLISH_MS = 9 * MINUTE


class Log(Protocol):
    def info(self, message: str, /, *args: Any) -> object: ...

    def warning(self, message: str, /, *args: Any) -> object: ...


class Narrator:
    """Its `told` and `warned_ms` can be handed to the next one, which then repeats nothing."""

    __slots__ = ("_hub", "_publish", "_published_ms", "_stuck", "log", "told", "warned_ms")

    def __init__(self, hub: Hub, log: Log, publish: Publish | None = None) -> None:
        self.log = log
        self.told = ""
        self.warned_ms: int | None = None
        self._hub = hub
        self._publish = publish
        self._published_ms = 0
        self._stuck = False

    def __enter__(self) -> Self:
        self._hub.barriers["waiting"] += 1
        return self

    def __exit__(self, *_: object) -> None:
        self._hub.barriers["waiting"] -= 1
        self._count_stuck(False)
        self._hub.outbox.drop(self)
        self._hub.log_pacer.drop(self)

    def tell(self, look: Look) -> None:
        for notice in look.verdict.notices:
            self.log.warning("%s", notice)
        if look.verdict.firing:
            self._count_stuck(False)
            self._hub.log_pacer.drop(self)
            return
        standing = look.verdict.standing
        causes = [(r.cause, r.run.run_id if r.run and r.cause != "satisfied" else 0) for r in standing.reasons]
        gist = digest(causes, standing.group, len(standing.groups), standing.confirm_ms)
        stuck = look.stuck_ms is not None and look.at_ms >= look.stuck_ms
        self._count_stuck(stuck)
        warn = stuck and self.warned_ms != standing.opened_ms
        if warn:
            self.warned_ms = standing.opened_ms
            self._hub.meter.count("stuck")
            self._hub.log_pacer.drop(self)
            self.log.warning("Stuck for more than %s. %s", span_text(look.stuck_after_ms), look.report())
        elif gist != self.told:
            self._hub.log_pacer.put(self, lambda: self.log.info("Waiting. %s", look.report()))
        if warn or gist != self.told or look.verdict.notices or look.at_ms - self._published_ms > REPUBLISH_MS:
            self.told, self._published_ms = gist, look.at_ms
            self._post(look.report)

    def headline(self, text: str, look: Look | None) -> None:
        """Publishes news that is about the barrier, not its jobs."""
        report = look.report() if look else Report(self._hub.now_ms(), "", ())
        self.told = ""
        self._post(lambda: replace(report, headline=text))

    def seconds_to_next_news(self, look: Look) -> float:
        if look.stuck_ms is None or self._stuck:
            return QUIET_SECONDS
        return min((look.stuck_ms - self._hub.now_ms()) / SECOND, QUIET_SECONDS)

    def _count_stuck(self, stuck: bool) -> None:
        self._hub.barriers["stuck"] += stuck - self._stuck
        self._stuck = stuck

    def _post(self, report: Callable[[], Report]) -> None:
        if publish := self._publish:
            self._hub.outbox.put(self, lambda: publish(Published(report=report()).to_json()))

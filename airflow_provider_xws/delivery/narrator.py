"""Says what a barrier waits for, when that changes: in its log, on the page and in the metrics."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, Protocol, Self

from airflow_provider_xws.core.report import Report
from airflow_provider_xws.core.text import digest, one_line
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
        self._hub.log_pacer.give_way()
        return self

    def __exit__(self, *_: object) -> None:
        self._hub.barriers["waiting"] -= 1
        self._count_stuck(False)
        self._hub.outbox.drop(self)
        self._hub.log_pacer.drop(self)
        self._hub.log_pacer.give_way()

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
        self._count_stuck(look.stuck_ms is not None and look.at_ms >= look.stuck_ms)
        overdue = [opened for opened in self._unwarned(look) if look.at_ms >= opened + look.stuck_after_ms]
        if overdue:
            self.warned_ms = overdue[-1]
            self._hub.meter.count("stuck")
            self._warn(_stuck_text(look, overdue[-1]), look)
        elif gist != self.told and look.refusal():
            self._warn("Somebody has to act before it can fire.", look)
        elif gist != self.told:
            self._hub.log_pacer.put(self, lambda: self.log.info("Waiting. %s", look.report()))
        if overdue or gist != self.told or look.verdict.notices or look.at_ms - self._published_ms > REPUBLISH_MS:
            self.told, self._published_ms = gist, look.at_ms
            self._post(look.report)

    def headline(self, text: str, look: Look | None) -> None:
        """Publishes news that is about the barrier, not its jobs."""
        report = look.report() if look else Report(self._hub.now_ms(), "", ())
        self.told = ""
        self._post(lambda: replace(report, headline=text))

    def seconds_to_next_news(self, look: Look) -> float:
        if unwarned := self._unwarned(look):
            return min((unwarned[0] + look.stuck_after_ms - self._hub.now_ms()) / SECOND, QUIET_SECONDS)
        return QUIET_SECONDS

    def _unwarned(self, look: Look) -> list[int]:
        """When each open group opened, for those that have had no warning."""
        openings = (group.opened_ms or 0 for _, group in look.verdict.standing.groups)
        return sorted(opened for opened in openings if opened > (self.warned_ms or 0))

    def _warn(self, text: str, look: Look) -> None:
        self._hub.log_pacer.drop(self)
        self.log.warning("%s %s", text, look.report())

    def _count_stuck(self, stuck: bool) -> None:
        self._hub.barriers["stuck"] += stuck - self._stuck
        self._stuck = stuck

    def _post(self, report: Callable[[], Report]) -> None:
        if publish := self._publish:
            self._hub.outbox.put(self, lambda: publish(Published(report=report()).to_json()))


def _stuck_text(look: Look, opened_ms: int) -> str:
    name = next(name for name, group in look.verdict.standing.groups if group.opened_ms == opened_ms)
    where = f" at {one_line(f'{look.barrier.group_by}={name}', 80)}" if name else ""
    return f"Stuck for more than {span_text(look.stuck_after_ms)}{where}."

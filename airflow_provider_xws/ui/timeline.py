"""A barrier's recent runs, one row per job, and where a moment falls on the axis."""

import asyncio
from dataclasses import replace
from datetime import timedelta
from typing import NamedTuple

from airflow_provider_xws.core.calendar.periods import wall_clock
from airflow_provider_xws.core.model.barrier import Barrier, Filter, Target
from airflow_provider_xws.core.model.codes import SUCCESS_CODES
from airflow_provider_xws.core.model.cursor import cursor_from
from airflow_provider_xws.core.model.runs import Run
from airflow_provider_xws.core.text import one_line
from airflow_provider_xws.core.times import DAY, HOUR, MINUTE, to_ms
from airflow_provider_xws.polling.pollers import Pollers
from airflow_provider_xws.polling.subscription import Subscription

PATIENCE_SECONDS = 20
MAX_BARS = 500  # in a row; more could not be told apart
MAX_FIRINGS = 200


class Span(NamedTuple):
    length_ms: int
    tick_ms: int


SPANS = {
    "1h": Span(HOUR, 10 * MINUTE),
    "6h": Span(6 * HOUR, HOUR),
    "1d": Span(DAY, 3 * HOUR),
    "3d": Span(3 * DAY, 12 * HOUR),
    "7d": Span(7 * DAY, DAY),
    "30d": Span(30 * DAY, 5 * DAY),
}


class Axis(NamedTuple):
    from_ms: int
    to_ms: int
    tick_ms: int
    zone: str

    def shows(self, moment_ms: int | None) -> bool:
        return moment_ms is not None and self.from_ms <= moment_ms <= self.to_ms

    def percent(self, moment_ms: int) -> float:
        return round(100 * min(max((moment_ms - self.from_ms) / (self.to_ms - self.from_ms), 0), 1), 3)

    def ticks(self) -> list[tuple[int, str]]:
        """Moments, each with the pattern of its label."""
        first = wall_clock(self.zone, self.from_ms).replace(hour=0, minute=0, second=0, microsecond=0)
        count = (self.to_ms - to_ms(first)) // self.tick_ms + 2
        ticks = (first + timedelta(milliseconds=n * self.tick_ms) for n in range(count))  # on the wall clock
        labelled = {to_ms(tick): "%H:%M" if tick.hour or tick.minute else "%d %b" for tick in ticks}
        return [(ms, pattern) for ms, pattern in labelled.items() if self.shows(ms)]


class JobRow(NamedTuple):
    target: Target
    name: str
    runs: list[Run]
    note: str = ""


def fitting_span(now_ms: int, *moments_ms: int | None) -> str:
    """The shortest that shows these moments, and as much again before them for comparison."""
    age_ms = now_ms - min(filter(None, moments_ms), default=now_ms)
    return next((name for name, span in SPANS.items() if span.length_ms >= 2 * age_ms), "30d")


def outcome(run: Run) -> str:
    return "running" if run.active else "succeeded" if run.code in SUCCESS_CODES else "failed"


async def read_rows(pollers: Pollers, barrier: Barrier, from_ms: int) -> list[JobRow]:
    """Each job is read on its own, so a workspace that is down costs only its rows."""
    async with pollers:
        return await asyncio.gather(*(_read_row(pollers, barrier, target, from_ms) for target in barrier.targets))


async def _read_row(pollers: Pollers, barrier: Barrier, target: Target, from_ms: int) -> JobRow:
    lookback_ms = min(barrier.lookback_ms, pollers.now_ms() - from_ms)
    plain = replace(target, filter=Filter(), dating=None, optional=False)
    alone = replace(barrier, targets=(plain,), window=None, periods=None, lookback_ms=lookback_ms)
    try:
        async with asyncio.timeout(PATIENCE_SECONDS), Subscription(pollers, alone) as subscription:
            subscription.start(alone, cursor_from(alone, [from_ms]))
            [snapshot] = (await subscription.evaluate()).snapshots
    except TimeoutError:
        return JobRow(
            target, "", [], f"Not read within {PATIENCE_SECONDS} s: the workspace is down, or the span too long."
        )
    runs = [*snapshot.ended_from(from_ms), *snapshot.active]
    crowded = f"The latest {MAX_BARS} of {len(runs)} runs." if len(runs) > MAX_BARS else ""
    note = f"Not read: {snapshot.trouble.message}" if snapshot.trouble else crowded
    return JobRow(target, one_line(snapshot.job.name, 60) if snapshot.job else "", runs[-MAX_BARS:], note)

"""What a barrier would have done in the past, by the sensor's own reads and rules."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from airflow_provider_xws.cli.subjects import BarrierTask, Schedule
from airflow_provider_xws.core.engine.evaluation import Evaluation
from airflow_provider_xws.core.engine.groups.engine import window_cursor
from airflow_provider_xws.core.engine.interface import evaluate
from airflow_provider_xws.core.explain.report import report_of
from airflow_provider_xws.core.model.barrier import Barrier, Window
from airflow_provider_xws.core.model.cursor import Cursor
from airflow_provider_xws.core.model.errors import AccessError
from airflow_provider_xws.core.model.firing import Completion, Firing
from airflow_provider_xws.core.model.report import Report
from airflow_provider_xws.core.model.runs import LATE_MS, Snapshot, ended_and_active
from airflow_provider_xws.core.times import to_ms
from airflow_provider_xws.polling.pollers import Pollers
from airflow_provider_xws.polling.subscription import Subscription

# Each evaluation goes over all that lies ahead, so a long history is shown to it this many runs at a time.
RUNS_PER_STEP = 20


class Event(NamedTuple):
    firing: Firing | None  # None for a DAG run that would have found none
    dag_run_ms: int | None = None  # for a sensor with `since`

    @property
    def last(self) -> Completion | None:
        """Of those that ended together, the barrier takes the later in its list as the last."""
        return max(reversed(self.firing.completions), key=lambda c: c.end_ms) if self.firing else None


class Past(NamedTuple):
    events: list[Event]
    names: dict[tuple[str, int], str]  # of the jobs, by workspace id and job id
    report: Report | None  # of what a cursor lacks at the end
    notices: list[str]


async def replay(pollers: Pollers, waiter: BarrierTask, period: Window) -> Past:
    if waiter.schedule:
        windows = dict(_windows(waiter.schedule, period, pollers.now_ms()))
        since_ms = min(window.since_ms for window in [period, *windows.values()])
        evaluation = await read(pollers, waiter.arguments.barrier(Window(since_ms)))
        events = [
            _dag_run(evaluation, window, at_ms, to_ms(waiter.schedule.timeout)) for at_ms, window in windows.items()
        ]
        return Past(events, job_names(evaluation), None, [])

    # A DAG that keeps up never has a backlog.
    evaluation = await read(pollers, replace(waiter.arguments.barrier(period), on_backlog="each"))
    cursor = window_cursor(evaluation.barrier)
    events, notices = [], list[str]()
    for snapshots in _steps(evaluation.snapshots, period.since_ms):
        while True:
            verdict = evaluate(evaluation.barrier, cursor, snapshots)
            cursor = verdict.cursor
            notices += verdict.notices
            if not verdict.firing:
                break
            events.append(Event(verdict.firing))
    end = evaluation._replace(barrier=replace(evaluation.barrier, window=None), verdict=verdict)
    return Past(events, job_names(evaluation), replace(report_of(end), notices=()), notices)


async def read(pollers: Pollers, barrier: Barrier, cursor: Cursor | None = None) -> Evaluation:
    async with Subscription(pollers, barrier) as subscription:
        subscription.start(barrier, cursor or window_cursor(barrier))
        evaluation = await subscription.evaluate()
    if evaluation.troubles:
        raise AccessError(evaluation.unreadable)
    return evaluation


def as_of(snapshot: Snapshot, moment_ms: int) -> Snapshot:
    """As a read at that moment would have found it."""
    later = (*snapshot.ended_from(moment_ms), *snapshot.active)
    running = (run._replace(end_ms=0, code=None, state="RUNNING") for run in later if run.start_ms < moment_ms)
    return snapshot._replace(
        ended=snapshot.ended[: len(snapshot.ended) - len(snapshot.ended_from(moment_ms))],
        active=ended_and_active(running)[1],
        read_ms=min(snapshot.read_ms or 0, moment_ms),
        settled_ms=min(snapshot.settled_ms, moment_ms - LATE_MS),
    )


def _steps(snapshots: Sequence[Snapshot], since_ms: int) -> Iterator[Sequence[Snapshot]]:
    """The snapshots as they would have been at moments along the way, and then as they are."""
    ends = sorted(run.end_ms for snapshot in snapshots for run in snapshot.ended_from(since_ms))
    for moment_ms in ends[RUNS_PER_STEP::RUNS_PER_STEP]:
        yield [
            snapshot._replace(
                ended=snapshot.ended[: len(snapshot.ended) - len(snapshot.ended_from(moment_ms))],
                active=(*snapshot.active, *(run for run in snapshot.ended_from(moment_ms) if run.failed_ms)),
                read_ms=min(snapshot.read_ms or 0, moment_ms),
                settled_ms=min(snapshot.settled_ms, moment_ms - LATE_MS),
            )
            for snapshot in snapshots
        ]
    yield snapshots


def _windows(schedule: Schedule, period: Window, now_ms: int) -> Iterator[tuple[int, Window]]:
    for at_ms in schedule.cron.ticks(period.since_ms, min(period.until_ms or now_ms, now_ms)):
        next_run_ms = None if schedule.tells_runs_apart else schedule.cron.next_tick(at_ms)
        if window := schedule.times.window(at_ms, schedule.cron, next_run_ms):
            yield at_ms, window


def _dag_run(evaluation: Evaluation, window: Window, at_ms: int, timeout_ms: int) -> Event:
    """What was ready as the DAG run began, or else the first firing before it timed out."""
    for on_backlog, by_ms in ((evaluation.barrier.on_backlog, at_ms), ("each", at_ms + timeout_ms)):
        seen = window._replace(until_ms=min(window.until_ms or by_ms, by_ms))
        barrier = replace(evaluation.barrier, window=seen, on_backlog=on_backlog)
        if firing := evaluate(barrier, window_cursor(barrier), evaluation.snapshots).firing:
            return Event(firing, at_ms)
    return Event(None, at_ms)


def job_names(evaluation: Evaluation) -> dict[tuple[str, int], str]:
    return {(s.workspace_id, s.job.job_id): s.job.name for s in evaluation.snapshots if s.job}

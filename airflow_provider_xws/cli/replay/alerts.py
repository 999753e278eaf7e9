"""The alerts that a barrier with `period` would have sent: its own decision, made at each moment that can change it."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace

from airflow_provider_xws.cli.replay.history import as_of, read
from airflow_provider_xws.core.alerts.owed import Situation, with_owed
from airflow_provider_xws.core.alerts.words import Words
from airflow_provider_xws.core.calendar.periods import period_at
from airflow_provider_xws.core.engine.evaluation import Evaluation
from airflow_provider_xws.core.engine.interface import evaluate
from airflow_provider_xws.core.explain.estimate import MOST_SUCCESSES, successes_of
from airflow_provider_xws.core.model.barrier import Barrier, Target
from airflow_provider_xws.core.model.cursor import Cursor, cursor_from
from airflow_provider_xws.core.model.runs import HISTORY_MS, PAGE_SIZE, Snapshot
from airflow_provider_xws.core.stored.records import Alert, Alerts, Progress, Wait
from airflow_provider_xws.core.times import DAY
from airflow_provider_xws.polling.pollers import Pollers

_REACHES_MS = 25 * DAY, HISTORY_MS  # enough for the estimates of a daily job, and then all that there is


async def read_with_forecasts(pollers: Pollers, barrier: Barrier, cursor: Cursor, kept_ms: int) -> Evaluation:
    """All runs from the cursor on, and as many earlier ones as tell how long each job usually took by then."""
    floors_ms = [cursor.floor_ms] * len(barrier.targets)
    whole = await read(pollers, barrier, cursor)
    for reach_ms in _REACHES_MS if barrier.period_rules.due is not None else ():
        wanted_ms = [
            floor_ms if _tells_enough(target, as_of(snapshot, cursor.floor_ms)) else cursor.floor_ms - reach_ms
            for target, snapshot, floor_ms in zip(barrier.targets, whole.snapshots, floors_ms, strict=True)
        ]
        if (wanted_ms := [max(ms, kept_ms) for ms in wanted_ms]) != floors_ms:
            floors_ms = wanted_ms
            whole = await read(pollers, barrier, cursor._replace(lanes=cursor_from(barrier, floors_ms).lanes))
    return whole


def _tells_enough(target: Target, snapshot: Snapshot) -> bool:
    return target.optional or len(snapshot.ended) >= PAGE_SIZE or len(successes_of(target, snapshot)) == MOST_SUCCESSES


def alerts_of(whole: Evaluation, cursor: Cursor, end_ms: int) -> Iterator[Alert]:
    """As if it had read its jobs without pause, and each firing had been claimed at once.

    `outdated` comes for each rerun, where a barrier sends only a period's first.
    """
    barrier, rules, moment_ms = whole.barrier, whole.barrier.period_rules, cursor.floor_ms
    ends_ms = [*sorted(run.end_ms for snapshot in whole.snapshots for run in snapshot.ended), end_ms]
    longest_ms = [max((run.end_ms - run.start_ms for run in each.ended), default=0) for each in whole.snapshots]
    record, wait = Alerts(since_ms=moment_ms), Wait(started_ms=moment_ms, progress=Progress(cursor=cursor))
    while moment_ms <= end_ms:
        snapshots = _around(whole.snapshots, longest_ms, cursor.floor_ms, moment_ms)
        verdict = evaluate(barrier, cursor, snapshots)
        evaluation = whole._replace(verdict=verdict, snapshots=snapshots, at_ms=moment_ms)
        record, outlook = with_owed(record, Situation(evaluation, wait, grace_ms=0), Words("", ""))
        yield from record.outbox
        record, cursor = replace(record, outbox=()), verdict.cursor
        if cursor.periods and not rules.refires:  # each outdated period would slow all later evaluations
            cursor = cursor._replace(periods=cursor.periods._replace(outdated={}))
        if not verdict.firing:
            passing = ends_ms[bisect_left(ends_ms, moment_ms)], outlook.read_after_ms, verdict.diagnosis.confirm_ms
            next_period_ms = period_at(rules.zone, rules.unit, moment_ms).end_ms
            moment_ms = min(outlook.wake_ms, next_period_ms, *(ms + 1 for ms in passing if ms and ms >= moment_ms))


def _around(snapshots: Sequence[Snapshot], longest_ms: Sequence[int], floor_ms: int, moment_ms: int) -> list[Snapshot]:
    """Only the runs that a triggerer would have held then, or each moment would cost as much as the whole history."""

    def around(snapshot: Snapshot, longest_ms: int) -> Snapshot:
        moments_ms = floor_ms, moment_ms, moment_ms + longest_ms + 1
        floor, now, last = (bisect_left(snapshot.ended, ms, key=lambda run: run.end_ms) for ms in moments_ms)
        return as_of(snapshot._replace(ended=snapshot.ended[max(min(floor, now - PAGE_SIZE), 0) : last]), moment_ms)

    return list(map(around, snapshots, longest_ms))

"""When each open period will probably have its runs, and when it will have succeeded.

A SLOT whose run is active                               ends as such runs do, given how long it has lasted
       whose run has failed                              is started again `RESTART_MS` from now
       with no run, before its job's usual start         is started then
       with no run, after that                           is started as much later again, up to `RESTART_MS`
"""

from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple

from airflow_provider_xws.core.calendar.periods import labelled
from airflow_provider_xws.core.engine.diagnosis import EmptySlot, OpenPeriod
from airflow_provider_xws.core.explain.durations import Durations
from airflow_provider_xws.core.model.barrier import Barrier, Target
from airflow_provider_xws.core.model.cursor import Cursor
from airflow_provider_xws.core.model.result import Followed
from airflow_provider_xws.core.model.runs import PAGE_SIZE, Run, Snapshot
from airflow_provider_xws.core.times import FAR_FUTURE_MS, MINUTE

FEWEST_FIRINGS = 3  # with fewer, one odd night would be the habit
FEWEST_SUCCESSES, MOST_SUCCESSES = 5, 15
RESTART_MS = 30 * MINUTE


class Habit(NamedTuple):
    """How a job usually runs."""

    durations: Durations
    start_ms: int  # from the start of its slot


class Estimate(NamedTuple):
    inputs_ms: int
    finish_ms: int
    position: int | None  # of the job that decides it. None if it lacks no run


def successes_of(target: Target, snapshot: Snapshot) -> list[Run]:
    """Empty if they are too few to go by. It looks in one page of runs, which is all that a restart reads."""
    runs = [r for r in snapshot.ended[-PAGE_SIZE:] if r.code == "SUCCESS" and target.filter.takes_parameters(r)]
    return runs[-MOST_SUCCESSES:] if len(runs) >= FEWEST_SUCCESSES else []


class Estimator:
    def __init__(self, barrier: Barrier, cursor: Cursor, snapshots: Sequence[Snapshot]) -> None:
        self._barrier, self._cursor, self._snapshots = barrier, cursor, snapshots
        self._habits: dict[int, Habit | None] = {}
        # From a claim to its success:
        durations_ms = [*cursor.durations_ms, *filter(None, (each.duration_ms for each in cursor.followed))]
        self.downstream = Durations.of(durations_ms) if len(durations_ms) >= FEWEST_FIRINGS else None

    def habit(self, position: int) -> Habit | None:
        if position not in self._habits:
            self._habits[position] = self._habit(self._barrier.targets[position], self._snapshots[position])
        return self._habits[position]

    def _habit(self, target: Target, snapshot: Snapshot) -> Habit | None:
        runs, zone = successes_of(target, snapshot), self._barrier.period_rules.zone
        slots = ((run, self._barrier.group_of(target, run)) for run in runs)
        if not (starts_ms := [run.start_ms - labelled(zone, slot).start_ms for run, slot in slots if slot]):
            return None
        return Habit(Durations.of([run.end_ms - run.start_ms for run in runs]), round(median(starts_ms)))

    def finish_ms(self, firing: Followed, now_ms: int) -> int | None:
        if self.downstream is None or firing.result == "failed":
            return None
        return firing.claimed_ms + self.downstream.expected_ms(now_ms - firing.claimed_ms)

    def estimates(self, periods: Sequence[OpenPeriod], now_ms: int) -> Iterator[tuple[OpenPeriod, Estimate | None]]:
        """Oldest first. There is none while a job's habit is unknown or it cannot be read, or behind one with none."""
        finishes_ms = {each.subject: self.finish_ms(each, now_ms) for each in self._cursor.followed}
        last_ms: int | None = now_ms  # of the last period that has had to wait
        for period in periods:
            earliest_ms: int | None = now_ms
            if period.holder:
                ahead_ms = finishes_ms.get(period.holder.period.label)
                earliest_ms = ahead_ms and last_ms and max(ahead_ms, last_ms)
            estimate = self._estimate(period, now_ms, earliest_ms) if earliest_ms else None
            finishes_ms[period.period.label] = estimate and estimate.finish_ms
            last_ms = finishes_ms[period.period.label] if period.holder else last_ms
            yield period, estimate

    def _estimate(self, period: OpenPeriod, now_ms: int, earliest_ms: int) -> Estimate | None:
        if self._waits_to_read(period):
            return None
        ends: list[tuple[int, int]] = []
        for slot in period.lacking:
            end_ms = self._end_ms(slot, now_ms)
            if self._barrier.targets[slot.position].optional:
                end_ms = min(end_ms or FAR_FUTURE_MS, period.deadline_ms)
            if end_ms is None:
                return None
            ends.append((end_ms, slot.position))
        inputs_ms, position = max(ends) if ends else (period.closed_ms or now_ms, None)
        downstream_ms = self.downstream.median_ms if self.downstream else 0
        return Estimate(inputs_ms, max(inputs_ms, earliest_ms, period.not_before_ms) + downstream_ms, position)

    def _waits_to_read(self, period: OpenPeriod) -> bool:
        """Even a job that has its run holds a period while it cannot be read, unless a waiver excuses it."""
        pairs = zip(self._barrier.targets, self._snapshots, strict=True)
        unreadable = {target.key for target, snapshot in pairs if snapshot.trouble and not target.optional}
        if not unreadable:
            return False
        waived = {order.target for order in self._cursor.orders.about(period.period.label)}
        return bool(unreadable - self._barrier.beside(waived))

    def _end_ms(self, slot: EmptySlot, now_ms: int) -> int | None:
        habit, (cause, run, *_) = self.habit(slot.position), slot.reason
        if habit is None or self._snapshots[slot.position].trouble:
            return None
        if cause == "running" and run:
            return run.start_ms + habit.durations.expected_ms(now_ms - run.start_ms)
        usual_ms = slot.slot.start_ms + habit.start_ms
        delay_ms = RESTART_MS if cause == "mismatch" else min(now_ms - usual_ms, RESTART_MS)
        start_ms = now_ms + delay_ms if delay_ms > 0 else usual_ms
        return start_ms + habit.durations.median_ms

    def at_risk_after_ms(self, slot: EmptySlot, deadline_ms: int) -> int | None:
        """From when the slot is at risk of missing that deadline, unless its runs change. None if unknown."""
        habit, (cause, run, *_) = self.habit(slot.position), slot.reason
        if habit is None or self._snapshots[slot.position].trouble:
            return 0 if cause == "mismatch" else None
        if cause == "running" and run:
            lasted_ms = habit.durations.at_risk_after_ms(deadline_ms - run.start_ms)
            return 0 if lasted_ms is None else run.start_ms + lasted_ms
        latest_ms, usual_ms = deadline_ms - habit.durations.shortest_ms, slot.slot.start_ms + habit.start_ms
        if cause == "mismatch":
            return latest_ms - RESTART_MS
        if usual_ms > latest_ms:  # its usual start is too late already
            return min(slot.slot.start_ms, usual_ms)
        return max((latest_ms + usual_ms) // 2, latest_ms - RESTART_MS)

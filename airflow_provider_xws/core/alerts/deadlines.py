"""Which open periods are late, and which are at risk. Both go by when the jobs were read, not by when we look."""

from collections.abc import Iterator
from statistics import median

from airflow_provider_xws.core.engine.diagnosis import EmptySlot, OpenPeriod
from airflow_provider_xws.core.engine.evaluation import Evaluation
from airflow_provider_xws.core.engine.lanes import horizon_ms
from airflow_provider_xws.core.engine.periods.needs import needs_of
from airflow_provider_xws.core.model.barrier import Target
from airflow_provider_xws.core.model.codes import SUCCESS_CODES
from airflow_provider_xws.core.model.runs import PAGE_SIZE, Snapshot
from airflow_provider_xws.core.times import MINUTE

SUCCESSES_FOR_A_FORECAST = 5
# Past `due`, on the host's clock, a job that cannot be read is judged by what was last seen of it.
UNREADABLE_MS = MINUTE


def usual_ms(target: Target, snapshot: Snapshot) -> int | None:
    """The median of its last successes. They are looked for in one page of runs, which is all that a restart reads."""
    runs = [r for r in snapshot.ended[-PAGE_SIZE:] if r.code in SUCCESS_CODES and target.filter.takes_parameters(r)]
    if len(runs) < SUCCESSES_FOR_A_FORECAST:
        return None
    return round(median(run.end_ms - run.start_ms for run in runs[-SUCCESSES_FOR_A_FORECAST:]))


def required_slots(evaluation: Evaluation, period: OpenPeriod) -> list[EmptySlot]:
    return [slot for slot in period.lacking if not evaluation.barrier.targets[slot.position].optional]


def is_late(evaluation: Evaluation, period: OpenPeriod, due_ms: int) -> bool:
    if period.closed_ms is not None and period.closed_ms <= due_ms:
        return False
    barrier, snapshots = evaluation.barrier, evaluation.snapshots
    if horizon_ms(snapshots) <= due_ms:
        return False
    unread = {position for position, snapshot in enumerate(snapshots) if (snapshot.read_ms or 0) <= due_ms}
    is_overdue = evaluation.at_ms >= due_ms + UNREADABLE_MS
    return all(
        is_overdue and snapshots[position].trouble
        for position, _ in needs_of(barrier, period.period)
        if position in unread and not barrier.targets[position].optional
    )


def at_risk(evaluation: Evaluation, period: OpenPeriod, due_ms: int) -> list[EmptySlot]:
    """The required slots that will not make it."""
    risks = _risks(evaluation, period, due_ms)
    return [slot for slot, from_ms in risks if from_ms < (evaluation.snapshots[slot.position].read_ms or 0) <= due_ms]


def moments(evaluation: Evaluation, period: OpenPeriod, due_ms: int) -> list[int]:
    """A read after each of these can put the period at risk."""
    return [from_ms for _, from_ms in _risks(evaluation, period, due_ms)]


def _risks(evaluation: Evaluation, period: OpenPeriod, due_ms: int) -> Iterator[tuple[EmptySlot, int]]:
    """Each slot that is at risk after some moment unless its runs change, with that moment."""
    slots = required_slots(evaluation, period)
    targets, snapshots = evaluation.barrier.targets, evaluation.snapshots
    usual = {
        p: usual_ms(targets[p], snapshots[p]) for p in {slot.position for slot in slots} if not snapshots[p].trouble
    }
    for slot in slots:
        cause, run, duration_ms = slot.reason.cause, slot.reason.run, usual.get(slot.position)
        if cause == "mismatch":
            yield slot, 0
        elif duration_ms is not None and cause != "running":
            yield slot, due_ms - duration_ms
        elif duration_ms is not None and run and run.start_ms + duration_ms > due_ms:
            yield slot, 0

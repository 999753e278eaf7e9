"""Which open periods are late, and which are at risk. Both go by when the jobs were read, not by when we look."""

from airflow_provider_xws.core.engine.diagnosis import EmptySlot, OpenPeriod
from airflow_provider_xws.core.engine.evaluation import Evaluation
from airflow_provider_xws.core.engine.lanes import horizon_ms
from airflow_provider_xws.core.engine.periods.needs import needs_of
from airflow_provider_xws.core.explain.estimate import Estimator
from airflow_provider_xws.core.times import MINUTE

# Past `due`, on the host's clock, a job that cannot be read is judged by what was last seen of it.
UNREADABLE_MS = MINUTE


def required_slots(evaluation: Evaluation, period: OpenPeriod) -> list[EmptySlot]:
    return [slot for slot in period.lacking if not evaluation.barrier.targets[slot.position].optional]


def closes_in_time(period: OpenPeriod) -> bool:
    return period.closed_ms is not None and period.closed_ms <= (period.due_ms or 0)


def is_late(evaluation: Evaluation, period: OpenPeriod, due_ms: int) -> bool:
    if closes_in_time(period):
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


def risks(evaluation: Evaluation, estimator: Estimator, period: OpenPeriod, by_ms: int) -> list[tuple[EmptySlot, int]]:
    """Each required slot, with the moment after which it is at risk of having no run by then."""
    moments = ((slot, estimator.at_risk_after_ms(slot, by_ms)) for slot in required_slots(evaluation, period))
    return [(slot, moment_ms) for slot, moment_ms in moments if moment_ms is not None]


def has_come(evaluation: Evaluation, slot: EmptySlot, moment_ms: int, deadline_ms: int) -> bool:
    """Whether its job has been read after that moment, with the deadline still ahead."""
    return moment_ms < (evaluation.snapshots[slot.position].read_ms or 0) <= deadline_ms

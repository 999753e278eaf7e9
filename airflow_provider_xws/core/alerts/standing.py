"""How many of a barrier's periods are late, overdue or failed, for its gauges. It needs no `on_alert`."""

from collections.abc import Sequence
from typing import NamedTuple

from airflow_provider_xws.core.alerts.deadlines import closes_in_time
from airflow_provider_xws.core.alerts.owed import as_if_armed
from airflow_provider_xws.core.calendar.periods import labelled
from airflow_provider_xws.core.engine.diagnosis import OpenPeriod
from airflow_provider_xws.core.engine.evaluation import Evaluation
from airflow_provider_xws.core.model.firing import Firing
from airflow_provider_xws.core.model.result import Followed
from airflow_provider_xws.core.stored.records import Wait


class Standing(NamedTuple):
    """It has the deadlines and not the counts, since a deadline passes with no new evaluation."""

    due_ms: Sequence[int] = ()
    finish_by_ms: Sequence[int] = ()  # of the periods that have not been claimed
    followed: Sequence[Followed] = ()

    def counts(self, now_ms: int) -> dict[str, int]:
        unclaimed = sum(ms < now_ms for ms in self.finish_by_ms)
        return {
            "periods_late": sum(ms < now_ms for ms in self.due_ms),
            "periods_overdue": unclaimed + sum(each.is_overdue(now_ms) for each in self.followed),
            "periods_failed": sum(each.is_failure for each in self.followed),
        }


def standing_of(evaluation: Evaluation, wait: Wait, unclaimed: Firing | None = None) -> Standing:
    barrier, verdict = evaluation.barrier, as_if_armed(evaluation, wait).verdict
    if (rules := barrier.periods) is None:
        return Standing(followed=verdict.cursor.followed)

    waiting = [each for each in verdict.diagnosis.periods if not each.again]
    ready = [labelled(rules.zone, each.period) for each in (unclaimed, verdict.firing) if each and not each.again]
    due_ms = [each.due_ms for each in waiting if _can_be_late(each)]
    finish_by_ms = [rules.finish_by_ms(period) for period in {*ready, *(each.period for each in waiting)}]
    from_ms = wait.started_ms if barrier.window else 0  # a backfill is not late for its age
    return Standing(
        due_ms=[ms for ms in due_ms if ms and ms > from_ms],
        finish_by_ms=[ms for ms in finish_by_ms if ms],
        followed=verdict.cursor.followed,
    )


def _can_be_late(period: OpenPeriod) -> bool:
    is_held = period.holder is not None and not period.lacking
    return not (is_held or closes_in_time(period))

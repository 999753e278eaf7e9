"""Which firings a barrier follows. The cursor has them, so a claim's one write adds one, and readers bring them on.

FIRING   it is claimed                                   followed
         its period, or its redone group, is claimed     replaced, and followed until its DAG run has ended
         somebody drops it                               dismissed
         it is done, replaced or dismissed, at a claim   it moves into its receipt, with its launches' outcomes
"""

from collections.abc import Collection, Mapping
from dataclasses import replace

from airflow_provider_xws.core.calendar.periods import labelled
from airflow_provider_xws.core.engine.interface import engine_of
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.cursor import Cursor
from airflow_provider_xws.core.model.firing import Firing
from airflow_provider_xws.core.model.result import Followed
from airflow_provider_xws.core.stored.records import Progress
from airflow_provider_xws.core.times import DAY

MOST_FOLLOWED = 100
MOST_DURATIONS = 15
# A firing that succeeded too late is kept this long, for the `overdue` that nobody may have sent yet.
LATE_KEPT_MS = DAY


def with_claim(barrier: Barrier, cursor: Cursor, firing: Firing, claimed: Followed) -> Cursor:
    """`cursor` has the firing settled."""
    engine, rules = engine_of(barrier), barrier.periods
    earlier = [each for each in cursor.followed if firing.again and each.subject == firing.subject]
    if firing.again:
        claimed = claimed._replace(
            finish_by_ms=next((e.finish_by_ms for e in earlier if e.is_outstanding and not e.succeeded_ms), None)
        )
    elif rules:
        claimed = claimed._replace(finish_by_ms=rules.finish_by_ms(labelled(rules.zone, firing.period)))
    claimed = claimed._replace(holds_later=engine.holds_later(barrier, cursor, firing))
    if firing.again and claimed.holds_later:
        cursor = engine.outdate_later(barrier, cursor, firing)
    others = (each._replace(is_replaced=True) if each in earlier else each for each in cursor.followed)
    return cursor._replace(followed=(*others, claimed))


def without_ended(cursor: Cursor, seen: Collection[str], now_ms: int) -> tuple[Cursor, list[Followed]]:
    """For a claim, with the firings that it takes out. `seen` has the ids of those that it has just looked at."""

    def is_over(each: Followed) -> bool:
        is_kept = (
            each.has_finished_late
            and each.claimed_ms < (each.finish_by_ms or 0)
            and now_ms - (each.finished_ms or 0) < LATE_KEPT_MS
        )
        return each.firing_id in seen and each.finished_ms is not None and not (each.is_outstanding or is_kept)

    kept = [each for each in cursor.followed if not is_over(each)][1 - MOST_FOLLOWED :]
    ended = [each for each in cursor.followed if each not in kept]
    durations_ms = filter(None, (each.duration_ms for each in ended))
    return cursor._replace(
        followed=tuple(kept), durations_ms=(*cursor.durations_ms, *durations_ms)[-MOST_DURATIONS:]
    ), ended


def with_results(barrier: Barrier, progress: Progress, seen: Mapping[str, Followed]) -> Progress:
    """`seen` is by firing id. Under `in_order`, a firing is forgotten if an earlier one has been started again."""
    before = progress.cursor.followed
    followed = tuple(seen.get(each.firing_id) or each._replace(is_queued=False) for each in before)
    if followed == before:
        return progress
    # A firing may succeed in time after its period has fired again.
    met = {each.subject for each in followed if each.is_replaced and each.is_done and not each.has_finished_late}
    followed = tuple(
        each._replace(finish_by_ms=None) if each.subject in met and each.is_outstanding else each for each in followed
    )
    progress = replace(progress, cursor=progress.cursor._replace(followed=followed))
    holds_anew = any(new.is_outstanding and new.result != old.result for old, new in zip(before, followed, strict=True))
    return progress.without_firing() if barrier.in_order and holds_anew else progress


def after_arming(last: Cursor, fresh: Cursor, *, has_same_periods: bool) -> Cursor:
    """A failure needs a person even after a reset."""
    followed = (each._replace(backlog=0) for each in last.followed)
    if not has_same_periods:
        followed = (each._replace(is_period=False, finish_by_ms=None, holds_later=False) for each in followed)
    return fresh._replace(followed=tuple(followed), durations_ms=last.durations_ms)

"""Where a barrier with `period` starts: at an arming, or for the one period of `for_date`."""

from airflow_provider_xws.core.calendar import ranges
from airflow_provider_xws.core.calendar.periods import Period, period_at
from airflow_provider_xws.core.engine.filing import RERUN_SHARE
from airflow_provider_xws.core.engine.periods.life import all_reruns_forgotten, in_zone
from airflow_provider_xws.core.model.barrier import Barrier, Target
from airflow_provider_xws.core.model.cursor import Cursor, Lane, Periods, cursor_from
from airflow_provider_xws.core.model.runs import HISTORY_MS
from airflow_provider_xws.core.times import FAR_FUTURE_MS, HOUR


def first_armed(barrier: Barrier, cursor: Cursor, old: Periods | None) -> Cursor:
    """The cursor of an arming, reaching back to the recent periods. Those that are complete will be skipped."""
    rules = barrier.period_rules
    recent_ms = cursor.armed_ms - barrier.lookback_ms
    first = period_at(rules.zone, rules.unit, cursor.armed_ms)
    while rules.over_ms(earlier := period_at(rules.zone, rules.unit, first.start_ms - 1)) > recent_ms:
        if earlier.end_ms < cursor.armed_ms - 2 * HISTORY_MS:  # even a month that is due late has no runs left
            break
        first = earlier
    kept = in_zone(old, rules.zone) if old and old.unit == rules.unit else Periods(rules.unit, rules.zone, ())
    settled = tuple(sorted(kept.fired + kept.dropped))
    awaited = tuple(ranges.gaps(settled, first.start_ms, FAR_FUTURE_MS))
    skipped = tuple(firing for firing in kept.skipped if firing.closed_ms > cursor.armed_ms - HISTORY_MS)
    periods = all_reruns_forgotten(kept)._replace(
        awaited=awaited, skipped=skipped, is_skipping=True, complete_ms={}, closed_ms={}, reach_ms=first.start_ms
    )
    return _reaching_back(barrier, cursor._replace(periods=periods))


def for_date(barrier: Barrier, period: Period) -> Cursor:
    """It awaits that one period, and takes all others as dropped."""
    others = ranges.minus(((-FAR_FUTURE_MS, FAR_FUTURE_MS),), period)
    periods = Periods(period.unit, barrier.period_rules.zone, (period[:2],), dropped=others)
    moments = [_earliest_end_ms(barrier, target, period.start_ms) for target in barrier.targets]
    return cursor_from(barrier, moments)._replace(periods=periods)


def _reaching_back(barrier: Barrier, cursor: Cursor) -> Cursor:
    from_ms = cursor.period_states.awaited[0][0]
    lanes = {t.key: reaching_back(barrier, t, cursor.lanes[t.key], from_ms, cursor.armed_ms) for t in barrier.targets}
    return cursor._replace(lanes=lanes)


def reaching_back(barrier: Barrier, target: Target, lane: Lane, from_ms: int, now_ms: int) -> Lane:
    """The lane, with its floor below each run that can count for the periods from then on."""
    earliest_ms = _earliest_end_ms(barrier, target, from_ms)
    if target.dating and target.dating.parameter:  # the first of those periods may lie ahead, and have a run already
        earliest_ms = min(earliest_ms, now_ms - barrier.lookback_ms)
    return lane._replace(floor_ms=min(lane.floor_ms, max(earliest_ms, now_ms - HISTORY_MS)))


def _earliest_end_ms(barrier: Barrier, target: Target, from_ms: int) -> int:
    """Of a run that can count for the periods from then on, or show that another does not."""
    dating = target.dating
    assert dating is not None
    slot = period_at(barrier.period_rules.zone, dating.every, from_ms)
    # A run that a person starts early in the slot may repeat a scheduled run. Those are listed from `lookback` back.
    before_ms = max(round(RERUN_SHARE * (slot.end_ms - slot.start_ms)) - barrier.lookback_ms, 0)
    if dating.parameter:  # such a run may be for a date that lies ahead
        default_ms = max(dating.default.reach_ms(slot.first_day), 0) + before_ms if dating.default else 0
        return min(slot.start_ms, dating.earliest_ms(slot)) - default_ms - barrier.lookback_ms
    return dating.earliest_ms(slot) - before_ms - HOUR  # the clocks may have changed in between

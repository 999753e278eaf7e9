"""Where a barrier with `period` starts: at an arming, or for the one period of `for_date`."""

from functools import reduce

from airflow_provider_xws.core.calendar import ranges
from airflow_provider_xws.core.calendar.periods import Period, labelled, local_ms, period_at, wall_clock
from airflow_provider_xws.core.cursor import Cursor, Firing, Lane, Periods, cursor_from
from airflow_provider_xws.core.periods.filing import RERUN_SHARE
from airflow_provider_xws.core.runs import HISTORY_MS
from airflow_provider_xws.core.spec import Barrier, Target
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
    periods = without_reruns(kept)._replace(awaited=awaited, skipped=skipped, is_skipping=True, complete_ms={})
    return _reaching_back(barrier, cursor._replace(periods=periods))


def for_date(barrier: Barrier, period: Period) -> Cursor:
    """It awaits that one period, and takes all others as dropped."""
    others = ranges.minus(((-FAR_FUTURE_MS, FAR_FUTURE_MS),), period)
    periods = Periods(period.unit, barrier.period_rules.zone, (period[:2],), dropped=others)
    moments = [_earliest_end_ms(barrier, target, period.start_ms) for target in barrier.targets]
    return cursor_from(barrier, moments)._replace(periods=periods)


def settled(cursor: Cursor, firing: Firing | None) -> Cursor:
    """The cursor once that firing has been claimed. A group's firing is in it already."""
    if not (firing and cursor.periods):
        return cursor
    known, label = cursor.periods, firing.period
    period = labelled(known.zone, label)
    periods = known._replace(
        awaited=ranges.minus(known.awaited, period),
        fired=ranges.plus(known.fired, period),
        outdated={other: each for other, each in known.outdated.items() if other != label},
        lapsed=ranges.minus(known.lapsed, period),
        complete_ms={other: each for other, each in known.complete_ms.items() if other != label},
    )
    groups = {slot: group for slot, group in cursor.groups.items() if not period.contains(labelled(known.zone, slot))}
    orders = cursor.orders.without(label)
    return cursor._replace(groups=groups, fired_ms=firing.closed_ms, periods=periods, orders=orders)


def in_zone(periods: Periods, zone: str) -> Periods:
    """The same labels on another clock. An hour's label has its offset, so it stays the same stretch of time."""
    if zone == periods.zone:
        return periods

    def moved_ms(moment_ms: int) -> int:
        if periods.unit == "hour" or abs(moment_ms) == FAR_FUTURE_MS:
            return moment_ms
        return local_ms(zone, wall_clock(periods.zone, moment_ms).date())

    def moved(spans: ranges.Ranges) -> ranges.Ranges:
        return tuple((moved_ms(start_ms), moved_ms(end_ms)) for start_ms, end_ms in spans)

    return periods._replace(
        zone=zone,
        awaited=moved(periods.awaited),
        fired=moved(periods.fired),
        dropped=moved(periods.dropped),
        lapsed=moved(periods.lapsed),
        days_off=moved(periods.days_off),
        outdated={labelled(zone, label).label: each for label, each in periods.outdated.items()},
        complete_ms={},
    )


def dropped(periods: Periods, label: str) -> Periods:
    period = labelled(periods.zone, label)
    return periods._replace(
        awaited=ranges.minus(periods.awaited, period),
        dropped=ranges.plus(periods.dropped, period),
        outdated={other: each for other, each in periods.outdated.items() if other != label},
        lapsed=ranges.plus(periods.lapsed, period) if label in periods.outdated else periods.lapsed,
    )


def without_reruns(periods: Periods) -> Periods:
    """For a cursor that no longer holds the reruns of its outdated periods."""
    lapsed = reduce(ranges.plus, (labelled(periods.zone, label) for label in periods.outdated), periods.lapsed)
    return periods._replace(outdated={}, lapsed=lapsed)


def is_settled(periods: Periods, period: Period) -> bool:
    return ranges.has(periods.fired, period) or ranges.has(periods.dropped, period)


def _reaching_back(barrier: Barrier, cursor: Cursor) -> Cursor:
    assert cursor.periods is not None
    from_ms = cursor.periods.awaited[0][0]
    lanes = {t.key: reaching_back(barrier, t, cursor.lanes[t.key], from_ms, cursor.armed_ms) for t in barrier.targets}
    return cursor._replace(lanes=lanes)


def reaching_back(barrier: Barrier, target: Target, lane: Lane, from_ms: int, now_ms: int) -> Lane:
    """The lane, with its floor below each run that can count for the periods from then on."""
    earliest_ms = max(_earliest_end_ms(barrier, target, from_ms), now_ms - HISTORY_MS)
    return lane._replace(floor_ms=min(lane.floor_ms, earliest_ms))


def _earliest_end_ms(barrier: Barrier, target: Target, from_ms: int) -> int:
    """Of a run that can count for the periods from then on, or show that another does not."""
    dating = target.dating
    assert dating is not None
    slot = period_at(barrier.period_rules.zone, dating.every, from_ms)
    if dating.parameter:  # such a run may be for a date that lies ahead
        return slot.start_ms - max(dating.offset_ms, 0) - barrier.lookback_ms
    # A run that a person starts early in the slot may repeat a scheduled run. Those are listed from `lookback` back.
    before_ms = max(round(RERUN_SHARE * (slot.end_ms - slot.start_ms)) - barrier.lookback_ms, 0)
    return slot.start_ms - dating.offset_ms - before_ms - HOUR  # the clocks may have changed in between

"""Where a barrier with `period` starts: at an arming, or for the one period of `for_date`."""

from functools import reduce

from airflow_provider_xws.core.calendar import ranges
from airflow_provider_xws.core.calendar.periods import Period, labelled, period_at
from airflow_provider_xws.core.cursor import Cursor, Firing, Group, Outdated, Periods, cursor_from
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
    kept = old if old and is_same_calendar(barrier, old) else Periods(rules.unit, rules.zone, ())
    settled = tuple(sorted(kept.fired + kept.dropped))
    awaited = tuple(ranges.gaps(settled, first.start_ms, FAR_FUTURE_MS))
    skipped = tuple(firing for firing in kept.skipped if firing.closed_ms > cursor.armed_ms - HISTORY_MS)
    periods = without_reruns(kept)._replace(awaited=awaited, skipped=skipped, is_skipping=True)
    return _reaching_back(barrier, cursor._replace(periods=periods))


def armed_again(barrier: Barrier, cursor: Cursor, old: Cursor) -> Cursor:
    """Earlier runs count for each period that was open, and nothing is skipped. With no such past, it is the first."""
    periods = old.periods
    if periods is None or periods.is_skipping or not is_same_calendar(barrier, periods):
        return first_armed(barrier, cursor, periods)
    awaited = periods.awaited
    for slot in (labelled(periods.zone, label) for label in old.groups):
        period = period_at(periods.zone, barrier.period_rules.unit, slot.start_ms)
        if period.contains(slot) and not is_settled(periods, period):
            awaited = ranges.plus(awaited, period)
    groups = {
        label: group._replace(held=held)
        for label, group in old.groups.items()
        if (held := {key: completion for key, completion in group.held.items() if key in cursor.lanes})
    }
    return _reaching_back(barrier, cursor._replace(groups=groups, periods=periods._replace(awaited=awaited)))


def for_date(barrier: Barrier, period: Period) -> Cursor:
    """It awaits that one period, and takes all others as dropped."""
    others = ranges.minus(((-FAR_FUTURE_MS, FAR_FUTURE_MS),), period)
    periods = Periods(period.unit, barrier.period_rules.zone, (period[:2],), dropped=others)
    moments = [_earliest_end_ms(barrier, target, period.start_ms) for target in barrier.targets]
    return cursor_from(barrier, moments)._replace(periods=periods)


def before(firing: Firing, cursor: Cursor) -> Cursor:
    """The cursor as it was just before this firing, which no longer stands."""
    periods, groups = cursor.periods, dict(cursor.groups)
    assert periods is not None
    for completion in firing.completions:
        group = groups.get(completion.slot, Group({}, completion.end_ms))
        held = {completion.target: completion._replace(slot="", target=""), **group.held}
        groups[completion.slot] = group._replace(held=held)
    period = labelled(periods.zone, firing.period)
    reruns_ms = [each.end_ms for each in firing.completions if period.contains(labelled(periods.zone, each.slot))]
    if not firing.again:
        periods = periods._replace(
            awaited=ranges.plus(periods.awaited, period), fired=ranges.minus(periods.fired, period)
        )
    elif reruns_ms or not firing.orders:
        outdated = Outdated(min(reruns_ms, default=firing.at_ms), firing.at_ms)
        periods = periods._replace(outdated={**periods.outdated, period.label: outdated})
    orders = cursor.orders._replace(standing=(*firing.orders, *cursor.orders.standing))
    return cursor._replace(groups=groups, periods=periods, orders=orders)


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


def is_same_calendar(barrier: Barrier, periods: Periods) -> bool:
    return (periods.unit, periods.zone) == barrier.period_rules[:2]


def is_settled(periods: Periods, period: Period) -> bool:
    return ranges.has(periods.fired, period) or ranges.has(periods.dropped, period)


def _reaching_back(barrier: Barrier, cursor: Cursor) -> Cursor:
    assert cursor.periods is not None
    from_ms = cursor.periods.awaited[0][0]
    lanes = {}
    for target in barrier.targets:
        lane = cursor.lanes[target.key]
        earliest_ms = max(_earliest_end_ms(barrier, target, from_ms), lane.armed_ms - HISTORY_MS)
        lanes[target.key] = lane._replace(floor_ms=min(lane.floor_ms, earliest_ms))
    return cursor._replace(lanes=lanes)


def _earliest_end_ms(barrier: Barrier, target: Target, from_ms: int) -> int:
    """Of a run that can count for the periods from then on."""
    dating = target.dating
    assert dating is not None
    start_ms = period_at(barrier.period_rules.zone, dating.every, from_ms).start_ms
    if dating.parameter:  # such a run may be for a date that lies ahead
        return start_ms - max(dating.offset_ms, 0) - barrier.lookback_ms
    return start_ms - dating.offset_ms - HOUR  # the clocks may have changed in between

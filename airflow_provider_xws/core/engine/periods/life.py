"""Each change of a period's state. A claim or a drop makes two of them, and `review` finds the others.

PERIOD   awaited, and its firing is claimed              fired
         awaited, and complete before the first arming   fired, as skipped
         awaited, and it passes as a day off             fired, as a day off
         awaited, and open for 60 days                   expired: no longer awaited, but new runs can open it
         fired, and a run for it ends                    outdated
         outdated, and its next firing is claimed        fired
         outdated for 60 days, or reset                  fired, with its reruns forgotten
         fired, and an earlier one fires again in order  outdated, until it has fired again too
         outdated, and somebody drops it                 fired, with its reruns dismissed. They are kept for a redo
         not fired, and somebody drops it                dropped, for good
"""

from collections.abc import Iterable, Mapping
from functools import reduce

from airflow_provider_xws.core.calendar import ranges
from airflow_provider_xws.core.calendar.periods import Period, labelled, local_ms, wall_clock
from airflow_provider_xws.core.model.cursor import Outdated, Periods
from airflow_provider_xws.core.model.firing import Firing
from airflow_provider_xws.core.times import FAR_FUTURE_MS

MAX_RANGES_OFF = 30  # half a year of weekends
MAX_RANGES_EXPIRED = 30
MAX_DISMISSED = 50


def is_settled(periods: Periods, period: Period) -> bool:
    return ranges.has(periods.fired, period) or ranges.has(periods.dropped, period)


def fired(periods: Periods, period: Period) -> Periods:
    return outdated(_not_awaited(periods, period), period, None)._replace(
        fired=ranges.plus(periods.fired, period),
        reruns_forgotten=ranges.minus(periods.reruns_forgotten, period),
        skipped=tuple(firing for firing in periods.skipped if firing.period != period.label),
        expired=ranges.minus(periods.expired, period),
        dismissed_ms=_without(periods.dismissed_ms, period),
        after_redo=ranges.minus(periods.after_redo, period),
    )


def skipped(periods: Periods, period: Period, firing: Firing) -> Periods:
    """The firing is kept for a redo."""
    periods = _not_awaited(periods, period)
    return periods._replace(fired=ranges.plus(periods.fired, period), skipped=(*periods.skipped, firing))


def passed_as_day_off(periods: Periods, period: Period) -> Periods:
    """It stays a day off, whatever the calendar says later."""
    days_off = ranges.plus(periods.days_off, period)[-MAX_RANGES_OFF:]
    return _not_awaited(periods, period)._replace(fired=ranges.plus(periods.fired, period), days_off=days_off)


def expired(periods: Periods, period: Period) -> Periods:
    return _not_awaited(periods, period)._replace(expired=ranges.plus(periods.expired, period)[-MAX_RANGES_EXPIRED:])


def outdated_by_redo(periods: Periods, later: Iterable[Period], at_ms: int) -> Periods:
    after_redo = reduce(ranges.plus, later, periods.after_redo)
    return periods if after_redo == periods.after_redo else periods._replace(after_redo=after_redo, redo_ms=at_ms)


def dismissed(periods: Periods, period: Period, at_ms: int) -> Periods:
    dismissed_ms = {**_without(periods.dismissed_ms, period), period.label: at_ms}
    periods = periods._replace(dismissed_ms=dismissed_ms, after_redo=ranges.minus(periods.after_redo, period))
    if len(dismissed_ms) > MAX_DISMISSED:
        periods = reruns_forgotten(periods, labelled(periods.zone, next(iter(dismissed_ms))))
    return outdated(periods, period, None)


def outdated(periods: Periods, period: Period, reruns: Outdated | None) -> Periods:
    """With None, it is up to date."""
    others = {label: each for label, each in periods.outdated.items() if label != period.label}
    return periods._replace(outdated=others | {period.label: reruns} if reruns else others)


def reruns_forgotten(periods: Periods, period: Period) -> Periods:
    """It stays outdated, but cannot fire again."""
    forgotten = ranges.plus(periods.reruns_forgotten, period)
    dismissed_ms = _without(periods.dismissed_ms, period)
    return outdated(periods, period, None)._replace(reruns_forgotten=forgotten, dismissed_ms=dismissed_ms)


def all_reruns_forgotten(periods: Periods) -> Periods:
    """Those that were dismissed stay so."""
    dismissed_ms = {label: ms for label, ms in periods.dismissed_ms.items() if label not in periods.outdated}
    rerun = [labelled(periods.zone, label) for label in (*periods.outdated, *dismissed_ms)]
    return reduce(reruns_forgotten, rerun, periods)._replace(dismissed_ms=dismissed_ms)


def dropped(periods: Periods, period: Period) -> Periods:
    if period.label in periods.outdated:
        periods = reruns_forgotten(periods, period)
    return _not_awaited(periods, period)._replace(dropped=ranges.plus(periods.dropped, period))


def _not_awaited(periods: Periods, period: Period) -> Periods:
    return periods._replace(
        awaited=ranges.minus(periods.awaited, period),
        complete_ms=_without(periods.complete_ms, period),
        closed_ms=_without(periods.closed_ms, period),
    )


def _without(moments_ms: Mapping[str, int], period: Period) -> dict[str, int]:
    return {label: moment_ms for label, moment_ms in moments_ms.items() if label != period.label}


def reach_ms(periods: Periods) -> int:
    """Earlier periods are from before the arming's reach."""
    return periods.reach_ms or min((start_ms for start_ms, _ in (*periods.awaited, *periods.fired)), default=0)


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
        reruns_forgotten=moved(periods.reruns_forgotten),
        days_off=moved(periods.days_off),
        outdated={labelled(zone, label).label: each for label, each in periods.outdated.items()},
        complete_ms={},
        closed_ms={},
        expired=moved(periods.expired),
        dismissed_ms={labelled(zone, label).label: ms for label, ms in periods.dismissed_ms.items()},
        reach_ms=periods.reach_ms and moved_ms(periods.reach_ms),
        after_redo=moved(periods.after_redo),
    )

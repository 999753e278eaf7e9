"""Which slots a period needs."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from airflow_provider_xws.core.calendar.periods import Period, Unit, overlapping
from airflow_provider_xws.core.calendar.workdays import Workdays
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.times import DAY

# No calendar is looked at further ahead than this many periods: over a month of hours.
_SEARCH_LIMIT = 1000
PERIODS_AHEAD, LONGEST_AHEAD_MS = 3, 60 * DAY


class Need(NamedTuple):
    position: int  # of the target
    slot: Period


def why_off(workdays: Workdays, period: Period) -> str:
    """Only hours and days can be off."""
    return workdays.why_off(period.first_day) if period.first_day == period.last_day else ""


def needs_of(barrier: Barrier, period: Period) -> list[Need]:
    """In the order of the jobs, then of the slots. Empty if the period is not expected."""
    rules = barrier.period_rules
    if why_off(rules.workdays, period):
        return []
    needs = [
        Need(position, slot)
        for position, target in enumerate(barrier.targets)
        if target.dating
        for slot in _slots(rules.zone, target.dating.every, target.workdays, period)
    ]
    return needs if any(not barrier.targets[need.position].optional for need in needs) else []


def next_expected(barrier: Barrier, periods: Iterable[Period]) -> Period | None:
    return next((period for period in islice(periods, _SEARCH_LIMIT) if needs_of(barrier, period)), None)


def is_far_ahead(barrier: Barrier, period: Period, need: Need, at_ms: int) -> bool:
    """Whether the slot lay over 60 days ahead at that moment, or beyond a day and the next few expected periods."""
    if barrier.window or need.slot.start_ms - at_ms <= DAY:
        return False
    if need.slot.start_ms - at_ms > LONGEST_AHEAD_MS:
        return True
    start_ms = min(period.start_ms, need.slot.start_ms)
    between = overlapping(barrier.period_rules.zone, barrier.period_rules.unit, at_ms, start_ms)
    expected = (each for each in between if each.start_ms > at_ms and needs_of(barrier, each))
    return start_ms - at_ms > DAY and next(islice(expected, PERIODS_AHEAD - 1, None), None) is not None


@lru_cache(8192)
def _slots(zone: str, every: Unit, workdays: Workdays, period: Period) -> list[Period]:
    return [slot for slot in overlapping(zone, every, period.start_ms, period.end_ms) if not why_off(workdays, slot)]

"""Which earlier period holds a period, under `in_order`.

An earlier period holds it while it
    is awaited, and has not fired
    is to fire again
    has fired under `in_order`, and has neither succeeded nor been dropped

Periods from before the arming's reach hold nothing. A second firing also waits for the end of its period's first.
"""

from collections.abc import Iterator, Sequence

from airflow_provider_xws.core.calendar import ranges
from airflow_provider_xws.core.calendar.periods import Period, labelled, within
from airflow_provider_xws.core.engine.diagnosis import Holder
from airflow_provider_xws.core.engine.periods import life
from airflow_provider_xws.core.engine.periods.closing import Closing
from airflow_provider_xws.core.engine.periods.needs import needs_of, next_expected
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.cursor import Cursor, Periods


def holds_later(barrier: Barrier, periods: Periods, period: Period) -> bool:
    return barrier.in_order and period.start_ms >= life.reach_ms(periods)


def holders(
    barrier: Barrier, cursor: Cursor, waiting: Sequence[Closing], ready: Sequence[Closing] = ()
) -> list[Holder]:
    """Oldest first. Those that are `ready` are left out."""
    if not barrier.in_order:
        return []
    periods, passing = cursor.period_states, {closing.period for closing in ready}
    found = [
        Holder(labelled(periods.zone, each.subject), "failed" if each.result == "failed" else "running")
        for each in cursor.followed
        if each.holds_later and each.is_outstanding
    ]
    found += [Holder(c.period, "again") for c in waiting if c.again and holds_later(barrier, periods, c.period)]
    awaited = within(periods.zone, barrier.period_rules.unit, periods.awaited, life.reach_ms(periods))
    if first := next_expected(barrier, (period for period in awaited if period not in passing)):
        found.append(Holder(first, "open"))
    return sorted(found)


def holder_of(period: Period, all_holders: Sequence[Holder]) -> Holder | None:
    return next((each for each in all_holders if each.period < period or each == (period, "running")), None)


def fired_after(barrier: Barrier, periods: Periods, period: Period) -> Iterator[Period]:
    for later in within(periods.zone, period.unit, periods.fired, period.end_ms):
        if needs_of(barrier, later) and not ranges.has(periods.days_off, later):
            yield later

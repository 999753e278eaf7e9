"""Goes through the periods that may have changed. Each stays open, or takes its next step in `life`."""

from functools import partial
from typing import NamedTuple

from airflow_provider_xws.core.calendar import ranges
from airflow_provider_xws.core.calendar.periods import Period, is_coarser, labelled, within
from airflow_provider_xws.core.engine.periods import life
from airflow_provider_xws.core.engine.periods.closing import (
    Closing,
    Slots,
    end_of,
    first_closing,
    own_arrivals,
    start_of,
)
from airflow_provider_xws.core.engine.periods.needs import needs_of, next_expected
from airflow_provider_xws.core.engine.periods.reading import Reading
from airflow_provider_xws.core.engine.periods.slots import LIFE_MS
from airflow_provider_xws.core.model.cursor import Outdated, Periods
from airflow_provider_xws.core.model.order import Applied, Order
from airflow_provider_xws.core.times import FAR_FUTURE_MS


class Review(NamedTuple):
    periods: Periods
    orders: Applied
    open: list[Closing]  # oldest first, with those that are ready, and those that wait to fire again
    expired: list[str]


class _Step(NamedTuple):
    periods: Periods
    closing: Closing | None = None  # None if the period waits for nothing
    expired_ms: int | None = None


def review(reading: Reading, periods: Periods, orders: Applied) -> Review:
    closings, expired = [], []
    for period in _in_play(reading, periods, orders):
        step = _step(reading, periods, period, orders.about(period.label))
        while step.expired_ms is not None:  # runs that ended since then may have opened it again
            expired.append(period.label)
            reading.table.forget(period, end_of(step.expired_ms))
            orders = orders.without(period.label)
            step = _step(reading, step.periods, period, ())
        periods = step.periods
        if step.closing:
            closings.append(step.closing)
    return Review(periods, orders, closings, expired)


def _in_play(reading: Reading, periods: Periods, orders: Applied) -> list[Period]:
    """Those that have begun and are awaited, the next that is expected, and those that a run or an order is for."""
    barrier, rules = reading.barrier, reading.barrier.period_rules

    periods_in = partial(within, rules.zone, rules.unit)
    labels = *periods.outdated, *(order.subject for order in orders.standing)
    found = {labelled(periods.zone, label) for label in labels}
    found.update(periods_in(periods.awaited, end_ms=reading.begun_ms))

    ahead = periods_in(periods.awaited, start_ms=reading.begun_ms) if reading.begun_ms else ()
    if upcoming := next_expected(barrier, (period for period in ahead if period not in found)):
        found.add(upcoming)
    elif barrier.window and barrier.window.period:
        found.add(barrier.window.period)

    for slot in reading.table.slots():
        if is_coarser(slot.unit, rules.unit):
            unfired = tuple(ranges.gaps(periods.fired, slot.start_ms, slot.end_ms))
            found.update(periods_in(unfired, end_ms=reading.now_ms))
        else:
            found.update(periods_in(((slot.start_ms, slot.end_ms),)))
    closed = periods.dropped, periods.days_off
    return sorted(period for period in found if not any(ranges.has(spans, period) for spans in closed))


def _step(reading: Reading, periods: Periods, period: Period, orders: tuple[Order, ...]) -> _Step:
    if life.is_settled(periods, period):
        return _after_firing(reading, periods, period, orders)
    if not (slots := _slots(reading, periods, period)):
        return _Step(life.passed_as_day_off(periods, period) if period.end_ms <= reading.now_ms else periods)

    closing = _first_closing(reading, periods, period, slots, orders)
    if periods.is_skipping and reading.is_before_arming(closing.at) and reading.is_final(closing):
        return _after_firing(reading, life.skipped(periods, period, reading.firing_of(closing)), period, orders)

    if reading.barrier.in_order and (closed := _closed_in_order(reading, periods, closing)):
        return _Step(periods, closed)

    expiry_ms = _expiry_ms(reading, periods, period, orders)
    if expiry_ms is None:
        return _Step(periods, closing if closing.is_in_sight else None)
    if closing.earliest > end_of(expiry_ms):
        return _Step(life.expired(periods, period), expired_ms=expiry_ms)
    return _Step(periods, closing)


def _slots(reading: Reading, periods: Periods, period: Period) -> Slots:
    counts_early_runs = ranges.has(periods.awaited, period) or life.is_settled(periods, period)
    return {
        need: [arrival for arrival in reading.table.of(need) if arrival.new or counts_early_runs]
        for need in needs_of(reading.barrier, period)
    }


def _first_closing(
    reading: Reading, periods: Periods, period: Period, slots: Slots, orders: tuple[Order, ...]
) -> Closing:
    """Once it has all its runs, and the reruns that had begun by then are over."""
    waived = reading.waived(slots, orders)
    complete = first_closing(reading.barrier, period, slots, reading.read_ms, waived)._replace(orders=orders)
    if not complete.is_in_sight:
        return reading.reruns.first_firing(complete, FAR_FUTURE_MS, waived)

    complete_ms, is_certain = _when_complete(reading, complete, periods.complete_ms.get(period.label))
    complete_ms = max(complete_ms, reading.barrier.period_rules.not_before_ms(period))  # an edit may have moved that
    closing = reading.reruns.first_firing(complete, complete_ms, waived)
    return closing._replace(complete_ms=complete_ms) if is_certain or reading.is_final(closing) else closing


def _closed_in_order(reading: Reading, periods: Periods, closing: Closing) -> Closing | None:
    """Once it has closed, it may wait for days. So it goes on taking newer runs, and every rerun holds it."""
    period, slots = closing.period, closing.slots
    waived = reading.waived(slots, closing.orders)
    complete = first_closing(reading.barrier, period, slots, reading.read_ms, waived)
    closed_ms = periods.closed_ms.get(period.label) or (reading.is_final(closing) and closing.at_ms)
    if not (closed_ms and complete.is_in_sight):
        return None
    latest = reading.reruns.first_firing(complete, FAR_FUTURE_MS, waived)
    return latest._replace(orders=closing.orders, complete_ms=closing.complete_ms, closed_ms=closed_ms)


def _when_complete(reading: Reading, complete: Closing, noted_ms: int | None) -> tuple[int, bool]:
    """When the period first had all its runs, and whether no later read can change that.

    The cursor notes the moment, since it holds only each slot's latest run.
    """
    if reading.barrier.window and min(reading.read_ms):
        # A wait for one date takes the newest runs, so what matters is when it first found them all.
        return noted_ms or max(complete.at_ms, min(reading.read_ms)), True
    if noted_ms is not None:
        return min(noted_ms, complete.at_ms), True
    return complete.at_ms, complete.at_ms <= complete.earliest_ms


def _expiry_ms(reading: Reading, periods: Periods, period: Period, orders: tuple[Order, ...]) -> int | None:
    """None if it is not open: it is not awaited, and no run or order has come just for it."""
    if reading.barrier.window or (reading.barrier.in_order and ranges.has(periods.awaited, period)):
        return FAR_FUTURE_MS
    moments_ms = [order.at_ms for order in orders]
    if ranges.has(periods.awaited, period):
        moments_ms.append(min(reading.armed_ms))
    elif opened_ms := reading.table.opened_ms(period):
        moments_ms.append(opened_ms)
    if not moments_ms:
        return None
    return max(*moments_ms, reading.barrier.period_rules.over_ms(period)) + LIFE_MS


def _after_firing(reading: Reading, periods: Periods, period: Period, orders: tuple[Order, ...]) -> _Step:
    """It fires again for a redo, which waits for no active run, or for its reruns."""
    slots = _slots(reading, periods, period)
    step = _with_reruns(reading, periods, period, slots, orders)
    redo = next((order for order in orders if order.verb == "redo"), None)
    if redo and slots:
        place = reading.place_of_order(redo, slots)
        return _Step(step.periods, Closing(period, slots, place, place, again=True, orders=orders))
    return step


def _with_reruns(reading: Reading, periods: Periods, period: Period, slots: Slots, orders: tuple[Order, ...]) -> _Step:
    """Notes that a fired period is outdated, and says when it is refired, if it is."""
    arrivals, noted = own_arrivals(period, slots), periods.outdated.get(period.label)
    read_ms = min((reading.read_ms[need.position] for need in slots), default=0)
    if noted and read_ms > noted.since_ms and all(arrival.end_ms < noted.since_ms for arrival in arrivals):
        periods, noted = life.outdated(periods, period, None), None  # after an edit, its rerun no longer counts

    dismissed_ms = periods.dismissed_ms.get(period.label, 0)
    reruns_ms = (arrival.end_ms for arrival in arrivals if reading.is_rerun(arrival) and arrival.end_ms > dismissed_ms)
    first_rerun_ms = min(reruns_ms, default=None)
    since_ms = noted.since_ms if noted else first_rerun_ms
    if since_ms is None:
        return _Step(periods)

    is_refire_noted = noted is not None and noted.will_refire
    refire_ms = noted.refire_ms if noted and is_refire_noted else first_rerun_ms
    if refire_ms is None or not (reading.barrier.period_rules.refires and slots):
        last_ms = max([since_ms, *(arrival.end_ms for arrival in arrivals)])
        if reading.now_ms - last_ms > LIFE_MS:
            return _Step(life.reruns_forgotten(periods, period))
        return _Step(life.outdated(periods, period, Outdated(since_ms)))

    closing = reading.refiring(period, slots, orders, since_ms, refire_ms)
    if not is_refire_noted and read_ms <= refire_ms:  # a job that is yet to be read may have an earlier rerun
        return _Step(periods, closing._replace(earliest=start_of(read_ms)))
    return _Step(life.outdated(periods, period, Outdated(since_ms, closing.earliest_ms)), closing)

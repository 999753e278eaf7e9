"""Completions in, at most one period's firing out.

Periods hold up only each other's order, so an unreadable job stops just the periods that need it. A completion goes
into the cursor once it is sure to come before the close of each period that it serves. Until then it stays in its
lane, since it may yet turn out to be a rerun.
"""

from collections.abc import Sequence
from typing import NamedTuple

from airflow_provider_xws.core.calendar.periods import Period, is_coarser
from airflow_provider_xws.core.engine.periods import life, sequence
from airflow_provider_xws.core.engine.periods.closing import NEVER, Closing, Place, own_arrivals, place_of, start_of
from airflow_provider_xws.core.engine.periods.reading import Reading
from airflow_provider_xws.core.engine.periods.review import review
from airflow_provider_xws.core.engine.periods.slots import LIFE_MS
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.cursor import Cursor, Outdated, Periods
from airflow_provider_xws.core.model.firing import Firing
from airflow_provider_xws.core.model.runs import Run
from airflow_provider_xws.core.text import listed
from airflow_provider_xws.core.times import FAR_FUTURE_MS, span_text


class PeriodReplay(NamedTuple):
    firing: Firing | None
    cursor: Cursor  # with the period that fires still open, and with its lanes as they were
    backlog: int
    waiting: list[Closing]  # the other open periods, oldest first
    failed_reruns: list[Run]  # that have put off a period that is still open
    notices: tuple[str, ...]


def replay(reading: Reading, cursor: Cursor) -> PeriodReplay:
    periods, orders, closings, expired = review(reading, cursor.period_states, cursor.orders)

    ready = sorted(filter(reading.is_final, closings), key=lambda closing: (closing.at_ms, closing.period))
    if reading.barrier.in_order:
        ready = _in_order(reading.barrier, cursor._replace(periods=periods), closings, ready)
    fires = ready[0] if ready else None
    waiting = [closing for closing in closings if closing is not fires]
    if fires and reading.barrier.wants_newest:
        fires = _newest(reading, fires)
    if fires and fires.again:
        periods = _with_reruns_noted(reading, periods, fires)
    firing = fires and reading.firing_of(fires)

    reading.table.hold(_limits(reading, waiting, fires))
    periods = periods._replace(
        is_skipping=periods.is_skipping and _may_yet_skip(reading, waiting),
        complete_ms={each.period.label: each.complete_ms for each in closings if each.complete_ms is not None},
        closed_ms={each.period.label: each.closed_ms for each in closings if each.closed_ms is not None},
        rerunning=_rerunning(reading, waiting),
    )
    # The period that fires keeps its runs too. Until it is claimed, an edit or an order may call for others.
    still_open = {closing.period.label for closing in closings}
    groups = reading.table.groups(
        lambda period: period.label in still_open or _may_need_runs(reading, periods, period), reading.now_ms
    )

    notices = reading.table.notices
    for order in orders.standing:
        if order.subject not in still_open:
            orders = orders.with_void(order, "closed")
            notices.append(order.notice("closed"))
    if expired:
        notices.append(
            f"{listed(expired)} expired after {span_text(LIFE_MS)} with runs still missing. "
            "To fire such a period, run all of its jobs again."
        )
    return PeriodReplay(
        firing=firing,
        cursor=cursor._replace(groups=groups, periods=periods, orders=orders).with_notices(*notices),
        backlog=max(len(ready) - 1, 0),
        waiting=waiting,
        failed_reruns=[run for closing in closings for run in closing.failed_reruns],
        notices=tuple(notices),
    )


def _rerunning(reading: Reading, waiting: Sequence[Closing]) -> dict[str, tuple[tuple[str, str], ...]]:
    return {
        closing.period.label: tuple((reading.barrier.targets[need.position].key, need.slot.label) for need in needs)
        for closing in waiting
        if (needs := reading.rerunning(closing))
    }


def _in_order(barrier: Barrier, cursor: Cursor, closings: Sequence[Closing], final: Sequence[Closing]) -> list[Closing]:
    """Those of the final ones that wait for nothing but each other, oldest first."""
    passing = {closing.period for closing in final}
    holders = sequence.holders(barrier, cursor, [each for each in closings if each.period not in passing], final)
    return [each for each in closings if each.period in passing and not sequence.holder_of(each.period, holders)]


def _newest(reading: Reading, closing: Closing) -> Closing:
    """The last of the period's firings that are final."""
    if reading.barrier.window:
        return closing._replace(earliest=NEVER)
    for arrival in sorted(own_arrivals(closing.period, closing.slots), key=place_of):
        if place_of(arrival) > reading.last_to_count(closing):
            later = reading.refiring(closing.period, closing.slots, closing.orders, arrival.end_ms, arrival.end_ms)
            if reading.is_final(later):
                # Its inputs were complete when it first closed.
                closed_ms = None if closing.again else closing.closed_ms or closing.at_ms
                closing = later._replace(again=closing.again, closed_ms=closed_ms)
    return closing


def _with_reruns_noted(reading: Reading, periods: Periods, closing: Closing) -> Periods:
    """A second firing's reruns go into the cursor, where they would no longer show that the period is outdated."""
    period, last = closing.period, reading.last_to_count(closing)
    own = (each for need, arrivals in closing.slots.items() if period.contains(need.slot) for each in arrivals)
    reruns_ms = [each.end_ms for each in own if reading.is_rerun(each) and place_of(each) <= last]
    noted = periods.outdated.get(period.label)
    if not reruns_ms or (noted and noted.will_refire):
        return periods
    since_ms = noted.since_ms if noted else min(reruns_ms)
    refire_ms = min(reruns_ms) if reading.barrier.period_rules.refires else 0
    return life.outdated(periods, period, Outdated(since_ms, refire_ms))


def _limits(reading: Reading, waiting: Sequence[Closing], fires: Closing | None) -> dict[tuple[int, str], Place]:
    """By position and slot, up to where completions cannot be reruns of a firing which is yet to come."""
    # A longer slot may also serve a period that is opened by a run which has not been read yet.
    pairs = zip(reading.read_ms, reading.snapshots, strict=True)
    all_read = start_of(min((ms for ms, snapshot in pairs if not snapshot.trouble), default=FAR_FUTURE_MS))
    longer = [slot for slot in reading.table.slots() if is_coarser(slot.unit, reading.barrier.period_rules.unit)]
    limits = {(position, slot.label): all_read for slot in longer for position in range(len(reading.snapshots))}
    for closing in waiting:
        limit = NEVER if closing.closed_ms else reading.sure_to_count(closing)
        for position, slot in closing.slots:
            limits[position, slot.label] = min(limits.get((position, slot.label), NEVER), limit)
    if fires is None:
        return limits

    limit = reading.last_to_count(fires)
    for position, slot in fires.slots:
        if is_coarser(slot.unit, fires.period.unit):
            limits[position, slot.label] = min(limits.get((position, slot.label), NEVER), limit)
        else:
            # A weekly run can serve two months. Once one has fired with it, it must not count as that one's rerun.
            limits[position, slot.label] = limit
    return limits


def _may_yet_skip(reading: Reading, waiting: Sequence[Closing]) -> bool:
    """Whether a further read could show that a period was complete before the arming."""
    places = start_of(reading.now_ms), *(closing.earliest for closing in waiting)
    return any(map(reading.is_before_arming, places))


def _may_need_runs(reading: Reading, periods: Periods, period: Period) -> bool:
    """For a period that is not open. A day off that has not passed may yet become a working day."""
    may_be_expected = period.end_ms > reading.now_ms and not life.is_settled(periods, period)
    return may_be_expected or period.label in periods.outdated or period.label in periods.dismissed_ms

"""When one period closes, and with which runs. It knows nothing of cursors, or of other periods."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from airflow_provider_xws.core.calendar.periods import Period, is_coarser
from airflow_provider_xws.core.engine.arrival import Arrival
from airflow_provider_xws.core.engine.periods.needs import Need, is_far_ahead
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.order import Order
from airflow_provider_xws.core.model.runs import Run
from airflow_provider_xws.core.times import FAR_FUTURE_MS

# A place in the order of replay: an end time, the position of its target, and a run id.
Place = tuple[int, int, int]
NEVER: Place = (FAR_FUTURE_MS, 0, 0)

# The slots that a period needs, in order, each with the completions that count for it, oldest first.
Slots = Mapping[Need, Sequence[Arrival]]


class Closing(NamedTuple):
    period: Period
    slots: Slots
    at: Place  # as far as the runs that have been read show; NEVER while it lacks one
    earliest: Place  # whatever further reads may show
    again: bool = False  # it has fired before
    held_by: Mapping[Need, Run] = {}  # the reruns that are active, or have failed with no success since
    failed_reruns: tuple[Run, ...] = ()  # that put it off. Even if made good, they say which runs it fires with
    orders: tuple[Order, ...] = ()  # the waivers and the redo that stand for it
    complete_ms: int | None = None  # when it first had all its runs, once that is certain
    closed_ms: int | None = None  # under `in_order`, when it first closed. Reruns may have put it off since

    @property
    def at_ms(self) -> int:
        return self.at[0]

    @property
    def earliest_ms(self) -> int:
        return self.earliest[0]

    @property
    def is_in_sight(self) -> bool:
        return self.at != NEVER


def place_of(arrival: Arrival) -> Place:
    return arrival.end_ms, arrival.position, arrival.completion.run_id


def start_of(moment_ms: int) -> Place:
    return moment_ms, -1, 0


def end_of(moment_ms: int) -> Place:
    return moment_ms, FAR_FUTURE_MS, 0


def first_closing(
    barrier: Barrier, period: Period, slots: Slots, read_ms: Sequence[int], waived: Mapping[Need, Place]
) -> Closing:
    """Once the required slots are filled or waived, and the optional ones are too or `due` has come."""
    due = end_of(barrier.period_rules.due_ms(period) or FAR_FUTURE_MS)
    as_read, at_earliest = [], []
    for need, arrivals in slots.items():
        given_up = waived.get(need, NEVER)
        if barrier.targets[need.position].optional:
            given_up = min(given_up, due)
        filled = _filled(barrier, period, need, arrivals)
        as_read.append(min(filled, given_up))
        at_earliest.append(min(_earliest_filled(filled, read_ms[need.position]), given_up))

    if all(is_coarser(need.slot.unit, period.unit) for need in slots):  # or a week's run would fire its days at once
        as_read.append(end_of(period.start_ms))
        at_earliest.append(end_of(period.start_ms))
    not_before = end_of(barrier.period_rules.not_before_ms(period))
    return Closing(period, slots, max(not_before, *as_read), max(not_before, *at_earliest))


def _filled(barrier: Barrier, period: Period, need: Need, arrivals: Sequence[Arrival]) -> Place:
    """A run for a date that lay far ahead is probably a slip, so the real run has until the period is over and due."""
    if timely := next((each for each in arrivals if not is_far_ahead(barrier, period, need, each.end_ms)), None):
        is_first = timely is arrivals[0]
        return place_of(timely) if is_first else min(place_of(timely), end_of(barrier.period_rules.over_ms(period)))
    return end_of(barrier.period_rules.over_ms(period)) if arrivals else NEVER


def _earliest_filled(filled: Place, read_ms: int) -> Place:
    """A run that is followed by its id can be seen to end before its job's earlier ends are listed."""
    if filled != NEVER and not read_ms:  # the job has not been read, so this is what the cursor holds
        return filled
    return min(filled, start_of(read_ms))


def own_arrivals(period: Period, slots: Slots) -> list[Arrival]:
    """Without those of slots that are longer than the period. A rerun for such a slot outdates nothing."""
    return [
        each for need, arrivals in slots.items() if not is_coarser(need.slot.unit, period.unit) for each in arrivals
    ]


def waiver_of(barrier: Barrier, orders: Iterable[Order], need: Need) -> Order | None:
    key = barrier.targets[need.position].key
    return next((order for order in orders if order.waives(key, need.slot.label)), None)


def latest(arrivals: Iterable[Arrival], until: Place) -> Arrival | None:
    return max((arrival for arrival in arrivals if place_of(arrival) <= until), key=place_of, default=None)

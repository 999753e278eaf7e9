"""When one period closes, and with which runs. It knows nothing of cursors, or of other periods."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from airflow_provider_xws.core.calendar.periods import Period, is_coarser
from airflow_provider_xws.core.periods.needs import Need
from airflow_provider_xws.core.replay import Arrival
from airflow_provider_xws.core.runs import Run
from airflow_provider_xws.core.spec import Barrier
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

    @property
    def at_ms(self) -> int:
        return self.at[0]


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
    only_coarser = all(is_coarser(need.slot.unit, period.unit) for need in slots)

    def close(if_empty: Sequence[Place]) -> Place:
        places = [end_of(period.start_ms)] if only_coarser else []
        for need, arrivals in slots.items():
            first, unread = place_of(arrivals[0]) if arrivals else None, if_empty[need.position]
            # A run that is followed by its id can be seen to end before its job's earlier ends are listed.
            filled = min(first if first and (first < unread or not unread[0]) else unread, waived.get(need, NEVER))
            places.append(min(filled, due) if barrier.targets[need.position].optional else filled)
        return max(places)

    return Closing(period, slots, close([NEVER] * len(read_ms)), close([start_of(ms) for ms in read_ms]))


def latest(arrivals: Iterable[Arrival], until: Place) -> Arrival | None:
    return max((arrival for arrival in arrivals if place_of(arrival) <= until), key=place_of, default=None)

"""The completions of each slot: those that the cursor holds, and those that have arrived since."""

from bisect import insort
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from airflow_provider_xws.core.calendar.periods import Period, labelled, overlapping, period_at
from airflow_provider_xws.core.engine.arrival import Arrival
from airflow_provider_xws.core.engine.periods.closing import NEVER, Place, latest, place_of
from airflow_provider_xws.core.engine.periods.needs import Need
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.cursor import Cursor, Group
from airflow_provider_xws.core.times import DAY

LIFE_MS = 60 * DAY  # of an open period, and of a rerun
MAX_SLOTS = 4000  # 60 days have 1,440 hours


class SlotTable:
    def __init__(self, barrier: Barrier, cursor: Cursor, arrivals: Sequence[Arrival]) -> None:
        self._barrier, self._zone = barrier, barrier.period_rules.zone
        self._arrivals: dict[str, defaultdict[int, list[Arrival]]] = {}  # by slot and position, oldest first
        self._opened_ms = {label: group.opened_ms for label, group in cursor.groups.items() if group.opened_ms}
        self._fresh = set(arrivals)  # those that are not in the cursor
        self._ignored: defaultdict[tuple[int, bool], list[Arrival]] = defaultdict(list)
        self.replayed: list[Arrival] = []

        positions = {target.key: position for position, target in enumerate(barrier.targets)}
        for label, group in cursor.groups.items():
            for key, completion in group.held.items():
                is_new = completion.end_ms >= cursor.lanes[key].armed_ms
                self._add(label, Arrival(is_new, completion.end_ms, positions[key], completion, label))
        for arrival in arrivals:
            if arrival.group and (arrival.group in self._arrivals or len(self._arrivals) < MAX_SLOTS):
                self._add(arrival.group, arrival)
            else:
                self._ignored[arrival.position, arrival.group is None].append(arrival)
                self._take(arrival)

    def slots(self) -> list[Period]:
        return [labelled(self._zone, label) for label in self._arrivals]

    def of(self, need: Need) -> list[Arrival]:
        return self._arrivals[need.slot.label][need.position] if need.slot.label in self._arrivals else []

    def is_fresh(self, arrival: Arrival) -> bool:
        return arrival in self._fresh

    def opened_ms(self, period: Period) -> int | None:
        """When the first run since the arming came for a slot within the period."""
        moments = (self._slot_opened_ms(label) for label in self._within(period))
        return min(filter(None, moments), default=None)

    def forget(self, period: Period, until: Place) -> None:
        for label in self._within(period):
            self._opened_ms.pop(label, None)
            for arrivals in self._arrivals[label].values():
                while arrivals and place_of(arrivals[0]) <= until:
                    self._take(arrivals.pop(0))

    def hold(self, limits: Mapping[tuple[int, str], Place]) -> None:
        """Takes in what has arrived, up to the limit for its target's position and its slot, if there is one."""
        for arrival in sorted(self._fresh):
            if place_of(arrival) <= limits.get((arrival.position, arrival.group or ""), NEVER):
                self._take(arrival)

    def groups(self, is_wanted: Callable[[Period], bool], now_ms: int) -> dict[str, Group]:
        """For the cursor: what is held for the wanted periods. A slot that several share may serve one later on."""
        unit, groups = self._barrier.period_rules.unit, {}
        for slot in self.slots():
            held = {}
            for position, arrivals in self._arrivals[slot.label].items():
                if arrival := latest((each for each in arrivals if each not in self._fresh), NEVER):
                    held[self._barrier.targets[position].key] = arrival.completion
            if not held:
                continue
            group = Group(held, self._slot_opened_ms(slot.label))
            is_recent = now_ms - max(slot.end_ms, group.touched_ms) <= LIFE_MS
            is_shared = not period_at(self._zone, unit, slot.start_ms).contains(slot)
            served = overlapping(self._zone, unit, slot.start_ms, slot.end_ms)
            if (is_shared and is_recent) or any(map(is_wanted, served)):
                groups[slot.label] = group
        return groups

    @property
    def notices(self) -> list[str]:
        """Runs of one job that were ignored for one kind of reason share a notice."""
        notices = []
        for (position, is_undated), (first, *others) in self._ignored.items():
            why = first.value if is_undated else f"is for {first.group}, but {MAX_SLOTS:,} slots are open, the limit"
            more = f" So are {len(others):,} more of its runs." if others else ""
            job = self._barrier.targets[position].label
            notices.append(f"Run {first.completion.run_id} of {job} {why}. It is ignored.{more}")
        return notices

    def _add(self, label: str, arrival: Arrival) -> None:
        insort(self._arrivals.setdefault(label, defaultdict(list))[arrival.position], arrival, key=place_of)

    def _take(self, arrival: Arrival) -> None:
        if arrival in self._fresh:
            self._fresh.remove(arrival)
            self.replayed.append(arrival)

    def _within(self, period: Period) -> Iterator[str]:
        units = {target.dating.every for target in self._barrier.targets if target.dating}
        slots = (slot for unit in units for slot in overlapping(self._zone, unit, period.start_ms, period.end_ms))
        return (slot.label for slot in slots if slot.label in self._arrivals and period.contains(slot))

    def _slot_opened_ms(self, label: str) -> int | None:
        ends = (arrival.end_ms for arrivals in self._arrivals[label].values() for arrival in arrivals if arrival.new)
        return self._opened_ms.get(label) or min(ends, default=None)

"""What has been read of a barrier's jobs, and what is certain from that: whether a close is final, and its runs."""

from collections.abc import Iterator, Sequence

from airflow_provider_xws.core.calendar.periods import Period
from airflow_provider_xws.core.engine import lanes
from airflow_provider_xws.core.engine.arrival import Arrival
from airflow_provider_xws.core.engine.periods.closing import (
    Closing,
    Place,
    Slots,
    end_of,
    latest,
    place_of,
    start_of,
    waiver_of,
)
from airflow_provider_xws.core.engine.periods.needs import Need
from airflow_provider_xws.core.engine.periods.reruns import Reruns
from airflow_provider_xws.core.engine.periods.slots import SlotTable
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.cursor import Cursor
from airflow_provider_xws.core.model.firing import Firing, WhyMissing, missing_from
from airflow_provider_xws.core.model.order import Order
from airflow_provider_xws.core.model.runs import Snapshot
from airflow_provider_xws.core.times import SECOND

# Past `due`, for an optional job that cannot be read. With the reads that follow, that stays within a minute.
OPTIONAL_GRACE_MS = 30 * SECOND


class Reading:
    def __init__(
        self, barrier: Barrier, cursor: Cursor, snapshots: Sequence[Snapshot], arrivals: Sequence[Arrival], host_ms: int
    ) -> None:
        self.barrier = barrier
        self.snapshots = snapshots
        # These two are by position.
        self.read_ms = lanes.known_until_ms(snapshots)
        self.armed_ms = [cursor.lanes[target.key].armed_ms for target in barrier.targets]
        self.now_ms = max(self.read_ms)
        is_blind = all(snapshot.trouble for snapshot in snapshots)
        self.begun_ms = max(self.now_ms, host_ms) if is_blind else self.now_ms  # periods begin during an outage too
        self.table = SlotTable(barrier, cursor, arrivals)
        self.reruns = Reruns(barrier, cursor, snapshots, self.read_ms)
        self._rerunning = cursor.period_states.rerunning

    # Places

    def is_before_arming(self, place: Place) -> bool:
        """Each workspace has its own clock, so a run is compared with the arming on that."""
        end_ms, position, _ = place
        is_of_a_run = position in range(len(self.armed_ms))
        return end_ms < (self.armed_ms[position] if is_of_a_run else min(self.armed_ms))

    def place_of_order(self, order: Order, slots: Slots) -> Place:
        """An order is on the host's clock, and takes a moment to be seen. What the cursor holds comes before it."""
        return end_of(max(order.at_ms, *self.armed_ms, *(each.end_ms for each in self._held(slots))))

    def waived(self, slots: Slots, orders: Sequence[Order]) -> dict[Need, Place]:
        """From when each waived slot is no longer waited for."""
        waivers = {need: waiver_of(self.barrier, orders, need) for need in slots} if orders else {}
        return {need: self.place_of_order(order, slots) for need, order in waivers.items() if order}

    def refiring(self, period: Period, slots: Slots, orders: tuple[Order, ...], since_ms: int, from_ms: int) -> Closing:
        closing = self.reruns.refiring(period, slots, since_ms, from_ms, self.waived(slots, orders))
        return closing._replace(orders=orders)

    def is_rerun(self, arrival: Arrival) -> bool:
        """For a period that has fired. What it fired with has gone into the cursor."""
        return arrival.new and self.table.is_fresh(arrival)

    def rerunning(self, closing: Closing) -> list[Need]:
        """The slots that a rerun holds. For a job that shows no runs just now, the cursor remembers that."""

        def was_held(need: Need) -> bool:
            snapshot, key = self.snapshots[need.position], self.barrier.targets[need.position].key
            is_unread = bool(snapshot.trouble) or snapshot.read_ms is None
            return is_unread and (key, need.slot.label) in remembered

        if not (remembered := self._rerunning.get(closing.period.label, ())):
            return list(closing.held_by)
        return [need for need in closing.slots if need in closing.held_by or was_held(need)]

    # Finality

    def is_final(self, closing: Closing) -> bool:
        """Jobs that it does not need have to be read too, if they can be, or firings would come out of order."""
        # An order shows that its time has come, even if no workspace answers.
        ordered_ms = (self.place_of_order(order, closing.slots)[0] + 1 for order in closing.orders)
        now_ms = max([self.now_ms, *ordered_ms])
        if closing.at_ms >= now_ms:
            return False

        # Whoever waives a job knows that its workspace may be down.
        targets, excused = self.barrier.targets, self.barrier.beside({order.target for order in closing.orders})
        needed = {need.position for need in closing.slots if targets[need.position].key not in excused}
        needed |= {n.position for n in self.rerunning(closing) if not waiver_of(self.barrier, closing.orders, n)}
        if now_ms > self.final_moments(closing)[-1]:
            needed = {position for position in needed if not targets[position].optional}
        return all(
            self.read_ms[position] > closing.at_ms or (snapshot.trouble and position not in needed)
            for position, snapshot in enumerate(self.snapshots)
        )

    def final_moments(self, closing: Closing) -> list[int]:
        """Its close, and then the moment from which it goes without optional jobs that cannot be read."""
        pairs = zip(self.barrier.targets, self.snapshots, strict=True)
        if not any(target.optional and snapshot.trouble for target, snapshot in pairs):
            return [closing.at_ms]
        due_ms = self.barrier.period_rules.due_ms(closing.period) or 0
        return [closing.at_ms, max(closing.at_ms, due_ms + OPTIONAL_GRACE_MS)]

    # A firing's runs

    def sure_to_count(self, closing: Closing) -> Place:
        """Completions up to here come before the close, whatever is read later. So do all from before the arming."""
        return max(closing.earliest, start_of(max(self.armed_ms)))

    def last_to_count(self, closing: Closing) -> Place:
        """For a close that is final. After an edit, it may lie before completions that the cursor holds."""
        return max(closing.at, self.sure_to_count(closing), *map(place_of, self._held(closing.slots)))

    def firing_of(self, closing: Closing) -> Firing:
        completions, missing, last = [], [], self.last_to_count(closing)
        for need, arrivals in closing.slots.items():
            target, slot = self.barrier.targets[need.position], need.slot.label
            if arrival := latest(arrivals, last):
                completions.append(arrival.completion._replace(slot=slot, target=target.key, entry=target.entry))
            else:
                reason = self._why_missing(closing, need)
                missing.append(missing_from(target, self.snapshots[need.position], slot, reason))
        return Firing(
            completions=tuple(completions),
            period=closing.period.label,
            missing=tuple(missing),
            at_ms=closing.closed_ms or closing.at_ms,
            again=closing.again,
            orders=closing.orders,
        )

    def _why_missing(self, closing: Closing, need: Need) -> WhyMissing:
        if waiver_of(self.barrier, closing.orders, need):
            return "waived"
        return "optional" if self.barrier.targets[need.position].optional else "unchanged"

    def _held(self, slots: Slots) -> Iterator[Arrival]:
        return (each for arrivals in slots.values() for each in arrivals if not self.table.is_fresh(each))

"""Completions in, at most one period's firing out.

Periods hold up only each other's order, so an unreadable job stops just the periods that need it. A completion goes
into the cursor once it is sure to come before the close of each period that it serves. Until then it stays in its
lane, since it may yet turn out to be a rerun.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from airflow_provider_xws.core.calendar import ranges
from airflow_provider_xws.core.calendar.periods import Period, is_coarser, labelled, overlapping
from airflow_provider_xws.core.cursor import Cursor, Firing, Outdated, Periods, WhyMissing, missing_from
from airflow_provider_xws.core.orders import Order
from airflow_provider_xws.core.periods import closing as closings
from airflow_provider_xws.core.periods.closing import NEVER, Closing, Place, Slots, end_of, latest, place_of, start_of
from airflow_provider_xws.core.periods.cursors import is_settled
from airflow_provider_xws.core.periods.needs import Need, needs_of, next_expected
from airflow_provider_xws.core.periods.reruns import Reruns
from airflow_provider_xws.core.periods.slots import LIFE_MS, SlotTable
from airflow_provider_xws.core.replay import Arrival
from airflow_provider_xws.core.runs import Run, Snapshot
from airflow_provider_xws.core.spec import Barrier
from airflow_provider_xws.core.text import listed
from airflow_provider_xws.core.times import FAR_FUTURE_MS, SECOND, span_text

# Past `due`, for an optional job that cannot be read. With the reads that follow, that stays within a minute.
OPTIONAL_GRACE_MS = 30 * SECOND
MAX_RANGES_OFF = 30  # half a year of weekends


class PeriodReplay:
    """`read_ms` says for each target before when all of its ends are among the arrivals, or have been replayed."""

    def __init__(
        self,
        barrier: Barrier,
        cursor: Cursor,
        snapshots: Sequence[Snapshot],
        arrivals: Sequence[Arrival],
        read_ms: Sequence[int],
        host_ms: int,
    ) -> None:
        assert cursor.periods is not None
        self._barrier, self._rules = barrier, barrier.period_rules
        self._snapshots, self._read_ms = snapshots, read_ms
        self._armed_ms = [cursor.lanes[target.key].armed_ms for target in barrier.targets]
        self._table = SlotTable(barrier, cursor, arrivals)
        self._reruns = Reruns(barrier, cursor, snapshots, read_ms)
        self._expired: list[str] = []
        self._complete_ms: dict[str, int] = {}
        self.now_ms = max(read_ms)
        self.begun_ms = max(self.now_ms, host_ms) if all(snapshot.trouble for snapshot in snapshots) else self.now_ms
        self.periods: Periods = cursor.periods
        self.orders = cursor.orders
        self.open = {period: closing for period in self._in_play() if (closing := self._closing(period))}

        ready = sorted(filter(self._is_final, self.open.values()), key=lambda closing: (closing.at_ms, closing.period))
        self.backlog = max(len(ready) - 1, 0)
        self.failed_reruns: list[Run] = [
            run for closing in self.open.values() for run in closing.held_by.values() if not run.active
        ]
        still_open = {period.label for period in self.open}
        fired = self._fire(ready[0]) if ready else None
        self.firing = fired and self._firing(fired)
        self._hold(fired)
        self._void = [order for order in self.orders.standing if order.subject not in still_open]
        self.orders = self.orders._replace(standing=tuple(o for o in self.orders.standing if o.subject in still_open))
        if not any(map(self._is_skipped, [start_of(self.now_ms), *(each.earliest for each in self.open.values())])):
            self.periods = self.periods._replace(is_skipping=False)
        complete_ms = {label: moment_ms for label, moment_ms in self._complete_ms.items() if label in still_open}
        self.periods = self.periods._replace(complete_ms=complete_ms)
        self.replayed = self._table.replayed
        # The period that fires keeps its runs too. Until it is claimed, an edit or an order may call for others.
        self.groups = self._table.groups(lambda each: each.label in still_open or self._is_wanted(each), self.now_ms)

    @property
    def notices(self) -> list[str]:
        notices = self._table.notices
        notices += [f"The {order.title} had no effect: {order.subject} is no longer open." for order in self._void]
        if not self._expired:
            return notices
        expiry = f"{listed(self._expired)} expired after {span_text(LIFE_MS)} with runs still missing."
        return [*notices, f"{expiry} To fire such a period, run all of its jobs again."]

    @property
    def read_after_ms(self) -> int | None:
        """The next moment after which a read would make a firing final."""
        read_ms = min((ms for ms, s in zip(self._read_ms, self._snapshots, strict=True) if not s.trouble), default=0)
        moments = [ms for each in self.open.values() if each.at != NEVER for ms in self._final_moments(each)]
        return min((moment_ms for moment_ms in moments if moment_ms >= read_ms), default=None)

    # Which periods are open

    def _in_play(self) -> list[Period]:
        """Those that have begun and are awaited, the next that is expected, and those that a run or an order is for."""
        periods = self.periods
        labels = *periods.outdated, *(order.subject for order in self.orders.standing)
        found = {labelled(periods.zone, label) for label in labels}
        found.update(self._periods_in(periods.awaited, 0, self.begun_ms))
        ahead = self._periods_in(periods.awaited, self.begun_ms, FAR_FUTURE_MS) if self.begun_ms else ()
        upcoming = next_expected(self._barrier, (each for each in ahead if each not in found))
        found.update([upcoming] if upcoming else self._window())
        for slot in self._table.slots():
            if is_coarser(slot.unit, self._rules.unit):
                unsettled = tuple(ranges.gaps(periods.fired, slot.start_ms, slot.end_ms))
                found.update(self._periods_in(unsettled, 0, self.now_ms))
            else:
                found.update(self._periods_in((slot[:2],), 0, FAR_FUTURE_MS))
        closed = periods.dropped, periods.days_off
        return sorted(period for period in found if not any(ranges.has(each, period) for each in closed))

    def _window(self) -> list[Period]:
        window = self._barrier.window
        return [window.period] if window and window.period else []

    def _periods_in(self, spans: ranges.Ranges, start_ms: int, end_ms: int) -> Iterator[Period]:
        for start, end in spans:
            yield from overlapping(self._rules.zone, self._rules.unit, max(start, start_ms), min(end, end_ms))

    def _closing(self, period: Period) -> Closing | None:
        """None for a period that waits for nothing. It settles one that is off, skipped or expired."""
        if is_settled(self.periods, period):
            return self._again(period)
        if not (slots := self._slots(period)):
            if period.end_ms <= self.now_ms:
                self._settle(period)  # so that it stays a day off, whatever the calendar says later
                days_off = ranges.plus(self.periods.days_off, period)[-MAX_RANGES_OFF:]
                self.periods = self.periods._replace(days_off=days_off)
            return None
        closing = self._first_closing(period, slots)
        if self._is_skipped(closing.at) and self._is_final(closing):
            self.periods = self.periods._replace(skipped=(*self.periods.skipped, self._firing(closing)))
            self._settle(period)
            return self._again(period)
        if (expiry_ms := self._expiry_ms(period)) is None:
            return closing if closing.at != NEVER else None
        if closing.earliest <= end_of(expiry_ms):
            return closing
        self._expired.append(period.label)
        self._table.forget(period, end_of(expiry_ms))
        self.orders = self.orders.without(period.label)
        complete_ms = {label: ms for label, ms in self.periods.complete_ms.items() if label != period.label}
        self.periods = self.periods._replace(
            awaited=ranges.minus(self.periods.awaited, period), complete_ms=complete_ms
        )
        return self._closing(period)

    def _first_closing(self, period: Period, slots: Slots) -> Closing:
        """Notes when the period had all its runs. The cursor holds only each slot's latest, which would not show it."""
        waived = self._waived(period, slots)
        complete = closings.first_closing(self._barrier, period, slots, self._read_ms, waived)
        known_ms = self.periods.complete_ms.get(period.label) if complete.at != NEVER else None
        complete_ms = min(known_ms or FAR_FUTURE_MS, complete.at_ms)
        closing = self._reruns.first_firing(complete, complete_ms, waived)
        self._complete_ms.pop(period.label, None)
        if known_ms or complete_ms <= complete.earliest[0] or self._is_final(closing):
            self._complete_ms[period.label] = complete_ms
        return closing

    def _waived(self, period: Period, slots: Slots) -> dict[Need, Place]:
        return {need: self._place_of(order, slots) for need in slots if (order := self.waiver_of(period, need))}

    def _is_skipped(self, close: Place) -> bool:
        """Each workspace has its own clock, so a run is compared with the arming on that."""
        end_ms, position, _ = close
        armed_ms = self._armed_ms[position] if position in range(len(self._armed_ms)) else min(self._armed_ms)
        return self.periods.is_skipping and end_ms < armed_ms

    def _slots(self, period: Period) -> Slots:
        counts_early_runs = ranges.has(self.periods.awaited, period) or is_settled(self.periods, period)
        return {
            need: [arrival for arrival in self._table.of(need) if arrival.new or counts_early_runs]
            for need in needs_of(self._barrier, period)
        }

    def _expiry_ms(self, period: Period) -> int | None:
        """None if it is not open: it is not awaited, and no run or order has come just for it."""
        if self._window():
            return FAR_FUTURE_MS
        is_awaited = ranges.has(self.periods.awaited, period)
        opened_ms = min(self._armed_ms) if is_awaited else self._table.opened_ms(period)
        opened_ms = max([opened_ms or 0, *(order.at_ms for order in self.orders.about(period.label))]) or None
        return opened_ms and max(opened_ms, self._rules.over_ms(period)) + LIFE_MS

    def _again(self, period: Period) -> Closing | None:
        """When a fired period fires again, if it does. A redo does not wait for active runs."""
        slots = self._slots(period)
        refire = self._rerun(period, slots)
        redo = next((order for order in self.orders.about(period.label) if order.verb == "redo"), None)
        if not (redo and slots):
            return refire
        place = self._place_of(redo, slots)
        return Closing(period, slots, place, place, again=True)

    def _rerun(self, period: Period, slots: Slots) -> Closing | None:
        """Notes that a fired period is outdated, and says when it is refired, if it is."""
        known = self.periods.outdated.get(period.label)
        own = [a for need, arrivals in slots.items() if not is_coarser(need.slot.unit, period.unit) for a in arrivals]
        reruns_ms = [arrival.end_ms for arrival in own if arrival.new and self._table.is_fresh(arrival)]
        read_ms = min((self._read_ms[need.position] for need in slots), default=0)
        if known and read_ms > known.since_ms and all(arrival.end_ms < known.since_ms for arrival in own):
            known = None  # after an edit, its rerun no longer counts
            self._outdate(period, None)
        if not (known or reruns_ms):
            return None
        since_ms = known.since_ms if known else min(reruns_ms)
        from_ms = ((known and known.refire_ms) or min(reruns_ms, default=0)) if self._rules.refires and slots else 0
        closing = self._refire(period, slots, since_ms, from_ms) if from_ms else None
        if closing and read_ms <= from_ms and not (known and known.refire_ms):
            return closing._replace(earliest=start_of(read_ms))  # a job that is yet to be read may have an earlier one
        is_old = not closing and self.now_ms - max([since_ms, *(arrival.end_ms for arrival in own)]) > LIFE_MS
        self._outdate(period, None if is_old else Outdated(since_ms, closing.earliest[0] if closing else 0))
        if is_old:
            self.periods = self.periods._replace(lapsed=ranges.plus(self.periods.lapsed, period))
        return closing

    def _refire(self, period: Period, slots: Slots, since_ms: int, from_ms: int) -> Closing:
        return self._reruns.refiring(period, slots, since_ms, from_ms, self._waived(period, slots))

    def _settle(self, period: Period) -> None:
        awaited, fired = ranges.minus(self.periods.awaited, period), ranges.plus(self.periods.fired, period)
        self.periods = self.periods._replace(awaited=awaited, fired=fired)

    def _outdate(self, period: Period, outdated: Outdated | None) -> None:
        others = {label: each for label, each in self.periods.outdated.items() if label != period.label}
        self.periods = self.periods._replace(outdated=others | ({period.label: outdated} if outdated else {}))

    def _is_wanted(self, period: Period) -> bool:
        """Whether its runs still matter. A day off that has not passed may yet become a working day."""
        may_be_expected = period.end_ms > self.now_ms and not is_settled(self.periods, period)
        return period in self.open or period.label in self.periods.outdated or may_be_expected

    # Orders

    def waiver_of(self, period: Period, need: Need) -> Order | None:
        key = self._barrier.targets[need.position].key
        return next(
            (o for o in self.orders.standing if o.subject == period.label and o.waives(key, need.slot.label)), None
        )

    def _place_of(self, order: Order, slots: Slots) -> Place:
        """An order is on the host's clock, and takes a moment to be seen. What the cursor holds comes before it."""
        return end_of(max(order.at_ms, *self._armed_ms, *(each.end_ms for each in self._held(slots))))

    # Firing

    def _is_final(self, closing: Closing) -> bool:
        """Jobs that it does not need have to be read too, if they can be, or firings would come out of order."""
        period, slots = closing.period, closing.slots
        # An order shows that its time has come, even if no workspace answers.
        now_ms = max([self.now_ms, *(self._place_of(order, slots)[0] + 1 for order in self.orders.about(period.label))])
        if closing.at_ms >= now_ms:
            return False
        may_go_without = now_ms > self._final_moments(closing)[-1]
        waived = {order.target for order in self.orders.about(period.label)}
        needed = {need.position for need in slots if self._barrier.targets[need.position].key not in waived}
        for position, (target, snapshot) in enumerate(zip(self._barrier.targets, self._snapshots, strict=True)):
            is_excused = snapshot.trouble and (position not in needed or (target.optional and may_go_without))
            if self._read_ms[position] <= closing.at_ms and not is_excused:
                return False
        return True

    def _final_moments(self, closing: Closing) -> list[int]:
        """Its close, and then the moment from which it goes without optional jobs that cannot be read."""
        pairs = zip(self._barrier.targets, self._snapshots, strict=True)
        if not any(target.optional and snapshot.trouble for target, snapshot in pairs):
            return [closing.at_ms]
        return [closing.at_ms, max(closing.at_ms, (self._rules.due_ms(closing.period) or 0) + OPTIONAL_GRACE_MS)]

    def _fire(self, closing: Closing) -> Closing:
        del self.open[closing.period]
        closing = self._newest(closing) if self._barrier.wants_newest else closing
        if closing.again:
            self._note_reruns(closing)
        return closing

    def _note_reruns(self, closing: Closing) -> None:
        """A second firing's reruns go into the cursor, where they would no longer show that the period is outdated."""
        period, cut, known = closing.period, self._cut(closing), self.periods.outdated.get(closing.period.label)
        own = (each for need, arrivals in closing.slots.items() if period.contains(need.slot) for each in arrivals)
        reruns_ms = [each.end_ms for each in own if each.new and self._table.is_fresh(each) and place_of(each) <= cut]
        if reruns_ms and not (known and known.refire_ms):
            since_ms = known.since_ms if known else min(reruns_ms)
            self._outdate(period, Outdated(since_ms, min(reruns_ms) if self._rules.refires else 0))

    def _newest(self, closing: Closing) -> Closing:
        """The last of the period's firings that are final."""
        if self._window():
            return closing._replace(earliest=NEVER)
        own = [need for need in closing.slots if not is_coarser(need.slot.unit, closing.period.unit)]
        for arrival in sorted((arrival for need in own for arrival in closing.slots[need]), key=place_of):
            if place_of(arrival) > self._cut(closing):
                later = self._refire(closing.period, closing.slots, arrival.end_ms, arrival.end_ms)
                closing = later._replace(again=closing.again) if self._is_final(later) else closing
        return closing

    def _cut(self, closing: Closing) -> Place:
        """Completions up to here count for a closing that is final. Those from before the arming always do.

        So do those that the cursor holds: after an edit, a period may have closed before them.
        """
        return max(closing.at, self._limit(closing), *map(place_of, self._held(closing.slots)))

    def _held(self, slots: Slots) -> Iterator[Arrival]:
        return (each for arrivals in slots.values() for each in arrivals if not self._table.is_fresh(each))

    def _limit(self, closing: Closing) -> Place:
        return max(closing.earliest, start_of(max(self._armed_ms)))

    def _firing(self, closing: Closing) -> Firing:
        completions, missing, cut = [], [], self._cut(closing)
        for need, arrivals in closing.slots.items():
            target, slot = self._barrier.targets[need.position], need.slot
            if arrival := latest(arrivals, cut):
                completions.append(arrival.completion._replace(slot=slot.label, target=target.key))
            else:
                reason: WhyMissing = "optional" if target.optional else "unchanged"
                reason = "waived" if self.waiver_of(closing.period, need) else reason
                missing.append(missing_from(target, self._snapshots[need.position], slot.label, reason))
        label, orders = closing.period.label, self.orders.about(closing.period.label)
        return Firing(tuple(completions), "", label, tuple(missing), closing.at_ms, closing.again, orders)

    def _hold(self, fired: Closing | None) -> None:
        """Takes in the completions that cannot be reruns of a firing which is yet to come."""
        limits: defaultdict[tuple[int, str], Place] = defaultdict(lambda: NEVER)
        for closing in self.open.values():
            for position, slot in closing.slots:
                limits[position, slot.label] = min(limits[position, slot.label], self._limit(closing))
        if fired:
            cut = self._cut(fired)
            for position, slot in fired.slots:
                # What has fired must not come back as a rerun, even if a week's other month is not ready for it.
                others = limits[position, slot.label] if is_coarser(slot.unit, self._rules.unit) else NEVER
                limits[position, slot.label] = min(others, cut)
        self._table.hold(limits)

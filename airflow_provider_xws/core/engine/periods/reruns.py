"""How reruns hold a period. While one is active, or after it has failed, its job's tables are half written."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

from airflow_provider_xws.core.calendar.periods import Period, is_coarser
from airflow_provider_xws.core.engine.arrival import Arrival
from airflow_provider_xws.core.engine.periods.closing import NEVER, Closing, Place, Slots, end_of, place_of, start_of
from airflow_provider_xws.core.engine.periods.needs import Need
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.cursor import Cursor
from airflow_provider_xws.core.model.runs import Run, Snapshot
from airflow_provider_xws.core.times import FAR_FUTURE_MS


class Reruns:
    """`read_ms` says for each target before when all of its ends are known."""

    def __init__(self, barrier: Barrier, cursor: Cursor, snapshots: Sequence[Snapshot], read_ms: Sequence[int]) -> None:
        self._barrier, self._snapshots, self._read_ms = barrier, snapshots, read_ms
        # By position and slot. A success from before the floor is in the cursor, and so holds nothing any more.
        self._runs: defaultdict[tuple[int, str | None], list[Run]] = defaultdict(list)
        for position, (target, snapshot) in enumerate(zip(barrier.targets, snapshots, strict=True)):
            floor_ms = cursor.lanes[target.key].floor_ms
            for run in (*snapshot.ended, *snapshot.active):
                is_behind_backlog = run.start_ms >= snapshot.listed_until_ms
                may_hold = run.active or run.repairable or (run.end_ms >= floor_ms and not is_behind_backlog)
                if may_hold and not run.skipped and target.filter.takes_parameters(run):
                    self._runs[position, barrier.group_of(target, run)].append(run)

    def first_firing(self, complete: Closing, complete_ms: int, waived: Mapping[Need, Place]) -> Closing:
        """Puts off the close of a period that had all its runs at `complete_ms`, for the reruns begun by then."""
        at, earliest, held_by = complete.at, complete.earliest, {}
        failures: list[tuple[Need, Run]] = []
        for need, arrivals in complete.slots.items():
            runs = [run for run in self._of(complete.period, need, arrivals) if run.start_ms <= complete_ms]
            if not (arrivals and runs):
                continue
            failures += [(need, run) for run in runs if self._has_failed(need, run)]
            over, run = max(((self._over(need, run, arrivals), run) for run in runs), key=lambda each: each[0])
            released = min(over, self._release(complete.period, need, waived))
            at = max(at, released)
            earliest = max(earliest, min(released, start_of(self._read_ms[need.position])))
            if over == NEVER:
                held_by[need] = max((each for each in runs if each.active), key=lambda each: each.start_ms, default=run)
        # Until it is known when the period was complete, any later completion may belong to its next firing.
        is_known = complete_ms <= complete.earliest_ms
        earliest = earliest if is_known else complete.earliest
        return complete._replace(at=at, earliest=earliest, held_by=held_by, failed_reruns=_last_of_each(failures))

    def refiring(
        self, period: Period, slots: Slots, since_ms: int, from_ms: int, waived: Mapping[Need, Place]
    ) -> Closing:
        """At the first moment from `from_ms` on at which none of its runs is active, and none has been left failed.

        The period has been outdated from `since_ms` on.
        """
        failures = [
            (need, run)
            for need, arrivals in slots.items()
            for run in self._of(period, need, arrivals)
            if self._has_failed(need, run) and run.end_ms >= since_ms
        ]
        not_before_ms = from_ms
        while True:  # waiting for a failure to be made good may run into further runs
            quiet_ms, is_busy = self._quiet(slots, not_before_ms, waived)
            held_by, made_good_ms = {}, 0
            ended = [(need, run) for need, run in failures if run.end_ms <= quiet_ms]
            for need, run in ended:
                over = min(self._over(need, run, slots[need]), self._release(period, need, waived))
                made_good_ms = max(made_good_ms, over[0])
                if over == NEVER:
                    held_by[need] = run

            closing = partial(Closing, period, slots, again=True, held_by=held_by, failed_reruns=_last_of_each(ended))
            if is_busy:
                return closing(NEVER, end_of(quiet_ms))
            if held_by:  # a success that ended before these jobs' last read would have been seen
                earliest_ms = max(quiet_ms, min(self._read_ms[need.position] for need in held_by) - 1)
                return closing(NEVER, end_of(earliest_ms))
            if made_good_ms <= quiet_ms:
                return closing(end_of(quiet_ms), end_of(quiet_ms))
            not_before_ms = made_good_ms

    def _quiet(self, slots: Slots, from_ms: int, waived: Mapping[Need, Place]) -> tuple[int, bool]:
        """The first moment from then on with no run active, or else how far they are known to go on; and which."""
        # A waiver also ends the wait for a job that cannot be read, whose run may long be over.
        unread = {need for need in waived if self._snapshots[need.position].trouble}
        needed = {(need.position, need.slot.label) for need in slots if need not in unread}
        runs = [
            (run.start_ms, self._read_ms[position] if run.active else run.end_ms, run.active)
            for position, (target, snapshot) in enumerate(zip(self._barrier.targets, self._snapshots, strict=True))
            for run in (*snapshot.active, *snapshot.ended_from(from_ms))
            if target.filter.takes_parameters(run) and (position, self._barrier.group_of(target, run)) in needed
        ]
        quiet_ms, is_busy = from_ms, False
        for start_ms, end_ms, is_active in sorted(runs):
            if start_ms <= quiet_ms:
                quiet_ms, is_busy = max(quiet_ms, end_ms), is_busy or is_active
        return quiet_ms, is_busy

    def _of(self, period: Period, need: Need, arrivals: Sequence[Arrival]) -> list[Run]:
        runs = self._runs.get((need.position, need.slot.label), [])
        if not runs or is_coarser(need.slot.unit, period.unit):
            return []
        dating = self._barrier.targets[need.position].dating
        if dating and dating.parameter:
            return runs
        # A job that is dated by its start may be scheduled many times in a slot. Only a repair repeats such a run.
        return [run for run in runs if not run.scheduled or _is_repair(run, arrivals)]

    def _over(self, need: Need, run: Run, arrivals: Sequence[Arrival]) -> Place:
        """When the run stops holding its slot."""
        if run.active:
            return NEVER
        end = run.end_ms, need.position, run.run_id
        if not self._has_failed(need, run):
            return end
        return next((place_of(arrival) for arrival in arrivals if place_of(arrival) > end), NEVER)

    def _has_failed(self, need: Need, run: Run) -> bool:
        return run.repairable and not self._barrier.targets[need.position].filter.takes_code(run.code)

    def _release(self, period: Period, need: Need, waived: Mapping[Need, Place]) -> Place:
        """When the period stops waiting for that slot, whatever its runs do."""
        if not self._barrier.targets[need.position].optional:
            return waived.get(need, NEVER)
        return min(waived.get(need, NEVER), end_of(self._barrier.period_rules.due_ms(period) or FAR_FUTURE_MS))


def _last_of_each(failures: Sequence[tuple[Need, Run]]) -> tuple[Run, ...]:
    """The success that makes a slot's last failure good makes the others good too."""
    return tuple(dict(sorted(failures, key=lambda each: each[1].end_ms)).values())


def _is_repair(run: Run, arrivals: Sequence[Arrival]) -> bool:
    """Whether the run has completed before."""
    ends = (arrival.end_ms for arrival in arrivals if arrival.completion.run_id == run.run_id)
    return any(run.active or end_ms < run.end_ms for end_ms in ends)

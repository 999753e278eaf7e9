"""Which slot a run fills, where its own date is not enough to say.

RUN      that has been filed under a slot                keeps it, even if a repair moves its start
         dated by its start, and started by a person     the slot before, if that one's scheduled run was recent
         that names a full hour which comes twice        the second of the two hours, if an earlier run has the first
         any other                                       the slot of its date
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence

from airflow_provider_xws.core.calendar.periods import Period
from airflow_provider_xws.core.model.barrier import Barrier, Target
from airflow_provider_xws.core.model.cursor import Lane
from airflow_provider_xws.core.model.dating import Dating
from airflow_provider_xws.core.model.runs import PAGE_SIZE, Run, Snapshot
from airflow_provider_xws.core.times import DAY, from_ms, to_ms

RERUN_SHARE = 0.75  # of a slot. A run that follows sooner repeats the one before it
_RERUN_TRIGGERS = ("ONE_TIME", "RETRY")
LATEST_FILED = 3  # beside the failures, since a success can be repaired too


def with_slots(barrier: Barrier, target: Target, lane: Lane, snapshot: Snapshot) -> Snapshot:
    """The snapshot, with `slot` set on each run that its own date would put elsewhere."""
    dating, zone = target.dating, barrier.period_rules.zone
    assert dating is not None
    runs = [run for run in (*snapshot.ended, *snapshot.active) if target.filter.takes_parameters(run)]
    slots = dict(_reruns(zone, dating, [*filter(dating.goes_by_start, runs)], lane.scheduled_ms))
    if dating.parameter is not None:
        slots |= dict(_second_hours(zone, target, dating, [run for run in runs if not dating.goes_by_start(run)]))
    slots |= dict(lane.filed)
    if not slots:
        return snapshot

    def filed(some: Sequence[Run]) -> tuple[Run, ...]:
        return tuple(run._replace(slot=slots[run.run_id]) if run.run_id in slots else run for run in some)

    return snapshot._replace(ended=filed(snapshot.ended), active=filed(snapshot.active))


def remembered(barrier: Barrier, target: Target, lane: Lane, snapshot: Snapshot, failures: Sequence[Run]) -> Lane:
    """The lane with what a reader needs to file these runs the same way, when it no longer sees them as they are now.

    `snapshot` is from `with_slots`, and `failures` are the ones that somebody may yet repair.
    """
    runs = [run for run in (*snapshot.ended, *snapshot.active) if target.filter.takes_parameters(run)]
    runs = [run for run in runs if (run.end_ms or run.start_ms) < snapshot.listed_until_ms]
    latest = [run for run in runs if not run.active][-LATEST_FILED:]
    may_move = [run for run in (*failures, *latest) if run.slot or _is_dated_by_start(target, run)]
    yet_to_count = [run for run in runs if run.slot and (run.active or run.end_ms >= lane.floor_ms)]
    filed = {run.run_id: slot for run in (*may_move, *yet_to_count) if (slot := barrier.group_of(target, run))}
    by_clock = (run for run in runs if run.scheduled and target.dating and target.dating.goes_by_start(run))
    starts = [run.start_ms for run in by_clock if run.start_ms < lane.floor_ms]
    return lane._replace(filed=tuple(sorted(filed.items())), scheduled_ms=max([lane.scheduled_ms, *starts]))


def _is_dated_by_start(target: Target, run: Run) -> bool:
    """A default may refer to the start, so only a date that the run was given is sure to stay."""
    dating = target.dating
    return dating is None or dating.goes_by_start(run) or dating.parameter not in run.given


def _reruns(zone: str, dating: Dating, runs: Sequence[Run], earlier_ms: int) -> Iterator[tuple[int, str]]:
    """`earlier_ms` is the start of a scheduled run that may no longer be among these."""
    starts = sorted([earlier_ms, *(run.start_ms for run in runs if run.scheduled)])
    if not starts[-1]:
        return
    for run in runs:
        index = bisect_right(starts, run.start_ms)
        if run.trigger not in _RERUN_TRIGGERS or not (scheduled_ms := index and starts[index - 1]):
            continue
        [own], [other] = dating.slots_named(zone, run), dating.slots_named(zone, run._replace(start_ms=scheduled_ms))
        if other < own and _follows_closely(run.start_ms, scheduled_ms, other):
            yield run.run_id, other.label


def _second_hours(zone: str, target: Target, dating: Dating, runs: Sequence[Run]) -> Iterator[tuple[int, str]]:
    by_value: defaultdict[str, list[Run]] = defaultdict(list)
    for run in sorted(runs, key=lambda run: (run.start_ms, run.run_id)) if dating.every == "hour" else ():
        by_value[run.parameters.get(dating.parameter or "", "").strip()].append(run)
    for alike in (alike for alike in by_value.values() if len(alike) > 1):
        try:
            _, second = dating.slots_named(zone, alike[0])
        except ValueError:  # it names one hour, or none
            continue
        for index, run in enumerate(alike[1:], 1):
            is_taken = any(not _had_failed(target, other, run.start_ms) for other in alike[:index])
            has_begun = run.start_ms >= dating.earliest_ms(second)
            if (is_taken and has_begun) or not _follows_closely(run.start_ms, alike[0].start_ms, second):
                yield run.run_id, second.label


def _had_failed(target: Target, run: Run, at_ms: int) -> bool:
    return not run.active and run.end_ms <= at_ms and not target.filter.takes_code(run.code)


def _follows_closely(start_ms: int, earlier_ms: int, slot: Period) -> bool:
    return start_ms - earlier_ms < RERUN_SHARE * (slot.end_ms - slot.start_ms)


def fixed_default(barrier: Barrier, target: Target, runs: Sequence[Run]) -> str | None:
    """Says so if the job's date is a default that never changes. `runs` are its latest, oldest first."""
    dating, zone = target.dating, barrier.period_rules.zone
    if dating is None or (name := dating.parameter) is None:
        return None
    runs = [run for run in runs[-PAGE_SIZE:] if target.filter.takes_parameters(run)]
    if not runs or name not in (last := runs[-1]).defaulted or barrier.group_of(target, last) is None:
        return None
    if dating.goes_by_start(last):
        return None
    slot, value = dating.slots_named(zone, last)[0], last.parameters[name]
    # A workspace may list a default with its reference filled in. That one names the run's start, and so moves on.
    named_ms = to_ms(dating.offset.added_to(from_ms(last.start_ms)))
    is_far = not slot.start_ms - DAY <= named_ms < slot.end_ms + DAY
    same = [run for run in runs if name in run.defaulted and run.parameters[name] == value]
    if not is_far and last.start_ms - same[0].start_ms <= slot.end_ms - slot.start_ms:
        return None
    return (
        f"{target.label} has the fixed default {name}={value!r}. So run {last.run_id} counts for {slot.label}, "
        "as will each run that is given no date. Make the default "
        "{{job.start_time.iso_date}}, or drop date_from to date its runs by their start."
    )

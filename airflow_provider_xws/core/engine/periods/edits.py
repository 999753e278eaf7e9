"""What an edit keeps, on a barrier with `period`: which periods have fired, and its place in each job's runs.

JOB      that stays as it was                            goes on from its place, with what it holds
         with another filter, dating or timezone         the same, but its runs for the open periods are read again
         that is added                                   its earlier runs count for the open periods, and are no reruns

A run that a period has fired with keeps its slot, so that it fires no other.
"""

from collections.abc import Sequence

from airflow_provider_xws.core.calendar import ranges
from airflow_provider_xws.core.calendar.periods import Period, labelled, period_at
from airflow_provider_xws.core.engine.periods import life, start
from airflow_provider_xws.core.model.barrier import Target
from airflow_provider_xws.core.model.cursor import Cursor, Edit, Lane, Outdated, Periods
from airflow_provider_xws.core.model.firing import Completion, Firing
from airflow_provider_xws.core.model.runs import Snapshot


def draft(edit: Edit) -> Cursor:
    """A cursor from which to read the reruns that have ended since the old one."""
    return _cursor(edit, _periods(edit))


def edited(edit: Edit, seen: Cursor, snapshots: Sequence[Snapshot], fired: Sequence[Firing]) -> Cursor:
    """`seen` and `snapshots` are from an evaluation of the draft. `fired` has the latest firings."""
    periods = _periods(edit)
    # A period that fires again needs the added jobs' runs too, so their lanes must reach back to it from the start.
    refires = edit.barrier.period_rules.refires
    reruns = {label: Outdated(ms, ms if refires else 0) for label, (ms, _) in seen.period_states.outdated.items()}
    reruns = {label: each for label, each in reruns.items() if life.is_settled(periods, labelled(periods.zone, label))}
    cursor = _cursor(edit, periods._replace(outdated=reruns | dict(periods.outdated)))

    lanes, used = dict(cursor.lanes), [run for firing in fired for run in firing.completions]
    for target, snapshot in zip(edit.barrier.targets, snapshots, strict=True):
        if not _stays(edit, target) and snapshot.job:
            job = snapshot.workspace_id, snapshot.job.job_id, target.task_key
            own = [run for run in used if (run.workspace_id, run.job_id, run.task_key) == job]
            own = [run for run in own if run.target not in lanes or run.target == target.key]  # not another entry's
            lanes[target.key] = _filed(periods.zone, target, lanes[target.key], own)
    return cursor._replace(lanes=lanes)


def _periods(edit: Edit) -> Periods:
    """An old period that a run has opened is awaited from now on, so that earlier runs count for it too."""
    periods, rules = edit.old.period_states, edit.barrier.period_rules
    awaited = periods.awaited
    for slot in (labelled(periods.zone, label) for label in edit.old.groups):
        period = period_at(periods.zone, rules.unit, slot.start_ms)
        if period.contains(slot) and not life.is_settled(periods, period):
            awaited = ranges.plus(awaited, period)
    # Other jobs, or other runs of them, make a period complete at another moment.
    periods = periods._replace(awaited=awaited, complete_ms={}, closed_ms={}, reach_ms=life.reach_ms(periods))
    return life.in_zone(periods, rules.zone)


def _stays(edit: Edit, target: Target) -> bool:
    is_same_zone = edit.old.period_states.zone == edit.barrier.period_rules.zone
    return is_same_zone and edit.origins.get(target.key) == target.key


def _cursor(edit: Edit, periods: Periods) -> Cursor:
    barrier, old, lanes = edit.barrier, edit.old, {}
    from_ms = min([periods.awaited[0][0], *(labelled(periods.zone, label).start_ms for label in periods.outdated)])
    for target, moment_ms in zip(barrier.targets, edit.moments_ms, strict=True):
        if _stays(edit, target):
            lanes[target.key] = old.lanes[target.key]
            continue
        lane = _read_again(edit, edit.origins[target.key]) if target.key in edit.origins else Lane(moment_ms, moment_ms)
        if periods.is_skipping:  # or it would skip what has closed since the first arming
            lane = lane._replace(armed_ms=old.armed_ms)
        lanes[target.key] = start.reaching_back(barrier, target, lane, from_ms, moment_ms)
    staying = {target.key for target in barrier.targets if _stays(edit, target)}
    groups = {
        label: group._replace(held=held)
        for label, group in old.groups.items()
        if (held := {key: completion for key, completion in group.held.items() if key in staying})
    }
    return old._replace(lanes=lanes, groups=groups, periods=periods)


def _read_again(edit: Edit, origin: str) -> Lane:
    """A lane that reads again what the old one holds. What a period may have fired with is not new to it."""
    lane, periods = edit.old.lanes[origin], edit.old.period_states
    held = {label: group.held[origin] for label, group in edit.old.groups.items() if origin in group.held}
    used = tuple(each for each in lane.seen if each.group is not None and each.group not in held)

    def serves_a_firing(slot: Period) -> bool:
        return any(start_ms < slot.end_ms and slot.start_ms < end_ms for start_ms, end_ms in periods.fired)

    served_ms = (run.end_ms + 1 for label, run in held.items() if serves_a_firing(labelled(periods.zone, label)))
    follow = {*lane.follow, *((run.job_id, run.run_id) for run in held.values())}
    floor_ms = min([lane.floor_ms, *(run.end_ms for run in held.values())])
    return Lane(max([lane.armed_ms, lane.floor_ms, *served_ms]), floor_ms, used, tuple(sorted(follow)))


def _filed(zone: str, target: Target, lane: Lane, used: Sequence[Completion]) -> Lane:
    slots = {run.run_id: labelled(zone, run.slot) for run in used if run.slot and run.end_ms >= lane.floor_ms}
    filed = (
        (run_id, slot.label) for run_id, slot in slots.items() if target.dating and slot.unit == target.dating.every
    )
    return lane._replace(filed=tuple(sorted(filed)))

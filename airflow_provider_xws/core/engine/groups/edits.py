"""What an edit keeps, on a barrier with no `period`: its place in each job's runs, and what it holds.

JOB      that stays                                      goes on from its place. What it holds is replayed
         that is added                                   brings its latest match since the last firing
         that is added, and is `reusable`                brings its latest match within `max_age`

An added job has one match to bring, and a removed one that could not be read has kept the cursor from moving. In both
cases the other jobs bring only their latest too, or they would pair with it out of step, or fire in a burst.
"""

from collections.abc import Iterator, Sequence

from airflow_provider_xws.core.engine import lanes
from airflow_provider_xws.core.model.barrier import Barrier, Target
from airflow_provider_xws.core.model.cursor import Carried, Cursor, Edit, Lane, Seen, cursor_from
from airflow_provider_xws.core.model.runs import HISTORY_MS, Snapshot
from airflow_provider_xws.core.times import DAY


def draft(edit: Edit) -> Cursor:
    """A cursor from which to read all the runs that `edited` has to judge."""
    fresh, old = cursor_from(edit.barrier, edit.moments_ms), edit.old
    drafted = {}
    for target in edit.barrier.targets:
        lane = fresh.lanes[target.key]
        if origin := edit.origins.get(target.key):
            lane = old.lanes[origin]
            held = [each.completion for each in _held(edit, target)] if _needs_parameters(edit, target) else []
            lane = lane._replace(follow=(*lane.follow, *((run.job_id, run.run_id) for run in held)), carried=())
        elif edit.barrier.joins and not target.filter.reusable:
            lane = lane._replace(floor_ms=max(old.fired_ms + 1, old.armed_ms, lane.armed_ms - HISTORY_MS + DAY))
        drafted[target.key] = lane
    return fresh._replace(lanes=drafted)


def edited(edit: Edit, snapshots: Sequence[Snapshot]) -> Cursor:
    """`snapshots` were read from the draft."""
    barrier, drafted, moved = edit.barrier, draft(edit), {}
    for target, snapshot, moment_ms in zip(barrier.targets, snapshots, edit.moments_ms, strict=True):
        lane = drafted.lanes[target.key]
        if origin := edit.origins.get(target.key):
            carried = (_judged(edit, target, snapshot, each) for each in _held(edit, target))
            lane = _regrouped(edit, target, edit.old.lanes[origin], snapshot)
            lane = lane._replace(carried=tuple(filter(None, carried)))
        if takes_only_latest(edit) and (origin or not target.filter.reusable):
            lane = _at_latest(barrier, target, lane, snapshot, moment_ms)
        moved[target.key] = lane

    # An added job's match closes a group only together with a completion that was waiting there.
    waiting = {each.group for key in edit.origins for each in moved[key].carried if each.new}
    for key in moved.keys() - edit.origins.keys():
        carried = (each._replace(new=each.group in waiting) for each in moved[key].carried)
        moved[key] = moved[key]._replace(carried=tuple(carried))
    return edit.old._replace(lanes=moved, groups={})


def takes_only_latest(edit: Edit) -> bool:
    barrier, kept = edit.barrier, set(edit.origins.values())
    is_added = any(target.key not in edit.origins and not target.filter.reusable for target in barrier.targets)
    was_held_up = any(lane.refused for key, lane in edit.old.lanes.items() if key not in kept)
    # Under `require="any"` no job holds up another.
    return (is_added and barrier.joins) or (was_held_up and barrier.require == "all")


def _held(edit: Edit, target: Target) -> Iterator[Carried]:
    origin = edit.origins[target.key]
    yield from edit.old.lanes[origin].carried
    for name, group in edit.old.groups.items():
        is_used = origin in group.used
        if origin in group.held and (target.filter.reusable or not is_used):
            yield Carried(group.held[origin], name, group.opened_ms is not None and not is_used)


def _needs_parameters(edit: Edit, target: Target) -> bool:
    """A cursor does not keep those of the runs that it holds."""
    has_other_filter = edit.origins[target.key] != target.key
    return bool((has_other_filter and target.filter.parameters) or (edit.barrier.group_by and not edit.same_groups))


def _judged(edit: Edit, target: Target, snapshot: Snapshot, held: Carried) -> Carried | None:
    """In its new group, if it still matches."""
    if not target.filter.takes_code(held.completion.code):
        return None
    if not _needs_parameters(edit, target):
        return held if edit.same_groups else held._replace(group="")
    run = next((run for run in (*snapshot.ended, *snapshot.active) if run.run_id == held.completion.run_id), None)
    group = edit.barrier.group_of(target, run) if run and target.filter.takes_parameters(run) else None
    return None if group is None else held._replace(group=group)


def _regrouped(edit: Edit, target: Target, lane: Lane, snapshot: Snapshot) -> Lane:
    """What it has seen, or waived, in a group means nothing under another grouping."""
    if edit.same_joins:
        return lane
    if not edit.same_groups:
        return lane._replace(floor_ms=max([lane.floor_ms, *(end.end_ms + 1 for end in lane.seen)]), seen=(), waived=())
    seen, runs = lanes.SeenRuns(lane.seen, joins=True), snapshot.ended_from(lane.floor_ms)
    covered = (run for run in runs if seen.cover(run, edit.barrier.group_of(target, run)))
    return lane._replace(seen=tuple(Seen(run.end_ms, run.run_id, None) for run in covered))


def _at_latest(barrier: Barrier, target: Target, lane: Lane, snapshot: Snapshot, moment_ms: int) -> Lane:
    """The lane at that moment, with only the latest of its matches in each group."""
    found, seen = list(lane.carried), lanes.SeenRuns(lane.seen, joins=barrier.joins)
    for run in snapshot.ended_from(lane.floor_ms):
        group = barrier.group_of(target, run)
        counts = target.filter.takes(run) and not seen.cover(run, group) and run.run_id not in lane.stood_for
        if counts and group is not None and run.end_ms < moment_ms:
            completion = lanes.completion_of(target, snapshot, run)
            found.append(Carried(completion, group, new=not target.filter.reusable or run.end_ms >= lane.armed_ms))
    latest = {each.group: each for each in sorted(found, key=lambda each: each.completion[:2])}
    return lane._replace(floor_ms=max(lane.floor_ms, moment_ms), carried=tuple(latest.values()))

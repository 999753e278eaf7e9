"""Cursors stored by earlier releases, which read some runs differently. Nothing may fire again, or be dropped.

Those releases took an unresolved reference for a group's name, and a serverless task's failure at the attempt's end.
"""

from collections.abc import Sequence

from airflow_provider_xws.core.cursor import Cursor, Group, Lane, Mark
from airflow_provider_xws.core.references import has_reference
from airflow_provider_xws.core.runs import Run, Snapshot
from airflow_provider_xws.core.spec import Barrier, Target


def upgraded(barrier: Barrier, cursor: Cursor, snapshots: Sequence[Snapshot]) -> Cursor:
    """For a barrier with `group_by`. A cursor of this release comes back unchanged."""
    for target, snapshot in zip(barrier.targets, snapshots, strict=True):
        if snapshot.read_ms is not None:
            lane = _remarked(barrier, target, cursor.lanes[target.key], snapshot)
            cursor = _regrouped(barrier, target, cursor._replace(lanes={**cursor.lanes, target.key: lane}), snapshot)
    return cursor


def counted_early(lane: Lane, run: Run) -> bool:
    """Whether the task's failure was replayed at the attempt's end, so that the run's end must not repeat it.

    This release follows the run whenever its floor passes a failure that has yet to count.
    """
    if run.failed_ms < lane.armed_ms:
        return False
    if run.failed_ms < lane.floor_ms:
        return (run.job_id, run.run_id) not in lane.follow
    return any(mark[:2] == (run.failed_ms, run.run_id) for mark in lane.marks)


def _remarked(barrier: Barrier, target: Target, lane: Lane, snapshot: Snapshot) -> Lane:
    """In a join, a mark hides the earlier runs of its group. One under a reference stood for many groups."""
    merged = [mark for mark in lane.marks if has_reference(mark.group or "")]
    if not (merged and barrier.joins):
        return lane
    replayed = [
        Mark(run.end_ms, run.run_id, barrier.group_of(target, run))
        for run in snapshot.ended_from(lane.floor_ms)
        if target.filter.takes(run) and (run.end_ms, run.run_id) <= max(merged)[:2]
    ]
    marks = sorted([*replayed, *(mark for mark in lane.marks if mark not in merged)], key=lambda mark: mark[:2])
    return lane._replace(marks=tuple(marks))


def _regrouped(barrier: Barrier, target: Target, cursor: Cursor, snapshot: Snapshot) -> Cursor:
    """Moves a completion that is held under a reference to its run's own group."""
    for name in filter(has_reference, cursor.groups):
        old = cursor.groups[name]
        held = old.held.get(target.key)
        run = next((run for run in snapshot.ended if run.run_id == held.run_id), None) if held else None
        if held and run and (own := barrier.group_of(target, run)):
            groups = {**cursor.groups, name: old._replace(held={k: c for k, c in old.held.items() if k != target.key})}
            new = groups.get(own, Group({}, old.opened_ms))
            groups[own] = new._replace(held={target.key: held, **new.held})
            cursor = cursor._replace(groups={key: group for key, group in groups.items() if group.held})
    return cursor

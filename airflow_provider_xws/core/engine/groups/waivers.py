"""The runs that a waiver stands for, on a barrier with no `period`.

The late run of a waived job would otherwise count for the next firing, and the jobs would pair one run apart for good.
"""

from collections.abc import Sequence

from airflow_provider_xws.core.engine.arrival import Arrival
from airflow_provider_xws.core.model.barrier import Barrier, Target
from airflow_provider_xws.core.model.cursor import Cursor, Lane, Seen, Waived
from airflow_provider_xws.core.model.firing import Firing
from airflow_provider_xws.core.model.runs import Run, Snapshot
from airflow_provider_xws.core.times import FAR_FUTURE_MS

MOST_KEPT = 20  # of each job's waivers that a firing has used


def with_runs(barrier: Barrier, cursor: Cursor, snapshots: Sequence[Snapshot]) -> Cursor:
    """Notes which runs each waiver stands for. A job that is down shows them only later."""
    if not barrier.joins:  # each run fires alone, so nothing can get out of step
        return cursor
    lanes = dict(cursor.lanes)
    for target, snapshot in zip(barrier.targets, snapshots, strict=True):
        lane, orders = lanes[target.key], [order for order in cursor.orders.standing if order.waives(target.key)]
        if target.filter.reusable or not (orders or lane.waived):
            continue
        known = {each.number: each for each in lane.waived}
        waived = [each for each in lane.waived if each.used_ms][-MOST_KEPT:]
        waived += [known.get(order.number) or Waived(order.number, order.at_ms, order.subject) for order in orders]
        for index, each in enumerate(waived):
            if lane.floor_ms <= each.at_ms or not (each.run_ids or each.used_ms):
                others = {run_id for other in waived if other is not each for run_id in other.run_ids}
                found = {run.run_id for run in _stood_for(barrier, target, snapshot, each, others)}
                waived[index] = each._replace(run_ids=tuple(sorted(found.union(each.run_ids))))
        lanes[target.key] = lane._replace(waived=tuple(waived))
    return cursor._replace(lanes=lanes)


def _stood_for(barrier: Barrier, target: Target, snapshot: Snapshot, waived: Waived, taken: set[int]) -> list[Run]:
    """The run that was active when it was given, and the last one to have ended if that had failed."""
    runs = [
        run
        for run in (*snapshot.ended, *snapshot.active)
        if run.start_ms <= waived.at_ms and not run.skipped
        if target.filter.takes_parameters(run) and barrier.group_of(target, run) == waived.group
    ]
    active = [run for run in runs if (run.active or run.end_ms > waived.at_ms) and run.run_id not in taken]
    ended = [run for run in runs if not run.active and run.end_ms <= waived.at_ms]
    oldest = sorted(active, key=lambda run: (run.start_ms, run.run_id))[:1]  # one behind it is the next firing's
    return oldest + [run for run in ended[-1:] if not target.filter.takes_code(run.code)]


def after(closer: Arrival, firing: Firing, lanes: dict[str, Lane]) -> dict[str, Lane]:
    """The lanes of the jobs that the firing went without. `lanes` are in the order of the jobs.

    A run that ended before the firing, and is read only later, must not count for the next one either.
    """
    numbers, changed = {order.number for order in firing.orders}, {}
    for key in (each.target for each in firing.missing if each.reason == "waived"):
        # Of two runs that end together, that of the later job comes after the firing.
        loses_a_tie = closer.end_ms == firing.closed_ms and closer.position < list(lanes).index(key)
        all_earlier = Seen(firing.closed_ms - 1 if loses_a_tie else firing.closed_ms, FAR_FUTURE_MS, firing.group)
        lane = lanes[key]
        waived = (each._replace(used_ms=firing.closed_ms) if each.number in numbers else each for each in lane.waived)
        changed[key] = lane._replace(seen=(*lane.seen, all_earlier), waived=tuple(waived))
    return changed

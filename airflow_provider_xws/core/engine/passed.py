"""The runs that a period's second firing lacks although the cursor has passed them.

They came before the arming, or while the calendar did not need them, so neither the cursor nor a receipt has them.
"""

from collections.abc import Mapping, Sequence

from airflow_provider_xws.core.calendar.periods import labelled
from airflow_provider_xws.core.engine import filing, lanes
from airflow_provider_xws.core.engine.periods.start import reaching_back
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.cursor import Cursor
from airflow_provider_xws.core.model.firing import Completion, Firing, Missing
from airflow_provider_xws.core.model.runs import Snapshot
from airflow_provider_xws.core.times import HOUR


def rereading(barrier: Barrier, cursor: Cursor, slots: Sequence[Missing], now_ms: int) -> Cursor:
    """A cursor that has yet to pass any run for these slots."""
    targets, moved = {target.key: target for target in barrier.targets}, dict(cursor.lanes)
    for slot in slots:
        from_ms, lane = labelled(barrier.period_rules.zone, slot.slot).start_ms, moved[slot.target]._replace(seen=())
        # An hour's margin keeps its floor within Databricks' history until the read.
        moved[slot.target] = reaching_back(barrier, targets[slot.target], lane, from_ms, now_ms + HOUR)
    return cursor._replace(lanes=moved)


def latest_runs(
    barrier: Barrier, cursor: Cursor, reread: Cursor, snapshots: Sequence[Snapshot]
) -> dict[tuple[str, str], Completion]:
    """By target key and slot. A run that `cursor` has yet to pass is left out, since it will count as a rerun."""
    pairs = zip(barrier.targets, snapshots, strict=True)
    snapshots = [filing.with_slots(barrier, target, cursor.lanes[target.key], each) for target, each in pairs]
    found, ahead = {}, set(lanes.arrivals(barrier, cursor, snapshots))
    for each in sorted(set(lanes.arrivals(barrier, reread, snapshots)) - ahead):
        target, slot = barrier.targets[each.position], each.group or ""
        found[target.key, slot] = each.completion._replace(slot=slot, target=target.key, entry=target.entry)
    return found


def filled(firing: Firing, slots: Sequence[Missing], runs: Mapping[tuple[str, str], Completion]) -> Firing:
    found = {slot: runs[slot.target, slot.slot] for slot in slots if (slot.target, slot.slot) in runs}
    missing = tuple(slot for slot in firing.missing if slot not in found)
    return firing._replace(completions=(*firing.completions, *found.values()), missing=missing)

"""Records of earlier formats, brought up to the current one as they are read."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from airflow_provider_xws.core.calendar import ranges
from airflow_provider_xws.core.calendar.periods import labelled
from airflow_provider_xws.core.model.cursor import Cursor, Group, Lane, Outdated, Periods
from airflow_provider_xws.core.model.firing import Completion, Firing
from airflow_provider_xws.core.model.references import has_reference
from airflow_provider_xws.core.stored.records import Arming, Claim, Progress, State, Wait


@dataclass(frozen=True, kw_only=True)
class Marker:
    """What stood in the place of the state's copy."""

    generation: int
    sequence: int
    since_ms: int  # what ended from then on had not been claimed
    last_claim: Claim | None = None
    claimed_ms: int | None = None  # the latest `run_after` of any claim
    periods: Periods | None = None


def migrated(record: Any, stored_format: int) -> Any:
    if stored_format <= 1:
        record = _from_format_1(record)
    return _from_format_2(record) if stored_format <= 2 else record


def _from_format_1(record: Any) -> Any:
    """Release 0.1.0 took a reference such as `{{job.start_time.iso_date}}` for the name of a group.

    Only the runs can say which groups those are. So such state fits no arguments, and goes through an edit that reads
    them again, which any DAG run may make. What a reader had found from it no longer counts.
    """
    match record:
        case State(arming=armed) | Progress(arming=Arming() as armed) if _has_reference_groups(record.cursor):
            return replace(record, arming=armed._replace(fingerprint="", at_ms=0))
        case Wait(progress=Progress(firing=None) as progress) if _has_reference_groups(progress.cursor):
            return replace(record, progress=None if progress.arming else Progress(cursor=_at_start(progress.cursor)))
    return record


def _has_reference_groups(cursor: Cursor) -> bool:
    seen_in = (end.group for lane in cursor.lanes.values() for end in lane.seen if end.group)
    return any(map(has_reference, (*cursor.groups, *seen_in)))


def _at_start(window: Cursor) -> Cursor:
    """A `reusable` job's run may have ended before the window."""
    lanes = {}
    for key, lane in window.lanes.items():
        held_ms = [group.held[key].end_ms for group in window.groups.values() if key in group.held]
        lanes[key] = Lane(lane.armed_ms, min([lane.armed_ms, lane.floor_ms, *held_ms]), follow=lane.follow)
    return Cursor(lanes, {})


def _from_format_2(record: Any) -> Any:
    match record:
        case Marker():
            return _state_of(record)
        case State(cursor=cursor, claims=claims):
            return replace(record, cursor=_filed(cursor, (run for claim in claims for run in claim.firing.completions)))
        case Progress(cursor=cursor, firing=Firing() as firing) if cursor.periods:
            return replace(record, cursor=_filed(_unsettled(cursor, cursor.periods, firing), firing.completions))
        case Progress(cursor=cursor):
            return replace(record, cursor=_filed(cursor, ()))
        case Wait(progress=Progress() as progress):
            return replace(record, progress=_from_format_2(progress))
    return record


def _state_of(marker: Marker) -> State:
    """Such a marker names no jobs. So its cursor has no lanes, and all of them go on from its last firing."""
    return State(
        arming=Arming(f"marker {marker.generation}", marker.generation, "", 0, {}),
        sequence=marker.sequence,
        cursor=Cursor({}, {}, fired_ms=marker.since_ms - 1, periods=marker.periods),
        claims=(marker.last_claim,) if marker.last_claim else (),
        forgotten_ms=marker.claimed_ms,
    )


def _filed(cursor: Cursor, fired: Iterable[Completion]) -> Cursor:
    """Format 3 dates some runs differently. One that has counted for a slot must not count for another too."""
    if cursor.periods is None:
        return cursor
    filed = {key: {each.run_id: each.group for each in lane.seen if each.group} for key, lane in cursor.lanes.items()}
    for run in fired:
        if run.target in filed and run.end_ms >= cursor.lanes[run.target].floor_ms:
            filed[run.target][run.run_id] = run.slot
    lanes = {key: lane._replace(filed=tuple(sorted(filed[key].items()))) for key, lane in cursor.lanes.items()}
    return cursor._replace(lanes=lanes)


def _unsettled(cursor: Cursor, periods: Periods, firing: Firing) -> Cursor:
    """Format 2 closed a period as soon as its firing was found."""
    groups = dict(cursor.groups)
    for completion in firing.completions:
        group = groups.get(completion.slot, Group({}, completion.end_ms))
        held = {completion.target: completion._replace(slot="", target=""), **group.held}
        groups[completion.slot] = group._replace(held=held)
    period = labelled(periods.zone, firing.period)
    reruns_ms = [each.end_ms for each in firing.completions if period.contains(labelled(periods.zone, each.slot))]
    if not firing.again:
        awaited, fired = ranges.plus(periods.awaited, period), ranges.minus(periods.fired, period)
        periods = periods._replace(awaited=awaited, fired=fired)
    elif reruns_ms or not firing.orders:
        outdated = Outdated(min(reruns_ms, default=firing.at_ms), firing.at_ms)
        periods = periods._replace(outdated={**periods.outdated, period.label: outdated})
    orders = cursor.orders._replace(standing=(*firing.orders, *cursor.orders.standing))
    return cursor._replace(groups=groups, periods=periods, orders=orders)

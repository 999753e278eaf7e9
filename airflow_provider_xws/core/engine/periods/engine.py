"""The engine for periods. `engine.interface` says what each function is for."""

from collections.abc import Sequence

from airflow_provider_xws.core.calendar import ranges
from airflow_provider_xws.core.calendar.periods import labelled
from airflow_provider_xws.core.engine import filing, lanes
from airflow_provider_xws.core.engine.evaluation import Evaluation, Verdict
from airflow_provider_xws.core.engine.periods import edits, life, sequence, start
from airflow_provider_xws.core.engine.periods.diagnosis import diagnose_periods
from airflow_provider_xws.core.engine.periods.reading import Reading
from airflow_provider_xws.core.engine.periods.replay import replay
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.cursor import Cursor, Edit, Outdated
from airflow_provider_xws.core.model.firing import Firing
from airflow_provider_xws.core.model.order import Order
from airflow_provider_xws.core.model.runs import Snapshot
from airflow_provider_xws.core.times import DAY

# Until its claim, an order or an edit may change what a period fires with, or whether it does.
SETTLES_AT_CLAIM = True
_EARLY_MS = 7 * DAY  # a run may end well before the period that it is for begins


def evaluate(barrier: Barrier, cursor: Cursor, snapshots: Sequence[Snapshot], host_ms: int) -> Verdict:
    if not barrier.window:  # an old date may have been run again lately
        lanes.refuse_lost_history(barrier, cursor, snapshots)
    pairs = zip(barrier.targets, snapshots, strict=True)
    snapshots = [filing.with_slots(barrier, target, cursor.lanes[target.key], each) for target, each in pairs]
    arrivals = sorted(lanes.arrivals(barrier, cursor, snapshots))
    reading = Reading(barrier, cursor, snapshots, arrivals, host_ms)
    found = replay(reading, cursor)

    taken = sorted(reading.table.replayed)
    rest = sorted(set(arrivals).difference(taken))
    moved = lanes.advanced(barrier, cursor, snapshots, taken, rest, holding=found.failed_reruns)
    unsettled = found.cursor._replace(lanes=moved)
    cursor = settle(unsettled, found.firing) if found.firing else unsettled

    diagnosis = diagnose_periods(reading, cursor, found.waiting)
    deadlines_ms = {
        each.deadline_ms for each in diagnosis.periods if not each.again and (each.lacking or not each.holder)
    }
    return Verdict(
        firing=found.firing,
        cursor=cursor,
        backlog=found.backlog,
        diagnosis=diagnosis,
        is_window_over=False,
        notices=found.notices,
        waiting_since=sorted(moment_ms for moment_ms in deadlines_ms if moment_ms > cursor.armed_ms),
        unsettled=unsettled,
    )


def arm(barrier: Barrier, fresh: Cursor, last: Cursor) -> Cursor:
    return start.first_armed(barrier, fresh, last.periods)


def window_cursor(barrier: Barrier) -> Cursor:
    period = barrier.window.period if barrier.window else None
    assert period is not None
    return start.for_date(barrier, period)


def settle(cursor: Cursor, firing: Firing) -> Cursor:
    zone = cursor.period_states.zone
    period = labelled(zone, firing.period)
    return cursor._replace(
        groups={slot: group for slot, group in cursor.groups.items() if not period.contains(labelled(zone, slot))},
        fired_ms=firing.closed_ms,
        periods=life.fired(cursor.period_states, period),
        orders=cursor.orders.without(firing.period),
    )


def holds_later(barrier: Barrier, cursor: Cursor, firing: Firing) -> bool:
    periods = cursor.period_states
    return sequence.holds_later(barrier, periods, labelled(periods.zone, firing.period))


def outdate_later(barrier: Barrier, cursor: Cursor, firing: Firing) -> Cursor:
    periods = cursor.period_states
    later = sequence.fired_after(barrier, periods, labelled(periods.zone, firing.period))
    return cursor._replace(periods=life.outdated_by_redo(periods, later, firing.closed_ms))


def pass_over(barrier: Barrier, cursor: Cursor, firing: Firing) -> Cursor:
    """If it is outdated, that is only reported from now on."""
    periods = cursor.period_states
    if not (outdated := periods.outdated.get(firing.period)):
        return cursor
    period = labelled(periods.zone, firing.period)
    return cursor._replace(periods=life.outdated(periods, period, Outdated(outdated.since_ms)))


def drop(cursor: Cursor, subject: str) -> Cursor:
    periods = cursor.period_states
    return cursor._replace(periods=life.dropped(periods, labelled(periods.zone, subject)))


def dismiss_reruns(cursor: Cursor, subject: str, at_ms: int) -> Cursor:
    periods = cursor.period_states
    return cursor._replace(periods=life.dismissed(periods, labelled(periods.zone, subject), at_ms))


def is_dropped(cursor: Cursor, subject: str) -> bool:
    periods = cursor.period_states
    return ranges.has(periods.dropped, labelled(periods.zone, subject))


def skipped_firing(cursor: Cursor, subject: str) -> Firing | None:
    return next((firing for firing in cursor.period_states.skipped if firing.period == subject), None)


def has_subject(barrier: Barrier, order: Order) -> bool:
    """A label means the same in any timezone, if that has it."""
    rules, labels = barrier.period_rules, filter(None, (order.subject, order.slot))
    is_same_unit = order.scope.startswith(f"{rules.unit} ")
    return is_same_unit and all(labelled(rules.zone, label).label == label for label in labels)


def keeps_place(barrier: Barrier, old: Cursor) -> bool:
    return old.periods is not None and old.periods.unit == barrier.period_rules.unit


def rereads_from_ms(old: Cursor) -> int | None:
    awaited = old.period_states.awaited
    return awaited[0][0] - _EARLY_MS if awaited else None


def draft(edit: Edit) -> Cursor:
    return edits.draft(edit)


def edited(edit: Edit, seen: Evaluation, fired: Sequence[Firing]) -> Cursor:
    return edits.edited(edit, seen.verdict.unsettled, seen.snapshots, fired)


def edit_note(edit: Edit) -> str:
    return ""


def needs_saving(old: Cursor, new: Cursor) -> bool:
    """A period has been settled with no firing, is outdated, or is held by a rerun."""

    def states(cursor: Cursor) -> object:
        periods = cursor.period_states
        return periods.awaited, periods.outdated.keys(), periods.is_skipping, periods.rerunning

    return states(old) != states(new)


def needs_checkpoint(old: Cursor, new: Cursor) -> bool:
    return needs_saving(old, new)


def needs_state(old: Cursor, new: Cursor, snapshots: Sequence[Snapshot]) -> bool:
    """What was skipped at arming, a day off that has passed, a rerun that holds, or a failure's slot."""
    for (key, lane), snapshot in zip(new.lanes.items(), snapshots, strict=True):
        filed = dict(lane.filed).keys() - dict(old.lanes[key].filed).keys()
        if any(run.repairable and run.run_id in filed for run in snapshot.ended_from(old.lanes[key].floor_ms)):
            return True  # a repair may move it
    before, now = old.period_states, new.period_states
    is_newly_held = any(set(slots) - set(before.rerunning.get(label, ())) for label, slots in now.rerunning.items())
    return is_newly_held or before.fired != now.fired or before.is_skipping != now.is_skipping

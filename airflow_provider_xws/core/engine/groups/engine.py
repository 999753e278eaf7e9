"""The engine for groups. `engine.interface` says what each function is for."""

from collections.abc import Sequence
from typing import NamedTuple

from airflow_provider_xws.core.engine import lanes, refire
from airflow_provider_xws.core.engine.arrival import Arrival
from airflow_provider_xws.core.engine.evaluation import Evaluation, Verdict
from airflow_provider_xws.core.engine.groups import edits, waivers
from airflow_provider_xws.core.engine.groups.diagnosis import diagnose
from airflow_provider_xws.core.engine.groups.pairing import pairing_after
from airflow_provider_xws.core.engine.groups.replay import Replayed, order_arrivals, replay
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.cursor import Cursor, Edit, Group, Lane, cursor_from
from airflow_provider_xws.core.model.firing import Firing, missing_from
from airflow_provider_xws.core.model.order import Order
from airflow_provider_xws.core.model.runs import LATE_MS, Snapshot
from airflow_provider_xws.core.times import FAR_FUTURE_MS

# A group fires with the very runs that closed it, and nothing that comes later changes those.
SETTLES_AT_CLAIM = False
MAX_DROPPED_GROUPS = 1000


class _Choice(NamedTuple):
    """How far one evaluation goes."""

    firing: Firing | None
    replayed: Replayed  # up to that firing
    taken: list[Arrival]  # the arrivals that went into it
    until_ms: int  # everything that ended before this is among them
    backlog: int


def evaluate(barrier: Barrier, cursor: Cursor, snapshots: Sequence[Snapshot], host_ms: int) -> Verdict:
    lanes.refuse_lost_history(barrier, cursor, snapshots)
    cursor = waivers.with_runs(barrier, cursor, snapshots)
    arrivals = sorted([*lanes.arrivals(barrier, cursor, snapshots), *order_arrivals(barrier, cursor)])
    choice = _choose(barrier, cursor, snapshots, _final(barrier, cursor, snapshots, arrivals))
    taken = set(choice.taken)
    rest = [arrival for arrival in arrivals if arrival not in taken]
    cursor = _moved(barrier, cursor, snapshots, choice, rest)

    diagnosis = diagnose(barrier, cursor, snapshots, replay(barrier, cursor, rest))
    return Verdict(
        firing=choice.firing and _with_ids(barrier, snapshots, choice.firing),
        cursor=cursor,
        backlog=choice.backlog,
        diagnosis=diagnosis,
        is_window_over=choice.firing is None and choice.until_ms >= barrier.until_ms,
        notices=choice.replayed.notices,
        waiting_since=_waiting_since(barrier, cursor, diagnosis.groups),
        unsettled=cursor,
    )


def _final(
    barrier: Barrier, cursor: Cursor, snapshots: Sequence[Snapshot], arrivals: Sequence[Arrival]
) -> list[Arrival]:
    """The arrivals before which no other can turn up."""
    known_ms = lanes.known_until_ms(snapshots)
    all_known_ms = min(known_ms)

    def known_in_group_ms(name: str) -> int:
        """A waived job, or another in its workspace, holds up its group only while it can be read."""
        excused = barrier.beside({order.target for order in cursor.orders.about(name)})
        jobs = zip(barrier.targets, snapshots, known_ms, strict=True)
        moments = (ms for target, snapshot, ms in jobs if not (snapshot.trouble and target.key in excused))
        return min(moments, default=FAR_FUTURE_MS)

    with_orders = {order.subject: known_in_group_ms(order.subject) for order in cursor.orders.standing}

    def limit_ms(arrival: Arrival) -> int:
        if arrival.group in with_orders:
            return with_orders[arrival.group]
        return all_known_ms if barrier.joins else known_ms[arrival.position]

    return [arrival for arrival in arrivals if not arrival.new or arrival.end_ms < limit_ms(arrival)]


def _choose(barrier: Barrier, cursor: Cursor, snapshots: Sequence[Snapshot], final: list[Arrival]) -> _Choice:
    """Goes as far as one firing. The others that are ready are the backlog."""
    settled_ms = min(snapshot.settled_ms for snapshot in snapshots)

    def replay_until(arrivals: Sequence[Arrival], until_ms: int) -> Replayed:
        return replay(barrier, cursor, arrivals, expire_ms=min(until_ms - LATE_MS, settled_ms))

    known_ms = min(lanes.known_until_ms(snapshots))
    everything = replay_until(final, known_ms)
    if not (ready := everything.firings):
        return _Choice(None, everything, final, known_ms, 0)

    first_closer, oldest = ready[0]
    if barrier.on_backlog == "each":
        closer, firing = ready[0]
    elif barrier.window:
        closer, firing = ready[-1]
    else:
        closer, firing = [entry for entry in ready if entry[1].group == oldest.group][-1]
    taken = [each for each in final if each <= first_closer or (each.group == closer.group and each <= closer)]
    replayed = replay_until(taken, first_closer.end_ms)
    return _Choice(firing, replayed, taken, first_closer.end_ms, len(ready) - len(replayed.firings))


def _moved(
    barrier: Barrier, cursor: Cursor, snapshots: Sequence[Snapshot], choice: _Choice, rest: Sequence[Arrival]
) -> Cursor:
    """The cursor after the chosen arrivals, and short of the rest."""
    # An edit must not let a run count that the barrier has passed over. A window has no edits.
    if barrier.window:
        passed = {}
    elif choice.firing:
        passed = lanes.mismatches(barrier, cursor, snapshots, choice.until_ms)
    else:
        until_ms = min([lanes.horizon_ms(snapshots), *(arrival.end_ms for arrival in rest)])
        passed = lanes.mismatches(barrier, cursor, snapshots, until_ms)

    completions = [arrival for arrival in choice.taken if not arrival.is_order]
    moved: dict[str, Lane] = lanes.advanced(barrier, cursor, snapshots, completions, rest, passed=passed)
    if barrier.joins:  # a run that fires alone keeps its firing, whatever was waived
        for closer, firing in choice.replayed.firings:
            moved |= waivers.after(closer, firing, moved)
    return cursor._replace(
        lanes=moved,
        groups=choice.replayed.groups,
        fired_ms=choice.firing.closed_ms if choice.firing else cursor.fired_ms,
        orders=choice.replayed.orders,
        pairing=pairing_after(barrier, cursor, snapshots, choice.firing) if choice.firing else cursor.pairing,
        passed_ms=max([choice.replayed.passed_ms, *(run.end_ms for runs in passed.values() for run in runs)]),
    ).with_notices(*choice.replayed.notices)


def _with_ids(barrier: Barrier, snapshots: Sequence[Snapshot], firing: Firing) -> Firing:
    """The replay knows a job that is missing only by its key."""
    jobs = {target.key: (target, snapshot) for target, snapshot in zip(barrier.targets, snapshots, strict=True)}
    missing = (missing_from(*jobs[each.target], "", each.reason) for each in firing.missing)
    return firing._replace(missing=tuple(missing))


def _waiting_since(barrier: Barrier, cursor: Cursor, open_groups: Sequence[tuple[str, Group]]) -> list[int]:
    """A barrier that holds nothing can be stuck only if it has a `stuck_after` of its own."""
    if open_groups or barrier.stuck_after_ms is None:
        return sorted(group.opened_ms or 0 for _, group in open_groups)
    return [max(cursor.fired_ms + 1, *(lane.armed_ms for lane in cursor.lanes.values()))]


def arm(barrier: Barrier, fresh: Cursor, last: Cursor) -> Cursor:
    return fresh


def window_cursor(barrier: Barrier) -> Cursor:
    assert barrier.window is not None
    return cursor_from(barrier, [barrier.window.since_ms] * len(barrier.targets))


def settle(cursor: Cursor, firing: Firing) -> Cursor:
    return cursor


def holds_later(barrier: Barrier, cursor: Cursor, firing: Firing) -> bool:
    return False


def outdate_later(barrier: Barrier, cursor: Cursor, firing: Firing) -> Cursor:
    return cursor


def pass_over(barrier: Barrier, cursor: Cursor, firing: Firing) -> Cursor:
    """The group holds its new runs again."""
    if not (held := refire.by_target(barrier, firing)):
        return cursor
    return cursor._replace(groups={**cursor.groups, firing.group: Group(held, firing.closed_ms)})


def drop(cursor: Cursor, subject: str) -> Cursor:
    groups = {name: group for name, group in cursor.groups.items() if name != subject}
    dropped = (*cursor.orders.dropped, subject)[-MAX_DROPPED_GROUPS:]
    return cursor._replace(groups=groups, orders=cursor.orders._replace(dropped=dropped))


def dismiss_reruns(cursor: Cursor, subject: str, at_ms: int) -> Cursor:
    return cursor


def is_dropped(cursor: Cursor, subject: str) -> bool:
    return subject in cursor.orders.dropped


def skipped_firing(cursor: Cursor, subject: str) -> Firing | None:
    return None


def has_subject(barrier: Barrier, order: Order) -> bool:
    return order.scope == barrier.scope


def keeps_place(barrier: Barrier, old: Cursor) -> bool:
    return old.periods is None


def rereads_from_ms(old: Cursor) -> int | None:
    return None


def draft(edit: Edit) -> Cursor:
    return edits.draft(edit)


def edited(edit: Edit, seen: Evaluation, fired: Sequence[Firing]) -> Cursor:
    return edits.edited(edit, seen.snapshots)


def edit_note(edit: Edit) -> str:
    if not edits.takes_only_latest(edit):
        return ""
    return "Each job brings only its latest run, so of the firings that were ready, at most the last one fires."


def needs_saving(old: Cursor, new: Cursor) -> bool:
    return False


def needs_checkpoint(old: Cursor, new: Cursor) -> bool:
    """It has passed over a run, or a job has been refused or allowed."""

    def refused(cursor: Cursor) -> set[str]:
        return {key for key, lane in cursor.lanes.items() if lane.refused}

    return old.passed_ms != new.passed_ms or refused(old) != refused(new)


def needs_state(old: Cursor, new: Cursor, snapshots: Sequence[Snapshot]) -> bool:
    return False

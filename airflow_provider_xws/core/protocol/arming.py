"""When a barrier is armed, and with what.

ARMING   What is stored                                  Transition
         no state, though the other records need one     refuse, and try again
         state for these jobs and this filter            keep it
         anything else, and a job cannot be read         wait; arm later, as of the first try
         state for others, and an older DAG run asks     refuse
         state for others                                arm: the next generation, with the claims kept
         no state and no arming, but a marker            arm: the next generation, and say what was lost
         nothing                                         arm: the first generation
         (with `period`, each arming keeps which periods have fired, and reaches back for those that are open)
RESET    anything but a newer format                     arm: a generation above all, from now or from a given time
"""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from airflow_provider_xws.core import codec, keys
from airflow_provider_xws.core.barrier import Evaluation
from airflow_provider_xws.core.calendar.periods import local_text
from airflow_provider_xws.core.cursor import Cursor, Periods, cursor_from
from airflow_provider_xws.core.errors import StateError, StoreDownError
from airflow_provider_xws.core.periods import cursors
from airflow_provider_xws.core.records import (
    Arming,
    Marker,
    Progress,
    State,
    Stored,
    Wait,
)
from airflow_provider_xws.core.runs import HISTORY_MS
from airflow_provider_xws.core.spec import Barrier
from airflow_provider_xws.core.text import listed, one_line
from airflow_provider_xws.core.times import DAY, iso


class Claimant(NamedTuple):
    dag_id: str
    run_id: str
    run_after_ms: int
    tried_before: bool  # retried or cleared


def state_in_force(stored: Stored) -> State | None:
    """For an asset, that may be an arming which no worker has taken over yet."""
    state, armed = stored.state, stored.arming
    if state and armed and armed.arming.generation > state.arming.generation:
        return replace(state, arming=armed.arming, cursor=armed.cursor)
    return state or armed


def is_state_missing(stored: Stored) -> bool:
    """Whether the state is absent, although another record shows that there was one."""
    if stored.state:
        return False
    armed = (stored.arming.arming.generation, 0) if stored.arming else (0, 0)
    progress, marker = stored.progress, stored.marker
    if progress and progress.arming and (progress.arming.generation, progress.sequence) > armed:
        return True
    return marker is not None and (marker.generation, marker.sequence) > armed


def refuse_contradiction(stored: Stored, wait: Wait) -> None:
    """Airflow deletes a barrier's keys all at once, so a state that is absent beside its arming was not read properly.

    Progress alone shows no such thing: a watcher may have written it just after the deletion.
    """
    vanished_in_this_wait = wait.progress is not None and state_in_force(stored) is None
    if (stored.arming and is_state_missing(stored)) or vanished_in_this_wait:
        raise StoreDownError(
            "Airflow's state store has no state for this barrier, although other records show that it had one. "
            "Nothing was changed. Check the API server and what stands before it; if this lasts, run `xws reset`."
        )


def is_basis(state: State, progress: Progress) -> bool:
    """What a reader found counts only if nobody has claimed or armed since it began."""
    same_arming = progress.arming is not None and progress.arming.id == state.arming.id
    return same_arming and progress.sequence == state.sequence


def withdrawn(found: Progress) -> Progress:
    """The progress from just before its firing, if it has one."""
    cursor = cursors.before(found.firing, found.cursor) if found.firing else found.cursor
    return replace(found, cursor=cursor, firing=None, backlog=0)


def located(barrier: Barrier, arming: Arming | None) -> Barrier:
    return keys.located(barrier, arming.workspace_ids) if arming else barrier


def fits(barrier: Barrier, state: State) -> bool:
    barrier = located(barrier, state.arming)
    if codec.fingerprint(barrier) != state.arming.fingerprint:
        return False
    if state.cursor.lanes.keys() != {target.key for target in barrier.targets}:
        raise StateError(
            "The stored state is corrupt: its cursor is not for this barrier's jobs. It was left as it is. "
            "Restore it from a backup, or start again with `xws reset`."
        )
    return True


def kept(barrier: Barrier, state: State, workspace_ids: Mapping[str, str]) -> State | None:
    """The state, if it fits the barrier now that its connections lead to these workspaces."""
    known = {**state.arming.workspace_ids, **workspace_ids}
    used = {target.conn_id: known[target.conn_id] for target in barrier.targets if target.conn_id in known}
    state = replace(state, arming=state.arming._replace(workspace_ids=used))
    return state if fits(barrier, state) else None


def lateness_ms(wait: Wait, now_ms: int) -> int:
    """How long ago the barrier would have armed, had its workspaces answered."""
    return now_ms - wait.started_ms if wait.checked and wait.progress is None else 0


def arm(
    name: str, stored: Stored, present: Evaluation, moments_ms: Sequence[int], arming_id: str, by: Claimant | None
) -> tuple[State, Marker, str]:
    """State that counts from these moments, its marker, and the warning to log. `by` is None for a watcher."""
    old, marker = state_in_force(stored), stored.marker
    if old and by and by.run_after_ms < old.arming.at_ms:
        raise StateError(
            f"This DAG run is older than the barrier's arming at {iso(old.arming.at_ms)}, and has other "
            "jobs or another filter, so it may not reset it. Start a new DAG run."
        )
    earlier = old and old.arming, stored.progress and stored.progress.arming, marker
    generation = 1 + max((record.generation for record in earlier if record), default=0)
    barrier = keys.located(present.barrier, present.workspace_ids)
    if (last := marker_of(old) if old else marker) and _is_yet_to_skip(barrier, last_cursor(stored).periods):
        moments_ms = [max(last.since_ms, ms - HISTORY_MS + DAY) for ms in moments_ms]
    cursor = _cursor(barrier, present, moments_ms)
    if barrier.periods:
        cursor = cursors.armed_again(barrier, cursor, last_cursor(stored))
    state = _armed(old, present, cursor, arming_id, generation)
    since = iso(min(moments_ms))
    if marker and not old:
        notice = _loss_notice(name, marker, since, barrier)
        state = replace(state, cursor=state.cursor._replace(notices=(notice,)), forgotten_ms=marker.claimed_ms)
        # Until the next claim it goes on telling of this loss, in case another follows.
        return state, replace(marker, generation=generation, sequence=0), notice
    notice = f"The barrier is armed. Runs that ended before {since} will not fire it."
    if old:
        notice = (
            f"The barrier's jobs or filter changed, so its progress was reset. It counts runs that end from {since}. "
            "Firings that were ready but unclaimed are dropped; `xws reset --since` brings them back."
        )
    if cursor.periods:
        notice = _period_notice(cursor.periods, is_edit=old is not None)
    if unused := last_cursor(stored).orders.standing:
        told = f"The {listed([order.title for order in unused])} had no effect: the barrier was armed again."
        state, notice = replace(state, cursor=state.cursor.with_notices(told)), f"{notice} {told}"
    return state, marker_of(state), notice


def reset(
    stored: Stored, present: Evaluation, moments_ms: Sequence[int], arming_id: str, generation: int, *, lost: bool
) -> State:
    """`generation` is the highest in any record, since a running watcher may still remember it."""
    barrier = keys.located(present.barrier, present.workspace_ids)
    cursor = _cursor(barrier, present, moments_ms)
    if barrier.periods:
        last = last_cursor(Stored(marker=stored.marker) if lost else stored)
        cursor = cursors.first_armed(barrier, cursor, last.periods)
    state = replace(_armed(stored.state or stored.arming, present, cursor, arming_id, generation + 1), owner=None)
    # With its claim lost, a DAG run that is cleared must fail, and not take another firing.
    return replace(state, forgotten_ms=present.at_ms) if lost else state


def _is_yet_to_skip(barrier: Barrier, periods: Periods | None) -> bool:
    """An arming that follows such a one has to count from the same moment, or it would skip what has closed since."""
    return bool(barrier.periods and periods and periods.is_skipping and cursors.is_same_calendar(barrier, periods))


def _cursor(barrier: Barrier, present: Evaluation, moments_ms: Sequence[int]) -> Cursor:
    cursor = cursor_from(barrier, moments_ms)
    # The runs that are active now have to be stored with the arming: they may be over before anyone reads again.
    pairs = zip(cursor.lanes.items(), present.verdict.cursor.lanes.values(), strict=True)
    return cursor._replace(lanes={key: lane._replace(follow=seen.follow) for (key, lane), seen in pairs})


def last_cursor(stored: Stored) -> Cursor:
    """As far as its periods had come, short of a firing that nobody has claimed."""
    state, found = state_in_force(stored), stored.progress
    if state is None:
        return Cursor({}, {}, periods=stored.marker.periods if stored.marker else None)
    return withdrawn(found).cursor if found and found.cursor.periods and is_basis(state, found) else state.cursor


def _armed(old: State | None, present: Evaluation, cursor: Cursor, arming_id: str, generation: int) -> State:
    """Old claims stay, so that their DAG runs can still be cleared. So do drops, but no waiver or redo."""
    fingerprint = codec.fingerprint(keys.located(present.barrier, present.workspace_ids))
    arming = Arming(arming_id, generation, fingerprint, present.at_ms, present.workspace_ids)
    if old is None:
        return State(arming=arming, cursor=cursor)
    return replace(old, arming=arming, cursor=cursor._replace(orders=old.cursor.orders._replace(standing=())))


def arming_record(state: State) -> State:
    """What goes under an asset's `arming` key. Claims belong to the `state` key alone."""
    return replace(state, sequence=0, claims=(), owner=None)


def marker_of(state: State) -> Marker:
    periods = state.cursor.periods
    # Claims need not come in the order of their ends, and a recovery must repeat none of them.
    closed = [claim.firing.closed_ms for claim in state.claims] if state.cursor.fired_ms else []
    return Marker(
        generation=state.arming.generation,
        sequence=state.sequence,
        since_ms=max([state.cursor.armed_ms, *(closed_ms + 1 for closed_ms in closed)]),
        last_claim=state.claims[-1] if state.claims else None,
        claimed_ms=max([state.forgotten_ms or 0, *(claim.run_after_ms for claim in state.claims)]) or None,
        periods=periods and cursors.without_reruns(periods)._replace(skipped=()),
    )


def _period_notice(periods: Periods, *, is_edit: bool) -> str:
    armed = "The barrier's jobs or their dates changed, so it is armed again." if is_edit else "The barrier is armed."
    if not periods.is_skipping:
        return f"{armed} Periods that have fired stay so. Earlier runs count for those that are open."
    first = local_text(periods.zone, periods.awaited[0][0])
    return f"{armed} Earlier runs count for the periods from {first} on, and any that is complete already is skipped."


def _loss_notice(name: str, marker: Marker, since: str, barrier: Barrier) -> str:
    last = "It had no claim."
    if claim := marker.last_claim:
        run_id, closed = one_line(claim.run_id), iso(claim.firing.closed_ms)
        last = f"Its last claim was by DAG run {run_id}, of the firing {claim.firing_id} at {closed}."
    lost = f"The barrier's state was lost, as happens when its DAG is deleted, or is parsed without it. {last}"
    if barrier.periods and marker.periods:
        return f"{lost} It is armed again. Periods that have fired stay so, and those that have closed since will fire."
    return (
        f"{lost} It is armed again, and counts runs that end from {since}. To recover the firings in between, run: "
        f"xws reset {shlex.quote(name)} --since {iso(marker.since_ms, 'milliseconds')}"
    ) + (" (and run again the jobs of any group that was open before then)" if barrier.group_by else "")

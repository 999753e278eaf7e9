"""When a barrier is armed, and with what.

ARMING   What is stored                                  Transition
         no state, but its marker or a checkpoint        recover: go on from those, as the next generation
         no state, though the other records need one     refuse, and try again
         state for these jobs and this filter            keep it
         anything else, and a job cannot be read         wait; arm later, as of the first try
         state for others, and an older DAG run asks     refuse
         state for others                                as `editing` says
         nothing                                         arm: the first generation
         (with `period`, each arming keeps which periods have fired, and reaches back for those that are open)
RESET    anything but a newer format                     arm: a generation above all, from now or from a given time
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from airflow_provider_xws.core import codec, keys
from airflow_provider_xws.core.barrier import Evaluation
from airflow_provider_xws.core.calendar.periods import local_text
from airflow_provider_xws.core.cursor import Cursor, cursor_from
from airflow_provider_xws.core.errors import StateError, StoreDownError
from airflow_provider_xws.core.periods import cursors
from airflow_provider_xws.core.records import Arming, Progress, State, Stored, Wait
from airflow_provider_xws.core.spec import Barrier
from airflow_provider_xws.core.text import listed
from airflow_provider_xws.core.times import iso

LOSS_NOTICE = (
    "The barrier's state was deleted, as happens when its DAG is deleted, or is parsed without it. "
    "It goes on from its last claim."
)


class Claimant(NamedTuple):
    dag_id: str
    run_id: str
    run_after_ms: int
    tried_before: bool  # retried or cleared


# What is in force


def state_in_force(stored: Stored) -> State | None:
    """For an asset, that may be an arming which no worker has taken over yet."""
    state, armed = stored.state, stored.arming
    if not (state and armed):
        return state or armed
    has_lost_to_a_claim = armed.arming.keeps_place and armed.sequence != state.sequence
    if armed.arming.generation > state.arming.generation and not has_lost_to_a_claim:
        return replace(state, arming=armed.arming, cursor=armed.cursor)
    return state


def is_deleted(stored: Stored) -> bool:
    """Whether the state has to be made again, if there is anything to make it from."""
    armed, marker = stored.arming, stored.marker
    return stored.state is None and (armed is None or (marker is not None and marker.sequence > armed.sequence))


def recovered(stored: Stored) -> Stored:
    """With the state made again from its marker and the last checkpoint, if it was deleted.

    A claim counts only once the marker has it, so nothing that was launched fires again.
    """
    state, kept = stored.marker, stored.checkpoint
    if state and state.successor and (stored.state or state).arming.generation <= state.arming.generation:
        return stored._replace(state=state)
    if not is_deleted(stored):
        return stored
    if kept and kept.arming and (state is None or _goes_on_from(state, kept.arming, kept.sequence)):
        state = replace(state or State(arming=kept.arming, cursor=kept.cursor), sequence=kept.sequence)
        is_same = state.arming.generation == kept.arming.generation and state.cursor.lanes
        state = replace(
            state, arming=kept.arming, cursor=_furthest(state.cursor, kept.cursor) if is_same else kept.cursor
        )
    if state is None:
        return stored
    # A reader may still have progress from a claim that the marker lacks. Under a new generation that does not count.
    armed = state.arming._replace(generation=next_generation(stored), keeps_place=True)
    return stored._replace(state=replace(state, arming=armed), is_recovered=True)


def _goes_on_from(marker: State, arming: Arming, sequence: int) -> bool:
    """Whether a checkpoint with that arming and sequence number is no older than the marker."""
    if sequence != marker.sequence or arming.generation < marker.arming.generation:
        return False
    return arming.generation > marker.arming.generation or arming[:3] == marker.arming[:3] or not marker.cursor.lanes


def is_state_missing(stored: Stored) -> bool:
    """Whether the state is absent, although a watcher's progress shows that there was one."""
    armed = (stored.arming.arming.generation, stored.arming.sequence) if stored.arming else (0, 0)
    progress = stored.progress
    has_moved_on = progress and progress.arming and (progress.arming.generation, progress.sequence) > armed
    return stored.state is None and bool(has_moved_on)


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
    """What a reader found counts only if nobody has claimed, edited or armed since it began."""
    same_arming = progress.arming is not None and progress.arming[:3] == state.arming[:3]
    return same_arming and progress.sequence == state.sequence


def last_cursor(stored: Stored) -> Cursor:
    """As far as the barrier has come, short of a firing that nobody has claimed."""
    if (state := state_in_force(stored)) is None:
        return Cursor({}, {})
    readers = (each for each in (stored.checkpoint, stored.progress) if each and is_basis(state, each))
    return _furthest(state.cursor, *(each.cursor for each in readers if each.cursor.periods or not each.firing))


def _furthest(*found: Cursor) -> Cursor:
    """Of two that have come equally far, the one that is given later."""
    if len(found) == 1:
        return found[0]
    return max(reversed(found), key=lambda cursor: (cursor.passed_ms, cursor.floor_ms, cursor.orders.last))


def next_generation(stored: Stored) -> int:
    records = stored.state, stored.arming, stored.progress, stored.marker, stored.checkpoint
    return 1 + max((record.arming.generation for record in records if record and record.arming), default=0)


# Whether it fits the arguments


def located(barrier: Barrier, arming: Arming | None) -> Barrier:
    return keys.located(barrier, arming.workspace_ids) if arming else barrier


def fits(barrier: Barrier, state: State) -> bool:
    barrier = located(barrier, state.arming)
    if state.successor or codec.fingerprint(barrier) != state.arming.fingerprint:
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
    jobs = _job_keys(keys.located(barrier, used))
    state = replace(state, arming=state.arming._replace(workspace_ids=used, jobs=jobs, scope=barrier.scope))
    return state if fits(barrier, state) else None


def _job_keys(barrier: Barrier) -> dict[str, str]:
    return {target.key: keys.job_key(target) for target in barrier.targets}


def refuse_older(state: State | None, by: Claimant | None) -> None:
    """For state that does not fit. `by` is None for a watcher."""
    if state and by and by.run_after_ms < state.arming.at_ms:
        why = f"task {state.successor!r} has taken over" if state.successor else "it has other jobs or another filter"
        raise StateError(
            f"This DAG run is older than the barrier's arming at {iso(state.arming.at_ms)}, since when {why}. "
            "So it may not change the barrier. Start a new DAG run."
        )


# Arming from a moment


def lateness_ms(wait: Wait, now_ms: int) -> int:
    """How long ago the barrier would have armed, had its workspaces answered."""
    return now_ms - wait.started_ms if wait.checked and wait.progress is None else 0


def arming_for(barrier: Barrier, read: Evaluation, arming_id: str, generation: int) -> Arming:
    barrier = keys.located(barrier, read.workspace_ids)
    fingerprint, jobs = codec.fingerprint(barrier), _job_keys(barrier)
    return Arming(arming_id, generation, fingerprint, read.at_ms, read.workspace_ids, jobs, barrier.scope)


def arm(stored: Stored, present: Evaluation, moments_ms: Sequence[int], arming_id: str) -> tuple[State, str]:
    """State that counts from these moments, and the warning to log."""
    state = _armed(stored, present, moments_ms, arming_id, next_generation(stored))
    armed = "The barrier is armed."
    if state_in_force(stored):
        armed = "The barrier has other jobs or periods than before, so it is armed afresh."
    if periods := state.cursor.periods:
        first = local_text(periods.zone, periods.awaited[0][0])
        notice = (
            f"{armed} Earlier runs count for the periods from {first} on, and any that is complete already is skipped."
        )
    else:
        notice = f"{armed} Runs that ended before {iso(min(moments_ms))} will not fire it."
    if unused := last_cursor(stored).orders.standing:
        told = f"The {listed([order.title for order in unused])} had no effect: the barrier was armed again."
        state, notice = replace(state, cursor=state.cursor.with_notices(told)), f"{notice} {told}"
    return state, notice


def reset(
    stored: Stored, present: Evaluation, moments_ms: Sequence[int], arming_id: str, generation: int, *, lost: bool
) -> State:
    """`generation` is the highest in any record, since a running watcher may still remember it."""
    state = replace(_armed(stored, present, moments_ms, arming_id, generation + 1), owner=None)
    # With its claim lost, a DAG run that is cleared must fail, and not take another firing.
    return replace(state, forgotten_ms=present.at_ms) if lost else state


def _armed(stored: Stored, present: Evaluation, moments_ms: Sequence[int], arming_id: str, generation: int) -> State:
    """Old claims stay, so that their DAG runs can still be cleared. So do drops, but no waiver or redo."""
    barrier, old, last = (
        keys.located(present.barrier, present.workspace_ids),
        state_in_force(stored),
        last_cursor(stored),
    )
    cursor = cursor_from(barrier, moments_ms)
    # The runs that are active now have to be stored with the arming: they may be over before anyone reads again.
    pairs = zip(cursor.lanes.items(), present.verdict.cursor.lanes.values(), strict=True)
    cursor = cursor._replace(lanes={key: lane._replace(follow=seen.follow) for (key, lane), seen in pairs})
    if barrier.periods:
        cursor = cursors.first_armed(barrier, cursor, last.periods)
    armed = arming_for(barrier, present, arming_id, generation)
    if old is None:
        return State(arming=armed, cursor=cursor)
    is_same_scope = old.arming.scope == barrier.scope or not old.arming.jobs  # the orders show the rest
    dropped = stored.orders.still_dropped(last.orders.dropped, barrier.scope) if is_same_scope else ()
    orders = last.orders._replace(standing=(), dropped=dropped)
    return replace(old, arming=armed, cursor=cursor._replace(orders=orders), successor="")

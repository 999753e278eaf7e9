"""When a barrier is armed, and with what.

ARMING   What is stored                                  Transition
         no state, but its marker or a checkpoint        recover: go on from those, as the next generation
         no state, though the other records need one     refuse, and try again
         state for these jobs and this filter            keep it
         state for others, which is another DAG's        refuse: two barriers have one name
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

from airflow_provider_xws.core.engine.evaluation import Evaluation
from airflow_provider_xws.core.engine.interface import engine_of
from airflow_provider_xws.core.explain.report import arming_note
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.cursor import Cursor, cursor_from
from airflow_provider_xws.core.model.errors import StateError, StoreDownError
from airflow_provider_xws.core.orders import effect
from airflow_provider_xws.core.protocol import following
from airflow_provider_xws.core.stored import hashes, keys
from airflow_provider_xws.core.stored.current import (
    fits,
    is_state_missing,
    last_cursor,
    next_generation,
    state_in_force,
)
from airflow_provider_xws.core.stored.records import Arming, Definition, State, Stored, Wait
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
    task_id: str = ""
    launch_ids: tuple[str, ...] = ()  # of the launches that follow it
    is_scheduled: bool = False  # its DAG runs on a clock, so a firing that it leaves has to wait
    is_for_event: bool = False  # an event of an asset started its DAG run
    file: str = ""  # as in `Definition`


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


def kept(barrier: Barrier, state: State, workspace_ids: Mapping[str, str]) -> State | None:
    """The state, if it fits the barrier now that its connections lead to these workspaces."""
    known = {**state.arming.workspace_ids, **workspace_ids}
    used = {target.conn_id: known[target.conn_id] for target in barrier.targets if target.conn_id in known}
    jobs = _job_keys(keys.located(barrier, used))
    state = replace(state, arming=state.arming._replace(workspace_ids=used, jobs=jobs, scope=barrier.scope))
    return state if fits(barrier, state) else None


def _job_keys(barrier: Barrier) -> dict[str, str]:
    return {target.key: keys.job_key(target) for target in barrier.targets}


def refuse_clash(name: str, state: State, stored: Definition | None, own: Definition) -> None:
    """For an asset's state that does not fit. Only the DAG whose barrier it is may edit it."""
    holder = stored
    if own.dag_id and state.owner and (stored is None or stored.dag_id != state.owner):
        holder = Definition(dag_id=state.owner, file=stored.file if stored and not stored.dag_id else "")
    if holder and not holder.is_same_as(own):
        raise StateError(
            f"Two different barriers have the name {name!r}, in {holder} and {own}. The first keeps its state, and "
            "the second does not arm. Give the second a name of its own. If they are one barrier, which you have "
            "moved and edited at once, run `xws reset`."
        )


def refuse_older(state: State | None, by: Claimant | None) -> None:
    """For state that does not fit. `by` is None for a watcher."""
    if state and by and by.run_after_ms < state.arming.at_ms:
        why = f"task {state.successor!r} has taken over" if state.successor else "it has other jobs or another filter"
        raise StateError(
            f"This DAG run is older than the barrier's arming at {iso(state.arming.at_ms)}, since when {why}. "
            "So it may not change the barrier. Start a new DAG run."
        )


def lateness_ms(wait: Wait, now_ms: int) -> int:
    """How long ago the barrier would have armed, had its workspaces answered."""
    return now_ms - wait.started_ms if wait.checked and wait.progress is None else 0


def arming_for(barrier: Barrier, read: Evaluation, arming_id: str, generation: int) -> Arming:
    barrier = keys.located(barrier, read.workspace_ids)
    fingerprint, jobs = hashes.fingerprint(barrier), _job_keys(barrier)
    return Arming(arming_id, generation, fingerprint, read.at_ms, read.workspace_ids, jobs, barrier.scope)


def arm(stored: Stored, present: Evaluation, moments_ms: Sequence[int], arming_id: str) -> tuple[State, str]:
    """State that counts from these moments, and the warning to log."""
    state = _armed(stored, present, moments_ms, arming_id, next_generation(stored))
    if state_in_force(stored):
        opening = "The barrier has other jobs or periods than before, so it is armed afresh."
    else:
        opening = "The barrier is armed."
    unused = last_cursor(stored).orders.standing
    notice = " ".join([opening, arming_note(state.cursor), *(order.notice("armed") for order in unused)])
    return replace(state, cursor=effect.voided(state.cursor, unused, "armed")), notice


def reset(
    stored: Stored, present: Evaluation, moments_ms: Sequence[int], arming_id: str, generation: int, *, lost: bool
) -> State:
    """`generation` is the highest in any record, since a running watcher may still remember it."""
    state = replace(_armed(stored, present, moments_ms, arming_id, generation + 1), owner=None)
    # With its claim lost, a DAG run that is cleared must fail, and not take another firing.
    return replace(state, forgotten_ms=present.at_ms) if lost else state


def _armed(stored: Stored, present: Evaluation, moments_ms: Sequence[int], arming_id: str, generation: int) -> State:
    """Old claims stay, so that their DAG runs can still be cleared. So do drops, but no waiver or redo."""
    barrier = keys.located(present.barrier, present.workspace_ids)
    last = last_cursor(stored)
    cursor = engine_of(barrier).arm(barrier, _fresh_cursor(barrier, present, moments_ms), last)
    armed = arming_for(barrier, present, arming_id, generation)
    if (old := state_in_force(stored)) is None:
        return State(arming=armed, cursor=cursor)

    may_have_same_groups = old.arming.scope == barrier.scope or not old.arming.jobs  # if unknown, the orders show it
    dropped = stored.orders.still_dropped(last.orders.dropped, barrier.scope) if may_have_same_groups else ()
    orders = last.orders._replace(standing=(), dropped=dropped)
    cursor = following.after_arming(last, cursor, has_same_periods=engine_of(barrier).keeps_place(barrier, last))
    return replace(old, arming=armed, cursor=cursor._replace(orders=orders), successor="")


def _fresh_cursor(barrier: Barrier, present: Evaluation, moments_ms: Sequence[int]) -> Cursor:
    """It follows the runs that are active now, since they may be over before anyone reads again."""
    cursor = cursor_from(barrier, moments_ms)
    pairs = zip(cursor.lanes.items(), present.verdict.cursor.lanes.values(), strict=True)
    return cursor._replace(lanes={key: lane._replace(follow=seen.follow) for (key, lane), seen in pairs})

"""How a DAG run takes a firing: one write moves the cursor and records the claim.

The store has no compare-and-set, so the caller must be the only writer while this runs.
"""

import json
from typing import NamedTuple

from airflow_provider_xws.core.cursor import Firing
from airflow_provider_xws.core.errors import StateError
from airflow_provider_xws.core.times import iso
from airflow_provider_xws.delivery.arming import arming_notice, find_footing, fits
from airflow_provider_xws.delivery.narrator import Narrator
from airflow_provider_xws.delivery.records import (
    PROGRESS,
    STATE,
    Claim,
    Progress,
    State,
    Store,
    load,
    load_state,
)
from airflow_provider_xws.delivery.waiting import Fired, Wait, check, fired_in
from airflow_provider_xws.watching.watch import Look, Watch

# Claims get the room that the cursor leaves of this, but the latest is always kept.
STATE_BYTES = 60_000
MOST_CLAIMS = 200


class Claimant(NamedTuple):
    dag_id: str
    run_id: str
    run_after_ms: int
    tried_before: bool  # retried or cleared


async def claim(
    watch: Watch, store: Store, claimant: Claimant, wait: Wait, narrator: Narrator, *, watched: bool = False
) -> Fired | Look:
    """The DAG run's firing, or the look that shows there is none yet. `watched` is for an asset."""
    stored = await load_state(store, watched=watched)
    if stored and (replayed := _replay(stored, claimant)):
        narrator.log.info("This DAG run has claimed a firing before, and takes the same one again.")
        return replayed

    # What a trigger or watcher found counts only if nobody has claimed or re-armed since it began.
    found = await load(store, PROGRESS, Progress) if watched else wait.progress
    if not (stored and found and stored.is_basis_of(found) and fits(watch.configured, stored)):
        found = None
    if stored and found and found.firing:
        if watch.configured.on_backlog == "latest":
            found = await _newest(watch, found, narrator)
        return await _commit(watch, store, stored, claimant, found)

    late_ms = watch.hub.now_ms() - wait.started_ms if wait.checked and not wait.progress else 0
    state, look = await find_footing(watch, stored, late_ms=late_ms)
    if look is not None:
        if watched and await load_state(store, watched=True) != stored:  # the watcher has armed meanwhile
            return await claim(watch, store, claimant, wait, narrator, watched=True)
        if state and stored and claimant.run_after_ms < stored.arming.at_ms:
            raise StateError(
                f"This DAG run is older than the barrier's arming at {iso(stored.arming.at_ms)}, and has other "
                "jobs or another filter, so it may not reset it. Start a new DAG run."
            )
        wait.progress = None
        wait.note(look, narrator, watch.hub.tuning.error_grace_seconds)
        if state:
            await store.set(STATE, state.to_json())
            narrator.log.warning("%s", arming_notice(state))
            wait.progress = state.progress()
        if not (state and late_ms):
            return look

    assert state is not None
    wait.progress = found.but(arming=state.arming) if found and state.is_basis_of(found) else state.progress()
    look = await check(watch, wait, narrator)
    if wait.progress.firing:
        return await _commit(watch, store, state, claimant, wait.progress)
    if not watched:  # else the watcher's progress is the checkpoint
        await store.set(STATE, _bounded(state.but(cursor=wait.progress.cursor)))
    return look


async def keep_progress(store: Store, progress: Progress | None) -> None:
    """Stores the cursor of a wait that ended with no firing, which saves the next one some reading."""
    state = await load_state(store, watched=False)
    if state and progress and not progress.firing and state.is_basis_of(progress):
        await store.set(STATE, _bounded(state.but(cursor=progress.cursor)))


def _replay(state: State, claimant: Claimant) -> Fired | None:
    if state.owner not in (None, claimant.dag_id):
        raise StateError(
            f"DAG {state.owner!r} claims this barrier's firings, so DAG {claimant.dag_id!r} would take them from "
            "it. Give each DAG an asset with its own name. If the DAG was renamed, run `xws reset`."
        )
    for kept in state.claims:
        if kept.run_id == claimant.run_id and kept.run_after_ms == claimant.run_after_ms:
            return Fired(kept.firing_id, kept.firing)
    if claimant.tried_before and state.forgotten_ms is not None and claimant.run_after_ms <= state.forgotten_ms:
        raise StateError(
            f"Only the last {len(state.claims)} claims are kept, and this DAG run is older, so it cannot take its "
            "firing again and will not take another. Start the downstream job by hand."
        )
    return None


async def _newest(watch: Watch, found: Progress, narrator: Narrator) -> Progress:
    """The task may have queued for long, and a newer firing of that group may have come."""
    wait = Wait(started_ms=watch.hub.now_ms(), checked=True, progress=found.but(firing=None))
    look = await check(watch, wait, narrator)
    first, second = found.firing, look.verdict.firing
    if not (wait.progress and first and second and second.group == first.group):
        return found
    jobs = [(snapshot.workspace_id, snapshot.job and snapshot.job.job_id) for snapshot in look.snapshots]

    def order(firing: Firing) -> tuple[int, int]:
        job = firing.completions[0].workspace_id, firing.completions[0].job_id
        return firing.closed_ms, jobs.index(job) if job in jobs else 0

    # What is read later may have ended earlier, or at the same time and in a job that is listed earlier.
    return wait.progress.but(firing=max(second, first, key=order))


async def _commit(watch: Watch, store: Store, state: State, claimant: Claimant, progress: Progress) -> Fired:
    fired = fired_in(watch.configured, progress)
    assert fired is not None
    claims = (*state.claims, Claim(claimant.run_id, claimant.run_after_ms, fired.firing_id, fired.firing))
    state = state.but(sequence=state.sequence + 1, cursor=progress.cursor, claims=claims, owner=claimant.dag_id)
    await store.set(STATE, _bounded(state))
    return fired


def _bounded(state: State) -> dict[str, object]:
    """The state as JSON, less the oldest claims if they do not fit."""
    value = state.to_json()
    sizes = [len(json.dumps(kept)) + 2 for kept in value["claims"]]
    total = len(json.dumps(value if len(state.cursor.groups) <= 1 else value["claims"]))
    dropped = 0
    while len(sizes) - dropped > 1 and (total > STATE_BYTES or len(sizes) - dropped > MOST_CLAIMS):
        total -= sizes[dropped]
        dropped += 1
    if dropped:
        value["claims"] = value["claims"][dropped:]
        value["forgotten_ms"] = max(state.forgotten_ms or 0, *(c.run_after_ms for c in state.claims[:dropped]))
    return value

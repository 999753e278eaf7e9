"""How a DAG run takes a firing, once.

CLAIM    the claims are another DAG's                    refuse
         this DAG run has a claim                        Replay it
         it may have had one that is no longer kept      refuse
         a reader found a firing from this very state    Commit: move the cursor and add the claim, in one write
         anything else                                   Check: arm if need be, evaluate, and commit or save the cursor
         the same, for a long wait that needs no arming  hand it over: the trigger makes the first check
"""

import json
from dataclasses import replace
from typing import NamedTuple

from airflow_provider_xws.core import codec
from airflow_provider_xws.core.barrier import Evaluation
from airflow_provider_xws.core.cursor import Firing
from airflow_provider_xws.core.errors import StateError
from airflow_provider_xws.core.protocol.arming import Claimant, fits, state_in_force
from airflow_provider_xws.core.records import (
    Claim,
    Progress,
    State,
    Stored,
    Wait,
)
from airflow_provider_xws.core.spec import Barrier

# Claims get the room that the cursor leaves of this, but the latest is always kept.
STATE_BYTES = 60_000
MOST_CLAIMS = 200


class Fired(NamedTuple):
    firing_id: str
    firing: Firing
    backlog: int = 0


class Replay(NamedTuple):
    state: State
    fired: Fired


class Commit(NamedTuple):
    state: State
    progress: Progress


class Check(NamedTuple):
    progress: Progress | None  # where a reader has got to, if that still counts


def decide_claim(barrier: Barrier, stored: Stored, wait: Wait, claimant: Claimant) -> Replay | Commit | Check:
    state, found = state_in_force(stored), stored.progress or wait.progress
    if state is None:
        return Check(None)
    if state.owner not in (None, claimant.dag_id):
        raise StateError(
            f"DAG {state.owner!r} claims this barrier's firings, so DAG {claimant.dag_id!r} would take them from "
            "it. Give each DAG an asset with its own name. If the DAG was renamed, run `xws reset`."
        )
    for claim in state.claims:
        if (claim.run_id, claim.run_after_ms) == (claimant.run_id, claimant.run_after_ms):
            return Replay(state, Fired(claim.firing_id, claim.firing))
    refuse_forgotten(state, claimant)
    if not (found and is_basis(state, found) and fits(barrier, state)):
        return Check(None)
    return Commit(state, found) if found.firing else Check(found)


def refuse_forgotten(state: State, claimant: Claimant) -> None:
    if claimant.tried_before and state.forgotten_ms is not None and claimant.run_after_ms <= state.forgotten_ms:
        raise StateError(
            f"Only the last {len(state.claims)} claims are kept, and this DAG run is older, so it cannot take its "
            "firing again and will not take another. Start the downstream job by hand."
        )


def is_basis(state: State, progress: Progress) -> bool:
    """What a reader found counts only if nobody has claimed or armed since it began."""
    same_arming = progress.arming is not None and progress.arming.id == state.arming.id
    return same_arming and progress.sequence == state.sequence


def progress_from(state: State, found: Progress | None = None) -> Progress:
    """Where a reader goes on: from what was found, if that still counts, or else from the state's own cursor."""
    if found and is_basis(state, found):
        return replace(found, arming=state.arming)
    warned_ms = found.warned_ms if found else None
    return Progress(arming=state.arming, sequence=state.sequence, cursor=state.cursor, warned_ms=warned_ms)


def newest(found: Progress, evaluation: Evaluation) -> Progress:
    """Under `on_backlog="latest"`, a later firing of the same group replaces the one that was found."""
    first, verdict = found.firing, evaluation.verdict
    if not (first and verdict.firing and verdict.firing.group == first.group):
        return found
    pairs = zip(evaluation.barrier.targets, evaluation.snapshots, strict=True)
    targets = [(s.workspace_id, s.job and s.job.job_id, target.task_key) for target, s in pairs]

    def order(firing: Firing) -> tuple[int, int]:
        completion = firing.completions[0]
        target = completion.workspace_id, completion.job_id, completion.task_key
        return firing.closed_ms, targets.index(target) if target in targets else 0

    # What is read later may have ended earlier, or at the same time and in a job that is listed earlier.
    return replace(found, cursor=verdict.cursor, firing=max(verdict.firing, first, key=order), backlog=verdict.backlog)


def commit(barrier: Barrier, state: State, progress: Progress, claimant: Claimant) -> tuple[State, Fired]:
    fired = fired_in(barrier, progress)
    assert fired is not None
    claims = (*state.claims, Claim(claimant.run_id, claimant.run_after_ms, fired.firing_id, fired.firing))
    state = replace(state, sequence=state.sequence + 1, claims=claims, owner=claimant.dag_id)
    return checkpoint(state, progress), fired


def checkpoint(state: State, progress: Progress) -> State:
    """The state with that cursor, less the oldest claims if they do not fit beside it."""
    state = replace(state, cursor=progress.cursor)
    sizes = [len(json.dumps(codec.encode(claim))) + 2 for claim in state.claims]
    # Many open groups need more room than a state should take, and must not cost it its claims.
    total = len(json.dumps(codec.encode(state))) if len(state.cursor.groups) <= 1 else sum(sizes)
    dropped = 0
    while len(sizes) - dropped > 1 and (total > STATE_BYTES or len(sizes) - dropped > MOST_CLAIMS):
        total -= sizes[dropped]
        dropped += 1
    if not dropped:
        return state
    forgotten_ms = max(state.forgotten_ms or 0, *(claim.run_after_ms for claim in state.claims[:dropped]))
    return replace(state, claims=state.claims[dropped:], forgotten_ms=forgotten_ms)


def fired_in(barrier: Barrier, progress: Progress | None) -> Fired | None:
    if progress is None or progress.firing is None:
        return None
    return Fired(codec.firing_id(barrier, progress.arming, progress.firing), progress.firing, progress.backlog)

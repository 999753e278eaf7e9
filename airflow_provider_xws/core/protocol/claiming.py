"""How a DAG run takes a firing, once.

CLAIM    the claims are another DAG's                    refuse
         this DAG run has a claim                        Replay it
         it may have had one that is no longer kept      refuse
         a firing was found under other options          take it back, and Check from just before it
         there are new orders                            take them up, as `ordering` says, and go on
         a refire or a redo that has no receipt          pass it over: the period stays outdated, and Check again
         a reader found a firing from this very state    Commit: move the cursor and add the claim, in one write
         anything else                                   Check: arm if need be, evaluate, and commit or save the cursor
         the same, for a long wait that needs no arming  hand it over: the trigger makes the first check
"""

import json
from dataclasses import replace
from typing import Any, NamedTuple

from airflow_provider_xws.core import codec
from airflow_provider_xws.core.barrier import Evaluation
from airflow_provider_xws.core.calendar.periods import labelled
from airflow_provider_xws.core.cursor import Firing, Group, Outdated
from airflow_provider_xws.core.errors import StateError
from airflow_provider_xws.core.periods import refire
from airflow_provider_xws.core.protocol import ordering
from airflow_provider_xws.core.protocol.arming import Claimant, fits, is_basis, located, state_in_force, withdrawn
from airflow_provider_xws.core.records import (
    Claim,
    Orders,
    Progress,
    Receipt,
    State,
    Stored,
    Wait,
)
from airflow_provider_xws.core.report import Report
from airflow_provider_xws.core.spec import Barrier
from airflow_provider_xws.core.text import one_line

# Claims get the room that the cursor leaves of this, but the latest is always kept.
STATE_BYTES = 60_000
MOST_CLAIMS = 200


class Fired(NamedTuple):
    firing_id: str
    firing: Firing
    backlog: int = 0
    report: Report | None = None  # of the check that found it. Nothing else may have the jobs' names

    def outputs(self) -> dict[str, Any]:
        """What goes to XCom, and into a trigger's event."""
        firing = self.firing
        outputs = {"upstream_completions": [each.native() for each in firing.completions], "firing_id": self.firing_id}
        if firing.period:
            return outputs | {"period": firing.period, "missing": [each.native() for each in firing.missing]}
        extras = {"group": firing.group, "missing": [each.native() for each in firing.missing]}
        return outputs | {key: value for key, value in extras.items() if value}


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
    found = reconsidered(barrier, state, found, stored.orders)
    if barrier.periods and barrier.wants_newest:  # the task may have queued for long
        return Check(withdrawn(found))
    return Commit(state, found) if found.firing else Check(found)


def reconsidered(barrier: Barrier, state: State, found: Progress | None, orders: Orders) -> Progress:
    """Where a reader goes on. A firing stands only under the options and the orders that it was found with."""
    progress = progress_from(state, found)
    progress = progress if progress.terms == codec.terms(barrier) else withdrawn(progress)
    return ordering.taken_up(barrier, progress, orders, state.claims)


def refuse_forgotten(state: State, claimant: Claimant) -> None:
    if claimant.tried_before and state.forgotten_ms is not None and claimant.run_after_ms <= state.forgotten_ms:
        raise StateError(
            f"Only the last {len(state.claims)} claims are kept, and this DAG run is older, so it cannot take its "
            "firing again and will not take another. Start the downstream job by hand."
        )


def progress_from(state: State, found: Progress | None = None) -> Progress:
    """Where a reader goes on: from what was found, if that still counts, or else from the state's own cursor."""
    if found and is_basis(state, found):
        return replace(found, arming=state.arming)
    warned_ms = found.warned_ms if found else None
    return Progress(arming=state.arming, sequence=state.sequence, cursor=state.cursor, warned_ms=warned_ms)


def newest(found: Progress, evaluation: Evaluation) -> Progress:
    """Under `on_backlog="latest"`, a later firing of the same group replaces the one found, unless it was ordered."""
    first, verdict = found.firing, evaluation.verdict
    if not (first and verdict.firing and verdict.firing.group == first.group) or first.orders or verdict.firing.orders:
        return found
    pairs = zip(evaluation.barrier.targets, evaluation.snapshots, strict=True)
    targets = [(s.workspace_id, s.job and s.job.job_id, target.task_key) for target, s in pairs]

    def order(firing: Firing) -> tuple[int, int]:
        completion = firing.completions[0]
        target = completion.workspace_id, completion.job_id, completion.task_key
        return firing.closed_ms, targets.index(target) if target in targets else 0

    # What is read later may have ended earlier, or at the same time and in a job that is listed earlier.
    return replace(found, cursor=verdict.cursor, firing=max(verdict.firing, first, key=order), backlog=verdict.backlog)


def completed(barrier: Barrier, found: Progress, last: Firing | None) -> Progress | None:
    """A second firing with its unchanged slots, from the last receipt or from the arming. None if those are gone."""
    firing, periods = found.firing, found.cursor.periods
    assert firing is not None
    skipped = {each.period: each for each in periods.skipped} if periods else {}
    at_arming = skipped.pop(firing.period, None)
    if (whole := refire.completed(located(barrier, found.arming), firing, last or at_arming)) is None:
        return None
    periods = periods and periods._replace(skipped=tuple(skipped.values()))
    return replace(found, firing=whole, cursor=found.cursor._replace(periods=periods))


def pass_over(barrier: Barrier, state: State, found: Progress) -> tuple[State, str]:
    """Moves on from a second firing that cannot be completed, and returns the warning to log."""
    firing, cursor = found.firing, found.cursor
    assert firing is not None
    why = "its last runs are no longer on record, or it lacks a run that an edit has made it need"
    notice = f"{cannot_fire_again(firing.subject)}{why}."
    if firing.period:
        notice, cursor = f"{notice} To run it, use a sensor with for_date.", withdrawn(found).cursor
    if (periods := cursor.periods) and (outdated := periods.outdated.get(firing.period)):
        periods = periods._replace(outdated={**periods.outdated, firing.period: Outdated(outdated.since_ms)})
    if not firing.period and (held := refire.by_target(located(barrier, found.arming), firing)):
        cursor = cursor._replace(groups={**cursor.groups, firing.group: Group(held, firing.closed_ms)})
    cursor = cursor._replace(periods=periods, orders=cursor.orders.without(firing.subject)).with_notices(notice)
    return replace(state, sequence=state.sequence + 1, cursor=cursor), notice


def cannot_fire_again(subject: str) -> str:
    return f"{one_line(subject)} cannot fire again: "


def commit(barrier: Barrier, state: State, progress: Progress, claimant: Claimant) -> tuple[State, Fired]:
    fired = fired_in(barrier, progress)
    assert fired is not None
    claims = (*state.claims, Claim(claimant.run_id, claimant.run_after_ms, fired.firing_id, fired.firing))
    state = replace(state, sequence=state.sequence + 1, claims=claims, owner=claimant.dag_id)
    return checkpoint(state, progress), fired


def receipt_of(barrier: Barrier, state: State) -> Receipt:
    """Of the claim that has just been committed."""
    claim, rules = state.claims[-1], barrier.periods
    due_ms = rules.due_ms(labelled(rules.zone, claim.firing.period)) if rules else None
    return Receipt(state.sequence, state.owner or "", claim, due_ms)


def checkpoint(state: State, progress: Progress) -> State:
    """The state with that cursor, less the oldest claims if they do not fit beside it."""
    state = replace(state, cursor=progress.cursor)
    sizes = [len(json.dumps(codec.encode(claim))) + 2 for claim in state.claims]
    # Many values of `group_by` need more room than a state should take, and must not cost it its claims.
    yields_room = state.cursor.periods or len(state.cursor.groups) <= 1
    total = len(json.dumps(codec.encode(state))) if yields_room else sum(sizes)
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
    return Fired(codec.firing_id(barrier, progress, progress.firing), progress.firing, progress.backlog)

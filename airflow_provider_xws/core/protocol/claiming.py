"""How a DAG run takes a firing, once.

CLAIM    the claims are another DAG's                    refuse
         this DAG run claimed in another task group      refuse
         this DAG run has a claim, or a receipt          Retake: the same firing again
         it may have had one that is no longer kept      refuse
         a firing was found under other options          forget it, and Check
         there are new orders                            apply them, as `orders.effect` says, and go on
         a refire or a redo that has no receipt          pass it over: the period stays outdated, and Check again
         a reader found a firing from this very state    Commit: move the cursor and add the claim, in one write
         an event's DAG run, and the watcher has none    Spare: take nothing, or the watcher would not know to follow it
         anything else                                   Check: arm if need be, evaluate, and commit or save the cursor
         the same, for a long wait that needs no arming  hand it over: the trigger makes the first check
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from airflow_provider_xws.core.calendar.periods import labelled
from airflow_provider_xws.core.engine.evaluation import Evaluation
from airflow_provider_xws.core.engine.interface import engine_of
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.cursor import Cursor
from airflow_provider_xws.core.model.errors import StateError
from airflow_provider_xws.core.model.firing import Firing
from airflow_provider_xws.core.model.order import WHY_VOID
from airflow_provider_xws.core.model.report import Report
from airflow_provider_xws.core.model.result import Followed
from airflow_provider_xws.core.orders.effect import reconsidered
from airflow_provider_xws.core.protocol import following
from airflow_provider_xws.core.protocol.arming import Claimant
from airflow_provider_xws.core.stored import hashes
from airflow_provider_xws.core.stored.current import fits, goes_on_from, located, state_in_force
from airflow_provider_xws.core.stored.receipts import MOST_RECEIPTS
from airflow_provider_xws.core.stored.records import Claim, Progress, Receipt, State, Stored, Wait
from airflow_provider_xws.core.text import one_line


class Fired(NamedTuple):
    firing_id: str
    firing: Firing
    backlog: int = 0
    report: Report | None = None  # of the check that found it. Nothing else may have the jobs' names
    followed: Followed | None = None  # None with no cursor, and for a claim from before format 4

    def outputs(self) -> dict[str, Any]:
        """What goes to XCom, and into a trigger's event."""
        firing = self.firing
        outputs = {"upstream_completions": [each.native() for each in firing.completions], "firing_id": self.firing_id}
        if firing.period:
            return outputs | {"period": firing.period, "missing": [each.native() for each in firing.missing]}
        extras = {"group": firing.group, "missing": [each.native() for each in firing.missing]}
        return outputs | {key: value for key, value in extras.items() if value}


class Retake(NamedTuple):
    state: State
    fired: Fired


class Commit(NamedTuple):
    state: State
    progress: Progress


class Check(NamedTuple):
    progress: Progress | None  # where a reader has got to, if that still counts


class Spare(NamedTuple):
    state: State


def decide_claim(barrier: Barrier, stored: Stored, wait: Wait, claimant: Claimant) -> Retake | Commit | Check | Spare:
    state, found = state_in_force(stored), stored.progress or wait.progress
    if state is None:
        return Check(None)
    if state.owner not in (None, claimant.dag_id):
        raise StateError(
            f"DAG {state.owner!r} claims this barrier's firings, so DAG {claimant.dag_id!r} would take them from "
            "it. Give each DAG an asset with its own name. If the DAG was renamed, run `xws reset`."
        )
    if claim := own_claim(stored.claims, claimant):
        _refuse_regrouped(state, stored, claim)
        return Retake(state, Fired(claim.firing_id, claim.firing, followed=_followed(state, stored, claim)))
    _refuse_forgotten(state, stored.claims, claimant)
    if not (found and fits(barrier, state)):
        return Check(None)
    is_current = goes_on_from(state, found)
    if claimant.is_for_event and not (claimant.tried_before or stored.is_recovered or (is_current and found.firing)):
        return Spare(state)
    if not is_current:
        return Check(None)
    found = reconsidered(barrier, state, found, stored)
    if barrier.wants_newest and engine_of(barrier).SETTLES_AT_CLAIM:  # the task may have queued for long
        return Check(found.without_firing())
    return Commit(state, found) if found.firing else Check(found)


def _followed(state: State, stored: Stored, claim: Claim) -> Followed | None:
    known = (*state.cursor.followed, *(receipt.followed for receipt in stored.receipts if receipt.followed))
    return next((each for each in known if (each.firing_id, each.run_id) == (claim.firing_id, claim.run_id)), None)


def own_claim(claims: Sequence[Claim], claimant: Claimant) -> Claim | None:
    return next((claim for claim in claims if claim[:2] == (claimant.run_id, claimant.run_after_ms)), None)


def needs_receipts(state: State, claims: Sequence[Claim], claimant: Claimant) -> bool:
    """Whether the DAG run may have a claim that is not among these."""
    if own_claim(claims, claimant):
        return False
    is_old = claimant.tried_before and state.forgotten_ms is not None and claimant.run_after_ms <= state.forgotten_ms
    # Two DAG runs can have the same `run_after`.
    known = sum(claim.run_after_ms == claimant.run_after_ms for claim in claims)
    return is_old or known < state.claimed.count(claimant.run_after_ms)


def _refuse_regrouped(state: State, stored: Stored, claim: Claim) -> None:
    """A launch that has moved with its sensor has a new id, and so no record of what it started."""
    sequences = {receipt.claim[:2]: receipt.sequence for receipt in stored.receipts}
    sequence = state.sequence if claim == state.last_claim else sequences.get(claim[:2], 0)
    if state.regrouped_sequence and sequence <= state.regrouped_sequence:
        raise StateError(
            "This DAG run claimed its firing before the sensor moved to another task group, so its launch may have "
            "started the job under its former id. Look at the job's runs. If none is for this firing, start the job "
            "by hand, or use `xws redo`."
        )


def _refuse_forgotten(state: State, claims: Sequence[Claim], claimant: Claimant) -> None:
    if claimant.tried_before and needs_receipts(state, claims, claimant):
        raise StateError(
            f"This DAG run may have claimed a firing, but has no receipt among the last {MOST_RECEIPTS}. So it cannot "
            "take that firing again, and will not take another. Start the downstream job by hand, or a new DAG run."
        )


def cursor_after(progress: Progress) -> Cursor:
    """As it will be once the firing, if there is one, has been claimed."""
    cursor, firing = progress.cursor, progress.firing
    return engine_of(cursor).settle(cursor, firing) if firing else cursor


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


def earlier_firing(found: Progress, last: Claim | None) -> Firing | None:
    """Where a second firing finds its unchanged slots: in the last receipt, or in what was skipped at the arming."""
    assert found.firing is not None
    return last.firing if last else engine_of(found.cursor).skipped_firing(found.cursor, found.firing.subject)


def pass_over(barrier: Barrier, state: State, found: Progress) -> tuple[State, str]:
    """Moves on from a second firing that cannot be completed, and returns the warning to log."""
    firing = found.firing
    assert firing is not None
    cursor = engine_of(barrier).pass_over(located(barrier, found.arming), found.cursor, firing)
    for order in firing.orders:
        cursor = cursor._replace(orders=cursor.orders.with_void(order, "no runs"))
    notice = f"{one_line(firing.subject)} cannot fire again: {WHY_VOID['no runs']}."
    if firing.period:
        notice += " To run it, use a sensor with for_date."
    return replace(state, sequence=state.sequence + 1, cursor=cursor.with_notices(notice)), notice


def commit(
    barrier: Barrier, state: State, progress: Progress, claimant: Claimant, now_ms: int = 0
) -> tuple[State, Fired]:
    fired = fired_in(barrier, progress)
    assert fired is not None
    followed = Followed(
        sequence=state.sequence + 1,
        firing_id=fired.firing_id,
        subject=fired.firing.subject,
        dag_id=claimant.dag_id,
        run_id=claimant.run_id,
        task_id=claimant.task_id,
        launch_ids=claimant.launch_ids,
        claimed_ms=now_ms,
        is_period=bool(fired.firing.period),
        backlog=fired.backlog if claimant.is_scheduled else 0,
    )
    cursor = following.with_claim(barrier, cursor_after(progress), fired.firing, followed)
    fired = fired._replace(followed=cursor.followed[-1])
    claimed = (*state.claimed, claimant.run_after_ms)
    state = replace(
        state,
        sequence=state.sequence + 1,
        cursor=cursor,
        last_claim=Claim(claimant.run_id, claimant.run_after_ms, fired.firing_id, fired.firing),
        claimed=claimed[-MOST_RECEIPTS:],
        owner=claimant.dag_id,
    )
    if len(claimed) <= MOST_RECEIPTS:
        return state, fired
    forgotten_ms = max(state.forgotten_ms or 0, claimed[0], *(claim.run_after_ms for claim in state.claims))
    return replace(state, claims=(), forgotten_ms=forgotten_ms), fired


def receipt_of(barrier: Barrier, state: State) -> Receipt:
    """Of the claim that has just been committed."""
    claim = state.last_claim
    assert claim is not None
    due_ms, rules = barrier.due_ms(claim.firing.subject), barrier.periods
    finish_by_ms = rules.finish_by_ms(labelled(rules.zone, claim.firing.period)) if rules else None
    return Receipt(state.sequence, state.owner or "", claim, due_ms, finish_by_ms, state.cursor.followed[-1])


def fired_in(barrier: Barrier, progress: Progress | None) -> Fired | None:
    if progress is None or progress.firing is None:
        return None
    return Fired(hashes.firing_id(barrier, progress, progress.firing), progress.firing, progress.backlog)

"""When a wait ends, and when it looks again.

WAIT     What an evaluation shows
         a refusal at first, or for all of the grace     refuse (a watcher reports it, and waits on)
         a firing                                        "fired"
         a mismatch, under `fail_on_mismatch`            refuse
         it can arm now, or has carried its cursor long  "pending": a worker has to write
         a period is settled with no firing              the same
         a cleared DAG run is queued behind this one     the same, and the sensor skips
         the deadline or the window has passed           "timeout"
         anything else                                   sleep until a change, or until `wake_ms`
"""

from dataclasses import replace
from typing import Literal

from airflow_provider_xws.core.engine.evaluation import Evaluation
from airflow_provider_xws.core.engine.interface import engine_of
from airflow_provider_xws.core.explain.report import report_of
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.errors import AccessError, MismatchError
from airflow_provider_xws.core.model.firing import Firing
from airflow_provider_xws.core.model.result import Followed
from airflow_provider_xws.core.orders.effect import reconsidered
from airflow_provider_xws.core.protocol.arming import Claimant
from airflow_provider_xws.core.protocol.claiming import Check, decide_claim
from airflow_provider_xws.core.stored import hashes
from airflow_provider_xws.core.stored.current import fits, state_in_force
from airflow_provider_xws.core.stored.records import Progress, Stored, Wait
from airflow_provider_xws.core.times import DAY, MINUTE, SECOND, span_text

# With nothing happening, a barrier is still evaluated this often, which moves its cursor on.
QUIET_MS = 10 * MINUTE
# A trigger cannot store its cursor. It hands it back this often, so a restart never has far to read.
CHECKPOINT_MS = 7 * DAY
# A triggerer may need minutes for a job's first read, so a shorter wait makes its first check on the worker.
SHORT_WAIT_MS = 5 * MINUTE


def new_wait(barrier: Barrier, now_ms: int, deadline_ms: int | None = None, *, fail_on_mismatch: bool = False) -> Wait:
    """A window needs no arming, so its progress begins at once."""
    progress = Progress(cursor=engine_of(barrier).window_cursor(barrier)) if barrier.window else None
    return Wait(started_ms=now_ms, deadline_ms=deadline_ms, fail_on_mismatch=fail_on_mismatch, progress=progress)


def is_short(wait: Wait) -> bool:
    return wait.deadline_ms is not None and wait.deadline_ms - wait.started_ms <= SHORT_WAIT_MS


def handed_over(barrier: Barrier, stored: Stored, wait: Wait, claimant: Claimant) -> Wait:
    """The wait with the stored cursor, for a trigger to go on from. It gets none if a worker has to arm, or replay."""
    state = state_in_force(stored)
    if state and isinstance(decide_claim(barrier, stored, wait, claimant), Check) and fits(barrier, state):
        handed = replace(wait, progress=reconsidered(barrier, state, None, stored))
        return wait if cleared_run(handed) else handed  # only a look shows whether that run is still queued
    return wait


def taken_over(wait: Wait, now_ms: int) -> Wait:
    """A trigger cannot know if it has run before. One that starts this late probably has, so a refusal gets grace."""
    return replace(wait, checked=True) if now_ms - wait.started_ms > SHORT_WAIT_MS else wait


def refuse_waiting(wait: Wait, evaluation: Evaluation, grace_ms: int) -> None:
    """An optional job can keep a barrier from arming, but never fails one that is armed."""
    verdict, refusal = evaluation.verdict, evaluation.required_refusal if wait.progress else evaluation.refusal
    is_for_other_periods = verdict.firing and verdict.firing.period  # the one that fires does not need that job
    if refusal and not wait.checked and not is_for_other_periods:
        raise AccessError(refusal)
    if verdict.firing:
        return
    refused_for_ms = evaluation.at_ms - (wait.refused_ms or evaluation.at_ms)
    if refusal and refused_for_ms >= grace_ms:
        raise AccessError(f"{refusal}\nThis has lasted {span_text(refused_for_ms)}.")
    pairs = zip(evaluation.barrier.targets, verdict.diagnosis.reasons, strict=True)
    if wait.fail_on_mismatch and wait.progress and any(r.cause == "mismatch" and not t.optional for t, r in pairs):
        raise MismatchError(
            "A job's latest run does not match, none is active, and fail_on_mismatch is set. "
            f"Repair it or run it again, then clear this task. {report_of(evaluation)}"
        )


def observe(wait: Wait, evaluation: Evaluation) -> Wait:
    verdict, progress = evaluation.verdict, wait.progress
    if progress:
        terms = hashes.terms(evaluation.barrier) if verdict.firing else ""
        progress = replace(
            progress, cursor=verdict.unsettled, firing=verdict.firing, backlog=verdict.backlog, terms=terms
        )
    refused_ms = (wait.refused_ms or evaluation.at_ms) if evaluation.required_refusal else None
    return replace(wait, checked=True, refused_ms=refused_ms, progress=progress)


def has_timed_out(wait: Wait, evaluation: Evaluation) -> bool:
    return evaluation.verdict.is_window_over or (wait.deadline_ms is not None and evaluation.at_ms >= wait.deadline_ms)


def decide_trigger(wait: Wait, evaluation: Evaluation, began_ms: int) -> Literal["fired", "pending", "timeout"] | None:
    """The status of the trigger's event, or None while it has to wait on."""
    progress = wait.progress
    if progress and progress.firing:
        return "fired"
    can_arm = progress is None and evaluation.read_moments is not None
    carried_long = progress and progress.arming and evaluation.at_ms >= began_ms + CHECKPOINT_MS
    if can_arm or carried_long or cleared_run(wait):
        return "pending"
    return "timeout" if has_timed_out(wait, evaluation) else None


def cleared_run(wait: Wait) -> Followed | None:
    """An earlier firing whose DAG run cannot start until this sensor has ended."""
    followed = wait.progress.cursor.followed if wait.progress and wait.gives_way else ()
    return next((each for each in followed if each.is_queued), None)


def must_be_stored(began: Wait, wait: Wait, evaluation: Evaluation) -> bool:
    """Whether a trigger has learnt something that a later read might not show."""
    if not (began.progress and wait.progress and wait.progress.arming):
        return False
    return engine_of(evaluation.barrier).needs_state(began.progress.cursor, wait.progress.cursor, evaluation.snapshots)


def is_perishable(barrier: Barrier, status: str | None) -> bool:
    """Whether a later read could change this outcome. The oldest firing stays the oldest, whenever anyone looks."""
    return status == "timeout" or (status == "fired" and barrier.wants_newest and barrier.window is not None)


def unwarned(wait: Wait, evaluation: Evaluation) -> list[int]:
    """Those of `waiting_since` that have not been reported as stuck."""
    if wait.progress is None:
        return []
    return [since_ms for since_ms in evaluation.verdict.waiting_since if since_ms > (wait.progress.warned_ms or 0)]


def wake_ms(wait: Wait, evaluation: Evaluation) -> int:
    """When to evaluate again, even if no run has changed."""
    moments = [evaluation.at_ms + QUIET_MS, *(ms + evaluation.stuck_after_ms for ms in unwarned(wait, evaluation))]
    if evaluation.verdict.diagnosis.passes_over and wait.progress and wait.progress.arming:  # for the checkpoint
        moments.append(evaluation.at_ms + round(evaluation.barrier.poke_seconds * SECOND) + SECOND)
    return min(moments if wait.deadline_ms is None else [*moments, wait.deadline_ms])


def unclaimed_stuck_ms(firing: Firing, announced_ms: int, stuck_after_ms: int) -> int:
    """A firing from a backlog is old when it is first announced, and still gets a little time to be claimed."""
    return max(firing.closed_ms + stuck_after_ms, announced_ms + min(stuck_after_ms, MINUTE))


def is_worth_saving(progress: Progress, saved: Progress) -> bool:
    """Whether a watcher that restarts from `saved` could miss something, or would have much to read."""

    def essentials(record: Progress) -> object:
        cursor = record.cursor
        held = {name: group.held.keys() for name, group in cursor.groups.items()}
        remembered = {key: (lane.follow, lane.filed, lane.waived) for key, lane in cursor.lanes.items()}
        return record.firing, record.warned_ms, held, remembered, cursor.notices, cursor.orders, cursor.followed

    has_changed = engine_of(saved.cursor).needs_saving(saved.cursor, progress.cursor)
    return has_changed or _has_moved_far(progress, saved) or essentials(progress) != essentials(saved)


def needs_checkpoint(progress: Progress, kept: Progress) -> bool:
    """Whether an edit, or a recovery, that went on from `kept` would fire differently."""
    if progress.firing or progress.arming is None:
        return False
    return _has_moved_far(progress, kept) or engine_of(kept.cursor).needs_checkpoint(kept.cursor, progress.cursor)


def _has_moved_far(progress: Progress, earlier: Progress) -> bool:
    old = earlier.cursor.lanes
    return any(lane.floor_ms - old[key].floor_ms > DAY for key, lane in progress.cursor.lanes.items())

"""How a firing starts one downstream run.

LAUNCH   The attempt's run
         there is none                                   start one, under the attempt's token
         is over, and the task has answered for it       the next attempt, after a failure or a clear
         was skipped as busy, and no task of it ran      "busy": the next attempt, a little later
         goes on (or, with no waiting, has not started)  "follow"
         succeeded (or, with no waiting, has started)    "success"
         failed or was deleted                           "failure"
         cannot be read or started, for all of the grace refuse
"""

from dataclasses import replace
from typing import Literal

from airflow_provider_xws.core.codes import SUCCESS_CODES
from airflow_provider_xws.core.records import (
    Attempt,
    LaunchWait,
)
from airflow_provider_xws.core.runs import Run
from airflow_provider_xws.core.times import MINUTE

# A launch that has met nothing but refusals is probably misconfigured, so it fails sooner.
FIRST_GRACE_MS = MINUTE
_NOT_STARTED = ("", "PENDING", "TERMINATING")  # a run in these states may yet be skipped


def current_attempt(launch_id: str, stored: Attempt | None, wait: LaunchWait) -> Attempt:
    """A run that this try of the task has already seen stays its run, even if the store has no record of it now."""
    carried = wait.attempt
    if carried and carried.run_id:
        launch_id = carried.launch_id or launch_id
        carried = replace(carried, launch_id=launch_id)
    known = (attempt for attempt in (stored, carried) if attempt and attempt.launch_id == launch_id)
    return next(known, Attempt(launch_id=launch_id))


def is_spent(attempt: Attempt, run: Run | None, clears: int) -> bool:
    """Whether the task has already answered for this run, and is now asked for another."""
    if attempt.reported is None or (run and run.active):
        return False
    if attempt.reported == "success":
        return clears != attempt.clears
    return run is None or run.code not in SUCCESS_CODES


def next_attempt(attempt: Attempt) -> Attempt:
    return Attempt(launch_id=attempt.launch_id, number=attempt.number + 1)


def must_follow(run: Run | None, wait: LaunchWait) -> bool:
    return run is not None and run.active and (not wait.until_started or run.state in _NOT_STARTED)


def decide_launch(
    attempt: Attempt, run: Run | None, wait: LaunchWait, clears: int
) -> tuple[Literal["busy", "follow", "success", "failure"], Attempt]:
    """What the run means for the task, and the attempt to store. `run` is None if it was deleted."""
    if run and run.skipped_as_busy:
        return "busy", next_attempt(attempt)
    if must_follow(run, wait):
        return "follow", replace(attempt, reported=None)  # if it was reported, somebody is repairing it
    if run and (run.active or run.code in SUCCESS_CODES):
        return "success", replace(attempt, reported="success", clears=clears)
    return "failure", replace(attempt, reported="failure", clears=clears)


def after_answer(wait: LaunchWait) -> LaunchWait:
    """After anything but a refusal, an outage included."""
    return replace(wait, checked=True, refused_ms=None)


def after_refusal(wait: LaunchWait, now_ms: int, *, is_under_way: bool) -> LaunchWait:
    return replace(wait, checked=wait.checked or is_under_way, refused_ms=wait.refused_ms or now_ms)


def is_grace_over(wait: LaunchWait, now_ms: int, grace_ms: int) -> bool:
    grace_ms = grace_ms if wait.checked else min(grace_ms, FIRST_GRACE_MS)
    return wait.refused_ms is not None and now_ms - wait.refused_ms >= grace_ms

"""How a firing starts one downstream run.

LAUNCH   The attempt's run
         there is none                                   start one, or find it, as `intents` says
         is spent                                        the next attempt; or, under `repair_run`, a repair if it failed
         shows the end that a repair is to replace       ask for the repair, until Databricks takes it; then "follow"
         was skipped as busy, and no task of it ran      "busy": the next attempt, a little later
         goes on (or, with no waiting, has not started)  "follow"
         succeeded (or, with no waiting, has started)    "success"
         failed or was deleted                           "failure"
         cannot be read or started, for all of the grace refuse

SPENT    A run that is over, and
         that the task cancelled itself                  at once
         that the task has not answered for              not yet
         for which it answered "success"                 after a clear
         for which it answered "failure"                 at once, or if that is final after a clear; but not once
                                                         somebody's repair has succeeded

FINAL    Any failure, if the task was given no `retries`
         A person's cancellation, unless `retry_cancelled`
         SUCCESS_WITH_FAILURES, unless it can be repaired under `repair_run`

A repair has no token. So the task records the end that it replaces before asking, and asks only while it sees that end.
"""

from dataclasses import replace
from typing import Literal

from airflow_provider_xws.core.launch.ids import LaunchIds
from airflow_provider_xws.core.launch.request import Policy
from airflow_provider_xws.core.model.codes import SUCCESS_CODES
from airflow_provider_xws.core.model.runs import Run
from airflow_provider_xws.core.stored.records import Attempt, LaunchWait
from airflow_provider_xws.core.times import MINUTE, SECOND

# A launch that has met nothing but refusals is probably misconfigured, so it fails sooner.
FIRST_GRACE_MS = MINUTE
_NOT_STARTED = ("", "PENDING", "TERMINATING")  # a run in these states may yet be skipped
CANCELLED = "USER_CANCELED"
# Databricks does not say who cancelled a run. One that ends this soon after the task's own request is the task's.
CANCELLING_MS = 5 * MINUTE
CLOCK_SKEW_MS = 5 * SECOND


def current_attempt(ids: LaunchIds, stored: Attempt | None, wait: LaunchWait, *, is_first_try: bool) -> Attempt:
    """A run that this try of the task has already seen stays its run, even if the store has no record of it now."""
    carried = wait.attempt
    if carried and carried.run_id:
        carried = replace(carried, launch_id=carried.launch_id or ids.own)
        if carried.launch_id not in ids:
            ids = LaunchIds(carried.launch_id, carried.launch_id)
    for attempt in (stored, carried):
        if attempt and attempt.launch_id in ids:
            return attempt
    # Earlier releases recorded nothing before run-now, so a try that left no record may have sent the former token.
    return Attempt(launch_id=ids.own if stored or is_first_try else ids.former)


def after_reading(attempt: Attempt, run: Run | None, clears: int, policy: Policy, now_ms: int) -> Attempt:
    """Takes in what has happened since the task last looked."""
    if attempt.repair_due and shows_old_end(attempt, run):
        return replace(attempt, clears=clears, cancelled_ms=None)  # a cancellation cannot reach a repair still to come
    attempt = replace(attempt, repair_due=False)
    if run is None or attempt.reported is not None or attempt.clears == clears:
        return attempt
    # The task was cleared in mid-run. A trigger that cancelled the run then, or is about to, cannot record it.
    if run.active or shows_old_end(attempt, run):
        attempt = replace(attempt, cancelled_ms=now_ms) if policy.cancel_on_kill else attempt
    elif run.code == CANCELLED and (policy.cancel_on_kill or not policy.retry_cancelled):
        attempt = replace(attempt, cancelled_ms=run.end_ms)
    return replace(attempt, clears=clears)


def shows_old_end(attempt: Attempt | None, run: Run | None) -> bool:
    """A read just after a repair can still show the end before it."""
    return bool(attempt and run and not run.active and run.end_ms <= (attempt.repaired_end_ms or 0))


def is_spent(attempt: Attempt, run: Run | None, clears: int, policy: Policy) -> bool:
    """Whether the task is done with this run, and is now asked to try again."""
    if run and (run.active or shows_old_end(attempt, run)):
        return False
    if run and _was_cancelled_by_task(attempt, run):
        return True
    if attempt.reported is None:
        return False
    if attempt.reported == "success" or is_final(run, policy):
        return clears != attempt.clears
    return run is None or not has_succeeded(run, policy)


def _was_cancelled_by_task(attempt: Attempt, run: Run) -> bool:
    asked_ms = attempt.cancelled_ms
    return run.code == CANCELLED and asked_ms is not None and -CLOCK_SKEW_MS <= run.end_ms - asked_ms < CANCELLING_MS


def has_succeeded(run: Run, policy: Policy) -> bool:
    return run.code == "SUCCESS" if policy.fail_on_success_with_failures else run.code in SUCCESS_CODES


def is_final(run: Run | None, policy: Policy) -> bool:
    return why_final(run, policy) is not None


def why_final(run: Run | None, policy: Policy) -> Literal["cancelled", "partly done", "no retries"] | None:
    """Why the run's failure allows no retry, if it does not."""
    if run and has_succeeded(run, policy):
        return None
    if run and run.code == CANCELLED and not policy.retry_cancelled:
        return "cancelled"
    if run and run.code == "SUCCESS_WITH_FAILURES" and not is_repairable(run, policy):
        return "partly done"
    return None if policy.retry_failed else "no retries"


def is_repairable(run: Run, policy: Policy) -> bool:
    """With fewer than two tasks, a new run repeats nothing that succeeded, and Databricks may refuse a repair."""
    return policy.repair_run and len(run.tasks or ()) > 1 and not has_succeeded(run, policy)


def next_attempt(attempt: Attempt, run: Run | None, launch_id: str) -> Attempt:
    return Attempt(launch_id=launch_id, number=attempt.number + 1, after_ms=run.start_ms if run else 0)


def next_repair(attempt: Attempt, run: Run, clears: int) -> Attempt:
    return replace(
        attempt, reported=None, clears=clears, repaired_end_ms=run.end_ms, repair_due=True, cancelled_ms=None
    )


def after_repairing(attempt: Attempt) -> Attempt:
    return replace(attempt, repair_due=False)


def run_under_way(attempt: Attempt | None) -> int | None:
    """The run that the task has yet to answer for."""
    return attempt.run_id if attempt and attempt.reported is None else None


def must_follow(run: Run | None, wait: LaunchWait) -> bool:
    if shows_old_end(wait.attempt, run):
        return True
    return run is not None and run.active and (not wait.until_started or run.state in _NOT_STARTED)


def decide_launch(
    attempt: Attempt, run: Run | None, wait: LaunchWait, clears: int, policy: Policy, launch_id: str
) -> tuple[Literal["busy", "follow", "success", "failure"], Attempt]:
    """What the run means for the task, and the attempt to store. `run` is None if it was deleted."""
    if must_follow(run, wait):
        return "follow", replace(attempt, reported=None, clears=clears)  # if it was reported, somebody is repairing it
    if run and run.skipped_as_busy:
        return "busy", next_attempt(attempt, run, launch_id)
    if run and (run.active or has_succeeded(run, policy)):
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

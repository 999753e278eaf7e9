"""A firing's result, from its DAG run and its launches. Triggers, workers, the command line and the page all ask here.

RESULT   its DAG run is gone                             what its launches stored, or else what was last seen
         a launch has failed, or a task before one       failed
         its DAG run has failed                          failed
         its DAG run has succeeded                       succeeded; or started, if a launch did not wait
         a launch has begun, or another task is at work  running
         anything else                                   pending
"""

from collections.abc import Iterable, Sequence
from typing import Literal

from airflow_provider_xws.core.model.order import Order
from airflow_provider_xws.core.model.result import DagRunState, Failure, Followed, LaunchOutcome, Result
from airflow_provider_xws.core.times import FAR_FUTURE_MS

_AT_WORK = ("running", "deferred", "up_for_retry", "up_for_reschedule", "restarting")


def as_seen(
    firing: Followed, run: DagRunState | None, launches: Sequence[LaunchOutcome], unfinished_ms: int = 0
) -> Followed:
    """`unfinished_ms` is the last moment at which it is known not to have finished."""
    result, failure = _result(firing, run, launches) if run else _result_without_run(firing, launches)
    finished_ms, is_same_end = None, False
    if result not in ("pending", "running"):
        ends_ms = [each.ended_ms or each.at_ms for each in launches]
        # Only the database says when a DAG run ended. A reader that was away takes the earliest that it can have.
        earliest_ms = max([firing.claimed_ms, unfinished_ms, *ends_ms])
        known_ms = firing.finished_ms if result == firing.result else None
        is_same_end = known_ms is not None and all(end_ms <= known_ms for end_ms in ends_ms)
        finished_ms = known_ms if is_same_end else earliest_ms
        if run and run.ended_ms:  # the workspace's clock may be ahead of Airflow's
            finished_ms = max([run.ended_ms, *ends_ms])
    if firing.finished_ms is not None and not is_same_end:
        firing = firing._replace(was_restarted=True, earlier_success_ms=firing.succeeded_ms or 0)

    # A drop is about the failure that there was, and not about what a later clear brings.
    at_work_ms = unfinished_ms or (FAR_FUTURE_MS if finished_ms is None else 0)
    at_work_ms = max(at_work_ms, run.failed_ms if run else 0, *(each.at_ms for each in launches))
    return firing._replace(
        result=result,
        failure=failure,
        finished_ms=finished_ms,
        is_queued=run is not None and run.state == "queued",
        dismissed_ms=0 if at_work_ms > firing.dismissed_ms else firing.dismissed_ms,
    )


def dismissed(firing: Followed, orders: Iterable[Order]) -> Followed:
    moments_ms = [order.at_ms for order in orders if order.dismisses_failure_of(firing.firing_id)]
    return firing._replace(dismissed_ms=max([firing.dismissed_ms, *moments_ms]))


def _result(firing: Followed, run: DagRunState, launches: Sequence[LaunchOutcome]) -> tuple[Result, Failure | None]:
    states = {name: state for name, state in run.tasks.items() if firing.is_launch(name)}
    outcomes = {each.name: each for each in launches}
    if name := next((name for name, state in sorted(states.items()) if state == "failed"), None):
        return "failed", _failure_of(name, outcomes.get(name))
    if run.state == "failed" or "upstream_failed" in states.values():
        task = min((name for name, state in run.tasks.items() if state == "failed"), default="")
        return "failed", Failure("task" if task else "dag run", task)
    if run.state == "success":
        return _success(firing, launches), None
    others = (state for name, state in run.tasks.items() if name != firing.task_id)
    return "running" if launches or any(state in _AT_WORK for state in others) else "pending", None


def _result_without_run(firing: Followed, launches: Sequence[LaunchOutcome]) -> tuple[Result, Failure | None]:
    has_ended = firing.finished_ms is not None
    if has_ended and all((each.ended_ms or each.at_ms) <= (firing.finished_ms or 0) for each in launches):
        return firing.result, firing.failure
    if failed := next((each for each in launches if each.result == "failed"), None):
        return "failed", _failure_of(failed.name, failed)
    have_all_run = {each.task_id for each in launches}.issuperset(firing.launch_ids)
    if launches and have_all_run and all(each.result in ("succeeded", "started") for each in launches):
        return _success(firing, launches), None
    return "failed", Failure("deleted")


def _success(firing: Followed, launches: Sequence[LaunchOutcome]) -> Result:
    """A claim that died may have moved the launches' outcomes into the receipt."""
    said = [each.result for each in launches] or [firing.result]
    return "started" if "started" in said else "succeeded"


def _failure_of(name: str, outcome: LaunchOutcome | None) -> Failure:
    if outcome is None:
        return Failure("launch", name)
    cause: Literal["run", "launch"] = "run" if outcome.result == "failed" and outcome.code else "launch"
    return Failure(cause, name, outcome.run_id, outcome.code, outcome.url)

"""What the person on call can do about each cause of a wait."""

from airflow_provider_xws.core.model.report import Cause
from airflow_provider_xws.core.text import one_line

_NEXT_STEPS: dict[Cause, str] = {
    "misconfigured": "Correct the DAG or the connection.",
    "deleted": "Put the job's present id or name in the DAG.",
    "forbidden": "Renew the connection's credential, or give its identity CAN VIEW on the job.",
    "over_limit": "Check the size of the job's parameters, and any proxy before the workspace.",
    "unreachable": "Check Databricks' status page, and the network from the triggerer. Nothing is lost meanwhile.",
    "mismatch": "Repair that run, or run the job again.",
    "other_parameters": "Run the job with the parameters that the barrier asks for.",
    "stale": "Run the job again.",
    "idle": "Run the job now, or wait for its next start.",
    "unread": "If this lasts, check that a triggerer is running.",
    "running": "Wait for that run, or open it to see what is slow.",
}
# With no schedule of its own, another DAG or job may start it, and a run by hand would skip what that waits for.
_ASK_FIRST = "Find what starts the job, and what holds that up. A run by hand would bypass it."
_WITHOUT_SCHEDULE: dict[Cause, str] = {
    "mismatch": "Repair that run, or have it run again by whatever started it.",
    "paused": "Ask its owner why it is paused. If nothing else starts the job, resume it and run it now.",
    "unscheduled": _ASK_FIRST,
    "other_parameters": _ASK_FIRST,
    "stale": _ASK_FIRST,
    "idle": _ASK_FIRST,
}
WAITS_FOR_A_START = frozenset(_WITHOUT_SCHEDULE)


def next_step(cause: Cause, *, has_schedule: bool) -> str:
    """Empty for a job that holds nothing up."""
    if has_schedule and cause in _NEXT_STEPS:
        return _NEXT_STEPS[cause]
    return _WITHOUT_SCHEDULE.get(cause) or _NEXT_STEPS.get(cause, "")


def step_after_giving_up(task: str, run_id: str) -> str:
    return (
        "The sensor no longer waits, so running a job is not enough. Put the cause right, and then clear task "
        f"{one_line(task, 100)!r} in DAG run {one_line(run_id)}, with its downstream tasks."
    )


# Each cause in a word or two. Of several missing jobs, the one whose cause comes first holds the barrier up.
CAUSES = {
    "misconfigured": "Misconfigured",
    "deleted": "Deleted",
    "forbidden": "Forbidden",
    "over_limit": "Over a limit",
    "unreachable": "Unreachable",
    "mismatch": "Did not match",
    "paused": "Schedule paused",
    "unscheduled": "No schedule",
    "other_parameters": "Other parameters",
    "stale": "Too old",
    "idle": "Has not run",
    "unread": "Not read yet",
    "running": "Running",
    "waived": "Waived",
    "satisfied": "Satisfied",
}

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
    "paused": "Run the job now, and resume its schedule.",
    "unscheduled": "Run the job, or ask its owner what should start it.",
    "other_parameters": "Run the job with the parameters that the barrier asks for.",
    "stale": "Run the job again.",
    "idle": "Run the job now, or wait for its next start.",
    "unread": "If this lasts, check that a triggerer is running.",
    "running": "Wait for that run, or open it to see what is slow.",
}


def next_step(cause: Cause) -> str:
    """Empty for a job that holds nothing up."""
    return _NEXT_STEPS.get(cause, "")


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

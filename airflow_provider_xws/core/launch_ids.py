"""The hashes that keep a launch from starting a second run. A launch under way at an upgrade depends on each."""

from airflow_provider_xws.core.records import Attempt
from airflow_provider_xws.core.text import digest


def launch_id(firing_id: str, dag_id: str, task_id: str, map_index: int, workspace_id: str) -> str:
    """The job is left out, so that a run is followed to its end even if a template now names another job."""
    return digest(firing_id, (dag_id, task_id, map_index), workspace_id)


def idempotency_token(attempt: Attempt, job_id: int) -> str:
    return digest(attempt.launch_id, job_id, attempt.number)

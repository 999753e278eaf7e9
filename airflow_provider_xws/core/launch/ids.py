"""The hashes that keep a launch from starting a second run. A launch under way at an upgrade depends on each."""

from typing import NamedTuple

from airflow_provider_xws.core.stored.records import Attempt
from airflow_provider_xws.core.text import digest


class LaunchIds(NamedTuple):
    own: str
    former: str  # as up to release 0.2.0, which left out a window's DAG run. For other firings it is the same


def ids_of(firing_id: str, window_run: str, task: tuple[str, str, int], workspace_id: str) -> LaunchIds:
    """The job is left out, so that a run is followed to its end even if a template now names another job."""
    former = digest(firing_id, task, workspace_id)
    return LaunchIds(digest(former, window_run) if window_run else former, former)


def idempotency_token(attempt: Attempt, job_id: int) -> str:
    return digest(attempt.launch_id, job_id, attempt.number)

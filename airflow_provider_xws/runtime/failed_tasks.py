"""Which tasks of a launched run failed, and why, in a few lines."""

from contextlib import suppress

from airflow_provider_xws.core.launch.launching import CANCELLED
from airflow_provider_xws.core.text import one_line
from airflow_provider_xws.jobs_api.client import JobsClient
from airflow_provider_xws.jobs_api.errors import ApiError, RefusedError

MOST_NAMED = 20
MOST_ERRORS = 5  # each takes a request


async def describe_failed_tasks(client: JobsClient, run_id: int) -> list[str]:
    """The run's outcome is known already, so what cannot be read here is left out, and fails nothing."""
    try:
        tasks = await client.failed_tasks(run_id)
    except ApiError as error:
        return [f"Its tasks could not be read: {error}"]
    errors = {}
    with suppress(ApiError):
        for task in [task for task in tasks if task.code != CANCELLED][:MOST_ERRORS]:
            with suppress(RefusedError):  # some kinds of task have no output
                errors[task.key] = await client.task_error(task.run_id) if task.run_id else ""
    lines = []
    for task in tasks[:MOST_NAMED]:
        why = one_line(errors.get(task.key) or task.message, 300)
        lines.append(f"Task {one_line(task.key, 100)!r} ended {task.code}{': ' + why if why else '.'}")
    if len(tasks) > MOST_NAMED:
        lines.append(f"{len(tasks) - MOST_NAMED} more tasks failed.")
    return lines

"""Cancelling the run of a launch that was killed or has timed out."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from airflow_provider_xws.core.launch import launching
from airflow_provider_xws.core.launch.request import Policy
from airflow_provider_xws.core.model.errors import StateError
from airflow_provider_xws.core.stored import codec
from airflow_provider_xws.core.stored.records import LAUNCH, Attempt
from airflow_provider_xws.jobs_api.errors import ApiError
from airflow_provider_xws.runtime.reporter import Log
from airflow_provider_xws.runtime.store import Store, read

Cancel = Callable[[int], Awaitable[None]]


async def cancel_attempt(attempt: Attempt | None, cancel: Cancel, log: Log) -> bool:
    """Whether there was a run to cancel. The task is ending anyway, so a fault is only logged."""
    if (run_id := launching.run_under_way(attempt)) is None:
        return False
    try:
        await cancel(run_id)
        log.info("Asked Databricks to cancel run %s.", run_id)
    except ApiError as error:
        log.warning("Run %s may not have been cancelled: %s\nCancel it in Databricks if it goes on.", run_id, error)
    return True


async def cancel_and_record(
    known: Attempt | None, store: Store, cancel: Cancel, now_ms: int, log: Log, policy: Policy
) -> bool:
    """The same on a worker, whose record tells the next try that no person did this, if that try may start the job.

    The request goes first, since a killed task has only seconds, and Airflow may no longer take its writes.
    """
    try:
        attempt = known or (await read(store, {LAUNCH: Attempt}))[LAUNCH]
        if not await cancel_attempt(attempt, cancel, log):
            return False
        if policy.retry_failed:
            await store.set(LAUNCH, codec.encode(replace(attempt, cancelled_ms=now_ms)))
    except StateError as error:
        log.warning("The launch's record could not be reached while cancelling its run. %s", error)
    return True

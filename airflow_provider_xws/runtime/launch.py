"""One downstream run for each firing, however often the task is tried.

The task reads its own record first. The idempotency token only covers the gap between run-now and the record.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from airflow_provider_xws.core import codec
from airflow_provider_xws.core.errors import AccessError, LaunchError
from airflow_provider_xws.core.protocol import launching
from airflow_provider_xws.core.records import LAUNCH, Attempt, LaunchWait
from airflow_provider_xws.core.runs import Run
from airflow_provider_xws.core.text import one_line
from airflow_provider_xws.core.times import SECOND, span_text
from airflow_provider_xws.jobs_api.client import JobsClient
from airflow_provider_xws.jobs_api.errors import (
    ApiError,
    ForbiddenError,
    LoginError,
    NotFoundError,
    RefusedError,
    UnavailableError,
)
from airflow_provider_xws.polling.pollers import CONNECTION_SECONDS, Pollers
from airflow_provider_xws.runtime.report import Log
from airflow_provider_xws.runtime.store import Store, read

# A task that resumes within about five seconds of deferring can be failed by a race in the scheduler.
FIRST_READ_SECONDS = 10

RunNow = Callable[[str, Mapping[str, Any]], Awaitable[int]]


class Launch(NamedTuple):
    conn_id: str
    job: int | str
    request: Mapping[str, Any]
    firing_id: str
    task: tuple[str, str, int]  # DAG id, task id and map index
    clears: int  # any number that a clear changes and a retry does not

    @property
    def label(self) -> str:
        return one_line(f"job {self.job!r} on connection {self.conn_id!r}")


class NotDone(NamedTuple):
    wait: LaunchWait
    run_id: int | None  # the run to follow. With none, the task tries again after one interval


def resumed_wait(event: object, new: LaunchWait) -> LaunchWait:
    """The wait that a trigger's event hands back. That of release 0.1.0 has only the run's id."""
    match event:
        case {"resume": str(text)}:
            return codec.from_text(LaunchWait, text)
        case {"run_id": int(run_id)}:
            return replace(new, checked=True, attempt=Attempt(launch_id="", run_id=run_id))
    return new


class Launcher:
    """What a launch task does each time that it is on a worker."""

    def __init__(self, launch: Launch, wait: LaunchWait, store: Store, run_now: RunNow, log: Log) -> None:
        self._launch = launch
        self._wait = wait
        self._store = store
        self._run_now = run_now
        self._log = log

    async def advance(self, pollers: Pollers, on_run: Callable[[Run], None]) -> Run | NotDone:
        """Starts the run or finds it again, and returns it if the task is done. Raises if the task has failed."""
        launch = self._launch
        stored = (await read(self._store, {LAUNCH: Attempt}))[LAUNCH]
        try:
            attempt, run = await self._find_or_start(await pollers.client(launch.conn_id, max_age_seconds=0), stored)
        except ApiError as error:
            return self._after_error(pollers, error, self._wait.attempt or stored)

        self._wait = launching.after_answer(self._wait)
        outcome, decided = launching.decide_launch(attempt, run, self._wait, launch.clears)
        if decided != attempt:
            await self._record(decided)
        if outcome == "busy":
            self._log.warning(
                "Run %s was skipped, since the job is busy. The firing is held for another try.", attempt.run_id
            )
            return NotDone(self._wait, None)
        if run:
            on_run(run)
        if run is None or outcome == "failure":
            ended = f"ended {run.code}: {one_line(run.message, 500)} {run.url}" if run else "was deleted."
            raise LaunchError(
                f"Run {attempt.run_id} of {launch.label} {ended}\n"
                "The next try of this task starts one new run, with the same completions."
            )
        return NotDone(self._wait, run.run_id) if outcome == "follow" else run

    async def _find_or_start(self, client: JobsClient, stored: Attempt | None) -> tuple[Attempt, Run | None]:
        launch = self._launch
        launch_id = codec.launch_id(launch.firing_id, *launch.task, (await client.identify()).workspace_id)
        attempt = launching.current_attempt(launch_id, stored, self._wait)
        self._wait = replace(self._wait, attempt=attempt)
        if attempt.run_id:
            if attempt != stored:
                await self._record(attempt)
            run = await client.run(attempt.run_id, with_tasks=True)
            if not launching.is_spent(attempt, run, launch.clears):
                return attempt, run
            attempt = await self._record(launching.next_attempt(attempt))
        run_id = await self._start(client, attempt)
        attempt = await self._record(replace(attempt, run_id=run_id))
        self._log.info("Started run %s of %s.", run_id, launch.label)
        return attempt, await client.run(run_id, with_tasks=True) or Run(0, run_id, 0)

    async def _start(self, client: JobsClient, attempt: Attempt) -> int:
        launch = self._launch
        job_id = (await client.job(launch.job)).job_id
        request = {**launch.request, "job_id": job_id, "idempotency_token": codec.idempotency_token(attempt, job_id)}
        try:
            return await self._run_now(launch.conn_id, request)
        except ForbiddenError as error:
            who = (await client.identify()).label
            raise error.reworded(f"it may not be started ({error}). Grant {who} CAN MANAGE RUN on it.") from None
        except (NotFoundError, RefusedError) as error:
            advice = "Check job_parameters and json against the job."
            raise error.reworded(f"run-now was refused ({error}). {advice}") from None

    async def _record(self, attempt: Attempt) -> Attempt:
        await self._store.set(LAUNCH, codec.encode(attempt))
        self._wait = replace(self._wait, attempt=attempt)
        return attempt

    def _after_error(self, pollers: Pollers, error: ApiError, attempt: Attempt | None) -> NotDone:
        label, now_ms = self._launch.label, pollers.now_ms()
        is_under_way = attempt is not None and attempt.run_id is not None and attempt.reported is None
        if isinstance(error, UnavailableError):
            wait = launching.after_answer(self._wait)
        elif is_under_way or isinstance(error, ForbiddenError | LoginError):
            wait = launching.after_refusal(self._wait, now_ms, is_under_way=is_under_way)
        else:
            raise AccessError(f"Cannot launch {label}: {error}") from None
        if launching.is_grace_over(wait, now_ms, pollers.settings.error_grace_ms):
            lasted = span_text(now_ms - (wait.refused_ms or now_ms))
            raise AccessError(f"Cannot launch {label}: {error}\nThis has lasted {lasted}.") from None
        self._log.warning("Cannot go on with %s yet, and will try again: %s", label, error)
        return NotDone(wait, None)


async def follow(pollers: Pollers, conn_id: str, step: NotDone, poke_seconds: float, log: Log) -> LaunchWait:
    """Returns when the worker has something to do, and by the deadline at the latest. It only reads."""
    wait, run_id = step
    left_seconds = None if wait.deadline_ms is None else (wait.deadline_ms - pollers.now_ms()) / SECOND
    with suppress(TimeoutError):
        async with asyncio.timeout(left_seconds):
            await asyncio.sleep(min(poke_seconds, FIRST_READ_SECONDS) if run_id else poke_seconds)
            if run_id:
                return await _follow_run(pollers, conn_id, run_id, wait, poke_seconds, log)
    return wait


async def _follow_run(
    pollers: Pollers, conn_id: str, run_id: int, wait: LaunchWait, poke_seconds: float, log: Log
) -> LaunchWait:
    told = ""
    while not launching.is_grace_over(wait, pollers.now_ms(), pollers.settings.error_grace_ms):
        try:
            max_age_seconds = poke_seconds / 2 if wait.refused_ms else CONNECTION_SECONDS
            run = await (await pollers.client(conn_id, max_age_seconds=max_age_seconds)).run(run_id)
        except ApiError as error:
            if error.kind != told:
                told = error.kind
                log.warning("Cannot read run %s on connection %r, and will try again: %s", run_id, conn_id, error)
            if isinstance(error, UnavailableError):
                wait = launching.after_answer(wait)
            else:
                wait = launching.after_refusal(wait, pollers.now_ms(), is_under_way=True)
        else:
            wait = launching.after_answer(wait)
            if run is None or not launching.must_follow(run, wait):
                break
            if run.state != told:
                told = run.state
                log.info("Run %s is %s. %s", run_id, one_line(run.state), run.url)
        await asyncio.sleep(poke_seconds)
    return wait

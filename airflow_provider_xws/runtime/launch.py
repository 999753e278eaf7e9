"""One downstream run for each firing, however often the task is tried.

The task reads its own record first. Both run-now and a repair are recorded before they are asked for.
"""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from airflow_provider_xws.core.launch import launching
from airflow_provider_xws.core.launch.ids import LaunchIds
from airflow_provider_xws.core.model.errors import AccessError, LaunchError
from airflow_provider_xws.core.model.runs import Run
from airflow_provider_xws.core.stored import codec
from airflow_provider_xws.core.stored.records import LAUNCH, Attempt, LaunchWait
from airflow_provider_xws.core.text import one_line
from airflow_provider_xws.core.times import SECOND, span_text
from airflow_provider_xws.jobs_api.client import JobsClient
from airflow_provider_xws.jobs_api.errors import (
    ApiError,
    ForbiddenError,
    LoginError,
    RefusedError,
    UnavailableError,
)
from airflow_provider_xws.polling.pollers import CONNECTION_SECONDS, Pollers
from airflow_provider_xws.runtime.failed_tasks import describe_failed_tasks
from airflow_provider_xws.runtime.reporter import Log
from airflow_provider_xws.runtime.start import FinalError, Launch, Starter, Write
from airflow_provider_xws.runtime.store import Store, read

# A task that resumes within about five seconds of deferring can be failed by a race in the scheduler.
FIRST_READ_SECONDS = 10

_WHY_FINAL = {
    "cancelled": "A cancelled run is not retried, unless the task has retry_cancelled=True and retries.",
    "partly done": (
        "It is not retried, since the tasks that succeeded would run twice. Repair it in Databricks, or give "
        "repair_run=True and retries. To take such a run for a success, give fail_on_success_with_failures=False."
    ),
    "no retries": "It is not retried, since the task was given no retries.",
}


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
    """What a launch task does each time that it is on a worker. Under `repair_run` it needs `repair`."""

    def __init__(
        self, launch: Launch, wait: LaunchWait, store: Store, run_now: Write, log: Log, repair: Write | None = None
    ) -> None:
        self._launch = launch
        self._wait = wait
        self._store = store
        self._run_now = run_now
        self._log = log
        self._repair = repair
        self.workspace_id = ""  # once it is known

    @property
    def attempt(self) -> Attempt | None:
        return self._wait.attempt

    async def advance(self, pollers: Pollers, on_run: Callable[[Run], None]) -> Run | NotDone:
        """Starts the run or finds it again, and returns it if the task is done. Raises if the task has failed."""
        launch = self._launch
        stored = (await read(self._store, {LAUNCH: Attempt}))[LAUNCH]
        if launch.window_run and launch.is_first_try and not (stored or self._wait.attempt):
            # A later try takes the lack of any record for the trace of an earlier release.
            await self._store.set(LAUNCH, codec.encode(Attempt(launch_id="")))
        try:
            client = await pollers.client(launch.conn_id, max_age_seconds=0)
            self.workspace_id = (await client.identify()).workspace_id
            ids = launch.ids(self.workspace_id)
            attempt, run = await self._find_or_start(client, ids, stored, pollers.now_ms())
        except ApiError as error:
            return self._after_error(pollers, error, self._wait.attempt or stored)

        self._wait = launching.after_answer(self._wait)
        outcome, decided = launching.decide_launch(attempt, run, self._wait, launch.clears, launch.policy, ids.own)
        # Read before the outcome is recorded: a worker that dies after that has used up the run.
        is_over = outcome in ("success", "failure")
        failures = await describe_failed_tasks(client, run.run_id) if is_over and run and run.repairable else []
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
            raise self._failure(attempt, run, failures)
        for line in failures:
            self._log.warning("%s", line)
        return NotDone(self._wait, run.run_id) if outcome == "follow" else run

    def _failure(self, attempt: Attempt, run: Run | None, failures: list[str]) -> LaunchError:
        launch = self._launch
        ended = f"ended {run.code}: {one_line(run.message, 500)} {run.url}" if run else "was deleted."
        lines = "\n".join([f"Run {attempt.run_id} of {launch.label} {ended}", *failures])
        repairs = run and launching.is_repairable(run, launch.policy)
        step = "repairs this run" if repairs else "starts one new run, with the same completions"
        if why := launching.why_final(run, launch.policy):
            return FinalError(f"{lines}\n{_WHY_FINAL[why]} Clearing the task {step}.", run and run.code)
        return LaunchError(f"{lines}\nThe next try of this task {step}.", run and run.code)

    async def _find_or_start(
        self, client: JobsClient, ids: LaunchIds, stored: Attempt | None, now_ms: int
    ) -> tuple[Attempt, Run | None]:
        launch = self._launch
        starter = Starter(launch, client, self._record, self._run_now, self._log)
        attempt = launching.current_attempt(ids, stored, self._wait, is_first_try=launch.is_first_try)
        self._wait = replace(self._wait, attempt=attempt)
        if not (run_id := attempt.run_id):
            return await starter.start(attempt)
        if launch.is_first_try:  # nobody has cleared it, but a DAG run that is made again may count from another number
            attempt = replace(attempt, clears=launch.clears)
        if attempt != stored:
            await self._record(attempt)
        run = await client.run(run_id, with_tasks=True)
        if (seen := launching.after_reading(attempt, run, launch.clears, launch.policy, now_ms)) != attempt:
            attempt = await self._record(seen)
        if attempt.repair_due or launching.is_spent(attempt, run, launch.clears, launch.policy):
            if not (run and await self._should_repair(client, run)):
                return await starter.start(await self._record(launching.next_attempt(attempt, run, ids.own)))
            if not attempt.repair_due:
                attempt = await self._record(launching.next_repair(attempt, run, launch.clears))
        if self._repair and run and attempt.repair_due:
            await self._send_repair(client, self._repair, run)
            return await self._record(launching.after_repairing(attempt)), await client.run(run.run_id, with_tasks=True)
        return attempt, run

    async def _should_repair(self, client: JobsClient, run: Run) -> bool:
        if not launching.is_repairable(run, self._launch.policy):
            return False
        return run.job_id == (await client.job(self._launch.job)).job_id  # the DAG may name another job by now

    async def _send_repair(self, client: JobsClient, repair: Write, run: Run) -> None:
        run_now = self._launch.request.for_repair(await client.job_settings(run.job_id))
        try:
            await repair(self._launch.conn_id, await client.repair_request(run.run_id, run.end_ms, run_now))
        except ForbiddenError as error:
            who = (await client.identify()).label
            raise error.reworded(f"its run may not be repaired ({error}). Grant {who} CAN MANAGE RUN on it.") from None
        except RefusedError as error:
            advice = "Repair it in Databricks, or give repair_run=False to start a new run; then clear this task."
            raise error.reworded(f"the repair of run {run.run_id} was refused ({error}). {advice}") from None
        self._log.info("Repairing the failed tasks of run %s, and those that depend on them.", run.run_id)

    async def _record(self, attempt: Attempt) -> Attempt:
        await self._store.set(LAUNCH, codec.encode(attempt))
        self._wait = replace(self._wait, attempt=attempt)
        return attempt

    def _after_error(self, pollers: Pollers, error: ApiError, attempt: Attempt | None) -> NotDone:
        label, now_ms = self._launch.label, pollers.now_ms()
        # A repair that is refused may have been taken a moment ago, which a read will soon show.
        is_repairing = attempt is not None and attempt.repair_due
        is_under_way = launching.run_under_way(attempt) is not None and not is_repairing
        if isinstance(error, UnavailableError):
            wait = launching.after_answer(self._wait)
        elif is_under_way or is_repairing or isinstance(error, ForbiddenError | LoginError):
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

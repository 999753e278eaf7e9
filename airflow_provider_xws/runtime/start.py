"""Starting an attempt's run, or finding the one that an earlier sending started."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from airflow_provider_xws.core.launch import ids, intents
from airflow_provider_xws.core.launch.draft import Draft
from airflow_provider_xws.core.launch.request import Policy, named_parameters
from airflow_provider_xws.core.model.errors import LaunchError
from airflow_provider_xws.core.model.runs import Run
from airflow_provider_xws.core.stored.records import Attempt, Intent
from airflow_provider_xws.core.text import one_line
from airflow_provider_xws.jobs_api.client import JobsClient
from airflow_provider_xws.jobs_api.errors import BusyError, ForbiddenError, NotFoundError, RefusedError
from airflow_provider_xws.runtime.reporter import Log

Write = Callable[[str, Mapping[str, Any]], Awaitable[int]]  # from a connection's id and a request, to the new id
Record = Callable[[Attempt], Awaitable[Attempt]]


class FinalError(LaunchError):
    """The task is not to be retried. Only a clear starts the job."""


class UnknownRunError(FinalError):
    """A run may be the task's own, and only a person can tell."""


class Launch(NamedTuple):
    conn_id: str
    job: int | str
    request: Draft
    firing_id: str
    task: tuple[str, str, int]  # DAG id, task id and map index
    clears: int  # any number that a clear changes and a retry does not
    policy: Policy = Policy()
    window_run: str = ""  # the DAG run, if the firing is a window's, which other DAG runs can have too
    is_first_try: bool = True

    @property
    def label(self) -> str:
        return one_line(f"job {self.job!r} on connection {self.conn_id!r}")

    def ids(self, workspace_id: str) -> ids.LaunchIds:
        return ids.ids_of(self.firing_id, self.window_run, self.task, workspace_id)


class Starter:
    def __init__(self, launch: Launch, client: JobsClient, record: Record, run_now: Write, log: Log) -> None:
        self._launch = launch
        self._client = client
        self._record = record
        self._run_now = run_now
        self._log = log

    async def start(self, attempt: Attempt) -> tuple[Attempt, Run]:
        """The attempt as it is now recorded, and its run."""
        launch, client = self._launch, self._client
        job_id = (await client.job(launch.job)).job_id
        attempt = intents.after_clear(attempt, launch.clears)
        if attempt.intent and (lost := await self._lost_run(attempt, attempt.intent, job_id)):
            run_id, verb = lost.run_id, "An earlier request started"
        else:
            (attempt, run_id), verb = await self._send(attempt, job_id), "Started"
        attempt = await self._record(intents.with_run(attempt, run_id, launch.clears))
        self._log.info("%s run %s of %s.", verb, run_id, launch.label)
        return attempt, await client.run(run_id, with_tasks=True) or Run(job_id, run_id, 0)

    async def _lost_run(self, attempt: Attempt, intent: Intent, job_id: int) -> Run | None:
        launch = self._launch
        try:
            runs = await self._runs_since(intent.job_id, intent.at_ms)
        except (NotFoundError, ForbiddenError):
            if intent.job_id == job_id:
                raise
            return None  # the task names another job now, and the former one is gone
        run = intents.matching_run(intent, attempt.after_ms, runs)
        if run is None or intents.is_surely_its(intent, run, launch.request.telling):
            return run
        if not intents.has_outlived_token(intent, self._now_ms()):
            return None
        doubt = (
            f"Run {run.run_id} of {launch.label} may be this task's: a request to start the job got no reply, and "
            f"the parameters do not show whether it started this run. {run.url}\nNothing more was started. If the run "
            "is this task's, mark the task as the run ends. If not, clear the task, which starts the job."
        )
        # Once the doubt is recorded a clear starts the job, so a worker that dies then must have named the run.
        self._log.warning("%s", doubt)
        await self._record(intents.in_doubt(attempt, launch.clears))
        raise UnknownRunError(doubt)

    async def _send(self, attempt: Attempt, job_id: int) -> tuple[Attempt, int]:
        client = self._client
        request, remarks = self._launch.request.for_run(await client.job_settings(job_id))
        for remark in remarks:
            self._log.warning("%s", remark)
        is_first = attempt.intent is None
        if is_first:
            attempt = intents.after_listing(attempt, await self._runs_since(job_id, self._now_ms()))
        parameters = named_parameters(request)
        attempt = await self._record(intents.with_intent(attempt, job_id, parameters, self._now_ms()))
        try:
            run_id = await self._post(attempt, job_id, request)
        except (BusyError, RefusedError):
            if is_first:  # nothing has started, so no run that turns up can be ours
                await self._record(replace(attempt, intent=None))
            raise
        own_id = self._launch.ids((await client.identify()).workspace_id).own
        if attempt.launch_id != own_id and await self._is_anothers(attempt, request, run_id):
            return await self._send(Attempt(launch_id=own_id), job_id)
        return attempt, run_id

    async def _is_anothers(self, attempt: Attempt, request: Mapping[str, Any], run_id: int) -> bool:
        """A window's former token is the same in each DAG run, so it can bring back the run of another."""
        run = await self._client.run(run_id, with_tasks=True)
        if run is None or attempt.intent is None:
            return False
        given = await self._client.task_parameters(run_id)
        return intents.contradicts(attempt.intent, run) or any(request.get(f, given[f]) != given[f] for f in given)

    async def _post(self, attempt: Attempt, job_id: int, request: Mapping[str, Any]) -> int:
        token = ids.idempotency_token(attempt, job_id)
        try:
            return await self._run_now(self._launch.conn_id, {**request, "job_id": job_id, "idempotency_token": token})
        except ForbiddenError as error:
            who = (await self._client.identify()).label
            raise error.reworded(f"it may not be started ({error}). Grant {who} CAN MANAGE RUN on it.") from None
        except (NotFoundError, RefusedError) as error:
            advice = "Check job_parameters and json against the job."
            raise error.reworded(f"run-now was refused ({error}). {advice}") from None

    async def _runs_since(self, job_id: int, moment_ms: int) -> list[Run]:
        return (await self._client.recent_runs(job_id, moment_ms - intents.SKEW_MS, latest_page=False)).runs

    def _now_ms(self) -> int:
        return round(self._client.requester.now_ms())

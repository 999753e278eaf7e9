"""The reads that we make of one workspace, as one identity."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from airflow_provider_xws.core.launch.draft import JobSettings
from airflow_provider_xws.core.model.runs import PAGE_SIZE, Job, Run
from airflow_provider_xws.core.times import FAR_FUTURE_MS
from airflow_provider_xws.jobs_api.errors import (
    ApiError,
    ForbiddenError,
    NotFoundError,
    OverLimitError,
    RefusedError,
    UnavailableError,
    listing_over_limit,
)
from airflow_provider_xws.jobs_api.identity import Identity, read_identity
from airflow_provider_xws.jobs_api.payloads import job_from, needs_history, run_from
from airflow_provider_xws.jobs_api.requester import Answer, Requester
from airflow_provider_xws.jobs_api.run_details import (
    FailedTask,
    failed_tasks,
    job_settings,
    repair_request,
    task_parameters,
)

PAGES_PER_TURN = 4  # of a job's history, before other jobs get their turn
# Databricks starts at most 10,000 runs in an hour, and a job has at most 1,000 tasks.
MAX_PAGES_OF_RUNS, MAX_OTHER_PAGES = 400, 50
MAX_PAGES_OF_NOTHING = 20
MAX_RUNS_ON_A_PAGE = 1000  # we ask for 25, but not every server heeds that
MAX_TOKEN_REPEATS = 6  # an empty page may hand back the token that it was asked with
_WHOLE_RUNS_KEPT = 500
_JOBS = "/api/2.2/jobs"
_NO_METASTORE = "the workspace has no metastore. Assign one, or drop require_same_metastore."


class Listing(NamedTuple):
    runs: list[Run]
    date_ms: int  # of the first page
    complete_from_ms: int  # no run that started at or after this was left out
    pages: int


@contextmanager
def _understood() -> Iterator[None]:
    try:
        yield
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UnavailableError(f"the reply had an unexpected shape ({type(error).__name__}).") from error


class JobsClient:
    def __init__(self, requester: Requester) -> None:
        self.requester = requester
        self.identity: Identity | None = None  # once `identify` has succeeded
        self._identifying: asyncio.Task[Identity] | None = None
        self._identity_turn = asyncio.Lock()  # lets the waiters go on one to a pass of the loop
        self._metastore_id: str | None = None
        self._metastore_turn = asyncio.Lock()
        self._filters_active_by_start = True
        self._whole_runs: dict[tuple[int, int], Run] = {}  # by id and end time

    async def identify(self, *, named: bool = False) -> Identity:
        """Who and where we are. All who ask at once share one request, and its failure.

        `named` asks again if the workspace did not name the identity before.
        """
        if self.identity is None or (named and not self.identity.user_name):
            if self._identifying is None or self._identifying.done():
                self._identifying = asyncio.create_task(read_identity(self.requester))
                self._identifying.add_done_callback(lambda task: task.cancelled() or task.exception())
            identifying = self._identifying
            async with self._identity_turn:
                self.identity = await asyncio.shield(identifying)
        return self.identity

    def close(self) -> None:
        if self._identifying:
            self._identifying.cancel()

    async def metastore_id(self) -> str:
        async with self._metastore_turn:
            if self._metastore_id is None:
                try:
                    answer = await self.requester.get("/api/2.1/unity-catalog/current-metastore-assignment")
                except (NotFoundError, RefusedError) as error:
                    raise RefusedError(_NO_METASTORE, error.status, error.code) from None
                if "metastore_id" not in answer.body:
                    raise RefusedError(_NO_METASTORE)
                self._metastore_id = str(answer.body["metastore_id"])
            return self._metastore_id

    async def job(self, id_or_name: int | str) -> Job:
        job_id = id_or_name if isinstance(id_or_name, int) else await self._job_id(id_or_name)
        try:
            pages = [page.body async for page in self._pages(f"{_JOBS}/get", job_id=job_id)]
        except NotFoundError as error:
            raise error.reworded(
                f"the job does not exist, or was deleted ({error}). Check its id and the connection."
            ) from None
        except ForbiddenError as error:
            who = (await self.identify()).label
            raise error.reworded(
                f"the job is forbidden, or was deleted ({error}). Grant {who} CAN VIEW on it."
            ) from None
        except RefusedError as error:
            raise error.reworded(f"the job could not be read ({error}). Check its id and the connection.") from None
        with _understood():
            settings = [page.get("settings") or {} for page in pages]
            return job_from(pages[0] | {"settings": settings[0] | {"tasks": _joined(settings, "tasks")}})

    async def _job_id(self, name: str) -> int:
        ids: set[int] = set()
        async for page in self._pages(f"{_JOBS}/list", name=name, limit=100):
            with _understood():  # the filter ignores letter case
                ids.update(job.job_id for job in map(job_from, page.body.get("jobs") or ()) if job.name == name)
        if not ids:
            raise NotFoundError("no job of exactly that name can be seen. Check the name, and grant CAN VIEW.")
        if len(ids) > 1:
            listed = ", ".join(map(str, sorted(ids)[:20]))
            raise ApiError(f"{len(ids)} jobs have that name: {listed}. Rename the others, or give job_id.")
        return ids.pop()

    async def run(self, run_id: int, *, with_tasks: bool = False) -> Run | None:
        """None if the run was deleted."""
        try:
            payload = await self._run_payload(run_id, whole=with_tasks)
        except NotFoundError:
            return None
        with _understood():
            return run_from(payload, with_tasks=with_tasks)

    async def _run_payload(self, run_id: int, *, whole: bool = True) -> dict[str, Any]:
        pages = []
        async for page in self._pages(f"{_JOBS}/runs/get", run_id=run_id, include_history=whole or None):
            pages.append(page.body)
            if not whole:
                break
        with _understood():
            return pages[0] | {name: _joined(pages, name) for name in ("tasks", "repair_history", "job_parameters")}

    async def failed_tasks(self, run_id: int) -> list[FailedTask]:
        payload = await self._run_payload(run_id)
        with _understood():
            return failed_tasks(payload)

    async def task_error(self, task_run_id: int) -> str:
        return str((await self.requester.get(f"{_JOBS}/runs/get-output", run_id=task_run_id)).body.get("error") or "")

    async def repair_request(self, run_id: int, end_ms: int, run_now: Mapping[str, Any]) -> dict[str, Any]:
        payload = await self._run_payload(run_id)
        with _understood():
            return repair_request(payload, end_ms, run_now)

    async def task_parameters(self, run_id: int) -> dict[str, Any]:
        payload = await self._run_payload(run_id, whole=False)
        with _understood():
            return task_parameters(payload)

    async def job_settings(self, job_id: int) -> JobSettings:
        pages = [page.body async for page in self._pages(f"{_JOBS}/get", job_id=job_id)]
        with _understood():
            parts = [page.get("settings") or {} for page in pages]
            return job_settings(parts[0] | {name: _joined(parts, name) for name in ("parameters", "tasks")})

    async def declared_parameters(self, job_id: int) -> set[str]:
        return set((await self.job_settings(job_id)).parameters)

    async def _whole(self, listed: Run) -> Run | None:
        """The run with all its tasks and repairs. One that has ended is listed at every poll, and fetched once."""
        if known := self._whole_runs.get((listed.run_id, listed.end_ms)):
            return known
        run = await self.run(listed.run_id, with_tasks=True)
        if run and not run.active:
            self._whole_runs[run.run_id, run.end_ms] = run
            if len(self._whole_runs) > _WHOLE_RUNS_KEPT:
                del self._whole_runs[next(iter(self._whole_runs))]
        return run

    async def recent_runs(
        self,
        job_id: int | None,
        since_ms: int,
        *,
        further_ms: int = FAR_FUTURE_MS,
        with_tasks: bool = False,
        latest_page: bool = True,
        fewest: int = 0,
    ) -> Listing:
        """All runs that started since then, of the job or the workspace, and its latest page in any case if asked.

        It goes on towards `further_ms`, or until it has `fewest` runs, for a few pages at most.
        """
        start_ms = None if latest_page else since_ms
        return await self._list(
            since_ms, further_ms, with_tasks, fewest=fewest, job_id=job_id, start_time_from=start_ms
        )

    async def runs_before(
        self, job_id: int, until_ms: int, *, further_ms: int = FAR_FUTURE_MS, with_tasks: bool = False
    ) -> Listing:
        """The last page of runs that started before then. It goes on towards `further_ms` for a few pages at most."""
        last_ms = until_ms - 1
        return await self._list(last_ms, further_ms, with_tasks, job_id=job_id, start_time_to=last_ms)

    async def active_runs(
        self, job_id: int | None, *, started_by_ms: int | None = None, with_tasks: bool = False
    ) -> Listing:
        """Active runs. Those that started after `started_by_ms` may be left out."""
        if started_by_ms is not None and self._filters_active_by_start:
            try:
                return await self._list(0, 0, with_tasks, job_id=job_id, active_only=True, start_time_to=started_by_ms)
            except RefusedError:
                self._filters_active_by_start = False  # nothing promises that the two filters combine
        return await self._list(0, 0, with_tasks, job_id=job_id, active_only=True)

    async def _list(
        self, since_ms: int, further_ms: int, with_tasks: bool, *, fewest: int = 0, **query: object
    ) -> Listing:
        runs: dict[int, Run] = {}
        dates, oldest_ms, pages_of_nothing = [], 0, 0
        async for page in self._pages(f"{_JOBS}/runs/list", limit=PAGE_SIZE, expand_tasks=with_tasks or None, **query):
            dates.append(page.date_ms)
            known = len(runs)
            for run in await self._runs_on(page, with_tasks):
                runs[run.run_id], oldest_ms = run, run.start_ms
            if not page.body.get("next_page_token"):
                break
            has_enough = oldest_ms < further_ms and len(runs) >= fewest
            if 0 < oldest_ms < since_ms and (has_enough or len(dates) >= PAGES_PER_TURN):
                return Listing([*runs.values()], dates[0], oldest_ms + 1, len(dates))
            pages_of_nothing = 0 if len(runs) > known else pages_of_nothing + 1
            if pages_of_nothing >= MAX_PAGES_OF_NOTHING:
                raise _endless(f"{MAX_PAGES_OF_NOTHING} pages in a row with no new run")
        return Listing([*runs.values()], dates[0], 0, len(dates))

    async def _runs_on(self, page: Answer, with_tasks: bool) -> list[Run]:
        with _understood():
            payloads = page.body.get("runs") or ()
            if len(payloads) > MAX_RUNS_ON_A_PAGE:
                raise listing_over_limit(f"a page listed more runs than the limit of {MAX_RUNS_ON_A_PAGE:,}")
            listed = [(run_from(p, with_tasks=with_tasks), with_tasks and _is_partial(p)) for p in payloads]
        return [whole for run, partial in listed if (whole := await self._whole(run) if partial else run)]

    async def _pages(self, path: str, **query: object) -> AsyncIterator[Answer]:
        most_pages = MAX_PAGES_OF_RUNS if path.endswith("runs/list") else MAX_OTHER_PAGES
        token, seen = None, Counter[str]()
        for _ in range(most_pages):
            page = await self.requester.get(path, **query, page_token=token)
            yield page
            if not (token := str(page.body.get("next_page_token") or "")):
                return
            seen[token] += 1
            if seen[token] > MAX_TOKEN_REPEATS:
                raise UnavailableError("the pages of a listing go round in a circle.")
        raise _endless(f"{most_pages} pages")


def _endless(limit: str) -> OverLimitError:
    return listing_over_limit(f"a listing went on past the limit of {limit}")


def _is_partial(listed: dict[str, Any]) -> bool:
    return bool(listed.get("has_more")) or len(listed.get("tasks") or ()) >= 100 or needs_history(listed)


def _joined(pages: list[dict[str, Any]], name: str) -> list[Any]:
    return [entry for page in pages for entry in page.get(name) or ()]

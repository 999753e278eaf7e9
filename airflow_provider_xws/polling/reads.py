"""How completions are found, for one job or for a whole workspace.

The API lists by start time only. So a read takes the active runs, then the recent ones, then asks for each
run that was active and is in neither. In that order, no run that ended before the first reply slips through.
Most polls leave out the first step, since an old run that is active is known already, unless it is being repaired.
A listing that breaks half-way changes nothing.
"""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterable

from airflow_provider_xws.core.model.runs import LATE_MS, PAGE_SIZE, Job, Run
from airflow_provider_xws.core.times import FAR_FUTURE_MS, HOUR, MINUTE, SECOND
from airflow_provider_xws.jobs_api.client import JobsClient
from airflow_provider_xws.jobs_api.errors import (
    ApiError,
    ForbiddenError,
    NotFoundError,
    RefusedError,
    listing_over_limit,
)
from airflow_provider_xws.polling.cache import JobCache
from airflow_provider_xws.polling.coverage import Span
from airflow_provider_xws.polling.schedule import MOST_GETS, Read, Sweep, needs_all_active

MAX_RUNS_PER_HOUR = 10_000  # all that Databricks lets a workspace start


async def look_up(client: JobsClient, cache: JobCache) -> Job:
    asked_at, asked_ms = asyncio.get_running_loop().time(), round(client.requester.now_ms())
    job = await client.job(cache.source.job)
    cache.set_job(job, asked_ms, asked_at)
    return job


async def read_job(client: JobsClient, cache: JobCache, *, resync: bool, sweep: Sweep | None) -> None:
    """Brings one job up to date, and makes a start on the history that leads up to now.

    A resync also checks that the job is still there, and goes over the time since the last resync. A recent
    `sweep` saves the listing of active runs.
    """
    asked_at = asyncio.get_running_loop().time()
    await client.identify()
    if cache.job and cache.warm and not resync:
        try:
            await _list_job(client, cache, cache.job, sweep, asked_at, resync=False)
        except (NotFoundError, ForbiddenError, RefusedError):
            if isinstance(cache.source.job, int):  # a name may have passed to another job
                raise
        else:
            return
    await _list_job(client, cache, await look_up(client, cache), sweep, asked_at, resync=True)


async def _list_job(
    client: JobsClient, cache: JobCache, job: Job, sweep: Sweep | None, asked_at: float, *, resync: bool
) -> None:
    with_tasks, now_ms = cache.source.with_tasks, round(client.requester.now_ms())
    is_swept_whole = sweep is not None
    swept_active = (sweep.old_active or {}).get(job.job_id, set()) if sweep else set()
    if len(cache.active_ids() | swept_active) > MOST_GETS:
        sweep, swept_active = None, set()
    subscribers, gap, looked_up_at = list(cache.demands), cache.gap(), cache.looked_up_at
    last_ms = cache.resynced_ms if resync else cache.polled_ms
    last_ms = last_ms if cache.has_present else now_ms
    since_ms = min(last_ms - LATE_MS, sweep.since_ms if sweep else last_ms)
    further_ms = gap.from_ms if gap and gap.until_ms >= since_ms else FAR_FUTURE_MS
    lists_active = not sweep and (not cache.warm or needs_all_active([cache], now_ms))
    active = await client.active_runs(job.job_id, with_tasks=with_tasks) if lists_active else None
    fewest = 0 if cache.has_present else PAGE_SIZE  # they tell the job's habits, and a page may come short
    recent = await client.recent_runs(job.job_id, since_ms, further_ms=further_ms, with_tasks=with_tasks, fewest=fewest)

    found = {run.run_id: run for run in (*(active.runs if active else ()), *recent.runs)}
    wanted = cache.active_ids() | cache.followed_ids() | swept_active
    fetched, deleted = await _fetch(client, wanted - found.keys(), with_tasks)
    if not _is_still(cache, job):
        return
    read_ms, from_ms = (active or recent).date_ms, recent.complete_from_ms
    now = asyncio.get_running_loop().time()
    cache.merge([*found.values(), *fetched], deleted, seen_ms=read_ms, asked_at=asked_at, now=now)
    if resync:
        cache.mark_resynced(read_ms, looked_up_at)
    cache.size_up(len(recent.runs), from_ms, read_ms, is_swept_whole=is_swept_whole)
    cache.mark_polled(read_ms, asked_at, page_from_ms=from_ms, with_active=bool(active or sweep))
    cache.mark_listed(Span(from_ms, FAR_FUTURE_MS), subscribers)
    if not resync:
        cache.check_still_listed(found)


async def read_history(client: JobsClient, cache: JobCache) -> None:
    """A few pages of the job's latest gap."""
    loop = asyncio.get_running_loop()
    asked_at, job, gap = loop.time(), cache.job, cache.gap()
    if not (job and gap):
        return
    with_tasks = cache.source.with_tasks
    listing = await client.runs_before(job.job_id, gap.until_ms, further_ms=gap.from_ms, with_tasks=with_tasks)
    if not _is_still(cache, job):
        return
    from_ms = listing.complete_from_ms
    is_dense = gap.until_ms - from_ms < MINUTE
    if is_dense and cache.count_started(Span(from_ms, from_ms + HOUR)) > MAX_RUNS_PER_HOUR:
        raise listing_over_limit(f"the job lists more runs in one hour than the limit of {MAX_RUNS_PER_HOUR:,}")
    cache.merge(listing.runs, (), seen_ms=listing.date_ms, asked_at=asked_at, now=loop.time())
    cache.mark_listed(Span(from_ms, gap.until_ms))


async def rescan(client: JobsClient, cache: JobCache) -> None:
    """The next few pages of all the job's runs."""
    loop = asyncio.get_running_loop()
    asked_at, job = loop.time(), cache.job
    if not job:
        return
    before_ms, with_tasks = cache.rescan.before_ms, cache.source.with_tasks
    listing = await client.runs_before(job.job_id, before_ms, further_ms=0, with_tasks=with_tasks)
    if _is_still(cache, job) and cache.rescan.before_ms == before_ms:
        news = [run for run in listing.runs if run.active or run.end_ms >= cache.rescan.unseen_from_ms - LATE_MS]
        cache.merge(news, (), seen_ms=listing.date_ms, asked_at=asked_at, now=loop.time())
        cache.mark_rescanned(listing.complete_from_ms, listing.date_ms)


async def recheck_failures(client: JobsClient, cache: JobCache, failure: Run) -> None:
    """Looks for a repair of this failure, and of the others on its page."""
    loop = asyncio.get_running_loop()
    asked_at, job, with_tasks = loop.time(), cache.job, cache.source.with_tasks
    page = await client.runs_before(failure.job_id, failure.start_ms + 1, with_tasks=with_tasks)
    failed_ids = {run.run_id for run, _ in cache.old_failures()} | {failure.run_id}
    found = {run.run_id: run for run in page.runs if run.run_id in failed_ids}
    fetched, deleted = await _fetch(client, {failure.run_id} - found.keys(), with_tasks)
    if job and _is_still(cache, job):
        cache.merge([*found.values(), *fetched], deleted, seen_ms=page.date_ms, asked_at=asked_at, now=loop.time())


async def sweep_workspace(client: JobsClient, read: Read) -> tuple[Sweep | None, dict[JobCache, ApiError]]:
    """Brings warm jobs up to date at once, and says which of them failed. A quick sweep leaves out late runs.

    If the runs in `unless_active` all go on, it stops after the first listing and changes nothing.
    """
    loop, quick = asyncio.get_running_loop(), read.kind == "quick_sweep"
    asked_at = loop.time()
    await client.identify()
    jobs = {cache: cache.job for cache in read.caches}
    last_ms = min((c.read_ms if quick else c.polled_ms for c in jobs), default=client.requester.now_ms())
    since_ms = round(last_ms) - (2 * SECOND if quick else LATE_MS)
    active = await client.active_runs(None, started_by_ms=since_ms) if read.with_active else None
    active_runs = active.runs if active else []
    if read.unless_active and read.unless_active <= {run.run_id for run in active_runs if run.active}:
        return None, {}
    recent = await client.recent_runs(None, since_ms)
    read_ms = (active or recent).date_ms
    by_job: defaultdict[int, dict[int, Run]] = defaultdict(dict)
    by_name: defaultdict[int | str, list[Run]] = defaultdict(list)
    for run in (*active_runs, *recent.runs):
        by_job[run.job_id][run.run_id] = run
        by_name[run.name].append(run)

    failures: dict[JobCache, ApiError] = {}
    gets = 0

    async def finish(cache: JobCache, found: dict[int, Run], left: set[int]) -> None:
        try:
            fetched, deleted = await _fetch(client, left, with_tasks=False)
        except ApiError as error:
            failures[cache] = error
        else:
            apply(cache, [*found.values(), *fetched], deleted)

    def apply(cache: JobCache, runs: Collection[Run], deleted: Iterable[int]) -> None:
        if cache.job == jobs[cache]:
            cache.merge(
                [run for run in runs if not cache.is_stray(run)],
                deleted,
                seen_ms=read_ms,
                asked_at=asked_at,
                now=loop.time(),
            )
            if quick:
                cache.mark_read(read_ms)
            else:
                cache.mark_polled(read_ms, asked_at, page_from_ms=recent.complete_from_ms, with_active=bool(active))
                cache.check_still_listed({run.run_id for run in runs})
                cache.check_name(by_name.get(cache.source.job, ()))

    async with asyncio.TaskGroup() as tasks:
        for count, (cache, job) in enumerate(jobs.items()):
            found = by_job.get(job.job_id, {}) if job else {}
            if left := cache.active_ids() - found.keys():
                gets += len(left)
                tasks.create_task(finish(cache, found, left))
            else:
                apply(cache, found.values(), ())
            if count % 50 == 49:
                await asyncio.sleep(0)  # other triggers share this loop

    if active is None:
        return Sweep(None, since_ms, 0, recent.pages + gets), failures
    old_active = defaultdict(set)
    for run in active.runs:
        old_active[run.job_id].add(run.run_id)
    return Sweep(dict(old_active), since_ms, active.pages, recent.pages + gets), failures


async def read_active_runs(client: JobsClient, cache: JobCache) -> None:
    loop = asyncio.get_running_loop()
    asked_at, seen_ms = loop.time(), round(client.requester.now_ms())
    job, run_ids, with_tasks = cache.job, cache.active_ids(), cache.source.with_tasks
    listed = (
        (await client.active_runs(job.job_id, with_tasks=with_tasks)).runs if job and len(run_ids) > MOST_GETS else []
    )
    fetched, deleted = await _fetch(client, run_ids - {run.run_id for run in listed}, with_tasks)
    if job and _is_still(cache, job):
        cache.merge([*listed, *fetched], deleted, seen_ms=seen_ms, asked_at=asked_at, now=loop.time())


async def explain(client: JobsClient, cache: JobCache, error: ApiError) -> ApiError:
    """A refused listing says little. The job itself says whether it is gone or forbidden."""
    if isinstance(error, NotFoundError | ForbiddenError | RefusedError) and cache.job is not None:
        try:
            await client.job(cache.job.job_id)
        except ApiError as cause:
            return cause
        if not isinstance(error, ForbiddenError):
            return RefusedError(f"the workspace refused to list the job's runs ({error}).", error.status, error.code)
    return error


def _is_still(cache: JobCache, job: Job) -> bool:
    """Another read may have found the job gone meanwhile."""
    return cache.job is not None and cache.job.job_id == job.job_id


async def _fetch(client: JobsClient, run_ids: Iterable[int], with_tasks: bool) -> tuple[list[Run], list[int]]:
    answers = {run_id: await client.run(run_id, with_tasks=with_tasks) for run_id in sorted(run_ids)}
    return [run for run in answers.values() if run], [run_id for run_id, run in answers.items() if not run]

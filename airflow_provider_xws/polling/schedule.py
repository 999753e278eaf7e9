"""What to read next, and when. It is pure: the caches and the time come in, and reads go out.

poll        each job within its `poke_interval`: alone, or with all the others in one sweep of the workspace
history     a few pages at a turn, the older runs that a barrier needs
fast check  between polls, just what stands between a barrier and its firing
resync      one job at a time, what polls cannot see: a deleted or forbidden job, or a short repair of a recent run
lookup      the job alone, in place of a resync, where polls list far enough back to do the rest
recheck     a page at a time, and out of the resyncs' budget, the older failures that may have had such a repair
rescan      a few pages at each poll, and every few hours, all of a job's runs: any of them may have had one
"""

import math
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from airflow_provider_xws.core.model.runs import PAGE_SIZE, Run
from airflow_provider_xws.core.times import HOUR, MINUTE, SECOND
from airflow_provider_xws.polling.cache import NEVER, Demand, JobCache
from airflow_provider_xws.polling.pace import TICK_MS

# Jobs that are swept need more resyncs, so a sweep may take only this share of the requests that it replaces.
SWEEP_SHARE = 0.6
SWEEP_COST_SECONDS = 3600  # how long a sweep that cost too much is held against sweeping, at least
# A listing of the latest runs has the active ones among them. One of all active runs adds only repairs of older runs.
ALL_ACTIVE_MS = 5 * MINUTE
MANY_JOBS = 10  # with so many to share its cost, each sweep lists all active runs
EVERY_TICK_JOBS = 30  # with so many, even a sweep at every tick costs less than half of their polls
MOST_GETS = 2  # more active runs are listed, and not fetched one by one
FAILED_SWEEPS = 3  # after so many in a row, jobs are read one by one until a sweep works
BEHIND_MS = 30 * MINUTE  # after a longer outage, each job catches up alone
COLD_START_JOBS = 100  # with more than this in the queue, no listing is spent on a quick sweep
# A barrier that has fired is often back soon, and a sweep keeps its jobs warm for nothing.
LINGER_SECONDS = 300
RESYNC_LACKING_SECONDS, LOOKUP_LACKING_SECONDS, RESYNC_OTHERS_SECONDS = 300, 1200, 3600
RECHECKS_PER_AGE = 10  # a failure that is 5 hours old is rechecked every half hour
LONGEST_RECHECK_MS = HOUR
OVER_LIMIT_SECONDS = 300  # before a job, or a sweep, that went over a limit is tried again
MOST_RUNNING = 64  # of one duty's reads, however many of them hang


class Read(NamedTuple):
    kind: Literal["job", "history", "resync", "lookup", "recheck", "rescan", "active_runs", "sweep", "quick_sweep"]
    caches: tuple[JobCache, ...]
    unless_active: frozenset[int] = frozenset()  # a quick sweep stops early if these runs all go on
    failure: Run | None = None  # the one to recheck
    with_active: bool = True  # a sweep lists all active runs


class Sweep(NamedTuple):
    old_active: Mapping[int, set[int]] | None  # by job, watched or not: active runs that started before `since_ms`
    since_ms: int
    active_pages: int
    other_requests: int


class Sweeps(NamedTuple):
    """How sweeping has gone so far."""

    mode: str
    last: Sweep | None = None
    tried_at: float = NEVER  # whatever came of it
    failures: int = 0  # in a row
    over_limit: bool = False  # the last one's listing did not end


def is_sweeping(caches: Collection[JobCache], sweeps: Sweeps, now: float) -> bool:
    if all(cache.source.with_tasks for cache in caches):
        return False
    if sweeps.over_limit and now - sweeps.tried_at < OVER_LIMIT_SECONDS:
        return False
    if sweeps.mode != "auto":
        return sweeps.mode == "always"
    cost = 1
    if last := sweeps.last:
        measured = last.other_requests + (last.active_pages if len(caches) >= MANY_JOBS else 0)
        # The dearer it was, the longer until the next try.
        cost = measured if now - sweeps.tried_at < SWEEP_COST_SECONDS * max(measured / len(caches), 1) else cost
    return cost <= SWEEP_SHARE * len(caches)


def next_sweep(caches: Collection[JobCache], sweeps: Sweeps, now: float, now_ms: float) -> Read | None:
    """With many jobs, even a sweep of none is of use: it saves each cold read a listing."""
    swept, is_shared = sweepable(caches, sweeps, now, now_ms), len(caches) >= MANY_JOBS
    if not is_sweeping(caches, sweeps, now) or not (swept or is_shared or sweeps.failures):
        return None
    return Read("sweep", swept, with_active=is_shared or needs_all_active(swept, now_ms))


def needs_all_active(caches: Collection[JobCache], now_ms: float) -> bool:
    """Whether a poll of these has to list their active runs apart."""
    is_due = any(_next_poll_is_too_late(cache, now_ms) or cache.rescan.is_too_dear for cache in caches)
    return is_due or sum(cache.count_active_before(cache.page_from_ms) for cache in caches) > MOST_GETS


def sweepable(caches: Collection[JobCache], sweeps: Sweeps, now: float, now_ms: float) -> tuple[JobCache, ...]:
    """The caches that a sweep would bring up to date. Listings of a whole workspace leave tasks out."""
    if not is_sweeping(caches, sweeps, now) or sweeps.over_limit:
        return ()
    if sweeps.mode == "auto" and sweeps.failures >= FAILED_SWEEPS:
        return ()
    return tuple(c for c in caches if c.polled_ms > now_ms - BEHIND_MS and not c.source.with_tasks and c.warm)


def usable_sweep(cache: JobCache, caches: Collection[JobCache], sweeps: Sweeps, now: float) -> Sweep | None:
    """The last sweep, if each lists all active runs, and it is recent enough to save this job a listing of its own."""
    if sweeps.last is None or sweeps.last.old_active is None or cache.source.with_tasks or len(caches) < MANY_JOBS:
        return None
    recent = not sweeps.failures and now - sweeps.tried_at < 2 * cache.poke_seconds
    return sweeps.last if recent and is_sweeping(caches, sweeps, now) else None


def poll(
    caches: Iterable[JobCache], swept: Container[JobCache], now: float, next_poll_at: float
) -> tuple[list[JobCache], list[JobCache]]:
    """The caches to read alone, since they cannot wait for the next poll, and those to forget."""
    due, unused = [], []
    for cache in caches:
        if not cache.demands and (cache not in swept or now > cache.left_at + LINGER_SECONDS):
            unused.append(cache)
        elif cache not in swept and cache.polled_at + _poll_seconds(cache) < next_poll_at:
            due.append(cache)
    return due, unused


def needs_rescan(cache: JobCache, now_ms: float) -> bool:
    return cache.warm and bool(cache.demands) and not cache.trouble and cache.rescan.is_due(now_ms)


def lacks_only_history(cache: JobCache) -> bool:
    return cache.warm and not cache.trouble and (cache.gap() is not None or cache.awaits_rescan)


def fast_check_ms(cache: JobCache, demand: Demand) -> float:
    """When this need next calls for a fast check, on the workspace's clock."""
    return min(_confirmation_ms(cache, demand), _tick_ms(cache, demand))


def fast_checks(demands: Collection[tuple[JobCache, Demand]], now_ms: float) -> list[Read]:
    to_read = {cache: None for cache, demand in demands if _confirmation_ms(cache, demand) <= now_ms}
    to_check = {cache: None for cache, demand in demands if _tick_ms(cache, demand) <= now_ms and cache not in to_read}
    return [*(Read("job", (cache,)) for cache in to_read), *(Read("active_runs", (cache,)) for cache in to_check)]


def is_worth_a_sweep(reads: Collection[Read], sweeps: Sweeps, queued: int) -> bool:
    """Whether one quick sweep takes fewer requests than these reads."""
    return sweeps.last is not None and queued <= COLD_START_JOBS and len(reads) > max(sweeps.last.active_pages, 1) + 1


def with_quick_sweep(reads: list[Read], caches: tuple[JobCache, ...]) -> list[Read]:
    """One sweep of these caches, in place of the reads that it covers."""
    swept = set(caches)
    covered = [read for read in reads if read.caches[0] in swept]
    if not covered:
        return reads
    only_checks = all(read.kind == "active_runs" for read in covered)
    closing_runs = frozenset(run_id for read in covered for run_id in read.caches[0].active_ids() if only_checks)
    return [Read("quick_sweep", caches, closing_runs), *(read for read in reads if read.caches[0] not in swept)]


def next_resync(caches: Iterable[JobCache], now: float, now_ms: float) -> Read | None:
    """The resync or recheck that is furthest overdue in its own periods, so that a short budget slows all alike."""

    def candidates() -> Iterator[tuple[float, JobCache, Run | None]]:
        for cache in caches:
            if cache.job and cache.demands and not cache.has_pending:
                seconds = _resync_seconds(cache)
                yield (now - cache.looked_up_at) / seconds, cache, None
                for failure, seen_ms in () if cache.trouble else cache.old_failures():
                    period_ms = min((now_ms - failure.end_ms) / RECHECKS_PER_AGE, LONGEST_RECHECK_MS)
                    yield (now_ms - seen_ms) / max(period_ms, seconds * SECOND), cache, failure
                if cache.is_lacked and not cache.trouble and (last := cache.unpolled_last_failure()):
                    failure, seen_ms = last  # the likeliest of all to be repaired
                    period_ms = min((now_ms - failure.end_ms) / RECHECKS_PER_AGE, ALL_ACTIVE_MS)
                    yield (now_ms - seen_ms) / max(period_ms, cache.poke_seconds * SECOND), cache, failure

    periods, cache, failure = max(candidates(), key=lambda candidate: candidate[0], default=(0, None, None))
    if cache is None or periods < 1:
        return None
    if failure:
        return Read("recheck", (cache,), failure=failure)
    return Read("lookup" if _needs_only_a_lookup(cache) else "resync", (cache,))


def room_at(running: int, slots: int, stalled_at: float) -> float:
    """When another read may start. Reads that have all stalled give up their slots."""
    if running < slots:
        return NEVER
    return math.inf if running >= MOST_RUNNING else stalled_at


def _next_poll_is_too_late(cache: JobCache, now_ms: float) -> bool:
    """To list the active runs. Date has whole seconds, so the last listing may look a little older than it is."""
    next_poll_ms = now_ms + (cache.poke_seconds * SECOND if cache.demands else 0)
    return next_poll_ms - cache.all_active_ms > ALL_ACTIVE_MS + 2 * SECOND


def _poll_seconds(cache: JobCache) -> float:
    return max(cache.poke_seconds, OVER_LIMIT_SECONDS if cache.is_over_limit else 0)


def _needs_only_a_lookup(cache: JobCache) -> bool:
    return cache.warm and not cache.trouble and cache.polls_cover_resync


def _resync_seconds(cache: JobCache) -> float:
    if not cache.is_lacked:
        return RESYNC_OTHERS_SECONDS
    if cache.runs_lack_its_name():  # a redeploy may come at any time
        return cache.poke_seconds
    if _needs_only_a_lookup(cache) and cache.has_ended_runs:  # else a poll could not tell that they have gone
        return min(40 * cache.poke_seconds, LOOKUP_LACKING_SECONDS)
    return min(10 * cache.poke_seconds, RESYNC_LACKING_SECONDS)


def _tick_ms(cache: JobCache, demand: Demand) -> float:
    """The next tick for its active runs, and one later for each further page. A job in trouble is left to the polls."""
    if demand.pace is None or cache.trouble:
        return math.inf
    return demand.pace.next_ms(max(cache.read_ms, cache.checked_ms)) + cache.active_count // PAGE_SIZE * TICK_MS


def _confirmation_ms(cache: JobCache, demand: Demand) -> float:
    """Date has whole seconds, so only a read in the next second shows that a moment has passed."""
    after_ms = demand.read_after_ms
    if after_ms is None or cache.read_ms > after_ms or cache.trouble:
        return math.inf
    return (after_ms // SECOND + 1) * SECOND

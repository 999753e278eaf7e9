"""What to read next, and when. It is pure: the caches and the time come in, and reads go out.

poll        each job within its `poke_interval`: alone, or with all the others in one sweep of the workspace
history     a few pages at a turn, the older runs that a barrier needs
fast check  between polls, just what stands between a barrier and its firing
resync      one job at a time, what polls cannot see: a deleted or forbidden job, or a short repair of a recent run
recheck     a page at a time, and out of the resyncs' budget, the older failures that may have had such a repair
"""

import math
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from airflow_provider_xws.core.model.runs import PAGE_SIZE, Run
from airflow_provider_xws.core.times import HOUR, MINUTE, SECOND
from airflow_provider_xws.polling.cache import NEVER, Demand, JobCache

REQUESTS_PER_JOB = 2
# Reads per job also see short repairs and lost permissions at once, so a sweep has to save more than this.
CHEAP_ENOUGH = 20
SWEEP_COST_SECONDS = 3600  # how long a sweep that cost too much is held against sweeping
FAILED_SWEEPS = 3  # after so many in a row, jobs are read one by one until a sweep works
BEHIND_MS = 30 * MINUTE  # after a longer outage, each job catches up alone
COLD_START_JOBS = 100  # with more than this in the queue, no listing is spent on a quick sweep
# A barrier that has fired is often back soon, and a sweep keeps its jobs warm for nothing.
LINGER_SECONDS = 300
# Ticks fall on the workspace's clock, so that all workspaces are read together and confirm each other's ends.
TICK_MS = 3 * SECOND
RESYNC_LACKING_SECONDS, RESYNC_OTHERS_SECONDS = 300, 3600
RECHECKS_PER_AGE = 10  # a failure that is 5 hours old is rechecked every half hour
LONGEST_RECHECK_MS = HOUR
OVER_LIMIT_SECONDS = 300  # before a job, or a sweep, that went over a limit is tried again
MOST_RUNNING = 64  # of one duty's reads, however many of them hang


class Read(NamedTuple):
    kind: Literal["job", "history", "resync", "recheck", "active_runs", "sweep", "quick_sweep"]
    caches: tuple[JobCache, ...]
    unless_active: frozenset[int] = frozenset()  # a quick sweep stops early if these runs all go on
    failure: Run | None = None  # the one to recheck


class Sweep(NamedTuple):
    old_active: Mapping[int, set[int]]  # by job, watched or not: active runs that started before `since_ms`
    since_ms: int
    active_pages: int
    requests: int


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
    cost = sweeps.last.requests if sweeps.last and now - sweeps.tried_at < SWEEP_COST_SECONDS else 0
    return REQUESTS_PER_JOB * len(caches) > max(CHEAP_ENOUGH, cost)


def sweepable(caches: Collection[JobCache], sweeps: Sweeps, now: float, now_ms: float) -> tuple[JobCache, ...]:
    """The caches that a sweep would bring up to date. Listings of a whole workspace leave tasks out."""
    if not is_sweeping(caches, sweeps, now) or sweeps.over_limit:
        return ()
    if sweeps.mode == "auto" and sweeps.failures >= FAILED_SWEEPS:
        return ()
    return tuple(c for c in caches if c.polled_ms > now_ms - BEHIND_MS and not c.source.with_tasks and c.warm)


def usable_sweep(cache: JobCache, caches: Collection[JobCache], sweeps: Sweeps, now: float) -> Sweep | None:
    """The last sweep, if it is recent enough to save this job a listing of its active runs."""
    recent = not sweeps.failures and now - sweeps.tried_at < 2 * cache.poke_seconds
    return sweeps.last if recent and not cache.source.with_tasks and is_sweeping(caches, sweeps, now) else None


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


def lacks_only_history(cache: JobCache) -> bool:
    return cache.warm and not cache.trouble and cache.gap() is not None


def fast_check_ms(cache: JobCache, demand: Demand) -> float:
    """When this need next calls for a fast check, on the workspace's clock."""
    return min(_confirmation_ms(cache, demand), _tick_ms(cache, demand))


def fast_checks(demands: Collection[tuple[JobCache, Demand]], now_ms: float) -> list[Read]:
    to_read = {cache: None for cache, demand in demands if _confirmation_ms(cache, demand) <= now_ms}
    to_check = {cache: None for cache, demand in demands if _tick_ms(cache, demand) <= now_ms and cache not in to_read}
    return [*(Read("job", (cache,)) for cache in to_read), *(Read("active_runs", (cache,)) for cache in to_check)]


def is_worth_a_sweep(reads: Iterable[Read], sweeps: Sweeps, queued: int) -> bool:
    """Whether one quick sweep takes fewer requests than these reads."""
    requests = sum(REQUESTS_PER_JOB if read.kind == "job" else 1 for read in reads)
    return sweeps.last is not None and queued <= COLD_START_JOBS and requests > sweeps.last.active_pages + 1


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
                yield (now - cache.resynced_at) / seconds, cache, None
                for failure, seen_ms in () if cache.trouble else cache.old_failures():
                    period_ms = min((now_ms - failure.end_ms) / RECHECKS_PER_AGE, LONGEST_RECHECK_MS)
                    yield (now_ms - seen_ms) / max(period_ms, seconds * SECOND), cache, failure

    periods, cache, failure = max(candidates(), key=lambda candidate: candidate[0], default=(0, None, None))
    return Read("recheck" if failure else "resync", (cache,), failure=failure) if cache and periods >= 1 else None


def room_at(running: int, slots: int, stalled_at: float) -> float:
    """When another read may start. Reads that have all stalled give up their slots."""
    if running < slots:
        return NEVER
    return math.inf if running >= MOST_RUNNING else stalled_at


def _poll_seconds(cache: JobCache) -> float:
    return max(cache.poke_seconds, OVER_LIMIT_SECONDS if cache.is_over_limit else 0)


def _resync_seconds(cache: JobCache) -> float:
    if not cache.is_lacked:
        return RESYNC_OTHERS_SECONDS
    if isinstance(cache.source.job, str) or cache.last_failed():  # a redeploy or a repair may come at any time
        return cache.poke_seconds
    return min(10 * cache.poke_seconds, RESYNC_LACKING_SECONDS)


def _tick_ms(cache: JobCache, demand: Demand) -> float:
    """The next tick for its active runs, and one later for each further page. A job in trouble is left to the polls."""
    if not demand.is_closing or cache.trouble:
        return math.inf
    return _next(max(cache.read_ms, cache.checked_ms), TICK_MS) + cache.active_count // PAGE_SIZE * TICK_MS


def _confirmation_ms(cache: JobCache, demand: Demand) -> float:
    """Date has whole seconds, so only a read in the next second shows that a moment has passed."""
    after_ms = demand.read_after_ms
    return math.inf if after_ms is None or cache.read_ms > after_ms or cache.trouble else _next(after_ms, SECOND)


def _next(moment_ms: int, step_ms: int) -> int:
    return (moment_ms // step_ms + 1) * step_ms

"""One poller for each workspace and credential, shared by all barriers on the event loop.

Its one loop asks the schedule what is due, and starts each read as a task. So a read that hangs holds up no other.
"""

import asyncio
import logging
import math
from collections import Counter
from collections.abc import Callable, Iterable

from airflow_provider_xws.core.model.runs import Trouble
from airflow_provider_xws.core.times import HOUR, SECOND
from airflow_provider_xws.jobs_api.client import JobsClient
from airflow_provider_xws.jobs_api.errors import ApiError, LoginError, OverLimitError, UnavailableError
from airflow_provider_xws.polling import reads, schedule
from airflow_provider_xws.polling.cache import NEVER, Demand, JobCache, Source, Subscriber
from airflow_provider_xws.polling.pace import TICK_MS, Pace
from airflow_provider_xws.polling.schedule import Read, Sweeps
from airflow_provider_xws.polling.settings import Settings
from airflow_provider_xws.polling.tasks import Duty, Plan, start_supervised, wait_for_event

log = logging.getLogger(__name__)

READERS = 8  # enough to reach the rate limit when replies take half a second
HISTORY_READERS = 2  # of them, while other jobs are waiting
IDLE_SECONDS = 60
OF_ONE_JOB = ("job", "history", "resync", "lookup", "recheck", "rescan")
GATHER_SECONDS = 0.05  # one run's end wakes many barriers, and one read can serve them all


class Poller:
    def __init__(self, client: JobsClient, settings: Settings, now_ms: Callable[[], int]) -> None:
        self.client = client
        self._now_ms = now_ms
        self._checks_active_runs = settings.fast_checks_per_second > 0
        self._caches: dict[Source, JobCache] = {}
        self._queue: dict[JobCache, None] = {}  # to be read alone, in this order
        self._histories: dict[JobCache, None] = {}  # to have their next few pages read, in this order
        self._urgent: dict[Subscriber, JobCache] = {}  # whose need calls for fast checks
        self._intervals: Counter[float] = Counter()  # how many subscribers have each poke_interval
        self._sweeps = Sweeps(settings.sweep)
        self._polled_at = self._next_poll_at = self._sweep_began_at = NEVER
        self._woken = asyncio.Event()
        self._loop: asyncio.Task[None] | None = None

        self._poll = Duty("poll", self._plan_poll)
        self._sweep = Duty("poll", self._plan_sweep, patience_seconds=math.inf)
        self._queued = Duty("poll", self._plan_queued, slots=READERS)
        self._fast = Duty(
            "fast_check",
            self._plan_fast_checks,
            per_second=settings.fast_checks_per_second or 1,  # with them off, a firing in sight is still confirmed
            credit_seconds=TICK_MS / SECOND,  # a firing is confirmed before its tick's checks are paid for
            patience_seconds=1,
        )
        self._resync = Duty("probe", self._plan_resync, per_second=settings.probes_per_second)
        self._duties = (self._poll, self._sweep, self._resync, self._queued, self._fast)

    @property
    def in_use(self) -> bool:
        return bool(self._intervals)

    def oldest_read_seconds(self) -> float:
        moments = [cache.read_ms for cache in self._caches.values() if cache.read_ms and cache.demands]
        return max(self.client.requester.now_ms() - min(moments), 0) / SECOND if moments else 0

    def subscribe(
        self, source: Source, subscriber: Subscriber, demand: Demand, *, fresh: bool, replaces: Subscriber | None
    ) -> JobCache:
        cache = self._caches[source] = self._caches.get(source) or JobCache(source)
        if subscriber.poke_seconds < self._interval or not self.in_use:
            self._hurry(self._poll)
            self._hurry(self._resync)
        self._intervals[subscriber.poke_seconds] += 1
        cache.subscribe(subscriber, demand, fresh=fresh, replaces=replaces)
        if cache.is_pending(subscriber):
            self._serve(cache)
            self._hurry(self._sweep)  # a first sweep saves each cold read a listing
        self._loop = self._loop or start_supervised("A workspace's poller", self._run)
        return cache

    def update(self, cache: JobCache, subscriber: Subscriber, demand: Demand) -> None:
        if not self._checks_active_runs:
            demand = demand._replace(pace=None)
        elif demand.pace and (cache.is_being_repaired or len(self._caches) >= schedule.EVERY_TICK_JOBS):
            demand = demand._replace(pace=Pace())
        cache.update(subscriber, demand)
        self._urgent.pop(subscriber, None)
        if demand.pace or demand.read_after_ms is not None:
            self._urgent[subscriber] = cache
            self._hurry(self._fast, self._on_loop_clock(schedule.fast_check_ms(cache, demand)))

    def unsubscribe(self, cache: JobCache, subscriber: Subscriber) -> None:
        now = asyncio.get_running_loop().time()
        self._urgent.pop(subscriber, None)
        self._intervals -= {subscriber.poke_seconds: 1}
        cache.unsubscribe(subscriber, now)
        lingers = cache.warm and not cache.trouble and schedule.is_sweeping(self._caches.values(), self._sweeps, now)
        if not (cache.demands or lingers):
            self._forget(cache)

    async def stop(self) -> None:
        tasks = [task for task in (self._loop, *(task for duty in self._duties for task in duty.running)) if task]
        self._loop = None
        for task in tasks:
            task.cancel()
        self.client.close()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _run(self) -> None:
        loop = asyncio.get_running_loop()
        while True:
            for duty in self._duties:
                if duty.ready_at <= loop.time():
                    duty.start(loop.time(), self._perform, self._after)
            await wait_for_event(self._woken, min(duty.ready_at for duty in self._duties) - loop.time())

    def _hurry(self, duty: Duty, at: float = NEVER) -> None:
        if duty.hurry(at):
            self._woken.set()

    # What each duty reads next

    def _plan_poll(self, now: float) -> Plan:
        if now < (due_at := min(self._next_poll_at, self._polled_at + self._interval)):
            return [], due_at
        self._polled_at, self._next_poll_at = now, now + self._interval
        swept = set(self._sweepable(now))
        due, unused = schedule.poll(self._caches.values(), swept, now, self._next_poll_at)
        for cache in unused:
            self._forget(cache)
        self._queue = {cache: None for cache in self._queue if cache not in swept}  # as from when sweeps were failing
        now_ms, being_read = self.client.requester.now_ms(), self._queued.being_read
        rescans = (cache for cache in self._caches.values() if schedule.needs_rescan(cache, now_ms))
        self._histories |= {cache: None for cache in rescans if cache not in being_read}
        self._enqueue(due)
        self._hurry(self._sweep)
        return [], self._next_poll_at

    def _plan_sweep(self, now: float) -> Plan:
        """One for each poll, as soon as the sweep before it is over."""
        if not (self._sweep_began_at < self._polled_at and self.in_use):
            return [], math.inf
        if not (read := schedule.next_sweep(self._caches.values(), self._sweeps, now, self.client.requester.now_ms())):
            return [], math.inf
        self._sweep_began_at = now
        return [read], math.inf

    def _plan_queued(self, now: float) -> Plan:
        histories_running = sum(read.kind != "job" for read in self._queued.running.values())
        is_history = self._histories and (histories_running < HISTORY_READERS or not self._queue)
        queue = self._histories if is_history else self._queue
        if (cache := next(iter(queue), None)) is None:
            return [], math.inf
        del queue[cache]
        if not is_history:
            return [Read("job", (cache,))], now
        is_rescan = not cache.gap() and schedule.needs_rescan(cache, self.client.requester.now_ms())
        return [Read("rescan" if is_rescan else "history", (cache,))], now

    def _plan_fast_checks(self, now: float) -> Plan:
        now_ms, being_read = self.client.requester.now_ms(), self._fast.being_read
        demands = [(cache, cache.demands[each]) for each, cache in self._urgent.items() if cache not in being_read]
        if not (due := schedule.fast_checks(demands, now_ms)):
            return [], self._on_loop_clock(min((schedule.fast_check_ms(*pair) for pair in demands), default=math.inf))
        for read in due:
            if read.kind == "active_runs":
                read.caches[0].mark_checked(round(now_ms))
        if schedule.is_worth_a_sweep(due, self._sweeps, len(self._queue)):
            due = schedule.with_quick_sweep(due, self._sweepable(now))
        return due, now

    def _plan_resync(self, now: float) -> Plan:
        being_read = self._resync.being_read
        caches = (cache for cache in self._caches.values() if cache not in being_read)
        if read := schedule.next_resync(caches, now, self.client.requester.now_ms()):
            if read.kind == "resync":
                self._queue.pop(read.caches[0], None)  # it does all that a poll does
            return [read], now
        return [], now + self._interval

    @property
    def _interval(self) -> float:
        return min(self._intervals, default=IDLE_SECONDS)

    def _on_loop_clock(self, moment_ms: float) -> float:
        ahead_ms = min(max(moment_ms - self.client.requester.now_ms(), 0), HOUR)
        return asyncio.get_running_loop().time() + ahead_ms / SECOND + GATHER_SECONDS

    def _sweepable(self, now: float) -> tuple[JobCache, ...]:
        now_ms = self.client.requester.now_ms()
        return schedule.sweepable(self._caches.values(), self._sweeps, now, now_ms) if self.in_use else ()

    def _enqueue(self, caches: Iterable[JobCache]) -> None:
        being_read = {read.caches[0] for read in self._queued.running.values() if read.kind == "job"}
        self._queue |= {cache: None for cache in caches if cache not in being_read}
        self._hurry(self._queued)

    def _serve(self, cache: JobCache) -> None:
        """Queues the read that its subscribers are waiting for. One that is under way calls this again as it ends."""
        if cache not in self._queued.being_read:
            (self._histories if schedule.lacks_only_history(cache) else self._queue)[cache] = None
            self._hurry(self._queued)

    def _forget(self, cache: JobCache) -> None:
        self._histories.pop(cache, None)
        self._queue.pop(cache, None)
        del self._caches[cache.source]

    # Reading, and what a failure means

    async def _perform(self, read: Read) -> None:
        asked_at = asyncio.get_running_loop().time()
        try:
            await self._read(read, asked_at)
        except ApiError as error:
            await self._fail(read, error, asked_at)
        except Exception as error:
            # A fault of our own must show in the barriers' reports. The next poll reads again.
            log.exception("A read of a workspace failed unexpectedly.")
            await self._fail(
                read, UnavailableError(f"the read failed unexpectedly ({type(error).__name__})."), asked_at
            )

    def _after(self, read: Read) -> None:
        for cache in read.caches:
            if cache.has_pending:  # it has more history, or a newcomer
                self._serve(cache)
        self._woken.set()

    async def _read(self, read: Read, asked_at: float) -> None:
        if read.kind == "active_runs":
            await reads.read_active_runs(self.client, *read.caches)
        elif read.kind == "history":
            await reads.read_history(self.client, *read.caches)
        elif read.kind == "rescan":
            await reads.rescan(self.client, *read.caches)
        elif read.kind == "lookup":
            await reads.look_up(self.client, *read.caches)
        elif read.failure:
            await reads.recheck_failures(self.client, read.caches[0], read.failure)
        elif read.kind in ("job", "resync"):
            recent = schedule.usable_sweep(read.caches[0], self._caches.values(), self._sweeps, asked_at)
            await reads.read_job(self.client, read.caches[0], resync=read.kind == "resync", sweep=recent)
        else:
            sweep, failures = await reads.sweep_workspace(self.client, read)
            if read.kind == "sweep":
                self._sweeps = Sweeps(self._sweeps.mode, sweep, asked_at)
            for cache, error in failures.items():
                cache.fail(self._trouble(await self._cause(cache, error)), asked_at)

    async def _fail(self, read: Read, error: ApiError, asked_at: float) -> None:
        """A failed check of active runs is left for the next poll to find. One that was to confirm a firing is not."""
        if read.kind in ("sweep", "quick_sweep") and isinstance(error, OverLimitError):
            log.warning("A workspace's jobs are read one by one for now, since %s", error)
            self._sweeps = Sweeps(self._sweeps.mode, tried_at=asked_at, failures=1, over_limit=True)
            self._enqueue(cache for cache in read.caches if cache.demands)
        elif read.kind == "quick_sweep":
            self._enqueue(
                cache for each, cache in self._urgent.items() if cache.demands[each].read_after_ms is not None
            )
        elif read.kind == "sweep":
            self._sweeps = self._sweeps._replace(tried_at=asked_at, failures=self._sweeps.failures + 1)
            for cache in read.caches:
                cache.fail(self._trouble(error), asked_at)
                await asyncio.sleep(0)  # or every barrier would wake in one pass of the loop
        elif read.kind in OF_ONE_JOB:
            read.caches[0].fail(self._trouble(await self._cause(read.caches[0], error)), asked_at, resynced=True)
            silent = error.kind == "unreachable" and self.client.requester.answered_at < asked_at
            if silent or isinstance(error, LoginError):  # the jobs in the queue would each find the same, slowly
                queued, self._queue, self._histories = self._queue | self._histories, {}, {}
                for cache in queued:
                    cache.fail(self._trouble(error), asked_at)

    async def _cause(self, cache: JobCache, error: ApiError) -> ApiError:
        error = await reads.explain(self.client, cache, error)
        if error.kind != "unreachable" and not isinstance(error, LoginError):
            cache.go_cold()  # in a sweep it would pass for a quiet job
        return error

    def _trouble(self, error: ApiError) -> Trouble:
        return Trouble(error.kind, str(error), self._now_ms())

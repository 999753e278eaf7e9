"""One barrier's subscription to the caches of its jobs: it evaluates them, and sleeps until one of them changes."""

import asyncio
from bisect import bisect_left
from contextlib import suppress
from typing import NamedTuple, Self

from airflow_provider_xws.core.engine.diagnosis import Diagnosis
from airflow_provider_xws.core.engine.evaluation import Evaluation
from airflow_provider_xws.core.engine.interface import evaluate
from airflow_provider_xws.core.engine.lanes import horizon_ms
from airflow_provider_xws.core.engine.misconfiguration import misconfigurations
from airflow_provider_xws.core.model.barrier import Barrier, Target
from airflow_provider_xws.core.model.cursor import Cursor, cursor_from, present_ms
from airflow_provider_xws.core.model.runs import LATE_MS, Snapshot, Trouble
from airflow_provider_xws.core.times import FAR_FUTURE_MS, HOUR, SECOND
from airflow_provider_xws.jobs_api.errors import ApiError
from airflow_provider_xws.polling.cache import NEVER, Demand, JobCache, Source, Subscriber
from airflow_provider_xws.polling.coverage import Span
from airflow_provider_xws.polling.pace import Pace, pace_for
from airflow_provider_xws.polling.poller import Poller
from airflow_provider_xws.polling.pollers import CONNECTION_SECONDS, Pollers
from airflow_provider_xws.polling.tasks import wait_for_event

# A check waits for the read that makes a firing final if the workspaces' clocks allow it this soon.
CONFIRM_MS = 3 * SECOND
CONFIRM_PATIENCE_SECONDS = 30
# Behind a backlog, runs are listed at least this far past the cursor at first, and then so many times as far.
FIRST_REACH_MS, REACH_FACTOR = 4 * HOUR, 4
# And of those that are listed, only so many of each job are evaluated at first. The rest stay out of the cursor.
FIRST_RUNS = 16


class _Entry(NamedTuple):
    poller: Poller
    cache: JobCache
    subscriber: Subscriber


class Subscription:
    def __init__(self, pollers: Pollers, barrier: Barrier, watched_from_ms: int | None = None) -> None:
        """From `watched_from_ms` on, an earlier reader may have waited, and been killed before it stored its cursor."""
        self._watched_from_ms = watched_from_ms
        self._pollers = pollers
        self._configured = self._barrier = barrier
        self._cursor: Cursor | None = None  # None while it reads the present
        self._reach_ms = FAR_FUTURE_MS  # runs that started later need not be listed yet
        self._is_brief = False
        self._fresh_from = NEVER  # on the loop's clock: older reads and connections will not do
        self._changed = asyncio.Event()
        self._entries: dict[int, _Entry] = {}  # by the position of the target
        self._troubles: dict[str, Trouble] = {}  # by connection
        self._metastores: dict[str, str] = {}
        self._troubled = False
        self._diagnosis: Diagnosis | None = None  # the last one
        self._paces: dict[int, Pace] = {}  # by position: the jobs to check fast
        self._also_after_ms: int | None = None

    async def __aenter__(self) -> Self:
        await self._pollers.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        for poller, cache, subscriber in self._entries.values():
            poller.unsubscribe(cache, subscriber)
        self._entries.clear()
        await self._pollers.__aexit__()

    async def workspace_ids(self) -> dict[str, str]:
        """Where each connection leads, for those that answer."""

        async def identify(conn_id: str) -> str | None:
            with suppress(ApiError):
                return (await (await self._pollers.client(conn_id)).identify()).workspace_id
            return None

        conn_ids = list(dict.fromkeys(target.conn_id for target in self._barrier.targets))
        found = await asyncio.gather(*map(identify, conn_ids))
        return {conn_id: found_id for conn_id, found_id in zip(conn_ids, found, strict=True) if found_id}

    def start(
        self, barrier: Barrier, cursor: Cursor | None, *, one_firing: bool = False, is_brief: bool = False
    ) -> None:
        """Goes on from this cursor. `barrier` is the one that it was made with, located or not.

        With `one_firing`, a backlog is read only as far as it takes to find the next. With `is_brief` too, that
        firing's evaluation may leave out runs that have been read, and so is not fit for a report.
        """
        self._barrier, self._cursor = barrier, cursor
        self._is_brief = one_firing and is_brief
        self._reach_ms = _first_reach_ms(cursor) if cursor and one_firing else FAR_FUTURE_MS
        for position, entry in list(self._entries.items()):
            self._subscribe(position, entry.poller)

    def refresh(self, seconds: float) -> None:
        """Calls for another evaluation, from reads and connections that are no older than this."""
        self._fresh_from = asyncio.get_running_loop().time() - seconds
        self._changed.set()

    def read_after(self, moment_ms: int | None) -> None:
        """Asks for a read, and another evaluation, once that moment has passed on the workspaces' clocks."""
        if moment_ms != self._also_after_ms:
            self._also_after_ms = moment_ms
            if self._cursor and self._diagnosis:
                self._update_demands(self._diagnosis)

    def wake(self) -> None:
        """Ends the sleep in `changed`."""
        self._changed.set()

    def evaluate_unread(self, cursor: Cursor) -> Evaluation:
        """What can be said with no read at all."""
        return self._evaluation(cursor, [Snapshot()] * len(self._barrier.targets))

    async def evaluate_present(self) -> Evaluation:
        """Reads each job now, as for an arming."""
        self.start(self._configured, None)
        snapshots = await self._snapshots()
        moments = [present_ms(snapshot) or self._pollers.now_ms() for snapshot in snapshots]
        return self._evaluation(cursor_from(self._barrier, moments), snapshots)

    async def evaluate(self, *, advance: bool = True) -> Evaluation:
        """Evaluates what the caches hold. The cursor moves on, but never past a firing.

        With `advance=False` the cursor stays, and no fast checks are asked for.
        """
        assert self._cursor is not None, "start() comes first"
        evaluate_read = self._shortest_evaluation if advance and self._is_brief else self._evaluation
        evaluation = evaluate_read(self._cursor, await self._snapshots())
        while evaluation.is_cut_short:
            self._reach_further(self._cursor, evaluation.snapshots)
            evaluation = evaluate_read(self._cursor, await self._snapshots())
        verdict = evaluation.verdict
        if advance and not verdict.firing:
            self._cursor = verdict.cursor
        self._paces = {
            position: pace_for(self._barrier.targets[position].filter, evaluation.snapshots[position])
            for position in (self._to_check_fast(verdict.diagnosis) if advance else ())
        }
        self._update_demands(verdict.diagnosis if advance else verdict.diagnosis._replace(confirm_ms=None))
        return evaluation

    async def check(self) -> Evaluation:
        """An evaluation for one who will not make another soon: it waits for a firing that is about to be final."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + CONFIRM_PATIENCE_SECONDS
        evaluation = await self.evaluate()
        notices = evaluation.verdict.notices
        while not evaluation.verdict.firing and self._is_confirmation_near() and loop.time() < deadline:
            await wait_for_event(self._changed, deadline - loop.time())
            evaluation = await self.evaluate()
            notices += evaluation.verdict.notices
        return evaluation._replace(verdict=evaluation.verdict._replace(notices=notices))

    async def changed(self, seconds: float) -> None:
        """Sleeps for that long at most. A connection that is in trouble is tried again at each poll."""
        await wait_for_event(self._changed, min(seconds, self._barrier.poke_seconds) if self._troubled else seconds)

    def _evaluation(self, cursor: Cursor, snapshots: list[Snapshot]) -> Evaluation:
        barrier, pollers = self._barrier, self._pollers
        stuck_after_ms = barrier.stuck_after_ms or round(pollers.settings.stuck_after_seconds * SECOND)
        now_ms = pollers.now_ms()
        return Evaluation(barrier, evaluate(barrier, cursor, snapshots, now_ms), snapshots, now_ms, stuck_after_ms)

    def _shortest_evaluation(self, cursor: Cursor, snapshots: list[Snapshot]) -> Evaluation:
        """Of just the start of a long backlog, if that has a firing. But `in_order` takes the newest runs."""
        lanes, count = cursor.lanes.values(), FIRST_RUNS * len(snapshots)
        from_ms = cursor.fired_ms or cursor.floor_ms
        ends_ms = sorted(run.end_ms for each in snapshots for run in each.ended_from(from_ms))
        taken_ms = max(ms for lane in lanes for ms in (lane.floor_ms, *(each.end_ms + 1 for each in lane.seen)))
        untaken = len(ends_ms) - bisect_left(ends_ms, taken_ms)
        while count < untaken and not self._barrier.in_order:
            until_ms = min(max(ends_ms[count], taken_ms), horizon_ms(snapshots))
            evaluation = self._evaluation(cursor, [each._replace(listed_until_ms=until_ms) for each in snapshots])
            if evaluation.verdict.firing and not evaluation.is_cut_short:
                return evaluation
            count *= REACH_FACTOR
        return self._evaluation(cursor, snapshots)

    # Reading

    def _reach_further(self, cursor: Cursor, snapshots: list[Snapshot]) -> None:
        self._reach_ms = cursor.floor_ms + max(REACH_FACTOR * (horizon_ms(snapshots) - cursor.floor_ms), FIRST_REACH_MS)
        for position, entry in list(self._entries.items()):
            if snapshots[position].listed_until_ms < self._reach_ms:
                self._subscribe(position, entry.poller)

    async def _snapshots(self) -> list[Snapshot]:
        snapshots = await self._read(min(CONNECTION_SECONDS, asyncio.get_running_loop().time() - self._fresh_from))
        if any(snapshot.trouble for snapshot in snapshots):  # the credential may have been renewed in the connection
            snapshots = await self._read(self._barrier.poke_seconds if self._troubled else 0.5)
        self._troubled = any(snapshot.trouble for snapshot in snapshots)
        return snapshots

    async def _read(self, connection_age_seconds: float) -> list[Snapshot]:
        barrier = self._barrier
        for conn_id in dict.fromkeys(target.conn_id for target in barrier.targets):
            await self._connect(conn_id, connection_age_seconds)
        for position, (poller, cache, _) in list(self._entries.items()):
            if cache.has_present and cache.resynced_at < self._fresh_from:  # a sweep would not see that a job is gone
                self._subscribe(position, poller, fresh=True)
        self._fresh_from = NEVER
        while any(entry.cache.is_pending(entry.subscriber) for entry in self._entries.values()):
            await wait_for_event(self._changed, float("inf"))
        await self._pollers.turn()
        self._changed.clear()

        snapshots = [self._snapshot(position, target) for position, target in enumerate(barrier.targets)]
        identities = {barrier.targets[p].conn_id: entry.poller.client.identity for p, entry in self._entries.items()}
        user_names = {conn_id: identity.user_name for conn_id, identity in identities.items() if identity}
        for position, fault in list(misconfigurations(barrier, snapshots, user_names, self._metastores)):
            snapshots[position] = Snapshot(trouble=Trouble("misconfigured", fault, self._pollers.now_ms()))
        if barrier.require_same_metastore and self._troubles.keys() - self._metastores.keys():
            return [Snapshot(trouble=snapshot.trouble) for snapshot in snapshots]
        return snapshots

    def _snapshot(self, position: int, target: Target) -> Snapshot:
        if position not in self._entries or target.conn_id in self._troubles:
            return Snapshot(trouble=self._troubles.get(target.conn_id))
        poller, cache, subscriber = self._entries[position]
        identity = poller.client.identity
        return cache.snapshot(subscriber, identity.workspace_id if identity else "", target.task_key)

    async def _connect(self, conn_id: str, max_age_seconds: float) -> None:
        """Subscribes the connection's jobs to its present poller."""
        positions = [p for p, target in enumerate(self._barrier.targets) if target.conn_id == conn_id]
        try:
            poller = await self._pollers.poller(conn_id, max_age_seconds=max_age_seconds)
            if self._barrier.require_same_metastore:
                self._metastores[conn_id] = await poller.client.metastore_id()
            if self._barrier.run_as and poller.client.identity:
                await poller.client.identify(named=True)
        except ApiError as error:
            # Airflow reports its own passing faults as a missing connection, so a poller that works stays.
            if not all(p in self._entries and not self._entries[p].cache.trouble for p in positions):
                known = self._troubles.get(conn_id)
                since_ms = known.since_ms if known else self._pollers.now_ms()
                self._troubles[conn_id] = Trouble(error.kind, str(error), since_ms)
            return
        self._troubles.pop(conn_id, None)
        for position in positions:
            if position not in self._entries or self._entries[position].poller is not poller:
                self._subscribe(position, poller)

    def _subscribe(self, position: int, poller: Poller, *, fresh: bool = False) -> None:
        target, old = self._barrier.targets[position], self._entries.get(position)
        source = Source(target.job, with_tasks=target.task_key is not None)
        subscriber = Subscriber(self._changed.set, self._barrier.poke_seconds)
        fresh, replaces = fresh or self._cursor is None, old.subscriber if old else None
        cache = poller.subscribe(source, subscriber, self._demand(target), fresh=fresh, replaces=replaces)
        self._entries[position] = _Entry(poller, cache, subscriber)
        if old:  # only now, or the cache might be forgotten in between
            old.poller.unsubscribe(old.cache, old.subscriber)

    # Telling the pollers what to read

    def _demand(self, target: Target) -> Demand:
        if self._cursor is None:
            return Demand()
        lane = self._cursor.lanes[target.key]
        until_ms = max(min(self._reach_ms, self._barrier.until_ms), lane.floor_ms)
        if target.task_key:  # the repair of another task may move the run's start past the end of this one
            until_ms = FAR_FUTURE_MS
        started, watched_ms = Span(lane.floor_ms - self._barrier.lookback_ms, until_ms), self._watched_from_ms
        if watched_ms is not None:
            watched_ms = max(watched_ms, lane.armed_ms, lane.floor_ms + LATE_MS)
        return Demand(lane.floor_ms, started, lane.follow, lane.unseen_ms, watched_ms)

    def _update_demands(self, diagnosis: Diagnosis) -> None:
        """Tells each job's poller how soon the barrier needs news of it."""
        self._diagnosis = diagnosis
        for position, (poller, cache, subscriber) in self._entries.items():
            is_lacking = _is_lacking(diagnosis, position)
            demand = self._demand(self._barrier.targets[position])._replace(
                lacking=is_lacking,
                pace=self._paces.get(position),
                read_after_ms=self._read_after_ms(diagnosis, cache, is_lacking=is_lacking),
            )
            poller.update(cache, subscriber, demand)

    def _to_check_fast(self, diagnosis: Diagnosis) -> list[int]:
        """In a join, one run that goes on shows that the barrier cannot fire. So only the likely last is checked."""
        running = [position for position in diagnosis.running if position in self._entries]
        if not (self._barrier.joins and running):
            return running
        return [max(running, key=lambda position: self._entries[position].cache.expected_end_ms())]

    def _read_after_ms(self, diagnosis: Diagnosis, cache: JobCache, *, is_lacking: bool) -> int | None:
        """The next moment that this job has to be read past. A job that is down may never get past the earliest."""
        window, orders = self._barrier.window, self._cursor.orders.standing if self._cursor else ()
        moments_ms = [order.at_ms for order in orders]
        if diagnosis.confirm_ms is not None:
            if is_lacking and not (self._barrier.joins or orders):  # another job's run fires without this one
                return None
            moments_ms.append(diagnosis.confirm_ms)
        elif window and window.until_ms:
            moments_ms.append(window.until_ms - 1)
        if self._also_after_ms:
            moments_ms.append(self._also_after_ms)
        return min((moment_ms for moment_ms in moments_ms if moment_ms >= cache.read_ms), default=None)

    def _is_confirmation_near(self) -> bool:
        """Whether reads have been asked for, and can all be had soon."""
        asked = [
            not cache.trouble and after_ms < poller.client.requester.now_ms() + CONFIRM_MS
            for poller, cache, subscriber in self._entries.values()
            if (after_ms := cache.demands[subscriber].read_after_ms) is not None
        ]
        return bool(asked) and all(asked)


def _is_lacking(diagnosis: Diagnosis, position: int) -> bool:
    """With no group open, or several, even a job that is satisfied may be the next to matter."""
    if position in diagnosis.resting:
        return False
    return diagnosis.reasons[position].cause != "satisfied" or len(diagnosis.groups) != 1


def _first_reach_ms(cursor: Cursor) -> int:
    """It moves in whole steps, or each firing of a backlog would take a listing of its own."""
    return (cursor.floor_ms // FIRST_REACH_MS + 2) * FIRST_REACH_MS

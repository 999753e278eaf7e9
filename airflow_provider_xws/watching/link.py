"""One barrier's hold on the feeds: which feed serves each job, and whether it is the one that was asked for."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from airflow_provider_xws.core.cursor import Cursor
from airflow_provider_xws.core.diagnosis import Standing
from airflow_provider_xws.core.runs import Snapshot, Trouble
from airflow_provider_xws.core.spec import Barrier, Target
from airflow_provider_xws.core.values import nearest
from airflow_provider_xws.jobs_api.errors import ApiError
from airflow_provider_xws.watching.bell import Bell
from airflow_provider_xws.watching.feed import Feed
from airflow_provider_xws.watching.hub import CONNECTION_SECONDS, Hub
from airflow_provider_xws.watching.job_log import Interest, JobLog, Source


class _Tap(NamedTuple):
    feed: Feed
    log: JobLog
    interest: Interest


class Link:
    __slots__ = ("_hub", "_metastores", "_taps", "_troubles", "barrier", "bell")

    def __init__(self, hub: Hub, barrier: Barrier) -> None:
        self.barrier = barrier
        self.bell = Bell()
        self._hub = hub
        self._taps: list[_Tap | None] = [None] * len(barrier.targets)
        self._troubles: dict[str, Trouble] = {}  # by connection
        self._metastores: dict[str, str] = {}

    @property
    def pending(self) -> bool:
        return any(tap.interest.pending for tap in self._taps if tap)

    async def connect(self, cursor: Cursor | None, *, max_age_seconds: float = CONNECTION_SECONDS) -> bool:
        """Subscribes each job to its connection's present feed. True if any of them is new."""
        moved = False
        for conn_id in dict.fromkeys(target.conn_id for target in self.barrier.targets):
            positions = [p for p, target in enumerate(self.barrier.targets) if target.conn_id == conn_id]
            try:
                feed = await self._hub.feed(conn_id, max_age_seconds=max_age_seconds)
                if self.barrier.require_same_metastore:
                    self._metastores[conn_id] = await feed.client.metastore_id()
            except ApiError as error:
                # Airflow reports its own passing faults as a missing connection, so a feed that works stays.
                if not all((tap := self._taps[p]) and not tap.log.trouble for p in positions):
                    known = self._troubles.get(conn_id)
                    since_ms = known.since_ms if known else self._hub.now_ms()
                    self._troubles[conn_id] = Trouble(error.kind, str(error), since_ms)
                continue
            self._troubles.pop(conn_id, None)
            for position in positions:
                if not (tap := self._taps[position]) or tap.feed is not feed:
                    self._subscribe(position, feed, cursor)
                    moved = True
        return moved

    def _subscribe(self, position: int, feed: Feed, cursor: Cursor | None) -> None:
        target, old = self.barrier.targets[position], self._taps[position]
        interest = Interest(self.bell, self.barrier.poke_seconds)
        if cursor:
            self._need(interest, target, cursor)
        log = feed.subscribe(Source(target.job, target.task_key is not None), interest, fresh=cursor is None)
        self._taps[position] = _Tap(feed, log, interest)
        if old:
            old.feed.unsubscribe(old.log, old.interest)

    def _need(self, interest: Interest, target: Target, cursor: Cursor) -> None:
        lane = cursor.lanes[target.key]
        interest.ended_from_ms, interest.follow = lane.floor_ms, lane.follow
        interest.started_from_ms = lane.floor_ms - self.barrier.lookback_ms

    def restart(self, cursor: Cursor | None) -> None:
        """For a cursor that may need more than the last one. None asks for a read from now on."""
        for position, tap in enumerate(self._taps):
            if tap:
                self._subscribe(position, tap.feed, cursor)

    def steer(self, cursor: Cursor, standing: Standing) -> None:
        """Tells the feeds what the barrier needs now, and where to look first."""
        window = self.barrier.window
        after_ms = standing.confirm_ms or (window.until_ms - 1 if window and window.until_ms else None)
        awaited = standing.awaited
        if self.barrier.joins and awaited:
            # One run that goes on shows that the barrier cannot fire, so only the likely last is checked.
            awaited = (max(awaited, key=lambda p: tap.log.expected_end_ms() if (tap := self._taps[p]) else 0),)
        for position, (target, tap) in enumerate(zip(self.barrier.targets, self._taps, strict=True)):
            if tap:
                feed, log, interest = tap
                self._need(interest, target, cursor)
                interest.lacking = standing.reasons[position].cause != "satisfied" or len(standing.groups) > 1
                behind = after_ms is not None and log.read_ms <= after_ms
                if standing.confirm_ms and not self.barrier.joins and interest.lacking:
                    behind = False
                feed.fast_checks.focus(
                    log,
                    interest,
                    read_after_ms=after_ms if behind else None,
                    awaited=position in awaited,
                )

    def confirms_within(self, milliseconds: int) -> bool:
        """Whether the reads that were asked for can all be had that soon."""
        asked = [(tap, after) for tap in self._taps if tap and (after := tap.interest.read_after_ms) is not None]
        return bool(asked) and all(
            not tap.log.trouble and after < tap.feed.client.requester.now_ms() + milliseconds for tap, after in asked
        )

    def close(self) -> None:
        for tap in filter(None, self._taps):
            tap.feed.unsubscribe(tap.log, tap.interest)
        self._taps = [None] * len(self._taps)

    async def workspace_ids(self) -> dict[str, str]:
        """Where each connection leads, for those that answer."""

        async def identify(conn_id: str) -> str | None:
            try:
                return (await (await self._hub.feed(conn_id)).client.identify()).workspace_id
            except ApiError:
                return None

        conn_ids = list(dict.fromkeys(target.conn_id for target in self.barrier.targets))
        found = await asyncio.gather(*map(identify, conn_ids))
        return {conn_id: found_id for conn_id, found_id in zip(conn_ids, found, strict=True) if found_id}

    def snapshots(self) -> list[Snapshot]:
        snapshots = [self._snapshot(target, tap) for target, tap in zip(self.barrier.targets, self._taps, strict=True)]
        for position, fault in self._faults(snapshots):
            snapshots[position] = Snapshot(trouble=Trouble("misconfigured", fault, self._hub.now_ms()))
        if self.barrier.require_same_metastore and any(c not in self._metastores for c in self._troubles):
            return [Snapshot(trouble=snapshot.trouble) for snapshot in snapshots]
        return snapshots

    def _snapshot(self, target: Target, tap: _Tap | None) -> Snapshot:
        if tap is None or target.conn_id in self._troubles:
            return Snapshot(trouble=self._troubles.get(target.conn_id))
        identity = tap.feed.client.identity
        return tap.log.snapshot(tap.interest, identity.workspace_id if identity else "", target.task_key)

    def _faults(self, snapshots: Iterable[Snapshot]) -> Iterator[tuple[int, str]]:
        """Where what was read is not what was asked for."""
        barrier = self.barrier
        first: dict[object, Target] = {}
        for position, (target, tap, snapshot) in enumerate(zip(barrier.targets, self._taps, snapshots, strict=True)):
            if not (tap and (identity := tap.feed.client.identity)):
                continue
            job = snapshot.job
            twin = first.setdefault((identity.workspace_id, job.job_id if job else target.job, target.task_key), target)
            if target.workspace_id not in (None, identity.workspace_id):
                yield (
                    position,
                    (
                        f"the connection leads to workspace {identity.workspace_id}, not {target.workspace_id}. "
                        "Correct its host, or the workspace id."
                    ),
                )
            elif barrier.run_as and barrier.run_as.casefold() != identity.user_name.casefold():
                yield (
                    position,
                    (
                        f"the connection logs in as {identity.user_name!r}, but run_as is {barrier.run_as!r}. "
                        "Give it that identity's credential."
                    ),
                )
            elif len(set(self._metastores.values())) > 1:
                yield position, _different(self._metastores)
            elif twin is not target:
                yield position, f"it is the same as {twin.label}. List it once."
            elif job and target.task_key and target.task_key not in job.max_retries:
                hint = f" The nearest is {nearest(target.task_key, job.max_retries)!r}." if job.max_retries else ""
                yield position, f"the job has no such task. Correct task_key.{hint}"


def _different(metastores: Mapping[str, str]) -> str:
    listed = ", ".join(f"{conn_id!r} has {metastore!r}" for conn_id, metastore in metastores.items())
    return f"the workspaces have different metastores: {listed}. Drop require_same_metastore to allow that."

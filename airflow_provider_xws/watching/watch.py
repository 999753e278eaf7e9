"""One barrier, waiting: it looks, sleeps until something that concerns it changes, and looks again."""

import asyncio
from typing import NamedTuple, Self

from airflow_provider_xws.core.barrier import Verdict, evaluate
from airflow_provider_xws.core.cursor import Cursor, cursor_from, present_ms
from airflow_provider_xws.core.errors import AccessError
from airflow_provider_xws.core.report import Report, report_of
from airflow_provider_xws.core.runs import Snapshot
from airflow_provider_xws.core.spec import Barrier
from airflow_provider_xws.core.times import SECOND
from airflow_provider_xws.watching.hub import Hub
from airflow_provider_xws.watching.link import Link

# With nothing happening, a barrier still looks this often, which moves its cursor on.
QUIET_SECONDS = 600
# A check waits for the read that makes a firing final if the workspaces' clocks allow it this soon.
CONFIRM_MS = 3 * SECOND
CONFIRM_PATIENCE_SECONDS = 30


class Look(NamedTuple):
    """A verdict with what it was made from."""

    barrier: Barrier
    verdict: Verdict
    snapshots: list[Snapshot]
    at_ms: int
    stuck_after_ms: int

    def report(self) -> Report:
        return report_of(
            self.barrier,
            self.verdict.standing,
            self.snapshots,
            now_ms=self.at_ms,
            stuck_after_ms=self.stuck_after_ms,
            notices=self.verdict.cursor.notices,
        )

    @property
    def stuck_ms(self) -> int | None:
        opened_ms = self.verdict.standing.opened_ms
        return None if opened_ms is None else opened_ms + self.stuck_after_ms

    def refusal(self) -> AccessError | None:
        """The troubles that somebody has to act on, as one error."""
        lines = [
            f"{target.label}: {snapshot.trouble.message}"
            for target, snapshot in zip(self.barrier.targets, self.snapshots, strict=True)
            if snapshot.trouble and snapshot.trouble.lasting
        ]
        return AccessError("Cannot wait for " + "\nCannot wait for ".join(lines)) if lines else None


class Watch:
    __slots__ = ("_cursor", "_link", "_troubled", "configured", "hub")

    def __init__(self, hub: Hub, barrier: Barrier) -> None:
        self.hub = hub
        self.configured = barrier
        self._link = Link(hub, barrier)
        self._cursor: Cursor | None = None
        self._troubled = False

    async def __aenter__(self) -> Self:
        await self.hub.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        self._link.close()
        await self.hub.__aexit__()

    @property
    def barrier(self) -> Barrier:
        return self._link.barrier

    async def workspace_ids(self) -> dict[str, str]:
        return await self._link.workspace_ids()

    def start(self, barrier: Barrier, cursor: Cursor) -> None:
        """Goes on from this cursor. `barrier` is the one that it was made with, located or not."""
        self._link.barrier, self._cursor = barrier, cursor
        self._link.restart(cursor)

    async def present(self) -> tuple[Look, list[int] | None]:
        """Reads each job now, to arm. The moments are None unless all could be read."""
        self._link.barrier, self._cursor = self.configured, None
        self._link.restart(None)
        snapshots = await self._read()
        moments = [present_ms(snapshot) for snapshot in snapshots]
        known = [moment or self.hub.now_ms() for moment in moments]
        look = self._judge(cursor_from(self.barrier, known), snapshots)
        return look, None if None in moments or self._troubled else known

    async def look(self) -> Look:
        """Evaluates what the feeds hold. The cursor moves on, but never past a firing."""
        assert self._cursor is not None, "start() comes first"
        look = self._judge(self._cursor, await self._read())
        if not look.verdict.firing:
            self._cursor = look.verdict.cursor
        self._link.steer(self._cursor, look.verdict.standing)
        return look

    async def check(self) -> Look:
        """A look for one who will not look again soon: it waits for a firing that is about to be final."""
        deadline = asyncio.get_running_loop().time() + CONFIRM_PATIENCE_SECONDS
        look = await self.look()
        while not look.verdict.firing and self._link.confirms_within(CONFIRM_MS):
            if (left := deadline - asyncio.get_running_loop().time()) <= 0:
                break
            await self._link.bell.wait(left)
            notices = look.verdict.notices
            look = await self.look()
            look = look._replace(verdict=look.verdict._replace(notices=notices + look.verdict.notices))
        return look

    def rest(self, look: Look) -> None:
        """Stops asking for fast checks, until the next look."""
        if self._cursor:
            self._link.steer(self._cursor, look.verdict.standing._replace(confirm_ms=None, awaited=()))

    async def changed(self, seconds: float = QUIET_SECONDS) -> None:
        retry = self.barrier.poke_seconds if self._troubled else QUIET_SECONDS
        await self._link.bell.wait(min(seconds, retry))

    async def _read(self) -> list[Snapshot]:
        await self._link.connect(self._cursor)
        snapshots = await self._settled()
        if any(snapshot.trouble for snapshot in snapshots):
            # The credential may have been renewed in the connection.
            recent = self.barrier.poke_seconds if self._troubled else 0.5
            if await self._link.connect(self._cursor, max_age_seconds=recent):
                snapshots = await self._settled()
        self._troubled = any(snapshot.trouble for snapshot in snapshots)
        return snapshots

    async def _settled(self) -> list[Snapshot]:
        while self._link.pending:
            await self._link.bell.wait(QUIET_SECONDS)
        await self.hub.turn()
        self._link.bell.clear()
        return self._link.snapshots()

    def _judge(self, cursor: Cursor, snapshots: list[Snapshot]) -> Look:
        stuck_after_ms = self.barrier.stuck_after_ms or round(self.hub.tuning.stuck_after_seconds * SECOND)
        verdict = evaluate(self.barrier, cursor, snapshots)
        return Look(self.barrier, verdict, snapshots, self.hub.now_ms(), stuck_after_ms)

"""An asset's watcher. It delivers nothing: it rings until a worker has claimed the firing.

So an event that is lost, merged, stranded or doubled costs a skipped DAG run at most.
"""

import asyncio
from collections.abc import AsyncIterator
from typing import Any

from airflow_provider_xws.core.errors import StoreDownError, XwsError
from airflow_provider_xws.core.times import DAY, SECOND, iso
from airflow_provider_xws.delivery.arming import arming_notice, find_footing, fits, located
from airflow_provider_xws.delivery.narrator import Narrator
from airflow_provider_xws.delivery.records import (
    ARMING,
    PROGRESS,
    STATE,
    Progress,
    State,
    Store,
    load,
    load_state,
)
from airflow_provider_xws.delivery.waiting import fired_in
from airflow_provider_xws.watching.watch import QUIET_SECONDS, Look, Watch

FIRST_RING_SECONDS, LAST_RING_SECONDS = 10, 60
LOOKS_PER_RING = 4
# Long enough for Airflow to stop a watcher whose asset has been given other jobs.
HANDOVER_SECONDS = 120


class Doorbell:
    def __init__(self, watch: Watch, store: Store, narrator: Narrator) -> None:
        self._watch = watch
        self._store = store
        self._narrator = narrator
        self._has_run = False

    async def rings(self) -> AsyncIterator[dict[str, Any]]:
        """The events, for ever. Errors are reported, and then it tries again."""
        reported = ""
        while True:
            try:
                state = await self._state()
                if progress := await self._next_firing(state):
                    async for event in self._ring(state, progress):
                        yield event
                reported = ""
            except XwsError as error:
                if str(error) != reported:
                    reported = str(error)
                    self._narrator.log.warning("The watcher cannot go on, and keeps trying. %s", reported)
                    self._narrator.headline(reported, None)
                self._watch.hub.meter.count("watcher_errors")
                await asyncio.sleep(FIRST_RING_SECONDS if isinstance(error, StoreDownError) else LAST_RING_SECONDS)

    async def _state(self) -> State:
        """The state to go on from. An arming is stored before anything is awaited under it."""
        watch = self._watch
        stored = await load_state(self._store, watched=True)
        if self._has_run and stored:
            if fits(watch.configured, stored):
                return stored
            await asyncio.sleep(HANDOVER_SECONDS)
            stored = await load_state(self._store, watched=True)

        first_try_ms = None
        while True:
            now_ms = watch.hub.now_ms()
            state, look = await find_footing(watch, stored, late_ms=now_ms - (first_try_ms or now_ms))
            if state and look is None:
                self._has_run = True
                return state
            assert look is not None
            if state is None:
                first_try_ms = None if look.refusal() else first_try_ms or now_ms
                self._tell(look)
                await asyncio.sleep(watch.configured.poke_seconds)
            # Another watcher or a worker may have armed while this one was reading.
            known, stored = stored, await load_state(self._store, watched=True)
            if state and (known and known.arming.id) == (stored and stored.arming.id):
                await self._store.set(ARMING, State(arming=state.arming, cursor=state.cursor).to_json())
                self._narrator.log.warning("%s", arming_notice(state))
                self._has_run = True
                return state

    async def _next_firing(self, state: State) -> Progress | None:
        """Waits for a firing, and stores it. None if the state moves on meanwhile."""
        watch, narrator = self._watch, self._narrator
        saved = await load(self._store, PROGRESS, Progress)
        if saved is None or not state.is_basis_of(saved):
            saved = state.progress().but(warned_ms=saved and saved.warned_ms)
        if saved.firing:
            return saved
        narrator.warned_ms = saved.warned_ms
        watch.start(located(watch.configured, state.arming), saved.cursor)
        compared_ms = watch.hub.now_ms()
        while True:
            look = await watch.look()
            self._tell(look)
            verdict = look.verdict
            progress = saved.but(
                cursor=verdict.cursor,
                firing=verdict.firing,
                backlog=verdict.backlog,
                warned_ms=narrator.warned_ms,
            )
            if verdict.firing or look.at_ms - compared_ms >= QUIET_SECONDS * SECOND:
                compared_ms = look.at_ms
                if await self._has_moved(state):
                    return None
            if _is_news(progress, saved):
                await self._store.set(PROGRESS, progress.to_json())
                saved = progress
            if verdict.firing:
                watch.rest(look)
                watch.hub.meter.timing("firing_delay", max(look.at_ms - verdict.firing.closed_ms, 0))
                narrator.headline(f"A firing of {iso(verdict.firing.closed_ms)} waits for a DAG run to claim it.", look)
                return progress
            seconds = narrator.seconds_to_next_news(look)
            del look, verdict, progress  # thousands of barriers sleep here
            await watch.changed(seconds)

    def _tell(self, look: Look) -> None:
        self._narrator.tell(look)
        if look.refusal():  # no task fails for it, so it has to show somewhere
            self._watch.hub.meter.count("watcher_errors")

    async def _ring(self, state: State, progress: Progress) -> AsyncIterator[dict[str, Any]]:
        fired = fired_in(self._watch.configured, progress)
        assert fired is not None
        event = {"firing_id": fired.firing_id, "run_ids": [str(c.run_id) for c in fired.firing.completions]}
        seconds = FIRST_RING_SECONDS
        while True:
            yield event
            for _ in range(LOOKS_PER_RING):
                await asyncio.sleep(seconds / LOOKS_PER_RING)
                if await self._has_moved(state):
                    return
            seconds = min(2 * seconds, LAST_RING_SECONDS)

    async def _has_moved(self, state: State) -> bool:
        current = await load(self._store, STATE, State)
        if current is None or current.arming.generation < state.arming.generation:
            current = await load_state(self._store, watched=True)
        return current is None or not current.is_basis_of(state.progress())


def _is_news(progress: Progress, saved: Progress) -> bool:
    """Whether a restart from `saved` could miss something, or would have much to read."""

    def gist(record: Progress) -> object:
        cursor = record.cursor
        held = {name: group.held.keys() for name, group in cursor.groups.items()}
        follow = {key: lane.follow for key, lane in cursor.lanes.items()}
        return record.firing, record.warned_ms, held, follow, cursor.notices

    old = saved.cursor.lanes
    moved_far = any(lane.floor_ms - old[key].floor_ms > DAY for key, lane in progress.cursor.lanes.items())
    return moved_far or gist(progress) != gist(saved)

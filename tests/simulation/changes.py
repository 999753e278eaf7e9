"""What people do to a barrier while it runs: they delete its DAG, edit its arguments, or reset it."""

import asyncio
import json
from contextlib import suppress
from random import Random
from typing import NamedTuple

from airflow_provider_xws.core.arguments.barrier import BarrierArguments
from airflow_provider_xws.core.arguments.values import parse
from airflow_provider_xws.core.model.errors import XwsError
from airflow_provider_xws.core.stored import codec, current
from airflow_provider_xws.runtime.reset import KINDS, intact, plan_reset


class Arming(NamedTuple):
    """The judge takes each by itself. A deletion starts none, and nor does an edit."""

    began: float  # on the loop's clock
    from_ms: list[int]  # for each job; empty if it has not armed
    claims: slice  # of all claims, in their order
    is_reset: bool


class Changes:
    def __init__(self, plot, cluster):
        self.is_under_way = False
        self.deletions = 0
        self.edited = None  # when the jobs or their filter came to mean something else, and the claims before then
        self._plot, self._cluster, self._loop = plot, cluster, plot.world.loop
        self._rng = Random(f"{plot.world.seed}/changes")
        self._ended = []
        self._began = plot.opening_seconds  # of the arming in force
        self._from_ms = []

    def armings(self):
        """The one that a reset has ended, and the one in force."""
        return [*self._ended, self._in_force]

    async def befall(self, dag):
        """Runs the DAG for good, but for the plot's changes."""
        self.is_under_way = True
        async with asyncio.TaskGroup() as tasks:
            running = tasks.create_task(dag())
            for change in self._plot.changes:
                await self._a_while(0.8 / len(self._plot.changes))
                await self._until(self._may_lose_state if change == "deletion" else self._is_idle)
                self._from_ms = self._in_force.from_ms
                self._cluster.log.add("storm", "%s", change)
                if change == "reset":
                    await self._reset_to_last_firing()
                    continue
                running.cancel()
                self._apply(change)
                await self._a_while(0.1)
                running = tasks.create_task(dag())
            self.is_under_way = False

    def _apply(self, change):
        plot, cluster = self._plot, self._cluster
        if "deletion" in change:
            self.deletions += 1
            cluster.store.delete_dag()
        if "rewording" in change:  # other keys, and the same meaning
            ignored = [*plot.arguments.get("ignore_codes", ()), f"NEVER_SEEN_{self._rng.randrange(99)}"]
            cluster.arguments = parse(BarrierArguments, plot.arguments | {"ignore_codes": ignored})
        if change == "edit":
            self.edited = self._loop.time(), cluster.launches_done
            cluster.arguments = parse(BarrierArguments, plot.arguments_after_edit)

    def _is_idle(self):
        """Airflow refuses while a task runs. A claim that has yet to launch would go with its DAG run."""
        state, cluster = self._state, self._cluster
        return state and state.sequence == cluster.launches_done and not cluster.task_slot.locked()

    def _may_lose_state(self):
        """Also while a claim waits for its retry, since the marker could not be written."""
        cluster, marker = self._cluster, self._values["marker"]
        has_failed = marker and marker["sequence"] == len(cluster.claims) == cluster.launches_done
        return self._is_idle() or (has_failed and not cluster.task_slot.locked())

    async def _reset_to_last_firing(self):
        closed_ms = [fired.firing.closed_ms + 1 for fired in self._cluster.claims.values()]
        since_ms = min(max([min(self._from_ms), *closed_ms]), self._cluster.world.now_ms())
        while not await self._reset(since_ms):  # noqa: ASYNC110
            await asyncio.sleep(self._cluster.retry_seconds)

    async def _reset(self, since_ms):
        """As `xws reset` does it. False if it is refused."""
        cluster, texts, planned_on = self._cluster, self._cluster.store.texts, self._version
        with suppress(XwsError):
            plan = await plan_reset(cluster.world.pollers(), cluster.arguments.barrier(), self._values, (), since_ms)
            if cluster.task_slot.locked() or self._version != planned_on:
                return False
            self._ended.append(self._in_force._replace(claims=slice(0, self._state.sequence)))
            self._began, self._from_ms = self._loop.time(), [since_ms] * len(self._from_ms)
            records = plan.records(watched=self._plot.form == "asset")
            texts.update({key: json.dumps(codec.encode(record)) for key, record in records.items()})
            cluster.log.add("reset", "%s", texts["state"])
            if self._plot.form == "sensor":
                cluster.wake_sensor()
            return True
        return False

    @property
    def _in_force(self):
        """Its moments are those from before any change, so the judge sees if one has moved them."""
        state = self._state
        from_ms = self._from_ms or ([lane.armed_ms for lane in state.cursor.lanes.values()] if state else [])
        first = self._ended[-1].claims.stop if self._ended else 0
        return Arming(self._began, from_ms, slice(first, None), is_reset=bool(self._ended))

    @property
    def _values(self):
        return {key: json.loads(self._cluster.store.texts.get(key, "null")) for key in KINDS}

    @property
    def _state(self):
        stored = intact(self._values)
        return None if stored.is_recovered else current.state_in_force(stored)

    @property
    def _version(self):
        stored = intact(self._values)
        return [state and (state.arming[:2], state.sequence) for state in (stored.state, stored.arming)]

    async def _a_while(self, share_of_span):
        await asyncio.sleep(self._rng.uniform(1, share_of_span * self._plot.span_seconds))

    async def _until(self, condition):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(self._plot.poke_seconds * self._rng.uniform(0.05, 0.3))

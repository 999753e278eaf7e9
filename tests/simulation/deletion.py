"""Somebody deletes the DAG, and with it the barrier's state. The DAG comes back, and they do as its warning says."""

import asyncio
import json
import re
from contextlib import suppress
from random import Random
from typing import NamedTuple

from airflow_provider_xws.core import codec
from airflow_provider_xws.core.errors import XwsError
from airflow_provider_xws.core.values import moment_ms
from airflow_provider_xws.runtime.reset import KINDS, plan_reset
from tests.simulation.cluster import BARRIER_NAME

WARNING = re.compile(rf"The barrier's state was lost.*? run: xws reset {BARRIER_NAME} --since (\S+Z)")


class Arming(NamedTuple):
    """The judge takes each by itself: a reset fires again what was claimed since the loss, and says so."""

    began: float  # on the loop's clock
    from_ms: list[int]  # for each job; empty if it has not armed
    claims: slice  # of all claims, in their order
    is_reset: bool


class Deletion:
    def __init__(self, plot, cluster):
        self.is_under_way = False
        self.warning = None
        self._plot, self._cluster, self._loop = plot, cluster, plot.world.loop
        self._rng = Random(f"{plot.world.seed}/deletion")
        self._ended = []
        self._began = plot.opening_seconds  # of the arming in force

    def armings(self):
        """Those that the deletion and the reset have ended, and the one in force."""
        return [*self._ended, self._in_force]

    async def befall(self, dag):
        """Runs the DAG for good, but for one deletion."""
        self.is_under_way = True
        async with asyncio.TaskGroup() as tasks:
            running = tasks.create_task(dag())
            await self._a_while(0.8)
            await self._until(self._may_delete)
            running.cancel()
            if not self._is_marker_behind():
                self._end_arming()
                self._cluster.log.add("storm", "Delete DAG")
                self._cluster.store.delete_dag()
            await self._a_while(0.2)
            tasks.create_task(dag())
            if self._ended:
                await self._recover()
            self.is_under_way = False

    def _may_delete(self):
        """Airflow refuses while a task runs. A claim that has yet to launch would go with its DAG run."""
        state, cluster = self._state, self._cluster
        return state and state.sequence == cluster.launches_done and not cluster.task_slot.locked()

    def _is_marker_behind(self):
        """As after a fault at its write. A loss would then be told less exactly, so the DAG is only restarted."""
        marker = self._record("marker")
        return marker is None or marker.sequence < self._state.sequence

    async def _recover(self):
        # A crash can cost the log its line, so the state keeps the warning too, for `xws status`.
        found = await self._until(lambda: WARNING.search(" ".join(self._cluster.log.texts("write"))))
        await self._a_while(0.2)
        while not await self._reset(moment_ms("--since", found[1])):  # noqa: ASYNC110
            await asyncio.sleep(self._cluster.retry_seconds)
        self.warning = found[0]

    async def _reset(self, since_ms):
        """As `xws reset` does it. False if it is refused."""
        cluster, texts, planned_on = self._cluster, self._cluster.store.texts, self._version
        values = {key: json.loads(texts.get(key, "null")) for key in KINDS}
        with suppress(XwsError):
            plan = await plan_reset(cluster.world.pollers(), cluster.arguments.barrier(), values, since_ms)
            if cluster.task_slot.locked() or self._version != planned_on:
                return False
            self._end_arming()
            records = plan.records(watched=self._plot.form == "asset")
            texts.update({key: json.dumps(codec.encode(record)) for key, record in records.items()})
            cluster.log.add("reset", "%s", texts["state"])
            if self._plot.form == "sensor":
                cluster.wake_sensor()
            return True
        return False

    def _end_arming(self):
        arming = self._in_force
        first = arming.claims.start
        self._ended.append(arming._replace(claims=slice(first, first + self._state.sequence)))
        self._began = self._loop.time()

    @property
    def _in_force(self):
        state = self._state
        from_ms = [lane.armed_ms for lane in state.cursor.lanes.values()] if state else []
        first = self._ended[-1].claims.stop if self._ended else 0
        return Arming(self._began, from_ms, slice(first, None), is_reset=len(self._ended) == 2)

    @property
    def _state(self):
        return self._record("state") or self._record("arming")

    @property
    def _version(self):
        return [state and (state.arming.id, state.sequence) for state in map(self._record, ("state", "arming"))]

    def _record(self, key):
        text = self._cluster.store.texts.get(key)
        return text and codec.decode(KINDS[key], json.loads(text))

    async def _a_while(self, share_of_span):
        await asyncio.sleep(self._rng.uniform(1, share_of_span * self._plot.span_seconds))

    async def _until(self, condition):
        while not (answer := condition()):  # noqa: ASYNC110
            await asyncio.sleep(self._plot.poke_seconds * self._rng.uniform(0.2, 0.6))
        return answer

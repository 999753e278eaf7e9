"""Processes that die, and the store as each of them reaches it: it fails, and it lies."""

import asyncio
import json
from collections import Counter

from airflow_provider_xws.core.model.errors import StoreDownError
from airflow_provider_xws.core.stored.records import CANARY, MARKER, ORDER_INDEX, REPORT
from tests.simulation.world import is_variable


class KilledError(Exception):
    pass


class Process:
    """A worker or a triggerer. Once it is killed, nothing that it does has any effect."""

    def __init__(self, cluster, name):
        self.name = name
        self.pollers = cluster.world.pollers(**cluster.settings)
        self.dead = False
        self._cluster = cluster
        self._tasks = []

    async def run(self, work):
        task = asyncio.create_task(work(self))
        self._tasks.append(task)
        try:
            return await task
        except asyncio.CancelledError:
            if self.dead and not asyncio.current_task().cancelling():
                raise KilledError(f"The {self.name} was killed.") from None
            raise
        finally:
            self._tasks.remove(task)

    def kill(self, step="at a random moment"):
        if self._tasks and not self.dead:
            self._cluster.log.add("kill", "%s, %s", self.name, step)
            self.dead = True
            for task in self._tasks:
                task.cancel()

    async def reach(self, step):
        if self._cluster.dies_at(step):
            self.kill(step)
        if self.dead:
            await asyncio.Future()


class RemoteStore:
    """A store as one process reaches it."""

    is_reliable = False

    def __init__(self, cluster, process, store):
        self._cluster, self._process, self._store = cluster, process, store
        self._lies = Counter()  # by key: how many reads in a row were false

    async def get(self, key):
        value = await self._store.get(key)
        await self._travel()
        cluster = self._cluster
        if key == ORDER_INDEX and cluster.index_faults:
            await cluster.index_faults.pop()()
        if is_variable(key):  # airflow_io/ confirms the absence of those
            return value
        lies = cluster.gateway_down or (self._lies[key] < 2 and cluster.hides(key))
        self._lies[key] = self._lies[key] + 1 if lies else 0
        return None if lies else value

    async def set(self, key, value):
        if key == REPORT:
            return await self._store.set(key, value)
        await self._process.reach(f"before writing {key}")
        await self._travel()
        if self._cluster.gateway_down:
            raise StoreDownError("The gateway found no route.")
        if key == MARKER and self._cluster.happens(self._cluster.marker_fault_rate):
            raise StoreDownError("The Variable could not be written.")
        await self._store.set(key, value)
        if key != CANARY:
            self._cluster.log.add("write", "%s %s %s", self._process.name, key, value)
        await self._process.reach(f"after writing {key}")
        return await self._travel()

    async def remove(self, key):
        await self._process.reach("before removing an outcome")
        await self._travel()
        await self._store.remove(key)

    async def dag_run(self, dag_id, run_id):
        await self._travel()
        if self._cluster.gateway_down:
            raise StoreDownError("The gateway found no route.")
        self._cluster.looks += 1
        return self._cluster.dag_runs.get(run_id)

    async def _travel(self):
        await asyncio.sleep(0.02)
        if self._cluster.happens(self._cluster.store_fault_rate):
            raise StoreDownError("The state store did not answer.")


class DryRunStore:
    """What airflow_io/ gives a task under `airflow tasks test`: it reads the store, and writes to memory."""

    is_reliable = False

    def __init__(self, store):
        self._store = store
        self._texts = {}

    async def get(self, key):
        return json.loads(self._texts[key]) if key in self._texts else await self._store.get(key)

    async def set(self, key, value):
        self._texts[key] = json.dumps(value)

    async def remove(self, key):
        self._texts[key] = "null"

"""Emulated workspaces, their connections and a state store on a virtual clock: no socket, no thread, no waiting.

world = World()
job = world.workspace("eu").job(11)

async def scenario():
    async with Subscription(world.pollers(), barrier) as subscription:
        ...

world.run(scenario())
"""

import asyncio
import json
import random
from collections import Counter

from airflow_provider_xws.core.model.errors import StoreDownError
from airflow_provider_xws.core.model.result import DagRunState
from airflow_provider_xws.core.stored.records import CHECKPOINT, MARKER, ORDER_INDEX, ORDERS, OUTCOME, RECEIPTS
from airflow_provider_xws.jobs_api.errors import LoginError, UnavailableError
from airflow_provider_xws.jobs_api.transport import Reply
from airflow_provider_xws.polling.pollers import Pollers
from airflow_provider_xws.polling.settings import Settings
from airflow_provider_xws.testing import Emulator, Request

EPOCH = 1_800_000_000


class VirtualLoop(asyncio.BaseEventLoop):
    """Where a real loop would sleep, this one moves its clock."""

    def __init__(self):
        super().__init__()
        self.passes = 0
        self._now = 0.0
        self._selector = self
        self._clock_resolution = 1e-6  # a float that counts years cannot hold nanoseconds

    def time(self):
        return self._now

    def stall(self, seconds):
        self._now += seconds

    def select(self, timeout):
        self.passes += 1
        if timeout is None:
            raise RuntimeError("Every task waits, and no timer is left to wake one.")
        if timeout:
            self._now = self._scheduled[0].when()

    def _process_events(self, events):
        pass

    def _write_to_self(self):
        pass


class EmulatedTransport:
    """Like a real one, it keeps the token that its connection had when it was looked up."""

    workspace_id = None

    def __init__(self, workspace, token, latency):
        self.address = workspace.url
        self.credential = token
        self._workspace = workspace
        self._headers = {"Authorization": f"Bearer {token}"}
        self._latency = latency

    async def get(self, path, query):
        return await self.send(Request("GET", path, query, self._headers))

    async def post(self, path, body):
        return await self.send(Request("POST", path, {}, self._headers, json.dumps(body).encode()))

    async def send(self, request):
        reply = self._workspace.handle(request)
        await asyncio.sleep(self._latency() + reply.delay_seconds)
        if reply.drop:
            raise UnavailableError(f"no reply from {self.address}.")
        return Reply(reply.status, {name.lower(): value for name, value in reply.headers.items()}, reply.body)

    def forget_token(self):
        pass

    async def close(self):
        pass


def is_variable(key):
    """On Airflow 3.3, where the others are in the asset state store."""
    return key.partition(".")[0] in (MARKER, CHECKPOINT, ORDERS, ORDER_INDEX, OUTCOME)


class MemoryStore:
    """One barrier's keys. Values pass through JSON text, as they do in Airflow."""

    is_reliable = False

    def __init__(self):
        self.texts = {}
        self.down = False
        self.writes = Counter()
        self.largest = 0  # in bytes, of all that was ever written but receipts

    async def get(self, key):
        await self._reach()
        return json.loads(self.texts.get(key, "null"))

    async def set(self, key, value):
        await self._reach()
        self.texts[key] = json.dumps(value)
        self.writes[key] += 1
        if RECEIPTS not in key:
            self.largest = max(self.largest, len(self.texts[key]))

    async def remove(self, key):
        await self._reach()
        self.texts.pop(key, None)

    def delete_dag(self):
        """As "Delete DAG" does, to all but the Variables."""
        self.texts = {key: text for key, text in self.texts.items() if is_variable(key)}

    async def _reach(self):
        await asyncio.sleep(0)
        if self.down:
            raise StoreDownError("The state store is down.")


async def succeeded(dag_id, run_id):
    """For a barrier whose DAG runs are left out."""
    return DagRunState("success", {})


class World:
    def __init__(self, seed=0):
        self.seed = seed
        self.loop = VirtualLoop()
        self.emulator = Emulator(clock=self.clock, seed=seed)
        self.connections = {}  # conn_id: (workspace, token)
        self.failing_look_ups = 0  # Airflow reports its own passing faults as a missing connection
        self.latency = lambda: 0.05  # seconds from a workspace's answer to its arrival

    def clock(self):
        """Seconds since 1970 on Airflow's hosts. A workspace's clock differs by its `clock_offset`."""
        return EPOCH + self.loop.time()

    def now_ms(self):
        return round(self.clock() * 1000)

    def workspace(self, conn_id, workspace_id=None, **options):
        """A new workspace, with a connection that logs in as its admin."""
        workspace = self.emulator.workspace(workspace_id, **options)
        self.connections[conn_id] = workspace, workspace.token
        return workspace

    async def connect(self, conn_id):
        failing, self.failing_look_ups = self.failing_look_ups, max(self.failing_look_ups - 1, 0)
        if failing or conn_id not in self.connections:
            raise LoginError(f"there is no connection {conn_id!r}.")
        return EmulatedTransport(*self.connections[conn_id], self.latency)

    def pollers(self, *, meter=None, **settings):
        """What one process holds: each triggerer has one, and each try of a task."""
        return Pollers(self.connect, Settings(**settings), clock=self.clock, meter=meter)

    def run(self, coroutine):
        """Runs it to its end, then cancels what it left running and closes the loop."""
        random.seed(self.seed)  # retries draw their jitter from there
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            return runner.run(coroutine)

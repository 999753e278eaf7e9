"""What goes wrong while the upstreams run."""

import asyncio
import contextlib
from dataclasses import replace
from functools import partial
from random import Random

from airflow_provider_xws.core.arguments.barrier import BarrierArguments
from airflow_provider_xws.core.arguments.values import parse
from airflow_provider_xws.core.model.errors import XwsError
from airflow_provider_xws.core.stored.records import Wait
from airflow_provider_xws.polling.subscription import Subscription
from airflow_provider_xws.testing import Fault
from tests.simulation.cluster import DOWNSTREAM_CONN_ID
from tests.simulation.processes import KilledError, Process

PATHS = (None, None, "runs/list", "runs/list", "runs/get", "jobs/get", "Me")
# Jobs enough on one connection for the poller to choose a sweep.
CROWD = 11


class Storm:
    def __init__(self, plot, cluster):
        self._plot, self._cluster, self._world = plot, cluster, plot.world
        self._rng = Random(f"{plot.world.seed}/storm")

    async def blow(self):
        """Returns when all has healed."""
        rng, cluster = self._rng, self._cluster
        cluster.crash_rate = rng.choice([0, 0.05, 0.15])
        cluster.store_fault_rate = rng.choice([0, 0, 0.03])
        cluster.event_fault_rate = rng.choice([0, 0.3])
        cluster.false_absence_rate = rng.choice([0, 0, 0.05, 0.2])
        cluster.marker_fault_rate = Random(f"{self._world.seed}/marker").choice([0, 0, 0.5])
        kinds = [self._fault] * 4 + [self._outage, self._store_outage, self._rotation, self._kill, self._pause]
        kinds += [self._lost_launch, self._failing_downstream, self._busy_downstream, self._clear]
        kinds += [self._store_gateway, self._hidden_launch, self._failing_look_ups, self._refused_parameter]
        kinds += [self._hidden_upstream_run]
        kinds += [self._task_test] * 2 * (self._plot.form != "window")
        kinds += [self._second_watcher, self._second_watcher, self._manual_run] * (self._plot.form == "asset")
        blows = rng.choices(kinds, k=rng.choice([0, 3, 6, 10])) + [self._crowd] * (self._plot.sweep == "auto")
        await asyncio.gather(asyncio.sleep(self._plot.span_seconds), *map(self._sometime, blows))
        cluster.crash_rate = cluster.store_fault_rate = cluster.event_fault_rate = cluster.false_absence_rate = 0
        cluster.marker_fault_rate = 0
        for workspace, _ in self._world.connections.values():
            workspace.heal()
        cluster.log.add("storm", "healed")

    async def _sometime(self, blow):
        if self._rng.random() > 0.15:  # the others strike as it arms
            await asyncio.sleep(self._rng.uniform(0, self._plot.span_seconds))
        self._cluster.log.add("storm", blow.__name__.strip("_"))
        await blow()

    async def _a_while(self, most_seconds=float("inf")):
        await asyncio.sleep(self._rng.uniform(0, min(self._plot.span_seconds / 3, most_seconds)))

    def _some_connection(self):
        conn_id = self._rng.choice(list(self._world.connections))
        return conn_id, self._world.connections[conn_id][0]

    def _inject(self, workspace, **terms):
        fault = self._rng.choice(list(Fault))
        self._cluster.log.add("storm", "%s in workspace %s, %s", fault.name, workspace.workspace_id, terms)
        workspace.inject(fault, **terms)

    async def _fault(self):
        rng = self._rng
        terms = {"times": rng.choice([1, 2, 8]), "path": rng.choice(PATHS), "after": rng.randrange(4)}
        self._inject(self._some_connection()[1], **terms)

    async def _outage(self):
        conn_id, workspace = self._some_connection()
        self._inject(workspace, times=None, path=self._rng.choice(PATHS))
        await self._a_while(600 if conn_id == DOWNSTREAM_CONN_ID else float("inf"))
        workspace.heal()

    async def _store_outage(self):
        self._cluster.store.down = True
        await self._a_while(600)
        self._cluster.store.down = False

    async def _store_gateway(self):
        self._cluster.gateway_down = True
        await self._a_while(600)
        self._cluster.gateway_down = False

    async def _hidden_launch(self):
        self._hide_runs(self._plot.downstream.workspace)

    async def _hidden_upstream_run(self):
        self._hide_runs(self._rng.choice(self._plot.workspaces))

    def _hide_runs(self, workspace):
        """It lies in wait until a run is read by its id, and lasts for a few reads or for many."""
        fault = self._rng.choice([Fault.GATEWAY_HTML_404, Fault.GATEWAY_JSON_404])
        terms = {"times": self._rng.choice([3, 40]), "after": self._rng.randrange(3)}
        workspace.inject(fault, path="runs/get", **terms)

    async def _failing_look_ups(self):
        self._world.failing_look_ups = self._rng.choice([1, 3])

    async def _rotation(self):
        conn_id, workspace = self._some_connection()
        identity = self._plot.identities[conn_id]
        identity.rotate()
        await self._a_while(600)
        self._world.connections[conn_id] = workspace, identity.token

    async def _kill(self):
        self._cluster.kill_triggerer()

    async def _pause(self):
        seconds = self._rng.uniform(0, self._plot.span_seconds / 2)
        self._cluster.kill_triggerer(seconds)
        await asyncio.sleep(seconds)

    async def _lost_launch(self):
        self._inject(self._plot.downstream.workspace, path="run-now", applied=self._rng.random() < 0.8)

    async def _failing_downstream(self):
        self._plot.downstream.run_outcome = self._rng.choice(["RUN_EXECUTION_ERROR", "WORKSPACE_RUN_LIMIT_EXCEEDED"])
        await self._a_while(3 * self._cluster.retry_seconds)
        self._plot.downstream.run_outcome = "SUCCESS"

    async def _busy_downstream(self):
        run = self._plot.downstream.start()
        await self._a_while(3 * self._cluster.retry_seconds)
        run.finish()

    async def _refused_parameter(self):
        """The refusal names `max_concurrent_loads`, which must not pass for a busy job."""
        workspace = self._plot.downstream.workspace
        workspace.quirks = replace(workspace.quirks, rejects_undeclared_parameters=True)
        await self._a_while(600)
        workspace.quirks = replace(workspace.quirks, rejects_undeclared_parameters=False)

    async def _task_test(self):
        with contextlib.suppress(KilledError, XwsError):
            await self._cluster.on_worker(partial(self._cluster.test_task, watched=self._plot.form == "asset"))

    async def _clear(self):
        """An old DAG run's first task runs again, and has to take the firing that it took before, or fail."""
        cluster = self._cluster
        if cluster.claims and self._plot.form != "window":
            claimant, fired = self._rng.choice(list(cluster.claims.items()))
            wait, watched = Wait(started_ms=self._world.now_ms()), self._plot.form == "asset"
            with contextlib.suppress(KilledError, XwsError):
                work = partial(cluster.claim, claimant._replace(tried_before=True), wait, watched=watched)
                again = await cluster.on_worker(work)
                assert again[:2] == fired[:2], f"The cleared {claimant.run_id} took another firing."

    async def _manual_run(self):
        self._cluster.start_asset_run()

    async def _second_watcher(self):
        if self._plot.changes_meaning:  # Airflow stops all the watchers of the old arguments
            return
        with contextlib.suppress(KilledError, TimeoutError):
            async with asyncio.timeout(self._rng.uniform(1, 2 * self._plot.poke_seconds)):
                await Process(self._cluster, "second triggerer").run(self._cluster.watch_asset)

    async def _crowd(self):
        """Another barrier comes and goes on the same triggerer, so sweeps begin and end in the middle of a wait."""
        upstream, workspace = self._plot.arguments["jobs"][0], self._plot.workspaces[0]
        shared = {key: upstream[key] for key in ("databricks_conn_id", "job_id", "job_name") if key in upstream}
        idle = (self._plot.new_job(0, "idle") for _ in range(CROWD))
        others = [{"workspace_id": workspace.workspace_id, "job_id": job.job_id} for job in idle]
        arguments = {
            "jobs": [shared, *others],
            "workspaces": {workspace.workspace_id: shared["databricks_conn_id"]},
            "poke_interval": self._plot.poke_seconds,
        }

        async def wait(process):
            async with Subscription(process.pollers, parse(BarrierArguments, arguments).barrier()) as subscription:
                await subscription.evaluate_present()
                await asyncio.Future()

        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._rng.uniform(1, 4) * self._plot.poke_seconds):
                await self._cluster.on_triggerer(wait)

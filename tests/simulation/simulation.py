"""One seed, from its plot to its verdict."""

import asyncio
from random import Random

from tests.simulation import judge
from tests.simulation.changes import Changes
from tests.simulation.cluster import Cluster
from tests.simulation.plot import Plot
from tests.simulation.storm import Storm
from tests.simulation.world import EPOCH, World

# After healing, all that is due has to be launched within their sum. Probes can be an hour apart, or many polls.
PATIENCE_SECONDS, PATIENCE_POLLS = 4000, 60
ACTIVITY = ("ring", "claim", "reset")  # levels in the log


class Simulation:
    def __init__(self, seed):
        self.world = world = World(seed)
        self.plot = plot = Plot(world)
        rng = Random(f"{seed}/simulation")
        world.latency = lambda: 3 * rng.random() ** 12 + 0.01
        self.cluster = Cluster(
            world,
            plot.arguments,
            sweep=plot.sweep,
            # Budgets that shrink as the span grows keep a long seed as cheap as a short one.
            fast_checks_per_second=rng.choice([0, 2, 2, 8]) / plot.poke_seconds,
            probes_per_second=1.5 / plot.poke_seconds,
        )
        self.cluster.retry_seconds = min(plot.poke_seconds / 2, 120)
        self.cluster.deferrable = rng.random() < 0.85
        if plot.form == "sensor" and rng.random() < 0.3:
            self.cluster.timeout_seconds = plot.span_seconds / 3
        self.cluster.wait_for_termination = rng.random() < 0.7
        self.cluster.launch_timeout_seconds = rng.choice([None, None, None, 8, 60])
        self.changes = Changes(plot, self.cluster)
        may_be_stuck = plot.form == "asset" and "stuck_after" in plot.arguments and not plot.changes
        if may_be_stuck and not plot.is_long and rng.random() < 0.4:  # it rings each minute, which makes a seed slow
            self.cluster.asset_runs_from = plot.opening_seconds + plot.span_seconds + 2 * judge.overdue_seconds(plot)

    def run(self):
        """What went wrong, if anything."""
        try:
            return self.world.run(self._play())
        except Exception as error:
            error.add_note(replay_hint(self.world.seed))
            raise

    async def _play(self):
        plot, cluster = self.plot, self.cluster
        await asyncio.sleep(plot.opening_seconds)
        async with asyncio.TaskGroup() as tasks:
            storm = tasks.create_task(Storm(plot, cluster).blow())
            dag = {"sensor": cluster.sensor_dag, "asset": cluster.asset_dag, "window": self._backfill}[plot.form]
            running = tasks.create_task(self.changes.befall(dag))
            await storm
            await asyncio.sleep(cluster.asset_runs_from - self.world.loop.time())
            behind_ms = min(workspace.timeline.offset_ms for workspace in plot.workspaces)
            await asyncio.sleep((plot.last_ms - behind_ms) / 1000 - EPOCH - self.world.loop.time())
            faults = await self._settle()
            running.cancel()
        return faults

    async def _backfill(self):
        async def dag_run(window, began_ms):
            await asyncio.sleep((began_ms - self.world.now_ms()) / 1000)
            await self.cluster.window_dag_run(window.run_id, window.as_the_sensor_has_it())

        await asyncio.gather(*(dag_run(*entry) for entry in self.plot.windows.items()))

    async def _settle(self):
        """Waits until all is right and has gone quiet, or patience ends."""
        deadline = self.world.loop.time() + PATIENCE_SECONDS + PATIENCE_POLLS * self.plot.poke_seconds
        judged, faults = None, []
        while self.world.loop.time() < deadline:
            before = self._activity()
            await asyncio.sleep(max(1.1 * self.plot.poke_seconds, 70))
            if self._activity() != before or self.changes.is_under_way:
                continue
            state = before, [run.code for run in self.plot.downstream.launched], self.cluster.log.count("warning")
            if state != judged:
                judged, faults = state, list(judge.faults(self.plot, self.cluster, self.changes))
            if not faults:
                return []
        if self.changes.is_under_way:
            return ["The barrier was never idle for its changes, or the reset was refused."]
        return faults or ["It never stopped ringing or launching."]

    def _activity(self):
        return len(self.plot.downstream.launched), self.cluster.log.count(*ACTIVITY)

    def story(self):
        plot = self.plot
        lines = [f"{plot.form}, sweep {plot.sweep}, {plot.arguments}", f"The loop's clock starts at {EPOCH} s."]
        for conn_id, (workspace, _) in self.world.connections.items():
            quirks = {name: value for name, value in vars(workspace.quirks).items() if value}
            lines.append(f"{conn_id}: {workspace.workspace_id}, {workspace.timeline.offset_ms} ms ahead, {quirks}")
        lines += [f"{end} started at {plot.start_ms[end.run_id]}" for end in sorted(plot.ends)]
        return "\n".join([*lines, str(self.cluster.log)])


def replay_hint(seed):
    return f"Seed {seed} failed. Replay it with: python -m tests.simulation --first {seed} --count 1 --story"

"""One seed, from its plot to its verdict."""

import asyncio
import json
from contextlib import suppress
from random import Random

from airflow_provider_xws.core.stored.records import MARKER, STATE, State
from tests.simulation.periods import judge
from tests.simulation.periods.deployment import Deployment, TracedWorld
from tests.simulation.periods.on_call import OnCall
from tests.simulation.periods.plot import Plot
from tests.simulation.periods.trace import UPSET_MS, Trace
from tests.simulation.storm import Storm
from tests.simulation.world import EPOCH

SKEW_MS = 6000
PATIENCE_POLLS = 8  # after healing. To a sweep, a job that was forbidden looks quiet for up to an hour
WORKSPACE_BLOWS = ("_fault", "_outage", "_hidden_upstream_run", "_rotation", "_task_test")
VISITS = ("_second_watcher", "_task_test")


class TracedStorm(Storm):
    async def _sometime(self, blow):
        async def traced():
            upsets, began_ms = self._cluster.trace.upsets, self._world.now_ms()
            await blow()
            upsets += [(began_ms, self._world.now_ms() + UPSET_MS)] * (blow.__name__ not in WORKSPACE_BLOWS)
            self._cluster.trace.visits += [(began_ms, self._world.now_ms())] * (blow.__name__ in VISITS)

        traced.__name__ = blow.__name__
        await super()._sometime(traced)


class Simulation:
    def __init__(self, seed, *, mutes_alerts=False):
        self.world = world = TracedWorld(seed)
        self.plot = plot = Plot(world)
        self.trace = Trace(plot.runs, plot.edits[:1], SKEW_MS, plot.periods, plot.opening_ms)
        self.trace.spoiled, self.trace.answered = world.spoiled, world.answered
        self.trace.failed_look_ups = world.failed_look_ups
        rng = Random(f"{seed}/simulation")
        world.latency = lambda: rng.random() ** 12 + 0.01
        budgets = {
            "fast_checks_per_second": 0
            if plot.has_orders or plot.has_alerts
            else rng.choice([0, 8]) / plot.poke_seconds
        }
        self.deployment = Deployment(world, self.trace, takes_orders=plot.has_orders, sweep=plot.sweep, **budgets)
        self.deployment.wait_for_termination = plot.has_results
        self.on_call = OnCall(plot, self.deployment)
        self.deployment.finish = self.on_call.finish if plot.has_results else None
        if plot.has_alerts and not mutes_alerts:
            self.deployment.on_alert = self.deployment.receive
        self._is_stormy = rng.random() < 0.8
        if plot.form == "asset" and plot.has_alerts and rng.random() < 0.4:
            from_ms = plot.some_ms(0, 0.5)
            self.trace.full.append((from_ms, from_ms + round(1000 * plot.span_seconds * rng.uniform(0.1, 0.5))))

    def run(self):
        """What went wrong, if anything."""
        return self.world.run(self._play()) or list(self._muted_faults())

    def _muted_faults(self):
        """Where the rules leave no choice, the firings are the same without `on_alert`. Elsewhere both are judged."""
        plot = self.plot
        if (
            not self.deployment.on_alert
            or plot.has_orders
            or plot.edits[1:]
            or plot.arguments.keys() & {"on_backlog", "in_order"}
        ):
            return
        muted = Simulation(self.world.seed, mutes_alerts=True)
        yield from muted.run()
        firings = ([claim[2:5] for claim in each.trace.claims] for each in (self, muted))
        is_alike = all(one == other for one, other in zip(*firings, strict=False))  # one may have gone on for longer
        if not (is_alike or self.trace.spoiled or muted.trace.spoiled):
            yield f"Without on_alert it fires {muted.trace.claims}."

    async def _play(self):
        plot, deployment = self.plot, self.deployment
        await asyncio.sleep(plot.opening_ms / 1000 - EPOCH)
        async with asyncio.TaskGroup() as tasks:
            storm = [TracedStorm(plot, deployment).blow()] if self._is_stormy else []
            orders = [self.on_call.work()] if plot.has_orders else []
            span = asyncio.sleep(plot.span_seconds + SKEW_MS / 1000)
            events = asyncio.gather(*storm, *orders, self._edit(), self._lose_state(), self._fill_dag(), span)
            dag = tasks.create_task(deployment.sensor_dag() if plot.form == "sensor" else deployment.asset_dag())
            await events
            faults = await self._settle()
            dag.cancel()
        return faults

    async def _edit(self):
        for edit in self.plot.edits[1:]:
            await asyncio.sleep((edit.at_ms - self.world.now_ms()) / 1000)
            await self.deployment.edit(edit.arguments)

    async def _lose_state(self):
        for at_ms in self.plot.deletions_ms:
            await asyncio.sleep((at_ms - self.world.now_ms()) / 1000)
            if at_ms % 2:  # just after a claim, when its marker is likeliest to be behind
                with suppress(TimeoutError):
                    await asyncio.wait_for(self.deployment.next_receipt(), self.plot.span_seconds / 5)
            await self.deployment.lose_state()

    async def _fill_dag(self):
        for from_ms, until_ms in self.trace.full:
            await asyncio.sleep((from_ms - self.world.now_ms()) / 1000)
            self.deployment.log.add("storm", "the DAG is full until %s", until_ms)
            self.deployment.asset_runs_from = until_ms / 1000 - EPOCH

    async def _settle(self):
        """Waits until all is right and no claim has come for a poll, or patience ends."""
        trace, healed_ms, faults = self.trace, self.world.now_ms(), ["It never stopped firing."]
        for _ in range(PATIENCE_POLLS):
            before = len(trace.claims)
            await asyncio.sleep(1.1 * self.plot.poke_seconds)
            while await self.deployment.finished():  # noqa: ASYNC110  in order, each period waits for the DAG run before it
                await asyncio.sleep(self.plot.poke_seconds)
            if len(trace.claims) == before:
                alerts_as = self.deployment.on_alert and self.plot.form
                faults = [
                    *judge.faults(trace, healed_ms, self.world.now_ms(), alerts_as=alerts_as),
                    *self._record_faults(),
                ]
                if not faults:
                    break
        return faults

    def _record_faults(self):
        """Each claim has one receipt and one launch."""
        store, claims = self.deployment.store, self.trace.claims
        state = store.record(STATE, State) or store.record(MARKER, State)
        receipts = [receipt.claim.firing_id for receipt in reversed(store.receipts(state.sequence if state else 0))]
        if receipts != [claim.firing_id for claim in claims]:
            yield f"The receipts are those of {receipts}."
        started = [run for run in self.plot.downstream.launched if not run.attempts[-1].skipped]
        lists = {run.parameters["dag_run"]: run.parameters.get("upstream_completions") for run in started}
        successes = [run.parameters["dag_run"] for run in started if run.code == "SUCCESS"]
        if len(lists) != len(claims) or len(successes) > len(set(successes)):
            yield f"{len(claims)} claims launched {started}."
        for claim, text in zip(claims, lists.values(), strict=False):
            if text and any(int(each["run_id"]) not in [run[2] for run in claim.runs] for each in json.loads(text)):
                yield f"Firing {claim.firing_id} launched with {text}."

    def story(self):
        plot = self.plot
        lines = [f"{plot.form}, sweep {plot.sweep}, {plot.arguments}", f"The loop's clock starts at {EPOCH} s."]
        lines += map(str, [*sorted(plot.runs), *(arming[:2] for arming in self.trace.armings)])
        return "\n".join([*lines, str(self.deployment.log)])


def replay_hint(seed):
    return f"Seed {seed} failed. Replay it with: python -m tests.simulation.periods --first {seed} --count 1 --story"

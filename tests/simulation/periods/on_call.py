"""The person on call, who gives orders at the worst moments."""

import asyncio
from random import Random

from airflow_provider_xws.core.model.errors import XwsError
from airflow_provider_xws.core.orders.request import OrderRequest
from airflow_provider_xws.testing import Fault
from tests.simulation.periods import dates


class OnCall:
    def __init__(self, plot, deployment):
        self._plot, self._deployment, self._world = plot, deployment, plot.world
        self._rng = Random(f"{plot.world.seed}/on call")
        self._results_rng = Random(f"{plot.world.seed}/failures")

    async def work(self):
        chores = [self._some_order] * self._rng.randint(3, 8) + [self._waive_a_workspace] * (self._rng.random() < 0.4)
        await asyncio.gather(*(chore() for chore in chores))

    async def finish(self, subject, set_state):
        """The rest of a DAG run. If it fails, it is cleared, marked, dropped or redone, or left as it is."""
        rng, plot = self._results_rng, self._plot
        await asyncio.sleep(rng.choice([0, 1, 1]) * rng.uniform(0, plot.span_seconds / 30))
        if rng.random() < 0.7:
            set_state("success")
            return
        set_state("failed")
        await asyncio.sleep(rng.uniform(0, plot.span_seconds / 8))
        verbs = ["drop", "redo"] if plot.has_orders and plot.kind != "plain" else []
        step = rng.choice(["clear", "clear", "mark", "leave", *verbs])
        if step in verbs:
            await self._give(step, subject)
        elif step == "mark":
            set_state("success")
        elif step == "clear":
            set_state("queued")
            await self._rerun(set_state)

    async def _rerun(self, set_state):
        """Behind a sensor that waits in the DAG's only slot."""

        async def rerun():
            set_state("running")
            await asyncio.sleep(5)
            set_state("success")

        if self._plot.form == "sensor":
            self._deployment.cleared.append(rerun)
        else:
            await rerun()

    async def _some_order(self):
        rng, plot = self._rng, self._plot
        at_ms, subject = plot.some_ms(), rng.choice(plot.subjects)
        if ends := [run.end_ms for run in plot.runs if run.end_ms > plot.opening_ms and rng.random() < 0.3]:
            at_ms = rng.choice(ends) + round(1000 * rng.uniform(-20, 8))
        await asyncio.sleep((at_ms - self._world.now_ms()) / 1000)
        if rng.random() < 0.3:
            subject = await self._next_claim(subject)
        has_fired = bool(self._deployment.trace.claims_of(subject))
        verbs = ["waive", "waive", "drop"] + ["redo"] * (4 if has_fired else 1)
        verb = "waive" if plot.kind == "plain" else rng.choice(verbs)
        job = rng.choice(self._arguments["jobs"])
        slot = self._some_slot(job, subject) if verb == "waive" and plot.kind in dates.UNITS else None
        for _ in range(rng.choice([1, 1, 2])):
            await self._give(verb, subject, job if verb == "waive" else None, slot)
            await asyncio.sleep(rng.uniform(0, 25))

    async def _next_claim(self, otherwise):
        """Waits until a firing is about to be claimed, and returns its period or group."""
        try:
            async with asyncio.timeout(self._plot.span_seconds / 5):
                return await self._deployment.next_receipt()
        except TimeoutError:
            return otherwise

    async def _waive_a_workspace(self):
        """It is down, so each of its jobs is waived."""
        rng, plot = self._rng, self._plot
        await asyncio.sleep(rng.uniform(0.1, 0.7) * plot.span_seconds)
        conn_id, subject = rng.choice(self._arguments["jobs"])["databricks_conn_id"], rng.choice(plot.subjects)
        workspace = self._world.connections[conn_id][0]
        workspace.inject(fault := rng.choice(list(Fault)), times=None)
        self._deployment.log.add("storm", "%s in %s", fault.name, conn_id)
        await asyncio.sleep(rng.uniform(0, 1.2) * plot.poke_seconds)
        for job in self._arguments["jobs"]:
            if job["databricks_conn_id"] == conn_id or rng.random() < 0.7:
                await self._give("waive", subject, job)
        await asyncio.sleep(300)
        workspace.heal()

    def _some_slot(self, job, subject):
        period = self._plot.periods[self._plot.subjects.index(subject)] if subject in self._plot.subjects else None
        slots = [slot.label for own, slot in dates.needs(self._arguments, period) if own == job] if period else []
        return self._rng.choice(slots) if slots and self._rng.random() < 0.3 else None

    async def _give(self, verb, subject, job=None, slot=None):
        named = {"period" if self._plot.kind in dates.UNITS else "group": subject or None}
        request = OrderRequest(verb, "on call", "It is late.", job=job and str(job["job_id"]), slot=slot, **named)
        try:
            await self._deployment.give(request, self._rng.choice([0, 0, 0.1, 3, 30]))
        except XwsError as error:
            self._deployment.log.add("refusal", "%s %s: %s", verb, subject, error)

    @property
    def _arguments(self):
        return self._deployment.trace.edits[-1].arguments

"""The simulation's cluster with edits and orders. It writes down what the oracle needs to know."""

import asyncio
import json
from contextlib import suppress
from functools import partial

from airflow_provider_xws.core.arguments.barrier import BarrierArguments
from airflow_provider_xws.core.arguments.values import parse
from airflow_provider_xws.core.model.errors import StateError
from airflow_provider_xws.core.orders import effect, planning
from airflow_provider_xws.core.stored import codec, current, keys, receipts
from airflow_provider_xws.core.stored.records import (
    ALERTS,
    ARMING,
    CHECKPOINT,
    MARKER,
    ORDER_INDEX,
    ORDERS,
    PROGRESS,
    RECEIPTS,
    REPORT,
    STATE,
    Alerts,
    OrderIndex,
    Orders,
    Progress,
    Published,
    Receipts,
    State,
    Stored,
)
from airflow_provider_xws.core.view import results
from airflow_provider_xws.jobs_api.errors import LoginError
from airflow_provider_xws.runtime.inbox import Inbox
from tests.simulation.cluster import BARRIER_NAME, Cluster, Log
from tests.simulation.periods.trace import Alert, Arming, Claimed, Edit, Given, as_written
from tests.simulation.world import MemoryStore, World


class TracedWorld(World):
    def __init__(self, seed=0):
        super().__init__(seed)
        self.spoiled, self.answered, self.failed_look_ups = [], [], []

    def workspace(self, conn_id, workspace_id=None, **options):
        workspace = super().workspace(conn_id, workspace_id, **options)
        handle = workspace.handle

        def traced(request):
            reply = handle(request)
            is_whole = reply.body.startswith(b"{") and reply.body.count(b"{") == reply.body.count(b"}")
            (self.answered if reply.status == 200 and is_whole else self.spoiled).append((self.now_ms(), conn_id))
            return reply

        workspace.handle = traced
        return workspace

    async def connect(self, conn_id):
        try:
            return await super().connect(conn_id)
        except LoginError:
            self.spoiled.append((self.now_ms(), conn_id))
            self.failed_look_ups.append(self.spoiled[-1])
            raise


class TracedStore(MemoryStore):
    def __init__(self, on_write):
        super().__init__()
        self._on_write = on_write

    async def set(self, key, value):
        await super().set(key, value)
        self._on_write(key, value)

    def record(self, key, kind):
        """As the command line reads it, straight from the database."""
        return codec.decode(kind, json.loads(self.texts[key])) if key in self.texts else None

    def receipts(self, sequence):
        """Newest first."""
        pages = (receipts.up_to(self._page(end), end) for end in receipts.page_ends(sequence))
        return [receipt for page in pages for receipt in reversed(page)]

    def _page(self, end):
        return self.record(receipts.key_of(end), Receipts) or self.record(receipts.copy_of(end), Receipts)


class TracedLog(Log):
    def __init__(self, world, trace):
        super().__init__(world)
        self._trace = trace

    def add(self, level, message, *args):
        super().add(level, message, *args)
        if level in ("kill", "failure", "edit") or "since the job is busy" in message:
            self._trace.note_upset(self._world.now_ms())


class OutdatedRunError(Exception):
    pass


class Deployment(Cluster):
    def __init__(self, world, trace, *, takes_orders, **settings):
        super().__init__(world, as_written(trace.edits[0].arguments), **settings)
        self.trace, self.store, self.log = trace, TracedStore(self._note_write), TracedLog(world, trace)
        self._takes_orders = takes_orders
        self.finish = None  # an async function that takes a DAG run on from its launch, beside the next ones
        self._finishing = set()
        self._fingerprints, self._claimants = [], set()
        self._order_lock, self._has_skipped = asyncio.Lock(), asyncio.Event()
        self._receipt_written, self._receipt_subject = asyncio.Event(), ""

    def happens(self, rate):
        """Each crash, lie and failed call is an upset of its own, so the time between two of them counts as calm."""
        if it_does := super().happens(rate):
            self.trace.note_upset(self.world.now_ms())
        return it_does

    def ring(self, event):
        self.trace.rings.append((self.world.now_ms(), event["firing_id"]))
        super().ring(event)

    def after_launch(self, run_id, fired):
        def set_state(state):
            self.set_state(run_id, state)
            self.trace.states.setdefault(fired.firing_id, []).append((self.world.now_ms(), state))
            self.log.add("result", "%s of %s is %s", run_id, fired.firing.subject, state)

        set_state("running" if self.finish else "success")
        if self.finish:
            self._finishing.add(asyncio.create_task(self.finish(fired.firing.subject, set_state)))

    async def finished(self):
        """Waits for the DAG runs that are under way, and says whether there were any."""
        under_way = [task for task in self._finishing if not task.done()]
        await asyncio.gather(*self._finishing)
        return bool(under_way)

    def trigger_options(self, records):
        """A sensor's report is for the person on call."""
        publish = partial(records.write, REPORT) if self._takes_orders else None
        return {"publish": publish, "records": records, **self.watcher_options(records)}

    def watcher_options(self, records):
        return {"inbox": Inbox(records) if self._takes_orders else None, "channel": self.channel}

    async def receive(self, alert):
        """An `on_alert` that takes a moment, and fails where the store does."""
        await self._reach_pager()
        conn_ids = {job["databricks_conn_id"] for job in alert["jobs"]}
        self.trace.alerts.append(Alert(self.world.now_ms(), alert["kind"], alert["periods"], conn_ids))
        self.log.add("alert", "%s", alert["text"])
        await self._reach_pager()

    async def _reach_pager(self):
        await asyncio.sleep(0.2)
        if self.happens(3 * self.store_fault_rate):
            raise ConnectionError
        if self.happens(self.crash_rate):
            self.kill_triggerer()

    async def edit(self, arguments):
        """Airflow restarts a watcher that has changed, and a deferred sensor is cleared.

        It waits until the barrier has stored which periods it skips, or that would go by the new arguments.
        """
        await asyncio.wait_for(self._has_skipped.wait(), 2 * 86400)
        async with self.task_slot:
            self.take_arguments(arguments)

    async def lose_state(self):
        """As after one parse without the barrier. Its tasks and its watcher may run on."""
        async with self.task_slot:
            state, marker = self.store.record(STATE, State), self.store.record(MARKER, State)
            if state and state.sequence > marker.sequence:  # its task has failed, and launched nothing
                if self.trace.orders or self._order_lock.locked():
                    return  # the trace counts orders by claims, so it could not take this one back
                if state.last_claim != marker.last_claim:
                    self._claimants.remove(state.last_claim.run_id)
                    self.trace.claims.pop()
            self.log.add("edit", "the state is deleted")
            self.trace.deletions.append(self.world.now_ms())
            self.store.delete_dag()
            if self.rng.random() < 0.5:
                self.kill_triggerer()

    def take_arguments(self, arguments):
        self.log.add("edit", "%s", arguments)
        self.arguments = parse(BarrierArguments, as_written(arguments))
        self.trace.edits.append(Edit(self.world.now_ms(), arguments))
        self.wake_sensor()

    async def give(self, request, delay_seconds=0):
        """As the command line does. Orders take turns, but a claim may come between the plan and the write."""
        async with self._order_lock:
            store, planned_ms = self.store, self.world.now_ms()
            kinds = {STATE: State, ARMING: State, PROGRESS: Progress, MARKER: State, CHECKPOINT: Progress}
            stored = Stored(*map(store.record, kinds, kinds.values()), store.record(ORDERS, Orders) or Orders())
            stored = current.recovered(stored)
            stored = stored._replace(receipts=tuple(reversed(store.receipts(stored.sequence))))
            published, last_claim = store.record(REPORT, Published), partial(effect.last_claim, stored.claims)
            report = published and published.report
            followed = [
                results.as_seen(results.dismissed(each, stored.orders.orders), self.dag_runs[each.run_id], ())
                for each in (stored.state.cursor.followed if stored.state else ())
            ]
            barrier = self.arguments.barrier()
            jobs = zip(self.trace.edits[-1].arguments["jobs"], barrier.targets, strict=True)
            names = {str(job["job_id"]): target.full_name for job, target in jobs if "shared_id" in job}
            typed = request._replace(job=names.get(request.job, request.job))
            plan = planning.plan_order(barrier, stored, report, typed, planned_ms, last_claim, followed=followed)
            if plan.is_repeat:
                return plan
            order, turn = plan.order, len(self.trace.claims_of(plan.order.subject))
            await asyncio.sleep(delay_seconds)
            store.texts[ORDERS] = codec.to_text(planning.with_order(stored.orders, order))
            store.texts[ORDER_INDEX] = codec.to_text(OrderIndex(last={keys.index_key(BARRIER_NAME): order.number}))
            about = order.verb, order.subject, request.job and int(request.job), request.slot
            self.trace.orders.append(
                given := Given(order.number, *about, planned_ms, self.world.now_ms(), turn, order.dismisses)
            )
            self.log.add("order", "%s", given)
            return plan

    async def next_receipt(self):
        """The period or group of the next claim, once that has looked at the orders and before it is written."""
        self._receipt_written.clear()
        await self._receipt_written.wait()
        return self._receipt_subject

    async def dag_run(self, first_task, run_id=None):
        with suppress(OutdatedRunError):
            await super().dag_run(first_task, run_id)

    async def claim(self, claimant, wait, process, *, watched=False):
        try:
            return await super().claim(claimant, wait, process, watched=watched)
        except StateError as error:
            if "is older than the barrier's arming" in str(error):  # no retry helps, so the next DAG run arms
                raise OutdatedRunError from error
            raise

    async def _trigger(self, barrier, resume_text, process):
        return await super()._trigger(self.arguments.barrier(), resume_text, process)

    def _note_write(self, key, value):
        trace, now_ms, arguments = self.trace, self.world.now_ms(), self.trace.edits[-1].arguments
        if key.startswith(RECEIPTS) and (page := codec.decode(Receipts, value).receipts):
            self._receipt_subject = page[-1].claim.firing.subject
            self._receipt_written.set()
        if key == ALERTS:
            trace.outbox |= {(each.kind, each.periods): each.found_ms for each in codec.decode(Alerts, value).outbox}
        if key == REPORT and self._takes_orders:
            trace.notices.update(codec.decode(Published, value).report.notices)
        if key in (STATE, PROGRESS) and "period" in arguments and not self._has_skipped.is_set():
            periods = codec.decode(State if key == STATE else Progress, value).cursor.periods
            if not periods.is_skipping:
                self._has_skipped.set()
        if key not in (STATE, ARMING):
            return
        record = codec.decode(State, value)
        trace.notices.update(record.cursor.notices)
        if self._fingerprints[-1:] != [record.arming.fingerprint] and current.fits(self.arguments.barrier(), record):
            self._fingerprints.append(record.arming.fingerprint)
            lanes = zip(arguments["jobs"], record.cursor.lanes.values(), strict=True)
            trace.armings.append(Arming(now_ms, {job.get("job_id"): lane.armed_ms for job, lane in lanes}, arguments))
        if key == STATE and (claim := record.last_claim) and claim.run_id not in self._claimants:
            self._claimants.add(claim.run_id)
            armed = trace.armings[-1]
            firing = claim.firing
            jobs = zip(arguments["jobs"], self.arguments.barrier().targets, strict=True)
            ids = {(str(target.job), target.entry): job["job_id"] for job, target in jobs if "shared_id" in job}

            def job_of(each):
                return ids.get((str(each.job_id), each.entry)) or int(each.job_id)

            runs = tuple((job_of(each), each.slot or None, each.run_id) for each in firing.completions)
            missing = {(job_of(each), each.slot or None): each.reason for each in firing.missing}
            orders = tuple(order.number for order in firing.orders)
            trace.claims.append(
                Claimed(now_ms, claim.firing_id, firing.subject, runs, missing, orders, arguments, armed)
            )

"""As much of Airflow as runtime/ can tell: DAG runs, retries, deferrals, and events that go astray.

Like the provider's operators and triggers, it decides nothing. It hands what one driver returns to the next.
"""

import asyncio
import itertools
import json
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from random import Random

from airflow_provider_xws.core.alerts.words import Words
from airflow_provider_xws.core.arguments.barrier import BarrierArguments
from airflow_provider_xws.core.arguments.values import parse
from airflow_provider_xws.core.launch.draft import Draft
from airflow_provider_xws.core.launch.request import LaunchArguments
from airflow_provider_xws.core.model.errors import LaunchError, XwsError
from airflow_provider_xws.core.model.result import DagRunState
from airflow_provider_xws.core.protocol import waiting
from airflow_provider_xws.core.protocol.arming import Claimant
from airflow_provider_xws.core.protocol.claiming import Fired
from airflow_provider_xws.core.stored import codec
from airflow_provider_xws.core.stored.records import Definition, Launched, LaunchWait, Wait
from airflow_provider_xws.jobs_api.errors import UnavailableError, error_for
from airflow_provider_xws.jobs_api.requester import TIMEOUT_SECONDS
from airflow_provider_xws.runtime.alerts import Channel
from airflow_provider_xws.runtime.claim import check_window, claim_firing, hand_over, resume, with_alerts
from airflow_provider_xws.runtime.launch import Launcher, NotDone, follow
from airflow_provider_xws.runtime.outcome import OutcomeWriter
from airflow_provider_xws.runtime.records import BarrierRecords
from airflow_provider_xws.runtime.start import Launch
from airflow_provider_xws.runtime.trigger import trigger_event
from airflow_provider_xws.runtime.wait import Timeout
from airflow_provider_xws.runtime.watcher import watch
from tests.simulation.processes import DryRunStore, KilledError, Process, RemoteStore
from tests.simulation.world import MemoryStore

DOWNSTREAM_CONN_ID, DOWNSTREAM_JOB_ID = "finance", 99
BARRIER_NAME = "close/wait"


class Log:
    def __init__(self, world):
        self.lines = []  # (seconds, level, message, arguments)
        self._world = world

    def add(self, level, message, *args):
        self.lines.append((self._world.loop.time(), level, message, args))

    def info(self, message, *args):
        self.add("info", message, *args)

    def warning(self, message, *args):
        self.add("warning", message, *args)

    def count(self, *levels):
        return sum(line[1] in levels for line in self.lines)

    def texts(self, level):
        return [message % args for _, its_level, message, args in self.lines if its_level == level]

    def __str__(self):
        return "\n".join(f"{at:10.3f} {level:8} {message % args}" for at, level, message, args in self.lines)


class Cluster:
    """One DAG with `max_active_runs=1` and endless retries: a wait or a claim, then a launch."""

    def __init__(self, world, arguments, **settings):
        self.world = world
        self.arguments = parse(BarrierArguments, arguments)
        self.settings = settings
        self.definition = Definition(dag_id="close", file="close.py")  # as its watcher has it
        self.store = MemoryStore()
        self.log = Log(world)
        self.rng = Random(f"{world.seed}/cluster")
        self.crash_rate = self.store_fault_rate = self.event_fault_rate = self.false_absence_rate = 0
        self.marker_fault_rate = 0
        self.gateway_down = False  # it answers each call to the store with a JSON 404
        self.index_faults = []  # each is awaited within one read of the index of orders
        self.deferrable = self.wait_for_termination = True
        self.fail_on_mismatch = False
        self.on_alert = None  # an async function, which gets each alert
        self.timeout_seconds = 7 * 86400
        self.launch_timeout_seconds = None  # its `execution_timeout`
        self.retry_seconds = 30
        self.down_until = 0  # on the loop's clock; no process starts before then
        self.asset_runs_from = 0  # on the loop's clock; until then an asset's DAG has no room for a run
        self.claims = {}  # by claimant
        self.dag_runs = {}  # each one's `DagRunState`, by its id
        self.looks = 0  # at those
        self.cleared = []  # what is queued behind a waiting sensor: an async function for each DAG run
        self.launches_done = 0
        self.tested = []  # the firings that `airflow tasks test` found
        self.task_slot = asyncio.Lock()  # the first task has `max_active_tis_per_dag=1`
        self._is_sensor_woken = False
        self._triggerer = Process(self, "triggerer")
        self._rung = asyncio.Event()
        self._run_numbers = itertools.count(1)

    def happens(self, rate):
        return rate and self.rng.random() < rate

    def dies_at(self, step):
        return self.happens(self.crash_rate)

    def hides(self, key):
        return self.happens(self.false_absence_rate)

    def kill_triggerer(self, down_seconds=0):
        self.down_until = max(self.down_until, self.world.loop.time() + down_seconds)
        self._triggerer.kill()

    def wake_sensor(self):
        """Ends its deferral with an event that the trigger did not send, as `xws reset` does."""
        self._is_sensor_woken = True
        self.kill_triggerer()

    async def on_worker(self, work):
        await self._until_up()
        worker = Process(self, "worker")
        if self.happens(self.crash_rate):  # in the middle of its reads
            self.world.loop.call_later(self.rng.random(), worker.kill)
        return await worker.run(work)

    async def on_triggerer(self, work):
        """A trigger that is killed starts again, with the arguments that it was deferred with."""
        while True:
            await self._until_up()
            if self._triggerer.dead:
                self._triggerer = Process(self, "triggerer")
            try:
                return await self._triggerer.run(work)
            except KilledError:
                await asyncio.sleep(self.retry_seconds)

    async def _until_up(self):
        await asyncio.sleep(self.down_until - self.world.loop.time())

    async def _with_retries(self, one_try):
        tried_before = False
        while True:
            try:
                return await one_try(tried_before)
            except (XwsError, KilledError) as error:
                self.log.add("failure", "%s: %s", type(error).__name__, str(error))
                tried_before = True
                await asyncio.sleep(self.retry_seconds)

    async def sensor_dag(self):
        while True:
            while self.cleared:
                await self.cleared.pop(0)()
            await self.dag_run(self._sense)

    async def window_dag_run(self, run_id, window):
        await self.dag_run(partial(self._sense, window=window), run_id)

    async def asset_dag(self):
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.on_triggerer(self.watch_asset))
            while True:
                await self._rung.wait()
                await asyncio.sleep(max(1, self.asset_runs_from - self.world.loop.time()))
                self._rung.clear()  # all the events so far are merged into this run
                await self.dag_run(lambda claimant: self.claim_from_asset(claimant._replace(is_for_event=True)))

    async def dag_run(self, first_task, run_id=None):
        claimant = Claimant(
            "close", run_id or f"run-{next(self._run_numbers)}", self.world.now_ms(), False, "wait", ("go",)
        )
        self.dag_runs[claimant.run_id] = DagRunState("running", {"wait": "running", "go": None})
        fired = await self._with_retries(lambda again: first_task(claimant._replace(tried_before=again)))
        if isinstance(fired, Fired):
            self.claims[claimant] = fired
            self.log.add("claim", "%s %s", claimant.run_id, fired.firing)
            self.dag_runs[claimant.run_id] = DagRunState("running", {"wait": "success", "go": "running"})
            task_store = MemoryStore()
            await self._with_retries(lambda _: self._launch(claimant, fired, task_store))
            self.launches_done += 1
            self.after_launch(claimant.run_id, fired)

    def after_launch(self, run_id, fired):
        self.set_state(run_id, "success")

    def set_state(self, run_id, state):
        """Of a DAG run whose launch has succeeded, and that has one more task."""
        last = {"success": "success", "failed": "failed", "running": "running"}.get(state)
        self.dag_runs[run_id] = DagRunState(state, {"wait": "success", "go": "success", "report": last})

    @property
    def channel(self):
        return self.on_alert and Channel(Words(BARRIER_NAME, "http://airflow/xws"), "on_alert", self.on_alert)

    def records(self, process, *, watched=False):
        store = RemoteStore(self, process, self.store)
        return BarrierRecords(store, BARRIER_NAME, watched=watched, dag_runs=store.dag_run)

    async def claim(self, claimant, wait, process, *, watched=False):
        records = self.records(process, watched=watched)
        barrier, channel = self.arguments.barrier(), None if watched else self.channel
        async with self.task_slot:
            return await claim_firing(process.pollers, barrier, wait, self.log, records, claimant, channel)

    async def test_task(self, process, *, watched):
        """`airflow tasks test` makes a DAG run of its own, and takes no slot."""
        now_ms, barrier = self.world.now_ms(), self.arguments.barrier()
        store = RemoteStore(self, process, self.store)
        records = BarrierRecords(DryRunStore(store), BARRIER_NAME, watched=watched, dag_runs=store.dag_run)
        claimant, wait = Claimant("close", "temporary", now_ms, False), Wait(started_ms=now_ms)
        outcome = await claim_firing(process.pollers, barrier, wait, Log(self.world), records, claimant)
        if isinstance(outcome, Fired):
            self.tested.append(outcome.firing)

    async def claim_from_asset(self, claimant):
        return await self.on_worker(partial(self.claim, claimant, Wait(started_ms=self.world.now_ms()), watched=True))

    async def _sense(self, claimant, window=None):
        barrier, now_ms = self.arguments.barrier(window), self.world.now_ms()
        deadline_ms = now_ms + round(1000 * self.timeout_seconds)
        wait = waiting.new_wait(barrier, now_ms, deadline_ms, fail_on_mismatch=self.fail_on_mismatch)
        wait = replace(wait, gives_way=not window)

        async def poke(process, *, is_first=False):
            nonlocal wait
            if self.on_alert and not window:
                wait = await with_alerts(wait, self.records(process))
            owner = () if window else (self.records(process), claimant)
            if is_first and self.deferrable and (unchecked := await hand_over(process.pollers, barrier, wait, *owner)):
                return unchecked
            if window:
                return await check_window(process.pollers, barrier, wait, self.log, self.channel)
            return await self.claim(claimant, wait, process)

        outcome = await self.on_worker(partial(poke, is_first=True))
        while not (isinstance(outcome, Fired) or outcome.is_over or waiting.cleared_run(outcome.wait)):
            resume_text = codec.to_text(outcome.wait)
            if self.deferrable:
                event = await self.on_triggerer(partial(self._trigger, barrier, resume_text))
                wait = await self.on_worker(partial(self._resume, event, window))
                if isinstance(wait, Timeout):
                    return self.log.add("timeout", "%s", wait.message)
            else:
                await asyncio.sleep(barrier.poke_seconds)
                wait = codec.from_text(Wait, resume_text)
            outcome = await self.on_worker(poke)
        return outcome

    async def _resume(self, event, window, process):
        async with self.task_slot:
            return await resume(event, None if window else self.records(process))

    async def _trigger(self, barrier, resume_text, process):
        if self._is_sensor_woken:
            self._is_sensor_woken = False
            return {"status": "pending", "resume": resume_text}
        wait = codec.from_text(Wait, resume_text)
        options = self.trigger_options(self.records(process))
        event = await trigger_event(process.pollers, barrier, wait, self.log, handed_over=not wait.checked, **options)
        await process.reach("before the trigger's event")
        return json.loads(json.dumps(event))

    def trigger_options(self, records):
        return {"publish": None, "records": records, "channel": self.channel}

    def watcher_options(self, records):
        return {"channel": self.channel}

    async def watch_asset(self, process):
        records = self.records(process, watched=True)
        options = self.watcher_options(records) | {"definition": self.definition}
        events = watch(process.pollers, self.arguments.barrier(), self.log, records, **options)
        async with aclosing(events):
            async for event in events:
                await process.reach("before ringing")
                self.ring(event)
                await process.reach("after ringing")

    def ring(self, event):
        self.log.add("ring", "%s", event["run_ids"])
        # An event that is stranded until the next one comes is, for the DAG, one that is lost.
        if not self.happens(self.event_fault_rate):
            self.start_asset_run()
        if self.happens(self.event_fault_rate):
            self.world.loop.call_later(self.rng.uniform(0, 120), self.start_asset_run)

    def start_asset_run(self):
        self._rung.set()

    async def _launch(self, claimant, fired, task_store):
        given = {
            "databricks_conn_id": DOWNSTREAM_CONN_ID,
            "job_id": DOWNSTREAM_JOB_ID,
            "job_parameters": {"max_concurrent_loads": "4", "dag_run": claimant.run_id, "group": fired.firing.group},
            "parameter_name": "upstream_completions" if len(fired.firing.completions) < 40 else None,
        }
        request = Draft(
            parse(LaunchArguments, given), [c.native() for c in fired.firing.completions], dag_run=claimant.run_id
        )
        launch = Launch(DOWNSTREAM_CONN_ID, DOWNSTREAM_JOB_ID, request, fired.firing_id, ("close", "go", -1), 0)
        deadline_ms = self.launch_timeout_seconds and self.world.now_ms() + 1000 * self.launch_timeout_seconds
        wait = LaunchWait(deadline_ms=deadline_ms, until_started=not self.wait_for_termination)
        while isinstance(
            step := await self.on_worker(partial(self._advance, launch, wait, task_store, fired)), NotDone
        ):
            wait = codec.from_text(LaunchWait, codec.to_text(await self.on_triggerer(partial(self._follow, step))))
            if deadline_ms and self.world.now_ms() >= deadline_ms:
                raise LaunchError("execution_timeout has passed.")

    async def _advance(self, launch, wait, task_store, fired, process):
        store, run_now = RemoteStore(self, process, task_store), partial(self._run_now, process)
        async with process.pollers as pollers:
            step = await Launcher(launch, wait, store, run_now, self.log).advance(pollers, lambda run: None)
        if fired.followed and not isinstance(step, NotDone):
            launched, shared = (
                Launched(barrier=BARRIER_NAME, firing=fired.followed),
                RemoteStore(self, process, self.store),
            )
            writer = OutcomeWriter(launched, "go", -1, shared, self.log)
            await writer.write("started" if step.active else "succeeded", step, self.world.now_ms())
        return step

    async def _follow(self, step, process):
        async with process.pollers as pollers:
            began_ms = self.world.now_ms()
            wait = await follow(pollers, DOWNSTREAM_CONN_ID, step, self.retry_seconds, self.log)
            if wait.deadline_ms:
                assert self.world.now_ms() <= max(began_ms, wait.deadline_ms) + 1, "It outlasted execution_timeout."
            return wait

    async def _run_now(self, process, conn_id, request):
        """The SDK needs a socket, so this stands in for it."""
        await process.reach("before run-now")
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                reply = await (await self.world.connect(conn_id)).post("/api/2.2/jobs/run-now", request)
            await process.reach("after run-now")
            if reply.status != 200:
                raise error_for(reply.status, reply.body.decode())
            return json.loads(reply.body)["run_id"]
        except (TimeoutError, ValueError):
            raise UnavailableError("run-now got no usable reply.") from None

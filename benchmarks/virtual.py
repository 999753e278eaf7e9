"""Scenarios on the simulation's virtual clock, for counts over long times. They run what a trigger runs."""

import asyncio
import gc
import logging
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count, pairwise
from types import FunctionType, ModuleType

from airflow_provider_xws.core.arguments.barrier import BarrierArguments
from airflow_provider_xws.core.arguments.values import parse
from airflow_provider_xws.core.model.barrier import Window
from airflow_provider_xws.core.protocol import waiting
from airflow_provider_xws.core.stored import codec
from airflow_provider_xws.core.stored.records import Wait
from airflow_provider_xws.core.times import DAY, HOUR, MINUTE, SECOND
from airflow_provider_xws.polling.pollers import Pollers
from airflow_provider_xws.polling.subscription import Subscription
from airflow_provider_xws.runtime.trigger import trigger_event
from airflow_provider_xws.testing import Workspace
from benchmarks import loads, workspaces
from benchmarks.contenders import Tally
from benchmarks.loads import Firing, Load, PlannedRun, Waiter
from tests.simulation.world import EPOCH, World

log = logging.getLogger(__name__)
log.disabled = True


@dataclass
class Outcome:
    fired: list[list[Firing]]
    delays: list[tuple[float, float]] = field(default_factory=list)  # when each firing closed, and how much later
    arrivals: list[workspaces.Arrival] = field(default_factory=list)
    counts: list[Counter] = field(default_factory=list)  # the pollers' metrics, as they stood at each poll interval
    warm_seconds: float = float("inf")

    def per_cycle(self, duty: str) -> list[int]:
        totals = [counts[f"requests.{duty}"] for counts in self.counts]
        return [after - before for before, after in pairwise(totals)]


def simulate(
    load: Load, *, each_cycle: Callable[[Pollers], None] = lambda pollers: None, **settings: object
) -> Outcome:
    world, tally, outcome = World(), Tally(), Outcome([[] for _ in load.waiters])
    world.latency = lambda: workspaces.LATENCY_SECONDS
    for number, workspace in enumerate(workspaces.build(world.emulator, load)):
        workspaces.log_arrivals(workspace, number, outcome.arrivals, world.loop.time)
        world.connections[f"w{number}"] = workspace, workspace.token
    pollers, cold = world.pollers(meter=tally, **settings), set(range(len(load.waiters)))

    async def keep_waiting(number: int, waiter: Waiter) -> None:
        jobs = [{"databricks_conn_id": f"w{job.workspace}", "job_id": job.job_id} for job in waiter.jobs]
        arguments = parse(BarrierArguments, {"jobs": jobs, "poke_interval": load.poke_seconds})
        since_ms = waiter.since_ms
        while True:
            barrier = arguments.barrier(Window(EPOCH * SECOND + since_ms))
            wait = waiting.new_wait(barrier, pollers.now_ms())
            async with Subscription(pollers, barrier) as first_read:
                if number in cold:
                    first_read.start(barrier, wait.progress.cursor)
                    await first_read.evaluate(advance=False)
                    cold.remove(number)
                    outcome.warm_seconds = float("inf") if cold else world.loop.time()
                event = await trigger_event(pollers, barrier, wait, log, None)
            firing = codec.from_text(Wait, event["resume"]).progress.firing
            closed_ms = firing.closed_ms - EPOCH * SECOND
            outcome.fired[number].append(Firing(closed_ms, tuple(c.run_id for c in firing.completions)))
            outcome.delays.append((closed_ms / SECOND, world.loop.time() - closed_ms / SECOND))
            since_ms = closed_ms + 1

    async def scenario() -> None:
        async with pollers, asyncio.TaskGroup() as group:
            tasks = [group.create_task(keep_waiting(*pair)) for pair in enumerate(load.waiters)]
            while world.loop.time() < load.seconds:
                outcome.counts.append(tally.counts.copy())
                each_cycle(pollers)
                await asyncio.sleep(load.poke_seconds)
            for task in tasks:
                task.cancel()

    world.run(scenario())
    return outcome


def bytes_held(pollers: Pollers) -> int:
    """The size of all that can be reached from the pollers, which includes every waiting barrier's task."""
    outside = (type, ModuleType, FunctionType, logging.Logger, asyncio.AbstractEventLoop, asyncio.TaskGroup)
    outside += (World, Workspace, Outcome, Load)
    seen, found, size = {id(pollers)}, [pollers], 0
    while found:
        size += sys.getsizeof(item := found.pop())
        for other in gc.get_referents(item):
            if id(other) not in seen and not isinstance(other, outside):
                seen.add(id(other))
                found.append(other)
    return size


def night() -> dict:
    """One workspace of the large load from 01:50 to 02:50. Without fast checks, polls have to fetch every end."""
    load = loads.mixed(barriers=400, watched=2000, workspaces=1, seconds=3600, time_of_day_ms=HOUR + 50 * MINUTE)
    outcome = simulate(load, fast_checks_per_second=0)
    polls = outcome.per_cycle("poll")[10:]
    return load.judge(outcome.fired) | {"poll_cycle_mean": sum(polls) / len(polls), "poll_cycle_most": max(polls)}


def tenfold(watched: int = 200, seconds: float = 1200) -> dict:
    """The requests of polls after the cold start, for some barriers and for ten times as many on the same jobs."""
    polls = {}
    for name, barriers in {"few": watched // 2, "many": 5 * watched}.items():
        load = loads.mixed(barriers=barriers, watched=watched, workspaces=1, seconds=seconds, time_of_day_ms=2 * HOUR)
        polls[name] = sum(simulate(load, fast_checks_per_second=0).per_cycle("poll")[3:])
    return polls


def _outlasting(run: PlannedRun, span_ms: int) -> PlannedRun:
    return run._replace(repair_ms=(run.repair_ms[0], run.repair_ms[1] + span_ms)) if run.repair_ms else run


def month(days: int = 30) -> dict:
    """Polls are 20 minutes apart, fast checks and probes rare, so that it runs in seconds. Memory is read at noon.

    Repairs are lengthened to outlast such a poll, as they outlast one of 30 s.
    """
    load = loads.mixed(
        barriers=10, watched=50, workspaces=1, seconds=days * DAY / SECOND, time_of_day_ms=12 * HOUR, poke_seconds=1200
    )
    load.runs = [_outlasting(run, round(1.5 * load.poke_seconds * SECOND)) for run in load.runs]
    sizes, cycles = [], count()

    def weigh(pollers: Pollers) -> None:
        if next(cycles) % 72 == 0:
            sizes.append(bytes_held(pollers))

    outcome = simulate(load, each_cycle=weigh, fast_checks_per_second=0.002, probes_per_second=0.003)
    return load.judge(outcome.fired) | {"bytes_by_day": sizes[1:]}

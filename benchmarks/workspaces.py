"""A load's workspaces in the emulator, and the process that serves them."""

import gc
import time
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from multiprocessing.connection import Connection
from typing import NamedTuple

from airflow_provider_xws.testing import Emulator, Reply, Request, Workspace
from benchmarks.loads import Load

# The emulator answers in a millisecond, which would flatter every read that takes several pages.
LATENCY_SECONDS = 0.05
# Requests a second, as published. The emulator enforces them.
LIMITS = {"runs/list": 30, "runs/get": 100, "jobs/get": 20, "jobs/list": 20, "v2/Me": 255 / 60}


class Arrival(NamedTuple):
    seconds: float
    workspace: int
    endpoint: str
    status: int


def build(emulator: Emulator, load: Load) -> list[Workspace]:
    """The emulator's clock must stand at the load's start until this returns."""
    workspaces = [emulator.workspace() for _ in range(load.workspaces)]
    for workspace in workspaces:
        workspace.requests.counters_only = True
    jobs = {
        key: workspaces[key.workspace].job(key.job_id, parameters={"env": "prod"}, schedule="0 0 * * * ?")
        for key in load.jobs
    }
    for planned in sorted(load.runs, key=lambda run: run.start_ms):
        run = jobs[planned.job].start(at=timedelta(milliseconds=planned.start_ms), run_id=planned.run_id)
        run.finish("RUN_EXECUTION_ERROR" if planned.failed else "SUCCESS", at=timedelta(milliseconds=planned.end_ms))
        if planned.repair_ms:
            run.repair(at=timedelta(milliseconds=planned.repair_ms[0]))
            run.finish(at=timedelta(milliseconds=planned.repair_ms[1]))
    return workspaces


def log_arrivals(
    workspace: Workspace, number: int, arrivals: list[Arrival], clock: Callable[[], float], delay_seconds: float = 0
) -> None:
    handle = workspace.handle

    def answer(request: Request) -> Reply:
        seconds, reply = clock(), handle(request)
        arrivals.append(Arrival(seconds, number, "/".join(request.path.split("/")[-2:]), reply.status))
        return replace(reply, delay_seconds=delay_seconds)

    workspace.handle = answer


def serve(parent: Connection, load: Load) -> None:
    """Sends the connections and its clock's reading, stands still until told when to start, and sends its log."""
    gc.disable()  # a collection over this many runs would bunch the arrivals that it logs
    zero, started = int(time.time()), float("inf")
    emulator = Emulator(clock=lambda: zero + max(time.time() - started, 0))
    arrivals: list[Arrival] = []
    workspaces = build(emulator, load)
    for number, workspace in enumerate(workspaces):
        log_arrivals(workspace, number, arrivals, lambda: time.time() - started, LATENCY_SECONDS)
    with emulator:
        parent.send(({f"w{number}": w.connection() for number, w in enumerate(workspaces)}, zero))
        started = parent.recv()
        parent.recv()
    parent.send([arrival for arrival in arrivals if arrival.seconds >= 0])


def peak_share(arrivals: list[Arrival]) -> float:
    """The largest share of a published limit that arrived within any one second."""
    moments = defaultdict(list)
    for arrival in arrivals:
        moments[arrival.workspace, arrival.endpoint].append(arrival.seconds)
    peak = 0.0
    for (_, endpoint), times in moments.items():
        first = 0
        for last, seconds in enumerate(times):
            while times[first] <= seconds - 1:
                first += 1
            peak = max(peak, (last - first + 1) / LIMITS[endpoint])
    return peak


def per_cycle(arrivals: list[Arrival], load: Load, from_seconds: float, to_seconds: float) -> list[int]:
    """The requests of each workspace in each whole poll interval of that time."""
    counts = Counter((a.workspace, (a.seconds - from_seconds) // load.poke_seconds) for a in arrivals)
    cycles = int((to_seconds - from_seconds) // load.poke_seconds)
    return [counts[workspace, cycle] for workspace in range(load.workspaces) for cycle in range(cycles)]

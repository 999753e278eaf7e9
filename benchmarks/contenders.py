"""Runs one kind of trigger for every barrier of a load, on one loop as a triggerer does, and measures its process."""

import asyncio
import gc
import json
import os
import selectors
import time
from collections import Counter
from datetime import datetime
from multiprocessing.connection import Connection

from airflow_provider_xws.core.times import DAY, SECOND, iso, to_ms
from airflow_provider_xws.polling.settings import NoMeter
from airflow_provider_xws.runtime.throttles import throttles_of
from benchmarks.loads import Firing, Load, Waiter


class Stopwatch(selectors.DefaultSelector):
    """Times each pass of the loop: all that it does between two looks at its sockets."""

    def __init__(self) -> None:
        super().__init__()
        self.longest = {"wall": 0.0, "cpu": 0.0, "cpu_without_gc": 0.0}
        self._began = None
        self._collecting = self._collected = 0.0
        gc.callbacks.append(self._time_collection)

    def select(self, timeout=None):
        if self._began:
            wall, cpu = time.perf_counter() - self._began[0], time.thread_time() - self._began[1]
            if wall > 0.005:
                taken = {"wall": wall, "cpu": cpu, "cpu_without_gc": cpu - self._collected}
                self.longest = {name: max(seconds, self.longest[name]) for name, seconds in taken.items()}
        ready = super().select(timeout)
        self._began, self._collected = (time.perf_counter(), time.thread_time()), 0.0
        return ready

    def close(self) -> None:
        gc.callbacks.remove(self._time_collection)
        super().close()

    def skip_pass(self) -> None:
        self._began = None

    def _time_collection(self, phase: str, _: dict) -> None:
        if phase == "start":
            self._collecting = time.thread_time()
        else:
            self._collected += time.thread_time() - self._collecting


class Tally(NoMeter):
    def __init__(self) -> None:
        self.counts = Counter()

    def count(self, name: str) -> None:
        self.counts[name] += 1


class Contender:
    """`waits_again` is False for a trigger that has to be told its runs. Peers are `staggered`, to spare them 429s."""

    waits_again = staggered = True

    def __init__(self, zero_ms: int, poke_seconds: float) -> None:
        self.zero_ms = zero_ms
        self.poke_seconds = poke_seconds
        self.tally = Tally()
        self.first_reports = {}  # by a barrier's task: when it had first read all its jobs

    async def wait(self, waiter: Waiter, since_ms: int) -> Firing | None:
        """The firing, with what the trigger's event says of it."""
        raise NotImplementedError


class Ours(Contender):
    staggered = False

    def __init__(self, zero_ms: int, poke_seconds: float) -> None:
        from airflow_provider_xws.airflow_io.connections import shared_pollers
        from airflow_provider_xws.triggers import JobCompletionTrigger

        super().__init__(zero_ms, poke_seconds)
        self._pollers = shared_pollers()
        self._pollers.meter = self.tally
        self._note_first_reports(throttles_of(self._pollers)[0])
        self._trigger = JobCompletionTrigger

    async def wait(self, waiter, since_ms):
        jobs = [{"databricks_conn_id": f"w{job.workspace}", "job_id": job.job_id} for job in waiter.jobs]
        since = iso(self.zero_ms + since_ms, "milliseconds")
        trigger = self._trigger(jobs=jobs, since=since, poke_interval=self.poke_seconds)
        event = await _only_event(trigger)
        self.first_reports.setdefault(asyncio.current_task(), time.time())
        completions = event["upstream_completions"]
        closed_ms = max(to_ms(datetime.fromisoformat(entry["completion_time"])) for entry in completions)
        return Firing(closed_ms - self.zero_ms, tuple(int(entry["run_id"]) for entry in completions))

    def _note_first_reports(self, throttle) -> None:
        """A barrier's first report says what it waits for, so it has read its jobs."""
        put = throttle.put

        def noting(owner, write) -> None:
            self.first_reports.setdefault(asyncio.current_task(), time.time())
            put(owner, write)

        throttle.put = noting


class HandWritten(Contender):
    async def wait(self, waiter, since_ms):
        from benchmarks.peers import HandWrittenBarrier

        jobs = [(f"w{job.workspace}", job.job_id) for job in waiter.jobs]
        event = await _only_event(HandWrittenBarrier(jobs, self.zero_ms + since_ms, self.poke_seconds))
        return Firing(event["closed_ms"] - self.zero_ms, ())


class Official(Contender):
    waits_again = False

    async def wait(self, waiter, since_ms):
        from airflow.providers.databricks.triggers.databricks import DatabricksExecutionTrigger

        triggers = [
            DatabricksExecutionTrigger(run_id, f"w{job.workspace}", polling_period_seconds=self.poke_seconds)
            for job, run_id in zip(waiter.jobs, waiter.run_ids, strict=True)
        ]
        await asyncio.gather(*map(_only_event, triggers))


CONTENDERS = {"xws": Ours, "xws-no-fast-checks": Ours, "hand-written": HandWritten, "official": Official}


async def _only_event(trigger) -> dict:
    (event,) = [event async for event in trigger.run()]
    return event.payload


def contend(parent: Connection, name: str, load: Load, rehearsal: Waiter, connections: dict, zero: int, home: str):
    """Says when it is ready, starts when told, and sends what it measured."""
    for variable in [variable for variable in os.environ if variable.startswith("AIRFLOW")]:
        del os.environ[variable]
    os.environ["AIRFLOW_HOME"] = home
    if name == "xws-no-fast-checks":
        os.environ["AIRFLOW__XWS__FAST_CHECKS_PER_SECOND"] = "0"
    os.environ |= {f"AIRFLOW_CONN_{conn_id.upper()}": json.dumps(conn) for conn_id, conn in connections.items()}
    log = os.open(f"{home}/{name}.log", os.O_WRONLY | os.O_CREAT)
    os.dup2(log, 1)
    os.dup2(log, 2)
    # A triggerer has loaded this before its loop starts.
    import airflow.jobs.triggerer_job_runner  # noqa: F401

    stopwatch = Stopwatch()
    with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(stopwatch)) as runner:
        parent.send(runner.run(_measure(parent, CONTENDERS[name], load, rehearsal, zero, stopwatch)))


async def _measure(parent, kind, load, rehearsal, zero, stopwatch) -> dict:
    contender = kind(zero * SECOND, load.poke_seconds)
    await contender.wait(rehearsal, -30 * DAY)  # so that imports are not measured
    contender.first_reports.clear()
    contender.tally.counts.clear()
    gc.collect()
    parent.send("ready")
    started = parent.recv()
    stopwatch.skip_pass()
    stopwatch.longest = dict.fromkeys(stopwatch.longest, 0.0)
    fired, deaths, samples = [[] for _ in load.waiters], Counter(), []

    async def keep_waiting(number: int, waiter: Waiter) -> None:
        if contender.staggered:
            await asyncio.sleep(load.poke_seconds * number / len(load.waiters))
        since_ms = waiter.since_ms
        try:
            while True:
                firing = await contender.wait(waiter, since_ms)
                fired[number].append((firing, time.time() - started))
                if not contender.waits_again:
                    return
                since_ms = firing.closed_ms + 1
        except Exception as error:
            deaths[repr(error)[:100]] += 1

    async def sample() -> None:
        for second in range(int(load.seconds) + 1):
            await asyncio.sleep(started + second - time.time())
            samples.append((time.process_time(), dict(contender.tally.counts)))

    sampling, tasks = asyncio.create_task(sample()), []
    for number, waiter in enumerate(load.waiters):
        await asyncio.sleep(0)  # a triggerer creates its triggers one to a pass, and cancels them likewise
        tasks.append(asyncio.create_task(keep_waiting(number, waiter)))
    await sampling
    for task in tasks:
        task.cancel()
        await asyncio.wait([task])
    warm = len(contender.first_reports) == len(load.waiters)
    return {
        "fired": fired,
        "deaths": dict(deaths),
        "samples": samples,
        "longest": stopwatch.longest,
        "warm_seconds": max(contender.first_reports.values()) - started if warm else float("inf"),
    }

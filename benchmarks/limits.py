"""Inputs past each limit, beside barriers that have to go on."""

import asyncio
import json
import resource
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime
from itertools import count
from unittest.mock import patch

from airflow_provider_xws.core.times import HOUR
from airflow_provider_xws.jobs_api.errors import UnavailableError
from airflow_provider_xws.runtime.records import BarrierRecords
from airflow_provider_xws.runtime.trigger import trigger_event
from airflow_provider_xws.testing import Emulator, Reply, Request, Workspace
from benchmarks.contenders import Stopwatch
from benchmarks.rush import Night
from tests.simulation.cluster import Log
from tests.simulation.world import MemoryStore, succeeded
from tests.support.isolation import isolate

# What each page holds, by its number, in a listing that never ends.
ENDLESS = {
    "empty pages": lambda page, start_ms: [],
    "the same runs": lambda page, start_ms: [(1, start_ms)],
    "new runs": lambda page, start_ms: [(page * 25 + n, start_ms) for n in range(25)],
    "a crowded page": lambda page, start_ms: [(n + 1, start_ms) for n in range(10_000)],
    "ever older runs": lambda page, start_ms: [(page * 25 + n, start_ms - page) for n in range(25)],
}
# The other listings. Each has 100 entries to a page.
LONG = ("a job's tasks", "a run's tasks", "the jobs of a name")
LAUNCH_PATHS = ("/oidc/v1/token", "/api/2.2/jobs/run-now")


def limits() -> dict:
    """In a process of its own, which dies if it takes over 1.2 GB or two minutes of CPU."""
    resource.setrlimit(resource.RLIMIT_DATA, (1200 * 10**6, 1200 * 10**6))
    resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
    isolate()
    return {
        "jobs": [endless(kind, in_sweep=False) for kind in ENDLESS],
        "sweeps": [endless(kind, in_sweep=True) for kind in ENDLESS],
        "long": [long_listing(kind) for kind in LONG],
        "groups": unique_groups(),
        "slots": many_slots(),
        "value": huge_value(),
        "reply": huge_reply(),
        "launch": [huge_reply_to_a_launch(path) for path in LAUNCH_PATHS],
        "warnings_at_parse": [warnings_at_parse(jobs) for jobs in (54, 55)],
    }


def spoil(workspace: Workspace, job_id: int | None, body: Callable[[], bytes]) -> None:
    """Replaces each listing of that job's recent runs, or of the whole workspace's."""
    handle = workspace.handle

    def answer(request: Request) -> Reply:
        is_listing = request.path.endswith("runs/list") and "active_only" not in request.query
        if is_listing and request.query.get("job_id") == (job_id and str(job_id)):
            return Reply(200, {"Date": format_datetime(workspace.now(), usegmt=True)}, body())
        return handle(request)

    workspace.handle = answer


def endless(kind: str, *, in_sweep: bool, neighbours: int = 100) -> dict:
    """A barrier with a time-out of a minute on the spoilt job, and others that become ready meanwhile."""
    night, pages = Night(), count()
    jobs, log = [night.job() for _ in range(neighbours + 1)], Log(night.world)
    start_ms = night.world.now_ms() - (0 if in_sweep else HOUR)

    def page() -> bytes:
        number, job_id = next(pages), 0 if in_sweep else jobs[0].job_id
        runs = [
            {"run_id": run_id, "job_id": job_id, "start_time": ms} for run_id, ms in ENDLESS[kind](number, start_ms)
        ]
        return json.dumps({"runs": runs, "next_page_token": f"page {number}"}).encode()

    async def scenario() -> dict:
        others = [asyncio.create_task(night.fire([job])) for job in jobs[1:]]
        await asyncio.sleep(59)
        spoil(night.workspace, None if in_sweep else jobs[0].job_id, page)
        began, barrier = night.world.clock(), night.barrier(jobs[:1], 0)
        for job in jobs[1:]:
            job.complete()
        event = await trigger_event(night.triggerer, barrier, night.new_wait(barrier, 60_000), log, None)
        return {
            "timed_out": night.world.clock() - began,
            "message": event["message"],
            "warnings": log.texts("warning"),
            "neighbours": max(await asyncio.gather(*others)) - began,
            "pages": next(pages),
        }

    return night.world.run(scenario())


def long_listing(kind: str, pages: int = 51) -> dict:
    """A barrier with a time-out of a minute, which is ready but for a listing of so many pages, and a ready one."""
    night, names = Night(), [f"task_{number}" for number in range(100 * pages - 1)]
    job, neighbour = night.workspace.job(name="sales", tasks=["main", *names]), night.job()
    few_tasks, upstream = {"main": job.tasks["main"]}, {"job_id": job.job_id}
    if kind == "the jobs of a name":
        job.tasks, upstream = few_tasks, {"job_name": "sales"}
        for _ in names:
            night.workspace.job(name="SALES")  # Databricks' filter ignores letter case, and ours does not
    for each in (job, neighbour):
        each.complete(end=timedelta(minutes=-1))
    if kind == "a run's tasks":
        job.tasks, upstream = few_tasks, upstream | {"task_key": "main"}
    barrier, began = night.barrier([upstream], HOUR), night.world.clock()

    async def scenario() -> dict:
        event, fired_at = await asyncio.gather(
            trigger_event(night.triggerer, barrier, night.new_wait(barrier, 60_000), Log(night.world), None),
            night.fire([neighbour], HOUR),
        )
        return {
            "status": event["status"],
            "message": event.get("message"),
            "neighbour": fired_at - began,
            "requests": night.requests,
        }

    return night.world.run(scenario())


def unique_groups(runs: int = 10_000) -> dict:
    night = Night()
    jobs, log = [night.job(), night.job()], Log(night.world)
    for number in range(runs):
        jobs[0].complete(end=-timedelta(seconds=5 * number), parameters={"id": str(number)})
    barrier = night.barrier(jobs, 14 * HOUR, group_by="id")
    holds, select = [], night.world.loop.select
    began = [time.process_time()]

    def timed(timeout: float) -> None:
        holds.append(time.process_time() - began[0])
        select(timeout)
        began[0] = time.process_time()

    with patch.object(night.world.loop, "select", timed):
        night.world.run(trigger_event(night.triggerer, barrier, night.new_wait(barrier, 60_000), log, None))
    return {"warnings": log.texts("warning"), "hold": max(holds), "cpu": sum(holds)}


def many_slots(runs: int = 4100) -> dict:
    """A barrier has two jobs, and one of them runs for that many different hours to come."""
    night, store = Night(), MemoryStore()
    jobs, log = [night.job(1), night.job(1)], Log(night.world)
    dated = [{"job_id": job.job_id, "date_from": "hour"} for job in jobs]
    barrier = night.barrier(dated, period="hour", timezone="UTC")
    records = BarrierRecords(store, "close/wait", watched=False, dag_runs=succeeded)

    async def scenario() -> None:
        await night.claim(barrier, records)
        for number in range(runs):
            hour = night.workspace.now() + timedelta(hours=number)
            jobs[0].complete(end=timedelta(seconds=2), parameters={"hour": hour.isoformat()})
        await asyncio.sleep(5)
        await night.claim(barrier, records, log)

    night.world.run(scenario())
    return {"warnings": log.texts("warning"), "stored_bytes": store.largest}


def huge_value() -> dict:
    night = Night()
    jobs, store = [night.job(), night.job()], MemoryStore()
    barrier, records = (
        night.barrier(jobs, group_by="day"),
        BarrierRecords(store, "close/wait", watched=False, dag_runs=succeeded),
    )

    async def scenario() -> None:
        await night.claim(barrier, records)
        for job in jobs:
            job.complete(end=timedelta(seconds=2), parameters={"day": "x" * 1_000_000})
        await asyncio.sleep(5)
        await night.claim(barrier, records)

    night.world.run(scenario())
    return {"stored_bytes": store.largest, "is_told": "over the limit" in store.texts["state"]}


def huge_body() -> bytes:
    """200 MB, and over twenty times that if it were parsed."""
    return b'{"runs":[' + b"{}," * (200_000_000 // 3) + b"{}]}"


def huge_reply() -> dict:
    """Over HTTP, in real time."""
    from airflow_provider_xws import JobCompletionTrigger

    body = huge_body()

    async def wait(job_id: int) -> dict:
        now = datetime.now(UTC)
        jobs = [{"databricks_conn_id": "eu", "job_id": job_id}]
        trigger = JobCompletionTrigger(jobs=jobs, since=now - timedelta(hours=1), deadline=now)
        return (await anext(trigger.run())).payload

    async def both() -> list[dict]:
        return await asyncio.gather(wait(1), wait(2))

    emulator = Emulator()
    workspace = emulator.workspace()
    for job_id in (1, 2):
        workspace.job(job_id).complete(end=timedelta(minutes=-1))
    spoil(workspace, 1, lambda: body)
    with emulator:
        emulator.connect("eu", workspace)
        asyncio.run(wait(2))  # so that imports are not measured
        began, stopwatch = time.monotonic(), Stopwatch()
        with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(stopwatch)) as runner:
            spoilt, neighbour = runner.run(both())
        return {
            "message": spoilt["message"],
            "neighbour": neighbour["status"],
            "seconds": time.monotonic() - began,
            "hold": stopwatch.longest["cpu"],
        }


def huge_reply_to_a_launch(path: str) -> str:
    """The error, if any. A launch gets its token and sends run-now with other libraries than a read uses."""
    from airflow_provider_xws.airflow_io.connections import run_now

    emulator = Emulator()
    workspace = emulator.workspace()
    workspace.job(1)
    handle = workspace.handle
    workspace.handle = lambda request: Reply(200, {}, huge_body()) if request.path == path else handle(request)
    with emulator:
        emulator.connect("eu", workspace, oauth=True)
        try:
            asyncio.run(run_now("eu", {"job_id": 1, "idempotency_token": "once"}))
        except UnavailableError as error:
            return str(error)
    return ""


def warnings_at_parse(jobs: int) -> int:
    """Of completions that will not fit in the launch's job parameter."""
    from airflow import DAG

    from airflow_provider_xws import JobCompletionSensor, LaunchJobOperator
    from tests.support.log_capture import captured_log

    with DAG("large", schedule=None) as dag, captured_log() as log:
        upstreams = [{"databricks_conn_id": "eu", "job_id": 1 + number} for number in range(jobs)]
        JobCompletionSensor(task_id="wait", jobs=upstreams) >> LaunchJobOperator(task_id="launch", job_id=99)
        dag.resolve_template_files()  # as Airflow does with each DAG that it parses
    return log.getvalue().count(f"The completions of {jobs} jobs")

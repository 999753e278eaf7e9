"""What a few barriers cost in a day, against a loop that lists each of their jobs every 30 s. On the virtual clock."""

import asyncio
from datetime import timedelta
from itertools import product
from random import Random
from statistics import median

from airflow_provider_xws.core.times import SECOND
from airflow_provider_xws.testing import Job, Workspace
from benchmarks.rush import FAILURE, Night

MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
LOOP_SECONDS = 30
OTHER_RUNS_AN_HOUR = {"quiet": 1, "busy": 600}
SIZES = ((1, 1), (1, 3), (3, 1), (10, 1), (30, 1))  # barriers, and the jobs of each


def add_other_runs(workspace: Workspace, kind: str, span: timedelta) -> None:
    """Those of other teams, from two hours ago. Each takes five minutes."""
    rng, jobs = Random(kind), [workspace.job(max_concurrent_runs=100) for _ in range(20)]
    for _ in range(round(OTHER_RUNS_AN_HOUR[kind] * (span / HOUR + 2))):
        start = rng.uniform(-2, span / HOUR) * HOUR
        rng.choice(jobs).complete(start=start, end=start + 5 * MINUTE)


def _periodic_job(night: Night, rng: Random, every: timedelta, span: timedelta) -> Job:
    """With 30 runs behind it. Each lasts its usual time, give or take a tenth. One in 20 of those failed."""
    job = night.workspace.job(name=f"job {len(night.workspace.jobs)}")
    first, usual = (
        rng.uniform(0.05, 0.5) * min(every, span),
        rng.uniform(0.08, 1) * min(90 * MINUTE, every / 3, span / 3),
    )
    for number in range(-30, max(span // every, 1)):
        code = FAILURE if number < 0 and rng.random() < 0.05 else "SUCCESS"
        start = first + number * every
        job.complete(code, start=start, end=start + usual * rng.uniform(0.9, 1.1))
    return job


def cost(
    barriers: int, jobs: int, kind: str, *, by_name: bool, every: timedelta = DAY, span: timedelta = DAY, seed: int = 0
) -> dict:
    """From a cold start. Each barrier waits again as soon as it has fired."""
    night, rng, delays = Night(), Random(f"{seed}/{barriers}/{jobs}"), []
    add_other_runs(night.workspace, kind, span)
    groups = [[_periodic_job(night, rng, every, span) for _ in range(jobs)] for _ in range(barriers)]

    async def keep_waiting(group: list[Job]) -> None:
        while True:
            fired = await night.fire([job.name if by_name else job for job in group])
            ends = (run.end_ms / SECOND for job in group for run in job.runs if run.end_ms)
            delays.append(fired - max(end for end in ends if end <= fired))

    async def scenario() -> None:
        async with night.triggerer, asyncio.TaskGroup() as tasks:
            waits = [tasks.create_task(keep_waiting(group)) for group in groups]
            await asyncio.sleep(span.total_seconds())
            for wait in waits:
                wait.cancel()

    night.world.run(scenario())
    assert len(delays) == barriers * max(span // every, 1)
    loop = barriers * jobs * span.total_seconds() / LOOP_SECONDS
    return {"requests": night.requests, "share": night.requests / loop, "delay": median(delays)}


def few() -> dict:
    cases = [(*size, kind, by_name, DAY) for size, kind, by_name in product(SIZES, OTHER_RUNS_AN_HOUR, (False, True))]
    cases += [(barriers, 1, kind, True, HOUR) for barriers, kind in product((1, 3), OTHER_RUNS_AN_HOUR)]
    return {
        "cases": [
            {"barriers": barriers, "jobs": jobs, "kind": kind, "by_name": by_name, "hours": every // HOUR}
            | cost(barriers, jobs, kind, by_name=by_name, every=every)
            for barriers, jobs, kind, by_name, every in cases
        ]
    }

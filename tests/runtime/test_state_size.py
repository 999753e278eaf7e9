"""Stored state stays under 64 KB with 100 jobs, 16-digit ids and years of firings."""

import itertools
import json
from asyncio import sleep
from datetime import timedelta

from airflow_provider_xws.core.protocol.arming import Claimant
from airflow_provider_xws.core.protocol.claiming import Fired
from airflow_provider_xws.core.stored.records import Wait
from airflow_provider_xws.polling.subscription import Subscription
from airflow_provider_xws.runtime.claim import claim_firing
from airflow_provider_xws.runtime.records import BarrierRecords
from tests.simulation.judge import STATE_BYTES
from tests.simulation.stage import DAY, Stage
from tests.simulation.world import succeeded

ROUNDS, DAYS_APART = 14, 55  # over two years, and never an outage of 60 days


def claims_after(stage, rounds, add_runs):
    """Arms, and after each round of runs claims until no firing is left. Returns how many there were."""
    world, cluster = stage.world, stage.cluster
    run_ids = itertools.count(9_000_000_000_000_000)

    async def drain():
        barrier, records = (
            cluster.arguments.barrier(),
            BarrierRecords(cluster.store, "close/wait", watched=False, dag_runs=succeeded),
        )
        async with world.pollers() as pollers, Subscription(pollers, barrier) as keeping_the_caches:
            await keeping_the_caches.evaluate_present()
            while True:
                claimant = Claimant("close", f"asset_triggered__{next(run_ids):032}_abcdefgh", world.now_ms(), False)
                wait = Wait(started_ms=world.now_ms())
                if not isinstance(await claim_firing(pollers, barrier, wait, cluster.log, records, claimant), Fired):
                    return

    async def script():
        await drain()
        for _ in range(rounds):
            await sleep(DAYS_APART * DAY)
            add_runs(run_ids)
            await sleep(2)
            await drain()

    world.run(script())
    return json.loads(cluster.store.texts["state"])["sequence"]


def test_all_of():
    stage = Stage(100)

    def add_runs(run_ids):
        for job in stage.jobs:
            job.complete("SUCCESS_WITH_FAILURES", run_id=next(run_ids))

    assert claims_after(stage, ROUNDS, add_runs) == ROUNDS
    assert stage.cluster.store.largest < STATE_BYTES


def test_any():
    stage = Stage(100, require="any")
    jobs = itertools.cycle(stage.jobs)

    def add_runs(run_ids):
        for job in itertools.islice(jobs, 15):
            job.complete(run_id=next(run_ids))

    assert claims_after(stage, ROUNDS, add_runs) == 15 * ROUNDS
    assert stage.cluster.store.largest < STATE_BYTES


def test_a_burst_of_two_thousand_completions():
    stage = Stage(100, require="any", on_backlog="latest")

    def add_runs(run_ids):
        for number, job in enumerate(stage.jobs * 20):
            job.complete(end=timedelta(milliseconds=-number), run_id=next(run_ids))

    assert claims_after(stage, 1, add_runs) == 1
    assert stage.cluster.store.largest < STATE_BYTES


def test_all_of_with_held_completions_long_codes_and_runs_to_follow():
    stage = Stage(100, if_status="DONE")
    code = "CLUSTER_REQUEST_LIMIT_EXCEEDED"

    def add_runs(run_ids):
        for job in stage.jobs:
            job.start(at=timedelta(days=-10), run_id=next(run_ids))
            job.complete(code, end=timedelta(days=-5), run_id=next(run_ids))
        for job in stage.jobs[1:]:
            job.complete(code, run_id=next(run_ids))

    assert claims_after(stage, 4, add_runs) == 4
    assert stage.cluster.store.largest < STATE_BYTES

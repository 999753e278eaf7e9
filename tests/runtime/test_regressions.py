"""Narrow paths, which a seed takes only now and then."""

import asyncio
from asyncio import sleep
from datetime import timedelta

import pytest

from airflow_provider_xws.core.arguments.barrier import BarrierArguments
from airflow_provider_xws.core.arguments.values import parse
from airflow_provider_xws.core.model.barrier import Window
from airflow_provider_xws.testing import Fault, Quirks
from tests.simulation.stage import HOUR, MINUTE, Stage


@pytest.mark.parametrize("form", ["sensor", "asset"])
def test_a_run_that_is_active_at_arming_is_followed_though_all_stops_right_then(form):
    stage = Stage(lookback=600)
    run = stage.jobs[0].start(at=timedelta(hours=-5))
    for _ in range(26):
        stage.jobs[0].complete("USER_CANCELED", end=timedelta(hours=-1))

    def dies_at(step):
        if dies := step in ("after writing state", "after writing arming") and not stage.cluster.down_until:
            stage.cluster.down_until = HOUR
        return dies

    stage.cluster.dies_at = dies_at

    async def script():
        run.finish()
        await sleep(HOUR + 5 * MINUTE)
        assert stage.launched == [[run.run_id]]

    stage.play(form, script)


@pytest.mark.parametrize("hidden", [None, "arming"])
def test_a_slow_manual_run_does_not_arm_over_the_watcher(hidden):
    stage = Stage()
    stage.cluster.hides = lambda key: key == hidden

    async def script():
        stage.workspace.inject(Fault.HANG, path="Me", hang_seconds=5)
        worker = asyncio.create_task(stage.cluster.dag_run(stage.cluster.claim_from_asset))
        await sleep(1)
        dag = asyncio.create_task(stage.cluster.asset_dag())
        await sleep(2)
        assert stage.cluster.store.texts.keys() & {"state", "arming"} == {"arming"}
        run = stage.jobs[0].complete()
        await worker
        await sleep(3 * MINUTE)
        dag.cancel()
        assert stage.launched == [[run.run_id]]

    stage.world.run(script())


def test_the_newest_firing_is_not_given_up_for_an_older_one_that_was_read_later():
    stage = Stage(2, require="any", on_backlog="latest")

    async def script():
        stage.jobs[0].complete(listed_after=2 * MINUTE)
        await sleep(5)
        newest = stage.jobs[1].complete()
        stage.cluster.down_until = 5 * MINUTE  # the watcher rings, and the claim has to queue
        await sleep(10 * MINUTE)
        assert stage.launched == [[newest.run_id]]

    stage.play("asset", script)


def test_of_two_firings_with_one_end_time_the_newest_is_that_of_the_later_job():
    stage = Stage(2, require="any", on_backlog="latest")

    async def script():
        end = stage.workspace.now()
        stage.jobs[0].complete(end=end, listed_after=2 * MINUTE)
        newest = stage.jobs[1].complete(end=end)
        stage.cluster.down_until = 5 * MINUTE
        await sleep(10 * MINUTE)
        assert stage.launched == [[newest.run_id]]

    stage.play("asset", script)


@pytest.mark.parametrize("sweep", ["never", "always"])
def test_a_short_repair_of_a_run_that_is_off_the_latest_page_is_found(sweep):
    stage = Stage(poke_interval=120, settings={"sweep": sweep})

    async def script():
        run = stage.jobs[0].complete("RUN_EXECUTION_ERROR")
        await sleep(20 * MINUTE)
        stage.bury(stage.jobs[0])
        await sleep(30 * MINUTE)
        run.repair()
        run.finish()
        await sleep(10 * MINUTE)
        assert stage.launched == [[run.run_id]]

    stage.play("asset", script)


def test_a_job_that_is_made_again_is_found_although_its_polls_never_pause():
    stage = Stage(jobs=[{"databricks_conn_id": "eu", "job_name": "sales"}], poke_interval=120)
    stage.workspace.quirks = Quirks(missing_job_lists_empty=True)
    old = stage.workspace.job(name="sales")

    async def script():
        await sleep(10 * MINUTE)
        old.delete()
        run = stage.workspace.job(name="sales").complete()
        await sleep(7 * MINUTE)
        assert stage.launched == [[run.run_id]]

    stage.play("asset", script)


def test_a_task_counts_in_its_window_although_a_repair_of_another_moved_the_start_of_its_run():
    stage = Stage()
    stage.workspace.quirks = Quirks(repair_moves_start_time=True)
    job = stage.workspace.job(7, tasks=["load", "publish"])
    stage.cluster.arguments = parse(
        BarrierArguments, {"jobs": [{"databricks_conn_id": "eu", "job_id": 7, "task_key": "load"}]}
    )
    run = job.start(at=timedelta(hours=-30))
    run.finish_task("load", at=timedelta(hours=-29))
    run.finish("RUN_EXECUTION_ERROR", at=timedelta(hours=-28))
    run.repair(at=timedelta(hours=-5), tasks=["publish"])
    run.finish(at=timedelta(hours=-4))
    for _ in range(26):
        job.complete(end=timedelta(hours=-1))
    since_ms = stage.world.now_ms() - 31 * HOUR * 1000

    stage.world.run(stage.cluster.window_dag_run("backfill", Window(since_ms, since_ms + 4 * HOUR * 1000)))

    assert stage.launched == [[run.run_id]]

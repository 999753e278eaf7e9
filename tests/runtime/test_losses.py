"""Airflow deletes a barrier's state, a write fails, or a DAG run comes back long after its claim."""

from asyncio import Future, sleep
from datetime import timedelta
from functools import partial

import pytest

from airflow_provider_xws.core.model.errors import StateError, StoreDownError
from airflow_provider_xws.core.stored.records import Wait
from tests.simulation.periods.story import DAILY, Story, both_forms
from tests.simulation.stage import HOUR, MINUTE, Stage


async def retried(stage, claimant, form):
    wait = Wait(started_ms=stage.world.now_ms())
    again = partial(stage.cluster.claim, claimant._replace(tried_before=True), wait, watched=form == "asset")
    return await stage.cluster.on_worker(again)


@both_forms
def test_state_that_was_deleted_goes_on_from_its_last_claim_with_what_it_held(form):
    stage = Stage(2, group_by="day")

    def complete(job, day):
        return stage.jobs[job].complete(parameters={"day": day}).run_id

    async def script():
        held, first = complete(0, "mon"), [complete(0, "tue"), complete(1, "tue")]
        await sleep(3 * MINUTE)
        stage.cluster.kill_triggerer(down_seconds=HOUR)
        ready = [complete(0, "wed"), complete(1, "wed")]
        stage.cluster.store.delete_dag()
        await sleep(2 * HOUR)
        closing = complete(1, "mon")
        await sleep(3 * MINUTE)
        assert stage.launched == [first, ready, [held, closing]]
        assert "It goes on from its last claim" in stage.complaints

    stage.play(form, script)


def test_a_watcher_that_outlives_the_deletion_of_its_state_goes_on():
    stage = Stage(2)

    async def script():
        stage.cluster.store.delete_dag()
        held = stage.jobs[0].complete()
        await sleep(MINUTE)
        closing = stage.jobs[1].complete()
        await sleep(3 * MINUTE)
        assert stage.launched == [[held.run_id, closing.run_id]]

    stage.play("asset", script)


@both_forms
def test_each_dag_run_keeps_its_claim_through_two_losses(form):
    stage = Stage()
    stage.cluster.timeout_seconds = 5 * MINUTE

    async def script():
        for _ in range(2):
            stage.jobs[0].complete()
            await sleep(3 * MINUTE)
            stage.cluster.store.delete_dag()
            await sleep(11 * MINUTE)
        assert len(stage.launched) == 2
        for claimant, fired in stage.cluster.claims.items():
            assert (await retried(stage, claimant, form))[:2] == fired[:2]

    stage.play(form, script)


@both_forms
def test_a_period_launches_once_although_its_marker_failed_and_the_state_was_deleted(form):
    story = Story(1, **DAILY)
    store, write, failures = story.cluster.store, story.cluster.store.set, []

    async def fail_once(key, value):
        if key == "marker" and value["sequence"] == 1 and not failures:
            failures.append(key)
            raise StoreDownError("The Variable could not be written.")
        await write(key, value)

    async def script():
        store.set = fail_once
        run = story.jobs[0].complete()
        await sleep(15 * MINUTE)
        store.delete_dag()
        story.cluster.wake_sensor()
        await sleep(HOUR)
        assert (failures, story.launched) == (["marker"], [[run.run_id]])

    story.play(form, script)


def test_a_retry_finds_its_claim_behind_a_large_backlog():
    story = Story(10, **DAILY, poke_interval=30)
    for job in story.arguments["jobs"]:
        job["date_from"] = "day"
    story.cluster.take_arguments(story.arguments)

    async def script():
        story.cluster.timeout_seconds = MINUTE
        for back in range(200, 0, -1):
            day = f"{story.workspace.now() - timedelta(days=back):%Y-%m-%d}"
            for job in story.jobs:
                job.complete(parameters={"day": day})
        while len(story.cluster.claims) < 3:  # noqa: ASYNC110
            await sleep(1)
        claimant, fired = next(iter(story.cluster.claims.items()))
        assert (await retried(story, claimant, "sensor"))[:2] == fired[:2]

    story.play("sensor", script)


def test_a_dag_run_whose_receipt_has_made_room_for_later_ones_takes_no_other_firing():
    stage = Stage(poke_interval=600)
    stage.cluster.wait_for_termination = False

    async def script():
        for _ in range(521):
            stage.jobs[0].complete()
            await sleep(1)
        await sleep(3 * HOUR)
        claims = list(stage.cluster.claims.items())
        assert len(claims) == 521
        assert (await retried(stage, claims[21][0], "sensor"))[:2] == claims[21][1][:2]
        with pytest.raises(StateError, match="will not take another"):
            await retried(stage, claims[0][0], "sensor")

    stage.play("sensor", script)


@both_forms
def test_a_failure_of_four_days_ago_that_is_repaired_during_an_outage_fires(form):
    stage = Stage(poke_interval=1800, settings={"fast_checks_per_second": 0})

    async def script():
        failed = stage.jobs[0].complete("RUN_EXECUTION_ERROR", start=timedelta(seconds=-5))
        for _ in range(95):
            await sleep(HOUR)
            stage.jobs[0].complete()
        await sleep(HOUR)
        stage.cluster.kill_triggerer(down_seconds=HOUR)
        failed.repair()
        failed.finish(at=timedelta(minutes=10))
        await sleep(2 * HOUR)
        assert (len(stage.launched), stage.launched[-1]) == (96, [failed.run_id])

    stage.play(form, script)


@both_forms
def test_an_order_is_heard_after_a_read_of_the_index_has_hung(form):
    story = Story(**DAILY)

    async def script():
        run = story.jobs[0].complete()
        story.cluster.index_faults.append(Future)
        await sleep(15 * MINUTE)
        await story.order("waive", job="2", period="2027-01-15")
        await sleep(MINUTE)
        assert (story.cluster.index_faults, story.launched) == ([], [[run.run_id]])

    story.play(form, script)


@both_forms
def test_corrupt_orders_silence_no_alert_and_hold_the_firing(form):
    story = Story(**DAILY, due="09:00")
    story.cluster.on_alert, texts = story.cluster.receive, story.cluster.store.texts

    async def script():
        await story.order("drop", period="2027-01-16")
        good, texts["orders"] = texts["orders"], '{"format": 2, "orders": 7}'
        story.cluster.wake_sensor()
        await sleep(2 * HOUR)
        assert [alert.periods for alert in story.trace.alerts if alert.kind == "late"] == [["2027-01-15"]]

        runs = [job.complete().run_id for job in story.jobs]
        await sleep(HOUR)
        assert (story.launched, "is corrupt" in story.complaints) == ([], True)
        texts["orders"] = good
        await sleep(HOUR)
        assert story.launched == [runs]

    story.play(form, script)

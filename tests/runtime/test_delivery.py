"""The faults that event-driven DAGs are prone to."""

import asyncio
import json
from asyncio import sleep
from datetime import timedelta

import pytest

from airflow_provider_xws.polling.settings import NoMeter
from tests.simulation.processes import Process
from tests.simulation.stage import DAY, HOUR, MINUTE, Stage

both_forms = pytest.mark.parametrize("form", ["sensor", "asset"])


class Gauges(NoMeter):
    def gauge(self, name, value):
        setattr(self, name, value)


@both_forms
def test_a_condition_that_stays_true_gives_one_launch_and_then_silence(form):
    stage = Stage(2, poke_interval=120)

    async def script():
        runs = [job.complete() for job in stage.jobs]
        await sleep(5 * MINUTE)
        assert stage.launched == [[run.run_id for run in runs]]
        rings, writes = stage.times_of("ring"), stage.times_of("write")
        await sleep(HOUR)
        assert stage.times_of("write") == writes
        stage.cluster.kill_triggerer()
        await sleep(HOUR)
        assert (len(stage.launched), stage.times_of("ring")) == (1, rings)

    stage.play(form, script)


@both_forms
def test_a_run_longer_than_lookback_fires_once_across_restarts(form):
    stage = Stage(lookback=600, poke_interval=600, settings={"fast_checks_per_second": 0})
    stage.cluster.timeout_seconds = HOUR  # so that the sensor's stored cursor moves past the run's start

    async def script():
        run = stage.jobs[0].start()
        await sleep(MINUTE)
        stage.bury(stage.jobs[0])
        await sleep(3 * HOUR)
        stage.cluster.kill_triggerer(down_seconds=HOUR)
        await sleep(MINUTE)
        run.finish()
        await sleep(2 * HOUR)
        assert stage.launched == [[run.run_id]]
        rings = stage.times_of("ring")
        stage.cluster.kill_triggerer()
        await sleep(HOUR)
        assert (stage.launched, stage.times_of("ring")) == ([[run.run_id]], rings)

    stage.play(form, script)


@both_forms
def test_five_firings_in_one_second_launch_in_order_with_no_sixth_to_free_them(form):
    stage = Stage()
    stage.downstream.run_duration = 3 * MINUTE  # so the last four wait while the DAG is at max_active_runs

    async def script():
        runs = [stage.jobs[0].complete(end=timedelta(milliseconds=100 * number)) for number in range(5)]
        await sleep(25 * MINUTE)
        assert stage.launched == [[run.run_id] for run in runs]
        assert [run.code for run in stage.downstream.launched] == ["SUCCESS"] * 5

    stage.play(form, script)


def test_two_watchers_give_one_launch():
    stage = Stage()

    async def script():
        second = asyncio.create_task(Process(stage.cluster, "second triggerer").run(stage.cluster.watch_asset))
        await sleep(0.5)
        run = stage.jobs[0].complete()
        stage.cluster.event_fault_rate = 1  # events come late, so that both get to ring
        await sleep(10 * MINUTE)
        second.cancel()
        assert {"triggerer", "second triggerer"} <= {
            args[0] for _, level, _, args in stage.cluster.log.lines if level == "write"
        }
        assert stage.launched == [[run.run_id]]

    stage.play("asset", script)


@both_forms
@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda state: "not a record", "is corrupt"),
        (lambda state: {}, "is corrupt"),
        (lambda state: state | {"cursor": None}, "is corrupt"),
        (lambda state: state | {"cursor": [{}, {}, 0, []]}, "is corrupt"),
        (lambda state: state | {"format": 5}, "has format 5"),
        (None, "store is down"),
    ],
    ids=["text", "empty", "no cursor", "no lanes", "newer", "down"],
)
def test_state_that_cannot_be_read_never_gives_a_fresh_barrier(form, spoil, complaint):
    stage = Stage()
    store = stage.cluster.store

    async def script():
        first = stage.jobs[0].complete()
        await sleep(3 * MINUTE)
        good, store.down = store.texts["state"], spoil is None
        if spoil:
            store.texts["state"] = json.dumps(spoil(json.loads(good)))
        spoiled = store.texts["state"], store.texts.get("arming")
        stage.cluster.kill_triggerer()
        stage.cluster.start_asset_run()
        second = stage.jobs[0].complete()
        await sleep(10 * MINUTE)
        assert complaint in stage.complaints
        assert (store.texts["state"], store.texts.get("arming")) == spoiled
        assert stage.launched == [[first.run_id]]

        store.texts["state"], store.down = good, False
        await sleep(5 * MINUTE)
        assert stage.launched == [[first.run_id], [second.run_id]]

    stage.play(form, script)


@both_forms
@pytest.mark.parametrize(("days", "reported"), [(59, False), (61, True)])
def test_an_outage_longer_than_the_history_is_reported(form, days, reported):
    stage = Stage()
    stage.cluster.timeout_seconds = 100 * DAY

    async def script():
        stage.cluster.kill_triggerer(down_seconds=days * DAY)
        stage.jobs[0].complete(end=timedelta(hours=1))
        stage.jobs[0].complete(end=timedelta(days=30))
        await sleep(days * DAY + 10 * MINUTE)
        assert ("keeps only 60 d of history" in stage.complaints) == reported
        assert len(stage.launched) == (0 if reported else 2)

    stage.play(form, script)


@both_forms
def test_a_stuck_barrier_warns_once(form):
    stage = Stage(2, stuck_after=HOUR, poke_interval=300)

    def warnings():
        return stage.complaints.count("Stuck for more than 1 h")

    async def script():
        stage.jobs[0].complete()
        await sleep(55 * MINUTE)
        assert warnings() == 0
        await sleep(10 * MINUTE)
        assert warnings() == 1
        stage.jobs[0].complete()
        if form == "asset":  # a sensor's trigger can store nothing
            stage.cluster.kill_triggerer()
        await sleep(2 * HOUR)
        assert warnings() == 1

    stage.play(form, script)


@both_forms
def test_one_stuck_group_does_not_hide_the_next(form):
    stage = Stage(2, stuck_after=HOUR, group_by="day", poke_interval=300)

    async def script():
        for day in ("mon", "tue"):
            stage.jobs[0].complete(parameters={"day": day})
            await sleep(2 * HOUR)
        assert [stage.complaints.count(f"Stuck for more than 1 h at day={day}") for day in ("mon", "tue")] == [1, 1]

    stage.play(form, script)


def test_a_watcher_warns_once_of_a_job_that_is_gone():
    stage = Stage(poke_interval=300)

    async def script():
        stage.jobs[0].delete()
        await sleep(2 * HOUR)
        assert stage.complaints.count("Somebody has to act") == 1

    stage.play("asset", script)


@both_forms
@pytest.mark.parametrize("job_count", [1, 2])
@pytest.mark.parametrize("code", [None, "RUN_EXECUTION_ERROR"], ids=["no job ran", "all failed"])
def test_with_its_own_stuck_after_a_barrier_that_holds_nothing_is_stuck(form, job_count, code):
    stage = Stage(job_count, stuck_after=HOUR, poke_interval=300, settings={"meter": (gauges := Gauges())})

    async def script():
        for job in stage.jobs if code else ():
            job.complete(code)
        await sleep(55 * MINUTE)
        assert "Stuck" not in stage.complaints
        await sleep(2 * HOUR)
        assert (stage.complaints.count("Stuck for more than 1 h"), gauges.barriers_stuck) == (1, 1)
        for job in stage.jobs:
            job.complete()
        await sleep(55 * MINUTE)
        assert (len(stage.launched), stage.complaints.count("Stuck"), gauges.barriers_stuck) == (1, 1, 0)
        await sleep(10 * MINUTE)
        assert stage.complaints.count("Stuck") == 2

    stage.play(form, script)


@both_forms
def test_without_stuck_after_a_barrier_that_holds_nothing_stays_quiet(form):
    stage = Stage(2, poke_interval=HOUR, settings={"stuck_after_seconds": HOUR})
    stage.play(form, lambda: sleep(2 * DAY))
    assert "Stuck" not in stage.complaints


def test_a_firing_that_nobody_claims_is_stuck():
    stage = Stage(stuck_after=HOUR, poke_interval=300, settings={"meter": (gauges := Gauges())})

    async def script():
        stage.cluster.down_until = 3 * HOUR  # no worker starts, and the watcher goes on
        stage.jobs[0].complete()
        await sleep(55 * MINUTE)
        assert "Stuck" not in stage.complaints
        await sleep(HOUR)
        assert (stage.complaints.count("waits for a DAG run to claim it"), gauges.barriers_stuck) == (1, 1)
        assert json.loads(stage.cluster.store.texts["report"])["report"]["stuck_ms"] < stage.world.now_ms()
        await sleep(1.5 * HOUR)
        assert len(stage.launched) == 1

    stage.play("asset", script)


@both_forms
@pytest.mark.parametrize("key", ["state", "arming", "progress", "xws_launch"])
def test_two_false_absences_in_a_row_claim_and_launch_nothing_again(form, key):
    stage = Stage(2)
    stage.cluster.hides = lambda asked: asked == key

    async def script():
        expected = []
        for _ in range(3):
            held = stage.jobs[0].complete()
            await sleep(2 * MINUTE)
            stage.cluster.kill_triggerer()
            await sleep(2 * MINUTE)
            expected.append([held.run_id, stage.jobs[1].complete().run_id])
            await sleep(3 * MINUTE)
        assert (stage.launched, stage.complaints.count("The barrier is armed")) == (expected, 1)

    stage.play(form, script)


@both_forms
def test_a_gateway_that_hides_the_whole_store_is_an_outage(form):
    stage = Stage(2)

    async def script():
        held = stage.jobs[0].complete()
        stage.cluster.gateway_down = True
        stage.cluster.kill_triggerer()
        closing = stage.jobs[1].complete()
        await sleep(10 * MINUTE)
        assert "found no route" in stage.complaints
        stage.cluster.gateway_down = False
        await sleep(3 * MINUTE)
        assert stage.launched == [[held.run_id, closing.run_id]]

    stage.play(form, script)


def test_an_assets_state_that_is_gone_with_its_marker_while_its_other_keys_remain_is_an_error():
    stage = Stage(2)

    async def script():
        firing = [job.complete().run_id for job in stage.jobs]
        await sleep(3 * MINUTE)
        stage.jobs[0].complete()  # so that the watcher stores its progress
        await sleep(12 * MINUTE)
        del stage.cluster.store.texts["state"], stage.cluster.store.texts["marker"]
        stage.cluster.start_asset_run()
        await sleep(HOUR)
        assert "other records show that it had one" in stage.complaints
        assert stage.launched == [firing]

    stage.play("asset", script)

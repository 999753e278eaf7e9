"""Waves, backlogs and noisy neighbours, counted on the virtual clock. The loads are the benchmark's."""

import asyncio
from datetime import timedelta

import pytest

from airflow_provider_xws.core.model.errors import AccessError
from airflow_provider_xws.core.times import DAY, HOUR, MINUTE, SECOND
from airflow_provider_xws.runtime.records import BarrierRecords
from airflow_provider_xws.runtime.trigger import trigger_event
from airflow_provider_xws.runtime.watcher import watch
from airflow_provider_xws.testing import Fault
from benchmarks import rush
from benchmarks.rush import Night, log
from tests.simulation.stage import Stage
from tests.simulation.world import MemoryStore, succeeded


@pytest.mark.parametrize("form", ["windows", "cursors"])
def test_a_wave_of_sensors_shares_its_reads_and_is_never_throttled(form):
    figures = rush.wave_of(form, sensors=200)
    assert (figures["waiting"], figures["throttled"]) == (200, 0)
    assert figures["requests"] <= 16 * 10


def test_a_wave_of_sensors_that_check_on_their_workers_all_come_to_wait():
    figures = rush.wave_of("on workers", sensors=32)
    assert figures["waiting"] == 32
    assert figures["requests"] >= 32 * 10, "each reads each job for itself"


@pytest.mark.parametrize("others", [0, 6, 9])
def test_a_firing_is_confirmed_at_once_while_the_checks_fit_their_budget(others):
    night = Night()
    run, *going_on = (night.job().start() for _ in range(1 + others))
    run.finish(at=timedelta(seconds=40.5))  # the next tick is at 42 s

    async def scenario():
        waiting = [asyncio.create_task(night.fire([each.job])) for each in going_on]
        fired_at = await night.fire([run.job])
        assert not any(task.done() for task in waiting)
        return fired_at

    assert 1.5 < night.world.run(scenario()) - run.end_ms / SECOND < 2.5


def test_noisy_jobs_at_most_double_their_neighbours_delay():
    figures = rush.neighbours()
    assert figures["noisy"]["delay"] <= 2 * figures["calm"]["delay"]
    assert figures["noisy"]["remade"] <= 2 * 30


def test_a_ready_barrier_takes_its_turn_among_long_histories_which_cost_what_they_hold():
    seconds = rush.turn()
    assert seconds["ready"] <= 5 < 25 <= seconds["long"]
    assert rush.cold_read(14_000)["requests"] <= 12 * rush.cold_read(1400)["requests"]


def test_a_claims_cost_does_not_grow_with_the_backlog():
    short, long, longest = (rush.drain(firings, "worker", claims=1)["requests"] for firings in (50, 500, 5000))
    assert longest <= long <= 1.1 * short


@pytest.mark.parametrize(("form", "firings"), [("worker", 10), ("asset", 20)])
def test_ten_times_the_backlog_drains_for_at_most_twelve_times_the_requests(form, firings):
    assert rush.drain(10 * firings, form)["requests"] <= 12 * rush.drain(firings, form)["requests"]


def test_a_wave_of_assets_starts_few_spare_dag_runs_and_makes_lost_rings_good():
    figures = rush.rings(assets=200, seconds_per_run=2, lost=10)
    assert figures["once"] == 200
    assert figures["spare"] <= 10
    assert figures["seconds"] <= 200 * 2 + 120


def test_a_watcher_calls_the_store_as_often_as_the_advice_on_sizing_says():
    assert rush.store_calls() == {"to arm": 26, "for a firing": 15, "in an idle hour": 12}


def test_a_window_long_ago_is_not_read_up_to_now():
    night = Night()
    job = night.job(5000, 10)
    night.world.run(night.fire([job], 30 * DAY))
    assert night.requests <= 20


def test_a_sensor_is_warned_of_a_further_firing_that_lies_days_on():
    stage = Stage(2, poke_interval=600)

    async def script():
        stage.cluster.kill_triggerer(down_seconds=5 * 86400)
        for number in range(600):
            stage.jobs[0].complete(end=timedelta(minutes=10 * number + 5))
        for days in (1, 4):
            stage.jobs[1].complete(end=timedelta(days=days))
        await asyncio.sleep(5 * 86400 + 600)
        assert [fired.backlog for fired in stage.cluster.claims.values()] == [1, 0]

    stage.play("sensor", script)


@pytest.mark.parametrize(("hours", "minutes"), [(2, 20), (40, 70)])
def test_a_short_repair_among_many_failures_is_found_within_a_tenth_of_its_age_or_an_hour(hours, minutes):
    night = Night()
    job = night.job(1440, 2, "RUN_EXECUTION_ERROR")

    async def scenario():
        fired = asyncio.create_task(night.fire([job]))
        await asyncio.sleep(135)
        run = job.runs[-30 * hours]
        run.repair()
        run.finish()
        return await asyncio.wait_for(fired, 60 * minutes)

    assert night.world.run(scenario())


@pytest.mark.parametrize(
    ("options", "timeout_ms", "ends", "status"),
    [({}, 6 * MINUTE, 1, "fired"), ({"on_backlog": "latest"}, DAY, 2, "fired"), ({}, 6 * MINUTE, 0, "timeout")],
    ids=["a time-out", "the newest firing", "a workspace that is down"],
)
def test_a_sensor_never_ends_on_a_read_from_before_it_began(options, timeout_ms, ends, status):
    night = Night()
    job = night.job()
    if ends == 2:
        job.complete(end=timedelta(minutes=-5))

    async def scenario():
        other = asyncio.create_task(night.fire([job, night.job()], poke_interval=3600))
        await asyncio.sleep(10)
        run = job.complete()
        await asyncio.sleep(5)
        if not ends:
            night.workspace.inject(Fault.SERVER_ERROR, times=None)
        barrier = night.barrier([job], HOUR, poke_interval=3600, **options)
        wait = night.new_wait(barrier, timeout_ms)
        event = await trigger_event(night.triggerer, barrier, wait, log, None, handed_over=True)
        assert (event["status"], other.done()) == (status, False)
        assert str(run.run_id) in str(event["upstream_completions"]) if ends else "unreachable" in event["message"]

    night.world.run(scenario())


def test_a_sensor_whose_triggerer_restarts_in_a_passing_refusal_keeps_its_grace():
    stage = Stage()

    async def script():
        stage.jobs[0].complete()
        await asyncio.sleep(3600)  # the second DAG run has been handed over
        stage.workspace.inject(Fault.FORBIDDEN, times=None)
        stage.cluster.kill_triggerer()
        await asyncio.sleep(600)
        assert not stage.times_of("failure")

    stage.play("sensor", script)


def test_a_name_that_moves_to_a_job_with_a_long_history_is_followed():
    night = Night()
    old, new = night.job(name="sales"), night.job(300, 10, name="next")

    async def scenario():
        fired = asyncio.create_task(night.fire(["sales"]))
        await asyncio.sleep(100)
        old.name, new.name = "retired", "sales"
        new.complete()
        return await asyncio.wait_for(fired, 90)

    assert night.world.run(scenario())


def test_a_history_that_failed_goes_on_as_soon_as_a_sweep_shows_that_the_workspace_is_back():
    night = Night()
    job, others, handle = night.job(300, 10), [night.job() for _ in range(15)], night.workspace.handle

    def failing_history(request):
        if "job_id" in request.query and "start_time_to" in request.query and night.world.loop.time() < 150:
            night.workspace.inject(Fault.SERVER_ERROR)
        return handle(request)

    async def scenario():
        night.workspace.handle = failing_history
        waiting = asyncio.create_task(night.fire(others, poke_interval=300))
        await asyncio.wait_for(night.fire([job], HOUR, poke_interval=300), 330)
        assert not waiting.done()

    night.world.run(scenario())


def test_a_first_check_finds_a_deleted_job_that_sweeps_take_for_a_quiet_one():
    night = Night()
    job, others = night.job(), [night.job() for _ in range(15)]

    async def scenario():
        waiting = asyncio.create_task(night.fire([job, *others]))
        await asyncio.sleep(40)
        job.delete()
        await asyncio.sleep(100)
        barrier = night.barrier([job], HOUR)
        check = trigger_event(night.triggerer, barrier, night.new_wait(barrier), log, None, handed_over=True)
        assert ((await asyncio.wait_for(check, 5))["status"], waiting.done()) == ("pending", False)

    night.world.run(scenario())


def test_a_bad_job_is_an_error_and_no_time_out_for_a_trigger_that_starts_late():
    night = Night()
    barrier = night.barrier(["no such job"], HOUR)
    wait = night.new_wait(barrier, 10 * MINUTE)

    async def scenario():
        await asyncio.sleep(400)
        await trigger_event(night.triggerer, barrier, wait, log, None, handed_over=True)

    with pytest.raises(AccessError, match="no job of exactly that name"):
        night.world.run(scenario())


def test_assets_that_nobody_claims_do_not_delay_anothers_second_ring():
    night, rings = Night(), []
    stuck, job = night.job(), night.job()

    async def listen(upstream):
        records = BarrierRecords(MemoryStore(), "inputs", watched=True, dag_runs=succeeded)
        async for _ in watch(night.triggerer, night.barrier([upstream]), log, records):
            rings.extend([night.world.clock()] * (upstream is job))

    async def scenario():
        watchers = [asyncio.create_task(listen(upstream)) for upstream in [job, *[stuck] * 40]]
        for upstream in (stuck, job):
            await asyncio.sleep(400)
            upstream.complete()
        await asyncio.sleep(60)
        assert not any(watcher.done() for watcher in watchers)

    night.world.run(scenario())
    assert rings[1] - rings[0] <= 20

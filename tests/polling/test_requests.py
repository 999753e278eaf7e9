"""What reading costs, counted by the emulator on a virtual clock. The loads are the benchmark's."""

from collections import Counter
from dataclasses import replace
from statistics import median

import pytest

from airflow_provider_xws.core.times import DAY, HOUR, MINUTE, SECOND
from benchmarks import loads, virtual
from benchmarks.loads import JobKey, Load, PlannedRun, Waiter
from benchmarks.virtual import simulate
from benchmarks.workspaces import peak_share, per_cycle


def assert_sound(load, outcome):
    verdict = load.judge(outcome.fired)
    assert verdict["due"] > 0
    assert (verdict["missed"], verdict["extra"]) == (0, 0)
    assert all(arrival.status == 200 for arrival in outcome.arrivals)
    assert peak_share(outcome.arrivals) <= 0.5


def one_barrier_each(jobs, runs=(), seconds=120):
    keys = [JobKey(0, number + 1) for number in range(jobs)]
    return Load(keys, list(runs), [Waiter((key,), 0) for key in keys], 30, seconds)


def test_a_thousand_barriers_on_quiet_jobs_cost_ten_requests_a_cycle_and_then_all_fire():
    load = loads.quiet()
    outcome = simulate(load)
    assert_sound(load, outcome)
    assert outcome.warm_seconds <= 45
    assert max(per_cycle(outcome.arrivals, load, 50, 150)) <= 10
    assert len(outcome.delays) == 1000
    assert max(delay for _, delay in outcome.delays) <= 2 * load.poke_seconds


def test_two_thousand_jobs_are_warm_in_five_minutes_and_then_polled_in_sixty_requests():
    load = loads.mixed(barriers=200, watched=2000, workspaces=1, seconds=361, time_of_day_ms=2 * HOUR + 5 * MINUTE)
    outcome = simulate(load)
    assert_sound(load, outcome)
    assert outcome.warm_seconds <= 300
    assert 0 < max(outcome.per_cycle("poll")[10:]) <= 60


def test_ten_times_the_barriers_on_the_same_jobs_cost_no_more_polls():
    polls = virtual.tenfold(watched=50, seconds=300)
    assert 0 < polls["many"] <= polls["few"]


def test_two_hundred_awaited_runs_fire_in_a_tenth_of_a_poll_within_the_budget():
    load = replace(loads.awaited(), seconds=120)
    outcome = simulate(load)
    assert_sound(load, outcome)
    assert median(delay for _, delay in outcome.delays) <= load.poke_seconds / 10
    assert sum(outcome.per_cycle("fast_check")) <= 5 * 90 * load.workspaces


@pytest.mark.parametrize("per_second", [0, 0.5])
def test_fast_checks_keep_to_their_budget(per_second):
    runs = [PlannedRun(JobKey(0, n), n, -HOUR, DAY) for n in range(1, 101)]
    outcome = simulate(one_barrier_each(100, runs, 331), fast_checks_per_second=per_second)
    assert sum(outcome.per_cycle("fast_check")[1:]) == pytest.approx(300 * per_second, rel=0.05)


def test_a_check_of_runs_that_all_go_on_takes_one_request_for_each_twenty_five():
    runs = [PlannedRun(JobKey(0, n), n, -HOUR, DAY) for n in range(1, 51)]
    checks = simulate(one_barrier_each(50, runs, 151)).per_cycle("fast_check")
    assert 0 < max(checks[2:]) <= 10 * 2


def test_a_barrier_that_awaits_ten_runs_checks_one_of_them():
    load = one_barrier_each(10, [PlannedRun(JobKey(0, n), n, -HOUR, DAY) for n in range(1, 11)])
    outcome = simulate(replace(load, waiters=[Waiter(tuple(load.jobs), 0)]))
    assert 5 <= max(outcome.per_cycle("fast_check")) <= 10


def test_probes_keep_to_their_budget():
    outcome = simulate(one_barrier_each(100, seconds=931), probes_per_second=0.1)
    assert sum(outcome.per_cycle("probe")[11:]) == pytest.approx(600 * 0.1, rel=0.05)


def test_a_smaller_share_of_the_limits_is_kept():
    assert 0.15 < peak_share(simulate(one_barrier_each(100), rate_limit_share=0.25).arrivals) <= 0.25


@pytest.mark.parametrize(("jobs", "requests"), [(1, 1), (3, 1), (9, 1), (10, 2), (300, 2)])
def test_in_a_quiet_workspace_one_listing_serves_all_jobs_and_a_second_only_many(jobs, requests):
    assert simulate(one_barrier_each(jobs, seconds=151)).per_cycle("poll")[-2:] == [requests, requests]


def test_a_first_check_as_a_worker_makes_it_takes_three_requests_a_job():
    load = one_barrier_each(10, seconds=1)
    outcome = simulate(replace(load, waiters=[Waiter(tuple(load.jobs), 0)], poke_seconds=10), sweep="never")
    assert Counter(a.endpoint for a in outcome.arrivals if a.seconds < 9) == {
        "v2/Me": 1,
        "jobs/get": 10,
        "runs/list": 20,
    }


def test_a_barrier_that_waits_again_finds_its_jobs_still_read():
    runs = [PlannedRun(JobKey(0, 1), n, n * MINUTE, n * MINUTE + SECOND) for n in range(1, 4)]
    load = one_barrier_each(30, runs, seconds=270)
    outcome = simulate(load)
    assert_sound(load, outcome)
    assert sum(arrival.endpoint == "jobs/get" for arrival in outcome.arrivals) == 30


def test_memory_is_flat_over_days():
    figures = virtual.month(days=4)
    assert (figures["missed"], figures["extra"]) == (0, 0)
    assert figures["bytes_by_day"][-1] <= 1.1 * figures["bytes_by_day"][0]


def test_reports_reach_the_log_at_a_pace_that_a_triggerer_can_read(caplog, monkeypatch):
    monkeypatch.setattr(virtual.log, "disabled", False)
    caplog.set_level("INFO", virtual.log.name)
    load = replace(one_barrier_each(1, seconds=75), waiters=[Waiter((JobKey(0, 1),), 0)] * 200)
    written = []
    simulate(load, each_cycle=lambda _: written.append(len(caplog.records)))
    assert written == [0, pytest.approx(10 + 5 * 20, abs=3), 200]  # the starts take up ten seconds

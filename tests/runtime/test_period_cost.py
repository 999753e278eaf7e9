"""What `period` costs in requests and in bytes. The loads are the benchmark's, cut short."""

import pytest

from benchmarks import growth, periods


def test_it_makes_no_more_requests_than_a_barrier_without():
    dated, plain = (periods.requests(with_period=each, poke_seconds=600) for each in (True, False))
    assert dated["launches"] == plain["launches"] == 1
    assert dated["requests"] <= plain["requests"]


@pytest.mark.parametrize(("kind", "share"), [("quiet", 0.5), ("busy", 1.25)])
def test_a_day_of_the_close_against_a_loop_that_lists_each_job(kind, share):
    figures = periods.requests(with_period=True, kind=kind)
    assert figures["launches"] == 1
    assert figures["share"] <= share


def test_ten_times_the_backfill_writes_at_most_twelve_times_as_much():
    assert growth.backfill(400)["bytes"] <= 12 * growth.backfill(40)["bytes"]


@pytest.mark.parametrize("kind", growth.CLAIMS)
def test_a_claim_that_has_to_read_all_of_a_backlog_takes_a_request_for_each_page(kind):
    assert growth.claim_behind(300, kind) - growth.claim_behind(50, kind) <= 2 * 250 / 25 + 2


def test_a_deferred_sensors_arguments_fit_mysqls_column_at_each_limit():
    assert max(growth.deferred().values()) <= 65_535


def test_the_state_stays_under_64_kb():
    figures = periods.year(days=30)
    assert figures["once_each"]
    assert figures["bytes"] < 64_000 - 500 * 15  # each claim adds a time, up to 500


def test_a_job_that_is_broken_for_60_days_loses_nothing_within_256_kb():
    figures = periods.broken(good_days=1)
    assert figures["once_each"]
    assert figures["bytes"] < 256_000

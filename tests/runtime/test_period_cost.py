"""What `period` costs in requests and in bytes. The loads are the benchmark's, cut short."""

from benchmarks import periods


def test_it_makes_no_more_requests_than_a_barrier_without():
    dated, plain = (periods.requests(with_period=each, poke_seconds=600) for each in (True, False))
    assert dated["launches"] == plain["launches"] == 1
    assert dated["requests"] <= plain["requests"]


def test_the_state_stays_under_64_kb():
    figures = periods.year(days=30)
    assert figures["once_each"]
    assert figures["bytes"] < 64_000 - 500 * 15  # each claim adds a time, up to 500


def test_a_job_that_is_broken_for_60_days_loses_nothing_within_256_kb():
    figures = periods.broken(good_days=1)
    assert figures["once_each"]
    assert figures["bytes"] < 256_000

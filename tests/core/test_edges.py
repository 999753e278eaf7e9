"""The rules at their very edges, and the bounds on what a cursor remembers."""

from datetime import timedelta

import pytest

from airflow_provider_xws.core.engine.groups.replay import GROUP_LIFE_MS
from airflow_provider_xws.core.engine.interface import engine_of
from airflow_provider_xws.core.engine.periods.reading import OPTIONAL_GRACE_MS
from airflow_provider_xws.core.engine.periods.slots import LIFE_MS
from airflow_provider_xws.core.model.barrier import MAX_GROUP_CHARACTERS
from airflow_provider_xws.core.model.errors import HistoryError
from airflow_provider_xws.core.model.runs import HISTORY_MS
from airflow_provider_xws.core.orders import effect
from airflow_provider_xws.core.stored.records import Orders
from airflow_provider_xws.core.times import DAY as DAY_MS
from airflow_provider_xws.core.times import HOUR
from tests.core.dated import DATED, Close, Plain

FAILED = "RUN_EXECUTION_ERROR"
DAY = "2026-12-15"
ONE_MS_LATER = pytest.mark.parametrize("later", [0, 1])


def pair(**options):
    """B's run closes the day at 02:30."""
    close = Close({"A": DATED, "B": DATED}, **options)
    return close.run("A1", "12-16 01:00", date=DAY).run("B1", "12-16 02:00", date=DAY)


@ONE_MS_LATER
@pytest.mark.parametrize("behind", ["A", "AB"])
def test_a_period_is_final_only_once_each_job_is_read_after_its_close(later, behind):
    close = pair()
    close.down = dict.fromkeys(behind, close.ms("12-16 02:30") + later)
    assert len(close.read("12-16 09:00")) == later


@ONE_MS_LATER
def test_an_optional_job_that_cannot_be_read_has_a_little_grace(later):
    close = Close({"A": DATED, "B": DATED | {"optional": True}}, due="D+1 07:00").run("A1", "12-16 01:00", date=DAY)
    close.down = {"B": "12-16 06:00"}
    assert len(close.read(close.ms("12-16 07:00") + OPTIONAL_GRACE_MS + later)) == later


@ONE_MS_LATER
def test_a_run_that_ends_at_the_arming_is_new(later):
    plain, close = Plain("A"), Close({"A": DATED})
    end_ms = plain.ms("12-14 00:00") - 1 + later
    assert len(plain.ends("A1", end_ms).read("01:00")) == later
    assert len(close.run("A1", "12-13 23:00", end_ms, date="2026-12-13").read("12-14 01:00")) == later


@ONE_MS_LATER
def test_a_rerun_holds_a_period_if_it_began_by_its_close(later):
    close = pair()
    close.run("A2", close.ms("12-16 02:30") + later, "12-16 04:00", date=DAY)
    assert close.read("12-16 05:00") == [f"{DAY}: {'A1' if later else 'A2'} B1"]


@ONE_MS_LATER
def test_a_refire_waits_for_a_run_that_began_by_the_end_of_the_last(later):
    close = pair(on_rerun="refire").run("A2", "12-16 05:00", date=DAY)
    close.run("B2", close.ms("12-16 05:30") + later, "12-16 07:00", date=DAY)
    assert close.read("12-16 09:00")[1:] == [f"{DAY}: A2 B1"] * later + [f"{DAY}: A2 B2"]


def test_a_refire_waits_until_each_failed_rerun_is_made_good():
    close = pair(on_rerun="refire").run("A2", "12-16 05:00", date=DAY)
    close.run("A3", "12-16 05:10", code=FAILED, date=DAY).run("B2", "12-16 05:10", code=FAILED, date=DAY)
    close.run("A4", "12-16 07:00", date=DAY).run("B3", "12-16 09:00", date=DAY)
    assert close.read("12-16 08:00")[1:] == []
    assert close.read("12-16 10:00")[1:] == [f"{DAY}: A4 B3"]


def test_a_rerun_that_matches_is_no_failure_whatever_its_code():
    close = pair().run("A2", "12-16 01:45", "12-16 02:15", "SUCCESS_WITH_FAILURES", date=DAY)
    assert close.read("12-16 05:00") == [f"{DAY}: A2 B1"]


@ONE_MS_LATER
def test_an_open_period_expires(later):
    close = Close({"A": DATED, "B": DATED}).run("A1", "12-16 01:00", date=DAY)
    close.read("2027-01-20 00:00")
    end_ms = close.ms("12-16 00:00") + LIFE_MS + later
    assert len(close.run("B1", end_ms - HOUR, end_ms, date=DAY).read(end_ms + HOUR)) == 1 - later


@ONE_MS_LATER
def test_a_periods_last_rerun_is_forgotten(later):
    close = pair().run("A2", "12-17 01:00", date=DAY).run("A3", "12-20 01:00", date=DAY)
    close.read("2027-01-20 00:00")
    close.read(close.ms("12-20 01:30") + LIFE_MS + later)
    periods = close.state.cursor.periods
    assert (len(periods.outdated), len(periods.reruns_forgotten)) == (1 - later, later)


@ONE_MS_LATER
def test_an_open_group_expires(later):
    plain = Plain("AB", group_by="day").ends("A1", "01:00", day="mon")
    end_ms = plain.ms("01:00") + GROUP_LIFE_MS + later
    assert len(plain.ends("B1", end_ms, day="mon").read(end_ms + HOUR)) == 1 - later


def test_a_group_lasts_for_the_longest_max_age_and_then_expires_with_no_further_run():
    jobs = {"A": {"max_age": timedelta(days=3)}, "B": {"max_age": timedelta(days=1)}}
    plain = Plain(jobs, group_by="day").ends("A1", "01:00", day="mon")
    plain.read("12-16 12:00")
    assert list(plain.state.cursor.groups) == ["mon"]
    plain.read("12-17 01:05")
    assert list(plain.state.cursor.groups) == ["mon"], "a run that ended in time may yet be listed"
    plain.read("12-17 02:00")
    assert "expired after 3 d" in plain.notices[-1]


@ONE_MS_LATER
def test_a_value_of_group_by_has_a_limit(later):
    plain = Plain("A", group_by="day").ends("A1", "01:00", day="x" * (MAX_GROUP_CHARACTERS + later))
    assert (len(plain.read("02:00")), len(plain.notices)) == (1 - later, later)


@pytest.mark.parametrize("make", [lambda: Plain("A"), lambda: Close("A")])
def test_a_cursor_that_is_older_than_databricks_history_is_an_error(make):
    barrier = make()
    barrier.read("12-14 00:00")
    cursor, last_ms = barrier.state.cursor, barrier.ms("12-14 00:00") + HISTORY_MS
    barrier.evaluation(barrier.last.barrier, cursor, last_ms)
    with pytest.raises(HistoryError):
        barrier.evaluation(barrier.last.barrier, cursor, last_ms + 1)


@pytest.mark.parametrize("later", [-1, 0])
def test_a_day_off_has_passed_at_its_end(later):
    close = Close("A", days="MON-FRI", armed="12-19 12:00")
    close.read(close.ms("12-20 00:00") + later)
    assert len(close.state.cursor.periods.days_off) == 1 + later


# What a cursor remembers


def followed(barrier, time, job=0):
    barrier.read(time)
    return sorted(barrier.names[run_id] for _, run_id in list(barrier.state.cursor.lanes.values())[job].follow)


def failing(count, jobs="AB", **options):
    plain = Plain({letter: {} for letter in jobs}, **options)
    for number in range(count):
        plain.ends(f"A{number:02}", plain.ms("01:00") + number * HOUR, FAILED, mode="real")
    return plain


@pytest.mark.parametrize(("job_count", "count"), [(2, 10), (50, 6), (100, 3)])
def test_old_failures_are_followed_within_a_bound(job_count, count):
    plain = failing(12, [chr(ord("A") + number) for number in range(job_count)])
    assert followed(plain, "12-20 00:00") == [f"A{number:02}" for number in range(12 - count, 12)]


def test_a_failure_that_was_made_good_is_followed_for_two_weeks():
    plain = failing(1).ends("A1", "02:00").ends("A2", "03:00", FAILED)
    assert followed(plain, plain.ms("01:00") + 14 * DAY_MS - 1) == ["A00", "A2"]
    assert followed(plain, plain.ms("01:00") + 14 * DAY_MS) == ["A2"]


def test_a_failure_with_other_parameters_is_not_followed():
    plain = failing(1, match_parameters={"mode": "real"}).ends("A1", "02:00", FAILED, mode="trial")
    assert followed(plain, "12-20 00:00") == ["A00"]


def test_a_run_by_hand_repeats_a_scheduled_run_that_databricks_no_longer_lists():
    close = Close("A").run("A0", "12-14 22:00", trigger="PERIODIC")
    close.run("A1", "12-15 22:00", code=FAILED, trigger="PERIODIC").run("A9", "12-15 23:00", code=FAILED).read(
        "12-16 05:00"
    )
    close.runs.clear()
    assert close.run("A2", "12-16 08:00", trigger="ONE_TIME").read("12-16 09:00")[1:] == [f"{DAY}: A2"]


@pytest.mark.parametrize(
    ("runs", "is_needed"),
    [([("A1", "01:00")], False), ([("A1", "01:00", FAILED)], True), ([("A1", "01:00"), ("A2", "02:00")], True)],
    ids=["held", "no match", "replaced"],
)
def test_passing_over_a_run_calls_for_a_checkpoint(runs, is_needed):
    plain = Plain("AB")
    plain.read("00:30")
    old = plain.state.cursor
    for run in runs:
        plain.ends(*run)
    plain.read("05:00")
    assert engine_of(old).needs_checkpoint(old, plain.state.cursor) == is_needed


@pytest.mark.parametrize(("code", "is_needed"), [("SUCCESS", False), (FAILED, True)])
def test_the_slot_of_a_failure_has_to_be_stored_before_a_repair_moves_its_start(code, is_needed):
    close = Close("AB")
    close.read("12-14 00:30")
    old = close.state.cursor
    close.run("A1", "12-14 01:00", code=code).read("12-14 05:00")
    assert engine_of(old).needs_state(old, close.state.cursor, close.last.snapshots) == is_needed


def test_a_second_firing_that_nobody_has_claimed_leaves_its_period_outdated():
    close = pair().order("redo", "12-16 06:00", DAY).run("A2", "12-16 06:10", date=DAY)
    close.orders = Orders(orders=(close.orders.orders[0]._replace(at_ms=close.ms("12-16 07:00")),))
    progress = effect.reconsidered(close.last.barrier, close.state, None, close.stored)
    verdict = close.evaluation(close.last.barrier, progress.cursor, close.ms("12-16 08:00")).verdict
    assert verdict.unsettled.periods.outdated == {DAY: (close.ms("12-16 06:40"), 0)}
    assert verdict.cursor.periods.outdated == {}


def test_a_weekly_run_that_ends_between_two_days_closes_counts_only_for_the_second():
    close = Close({"A": DATED, "B": DATED | {"every": "week"}}).run("B1", "12-14 01:00", date=DAY)
    close.run("A1", "12-16 01:00", date=DAY).run("B2", "12-16 02:00", date=DAY).run(
        "A2", "12-16 03:00", date="2026-12-16"
    )
    assert close.read("12-17 00:00") == [f"{DAY}: A1 B1", "2026-12-16: A2 B2"]


def test_an_optional_jobs_rerun_holds_only_until_due_and_a_required_ones_beyond():
    for options, count in [({"optional": True}, 1), ({}, 0)]:
        close = Close({"A": DATED | options, "B": DATED}, due="D+1 07:00").run("A1", "12-16 01:00", date=DAY)
        close.run("A2", "12-16 01:45", "12-16 12:00", date=DAY).run("B1", "12-16 02:00", date=DAY)
        assert len(close.read("12-16 08:00")) == count


@pytest.mark.parametrize(
    ("job", "earliest"),
    [
        (DATED, "12-14 23:00"),
        (DATED | {"date_offset": timedelta(days=-1)}, "12-14 23:00"),
        (DATED | {"date_offset": timedelta(days=1)}, "12-13 23:00"),
        ({}, "12-14 06:00"),
    ],
    ids=["by a parameter", "for the day before", "for the day after", "by its start"],
)
def test_how_far_back_a_wait_for_one_date_reads(job, earliest):
    close = Close({"A": job}, lookback=3600)
    barrier = close.arguments.barrier(close.arguments.window({"for_date": DAY}))
    assert engine_of(barrier).window_cursor(barrier).floor_ms == close.ms(earliest)

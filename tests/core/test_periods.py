"""The rules of a barrier with `period`. December 14, 2026 is a Monday."""

from datetime import timedelta

import pytest

from airflow_provider_xws.core.calendar.periods import labelled, overlapping
from airflow_provider_xws.core.explain.report import report_of
from airflow_provider_xws.core.model.errors import ArgumentError
from airflow_provider_xws.core.stored import current
from airflow_provider_xws.core.times import MINUTE
from tests.core.dated import DATED, NEXT_MORNING, Close

FAILED = "RUN_EXECUTION_ERROR"
OPTIONAL = {"optional": True}


@pytest.fixture(params=["read", "watch"])
def fired(request):
    """The firings, seen once after an outage or all along. They are the same."""
    return lambda close, time="12-22 00:00": getattr(close, request.param)(time)


def pair(**options):
    """Both jobs have run for Tuesday, on Wednesday morning."""
    close = Close({"A": DATED, "B": DATED}, **options)
    return close.run("A1", "12-16 01:00", date="2026-12-15").run("B1", "12-16 02:00", date="2026-12-15")


# Slots


def test_each_job_has_its_own_way_to_date_a_run(fired):
    close = Close({"A": {"date_from": "day"}, "B": {"date_from": "d", "date_format": "%d.%m.%Y"}, "C": NEXT_MORNING})
    close.run("A1", "12-17 04:00", day="20261216").run("B1", "12-18 04:00", d="16.12.2026").run("C1", "12-17 02:00")
    assert fired(close) == ["2026-12-16: A1 B1 C1"]


def test_a_run_is_dated_by_its_local_start_however_long_it_takes(fired):
    close = Close("AB").run("A1", "12-15 23:15+00:00", "12-17 08:00").run("B1", "12-17 01:00").run("B2", "12-16 01:00")
    assert fired(close) == ["2026-12-16: A1 B2"]


@pytest.mark.parametrize(
    ("date", "day"),
    [
        ("2026-12-15T00:00:00Z", "2026-12-15"),
        ("2026-12-15T00:00+09:00", "2026-12-15"),
        ("2026-12-15T00:01Z", "2026-12-14"),
    ],
)
def test_midnight_at_any_offset_is_that_date_and_any_other_time_is_converted(date, day):
    close = Close({"A": DATED}, timezone="America/New_York").run("A1", "12-16 01:00", date=date)
    assert close.read("12-17 00:00") == [f"{day}: A1"]
    assert close.for_date(date, "12-17 00:00") == f"{day}: A1"


def test_midnight_in_utc_is_a_moment_for_an_hourly_slot():
    close = Close({"A": DATED}, period="hour", timezone="America/New_York")
    assert close.run("A1", "12-14 20:00", date="2026-12-15T00:00Z").read("12-15 00:00") == [
        "2026-12-14T19:00-05:00: A1"
    ]


def test_an_offset_moves_the_turn_of_the_day(fired):
    close = Close({"A": {"date_offset": timedelta(hours=-4)}}).run("A1", "12-16 03:59").run("A2", "12-16 04:00")
    assert fired(close) == ["2026-12-15: A1", "2026-12-16: A2"]


@pytest.mark.parametrize(
    ("trigger", "start", "day"),
    [
        ("ONE_TIME", "08:00", "2026-12-15"),
        ("RETRY", "15:59", "2026-12-15"),
        ("ONE_TIME", "16:00", "2026-12-16"),
        ("PERIODIC", "08:00", "2026-12-16"),
        ("RUN_JOB_TASK", "08:00", "2026-12-16"),
    ],
)
def test_a_run_that_a_person_starts_soon_after_a_scheduled_one_is_for_its_slot(fired, trigger, start, day):
    close = Close("A").run("A1", "12-15 22:00", code=FAILED, trigger="PERIODIC")
    assert fired(close.run("A2", f"12-16 {start}", trigger=trigger)) == [f"{day}: A2"]


@pytest.mark.parametrize(
    ("runs", "hours"),
    [
        ([("01:05", "SUCCESS"), ("02:05", "SUCCESS")], ["+02:00: A0", "+01:00: A1"]),
        ([("00:05", "SUCCESS"), ("01:05", "SUCCESS")], ["+02:00: A0", "+01:00: A1"]),
        ([("09:00", "SUCCESS"), ("09:01", "SUCCESS")], ["+02:00: A0", "+01:00: A1"]),
        ([("01:05", FAILED), ("02:05", "SUCCESS")], ["+01:00: A1"]),
        ([("01:05", FAILED), ("01:40", "SUCCESS"), ("02:15", "SUCCESS")], ["+02:00: A1", "+01:00: A2"]),
    ],
    ids=["after the hour", "within the hour", "backfilled", "the first failed", "the first is retried"],
)
def test_two_runs_that_name_the_hour_which_comes_twice_fill_both_in_order(fired, runs, hours):
    close = Close({"A": DATED}, period="hour", armed="10-25 00:00", lookback=0)
    for number, (start, code) in enumerate(runs):
        close.run(f"A{number}", f"10-25 {start}+00:00", code=code, date="2026-10-25T02:00")
    assert fired(close, "10-25 12:00") == [f"2026-10-25T02:00{hour}" for hour in hours]


def test_a_date_that_cannot_be_read_is_reported_and_opens_nothing(fired):
    close = Close({"A": DATED}).run("A1", "12-15 01:00", date="03/04/2026").run("A2", "12-15 02:00", date="9999-12-31")
    close.run("A3", "12-15 03:00").run("A4", "12-15 04:00", date="2026-12-14")
    assert fired(close) == ["2026-12-14: A4"]
    assert "date='03/04/2026', which is not a date" in close.report
    assert not close.state.cursor.groups


def test_the_latest_match_stands_and_a_scheduled_runs_failure_erases_nothing(fired):
    close = Close("AB").run("A1", "12-15 01:00").run("A2", "12-15 02:00")
    close.run("A3", "12-15 03:00", code=FAILED, trigger="PERIODIC")
    assert fired(close.run("B1", "12-15 04:00")) == ["2026-12-15: A2 B1"]


# Needs


def test_days_off_of_a_job_and_of_the_barrier(fired):
    close = Close({"A": {}, "B": {"days": "TUE-SUN", "holidays": "2026-12-16"}}, days="MON-SAT")
    for day in range(14, 21):
        close.run(f"A{day}", f"12-{day} 05:00")
    assert fired(close.run("B20", "12-20 06:00")) == ["2026-12-14: A14", "2026-12-16: A16"]


@pytest.mark.parametrize(("day", "count"), [("2026-03-29", 23), ("2026-06-01", 24), ("2026-10-25", 25)])
@pytest.mark.parametrize("lacks_one", [False, True])
def test_a_day_needs_each_of_its_hours(fired, day, count, lacks_one):
    close, period = Close({"A": {"every": "hour"}}, armed=f"{day} 00:00"), labelled("Europe/Berlin", day)
    hours = list(overlapping("Europe/Berlin", "hour", *period[:2]))
    for number, hour in enumerate(hours):
        if not (lacks_one and number == 3):
            close.run(f"A{number}", hour.start_ms + 10 * MINUTE)
    whole = f"{day}: " + " ".join(f"A{number}" for number in range(count))
    assert fired(close, period.end_ms + MINUTE) == ([] if lacks_one else [whole])
    assert lacks_one or [c.slot for c in close.receipts[day].firing.completions] == [hour.label for hour in hours]


def test_one_weekly_run_serves_its_days_and_a_second_refires_none(fired):
    close = Close({"A": {}, "B": {"every": "week"}}, on_rerun="refire")
    close.run("A1", "12-15 01:00").run("A0", "12-14 09:00").run("B1", "12-16 12:00").run("B2", "12-17 12:00")
    close.run("A2", "12-20 01:00").run("A3", "12-21 01:00")
    assert fired(close) == ["2026-12-14: A0 B1", "2026-12-15: A1 B1", "2026-12-20: A2 B2"]


def test_a_week_needs_its_working_days(fired):
    close = Close({"A": {"every": "day"}}, period="week", days="MON,WED,FRI", holidays=["2026-12-18"])
    close.run("A1", "12-14 20:00").run("A2", "12-15 20:00").run("A3", "12-16 20:00")
    assert fired(close) == ["2026-W51: A1 A3"]


def test_a_week_that_straddles_two_months_serves_both(fired):
    close = Close({"A": {"every": "week"}}, period="month", armed="09-02 00:00")
    for number in range(9):
        close.run(f"A{number}", close.ms("09-02 12:00") + number * 7 * 24 * 60 * MINUTE)
    assert fired(close, "10-29 00:00") == ["2026-09: A0 A1 A2 A3 A4", "2026-10: A4 A5 A6 A7 A8"]


# Firing


def test_periods_fire_as_they_close(fired):
    close = pair().run("A0", "12-15 01:00", date="2026-12-14").run("B0", "12-19 01:00", date="2026-12-14")
    assert fired(close) == ["2026-12-15: A1 B1", "2026-12-14: A0 B0"]


def test_a_period_with_only_coarser_slots_waits_for_its_start(fired):
    close = Close({"A": {"days": "MON-FRI"}, "B": {"every": "week"}}).run("B1", "12-16 01:00")
    assert fired(close, "12-18 23:59") == []
    assert close.last.verdict.diagnosis.confirm_ms == close.ms("12-19 00:00")
    assert fired(close, "12-20 00:01") == ["2026-12-19: B1", "2026-12-20: B1"]


def test_an_unreadable_job_holds_only_the_periods_that_need_it():
    close = Close({"A": {}, "B": {"days": "MON-FRI"}}).run("B1", "12-18 01:00")
    close.run("A1", "12-18 03:00").run("A2", "12-18 05:00").run("A3", "12-19 03:00")
    close.down["B"] = "12-18 00:00"
    assert close.watch("12-19 12:00") == ["2026-12-19: A3"]
    close.down.clear()
    assert close.read("12-19 13:00")[1:] == ["2026-12-18: A1 B1"]
    assert "2026-12-18 is outdated" in close.report


def test_an_open_period_expires_after_60_days(fired):
    close = Close({"A": DATED, "B": DATED}, armed="06-01 00:00").run("A1", "06-02 01:00", date="2026-06-01")
    close.run("A2", "06-03 01:00", date="2026-06-02").read("06-30 00:00")
    close.run("B1", "08-01 12:00", date="2026-06-01").run("B2", "08-01 13:00", date="2026-06-02")
    assert fired(close, "08-03 00:00") == ["2026-06-02: A2 B2"]
    assert sum("2026-06-01" in notice and "expired after 60 d" in notice for notice in close.notices) == 1
    assert fired(close.run("A3", "08-04 01:00", date="2026-06-01"), "08-05 00:00")[1:] == ["2026-06-01: A3 B1"]


# Reruns that hold a period


def rerun_of_a(start, end, code="SUCCESS", **options):
    """B's run, the period's last, ends at 02:30."""
    return pair(**options).run("A2", f"12-16 {start}", f"12-16 {end}", code, date="2026-12-15")


def test_a_period_waits_for_the_rerun_that_is_active_as_its_last_job_ends(fired):
    close = rerun_of_a("02:00", "04:00").run("B2", "12-16 03:00", "12-16 09:00", date="2026-12-15")
    assert fired(close, "12-16 03:59") == []
    assert "job 65 on connection 'c' has been run again for 2026-12-15: run 100000000000003 is" in close.report
    assert fired(close, "12-16 04:01") == ["2026-12-15: A2 B1"], "B2 started later, and does not prolong the wait"


@pytest.mark.parametrize("end", ["02:00", "04:00"], ids=["before the last job", "after it"])
def test_after_a_failed_rerun_a_period_waits_for_a_success(fired, end):
    close = rerun_of_a("01:40", end, FAILED).run("A3", "12-20 01:00", date="2026-12-15")
    assert fired(close, "12-19 12:00") == []
    assert fired(close) == ["2026-12-15: A3 B1"]


def test_a_run_that_starts_during_the_wait_and_fails_holds_nothing(fired):
    close = rerun_of_a("02:00", "04:00").run("B2", "12-16 03:00", code=FAILED, date="2026-12-15")
    assert fired(close) == ["2026-12-15: A2 B1"]


def test_a_run_with_other_parameters_is_no_rerun(fired):
    close = Close({"A": DATED | {"match_parameters": {"mode": "final"}}, "B": DATED})
    close.run("A1", "12-16 01:00", date="2026-12-15", mode="final").run("B1", "12-16 02:00", date="2026-12-15")
    assert fired(close.run("A2", "12-16 01:40", code=FAILED, date="2026-12-15", mode="trial")) == ["2026-12-15: A1 B1"]


def test_the_rerun_of_a_longer_slot_holds_nothing(fired):
    close = Close({"A": {"every": "week"}, "B": {}}).run("A1", "12-14 01:00").run("A2", "12-15 01:00", code=FAILED)
    assert fired(close.run("B1", "12-15 03:00")) == ["2026-12-15: A1 B1"]


def test_the_rerun_of_an_optional_job_holds_only_until_due(fired):
    close = (
        Close({"A": OPTIONAL, "B": {}}, due="18:00").run("A1", "12-15 01:00").run("A2", "12-15 02:00", "12-15 23:00")
    )
    assert fired(close.run("B1", "12-15 03:00"), "12-15 17:59") == []
    assert fired(close, "12-15 18:01") == ["2026-12-15: A1 B1"]


def test_a_refire_waits_for_a_success_after_a_rerun_that_failed_meanwhile(fired):
    close = pair(on_rerun="refire").run("A2", "12-18 09:00", date="2026-12-15")
    close.run("B2", "12-18 09:20", code=FAILED, date="2026-12-15").run("B3", "12-20 09:00", date="2026-12-15")
    assert fired(close, "12-19 12:00") == ["2026-12-15: A1 B1"]
    assert "It fires again once those have succeeded, or are waived." in close.report
    assert fired(close)[1:] == ["2026-12-15: A2 B3"]


@pytest.mark.parametrize("start", ["02:00", "02:45"], ids=["before the last job's end", "after it"])
def test_for_date_waits_for_a_rerun_too(start):
    close = rerun_of_a(start, "04:00")
    assert [close.for_date("2026-12-15", f"12-16 {time}") for time in ("03:00", "05:00")] == [None, "2026-12-15: A2 B1"]


# Optional jobs


@pytest.mark.parametrize(
    ("required", "optional", "now", "expected"),
    [
        ("01:00", "06:00", "07:00", ["2026-12-15: A1 B1"]),
        ("01:00", "06:31", "06:59", []),
        ("01:00", "06:31", "12:00", ["2026-12-15: A1 -B"]),
        ("09:00", "08:00", "12:00", ["2026-12-15: A1 B1"]),
        ("09:00", "09:01", "12:00", ["2026-12-15: A1 -B"]),
    ],
)
def test_an_optional_job_is_waited_for_until_due(fired, required, optional, now, expected):
    close = Close({"A": NEXT_MORNING, "B": NEXT_MORNING | OPTIONAL}, due="D+1 07:00")
    close.run("A1", f"12-16 {required}").run("B1", f"12-16 {optional}")
    assert fired(close, f"12-16 {now}") == expected


def test_due_in_working_days_waits_over_the_weekend(fired):
    close = Close({"A": {}, "B": DATED | OPTIONAL}, days="MON-FRI", due="B+1 09:00").run("A1", "12-18 20:00")
    assert fired(close.run("B1", "12-21 08:00", date="2026-12-18")) == ["2026-12-18: A1 B1"]


def test_an_optional_job_that_cannot_be_read_holds_it_for_under_a_minute():
    close = Close({"A": {}, "B": OPTIONAL}, due="18:00").run("A1", "12-15 01:00")
    close.down["B"] = "12-15 12:00"
    assert close.read("12-15 18:00:10") == []
    assert close.last.verdict.diagnosis.confirm_ms == close.ms("12-15 18:00:30")
    assert close.read("12-15 18:00:31") == ["2026-12-15: A1 -B"]


# Reruns


def test_a_rerun_is_reported(fired):
    close = pair().run("A2", "12-18 09:00", date="2026-12-15")
    assert fired(close) == ["2026-12-15: A1 B1"]
    assert "2026-12-15 is outdated" in close.report


def test_a_refire_keeps_the_unchanged_runs(fired):
    close = pair(on_rerun="refire").run("B2", "12-18 09:00", date="2026-12-15")
    close.run("A2", "12-19 09:00", date="2026-12-15")
    assert fired(close) == ["2026-12-15: A1 B1", "2026-12-15: A1 B2", "2026-12-15: A2 B2"]
    assert len({receipt.claim.firing_id for receipt in close.history}) == 3
    assert "outdated" not in close.report


def test_a_refire_waits_until_no_run_of_the_period_is_active(fired):
    close = pair(on_rerun="refire").run("A2", "12-18 09:00", date="2026-12-15")
    close.run("B2", "12-18 09:20", code=FAILED, date="2026-12-15").run("B3", "12-18 09:45", date="2026-12-15")
    close.run("B4", "12-18 10:00", "12-25 00:00", date="2026-12-16")
    assert fired(close) == ["2026-12-15: A1 B1", "2026-12-15: A2 B3"]


def test_a_late_optional_run_refires(fired):
    close = Close({"A": {}, "B": OPTIONAL}, due="12:00", on_rerun="refire")
    close.run("A1", "12-15 01:00").run("A2", "12-15 13:00").run("B1", "12-15 15:00")
    assert fired(close) == ["2026-12-15: A1 -B", "2026-12-15: A2 -B", "2026-12-15: A2 B1"]


def test_latest_takes_a_period_once_with_its_newest_runs_and_drops_no_other():
    close = pair(on_rerun="refire", on_backlog="latest").run("A2", "12-19 09:00", date="2026-12-15")
    close.run("A3", "12-17 01:00", date="2026-12-16").run("B3", "12-17 02:00", date="2026-12-16")
    assert close.read("12-22 00:00") == ["2026-12-15: A2 B1", "2026-12-16: A3 B3"]


@pytest.mark.parametrize("on_rerun", ["report", "refire"])
def test_january_does_not_fire_as_new_in_april_without_its_receipt(on_rerun):
    close = Close({"A": DATED, "B": DATED}, armed="01-10 00:00", on_rerun=on_rerun)
    close.run("A1", "01-13 01:00", date="2026-01-12").run("B1", "01-13 02:00", date="2026-01-12")
    for time in ("01-14 00:00", "03-01 00:00", "04-10 00:00"):
        close.read(time)
    close.receipts.clear()
    close.run("A2", "04-20 01:00", date="2026-01-12").run("B2", "04-20 01:10", date="2026-01-12")
    assert close.watch("04-21 00:00") == ["2026-01-12: A1 B1"]
    assert "2026-01-12 is outdated" in close.report
    assert ("use a sensor with for_date" in close.report) == (on_rerun == "refire")


# Arming


def test_arming_keeps_the_night_under_way_and_skips_what_is_complete(fired):
    close = Close("AB", armed="12-16 03:00", on_rerun="refire").run("A1", "12-15 01:00").run("B1", "12-15 04:00")
    close.run("B2", "12-15 06:00").run("A2", "12-16 01:00").run("B3", "12-16 04:00")
    assert fired(close, "12-16 12:00") == ["2026-12-16: A2 B3"]
    assert "2026-12-15 is skipped at arming" in close.report


def test_the_arming_keeps_the_runs_of_a_skipped_period(fired):
    close = pair(armed="12-16 12:00", on_rerun="refire").run("A2", "12-18 01:00", date="2026-12-15")
    assert fired(close) == ["2026-12-15: A2 B1"]
    assert not close.state.cursor.periods.skipped


def test_an_old_period_takes_only_runs_since_the_arming(fired):
    close = Close({"A": DATED, "B": DATED}).run("A1", "12-13 01:00", date="2026-11-20")
    assert fired(close.run("B1", "12-15 01:00", date="2026-11-20"), "12-16 00:00") == []
    assert "It is an old period" in close.report
    assert fired(close.run("A2", "12-17 01:00", date="2026-11-20")) == ["2026-11-20: A2 B1"]


def test_arming_before_a_month_is_due_keeps_that_month(fired):
    monthly = DATED | {"every": "month"}
    close = Close({"A": monthly, "B": monthly}, period="month", days="MON-FRI", due="B+5 12:00", armed="12-08 09:00")
    close.run("A1", "11-30 22:00", date="2026-11").run("B1", "12-09 02:00", date="2026-11-30")
    assert fired(close) == ["2026-11: A1 B1"]


# One date


def test_for_date_takes_the_newest_runs_of_that_period_alone():
    close = pair().run("A2", "12-20 01:00", date="2026-12-15").run("A3", "12-15 01:00", date="2026-12-14")
    assert close.for_date("2026-12-15", "12-22 00:00") == "2026-12-15: A2 B1"
    assert close.for_date("2026-12-14T23:30Z", "12-17 00:00") == "2026-12-15: A1 B1"
    assert close.for_date(20261214, "12-22 00:00") is None
    assert close.report.startswith("2026-12-14 has 1 of 2 runs.")


def test_for_date_finds_the_restatement_of_a_period_that_databricks_has_forgotten():
    close = Close({"A": DATED})
    assert close.for_date("2026-01-12", "12-22 00:00") is None
    assert "Databricks keeps runs for 60 d" in close.report
    assert close.run("A1", "12-20 01:00", date="2026-01-12").for_date("2026-01-12", "12-22 00:00") == "2026-01-12: A1"


def test_each_dag_run_has_its_own_firing_for_a_date():
    ids = [pair().firing_id("2026-12-15", "12-22 00:00", dag_run) for dag_run in ("first", "first", "second")]
    assert ids[0] == ids[1] != ids[2]


@pytest.mark.parametrize(
    ("period", "for_date", "error"),
    [
        ("day", "2026-12", "is a whole month"),
        ("day", "12/01/2026", "is not a date"),
        ("hour", "2026-12-24", "is a whole day"),
        ("hour", "2026-10-25T02:30", "occurs twice"),
    ],
)
def test_for_date_must_name_one_period(period, for_date, error):
    with pytest.raises(ArgumentError, match=error):
        Close("A", period=period).for_date(for_date, "12-22 00:00")


# Edits


def test_a_new_calendar_applies_to_open_periods_and_a_past_day_off_stays_one():
    close = Close("AB", days="MON-FRI", due="D+1 07:00").run("A1", "12-18 01:00")
    for day in (19, 20):
        close.run(f"A{day}", f"12-{day} 01:00").run(f"B{day}", f"12-{day} 02:00")
    close.edit("12-20 12:00", {"A": {}, "B": OPTIONAL}, days="MON-SUN")
    assert close.read("12-20 13:00") == ["2026-12-18: A1 -B", "2026-12-20: A20 B20"]
    assert close.state.arming.generation == 1


def test_turning_refire_on_fires_no_earlier_rerun():
    close = pair().run("A2", "12-18 09:00", date="2026-12-15")
    close.edit("12-19 00:00", on_rerun="refire")
    assert close.read("12-22 00:00") == ["2026-12-15: A1 B1"]


def test_other_jobs_arm_again_skip_nothing_and_repeat_nothing():
    close = pair().run("A2", "12-17 01:00", date="2026-12-16").run("A3", "12-17 02:00", date="2026-10-01")
    close.run("C1", "12-16 03:00", date="2026-12-15").run("C2", "12-17 03:00", date="2026-12-16")
    close.run("C3", "12-10 03:00", date="2026-10-01").run("C4", "12-10 04:00", date="2026-10-02")
    close.run("A4", "12-10 05:00", date="2026-10-02")
    close.edit("12-21 12:00", {"A": DATED, "C": DATED})
    assert close.read("12-22 00:00") == ["2026-12-15: A1 B1", "2026-10-01: A3 C3", "2026-12-16: A2 C2"]
    assert close.state.arming.generation == 2
    assert "outdated" not in close.report


def test_another_timezone_keeps_which_dates_have_fired():
    close = pair(on_rerun="refire")
    close.edit("12-16 12:00", timezone="Asia/Tokyo")
    close.run("A2", "12-17 01:00", date="2026-12-16").run("B2", "12-17 02:00", date="2026-12-16")
    assert close.read("12-18 00:00") == ["2026-12-15: A1 B1", "2026-12-16: A2 B2"]
    assert "outdated" not in close.report


@pytest.mark.parametrize("edit", [{"timezone": "Europe/Berlin"}, {"jobs": {"A": {"date_offset": timedelta(hours=6)}}}])
def test_a_run_that_has_fired_one_date_fires_no_other_after_an_edit(edit):
    close = Close("A", timezone="America/New_York").run("A1", "12-15 22:00")
    close.edit("12-16 12:00", **edit)
    assert close.read("12-16 20:00") == ["2026-12-15: A1"]


def test_another_length_of_period_is_a_first_arming():
    close = pair()
    close.edit("12-16 12:00", {job: DATED | {"every": "week"} for job in "AB"}, period="week")
    assert close.read("12-17 00:00") == ["2026-12-15: A1 B1"]
    assert "2026-W51 is skipped at arming" in close.report


# Why it waits


def test_the_report_says_what_each_period_lacks():
    jobs = {"A": {"every": "hour"}, "B": {}, "C": {"holidays": "XECB"}, "D": {"match_parameters": {"mode": "final"}}}
    close = Close(jobs, armed="12-25 00:00", lookback=0, due="18:00", days="MON-FRI")
    for hour in (0, 1, 2):
        close.run(f"A{hour}", f"12-25 0{hour}:05")
    close.run("A3", "12-25 03:05", "12-27 00:00").run("B1", "12-25 01:00", code=FAILED)
    close.run("D1", "12-25 01:00", mode="trial").read("12-26 09:00")
    lines = [line.strip().replace(" on connection 'c'", "") for line in close.report.splitlines()]
    starts = [
        "2026-12-25 has 3 of 26 runs, and was due at 2026-12-25 18:00 CET.",
        "2026-12-25 is late, with 3 of 26 runs.",
        "job 65 lacks 2026-12-25T03:00+01:00: run 100000000000004 is active",
        "job 65 lacks 2026-12-25T04:00+01:00 to 2026-12-25T23:00+01:00 (20 hours): no run has come.",
        "job 66 lacks 2026-12-25: run 100000000000005 ended RUN_EXECUTION_ERROR",
        "job 68 lacks 2026-12-25: run 100000000000006 succeeded, but for mode=trial.",
        "job 67 is not expected: 2026-12-25 is a holiday in XECB (Christmas Day).",
        "2026-12-26 is not expected.",
        "2026-12-26 is a Saturday.",
    ]
    assert [line[: len(start)] for line, start in zip(lines, starts, strict=True)] == starts


def test_a_job_rests_until_a_run_that_is_needed_can_start():
    close = Close({"A": NEXT_MORNING, "B": {"every": "hour"}, "C": DATED}, armed="12-14 00:00", lookback=0)
    close.run("B0", "12-14 00:05")
    resting = []
    for time in ("12-14 00:10", "12-14 00:59", "12-14 01:01", "12-15 00:01"):
        close.read(time)
        resting.append(close.last.verdict.diagnosis.resting)
    assert resting == [(0,), (0, 1), (0,), ()]


def test_stuck_counts_from_each_due_after_the_arming_even_with_no_run():
    close = Close("A", due="D+1 07:00")
    close.read("12-14 12:00")
    assert close.last.verdict.waiting_since == [close.ms(f"12-{day} 07:00") for day in (14, 15, 16)]


def test_a_period_behind_other_firings_says_that_it_is_ready():
    close = Close("a", lookback=0)
    close.read("12-14 00:10")
    for day in (14, 15, 16):
        close.run(f"a{day}", f"12-{day} 02:00")
    barrier = current.located(close.arguments.barrier(), close.state.arming)

    report = report_of(close.evaluation(barrier, close.state.cursor, close.ms("12-16 12:00")))

    assert str(report).count("It is ready, and waits for the firings before it") == 2

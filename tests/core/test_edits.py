"""What an edit keeps, without `period` and with it. tests/runtime has the same as whole stories."""

from dataclasses import replace
from datetime import timedelta

import pytest

from airflow_provider_xws.core.protocol import editing
from tests.core.dated import DATED, Close, Plain

FAILED = "RUN_EXECUTION_ERROR"
WEEKLY = {"reusable": True, "max_age": timedelta(days=7)}


def edited(barrier, time, jobs=None, **options):
    """What fires from the edit on."""
    count = len(barrier.read(time))
    barrier.edit(time, jobs, **options)
    return barrier.read("12-14 23:00")[count:]


@pytest.mark.parametrize(
    ("edit", "fired"),
    [
        ({"ignore_codes": ["USER_CANCELED"]}, [": A1 B1"]),
        ({"ignore_codes": ["SUCCESS_WITH_FAILURES"]}, []),
        ({"match_parameters": {"mode": "real"}}, [": A1 B1"]),
        ({"match_parameters": {"city": "Bern"}}, []),
        ({"group_by": "mode"}, ["real: A1 B1"]),
        ({"group_by": "city"}, []),
    ],
)
def test_a_held_run_is_judged_by_the_new_arguments(edit, fired):
    plain = Plain("AB").ends("A1", "01:00", "SUCCESS_WITH_FAILURES", mode="real", city="Rome")
    plain.ends("B1", "09:00", mode="real", city="Bern")
    assert edited(plain, "05:00", **edit) == fired


@pytest.mark.parametrize(("edit", "fired"), [({"ignore_codes": ["X"]}, "mon"), ({"group_by": None}, "")])
def test_a_held_run_stays_although_databricks_has_lost_it(edit, fired):
    plain = Plain("AB", group_by="day", match_parameters={"mode": "real"} if "group_by" in edit else None)
    plain.ends("A1", "01:00", day="mon", mode="real").read("05:00")
    plain.runs.clear()
    assert edited(plain.ends("B1", "09:00", day="mon", mode="real"), "05:00", **edit) == [f"{fired}: A1 B1"]


@pytest.mark.parametrize("edit", [{"group_by": "city"}, {"require": "any"}, {"ignore_codes": ["X"]}])
def test_runs_that_have_just_fired_do_not_fire_again(edit):
    plain = Plain("AB", group_by="day")
    for name, end in [("A1", "04:55"), ("A2", "04:56"), ("B1", "04:57")]:
        plain.ends(name, end, day="mon", city="Bern")
    assert plain.read("05:00") == ["mon: A2 B1"]
    assert edited(plain, "05:00", **edit) == []


@pytest.mark.parametrize("end", ["01:00", "04:59"], ids=["below the floor", "above it"])
@pytest.mark.parametrize("has_fired", [False, True])
def test_a_run_that_was_passed_over_never_counts(end, has_fired):
    plain = Plain("AB").ends("A1", end, FAILED).ends("B2", "09:00")
    if has_fired:
        plain.ends("A0", "00:30").ends("B1", "04:59:30")
    assert edited(plain, "05:00", if_status="DONE") == []


def test_a_failure_after_a_ready_firing_is_judged_by_the_new_filter():
    plain = Plain("AB").ends("A1", "01:00").ends("B1", "02:00").ends("A2", "03:00", FAILED).ends("B2", "04:00")
    plain.read("00:30")
    plain.edit_unseen("05:00", if_status="DONE")
    assert plain.read("06:00") == [": A1 B1", ": A2 B2"]


@pytest.mark.parametrize(
    ("runs", "fired"),
    [
        ([("C1", "03:00"), ("C2", "04:00"), ("A2", "06:00"), ("B2", "07:00")], [": A2 B2 C2"]),
        ([("C1", "01:30"), ("A2", "06:00"), ("B2", "07:00")], []),
        ([("C1", "03:00"), ("C2", "04:00", FAILED), ("A2", "06:00"), ("B2", "07:00")], [": A2 B2 C1"]),
        ([("A2", "03:00"), ("B2", "03:30", FAILED), ("C1", "04:00"), ("B3", "07:00")], [": A2 B3 C1"]),
        ([("C1", "03:00")], []),
    ],
    ids=["its latest", "none from before the last firing", "no failure", "beside what is held", "nothing by itself"],
)
def test_what_an_added_job_brings(runs, fired):
    plain = Plain("AB").ends("A1", "01:00").ends("B1", "02:00")
    for run in runs:
        plain.ends(*run)
    assert edited(plain, "05:00", {"A": {}, "B": {}, "C": {}}) == fired
    assert "at most the last one fires" in plain.warning


def test_a_job_that_is_added_under_any_brings_nothing():
    plain = Plain("AB", require="any").ends("C1", "03:00").ends("C2", "06:00")
    assert edited(plain, "05:00", {"A": {}, "B": {}, "C": {}}) == [": C2"]
    assert "keeps its place" in plain.warning
    assert "at most" not in plain.warning


def test_a_reusable_job_that_is_added_brings_an_old_run_and_fires_nothing():
    plain = Plain("A").ends("C1", "12-12 03:00").ends("A1", "01:00").ends("A2", "06:00")
    assert edited(plain, "05:00", {"A": {}, "B": WEEKLY, "C": WEEKLY}) == []
    assert plain.ends("B1", "23:10").read("23:30")[1:] == [": A2 B1 C1"]


def test_a_reusable_run_that_has_fired_closes_nothing_after_an_edit():
    plain = Plain({"A": WEEKLY, "B": {}}).ends("A1", "01:00").ends("B1", "02:00")
    assert edited(plain, "05:00", {"A": WEEKLY, "C": WEEKLY, "B": {}}) == []
    assert plain.last.verdict.diagnosis.groups == []


def test_with_none_of_its_jobs_left_it_arms_from_now():
    plain = Plain("A").ends("B1", "03:00").ends("B2", "06:00")
    assert edited(plain, "05:00", {"B": {}}) == [": B2"]
    assert "armed afresh" in plain.warning


def test_a_dropped_group_stays_dropped_only_under_the_same_group_by():
    for group_by, fired in [("day", []), ("batch", ["7: B1"])]:
        plain = Plain("A", group_by="day").order("drop", "01:00", "7").ends("B1", "06:00", day="7", batch="7")
        assert edited(plain, "05:00", {"B": {}}, group_by=group_by) == fired


# With `period`


def test_a_changed_jobs_run_for_an_old_period_is_kept():
    close = Close({"A": DATED, "B": DATED}).run("A1", "12-14 01:00", date="2026-11-20")
    close.edit("12-18 00:00", ignore_codes=["X"])
    assert close.run("B1", "12-19 01:00", date="2026-11-20").read("12-20 00:00") == ["2026-11-20: A1 B1"]


def test_a_job_that_stays_keeps_what_databricks_has_lost():
    close = Close({"A": DATED, "B": DATED}).run("A1", "12-16 01:00", date="2026-12-15")
    close.run("B1", "12-17 01:00", date="2026-12-15").read("12-16 05:00")
    del close.runs[0]
    close.edit("12-16 05:00", {"A": DATED, "B": DATED | {"ignore_codes": ["X"]}})
    assert close.read("12-18 00:00") == ["2026-12-15: A1 B1"]


def test_a_rerun_that_no_longer_counts_outdates_nothing():
    close = Close({"A": DATED}).run("A1", "12-16 01:00", date="2026-12-15", mode="real")
    close.run("A2", "12-16 03:00", date="2026-12-15", mode="trial").read("12-16 05:00")
    assert list(close.state.cursor.periods.outdated) == ["2026-12-15"]
    close.edit("12-16 06:00", match_parameters={"mode": "real"})
    close.read("12-16 07:00")
    assert not close.state.cursor.periods.outdated


def test_a_redo_whose_earlier_run_the_new_filter_refuses_has_no_effect():
    close = Close({"A": DATED}).run("A1", "12-16 01:00", code="SUCCESS_WITH_FAILURES", date="2026-12-15")
    close.edit("12-20 00:00", ignore_codes=["SUCCESS_WITH_FAILURES"])
    assert close.order("redo", "12-20 01:00", "2026-12-15").read("12-20 02:00") == ["2026-12-15: A1"]
    assert "use a sensor with for_date" in close.notices[-1]
    assert close.state.cursor.orders.void == ((1, "no runs"),)


def test_a_job_is_the_same_by_its_name():
    plain = Plain("AB").ends("A1", "01:00").ends("B1", "09:00")
    plain.read("05:00")
    barrier = plain.last.barrier
    named = replace(barrier, targets=tuple(replace(target, job=chr(target.job)) for target in barrier.targets))
    edit = editing.edit_of(plain.stored, plain.last._replace(barrier=named), [0, 0])
    assert list(edit.origins.values()) == list(plain.state.cursor.lanes)


def test_an_hours_order_ends_with_a_timezone_that_has_no_such_hour():
    close = Close("AB", period="hour", lookback=60).order("waive", "12-14 00:10", "2026-12-14T05:00+01:00", "B")
    close.edit("12-14 00:20", timezone="Asia/Kolkata")
    assert close.state.cursor.orders.void == ((1, "edited"),)


def test_a_run_that_fired_a_day_can_fill_an_hour_after_an_edit():
    close = Close("A", lookback=60).run("A1", "12-14 01:00")
    close.edit("12-14 05:00", {"A": {"every": "hour"}})
    assert [lane.filed for lane in close.state.cursor.lanes.values()] == [()]

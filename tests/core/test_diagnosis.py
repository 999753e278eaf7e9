"""Each job's cause, and what the engines tell a reader to look out for."""

from datetime import timedelta

import pytest

from airflow_provider_xws.core.engine.interface import evaluate
from airflow_provider_xws.core.model.runs import Snapshot
from tests.core.dated import DATED, Close, Plain

FAILED = "RUN_EXECUTION_ERROR"
DAY = "2026-12-15"


@pytest.mark.parametrize(
    ("runs", "causes", "running"),
    [
        ([], ["idle", "idle"], ()),
        ([("A1", "01:00", "02:00", FAILED)], ["mismatch", "idle"], ()),
        ([("A1", "12-13 01:00", "12-13 02:00", FAILED)], ["idle", "idle"], ()),
        ([("A1", "01:00", "09:00")], ["running", "idle"], ()),
        ([("A1", "01:00", "09:00"), ("B1", "03:00", "04:00")], ["running", "satisfied"], (0,)),
        ([("B1", "00:30", "01:00")], ["idle", "stale"], ()),
        ([("A1", "00:10", "00:20"), ("A2", "00:30", "00:40", FAILED), ("B1", "00:30", "01:00")], ["idle"] * 2, ()),
    ],
    ids=["nothing", "failed", "before the arming", "running", "the last is running", "too old", "before a firing"],
)
def test_each_jobs_cause(runs, causes, running):
    plain = Plain("AB", max_age=timedelta(hours=2))
    for run in runs:
        plain.run(*run)
    plain.read("05:00")
    assert (plain.causes, plain.last.verdict.diagnosis.running) == (causes, running)


def test_the_causes_are_about_the_oldest_group_and_fast_checks_about_the_newest():
    plain = Plain("AB", group_by="day").ends("A1", "01:00", day="tue").ends("A2", "02:00", day="mon")
    plain.ends("B1", "09:00", start="03:00", day="mon").read("05:00")
    diagnosis = plain.last.verdict.diagnosis
    assert (diagnosis.group, plain.causes, diagnosis.running) == ("tue", ["satisfied", "idle"], (1,))


@pytest.mark.parametrize(
    ("make", "subject"), [(lambda: Plain("AB"), ""), (lambda: Close("AB", lookback=60), "2026-12-14")]
)
def test_a_job_that_is_paused_down_waived_or_not_read(make, subject):
    barrier = make()
    barrier.paused, barrier.down = {"A"}, {"B": "12-14 01:00"}
    barrier.read("12-14 00:30")
    barrier.read("12-14 02:00")
    assert barrier.causes == ["paused", "unreachable"]

    last = barrier.last
    assert (
        evaluate(last.barrier, last.verdict.cursor, [last.snapshots[0], Snapshot()]).diagnosis.reasons[1][0] == "unread"
    )
    barrier.down = {}
    barrier.order("waive", "12-14 03:00", subject, "B").read("12-14 04:00")
    assert barrier.causes == ["paused", "waived"]


def test_a_held_run_shows_although_its_job_is_waived():
    plain = Plain("AB").ends("B1", "01:00")
    plain.order("waive", "02:00", job="B").read("03:00")
    assert plain.causes == ["idle", "satisfied"]


def hours(*runs):
    close = Close({"A": {"every": "hour"}, "B": {}}, lookback=60)
    for run in runs:
        close.run(*run)
    close.read("12-14 05:00")
    return close


@pytest.mark.parametrize(
    ("runs", "cause"),
    [
        ([("A1", "12-14 04:30", "12-14 06:00")], "running"),
        ([("A1", "12-14 04:30", "12-14 06:00"), ("A2", "12-14 01:00", None, FAILED)], "mismatch"),
        ([("A1", "12-14 01:00")], "idle"),
    ],
)
def test_a_jobs_most_urgent_slot_speaks_for_it(runs, cause):
    assert hours(*runs).causes == [cause, "idle"]


def test_a_failure_that_was_made_good_before_the_arming_is_no_cause():
    close = Close({"A": DATED, "B": DATED}, lookback=timedelta(days=30), armed="12-14 00:00")
    close.run("A1", "12-13 01:00", code=FAILED, date="2026-10-01").run("A2", "12-13 02:00", date="2026-10-01")
    close.run("B1", "12-14 01:00", date="2026-10-01").read("12-14 05:00")
    assert [slot.reason.cause for slot in close.last.verdict.diagnosis.periods[0].empty] == ["idle"]


def test_the_oldest_period_whose_deadline_follows_the_arming_is_the_one_to_look_at():
    close = Close("AB")
    close.read("12-16 05:00")
    assert close.last.verdict.diagnosis.group == "2026-12-14"
    assert close.last.verdict.waiting_since[0] == close.ms("12-15 00:00")


def test_only_a_job_whose_next_slot_lies_ahead_can_rest():
    close = Close({"A": {}, "B": DATED, "C": {}}, lookback=60, armed="12-14 01:00").run("A1", "12-14 02:00")
    close.run("B1", "12-14 02:00", date="2026-12-14").read("12-14 05:00")
    assert close.last.verdict.diagnosis.resting == (0,)
    close.read("12-15 00:00")
    assert close.last.verdict.diagnosis.resting == ()


def test_it_asks_for_a_read_after_the_next_close():
    close = Close({"A": DATED, "B": DATED | {"optional": True}}, due="D+1 07:00")
    close.run("A1", "12-15 01:00", date=DAY).run("A2", "12-15 02:00", date="2026-12-16").read("12-15 05:00")
    assert close.last.verdict.diagnosis.confirm_ms == close.ms("12-16 07:00")


def test_the_backlog_counts_the_other_periods_that_are_ready():
    close = Close({"A": DATED})
    close.read("12-14 00:30")
    for day in (14, 15, 16):
        close.run(f"A{day}", "12-14 01:00", date=f"2026-12-{day}")
    assert close.evaluation(close.last.barrier, close.state.cursor, close.ms("12-14 05:00")).verdict.backlog == 2


@pytest.mark.parametrize(("runs", "passes_over"), [(["A1"], False), (["A1", "A2"], True)])
def test_it_says_when_a_run_will_be_passed_over_once_all_jobs_are_read(runs, passes_over):
    plain = Plain("AB")
    plain.down = {"B": "00:30"}
    for hour, name in enumerate(runs, 1):
        plain.ends(name, f"0{hour}:00")
    plain.read("05:00")
    assert plain.last.verdict.diagnosis.passes_over == passes_over

"""How a reader applies orders, and which runs a waiver stands for."""

from dataclasses import replace
from datetime import timedelta

import pytest

from airflow_provider_xws.core.explain.report import report_of
from airflow_provider_xws.core.model.errors import ArgumentError
from airflow_provider_xws.core.orders import effect, planning
from airflow_provider_xws.core.orders.request import OrderRequest
from airflow_provider_xws.core.protocol import arming, claiming, waiting
from airflow_provider_xws.core.stored import current
from airflow_provider_xws.core.stored.records import Stored, Wait
from airflow_provider_xws.core.view.fates import fates_of
from tests.core.dated import DATED, Close, Plain

FAILED = "RUN_EXECUTION_ERROR"
DAY = "2026-12-15"


def waived(*runs, jobs="AB", **options):
    """B is waived at 03:00, when A has run. Both run again the next day."""
    plain = Plain(jobs, **options).ends("A1", "01:00").ends("A9", "12-15 01:00").ends("B9", "12-15 02:00")
    for name, start, end, *code in runs:
        plain.ends(name, end, *code, start=start)
    return plain.order("waive", "03:00", job="B")


@pytest.mark.parametrize(
    ("runs", "next_firing"),
    [
        ([("B1", "02:00", "04:00")], "A9 B9"),
        ([("B1", "03:00", "04:00")], "A9 B9"),
        ([("B1", "03:01", "04:00")], "A9 B1"),
        ([("B1", "02:00", "04:00"), ("B2", "02:30", "05:00")], "A9 B2"),
        ([("B1", "02:00", "02:30", FAILED), ("B2", "02:45", "04:00")], "A9 B9"),
    ],
    ids=["active", "just started", "started later", "a second behind it", "a failure, and its rerun"],
)
def test_a_waiver_stands_for_the_oldest_run_that_is_active(runs, next_firing):
    assert waived(*runs).watch("12-15 03:00") == [": A1 -B", f": {next_firing}"]


def test_a_run_that_ends_as_the_waiver_is_given_is_in_the_firing():
    assert waived(("B1", "02:00", "03:00")).read("12-15 03:00") == [": A1 B1", ": A9 B9"]


def test_a_waived_jobs_unread_runs_do_not_count_for_the_next_firing():
    plain = Plain("AB").ends("A1", "01:00").ends("B1", "02:00").ends("A2", "06:00").ends("B2", "07:00")
    plain.down = {"B": "01:30"}
    assert plain.order("waive", "03:00", job="B").read("04:00") == [": A1 -B"]
    plain.down = {}
    assert plain.read("08:00") == [": A1 -B", ": A2 B2"]


@pytest.mark.parametrize(("conn_id", "fired"), [("c", [": A1 -B"]), ("other", [])])
def test_a_waiver_excuses_another_job_that_cannot_be_read_only_on_its_own_connection(conn_id, fired):
    plain = Plain({"A": {"databricks_conn_id": conn_id}, "B": {}}).ends("A1", "01:00")
    plain.down = {"A": "02:00"}
    assert plain.order("waive", "03:00", job="B").read("04:00") == fired


def forecast_of_waiver(barrier, time, period=None):
    """Of job B, without its first lines, which are about B itself."""
    barrier.read(time)
    request = OrderRequest("waive", "on call", "why", period=period, job="B")
    given = barrier.arguments.barrier(), barrier.stored, report_of(barrier.last), request, barrier.ms(time)
    return " ".join(planning.plan_order(*given, lambda _: None).follows[1 if period else 2 :])


@pytest.mark.parametrize("period", [DAY, None], ids=["period", "plain"])
@pytest.mark.parametrize(
    ("conn_id", "has_run", "is_released"), [("c", True, True), ("c", False, False), ("other", True, False)]
)
def test_a_forecast_waits_for_a_job_that_cannot_be_read_only_if_the_barrier_does(period, conn_id, has_run, is_released):
    own = DATED if period else {}
    barrier = (Close if period else Plain)({"A": own | {"databricks_conn_id": conn_id}, "B": own})
    if has_run:
        barrier.run("A1", "12-16 01:00", date=DAY)
    barrier.down = {"A": "12-16 05:00"}
    waits = f"It still waits for job 65 on connection '{conn_id}' (A)"
    if conn_id == "c" and not period:  # only the report of a period says whether such a job has completed
        expected = f"{waits}, unless that was seen to complete."
    else:
        expected = "Nothing else holds it." if is_released else f"{waits}, which cannot be read."
    assert forecast_of_waiver(barrier, "12-16 06:00", period) == expected
    assert bool(barrier.order("waive", "12-16 06:00", period or "", "B").read("12-16 07:00")) == is_released


@pytest.mark.parametrize(("jobs", "fired"), [("AB", [": A1 -B", ": A2 B1"]), ("BA", [": B1 A1"])])
def test_a_waived_jobs_run_that_ends_with_the_last_goes_by_the_order_of_the_jobs(jobs, fired):
    plain = Plain(jobs).ends("A1", "04:00").ends("B1", "04:00").ends("A2", "05:00")
    assert plain.order("waive", "03:00", job="B").read("06:00") == fired


def test_a_late_run_that_a_waiver_stood_for_is_kept_for_a_redo():
    plain = Plain("AB", group_by="day").ends("A1", "01:00", day="mon").ends("B1", "04:00", start="02:00", day="mon")
    plain.order("waive", "03:00", "mon", "B").order("redo", "05:00", "mon")
    assert plain.read("06:00") == ["mon: A1 -B", "mon: A1 B1"]


def test_a_waiver_of_a_reusable_job_stands_for_none_of_its_runs():
    jobs = {"A": {}, "B": {"reusable": True, "max_age": timedelta(days=7)}}
    assert waived(("B1", "02:00", "04:00"), jobs=jobs).read("12-15 01:30") == [": A1 -B", ": A9 B1"]


def test_a_redo_with_no_receipt_leaves_its_groups_new_run_held():
    plain = Plain("AB", group_by="day").ends("A1", "01:00", day="mon").order("redo", "02:00", "mon")
    assert plain.ends("B1", "04:00", day="mon").read("03:00") == []
    assert "for_date" not in plain.notices[-1]
    assert plain.read("05:00") == ["mon: A1 B1"]


# Orders that have no effect


def fates(barrier):
    return [each.text for each in fates_of(barrier.stored, barrier.history[::-1])]


def ready(barrier, time):
    """The progress of a reader that has found a firing."""
    located = current.located(barrier.arguments.barrier(), barrier.state.arming)
    wait = Wait(started_ms=0, progress=current.progress_from(barrier.state))
    return located, waiting.observe(wait, barrier.evaluation(located, barrier.state.cursor, barrier.ms(time))).progress


def test_a_waiver_does_not_outlast_a_new_arming():
    plain = Plain("AB").order("waive", "01:00", job="B").ends("A1", "03:00")
    plain.state = replace(plain.state, arming=plain.state.arming._replace(id="reset"))
    assert plain.read("04:00") == []
    assert fates(plain) == ["had no effect: the barrier was armed again after it was given"]


def test_a_waiver_for_a_group_that_is_ready_has_no_effect():
    plain = Plain("AB").order("waive", "00:30", job="B").ends("A1", "01:00").ends("B1", "02:00")
    barrier, found = ready(plain, "03:00")
    plain.state, fired = claiming.commit(
        barrier, plain.state, effect.applied(barrier, found, plain.orders), arming.Claimant("d", "r", 0, False)
    )
    assert (fired.firing.orders, plain.state.cursor.orders.standing) == ((), ())
    assert fates(plain) == ["had no effect: its firing was ready without it"]


def test_a_periods_firing_is_found_again_under_other_options():
    close = Close({"A": DATED, "B": DATED | {"optional": True}}, due="D+1 03:00").run("A1", "12-16 01:00", date=DAY)
    close.read("12-16 02:00")
    barrier, found = ready(close, "12-16 04:00")
    later = current.located(Close(close.jobs, due="D+1 09:00").arguments.barrier(), close.state.arming)
    assert effect.reconsidered(barrier, close.state, found, close.stored).firing
    assert effect.reconsidered(later, close.state, found, close.stored).firing is None


def test_a_dropped_period_is_no_longer_outdated():
    close = Close({"A": DATED}).run("A1", "12-16 01:00", date=DAY).run("A2", "12-16 03:00", date=DAY)
    close.order("drop", "12-16 05:00", DAY).read("12-16 06:00")
    assert (close.state.cursor.periods.outdated, fates(close)) == ({}, ["dropped"])


@pytest.mark.parametrize(
    ("claims", "receipts", "is_needed"), [(0, 0, False), (1, 0, False), (2, 0, True), (2, 1, True), (2, 2, False)]
)
def test_the_receipts_since_a_new_order_have_to_be_read(claims, receipts, is_needed):
    plain = Plain("A").order("waive", "00:30", job="A")
    orders, plain.orders = plain.orders, type(plain.orders)()
    for number in range(claims):
        plain.ends(f"A{number}", f"0{number + 1}:00")
    plain.read("05:00")
    stored = Stored(plain.state, orders=orders, receipts=tuple(plain.history[len(plain.history) - receipts :]))
    assert effect.needs_receipts(stored) == is_needed
    assert not effect.needs_receipts(Stored(orders=orders))


def test_a_period_that_the_report_does_not_list_after_a_reset_can_be_dropped_and_not_redone():
    close = Close({"A": DATED}, armed="12-10 00:00")
    close.read("12-10 01:00")
    report, stored = report_of(close.last), close.stored
    present = close.evaluation(close.last.barrier, close.state.cursor, close.ms("12-15 12:00"))
    stored = Stored(arming.reset(stored, present, [present.at_ms], "reset", 1, lost=False))

    def plan(verb):
        request = OrderRequest(verb, "on call", "why", period=DAY)
        return planning.plan_order(close.arguments.barrier(), stored, report, request, present.at_ms, lambda _: None)

    assert "closes without firing" in plan("drop").follows[0]
    with pytest.raises(ArgumentError, match="has not fired"):
        plan("redo")

"""A firing's result, in the status, the history and the orders, for a sensor and for an asset."""

import csv
import io
import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from airflow import DAG
from airflow.models.dagrun import DagRun
from airflow.models.taskinstance import TaskInstance
from airflow.models.variable import Variable
from airflow.utils.session import create_session
from sqlalchemy import delete, select, text, update

from airflow_provider_xws import JobCompletionSensor, LaunchJobOperator
from airflow_provider_xws.airflow_io.compat import HAS_STATE_STORES
from airflow_provider_xws.core.stored import codec
from airflow_provider_xws.core.stored.records import Receipts, State
from tests.cli.desk import DAYS, GROUPS, KINDS, TODAY, YESTERDAY, barrier_dag, day
from tests.support.barriers import Keys, parse, sensor_dag
from tests.support.company import EU
from tests.support.sdk import task

CLOSE = DAYS | {"launches": True, "lookback": timedelta(days=4)}


def fire(desk, date=TODAY, outcome="SUCCESS"):
    desk.company.close.run_outcome = outcome
    desk.complete("sales", "rates", day=date)
    assert desk.run()
    return desk.last


def status(desk):
    told = desk.xws("status", desk.name, "--json")
    return told.code, told.json[0]["status"]


def is_failed(desk):
    return any(each["result"] == "failed" for each in desk.xws("status", desk.name, "--json").json[0]["outstanding"])


def results(desk, *argv):
    return [(each["period"], each["result"]) for each in desk.receipts(*argv)]


def set_states(run_id, state, **tasks):
    with create_session() as session:
        session.execute(update(DagRun).where(DagRun.run_id == run_id).values(state=state))
        for task_id, its_state in tasks.items():
            where = TaskInstance.run_id == run_id, TaskInstance.task_id == task_id
            session.execute(update(TaskInstance).where(*where).values(state=its_state))


def clean_database():
    with create_session() as session:
        for table in (TaskInstance, DagRun):
            session.execute(delete(table))  # their XComs go with them


@KINDS
def test_a_failure_needs_attention_through_later_firings_and_reruns_until_it_is_cleared(desk_for, kind):
    desk = desk_for(kind, **CLOSE)
    failed = fire(desk, YESTERDAY, "DRIVER_ERROR")
    run = desk.company.close.launched[0]
    fire(desk)
    desk.complete("sales", day=YESTERDAY)
    desk.look()

    assert status(desk) == (1, "failed")
    for told in (desk.xws("status").out, desk.xws("status", desk.name).out):
        assert f"{YESTERDAY} failed: run {run.run_id} of task 'launch' ended DRIVER_ERROR. http" in told
        assert f"clear task 'launch' in DAG run {failed.run_id}" in told
    assert results(desk) == [(TODAY, "succeeded"), (YESTERDAY, "failed")]

    failed.clear("launch")
    assert not is_failed(desk)
    assert results(desk) == [(TODAY, "succeeded"), (YESTERDAY, "succeeded")]


@KINDS
def test_a_redo_makes_up_for_a_failure(desk_for, kind):
    desk = desk_for(kind, **CLOSE)
    fire(desk, outcome="DRIVER_ERROR")
    desk.company.close.run_outcome = "SUCCESS"
    desk.order("redo", "--period", TODAY)
    assert is_failed(desk)
    desk.run()
    assert (is_failed(desk), results(desk)) == (False, [(TODAY, "succeeded"), (TODAY, "failed")])


def test_a_launch_that_is_cleared_after_later_firings_and_fails_needs_attention_until_a_redo(desk_for):
    desk = desk_for(**CLOSE)
    first = fire(desk, YESTERDAY)
    fire(desk)
    desk.company.close.run_outcome = "DRIVER_ERROR"
    first.clear("launch")
    assert status(desk) == (1, "failed")
    desk.company.close.run_outcome = "SUCCESS"
    desk.order("redo", "--period", YESTERDAY)
    desk.run()
    assert status(desk) == (0, "fired")


@pytest.mark.parametrize(
    ("dag_run", "launch", "result"),
    [
        ("queued", None, "running"),
        ("running", "up_for_retry", "running"),
        ("running", "failed", "failed"),
        ("success", "failed", "failed"),
        ("failed", "skipped", "failed"),
    ],
)
def test_the_result_follows_the_dag_run_and_the_launch(desk_for, dag_run, launch, result):
    desk = desk_for(**CLOSE)
    set_states(fire(desk, outcome="DRIVER_ERROR").run_id, dag_run, launch=launch)
    assert results(desk) == [(TODAY, result)]
    assert status(desk) == ((1, "failed") if result == "failed" else (0, "fired"))


def test_a_marked_launch_has_succeeded_and_is_shown_as_marked_even_after_a_cleaning(desk_for):
    desk = desk_for(**CLOSE)
    set_states(fire(desk, YESTERDAY, "DRIVER_ERROR").run_id, "success", launch="success")
    assert status(desk) == (0, "fired")
    fire(desk)
    for _ in range(2):
        assert [(each["result"], each["is_marked"]) for each in desk.receipts()] == [
            ("succeeded", False),
            ("succeeded", True),
        ]
        assert f"{YESTERDAY} fired: marked as succeeded." in desk.xws("history", desk.name).out
        clean_database()


def test_a_task_that_fails_before_the_launch_fails_the_firing_even_if_the_dag_run_succeeds(desk_for):
    desk = desk_for(**CLOSE)
    with desk.dag:
        prepare = task(task_id="prepare")(lambda: 1 / 0)()
        tidy = task(task_id="tidy", trigger_rule="all_done")(lambda: None)()
        desk.dag.get_task("wait") >> prepare >> desk.dag.get_task("launch") >> tidy
    assert fire(desk).state == "success"
    assert f"{TODAY} failed: task 'prepare' failed." in desk.xws("status").out

    set_states(desk.last.run_id, "running", prepare=None, launch=None, tidy=None)
    assert results(desk) == [(TODAY, "pending")]


def test_a_launch_that_does_not_wait_has_only_started(desk_for):
    desk = desk_for(**CLOSE)
    desk.dag.get_task("launch").wait_for_termination = False
    desk.company.close.run_duration = None
    fire(desk, YESTERDAY)
    fire(desk)
    for _ in range(2):
        assert results(desk) == [(TODAY, "started"), (YESTERDAY, "started")]
        assert "succeeded" not in desk.xws("history", desk.name).out
        clean_database()


def test_a_dag_needs_no_launch(desk_for):
    desk = desk_for(**DAYS)
    fire(desk)
    assert results(desk) == [(TODAY, "succeeded")]


def test_a_failure_from_before_results_were_followed_needs_no_attention(desk_for):
    desk = desk_for(**CLOSE)
    fire(desk, YESTERDAY, "DRIVER_ERROR")
    with create_session() as session:
        session.query(Variable).filter(Variable.key.startswith("xws.launch.")).delete(synchronize_session=False)
    keys = Keys(desk.name)
    state, page = codec.decode(State, keys["state"]), codec.decode(Receipts, keys["receipts.0"])
    keys["state"] = codec.encode(replace(state, cursor=state.cursor._replace(followed=())))
    keys["receipts.0"] = codec.encode(Receipts(receipts=tuple(each._replace(followed=None) for each in page.receipts)))
    assert status(desk) == (0, "fired")
    fire(desk)
    assert (status(desk), results(desk)) == ((0, "fired"), [(TODAY, "succeeded"), (YESTERDAY, "failed")])


@KINDS
def test_a_drop_dismisses_a_failure_which_keeps_its_result_and_can_be_redone(desk_for, kind):
    desk = desk_for(kind, **CLOSE)
    fire(desk, outcome="DRIVER_ERROR")
    assert f"{TODAY} keeps its result" in desk.order("drop", "--period", TODAY, reason="booked by hand").out
    assert (is_failed(desk), results(desk)) == (False, [(TODAY, "failed")])
    assert "was given before" in desk.order("drop", "--period", TODAY).out
    assert desk.receipts()[0]["dropped_by"]["reason"] == "booked by hand"

    desk.company.close.run_outcome = "SUCCESS"
    desk.order("redo", "--period", TODAY)
    desk.run()
    assert results(desk) == [(TODAY, "succeeded"), (TODAY, "failed")]
    assert "nothing to drop" in desk.refusal("drop", "--period", TODAY)


def test_a_dropped_failure_that_is_cleared_and_fails_again_needs_attention_again(desk_for):
    desk = desk_for(**CLOSE)
    failed = fire(desk, outcome="DRIVER_ERROR")
    desk.order("drop", "--period", TODAY)
    failed.clear("launch")
    assert is_failed(desk)
    assert desk.order("drop", "--period", TODAY).code == 0
    assert not is_failed(desk)


@pytest.mark.parametrize("options", [{}, GROUPS], ids=["plain", "groups"])
def test_a_firing_is_dropped_by_its_id(desk_for, options):
    desk = desk_for(launches=True, **options)
    firing_id = fire(desk, outcome="DRIVER_ERROR").xcom("wait", "firing_id")
    fire(desk)
    assert f"xws drop close/wait --firing {firing_id}" in desk.xws("status", desk.name).out
    assert f"Give the id of {firing_id}" in desk.refusal("drop", "--firing", "0123456")
    desk.order("drop", "--firing", f" {firing_id[:8].upper()}")
    assert status(desk) == (0, "fired")
    assert "was given before" in desk.order("drop", "--firing", firing_id).out
    fire(desk)
    assert (status(desk), desk.fates()) == ((0, "fired"), ["dropped"])


def test_a_dismissed_rerun_is_kept_for_a_redo_and_a_later_one_outdates_again(desk_for):
    desk = desk_for(**DAYS)
    fire(desk)
    [rerun] = desk.complete("sales")
    desk.look()
    desk.order("drop", "--period", TODAY)
    desk.look()
    assert [(each["result"], each["is_outdated"]) for each in desk.receipts()] == [("succeeded", False)]

    desk.order("redo", "--period", TODAY)
    assert desk.run()[0] == rerun
    desk.complete("rates")
    desk.look()
    assert desk.receipts()[0]["is_outdated"]


def test_a_sensor_is_behind_while_its_scheduled_runs_leave_a_firing_waiting(xws, run_dag, company):
    with DAG(
        "close", schedule="@daily", start_date=datetime(2026, 1, 1, tzinfo=UTC), is_paused_upon_creation=False
    ) as dag:
        JobCompletionSensor(task_id="wait", jobs=[EU], timeout=0, retries=0)
    run_dag(dag)
    for _ in range(3):
        company.advance(2)
        company.sales.complete()
    company.advance(2)
    seen = []
    for _ in range(3):
        run_dag(dag)
        told = xws("status", "--json")
        seen.append((told.code, told.json[0]["status"], told.json[0]["note"][:45]))
    assert seen == [
        (1, "behind", "Its last DAG run left at least 2 firings wait"),
        (1, "behind", "Its last DAG run left a firing waiting, and e"),
        (0, "fired", ""),
    ]


def test_a_receipt_has_four_times_and_keeps_a_missed_deadline_after_a_redo(desk_for):
    desk = desk_for(**CLOSE, due="D+1 06:00", finish_by="D+1 23:00")
    fire(desk, day(-2))
    fire(desk, YESTERDAY)
    desk.order("redo", "--period", YESTERDAY)
    desk.run()
    receipts = desk.receipts()
    assert [(each["again"], each["due_met"], each["finish_by_met"]) for each in receipts] == [
        (True, False, True),
        (False, False, True),
        (False, False, False),
    ]
    assert all(
        each["closed_ms"] and each["launched_ms"] and each["claimed_ms"] < each["finished_ms"] for each in receipts
    )
    told = desk.xws("history", desk.name, "--period", day(-2)).out
    assert re.search(r"Inputs complete at .*, claimed at .*, launched at .*, finished at .*\.\n", told)
    assert re.search(r"due, .* was missed by .*\n  finish_by, .* was missed by", told)


def test_a_period_is_overdue_while_its_job_runs_past_finish_by(desk_for):
    desk = desk_for(**CLOSE, finish_by="D+1 06:00")
    set_states(fire(desk, YESTERDAY).run_id, "running", launch="deferred")
    assert status(desk) == (1, "overdue")


@KINDS
def test_receipts_outlast_a_cleaning_and_the_barriers_place_in_its_dag(desk_for, kind):
    desk = desk_for(kind, **CLOSE)
    fire(desk, day(-2))
    fire(desk, YESTERDAY, "DRIVER_ERROR")
    fire(desk)

    def evidence():
        launches = [(each["result"], *each["launches"]) for each in desk.receipts()]
        return launches, [[run["url"] for run in each["runs"]] for each in desk.receipts()]

    before = evidence()
    assert [(result, launch["run_id"], launch["code"]) for result, launch in before[0][::-1]] == [
        ("failed" if run.code != "SUCCESS" else "succeeded", run.run_id, run.code)
        for run in desk.company.close.launched
    ]
    clean_database()
    assert evidence() == before

    parse(sensor_dag(task_id="another"))
    with create_session() as session:
        if HAS_STATE_STORES:
            session.execute(text("delete from asset_state_store"))
        assert len(session.scalars(select(Variable).where(Variable.key.startswith("xws.launch."))).all()) == 2
    assert evidence() == before
    assert desk.xws("status", desk.name).code == 2


def test_the_csv_has_a_row_for_each_firing_and_job_and_keeps_text_as_text(desk_for):
    desk = desk_for(**CLOSE)
    fire(desk, day(-2), "DRIVER_ERROR")
    desk.company.close.run_outcome = "SUCCESS"
    desk.complete("sales", day=YESTERDAY)
    desk.order("waive", "--job", "22", "--period", YESTERDAY, reason='=HYPERLINK("x"), in Zürich')
    desk.run()
    fire(desk)

    def rows(*argv):
        return list(csv.DictReader(io.StringIO(desk.xws("history", desk.name, "--csv", *argv).out)))

    assert [
        (row["period"], row["job"], row["result"], row["job_status"], row["reason"]) for row in rows("--to", YESTERDAY)
    ] == [
        (day(-2), "sales", "failed", "completed", ""),
        (day(-2), "rates", "failed", "completed", ""),
        (YESTERDAY, "sales", "succeeded", "completed", ""),
        (YESTERDAY, "rates", "succeeded", "waived", """'=HYPERLINK("x"), in Zürich"""),
    ]
    assert (len(rows()), rows()[0]["launched_code"]) == (6, "DRIVER_ERROR")
    assert results(desk, "--from", YESTERDAY.replace("-", ""), "--to", YESTERDAY) == [(YESTERDAY, "succeeded")]
    assert "Swap them" in desk.xws("history", desk.name, "--csv", "--from", TODAY, "--to", YESTERDAY).err


@KINDS
def test_in_order_a_date_waits_for_the_one_before_and_a_range_is_redone_in_order(desk_for, kind):
    desk = desk_for(kind, **CLOSE | {"lookback": timedelta(days=2)}, in_order=True)
    dates = [day(-2), YESTERDAY, TODAY]
    for date in dates[:0:-1]:
        desk.complete("sales", "rates", day=date)
    desk.look()
    assert f"It waits for {dates[0]}, which has not fired." in desk.xws("status", desk.name).out

    failed = fire(desk, dates[0], "DRIVER_ERROR")
    assert desk.run() is None
    desk.company.close.run_outcome = "SUCCESS"
    failed.clear("launch")
    assert [bool(desk.run()) for _ in range(3)] == [True, True, False]

    desk.order("redo", "--period", dates[0])
    desk.run()
    assert [each["period"] for each in desk.receipts() if each["is_outdated"]] == [TODAY, YESTERDAY]
    assert desk.run() is None
    told = desk.order("redo", "--from", YESTERDAY, "--to", day(1)).out
    assert f"Left out: {day(1)} has not fired" in told
    assert "They are stored, as orders 2 to 3." in told
    assert [bool(desk.run()) for _ in range(3)] == [True, True, False]
    assert [each["period"] for each in desk.receipts()[::-1]] == dates + dates
    assert not any(each["is_outdated"] for each in desk.receipts())


def test_a_range_is_waived_or_dropped_with_one_command(desk_for):
    desk = desk_for(**CLOSE)
    sales = [desk.complete("sales", day=date) for date in (day(-2), YESTERDAY)]
    desk.order("waive", "--job", "22", "--from", day(-2), "--to", YESTERDAY)
    assert [desk.run(), desk.run()] == sales
    given = desk.xws("drop", desk.name, "--from", YESTERDAY, "--to", day(1), "--reason", "shut", "--yes", "--json").json
    assert [each["subject"] for each in given["orders"]] == [TODAY, day(1)]
    assert "both --from and --to" in desk.refusal("drop", "--from", TODAY)
    assert "1 to 100" in desk.refusal("drop", "--from", TODAY, "--to", "2099-01-01")
    assert "No period of that range" in desk.refusal("drop", "--from", day(-2), "--to", YESTERDAY)


def test_a_launch_that_never_ran_is_no_success_once_its_dag_run_is_gone(desk_for):
    desk = desk_for(**CLOSE)
    with desk.dag:
        second = LaunchJobOperator(task_id="second", databricks_conn_id="finance", job_id=99)
        desk.dag.get_task("launch") >> task(task_id="check")(lambda: 1 / 0)() >> second
    fire(desk)
    clean_database()
    assert results(desk) == [(TODAY, "failed")]


def test_a_mapped_launch_holds_no_later_date_once_its_dag_run_is_gone(desk_for):
    desk = desk_for(**DAYS | {"lookback": timedelta(days=1)}, in_order=True)
    launch = {"databricks_conn_id": "finance", "job_id": 99, "deferrable": False, "poke_interval": 0.2}
    with desk.dag:
        mapped = LaunchJobOperator.partial(task_id="launch", **launch).expand(job_parameters=[{"a": "1"}, {"a": "2"}])
        desk.dag.get_task("wait") >> mapped
    fire(desk, YESTERDAY)
    clean_database()
    fire(desk)
    assert results(desk) == [(TODAY, "succeeded"), (YESTERDAY, "succeeded")]


def test_a_dropped_failure_needs_attention_when_a_task_before_the_launch_fails_again(desk_for):
    desk = desk_for(**CLOSE)
    with desk.dag:
        desk.dag.get_task("wait") >> task(task_id="prepare")(lambda: 1 / 0)() >> desk.dag.get_task("launch")
    failed = fire(desk)
    desk.order("drop", "--period", TODAY)
    assert not is_failed(desk)
    failed.clear("prepare")
    assert is_failed(desk)


def test_a_failure_can_be_dropped_after_its_date_became_a_holiday(desk_for):
    desk = desk_for(**CLOSE)
    fire(desk, YESTERDAY, "DRIVER_ERROR")
    desk.dag = parse(barrier_dag("sensor", True, DAYS | {"lookback": timedelta(days=4), "holidays": [YESTERDAY]}))
    desk.look()
    assert (desk.order("drop", "--period", YESTERDAY).code, is_failed(desk)) == (0, False)


def test_a_skipped_sensor_does_not_hide_what_is_overdue(desk_for):
    desk = desk_for(**CLOSE, finish_by="D+1 00:00", soft_fail=True)
    set_states(fire(desk, YESTERDAY).run_id, "running", launch="deferred")
    desk.run()
    assert status(desk) == (1, "overdue")


def test_a_range_takes_a_longer_period_for_all_that_it_holds(desk_for):
    desk = desk_for(**CLOSE)
    fire(desk)
    assert results(desk, "--from", TODAY[:7], "--to", TODAY[:7]) == [(TODAY, "succeeded")]

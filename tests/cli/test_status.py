"""`xws status`, and with it the list that the page shows."""

import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest
from airflow import DAG
from sqlalchemy import event, update

from airflow_provider_xws import JobCompletionSensor
from airflow_provider_xws.airflow_io.compat import AIRFLOW
from airflow_provider_xws.airflow_io.database.listing import list_barriers
from airflow_provider_xws.airflow_io.database.tables import TaskInstance, Trigger, create_session
from airflow_provider_xws.core.stored import codec
from airflow_provider_xws.core.stored.records import Published
from benchmarks.listing import filled_database
from tests.cli.desk import DAYS, KINDS, TODAY, YESTERDAY
from tests.support.barriers import Keys, asset_dag, change_dag, sensor_dag, watch
from tests.support.company import EU, US

pytestmark = pytest.mark.usefixtures("run_dag")  # for its database
assets = pytest.mark.needs_airflow("3.1", reason="asset watchers")


def statuses(xws):
    return [(entry["name"], entry["status"]) for entry in xws("status", "--json").json]


def test_with_no_barriers_it_says_when_they_appear(xws):
    code, out, _ = xws("status")
    assert (code, out.startswith("No barriers.")) == (0, True)
    assert xws("status", "--json").json == []


def test_a_deferred_sensor_is_stuck_with_its_cause_and_later_fired(xws, run_dag, company):
    company.sales.complete(end=timedelta(hours=-2))
    failure = company.rates.complete("RUN_EXECUTION_ERROR", end=timedelta(hours=-1))
    seen = []

    def look(_trigger):
        seen.extend([xws("status"), xws("status", " close/wait ")])
        company.complete_both()

    since = datetime.now(UTC) - timedelta(hours=3)
    run_dag(sensor_dag(since=since, stuck_after=3600, timeout=300), on_defer=look)

    table, full = seen
    [row] = [" ".join(line.split()) for line in table.out.splitlines() if "close/wait" in line]
    assert row.startswith("close/wait stuck 1 of 2 2 h")
    assert f"(rates): run {failure.run_id} ended RUN_EXECUTION_ERROR" in row
    assert "stuck, open for 2 h" in full.out
    assert "(sales): satisfied" in full.out
    assert (table.code, full.code) == (1, 1)
    [fired] = xws("status", "--json").json
    assert (fired["status"], fired["report"], xws("status").code) == ("fired", None, 0)


def test_a_sensor_is_listed_by_its_latest_run_and_by_any_that_still_waits(xws, run_dag, company):
    dag = sensor_dag(since=timedelta(hours=1))
    first, _, last = (run_dag(dag).run_id for _ in range(3))
    [entry] = xws("status", "--json").json
    assert (entry["run_id"], entry["status"], len(entry["report"]["jobs"])) == (last, "failed", 2)

    with create_session() as session:
        session.execute(update(TaskInstance).filter_by(run_id=first).values(state="up_for_reschedule"))
    assert {e["run_id"]: e["status"] for e in xws("status", "--json").json} == {first: "waiting", last: "failed"}


def test_a_sensor_that_was_removed_from_its_dag_leaves_the_list(xws, run_dag, company):
    run_dag(sensor_dag(task_id="old"))
    run_dag(sensor_dag(task_id="new", soft_fail=True))
    assert statuses(xws) == [("close/new", "skipped")]


def test_each_instance_of_a_mapped_sensor_is_a_barrier(xws, run_dag, company):
    with DAG("close", schedule=None, is_paused_upon_creation=False) as dag:
        JobCompletionSensor.partial(task_id="wait", since=600, timeout=0, retries=0).expand(jobs=[[EU], [US]])
    company.sales.complete(end=timedelta(minutes=-1))
    run_dag(dag)
    assert statuses(xws) == [("close/wait[1]", "failed"), ("close/wait[0]", "fired")]


@assets
def test_the_longest_stuck_comes_first_then_the_blocked_then_the_waiting(xws, company):
    company.eu.job(12)
    for name, hours in (("a_recent", 2), ("b_long", 9)):
        company.eu.job(hours).complete(end=timedelta(hours=-hours))
        asset_dag(name, name, jobs=[EU | {"job_id": hours}, US], stuck_after=3600)
        xws("reset", name, "--yes", "--since", str(datetime.now(UTC) - timedelta(hours=10)))
    asset_dag("calm", "calm")
    asset_dag("gone", "gone", jobs=[EU | {"job_id": 404}])
    watch("calm")
    watch("gone")
    assert statuses(xws) == [("b_long", "stuck"), ("a_recent", "stuck"), ("gone", "blocked"), ("calm", "waiting")]


@assets
def test_an_asset_shows_what_keeps_it_from_being_watched(xws, company):
    asset_dag()
    assert "not reported yet" in xws("status", "inputs").out
    watch()
    assert statuses(xws) == [("inputs", "waiting")]

    with create_session() as session:
        session.execute(update(Trigger).values(created_date=datetime.now(UTC) - timedelta(minutes=3)))
    assert "No triggerer is running this barrier" in xws("status").out
    assert xws("status").code == 1

    change_dag("close", is_paused=True)
    assert (statuses(xws), xws("status").code) == ([("inputs", "paused")], 0)
    change_dag("close", is_stale=True)
    assert statuses(xws) == []


@assets
def test_corrupt_state_or_a_corrupt_report_blocks_only_its_own_barrier(xws, company):
    for name in ("state", "report", "sound"):
        asset_dag(name, name)
    Keys("state")["state"] = Keys("report")["report"] = {"format": 1}
    watch("state")
    notes = {entry["name"]: (entry["status"], entry["note"][:27]) for entry in xws("status", "--json").json}
    assert notes == {
        "state": ("blocked", "The stored state is corrupt"),
        "report": ("blocked", "Its report cannot be read. "),
        "sound": ("waiting", "It has not reported yet."),
    }


@assets
def test_more_barriers_take_no_more_queries(run_dag, company):
    def queries():
        statements = []
        with create_session() as session:
            event.listen(session.connection(), "before_cursor_execute", lambda *call: statements.append(call[2]))
            return len(list_barriers(session)), len(statements)

    counts = []
    for number in range(3):
        run_dag(sensor_dag(f"sensor{number}"))
        asset_dag(f"asset{number}", f"asset{number}")
        watch(f"asset{number}")
        counts.append(queries())
    assert counts == [(barriers, counts[0][1]) for barriers in (2, 4, 6)]


def test_an_unknown_name_gets_the_nearest(xws, run_dag, company):
    run_dag(sensor_dag())
    code, _, err = xws("status", "clsoe.wait")
    assert code == 2
    assert "The nearest is 'close/wait'" in err


def test_a_job_name_cannot_drive_the_terminal(xws, run_dag, company):
    company.eu.job(13, name="[red]x\x1b[2J")
    run_dag(sensor_dag(jobs=[EU | {"job_id": 13}]))
    assert "([red]x [2J)" in xws("status").out


def test_it_says_that_the_page_needs_a_later_airflow_only_where_it_does(xws):
    assert ("needs Airflow 3.1" in xws("status").err) == (AIRFLOW < (3, 1))


@assets
@pytest.mark.parametrize(("options", "status"), [({"stuck_after": 0.1}, "stuck"), ({}, "waiting")])
def test_a_barrier_that_holds_nothing_is_stuck_only_with_its_own_stuck_after(xws, company, options, status):
    asset_dag(**options)
    watch()
    time.sleep(1.2)
    assert statuses(xws) == [("inputs", status)]


@pytest.mark.needs_airflow("3.3", before="3.4", reason="it copies the rows of this version's tables")
def test_the_list_takes_little_more_work_with_ten_times_the_dag_runs():
    def steps(runs):
        """Of SQLite's virtual machine, in hundreds."""
        ticks = []
        with filled_database(dags=10, runs=runs), create_session() as session:
            session.connection().connection.set_progress_handler(lambda: ticks.append(1), 100)
            assert len(list_barriers(session)) == 10
            session.connection().connection.set_progress_handler(None, 0)
        return len(ticks)

    assert 100 * (steps(100) - steps(10)) / 900 <= 15, "a DAG run costs no more than a step through an index"


class OwnSensor(JobCompletionSensor):
    pass


@pytest.mark.parametrize(("kind", "listed"), [(JobCompletionSensor, True), (OwnSensor, False)])
def test_a_sensor_stays_listed_while_later_dag_runs_pass_it_by(xws, run_dag, company, kind, listed):
    with DAG("close", schedule=None, is_paused_upon_creation=False) as dag:
        kind(task_id="wait", jobs=[EU], timeout=0, retries=0)
    first = run_dag(dag).run_id
    for _ in range(2):
        run_dag(dag, mark_success_pattern="wait")
        assert [entry["run_id"] for entry in xws("status", "--json").json] == [first] * listed
    assert xws("status", "close/wait", "--json").json[0]["run_id"] == first


@pytest.mark.parametrize(
    ("options", "status", "reason"),
    [
        ({"jobs": [EU | {"job_id": 404}]}, "failed", "job 404 on connection 'eu'"),
        ({}, "failed", "Timed out with no firing. 0 of 2 jobs have completed."),
        ({"timeout": 1, "poke_interval": 0.2}, "failed", "Timed out with no firing. 0 of 2 jobs have completed."),
        ({"soft_fail": True}, "skipped", "Timed out with no firing."),
    ],
    ids=["first check", "time-out", "deferred", "soft_fail"],
)
def test_a_sensor_that_has_ended_says_why(xws, run_dag, company, options, status, reason):
    run_dag(sensor_dag(**options))
    [entry] = xws("status", "--json").json
    assert entry["status"] == status
    assert reason in entry["note"]
    assert "has no runs" not in entry["note"]
    for advice in (entry["next_step"], xws("status").out, xws("status", "close/wait").out):
        assert "clear task 'wait' in DAG run" in " ".join(advice.split())


@KINDS
def test_each_spelling_of_a_name_finds_the_barrier(desk_for, xws, kind):
    desk = desk_for(kind)
    for name in (desk.name, f"close/{desk.task_id}", f" close.{desk.task_id} "):
        assert xws("status", name, "--json").json[0]["name"] == desk.name
        for argv in (["history"], ["reset", "--dry-run"], ["waive", "--job", "11", "--reason", "x", "--dry-run"]):
            assert xws(*argv, name, "--json").json["name"] == desk.name
    assert f"The nearest is {desk.name!r}" in xws("history", f"close/{desk.task_id}s").err


def test_a_dotted_name_that_fits_two_barriers_is_refused(xws, run_dag, company):
    run_dag(sensor_dag("a.b", "c"))
    assert xws("status", "a.b.c", "--json").json[0]["name"] == "a.b/c"
    run_dag(sensor_dag("a", "b.c"))
    assert "names 2 barriers: 'a.b/c' and 'a/b.c'" in xws("status", "a.b.c").err


@KINDS
def test_it_shows_periods_and_the_orders_that_stand(desk_for, xws, kind):
    desk = desk_for(kind, **DAYS)
    desk.order("waive", "--job", "rates", "--period", TODAY)
    assert f"Order 1, a waiver of job 22 on connection 'us' for {TODAY}, is waiting." in xws("status").out
    desk.look()
    full = xws("status", desk.name).out
    assert (f"{TODAY} is open" in full, "Order 1 is standing" in full) == (True, True)
    assert [each["fate"] for each in xws("status", "--json").json[0]["orders"]] == ["standing"]


@KINDS
def test_on_a_paused_dag_it_lists_the_firings_that_wait(desk_for, xws, company, kind):
    desk = desk_for(kind, **DAYS)
    change_dag("close", is_paused=True)
    assert "No firing waits." in xws("status", desk.name).out
    sales, rates = desk.complete("sales", "rates", day=YESTERDAY)
    desk.complete("sales")
    desk.order("waive", "--job", "rates", "--period", TODAY)
    shown = xws("status", desk.name).out
    assert "2 firings wait:" in shown
    assert f"for {YESTERDAY}: run {sales} of job 11, run {rates} of job 22" in shown

    company.sales.delete()
    assert "Cannot read job 11" in xws("status", desk.name, "--json").json[0]["waiting"]["unreadable"]
    requests = len(company.eu.requests)
    assert (xws("status", "--json").json[0]["waiting"], len(company.eu.requests)) == (None, requests)


@assets
def test_an_alert_that_cannot_be_sent_needs_attention(xws, company):
    for name in ("calm", "mute"):
        asset_dag(name, name)
        watch(name)
    keys, failure = Keys("mute"), "The alert was not sent."
    report = codec.decode(Published, keys["report"]).report
    keys["report"] = codec.encode(Published(report=replace(report, alert_failure=failure)))
    assert [(e["name"], e["needs_attention"]) for e in xws("status", "--json").json] == [
        ("mute", True),
        ("calm", False),
    ]
    for shown in (xws("status"), xws("status", "mute")):
        assert (shown.code, shown.out.count(failure)) == (1, 1)

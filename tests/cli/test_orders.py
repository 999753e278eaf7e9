"""`xws waive`, `redo` and `drop`, judged by what the next DAG runs do."""

import getpass
import io
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import update

from airflow_provider_xws.airflow_io.database import orders
from airflow_provider_xws.airflow_io.database.names import find_one
from airflow_provider_xws.airflow_io.database.tables import Job, TaskInstance, create_session, database
from airflow_provider_xws.core.orders.request import OrderRequest
from tests.cli.desk import ASSETS, DAYS, GROUP, KINDS, NEITHER, PERIOD, TODAY, YESTERDAY, audit_log, day
from tests.cli.scene import HOSTILE
from tests.support.barriers import Keys, change_dag, watch
from tests.support.company import EU, Company

ME = f"{getpass.getuser()}@{socket.gethostname()}"


@pytest.fixture
def company(databricks_emulator):
    """Behind the host's clock, so that what a test completes before its first order has ended before that."""
    return Company(databricks_emulator, clock_offset=timedelta(minutes=-5))


@KINDS
@pytest.mark.parametrize(("options", "subject"), [PERIOD, GROUP, NEITHER])
def test_a_waiver_fires_once_without_its_job(desk_for, kind, options, subject):
    desk = desk_for(kind, **options)
    sales = desk.complete("sales")
    desk.look()
    given = desk.order("waive", "--job", "rates", *subject)
    assert "goes without job 22 on connection 'us' (rates)" in given.out
    assert "Nothing else holds it." in given.out
    assert "was given before" in desk.order("waive", "--job", "22", *subject, reason="still down").out
    assert desk.fates() == ["waiting"]

    assert desk.run() == sales
    assert "A firing has used it." in desk.order("waive", "--job", "22", *subject).out
    assert desk.run() is None
    [receipt] = desk.receipts()
    [gap] = receipt["missing"]
    assert (gap["job"], gap["waiver"]["by"], gap["waiver"]["reason"]) == ("rates", ME, "it is down")
    assert desk.fates() == ["used"]
    [(*where, details)] = audit_log()
    assert where == ["xws_waive", ME, "close", "wait" if kind == "sensor" else None]
    assert (details["barrier"], details["reason"]) == (desk.name, "it is down")


@KINDS
@pytest.mark.parametrize(("options", "subject"), [PERIOD, GROUP])
def test_a_redo_given_twice_fires_once_with_the_newest_runs(desk_for, kind, options, subject):
    desk = desk_for(kind, **options)
    sales, _ = desk.complete("sales", "rates")
    assert desk.run()
    [restated] = desk.complete("rates")
    assert [desk.order("redo", *subject, "--json").json["outcome"] for _ in range(2)] == ["stored", "repeat"]

    assert [desk.run(), desk.run()] == [[sales, restated], None]
    second, first = desk.receipts()
    assert (second["again"], second["orders"][0]["verb"], second["is_outdated"]) == (True, "redo", False)
    assert (first["replaced_by"], first["is_outdated"]) == (second["run_id"], True)
    assert [entry[0] for entry in audit_log()] == ["xws_redo"]


@KINDS
@pytest.mark.parametrize(("options", "subject"), [PERIOD, GROUP])
def test_what_is_dropped_never_fires_and_takes_no_other_order(desk_for, kind, options, subject):
    desk = desk_for(kind, **options)
    desk.complete("sales")
    desk.look()
    assert "closes without firing" in desk.order("drop", *subject).out
    desk.complete("rates", "sales")
    other = desk.complete("sales", "rates", day=YESTERDAY)

    assert [desk.run(), desk.run()] == [other, None]
    assert desk.order("drop", *subject, "--json").json["outcome"] == "repeat"
    assert "was dropped, and stays so" in desk.refusal("waive", "--job", "rates", *subject)
    assert "was dropped, and stays so" in desk.refusal("redo", *subject)
    assert (desk.fates(), [entry[0] for entry in audit_log()]) == (["dropped"], ["xws_drop"])


def test_a_waiver_of_the_only_job_says_that_its_runs_still_fire(desk_for):
    desk = desk_for(jobs=[EU])
    assert "Its runs still fire" in desk.order("waive", "--job", "sales").out


def test_a_waiver_needs_no_workspace_and_the_waived_jobs_late_run_counts_for_the_next_firing(desk_for, company):
    desk = desk_for()
    first = desk.complete("sales")
    requests = len(company.eu.requests), len(company.us.requests)
    assert "also stands for its run that is active now" in desk.order("waive", "--job", " RATES ").out
    assert (len(company.eu.requests), len(company.us.requests)) == requests
    assert desk.run() == first
    assert "give another reason" in desk.order("waive", "--job", "rates").out
    rates, sales = desk.complete("rates", "sales")
    assert desk.run() == [sales, rates]
    assert "stored, as order 2" in desk.order("waive", "--job", "rates", reason="down again").out


def test_an_order_that_only_the_report_knows_of_no_longer_waits(desk_for):
    """A trigger stores no cursor."""
    desk = desk_for(**DAYS)
    keys = Keys(desk.name)
    before = keys["state"]
    desk.order("drop", "--period", YESTERDAY)
    desk.order("waive", "--job", "rates", "--period", TODAY)
    desk.look()
    keys["state"] = before
    assert desk.fates() == ["dropped", "standing"]


def test_a_real_completion_beats_a_waiver(desk_for):
    desk = desk_for(**DAYS)
    rates = desk.complete("rates")
    desk.look()
    shown = desk.order("waive", "--job", "rates", "--period", TODAY).out
    assert "has a run of job 22 on connection 'us' (rates) already" in shown
    assert "It still waits for job 11 on connection 'eu' (sales)." in shown
    sales = desk.complete("sales")
    assert desk.run() == sales + rates
    assert desk.receipts()[0]["missing"] == []


def test_a_slot_is_waived_alone(desk_for, xws):
    desk = desk_for(**DAYS | {"jobs": [EU | {"date_from": "day", "every": "hour"}]})
    for hour in range(22):
        desk.complete("sales", day=f"{TODAY}T{hour:02}:00")
    desk.look()
    waive = ("waive", "--job", "sales", "--period", TODAY.replace("-", ""), "--slot")
    assert f"The nearest is {TODAY}T23:00" in desk.refusal(*waive, f"{day(1)}T03:00")
    assert "is a whole day; name one hour" in desk.refusal(*waive, TODAY)
    assert "any other slot" in desk.order(*waive, f"{TODAY}T22:00").out
    assert desk.run() is None
    desk.order(*waive, f"{TODAY} 23:30", reason="lost")
    assert len(desk.run()) == 22

    shown = xws("history", desk.name).out
    assert shown.count("sales: run") == shown.count("the last of 22") == 1
    assert shown.count(f": waived by {ME}") == 2
    assert xws("history", desk.name, "--period", TODAY).out.count("sales: run") == 22


def test_with_every_job_waived_it_fires_with_no_runs(desk_for, xws, company):
    desk = desk_for(launches=True)
    for job in ("sales", "rates"):
        desk.order("waive", "--job", job)
    assert "the waiver of job 11" in xws("reset", desk.name, "--dry-run").out
    assert desk.run() == []
    assert company.received() == [[]]
    assert xws("history", desk.name).out.count("waived by") == 2


@pytest.mark.parametrize(
    ("flags", "answer", "code", "outcome"),
    [([], "n\n", 1, "declined"), ([], "", 1, "declined"), (["--dry-run", "--yes"], "y\n", 0, "dry run")],
)
def test_without_a_yes_nothing_is_stored(desk_for, xws, monkeypatch, flags, answer, code, outcome):
    desk = desk_for()
    before = Keys(desk.name)["state"]
    for argv in (("waive", desk.name, "--job", "11", "--reason", "late"), ("reset", desk.name)):
        monkeypatch.setattr("sys.stdin", io.StringIO(answer * 2))
        assert xws(*argv, *flags).code == code
        as_json = xws(*argv, *flags, "--json")
        assert (as_json.code, as_json.json["outcome"], "[y/N]" in as_json.err) == (code, outcome, not flags)
    assert (Keys(desk.name)["orders"], Keys(desk.name)["state"], audit_log()) == (None, before, [])


def test_an_order_is_not_stored_for_a_firing_that_came_while_it_asked(desk_for, xws, monkeypatch):
    desk = desk_for()

    class SlowUser:
        def readline(self):
            desk.complete("sales", "rates")
            desk.run()
            return "y\n"

    monkeypatch.setattr("sys.stdin", SlowUser())
    code, _, err = xws("waive", desk.name, "--job", "rates", "--reason", "late")
    assert (code, "has fired while you were being asked" in err, desk.fates()) == (3, True, [])


@ASSETS
def test_a_drop_takes_back_a_ready_firing_or_says_that_it_lost(desk_for, monkeypatch):
    desk = desk_for("asset", **DAYS)
    desk.complete("sales", "rates", day=YESTERDAY)
    watch(until=lambda progress: progress.firing)
    assert "is ready to fire" in desk.refusal("waive", "--job", "rates", "--period", YESTERDAY)
    assert desk.order("drop", "--period", YESTERDAY).code == 0
    assert desk.run() is None

    desk.complete("sales", "rates")
    keys = Keys(desk.name)
    before = keys["state"] or keys["arming"]
    assert desk.run()
    claimed, keys["state"] = keys["state"], before  # as if the claim had read the orders, and had yet to write

    class Moment:
        def sleep(self, _):
            keys["state"] = claimed

    monkeypatch.setattr("airflow_provider_xws.airflow_io.database.giving.time", Moment())
    code, _, err = desk.order("drop", "--period", TODAY)
    assert (code, f"Too late: DAG run {desk.last.run_id} claimed it first" in err) == (1, True)
    assert desk.fates() == ["dropped", "had no effect"]


def test_orders_given_at_once_are_all_kept_and_the_same_one_only_once(desk_for):
    desk = desk_for(**DAYS)
    requests = [OrderRequest("drop", "someone", "a holiday", period=day(offset)) for offset in (1, 2, 3, 4, 4, 4)]
    together = threading.Barrier(len(requests))

    def give(request):
        with database() as session:
            entries = find_one(session, desk.name)
            planned = orders.plan(session, entries, request)
            together.wait(60)
            return orders.give(session, entries, request, planned.after).plans[0]

    with ThreadPoolExecutor(len(requests)) as pool:
        given = list(pool.map(give, requests))
    assert sorted(each.order.number for each in given if not each.is_repeat) == [1, 2, 3, 4]
    assert (len(desk.fates()), len(audit_log())) == (4, 4)


def when_seen(desk):
    return desk.order("waive", "--job", "11", "--dry-run", "--json").json["follows"][-1]


def start_triggerer():
    with create_session() as session:
        session.add(Job(job_type="TriggererJob", state="running", latest_heartbeat=datetime.now(UTC)))


def test_a_repeat_tells_the_triggerers_of_an_order_that_the_index_has_lost(desk_for):
    desk = desk_for()
    desk.order("waive", "--job", "rates")
    keys = Keys(desk.name)
    announced, keys["order_index"] = keys["order_index"], keys["order_index"] | {"last": {}}
    desk.order("waive", "--job", "rates", "--dry-run")
    assert keys["order_index"] != announced
    assert "was given before" in desk.order("waive", "--job", "rates").out
    assert (keys["order_index"], len(audit_log())) == (announced, 1)


@ASSETS
def test_a_minute_is_promised_only_if_the_asset_is_watched(desk_for):
    desk = desk_for("asset")
    assert when_seen(desk).startswith("No triggerer")
    start_triggerer()
    assert "within a minute" in when_seen(desk)
    change_dag("close", is_paused=True)
    assert when_seen(desk).startswith("Its DAG is paused")


def test_it_says_when_a_sensor_will_see_an_order(desk_for):
    desk = desk_for()
    start_triggerer()
    for state, when in {"failed": "next runs", "up_for_reschedule": "next poke", "deferred": "No triggerer"}.items():
        with create_session() as session:
            session.execute(update(TaskInstance).values(state=state))
        assert when in when_seen(desk)


def test_a_reason_stays_text(desk_for, xws):
    desk = desk_for()
    desk.complete("sales")
    desk.order("waive", "--job", "rates", reason=f"{HOSTILE}\n{{{{ ds }}}} é")
    shown = [xws("status", desk.name).out]
    desk.run()
    for text in (*shown, xws("history", desk.name).out, xws("history", desk.name, "--orders").out):
        assert "[bold]<b>x</b>[/nothing] [2J {{ ds }} é" in text


@pytest.mark.needs_airflow("3.2", reason="commands from providers")
def test_an_order_can_be_given_through_airflows_own_command(desk_for):
    from airflow.cli.cli_parser import get_parser

    desk = desk_for()
    arguments = get_parser().parse_args(["xws", "waive", "close.wait", "--job", "22", "--reason", "late", "-y"])
    with pytest.raises(SystemExit, match="0"):
        arguments.func(arguments)
    assert desk.fates() == ["waiting"]

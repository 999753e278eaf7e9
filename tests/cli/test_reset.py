"""`xws reset`, judged by what the next DAG runs do."""

import io
from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import select, update

from airflow_provider_xws.airflow_io.database.tables import TaskInstance, Trigger, create_session
from tests.cli.desk import DAYS, GROUPS, KINDS, TODAY, YESTERDAY, audit_log
from tests.support.barriers import Keys, asset_dag, change_dag, parse, sensor_dag, watch
from tests.support.company import EU, run_ids

pytestmark = pytest.mark.usefixtures("run_dag")  # for its database
assets = pytest.mark.needs_airflow("3.1", reason="asset watchers")


def ago(**duration):
    return (datetime.now(UTC) - timedelta(**duration)).isoformat()


@pytest.fixture
def armed(run_dag, company):
    dag = sensor_dag()
    run_dag(dag)
    company.advance(2)
    return dag


def test_it_shows_what_it_drops_and_drops_it(xws, run_dag, company, armed, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    unclaimed = company.complete_both()
    held = company.sales.complete()
    company.advance(2)
    code, out, _ = xws("reset", "close/wait")
    dropped, fired = out.split("It fires")
    assert code == 0
    assert f"run {unclaimed[0]} of job 11, run {unclaimed[1]} of job 22" in dropped
    assert f"run {held.run_id} of job 11, which ended" in dropped
    assert fired.startswith(" nothing.")

    company.advance(2)
    company.rates.complete()
    company.advance(2)
    assert "1 of 2 jobs" in str(run_dag(armed).error("wait"))


@pytest.mark.parametrize("answer", ["n\n", ""])
def test_without_a_yes_nothing_changes(xws, armed, answer, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO(answer))
    before = Keys("close/wait")["state"]
    assert xws("reset", "close/wait").code == 1
    assert Keys("close/wait")["state"] == before


def test_from_an_earlier_time_it_fires_again_and_old_runs_keep_their_claims(xws, run_dag, company, armed):
    taken = company.complete_both()
    first = run_dag(armed)
    waiting = company.complete_both()

    out = xws("reset", "close/wait", "--since", ago(hours=1), "--yes").out
    again, fresh = out.split("It fires:\n")[1].splitlines()[:2]
    assert "It drops nothing." in out
    assert ("AGAIN" in again, taken[0] in again) == (True, True)
    assert ("AGAIN" in fresh, waiting[0] in fresh) == (False, True)

    second = run_dag(armed)
    assert run_ids(second.xcom("wait")) == taken
    assert second.xcom("wait", "firing_id") != first.xcom("wait", "firing_id")
    assert first.clear().xcom("wait", "firing_id") == first.xcom("wait", "firing_id")


@pytest.mark.needs_airflow("3.3", reason="the marker")
def test_it_mends_corrupt_state_from_its_marker(xws, run_dag, company, armed):
    firing = company.complete_both()
    old = run_dag(armed)
    keys = Keys("close/wait")
    keys["state"] = keys["state"] | {"cursor": 7}
    assert "claims are lost" not in xws("reset", "close/wait", "--yes").out
    assert run_ids(old.clear().xcom("wait")) == firing


def test_it_mends_corrupt_state_and_no_old_run_takes_another_firing(xws, run_dag, company, armed):
    company.complete_both()
    old = run_dag(armed)
    keys = Keys("close/wait")
    keys["state"] = keys["marker"] = keys["state"] | {"cursor": 7}
    assert "xws reset" in str(run_dag(armed).error("wait"))

    assert "claims are lost" in xws("reset", "close/wait", "--yes").out
    assert keys["state"]["arming"][1] == 2
    company.advance(2)
    fresh = company.complete_both()
    assert "will not take another" in str(old.clear().error("wait"))
    assert run_ids(run_dag(armed).xcom("wait")) == fresh


def test_it_mends_a_cursor_that_is_older_than_the_history(xws, run_dag, company, armed):
    company.advance(timedelta(days=61))
    assert "xws reset" in str(run_dag(armed).error("wait"))
    assert "What it drops is unknown" in xws("reset", "close/wait", "--yes").out
    company.advance(2)
    fresh = company.complete_both()
    assert run_ids(run_dag(armed).xcom("wait")) == fresh


def test_a_claim_made_while_it_asks_is_never_overwritten(xws, run_dag, company, armed, monkeypatch):
    class SlowUser:
        def readline(self):
            company.complete_both()
            run_dag(armed)
            return "y\n"

    monkeypatch.setattr("sys.stdin", SlowUser())
    code, _, err = xws("reset", "close/wait")
    state = Keys("close/wait")["state"]
    assert (code, "moved on" in err) == (3, True)
    assert (state["sequence"], state["arming"][1]) == (1, 1)


def test_what_it_cannot_do_is_refused_by_name(xws, run_dag, company, armed):
    def refusal(*argv):
        before = Keys("close/wait")["state"]
        code, _, err = xws("reset", *argv, "--yes")
        assert Keys("close/wait")["state"] == before
        return f"{code} {err}"

    assert refusal("close/wait", "--since", "tuesday").startswith("2 ")
    for moment in (ago(days=61), ago(hours=-1)):
        assert "is not in the past 60 d" in refusal("close/wait", "--since", moment)
    run_dag(sensor_dag("window", since=60))
    assert "keeps nothing to reset" in refusal("window/wait")
    company.rates.delete()
    assert "Cannot read job 22 on connection 'us'" in refusal("close/wait")
    Keys("close/wait")["state"] = {"format": 99}
    assert "Upgrade airflow-provider-xws" in refusal("close/wait")
    with create_session() as session:
        session.execute(update(TaskInstance).values(state="running"))
    assert "is running" in refusal("close/wait")


@assets
def test_an_asset_passes_to_its_renamed_dag_even_while_that_is_paused(xws, run_dag, company):
    old = asset_dag("old")
    watch()
    company.advance(2)
    company.complete_both()
    assert run_dag(old).states == {"claim": "success"}
    change_dag("old", is_stale=True)
    new = asset_dag("new")
    assert "If the DAG was renamed" in str(run_dag(new).error("claim"))

    change_dag("new", is_paused=True)
    parse(new)  # which removes the watcher's trigger
    assert xws("reset", "inputs", "--yes").code == 0
    company.advance(2)
    fresh = company.complete_both()
    assert run_ids(run_dag(new).xcom("claim")) == fresh


@assets
def test_it_outranks_both_generations_and_a_claim_that_lands_after_it(xws, run_dag, company):
    dag = asset_dag()
    watch()
    company.advance(2)
    company.complete_both()
    run_dag(dag)
    keys = Keys("inputs")
    late = keys["state"]
    keys["arming"] = {"format": 1, "arming": ["id", 5], "cursor": None}
    keys["progress"] = "not a record"
    company.complete_both()

    assert xws("reset", "inputs", "--yes").code == 0
    assert keys["state"]["arming"][1] == keys["arming"]["arming"][1] == 6
    keys["state"] = late
    assert run_dag(dag).states == {"claim": "skipped"}


def test_a_run_that_has_been_active_for_longer_than_the_lookback_still_counts(xws, run_dag, company, armed):
    long = company.sales.start(at=timedelta(days=-3))
    for minutes in range(30):  # which push it off the first page
        company.sales.complete("RUN_EXECUTION_ERROR", end=timedelta(hours=-50, minutes=minutes))
    assert xws("reset", "close/wait", "--yes").code == 0

    company.advance(5)
    long.finish()
    rates = company.rates.complete()
    company.advance(5)
    assert run_ids(run_dag(armed).xcom("wait")) == [str(long.run_id), str(rates.run_id)]


def marks(xws):
    """What stands before each firing that a reset to an hour ago would bring."""
    lines = xws("reset", "close/wait", "--since", ago(hours=1), "--yes").out.split("It fires:\n")[1].splitlines()
    return [line.partition("at ")[0].strip() for line in lines if line.startswith("  ")]


def test_a_firing_from_before_the_arming_is_not_marked_as_a_repeat(xws, run_dag, company):
    company.complete_both(end=timedelta(minutes=-30))
    dag = sensor_dag()
    run_dag(dag)
    company.advance(2)
    company.complete_both()
    run_dag(dag)
    assert marks(xws) == ["", "AGAIN,"]


def test_a_firing_whose_claim_is_forgotten_or_lost_may_have_fired(xws, run_dag, company, armed):
    for _ in range(2):
        company.complete_both()
        run_dag(armed)
    company.complete_both()
    keys = Keys("close/wait")
    page, state = keys["receipts.0"], keys["state"]  # as if the first receipt had made room for later ones
    keys["receipts.0"] = page | {"receipts": page["receipts"][1:]}
    keys["state"] = state | {"claimed": state["claimed"][1:], "forgotten_ms": state["claimed"][0]}
    assert marks(xws) == ["(may have fired before)", "AGAIN,", ""]

    keys["state"] = keys["marker"] = keys["state"] | {"cursor": 7}
    assert marks(xws) == ["(may have fired before)"] * 3


def change_task(run_id, **columns):
    with create_session() as session:
        session.execute(update(TaskInstance).filter_by(run_id=run_id).values(**columns))


def test_of_a_sensor_in_several_dag_runs_the_latest_gives_the_arguments(xws, run_dag, company):
    old = run_dag(sensor_dag())
    run_dag(sensor_dag(jobs=[EU]))
    change_task(old.run_id, state="up_for_reschedule")
    assert xws("reset", "close/wait", "--yes").code == 0
    assert len(Keys("close/wait")["state"]["cursor"][0]) == 1


def test_it_is_refused_while_the_task_runs_in_any_dag_run(xws, run_dag, company):
    dag = sensor_dag(soft_fail=True)
    old, _ = run_dag(dag), run_dag(dag)
    change_task(old.run_id, state="running")
    assert "is running" in xws("reset", "close/wait", "--yes").err


def test_it_wakes_the_sensor_in_every_dag_run(xws, run_dag, company):
    dag = sensor_dag()
    for run in (run_dag(dag), run_dag(dag)):
        with create_session() as session:
            session.add(trigger := Trigger("airflow_provider_xws.triggers.JobCompletionTrigger", {"resume": "{}"}))
            session.flush()
            trigger_id = trigger.id
        change_task(run.run_id, state="deferred", trigger_id=trigger_id)
    assert xws("reset", "close/wait", "--yes").code == 0
    with create_session() as session:
        assert session.scalars(select(TaskInstance.state)).all() == ["scheduled"] * 2


@KINDS
@pytest.mark.parametrize(("options", "option"), [(DAYS, "--period"), (GROUPS, "--group")], ids=["period", "group"])
def test_it_keeps_drops_and_withdraws_waivers(desk_for, xws, kind, options, option):
    desk = desk_for(kind, **options)
    for day in (YESTERDAY, TODAY):
        desk.complete("sales", day=day)
    desk.look()
    desk.order("drop", option, YESTERDAY)
    desk.order("waive", "--job", "sales", option, TODAY)
    desk.complete("rates", day=YESTERDAY)
    argv = "reset", desk.name, "--since", ago(hours=1)
    assert "It withdraws:\n  the waiver of job 11" in xws(*argv, "--dry-run").out

    done = xws(*argv, "--yes", "--json").json
    assert (done["outcome"], done["fires"], [each["number"] for each in done["withdraws"]]) == ("stored", [], [2])
    assert desk.run() is None
    assert desk.fates() == ["dropped", "had no effect"]
    assert [entry[0] for entry in audit_log()] == ["xws_drop", "xws_waive", "xws_reset"]


def test_it_says_which_periods_it_skips_and_a_redo_fires_them(desk_for, xws):
    desk = desk_for(**DAYS)
    complete = desk.complete("sales", "rates", day=YESTERDAY)
    desk.complete("sales")
    shown = xws("reset", desk.name, "--yes").out
    assert f"which `xws redo` can fire:\n  {YESTERDAY}\n" in shown
    assert "which ended at" not in shown, "today's run still counts"
    assert desk.run() is None
    assert desk.order("redo", "--period", YESTERDAY).code == 0
    assert desk.run() == complete


@pytest.mark.needs_airflow("3.1", reason="asset watchers")
def test_while_two_barriers_have_one_name_commands_keep_to_the_first_and_a_reset_is_refused(desk_for, xws):
    desk = desk_for("asset", **DAYS)
    desk.complete("sales", "rates", day=YESTERDAY)
    assert desk.run()
    asset_dag("audit", jobs=[EU])

    [status] = xws("status", "--json").json
    assert status["status"] == "blocked"
    assert all(f"(DAG {dag_id!r})" in xws("status", "inputs").out for dag_id in ("audit", "close"))
    code, _, said = xws("reset", "inputs", "--yes")
    assert (code, "2 DAGs run on an asset of this name" in said) == (2, True)
    assert desk.order("waive", "--conn", "us", "--period", TODAY).code == 0


@pytest.mark.needs_airflow("3.1", reason="asset watchers")
def test_another_barrier_does_not_inherit_the_fired_periods_of_a_name(desk_for, xws, company):
    desk = desk_for("asset", **DAYS)
    desk.complete("sales", "rates")
    assert desk.run()
    change_dag("close", is_stale=True)
    company.eu.job(12)

    asset_dag("audit", **DAYS | {"jobs": [EU | {"job_id": 12}]})
    code, _, said = xws("reset", "inputs", "--yes")
    assert (code, "Give this barrier a new name" in said) == (2, True)
    asset_dag("audit", **DAYS | {"jobs": DAYS["jobs"][:1]})
    assert "DAG 'close' fired them" in xws("reset", "inputs", "--dry-run").out

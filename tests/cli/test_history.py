"""`xws history`, and with it the receipts that the page shows."""

import json
from dataclasses import replace
from datetime import timedelta

import pytest
from airflow import DAG
from airflow.models.connection import Connection
from sqlalchemy import delete

from airflow_provider_xws import JobCompletionSensor, LaunchJobOperator
from airflow_provider_xws.airflow_io.database.tables import TaskInstance, create_session
from airflow_provider_xws.core.stored import codec, receipts
from airflow_provider_xws.core.stored.records import Receipts, State
from tests.cli.desk import DAYS, KINDS, TODAY, YESTERDAY
from tests.support.barriers import Keys, watch
from tests.support.company import EU, US


def page_of(run):
    workspace = run.job.workspace
    return f"{workspace.url}/?o={workspace.workspace_id}#job/{run.job.job_id}/run/{run.run_id}"


@KINDS
def test_a_receipt_has_names_links_the_launch_and_its_timeliness(desk_for, xws, company, kind):
    desk = desk_for(kind, launches=True, due="23:00", **DAYS)
    assert "has no receipts" in xws("history", desk.name).out
    for day in (YESTERDAY, TODAY):
        desk.complete("sales", "rates", day=day)
        desk.run()
    launched, taken_by = company.close.launched[-1], desk.last.run_id
    desk.complete("rates", day=YESTERDAY)
    watch(until=lambda progress: progress.cursor.periods.outdated) if kind == "asset" else desk.run()

    today, yesterday = desk.receipts()
    assert [(run["job"], run["url"]) for run in today["runs"]] == [
        (job.name, page_of(job.runs[1])) for job in (company.sales, company.rates)
    ]
    assert (today["period"], today["run_id"], today["late_ms"], today["is_outdated"]) == (TODAY, taken_by, 0, False)
    assert today["launches"] == [
        {
            "task_id": "launch",
            "map_index": -1,
            "outcome": "succeeded",
            "run_id": launched.run_id,
            "url": page_of(launched),
            "code": "SUCCESS",
            "is_marked": False,
        }
    ]
    assert yesterday["late_ms"] == yesterday["closed_ms"] - yesterday["due_ms"] > 0
    assert yesterday["outdated_ms"] > today["closed_ms"]
    first, second = xws("history", desk.name).out.split("\n\n")
    assert ("was met." in first, f"succeeded, with run {launched.run_id}" in first) == (True, True)
    assert ("was missed by" in second, "It is outdated since" in second) == (True, True)
    assert desk.receipts("--period", YESTERDAY.replace("-", "/")) == [yesterday]


def test_a_launch_that_failed_with_no_run_shows_even_after_its_dag_run_is_cleaned(desk_for, xws, company):
    desk = desk_for(launches=True)
    company.close.delete()
    desk.complete("sales", "rates")
    desk.run()
    requests = len(company.eu.requests), len(company.finance.requests)
    assert "Task launch: failed." in xws("history", desk.name).out
    assert (len(company.eu.requests), len(company.finance.requests)) == requests

    cleaned = desk.last.run_id
    desk.run()
    with create_session() as session:
        session.execute(delete(TaskInstance).where(TaskInstance.run_id == cleaned))
    assert "Task launch: failed." in xws("history", desk.name).out


def test_each_barrier_of_a_dag_has_its_own_launch_and_a_window_has_its_xcoms(xws, run_dag, company):
    by_name = {"databricks_conn_id": "us", "job_name": "rates"}
    with DAG("close", schedule=None) as dag:
        for name, jobs in (("a", [EU]), ("b", [by_name])):
            wait = JobCompletionSensor(task_id=name, jobs=jobs, since=600, timeout=0)
            wait >> LaunchJobOperator(
                task_id=f"after_{name}", databricks_conn_id="finance", job_id=99, wait_for_termination=False
            )
    _, rates = company.complete_both(end=timedelta(minutes=-1))
    result = run_dag(dag)

    [receipt] = xws("history", "close.b", "--json").json["receipts"]
    assert [(run["job"], run["run_id"]) for run in receipt["runs"]] == [("rates", rates)]
    assert [launch["task_id"] for launch in receipt["launches"]] == ["after_b"]
    assert receipt["firing_id"] == result.xcom("b", "firing_id")


def test_the_last_500_come_in_pages(desk_for, xws):
    desk = desk_for()
    desk.complete("sales", "rates")
    desk.run()
    keys = Keys(desk.name)
    state, [model] = codec.decode(State, keys["state"]), codec.decode(Receipts, keys[receipts.key_of(1)]).receipts
    # The ring has turned, and the last receipt's claim was never written.
    made = [model._replace(sequence=n, claim=model.claim._replace(run_id=f"run {n}")) for n in range(1, 547)]
    for start in range(0, len(made), receipts.PAGE_SIZE):
        keys[receipts.key_of(start + 1)] = codec.encode(Receipts(receipts=(*made[start : start + receipts.PAGE_SIZE],)))
    keys["state"] = codec.encode(replace(state, sequence=545, claims=(made[544].claim,)))

    for number, newest, has_older in ((1, 545, True), (2, 525, True), (25, 65, False)):
        page = xws("history", desk.name, "--json", "--page", number).json
        assert [each["run_id"] for each in page["receipts"]] == [f"run {newest - n}" for n in range(20)]
        assert page["has_older"] == has_older
    assert "--page 2" in xws("history", desk.name).err
    assert "no receipts on page 26" in xws("history", desk.name, "--page", 26).out
    assert desk.receipts("--page", 10**30) == []
    for argv in (("--page", 0), ("--page", "x"), ("--period", TODAY), ("--group", "x")):
        refused = xws("history", desk.name, *argv)
        assert (refused.code, argv[0] in refused.err) == (2, True)


def test_claims_from_before_receipts_were_kept_show_too(desk_for):
    desk = desk_for()
    old = desk.complete("sales", "rates")
    desk.run()
    keys = Keys(desk.name)
    keys[receipts.key_of(1)] = codec.encode(Receipts())
    keys["state"] = keys["state"] | {
        "format": 1,
        "claims": [keys["state"]["last_claim"]],
        "last_claim": None,
        "claimed": [],
    }
    new = desk.complete("sales", "rates")
    desk.run()
    assert [[int(run["run_id"]) for run in each["runs"]] for each in desk.receipts()] == [new, old]


@pytest.mark.parametrize("form", ["uri", "json", "row", "malformed"])
def test_a_link_has_the_connections_host_and_nothing_else_of_it(desk_for, company, monkeypatch, form):
    desk = desk_for(jobs=[US])
    [run_id] = desk.complete("rates")
    desk.run()
    fields = {"conn_type": "databricks", "host": "https://me:hidden@dbc.invalid/browse", "password": "hidden"}
    texts = {"uri": "databricks://token:hidden@dbc.invalid?token=hidden", "json": json.dumps(fields), "malformed": "{"}
    monkeypatch.setenv("AIRFLOW_CONN_US", texts.get(form, ""))
    with create_session() as session:
        session.add(Connection(conn_id="us", **fields))
    [run] = desk.receipts()[0]["runs"]
    reported = company.us.url  # a report's link stands in for a connection that cannot be read
    assert run["url"] == f"{reported if form == 'malformed' else 'https://dbc.invalid'}/?o=222#job/22/run/{run_id}"

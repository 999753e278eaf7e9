"""One command for several barriers, or for each job of a connection, judged by what the next DAG runs do."""

import csv
import io
import json
from datetime import UTC, datetime, timedelta

import pytest

from airflow_provider_xws.testing import Fault
from tests.cli.desk import ASSETS, DAYS, NEITHER, PERIOD, TODAY, YESTERDAY, audit_log
from tests.support.barriers import asset_dag, parse, sensor_dag
from tests.support.company import EU, US, Company

WAIVE = ("waive", "close_*", "--conn", "us", "--period", TODAY)


class Entities:
    """A sensor for each entity, all on the same jobs."""

    def __init__(self, xws, run_dag, company):
        self.xws, self.run_dag, self.company, self.dags = xws, run_dag, company, {}

    def add(self, *dag_ids, **options):
        for dag_id in dag_ids:
            self.dags[dag_id] = parse(sensor_dag(dag_id, poke_interval=0.2, **options))
            self.run_dag(self.dags[dag_id])
        self.company.advance(2)

    def complete(self, *jobs, day=TODAY):
        for job in jobs:
            job.complete(parameters={"day": day})
        self.company.advance(2)

    def fired(self, *dag_ids):
        """Runs those DAGs once, or all."""
        self.company.advance(max(datetime.now(UTC) - self.company.eu.now() + timedelta(seconds=2), timedelta()))
        runs = {dag_id: self.run_dag(self.dags[dag_id]) for dag_id in dag_ids or self.dags}
        return [dag_id for dag_id, run in runs.items() if run.states["wait"] == "success"]

    def order(self, *argv, reason="US is down"):
        """The exit code, and each DAG's outcome."""
        outcome = self.xws(*argv, "--reason", reason, "--yes", "--json")
        return outcome.code, {each["name"].removesuffix("/wait"): each["outcome"] for each in outcome.json}


@pytest.fixture
def company(databricks_emulator):
    """Behind the host's clock, so that what a test completes before its first order has ended before that."""
    return Company(databricks_emulator, clock_offset=timedelta(minutes=-5))


@pytest.fixture
def entities(xws, run_dag, company, monkeypatch):
    monkeypatch.setattr("airflow_provider_xws.airflow_io.database.giving.CLAIM_SECONDS", 0)
    return Entities(xws, run_dag, company)


def test_one_question_releases_each_barrier_once_and_a_refusal_holds_up_no_other(entities, xws, company, monkeypatch):
    company.us.job(23, name="ledger")
    entities.add("close_de", "other", **DAYS)
    entities.add("close_fr", **DAYS | {"jobs": [*DAYS["jobs"], US | {"job_id": 23, "date_from": "day"}]})
    entities.add("close_eu_only", **DAYS | {"jobs": DAYS["jobs"][:1]})
    entities.add("close_off", **DAYS | {"holidays": [TODAY]})
    entities.add("close_plain")
    entities.complete(company.sales)
    entities.fired("close_de", "close_fr")

    monkeypatch.setattr("sys.stdin", io.StringIO("y\n"))
    code, shown, said = xws(*WAIVE, "--reason", "US is down", "--by", " Ana  Lima ")
    assert (code, said.count("[y/N]"), "Waive for 2 barriers?" in said) == (1, 1, True)
    assert f"close_fr/wait: waiver of 2 jobs for {TODAY}." in shown
    assert "goes without job 23 on connection 'us' (ledger)" in shown
    assert (shown.count("Nothing else holds it."), "still waits" in shown) == (2, False)
    assert "Left out: close_eu_only/wait. It has no job on connection 'us'." in shown
    assert "Left out: close_off/wait. Nothing is expected" in shown
    assert "It is stored for 2 barriers: close_de/wait and close_fr/wait." in shown
    assert "Refused: close_plain/wait. This barrier has no period" in said
    assert [entry[1:3] for entry in audit_log()] == [("Ana Lima", dag) for dag in ("close_de", "close_fr", "close_fr")]

    for fired in (["close_de", "close_fr"], []):
        _, outcomes = entities.order(*WAIVE)
        assert (outcomes["close_de"], outcomes["close_fr"], len(audit_log())) == ("repeat", "repeat", 3)
        assert entities.fired("close_de", "close_fr", "other") == fired
    assert entities.order(*WAIVE, reason="still down")[1]["close_de"] == "left out"


@ASSETS
@pytest.mark.parametrize(("options", "subject"), [PERIOD, NEITHER])
def test_in_an_outage_a_connection_is_waived_at_one_moment_and_for_one_firing(desk_for, company, options, subject):
    company.ledger = company.us.job(23, name="ledger")
    jobs = [job | {"date_from": "day"} if options else job for job in (EU, US, US | {"job_id": 23})]
    desk = desk_for("asset", **options | {"jobs": jobs})
    runs = desk.complete("sales", "ledger")
    desk.look()
    company.us.inject(Fault.FORBIDDEN, times=None)
    desk.look()

    def holder(job):
        return desk.order("waive", "--job", job, *subject, "--dry-run", "--json").json["follows"][-2]

    [unnamed] = desk.xws("waive", "*", "--job", "rates", *subject, "--reason", "down", "--json").json
    assert (unnamed["outcome"], "No name has been read for job 22" in unnamed["why"]) == ("refused", True)
    if options:
        assert holder("22") == "Nothing else holds it."
        assert holder("23") == "It still waits for job 22 on connection 'us', which cannot be read."
    else:
        assert holder("22").endswith("job 23 on connection 'us', unless that was seen to complete.")
    assert holder("sales").count("which cannot be read") == 2

    answer = desk.order("waive", "--conn", "us", *subject, "--json").json
    assert (len(answer["orders"]), len({order["at_ms"] for order in answer["orders"]})) == (2, 1)
    assert [line for line in answer["follows"] if "holds it" in line or "still waits" in line] == answer["follows"][
        -2:-1
    ]
    company.us.heal()
    desk.look()
    assert (desk.run(), desk.fates()) == (runs, ["used", "used"])
    desk.complete("sales", "rates", day=YESTERDAY)
    desk.look()
    assert desk.run() is None


def test_a_connections_waivers_are_stored_together_or_not_at_all(desk_for, company, monkeypatch):
    monkeypatch.setattr("airflow_provider_xws.core.orders.planning.MOST_ORDERS", 3)
    company.us.job(23)
    desk = desk_for(**DAYS | {"jobs": [US | {"date_from": "day"}, US | {"job_id": 23, "date_from": "day"}]})
    assert "Give fewer" in desk.refusal("waive", "--conn", "us", "--from", YESTERDAY, "--to", TODAY, code=3)


@pytest.mark.parametrize("subject", [("--period", TODAY), ("--from", YESTERDAY, "--to", TODAY)], ids=["one", "range"])
def test_a_redo_that_is_run_again_fires_only_those_that_it_had_missed(entities, company, subject):
    entities.add("close_de", "close_fr", **DAYS)
    entities.complete(company.sales, company.rates)
    redo = ("redo", "close_*", *subject)
    assert entities.fired("close_de") == ["close_de"]
    assert entities.order(*redo)[1]["close_de"] == "stored"
    assert entities.fired() == ["close_de", "close_fr"]

    assert entities.order(*redo) == (0, {"close_de": "repeat", "close_fr": "stored"})
    assert entities.fired() == ["close_fr"]
    assert entities.order(*redo, reason="restated") == (0, {"close_de": "stored", "close_fr": "stored"})


def test_a_waiver_for_the_next_firing_is_not_given_again_after_later_firings(entities, company):
    entities.add("close_de")
    waive = ("waive", "--conn", " US ")
    entities.complete(company.sales)
    assert entities.order(*waive) == (0, {"close_de": "stored"})
    assert entities.fired() == ["close_de"]
    entities.complete(company.sales, company.rates)
    assert entities.fired() == ["close_de"]
    entities.complete(company.sales)
    assert entities.order(*waive) == (0, {"close_de": "repeat"})
    assert entities.fired() == []


def test_one_that_fires_while_it_asks_gets_no_order_and_the_others_do(entities, xws, company, monkeypatch):
    entities.add("close_de", "close_fr")
    entities.add("close_eu_only", jobs=[EU])

    class SlowUser:
        def readline(self):
            entities.complete(company.sales, company.rates)
            entities.fired("close_de")
            return "y\n"

    monkeypatch.setattr("sys.stdin", SlowUser())
    outcome = xws("waive", "close_*", "--job", "rates", "--reason", "late", "--json")
    fired, lacking, other = json.loads(outcome.out[outcome.out.index("[\n") :])  # after the DAG run's log
    assert (outcome.code, fired["outcome"], "while you were being asked" in fired["why"]) == (1, "refused", True)
    assert (lacking["outcome"], lacking["why"]) == ("left out", "It has no job 'rates'.")
    assert (other["outcome"], [entry[2] for entry in audit_log()]) == ("stored", ["close_fr"])


def test_a_drop_needs_a_yes(entities, xws, company, monkeypatch):
    entities.add("close_de", "close_fr", **DAYS)
    drop = ("drop", "close_??/wait", "--period", TODAY)
    monkeypatch.setattr("sys.stdin", io.StringIO("n\n"))
    declined = xws(*drop, "--reason", "closed")
    assert (declined.code, declined.out.count("cannot be undone")) == (1, 2)
    assert entities.order(*drop, "--dry-run") == (0, {"close_de": "dry run", "close_fr": "dry run"})
    assert (declined.out.endswith("Nothing was stored.\n"), audit_log()) == (True, [])

    assert entities.order(*drop) == (0, {"close_de": "stored", "close_fr": "stored"})
    entities.complete(company.sales, company.rates)
    assert entities.fired() == []


def test_status_and_history_show_each_barrier_that_matches(entities, xws, company):
    entities.add("close_de", "close_fr", "other", **DAYS)
    entities.add("close_plain")
    entities.complete(company.sales, company.rates)
    entities.fired()
    names = ["close_de/wait", "close_fr/wait", "close_plain/wait"]

    assert sorted(each["name"] for each in xws("status", " close_* ", "--json").json) == names
    assert sorted(line.split()[0] for line in xws("status", "close_*").out.splitlines()[2:]) == names
    assert xws("history", "close_*", "--json").json == [xws("history", name, "--json").json for name in names]
    rows = csv.DictReader(io.StringIO(xws("history", "close_*", "--csv").out))
    assert [row["barrier"] for row in rows] == sorted(names * 2)
    code, shown, said = xws("history", "close_*", "--period", TODAY)
    assert (code, shown.count(f"/wait:\n{TODAY} fired")) == (1, 2)
    assert "close_plain/wait is left out. This barrier has no period" in said


@ASSETS
def test_brackets_are_no_pattern_and_a_name_with_a_star_is_a_name(xws, run_dag):
    for number, name in enumerate(("a[0]", "a0", "a*")):
        asset_dag(f"dag_{number}", name)
    for typed, name in (("?[0]", "a[0]"), ("a*", "a*")):
        assert [each["name"] for each in xws("status", typed, "--json").json] == [name]


def test_what_no_barrier_takes_stores_nothing(entities, xws):
    entities.add("close_de")
    refusals = {
        ("waive", "Close_*", "--conn", "us"): "The nearest name is 'close_de/wait'",
        ("waive", "--job", "rates"): "Give the barrier",
        ("waive", "close_de/wait", "--conn", "usa"): "no job on 'usa', only on 'eu' and 'us'",
        ("waive", "close_*", "--conn", "us", "--job", "rates"): "not allowed with",
        ("waive", "close_*", "--conn", "us", "--slot", TODAY): "a slot of one job",
        ("waive", "close_*", "--conn", "us", "--conn", "eu"): "--conn is given twice",
        ("waive", "close_*", "--conn", "us", "--by", " "): "--by: give a name",
        ("waive", "close_*", "--conn", "us", "--by", "a\x1b[2J"): "--by: give a name",
        ("drop", "close_*", "--firing", "3fa85f64"): "a firing of one barrier",
    }
    for argv, said in refusals.items():
        outcome = xws(*argv, "--reason", "down", "--yes")
        assert (outcome.code, said in outcome.err) == (2, True), outcome
    assert entities.order("waive", "close_*", "--conn", "usa") == (1, {"close_de": "left out"})
    assert audit_log() == []


def test_a_reset_is_signed_too(entities, xws):
    entities.add("close_de")
    assert xws("reset", "close_de/wait", "--by", "ana", "--yes").code == 0
    assert [entry[:2] for entry in audit_log()] == [("xws_reset", "ana")]


def test_commas_join_names_and_one_that_fits_nothing_refuses_the_order(entities, xws):
    entities.add("close_de", "close_fr", "close_other", "risk", **DAYS)
    assert xws("waive", "close_de/wait,close_xx/wait", *WAIVE[2:], "--reason", "down", "--yes").code == 2
    assert audit_log() == []
    outcomes = dict.fromkeys(["close_de", "close_fr", "risk"], "stored")
    assert entities.order("waive", "close_de/wait, close_fr/wait,risk*", *WAIVE[2:]) == (0, outcomes)

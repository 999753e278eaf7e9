"""Each refusal of an order names its cause, and changes nothing."""

from datetime import date, timedelta

import pytest

from tests.cli.desk import ASSETS, DAYS, GROUPS, TODAY, TOMORROW, YESTERDAY, day
from tests.support.barriers import Keys, asset_dag
from tests.support.company import EU, US

RATES = ("waive", "--job", "rates")


def test_of_a_barrier_with_neither_periods_nor_groups(desk_for, xws, company):
    company.us.job(11, name="sales")
    desk = desk_for(jobs=[EU, US, US | {"job_id": 11}])
    refused = desk.refusal
    assert "The reason is empty" in refused(*RATES, reason=" \n")
    assert "501 characters, and 500 is the limit" in refused(*RATES, reason="x" * 501)
    assert "no job 'rate'. The nearest is 'rates'" in refused("waive", "--job", "rate")
    for job in ("11", "sales"):
        assert "Give one of 'eu:11' and 'us:11'" in refused("waive", "--job", job)
    assert "has no period" in refused(*RATES, "--period", TODAY)
    assert "has no period" in refused(*RATES, "--slot", TODAY)
    for argv in (["redo"], ["drop"], [*RATES, "--group", "x"]):
        assert "takes only a waiver for its next firing" in refused(*argv)
    assert "--reason" in xws("drop", desk.name).err
    assert "The nearest is 'close/wait'" in xws("drop", "close/wiat", "--reason", "x").err
    assert desk.order("waive", "--job", "us:sales", "--json").json["order"]["job"] == "job 11 on connection 'us'"


def test_of_a_barrier_with_groups(desk_for):
    desk = desk_for(**GROUPS)
    refused = desk.refusal
    assert "No group is open" in refused("drop", "--group", "north")
    desk.complete("sales", "rates", day="south")
    desk.complete("sales", day="north")
    assert [bool(desk.run()), desk.run()] == [True, None]
    for argv in ([], ["--group", " "], ["--group", "x" * 1001]):
        assert "Give that value as --group" in refused("drop", *argv)
    assert "Give --group" in refused("drop", "--period", TODAY)
    assert "nort is not open. The nearest is 'north'" in refused(*RATES, "--group", "nort")
    assert "has fired, and no run has come since" in refused("drop", "--group", "south")
    assert "has no receipt" in refused("redo", "--group", "north")
    assert desk.order("drop", "--group", " north ", "--json").json["order"]["subject"] == "north"


def test_of_a_barrier_with_periods(desk_for):
    jobs = [DAYS["jobs"][0], DAYS["jobs"][1] | {"holidays": [TOMORROW, day(2)]}]
    desk = desk_for(**DAYS | {"jobs": jobs, "holidays": [day(2)]})
    desk.complete("sales", "rates", day=YESTERDAY)
    assert [bool(desk.run()), desk.run()] == [True, None]
    refused, nearest = desk.refusal, "The nearest open period is "
    assert "Give that as --period" in refused("drop")
    for argv in (["--group", TODAY], ["--period", TODAY, "--group", TODAY]):
        assert "Give --period alone" in refused("drop", *argv)
    assert "is not a date" in refused("drop", "--period", "01/02/2026")
    assert "is a whole month" in refused("drop", "--period", TODAY[:7])
    assert f"Nothing is expected for {day(2)}" in refused("drop", "--period", day(2))
    assert "expects no run of job 22" in refused(*RATES, "--period", TOMORROW)
    assert f"is not open, nor within the next 60 d. {nearest}" in refused("drop", "--period", day(-30))
    assert nearest + TODAY in refused("drop", "--period", day(90))
    assert refused("redo", "--period", TODAY).endswith("has not fired, so there is nothing to redo.\n")
    assert nearest in refused("redo", "--period", day(-30))
    for argv in (RATES, ["drop"]):
        assert f", so there is nothing to {argv[0]}" in refused(*argv, "--period", YESTERDAY)


def test_a_period_whose_reruns_were_lost_cannot_be_redone(desk_for, xws):
    desk = desk_for(**DAYS)
    desk.complete("sales", "rates")
    desk.complete("rates")
    assert [bool(desk.run()), desk.run()] == [True, None]
    xws("reset", desk.name, "--yes")
    assert "no longer on record" in desk.refusal("redo", "--period", TODAY)
    assert desk.receipts()[0]["is_outdated"]


def test_a_redo_says_so_if_a_job_that_an_edit_has_added_lacks_its_run(desk_for, xws):
    desk = desk_for(**DAYS | {"jobs": DAYS["jobs"][:1]})
    sales = desk.complete("sales")
    assert desk.run() == sales
    desk = desk_for(**DAYS)
    desk.order("redo", "--period", TODAY)
    assert desk.run() is None
    [order] = xws("history", desk.name, "--orders", "--json").json["orders"]
    assert (order["fate"], "a run that an edit has made it need" in order["why"]) == ("had no effect", True)

    rates = desk.complete("rates")
    desk.look()
    desk.order("redo", "--period", TODAY)
    assert desk.run() == sales + rates


def test_where_each_run_fires_alone(desk_for):
    desk = desk_for(require="any")
    for argv in (RATES, ["redo"], ["drop"]):
        assert f"each run fires alone, so there is nothing to {argv[0]}" in desk.refusal(*argv)


def test_where_no_state_is_kept(desk_for):
    assert "keeps no state, so it takes no orders" in desk_for(since=60).refusal(*RATES)


@ASSETS
def test_before_an_arming_and_after_an_edit(desk_for, xws):
    asset_dag()
    assert "is not armed" in xws("waive", "inputs", "--job", "22", "--reason", "x", "--yes").err
    desk = desk_for("asset")
    asset_dag(jobs=[US])
    assert "is not armed" in desk.refusal(*RATES, code=3)


def test_past_the_limit_of_orders_that_wait(desk_for, monkeypatch):
    monkeypatch.setattr("airflow_provider_xws.core.orders.planning.MOST_ORDERS", 2)
    desk = desk_for(**DAYS)
    first = date.fromisoformat(TOMORROW)
    assert [desk.order("drop", "--period", first + timedelta(n)).code for n in range(2)] == [0, 0]
    assert "2 orders wait" in desk.refusal("drop", "--period", day(5), code=3)
    desk.look()
    assert desk.order("drop", "--period", day(5)).code == 0


def test_corrupt_orders_are_an_error_that_a_reset_mends(desk_for, xws):
    desk = desk_for()
    Keys(desk.name)["orders"] = {"format": 2, "orders": 7}
    assert "xws reset" in desk.refusal(*RATES, code=3)
    assert "orders are corrupt" in xws("reset", desk.name, "--yes").out
    assert desk.order(*RATES).code == 0


@pytest.mark.parametrize("option", ["--job", "--period", "--group", "--slot"])
def test_an_option_that_is_given_twice(xws, option):
    outcome = xws("waive", "inputs", option, "a", option, "b", "--reason", "it is down", "--yes")
    assert (outcome.code, f"{option} is given twice" in outcome.err) == (2, True)

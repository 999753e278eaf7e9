"""The buttons: who gets them, what they store, and what they refuse."""

import json

import pytest
from sqlalchemy import select

from tests.support.barriers import Keys, asset_dag, create_session, sensor_dag, watch
from tests.ui.pages import HOSTILE, buttons, text

pytestmark = [pytest.mark.needs_airflow("3.1", reason="plugin pages"), pytest.mark.usefixtures("run_dag")]

WAIVE = "/order?name={}&verb=waive&job=rates"


def audited():
    from airflow.models.log import Log

    with create_session() as session:
        rows = session.scalars(select(Log).where(Log.event.like("xws%")).order_by(Log.id))
        return [(row.event, row.dag_id, row.owner, json.loads(row.extra)["reason"]) for row in rows]


def test_a_waiver_fires_the_sensor_and_says_who_and_why(get, press, run_dag, company):
    dag = sensor_dag()
    run_dag(dag)
    company.sales.complete()
    company.advance(2)
    run_dag(dag)
    [(label, address)] = buttons(get("/barrier", name="close/wait")).items()
    assert label == "Waive rates"
    assert "goes without job 22 on connection 'us'" in text(get(address))
    assert "Up to 500 characters" in text(get(address))
    assert audited() == []

    for _ in range(2):
        assert press(address, HOSTILE, "ada").headers["Location"] == "barrier?name=close%2Fwait"
    assert audited() == [("xws_waive", "close", "ada", HOSTILE)]
    assert f"is stored, by ada: {HOSTILE}" in text(get("/barrier", name="close/wait"))
    assert "was given before" in text(get(address))

    company.advance(2)
    fired = run_dag(dag)
    page = get("/barrier", name="close/wait")
    receipt = text(page).partition("Receipts")[2]
    assert "rates: waived" in receipt
    assert f"by ada: {HOSTILE} {fired.run_id}" in receipt
    assert "<img" not in page.text


@pytest.mark.parametrize(
    ("user", "answers"),
    [
        ("reader", {"open": 403, "secret": 403, "shared": 403}),
        ("guest", {"open": 303, "secret": 404, "shared": 403}),
        ("analyst", {"open": 303, "secret": 403, "shared": 403}),
    ],
)
def test_an_order_needs_permission_to_trigger_every_dag(get, press, company, user, answers):
    for dag_id, name in (("public_a", "open"), ("b", "secret"), ("public_c", "shared"), ("d", "shared")):
        asset_dag(dag_id, name)
    for name, status in answers.items():
        watch(name)
        assert bool(buttons(get("/barrier", user, name=name))) == (status == 303)
        assert get(WAIVE.format(name), user).status_code == (200 if status == 303 else status)
        assert press(WAIVE.format(name), user=user).status_code == status
        assert (Keys(name)["orders"] is not None) == (status == 303)
    assert [row[1] for row in audited()] == ["public_a"] * (answers["open"] == 303)


def test_only_the_pages_own_form_gives_an_order(press, company, monkeypatch):
    monkeypatch.setenv("AIRFLOW__API__BASE_URL", "http://airflow.example")
    asset_dag()
    watch()
    for headers in (
        {},
        {"Origin": "null"},
        {"Origin": "http://other.example"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Origin": "http://airflow.example"},
    ):
        assert "did not come from the Barriers page" in text(press(WAIVE.format("inputs"), headers=headers), 403)
    assert (Keys("inputs")["orders"], audited()) == (None, [])
    for origin in ("http://testserver", "http://airflow.example"):
        assert press(WAIVE.format("inputs"), headers={"Origin": origin}).status_code == 303


def test_bad_input_is_refused_with_the_next_step_and_changes_nothing(get, press, company):
    asset_dag()
    watch()
    waive = WAIVE.format("inputs")
    assert "The nearest is inputs" in text(press(WAIVE.format("inptus")), 404)
    assert "The nearest is 'rates'" in text(press(f"{waive}z"), 400)
    assert "has no period" in text(press(f"{waive}&period=2026-12-24"), 400)
    assert "verb is wrong: it should be 'waive', 'redo' or 'drop'" in text(press("/order?name=inputs&verb=go"), 422)
    assert "The reason is empty" in text(press(waive, " \n"), 400)
    refusal = text(press(waive, "x" * 501), 400)
    assert "501 characters, and 500 is the limit" in refusal
    assert "x" * 501 in refusal  # to be shortened
    assert (Keys("inputs")["orders"], audited()) == (None, [])


def test_a_waiver_is_not_for_a_firing_that_its_giver_has_not_seen(get, run_dag, company):
    dag = sensor_dag()
    run_dag(dag)
    company.complete_both()
    run_dag(dag)
    form = {"headers": {"Sec-Fetch-Site": "same-origin"}, "data": {"reason": "late", "after": ""}}
    assert "It has fired while" in text(get(WAIVE.format("close/wait"), method="POST", **form), 400)


def test_groups_are_dropped_and_redone_by_their_whole_value(get, press, run_dag, company):
    dag, long = sensor_dag(group_by="day"), "monday " * 20
    run_dag(dag)
    company.sales.complete(parameters={"day": long})
    company.complete_both(parameters={"day": "tuesday"})
    run_dag(dag)
    run_dag(dag)
    found = buttons(get("/barrier", name="close/wait"))
    assert "Job sales (eu) rates (us) Choose" in text(get(next(found[k] for k in found if "a job for monday" in k)))
    assert press(next(found[label] for label in found if label.startswith("Drop monday"))).status_code == 303
    assert press(found["Redo tuesday"]).status_code == 303
    assert [order["subject"] for order in Keys("close/wait")["orders"]["orders"]] == [long, "tuesday"]


def test_a_window_has_no_buttons(get, press, run_dag, company):
    run_dag(sensor_dag(since=company.eu.now().isoformat()))
    assert buttons(get("/barrier", name="close/wait")) == {}
    assert "it takes no orders" in text(press(WAIVE.format("close/wait")), 400)

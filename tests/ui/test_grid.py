"""The grid of dates, for barriers that real tasks and watchers have driven."""

import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from airflow_provider_xws import LaunchJobOperator
from tests.support.barriers import asset_dag, sensor_dag, watch
from tests.support.company import EU, US, Company
from tests.ui.pages import buttons, grid, names, text

pytestmark = [pytest.mark.needs_airflow("3.1", reason="plugin pages"), pytest.mark.usefixtures("run_dag")]

ZONE = ZoneInfo("Asia/Tokyo")
DAILY = {"period": "day", "timezone": ZONE.key, "jobs": [EU | {"date_from": "day"}, US | {"date_from": "day"}]}


def ago(days):
    return (datetime.now(ZONE).date() - timedelta(days)).isoformat()


def test_each_state_of_a_date_and_its_buttons(get, press, run_dag, databricks_emulator):
    company = Company(databricks_emulator, clock_offset=timedelta(days=-9))
    dag = sensor_dag(**DAILY, due="D+2 00:00", holidays=[ago(4)], lookback=3600)

    def page(period=None, user="admin"):
        return get("/barrier", user, name="close/wait", **({"period": period} if period else {}))

    def fire():
        company.advance(2)
        assert run_dag(dag).state == "success"

    run_dag(dag)
    for days in (9, 8):
        company.complete_both(parameters={"day": ago(days)})
        fire()
    for days in (7, 6, 3):
        company.sales.complete(parameters={"day": ago(days)})
    company.advance(timedelta(days=9, seconds=-20))
    company.rates.complete(parameters={"day": ago(7)})
    fire()
    company.sales.complete(parameters={"day": ago(8)})
    failure = company.rates.complete("RUN_EXECUTION_ERROR", parameters={"day": ago(3)})
    company.rates.start(parameters={"day": ago(0)})
    company.advance(2)
    run_dag(dag)
    assert press(buttons(page(ago(5)))[f"Drop {ago(5)}"], "no trading").status_code == 303
    assert press(buttons(page(ago(6)))["Waive rates"]).headers["Location"].endswith(f"period={ago(6)}")
    company.advance(20)
    fire()
    run_dag(dag)

    assert [grid(page())[ago(days)] for days in range(9, -1, -1)] == [
        ("done", "done", "succeeded"),
        ("outdated", "done", "outdated"),
        ("done", "done late", "succeeded late"),
        ("done", "waived", "succeeded late"),
        ("dropped", "dropped", "dropped"),
        ("not expected", "not expected", "not expected"),
        ("done", "failed", "late"),
        ("late", "late", "late"),
        ("missing", "missing", "open"),
        ("missing", "running", "open"),
    ]
    assert f"{ago(2)} Late due" in text(page())
    assert re.search(rf"Run {failure.run_id} ended .* JST.* Next: Repair that run", text(page(ago(3))))
    assert f"#job/22/run/{failure.run_id}" in page(ago(3)).text
    assert "by admin: no trading" in text(page(ago(5))).partition("Timeline")[0]
    assert f"{ago(4)} is a holiday" in text(page(ago(4)))
    assert [list(buttons(page(ago(days)))) for days in (9, 8, 5, 3)] == [
        [f"Redo {ago(9)}"],
        [f"Redo {ago(8)}", f"Drop {ago(8)}"],
        [],
        [f"Drop {ago(3)}", "Waive rates"],
    ]
    assert buttons(page(ago(3), "reader")) == {}
    assert press(buttons(page(ago(8)))[f"Redo {ago(8)}"]).status_code == 303
    assert grid(page())[ago(8)][-1] == "redo ordered"
    assert "Timeline Asia/Tokyo" in text(get("/timeline", name="close/wait"))
    assert get("/timeline", name="close/wait", span="30d").text.count('class="mark firing" style') == 4


def test_earlier_dates_are_paged_and_a_late_one_comes_first_in_the_list(get, press, company):
    company.complete_both(parameters={"day": ago(1)})
    asset_dag(**DAILY, due="23:59", lookback=timedelta(days=40))
    asset_dag("other", "a_quiet_one")
    for name in ("inputs", "inputs", "a_quiet_one"):  # its first report is made as it arms
        watch(name)
    assert names(get("/")) == ["inputs", "a_quiet_one"]
    assert names(get("/", status="late")) == ["inputs"]

    page = get("/barrier", name="inputs")
    assert list(grid(page)) == [ago(days) for days in range(27, -1, -1)]
    assert grid(page)[ago(1)] == ("done", "done", "skipped at arming")
    assert re.search(rf"These need a person too: .*{ago(28)} \(late\)\.", text(page))
    assert f'to={ago(28)}">Earlier' in page.text
    earlier = get("/barrier", name="inputs", to=ago(28))
    assert (list(grid(earlier))[-1], "to=" in earlier.text.partition(">Earlier")[0][-40:]) == (ago(28), False)
    assert f"{ago(35)} Late" in text(get("/barrier", name="inputs", period=ago(35).replace("-", "")))
    assert "2001-01-01 Not watched" in text(get("/barrier", name="inputs", period="2001-01-01"))
    assert "'yesterday' is not a date" in text(get("/barrier", name="inputs", period="yesterday"), 400)
    assert "The nearest open period is" in text(press("/order?name=inputs&verb=drop&period=2001-01-01"), 400)


@pytest.mark.parametrize(("unit", "every"), [("hour", "hour"), ("day", "hour"), ("week", "day"), ("month", "day")])
def test_each_unit_has_a_grid_and_a_timeline(get, company, unit, every):
    asset_dag(period=unit, timezone="Asia/Kolkata", jobs=[EU | {"every": every}, US | {"every": unit}])
    watch()
    company.sales.complete()
    page = get("/barrier", name="inputs")
    assert list(grid(page).values())[-1] == ("missing", "missing", "open")
    assert ("All that have no run" in text(get(buttons(page)["Waive sales"]))) == (unit != every)
    assert '<a class="bar succeeded"' in get("/timeline", name="inputs").text


def test_a_sensor_with_for_date_shows_its_dates_and_no_buttons(get, run_dag, company):
    company.complete_both(parameters={"day": ago(2)})
    for days in (2, 1):
        run_dag(sensor_dag(**DAILY, for_date=ago(days)))
    page = get("/barrier", name="close/wait")
    assert [grid(page)[ago(days)][-1] for days in (3, 2, 1)] == ["not watched", "fired", "open"]
    assert f"{ago(1)} Open" in text(page)
    assert buttons(page) == {}
    assert '<a class="bar succeeded"' in get("/timeline", name="close/wait").text


def test_a_failed_date_stays_red_after_a_rerun_and_its_button_drops_it(get, press, run_dag, company):
    dag = sensor_dag(**DAILY)
    dag.get_task("wait") >> LaunchJobOperator(task_id="launch", databricks_conn_id="finance", job_id=99, dag=dag)
    run_dag(dag)
    company.close.run_outcome = "DRIVER_ERROR"
    company.complete_both(parameters={"day": ago(0)})
    run_dag(dag)
    company.complete_both(parameters={"day": ago(0)})
    run_dag(dag)

    page = get("/barrier", name="close/wait")
    assert grid(page)[ago(0)] == ("outdated", "outdated", "failed")
    assert "ended DRIVER_ERROR. Open run Open DAG run Next: Put the cause right, and clear task 'launch'" in text(page)
    assert press(buttons(page)[f"Drop the failure of {ago(0)}"], "booked by hand").status_code == 303
    page = get("/barrier", name="close/wait")
    assert (grid(page)[ago(0)][-1], "Dropped by admin: booked by hand" in text(page)) == ("outdated", True)
    assert press(buttons(page)[f"Drop {ago(0)}"]).status_code == 303
    page = get("/barrier", name="close/wait", period=ago(0))
    assert (grid(page)[ago(0)], list(buttons(page))) == (("done", "done", "failed"), [f"Redo {ago(0)}"])


def test_quarters_and_one_job_twice(get, run_dag, company):
    jobs = [EU | {"every": "quarter", "match_parameters": {"entity": entity}} for entity in ("DE", "FR")]
    dag, today = sensor_dag(period="quarter", timezone=ZONE.key, jobs=jobs), datetime.now(ZONE)
    run_dag(dag)
    company.sales.complete(parameters={"entity": "FR"})
    company.advance(2)
    run_dag(dag)

    label = f"{today.year}-Q{(today.month + 2) // 3}"
    page = get("/barrier", name="close/wait", period=label)
    assert grid(page)[label] == ("missing", "done", "open")
    assert "Waive sales [entity=DE]" in buttons(page)
    assert "sales [entity=FR]" in text(page)

"""`period` under `dag.test()`, against the emulator. The rules themselves are tested in tests/core."""

import json
from datetime import UTC, date, datetime, timedelta

import pytest
from airflow import DAG

from airflow_provider_xws import (
    ClaimCompletionsOperator,
    JobCompletionSensor,
    JobCompletionTrigger,
    LaunchJobOperator,
    job_completion_asset,
)
from airflow_provider_xws.exceptions import ArgumentError
from tests.support.company import EU, US, Company, run_ids
from tests.support.sdk import task_group
from tests.tasks.test_trigger import events_of

BERLIN = {"period": "day", "timezone": "Europe/Berlin"}
DATED = [EU | {"date_from": "day"}, US | {"date_from": "day"}]
MONDAY, TUESDAY, SATURDAY = "2026-12-14", "2026-12-15", "2026-12-12"


@pytest.fixture
def company(databricks_emulator):
    return Company.at(databricks_emulator, f"{TUESDAY}T12:00+01:00")


def launch():
    return LaunchJobOperator(
        task_id="launch",
        databricks_conn_id="finance",
        job_id=99,
        period_parameter="business_date",
        wait_for_termination=False,
    )


def closing(jobs=DATED, *, launches=True, **options):
    """By default it checks once, and times out if no period is ready."""
    with DAG("close", schedule=None, params={"day": ""}) as dag:
        options = BERLIN | {"poke_interval": 0.2, "timeout": 0} | options
        JobCompletionSensor(task_id="wait", jobs=jobs, **options) >> ([launch()] if launches else [])
    return dag


def claiming(**options):
    inputs = job_completion_asset("inputs", jobs=DATED, **BERLIN, **options)
    with DAG("close", schedule=[inputs], max_active_runs=1) as dag:
        ClaimCompletionsOperator(task_id="claim", asset=inputs) >> launch()
    return dag


def dates_launched(company):
    return [run.parameters["business_date"] for run in company.close.launched]


@pytest.mark.parametrize(
    "mode",
    [{}, {"timeout": 3600}, {"deferrable": False}, {"deferrable": False, "mode": "reschedule", "poke_interval": 1}],
    ids=["deferred", "handed over", "poke", "reschedule"],
)
def test_the_sensor_fires_for_a_date_in_each_mode(run_dag, company, mode):
    sales = company.sales.complete(end=timedelta(hours=-9), parameters={"day": MONDAY})
    company.rates.complete(end=timedelta(hours=-1), parameters={"day": TUESDAY})
    run_dag(closing(launches=False))
    rates = company.rates.complete(end=timedelta(seconds=3), parameters={"day": "20261214"})
    result = run_dag(closing(**{"timeout": 60} | mode))

    slots = [(entry["run_id"], entry["period"]) for entry in result.xcom("wait")]
    assert slots == [(str(sales.run_id), MONDAY), (str(rates.run_id), MONDAY)]
    assert (result.xcom("wait", "period"), result.xcom("wait", "missing")) == (MONDAY, [])
    assert (dates_launched(company), result.tries("wait")) == ([MONDAY], 1)


def test_dates_fire_as_they_close_and_only_once(run_dag, company):
    company.complete_both(end=timedelta(hours=-20), parameters={"day": "2026-12-13"})
    run_dag(closing())
    for day in (TUESDAY, MONDAY, TUESDAY, "2026-12-13"):
        company.complete_both(parameters={"day": day})
    first, _, third = (run_dag(closing()) for _ in range(3))

    assert dates_launched(company) == [TUESDAY, MONDAY]
    assert "outdated" in str(third.error("wait"))
    assert first.clear("wait").xcom("wait", "period") == TUESDAY


def test_a_deferred_sensor_goes_without_an_optional_job_at_due(run_dag, company):
    def pass_due(_trigger):
        company.sales.complete(parameters={"day": TUESDAY})
        company.advance_to(f"{TUESDAY}T17:59:59+01:00")

    dag = closing([DATED[0], US | {"optional": True}], due="18:00", timeout=60)
    result = run_dag(dag, on_defer=pass_due)
    assert result.xcom("wait", "missing") == [
        {"workspace_id": "222", "job_id": "22", "period": TUESDAY, "reason": "optional"}
    ]
    assert company.received() == [[str(company.sales.runs[0].run_id)]]


@pytest.mark.parametrize(
    "dag", [closing, pytest.param(claiming, marks=pytest.mark.needs_airflow("3.1", reason="asset watchers"))]
)
def test_a_refire_launches_again_with_the_runs_that_did_not_change(run_dag, company, dag):
    run_dag(dag(on_rerun="refire"))
    sales, rates = company.complete_both(parameters={"day": MONDAY})
    first = run_dag(dag(on_rerun="refire"))
    restated = company.rates.complete(parameters={"day": MONDAY})
    company.advance(2)
    second, third = run_dag(dag(on_rerun="refire")), run_dag(dag(on_rerun="refire"))

    assert (first.state, second.state, third.states["launch"] != "success") == ("success", "success", True)
    assert dates_launched(company) == [MONDAY, MONDAY]
    assert company.received() == [[sales, rates], [sales, str(restated.run_id)]]


def test_the_launch_sends_each_jobs_last_slot_and_xcom_has_all(run_dag, company):
    week = [f"2026-12-{day:02}" for day in range(7, 12)]
    sales = [str(company.sales.complete(parameters={"day": day}).run_id) for day in reversed(week)][::-1]
    rates = str(company.rates.complete(parameters={"day": "2026-W50"}).run_id)
    company.advance(2)
    jobs = [DATED[0] | {"every": "day"}, DATED[1] | {"every": "week"}]
    result = run_dag(closing(jobs, period="week", days="MON-FRI", for_date=date(2026, 12, 9)))

    assert run_ids(result.xcom("wait")) == [*sales, rates]
    assert dates_launched(company) == ["2026-W50"]
    sent = json.loads(company.close.launched[0].parameters["upstream_completions"])
    assert [(entry["run_id"], entry["period"]) for entry in sent] == [(sales[-1], week[-1]), (rates, "2026-W50")]


def test_for_date_takes_the_newest_runs_and_launches_once_for_each_dag_run(run_dag, company):
    company.complete_both(end=timedelta(hours=-5), parameters={"day": MONDAY})
    newest = company.complete_both(parameters={"day": MONDAY})
    dag = closing(for_date="{{ params.day }}", timeout=3600)
    first, second = (run_dag(dag, run_conf={"day": MONDAY}) for _ in range(2))

    assert company.received() == [newest, newest]
    assert first.xcom("wait", "firing_id") == first.clear("wait").xcom("wait", "firing_id")
    assert first.xcom("wait", "firing_id") != second.xcom("wait", "firing_id")


def test_for_date_waits_skips_and_fails_side_by_side(run_dag, company):
    days = [MONDAY, SATURDAY, "01/02/2026", TUESDAY]
    company.sales.complete(parameters={"day": MONDAY})
    company.rates.complete("DRIVER_ERROR", parameters={"day": TUESDAY})
    with DAG("backfill", schedule=None) as dag:
        options = BERLIN | {"days": "MON-FRI", "poke_interval": 0.2, "timeout": 60, "fail_on_mismatch": True}
        JobCompletionSensor.partial(task_id="wait", jobs=DATED, **options).expand(for_date=days)
    result = run_dag(dag, on_defer=lambda _: company.rates.complete(parameters={"day": MONDAY}))

    assert [result.states[f"wait[{n}]"] for n in range(4)] == ["success", "skipped", "failed", "failed"]
    assert result.xcom("wait[0]", "period") == MONDAY
    assert f"{SATURDAY} is a Saturday" in result.log
    assert "DRIVER_ERROR" in str(result.error("wait[3]"))


def test_the_triggers_event_for_a_date(company):
    firing = company.complete_both(parameters={"day": MONDAY})

    def rebuilt(day, **options):
        trigger = JobCompletionTrigger(jobs=DATED, for_date=day, days="MON-FRI", **BERLIN, **options)
        return JobCompletionTrigger(**json.loads(json.dumps(trigger.serialize()[1])))

    triggers = rebuilt(MONDAY), rebuilt(SATURDAY), rebuilt(TUESDAY, deadline=datetime.now(UTC))
    fired, skipped, timed_out = events_of(triggers)
    assert (fired["status"], fired["period"], fired["missing"]) == ("fired", MONDAY, [])
    assert run_ids(fired["upstream_completions"]) == firing
    assert (skipped["status"], timed_out["status"]) == ("skipped", "timeout")
    assert f"{TUESDAY} has 0 of 2 runs" in timed_out["message"]


def test_default_args_that_are_meant_for_other_tasks_are_ignored_without_period(run_dag, company):
    firing = company.complete_both()
    options = {"jobs": [EU, US], "since": company.eu.now() - timedelta(hours=1), "timeout": 0}

    @task_group(default_args={"days": 7, "holidays": True})
    def group():
        JobCompletionSensor(task_id="plain", **options)
        JobCompletionSensor.partial(task_id="mapped", **options).expand(if_status=["SUCCESS"])

    with DAG("defaults", schedule=None, default_args={"timezone": "CET/whatever", "days": 3, "retries": 0}) as dag:
        JobCompletionSensor(task_id="plain", **options)
        JobCompletionSensor(task_id="own", default_args={"due": "soon"}, **options)
        JobCompletionSensor.partial(task_id="mapped", **options).expand(if_status=["SUCCESS"])
        group()
        with pytest.raises(ArgumentError, match="timezone needs period"):
            JobCompletionSensor(task_id="typed", timezone="UTC", dag=DAG("other", schedule=None), **options)
    result = run_dag(dag)

    assert len(result.states) == 5
    assert {name: run_ids(result.xcom(name) or []) for name in result.states} == dict.fromkeys(result.states, firing), (
        result
    )


def test_default_args_count_with_period(run_dag, company):
    with DAG("defaults", schedule=None, default_args={"timezone": "Europe/Berlin", "days": "MON-FRI"}) as dag:
        JobCompletionSensor(task_id="wait", jobs=DATED, period="day", for_date=SATURDAY, timeout=0)
    assert run_dag(dag).states == {"wait": "skipped"}


def test_a_wait_that_is_too_long_for_a_triggers_arguments_goes_by_xcom(run_dag, company):
    run_dag(closing())
    days = [str(date(2026, 12, 1) - timedelta(back)) for back in range(400)]
    for day in days:
        company.sales.complete(parameters={"day": day})
    company.advance(3600)
    run_dag(closing())
    sizes = []

    def finish(trigger):
        sizes.append(len(json.dumps(trigger.serialize())))
        company.rates.complete(parameters={"day": days[-1]})
        company.advance(2)

    result = run_dag(closing(timeout=3600), on_defer=finish)
    assert dates_launched(company) == [days[-1]]
    assert max(sizes) < 2000 < 30_000 < len(result.xcom("wait", "xws_wait"))

"""Every DAG in example_dags/, as it stands."""

import json
import re
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.support.barriers import parse, watch
from tests.support.company import Company, run_ids
from tests.support.dag_runs import EXAMPLE_DAGS, load_dags, load_example

TODAY = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)


@pytest.fixture(params=[10, -10], ids=["clock ahead", "clock behind"])
def skewed(databricks_emulator, request):
    return Company(databricks_emulator, clock_offset=timedelta(minutes=request.param))


def test_each_example_has_a_test():
    assert {f"test_{path.stem}" for path in EXAMPLE_DAGS.glob("*.py")} <= globals().keys()


def test_continuous_fan_in(run_dag, skewed):
    apac = skewed.workspace("apac", 333, clock_offset=skewed.eu.now() - datetime.now(UTC)).job(33)
    jobs, firing = (skewed.sales, skewed.rates, apac), []
    for job in jobs:
        job.complete()
    run_dag("continuous_fan_in", on_defer=lambda _: firing.extend(str(job.complete().run_id) for job in jobs))
    assert skewed.received() == [firing]


def test_nightly(run_dag, skewed):
    mornings = [TODAY - timedelta(days=days) + timedelta(hours=6) for days in (3, 2, 1)]
    nights = [
        [
            str(skewed.sales.complete(end=six - timedelta(hours=4)).run_id),
            str(skewed.rates.complete(end=six + timedelta(hours=1)).run_id),
        ]
        for six in mornings
    ]
    for six in mornings[1:]:
        run_dag("nightly", logical_date=six)
    assert skewed.received() == nights[1:]


def test_clean_up_on_failure(run_dag, skewed):
    runs = []
    codes = ("SUCCESS", "DRIVER_ERROR")
    run_dag("clean_up_on_failure", on_defer=lambda _: runs.extend(map(skewed.sales.complete, codes)))
    assert skewed.received() == [[str(runs[1].run_id)]]


def test_filter_completions(run_dag, skewed):
    def finish(_trigger):
        skewed.sales.complete("DRIVER_ERROR")
        skewed.rates.complete()

    run_dag("filter_completions", on_defer=finish)
    assert skewed.received() == [[str(skewed.rates.runs[0].run_id)]]


def test_own_operator(run_dag, skewed):
    skewed.complete_both(end=timedelta(hours=-2))
    firing = []
    result = run_dag("own_operator", on_defer=lambda _: firing.extend(skewed.complete_both()))
    assert result.xcom("collect") == firing


@pytest.mark.needs_airflow("3.1", reason="asset watchers")
def test_run_per_firing(run_dag, skewed):
    run_dag("run_per_firing")
    firing = skewed.complete_both()
    run_dag("run_per_firing")
    assert skewed.received() == [firing]


@pytest.mark.needs_airflow("3.1", reason="asset watchers")
def test_daily_close(run_dag, skewed):
    run_dag("daily_close")
    for job, day in ((skewed.sales, "01"), (skewed.sales, "02"), (skewed.rates, "02"), (skewed.rates, "01")):
        job.complete(parameters={"business_date": f"2026-12-{day}"})
        skewed.advance(2)
    for _ in range(2):
        run_dag("daily_close")
    assert [run.parameters["business_date"] for run in skewed.close.launched] == ["2026-12-02", "2026-12-01"]
    assert skewed.received()[1] == [str(skewed.sales.runs[0].run_id), str(skewed.rates.runs[1].run_id)]


def test_weekly_dimension(run_dag, skewed):
    dimension = skewed.rates.complete(end=timedelta(days=-5))
    for _ in range(2):
        run_dag("weekly_dimension", on_defer=lambda _: skewed.sales.complete())
        skewed.advance(timedelta(days=1))
    assert skewed.received() == [[str(facts.run_id), str(dimension.run_id)] for facts in skewed.sales.runs]


def test_alert_on_any_failure(run_dag, skewed):
    def fail(_trigger):
        skewed.sales.complete("USER_CANCELED")
        skewed.rates.complete("DRIVER_ERROR")

    result = run_dag("alert_on_any_failure", on_defer=fail)
    assert result.xcom("alert") == f"Run {skewed.rates.runs[0].run_id} of job 22 in workspace 222 ended DRIVER_ERROR"


def test_backfill(run_dag, skewed):
    days = [TODAY - timedelta(days=n) for n in range(30, 0, -1)]
    runs = {day: [] for day in days}
    for job, order in ((skewed.sales, days), (skewed.rates, days[::-1])):
        for day in order:
            runs[day].append(str(job.complete(parameters={"business_date": f"{day:%Y-%m-%d}"}).run_id))
    skewed.advance(2)
    assert load_example("backfill").get_task("wait").max_active_tis_per_dag is None
    for day in (days[17], days[0], days[29]):
        assert run_ids(run_dag("backfill", logical_date=day).xcom("wait")) == runs[day]
        assert skewed.close.launched[-1].parameters["business_date"] == f"{day:%Y-%m-%d}"


@pytest.mark.needs_airflow("3.1", reason="asset watchers")
def test_alerts(run_dag, company, slack):
    today = {"business_date": f"{datetime.now(ZoneInfo('Europe/Berlin')):%F}"}
    company.rates.complete("DRIVER_ERROR", parameters=today, message="The driver ran out of memory.")
    run_dag("alerts", on_defer=lambda _: company.complete_both(parameters=today))
    [text] = slack.texts
    assert text.startswith(f"alerts/wait: {today['business_date']} is at risk.")
    assert [run.parameters["business_date"] for run in company.close.launched] == [today["business_date"]]


@pytest.mark.needs_airflow("3.1", reason="asset watchers")
def test_business_dates(run_dag, databricks_emulator):
    company = Company.at(databricks_emulator, "2026-12-23T00:00+01:00")
    ledger, stock = company.us.job(name="ledger"), company.us.job(name="stock")
    clicks, fx_rates = company.eu.job(name="clicks"), company.eu.job(55, name="fx_rates")
    run_dag("business_dates")
    for hour in range(24):
        clicks.complete(end=timedelta(hours=hour, minutes=10))
    company.advance_to("2026-12-24T03:00+01:00")
    company.sales.complete(parameters={"business_date": "2026-12-23"})
    ledger.complete(parameters={"run_date": "20261223"})
    stock.complete()
    company.advance_to("2026-12-24T06:59+01:00")
    assert run_dag("business_dates").states["launch"] == "skipped"

    company.advance_to("2026-12-24T07:01+01:00")
    result = run_dag("business_dates")
    [launched] = company.close.launched
    assert launched.parameters["business_date"] == "2026-12-23"
    missing = {"workspace_id": "111", "job_id": str(fx_rates.job_id), "period": "2026-12-23", "reason": "optional"}
    assert json.loads(launched.parameters["missing"]) == [missing]
    assert len(result.xcom("claim")) == 27


def test_month_end(run_dag, databricks_emulator):
    company = Company.at(databricks_emulator, "2027-01-04T08:00+01:00")
    accruals = company.us.job(name="accruals")
    december = (datetime(2026, 12, day, 20, tzinfo=UTC) for day in range(1, 32))
    for day in (day for day in december if day.weekday() < 5 and day.day != 25):
        company.sales.complete(end=day, parameters={"business_date": f"{day:%F}"})
    accruals.complete(end=timedelta(hours=-1), parameters={"mode": "trial"})

    result = run_dag("month_end", on_defer=lambda _: accruals.complete(parameters={"mode": "final"}))
    assert [run.parameters["month"] for run in company.close.launched] == ["2026-12"]
    assert company.received() == [[str(company.sales.runs[-1].run_id), str(accruals.runs[1].run_id)]]
    assert re.search("2026-12 has 22 of 23 runs, and (is|was) due at 2027-01-06 12:00 CET", result.log)


def test_hours_into_a_day(run_dag, databricks_emulator):
    company = Company.at(databricks_emulator, "2026-11-02T00:05-05:00")
    clicks = company.us.job(name="clicks")
    for hours in range(1, 25):
        clicks.complete(end=timedelta(hours=-hours))
    result = run_dag("hours_into_a_day", on_defer=lambda _: clicks.complete())

    hours = [entry["period"] for entry in result.xcom("wait")]
    assert (len(hours), hours[1:3]) == (25, ["2026-11-01T01:00-04:00", "2026-11-01T01:00-05:00"])
    assert [run.parameters["day"] for run in company.close.launched] == ["2026-11-01"]


def test_one_date(run_dag, skewed):
    monday = (TODAY - timedelta(days=TODAY.weekday() + 14)).date()
    sunday, tuesday = monday - timedelta(days=1), monday + timedelta(days=1)
    for day in (tuesday, monday):
        skewed.sales.complete(parameters={"business_date": f"{day}"})
        skewed.rates.complete(parameters={"run_date": f"{day:%Y%m%d}"})
    skewed.advance(2)

    def night_after(day):
        return datetime.combine(day + timedelta(days=1), time(0, 30), ZoneInfo("Europe/Berlin")).astimezone(UTC)

    assert run_dag("one_date", logical_date=night_after(sunday)).states == {"wait": "skipped", "launch": "skipped"}
    run_dag("one_date", logical_date=night_after(monday))
    run_dag("one_date", run_after=night_after(tuesday), logical_date=None)
    assert [run.parameters["business_date"] for run in skewed.close.launched] == [f"{monday}", f"{tuesday}"]


@pytest.mark.needs_airflow("3.3", reason="partitions")
def test_close_in_order(run_dag, company):
    days = [str(datetime.now(ZoneInfo("Europe/Berlin")).date() - timedelta(ago)) for ago in (3, 2, 1, 0)]
    run_dag("close_in_order")
    for day in days[::-1]:
        company.complete_both(parameters={"business_date": day})
    for _ in days:
        run_dag("close_in_order")
    assert [run.parameters["business_date"] for run in company.close.launched] == days


@pytest.mark.needs_airflow("3.1", reason="asset watchers")
def test_group_close(run_dag, databricks_emulator):
    company = Company.at(databricks_emulator, "2026-12-31T20:00Z")
    apac = company.workspace("apac", 333, clock_offset=company.eu.now() - datetime.now(UTC))
    ledgers = {"Europe/Berlin": company.eu, "America/New_York": company.us, "Asia/Singapore": apac}
    ledgers = {zone: workspace.job(name="ledger") for zone, workspace in ledgers.items()}
    entity, group, month, quarter = (
        company.finance.job(name=f"close_{name}", run_duration=0) for name in ("entity", "group", "month", "quarter")
    )
    dags = load_dags(EXAMPLE_DAGS / "group_close.py")

    def run_at(moment, *names):
        company.advance_to(moment)
        apac.advance(company.eu.now() - apac.now())
        for name in names:
            run_dag(dags[f"close_{name}"])

    def launched(job, *names):
        return [" ".join(run.parameters[name] for name in names) for run in job.launched]

    for day in (day for day in range(1, 31) if date(2026, 12, day).weekday() < 5 and day != 25):
        group.complete(end=datetime(2026, 12, day, 19, tzinfo=UTC), parameters={"day": f"2026-12-{day:02}"})
    for number in (10, 11):
        month.complete(end=datetime(2026, number + 1, 5, tzinfo=UTC), parameters={"month": f"2026-{number}"})
    run_at("2026-12-31T20:01Z", "de", "us", "sg", "group", "month", "quarter")
    parse(dags["close_quarter"])
    watch("close_quarter_inputs", until=lambda _: True)  # it stores October's run, which is about to be forgotten

    run_at("2027-01-04T09:00Z")  # the Monday after New Year's Day
    for zone, ledger in ledgers.items():
        ledger.complete(end=datetime(2027, 1, 4, 2, tzinfo=ZoneInfo(zone)), trigger="PERIODIC")
    run_at("2027-01-04T09:01Z", "sg", "de")
    run_at("2027-01-04T09:02Z", "group", "us")
    assert launched(entity, "entity", "day") == ["SG 2026-12-31", "DE 2026-12-31", "US 2026-12-31"]
    assert not group.launched
    run_at("2027-01-04T09:03Z", "group")
    assert launched(group, "day") == ["2026-12-31"]

    run_at("2027-01-06T05:59+01:00", "month")
    assert not month.launched
    run_at("2027-01-06T06:01+01:00", "month")
    run_at("2027-01-06T06:02+01:00", "quarter")
    assert (launched(month, "month"), launched(quarter, "quarter")) == (["2026-12"], ["2026-Q4"])

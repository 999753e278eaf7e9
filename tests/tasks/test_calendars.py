"""Dates as jobs pass them, and calendars as companies keep them: under `dag.test()`, against the emulator."""

import json
from datetime import UTC, date, datetime, timedelta

import holidays
import pytest
from airflow import DAG

from airflow_provider_xws import JobCompletionSensor, LaunchJobOperator
from tests.support.company import EU, US, Company, run_ids

THURSDAY, FRIDAY, MONDAY, TUESDAY = "2026-12-10", "2026-12-11", "2026-12-14", "2026-12-15"
SALES = EU | {"date_from": "day"}
TASK_PARAMETERS = ["notebook_params", "python_named_params"]


class Books:
    """A daily barrier in Berlin, whose sensor checks once in each DAG run."""

    def __init__(self, run_dag, company):
        self.run_dag, self.company = run_dag, company

    def arm(self, *jobs, **options):
        self.options = {"jobs": list(jobs), "period": "day", "timezone": "Europe/Berlin"} | options
        assert self.fired() == []

    def check(self):
        self.company.advance(2)
        with DAG("close", schedule=None) as dag:
            JobCompletionSensor(task_id="wait", timeout=0, retries=0, **self.options)
        self.last = self.run_dag(dag)
        assert self.last.state == "success" or "Timeout" in type(self.last.error("wait")).__name__, self.last
        return self.last

    def fired(self):
        """Takes all that is ready. Each is a period or a group, with its runs."""
        found = []
        while (result := self.check()).state == "success":
            subject = result.xcom("wait", "period") or result.xcom("wait", "group")
            found.append((subject, [int(each) for each in run_ids(result.xcom("wait"))]))
        return found

    @property
    def report(self):
        return str(self.last.error("wait"))


@pytest.fixture
def company(databricks_emulator):
    return Company.at(databricks_emulator, f"{MONDAY}T01:00+01:00")


@pytest.fixture
def books(run_dag, company):
    return Books(run_dag, company)


def run_for(job, day, **more):
    return job.complete(parameters={"day": day, **more}).run_id


@pytest.mark.parametrize("field", TASK_PARAMETERS)
def test_a_task_parameter_dates_and_filters_a_run(books, company, field):
    books.arm(SALES, match_parameters={"mode": "final"})
    company.sales.complete(task_parameters={field: {"day": THURSDAY, "mode": "trial"}})
    run = company.sales.complete(task_parameters={field: {"day": FRIDAY, "mode": "final"}})
    assert books.fired() == [(FRIDAY, [run.run_id])]


def test_a_task_parameter_groups_runs_and_a_job_parameter_comes_first(books, company):
    books.arm(EU, US, period=None, timezone=None, group_by="day")
    sales = company.sales.complete(task_parameters={"notebook_params": {"day": FRIDAY}})
    rates = company.rates.complete(parameters={"day": FRIDAY}, task_parameters={"notebook_params": {"day": MONDAY}})
    assert books.fired() == [(FRIDAY, [sales.run_id, rates.run_id])]


@pytest.mark.parametrize("field", TASK_PARAMETERS)
def test_the_period_is_sent_among_the_task_parameters(run_dag, company, field):
    run_for(company.sales, FRIDAY)
    company.advance(2)
    with DAG("close", schedule=None) as dag:
        wait = JobCompletionSensor(task_id="wait", jobs=[SALES], period="day", timezone="UTC", for_date=FRIDAY)
        given = {field: {"env": "prod"}, "period_parameter": "day"}
        wait >> LaunchJobOperator(task_id="launch", databricks_conn_id="finance", job_id=99, **given)
    assert run_dag(dag).state == "success"
    [run] = company.close.launched
    assert (run.requests[0][field], run.parameters) == ({"env": "prod", "day": FRIDAY}, {})


def test_a_run_with_an_empty_date_goes_by_default_date_which_the_report_suggests(books, company):
    books.arm(SALES)
    company.advance_to(f"{TUESDAY}T03:00+01:00")
    scheduled = company.sales.complete(parameters={"day": ""}, trigger="PERIODIC").run_id
    assert books.fired() == []
    assert "default_date='0d', or '-1d'" in books.report

    books.options["jobs"] = [SALES | {"default_date": "-1d"}]
    backfill = run_for(company.sales, THURSDAY)
    assert sorted(books.fired()) == [(THURSDAY, [backfill]), (MONDAY, [scheduled])]


@pytest.mark.parametrize(("days_off", "closed"), [([], FRIDAY), ([FRIDAY], THURSDAY)])
def test_mondays_run_is_for_the_working_day_before(books, company, days_off, closed):
    books.arm(EU | {"date_offset": "-1B"}, days="MON-FRI", holidays=days_off)
    company.advance_to(f"{MONDAY}T05:00+01:00")
    run = company.sales.complete(trigger="PERIODIC")
    assert books.fired() == [(closed, [run.run_id])]


def test_a_job_in_singapore_is_dated_on_its_own_clock(books, company):
    books.arm(EU, US | {"timezone": "Asia/Singapore"})
    company.advance_to(f"{TUESDAY}T06:00+08:00")  # Monday, at 23:00 in Berlin
    company.sales.complete(trigger="PERIODIC")
    rates = company.rates.complete(trigger="PERIODIC")
    assert books.fired() == []
    company.advance_to(f"{TUESDAY}T23:00+01:00")
    sales = company.sales.complete(trigger="PERIODIC")
    assert books.fired() == [(TUESDAY, [sales.run_id, rates.run_id])]


def test_one_job_is_waited_for_once_for_each_entity(run_dag, databricks_emulator, xws):
    company, today = Company(databricks_emulator), f"{datetime.now(UTC):%F}"  # an order is dated by the host's clock
    with DAG("close", schedule=None) as dag:
        jobs = [SALES | {"match_parameters": {"entity": entity}} for entity in ("DE", "FR", ["SG", "MY"])]
        wait = JobCompletionSensor(task_id="wait", jobs=jobs, period="day", timezone="UTC", timeout=0, retries=0)
        wait >> LaunchJobOperator(task_id="launch", databricks_conn_id="finance", job_id=99, period_parameter="day")
    run_dag(dag)
    runs = [str(run_for(company.sales, today, entity=entity)) for entity in ("DE", "FR", "DE")]
    company.advance(2)
    assert "[entity=MY|SG]" in str(run_dag(dag).error("wait"))

    order = "waive", "close/wait", "--period", today, "--reason", "no trading", "--yes", "--job"
    assert "names 3 of its jobs" in " ".join(xws(*order, "sales").err.split())
    assert xws(*order, "entity=SG").code == 0
    company.advance(timedelta(minutes=1))
    [missing] = run_dag(dag).xcom("wait", "missing")
    sent = json.loads(company.close.launched[0].parameters["upstream_completions"])
    assert [(each["entry"], each["run_id"]) for each in sent] == [("entity=DE", runs[2]), ("entity=FR", runs[1])]
    assert (missing["entry"], missing["reason"]) == ("entity=MY|SG", "waived")


def test_a_list_means_any_of_its_values(books, company):
    books.arm(*(SALES | {"match_parameters": {"entity": [entity, "ALL"]}} for entity in ("DE", "FR")))
    run_for(company.sales, MONDAY, entity='["DE", "ALL"]')
    run_for(company.sales, MONDAY, entity="FR")
    each = [run_for(company.sales, THURSDAY, entity=entity) for entity in ("DE", "FR")]
    both = run_for(company.sales, FRIDAY, entity="ALL")
    assert sorted(books.fired()) == [(THURSDAY, each), (FRIDAY, [both, both])]


@pytest.mark.parametrize(
    ("options", "every", "slots", "label"),
    [
        ({"period": "quarter"}, "month", ["2027-01", "2027-02", "2027-03"], "2027-Q1"),
        ({"period": "year"}, "quarter", ["2027-Q1", "2027-Q2", "2027-Q3", "2027-12-31"], "2027"),
        ({"period": "quarter", "year_start": "FEB"}, "month", ["2027-02", "2027-03", "2027-04"], "FY2027-FEB-Q1"),
        ({"period": "year", "year_start": "april"}, "year", ["2027-03-31"], "FY2026-APR"),
    ],
    ids=["quarter", "year", "fiscal quarter", "fiscal year"],
)
def test_a_long_period_keeps_slots_that_the_workspace_has_forgotten(books, company, options, every, slots, label):
    books.arm(SALES | {"every": every}, **options)
    company.advance_to("2027-01-02T00:00+01:00")
    runs = []
    for slot in slots:
        for _ in range(2 if every == "quarter" else 1):
            assert books.fired() == []
            company.advance(timedelta(days=46))
        runs.append(run_for(company.sales, slot))
    assert books.fired() == [(label, runs)]


def test_a_week_from_sunday(books, company):
    books.arm(SALES | {"every": "day"}, period="week", week_start="Sunday", days="SUN-THU")
    runs = [run_for(company.sales, f"2026-12-{day}") for day in range(13, 18)]
    assert books.fired() == [("2026-W51-SUN", runs)]


def test_books_stay_open_until_not_before_and_take_the_newest_runs(books, company):
    calendar = {"days": "MON-FRI", "holidays": "XECB", "not_before": "B+3 06:00"}
    books.arm(SALES | {"every": "month"}, period="month", **calendar)
    company.advance_to("2027-01-04T09:00+01:00")
    run_for(company.sales, "2026-12")
    assert books.fired() == []
    assert "2027-01-06 06:00 CET" in books.report

    company.advance_to("2027-01-06T05:50+01:00")
    adjusted = run_for(company.sales, "2026-12")
    assert books.fired() == []
    company.advance_to("2027-01-06T06:00+01:00")
    assert books.fired() == [("2026-12", [adjusted])]


@pytest.mark.parametrize(
    ("calendar", "worked"),
    [
        ({"holidays": "HU"}, ["2024-12-07", "2024-12-14"]),
        ({"holidays": "DE"}, []),
        ({"holidays": "DE", "workdays": [date(2024, 12, 14)]}, ["2024-12-14"]),
    ],
)
def test_a_saturday_that_is_worked(run_dag, databricks_emulator, calendar, worked):
    books = Books(run_dag, Company.at(databricks_emulator, "2024-12-22T12:00+01:00"))
    books.arm(SALES, days="MON-FRI", **calendar)
    for saturday in ("2024-12-07", "2024-12-14", "2024-12-21"):
        run_for(books.company.sales, saturday)
    assert sorted(period for period, _ in books.fired()) == worked


@pytest.mark.parametrize("on_job", [False, True], ids=["barrier", "job"])
@pytest.mark.parametrize(
    "days_off", [holidays.NYSE(), {date(2026, 11, 26)}, {date(2026, 11, 26): "Thanksgiving"}.keys()], ids=type
)
def test_a_calendar_may_be_any_collection(books, company, days_off, on_job):
    calendar = {"holidays": days_off}
    books.arm(SALES | calendar) if on_job else books.arm(SALES, **calendar)
    _, friday = (run_for(company.sales, day) for day in ("2026-11-26", "2026-11-27"))
    assert books.fired() == [("2026-11-27", [friday])]


def test_durations_may_be_text(books, company):
    books.arm(EU | {"date_offset": "-1d"}, US | {"optional": True}, due="PT8H", lookback="1d", poke_interval="90s")
    company.advance_to(f"{TUESDAY}T07:58+01:00")
    run = company.sales.complete(trigger="PERIODIC")
    assert books.fired() == []
    company.advance(timedelta(minutes=2))
    assert books.fired() == [(MONDAY, [run.run_id])]


@pytest.mark.parametrize("per_second", [1, 1000])
def test_an_epoch_is_that_moment(books, company, per_second):
    books.arm(SALES, timezone="America/New_York")
    run = run_for(company.sales, str(round(datetime(2026, 12, 11, tzinfo=UTC).timestamp()) * per_second))
    assert books.fired() == [(THURSDAY, [run])]


def test_a_mistyped_year_closes_nothing(books, company):
    books.arm(SALES)
    run_for(company.sales, "2027-12-11")
    tomorrow = run_for(company.sales, TUESDAY)
    assert books.fired() == [(TUESDAY, [tomorrow])]
    assert "2027-12-11" in books.report


@pytest.mark.parametrize(("period", "every"), [("quarter", "quarter"), ("year", "quarter")])
def test_a_mistyped_year_closes_no_long_period_either(books, company, period, every):
    books.arm(SALES | {"every": every}, period=period)
    for _ in range(3 if period != every else 0):
        run_for(company.sales, f"2027-Q{len(company.sales.runs) + 1}")
    run_for(company.sales, "2027-12-11")
    assert books.fired() == []


def test_a_slip_waits_until_its_period_is_due_so_that_the_real_run_can_replace_it(books, company):
    books.arm(SALES, due="D+1 07:00")
    run_for(company.sales, "2027-01-13")
    company.advance_to("2027-01-14T02:00+01:00")
    assert books.fired() == []
    real = run_for(company.sales, "2027-01-13")
    assert books.fired() == [("2027-01-13", [real])]


def test_a_rerun_by_hand_with_an_empty_date_is_for_the_scheduled_runs_day(books, company):
    books.arm(SALES | {"default_date": "0d"})
    company.advance_to(f"{MONDAY}T23:00+01:00")
    company.sales.complete("DRIVER_ERROR", parameters={"day": ""}, trigger="PERIODIC")
    company.advance(timedelta(hours=2))
    rerun = run_for(company.sales, "")
    assert books.fired() == [(MONDAY, [rerun])]


def test_a_new_holiday_costs_a_job_with_working_days_none_of_its_old_runs(books, company):
    books.arm(SALES | {"every": "month", "default_date": "-5B"}, period="quarter", days="MON-FRI", holidays="XECB")
    runs = [run_for(company.sales, month) for month in ("2026-10", "2026-11")]
    for _ in range(2):
        assert books.fired() == []
        company.advance(timedelta(days=35))
    books.options["holidays"] = ["XECB", "2027-12-24"]
    runs.append(run_for(company.sales, "2026-12"))
    assert books.fired() == [("2026-Q4", runs)]

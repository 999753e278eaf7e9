"""`due` and `for_date` as people type them, and the time that a period is given."""

import json
from datetime import UTC, datetime, timedelta

import pendulum
import pytest
from airflow import DAG

from airflow_provider_xws import (
    ClaimCompletionsOperator,
    JobCompletionSensor,
    JobCompletionTrigger,
    job_completion_asset,
)
from airflow_provider_xws.exceptions import ArgumentError
from tests.support.company import EU, Company, run_ids
from tests.tasks.test_trigger import events_of

JOBS = [EU | {"date_from": "day", "every": "day"}]
NEW_YORK = {"jobs": JOBS, "period": "day", "timezone": "America/New_York"}
MONDAY = "2026-12-14"
ASSETS = pytest.mark.needs_airflow("3.1", reason="asset watchers")
AMBIGUOUS = [
    ({"due": 1080}, "YAML reads 18:00 as 1080"),
    ({"due": 1439.0, "period": "month"}, "write a time in quotes"),
    ({"due": "B+3 12:00"}, "give days='MON-FRI'"),
    ({"due": "b + 0 12:00", "holidays": "2026-12-24"}, "give days='MON-FRI'"),
]


def sensor(**options):
    return JobCompletionSensor(**{"task_id": "wait"} | NEW_YORK | options)


def waiting(**options):
    with DAG("dates", schedule=None, params={"date": ""}, render_template_as_native_obj=True) as dag:
        sensor(**{"timeout": 0, "poke_interval": 0.2} | options)
    return dag


@pytest.fixture
def company(databricks_emulator):
    return Company.at(databricks_emulator, "2026-12-15T23:00-05:00")


@pytest.fixture
def mondays(company):
    run = company.sales.complete(parameters={"day": MONDAY})
    company.advance(2)
    return [str(run.run_id)]


@pytest.mark.parametrize(("options", "message"), AMBIGUOUS)
@pytest.mark.parametrize("jobs", [JOBS, "{{ params.jobs }}"], ids=["plain", "templated"])
def test_a_sensor_refuses_a_due_with_two_readings(options, message, jobs):
    with pytest.raises(ArgumentError, match=message):
        sensor(jobs=jobs, **options)


@ASSETS
@pytest.mark.parametrize(("options", "message"), AMBIGUOUS)
def test_an_asset_refuses_a_due_with_two_readings(options, message):
    with pytest.raises(ArgumentError, match=message):
        job_completion_asset("inputs", **NEW_YORK | options)


def test_a_trigger_refuses_a_time_that_yaml_made_a_number():
    with pytest.raises(ArgumentError, match="YAML reads 18:00 as 1080"):
        JobCompletionTrigger(**NEW_YORK, for_date=MONDAY, due=1080)


@pytest.mark.parametrize(
    "options",
    [{"due": 0}, {"due": 1440}, {"due": 1080, "period": "hour"}, {"due": "B+3 12:00", "days": "MON-SUN"}],
    ids=str,
)
def test_a_due_with_one_reading_stays(options):
    sensor(**options)


def test_a_short_timedelta_as_due_passes_through_the_trigger(run_dag, mondays):
    result = run_dag(waiting(due=timedelta(minutes=18), for_date=MONDAY, timeout=3600))
    assert result.triggers("wait")[0].serialize()[1]["due"] == 1080.0
    assert run_ids(result.xcom("wait")) == mondays


@pytest.mark.parametrize("due", [1080.0, "B+3 12:00"])
def test_a_stored_trigger_runs_whatever_its_due(mondays, due):
    [event] = events_of([JobCompletionTrigger(**NEW_YORK, for_date=MONDAY, due=due)])
    assert run_ids(event["upstream_completions"]) == mondays


@ASSETS
@pytest.mark.parametrize("due", [1080.0, "B+3 12:00"])
def test_a_stored_watchers_arguments_open_whatever_their_due(run_dag, company, due):
    inputs = job_completion_asset("inputs", **NEW_YORK)
    inputs.watchers[0].trigger.barrier = json.dumps(NEW_YORK | {"due": due})
    with DAG("dates", schedule=[inputs]) as dag:
        ClaimCompletionsOperator(task_id="claim", asset=inputs)
    run_dag(dag)
    company.advance(2)
    company.sales.complete(parameters={"day": "2026-12-15"})
    company.advance(2)
    assert run_dag(dag).xcom("claim", "period") == "2026-12-15"


@pytest.mark.parametrize(
    ("run_at", "options", "label"),
    [
        ("2026-12-15T21:00-05:00", {"for_date": timedelta(days=1)}, MONDAY),
        ("2026-12-15T21:00-05:00", {"for_date": timedelta(0)}, "2026-12-15"),
        ("2026-12-15T21:00-05:00", {"for_date": 86400}, MONDAY),
        ("2026-11-01T23:30-05:00", {"for_date": timedelta(days=1)}, "2026-10-31"),
        ("2026-03-09T00:30-04:00", {"for_date": timedelta(days=1)}, "2026-03-08"),
        ("2026-12-01T00:30-05:00", {"for_date": timedelta(days=1), "period": "month"}, "2026-11"),
        ("2026-11-01T01:05-05:00", {"for_date": timedelta(hours=1), "period": "hour"}, "2026-11-01T01:00-04:00"),
        ("2026-12-15T21:00-05:00", {"for_date": "{{ params.date or macros.timedelta(days=1) }}"}, MONDAY),
        ("2026-12-14T19:00-05:00", {"for_date": "{{ logical_date }}"}, MONDAY),
        ("2026-12-15T21:00-05:00", {"for_date": "2026-12-14T00:00:00Z"}, MONDAY),
    ],
    ids=[
        *("yesterday", "today", "seconds", "25 hours", "23 hours", "month", "repeated hour", "native template"),
        *("a DAG run at midnight in UTC", "a date as its midnight"),
    ],
)
def test_a_duration_as_for_date_counts_back_on_the_barriers_clock(run_dag, company, run_at, options, label):
    run_at = pendulum.parse(run_at).in_timezone("UTC")
    result = run_dag(waiting(**options), logical_date=run_at, run_after=run_at)
    assert result.xcom("wait", "xws_barrier")["for_date"] == label


@pytest.mark.needs_airflow("3.0", reason="a DAG run with no logical date")
def test_a_duration_as_for_date_needs_no_logical_date(run_dag, mondays):
    run_at = datetime(2026, 12, 16, 2, tzinfo=UTC)
    result = run_dag(waiting(for_date=timedelta(days=1)), logical_date=None, run_after=run_at)
    assert (result.xcom("wait", "period"), run_ids(result.xcom("wait"))) == (MONDAY, mondays)


@pytest.mark.parametrize(
    ("for_date", "message"),
    [
        (timedelta(days=-1), "without the minus sign"),
        (-86400, "without the minus sign"),
        (timedelta.max, "out of range"),
        *[(number, "or a duration as a timedelta") for number in (1, 20261332, True)],
    ],
)
def test_a_doubtful_duration_as_for_date_is_refused(for_date, message):
    with pytest.raises(ArgumentError, match=message):
        sensor(for_date=for_date)


def test_a_trigger_has_no_dag_run_for_a_duration_as_for_date():
    with pytest.raises(ArgumentError, match="no DAG run to count from"):
        JobCompletionTrigger(**NEW_YORK, for_date=timedelta(days=1))


@pytest.mark.parametrize(
    "template",
    [
        "{{ ds }}",
        " {{-ds-}} ",
        "{{ ds_nodash }}",
        "{{ ds | trim }}",
        "{{ params.date or ds }}",
        "{{ macros.ds_add(ds, -1) }}",
        "{{ logical_date | ds }}",
        "{{ data_interval_end.subtract(days=1)|ds_nodash }}",
        "{{ dag_run.run_after.date() }}",
        "{{ logical_date.strftime('%Y-%m-%d') }}",
        "{{ ts[:10] }}",
    ],
)
def test_a_date_in_utc_is_refused_in_another_timezone(template):
    for zone in ("America/New_York", "Europe/London"):
        with pytest.raises(ArgumentError, match=rf"another day in {zone}.*timedelta\(days=1\)"):
            sensor(for_date=template, timezone=zone)
    for zone in ("UTC", "etc/utc"):
        sensor(for_date=template, timezone=zone)


@pytest.mark.parametrize(
    "template",
    [
        "{{ params.ds }}",
        "{{ dag_run.conf['ds'] }}",
        "{{ ts }}",
        "{{ params.date or data_interval_end }}",
        "{{ logical_date.strftime('%Y-%m-%dT%H:%M%z') }}",
        "{{ logical_date.in_timezone('America/New_York') | ds }}",
        "{{ params.date or data_interval_end.in_timezone('Europe/Berlin').subtract(days=1) }}",
    ],
)
def test_a_template_that_keeps_or_converts_its_zone_stays(template):
    sensor(for_date=template)


def test_a_months_wait_outlasts_the_month_and_its_due(run_dag, company):
    """Mapped or not. A timeout that is given holds."""
    options = NEW_YORK | {"period": "month", "days": "MON-FRI", "due": "B+10 12:00"}
    options["jobs"] = [EU | {"date_from": "day", "every": "month"}]
    company.sales.complete(parameters={"day": "2026-12"})
    company.advance(2)
    with DAG("dates", schedule=None) as dag:
        JobCompletionSensor(task_id="plain", for_date="2026-12", **options)
        JobCompletionSensor.partial(task_id="mapped", **options).expand(for_date=["2026-12"])
    with DAG("given", schedule=None, default_args={"timeout": 3600}) as given:
        JobCompletionSensor(task_id="plain", for_date="2026-12", **options)
        JobCompletionSensor.partial(task_id="mapped", **options).expand(for_date=["2026-12"])

    def waits(result):
        stored = [result.triggers(name)[0].serialize()[1]["resume"] for name in ("plain", "mapped[0]")]
        return {timedelta(milliseconds=wait["deadline_ms"] - wait["started_ms"]) for wait in map(json.loads, stored)}

    assert min(waits(run_dag(dag))) > timedelta(days=31 + 14)
    assert waits(run_dag(given)) == {timedelta(hours=1)}


@pytest.mark.parametrize(
    ("options", "days"),
    [
        ({"period": "week"}, 14),
        ({"due": "D+10 07:00"}, 11),
        ({"due": timedelta(days=20)}, 21),
        ({"days": "MON"}, 8),
        ({"days": "MON", "due": "B+3 12:00"}, 28),
        ({"period": "month", "jobs": "{{ params.jobs }}"}, 62),
    ],
    ids=str,
)
def test_the_default_timeout_outlasts_the_period(options, days):
    assert sensor(**options).timeout > timedelta(days=days).total_seconds()


def test_the_default_timeout_is_airflows_where_that_is_enough():
    plain = JobCompletionSensor(task_id="plain", jobs=[EU])
    assert sensor(days="MON-FRI", due="D+1 07:00").timeout == plain.timeout == timedelta(days=7).total_seconds()
    assert sensor(period="month", timeout=timedelta(days=7)).timeout == plain.timeout


@pytest.mark.needs_airflow("3.3", reason="earlier versions read the option once, as they are imported")
def test_the_option_for_the_default_timeout_can_only_lengthen_a_periods(monkeypatch):
    monkeypatch.setenv("AIRFLOW__SENSORS__DEFAULT_TIMEOUT", "3600")
    assert JobCompletionSensor(task_id="plain", jobs=[EU]).timeout == 3600
    assert sensor().timeout > timedelta(days=2).total_seconds()
    monkeypatch.setenv("AIRFLOW__SENSORS__DEFAULT_TIMEOUT", "99999999")
    assert sensor(period="month").timeout == 99999999

"""A sensor in a DAG on a time schedule never pairs one day's run with another's."""

import json
from datetime import datetime, timedelta

import pendulum
import pytest
from airflow import DAG
from airflow.timetables.base import DagRunInfo, DataInterval, Timetable
from airflow.timetables.events import EventsTimetable
from airflow.timetables.interval import CronDataIntervalTimetable
from dateutil.relativedelta import relativedelta

from airflow_provider_xws import JobCompletionSensor, JobCompletionTrigger, LaunchJobOperator
from airflow_provider_xws.airflow_io.compat import AIRFLOW, Asset
from airflow_provider_xws.exceptions import ArgumentError
from tests.support.company import EU, US, Company, run_ids
from tests.support.sdk import CronTriggerTimetable, task
from tests.tasks.test_trigger import events_of

if AIRFLOW >= (3, 2):
    from airflow.sdk import AssetOrTimeSchedule, DeltaTriggerTimetable, MultipleCronTriggerTimetable
elif AIRFLOW >= (3, 0):
    from airflow.timetables.assets import AssetOrTimeSchedule
    from airflow.timetables.trigger import DeltaTriggerTimetable, MultipleCronTriggerTimetable
else:
    from airflow.timetables.datasets import DatasetOrTimeSchedule as AssetOrTimeSchedule
    from airflow.timetables.trigger import DeltaTriggerTimetable

BERLIN = "Europe/Berlin"
START = pendulum.datetime(2026, 1, 1, tz=BERLIN)
SIX_HOURS = timedelta(hours=6)
DAILY = "0 6 * * *"
MONDAY, TUESDAY = "2026-12-14T06:00", "2026-12-15T06:00"
OWN_DAY = {"match_parameters": {"day": "{{ ds }}"}}


def berlin(text):
    return pendulum.parse(text, tz=BERLIN)


def at(text):
    moment = berlin(text).in_timezone("UTC")
    return {"logical_date": moment, "run_after": moment}


def assets_or(timetable):
    return AssetOrTimeSchedule(timetable=timetable, **{"assets" if AIRFLOW >= (3, 0) else "datasets": [Asset("x")]})


def closing(schedule=DAILY, sensor=JobCompletionSensor, **options):
    with DAG("close", schedule=schedule, start_date=START, catchup=False, max_active_runs=1) as dag:
        options = {"jobs": [EU, US], "since": SIX_HOURS, "timeout": 0, "poke_interval": 0.2} | options
        launch = LaunchJobOperator(task_id="launch", databricks_conn_id="finance", job_id=99, deferrable=False)
        sensor(task_id="wait", **options) >> launch
    return dag


def until_of(result, task_id="wait"):
    until = result.xcom(task_id, "xws_barrier").get("until")
    return until and datetime.fromisoformat(until)


@pytest.fixture
def company(databricks_emulator):
    return Company.at(databricks_emulator, "2026-12-15T12:00+01:00")


def fail_mondays_rates(company):
    """Returns Tuesday's runs."""
    company.sales.complete(end=berlin("2026-12-14T02:00"))
    company.rates.complete("DRIVER_ERROR", end=berlin("2026-12-14T07:00"))
    return company.complete_both(end=berlin("2026-12-15T02:00"))


@pytest.mark.parametrize("timeout", [0, 3600], ids=["on the worker", "deferred"])
def test_mondays_dag_run_does_not_launch_with_tuesdays_runs(run_dag, company, timeout):
    tuesdays = fail_mondays_rates(company)
    monday = run_dag(closing(timeout=timeout), **at(MONDAY))
    run_dag(closing(timeout=timeout), **at(TUESDAY))
    assert company.received() == [tuesdays]
    assert "The window has closed" in str(monday.error("wait"))


SCHEDULES = {
    "cron": (DAILY, MONDAY, "2026-12-15T00:00"),
    "weekdays": ("0 6 * * MON-FRI", "2026-12-11T06:00", "2026-12-14T00:00"),
    "clocks go back": (DAILY, "2026-10-24T06:00", "2026-10-25T01:00"),
    "windows overlap": ("@hourly", MONDAY, MONDAY),
    "data intervals": (CronDataIntervalTimetable(DAILY, BERLIN), MONDAY, "2026-12-15T00:00"),
    "between two ticks": (CronTriggerTimetable(DAILY, timezone=BERLIN), "2026-12-14T15:00", "2026-12-15T00:00"),
    "just before a tick": (CronTriggerTimetable(DAILY, timezone=BERLIN), "2026-12-14T05:00", "2026-12-14T05:00"),
    "timedelta": (timedelta(days=1), MONDAY, "2026-12-15T00:00"),
    "months": (DeltaTriggerTimetable(relativedelta(months=1)), MONDAY, "2027-01-14T00:00"),
    "assets or cron": (assets_or(CronTriggerTimetable(DAILY, timezone=BERLIN)), MONDAY, "2026-12-15T00:00"),
    "events": (EventsTimetable([berlin(MONDAY), berlin("2026-12-17T06:00")]), MONDAY, "2026-12-17T00:00"),
    "the last event": (EventsTimetable([berlin(MONDAY)]), MONDAY, None),
    "untimed": (None, MONDAY, None),
    "once": ("@once", MONDAY, None),
}
if AIRFLOW >= (3, 0):
    TWICE_A_DAY = MultipleCronTriggerTimetable(DAILY, "0 18 * * *", timezone=BERLIN)
    SCHEDULES["two crons"] = (TWICE_A_DAY, MONDAY, "2026-12-14T12:00")


@pytest.mark.parametrize(("schedule", "run_at", "until"), SCHEDULES.values(), ids=SCHEDULES)
def test_until_defaults_to_the_start_of_the_next_window(run_dag, company, schedule, run_at, until):
    assert until_of(run_dag(closing(schedule), **at(run_at))) == (until and berlin(until))


class EveryThirdDay(Timetable):
    def infer_manual_data_interval(self, *, run_after):
        return DataInterval.exact(run_after)

    def next_dagrun_info(self, *, last_automated_data_interval, restriction):
        last = last_automated_data_interval
        return DagRunInfo.exact(last.end.add(days=3) if last else restriction.earliest)


def test_a_timetable_of_ones_own_is_asked_for_its_next_run(run_dag, company):
    class OnOwnTimetable(JobCompletionSensor):
        def execute(self, context):  # Airflow stores a DAG with such a timetable only if a plugin registers it
            self.dag.timetable, stored = EveryThirdDay(), self.dag.timetable
            try:
                return super().execute(context)
            finally:
                self.dag.timetable = stored

    assert until_of(run_dag(closing(sensor=OnOwnTimetable), **at(MONDAY))) == berlin("2026-12-17T00:00")


@pytest.mark.needs_airflow("3.0", reason="a DAG run with no logical date")
def test_a_manual_run_with_no_logical_date_has_an_until(run_dag, company):
    result = run_dag(closing(), **at("2026-12-14T15:00") | {"logical_date": None})
    assert until_of(result) == berlin("2026-12-15T00:00")


def test_until_has_no_default_where_templates_tell_each_jobs_runs_apart(run_dag, company):
    cases = {
        "shared": ({"jobs": [EU, US], **OWN_DAY}, None),
        "each": ({"jobs": [EU | OWN_DAY, US | OWN_DAY]}, None),
        "a_time": ({"jobs": [EU, US], "since": "{{ ds }}"}, None),
        "only_one": ({"jobs": [EU | OWN_DAY, US]}, "2026-12-15T00:00"),
        "fixed": ({"jobs": [EU, US], "match_parameters": {"mode": "final"}}, "2026-12-15T00:00"),
        "unvarying": ({"jobs": [EU, US], "match_parameters": {"mode": "{{ params.get('m', 1) }}"}}, "2026-12-15T00:00"),
        "given": ({"jobs": [EU, US], "until": timedelta(days=2)}, "2026-12-16T06:00"),
    }
    with DAG("close", schedule=DAILY, start_date=START) as dag:
        for name, (options, _) in cases.items():
            JobCompletionSensor(task_id=name, timeout=0, **{"since": SIX_HOURS} | options)
        JobCompletionSensor.partial(task_id="mapped", since=SIX_HOURS, timeout=0, **OWN_DAY).expand(jobs=[[EU]])
    result = run_dag(dag, **at(MONDAY))
    assert {name: until_of(result, name) for name in cases} == {
        name: until and berlin(until) for name, (_, until) in cases.items()
    }
    assert until_of(result, "mapped[0]") is None


@pytest.mark.parametrize("run_at", [MONDAY, TUESDAY])
def test_a_wait_that_was_deferred_with_no_until_resumes_within_its_window(run_dag, company, run_at):
    tuesdays = fail_mondays_rates(company)
    with DAG("untimed", schedule=None) as untimed:
        JobCompletionSensor(task_id="wait", jobs=[EU, US], since=SIX_HOURS, poke_interval=0.2)
    [deferred] = run_dag(untimed, **at(run_at)).triggers("wait")
    stored = json.loads(json.dumps(deferred.serialize()[1]))
    assert "until" not in stored
    [event] = events_of([JobCompletionTrigger(**stored)])

    class Resumed(JobCompletionSensor):
        def execute(self, context):
            return self.resume_execution("execute_complete", {"event": event}, context)

    result = run_dag(closing(sensor=Resumed), **at(run_at))
    if run_at == TUESDAY:
        assert run_ids(result.xcom("wait")) == tuesdays
    else:
        assert "The window has closed" in str(result.error("wait"))


def test_a_default_until_leaves_the_firing_id_as_it_was(run_dag, company):
    fail_mondays_rates(company)
    timed, untimed = (run_dag(closing(schedule), **at(TUESDAY)).xcom("wait", "firing_id") for schedule in (DAILY, None))
    assert timed
    assert timed == untimed


CHOICES = "period='day'.*since, max_age or group_by.*untimed DAG"


@pytest.mark.parametrize("schedule", [DAILY, timedelta(days=1), SCHEDULES["assets or cron"][0], SCHEDULES["events"][0]])
@pytest.mark.parametrize(
    "jobs",
    [[EU, US], [EU, US | {"job_id": "{{ params.id }}"}], [EU, US, EU | {"job_id": 12, "max_age": 60}]],
    ids=["two", "a templated id", "two with no max_age"],
)
def test_a_plain_cursor_over_several_jobs_is_refused(schedule, jobs):
    with pytest.raises(ArgumentError, match=CHOICES):
        closing(schedule, since=None, jobs=jobs)


@pytest.mark.parametrize("how", ["add_task", "assignment", "dependency"])
def test_a_plain_cursor_is_refused_when_its_dag_comes_later(how):
    dag, wait = closing(), JobCompletionSensor(task_id="later", jobs=[EU, US])
    attach = {
        "add_task": lambda: dag.add_task(wait),
        "assignment": lambda: setattr(wait, "dag", dag),
        "dependency": lambda: wait >> dag.get_task("launch"),
    }
    with pytest.raises(ArgumentError, match=CHOICES):
        attach[how]()


def test_a_plain_cursor_is_refused_once_its_jobs_are_rendered(run_dag, company):
    with DAG("close", schedule=DAILY, start_date=START) as dag:
        JobCompletionSensor(task_id="wait", jobs=task(lambda: [EU, US], task_id="jobs")(), timeout=0, soft_fail=True)
    result = run_dag(dag, **at(MONDAY))
    assert (result.states["wait"], result.tries("wait")) == ("failed", 1)
    assert "plain cursor over several jobs" in str(result.error("wait"))


@pytest.mark.parametrize(
    "options",
    [
        {"jobs": [EU]},
        {"require": " Any"},
        {"max_age": SIX_HOURS},
        {"jobs": [EU, US | {"reusable": True, "max_age": timedelta(days=8)}]},
        {"group_by": "day"},
        {"period": "day", "timezone": BERLIN},
        *[{"schedule": each} for each in (None, "@once", "@continuous", [Asset("x")])],
    ],
    ids=str,
)
def test_a_cursor_that_cannot_pair_a_day_out_or_is_untimed_stays(options):
    closing(since=None, **options)


@pytest.mark.needs_airflow("3.2", reason="partitions")
def test_a_schedule_on_partitions_is_untimed():
    from airflow.sdk import PartitionedAssetTimetable

    closing(PartitionedAssetTimetable(assets=Asset("x")), since=None)

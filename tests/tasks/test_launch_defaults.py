"""What a launch with default arguments sends, refuses and retries."""

import json
from datetime import date, timedelta

import pytest
from airflow import DAG

from airflow_provider_xws import JobCompletionSensor, LaunchJobOperator
from airflow_provider_xws.testing import Quirks
from tests.support.company import EU, US, run_ids
from tests.support.sdk import task, task_group
from tests.tasks.test_launch import RECENT, after_a_sensor, alone, launch
from tests.tasks.test_launch_failures import FAILED, fail_the_ledger, in_turn, job  # noqa: F401
from tests.tasks.test_launch_once import die_at_first

TODAY = "{{job.start_time.iso_date}}"


def dated(company, jobs=(EU,), dag_params=None, **options):
    """A DAG that fires for the day before yesterday, and that day's label."""
    day = (company.eu.now() - timedelta(days=2)).date().isoformat()
    company.complete_both(parameters={"business_date": day})
    with DAG("dated", schedule=None, params=dag_params) as dag:
        jobs = [{**each, "date_from": "business_date"} for each in jobs]
        JobCompletionSensor(task_id="wait", jobs=jobs, period="day", timezone="UTC", for_date=day, timeout=0) >> launch(
            **options
        )
    return dag, day


@pytest.mark.parametrize(
    ("declared", "options", "said"),
    [
        ({"business_date": ""}, {}, "Give period_parameter='business_date', or period_parameter=None"),
        ({"as_of": TODAY}, {}, "Give period_parameter='as_of'"),
        ({"business_date": TODAY}, {"period_parameter": "busines_date"}, "The nearest is 'business_date'"),
        ({"business_date": ""}, {"dag_params": {"business_date": "2020-01-01"}}, "Give period_parameter="),
    ],
    ids=["a date_from", "a time reference", "misspelt", "a param's fixed default"],
)
def test_a_job_that_would_not_get_the_period_is_not_started(run_dag, company, declared, options, said):
    company.close.parameters = declared
    result = run_dag(dated(company, **options)[0])
    assert (result.states["launch"], result.tries("launch"), company.close.launched) == ("failed", 1, [])
    assert said in str(result.error("launch"))


@pytest.mark.parametrize(
    ("declared", "options"),
    [
        ({"business_date": TODAY}, {"period_parameter": None}),
        ({"business_date": TODAY}, {"period_parameter": "business_date"}),
        ({"business_date": TODAY}, {"job_parameters": {"business_date": "2026-01-01"}}),
        ({"mode": "full", "run": "{{job.run_id}}"}, {}),
        ({}, {"period_parameter": "day"}),
    ],
)
def test_a_job_that_gets_its_date_or_needs_none_is_started(run_dag, company, declared, options):
    company.close.parameters = declared
    assert (run_dag(dated(company, **options)[0]).state, len(company.close.launched)) == ("success", 1)


@pytest.mark.parametrize("spelling", ["2020-01-01", "%F", "%Y%m%d"])
def test_conf_stands_in_for_the_period_only_if_it_names_it(run_dag, company, spelling):
    company.close.parameters = {"business_date": TODAY}
    dag, day = dated(company, dag_params={"business_date": "2020-01-01"})
    result = run_dag(dag, run_conf={"business_date": date.fromisoformat(day).strftime(spelling)})
    assert (result.state, len(company.close.launched)) == (("success", 1) if "%" in spelling else ("failed", 0))


@pytest.mark.parametrize(
    ("declared", "options", "is_started"),
    [
        ({"day": TODAY}, {}, False),
        ({"day": TODAY}, {"job_parameters": {"day": "{{ ti.xcom_pull(task_ids='wait', key='group') }}"}}, True),
        ({"day": TODAY}, {"period_parameter": None}, True),
        ({"other": TODAY}, {}, True),
    ],
)
def test_a_job_that_would_not_get_the_group_is_not_started(run_dag, company, declared, options, is_started):
    company.close.parameters = declared
    company.complete_both(parameters={"day": "2026-01-01"})
    with DAG("grouped", schedule=None) as dag:
        sensor = JobCompletionSensor(task_id="wait", jobs=[EU, US], group_by="day", since=timedelta(hours=1), timeout=0)
        sensor >> launch(**options)
    result = run_dag(dag)
    assert len(company.close.launched) == is_started
    assert is_started or "Send the XCom 'group'" in str(result.error("launch"))


def test_conf_and_params_that_the_job_declares_are_sent(run_dag, company):
    dates = dict.fromkeys(["day", "asked_day"], TODAY)
    company.close.parameters = dict.fromkeys(["dry_run", "mode", "blank", "own", "rows"], "the job's") | dates
    params = {"mode": "full", "blank": "the DAG's", "day": "2020-01-01", "asked_day": "2020-01-01", "other": 1}
    with DAG("conf", schedule=None, params=params) as dag:
        launch(job_parameters={"own": "the task's"})
    conf = {"dry_run": True, "blank": "", "own": "conf", "rows": 0, "asked_day": "2026-10-31", "undeclared": "x"}
    assert "not sent" not in run_dag(dag, run_conf=conf).log
    sent = {"dry_run": "true", "mode": "full", "own": "the task's", "rows": "0", "asked_day": "2026-10-31"}
    assert company.close.launched[0].given_parameters == sent


def declared_as(form, default_args=None, **options):
    options = {"task_id": "launch", "databricks_conn_id": "finance", "poke_interval": 0.1, **options}
    with DAG("retries", schedule=None, default_args=default_args or {}) as dag:
        if form == "mapped":
            LaunchJobOperator.partial(**options).expand(job_id=[99])
        else:
            LaunchJobOperator(job_id=99, **options)
    return dag, "launch[0]" if form == "mapped" else "launch"


@pytest.mark.parametrize("form", ["plain", "mapped"])
def test_with_no_retries_given_a_dead_worker_is_retried_and_a_failed_run_is_not(run_dag, company, form):
    company.close.run_outcome = FAILED
    dag, name = declared_as(form, default_args={"pre_execute": die_at_first})
    assert dag.get_task("launch").retries == 3
    result = run_dag(dag)
    assert (result.state, result.tries(name), len(company.close.launched)) == ("failed", 2, 1)
    assert "the task was given no retries" in str(result.error(name))
    company.close.run_outcome = "SUCCESS"
    assert (result.clear().state, len(company.close.launched)) == ("success", 2)


@pytest.mark.parametrize("form", ["plain", "mapped"])
@pytest.mark.parametrize("given", [{"retries": 3}, {"default_args": {"retries": 3}}], ids=["own", "inherited"])
def test_retries_that_were_given_start_a_failed_job_again(run_dag, company, form, given):
    company.close.run_outcome = FAILED
    run_dag(declared_as(form, **given)[0])
    assert len(company.close.launched) == 4


def test_airflows_default_retries_start_no_failed_job_again(run_dag, company, monkeypatch):
    monkeypatch.setenv("AIRFLOW__CORE__DEFAULT_TASK_RETRIES", "5")
    company.close.run_outcome = FAILED
    dag = alone()
    assert (dag.get_task("launch").retries, run_dag(dag).state, len(company.close.launched)) == (5, "failed", 1)


def test_with_no_retries_given_a_run_that_timed_out_is_not_started_again(run_dag, company):
    company.close.run_duration = 600
    result = run_dag(alone(cancel_on_kill=True, deferrable=False, execution_timeout=timedelta(seconds=4)))
    assert (result.state, [run.code for run in company.close.launched]) == ("failed", ["USER_CANCELED"])
    company.close.run_duration = 0
    assert result.clear(dag=alone(cancel_on_kill=True)).state == "success"


@pytest.mark.parametrize("code", ["USER_CANCELED", "SUCCESS_WITH_FAILURES"])
def test_a_cancelled_or_partly_failed_run_fails_the_task_with_no_retry(run_dag, company, code):
    company.close.run_outcome = code
    result = run_dag(alone(retries=2))
    assert (result.state, result.tries("launch"), len(company.close.launched)) == ("failed", 1, 1)


def test_under_repair_run_a_partly_failed_run_is_repaired(run_dag, job):  # noqa: F811
    endings = in_turn(job, lambda run: fail_the_ledger(run, "SUCCESS_WITH_FAILURES"), "SUCCESS")
    result = run_dag(alone(job_id=98, repair_run=True, retries=1), on_defer=endings)
    assert (result.state, [len(run.attempts) for run in job.launched]) == ("success", [2])


def test_under_repair_run_a_job_with_one_task_gets_a_new_run(run_dag, company, monkeypatch):
    monkeypatch.setenv("AIRFLOW__XWS__ERROR_GRACE_SECONDS", "0")
    company.finance.quirks = Quirks(repair_needs_two_tasks=True)
    single = company.finance.job(98)
    result = run_dag(alone(job_id=98, repair_run=True, retries=1), on_defer=in_turn(single, FAILED, "SUCCESS"))
    assert (result.state, len(single.launched)) == ("success", 2)


WHEEL = {"task_key": "post", "python_wheel_task": {"named_parameters": {"mode": "full"}}}


@pytest.mark.parametrize(
    ("settings", "is_sent"),
    [
        ({"tasks": [WHEEL]}, False),
        ({"tasks": [{"task_key": "each", "for_each_task": {"task": WHEEL}}]}, False),
        ({"tasks": [WHEEL], "parameters": {"upstream_completions": "[]"}}, True),
        ({"tasks": [{"task_key": "post", "python_wheel_task": {"parameters": ["full"]}}]}, True),
    ],
    ids=["keywords", "in a loop", "declared", "positional"],
)
def test_a_wheel_with_keyword_arguments_gets_no_undeclared_list(run_dag, company, settings, is_sent):
    wheel = company.finance.job(98, run_duration=0, **settings)
    company.complete_both()
    result = run_dag(after_a_sensor(job_id=98))
    assert ("upstream_completions" in wheel.launched[0].given_parameters) == is_sent
    assert ("The completions are not sent" in result.log) != is_sent


def test_with_no_sensor_the_empty_list_goes_only_to_a_job_that_declares_it(run_dag, company):
    run_dag(alone())
    company.close.parameters = {"upstream_completions": "none"}
    run_dag(alone())
    assert [run.given_parameters for run in company.close.launched] == [{}, {"upstream_completions": "[]"}]


@pytest.mark.parametrize("form", ["one_failed", "two sensors", "teardown"])
def test_it_launches_after_a_sensor_that_failed(run_dag, company, form):
    with DAG("clean_up", schedule=None) as dag:
        names = ["one", "two"] if form == "two sensors" else ["one"]
        sensors = [JobCompletionSensor(task_id=name, jobs=[EU], retries=0, **RECENT) for name in names]
        rule = {} if form == "teardown" else {"trigger_rule": "one_failed"}
        clean_up = launch(parameter_name=None, **rule)
        sensors >> (clean_up.as_teardown() if form == "teardown" else clean_up)
    assert (run_dag(dag).states["launch"], len(company.close.launched)) == ("success", 1)


@pytest.mark.parametrize("form", ["task", "group", "one instance"])
def test_the_lists_of_a_mapped_sensor_are_joined(run_dag, company, form):
    firing = company.complete_both()
    lists = [[EU, US]] if form == "one instance" else [[EU], [US]]
    with DAG("mapped", schedule=None) as dag:
        if form == "group":

            @task_group
            def each(jobs):
                JobCompletionSensor(task_id="wait", jobs=jobs, **RECENT)

            each.expand(jobs=lists) >> launch()
        else:
            JobCompletionSensor.partial(task_id="wait", **RECENT).expand(jobs=lists) >> launch()
    result = run_dag(dag)
    assert [sorted(each) for each in company.received()] == [sorted(firing)], result
    assert sorted(run_ids(result.xcom("launch", "upstream_completions"))) == sorted(firing)


def test_a_mapped_sensors_periods_do_not_pass_for_one(run_dag, company):
    days = [(company.eu.now() - timedelta(days=back)).date().isoformat() for back in (2, 3)]
    for day in days:
        company.complete_both(parameters={"business_date": day})
    company.close.parameters = {"business_date": ""}
    with DAG("mapped", schedule=None) as dag:
        given = {
            "task_id": "wait",
            "jobs": [{**EU, "date_from": "business_date"}],
            "period": "day",
            "timezone": "UTC",
            "timeout": 0,
        }
        wait = JobCompletionSensor.partial(**given).expand(for_date=days)
        wait >> [launch(period_parameter="business_date"), launch(task_id="undated")]
    result = run_dag(dag)
    assert "period_parameter takes one period" in str(result.error("launch"))
    assert "Give period_parameter=" in str(result.error("undated"))
    assert company.close.launched == []


def test_the_period_is_asked_for_behind_a_task_that_reshapes_the_list(run_dag, company):
    company.close.parameters = {"business_date": ""}
    dag, _ = dated(company, period_parameter=None)
    with dag:
        launch(task_id="later", completions_from=task(task_id="keep")(lambda runs: runs)(dag.get_task("wait").output))
    assert "Give period_parameter=" in str(run_dag(dag).error("later"))


class Reporting(LaunchJobOperator):
    def execute(self, context):
        super().execute(context)
        return f"reported {self.run_id}"


@pytest.mark.parametrize("default_args", [{}, {"deferrable": True}], ids=["alone", "under default_args"])
def test_a_subclass_goes_on_after_execute(run_dag, company, default_args):
    company.close.run_duration = 2
    with DAG("subclass", schedule=None, default_args=default_args) as dag:
        Reporting(task_id="launch", databricks_conn_id="finance", job_id=99, poke_interval=0.1)
    assert run_dag(dag).xcom("launch") == f"reported {company.close.launched[0].run_id}"


def test_a_subclass_defers_if_it_says_so_or_has_no_execute():
    assert Reporting(task_id="launch", job_id=99, deferrable=True).deferrable
    assert type("Plain", (LaunchJobOperator,), {})(task_id="launch", job_id=99).deferrable


@pytest.mark.parametrize("has_fired", [True, False])
def test_airflow_tasks_test_shows_the_request_and_starts_nothing(run_dag, company, monkeypatch, has_fired):
    monkeypatch.setenv("AIRFLOW_TEST_MODE", "True")
    dag, day = dated(company, period_parameter="day")
    result = run_dag(dag, mark_success_pattern=None if has_fired else "wait")
    assert (result.state, company.close.launched) == ("success", [])
    assert "nothing is started. A DAG run would send" in result.log
    assert (json.dumps({"day": day})[1:-1] if has_fired else "<the firing") in result.log.replace("\\", "")

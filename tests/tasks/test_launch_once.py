"""One run for each launch: in DAG runs with equal windows, and when both a reply and its token are lost."""

from datetime import UTC, datetime, timedelta

import pytest
from airflow import DAG

from airflow_provider_xws import JobCompletionSensor
from airflow_provider_xws.testing import Fault, Quirks
from tests.support.company import EU, US
from tests.tasks.test_launch import after_a_sensor, alone, launch


def die_at_first(context):
    if context["ti"].try_number == 1:
        raise OSError("the worker died")


@pytest.mark.parametrize(
    ("given", "countries"),
    [
        ({"job_parameters": {"country": "{{ dag_run.conf.country }}"}}, ["DE", "FR"]),
        ({}, ["DE", "DE"]),
        ({"job_parameters": {"country": "{{ dag_run.conf.country }}"}, "pre_execute": die_at_first}, ["DE", "FR"]),
        ({"notebook_params": {"country": "{{ dag_run.conf.country }}"}, "pre_execute": die_at_first}, ["DE", "FR"]),
    ],
    ids=["other parameters", "the same parameters", "each in its second try", "the same with task parameters"],
)
def test_dag_runs_with_equal_windows_each_launch(run_dag, company, given, countries):
    since = datetime.now(UTC) - timedelta(hours=1)
    company.complete_both()
    with DAG("countries", schedule=None) as dag:
        JobCompletionSensor(task_id="wait", jobs=[EU, US], since=since, timeout=0) >> launch(retries=1, **given)
    results = [run_dag(dag, run_conf={"country": country}) for country in countries]
    assert results[0].xcom("wait", "firing_id") == results[1].xcom("wait", "firing_id")
    assert [result.xcom("launch") for result in results] == [run.run_id for run in company.close.launched]


@pytest.fixture
def forgetful(company):
    company.finance.quirks = Quirks(idempotency_token_seconds=0)
    company.close.max_concurrent_runs = 9
    company.complete_both()
    return company.finance


@pytest.mark.parametrize("fault", [Fault.RESET, Fault.UNAVAILABLE, Fault.SERVER_ERROR])
def test_a_lost_reply_and_a_forgotten_token_start_no_second_run(run_dag, company, forgetful, fault):
    forgetful.inject(fault, path="run-now", applied=True)
    dag = after_a_sensor(job_parameters={"job": "{{ '{{job.id}}' }}", "empty": ""})
    result = run_dag(dag, on_defer=lambda _: company.advance(3600))
    assert [run.run_id for run in company.close.launched] == [result.xcom("launch")]


def test_no_other_run_is_taken_for_the_lost_one(run_dag, company, forgetful):
    first = run_dag(after_a_sensor())
    same = company.close.launched[0].parameters

    def others_start(_trigger):
        company.close.complete(parameters=same, trigger="PERIODIC")
        company.close.complete(parameters={"upstream_completions": "[]"})
        company.advance(3600)

    forgetful.inject(Fault.SERVER_ERROR, path="run-now")
    second = run_dag(after_a_sensor(), on_defer=others_start)
    assert [run.run_id for run in company.close.launched] == [first.xcom("launch"), second.xcom("launch")]


def test_somebody_elses_run_with_a_further_parameter_is_not_taken_for_the_lost_one(run_dag, company, forgetful):
    company.close.parameters = {"dag_run": "", "dry_run": "false"}
    forgetful.inject(Fault.SERVER_ERROR, path="run-now")
    dag = alone(job_parameters={"dag_run": "{{ run_id }}"})
    moment = dict.fromkeys(("logical_date", "run_after"), datetime(2026, 1, 1, tzinfo=UTC))

    def somebody_tries(_trigger):
        company.close.complete(parameters={"dag_run": "manual__2026-01-01T00:00:00+00:00", "dry_run": "true"})

    result = run_dag(dag, on_defer=somebody_tries, **moment)
    assert [run.run_id for run in company.close.launched] == [result.xcom("launch")]
    assert len({run.parameters["dag_run"] for run in company.close.runs}) == 1


def test_a_run_that_may_be_the_lost_one_is_named_and_only_a_clear_starts_another(run_dag, company, forgetful):
    forgetful.inject(Fault.SERVER_ERROR, path="run-now", applied=True)
    result = run_dag(alone(retries=2), on_defer=lambda _: company.advance(601))
    [run] = company.close.launched
    assert (result.state, result.tries("launch")) == ("failed", 1)
    assert f"Run {run.run_id} of job 99 on connection 'finance' may be this task's" in str(result.error("launch"))
    assert (result.clear().state, len(company.close.launched)) == ("success", 2)


def test_a_parameter_with_the_dag_runs_id_tells_the_run_apart(run_dag, company, forgetful):
    forgetful.inject(Fault.SERVER_ERROR, path="run-now", applied=True)
    result = run_dag(alone(job_parameters={"by": "{{ run_id }}"}), on_defer=lambda _: company.advance(3600))
    assert [run.run_id for run in company.close.launched] == [result.xcom("launch")]


def test_a_request_that_was_refused_as_busy_leaves_no_doubt(run_dag, company):
    company.finance.quirks = Quirks(busy_job_skips_despite_queue=True, busy_job_is_an_error=True)
    other = company.close.start()

    def make_room(_trigger):
        other.finish()
        company.close.complete()
        company.advance(3600)

    assert (run_dag(alone(), on_defer=make_room).state, len(company.close.launched)) == ("success", 1)

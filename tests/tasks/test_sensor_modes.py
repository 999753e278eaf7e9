"""Who makes the first check, reschedule mode, and the ways in which Airflow itself ends a deferral."""

import json
from datetime import timedelta

import pytest
from airflow import DAG

from airflow_provider_xws import JobCompletionSensor
from airflow_provider_xws.airflow_io.compat import AirflowSensorTimeout
from airflow_provider_xws.exceptions import AccessError, HistoryError, MismatchError
from tests.support.company import EU, US, run_ids
from tests.tasks.test_sensor import waiting


def test_reschedule_mode_says_once_what_it_waits_for_and_fires(run_dag, company):
    run_dag(waiting())
    runs = [company.sales.complete(), company.rates.start()]
    runs[1].finish(at=timedelta(seconds=4))
    result = run_dag(waiting(deferrable=False, mode="reschedule", poke_interval=1, timeout=60))
    assert run_ids(result.xcom("wait")) == [str(run.run_id) for run in runs]
    assert result.log.count("is RUNNING") <= 1
    assert result.tries("wait") == 1


@pytest.mark.parametrize("since", [None, timedelta(hours=1)], ids=["an armed cursor", "a window"])
def test_a_long_wait_reads_nothing_on_its_worker(run_dag, company, since):
    run_dag(waiting())
    firing, asked = company.complete_both(), []
    company.eu.requests.clear()
    result = run_dag(waiting(since=since, timeout=3600), on_defer=lambda _: asked.append(company.eu.requests.total()))
    assert (run_ids(result.xcom("wait")), asked) == (firing, [0])


def test_a_wait_that_was_handed_over_still_replays_its_claim_and_arms_for_another_workspace(run_dag, company):
    dag = waiting(timeout=3600)
    first = run_dag(dag, on_defer=company.complete_both)
    again = first.clear()
    assert (again.xcom("wait"), again.triggers("wait")) == (first.xcom("wait"), [])

    company.sales = company.workspace("eu", 333).job(11)
    firings = []
    moved = run_dag(dag, on_defer=lambda _: firings.append(company.complete_both()))
    assert "It keeps its place" in moved.log
    assert (run_ids(moved.xcom("wait")), moved.xcom("wait")[0]["workspace_id"]) == (firings[-1], "333")


def test_what_is_wrong_fails_a_first_check_that_the_trigger_makes(run_dag, company, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_STALE", json.dumps(company.eu.connection() | {"password": "dapi-wrong"}))
    cases = {
        "job": (EU | {"job_id": 404}, 1, AccessError, "the job does not exist"),
        "credential": (EU | {"databricks_conn_id": "stale"}, 1, AccessError, "Renew it in the connection"),
        "history": (EU, 61, HistoryError, "keeps only 60 d"),
    }
    with DAG("refusals", schedule=None) as dag:
        for name, (job, days, *_) in cases.items():
            JobCompletionSensor(task_id=name, jobs=[job], since=timedelta(days=days), soft_fail=True)
    result = run_dag(dag)
    for name, (*_, cause, message) in cases.items():
        assert (result.states[name], result.tries(name), len(result.triggers(name))) == ("failed", 1, 1)
        assert isinstance(result.error(name).__cause__, cause)
        assert message in str(result.error(name))


MODES = {
    "first check": {},
    "poke": {"deferrable": False, "timeout": 60},
    "reschedule": {"deferrable": False, "mode": "reschedule", "timeout": 60},
    "handed over": {"timeout": 3600},
}


@pytest.mark.parametrize("options", MODES.values(), ids=MODES)
def test_soft_fail_skips_on_a_mismatch(run_dag, company, options):
    company.rates.complete("DRIVER_ERROR", end=timedelta(minutes=-1))
    result = run_dag(waiting(since=timedelta(hours=1), fail_on_mismatch=True, soft_fail=True, **options))
    assert (result.states["wait"], result.tries("wait")) == ("skipped", 1)
    assert "fail_on_mismatch is set" in json.dumps(result.xcom("wait", "xws_report"))


@pytest.mark.parametrize("on_alert", [None, "builtins.dict"])
@pytest.mark.parametrize("soft_fail", [True, False])
def test_a_mismatch_that_the_trigger_finds_skips_under_soft_fail(run_dag, company, soft_fail, on_alert):
    dag = waiting(fail_on_mismatch=True, soft_fail=soft_fail, on_alert=on_alert, timeout=60)
    result = run_dag(dag, on_defer=lambda _: company.rates.complete("DRIVER_ERROR"))
    assert (result.states["wait"], len(result.triggers("wait"))) == ("skipped" if soft_fail else "failed", 1)
    assert soft_fail or isinstance(result.error("wait").__cause__, MismatchError)


def test_a_retry_after_a_deferral_waits_afresh(run_dag, company):
    deferrals = []

    def complete_in_the_second_try(trigger):
        deferrals.append(trigger)
        if deferrals[1:]:
            company.complete_both()

    dag = waiting(timeout=60, execution_timeout=timedelta(seconds=6), retries=1)
    result = run_dag(dag, on_defer=complete_in_the_second_try)
    assert (result.states["wait"], result.tries("wait"), len(deferrals)) == ("success", 2, 2)


class Crashed(JobCompletionSensor):
    """Resumes as the scheduler would have it after its trigger has raised."""

    def execute(self, context):
        return self.resume_execution("__fail__", {"error": "Trigger failure"}, context)


def test_a_crash_of_the_trigger_is_no_skip_under_soft_fail(run_dag):
    with DAG("crashed", schedule=None) as dag:
        Crashed(task_id="wait", jobs=[EU, US], soft_fail=True, retries=0)
    result = run_dag(dag)
    assert (result.states["wait"], str(result.error("wait"))) == ("failed", "Trigger failure")


class Abandoned(JobCompletionSensor):
    """`dag.test()` enforces no time-out, so this resumes as the scheduler would have it after one."""

    def execute(self, context):
        return self.resume_execution("__fail__", {"error": "Trigger timeout"}, context)


def abandoned(**options):
    with DAG("abandoned", schedule=None) as dag:
        Abandoned(task_id="wait", jobs=[EU, US], since=timedelta(hours=1), **options)
    return dag


@pytest.mark.parametrize(("soft_fail", "state"), [(False, "failed"), (True, "skipped")])
def test_a_time_out_with_no_triggerer_says_so_after_a_read_of_its_own(run_dag, company, soft_fail, state):
    company.sales.complete(end=timedelta(minutes=-1))
    result = run_dag(abandoned(soft_fail=soft_fail))
    assert (result.states["wait"], result.tries("wait")) == (state, 1)
    assert soft_fail or isinstance(result.error("wait"), AirflowSensorTimeout)
    assert "Check that a triggerer is running. 1 of 2 jobs" in f"{result.error('wait')} {result.log}"


def test_a_firing_that_no_triggerer_ever_saw_is_taken_as_the_time_runs_out(run_dag, company):
    firing = company.complete_both()
    assert run_ids(run_dag(abandoned()).xcom("wait")) == firing

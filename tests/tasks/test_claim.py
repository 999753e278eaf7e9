"""The asset's claim task under `dag.test()`, where no watcher runs and every DAG run is a manual one."""

import pytest
from airflow import DAG

from airflow_provider_xws import ClaimCompletionsOperator, LaunchJobOperator, job_completion_asset
from tests.support.company import EU, US

pytestmark = pytest.mark.needs_airflow("3.1", reason="asset watchers")


def claiming(dag_id="close", jobs=(EU, US), job_id=99):
    inputs = job_completion_asset("inputs", jobs=list(jobs))
    with DAG(dag_id, schedule=[inputs], max_active_runs=1) as dag:
        launch = LaunchJobOperator(task_id="launch", databricks_conn_id="finance", job_id=job_id)
        ClaimCompletionsOperator(task_id="claim", asset=inputs) >> launch
    return dag


def test_a_manual_run_takes_a_ready_firing_or_skips(run_dag, company):
    assert run_dag(claiming()).states == {"claim": "skipped", "launch": "skipped"}
    firing = company.complete_both()
    assert run_dag(claiming()).states == {"claim": "success", "launch": "success"}
    assert run_dag(claiming()).states["claim"] == "skipped"
    assert company.received() == [firing]


def test_a_launch_that_failed_for_good_keeps_its_firing_and_later_ones_go_on(run_dag, company):
    run_dag(claiming())
    first, second = company.complete_both(), company.complete_both()
    failed = run_dag(claiming(job_id=404))
    assert failed.state == "failed"
    run_dag(claiming())
    assert failed.clear(dag=claiming()).state == "success"
    assert company.received() == [second, first]


def test_a_changed_job_list_keeps_a_ready_firing_and_old_claims_still_replay(run_dag, company):
    run_dag(claiming())
    firing = company.complete_both()
    old = run_dag(claiming())
    sales, _ = company.complete_both()
    run_dag(claiming(jobs=[EU]))
    old.clear()
    assert company.received() == [firing, [sales], firing]


def test_a_second_dag_is_refused_by_name(run_dag, company):
    run_dag(claiming())
    firings = [company.complete_both(), company.complete_both()]
    run_dag(claiming())
    error = run_dag(claiming("audit")).error("claim")
    assert "DAG 'close' claims this barrier's firings, so DAG 'audit'" in str(error)
    run_dag(claiming())
    assert company.received() == firings


def test_a_launch_with_no_claim_is_refused(run_dag, company):
    with DAG("unclaimed", schedule=[job_completion_asset("inputs", jobs=[EU])]) as dag:
        LaunchJobOperator(task_id="launch", databricks_conn_id="finance", job_id=99)
    assert "Put a ClaimCompletionsOperator upstream" in str(run_dag(dag).error("launch"))
    assert company.close.launched == []


def test_another_barrier_with_the_same_name_does_not_arm_over_its_state(run_dag, company):
    run_dag(claiming())
    firings = [company.complete_both(), company.complete_both()]
    run_dag(claiming())
    error = str(run_dag(claiming("audit", jobs=[EU])).error("claim"))
    assert "Two different barriers have the name 'inputs', in DAG 'close' and " in error
    assert "test_claim.py (DAG 'audit')" in error
    run_dag(claiming())
    assert company.received() == firings

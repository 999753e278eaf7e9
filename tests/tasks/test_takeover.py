"""A sensor that is renamed, or moved into a group, goes on where it was."""

from datetime import UTC, datetime, timedelta

import pytest
from airflow import DAG

from airflow_provider_xws import JobCompletionSensor
from tests.support.company import EU, US, run_ids


def waiting(*task_ids, jobs=(EU, US), **options):
    with DAG("close", schedule=None) as dag:
        for task_id in task_ids:
            JobCompletionSensor(task_id=task_id, jobs=list(jobs), timeout=0, retries=0, poke_interval=0.2, **options)
    return dag


def taken(run_dag, task_id, **options):
    return run_ids(run_dag(waiting(task_id, **options)).xcom(task_id) or ())


@pytest.mark.parametrize("options", [{}, {"if_status": "DONE"}], ids=["renamed", "and edited"])
def test_it_takes_over_the_ready_firings_and_the_receipts(run_dag, company, xws, options):
    run_dag(waiting("wait"))
    firings = [company.complete_both() for _ in range(3)]
    assert taken(run_dag, "wait") == firings[0]
    assert [taken(run_dag, "inputs.wait", **options) for _ in range(3)] == [*firings[1:], []]
    assert len(xws("history", "close/inputs.wait", "--json").json["receipts"]) == 3


def test_a_name_that_comes_back_takes_nothing_twice(run_dag, company):
    run_dag(waiting("wait"))
    firings = [company.complete_both() for _ in range(3)]
    assert [taken(run_dag, task_id) for task_id in ("wait", "renamed", "wait", "renamed")] == [*firings, []]


def test_an_older_dag_run_with_the_old_name_takes_nothing_more(run_dag, company):
    old = run_dag(waiting("wait"))
    firings = [company.complete_both() for _ in range(2)]
    assert taken(run_dag, "renamed") == firings[0]
    assert "task 'renamed' has taken over" in str(old.clear(dag=waiting("wait")).error("wait"))
    assert taken(run_dag, "renamed") == firings[1]


def test_it_takes_nothing_from_a_sensor_that_is_still_there_or_had_other_jobs(run_dag, company):
    run_dag(waiting("wait"))
    firing = company.complete_both()
    both = run_dag(waiting("wait", "second"))
    assert (run_ids(both.xcom("wait")), both.states["second"]) == (firing, "failed")
    company.complete_both()
    assert taken(run_dag, "third", jobs=[EU]) == []


def test_it_takes_over_from_the_last_to_leave(run_dag, company):
    run_dag(waiting("wait_de", "wait_fr"))
    firing = company.complete_both()
    assert [taken(run_dag, task_id) for task_id in ("wait_fr", "wait")] == [firing, []]


@pytest.mark.parametrize(("task_id", "may_retake"), [("renamed", True), ("group.wait", False)])
def test_a_claim_from_another_task_group_is_not_taken_again(run_dag, company, task_id, may_retake):
    """Its launch has moved too, and would start a second run."""
    run_dag(waiting("wait"))
    firing = company.complete_both()
    moment = dict.fromkeys(("logical_date", "run_after"), datetime.now(UTC).replace(microsecond=0) + timedelta(hours=1))
    run_dag(waiting("wait"), **moment)
    again = run_dag(waiting(task_id), **moment)
    assert run_ids(again.xcom(task_id) or ()) == (firing if may_retake else [])
    assert may_retake or "moved to another task group" in str(again.error(task_id))

"""The `run_dag` fixture gives tasks what a real Airflow gives them."""

import logging
from datetime import timedelta

import pytest
from airflow import DAG

from airflow_provider_xws.airflow_io.compat import AIRFLOW
from tests.support import dag_runs
from tests.support.sdk import Asset, BaseOperator, TimeDeltaTrigger, task

state_stores = pytest.mark.needs_airflow("3.3", reason="it counts in the state stores")


class Nap(BaseOperator):
    def execute(self, context):
        self.log.warning("Napping in %s", self.task_id)
        self.defer(trigger=TimeDeltaTrigger(timedelta(0)), method_name="wake")

    def wake(self, context, event):
        logging.getLogger("some.library").warning("Awake")
        return "rested"


def counting_dag(step=1):
    counter = Asset("counter")
    with DAG("counting") as dag:

        @task(inlets=[counter])
        def per_asset(asset_state_store=None):
            store = asset_state_store[counter]
            store.set("count", (store.get("count") or 0) + step)
            return store.get("count")

        @task
        def per_task(task_state_store=None):
            task_state_store.set("count", (task_state_store.get("count") or 0) + step)
            return task_state_store.get("count")

        per_asset() >> per_task()
    return dag


@state_stores
@pytest.mark.parametrize("logical_date", [{}, {"logical_date": None}])
def test_asset_state_outlasts_a_run_but_not_a_test(run_dag, logical_date):
    runs = [run_dag(counting_dag(), **logical_date) for _ in range(2)]

    assert [run.xcom("per_asset") for run in runs] == [1, 2]
    assert [run.xcom("per_task") for run in runs] == [1, 1]


@state_stores
def test_a_cleared_task_runs_again_in_its_own_run(run_dag):
    first = run_dag(counting_dag())
    run_dag(counting_dag())

    again = first.clear("per_task")

    assert (again.run_id, again.state) == (first.run_id, "success")
    assert (again.tries("per_asset"), again.xcom("per_asset")) == (1, 1)
    assert (again.tries("per_task"), again.xcom("per_task")) == (2, 1 if AIRFLOW >= (3, 4) else 2)  # 3.4 forgets
    assert again.clear(dag=counting_dag(step=10)).xcom("per_asset") == 12


@state_stores
def test_retries_run_with_no_delay_and_keep_task_state(run_dag):
    with DAG("flaky") as dag:

        @task(retries=2, retry_delay=timedelta(hours=1), retry_exponential_backoff=2)
        def flaky(task_state_store=None):
            task_state_store.set("tries", (task_state_store.get("tries") or 0) + 1)
            raise ValueError(task_state_store.get("tries"))

        flaky() >> Nap(task_id="nap")

    run = run_dag(dag)

    assert (run.state, run.states) == ("failed", {"flaky": "failed", "nap": "upstream_failed"})
    assert [error.args for error in run.errors("flaky")] == [(1,), (2,), (3,)]
    assert (run.tries("flaky"), run.error("flaky").args, run.error("nap")) == (3, (3,), None)
    assert run.clear().tries("flaky") == 6


def test_a_task_defers_and_resumes(run_dag):
    with DAG("napping", schedule=None) as dag:
        Nap(task_id="nap")
    seen = []

    run = run_dag(dag, on_defer=seen.append)

    assert (run.xcom("nap"), run.tries("nap")) == ("rested", 1)
    assert len(seen) == 1
    assert run.triggers("nap") == seen
    assert run.log.count("WARNING Napping in nap") == run.log.count("WARNING Awake") == 1


def test_an_example_is_run_by_name(run_dag, tmp_path, monkeypatch):
    monkeypatch.setattr(dag_runs, "EXAMPLE_DAGS", tmp_path)
    (tmp_path / "doubling.py").write_text(
        "from airflow import DAG\n"
        "from tests.support.sdk import task\n"
        "with DAG('doubling', schedule=None):\n"
        "    task(lambda n: 2 * n, task_id='double').expand(n=[1, 2])\n"
    )

    run = run_dag("doubling")

    assert [run.xcom("double[0]"), run.xcom("double[1]")] == [2, 4]

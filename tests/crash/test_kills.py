"""Each firing launches once, in order and with its own list, whatever dies. Run with `make crash-test`."""

from collections import Counter
from itertools import pairwise

import pytest

pytestmark = pytest.mark.timeout(1800)

FIRINGS_PER_FORM = 25


def test_fifty_firings_launch_once_each_under_kills(airflow, pipelines, killer):
    forms = asset, sensor = pipelines["asset"], pipelines["sensor"]
    for form in forms:
        airflow.api.unpause(form.dag_id)
    armed = "Asset 'inputs': The barrier is armed"
    asset.wait_until(lambda: armed in airflow.log("triggerer-1") + airflow.log("triggerer-2"), "its watcher to arm")
    sensor.wait_for_task("take", "deferred")

    def load(form, count):
        """Keeps one form busy while the other is aimed at, so that kills also land at moments nobody chose."""
        for _ in range(count):
            form.fire()

    for form, other in (forms, forms[::-1]):
        load(other, 8)
        # The firing is claimed, and Airflow never hears of it.
        killer.kill_task(killer.stop(form, "take", "after"))
        # The run has started, and the task never hears of it.
        killer.kill_task(killer.withhold_run_now_reply(form))
        # The launch is recorded as a success, and Airflow never hears of it.
        killer.kill_scheduler_of(killer.stop(form, "launch", "after"))
        # The run has started, and the task cannot record it.
        killer.withhold_run_now_reply(form, seconds=2)
        load(form, 2)
        killer.kill("api-server")

    load(sensor, 3)
    run = killer.keep_downstream_running(asset)
    load(asset, 5)
    killer.kill("triggerer-1", "triggerer-2")  # together, so that neither the watcher nor the launch escapes
    run.finish()

    killer.kill(killer.fire_at_waiting_sensor(sensor))
    load(sensor, 2)
    killer.kill_scheduler_of(killer.stop(asset, "take", "after"))

    for form in forms:
        load(form, FIRINGS_PER_FORM - len(form.fired))
    for form in forms:
        form.catch_up()
    # Once both are at rest, nothing is left that could launch again.
    sensor.wait_for_task("take", "deferred")
    asset.wait_until(lambda: all(run["end_date"] for run in airflow.api.runs("asset")), "its last DAG run to end")

    for form in forms:
        runs = airflow.api.runs(form.dag_id)
        print(f"{form.dag_id}: {len(form.launched)} launches, DAG runs {dict(Counter(run['state'] for run in runs))}")
        assert len(form.fired) == FIRINGS_PER_FORM
        assert form.launched == form.fired
        assert all(earlier.end_ms <= later.start_ms for earlier, later in pairwise(form.downstream.launched))
        assert "failed" not in [run["state"] for run in runs]
    assert len(killer.kills) >= 10
    assert {kill.victim.split("-")[0] for kill in killer.kills} == {"task", "scheduler", "api", "triggerer"}


def test_a_launch_killed_with_no_retries_keeps_its_firing_until_it_is_cleared(airflow, pipelines, killer):
    form, api = pipelines["no_retries"], airflow.api
    api.unpause(form.dag_id)
    run_id = form.wait_for_task("take", "deferred")["dag_run_id"]

    killer.kill_task(killer.stop(form, "launch", "before"))
    assert api.wait_for_run(form.dag_id, run_id) == "failed"
    assert form.launched == []

    # The next DAG run holds the only slot while it waits, so the cleared one goes after the next firing.
    form.wait_for_task("take", "deferred")
    api.clear(form.dag_id, run_id, ["launch"])
    form.fire()
    api.wait_until(lambda: form.owed <= 0, "both launches", timeout=300)
    assert api.wait_for_run(form.dag_id, run_id) == "success"
    assert form.launched == form.fired[::-1]

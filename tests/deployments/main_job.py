"""The README's DAG, as each deployment has to run it."""

import json
from pathlib import Path

from tests.support.company import run_ids

DAGS = Path(__file__).parent / "dags"


def add_workspaces(api, emulator, **fields):
    """Their connections are in the database, so a task or a trigger has to ask Airflow for them."""
    workspaces = {conn_id: emulator.workspace() for conn_id in ("eu", "us", "finance")}
    for conn_id, workspace in workspaces.items():
        api.request("POST", "/api/v2/connections", {"connection_id": conn_id, **workspace.connection(), **fields})
    return workspaces.values()


def assert_each_dag_run_launches_once(api, eu, us, finance):
    """Returns the last DAG run."""
    upstreams, close, expected = [eu.job(11), us.job(22)], finance.job(99), []
    api.unpause("close")
    for _ in range(2):
        run = api.trigger("close")
        api.wait_for_task("close", run, "wait", "deferred")
        assert len(close.launched) == len(expected)
        expected.append([str(job.complete().run_id) for job in upstreams])
        api.wait_for_task("close", run, "launch", "deferred")
        close.launched[-1].finish()
        assert api.wait_for_run("close", run) == "success"
        assert [run_ids(json.loads(each.parameters["upstream_completions"])) for each in close.launched] == expected
    return run

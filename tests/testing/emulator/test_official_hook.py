"""The official provider's hook, unchanged, as an independent client."""

import asyncio

import pytest
from airflow.providers.databricks.hooks.databricks import DatabricksHook

from airflow_provider_xws.testing import Fault
from tests.support.versions import left_out_unless


@pytest.fixture
def workspace(databricks_emulator):
    workspace = databricks_emulator.workspace()
    databricks_emulator.connect("emulated", workspace)
    return workspace


@pytest.fixture
def hook(workspace):
    return DatabricksHook("emulated", retry_delay=0)


def test_launch_cancel_and_repair(workspace, hook):
    job = workspace.job(1, name="close")
    workspace.job(2, name="CLOSE")
    assert hook.find_job_id_by_name("close") == 1
    run_id = hook.run_now({"job_id": 1, "job_parameters": {"a": "1"}})
    assert not hook.get_run_state(run_id).is_terminal
    assert hook.get_run_page_url(run_id).startswith(workspace.url)
    hook.cancel_run(run_id)
    assert hook.get_run_state(run_id).result_state == "CANCELED"
    assert hook.get_latest_repair_id(run_id) is None
    repair_id = hook.repair_run({"run_id": run_id, "rerun_all_failed_tasks": True})
    assert hook.get_latest_repair_id(run_id) == repair_id
    job.launched[0].finish()
    assert hook.get_run_state(run_id).is_successful


@left_out_unless(hasattr(DatabricksHook, "get_run_tasks"), "its Databricks hook reads only one page of tasks")
def test_it_reads_each_page_of_tasks(workspace, hook):
    workspace.job(1, tasks=[f"t{n}" for n in range(120)])
    assert len(hook.get_run_tasks(hook.run_now({"job_id": 1}))) == 120


def test_its_async_reads_send_arguments_in_the_body(workspace, hook):
    run = workspace.job().complete("DRIVER_ERROR", message="out of memory")

    async def read_state():
        async with hook:
            return await hook.a_get_run_state(run.run_id)

    state = asyncio.run(read_state())
    assert (state.result_state, state.state_message) == ("FAILED", "out of memory")


def test_it_retries_through_a_fault(workspace, hook):
    run = workspace.job().complete()
    workspace.inject(Fault.SERVER_ERROR)
    assert hook.get_run_state(run.run_id).is_successful
    assert [request.status for request in workspace.requests] == [500, 200]


@left_out_unless(
    hasattr(DatabricksHook, "_get_oidc_token_service_url"), "its Databricks hook cannot be told the token's address"
)
def test_oauth_once_the_hook_is_told_the_port(databricks_emulator, workspace):
    class LoopbackHook(DatabricksHook):
        def _get_oidc_token_service_url(self):  # The original drops the scheme and the port.
            return f"{workspace.url}/oidc/v1/token"

    databricks_emulator.connect("emulated_oauth", workspace, workspace.identity("robot"), oauth=True)
    assert LoopbackHook("emulated_oauth").list_jobs() == []
    assert [request.identity for request in workspace.requests] == ["robot", "robot"]

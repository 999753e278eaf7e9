"""databricks-sdk, unchanged, as an independent client."""

import inspect

import pytest
from databricks.sdk import WorkspaceClient, errors
from databricks.sdk.service.jobs import QueueSettings, TerminationCodeCode

from airflow_provider_xws.testing import Fault, Quirks
from tests.support.versions import left_out_unless
from tests.testing.emulator.client import MINUTE

needs_workspace_id = left_out_unless(
    "workspace_id" in inspect.signature(WorkspaceClient).parameters, "its SDK knows no unified host"
)


@pytest.fixture
def workspace(databricks_emulator):
    return databricks_emulator.workspace(111, metastore_id="lake")


@pytest.fixture
def sdk(workspace):
    return WorkspaceClient(host=workspace.url, token=workspace.token, auth_type="pat")


def test_identity(workspace, sdk):
    assert sdk.get_workspace_id() == 111
    assert sdk.current_user.me().user_name == workspace.admin.name
    assert sdk.metastores.current().metastore_id == "lake"


@pytest.mark.parametrize("quirks", [Quirks(), Quirks(short_pages=True)])
def test_paging(workspace, sdk, quirks):
    workspace.quirks = quirks
    jobs = [workspace.job() for _ in range(25)]
    runs = [jobs[0].complete(end=-n * MINUTE) for n in range(45)]
    assert [run.run_id for run in sdk.jobs.list_runs(job_id=jobs[0].job_id)] == [run.run_id for run in runs]
    assert {job.job_id for job in sdk.jobs.list()} == {job.job_id for job in jobs}


def test_long_arrays_are_joined(workspace, sdk):
    keys = [f"t{n}" for n in range(230)]
    run = workspace.job(1, tasks=keys, parameters={"a": "1"}).complete()
    whole = sdk.jobs.get_run(run.run_id)
    assert ([task.task_key for task in whole.tasks], len(whole.job_parameters)) == (keys, 1)
    assert len(next(sdk.jobs.list_runs(expand_tasks=True)).tasks) == 230
    assert len(sdk.jobs.get(1).settings.tasks) == len(next(sdk.jobs.list(expand_tasks=True)).settings.tasks) == 230


def test_launch_cancel_and_repair(workspace, sdk):
    job = workspace.job(1)
    run_id = sdk.jobs.run_now(1, job_parameters={"a": "1"}, queue=QueueSettings(enabled=True)).run_id
    assert job.launched[0].parameters == {"a": "1"}
    cancelled = sdk.jobs.cancel_run_and_wait(run_id)
    assert cancelled.status.termination_details.code is TerminationCodeCode.USER_CANCELED
    job.run_duration = 0
    repaired = sdk.jobs.repair_run_and_wait(run_id, rerun_all_failed_tasks=True)
    assert (repaired.run_id, repaired.status.termination_details.code) == (
        run_id,
        TerminationCodeCode.SUCCESS,
    )


def test_its_retry_after_a_lost_reply_finds_the_same_run(workspace, sdk):
    job = workspace.job(1)
    workspace.inject(Fault.RESET, path="run-now", applied=True)
    run_id = sdk.jobs.run_now(1, idempotency_token="a").run_id
    assert ([run.run_id for run in job.launched], workspace.requests.total("run-now")) == ([run_id], 2)


def test_errors_map_to_its_classes(workspace, sdk):
    with pytest.raises((errors.InvalidParameterValue, errors.ResourceDoesNotExist), match="does not exist"):
        sdk.jobs.get(404)
    workspace.admin.revoke()
    with pytest.raises(errors.Unauthenticated):
        sdk.jobs.get(404)


@needs_workspace_id
@pytest.mark.parametrize("unified", [False, True])
def test_oauth(databricks_emulator, workspace, unified):
    robot = workspace.identity("robot")
    workspace.job(1)
    sdk = WorkspaceClient(
        host=databricks_emulator.unified_url if unified else workspace.url,
        workspace_id="111",
        client_id=robot.client_id,
        client_secret=robot.client_secret,
        auth_type="oauth-m2m",
    )
    assert sdk.current_user.me().user_name == "robot"
    with pytest.raises(errors.PermissionDenied):
        sdk.jobs.get(1)


@needs_workspace_id
def test_a_unified_host_goes_by_the_workspace_header(databricks_emulator, workspace):
    other = databricks_emulator.workspace(222)
    other.job(1, name="there")
    login = {"host": databricks_emulator.unified_url, "token": other.token, "auth_type": "pat"}
    assert WorkspaceClient(workspace_id="222", **login).jobs.get(1).settings.name == "there"
    with pytest.raises(errors.Unauthenticated):
        WorkspaceClient(workspace_id="111", **login).jobs.get(1)
    with pytest.raises(errors.BadRequest, match="X-Databricks-Workspace-Id"):
        WorkspaceClient(**login).jobs.get(1)

"""An OAuth secret that may only reach jobs, and a workspace that does not name itself in a header."""

import json
import os
from datetime import timedelta

import pytest
from airflow import DAG

from airflow_provider_xws import JobCompletionSensor, LaunchJobOperator
from airflow_provider_xws.testing import Quirks
from tests.support.company import EU, US


def closing(**options):
    with DAG("close", schedule=None) as dag:
        wait = JobCompletionSensor(task_id="wait", jobs=[EU, US], timeout=0, **options)
        wait >> LaunchJobOperator(task_id="launch", databricks_conn_id="finance", job_id=99)
    return dag


@pytest.fixture
def log_in(company, monkeypatch):
    def with_scopes(granted, asked):
        for conn_id in ("eu", "us", "finance"):
            workspace = getattr(company, conn_id)
            workspace.admin.scopes = set(granted)
            connection = workspace.connection(oauth=True)
            connection["extra"] |= {"scopes": asked} if asked else {}
            monkeypatch.setitem(os.environ, f"AIRFLOW_CONN_{conn_id.upper()}", json.dumps(connection))

    return with_scopes


@pytest.mark.parametrize("no_header", [False, True])
@pytest.mark.parametrize("has_runs", [False, True])
def test_a_barrier_keeps_its_state_when_its_secret_loses_all_but_jobs(run_dag, company, log_in, no_header, has_runs):
    run_dag(closing())
    log_in(["jobs"], "jobs")
    for workspace in (company.eu, company.us, company.finance):
        workspace.quirks = Quirks(no_org_id_header=no_header)
    if not has_runs:
        assert "0 of 2 jobs" in str(run_dag(closing()).error("wait"))
    firing = company.complete_both()
    result = run_dag(closing())
    assert [completion["workspace_id"] for completion in result.xcom("wait")] == ["111", "222"]
    assert company.received() == [firing]


def test_a_secret_without_all_apis_needs_scopes_in_its_connection(run_dag, log_in):
    log_in(["jobs"], None)
    assert """"scopes": ["jobs"]""" in str(run_dag(closing()).error("wait"))


@pytest.mark.parametrize(("scopes", "state"), [(["jobs"], "failed"), (["jobs", "scim"], "success")])
def test_only_run_as_needs_the_identitys_name(run_dag, company, log_in, scopes, state):
    log_in(scopes, scopes)
    company.complete_both()
    result = run_dag(closing(run_as="admin@example.com", since=timedelta(hours=1)))
    assert (result.state, "Add the scope 'scim'" in str(result.error("wait"))) == (state, state == "failed")


def test_the_checks_pass_with_the_least_that_the_manual_says_to_grant(xws, company, log_in):
    log_in(["jobs"], ["jobs"])
    company.complete_both()
    assert "logs in to workspace 111." in xws("check", "--conn", "eu", "--all").out
    assert xws("check", "--live", "--conn", "eu").code == 0

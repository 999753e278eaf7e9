"""What happens when a DAG file is parsed."""

import inspect
import json
import re
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from airflow import DAG

import airflow_provider_xws
from airflow_provider_xws import (
    ClaimCompletionsOperator,
    JobCompletionSensor,
    JobCompletionTrigger,
    LaunchJobOperator,
    Upstream,
    job_completion_asset,
)
from airflow_provider_xws.core.arguments.barrier import BarrierArguments, UpstreamArguments
from airflow_provider_xws.core.arguments.values import parse
from tests.support.company import EU, US
from tests.support.log_capture import captured_log


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"jobs": []}, "nothing to wait for"),
        ({"jobs": [EU | {"job_id": "{{ params.id }}"}, US | {"job": 1}]}, r"jobs\[1\]: unknown key 'job'"),
        ({"jobs": [EU, EU], "since": "{{ ds }}"}, "already jobs"),
        ({"match_parameters": {"day": "{{ ds }}"}}, "match_parameters needs since"),
        ({"jobs": [EU | {"match_parameters": {"day": "{{ ds }}"}}]}, "match_parameters needs since"),
        ({"group_by": "{{ ds }}"}, "group_by is not templated"),
        ({"jobs": [{"conn_id": "eu", "job_id": 1}]}, "Did you mean 'databricks_conn_id'"),
        ({"until": timedelta(hours=1)}, "until needs since"),
        ({"fail_on_mismatch": True, "group_by": "day"}, "fail_on_mismatch contradicts group_by"),
        ({"max_active_tis_per_dag": 2}, "must be 1"),
        ({"exponential_backoff": True}, "no meaning with deferrable"),
    ],
)
def test_the_sensor_refuses(options, message):
    with pytest.raises(ValueError, match=message):
        JobCompletionSensor(task_id="wait", **{"jobs": [EU]} | options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"job_id": None}, "one of job_id and job_name"),
        ({"job_id": "sales"}, "job_id: 'sales' is not a positive integer"),
        ({"json": {"idempotency_token": "x"}}, "may not hold idempotency_token"),
        ({"json": {"notebook_params": {"a": "1"}}, "job_parameters": {"b": "2"}}, "cannot mix json's notebook_params"),
        ({"job_parameters": {"upstream_completions": "[]"}}, "both parameter_name and in job_parameters"),
        ({"completions_from": 3}, "is not a task"),
    ],
)
def test_the_launch_refuses(options, message):
    with pytest.raises(ValueError, match=message):
        LaunchJobOperator(task_id="launch", **{"databricks_conn_id": "finance", "job_id": 99} | options)


@pytest.mark.parametrize("options", [{"since": timedelta(hours=1)}, {"match_parameters": {"day": "{{ ds }}"}}])
@pytest.mark.needs_airflow("3.1", reason="asset watchers")
def test_the_asset_refuses_what_needs_a_dag_run(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))}: an asset has no DAG run"):
        job_completion_asset("inputs", jobs=[EU], **options)


@pytest.mark.needs_airflow("3.1", reason="asset watchers")
def test_the_claim_refuses_an_and_and_a_twin_but_not_an_or():
    one, two = job_completion_asset("one", jobs=[EU]), job_completion_asset("two", jobs=[US])
    for schedule in (one & two, [one, two]):
        with DAG("and", schedule=schedule), pytest.raises(ValueError, match="a spare event would count"):
            ClaimCompletionsOperator(task_id="claim", asset=one)
    with DAG("or", schedule=one | two):
        ClaimCompletionsOperator(task_id="first", asset=one)
        ClaimCompletionsOperator(task_id="second", asset=two)
        with pytest.raises(ValueError, match="'first' and 'third' both claim"):
            ClaimCompletionsOperator(task_id="third", asset=one)


def test_only_a_cursor_limits_the_sensor_and_default_args_set_its_retries():
    with DAG("limits", schedule=None, default_args={"retries": 7}):
        window = JobCompletionSensor(task_id="window", jobs=[EU], since=timedelta(hours=1))
    cursor = JobCompletionSensor(task_id="cursor", jobs=[EU])
    assert (window.max_active_tis_per_dag, window.retries, window.inlets) == (None, 7, [])
    assert (cursor.max_active_tis_per_dag, cursor.retries) == (1, 3)


def test_the_trigger_is_plain_json_and_survives_it():
    trigger = JobCompletionTrigger(
        jobs=[{"workspace_id": 111, "job_id": "11", "max_age": timedelta(hours=1)}, US],
        workspaces={111: "eu"},
        since=datetime(2026, 12, 25, tzinfo=UTC),
        deadline="2026-12-26",
    )
    path, arguments = trigger.serialize()
    assert path == "airflow_provider_xws.triggers.JobCompletionTrigger"
    assert JobCompletionTrigger(**json.loads(json.dumps(arguments))).serialize() == (path, arguments)


@pytest.mark.parametrize("since", [None, timedelta(hours=1)])
def test_the_trigger_needs_a_time(since):
    with pytest.raises(ValueError, match="since"):
        JobCompletionTrigger(jobs=[EU], since=since)


def test_imports_stay_light():
    script = f"""
import sys
import airflow_provider_xws.provider_info
assert "airflow" not in sys.modules
import airflow
before = set(sys.modules)
from airflow_provider_xws import {", ".join(airflow_provider_xws.__all__)}
heavy = {{"aiohttp", "databricks.sdk", "airflow.providers.databricks.hooks.databricks_base", "holidays"}}
heavy |= {{f"airflow_provider_xws.{{name}}" for name in ("runtime", "polling", "jobs_api", "core.stored.codec")}}
assert not heavy & (set(sys.modules) - before)
from airflow.providers_manager import ProvidersManager
assert "airflow-provider-xws" in ProvidersManager().providers
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.needs_airflow("3.1", reason="asset watchers")
def test_doubts_are_logged_as_the_file_is_parsed(caplog):
    job_completion_asset("inputs", jobs=[EU], if_status="DONE", ignore_codes=["USER_CANCELLED"])
    assert "The nearest is USER_CANCELED" in caplog.text


def test_the_sensors_signature_and_upstream_follow_the_one_declaration():
    signature = inspect.signature(JobCompletionSensor.__init__).parameters
    defaults = {name: signature[name].default for name in BarrierArguments.model_fields if name != "jobs"}
    assert parse(BarrierArguments, {"jobs": [EU], **defaults}) == parse(BarrierArguments, {"jobs": [EU]})
    assert Upstream.__annotations__.keys() == UpstreamArguments.model_fields.keys()


@pytest.mark.parametrize("name", airflow_provider_xws.__all__)
def test_a_docstring_names_each_argument(name):
    public = getattr(airflow_provider_xws, name)
    if public is Upstream:
        arguments = set(Upstream.__annotations__)
    else:
        arguments = set(inspect.signature(public.__init__ if inspect.isclass(public) else public).parameters)
    arguments |= BarrierArguments.model_fields.keys() if "options" in arguments else set()
    assert [each for each in arguments - {"self", "kwargs"} if not re.search(rf"\b{each}\b", public.__doc__)] == []


@pytest.mark.needs_airflow("3.1", before="3.4", reason="a watcher has no queue")
def test_an_assets_queue_names_the_version_that_it_needs():
    with pytest.raises(ValueError, match=r"queue needs Airflow 3\.4"):
        job_completion_asset("inputs", jobs=[EU], queue="databricks")


@pytest.mark.parametrize(
    ("jobs", "barrier", "launch", "warns"),
    [
        (54, {}, {}, False),
        (55, {}, {}, True),
        (55, {}, {"completions_from": "wait"}, True),
        (55, {}, {"parameter_name": None}, False),
        (55, {"require": "any"}, {}, False),
    ],
)
def test_completions_that_will_not_fit_in_the_job_parameter_are_warned_of(jobs, barrier, launch, warns):
    with DAG("large", schedule=None) as dag:
        wait = JobCompletionSensor(task_id="wait", jobs=[EU | {"job_id": n + 1} for n in range(jobs)], **barrier)
        wait >> LaunchJobOperator(task_id="launch", job_id=99, **launch)
    with captured_log() as log:
        dag.resolve_template_files()  # as Airflow does with each DAG that it parses
    assert ("Task 'launch': The completions of 55 jobs take about 10," in log.getvalue()) == warns

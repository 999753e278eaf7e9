"""The first example of the README, `cancel_on_kill`, an alert and a waiver, on one real Airflow of any version."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from airflow_provider_xws.airflow_io.compat import AIRFLOW
from airflow_provider_xws.cli.demo.airflow_api import task_path
from airflow_provider_xws.testing import Emulator
from tests.real.on_call import PLUGINS, OnCall
from tests.support.local_airflow import LocalAirflow
from tests.support.slack import PATH

pytestmark = pytest.mark.real_airflow

DAG_FILE = """
from airflow import DAG
from airflow.providers.slack.notifications.slack_webhook import SlackWebhookNotifier
from airflow_provider_xws import JobCompletionSensor, LaunchJobOperator, Upstream

with DAG("close", schedule=None):
    wait = JobCompletionSensor(
        task_id="wait",
        jobs=[Upstream(databricks_conn_id="eu", job_id=11), Upstream(databricks_conn_id="us", job_id=22)],
        if_status="SUCCESS",
        poke_interval=1,
    )
    wait >> LaunchJobOperator(task_id="launch", databricks_conn_id="finance", job_id=99, poke_interval=1)

with DAG("alerting", schedule=None):
    JobCompletionSensor(
        task_id="wait",
        jobs=[Upstream(databricks_conn_id="eu", job_id=12)],
        since=0,
        poke_interval=1,
        stuck_after=5,
        on_alert=(SlackWebhookNotifier, {"slack_webhook_conn_id": "stored", "text": "{{ alert.text }}"}),
    )

with DAG("killed", schedule=None):
    options = dict(databricks_conn_id="finance", poke_interval=1, cancel_on_kill=True, retry_cancelled=False)
    LaunchJobOperator(task_id="on_worker", job_id=97, deferrable=False, **options)
    LaunchJobOperator(task_id="deferred", job_id=98, **options)

with DAG("long_wait", schedule=None):
    jobs = [Upstream(databricks_conn_id="eu", job_id=job_id) for job_id in (41, 42)]
    JobCompletionSensor(task_id="wait", jobs=jobs, group_by="batch", since=3600, timeout=290, poke_interval=1)

with DAG("stuck", schedule=None):
    jobs = [Upstream(databricks_conn_id="eu", job_id=job_id) for job_id in (31, 32)]
    JobCompletionSensor(task_id="wait", jobs=jobs, group_by="date", poke_interval=1, on_alert="pager.page")
"""


@pytest.fixture(scope="module")
def workspaces():
    with Emulator() as emulator:
        yield [emulator.workspace(number) for number in (111, 222, 333)]


@pytest.fixture(scope="module")
def airflow(workspaces, tmp_path_factory):
    eu, _, finance = workspaces
    dags = tmp_path_factory.mktemp("dags")
    (dags / "close.py").write_text(DAG_FILE)
    connections = {"eu": eu.connection(), "finance": finance.connection()}
    env = {"AIRFLOW__CORE__PLUGINS_FOLDER": str(PLUGINS), "AIRFLOW__XWS__STUCK_AFTER_SECONDS": "1"}
    if AIRFLOW == (3, 0):  # each clean-up deactivates the assets that are only inlets, which must fail no sensor
        env["AIRFLOW__SCHEDULER__PARSING_CLEANUP_INTERVAL"] = "1"
    with LocalAirflow(dags, connections=connections, env=env) as airflow:
        yield airflow


@pytest.fixture(scope="module")
def api(airflow):
    return airflow.api


def entry(run):
    end = datetime.fromtimestamp(run.end_ms / 1000, UTC)
    return {
        "workspace_id": str(run.job.workspace.workspace_id),
        "job_id": str(run.job.job_id),
        "run_id": str(run.run_id),
        "termination_code": run.code,
        "completion_time": end.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
    }


def test_each_dag_run_waits_for_new_completions_and_launches_once(workspaces, api):
    eu, us, finance = workspaces
    eu_job, us_job, close = eu.job(11), us.job(22), finance.job(99)
    for job in (eu_job, us_job):
        job.complete(end=timedelta(days=-1))
    # Unlike one in the environment, a trigger has to ask Airflow for this connection.
    api.request("POST", "/api/v2/connections", {"connection_id": "us", **us.connection()})

    def assert_keeps_waiting(run):
        api.wait_for_task("close", run, "wait", "deferred")
        enough = eu.requests.total("runs/list") + 8
        api.wait_until(lambda: eu.requests.total("runs/list") >= enough, "several more reads")
        assert api.task_state("close", run, "wait") == "deferred"

    def finish_launch(run):
        api.wait_for_task("close", run, "launch", "deferred")
        close.launched[-1].finish()
        api.wait_for_task("close", run, "launch", "success")
        assert api.wait_for_run("close", run) == "success"

    def received():
        return [json.loads(run.parameters["upstream_completions"]) for run in close.launched]

    providers = api.request("GET", "/api/v2/providers")["providers"]
    assert "airflow-provider-xws" in [provider["package_name"] for provider in providers]

    api.unpause("close")
    first_run = api.trigger("close")
    assert_keeps_waiting(first_run)
    assert received() == []

    first = [entry(eu_job.complete())]
    api.wait_until(
        lambda: first[0]["run_id"] in json.dumps(api.xcom("close", first_run, "wait", "xws_report")),
        "the trigger to report the first job's run",
    )
    first.append(entry(us_job.complete("SUCCESS_WITH_FAILURES")))
    finish_launch(first_run)
    assert received() == [first]
    assert api.xcom("close", first_run, "wait") == first
    [link] = api.links("close", first_run, "launch").values()
    assert link.startswith(finance.url)
    assert link.endswith(str(close.launched[0].run_id))

    us_again = us_job.complete()
    second_run = api.trigger("close")
    assert_keeps_waiting(second_run)
    assert received() == [first]

    # Before 3.3 a deferred task frees its slot, so two DAG runs wait side by side, and both see the firing.
    third_run = api.trigger("close")
    api.wait_for_task("close", third_run, "wait", "deferred" if AIRFLOW < (3, 3) else "scheduled")
    second = [entry(eu_job.complete()), entry(us_again)]
    [winner] = api.wait_until(
        lambda: [run for run in (second_run, third_run) if api.task_state("close", run, "wait") == "success"],
        "one DAG run to take the firing",
    )
    finish_launch(winner)
    assert_keeps_waiting(third_run if winner == second_run else second_run)
    assert received() == [first, second]


def test_clearing_a_launch_in_mid_run_cancels_its_run_and_starts_one_more(workspaces, api):
    """A clear is a signal to the worker, or the end of a trigger."""
    *_, finance = workspaces
    on_worker, deferred = finance.job(97), finance.job(98)
    api.unpause("killed")
    run = api.trigger("killed")

    def wait_for_reads(job):
        def reads():
            run_ids = {str(launched.run_id) for launched in job.launched}
            return sum(request.query.get("run_id") in run_ids for request in list(finance.requests))

        enough = reads() + 3
        api.wait_until(lambda: reads() >= enough, "the task to follow its run")

    for job in (on_worker, deferred):
        wait_for_reads(job)
        job.run_duration = 0
    if AIRFLOW < (3, 1):  # 2.11's REST API does not clear a running task, and 3.0 does not start it again
        failed = {"new_state": "failed"} | ({"dry_run": False} if AIRFLOW < (3, 0) else {})
        api.request("PATCH", task_path("killed", run, "on_worker"), failed)
        ending = "Task killed!" if AIRFLOW == (3, 0) else "terminated with exit code"
        api.wait_until(lambda: ending in api.task_log("killed", run, "on_worker"), "the worker to end")
    api.clear("killed", run, ["on_worker", "deferred"])
    if AIRFLOW < (3, 4):  # the trigger cannot tell, so the next try attaches
        api.wait_until(lambda: api.task_instance("killed", run, "deferred")["try_number"] == 2, "the second try")
        wait_for_reads(deferred)
        deferred.launched[0].finish()

    assert api.wait_for_run("killed", run) == "success"
    assert [launched.code for launched in on_worker.launched] == ["USER_CANCELED", "SUCCESS"]
    assert [launched.code for launched in deferred.launched] == ["USER_CANCELED"] * (AIRFLOW >= (3, 4)) + ["SUCCESS"]


def test_a_trigger_sends_a_synchronous_alert_and_hears_of_a_waiver(workspaces, airflow, api):
    eu, *_ = workspaces
    working, _ = eu.job(31), eu.job(32)
    on_call = OnCall(airflow)
    api.unpause("stuck")
    run = api.trigger("stuck")
    api.wait_for_task("stuck", run, "wait", "deferred")

    done = working.complete(parameters={"date": "2026-12-24"})
    assert on_call.wait_for_alert("stuck/wait")["kind"] == "stuck"

    on_call.xws("waive", "stuck/wait", "--job", "32", "--group", "2026-12-24", "--reason", "It is broken.", "--yes")
    api.wait_for_task("stuck", run, "wait", "success")
    assert api.xcom("stuck", run, "wait") == [entry(done)]
    assert len(on_call.alerts("stuck/wait")) == 1
    errors = [line for line in airflow.log("triggerer-1").splitlines() if "key=xws.orders" in line]
    assert len(errors) <= 3, "only the first read, with its two confirmations, may log a missing Variable"


def test_a_notifier_gets_its_connection_from_the_triggerer_and_the_wait_goes_on(workspaces, api, slack):
    """Before Airflow 3.1 it runs on a thread, which has to find its way back to the triggerer's supervisor."""
    job = workspaces[0].job(12)
    connection = {"connection_id": "stored", "conn_type": "slackwebhook", "password": slack.url + PATH}
    api.request("POST", "/api/v2/connections", connection)
    api.wait_for_dag("alerting")
    api.unpause("alerting")
    run = api.trigger("alerting")
    api.wait_until(lambda: slack.texts, "the alert")
    assert api.task_state("alerting", run, "wait") == "deferred"
    job.complete()
    assert api.wait_for_run("alerting", run) == "success"
    assert [text.split(" for ")[0] for text in slack.texts] == ["alerting/wait: stuck"]


def test_a_trigger_reads_a_wait_that_is_too_long_for_its_arguments(workspaces, api):
    eu = workspaces[0]
    first, second = eu.job(41), eu.job(42)
    batches = [f"{number:0900}" for number in range(40)]
    for batch in batches:
        first.complete(end=timedelta(minutes=-20), parameters={"batch": batch})
    api.unpause("long_wait")
    run = api.trigger("long_wait")
    api.wait_for_task("long_wait", run, "wait", "deferred")
    enough = eu.requests.total("runs/list") + 20
    api.wait_until(lambda: eu.requests.total("runs/list") >= enough, "the trigger to read")
    second.complete(parameters={"batch": batches[7]})

    assert api.wait_for_run("long_wait", run) == "success"
    assert api.xcom("long_wait", run, "wait", "group") == batches[7]
    assert len(str(api.xcom("long_wait", run, "wait", "xws_wait"))) > 30_000
    assert api.task_log("long_wait", run, "wait").count("Pausing task as DEFERRED") == 1

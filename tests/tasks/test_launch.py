"""The launch under `dag.test()`, against the emulator."""

import json
import os
from contextlib import closing
from datetime import timedelta

import pytest
from airflow import DAG

from airflow_provider_xws import JobCompletionSensor, LaunchJobOperator
from airflow_provider_xws.airflow_io.compat import AirflowTaskTimeout
from airflow_provider_xws.airflow_io.stores import access
from airflow_provider_xws.testing import Fault, Quirks, Reply
from airflow_provider_xws.triggers import LaunchedRunTrigger
from tests.jobs_api.servers import Site
from tests.support.company import EU, US, Company, run_ids
from tests.support.sdk import task, task_group

RECENT = {"since": timedelta(hours=1), "timeout": 0}


def launch(**options):
    defaults = {"task_id": "launch", "databricks_conn_id": "finance", "job_id": 99, "poke_interval": 0.1}
    return LaunchJobOperator(**defaults | options)


def alone(**options):
    with DAG("launch", schedule=None) as dag:
        launch(**options)
    return dag


def after_a_sensor(**options):
    with DAG("launch", schedule=None) as dag:
        JobCompletionSensor(task_id="wait", jobs=[EU, US], **RECENT) >> launch(**options)
    return dag


@pytest.fixture
def slow(company):
    """A downstream job whose runs last until the test ends them."""
    company.close = company.finance.job(98, name="slow")
    return company.close


def test_it_sends_the_list_waits_and_pushes_xcoms(run_dag, company, slow):
    firing = company.complete_both()
    dag = after_a_sensor(job_id=None, job_name="slow", job_parameters={"n": "{{ 1 + 1 }}", "full": True})
    result = run_dag(dag, on_defer=lambda _: slow.launched[0].finish())
    [run] = slow.launched
    assert result.state == "success"
    assert run.parameters == {
        "n": "2",
        "full": "true",
        "upstream_completions": json.dumps(result.xcom("wait"), separators=(",", ":")),
    }
    assert run_ids(result.xcom("launch", "upstream_completions")) == firing
    assert result.xcom("launch", "run_id") == run.run_id
    assert str(run.run_id) in result.xcom("launch", "run_page_url")


def test_two_manual_runs_with_no_sensor_launch_twice_with_an_empty_list(run_dag, company):
    company.close.parameters = {"upstream_completions": "none"}
    dag = alone()
    assert [run_dag(dag).state for _ in range(2)] == ["success", "success"]
    assert company.received() == [[], []]


def test_a_run_that_fails_before_the_first_poll_fails_the_task_and_each_retry_starts_one_more(run_dag, company):
    company.close = company.finance.job(98, run_duration=0, run_outcome="DRIVER_ERROR")
    firing = company.complete_both()
    result = run_dag(after_a_sensor(job_id=98, retries=1))
    assert result.states["launch"] == "failed"
    assert "ended DRIVER_ERROR" in str(result.error("launch"))
    assert company.received() == [firing, firing]
    result.clear("launch", dag=after_a_sensor(job_id=98))
    assert company.received()[2] == firing


def test_clearing_a_success_starts_one_new_run(run_dag, company):
    firing = company.complete_both()
    assert run_dag(after_a_sensor()).clear().state == "success"
    assert company.received() == [firing, firing]


def test_a_failed_run_that_was_repaired_is_not_run_again(run_dag, company, slow):
    result = run_dag(alone(job_id=98), on_defer=lambda _: slow.launched[0].finish("DRIVER_ERROR"))
    slow.launched[0].repair()
    assert result.clear(on_defer=lambda _: slow.launched[0].finish()).state == "success"
    assert len(slow.launched) == 1


@pytest.mark.parametrize("written", [False, True], ids=["before its record", "after its record"])
def test_a_worker_that_dies_after_run_now_attaches_to_the_same_run(run_dag, company, monkeypatch, written):
    real_store, deaths = access.task_store, [OSError("the worker died")]

    class Dying:
        def __init__(self, context):
            self.store = real_store(context)

        def __getattr__(self, name):
            return getattr(self.store, name)

        async def set(self, key, value):
            dies = deaths and key == "xws_launch" and value["run_id"]
            if written or not dies:
                await self.store.set(key, value)
            if dies:
                raise deaths.pop()

    monkeypatch.setattr("airflow_provider_xws.airflow_io.workers.launch.task_store", Dying)
    result = run_dag(alone(retries=1))
    assert (result.state, result.tries("launch"), len(company.close.launched)) == ("success", 2, 1)


@pytest.mark.parametrize("fault", [Fault.RESET, Fault.SERVER_ERROR, Fault.HTML, Fault.GATEWAY_HTML_404, Fault.LOCKED])
def test_a_lost_reply_to_run_now_starts_no_second_run(run_dag, company, fault):
    company.finance.inject(fault, path="run-now", applied=True)
    assert run_dag(alone()).state == "success"
    assert len(company.close.launched) == 1


def test_a_reply_to_run_now_that_is_over_the_limit_starts_no_second_run(run_dag, databricks_emulator, monkeypatch):
    workspace, huge_replies = databricks_emulator.workspace(), [Reply(200, {}, b" " * 17_000_000)]
    job = workspace.job(99, run_duration=0)

    def through_a_proxy(request):
        reply = workspace.handle(request)
        return huge_replies.pop() if huge_replies and request.path.endswith("run-now") else reply

    with closing(Site(through_a_proxy)) as proxy:
        monkeypatch.setenv("AIRFLOW_CONN_FINANCE", json.dumps(workspace.connection() | {"port": proxy.port}))
        result = run_dag(alone())
    assert (result.state, result.tries("launch"), len(job.launched)) == ("success", 1, 1)
    assert workspace.requests.total("run-now") == 2
    assert "a reply was over the limit of 16 MB" in result.log


@pytest.mark.parametrize(
    "quirks",
    [
        Quirks(),
        Quirks(busy_job_skips_despite_queue=True),
        Quirks(busy_job_skips_despite_queue=True, legacy_state_only=True),
        Quirks(busy_job_skips_despite_queue=True, busy_job_is_an_error=True),
    ],
    ids=["queued", "skipped", "skipped in the legacy shape", "refused"],
)
def test_a_busy_job_holds_the_firing(run_dag, databricks_emulator, quirks):
    company = Company(databricks_emulator, quirks=quirks)
    other = company.close.start()
    result = run_dag(alone(), on_defer=lambda _: other.active and other.finish())
    assert (result.state, result.tries("launch")) == ("success", 1)
    assert [run.code for run in company.close.launched].count("SUCCESS") == 1


def test_without_waiting_it_succeeds_at_once_and_a_clear_attaches(run_dag, company, slow):
    result = run_dag(alone(job_id=98, wait_for_termination=False))
    assert result.state == result.clear().state == "success"
    assert [run.active for run in slow.launched] == [True]


def test_it_can_wait_on_the_worker(run_dag, company):
    job = company.finance.job(98, run_duration=1)
    result = run_dag(alone(job_id=98, deferrable=False))
    assert (result.state, job.launched[0].code, result.triggers("launch")) == ("success", "SUCCESS", [])


def test_other_run_now_fields_and_no_list(run_dag, company):
    other = company.close.start()
    run_dag(alone(parameter_name=None, json={"queue": {"enabled": False}}), on_defer=lambda _: other.finish())
    assert [(run.code, run.parameters) for run in company.close.launched] == [
        ("MAX_CONCURRENT_RUNS_EXCEEDED", {}),
        ("SUCCESS", {}),
    ]


def test_mapped_pairs_each_launch_their_own_firing(run_dag, company):
    firing = company.complete_both()
    with DAG("mapped", schedule=None) as dag:

        @task_group
        def pair(jobs):
            JobCompletionSensor(task_id="wait", jobs=jobs, **RECENT) >> launch()

        pair.expand(jobs=[[EU], [US]])
    assert run_dag(dag).state == "success"
    assert sorted(company.received()) == sorted([run_id] for run_id in firing)


def test_what_cannot_be_launched_says_why_and_starts_nothing(run_dag, company, monkeypatch):
    monkeypatch.setenv("AIRFLOW__XWS__ERROR_GRACE_SECONDS", "0")
    company.complete_both()
    company.close.grant(viewer := company.finance.identity("viewer"), "CAN_VIEW")
    company.emulator.connect("viewer", company.finance, viewer)
    with DAG("refusals", schedule=None, default_args={"retries": 0}) as dag:
        one, two = (JobCompletionSensor(task_id=name, jobs=[EU], **RECENT) for name in ("one", "two"))
        [one, two] >> launch(task_id="equally_near")
        launch(task_id="no_list", completions_from=task(task_id="nothing")(lambda: None)())
        launch(task_id="not_upstream", completions_from="one")
        one >> launch(task_id="too_long", job_parameters={"sql": "x" * 9900})
        launch(task_id="no_job", job_id=404)
        launch(task_id="no_right", databricks_conn_id="viewer")
        launch(task_id="no_connection", databricks_conn_id="nope")
    result = run_dag(dag)
    for name, message in {
        "equally_near": "'one' and 'two' are equally near",
        "no_list": "not a list of completions",
        "not_upstream": "no task 'one' is upstream",
        "too_long": "Give parameter_name=None",
        "no_job": "the job does not exist",
        "no_right": "Grant 'viewer' CAN MANAGE RUN",
        "no_connection": "'nope' is not defined",
    }.items():
        assert result.states[name] == "failed"
        assert message in str(result.error(name))
    assert company.close.launched == []


def test_a_run_is_followed_to_its_end_even_if_the_job_renders_differently(run_dag, company, slow, monkeypatch):
    monkeypatch.setenv("AIRFLOW_VAR_JOB", "98")

    def redeploy(_trigger):
        monkeypatch.setenv("AIRFLOW_VAR_JOB", "97")
        slow.launched[0].finish(at=timedelta(seconds=2))

    other = company.finance.job(97, run_duration=0)
    result = run_dag(alone(job_id="{{ var.value.job }}"), on_defer=redeploy)
    assert (result.state, len(slow.launched), other.launched) == ("success", 1, [])


def test_a_refusal_that_names_a_concurrency_parameter_is_no_busy_job(run_dag, databricks_emulator):
    Company(databricks_emulator, quirks=Quirks(rejects_undeclared_parameters=True))
    dag = alone(parameter_name=None, job_parameters={"max_concurrent_loads": "4"})
    result = run_dag(dag, on_defer=lambda _: pytest.fail("It took the refusal for a busy job."))
    assert "run-now was refused (HTTP 400 INVALID_PARAMETER_VALUE: Job 99 has no" in str(result.error("launch"))


@pytest.mark.parametrize("path", ["Me", "run-now", "runs/get"])
def test_a_403_that_passes_does_not_fail_it(run_dag, company, path):
    company.finance.inject(Fault.FORBIDDEN, times=None, path=path)
    result = run_dag(alone(), on_defer=lambda _: company.finance.heal())
    assert (result.state, len(company.close.launched)) == ("success", 1)


def test_a_403_that_lasts_fails_it_once_the_grace_is_over(run_dag, company, monkeypatch):
    monkeypatch.setenv("AIRFLOW__XWS__ERROR_GRACE_SECONDS", "1")
    company.finance.inject(Fault.FORBIDDEN, times=None, path="run-now")
    result = run_dag(alone(retries=0))
    assert result.triggers("launch")
    assert "This has lasted" in str(result.error("launch"))


def test_a_connection_that_is_missing_as_it_resumes_does_not_fail_it(run_dag, company, slow, monkeypatch):
    name = "AIRFLOW_CONN_FINANCE"
    connection = os.environ[name]

    async def lose_it_as_the_run_ends(trigger, run=LaunchedRunTrigger.run):
        monkeypatch.setenv(name, connection)
        if ends := slow.launched[0].active:
            slow.launched[0].finish()
        event = await anext(run(trigger))
        if ends:
            monkeypatch.delenv(name)
        yield event

    monkeypatch.setattr(LaunchedRunTrigger, "run", lose_it_as_the_run_ends)
    result = run_dag(alone(job_id=98))
    assert (result.state, len(result.triggers("launch")), len(slow.launched)) == ("success", 2, 1)


@pytest.mark.parametrize("ran", [None, "another task", "an earlier attempt"])
def test_the_workspace_run_limit_is_a_busy_job_only_if_no_task_ran(run_dag, company, ran):
    job = company.finance.job(98, tasks=["load", "publish"])

    def hit_the_limit(_trigger):
        run, job.run_duration = job.launched[0], 0
        if not run.active:
            return
        if ran == "another task":
            run.finish_task("load")
        elif ran:
            run.retry_task("load")
        (run.finish if ran == "another task" else run.skip)("WORKSPACE_RUN_LIMIT_EXCEEDED")

    result = run_dag(alone(job_id=98), on_defer=hit_the_limit)
    assert (result.state, len(job.launched)) == (("failed", 1) if ran else ("success", 2))
    assert ("ended WORKSPACE_RUN_LIMIT_EXCEEDED" in str(result.error("launch"))) == bool(ran)


def test_without_waiting_a_pending_run_that_is_then_skipped_is_started_again(run_dag, company, slow):
    company.finance.quirks = Quirks(busy_job_skips_despite_queue=True, pending_before_skip_seconds=600)
    other = slow.start()

    def make_room(_trigger):
        company.advance(600)
        if other.active:
            other.finish()

    result = run_dag(alone(job_id=98, wait_for_termination=False), on_defer=make_room)
    assert result.state == "success"
    assert [run.code or run.state for run in slow.launched] == ["MAX_CONCURRENT_RUNS_EXCEEDED", "RUNNING"]


def test_without_waiting_it_succeeds_when_a_pending_run_starts(run_dag, company, slow):
    company.finance.quirks = Quirks(busy_job_skips_despite_queue=True, pending_before_skip_seconds=600)
    slow.start()
    dag = alone(job_id=98, wait_for_termination=False)
    result = run_dag(dag, on_defer=lambda _: slow.launched[0].set_state("RUNNING"))
    assert (result.state, [run.state for run in slow.launched]) == ("success", ["RUNNING"])


def test_without_waiting_a_queued_run_is_enough(run_dag, slow):
    slow.start()
    result = run_dag(alone(job_id=98, wait_for_termination=False))
    assert (result.state, result.triggers("launch"), slow.launched[0].state) == ("success", [], "QUEUED")


@pytest.mark.parametrize("job_is", ["running", "busy", "unreachable"])
def test_it_ends_by_execution_timeout_and_the_next_try_starts_no_second_run(run_dag, company, slow, job_is):
    company.finance.quirks = Quirks(busy_job_skips_despite_queue=True, busy_job_is_an_error=True)
    if job_is == "busy":
        slow.start()

    def break_down(_trigger):
        if job_is == "unreachable":
            company.finance.inject(Fault.SERVER_ERROR, times=None)

    def finish_all(_trigger):
        for run in slow.runs:
            if run.active:
                run.finish()

    dag = alone(job_id=98, execution_timeout=timedelta(seconds=8), poke_interval=3600, retries=0)
    result = run_dag(dag, on_defer=break_down)
    assert isinstance(result.error("launch"), AirflowTaskTimeout)
    assert result.triggers("launch")
    company.finance.heal()
    assert result.clear(dag=alone(job_id=98), on_defer=finish_all).state == "success"
    assert len(slow.launched) == 1


@pytest.mark.parametrize("old_trigger", [False, True], ids=["this release's event", "an event with the run id alone"])
def test_a_record_that_is_missing_as_it_resumes_starts_no_second_run(run_dag, company, slow, monkeypatch, old_trigger):
    company.finance.quirks = Quirks(idempotency_token_seconds=0)
    real_store = access.task_store

    class Forgetful:
        is_reliable = True

        def __init__(self, context):
            self.store = real_store(context)

        def __getattr__(self, name):
            return getattr(self.store, name)

        async def get(self, key):
            return None

    def finish(trigger):
        assert len(slow.launched) == 1
        slow.launched[0].finish()
        if old_trigger:
            trigger.resume = None

    monkeypatch.setattr("airflow_provider_xws.airflow_io.workers.launch.task_store", Forgetful)
    result = run_dag(alone(job_id=98), on_defer=finish)
    assert (result.state, [run.run_id for run in slow.launched]) == ("success", [result.xcom("launch")])


def slot(job_id, run_id, period, **more):
    return {"workspace_id": "111", "job_id": job_id, "run_id": run_id, "period": period, **more}


def source_with(period, completions):
    @task
    def source(ti=None):
        if period:
            ti.xcom_push(key="period", value=period)
        return completions

    return source()


def test_it_sends_the_period_and_each_jobs_last_slot(run_dag, company):
    completions = [
        slot("11", "1", "2026-12-23"),
        slot("11", "2", "2026-12-24"),
        slot("11", "3", "2026-12-24", task_key="load"),
        slot("11", "4", "2026-12-24", workspace_id="222"),
        *[{"workspace_id": "111", "job_id": "11", "run_id": run_id} for run_id in "56"],
        *[
            slot("33", str(run_id), f"2026-12-{run_id // 24 + 1:02}T{run_id % 24:02}:00+01:00")
            for run_id in range(7, 700)
        ],
    ]
    with DAG("period", schedule=None) as dag:
        launch(completions_from=source_with("2026-12", completions), period_parameter="month")
    result = run_dag(dag)
    assert company.close.launched[0].parameters["month"] == "2026-12"
    assert company.received() == [["2", "3", "4", "5", "6", "699"]]
    assert result.xcom("launch", "upstream_completions") == completions


def test_period_parameter_with_no_period_says_so_and_starts_nothing(run_dag, company):
    with DAG("period", schedule=None) as dag:
        launch(task_id="no_period", completions_from=source_with(None, []), period_parameter="day")
        launch(task_id="no_source", period_parameter="day")
    result = run_dag(dag)
    assert "Give its barrier a `period`, or drop period_parameter" in str(result.error("no_period"))
    assert "Put one with `period` upstream" in str(result.error("no_source"))
    assert company.close.launched == []


@pytest.mark.parametrize("other", [{"parameter_name": "day"}, {"job_parameters": {"day": "{{ ds }}"}}])
def test_period_parameter_may_not_name_another_parameter(other):
    with pytest.raises(ValueError, match=r"'day' is both period_parameter and .*; rename or drop one"):
        launch(period_parameter="day", **other)

"""The sensor under `dag.test()`, against the emulator."""

import json
from datetime import UTC, datetime, timedelta

import pendulum
import pytest
from airflow import DAG

from airflow_provider_xws import JobCompletionSensor, LaunchJobOperator
from airflow_provider_xws.testing import Fault, Quirks
from tests.support.company import EU, US, Company, run_ids
from tests.support.sdk import CronTriggerTimetable

START = datetime(2026, 1, 1, tzinfo=UTC)


def waiting(jobs=(EU, US), *, schedule=None, **options):
    """By default it checks once, and times out if no firing is ready."""
    with DAG("sensor", schedule=schedule, start_date=START) as dag:
        JobCompletionSensor(task_id="wait", jobs=list(jobs), **{"poke_interval": 0.2, "timeout": 0} | options)
    return dag


def test_it_fires_on_new_completions_in_the_native_shape(run_dag, company):
    company.sales.complete(end=timedelta(days=-1))
    company.rates.complete()
    started_before = company.sales.start(at=timedelta(days=-5))
    runs = []

    def finish(_trigger):
        started_before.finish("SUCCESS_WITH_FAILURES")
        runs.append(company.rates.complete())

    result = run_dag(waiting(timeout=60), on_defer=finish)

    def time_of(run):
        return datetime.fromtimestamp(run.end_ms / 1000, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"

    assert result.xcom("wait") == [
        {
            "workspace_id": workspace_id,
            "job_id": job_id,
            "run_id": str(run.run_id),
            "termination_code": run.code,
            "completion_time": time_of(run),
        }
        for workspace_id, job_id, run in (("111", "11", started_before), ("222", "22", runs[0]))
    ]
    assert result.xcom("wait", "upstream_completions") == result.xcom("wait")
    assert result.xcom("wait", "firing_id")
    assert "The barrier is armed" in result.log
    assert result.log.count("0 of 2 jobs have completed") == 1


def test_a_time_out_while_deferred_names_what_is_missing_and_consumes_nothing(run_dag, company):
    company.rates.complete(end=timedelta(days=-1))
    active = company.rates.start()
    run_dag(waiting())
    held = company.sales.complete()

    result = run_dag(waiting(timeout=6))
    assert (result.states["wait"], result.tries("wait"), len(result.triggers("wait"))) == ("failed", 1, 1)
    assert "1 of 2 jobs" in str(result.error("wait"))
    assert f"job 22 on connection 'us' (rates): run {active.run_id} is RUNNING" in str(result.error("wait"))

    active.finish()
    assert run_ids(run_dag(waiting()).xcom("wait")) == [str(held.run_id), str(active.run_id)]


def test_each_dag_run_takes_one_firing_and_a_clear_takes_the_same_again(run_dag, company):
    assert run_dag(waiting(soft_fail=True)).states["wait"] == "skipped"
    first, second = company.complete_both(), company.complete_both()

    one = run_dag(waiting())
    assert run_ids(one.xcom("wait")) == first
    assert "1 more firings are waiting" in one.log
    again = one.clear()
    assert (again.xcom("wait"), again.xcom("wait", "firing_id")) == (one.xcom("wait"), one.xcom("wait", "firing_id"))
    assert run_ids(run_dag(waiting()).xcom("wait")) == second
    assert run_dag(waiting()).states["wait"] == "failed"


def test_latest_takes_the_newest_firing_and_keeps_what_came_after(run_dag, company):
    dag = waiting(on_backlog="latest")
    run_dag(dag)
    company.complete_both()
    newest = company.complete_both()
    held = company.sales.complete()
    assert run_ids(run_dag(dag).xcom("wait")) == newest
    closing = company.rates.complete()
    assert run_ids(run_dag(dag).xcom("wait")) == [str(held.run_id), str(closing.run_id)]


def test_order_and_connection_names_keep_progress(run_dag, company):
    run_dag(waiting())
    sales, rates = company.complete_both()
    company.emulator.connect("europe", company.eu)
    native = [{"workspace_id": "222", "job_id": "22"}, {"workspace_id": "111", "job_id": "11"}]
    result = run_dag(waiting(native, workspaces={111: "europe", "222": "us"}, if_status="success"))
    assert run_ids(result.xcom("wait")) == [rates, sales]


def test_another_filter_keeps_the_place_but_an_older_dag_run_may_not_change_it(run_dag, company):
    old = run_dag(waiting())
    ready = company.complete_both()
    changed = run_dag(waiting(if_status="DONE"))
    assert run_ids(changed.xcom("wait")) == ready
    assert "It keeps its place" in changed.log

    firing = company.complete_both()
    assert "older than the barrier's arming" in str(old.clear(dag=waiting()).error("wait"))
    assert run_ids(run_dag(waiting(if_status="DONE")).xcom("wait")) == firing


def test_poke_mode_waits_on_the_worker(run_dag, company):
    run_dag(waiting())
    runs = [company.sales.complete(), company.rates.start()]
    runs[1].finish(at=timedelta(seconds=3))
    result = run_dag(waiting(deferrable=False, timeout=60))
    assert run_ids(result.xcom("wait")) == [str(run.run_id) for run in runs]
    assert not result.triggers("wait")


def test_a_time_out_in_poke_mode_names_what_is_missing(run_dag, company):
    error = run_dag(waiting(deferrable=False, timeout=1)).error("wait")
    assert "job 11 on connection 'eu' (sales): has no runs" in str(error)


def test_a_retry_hours_later_has_the_same_window(run_dag, company):
    six = datetime.now(UTC).replace(microsecond=0) - timedelta(hours=3)
    company.complete_both(end=six - timedelta(hours=7))
    wanted = company.complete_both(end=six - timedelta(hours=5))
    company.complete_both(end=six + timedelta(hours=2))
    first = run_dag(waiting(since=timedelta(hours=6)), logical_date=six)
    company.advance(timedelta(hours=9))
    later = first.clear()
    assert run_ids(first.xcom("wait")) == run_ids(later.xcom("wait")) == wanted
    assert first.xcom("wait", "firing_id") == later.xcom("wait", "firing_id")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"since": timedelta(hours=2), "until": timedelta(hours=-1)}, "The window has closed"),
        ({"since": timedelta(days=61)}, "keeps only 60 d of history"),
        ({"since": "{{ 'soon' }}"}, "since: 'soon' is not a time"),
        ({"jobs": [EU, US | {"job_id": "{{ 'x' }}"}]}, "jobs[1].job_id: 'x' is not a positive integer"),
    ],
)
def test_what_cannot_fire_fails_at_once(run_dag, company, options, message):
    result = run_dag(waiting(timeout=600, **options))
    assert (result.states["wait"], result.tries("wait")) == ("failed", 1)
    assert message in str(result.error("wait"))


def test_templates_render_inside_upstreams(run_dag, company):
    wanted = company.sales.complete()
    job = {"databricks_conn_id": "{{ 'e' ~ 'u' }}", "job_id": "{{ 10 + 1 }}"}
    result = run_dag(waiting([job], since="{{ macros.datetime.now() - macros.timedelta(days=1) }}"))
    assert run_ids(result.xcom("wait")) == [str(wanted.run_id)]


def test_a_mapped_sensor_needs_since(run_dag, company):
    sales, rates = company.complete_both()
    with DAG("mapped", schedule=None) as dag:
        JobCompletionSensor.partial(task_id="window", since=timedelta(hours=1)).expand(jobs=[[EU], [US]])
        JobCompletionSensor.partial(task_id="cursor").expand(jobs=[[EU]])
    result = run_dag(dag)
    assert [run_ids(result.xcom(f"window[{index}]")) for index in (0, 1)] == [[sales], [rates]]
    assert "A mapped task cannot keep a cursor" in str(result.error("cursor[0]"))


def test_every_refusal_fails_the_first_check_even_under_soft_fail(run_dag, company, monkeypatch):
    bad = company.eu.connection() | {"password": "dapi-wrong"}
    monkeypatch.setenv("AIRFLOW_CONN_STALE", json.dumps(bad))
    company.emulator.connect("viewer", company.eu, company.eu.identity("etl"))
    company.emulator.connect("eu_again", company.eu)
    company.workspace("other", 333, metastore_id="another").job(33)
    twins = [company.eu.job(name="twin").job_id for _ in range(2)]
    cases = {
        "no_connection": ({"jobs": [EU | {"databricks_conn_id": "nope"}]}, "'nope' is not defined. Add it"),
        "wrong_token": ({"jobs": [EU | {"databricks_conn_id": "stale"}]}, "Renew it in the connection"),
        "missing_job": ({"jobs": [US, EU | {"job_id": 404}]}, "job 404 on connection 'eu': the job does not exist"),
        "forbidden": ({"jobs": [EU | {"databricks_conn_id": "viewer"}]}, "Grant 'etl' CAN VIEW"),
        "wrong_workspace": ({"jobs": [EU | {"workspace_id": 222}]}, "leads to workspace 111, not 222"),
        "twice": ({"jobs": [EU, EU | {"databricks_conn_id": "eu_again"}]}, "List it once"),
        "run_as": ({"jobs": [EU], "run_as": "etl"}, "but run_as is 'etl'"),
        "metastores": (
            {"jobs": [EU, {"databricks_conn_id": "other", "job_id": 33}], "require_same_metastore": True},
            "different metastores",
        ),
        "two_names": (
            {"jobs": [{"databricks_conn_id": "eu", "job_name": "twin"}]},
            ", ".join(map(str, sorted(twins))),
        ),
        "name_case": ({"jobs": [{"databricks_conn_id": "eu", "job_name": "Sales"}]}, "exactly that name"),
        "no_task": ({"jobs": [EU | {"task_key": "lod"}]}, "has no such task"),
    }
    with DAG("refusals", schedule=None) as dag:
        for name, (options, _) in cases.items():
            JobCompletionSensor(task_id=name, soft_fail=True, timeout=5, **options)
    result = run_dag(dag)
    for name, (_, message) in cases.items():
        assert (result.states[name], result.tries(name)) == ("failed", 1), name
        assert message in str(result.error(name))
    assert "dapi-wrong" not in result.log


def test_run_as_and_one_metastore_let_it_arm(run_dag, company):
    for name, workspace, job in (("eu", company.eu, company.sales), ("us", company.us, company.rates)):
        job.grant(identity := workspace.identity("etl"), "CAN_VIEW")
        company.emulator.connect(name, workspace, identity)
    result = run_dag(waiting(run_as="ETL", require_same_metastore=True, timeout=60), on_defer=company.complete_both)
    assert result.state == "success"


def test_an_error_mid_wait_fails_under_soft_fail_and_consumes_nothing(run_dag, company, monkeypatch):
    monkeypatch.setenv("AIRFLOW__XWS__ERROR_GRACE_SECONDS", "1")
    firing = []

    def forbid(_trigger):
        firing.extend(company.complete_both())
        company.us.inject(Fault.FORBIDDEN, times=None, path="/jobs/")

    result = run_dag(waiting(timeout=60, soft_fail=True), on_defer=forbid)
    assert result.states["wait"] == "failed"
    assert "This has lasted" in str(result.error("wait"))
    company.us.heal()
    assert run_ids(run_dag(waiting()).xcom("wait")) == firing


def test_a_workspace_that_is_down_at_first_delays_the_arming_but_loses_nothing(run_dag, company):
    company.us.inject(Fault.UNAVAILABLE, times=None)
    firing = []

    def recover(_trigger):
        if not firing:
            company.us.heal()
            firing.extend(str(job.complete(end=timedelta(seconds=-2)).run_id) for job in (company.sales, company.rates))

    result = run_dag(waiting(timeout=120), on_defer=recover)
    assert "workspace unreachable since" in result.log
    assert run_ids(result.xcom("wait")) == firing


@pytest.mark.parametrize("quirks", [Quirks(), Quirks(legacy_state_only=True, explicit_nulls=True, short_pages=True)])
def test_odd_states_and_passing_faults_do_not_end_a_wait(run_dag, databricks_emulator, quirks):
    company = Company(databricks_emulator, quirks=quirks)
    firing = []

    def happen(_trigger):
        company.sales.start(state="PENDING")
        company.sales.start(state="HIBERNATING")
        company.rates.complete("A_FUTURE_CODE")
        firing.extend(company.complete_both())
        for fault in (Fault.SERVER_ERROR, Fault.RESET, Fault.HTML):
            company.eu.inject(fault, path="runs/list")
        company.us.inject(Fault.FORBIDDEN)

    assert run_ids(run_dag(waiting(timeout=60), on_defer=happen).xcom("wait")) == firing


def test_fail_on_mismatch_waits_while_a_run_is_active(run_dag, company):
    run_dag(waiting())
    company.rates.complete("DRIVER_ERROR", message="out of memory")
    rerun = company.rates.start()
    result = run_dag(waiting(fail_on_mismatch=True, timeout=60), on_defer=lambda _: rerun.finish("CLUSTER_ERROR"))
    assert (result.states["wait"], result.tries("wait")) == ("failed", 1)
    assert f"run {rerun.run_id} ended CLUSTER_ERROR" in str(result.error("wait"))


def test_a_repaired_run_counts_once_at_its_new_end(run_dag, company):
    dag = waiting([EU])
    run_dag(dag)
    run = company.sales.complete("RUN_EXECUTION_ERROR")
    company.advance(timedelta(hours=5))
    assert run_dag(dag).state == "failed"
    run.repair()
    run.finish()
    [entry] = run_dag(dag).xcom("wait")
    assert round(datetime.fromisoformat(entry["completion_time"]).timestamp() * 1000) == run.end_ms
    assert run_dag(dag).state == "failed"


def test_a_named_job_that_is_made_again_is_followed_with_nothing_replayed(run_dag, company):
    dag = waiting([{"databricks_conn_id": "eu", "job_name": "sales"}, US])
    run_dag(dag)
    company.complete_both()
    assert run_dag(dag).state == "success"
    company.sales.delete()
    company.sales = company.eu.job(12, name="sales")
    assert run_dag(dag).state == "failed"
    firing = company.complete_both()
    result = run_dag(dag)
    assert (run_ids(result.xcom("wait")), result.xcom("wait")[0]["job_id"]) == (firing, "12")
    assert "reset" not in result.log


def test_a_task_fires_once_while_its_job_runs_on(run_dag, company):
    tasks = [*(f"t{n}" for n in range(120)), {"task_key": "load", "max_retries": 1}]
    job = company.eu.job(12, tasks=tasks)
    dag = waiting([EU | {"job_id": 12, "task_key": "load"}], if_status="DONE")
    run_dag(dag)
    run = job.start()
    run.finish_task("load", "DRIVER_ERROR")
    company.advance(2)
    assert run_dag(dag).state == "failed", "a retry may still come"

    run.retry_task("load")
    run.finish_task("load")
    [entry] = run_dag(dag).xcom("wait")
    assert (entry["run_id"], entry["task_key"], entry["termination_code"]) == (str(run.run_id), "load", "SUCCESS")

    run.finish("RUN_EXECUTION_ERROR")
    company.advance(2)
    run.repair()
    run.finish()
    assert run_dag(dag).state == "failed", "the repair of other tasks is no new completion"


def test_a_hundred_jobs(run_dag, company, monkeypatch):
    monkeypatch.setenv("AIRFLOW__XWS__RATE_LIMIT_SHARE", "1")
    workspaces = {f"w{n}": company.workspace(f"w{n}", 1000 + n) for n in range(10)}
    jobs = [(name, workspace.job()) for _ in range(10) for name, workspace in workspaces.items()]
    runs = []
    dag = waiting([{"databricks_conn_id": name, "job_id": job.job_id} for name, job in jobs], timeout=120)
    result = run_dag(dag, on_defer=lambda _: runs.extend(job.complete() for _, job in jobs))
    assert run_ids(result.xcom("wait")) == [str(run.run_id) for run in runs]


@pytest.mark.parametrize("soft_fail", [False, True])
def test_a_deferred_wait_ends_by_execution_timeout(run_dag, company, soft_fail):
    result = run_dag(waiting(timeout=300, execution_timeout=timedelta(seconds=5), retries=0, soft_fail=soft_fail))
    assert result.triggers("wait")
    assert result.states["wait"] == ("skipped" if soft_fail else "failed")
    assert soft_fail or "execution_timeout has passed. Timed out with no firing. 0 of 2" in str(result.error("wait"))


@pytest.mark.parametrize("since", ["{{ params.day }}", "plain"])
def test_native_rendering_changes_neither_a_compact_date_nor_plain_text(run_dag, company, since):
    day = (datetime.now(UTC) - timedelta(days=1)).strftime("%Y%m%d")
    company.complete_both(parameters={"version": "1.10"})
    with DAG("native", schedule=None, render_template_as_native_obj=True, params={"day": day}) as dag:
        options = {"since": since.replace("plain", day), "match_parameters": {"version": "1.10"}, "timeout": 0}
        launch = {"databricks_conn_id": "finance", "job_id": 99, "job_parameters": {"version": "1.10", "n": "{{ 1 }}"}}
        JobCompletionSensor(task_id="wait", jobs=[EU, US], **options) >> LaunchJobOperator(task_id="launch", **launch)
        LaunchJobOperator.partial(
            task_id="mapped", databricks_conn_id="finance", job_parameters={"version": "1.10"}
        ).expand(job_id=[99])
    assert run_dag(dag).state == "success"
    assert [run.parameters["version"] for run in company.close.launched] == ["1.10", "1.10"]


@pytest.mark.parametrize(
    ("schedule", "run_at", "hours"),
    [
        ("0 6 * * *", "2026-10-25T06:00+01:00", 25),
        ("0 6 * * *", "2027-03-28T06:00+02:00", 23),
        (timedelta(days=1), "2026-10-25T06:00+01:00", 24),
        (CronTriggerTimetable("@daily", timezone="utc"), "2026-10-25T06:00+01:00", 24),
    ],
    ids=["autumn", "spring", "timedelta", "a timetable in UTC"],
)
def test_whole_days_count_on_a_cron_schedules_wall_clock(run_dag, databricks_emulator, schedule, run_at, hours):
    run_at = pendulum.parse(run_at)
    Company(databricks_emulator, clock_offset=run_at + timedelta(hours=1) - datetime.now(UTC))
    with DAG("berlin", schedule=schedule, start_date=pendulum.datetime(2026, 1, 1, tz="Europe/Berlin")) as dag:
        JobCompletionSensor(task_id="wait", jobs=[EU], since=timedelta(days=1), until=0, timeout=0)
    window = run_dag(dag, logical_date=run_at, run_after=run_at).xcom("wait", "xws_barrier")
    since, until = (datetime.fromisoformat(window[name]) for name in ("since", "until"))
    assert (until, until - since) == (run_at, timedelta(hours=hours))

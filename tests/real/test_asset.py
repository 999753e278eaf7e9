"""`job_completion_asset` on a real scheduler, triggerer and API server. One Airflow serves all tests here."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest

from airflow_provider_xws.core.arguments.barrier import BarrierArguments, Upstream
from airflow_provider_xws.testing import Emulator
from tests.support.local_airflow import LocalAirflow

pytestmark = [pytest.mark.real_airflow, pytest.mark.needs_airflow("3.1", reason="asset watchers")]

EVERYTHING = {
    "jobs": [
        Upstream(databricks_conn_id="eu", workspace_id=111, job_name="sales", task_key="publish", if_status="success"),
        Upstream(workspace_id="222", job_id="2", termination_codes=["SUCCESS_WITH_FAILURES"]),
        Upstream(
            databricks_conn_id="us",
            job_id=3,
            ignore_codes=["SKIPPED"],
            match_parameters={"kind": "weekly"},
            max_age=timedelta(days=7),
            reusable=True,
        ),
    ],
    "if_status": "DONE",
    "workspaces": {222: "us"},
    "poke_interval": timedelta(seconds=1),
    "on_backlog": "latest",
    "lookback": timedelta(hours=12),
    "run_as": "admin@example.com",
    "require_same_metastore": True,
    "require": "all",
    "match_parameters": {"stage": "prod"},
    "max_age": timedelta(hours=1),
    "group_by": "date",
    "ignore_codes": ["USER_CANCELED"],
    "stuck_after": timedelta(hours=2),
}
# The arguments that contradict some of those.
DATED = {
    "jobs": [
        Upstream(databricks_conn_id="eu", job_id=70, date_from="day", date_format="%d.%m.%Y", days="MON-SAT"),
        Upstream(
            databricks_conn_id="us",
            job_id=70,
            date_offset=timedelta(days=-1),
            every="day",
            holidays="US",
            optional=True,
            timezone="America/New_York",
            workdays=["2026-12-19"],
        ),
        Upstream(databricks_conn_id="eu", job_id=70, every="week", match_parameters={"kind": ["weekly", "all"]}),
        Upstream(databricks_conn_id="us", job_id=70, every="year", if_status="DONE", date_from="d", default_date="-1B"),
    ],
    "period": "day",
    "timezone": "Europe/Berlin",
    "days": "MON-FRI",
    "holidays": ["XECB", "2026-12-24"],
    "workdays": "2026-12-12",
    "week_start": "SUN",
    "year_start": "APR",
    "not_before": "B+1 05:00",
    "due": "B+1 07:00",
    "finish_by": "B+1 09:00",
    "in_order": True,
    "on_rerun": "refire",
    "on_alert": ("json.dumps", {"obj": [{"text": "{{ alert.text }}"}]}),
}

DAG_FILE = f"""
import datetime
from airflow.sdk import DAG
from airflow_provider_xws import ClaimCompletionsOperator, LaunchJobOperator, job_completion_asset

def barrier(name, job_id, **options):
    jobs = [dict(databricks_conn_id=conn_id, job_id=job_id) for conn_id in ("eu", "us")]
    return job_completion_asset(name, jobs=jobs, poke_interval=1, **options)

def claim_and_launch(asset, **options):
    launch = LaunchJobOperator(
        task_id="launch_" + asset.name, databricks_conn_id="finance", job_name=asset.name, poke_interval=1, **options
    )
    ClaimCompletionsOperator(task_id="claim_" + asset.name, asset=asset) >> launch

def dag(dag_id, asset, **options):
    with DAG(dag_id, schedule=[asset], max_active_runs=1):
        claim_and_launch(asset, **options)

dag("everything", job_completion_asset("everything", **{EVERYTHING!r}))
dag("dated", job_completion_asset("dated", **{DATED!r}))
dag("burst", barrier("burst", 10))
dag("paused", barrier("paused", 20))
group = "{{{{ ti.xcom_pull(task_ids='claim_dates', key='group') }}}}"
dag("dates", barrier("dates", 30, group_by="date"), job_parameters=dict(date=group))

both, alert = barrier("both", 40), barrier("alert", 50, require="any", if_status="FAILED")
with DAG("either", schedule=both | alert, max_active_runs=1):
    claim_and_launch(both)
    claim_and_launch(alert)

shared = barrier("shared", 60)
dag("owner", shared)
with DAG("rival", schedule=[shared], max_active_runs=1, is_paused_upon_creation=True):
    ClaimCompletionsOperator(task_id="claim", asset=shared)
"""
UPSTREAM_JOB_IDS = {"burst": 10, "paused": 20, "dates": 30, "both": 40, "alert": 50, "shared": 60, "dated": 70}
SETTINGS = {
    "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
    "AIRFLOW__CORE__PLUGINS_FOLDER": str(Path(__file__).parents[1] / "crash" / "plugins"),  # for quicker tasks
}


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """Every DAG but the rival is unpaused, and every watcher has armed."""
    dags = tmp_path_factory.mktemp("dags")
    (dags / "assets.py").write_text(DAG_FILE)
    with Emulator() as emulator:
        eu, us, finance = (emulator.workspace(number) for number in (111, 222, 333))
        upstreams = {name: (eu.job(job_id), us.job(job_id)) for name, job_id in UPSTREAM_JOB_IDS.items()}
        upstreams["everything"] = (eu.job(1, name="sales", tasks=["publish", "tidy"]), us.job(2), us.job(3))
        downstreams = {name: finance.job(name=name, run_duration=0) for name in upstreams}
        connections = {"eu": eu.connection(), "us": us.connection(), "finance": finance.connection()}
        with LocalAirflow(dags, connections=connections, env=SETTINGS) as airflow:
            api = airflow.api
            api.wait_for_dag("everything")
            for name in upstreams:
                armed = f"Asset {name!r}: The barrier is armed"
                api.wait_until(lambda armed=armed: armed in airflow.log("triggerer-1"), f"the watcher of {name}")
            yield SimpleNamespace(airflow=airflow, api=api, upstreams=upstreams, downstreams=downstreams)


def parse_again(api):
    """Airflow adds and drops watchers only as it parses their file, by default every 30 seconds."""
    api.request("PUT", f"/api/v2/parseDagFile/{api.wait_for_dag('paused')['file_token']}")


def entry(run, **differences):
    return {
        "workspace_id": str(run.job.workspace.workspace_id),
        "job_id": str(run.job.job_id),
        "run_id": str(run.run_id),
        "termination_code": run.code,
        "completion_time": run.end_ms and iso(run.end_ms),
    } | differences


def iso(ms):
    return f"{datetime.fromtimestamp(ms // 1000, UTC):%FT%T}.{ms % 1000:03}Z"


def fire(world, asset_name, **options):
    return [entry(job.complete(**options)) for job in world.upstreams[asset_name]]


def launches(world, asset_name, count, dag_id=None):
    """The lists that the downstream job got, once it has `count` runs and the DAG is at rest."""
    api, job, dag_id = world.api, world.downstreams[asset_name], dag_id or asset_name
    api.wait_until(lambda: len(job.launched) >= count, f"{count} launches of {asset_name}", timeout=300)
    api.wait_until(lambda: all(run["end_date"] for run in api.runs(dag_id)), f"the runs of {dag_id} to end")
    assert {run["state"] for run in api.runs(dag_id)} == {"success"}
    return [json.loads(run.parameters["upstream_completions"]) for run in job.launched]


def test_a_watcher_with_every_argument_is_registered_and_fires(world):
    assert EVERYTHING.keys() | DATED.keys() == BarrierArguments.model_fields.keys()
    assert {key for job in (*EVERYTHING["jobs"], *DATED["jobs"]) for key in job} == Upstream.__annotations__.keys()
    sales, rates, calendar = world.upstreams["everything"]
    given = {"stage": "prod", "date": "2026-12-24"}

    weekly = calendar.complete("RUN_EXECUTION_ERROR", parameters=given | {"kind": "weekly"})
    rated = rates.complete("SUCCESS_WITH_FAILURES", parameters=given)
    # Each of these is later, and one argument rules it out.
    calendar.complete(parameters=given | {"kind": "daily"})
    calendar.complete("SKIPPED", parameters=given | {"kind": "weekly"})
    calendar.complete("USER_CANCELED", parameters=given | {"kind": "weekly"})
    rates.complete("SUCCESS", parameters=given)
    rates.complete("SUCCESS_WITH_FAILURES", parameters=given | {"stage": "test"})
    rates.complete("SUCCESS_WITH_FAILURES", parameters=given | {"date": "2026-12-25"})
    selling = sales.start(parameters=given)
    selling.finish_task("publish", "SUCCESS")

    published_at = iso(selling.tasks[0].status.end_ms)
    published = entry(selling, task_key="publish", termination_code="SUCCESS", completion_time=published_at)
    assert launches(world, "everything", 1) == [[published, entry(rated), entry(weekly)]]
    assert selling.active


def test_a_date_join_hands_each_date_to_the_downstream_job(world):
    sales, rates = world.upstreams["dates"]
    first, second = {"date": "2026-12-01"}, {"date": "2026-12-02"}

    sales_of_first = entry(sales.complete(parameters=first))
    of_second = fire(world, "dates", parameters=second)
    assert launches(world, "dates", 1) == [of_second]

    of_first = [sales_of_first, entry(rates.complete(parameters=first))]
    assert launches(world, "dates", 2) == [of_second, of_first]
    assert [run.parameters["date"] for run in world.downstreams["dates"].launched] == ["2026-12-02", "2026-12-01"]


def test_barriers_under_or_each_launch_their_own_job(world):
    quiet, failing = world.upstreams["alert"]
    quiet.complete()
    failure = entry(failing.complete("RUN_EXECUTION_ERROR"))
    assert launches(world, "alert", 1, "either") == [[failure]]
    assert world.downstreams["both"].launched == []

    pair = fire(world, "both")
    assert launches(world, "both", 1, "either") == [pair]
    assert launches(world, "alert", 1, "either") == [[failure]]


def test_five_firings_in_one_second_launch_five_times_in_order(world):
    start = world.upstreams["burst"][0].workspace.now()
    pairs = [
        [job.complete(end=start + timedelta(milliseconds=100 * number)) for job in world.upstreams["burst"]]
        for number in range(5)
    ]
    assert launches(world, "burst", 5) == [[entry(run) for run in pair] for pair in pairs]


@pytest.mark.needs_airflow("3.2", reason="the REST API lists an asset's watchers")
def test_firings_during_a_pause_launch_after_it(world):
    api = world.api
    early, late = world.upstreams["paused"]
    held = early.complete()
    api.wait_until(lambda: str(held.run_id) in world.airflow.log("triggerer-1"), "the watcher to see it")
    api.pause("paused")
    parse_again(api)

    def is_watched():
        return next(a for a in api.request("GET", "/api/v2/assets")["assets"] if a["name"] == "paused")["watchers"]

    api.wait_until(lambda: not is_watched(), "Airflow to drop the watcher")
    first = [entry(held), entry(late.complete())]
    later = early.workspace.now() + timedelta(milliseconds=10)
    second = [early.complete(end=later), late.complete(end=later)]
    assert api.runs("paused") == []

    api.unpause("paused")
    parse_again(api)
    assert launches(world, "paused", 2) == [first, [entry(run) for run in second]]


def test_a_second_dag_that_claims_the_asset_is_refused_by_name(world):
    api = world.api
    first = fire(world, "shared")
    assert launches(world, "shared", 1, "owner") == [first]

    api.unpause("rival")
    second = fire(world, "shared")
    run_id = api.wait_until(lambda: api.runs("rival"), "a run of the rival")[0]["dag_run_id"]
    api.wait_for_task("rival", run_id, "claim", "failed")
    assert "DAG 'owner' claims this barrier's firings, so DAG 'rival'" in api.task_log("rival", run_id, "claim")
    assert launches(world, "shared", 2, "owner") == [first, second]

"""Results, `in_order` and published dates on a real scheduler, triggerer and API server. The DAGs wait side by side."""

import shutil
import time
from datetime import UTC, datetime, timedelta
from datetime import time as time_of_day
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
import requests

from airflow_provider_xws.testing import Emulator
from tests.real.on_call import PLUGINS, OnCall
from tests.real.test_close import SETTINGS
from tests.support.local_airflow import LocalAirflow
from tests.ui import pages

pytestmark = [pytest.mark.real_airflow, pytest.mark.needs_airflow("3.3", reason="partitions")]

DAGS = """
import os
import signal
from datetime import datetime, timedelta

import pager
from airflow.sdk import DAG, Asset, PartitionedAssetTimetable, task

from airflow_provider_xws import ClaimCompletionsOperator, JobCompletionSensor, LaunchJobOperator, job_completion_asset


def barrier(name, **options):
    jobs = [{"databricks_conn_id": "eu", "job_name": name, "date_from": "date"}]
    on_alert = pager.page, {"team": name}  # so that no alert waits for another's
    return dict(jobs=jobs, period="day", timezone=ZONE, poke_interval=2, on_alert=on_alert, **options)


def launch(name, **options):
    options |= dict(databricks_conn_id="finance", job_name=name, period_parameter="date", poke_interval=1)
    return LaunchJobOperator(task_id="launch", **options)


def claim(name, max_active_runs=1, **options):
    asset = job_completion_asset(name, **barrier(name, **options))
    with DAG(name, schedule=[asset], max_active_runs=max_active_runs):
        return ClaimCompletionsOperator(task_id="claim", asset=asset)


def die(context):
    os.kill(os.getpid(), signal.SIGKILL)


claim("failed_job") >> launch("failed_job")
claim("killed") >> launch("killed", pre_execute=die, retries=0)
first = claim("failed_task")
with first.dag:
    first >> task(task_id="prepare")(lambda: 1 / 0)() >> launch("failed_task")

closed = Asset("closed")
claim("ordered", in_order=True, max_active_runs=3) >> launch("ordered", publishes=closed)
with DAG("consumer", schedule=PartitionedAssetTimetable(assets=closed)):
    task(task_id="read")(lambda: None)()

with DAG("ordered_sensor", schedule="@continuous", max_active_runs=1, start_date=datetime(2026, 1, 1)):
    JobCompletionSensor(task_id="wait", **barrier("ordered_sensor", in_order=True)) >> launch("ordered_sensor")
"""
SLOW = """
claim("slow", finish_by=timedelta(seconds=FINISH_BY)) >> launch("slow")
"""
ASSETS = ("failed_job", "killed", "failed_task", "ordered")
FINISH_SECONDS = 60  # from writing the slow job's DAG


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    dags, plugins = tmp_path_factory.mktemp("dags"), tmp_path_factory.mktemp("plugins")
    shutil.copytree(PLUGINS, plugins, dirs_exist_ok=True)
    shutil.copy(PLUGINS.parents[1] / "crash" / "plugins" / "preload.py", plugins)  # for quicker tasks
    zone = ZoneInfo(f"Etc/GMT{datetime.now(UTC).hour - 11:+}")  # It is noon there, so no day turns meanwhile.
    with Emulator() as emulator:
        eu, finance = emulator.workspace(), emulator.workspace()
        names = *ASSETS, "ordered_sensor", "slow"
        env = SETTINGS | {"AIRFLOW__CORE__PLUGINS_FOLDER": str(plugins)}
        with LocalAirflow(
            dags, connections={"eu": eu.connection(), "finance": finance.connection()}, env=env
        ) as airflow:
            world = SimpleNamespace(
                airflow=airflow,
                api=airflow.api,
                on_call=OnCall(airflow),
                upstreams={name: eu.job(name=name) for name in names},
                closes={name: finance.job(name=name, run_duration=None, max_concurrent_runs=9) for name in names},
                dates=[str(datetime.now(zone).date() - timedelta(ago)) for ago in (2, 1, 0)],
            )
            head = f"ZONE = {zone.key!r}\n{DAGS}"
            deploy(world, dags / "results.py", head, ASSETS)
            [run] = world.api.wait_until(lambda: world.api.runs("ordered_sensor"), "the continuous DAG to start")
            world.api.wait_for_task("ordered_sensor", run["dag_run_id"], "wait", "deferred")

            # A triggerer's first calls are slow, so this deadline is set only now.
            world.finish_by = datetime.now(zone) + timedelta(seconds=FINISH_SECONDS)
            seconds = (world.finish_by - datetime.combine(world.finish_by, time_of_day(), zone)).seconds
            deploy(world, dags / "results.py", f"FINISH_BY = {seconds}\n{head}{SLOW}", ["slow"])
            for name in ("slow", "failed_job", "killed", "failed_task"):
                world.upstreams[name].complete(parameters={"date": world.dates[1]})
            yield world


def deploy(world, path, text, assets):
    path.with_suffix(".tmp").write_text(text)
    path.with_suffix(".tmp").rename(path)
    for name in assets:
        world.api.wait_for_dag(name)
        armed = f"Asset {name!r}: The barrier is armed"
        world.api.wait_until(lambda armed=armed: armed in world.airflow.log("triggerer-1"), f"{name} to arm", 240)


def launch(world, name, number=1):
    world.api.wait_until(lambda: len(world.closes[name].launched) >= number, f"launch {number} of {name}", 240)
    return world.closes[name].launched[number - 1]


def wait_until_recorded(on_call, names):
    """A kill between a delivery and its record repeats the alert."""
    latest = max(on_call.wait_for_alert(name, pid_may_be_gone=True)["at"] for name in names)
    time.sleep(max(latest + 5 - time.time(), 0))


def result_cell(world, name, date):
    login = {"username": world.airflow.username, "password": world.airflow.password}
    headers = {"Authorization": f"Bearer {world.api.request('POST', '/auth/token', login)['access_token']}"}
    return pages.grid(requests.get(f"{world.airflow.url}/xws/barrier", {"name": name}, headers=headers, timeout=90))[
        date
    ][-1]


def test_each_way_to_fail_gives_its_status_its_cell_and_one_alert_across_kills(world):
    on_call, day = world.on_call, world.dates[1]
    kinds = {"failed_job": "failed", "killed": "failed", "failed_task": "failed", "slow": "overdue"}
    run, slow = launch(world, "failed_job"), launch(world, "slow")
    wait_until_recorded(on_call, ["killed", "failed_task", "slow"])
    world.airflow.kill("triggerer-1")
    run.finish("DRIVER_ERROR")
    world.airflow.start("triggerer-1")
    wait_until_recorded(on_call, ["failed_job"])
    world.airflow.restart("triggerer-1")
    looks = slow.job.workspace.requests.total("runs/get") + 10
    world.api.wait_until(lambda: slow.job.workspace.requests.total("runs/get") > looks, "the triggerer to be back")

    statuses = {each["name"]: each for each in on_call.xws("status", code=1)}
    assert {name: statuses[name]["status"] for name in kinds} == kinds
    assert {name: result_cell(world, name, day) for name in kinds} == kinds
    assert {name: [(a["kind"], a["periods"]) for a in on_call.alerts(name)] for name in kinds} == {
        name: [(kind, [day])] for name, kind in kinds.items()
    }
    assert f"run {run.run_id} of task 'launch' ended DRIVER_ERROR. http" in on_call.alerts("failed_job")[0]["text"]
    assert "task 'prepare' failed" in on_call.alerts("failed_task")[0]["text"]
    assert "task 'launch' failed with no run on record" in on_call.alerts("killed")[0]["text"]

    slow.finish()
    world.api.wait_until(lambda: result_cell(world, "slow", day) == "succeeded late", "the slow job to succeed")


def test_dates_that_arrive_backwards_launch_in_order_after_a_clear_and_each_is_published_once(world):
    api, names = world.api, ("ordered", "ordered_sensor")
    for date in reversed(world.dates):
        for name in names:
            world.upstreams[name].complete(parameters={"date": date})
        time.sleep(3)
    for name in names:
        launch(world, name).finish("DRIVER_ERROR")

    for name, barrier in zip(names, ("ordered", "ordered_sensor/wait"), strict=True):
        assert world.on_call.wait_for_alert(barrier)["periods"] == world.dates[:1]
        [failed] = api.wait_until(
            lambda name=name: [r for r in api.runs(name) if r["state"] == "failed"], "a failed run"
        )
        assert len(world.closes[name].launched) == 1
        api.clear(name, failed["dag_run_id"], ["launch"])
    for number in (2, 3, 4):
        runs = [launch(world, name, number) for name in names]
        assert [len(world.closes[name].launched) for name in names] == [number, number]
        for run in runs:
            run.finish()

    for name in names:
        assert [run.parameters["date"] for run in world.closes[name].launched] == [world.dates[0], *world.dates]
    api.wait_until(lambda: len(api.runs("consumer")) >= 3, "the consumer to run for each date")
    assert [run["partition_key"] for run in api.runs("consumer")] == world.dates
    assert [len(world.on_call.alerts(name)) for name in ("ordered", "ordered_sensor/wait")] == [1, 1]

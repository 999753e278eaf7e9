"""A workspace goes down under twelve barriers, on a real scheduler, triggerer and API server."""

import shlex
import shutil
import time
from datetime import UTC, datetime, timedelta
from datetime import time as time_of_day
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest

from airflow_provider_xws.testing import Emulator, Fault
from tests.real.on_call import PLUGINS, OnCall
from tests.support.local_airflow import LocalAirflow

pytestmark = [pytest.mark.real_airflow, pytest.mark.needs_airflow("3.1", reason="asset watchers")]

HEAD = """
from datetime import timedelta

import pager
from airflow.sdk import DAG

from airflow_provider_xws import ClaimCompletionsOperator, JobCompletionSensor, LaunchJobOperator, job_completion_asset


def barrier(name, **options):
    names = ("eu", "sales"), ("us", "rates"), ("us", name)
    jobs = [{"databricks_conn_id": conn_id, "job_name": job, "date_from": "date"} for conn_id, job in names]
    return dict(jobs=jobs, period="day", timezone=ZONE, poke_interval=3, **options)


def launch(name):
    options = dict(databricks_conn_id="finance", job_name=name, period_parameter="date", poke_interval=1)
    return LaunchJobOperator(task_id="launch", wait_for_termination=False, **options)


def asset_dag(name, **options):
    asset = job_completion_asset(name, **barrier(name, **options))
    with DAG(name, schedule=[asset], max_active_runs=1):
        ClaimCompletionsOperator(task_id="claim", asset=asset) >> launch(name)


def sensor_dag(name, **options):
    with DAG(name, schedule=None):
        JobCompletionSensor(task_id="wait", **barrier(name, **options)) >> launch(name)
"""
ASSETS, SENSORS = [f"close_{number:02}" for number in range(1, 11)], ["close_11", "close_12"]
BARRIERS = [*ASSETS, *(f"{name}/wait" for name in SENSORS)]
CLOSES = f"""
for name in {ASSETS}:
    asset_dag(name, due=DUE, on_alert=pager.page)
for name in {SENSORS}:
    sensor_dag(name, due=DUE, on_alert=pager.page)
"""
SETTINGS = {
    "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
    "AIRFLOW__DAG_PROCESSOR__REFRESH_INTERVAL": "2",
    # A firing that waits this long for its DAG run sends an alert too, and twelve claims can take a minute.
    "AIRFLOW__XWS__ERROR_GRACE_SECONDS": "100",
}
ARMING_SECONDS = 50  # from writing their DAG file to `due`


@pytest.fixture
def world(tmp_path):
    """The twelve have armed, and yesterday is about to be due. So has "payroll", which has no deadline."""
    dags, plugins = tmp_path / "dags", shutil.copytree(PLUGINS, tmp_path / "plugins")
    dags.mkdir()
    shutil.copy(PLUGINS.parents[1] / "crash" / "plugins" / "preload.py", plugins)  # for quicker tasks
    zone = ZoneInfo(f"Etc/GMT{datetime.now(UTC).hour - 11:+}")  # It is noon there, so no day turns meanwhile.
    day, head = str(datetime.now(zone).date() - timedelta(1)), f"ZONE = {zone.key!r}\n{HEAD}"
    with Emulator() as emulator:
        eu, us, finance = (emulator.workspace() for _ in range(3))
        for job in (eu.job(name="sales"), us.job(name="rates")):
            job.complete(parameters={"date": day})
        closes = {name: finance.job(name=name, run_duration=0) for name in (*ASSETS, *SENSORS, "payroll")}
        for name in closes:
            us.job(name=name)
        connections = {"eu": eu.connection(), "us": us.connection(), "finance": finance.connection()}
        env = SETTINGS | {"AIRFLOW__CORE__PLUGINS_FOLDER": str(plugins)}
        with LocalAirflow(dags, connections=connections, env=env) as airflow:
            on_call = OnCall(airflow)
            # A triggerer's first calls are slow, so this one goes first and the deadline is set afterwards.
            deploy(airflow, dags / "payroll.py", f"{head}asset_dag('payroll')", ["payroll"])
            due = datetime.now(zone) + timedelta(seconds=ARMING_SECONDS)
            head += f"DUE = timedelta(seconds={(due - datetime.combine(due, time_of_day(), zone)).seconds})\n"
            deploy(airflow, dags / "closes.py", head + CLOSES, ASSETS, SENSORS)
            print(f"Armed {due.timestamp() - time.time():.0f} s before due.")
            assert time.time() < due.timestamp(), "The barriers took too long to arm."
            yield SimpleNamespace(api=airflow.api, on_call=on_call, us=us, closes=closes, day=day)


def deploy(airflow, path, text, assets, sensors=()):
    api = airflow.api
    path.with_suffix(".tmp").write_text(text)
    path.with_suffix(".tmp").rename(path)
    for name in sensors:
        api.wait_for_dag(name)
    runs = {name: api.trigger(name) for name in sensors}
    armed = [f"Asset {name!r}: The barrier is armed" for name in assets]
    api.wait_until(lambda: all(line in airflow.log("triggerer-1") for line in armed), "the watchers to arm", 240)
    for name, run in runs.items():
        api.wait_for_task(name, run, "wait", "deferred")


def test_an_outage_sends_one_blocked_and_one_late_and_one_command_releases_all_twelve_once(world):
    api, on_call, names = world.api, world.on_call, [*ASSETS, *SENSORS]
    world.us.inject(Fault.UNAVAILABLE, times=None)

    def pages():
        return sorted(on_call.pages(), key=lambda page: page["kind"])

    api.wait_until(lambda: {page["kind"] for page in pages()} >= {"blocked", "late"}, "both alerts", 240)
    told = [("blocked", BARRIERS), ("late", BARRIERS)]
    assert [(page["kind"], page["barriers"]) for page in pages()] == told
    blocked, late = (page["text"] for page in pages())
    print(blocked, late, sep="\n\n")
    assert all(name in text for name in BARRIERS for text in (blocked, late))

    command = f"waive {','.join(BARRIERS)} --conn us --period {world.day} --reason"
    assert f"xws {command} ..." in late
    answers = on_call.xws(*shlex.split(command), "The US is down.", "--yes")
    began = time.time()
    assert [(each["name"], each["outcome"]) for each in answers] == [(name, "stored") for name in BARRIERS]
    api.wait_until(lambda: all(world.closes[name].launched for name in names), "twelve launches", 240)
    print(f"All twelve had launched {time.time() - began:.0f} s after the command.")

    world.us.heal()
    enough = world.us.requests.total() + 30
    api.wait_until(lambda: world.us.requests.total() > enough, "the workspace to be read again", 240)
    api.wait_until(lambda: all(run["end_date"] for name in names for run in api.runs(name)), "the DAG runs to end")
    assert {run["state"] for name in names for run in api.runs(name)} == {"success"}
    launched = {name: [run.parameters["date"] for run in job.launched] for name, job in world.closes.items()}
    assert launched == {name: [world.day] for name in names} | {"payroll": []}
    assert [(page["kind"], page["barriers"]) for page in pages()] == told

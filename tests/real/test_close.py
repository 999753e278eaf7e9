"""Business dates, alerts and orders on a real scheduler, triggerer and API server. The DAGs wait side by side."""

import getpass
import json
import shutil
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from datetime import time as time_of_day
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import holidays
import pytest

from airflow_provider_xws.testing import Emulator, Fault
from airflow_provider_xws.testing.emulator.messages import Reply
from tests.jobs_api.servers import Site
from tests.real.on_call import PLUGINS, OnCall
from tests.support.local_airflow import LocalAirflow
from tests.support.mail import mail_server

pytestmark = [pytest.mark.real_airflow, pytest.mark.needs_airflow("3.1", reason="asset watchers")]

DAG_HEAD = """
import os
import signal
from datetime import timedelta

import pager
from airflow.providers.slack.notifications.slack_webhook import SlackWebhookNotifier
from airflow.providers.smtp.notifications.smtp import SmtpNotifier
from airflow.sdk import DAG
from airflow.sdk.definitions.deadline import AsyncCallback
from airflow_provider_xws import (
    ClaimCompletionsOperator, JobCompletionSensor, LaunchJobOperator, Upstream, job_completion_asset
)

def die_on_first_try(context, result=None):
    if context["ti"].try_number == 1:
        os.kill(os.getpid(), signal.SIGKILL)

def launch(name, **options):
    options |= dict(databricks_conn_id="finance", job_name=name, period_parameter="business_date", poke_interval=1)
    return LaunchJobOperator(task_id="launch", **options)

def asset_dag(name, barrier, **options):
    asset = job_completion_asset(name, period="day", poke_interval=1, **barrier)
    with DAG(name, schedule=[asset], max_active_runs=1):
        ClaimCompletionsOperator(task_id="claim", asset=asset, **options) >> launch(name, **options)

def sensor_dag(name, barrier):
    with DAG(name, schedule=None):
        JobCompletionSensor(task_id="wait", period="day", poke_interval=1, **barrier) >> launch(name)

def pair(name, conn_id, **options):
    jobs = [Upstream(databricks_conn_id=each, job_name=name + "_" + each, date_from="date") for each in ("eu", conn_id)]
    return dict(jobs=jobs, timezone=ZONE, **options)
"""
DAGS = """
jobs = [
    Upstream(databricks_conn_id="eu", job_name="sales", date_from="business_date"),
    Upstream(databricks_conn_id="us", job_name="ledger", date_from="run_date"),
    Upstream(databricks_conn_id="us", job_name="stock", date_offset=timedelta(days=-1)),
    Upstream(databricks_conn_id="eu", job_name="clicks", every="hour"),
    Upstream(databricks_conn_id="eu", job_name="fx_rates", days="MON-FRI", holidays="XECB", optional=True),
]
close = dict(jobs=jobs, timezone="Europe/Berlin", due="D+1 07:00", lookback=timedelta(days=4))
asset_dag("close", close, post_execute=die_on_first_try, retries=1)

asset_dag("waived", pair("waived", "africa"))
sensor_dag("waived_sensor", pair("waived_sensor", "africa"))
"""
ALERTING_DAGS = """
asset_dag("late", pair("late", "asia", due=DUE, on_alert=AsyncCallback(pager.page_async)))
sensor_dag("late_sensor", pair("late_sensor", "us", due=DUE, on_alert=pager.page))
mail = dict(to="on-call@example.com", subject="{{ alert.title }}", html_content="{{ alert.text }}")
asset_dag("mail", pair("mail", "us", due=DUE, on_alert=AsyncCallback(SmtpNotifier, kwargs=mail)))
slack = AsyncCallback(SlackWebhookNotifier, kwargs={"text": "{{ alert.text }}"})
asset_dag("slack", pair("slack", "us", due=DUE, on_alert=slack))
"""
# Each of these barriers has a job in "eu", and one in the workspace named here.
PAIRS = {
    "waived": "africa",
    "waived_sensor": "africa",
    "late": "asia",
    "late_sensor": "us",
    "mail": "us",
    "slack": "us",
}
SETTINGS = {
    "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
    "AIRFLOW__DAG_PROCESSOR__REFRESH_INTERVAL": "2",
    "AIRFLOW__TRIGGERER__JOB_HEARTBEAT_SEC": "2",
    "AIRFLOW__TRIGGERER__TRIGGERER_HEALTH_CHECK_THRESHOLD": "8",
}
ARMING_SECONDS = 45  # from writing their DAG file to `due`
BERLIN = ZoneInfo("Europe/Berlin")


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """Every barrier has armed, "asia" and "africa" have gone down since, and yesterday is about to be due."""
    dags, plugins = tmp_path_factory.mktemp("dags"), tmp_path_factory.mktemp("plugins")
    shutil.copytree(PLUGINS, plugins, dirs_exist_ok=True)
    shutil.copy(PLUGINS.parents[1] / "crash" / "plugins" / "preload.py", plugins)  # for quicker tasks
    with Emulator() as emulator, mail_server() as mail, closing(Site(lambda _: Reply(200, body=b"ok"))) as slack:
        workspaces = {name: emulator.workspace() for name in ("eu", "us", "asia", "africa", "finance")}
        world = SimpleNamespace(
            **workspaces,
            mail=mail,
            slack=slack,
            runs={},
            close=nearly_closed_days(workspaces["eu"], workspaces["us"]),
            upstreams={
                name: [workspaces[each].job(name=f"{name}_{each}") for each in ("eu", other)]
                for name, other in PAIRS.items()
            },
            downstreams={name: workspaces["finance"].job(name=name, run_duration=0) for name in ("close", *PAIRS)},
        )
        connections = {name: workspace.connection() for name, workspace in workspaces.items()}
        env = SETTINGS | {"AIRFLOW__CORE__PLUGINS_FOLDER": str(plugins)}
        with LocalAirflow(dags, connections=connections, env=env) as airflow:
            world.airflow, world.api, world.on_call = airflow, airflow.api, OnCall(airflow)
            webhook = {"conn_type": "slackwebhook", "password": f"{slack.url}/services/T0/B0/key"}
            for conn_id, connection in {"smtp_default": mail.connection, "slack_default": webhook}.items():
                airflow.api.request("POST", "/api/v2/connections", {"connection_id": conn_id, **connection})

            zone = ZoneInfo(f"Etc/GMT{datetime.now(UTC).hour - 11:+}")  # It is noon there, so no day turns meanwhile.
            head = f"{DAG_HEAD}ZONE = {zone.key!r}\n"
            # A triggerer's first calls are slow, so these go first and the deadline is set afterwards.
            deploy(world, dags / "close.py", head + DAGS, ["close", "waived"], "waived_sensor")
            due = datetime.now(zone).replace(microsecond=0) + timedelta(seconds=ARMING_SECONDS)
            world.yesterday, world.due = str(due.date() - timedelta(1)), due.timestamp()
            head += f"DUE = timedelta(seconds={(due - datetime.combine(due, time_of_day(), zone)).seconds})\n"
            deploy(world, dags / "alerting.py", head + ALERTING_DAGS, ["late", "mail", "slack"], "late_sensor")
            for workspace in (world.asia, world.africa):
                workspace.inject(Fault.UNAVAILABLE, times=None)
            print(f"Armed {world.due - time.time():.0f} s before due.")
            assert time.time() < world.due, "The barriers took too long to arm."
            yield world


def deploy(world, path, text, assets, sensor):
    api = world.api
    path.with_suffix(".tmp").write_text(text)
    path.with_suffix(".tmp").rename(path)
    api.wait_for_dag(sensor)
    world.runs[sensor] = api.trigger(sensor)
    for name in assets:
        armed = f"Asset {name!r}: The barrier is armed"
        api.wait_until(lambda armed=armed: armed in world.airflow.log("triggerer-1"), f"the watcher of {name}", 240)
    api.wait_for_task(sensor, world.runs[sensor], "wait", "deferred")


def nearly_closed_days(eu, us):
    """Two past days that lack only their ledger, and the runs that each has. The rates ran for the later one alone."""
    sales, clicks, rates = (eu.job(name=name) for name in ("sales", "clicks", "fx_rates"))
    ledger, stock = us.job(name="ledger"), us.job(name="stock")
    today, days = datetime.now(BERLIN).date(), {}
    for day in (today - timedelta(4), today - timedelta(3)):
        start, end = (datetime.combine(day + timedelta(n), time_of_day(), BERLIN).astimezone(UTC) for n in (0, 1))
        hours = [start + timedelta(hours=n, minutes=5) for n in range((end - start) // timedelta(hours=1))]
        has_rates = day.weekday() < 5 and day not in holidays.financial_holidays("XECB")
        runs = [
            sales.complete(end=end + timedelta(hours=1), parameters={"business_date": str(day)}),
            stock.complete(end=end + timedelta(hours=5)),
            *(clicks.complete(end=hour) for hour in hours),
            *([rates.complete(end=hours[16])] if has_rates and days else []),
        ]
        days[day] = SimpleNamespace(runs=runs, missing=[str(rates.job_id)] if has_rates and not days else [])
    return SimpleNamespace(ledger=ledger, days=days)


def launches(world, name, count):
    """The runs of the downstream job, once it has `count` and the DAG is at rest."""
    api, job = world.api, world.downstreams[name]
    api.wait_until(lambda: len(job.launched) >= count, f"{count} launches of {name}", timeout=240)
    api.wait_until(lambda: all(run["end_date"] for run in api.runs(name)), f"the runs of {name} to end")
    assert {run["state"] for run in api.runs(name)} == {"success"}
    return job.launched


def handed(launch):
    """Its date, and the ids of its upstream runs."""
    completions = json.loads(launch.parameters["upstream_completions"])
    return launch.parameters["business_date"], [int(each["run_id"]) for each in completions]


def test_with_a_workspace_down_a_waiver_launches_once_within_a_minute_and_a_redo_once_more(world):
    on_call, day, reason = world.on_call, world.yesterday, "Africa is down; agreed with the controller."
    barriers = {"waived": "waived", "waived_sensor": "waived_sensor/wait"}
    runs = {name: world.upstreams[name][0].complete(parameters={"date": day}) for name in barriers}
    waivers = {
        name: on_call.xws("waive", barrier, "--job", f"{name}_africa", "--period", day, "--reason", reason, "--yes")
        for name, barrier in barriers.items()
    }

    for name, barrier in barriers.items():
        [launch] = launches(world, name, 1)
        seconds = (launch.attempts[0].start_ms - waivers[name]["order"]["at_ms"]) / 1000
        print(f"{name}: launched {seconds:.1f} s after the waiver.")
        assert handed(launch) == (day, [runs[name].run_id])
        assert seconds < 60

        [receipt] = on_call.xws("history", barrier)["receipts"]
        [missing] = receipt["missing"]
        who = missing["waiver"]["by"]
        assert who.startswith(f"{getpass.getuser()}@")
        assert (receipt["period"], missing["reason"], missing["waiver"]["reason"]) == (day, "waived", reason)
        assert [int(each["run_id"]) for each in receipt["launches"]] == [launch.run_id]
        [event] = world.api.request("GET", "/api/v2/eventLogs", dag_id=name, event="xws_waive")["event_logs"]
        assert (event["owner"], json.loads(event["extra"])["reason"]) == (who, reason)

    world.africa.heal()
    next_run = world.api.trigger("waived_sensor")
    world.api.wait_for_task("waived_sensor", next_run, "wait", "deferred")
    mended = {name: world.upstreams[name][1].complete(parameters={"date": day}) for name in barriers}
    for barrier in barriers.values():
        on_call.xws("redo", barrier, "--period", day, "--reason", "Africa is back.", "--yes")
    for name in barriers:
        _, again = launches(world, name, 2)
        assert handed(again) == (day, [runs[name].run_id, mended[name].run_id])


def test_a_deferred_sensor_alerts_through_a_synchronous_callback_and_keeps_waiting(world):
    alert = world.on_call.wait_for_alert("late_sensor/wait")
    print(f"late_sensor: alerted {alert['at'] - world.due:.1f} s after due.")
    assert (alert["kind"], alert["periods"]) == ("late", [world.yesterday])
    assert world.api.task_state("late_sensor", world.runs["late_sensor"], "wait") == "deferred"


def test_the_smtp_and_slack_notifiers_deliver_from_the_triggerer(world):
    [message] = world.api.wait_until(lambda: world.mail.messages, "the mail")
    assert message["Subject"].startswith(f"mail: {world.yesterday} is late.")
    assert "job 'mail_us' on connection 'us' lacks" in message.get_body().get_content()

    [post] = world.api.wait_until(lambda: world.slack.requests, "the post to Slack")
    assert json.loads(post.body)["text"].startswith(f"slack: {world.yesterday} is late.")


def test_an_asset_on_which_nothing_ran_is_late_once_in_spite_of_an_outage_and_a_kill(world):
    api, on_call, day = world.api, world.on_call, world.yesterday
    alert = on_call.wait_for_alert("late")
    seconds = alert["at"] - (world.due + 60)  # A job that cannot be read is judged a minute past due.
    print(f"late: alerted {seconds:.1f} s after it was to be judged.")
    assert (alert["kind"], alert["periods"]) == ("late", [day])
    assert 0 <= seconds < 60
    assert api.runs("late") == []

    time.sleep(max(alert["at"] + 5 - time.time(), 0))  # A kill before the delivery is on record may repeat it.
    world.airflow.restart("triggerer-1")
    enough = world.asia.requests.total() + 3
    api.wait_until(lambda: world.asia.requests.total() >= enough, "the new watcher to meet the outage")
    world.asia.heal()
    runs = [job.complete(parameters={"date": day}).run_id for job in world.upstreams["late"]]
    assert [handed(launch) for launch in launches(world, "late", 1)] == [(day, runs)]
    assert on_call.alerts("late") == [alert]


def test_a_daily_close_launches_once_for_each_date_in_spite_of_kills(world):
    """Each claim and each launch is killed once, when its work is done and before Airflow hears of that."""
    api, days = world.api, world.close.days
    earlier, later = days

    def complete_ledger(day):
        days[day].runs.insert(1, world.close.ledger.complete(parameters={"run_date": f"{day:%Y%m%d}"}))

    complete_ledger(later)
    api.wait_until(lambda: api.runs("close"), "the watcher to ring")
    world.airflow.kill("triggerer-1")
    complete_ledger(earlier)
    world.airflow.start("triggerer-1")

    launched = launches(world, "close", 2)
    runs = [run["dag_run_id"] for run in api.runs("close")]
    fired = [run for run in runs if api.task_state("close", run, "claim") == "success"]
    for day, launch, run in zip((later, earlier), launched, fired, strict=True):
        last_of_each_job = {each.job: each.run_id for each in days[day].runs}
        assert handed(launch) == (str(day), list(last_of_each_job.values()))
        assert [int(each["run_id"]) for each in api.xcom("close", run, "claim")] == [r.run_id for r in days[day].runs]
        assert [each["job_id"] for each in api.xcom("close", run, "claim", "missing")] == days[day].missing
        assert [api.task_instance("close", run, task)["try_number"] for task in ("claim", "launch")] == [2, 2]

"""The barriers and the world in which releases are recorded. Ids and times are part of the recordings: only add."""

import asyncio
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path
from pkgutil import resolve_name

from airflow import DAG

from airflow_provider_xws import ClaimCompletionsOperator, JobCompletionSensor, LaunchJobOperator, job_completion_asset
from tests.support.sdk import task

RELEASES = Path(__file__).with_name("releases")
START = datetime(2026, 1, 1, tzinfo=UTC)
FIRST_RUN = dict.fromkeys(("logical_date", "run_after"), START + timedelta(hours=2))
SECOND_RUN = dict.fromkeys(("logical_date", "run_after"), START + timedelta(hours=4))
CENTURY_SECONDS = 100 * 365 * 86400
WORKSPACE_IDS = {"eu": "111", "us": "222", "finance": "999"}
DAY = {"date": "2026-01-01", "stage": "prod", "city": "Zürich"}

SALES, RATES = {"databricks_conn_id": "eu", "job_id": 11}, {"databricks_conn_id": "us", "job_id": 22}
# Each fires on `Scene.fire`, still waits after `half_fill`, and fires again on `fill`.
BARRIERS = {
    "one_job": {"jobs": [RATES]},
    "all_of": {"jobs": [SALES, RATES]},
    "any": {"jobs": [SALES | {"if_status": "FAILED"}, RATES], "require": "any"},
    "group_by": {"jobs": [SALES, RATES], "group_by": "date"},
    "window": {"jobs": [SALES, RATES], "since": timedelta(hours=2), "until": timedelta(days=1)},
    "task_key": {"jobs": [SALES | {"task_key": "publish"}, RATES]},
    "job_name": {"jobs": [SALES, {"databricks_conn_id": "us", "job_name": "rates"}]},
    "workspace_id": {
        "jobs": [SALES | {"workspace_id": 111}, {"workspace_id": "222", "job_id": "22"}],
        "workspaces": {222: "us"},
    },
    "filters": {
        "jobs": [
            SALES | {"termination_codes": ["SUCCESS", "CANCELED"], "match_parameters": {"city": "Zürich"}},
            RATES | {"ignore_codes": ["SKIPPED"], "max_age": timedelta(hours=12)},
        ],
        "if_status": "DONE",
        "ignore_codes": ["USER_CANCELED"],
        "match_parameters": {"stage": "prod"},
        "max_age": 86400,
    },
    "reusable": {"jobs": [SALES | {"reusable": True, "max_age": timedelta(days=7)}, RATES]},
    "latest": {
        "jobs": [SALES, RATES],
        "on_backlog": "latest",
        "lookback": timedelta(hours=12),
        "run_as": "admin@example.com",
        "require_same_metastore": True,
        "stuck_after": timedelta(hours=2),
    },
}
# These are recorded with their launch. The others' would differ in nothing but the firing id.
LAUNCHED = ["sensor group_by", "sensor window", "sensor task_key", "asset group_by", "asset task_key"]
CASES = [f"sensor {kind}" for kind in BARRIERS] + [case for case in LAUNCHED if case.startswith("asset")]


def barrier_of(case):
    return BARRIERS[case.split()[1]]


def asset_of(case):
    return job_completion_asset("close inputs", **barrier_of(case), poke_interval=0.2)


def closing(case, *, timeout=0, launch=LaunchJobOperator, before=(None, None), sensor=JobCompletionSensor, **options):
    """The case's DAG. `before` has a `pre_execute` for the task that takes the firing, and one for the launch."""
    with DAG("close", schedule=None) as dag:
        take = {"task_id": "take", "retries": 0, "pre_execute": before[0]}
        if case.startswith("asset"):
            source = ClaimCompletionsOperator(asset=asset_of(case), **take)
        else:
            source = sensor(**barrier_of(case), poke_interval=0.2, timeout=timeout, **take, **options)
        if launch:
            source >> launch(
                task_id="launch", databricks_conn_id="finance", job_id=99, poke_interval=0.2, pre_execute=before[1]
            )
    return dag


def rescheduled(timeout=0, before_poke=None):
    modes = {"deferrable": False, "mode": "reschedule"}
    return closing("sensor window", timeout=timeout, launch=False, before=(before_poke, None), **modes)


def retried_launch():
    """A mapped launch with no firing, which makes two attempts if the job fails."""
    with DAG("alone", schedule=None) as dag:
        LaunchJobOperator.partial(task_id="launch", databricks_conn_id="finance", retries=1).expand(job_id=[99])
    return dag


def hashed_arguments(case):
    """With a fixed window, so that every kind has a window id."""
    return barrier_of(case) | {"since": START, "until": START + timedelta(days=1)}


class Scene:
    def __init__(self, emulator):
        self.workspaces = []
        for conn_id, workspace_id in WORKSPACE_IDS.items():
            self.workspaces.append(emulator.workspace(workspace_id, clock_offset=START - datetime.now(UTC)))
            emulator.connect(conn_id, self.workspaces[-1])
        eu, us, finance = self.workspaces
        self.sales, self.rates = eu.job(11, tasks=["load", "publish"]), us.job(22, name="rates")
        self.close = finance.job(99, run_duration=0)

    def advance(self, hours):
        for workspace in self.workspaces:
            workspace.advance(timedelta(hours=hours))

    def complete(self, job, run_id, hour):
        """The run ends in that hour of the day, and the clocks go on by one."""
        self.advance(hours=1)
        job.complete(end=START + timedelta(hours=hour, minutes=-30), run_id=run_id, parameters=DAY)

    def fire(self):
        self.complete(self.sales, 101, hour=1)
        self.complete(self.rates, 201, hour=2)

    def half_fill(self):
        """The further runs give a cursor one to follow, and one to mark as too recent to be settled."""
        self.complete(self.sales, 102, hour=3)
        self.sales.start(at=START - timedelta(days=5), run_id=100, parameters=DAY)
        self.sales.complete(end=START + timedelta(minutes=179), run_id=103, parameters=DAY)

    def fill(self):
        self.complete(self.rates, 202, hour=4)

    def tokens(self):
        return [token for _, token in self.close.workspace.runs_by_token]


def first_event(path, arguments):
    """That of a trigger which is rebuilt as the triggerer does it."""
    trigger = resolve_name(path)(**arguments)

    async def wait():
        events = trigger.run()
        try:
            return (await asyncio.wait_for(anext(events), 60)).payload
        finally:
            await events.aclose()

    return asyncio.run(wait())


def ring(run_dag, case):
    """The watcher's next event. It runs in a task, from where it can reach Variables."""
    events, watcher = [], asset_of(case).watchers[0].trigger.serialize()
    with DAG("watch", schedule=None) as dag:
        task(lambda: events.append(first_event(*watcher)), task_id="watch")()
    result = run_dag(dag)
    assert events, result
    return events[0]


def inlets(dag):
    """Airflow 3.3 keeps a barrier's state under this asset."""
    return [[asset.name, asset.uri, asset.group] for asset in dag.get_task("take").inlets]


def xcoms(result, task_id):
    """What the task pushed for other tasks to read."""
    keys = ("upstream_completions", "firing_id", "group", "run_id", "period", "missing")
    return {key: value for key in keys if (value := result.xcom(task_id, key)) is not None}


def recordings(name):
    return {folder.name: json.loads((folder / name).read_text()) for folder in sorted(RELEASES.iterdir())}


def dated_closing():
    """Format 2's case: periods, orders, receipts and alerts."""
    jobs = [SALES | {"date_from": "date"}, RATES | {"date_from": "date"}]
    options = {"period": "day", "timezone": "UTC", "due": "01:15", "on_alert": "builtins.dict"}
    with DAG("close", schedule=None) as dag:
        JobCompletionSensor(task_id="take", jobs=jobs, poke_interval=0.2, timeout=0, retries=0, **options)
    return dag


def run_sales_for_the_next_day(scene):
    scene.sales.complete(end=START + timedelta(minutes=179), run_id=104, parameters={"date": "2026-01-02"})


def daily_closing(*, timeout=0, sensor=JobCompletionSensor):
    """Its runs are dated by their start."""
    with DAG("close", schedule=None) as dag:
        options = {"period": "day", "timezone": "UTC", "poke_interval": 0.2, "timeout": timeout, "retries": 0}
        sensor(task_id="take", jobs=[SALES, RATES], **options)
    return dag


def run_at_night(scene, job, run_id, code="SUCCESS", *, day=1):
    """By its schedule, at 22:00. The clocks must have passed that."""
    start = START + timedelta(days=day - 1, hours=22)
    job.complete(code, start=start, end=start + timedelta(minutes=10), run_id=run_id, trigger="PERIODIC")


def complete_the_first_day(scene):
    scene.advance(hours=23)
    run_at_night(scene, scene.sales, 101)
    run_at_night(scene, scene.rates, 201)


def rerun_in_the_morning(scene):
    """Sales fails on the 1st, and somebody runs it again on the 2nd, just before 08:00."""
    scene.advance(hours=32)
    run_at_night(scene, scene.sales, 101, "RUN_EXECUTION_ERROR")
    run_at_night(scene, scene.rates, 201)
    scene.sales.complete(end=START + timedelta(hours=32, minutes=-1), run_id=102, trigger="ONE_TIME")

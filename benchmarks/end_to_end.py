"""The delay from a run's end to run-now in a whole Airflow, beside the peer's, and where it goes."""

import json
import time
from datetime import UTC, datetime
from itertools import pairwise
from statistics import median

from airflow_provider_xws.testing import Emulator, Job, Reply, Request, Run, Workspace
from benchmarks.real import Site, site

OURS = """
from airflow.sdk import DAG
from airflow_provider_xws import JobCompletionSensor, LaunchJobOperator

with DAG("xws_{number}"):
    wait = JobCompletionSensor(task_id="wait", jobs=[{{"databricks_conn_id": "xws", "job_id": {number}}}], since=60)
    wait >> LaunchJobOperator(task_id="go", databricks_conn_id="xws", job_id=10{number}, wait_for_termination=False)
"""

PEER = """
from airflow.providers.databricks.operators.databricks import DatabricksRunNowOperator as RunNow
from airflow.sdk import DAG
from benchmarks.peers import HandWrittenSensor

with DAG("peer_{number}"):
    wait = HandWrittenSensor(task_id="wait", jobs=[("peer", {number})], since_ms=0, poke_seconds=30)
    wait >> RunNow(task_id="go", databricks_conn_id="peer", job_id=10{number}, wait_for_termination=False)
"""


def end_to_end(samples: int = 7) -> dict:
    """From a run's end to run-now. The ends are spread evenly over the peer's poll, and over our fast checks' tick."""
    numbers = range(1, samples + 1)
    emulator = Emulator()
    workspaces = {name: emulator.workspace() for name in ("xws", "peer")}
    polled_at = _note_polls(workspaces["peer"])
    with emulator:
        runs = {(name, n): space.job(n).start() for name, space in workspaces.items() for n in numbers}
        launched = {(name, n): space.job(100 + n) for name, space in workspaces.items() for n in numbers}
        files = {f"{name}_{n}": (OURS if name == "xws" else PEER).format(number=n) for name, n in runs}
        with site(files, workspaces, {}) as running:
            for dag_id in files:
                running.api.wait_for_dag(dag_id)
            running.stop_parsing()
            for dag_id in files:
                running.api.trigger(dag_id)
            deferred = "task_instance WHERE state = 'deferred'"
            running.wait_until(lambda: running.count(deferred) == len(files), "every sensor to wait")
            running.wait_until(lambda: len(polled_at) == samples, "the peer to poll each job")
            delays = {"xws": [], "peer": []}
            for number in numbers:
                share = (number - 0.5) / samples
                time.sleep((3 * share - time.time()) % 3)
                delays["xws"].append(_delay(running, runs["xws", number], launched["xws", number]))
                time.sleep((polled_at[number] + 30 * share - time.time()) % 30)
                delays["peer"].append(_delay(running, runs["peer", number], launched["peer", number]))
            steps = [_steps(running, workspaces["xws"], n, runs["xws", n]) for n in numbers]
    figures = {name: {"median": median(seconds), "all": seconds} for name, seconds in delays.items()}
    return figures | {"steps": {step: [each[step] for each in steps] for step in steps[0]}}


def _note_polls(workspace: Workspace) -> dict[int, float]:
    """When each job's runs were last listed. The official hook sends its arguments as a body."""
    polled_at, handle = {}, workspace.handle

    def noting(request: Request) -> Reply:
        if request.path.endswith("runs/list"):
            polled_at[int(request.query.get("job_id") or json.loads(request.body)["job_id"])] = time.time()
        return handle(request)

    workspace.handle = noting
    return polled_at


def _delay(running: Site, run: Run, downstream: Job) -> float:
    run.finish()
    running.wait_until(lambda: bool(downstream.launched), "run-now")
    return (downstream.launched[0].start_ms - run.end_ms) / 1000


def _steps(running: Site, workspace: Workspace, number: int, run: Run) -> dict[str, float]:
    """The seconds that each step of one of our delays took, by the emulator's log and Airflow's task instances."""
    sensor, launch = (
        running.row(f"SELECT * FROM task_instance WHERE dag_id = 'xws_{number}' AND task_id = '{task_id}'")
        for task_id in ("wait", "go")
    )
    ended, event = datetime.fromtimestamp(run.end_ms / 1000, UTC), sensor.scheduled_dttm

    def requests(since: datetime, path: str, **query: str) -> list[datetime]:
        matching = (each for each in workspace.requests if path in each.path and query.items() <= each.query.items())
        return [each.time for each in matching if each.time >= since]

    reads = requests(ended, "runs/get", run_id=str(run.run_id)) + requests(ended, "runs/list")
    moments = {
        "a read finds the run's end": min(reads),
        "a read makes the firing final": max(at for at in reads if at <= event),
        "the event is stored": event,
        "the sensor is queued": sensor.queued_dttm,
        "the sensor ends": sensor.end_date,
        "the launch starts": launch.start_date,
        "the launch has read its job": requests(launch.start_date, "jobs/get", job_id=str(100 + number))[0],
        "run-now": requests(launch.start_date, "run-now")[0],
    }
    spans = pairwise([ended, *moments.values()])
    return {step: (until - since).total_seconds() for step, (since, until) in zip(moments, spans, strict=True)}

"""Watch a barrier fire, on a real Airflow and three emulated workspaces on 127.0.0.1."""

from __future__ import annotations

import argparse
import json
import shutil
import signal
import tempfile
from contextlib import ExitStack, suppress
from datetime import timedelta
from importlib.metadata import version
from pathlib import Path

from rich.console import Console

from airflow_provider_xws.cli.demo.airflow_api import LocalAirflowError
from airflow_provider_xws.cli.demo.close_past import ClosePast
from airflow_provider_xws.cli.demo.local_airflow import LocalAirflow
from airflow_provider_xws.core.explain.grid import cells_of
from airflow_provider_xws.core.model.errors import ArgumentError
from airflow_provider_xws.core.model.report import Report
from airflow_provider_xws.core.stored import codec
from airflow_provider_xws.core.stored.records import ARMING, REPORT, Published
from airflow_provider_xws.testing import Emulator, Job, Run

SENSOR_DAG, ASSET_DAG, STUCK_DAG = "with_sensor", "with_asset", "stuck"
CLOSE_DAG, CLOSE_ASSET = "daily_close", "daily_close_inputs"
# Enough reads of each workspace that a barrier which was going to fire would have done so.
_READS_TO_SETTLE = 8


class DemoError(Exception):
    """The barrier did not do what the demo says it does."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--keep-ui", action="store_true", help="leave Airflow's UI up until Ctrl-C")


def run(arguments: argparse.Namespace) -> int:
    installed = version("apache-airflow")
    if tuple(map(int, installed.split(".")[:2])) < (3, 3):
        raise ArgumentError(
            f"The demo needs Airflow 3.3 or later, and this is {installed}. "
            "Install this package in a new virtual environment, and run it there."
        )
    console = Console(markup=False, highlight=False, soft_wrap=True)
    try:
        with ExitStack() as cleanup:
            demo = Demo(console, cleanup)
            demo.play()
            if arguments.keep_ui:
                demo.keep_ui()
    except (DemoError, LocalAirflowError) as error:
        Console(stderr=True).out(f"The demo failed: {error}", highlight=False)
        return 1
    console.print("\nAirflow and the workspaces are stopped, and their files are removed.")
    return 0


class Demo:
    """Acts in the workspaces, and checks each thing that it says against them and Airflow's REST API."""

    def __init__(self, console: Console, cleanup: ExitStack) -> None:
        self._console = console
        self._step("Starting three emulated Databricks workspaces and a real Airflow")
        emulator = self._emulator = cleanup.enter_context(Emulator())
        eu, us, finance = emulator.workspace(111), emulator.workspace(222), emulator.workspace(333)
        self._eu_sales = eu.job(11, name="eu_sales")
        self._us_sales = us.job(22, name="us_sales")
        self._closes = {
            SENSOR_DAG: finance.job(98, name="close_by_sensor", run_duration=0),
            ASSET_DAG: finance.job(99, name="close_by_asset", run_duration=0),
        }
        for job in (self._eu_sales, self._us_sales):
            job.complete(start=timedelta(hours=-25), end=timedelta(hours=-24))

        dags = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="xws-demo-")))
        shutil.copy(Path(__file__).with_name("dags.py"), dags)
        connections = {"eu": eu.connection(), "us": us.connection(), "finance": finance.connection()}
        self._airflow = cleanup.enter_context(LocalAirflow(dags, connections=connections))
        self._api = self._airflow.api
        self._result(f"Airflow is up at {self._airflow.url}")

    def play(self) -> None:
        self._step("Two DAGs wait for eu_sales (workspace 111) and us_sales (222), to launch a job in 333")
        self._arm()

        self._step("Both jobs succeeded yesterday")
        self._expect_quiet("old successes do not count")

        self._step("eu_sales succeeds")
        eu_run = self._eu_sales.complete()
        self._expect_quiet("one job alone is not enough")

        self._step("us_sales fails")
        self._us_sales.complete("RUN_EXECUTION_ERROR")
        self._expect_quiet("a failure does not match SUCCESS")

        self._step("us_sales runs again and succeeds")
        us_run = self._us_sales.complete()
        for dag_id, close in self._closes.items():
            self._expect_launch(dag_id, close, causes=[eu_run, us_run])

    def keep_ui(self) -> None:
        self._step("A third DAG waits for three nightly jobs, and one of them failed last night")
        self._get_stuck()
        self._step("A fourth DAG closes the books for each working day, and has weeks of dates to catch up on")
        waiting = self._fill_close()
        self._step(f"Airflow's UI is at {self._airflow.url}")
        self._console.print(f"  Log in as {self._airflow.username} with the password {self._airflow.password}")
        with suppress(KeyboardInterrupt):
            self._console.print(f"  Click Barriers to see why {STUCK_DAG}/wait is waiting.")
            self._console.print(f"  In {CLOSE_ASSET}, watch the dates fire, and waive fx_rates for {waiting}.")
            self._console.print("  Press Ctrl-C to stop.")
            signal.pause()

    def _arm(self) -> None:
        self._api.unpause(ASSET_DAG)
        self._api.unpause(SENSOR_DAG)
        self._sensor_run = self._api.trigger(SENSOR_DAG)
        self._api.wait_for_task(SENSOR_DAG, self._sensor_run, "wait", "deferred")
        self._result(f"{SENSOR_DAG}: its JobCompletionSensor is deferred, and holds no worker")

        self._api.wait_until(lambda: ARMING in self._stored("close_inputs"), "the watcher to arm")
        self._result(f"{ASSET_DAG}: its job_completion_asset is armed, and needs no DAG run to wait")

    def _stored(self, asset_name: str) -> dict[str, object]:
        assets = self._api.request("GET", "/api/v2/assets", name_pattern=asset_name)["assets"]
        [asset_id] = [asset["id"] for asset in assets if asset["name"] == asset_name]
        reply = self._api.request("GET", f"/api/v2/assets/{asset_id}/state-store")
        return {entry["key"]: entry["value"] for entry in reply["asset_state_store"]}

    def _fill_close(self) -> str:
        """Returns the date that waits for a waiver."""
        past = ClosePast(self._emulator)
        books = self._closes[ASSET_DAG].workspace.job(
            97, name="close_books", run_duration=0, run_outcome="DRIVER_ERROR"
        )
        for conn_id, workspace in past.workspaces.items():
            self._api.request("POST", "/api/v2/connections", {"connection_id": conn_id, **workspace.connection()})
        self._api.unpause(CLOSE_DAG)
        self._api.wait_until(lambda: ARMING in self._stored(CLOSE_ASSET), "the close to arm")
        past.catch_up()
        waiting = past.waiting.isoformat()
        failed = self._api.wait_until(lambda: books.launched, "the close of the first date")[0]
        books.recover()
        self._result(f"The close of {failed.parameters['business_date']} has failed, and waits for a clear or a redo")

        def has_failed() -> bool:
            value = self._stored(CLOSE_ASSET).get(REPORT)
            grid = codec.decode(Published, value).report.grid if value else {}
            return "failed" in cells_of(grid.get(waiting, ""))

        self._api.wait_until(has_failed, f"the close to report {waiting}")
        self._result(f"{waiting} is late: fx_rates failed, so it waits for a rerun or a waiver")
        return waiting

    def _get_stuck(self) -> None:
        eu, us = self._eu_sales.workspace, self._us_sales.workspace
        orders, refunds, rates = eu.job(31, name="orders"), us.job(32, name="refunds"), us.job(33, name="fx_rates")
        for nights_ago in (2, 1, 0):
            for job, hours_ago in ((orders, 11), (refunds, 10), (rates, 9)):
                code = "RUN_EXECUTION_ERROR" if job is rates and nights_ago == 0 else "SUCCESS"
                end = -timedelta(days=nights_ago, hours=hours_ago)
                job.complete(code, start=end - timedelta(hours=2), end=end)
        self._api.unpause(STUCK_DAG)
        run_id = self._api.trigger(STUCK_DAG)

        def first_read() -> Report | None:
            report = codec.decode(Published, self._api.xcom(STUCK_DAG, run_id, "wait", "xws_report")).report
            return None if any(job.cause == "unread" for job in report.jobs) else report

        report = self._api.wait_until(first_read, "the triggerer to read the jobs")
        if not report.is_stuck(report.at_ms):
            raise DemoError(f"the barrier should be stuck, but reports: {report}")
        self._result(f"It is stuck. {report.headline} {report.missing[0]}")

    def _expect_quiet(self, reason: str) -> None:
        def reads() -> int:
            return min(job.workspace.requests.total("runs/list") for job in (self._eu_sales, self._us_sales))

        enough = reads() + _READS_TO_SETTLE
        self._api.wait_until(lambda: reads() >= enough, "the triggerer to read both workspaces")
        waiting = self._api.task_state(SENSOR_DAG, self._sensor_run, "wait") == "deferred"
        if not waiting or self._api.runs(ASSET_DAG) or any(job.launched for job in self._closes.values()):
            raise DemoError(f"a barrier stopped waiting, although {reason}.")
        self._result(f"Nothing fires: {reason}")

    def _expect_launch(self, dag_id: str, close: Job, causes: list[Run]) -> None:
        run_id = self._api.wait_until(lambda: self._api.runs(dag_id), f"a run of {dag_id}")[0]["dag_run_id"]
        self._api.wait_for_task(dag_id, run_id, "launch", "success")
        received = [json.loads(run.parameters["upstream_completions"]) for run in close.launched]
        expected = [str(run.run_id) for run in causes]
        if [[entry["run_id"] for entry in completions] for completions in received] != [expected]:
            raise DemoError(f"{close.name} should have run once, for the runs {expected}, but got {received}.")
        self._result(f"{dag_id} launched {close.name} once. The job received upstream_completions:")
        self._console.print_json(data=received[0])

    def _step(self, text: str) -> None:
        self._console.print(f"\n{text}", style="bold")

    def _result(self, text: str) -> None:
        self._console.print(f"  {text}", style="green")

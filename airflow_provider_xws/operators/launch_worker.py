"""A launch's time on a worker: it drives `runtime/launch.py`, keeps the deadline, and cancels when it is killed."""

import asyncio
import threading
import time
from datetime import timedelta
from functools import partial

from airflow_provider_xws.airflow_io.compat import AirflowTaskTimeout, Context
from airflow_provider_xws.airflow_io.connections import run_now, worker_pollers
from airflow_provider_xws.airflow_io.run_changes import RunChanger
from airflow_provider_xws.core.errors import LaunchError
from airflow_provider_xws.core.launch_request import LaunchArguments
from airflow_provider_xws.core.records import LaunchWait
from airflow_provider_xws.core.runs import Run
from airflow_provider_xws.core.times import SECOND, to_ms
from airflow_provider_xws.runtime.cancel import cancel_and_record
from airflow_provider_xws.runtime.launch import Launch, Launcher, NotDone, follow
from airflow_provider_xws.runtime.report import Log
from airflow_provider_xws.runtime.store import Store

JOB_ID_XCOM, RUN_ID_XCOM, RUN_PAGE_XCOM = "job_id", "run_id", "run_page_url"
# The signal may have come while the task held a lock that the cancelling needs.
KILL_PATIENCE_SECONDS = 60


class LaunchWorker:
    def __init__(self, arguments: LaunchArguments, context: Context, store: Store, log: Log) -> None:
        self._arguments = arguments
        self._ti = context["ti"]
        self._store = store
        self._log = log
        self._changer = RunChanger()
        self._launcher: Launcher | None = None
        self._is_killed = False
        self._has_cancelled = False

    def new_wait(self, timeout: timedelta | None, *, until_started: bool) -> LaunchWait:
        return LaunchWait(
            deadline_ms=_now_ms() + to_ms(timeout) if timeout else None,
            until_started=until_started,
            cancel_on_kill=self._arguments.cancel_on_kill,
        )

    async def advance(self, launch: Launch, wait: LaunchWait, *, defers: bool) -> Run | NotDone:
        """Goes on until the task is done or, if it defers, until it has to wait."""
        repair = self._changer.repair if self._arguments.repair_run else None
        async with worker_pollers(self._changer.keep_login) as pollers:
            while True:
                self._stop_if_killed()
                time_left(wait)
                self._launcher = Launcher(launch, wait, self._store, run_now, self._log, repair)
                step = await self._launcher.advance(pollers, self._push)
                self._stop_if_killed()
                if isinstance(step, Run) or defers:
                    return step
                wait = await follow(pollers, launch.conn_id, step, self._arguments.poke_seconds, self._log)

    def on_kill(self) -> None:
        """Airflow calls this from a signal handler, where the task's own loop stands still. Hence the thread."""
        self._is_killed = self._arguments.cancel_on_kill
        if self._is_killed and not self._has_cancelled:
            thread = threading.Thread(target=lambda: asyncio.run(self._cancel()), daemon=True)
            thread.start()
            thread.join(KILL_PATIENCE_SECONDS)

    def _stop_if_killed(self) -> None:
        """On Airflow 3 a task runs on after `on_kill`. It must start nothing more, and may only now know its run."""
        if self._is_killed:
            self.on_kill()
            raise LaunchError("The task was killed. Its next try takes up the firing again.")

    async def _cancel(self) -> None:
        known = self._launcher.attempt if self._launcher else None
        cancel = partial(self._changer.cancel, self._arguments.databricks_conn_id)
        self._has_cancelled = await cancel_and_record(known, self._store, cancel, _now_ms(), self._log)

    def _push(self, run: Run) -> None:
        for key, value in {JOB_ID_XCOM: run.job_id, RUN_ID_XCOM: run.run_id, RUN_PAGE_XCOM: run.url}.items():
            self._ti.xcom_push(key=key, value=value)


def _now_ms() -> int:
    return round(time.time() * SECOND)


def time_left(wait: LaunchWait) -> timedelta | None:
    """Raises if there is none. Airflow 3 does not apply `execution_timeout` to a deferred task."""
    if wait.deadline_ms is None:
        return None
    if (left := timedelta(seconds=wait.deadline_ms / SECOND - time.time())) > timedelta():
        return left
    if not (run_id := wait.attempt and wait.attempt.run_id):
        raise AirflowTaskTimeout("execution_timeout has passed. No run has started.")
    fate = "is being cancelled" if wait.cancel_on_kill else "is not cancelled, and the next try attaches to it"
    raise AirflowTaskTimeout(f"execution_timeout has passed. Run {run_id} {fate}.")

"""A launch's time on a worker: it drives `runtime/launch.py`, keeps the deadline, and cancels when it is killed."""

import asyncio
import json
import threading
import time
from collections.abc import Set
from datetime import timedelta
from functools import partial
from typing import Any

from airflow_provider_xws.airflow_io import sources
from airflow_provider_xws.airflow_io.compat import AirflowFailException, AirflowTaskTimeout, Asset, Context, redacted
from airflow_provider_xws.airflow_io.connections import run_now, worker_pollers
from airflow_provider_xws.airflow_io.run_changes import TRIGGERS_KNOW_A_KILL, RunChanger
from airflow_provider_xws.airflow_io.running import Deferral, host_ms, refuse_loop
from airflow_provider_xws.airflow_io.stores.access import is_task_test, outcome_store, task_store
from airflow_provider_xws.airflow_io.tasks import (
    COMPLETIONS_XCOM,
    DEFERRAL_SLACK,
    JOB_ID_XCOM,
    RUN_ID_XCOM,
    RUN_PAGE_XCOM,
)
from airflow_provider_xws.airflow_io.teams import team_of
from airflow_provider_xws.core.launch.draft import DateTerms, Draft
from airflow_provider_xws.core.launch.request import LaunchArguments, Policy
from airflow_provider_xws.core.model.errors import AccessError, ArgumentError, LaunchError
from airflow_provider_xws.core.model.result import Result
from airflow_provider_xws.core.model.runs import Run
from airflow_provider_xws.core.stored import codec
from airflow_provider_xws.core.stored.records import LAUNCH, Launched, LaunchWait
from airflow_provider_xws.core.times import SECOND, to_ms
from airflow_provider_xws.runtime.cancel import cancel_and_record
from airflow_provider_xws.runtime.launch import Launcher, NotDone, follow, resumed_wait
from airflow_provider_xws.runtime.outcome import OutcomeWriter
from airflow_provider_xws.runtime.reporter import Log
from airflow_provider_xws.runtime.start import FinalError, Launch

# The signal may have come while the task held a lock that the cancelling needs.
KILL_PATIENCE_SECONDS = 60


class LaunchWorker:
    def __init__(self, arguments: LaunchArguments, policy: Policy, context: Context, log: Log) -> None:
        self._arguments = arguments
        self._policy = policy
        self.completions: list[dict[str, str]] = []
        self.period: str | None = None
        self._run: Run | None = None
        self._outcome: OutcomeWriter | None = None  # a firing with no cursor is not followed
        self._context, self._ti = context, context["ti"]
        self._store = task_store(context)
        self._log = log
        self._changer = RunChanger()
        self._launcher: Launcher | None = None
        self._is_killed = False
        self._has_cancelled = False

    @property
    def run_id(self) -> int | None:
        return self._run.run_id if self._run else None

    @property
    def launched(self) -> dict[str, str] | None:
        """Its run, in the shape of a completion."""
        if not (self._run and self._launcher):
            return None
        ids = {"workspace_id": self._launcher.workspace_id, "job_id": self._run.job_id, "run_id": self._run.run_id}
        return {name: str(value) for name, value in (ids | {"period": self.period}).items() if value}

    def run(self, task: Any, inherited: Set[str], event: object) -> Deferral | None:
        """None once the task is done. `inherited` has its task parameters that came from `default_args`."""
        if is_task_test():
            asyncio.run(self._show(self._launch(task, inherited)))
            return None
        timeout = task.execution_timeout
        wait = LaunchWait(
            deadline_ms=host_ms() + to_ms(timeout) if timeout else None,
            until_started=not task.wait_for_termination,
            cancel_on_kill=self._arguments.cancel_on_kill,
        )
        try:
            launch = self._launch(task, inherited)
            step = asyncio.run(self._advance(launch, resumed_wait(event, wait), defers=task.deferrable))
            if isinstance(step, NotDone):
                return self._deferral(step)
        except (AccessError, ArgumentError, LaunchError) as error:
            asyncio.run(self._say("failed"))
            self._store.archive(LAUNCH)
            if isinstance(error, FinalError):
                raise AirflowFailException(str(error)) from error
            raise
        except AirflowTaskTimeout:
            self.on_kill()  # not every Airflow 3 calls it
            raise
        asyncio.run(self._say("succeeded" if task.wait_for_termination else "started"))
        self._store.archive(LAUNCH)
        self._emit(task, launch.firing_id, step)
        self._log.info("Run %s is %s. %s", step.run_id, step.code or "under way", step.url)
        return None

    def _launch(self, task: Any, inherited: Set[str]) -> Launch:
        arguments, context, ti = self._arguments, self._context, self._ti
        refuse_loop(context)
        sends_firing = arguments.list_name or arguments.period_parameter
        is_optional = not sends_firing and sources.can_do_without_firing(task)
        source = sources.source_of(task, is_optional=is_optional)
        firing = sources.firing_of(source, context, is_optional=is_optional or is_task_test())
        map_index = -1 if ti.map_index is None else ti.map_index
        if isinstance(firing.followed, dict):
            launched = codec.decode(Launched, firing.followed)
            self._outcome = OutcomeWriter(launched, ti.task_id, map_index, outcome_store(launched.barrier), self._log)
        periods = [] if firing.completions is None else sources.periods_of(source, context)
        if is_task_test() and source is not None and firing.completions is None:
            self._log.warning("Task %r has not fired in this DAG run, so the list is empty.", source.task_id)
            firing = firing._replace(completions=[])
            periods = ["<the firing's period>"] if sources.given_arguments(source).get("period") else []
        dates = None
        if arguments.period_parameter:
            periods, dates = [sources.only_period(source, periods)], DateTerms(arguments.period_parameter)
        elif periods and not task.needs_no_date:
            dates = DateTerms(None, sources.date_names(source, context))
        elif firing.completions is not None and not task.needs_no_date:
            dates = sources.group_terms(source)
        self.completions, self.period = firing.completions or [], periods[0] if len(periods) == 1 else None
        if task.publishes and ti.map_index is not None and ti.map_index >= 0:
            raise ArgumentError(
                "publishes: a mapped launch would say that the period is closed while its other runs go on. Nothing "
                "was launched. Move publishes to a launch that follows the mapped one."
            )
        if task.publishes and not self.period:
            raise ArgumentError(
                "publishes needs one period, for its event's partition key. Nothing was launched. Put a sensor or a "
                "claim with `period` upstream, or give the asset in `outlets`."
            )
        ti.xcom_push(key=COMPLETIONS_XCOM, value=self.completions)
        draft = Draft(
            arguments,
            firing.completions,
            period=self.period,
            dates=dates,
            params={**context["params"]},
            conf=context["dag_run"].conf or {},
            inherited=inherited,
            dag_run=ti.run_id,
        )
        return Launch(
            conn_id=arguments.databricks_conn_id,
            job=arguments.job,
            request=draft,
            firing_id=firing.id,
            task=(ti.dag_id, ti.task_id, map_index),
            clears=ti.max_tries,
            policy=self._policy,
            window_run=ti.run_id if firing.is_window else "",
            is_first_try=ti.try_number <= 1,
        )

    async def _show(self, launch: Launch) -> None:
        async with worker_pollers() as pollers:
            client = await pollers.client(launch.conn_id)
            job_id = (await client.job(launch.job)).job_id
            request, remarks = launch.request.for_run(await client.job_settings(job_id))
        for remark in remarks:
            self._log.warning("%s", remark)
        shown = redacted(json.dumps({"job_id": job_id, **request}, ensure_ascii=False))
        self._log.warning("This is `airflow tasks test`, so nothing is started. A DAG run would send: %s", shown)

    async def _say(self, result: Result) -> None:
        if self._outcome:
            await self._outcome.write(result, self._run, host_ms())

    def _emit(self, task: Any, firing_id: str, run: Run) -> None:
        """Airflow sends these events once the task has succeeded."""
        extra = {"firing_id": firing_id, "job_id": run.job_id, "run_id": run.run_id, "run_page_url": run.url}
        extra |= {"period": self.period} if self.period else {}
        for asset in (outlet for outlet in task.outlets if isinstance(outlet, Asset)):
            event: Any = self._context["outlet_events"][asset]
            event.extra = extra | dict(event.extra)
            if asset == task.publishes:
                event.add_partitions(self.period)

    def _deferral(self, step: NotDone) -> Deferral:
        if self._arguments.cancel_on_kill and not TRIGGERS_KNOW_A_KILL:
            self._log.warning(
                "Before Airflow 3.4 a deferred task cannot know that it was killed, so cancel_on_kill acts only on "
                "execution_timeout. Give deferrable=False to cancel on a kill too."
            )
        arguments = {
            "databricks_conn_id": self._arguments.databricks_conn_id,
            "run_id": None if team_of(self._context) else step.run_id,  # with none, it only wakes the task
            "poke_interval": self._arguments.poke_seconds,
            "resume": codec.to_text(step.wait),
        }
        left = _time_left(step.wait)
        return Deferral(arguments, left and left + DEFERRAL_SLACK)

    async def _advance(self, launch: Launch, wait: LaunchWait, *, defers: bool) -> Run | NotDone:
        """Goes on until the task is done or, if it defers, until it has to wait."""
        async with worker_pollers(self._changer.keep_login) as pollers:
            while True:
                self._stop_if_killed()
                _time_left(wait)
                self._launcher = Launcher(launch, wait, self._store, run_now, self._log, self._changer.repair)
                step = await self._launcher.advance(pollers, self._push)
                self._stop_if_killed()
                if isinstance(step, NotDone):
                    await self._say("running")
                if isinstance(step, Run) or defers:
                    return step
                wait = await follow(pollers, launch.conn_id, step, self._arguments.poke_seconds, self._log)

    def on_kill(self) -> None:
        """Airflow calls this from a signal handler, where the task's own loop stands still. Hence the thread."""
        self._is_killed = self._arguments.cancel_on_kill and not is_task_test()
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
        self._has_cancelled = await cancel_and_record(known, self._store, cancel, host_ms(), self._log, self._policy)

    def _push(self, run: Run) -> None:
        self._run = run
        for key, value in {JOB_ID_XCOM: run.job_id, RUN_ID_XCOM: run.run_id, RUN_PAGE_XCOM: run.url}.items():
            self._ti.xcom_push(key=key, value=value)


def _time_left(wait: LaunchWait) -> timedelta | None:
    """Raises if there is none. Airflow 3 does not apply `execution_timeout` to a deferred task."""
    if wait.deadline_ms is None:
        return None
    if (left := timedelta(seconds=wait.deadline_ms / SECOND - time.time())) > timedelta():
        return left
    if not (run_id := wait.attempt and wait.attempt.run_id):
        raise AirflowTaskTimeout("execution_timeout has passed. No run has started.")
    fate = "is being cancelled" if wait.cancel_on_kill else "is not cancelled, and the next try attaches to it"
    raise AirflowTaskTimeout(f"execution_timeout has passed. Run {run_id} {fate}.")

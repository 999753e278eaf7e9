"""The task that waits for a firing."""

import asyncio
import json
import sys
import time
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, NoReturn

from airflow_provider_xws.compat import (
    DAG,
    AirflowFailException,
    AirflowRescheduleException,
    AirflowSensorTimeout,
    AirflowSkipException,
    BaseOperator,
    BaseSensorOperator,
    Context,
    is_deferral_timeout,
    poke_until_done,
    run_after_ms,
)
from airflow_provider_xws.connections import worker_hub
from airflow_provider_xws.core.arguments import BarrierArguments, WindowArguments
from airflow_provider_xws.core.errors import AccessError, ArgumentError
from airflow_provider_xws.core.spec import Barrier, BarrierOptions, Duration, Upstream
from airflow_provider_xws.core.times import SECOND, to_ms
from airflow_provider_xws.core.values import parse, parse_early
from airflow_provider_xws.delivery.claim import claim, keep_progress
from airflow_provider_xws.delivery.narrator import Narrator
from airflow_provider_xws.delivery.records import Published, Store, load
from airflow_provider_xws.delivery.waiting import (
    Fired,
    Wait,
    check,
    fired_in,
    timeout_message,
    window_progress,
)
from airflow_provider_xws.state import BARRIER_XCOM, REPORT_XCOM, barrier_store, sensor_inlets, sensor_name, task_store
from airflow_provider_xws.tasks import (
    FiringSource,
    as_only_writer,
    claimant_of,
    failing_at_once,
    hand_on,
    has_template,
    is_template,
)
from airflow_provider_xws.triggers import JobCompletionTrigger
from airflow_provider_xws.watching.watch import Look, Watch

# The trigger keeps the deadline, and can say what was missing. Airflow's own is for when no triggerer runs.
DEFERRAL_SLACK = timedelta(seconds=60)


class JobCompletionSensor(BaseSensorOperator, FiringSource):
    """Waits until every one of `jobs` has newly completed, and returns `upstream_completions`.

    Without `since` it keeps a cursor, and each firing goes to exactly one DAG run. With `since` it has no state,
    and takes the first firing in its window. docs/reference.md describes the arguments.
    """

    template_fields: Sequence[str] = (
        "jobs",
        "since",
        "until",
        "if_status",
        "workspaces",
        "match_parameters",
        "run_as",
    )
    template_fields_renderers = {"jobs": "json"}  # noqa: RUF012

    def __init__(
        self,
        *,
        jobs: Sequence[Upstream],
        if_status: str = "SUCCESS",
        since: datetime | Duration | str | None = None,
        until: datetime | Duration | str | None = None,
        workspaces: Mapping[int, str] | Mapping[str, str] | None = None,
        poke_interval: Duration = 30,
        on_backlog: str = "each",
        lookback: Duration = timedelta(hours=48),
        run_as: str | None = None,
        require_same_metastore: bool = False,
        require: str | None = None,
        match_parameters: Mapping[str, object] | None = None,
        max_age: Duration | None = None,
        group_by: str | None = None,
        ignore_codes: Sequence[str] | None = None,
        stuck_after: Duration | None = None,
        fail_on_mismatch: bool = False,
        deferrable: bool = True,
        retries: int = 3,
        **kwargs: Any,
    ) -> None:
        kwargs = as_only_writer(kwargs) if since is None else kwargs
        super().__init__(poke_interval=poke_interval, retries=retries, **kwargs)
        self.jobs = jobs
        self.if_status = if_status
        self.since = since
        self.until = until
        self.workspaces = workspaces
        self.on_backlog = on_backlog
        self.lookback = lookback
        self.run_as = run_as
        self.require_same_metastore = require_same_metastore
        self.require = require
        self.match_parameters = match_parameters
        self.max_age = max_age
        self.group_by = group_by
        self.ignore_codes = ignore_codes
        self.stuck_after = stuck_after
        self.fail_on_mismatch = fail_on_mismatch
        self.deferrable = deferrable
        self._keeps_cursor = since is None
        self._refuse_early()
        if isinstance(workspaces, Mapping):  # Airflow sorts the keys as it stores the DAG
            self.workspaces = {str(workspace_id): conn_id for workspace_id, conn_id in workspaces.items()}
        self._declare_state()

    @property
    def dag(self) -> DAG:
        return super().dag

    @dag.setter
    def dag(self, dag: DAG | None) -> None:
        BaseSensorOperator.dag.fset(self, dag)  # type: ignore[attr-defined]
        self._declare_state()

    def _declare_state(self) -> None:
        """A task reaches an asset's state through an inlet. Its DAG may be set at any time."""
        if getattr(self, "_keeps_cursor", False) and self.get_dag():
            missing = [asset for asset in sensor_inlets(self.dag_id, self.task_id) if asset not in self.inlets]
            self.inlets = [*self.inlets, *missing]

    def _given(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in ("jobs", *BarrierOptions.__annotations__)}

    def _refuse_early(self) -> None:
        for name, value in self._given().items():
            if name not in self.template_fields and has_template(value):
                raise ArgumentError(f"{name} is not templated; give a plain value")
        parse_early(WindowArguments, {"since": self.since, "until": self.until}, is_template)
        arguments = parse_early(BarrierArguments, self._given(), is_template)
        for doubt in arguments.doubts() if arguments and not has_template(self.jobs) else ():
            self.log.warning("Task %r: %s", self.task_id, doubt)
        entries = [job for job in self.jobs if isinstance(job, Mapping)] if isinstance(self.jobs, list | tuple) else []
        if self._keeps_cursor and has_template([self.match_parameters, *(j.get("match_parameters") for j in entries)]):
            raise ArgumentError(
                "A template in match_parameters needs since, or each DAG run would reset the cursor. "
                "Add since, or use group_by."
            )
        if self.fail_on_mismatch and (self.group_by or str(self.require).strip().lower() == "any"):
            other = "group_by" if self.group_by else "require='any'"
            raise ArgumentError(f"fail_on_mismatch contradicts {other}, where one run holds up no other; drop one")
        if self.deferrable and self.exponential_backoff:
            raise ArgumentError("exponential_backoff has no meaning with deferrable=True; drop it")

    def execute(self, context: Context) -> Any:
        with failing_at_once():
            self._prepare(context)
            self._warn_of_doubts()
            context["ti"].xcom_push(key=BARRIER_XCOM, value=self._rendered())
            now_ms = round(time.time() * SECOND)
            memos = task_store(context) if self._reschedules else None
            remembered = asyncio.run(load(memos, _memo(context), Wait)) if memos else None
            self._wait = remembered or Wait(
                started_ms=now_ms,
                deadline_ms=now_ms + round(self.timeout * SECOND),
                fail_on_mismatch=self.fail_on_mismatch,
                progress=None if self._keeps_cursor else window_progress(self._barrier),
            )
            try:
                poke_until_done(self, context)
            except AirflowSensorTimeout:
                self._time_out(self._why)
            finally:
                if memos and not isinstance(sys.exception(), AirflowRescheduleException):
                    memos.delete(_memo(context))
            return self._completions

    def poke(self, context: Context) -> bool:
        outcome = asyncio.run(self._check(context))
        if isinstance(outcome, Fired):
            self._completions = hand_on(context, outcome, self.log)
            if outcome.backlog and self._keeps_cursor:
                self.log.warning(
                    "%s more firings are waiting, and each takes a DAG run. If this DAG runs less often than its "
                    "upstreams, give `since` or on_backlog='latest'.",
                    outcome.backlog,
                )
            return True

        context["ti"].xcom_push(key=REPORT_XCOM, value=Published(report=outcome.report()).to_json())
        self._why = timeout_message(outcome)
        left = timedelta(milliseconds=(self._wait.deadline_ms or 0) - outcome.at_ms)
        if outcome.verdict.closed or left <= timedelta():
            self._time_out(self._why)
        if self.deferrable:
            trigger = JobCompletionTrigger(**self._rendered(), resume=self._wait.model_dump_json())
            self.defer(trigger=trigger, method_name="execute_complete", timeout=left + DEFERRAL_SLACK)
        if self._reschedules:
            asyncio.run(task_store(context).set(_memo(context), self._wait.to_json()))
        return False

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        if is_deferral_timeout(next_method, next_kwargs):
            report = context["ti"].xcom_pull(
                task_ids=self.task_id, key=REPORT_XCOM, map_indexes=context["ti"].map_index
            )
            last = f" When last seen: {Published.from_json(report).report}" if report else ""
            self._time_out(f"Timed out, with no word from the trigger. Check that a triggerer is running.{last}")
        # The base sensor would let `soft_fail` turn every error into a skip.
        try:
            with failing_at_once():
                return BaseOperator.resume_execution(self, next_method, next_kwargs, context)
        except AirflowFailException as error:
            if self.never_fail:
                raise AirflowSkipException(str(error)) from error
            raise

    def execute_complete(self, context: Context, event: dict[str, Any]) -> Any:
        if event["status"] == "error":
            raise AccessError(event["message"])
        self._prepare(context)
        self._wait = Wait.from_json(json.loads(event["resume"]))
        if event["status"] == "timeout":
            if self._keeps_cursor:
                asyncio.run(keep_progress(self._store(context), self._wait.progress))
            self._time_out(event["message"])
        self.deferrable = True  # even if the DAG has been edited meanwhile
        self.poke(context)
        return self._completions

    @property
    def _reschedules(self) -> bool:
        return bool(self.reschedule and not self.deferrable)

    def _prepare(self, context: Context) -> None:
        run = context["dag_run"]
        anchor_ms = to_ms(run.data_interval_end) if run.data_interval_end else run_after_ms(run)
        times = parse(WindowArguments, {"since": self.since, "until": self.until})
        if times.since is None and not self._keeps_cursor:
            raise ArgumentError("since rendered as None. Correct its template.")
        self._arguments = parse(BarrierArguments, self._given())
        self._barrier: Barrier = self._arguments.barrier(times.window(anchor_ms))

    def _warn_of_doubts(self) -> None:
        for doubt in self._arguments.doubts():
            self.log.warning("%s", doubt)
        bounded = self.group_by or any(target.filter.max_age_ms for target in self._barrier.targets)
        timetable = self.dag.timetable
        on_a_clock = timetable.can_be_scheduled and type(timetable).__name__ not in _NOT_ON_A_CLOCK
        if self._keeps_cursor and on_a_clock and not bounded:
            self.log.warning(
                "This sensor keeps a cursor on a time schedule. If it arms between two upstreams, it pairs each "
                "day's run with the day before's for good. Give `since`, `max_age` or `group_by`."
            )

    def _store(self, context: Context) -> Store:
        return barrier_store(context, sensor_name(self.dag_id, self.task_id))

    async def _check(self, context: Context) -> Fired | Look:
        barrier, wait = self._barrier, self._wait
        async with Watch(worker_hub(), barrier) as watch:
            narrator = Narrator(watch.hub, self.log)
            if self._keeps_cursor:
                claimant = claimant_of(context)
                return await claim(watch, self._store(context), claimant, wait, narrator)
            if fired := fired_in(barrier, wait.progress):
                return fired
            look = await check(watch, wait, narrator)
            return fired_in(barrier, wait.progress) or look

    def _rendered(self) -> dict[str, Any]:
        """The barrier's arguments as plain JSON, with this DAG run's window."""
        window = self._barrier.window
        return {**json.loads(self._arguments.as_json()), **(window.as_arguments() if window else {})}

    def _time_out(self, message: str) -> NoReturn:
        raise (AirflowSkipException if self.soft_fail or self.never_fail else AirflowSensorTimeout)(message)


_NOT_ON_A_CLOCK = {"ContinuousTimetable", "OnceTimetable", "AssetTriggeredTimetable", "DatasetTriggeredTimetable"}


def _memo(context: Context) -> str:
    """The key under which a rescheduled try remembers its wait."""
    return f"xws_wait_{context['ti'].try_number}"

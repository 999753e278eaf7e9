"""The task that waits for a firing."""

import asyncio
import json
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import date, datetime, timedelta, tzinfo
from typing import Any, NoReturn

from airflow_provider_xws.airflow_io.callbacks import task_channel
from airflow_provider_xws.airflow_io.compat import (
    DAG,
    AirflowFailException,
    AirflowRescheduleException,
    AirflowSensorTimeout,
    AirflowSkipException,
    AirflowTaskTimeout,
    BaseOperator,
    BaseSensorOperator,
    Context,
    is_deferral_timeout,
    poke_until_done,
    run_after_ms,
)
from airflow_provider_xws.airflow_io.connections import worker_pollers
from airflow_provider_xws.airflow_io.schedules import cron_of, is_on_a_clock
from airflow_provider_xws.airflow_io.stores import BARRIER_XCOM, REPORT_XCOM, sensor_inlets, task_records, task_store
from airflow_provider_xws.airflow_io.tasks import (
    DEFERRAL_SLACK,
    FiringSource,
    KeepsPlainText,
    as_only_writer,
    claimant_of,
    failing_at_once,
    has_template,
    importable_callback,
    is_template,
    push_firing,
    warn_of_task_test,
    without_defaults,
)
from airflow_provider_xws.core import codec
from airflow_provider_xws.core.alerts.callback import OnAlert
from airflow_provider_xws.core.arguments import (
    WINDOW_ARGUMENTS,
    BarrierArguments,
    Duration,
    Holidays,
    Upstream,
    WindowArguments,
)
from airflow_provider_xws.core.errors import ArgumentError
from airflow_provider_xws.core.periods.arguments import PeriodArguments
from airflow_provider_xws.core.protocol import waiting
from airflow_provider_xws.core.protocol.claiming import Fired
from airflow_provider_xws.core.records import Published, Wait
from airflow_provider_xws.core.report import Report
from airflow_provider_xws.core.spec import Barrier
from airflow_provider_xws.core.times import SECOND, to_ms
from airflow_provider_xws.core.values import parse, parse_early
from airflow_provider_xws.runtime.claim import NotFired, check_window, claim_firing, hand_over, resume, with_alerts
from airflow_provider_xws.runtime.store import BarrierRecords, read
from airflow_provider_xws.runtime.wait import Timeout
from airflow_provider_xws.triggers import JobCompletionTrigger


class JobCompletionSensor(KeepsPlainText, BaseSensorOperator, FiringSource):
    """Waits until every one of `jobs` has newly completed, and returns `upstream_completions`.

    Without `since` it remembers what it has used, and each firing goes to exactly one DAG run. Runs that ended before
    its first check do not count. With `since` it has no state, and takes the first firing in its window.
    With `period` it fires once for each hour, day, week or month; with `for_date` too, for just one, and has no state.
    A duration is a timedelta, or seconds.

    :param jobs: the 1 to 100 upstream jobs to wait for, each an `Upstream`. (templated)
    :param if_status: how a run must end to count: "SUCCESS", "FAILED" or "DONE". (templated)
    :param since: count runs that end from this time on, or from this long before the DAG run. (templated)
    :param until: count runs that end before this time, or before this long after the DAG run. (templated)
    :param workspaces: the connection for each workspace id, where `jobs` give no connection. (templated)
    :param poke_interval: the longest that a healthy workspace goes unread.
    :param on_backlog: where several firings are ready, "each" takes the oldest, and "latest" the newest.
    :param lookback: how long before the cursor, or `since`, a run may have started and still be found.
    :param run_as: refuse to wait unless every connection logs in as this identity. (templated)
    :param require_same_metastore: refuse to wait unless all the workspaces share a metastore.
    :param require: "all" (the default) waits for every job, and "any" fires on each completion.
    :param match_parameters: only runs with these job parameters count. (templated, with `since`)
    :param max_age: a completion that is older than this, when the last job ends, does not count.
    :param group_by: a job parameter, such as a date. Only runs with the same value are paired.
    :param ignore_codes: termination codes that never count.
    :param stuck_after: warn once it has waited this long.
    :param on_alert: whom to tell if it is at risk, late, outdated, stuck or blocked: an `AsyncCallback`, or a notifier
        class, a function or its dotted path, alone or in a pair with keyword arguments.
    :param period: "hour", "day", "week" or "month". It then pairs runs by their dates, and fires once for each.
    :param timezone: the IANA name of the zone in which periods begin and end. `period` needs it.
    :param days: the working days of the week, as in "MON-FRI". No hour or day is expected on another.
    :param holidays: days off: dates, and codes of the `holidays` package such as "DE-HE" or "XECB".
    :param due: when a period should have fired: "18:00", "D+1 07:00", "B+3 12:00", or a duration after its end.
    :param on_rerun: when a job runs again for a period that has fired, "report" (the default) that, or "refire".
    :param for_date: wait for the one period of this label, date or time, and keep no cursor. (templated)
    :param fail_on_mismatch: fail once a missing job's latest run does not match, and none is active.
    :param deferrable: wait in the triggerer. With False, it works in poke and reschedule mode.
    :param retries: as for any task. A retry takes the same firing again.
    """

    template_fields: Sequence[str] = (
        "jobs",
        "since",
        "until",
        "for_date",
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
        on_alert: OnAlert | None = None,
        period: str | None = None,
        timezone: str | tzinfo | None = None,
        days: str | None = None,
        holidays: Holidays | None = None,
        due: str | Duration | None = None,
        on_rerun: str | None = None,
        for_date: date | str | None = None,
        fail_on_mismatch: bool = False,
        deferrable: bool = True,
        retries: int = 3,
        **kwargs: Any,
    ) -> None:
        dated = {"timezone": timezone, "days": days, "holidays": holidays, "due": due, "on_rerun": on_rerun}
        if period is None:  # these are common names in `default_args`, where they are meant for other tasks
            dated = without_defaults(dated, kwargs)
            for_date = without_defaults({"for_date": for_date}, kwargs).get("for_date")
        keeps_cursor = since is None and for_date is None
        kwargs = as_only_writer(kwargs) if keeps_cursor else kwargs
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
        self._on_alert = importable_callback(on_alert)
        self._period_arguments = {"period": period, **dated}  # a subclass may have attributes with these names
        self.for_date = for_date
        self.fail_on_mismatch = fail_on_mismatch
        self.deferrable = deferrable
        self._keeps_cursor = keeps_cursor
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

    def given_arguments(self) -> dict[str, Any]:
        """Its barrier's arguments, less those of the window."""
        names = [
            name for name in BarrierArguments.model_fields if name not in (*PeriodArguments.model_fields, "on_alert")
        ]
        return {name: getattr(self, name) for name in names} | self._period_arguments | {"on_alert": self._on_alert}

    def known_arguments(self) -> BarrierArguments | None:
        return parse_early(BarrierArguments, self.given_arguments(), is_template)

    def _refuse_early(self) -> None:
        for name, value in self.given_arguments().items():
            if name not in (*self.template_fields, "on_alert") and has_template(value):
                raise ArgumentError(f"{name} is not templated; give a plain value")
        parse_early(WindowArguments, {"since": self.since, "until": self.until}, is_template)
        arguments, period = self.known_arguments(), self._period_arguments["period"]
        if arguments and (period or self.for_date is not None):  # any date will do in a template's place
            arguments.window(self._times() | ({"for_date": "2026-12-24T12:00"} if has_template(self.for_date) else {}))
        for doubt in arguments.doubts() if arguments and not has_template(self.jobs) else ():
            self.log.warning("Task %r: %s", self.task_id, doubt)
        entries = [job for job in self.jobs if isinstance(job, Mapping)] if isinstance(self.jobs, list | tuple) else []
        if self._keeps_cursor and has_template([self.match_parameters, *(j.get("match_parameters") for j in entries)]):
            raise ArgumentError(
                "A template in match_parameters needs since, or each DAG run would reset the cursor. "
                "Add since or for_date, or use group_by."
            )
        if self.fail_on_mismatch and (self.group_by or str(self.require).strip().lower() == "any"):
            other = "group_by" if self.group_by else "require='any'"
            raise ArgumentError(f"fail_on_mismatch contradicts {other}, where one run holds up no other; drop one")
        if self.fail_on_mismatch and period and self._keeps_cursor:
            raise ArgumentError("fail_on_mismatch with period needs for_date, since one period holds up no other")
        if self.deferrable and self.exponential_backoff:
            raise ArgumentError("exponential_backoff has no meaning with deferrable=True; drop it")

    def execute(self, context: Context) -> Any:
        with self._reporting_ending(context), failing_at_once():
            self._prepare(context)
            self._warn_of_doubts()
            context["ti"].xcom_push(key=BARRIER_XCOM, value=self._rendered())
            if why := waiting.why_skipped(self._barrier):
                raise AirflowSkipException(why)
            self._wait = self._remembered_wait(context) or self._new_wait()
            self._may_hand_over = self.deferrable
            try:
                poke_until_done(self, context)
            except AirflowSensorTimeout:
                self._time_out(self._timeout)
            finally:
                if self._reschedules and not isinstance(sys.exception(), AirflowRescheduleException):
                    task_store(context).delete(_wait_key(context))
            return self._completions

    def poke(self, context: Context) -> bool:
        outcome = asyncio.run(self._check(context, may_hand_over=self._may_hand_over))
        if isinstance(outcome, Fired):
            self._completions = self._push(outcome, context)
            return True

        self._wait, self._timeout = outcome.wait, outcome.timeout
        context["ti"].xcom_push(key=REPORT_XCOM, value=codec.encode(Published(report=outcome.report)))
        if outcome.is_over:
            self._time_out(outcome.timeout)
        if self.deferrable:
            trigger = JobCompletionTrigger(**self._rendered(), resume=codec.to_text(self._wait))
            left = timedelta(milliseconds=(self._wait.deadline_ms or 0) - outcome.report.at_ms)
            self.defer(trigger=trigger, method_name="execute_complete", timeout=left + DEFERRAL_SLACK)
        if self._reschedules:
            asyncio.run(task_store(context).set(_wait_key(context), codec.encode(self._wait)))
        return False

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        # The base sensor would let `soft_fail` turn every error into a skip.
        try:
            with self._reporting_ending(context), failing_at_once():
                if is_deferral_timeout(next_method, next_kwargs):
                    return self._last_check(context)
                return BaseOperator.resume_execution(self, next_method, next_kwargs, context)
        except AirflowFailException as error:
            if self.never_fail:
                raise AirflowSkipException(str(error)) from error
            raise

    def execute_complete(self, context: Context, event: dict[str, Any]) -> Any:
        self._prepare(context)
        self.deferrable = True  # even if the DAG has been edited meanwhile
        outcome = asyncio.run(resume(event, self._records(context) if self._keeps_cursor else None))
        if isinstance(outcome, Timeout):
            self._time_out(outcome)
        self._wait, self._may_hand_over = outcome, False
        self.poke(context)
        return self._completions

    @contextmanager
    def _reporting_ending(self, context: Context) -> Iterator[None]:
        """Adds why it failed or skipped to its last report, for the page and `xws status`."""
        try:
            yield
        except (AirflowFailException, AirflowSkipException, AirflowSensorTimeout, AirflowTaskTimeout) as error:
            with suppress(Exception):  # nothing may take that error's place
                ti = context["ti"]
                last = ti.xcom_pull(task_ids=ti.task_id, key=REPORT_XCOM, map_indexes=ti.map_index)
                report = codec.decode(Published, last).report if last else Report(round(time.time() * SECOND), "", ())
                ti.xcom_push(key=REPORT_XCOM, value=codec.encode(Published(report=report.ended_by(str(error)))))
            raise

    def _last_check(self, context: Context) -> list[dict[str, str]]:
        """For when Airflow ends the deferral. Perhaps nobody has read the jobs at all."""
        silence = "with no word from the trigger. Check that a triggerer is running."
        self._prepare(context)
        self._wait = replace(self._new_wait(), fail_on_mismatch=False)
        outcome = asyncio.run(self._check(context))
        if isinstance(outcome, NotFired):
            context["ti"].xcom_push(key=REPORT_XCOM, value=codec.encode(Published(report=outcome.report)))
            self._time_out(Timeout(f"Timed out, {silence} {outcome.report}"))
        self.log.warning("It found a firing as its time ran out, %s", silence)
        return self._push(outcome, context)

    def _push(self, fired: Fired, context: Context) -> list[dict[str, str]]:
        completions = push_firing(context, fired, self.log)
        if fired.backlog and self._keeps_cursor and not fired.firing.period:
            self.log.warning(
                "At least %s more firings are waiting, and each takes a DAG run. If this DAG runs less often than "
                "its upstreams, give `since` or on_backlog='latest'.",
                fired.backlog,
            )
        return completions

    @property
    def _reschedules(self) -> bool:
        return bool(self.reschedule and not self.deferrable)

    def _prepare(self, context: Context) -> None:
        run = context["dag_run"]
        anchor_ms = to_ms(run.data_interval_end) if run.data_interval_end else run_after_ms(run)
        if self.since is None and self.for_date is None and not self._keeps_cursor:
            name = "for_date" if self._period_arguments["period"] else "since"
            raise ArgumentError(f"{name} rendered as None. Correct its template.")
        self._arguments = parse(BarrierArguments, self.given_arguments())
        window = self._arguments.window(self._times(), anchor_ms, None if self.since is None else cron_of(self.dag))
        self._barrier: Barrier = self._arguments.barrier(window and window._replace(dag_run=run.run_id))

    def _times(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in WINDOW_ARGUMENTS}

    def _warn_of_doubts(self) -> None:
        for doubt in self._arguments.doubts():
            self.log.warning("%s", doubt)
        bounded = self._barrier.has_groups or any(target.filter.max_age_ms for target in self._barrier.targets)
        if self._keeps_cursor and is_on_a_clock(self.dag) and not bounded:
            self.log.warning(
                "This sensor keeps a cursor on a time schedule. If it arms between two upstreams, it pairs each "
                "day's run with the day before's for good. Give `since`, `max_age` or `group_by`."
            )
        warn_of_task_test(self.log)

    def _remembered_wait(self, context: Context) -> Wait | None:
        key = _wait_key(context)
        return asyncio.run(read(task_store(context), {key: Wait}))[key] if self._reschedules else None

    def _new_wait(self) -> Wait:
        now_ms = round(time.time() * SECOND)
        limit = self._execution_limit or timedelta(seconds=self.timeout)
        return waiting.new_wait(self._barrier, now_ms, now_ms + to_ms(limit), fail_on_mismatch=self.fail_on_mismatch)

    @property
    def _execution_limit(self) -> timedelta | None:
        """`execution_timeout`, where it comes before `timeout`. Airflow does not apply it to a deferred task."""
        limit = self.execution_timeout
        return limit if self.deferrable and limit and limit.total_seconds() < self.timeout else None

    def _records(self, context: Context) -> BarrierRecords:
        return task_records(context, codec.sensor_name(self.dag_id, self.task_id), watched=False)

    async def _check(self, context: Context, *, may_hand_over: bool = False) -> Fired | NotFired:
        pollers, barrier, wait = worker_pollers(), self._barrier, self._wait
        channel = task_channel(self._on_alert, context["ti"], on_triggerer=False)
        if not self._keeps_cursor:
            unchecked = await hand_over(pollers, barrier, wait) if may_hand_over else None
            return unchecked or await check_window(pollers, barrier, wait, self.log, channel)
        claimant, records = claimant_of(context), self._records(context)
        wait = await with_alerts(wait, records) if channel else wait
        unchecked = await hand_over(pollers, barrier, wait, records, claimant) if may_hand_over else None
        return unchecked or await claim_firing(pollers, barrier, wait, self.log, records, claimant, channel)

    def _rendered(self) -> dict[str, Any]:
        """The barrier's arguments as plain JSON, with this DAG run's window."""
        window = self._barrier.window
        return {**json.loads(self._arguments.as_json()), **(window.as_arguments() if window else {})}

    def _time_out(self, timeout: Timeout) -> NoReturn:
        if self.soft_fail or self.never_fail:
            raise AirflowSkipException(timeout.message)
        if self._execution_limit and not timeout.window_closed:
            raise AirflowTaskTimeout(f"execution_timeout has passed. {timeout.message}")
        raise AirflowSensorTimeout(timeout.message)


def _wait_key(context: Context) -> str:
    """The key under which a rescheduled try remembers its wait."""
    return f"xws_wait_{context['ti'].try_number}"

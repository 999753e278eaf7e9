"""A sensor's time on a worker: it drives `runtime/claim.py`, and ends the task as Airflow expects."""

import asyncio
import json
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from typing import Any, NoReturn

from airflow_provider_xws.airflow_io.callbacks import task_channel
from airflow_provider_xws.airflow_io.compat import (
    AirflowFailException,
    AirflowRescheduleException,
    AirflowSensorTimeout,
    AirflowSkipException,
    AirflowTaskTimeout,
    Context,
    poke_until_done,
    run_after_ms,
)
from airflow_provider_xws.airflow_io.connections import worker_pollers
from airflow_provider_xws.airflow_io.cron import cron_of, next_run_ms
from airflow_provider_xws.airflow_io.running import Deferral, claimant_of, host_ms, push_firing, warn_of_task_test
from airflow_provider_xws.airflow_io.schedules import is_continuous
from airflow_provider_xws.airflow_io.stores import xcoms
from airflow_provider_xws.airflow_io.stores.access import (
    BARRIER_XCOM,
    REPORT_XCOM,
    WAIT_XCOM,
    WORKER_CHECKS,
    task_records,
    task_store,
)
from airflow_provider_xws.airflow_io.tasks import DEFERRAL_SLACK
from airflow_provider_xws.airflow_io.teams import team_of
from airflow_provider_xws.core.arguments.barrier import BarrierArguments
from airflow_provider_xws.core.explain import periods
from airflow_provider_xws.core.model.barrier import Window
from airflow_provider_xws.core.model.report import Report
from airflow_provider_xws.core.protocol import waiting
from airflow_provider_xws.core.protocol.claiming import Fired
from airflow_provider_xws.core.stored import codec, keys
from airflow_provider_xws.core.stored.records import Published, Wait
from airflow_provider_xws.core.times import iso, to_ms
from airflow_provider_xws.runtime.claim import NotFired, check_window, claim_firing, hand_over, resume, with_alerts
from airflow_provider_xws.runtime.records import BarrierRecords
from airflow_provider_xws.runtime.store import read
from airflow_provider_xws.runtime.wait import Timeout

# MySQL keeps 65,535 bytes of a trigger's arguments, and encryption adds a third. A task cannot see the database's kind.
MYSQL_ARGUMENT_BYTES = 45_000


class SensorWorker:
    """`sensor` is a `JobCompletionSensor`, and `times` has its `since`, `until` and `for_date` as rendered."""

    def __init__(self, sensor: Any, context: Context, arguments: BarrierArguments, times: Mapping[str, Any]) -> None:
        run = context["dag_run"]
        window = _window_of(sensor, run, arguments, times)
        self.completions: list[dict[str, str]] = []
        self._sensor, self._context, self._log = sensor, context, sensor.log
        self._arguments = arguments
        self._barrier = arguments.barrier(window and window._replace(dag_run=run.run_id))
        self._wait = self._new_wait()
        self._team = team_of(context)
        self._may_hand_over = False
        self._reported: object = None  # what its trigger saw as it found a firing

    def begin(self) -> None:
        """Has the base sensor poke until there is a firing, or the task defers or ends."""
        context = self._context
        self._warn_of_doubts()
        shown = {name: value for name, value in self._rendered().items() if name != "on_alert"}
        xcoms.push(context["ti"], BARRIER_XCOM, shown)  # a callback may have been given a secret
        if why := periods.why_skipped(self._barrier):
            raise AirflowSkipException(why)
        if self._reschedules:
            self._wait = asyncio.run(read(task_store(context), {self._wait_key: Wait}))[self._wait_key] or self._wait
        if self._sensor.deferrable and self._team:
            self._log.info("A triggerer cannot read for team %r, so a worker checks after each interval.", self._team)
        self._may_hand_over = self._sensor.deferrable and not self._team
        try:
            poke_until_done(self._sensor, context)
        except AirflowSensorTimeout:
            self._time_out(self._timeout)
        finally:
            if self._reschedules and not isinstance(sys.exception(), AirflowRescheduleException):
                task_store(context).delete(self._wait_key)

    def poke(self) -> bool | Deferral:
        outcome = asyncio.run(self._check())
        if isinstance(outcome, Fired):
            self._push(outcome)
            return True

        self._wait, self._timeout = outcome.wait, outcome.timeout
        _push_report(self._context, outcome.report)
        if cleared := waiting.cleared_run(outcome.wait):
            raise AirflowSkipException(
                f"DAG run {cleared.run_id} has been cleared, and cannot start while this one waits. So this one ends, "
                "and the next takes its place. No firing is lost."
            )
        if outcome.is_over:
            self._time_out(outcome.timeout)
        if self._sensor.deferrable:
            return self._deferral(outcome.report.at_ms)
        if self._reschedules:
            asyncio.run(task_store(self._context).set(self._wait_key, codec.encode(self._wait)))
        return False

    def take_event(self, event: Mapping[str, Any]) -> None:
        if event.get("resume") == WAIT_XCOM:  # the trigger has not read it
            wait = xcoms.pull(self._context["ti"], WAIT_XCOM)
            event = {**event, "resume": wait or codec.to_text(self._new_wait())}
        outcome = asyncio.run(resume(event, None if self._barrier.window else self._records()))
        if isinstance(outcome, Timeout):
            self._time_out(outcome)
        self._wait, self._reported = outcome, event.get("report")
        firing = outcome.progress and outcome.progress.firing
        if firing and any(completion.end_ms >= self._barrier.until_ms for completion in firing.completions):
            # The trigger has the window of when the task deferred, and that ends earlier now.
            self._wait, self._reported = replace(outcome, progress=self._new_wait().progress), None

    def last_check(self) -> None:
        """For when Airflow ends the deferral. Perhaps nobody has read the jobs at all."""
        silence = "with no word from the trigger. Check that a triggerer is running."
        self._wait = replace(self._wait, fail_on_mismatch=False)
        outcome = asyncio.run(self._check())
        if isinstance(outcome, NotFired):
            _push_report(self._context, outcome.report)
            self._time_out(Timeout(f"Timed out, {silence} {outcome.report}"))
        self._log.warning("It found a firing as its time ran out, %s", silence)
        self._push(outcome)

    async def _check(self) -> Fired | NotFired:
        pollers, barrier, wait, may_hand_over = worker_pollers(), self._barrier, self._wait, self._may_hand_over
        channel = task_channel(self._arguments.on_alert, self._context["ti"], on_triggerer=False)
        if barrier.window:
            unchecked = await hand_over(pollers, barrier, wait) if may_hand_over else None
            return unchecked or await check_window(pollers, barrier, wait, self._log, channel)
        claimant, records = claimant_of(self._context), self._records()
        wait = await with_alerts(wait, records) if channel else wait
        unchecked = await hand_over(pollers, barrier, wait, records, claimant) if may_hand_over else None
        return unchecked or await claim_firing(pollers, barrier, wait, self._log, records, claimant, channel)

    def _deferral(self, now_ms: int) -> Deferral:
        arguments, wait, deadline_ms = self._rendered(), codec.to_text(self._wait), self._wait.deadline_ms or 0
        timeout = timedelta(milliseconds=deadline_ms - now_ms) + DEFERRAL_SLACK
        if not self._team and codec.fits_in_trigger(arguments, wait):
            return Deferral(arguments | {"resume": wait}, timeout)
        if (size := len(json.dumps(arguments))) > MYSQL_ARGUMENT_BYTES:
            self._log.warning(
                "This sensor's arguments take %s KB. If Airflow's database is MySQL, that may be too long for a "
                "trigger, and the task then fails. Shorten `holidays` or `on_alert`, or give deferrable=False.",
                size // 1000,
            )
        xcoms.push(self._context["ti"], WAIT_XCOM, wait)
        if self._team:
            return Deferral(
                arguments | {"resume": WORKER_CHECKS, "deadline": iso(deadline_ms, "milliseconds")}, timeout
            )
        return Deferral(arguments | {"resume": WAIT_XCOM}, timeout)

    def _push(self, fired: Fired) -> None:
        self.completions = push_firing(self._context, f"{self._sensor.dag_id}/{self._sensor.task_id}", fired, self._log)
        if fired.report:
            _push_report(self._context, fired.report)
        elif self._reported:
            xcoms.push(self._context["ti"], REPORT_XCOM, self._reported)
        if fired.backlog and not self._barrier.window and not fired.firing.period:
            self._log.warning(
                "At least %s more firings are waiting, and each takes a DAG run. If this DAG runs less often than "
                "its upstreams, give `since` or on_backlog='latest'.",
                fired.backlog,
            )

    def _warn_of_doubts(self) -> None:
        for doubt in self._arguments.doubts():
            self._log.warning("%s", doubt)
        warn_of_task_test(self._log)

    def _new_wait(self) -> Wait:
        now_ms, limit = host_ms(), self._execution_limit or timedelta(seconds=self._sensor.timeout)
        deadline_ms = now_ms + to_ms(limit)
        wait = waiting.new_wait(self._barrier, now_ms, deadline_ms, fail_on_mismatch=self._sensor.fail_on_mismatch)
        dag = self._sensor.dag
        has_only_slot = is_continuous(dag) or (self._barrier.in_order and dag.max_active_runs == 1)
        return replace(wait, gives_way=has_only_slot and not self._barrier.window)

    @property
    def _reschedules(self) -> bool:
        return bool(self._sensor.reschedule and not self._sensor.deferrable)

    @property
    def _wait_key(self) -> str:
        """The key under which a rescheduled try remembers its wait."""
        return f"xws_wait_{self._context['ti'].try_number}"

    @property
    def _execution_limit(self) -> timedelta | None:
        """`execution_timeout`, where it comes before `timeout`. Airflow does not apply it to a deferred task."""
        limit: timedelta | None = self._sensor.execution_timeout
        return limit if self._sensor.deferrable and limit and limit.total_seconds() < self._sensor.timeout else None

    def _records(self) -> BarrierRecords:
        return task_records(self._context, keys.sensor_name(self._sensor.dag_id, self._sensor.task_id), watched=False)

    def _rendered(self) -> dict[str, Any]:
        """The barrier's arguments as plain JSON, with this DAG run's window."""
        window = self._barrier.window
        return {**json.loads(self._arguments.as_json()), **(window.as_arguments() if window else {})}

    def _time_out(self, timeout: Timeout) -> NoReturn:
        if self._sensor.soft_fail or self._sensor.never_fail:
            raise AirflowSkipException(timeout.message)
        if self._execution_limit and not timeout.window_closed:
            raise AirflowTaskTimeout(f"execution_timeout has passed. {timeout.message}")
        raise AirflowSensorTimeout(timeout.message)


def _window_of(sensor: Any, run: Any, arguments: BarrierArguments, times: Mapping[str, Any]) -> Window | None:
    anchor_ms = to_ms(run.data_interval_end) if run.data_interval_end else run_after_ms(run)
    if times["since"] is None:
        if sensor.for_date_is_a_moment:
            times = {**times, "for_date": arguments.in_own_zone(times["for_date"])}
        return arguments.window(times, anchor_ms)
    needs_end = times["until"] is None and not sensor.tells_runs_apart
    next_ms = next_run_ms(sensor.dag, run, anchor_ms) if needs_end else None
    return arguments.window(times, anchor_ms, cron_of(sensor.dag), next_ms)


@contextmanager
def reporting_ending(context: Context) -> Iterator[None]:
    """Adds why a sensor failed or skipped to its last report, for the page and `xws status`."""
    try:
        yield
    except (AirflowFailException, AirflowSkipException, AirflowSensorTimeout, AirflowTaskTimeout) as error:
        with suppress(Exception):  # nothing may take that error's place
            last = xcoms.pull(context["ti"], REPORT_XCOM)
            report = codec.decode(Published, last).report if last else Report(host_ms(), "", ())
            _push_report(context, report.ended_by(str(error)))
        raise


def _push_report(context: Context, report: Report) -> None:
    xcoms.push(context["ti"], REPORT_XCOM, codec.encode(Published(report=report)))

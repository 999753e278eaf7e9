"""The task that waits for a firing. What runs on a worker is imported there, so that a DAG file parses quickly."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date, datetime, timedelta, tzinfo
from typing import TYPE_CHECKING, Any

from airflow_provider_xws.airflow_io.compat import (
    DAG,
    AirflowFailException,
    AirflowSkipException,
    BaseOperator,
    BaseSensorOperator,
    Context,
    is_deferral_timeout,
)
from airflow_provider_xws.airflow_io.run_templates import gives_run_time, refuse_utc_date, varies_by_run
from airflow_provider_xws.airflow_io.schedules import is_on_a_clock
from airflow_provider_xws.airflow_io.sources import refuse_unfollowed_launch
from airflow_provider_xws.airflow_io.state_assets import sensor_inlets
from airflow_provider_xws.airflow_io.tasks import (
    FiringSource,
    KeepsPlainText,
    as_only_writer,
    failing_at_once,
    has_template,
    importable_callback,
    is_template,
    without_defaults,
)
from airflow_provider_xws.airflow_io.tries import is_new_try, note_deferral
from airflow_provider_xws.core.arguments.barrier import (
    WINDOW_ARGUMENTS,
    BarrierArguments,
    Duration,
    Holidays,
    Upstream,
    WindowArguments,
)
from airflow_provider_xws.core.arguments.callback import OnAlert
from airflow_provider_xws.core.arguments.periods import (
    PeriodArguments,
    SlotArguments,
    read_duration_back,
    refuse_doubtful_calendar,
)
from airflow_provider_xws.core.arguments.values import parse, parse_early, seconds_in
from airflow_provider_xws.core.calendar.due import longest_wait
from airflow_provider_xws.core.model.errors import ArgumentError, MismatchError
from airflow_provider_xws.triggers import JobCompletionTrigger

if TYPE_CHECKING:
    from airflow_provider_xws.airflow_io.workers.sensor import SensorWorker


class JobCompletionSensor(KeepsPlainText, BaseSensorOperator, FiringSource):
    """Waits until every one of `jobs` has newly completed, and returns `upstream_completions`.

    Without `since` it remembers what it has used, and each firing goes to exactly one DAG run. Runs that ended before
    its first check do not count. With `since` it has no state, and takes the first firing in its window.
    With `period` it fires once for each day, month or the like; with `for_date` too, for just one, and has no state.
    On a time schedule, several jobs need `period`, `since`, `max_age` or `group_by` to say which runs belong together.
    A duration is a timedelta, seconds, or text such as "8h".

    :param jobs: the 1 to 100 upstream jobs to wait for, each an `Upstream`. (templated)
    :param if_status: how a run must end to count: "SUCCESS", "FAILED" or "DONE". (templated)
    :param since: count runs that end from this time on, or from this long before the DAG run. (templated)
    :param until: count runs that end before this time, or before this long after the DAG run. With a duration for
        `since` on a time schedule, the default is the start of the next scheduled run's window, or this run's time if
        that is later. There is no default if each job has a template in `match_parameters`. (templated)
    :param workspaces: the connection for each workspace id, where `jobs` give no connection. (templated)
    :param poke_interval: the longest that a healthy workspace goes unread.
    :param on_backlog: where several firings are ready, "each" takes the oldest, and "latest" the newest.
    :param lookback: how long before the cursor, or `since`, a run may have started and still be found.
    :param run_as: refuse to wait unless every connection logs in as this identity. (templated)
    :param require_same_metastore: refuse to wait unless all the workspaces share a metastore.
    :param require: "all" (the default) waits for every job, and "any" fires on each completion.
    :param match_parameters: only runs with these parameters count. A list means any of its values.
        (templated, with `since`)
    :param max_age: a completion that is older than this, when the last job ends, does not count.
    :param group_by: a job parameter, such as a date. Only runs with the same value are paired.
    :param ignore_codes: termination codes that never count.
    :param stuck_after: warn once it has waited this long.
    :param on_alert: whom to tell if it is late, stuck or blocked, has failed, and so on: an `AsyncCallback`, or a
        notifier class, a function or its dotted path, alone or in a pair with keyword arguments.
    :param period: "hour", "day", "week", "month", "quarter" or "year". It then pairs runs by their dates.
    :param timezone: the IANA name of the zone in which periods begin and end. `period` needs it.
    :param days: the working days of the week, as in "MON-FRI". No hour or day is expected on another.
    :param holidays: days off: dates, and codes of the `holidays` package such as "DE-HE" or "XECB".
    :param workdays: dates that are working days all the same.
    :param week_start: the first day of a week, if that is not "MON".
    :param year_start: the first month of a year and of its quarters, if that is not "JAN".
    :param not_before: a period fires no earlier than this, which is in the forms of `due`.
    :param due: when a period should have fired: "18:00", "D+1 07:00", "B+3 12:00", or a duration after its end.
    :param on_rerun: when a job runs again for a period that has fired, "report" (the default) that, or "refire".
    :param finish_by: when a period should have succeeded, in the forms of `due`.
    :param in_order: a period waits until each earlier one has succeeded, or has been dropped.
    :param for_date: wait for one period, and keep no cursor: that of this label, date or time, or of this long before
        the DAG run. (templated)
    :param fail_on_mismatch: fail once a missing job's latest run does not match, and none is active. Under
        `soft_fail`, skip.
    :param timeout: how long to wait. By default `[sensors] default_timeout`, or longer if `period` and `due` need it.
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
        since: datetime | Duration | None = None,
        until: datetime | Duration | None = None,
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
        workdays: Holidays | None = None,
        week_start: str | None = None,
        year_start: str | None = None,
        not_before: Duration | None = None,
        due: Duration | None = None,
        on_rerun: str | None = None,
        finish_by: Duration | None = None,
        in_order: bool | None = None,
        for_date: date | str | None = None,
        fail_on_mismatch: bool = False,
        timeout: Duration | None = None,
        deferrable: bool = True,
        retries: int = 3,
        **kwargs: Any,
    ) -> None:
        dated = {"timezone": timezone, "days": days, "holidays": holidays, "due": due, "on_rerun": on_rerun}
        dated |= {"finish_by": finish_by, "in_order": in_order, "not_before": not_before}
        dated |= {"workdays": workdays, "week_start": week_start, "year_start": year_start}
        if period is None:  # these are common names in `default_args`, where they are meant for other tasks
            dated = without_defaults(dated, kwargs)
            for_date = without_defaults({"for_date": for_date}, kwargs).get("for_date")
        keeps_cursor = since is None and for_date is None
        kwargs = as_only_writer(kwargs) if keeps_cursor else kwargs
        if timeout is not None:  # before Airflow 3.3, the base sensor takes no None
            kwargs["timeout"] = seconds_in("timeout", timeout) if isinstance(timeout, str) else timeout
        super().__init__(poke_interval=seconds_in("poke_interval", poke_interval), retries=retries, **kwargs)
        self.jobs = _with_plain_calendars(jobs)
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
        # Noted now, since rendering leaves no trace of a template.
        self._tells_runs_apart = _each_job_has_template(jobs, match_parameters)
        self._for_date_is_a_moment = gives_run_time(for_date)
        self._refuse_early()
        if timeout is None:
            self._outlast_period()
        if isinstance(workspaces, Mapping):  # Airflow sorts the keys as it stores the DAG
            self.workspaces = {str(workspace_id): conn_id for workspace_id, conn_id in workspaces.items()}
        self._declare_state()

    @property
    def dag(self) -> DAG:
        return super().dag

    @dag.setter
    def dag(self, dag: DAG | None) -> None:
        BaseSensorOperator.dag.fset(self, dag)  # type: ignore[attr-defined]
        if hasattr(self, "_keeps_cursor"):  # else the base class is still setting the task up
            self._refuse_blind_pairing()
            self._declare_state()

    @property
    def tells_runs_apart(self) -> bool:
        """Whether templates in `match_parameters` pick each DAG run's own runs, so that its window needs no end."""
        return self._tells_runs_apart

    @property
    def for_date_is_a_moment(self) -> bool:
        """Whether a template in `for_date` gives a time of the DAG run, which may happen to be midnight in UTC."""
        return self._for_date_is_a_moment

    def _outlast_period(self) -> None:
        if rules := parse(PeriodArguments, self._period_arguments).period_rules():
            waits = (longest_wait(rules.unit, rules.workdays, due) for due in (rules.due, rules.not_before))
            self.timeout = max(self.timeout, max(waits).total_seconds())

    def _declare_state(self) -> None:
        """A task reaches an asset's state through an inlet. Its DAG may be set at any time."""
        if self._keeps_cursor and self.get_dag():
            missing = [asset for asset in sensor_inlets(self.dag_id, self.task_id) if asset not in self.inlets]
            self.inlets = [*self.inlets, *missing]

    def prepare_template(self) -> None:
        """Airflow calls this as it parses the DAG, once all the tasks are linked."""
        super().prepare_template()
        refuse_unfollowed_launch(self)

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
        needs_dag_run = has_template(self.for_date) or read_duration_back(self.for_date) is not None
        if arguments and (period or self.for_date is not None):  # any date will do in place of the DAG run's
            arguments.window(self._times() | ({"for_date": "2026-12-24T12:00"} if needs_dag_run else {}))
        refuse_doubtful_calendar(self._period_arguments, arguments.jobs if arguments else ())
        if zone := parse(PeriodArguments, self._period_arguments).timezone:
            refuse_utc_date(self.for_date, zone)
        for doubt in arguments.doubts() if arguments and not has_template(self.jobs) else ():
            self.log.warning("Task %r: %s", self.task_id, doubt)
        own_parameters = [job.get("match_parameters") for job in _known_jobs(self.jobs)]
        if self._keeps_cursor and has_template([self.match_parameters, *own_parameters]):
            raise ArgumentError(
                "A template in match_parameters needs since, or each DAG run would reset the cursor. "
                "Add since or for_date, or use group_by."
            )
        if self.fail_on_mismatch and (self.group_by or self._requires_any):
            other = "group_by" if self.group_by else "require='any'"
            raise ArgumentError(f"fail_on_mismatch contradicts {other}, where one run holds up no other; drop one")
        if self.fail_on_mismatch and period and self._keeps_cursor:
            raise ArgumentError("fail_on_mismatch with period needs for_date, since one period holds up no other")
        if self.deferrable and self.exponential_backoff:
            raise ArgumentError("exponential_backoff has no meaning with deferrable=True; drop it")
        self._refuse_blind_pairing()

    def _refuse_blind_pairing(self) -> None:
        """A cursor that arms between two daily jobs pairs each day's run of one with the next day's of the other."""
        if not (self._keeps_cursor and self.get_dag() and is_on_a_clock(self.dag)):
            return
        if self._period_arguments["period"] or self.group_by or self.max_age or self._requires_any:
            return
        if sum(not job.get("max_age") for job in _known_jobs(self.jobs)) > 1:
            raise ArgumentError(
                f"Task {self.task_id!r} keeps a plain cursor over several jobs on a time schedule, so it could pair "
                "one day's run with the next day's. Say which runs belong together: give period='day' and timezone "
                "for daily jobs, or since, max_age or group_by. Or use an untimed DAG, as with schedule='@continuous'."
            )

    @property
    def _requires_any(self) -> bool:
        return str(self.require).strip().lower() == "any"

    def _times(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in WINDOW_ARGUMENTS}

    def execute(self, context: Context) -> Any:
        with self._running(context) as worker:
            worker.begin()
        return worker.completions

    def poke(self, context: Context) -> bool:
        outcome = self._worker.poke()
        if not isinstance(outcome, bool):
            trigger = JobCompletionTrigger(**outcome.trigger_arguments)
            note_deferral(context)
            self.defer(trigger=trigger, method_name="execute_complete", timeout=outcome.timeout)
        return outcome

    def resume_execution(self, next_method: str, next_kwargs: dict[str, Any] | None, context: Context) -> Any:
        if is_new_try(context):
            return self.execute(context)
        # The base sensor would let `soft_fail` turn every error into a skip.
        try:
            if not is_deferral_timeout(next_method, next_kwargs):
                return BaseOperator.resume_execution(self, next_method, next_kwargs, context)
            with self._running(context) as worker:
                worker.last_check()
            return worker.completions
        except AirflowFailException as error:
            if self.never_fail:
                raise AirflowSkipException(str(error)) from error
            raise

    def execute_complete(self, context: Context, event: dict[str, Any]) -> Any:
        self.deferrable = True  # even if the DAG has been edited meanwhile
        with self._running(context) as worker:
            worker.take_event(event)
            self.poke(context)
        return worker.completions

    @contextmanager
    def _running(self, context: Context) -> Iterator["SensorWorker"]:
        from airflow_provider_xws.airflow_io.workers.sensor import SensorWorker, reporting_ending

        with reporting_ending(context), failing_at_once():
            if self.since is None and self.for_date is None and not self._keeps_cursor:
                name = "for_date" if self._period_arguments["period"] else "since"
                raise ArgumentError(f"{name} rendered as None. Correct its template.")
            arguments = parse(BarrierArguments, self.given_arguments())
            self._refuse_blind_pairing()  # `jobs` may have been a template
            refuse_unfollowed_launch(self)
            self._worker = SensorWorker(self, context, arguments, self._times())
            try:
                yield self._worker
            except MismatchError as error:
                if self.soft_fail:
                    raise AirflowSkipException(str(error)) from error
                raise


def _with_plain_calendars(jobs: Any) -> Any:
    """Airflow renders `jobs`, which would turn a calendar such as `holidays.NYSE()` into an empty dict."""

    def needs_it(job: object) -> bool:
        return isinstance(job, Mapping) and not isinstance(job.get("holidays"), str | date | list | tuple | None)

    def plain(job: Mapping[str, Any]) -> dict[str, Any]:
        return {**job, "holidays": list(parse(SlotArguments, {"holidays": job["holidays"]}).holidays or ())}

    return [plain(job) if needs_it(job) else job for job in jobs] if any(map(needs_it, _known_jobs(jobs))) else jobs


def _known_jobs(jobs: object) -> list[Mapping[str, Any]]:
    """Those entries that are not a template as a whole."""
    return [job for job in jobs if isinstance(job, Mapping)] if isinstance(jobs, list | tuple) else []


def _each_job_has_template(jobs: object, shared_parameters: object) -> bool:
    """In its `match_parameters`. A single job without one could still bring the next day's run."""
    if varies_by_run(shared_parameters):
        return True
    return isinstance(jobs, list | tuple) and all(
        isinstance(job, Mapping) and varies_by_run(job.get("match_parameters")) for job in jobs
    )

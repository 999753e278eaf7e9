"""From the arguments that a DAG author writes to a `Barrier`, refusing those that cannot work."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import date, datetime, timedelta
from typing import TYPE_CHECKING, Annotated, Literal, Self, TypedDict

from pydantic import field_validator, model_validator

from airflow_provider_xws.core.arguments.callback import StoredCallback, secrets_in
from airflow_provider_xws.core.arguments.entries import with_entries
from airflow_provider_xws.core.arguments.periods import PeriodArguments, SlotArguments
from airflow_provider_xws.core.arguments.values import (
    Arguments,
    Codes,
    Id,
    Moment,
    Name,
    PositiveSeconds,
    Seconds,
    WantedParameters,
    choice,
    parse,
)
from airflow_provider_xws.core.model.barrier import Barrier, Filter, Target, Window
from airflow_provider_xws.core.model.codes import KNOWN_CODES, SUCCESS_CODES
from airflow_provider_xws.core.model.errors import ArgumentError
from airflow_provider_xws.core.stored import keys
from airflow_provider_xws.core.text import nearest
from airflow_provider_xws.core.times import SECOND, iso, to_ms

if TYPE_CHECKING:  # croniter takes a while to import
    from airflow_provider_xws.core.arguments.cron import Cron

MAX_JOBS = 100
WINDOW_ARGUMENTS = ("since", "until", "for_date")

Duration = timedelta | float | str
Holidays = str | date | Collection[str | date]
IfStatus = Annotated[str, choice("SUCCESS", "FAILED", "DONE")]


class Upstream(TypedDict, total=False):
    """One job to wait for. A plain dict with the same keys does as well.

    :param databricks_conn_id: the Airflow connection to its workspace. Give this, `workspace_id` or both.
    :param workspace_id: its workspace, which the barrier's `workspaces` maps to a connection.
    :param job_id: the job's id. Give this or `job_name`.
    :param job_name: the job's exact name. A job that is deleted and made again is followed.
    :param task_key: wait for this task of the job, even while the others run on.
    :param if_status: "SUCCESS", "FAILED" or "DONE", in place of the barrier's.
    :param termination_codes: the codes that count, in place of `if_status`.
    :param ignore_codes: codes that never count, beside the barrier's.
    :param match_parameters: only runs with these parameters count, beside the barrier's. A list means any of them.
    :param max_age: for how long a completion counts, in place of the barrier's.
    :param reusable: the latest match counts for later firings too. Needs `max_age`.

    With `period` on the barrier:

    :param date_from: the parameter that dates a run. Without it, the run's start does.
    :param date_format: for `strptime`, where that date is not ISO 8601, 20261224 or 2026/12/24.
    :param date_offset: added to the date. A job that runs the morning after has "-1d", or "-1B" in working days.
    :param default_date: a run with no value for `date_from` is dated by its start plus this, such as "-1d".
    :param timezone: the clock on which its runs are dated, in place of the barrier's.
    :param every: how often it runs, in the words of `period`. By default, once in each period.
    :param days: the days of the week on which it runs, in place of the barrier's.
    :param holidays: the days on which it rests, in place of the barrier's.
    :param workdays: dates on which it runs all the same.
    :param optional: wait for it only until the barrier's `due`.
    """

    databricks_conn_id: str
    workspace_id: int | str
    job_id: int | str
    job_name: str
    task_key: str
    if_status: str
    termination_codes: Sequence[str]
    ignore_codes: Sequence[str]
    match_parameters: Mapping[str, object]
    max_age: Duration
    reusable: bool
    date_from: str
    date_format: str
    date_offset: Duration
    default_date: Duration
    timezone: str
    every: str
    days: str
    holidays: Holidays
    workdays: Holidays
    optional: bool


class JobArguments(Arguments):
    job_id: Id | None = None
    job_name: Name | None = None

    @model_validator(mode="after")
    def _one_job(self) -> Self:
        if (self.job_id is None) == (self.job_name is None):
            raise ValueError("give exactly one of job_id and job_name")
        return self

    @property
    def job(self) -> int | str:
        return self.job_id or self.job_name or ""


class UpstreamArguments(SlotArguments, JobArguments):
    databricks_conn_id: Name | None = None
    workspace_id: Id | None = None
    task_key: Name | None = None
    if_status: IfStatus | None = None
    termination_codes: Codes | None = None
    ignore_codes: Codes = ()
    match_parameters: WantedParameters | None = None
    max_age: PositiveSeconds | None = None
    reusable: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.databricks_conn_id is None and self.workspace_id is None:
            raise ValueError("give databricks_conn_id, or workspace_id with the `workspaces` argument")
        if self.termination_codes == ():
            raise ValueError("termination_codes is empty, so nothing could match; list a code or drop it")
        if self.termination_codes and self.if_status:
            raise ValueError("termination_codes stands in place of if_status; drop one of them")
        if both := set(self.termination_codes or ()) & set(self.ignore_codes):
            raise ValueError(f"{min(both)} is in both termination_codes and ignore_codes; drop it from one")
        return self


class BarrierArguments(PeriodArguments):
    """The type, default and checks of each option that the sensor, the trigger and the asset share."""

    jobs: tuple[UpstreamArguments, ...] = ()
    if_status: IfStatus = "SUCCESS"
    workspaces: dict[Id, Name] | None = None
    poke_interval: PositiveSeconds = 30
    on_backlog: Annotated[Literal["each", "latest"], choice("each", "latest")] = "each"
    lookback: Seconds = 48 * 3600
    run_as: Name | None = None
    require_same_metastore: bool = False
    require: Annotated[Literal["all", "any"], choice("all", "any")] | None = None
    match_parameters: WantedParameters | None = None
    max_age: PositiveSeconds | None = None
    group_by: Name | None = None
    ignore_codes: Codes = ()
    stuck_after: PositiveSeconds | None = None
    on_alert: StoredCallback | None = None

    @field_validator("jobs", mode="before")
    @classmethod
    def _a_short_list(cls, jobs: object) -> object:
        if not isinstance(jobs, list | tuple):
            raise ValueError(f"give a list of upstreams, not a {type(jobs).__name__}")
        if len(jobs) > MAX_JOBS:
            raise ValueError(f"{len(jobs)} jobs are more than {MAX_JOBS}; split them over several barriers")
        return jobs

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.jobs:
            raise ValueError(f"jobs: there is nothing to wait for; list 1 to {MAX_JOBS} upstreams")
        if fault := self._period_fault() or self._start_fault(self.jobs) or self._contradiction(self):
            raise ValueError(fault)
        first: dict[object, int] = {}
        for index, job in enumerate(self.jobs):
            if fault := self._slot_fault(job) or self._contradiction(job) or self._fault_of(job):
                raise ValueError(f"jobs[{index}]: {fault}")
            for place in {self._conn_id(job), job.workspace_id} - {None}:
                runs = place, job.job, job.task_key, self._filter(job).selection
                if (twin := first.setdefault(runs, index)) != index:
                    raise ValueError(
                        f"jobs[{index}]: job {job.job!r} is already jobs[{twin}]; list it once, or give each its own "
                        "match_parameters"
                    )
        if not any(map(self._can_be_expected, self.jobs)):
            raise ValueError("jobs: no job is required on any of the barrier's days; drop an `optional`, or add a day")
        return self

    def _contradiction(self, given: Arguments) -> str | None:
        options = {name: getattr(given, name, None) for name in ("group_by", "reusable", "max_age")}
        options["require='any'"] = self.require == "any"
        clash = next((name for name, value in options.items() if value and self.period), None)
        return clash and f"{clash} contradicts period, which says by itself which runs belong together; drop one"

    def _fault_of(self, job: UpstreamArguments) -> str | None:
        wanted = self._filter(job)
        if not self._conn_id(job):
            return f"workspace {job.workspace_id} has no connection; add it to `workspaces`"
        if self.require == "any" and (wanted.reusable or wanted.max_age_ms):
            option = "reusable" if wanted.reusable else "max_age"
            return f"{option} has no meaning with require='any', where no completion waits; drop one of them"
        if wanted.reusable and not wanted.max_age_ms:
            return "reusable needs max_age, which says for how long a completion keeps counting"
        if self.group_by in dict(wanted.parameters):
            return f"{self.group_by!r} is in both group_by and match_parameters; drop it from one"
        if job.date_from in dict(wanted.parameters):
            return f"{job.date_from!r} is in both date_from and match_parameters; drop it from one"
        possible = wanted.codes or (SUCCESS_CODES if wanted.if_status == "SUCCESS" else ())
        if possible and not any(map(wanted.takes_code, possible)):
            option = "termination_codes" if wanted.codes else "if_status"
            return f"ignore_codes rules out all that {option} takes, so nothing could match"
        return None

    def _conn_id(self, job: UpstreamArguments) -> str:
        return job.databricks_conn_id or (self.workspaces or {}).get(job.workspace_id or 0, "")

    def _filter(self, job: UpstreamArguments) -> Filter:
        return Filter(
            if_status="" if job.termination_codes else job.if_status or self.if_status,
            codes=job.termination_codes or (),
            ignored=tuple(sorted({*self.ignore_codes, *job.ignore_codes})),
            parameters=tuple(sorted(((self.match_parameters or {}) | (job.match_parameters or {})).items())),
            max_age_ms=_ms(job.max_age or self.max_age),
            reusable=job.reusable,
        )

    def barrier(self, window: Window | None = None) -> Barrier:
        targets = tuple(
            Target(
                conn_id=self._conn_id(job),
                job=job.job,
                workspace_id=str(job.workspace_id) if job.workspace_id else None,
                task_key=job.task_key,
                filter=self._filter(job),
                dating=self._dating(job),
                workdays=self._workdays(job),
                optional=job.optional,
            )
            for job in self.jobs
        )
        barrier = Barrier(
            targets=with_entries(targets),
            require=self.require or "all",
            group_by=self.group_by,
            on_backlog=self.on_backlog,
            lookback_ms=round(self.lookback * SECOND),
            poke_seconds=self.poke_interval,
            run_as=self.run_as,
            require_same_metastore=self.require_same_metastore,
            stuck_after_ms=_ms(self.stuck_after),
            window=window,
            periods=self.period_rules(),
        )
        return keys.located(barrier, {})

    def window(
        self,
        given: Mapping[str, object],
        anchor_ms: int | None = None,
        cron: "Cron | None" = None,
        next_run_ms: int | None = None,
    ) -> Window | None:
        """From the arguments in WINDOW_ARGUMENTS. The others are as for `WindowArguments.window`."""
        times = {name: given.get(name) for name in ("since", "until")}
        if self.period and any(value is not None for value in times.values()):
            raise ArgumentError("since and until contradict period; for one period with no cursor, give for_date")
        if given.get("for_date") is None:
            return parse(WindowArguments, times).window(anchor_ms, cron, next_run_ms)
        if self.on_rerun == "refire":
            raise ArgumentError("on_rerun has no meaning with for_date, which remembers no firing; drop one")
        if self.in_order or self.finish_by is not None:
            name = "in_order" if self.in_order else "finish_by"
            raise ArgumentError(f"{name} needs a cursor, and with for_date nothing follows a firing; drop one")
        period = self.period_for(given["for_date"], anchor_ms)
        return Window(period.start_ms, period=period)

    def as_json(self) -> str:
        return self.model_dump_json(exclude_defaults=True)

    def doubts(self) -> Iterator[str]:
        """What is allowed, and probably not meant."""
        filters = [self._filter(job) for job in self.jobs]
        if self.require is None and len(filters) > 1 and all(f.if_status == "FAILED" for f in filters):
            yield (
                "if_status='FAILED' over several jobs fires only once all of them have failed. Give "
                "require='any' to fire on each failure, or require='all' if that is what you mean."
            )
        if any(job.task_key and "DISABLED" in (job.termination_codes or ()) for job in self.jobs):
            yield "A disabled task is no completion, so DISABLED never matches with task_key. Drop that code."
        for name in secrets_in(self.on_alert["kwargs"]) if self.on_alert else ():
            yield f"on_alert: {name!r} looks like a secret, and Airflow stores it with the trigger. Name a connection."
        yield from self._period_doubts()
        for job in self.jobs:
            yield from self._slot_doubts(job)
        for code in sorted({code for f in filters for code in f.codes + f.ignored} - set(KNOWN_CODES)):
            yield f"{code!r} is not a known termination code. The nearest is {nearest(code, KNOWN_CODES)}."


class WindowArguments(Arguments):
    since: Moment | None = None
    until: Moment | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.until is not None and self.since is None:
            raise ValueError("until needs since; give both, or neither to keep a cursor")
        if isinstance(self.since, timedelta) and self.since < timedelta():
            raise ValueError("since: a timedelta already counts back; give it without the minus sign")
        if isinstance(self.since, timedelta) == isinstance(self.until, timedelta):
            self.window(0)
        return self

    def window(
        self, anchor_ms: int | None, cron: "Cron | None" = None, next_run_ms: int | None = None
    ) -> Window | None:
        """The window of a DAG run, with durations counted from `anchor_ms`.

        With `next_run_ms` and no `until`, it ends where that run's window begins, but not before `anchor_ms`.
        """

        def resolve(value: datetime | timedelta, direction: int, run_ms: int | None) -> int:
            if isinstance(value, datetime):
                return to_ms(value)
            if run_ms is None:
                raise ArgumentError("A trigger has no DAG run to count from; give since and until as times.")
            return cron.add(run_ms, direction * value) if cron else run_ms + direction * to_ms(value)

        if self.since is None:
            return None
        since_ms, until_ms = resolve(self.since, -1, anchor_ms), None
        if self.until is not None:
            until_ms = resolve(self.until, +1, anchor_ms)
        elif isinstance(self.since, timedelta) and anchor_ms is not None and next_run_ms is not None:
            until_ms = max(anchor_ms, resolve(self.since, -1, next_run_ms))
        if until_ms is not None and until_ms <= since_ms:
            times = f" ({iso(until_ms)} and {iso(since_ms)})" if isinstance(self.since, datetime) else ""
            raise ArgumentError(f"until is not after since{times}, so the window is empty; widen it")
        return Window(since_ms, until_ms, has_own_end=self.until is not None)


def _ms(seconds: float | None) -> int | None:
    return None if seconds is None else round(seconds * SECOND)

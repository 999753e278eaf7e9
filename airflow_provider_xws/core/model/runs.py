"""What has been read about one upstream job."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Literal, NamedTuple

from airflow_provider_xws.core.model.codes import SUCCESS_CODES
from airflow_provider_xws.core.times import DAY, FAR_FUTURE_MS, MINUTE

HISTORY_MS = 60 * DAY
PAGE_SIZE = 25  # of a listing of runs
# A run may be missing from listings for this long and still be counted.
LATE_MS = 10 * MINUTE


class TaskAttempt(NamedTuple):
    number: int
    retries: int  # since the run, or its latest repair of this task, began
    end_ms: int
    code: str | None
    message: str
    run_end_ms: int  # of the run or the repair that it was part of; 0 while that goes on


class Run(NamedTuple):
    job_id: int
    run_id: int
    start_ms: int
    end_ms: int = 0
    code: str | None = None  # None until the run has terminated
    state: str = ""
    message: str = ""
    url: str = ""
    parameters: Mapping[str, str] = MappingProxyType({})
    tasks: Mapping[str, TaskAttempt] | None = None  # each task's latest attempt, where they were read
    failed_ms: int = 0  # when its task failed with `max_retries` used up, if it counts only later
    skipped_as_busy: bool = False  # there was no room for it, and none of its tasks ran
    name: str = ""  # normally its job's
    trigger: str = ""  # what started it: "PERIODIC" for a schedule, "ONE_TIME" for a person or the API, and others
    given: tuple[str, ...] = ()  # the parameters that it was given a value for, in plain text
    overridden: tuple[str, ...] = ()  # those that it was given another value for than their default
    defaulted: tuple[str, ...] = ()  # the parameters that show a default in plain text
    resolved: tuple[str, ...] = ()  # those in which we filled in a reference to the time of day
    skipped: bool = False  # it ended without having started
    slot: str = ""  # where its own date does not say which it fills: see `engine.filing`

    @property
    def active(self) -> bool:
        return self.code is None

    @property
    def repairable(self) -> bool:
        return self.code not in (None, "SUCCESS")

    @property
    def scheduled(self) -> bool:
        return self.trigger == "PERIODIC"

    def as_task(self, task_key: str, job: "Job | None") -> "Run | None":
        """This run as if that task were all of it. None if it ended without the task, or the task is disabled in it."""
        attempt = (self.tasks or {}).get(task_key)
        if attempt is None or attempt.code is None:
            return self if self.active else None
        if attempt.code == "DISABLED":
            return None
        max_retries = job.max_retries.get(task_key, 0) if job else 0
        used_up = 0 <= max_retries <= attempt.number
        if attempt.code == "SKIPPED":
            may_retry = not used_up
        else:
            always_retried = job is not None and task_key in job.always_retried
            has_retries_left = always_retried or not 0 <= max_retries <= attempt.retries
            may_retry = attempt.code not in SUCCESS_CODES and has_retries_left
        # Only the end of the run shows that a retry which was allowed did not come.
        end_ms = attempt.run_end_ms if may_retry else attempt.end_ms
        run = self._replace(end_ms=end_ms, code=attempt.code, message=attempt.message) if end_ms else self
        return run._replace(failed_ms=attempt.end_ms) if used_up and end_ms != attempt.end_ms else run


@dataclass(frozen=True, slots=True)
class Job:
    job_id: int
    name: str = ""
    started_by: str = ""  # its schedule or trigger in words; empty if it has none
    paused: bool = False
    has_schedule: bool = False  # that is not paused
    run_as: str = ""
    max_retries: Mapping[str, int] = field(default_factory=dict)  # by task key; -1 is without limit
    always_retried: Collection[str] = ()  # whatever `max_retries` says: serverless tasks, and a continuous job's


TroubleKind = Literal["unreachable", "over_limit", "deleted", "forbidden", "misconfigured"]


class Trouble(NamedTuple):
    kind: TroubleKind
    message: str
    since_ms: int

    @property
    def lasting(self) -> bool:
        """Whether somebody has to act before it goes away."""
        return self.kind not in ("unreachable", "over_limit")


class Snapshot(NamedTuple):
    """One job's runs as last read. With no `read_ms` it is "not read yet", which is not "no runs"."""

    workspace_id: str = ""
    job: Job | None = None
    ended: tuple[Run, ...] = ()  # by end time, then run id
    active: tuple[Run, ...] = ()
    read_ms: int | None = None  # every listed run that ended before this is here
    settled_ms: int = 0  # no late listing or repair will bring an end before this
    trouble: Trouble | None = None
    listed_until_ms: int = FAR_FUTURE_MS  # behind a backlog, runs that started from then on may be missing
    unseen_ms: int | None = None  # a short repair of an old run that ended since then may be missing

    @property
    def has_schedule(self) -> bool:
        return self.job is not None and self.job.has_schedule

    def ended_from(self, moment_ms: int) -> tuple[Run, ...]:
        return self.ended[bisect_left(self.ended, moment_ms, key=lambda run: run.end_ms) :]


def ended_and_active(runs: Iterable[Run]) -> tuple[tuple[Run, ...], tuple[Run, ...]]:
    ordered = sorted(runs, key=lambda run: (run.end_ms, run.run_id))
    return tuple(run for run in ordered if not run.active), tuple(run for run in ordered if run.active)

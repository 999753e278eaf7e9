"""The one answer to "why is it still waiting?", which logs, errors, the command line and the page print."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from airflow_provider_xws.core.model.runs import TroubleKind
from airflow_provider_xws.core.text import one_line

Cause = (
    TroubleKind
    | Literal[
        "satisfied",
        "waived",
        "unread",
        "running",
        "mismatch",
        "other_parameters",
        "stale",
        "paused",
        "unscheduled",
        "idle",
    ]
)


@dataclass(frozen=True, slots=True)
class JobReport:
    label: str
    name: str  # in Databricks; empty until read
    cause: Cause
    text: str
    url: str = ""  # of the run that the text is about
    job_id: int | None = None  # None until read
    conn_id: str = ""
    given_name: str = ""  # if the barrier has it by name
    has_schedule: bool = False

    def __str__(self) -> str:
        return f"{self.label}{f' ({one_line(self.name, 60)})' if self.name else ''}: {self.text}"


@dataclass(frozen=True, slots=True)
class GroupReport:
    name: str
    held: int
    opened_ms: int


class LineAbout(NamedTuple):
    line: int  # its index
    position: int  # of the job
    run_id: int | None  # that it names


@dataclass(frozen=True, slots=True)
class PeriodReport:
    label: str
    state: Literal["open", "late", "held", "running", "outdated", "skipped at arming", "not expected"]
    lines: tuple[str, ...]
    filled: int = 0
    needed: int = 0
    due_ms: int | None = None
    about: tuple[LineAbout, ...] = ()  # the lines that are about one job
    finish_by_ms: int | None = None
    expected_ms: int | None = None  # when it will probably have succeeded
    decided_by: str = ""  # the label of the job that it will probably wait for longest
    held_by: str = ""  # under `in_order`, the earlier period that it waits for

    @property
    def title(self) -> str:
        return f"{self.label} is {self.state}" + (
            f", with {self.filled} of {self.needed} runs." if self.needed else "."
        )


@dataclass(frozen=True, slots=True)
class Report:
    at_ms: int
    headline: str
    jobs: tuple[JobReport, ...]
    opened_ms: int | None = None  # since when it is partly filled, or its firing is ready
    stuck_ms: int | None = None  # from when it counts as stuck
    groups: tuple[GroupReport, ...] = ()  # the oldest of `open_groups`
    open_groups: int = 0  # or periods
    notices: tuple[str, ...] = ()
    periods: tuple[PeriodReport, ...] = ()
    grid: Mapping[str, str] = field(default_factory=dict)  # see `explain.grid`
    alert_failure: str = ""  # why an alert has not been delivered
    ending: str = ""  # why the sensor failed or skipped
    last_order: int = 0  # that has been applied. A deferred sensor stores that nowhere else
    only_counts: bool = False  # the headline says no more than how many jobs have completed

    @property
    def missing(self) -> list[JobReport]:
        return [job for job in self.jobs if job.cause not in ("satisfied", "waived")]

    def ended_by(self, message: str) -> "Report":
        """A time-out's message has the report's own lines, indented. Those are left out."""
        lines = [line for line in message.splitlines() if not (self.jobs and line.startswith("  "))]
        return replace(self, ending=one_line(" ".join(lines), 1000))

    def is_stuck(self, now_ms: int) -> bool:
        return self.stuck_ms is not None and now_ms >= self.stuck_ms

    def __str__(self) -> str:
        jobs = sorted(self.jobs, key=lambda job: job.cause == "satisfied")
        lines = [f"  {job}" + (f" {job.url}" if job.url else "") for job in jobs]
        if self.periods:  # they say the same, slot by slot
            lines = ["\n    ".join([f"  {period.title}", *period.lines]) for period in self.periods]
        notices = filter(None, (*self.notices, self.alert_failure))
        return "\n".join([self.headline, *lines, *(f"  {notice}" for notice in notices)])

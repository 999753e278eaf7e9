"""The one answer to "why is it still waiting?", which logs, errors, the command line and the page print."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import median
from typing import Literal

from airflow_provider_xws.core.codes import SUCCESS_CODES
from airflow_provider_xws.core.credentials import without_credentials
from airflow_provider_xws.core.diagnosis import Cause, Diagnosis, Reason
from airflow_provider_xws.core.references import UNRESOLVED, has_reference
from airflow_provider_xws.core.runs import Snapshot
from airflow_provider_xws.core.spec import Barrier, Target
from airflow_provider_xws.core.text import one_line
from airflow_provider_xws.core.times import iso, span_text

MAX_GROUPS_SHOWN = 20
MAX_NAME_CHARACTERS = 300


@dataclass(frozen=True, slots=True)
class JobReport:
    label: str
    name: str  # in Databricks; empty until read
    cause: Cause
    text: str
    url: str = ""  # of the run that the text is about
    job_id: int | None = None  # None until read

    def __str__(self) -> str:
        return f"{self.label}{f' ({one_line(self.name, 60)})' if self.name else ''}: {self.text}"


@dataclass(frozen=True, slots=True)
class GroupReport:
    name: str
    held: int
    opened_ms: int


@dataclass(frozen=True, slots=True)
class PeriodReport:
    label: str
    state: Literal["open", "late", "outdated", "skipped at arming", "not expected"]
    lines: tuple[str, ...]
    filled: int = 0
    needed: int = 0
    due_ms: int | None = None

    def is_overdue(self, now_ms: int) -> bool:
        """Its `due` may have passed since it was reported."""
        return self.filled < self.needed and self.due_ms is not None and self.due_ms < now_ms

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
    grid: Mapping[str, str] = field(default_factory=dict)  # see `periods.grid`
    alert_failure: str = ""  # why an alert has not been delivered
    ending: str = ""  # why the sensor failed or skipped
    last_order: int = 0  # that has been taken up. A deferred sensor stores that nowhere else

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


def report_of(
    barrier: Barrier,
    diagnosis: Diagnosis,
    snapshots: Sequence[Snapshot],
    *,
    now_ms: int,
    stuck_ms: int | None,
    notices: tuple[str, ...] = (),
) -> Report:
    jobs = tuple(
        JobReport(
            label=target.label,
            name=_name(target, snapshot),
            cause=reason.cause,
            text=reason_text(barrier, target, snapshot, reason),
            url=reason.run.url if reason.run else "",
            job_id=snapshot.job.job_id if snapshot.job else None,
        )
        for target, snapshot, reason in zip(barrier.targets, snapshots, diagnosis.reasons, strict=True)
    )
    return Report(
        at_ms=now_ms,
        headline=_headline(barrier, diagnosis),
        jobs=jobs,
        opened_ms=diagnosis.opened_ms,
        stuck_ms=stuck_ms,
        groups=tuple(
            GroupReport(one_line(name, 60), len(group.held), group.opened_ms or 0)
            for name, group in diagnosis.groups[:MAX_GROUPS_SHOWN]
            if barrier.group_by
        ),
        open_groups=len(diagnosis.groups) if barrier.group_by else 0,
        notices=notices,
    )


def _name(target: Target, snapshot: Snapshot) -> str:
    """Empty where the label has all of it."""
    is_in_label = isinstance(target.job, str) and repr(target.job) in target.label
    return one_line(snapshot.job.name, MAX_NAME_CHARACTERS) if snapshot.job and not is_in_label else ""


def _headline(barrier: Barrier, diagnosis: Diagnosis) -> str:
    total = len(barrier.targets)
    count = sum(reason.cause == "satisfied" for reason in diagnosis.reasons)
    text = f"{count} of {total} jobs have completed" if barrier.require == "all" else f"Any of {total} jobs will do"
    if diagnosis.group:
        text += f" for {one_line(f'{barrier.group_by}={diagnosis.group}', 80)}"
        text += f", the oldest of {len(diagnosis.groups)} open groups" if len(diagnosis.groups) > 1 else ""
    if window := barrier.window:
        text += f" since {iso(window.since_ms)}" + (f" until {iso(window.until_ms)}" if window.until_ms else "")
    if diagnosis.confirm_ms is not None:
        text += f"; it fires once the workspaces have been read after {iso(diagnosis.confirm_ms)}"
    return text + "."


def reason_text(barrier: Barrier, target: Target, snapshot: Snapshot, reason: Reason) -> str:
    cause, run, held, waiver = reason
    when = barrier.time_text
    if waiver:
        return f"waived {waiver.signature}"
    if trouble := snapshot.trouble:
        since = f"workspace unreachable since {when(trouble.since_ms)}: " if cause == "unreachable" else ""
        return since + trouble.message
    if cause == "unread":
        return "not read yet."
    if held:
        ended = f"run {held.run_id} ended {held.code} at {when(held.end_ms)}"
        too_old = f"{ended}, which is older than max_age ({span_text(target.filter.max_age_ms or 0)})."
        return too_old if cause == "stale" else f"satisfied: {ended}."
    if cause == "satisfied":
        return "not needed for this period."
    if run and cause == "running":
        usual = [r.end_ms - r.start_ms for r in snapshot.ended[-10:] if r.code in SUCCESS_CODES]
        state = one_line(run.state, 30) or "active"
        age = span_text((snapshot.read_ms or 0) - run.start_ms)
        text = f"run {run.run_id} is {state}, and started at {iso(run.start_ms)} ({age} ago)"
        return text + (f"; it usually takes {span_text(round(median(usual)))}." if usual else ".")
    if run and cause == "mismatch":
        wanted = "ignore_codes" if run.code in target.filter.ignored else target.filter.if_status
        verb = "is in" if wanted == "ignore_codes" else "does not match"
        text = f"run {run.run_id} ended {run.code} at {when(run.end_ms)}, which {verb} "
        message = f": {one_line(run.message)}" if run.message else "."
        return text + (wanted or " or ".join(target.filter.codes)) + message
    if run and cause == "other_parameters":
        names = [name for name, _ in target.filter.parameters] + ([barrier.group_by] if barrier.group_by else [])
        values = (f"for {n}={run.parameters[n]}" if run.parameters.get(n) else f"without {n}" for n in names)
        outcome = "succeeded" if run.code in SUCCESS_CODES else f"ended {run.code}"
        why = f", {UNRESOLVED}" if any(has_reference(run.parameters.get(name, "")) for name in names) else ""
        return f"run {run.run_id} {outcome}, but {one_line(', '.join(map(without_credentials, values)))}{why}."

    last = f"has not run since {when(run.end_ms)}" if run else "has no runs"
    if run and barrier.window and not barrier.periods and run.end_ms >= barrier.window.since_ms:
        last = "has no run that ended in the window"
    started_by = one_line(snapshot.job.started_by, 80) if snapshot.job else "its schedule"
    if cause == "paused":
        return f"{last}, and its {started_by} is paused."
    return f"{last}, and has no schedule or trigger." if cause == "unscheduled" else f"{last}; it has a {started_by}."

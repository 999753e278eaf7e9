"""The part of a barrier's grid that is on show, and the period that is open below it."""

from collections.abc import Sequence
from functools import partial
from itertools import groupby
from typing import NamedTuple, get_args

from sqlalchemy.orm import Session

from airflow_provider_xws.airflow_io.database.entries import Entry
from airflow_provider_xws.airflow_io.database.jobs import KnownJob
from airflow_provider_xws.airflow_io.database.receipts import receipts_of
from airflow_provider_xws.core.arguments.periods import period_named
from airflow_provider_xws.core.calendar.periods import Period, labelled, length_of, overlapping, period_at
from airflow_provider_xws.core.engine.periods.slots import LIFE_MS
from airflow_provider_xws.core.explain.advice import next_step
from airflow_provider_xws.core.explain.periods import why_not_expected
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.firing import Completion
from airflow_provider_xws.core.model.report import Cause, JobReport, PeriodReport, Report
from airflow_provider_xws.core.model.runs import TroubleKind
from airflow_provider_xws.core.stored.receipts import MOST_RECEIPTS
from airflow_provider_xws.core.text import one_line
from airflow_provider_xws.core.view.subjects import PeriodView, View

COLUMNS = {"hour": 24, "day": 28, "week": 16, "month": 13, "quarter": 9, "year": 5}
_CAUSES: dict[str, Cause] = {"failed": "mismatch", "running": "running", "missing": "idle", "late": "idle"}
# A report has sentences only for its oldest and newest periods. For the others, it has each job's cell.
_UNREPORTED = {
    "failed": "Its latest run for this date did not match.",
    "running": "A run for this date is active.",
    "missing": "No run has counted for this date.",
    "late": "No run has counted for this date.",
}


def _headings(period: Period) -> tuple[str, str]:
    """Of its column: what it shares with its neighbours, and its own."""
    length, day = length_of(period.unit), period.first_day
    if length == "hour":
        return f"{day:%d %b}", period.label[11:13]
    if length in ("day", "month"):
        return (f"{day:%b %Y}", f"{day:%d}") if length == "day" else (f"{day:%Y}", f"{day:%b}")
    if length == "week":
        return period.label[:4], period.label[5:8]
    return (period.label[:-3], period.label[-2:]) if length == "quarter" else ("", period.label)


class Lack(NamedTuple):
    """One job in an open period."""

    job: KnownJob
    cell: str
    lines: list[str]
    url: str
    cause: Cause
    advice: str
    is_early: bool  # its date has not begun, and it simply has not run yet, so there is nothing to do


class Dates(NamedTuple):
    columns: list[PeriodView]
    chosen: PeriodView
    lacks: list[Lack]  # one for each job, those that hold it up first, if the chosen period is open
    remarks: list[str]
    urgent: list[PeriodView]  # those that need a person, and are not on show
    # Each is the label of a last column, and empty if there is nothing to see:
    to: str
    earlier: str
    later: str

    @property
    def headings(self) -> list[tuple[str, int, str]]:
        """Each column's: what it begins to share, with the number of columns that do, and its own."""
        found = []
        for shared, group in groupby((_headings(column.period) for column in self.columns), key=lambda each: each[0]):
            first, *others = (own for _, own in group)
            found += [(shared, 1 + len(others), first), *(("", 0, own) for own in others)]
        return found


def dates_of(session: Session, entry: Entry, barrier: Barrier, view: View, period: str, to: str) -> Dates:
    rules = barrier.period_rules
    read, count = partial(period_named, rules.zone, rules.unit), COLUMNS[length_of(rules.unit)]
    wanted = read(one_line(period), "period") if period else barrier.window and barrier.window.period
    own = [barrier.window.period] if barrier.window and barrier.window.period else []
    present = max([period_at(rules.zone, rules.unit, entry.at_ms), *view.reported_periods, *own])
    # An order can be given that far ahead.
    furthest = present if barrier.window else max(present, period_at(rules.zone, rules.unit, entry.at_ms + LIFE_MS))
    last = read(one_line(to), "to") if to else present
    if wanted and (period or not to) and not _moved(rules.zone, last, 1 - count) <= wanted <= last:
        last = max(wanted, min(present, _moved(rules.zone, wanted, count // 2)))
    known_ms = min(view.first_ms, (wanted or last).start_ms, last.start_ms)
    from_ms = max(_moved(rules.zone, last, 1 - count).start_ms, known_ms)
    shown = list(overlapping(rules.zone, rules.unit, from_ms, last.end_ms))
    outstanding = (labelled(rules.zone, e.subject) for e in entry.facts.followed if e.is_outstanding and e.is_period)
    others = sorted({*view.reported_periods, *outstanding}.difference(shown))
    labels = {each.label for each in shown + others}

    found = receipts_of(session, entry, size=MOST_RECEIPTS, among=lambda firing: firing.period in labels)

    def column(period: Period) -> PeriodView:
        return view.period(period, [receipt for receipt in found.receipts if receipt.period == period.label])

    columns = list(map(column, shown))
    chosen = next((each for each in columns if each.period == wanted), None) or _most_pressing(columns)
    stop = present if last < present else furthest
    return Dates(
        columns,
        chosen,
        *_explained(entry.report, barrier, found.jobs, chosen),
        urgent=[each for each in map(column, others) if each.needs_attention],
        to="" if last == present else last.label,
        earlier=_moved(rules.zone, shown[0], -1).label if shown[0].start_ms > view.first_ms else "",
        later=min(stop, _moved(rules.zone, last, count)).label if last < stop else "",
    )


def _moved(zone: str, period: Period, steps: int) -> Period:
    for _ in range(abs(steps)):
        period = period_at(zone, period.unit, period.end_ms if steps > 0 else period.start_ms - 1)
    return period


def _most_pressing(columns: list[PeriodView]) -> PeriodView:
    failed = [each for each in columns if each.state == "failed" and each.needs_attention]
    late = [each for each in columns if each.state in ("late", "overdue")]
    urgent = [each for each in columns if each.needs_attention]
    begun = [each for each in columns if each.state in ("open", "held", "ready", "pending", "running")]
    ahead = [each for each in columns if each.state == "ahead"]
    return (failed or late[-1:] or urgent[-1:] or begun or ahead or columns[-1:])[0]


def _explained(
    report: Report | None, barrier: Barrier, jobs: Sequence[KnownJob], column: PeriodView
) -> tuple[list[Lack], list[str]]:
    label = column.period.label
    if column.state == "not expected":
        return [], [f"{why_not_expected(barrier, column.period)}."]
    reported = next((each for each in report.periods if each.label == label), None) if report else None
    if not column.is_open:
        is_current = reported and (reported.state == column.state or column.state in ("redo ordered", "pending"))
        return [], list(reported.lines) if reported and is_current else []
    reported = reported or PeriodReport(label, "open", ())
    told = {job.label: job for job in (report.jobs if report else ())}
    lacks = [_lack(job, column, reported, told.get(job.target.label)) for job in jobs]
    about_jobs = {each.line for each in reported.about}
    remarks = [line for index, line in enumerate(reported.lines) if index not in about_jobs]
    return sorted(lacks, key=lambda lack: not lack.advice), remarks


def _lack(job: KnownJob, column: PeriodView, reported: PeriodReport, told: JobReport | None) -> Lack:
    cell, about = column.cells[job.position], [each for each in reported.about if each.position == job.position]
    own = [_shortened(reported.lines[each.line], job, reported.label) for each in about]
    cause = _CAUSES.get(cell, "satisfied")
    if told and told.cause in get_args(TroubleKind) and cell in ("unreadable", *_UNREPORTED):
        own, cause = own or [told.text], told.cause
    elif told and cause == "idle" and told.cause in ("paused", "unscheduled"):
        own, cause = own or [f"{_UNREPORTED[cell]} The job {told.text}"], told.cause
    elif not own and cell in _UNREPORTED:
        own = [_UNREPORTED[cell]]
    if cell == "unreadable":
        own = ["It has its run, but holds this date until it can be read, since it may have run again.", *own]
    run_ids = [each.run_id for each in about if each.run_id]
    advice = next_step(cause, has_schedule=bool(told and told.has_schedule))
    is_early = column.state == "ahead" and cause in ("idle", "unscheduled")
    return Lack(job, cell, own, _link(job, run_ids[0]) if run_ids else "", cause, advice, is_early)


def _shortened(line: str, job: KnownJob, period: str) -> str:
    """The page shows the job and the period beside it."""
    rest = line.removeprefix(job.target.label).removeprefix(", which is optional,")
    return f"It{rest}".removeprefix(f"It lacks {period}: ")


def _link(job: KnownJob, run_id: int) -> str:
    workspace_id = job.target.workspace_id
    return job.link_to(Completion(0, run_id, job.job_id, workspace_id, "")) if job.job_id and workspace_id else ""

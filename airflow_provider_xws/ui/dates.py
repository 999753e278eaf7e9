"""The part of a barrier's grid that is on show, and the period that is open below it."""

import re
from collections.abc import Sequence
from typing import NamedTuple, get_args

from sqlalchemy.orm import Session

from airflow_provider_xws.airflow_io.database.entries import Entry
from airflow_provider_xws.airflow_io.database.jobs import KnownJob
from airflow_provider_xws.airflow_io.database.receipts import receipts_of
from airflow_provider_xws.core.advice import next_step
from airflow_provider_xws.core.calendar.periods import Period, overlapping
from airflow_provider_xws.core.cursor import Completion
from airflow_provider_xws.core.diagnosis import Cause
from airflow_provider_xws.core.periods.arguments import PeriodArguments
from airflow_provider_xws.core.periods.report import why_not_expected
from airflow_provider_xws.core.receipts import MOST_RECEIPTS
from airflow_provider_xws.core.records import Progress
from airflow_provider_xws.core.report import JobReport, Report
from airflow_provider_xws.core.runs import TroubleKind
from airflow_provider_xws.core.spec import Barrier
from airflow_provider_xws.core.text import one_line
from airflow_provider_xws.ui.grid import COLUMNS, URGENT_STATES, Calendar, Column

_CAUSES: dict[str, Cause] = {"failed": "mismatch", "running": "running", "missing": "idle", "late": "idle"}
_RUN = re.compile(r"(?:It (?:lacks|has been run again for) .*?: )?run (\d+) ")


class Lack(NamedTuple):
    """One job in an open period."""

    job: KnownJob
    cell: str
    lines: list[str]
    url: str
    advice: str


class Dates(NamedTuple):
    columns: list[Column]
    chosen: Column
    lacks: list[Lack]  # one for each job, those that hold it up first, if the chosen period is open
    remarks: list[str]
    urgent: list[Column]  # those that need a person, and are not on show
    # Each is the label of a last column, and empty if there is nothing to see:
    to: str
    earlier: str
    later: str


def dates_of(
    session: Session, entry: Entry, barrier: Barrier, progress: Progress | None, period: str, to: str
) -> Dates:
    calendar, rules = Calendar(barrier, progress, entry.report, entry.at_ms), barrier.period_rules
    read, count = PeriodArguments(period=rules.unit, timezone=rules.zone).period_of, COLUMNS[rules.unit]
    wanted = read(one_line(period), "period") if period else barrier.window and barrier.window.period
    present = calendar.present()
    last = read(one_line(to), "to") if to else present
    if wanted and (period or not to) and not calendar.moved(last, 1 - count) <= wanted <= last:
        last = max(wanted, min(present, calendar.moved(wanted, count // 2)))
    known_ms = min(calendar.first_ms, (wanted or last).start_ms, last.start_ms)
    from_ms = max(calendar.moved(last, 1 - count).start_ms, known_ms)
    shown = list(overlapping(rules.zone, rules.unit, from_ms, last.end_ms))
    others = [each for each in calendar.reported if each not in shown]

    found = receipts_of(session, entry, size=MOST_RECEIPTS, among={each.label for each in shown + others})

    def column(period: Period) -> Column:
        return calendar.column(period, [receipt for receipt in found.receipts if receipt.period == period.label])

    columns = list(map(column, shown))
    chosen = next((each for each in columns if each.period == wanted), None) or _most_pressing(columns)
    return Dates(
        columns,
        chosen,
        *_explained(entry.report, barrier, found.jobs, chosen),
        urgent=[each for each in map(column, others) if each.state in URGENT_STATES],
        to="" if last == present else last.label,
        earlier=calendar.moved(shown[0], -1).label if shown[0].start_ms > calendar.first_ms else "",
        later=min(present, calendar.moved(last, count)).label if last < present else "",
    )


def _most_pressing(columns: list[Column]) -> Column:
    late, urgent = ([each for each in columns if each.state in states] for states in (["late"], URGENT_STATES))
    begun = [each for each in columns if each.state in ("open", "ready")]
    return (late[-1:] or urgent[-1:] or begun or columns[-1:])[0]


def _explained(
    report: Report | None, barrier: Barrier, jobs: Sequence[KnownJob], column: Column
) -> tuple[list[Lack], list[str]]:
    label = column.period.label
    if column.state == "not expected":
        return [], [f"{why_not_expected(barrier, column.period)}."]
    reported = next((each for each in report.periods if each.label == label), None) if report else None
    if not column.is_open:
        is_current = reported and (reported.state == column.state or column.state == "redo ordered")
        return [], list(reported.lines) if reported and is_current else []
    lines, told = reported.lines if reported else (), {job.label: job for job in (report.jobs if report else ())}
    lacks = [_lack(job, column, lines, told.get(job.target.label)) for job in jobs]
    remarks = [line for line in lines if not line.startswith(tuple(job.target.label for job in jobs))]
    return sorted(lacks, key=lambda lack: not lack.advice), remarks


def _lack(job: KnownJob, column: Column, lines: Sequence[str], told: JobReport | None) -> Lack:
    """The report has a period's lines as sentences, each beginning with a job's label."""
    label, cell = job.target.label, column.cells[job.position]
    own = [line.removeprefix(label).removeprefix(", which is optional,") for line in lines if line.startswith(label)]
    own = [f"It{line}".removeprefix(f"It lacks {column.period.label}: ") for line in own]
    cause = _CAUSES.get(cell, "satisfied")
    if told and told.cause in get_args(TroubleKind) and cell != "waived":  # it holds up even a period that has its run
        own, cause = own or [told.text], told.cause
    elif told and cause == "idle" and told.cause in ("paused", "unscheduled"):
        cause = told.cause
    run_ids = [int(found[1]) for line in own if (found := _RUN.match(line))]
    return Lack(job, cell, own, _link(job, run_ids[0]) if run_ids else "", next_step(cause))


def _link(job: KnownJob, run_id: int) -> str:
    workspace_id = job.target.workspace_id
    return job.link_to(Completion(0, run_id, job.job_id, workspace_id, "")) if job.job_id and workspace_id else ""

"""A barrier's status. The first row that applies decides.

STATUS   its DAG is paused                               paused
         its sensor has failed, or was skipped           failed, skipped
         its sensor has succeeded with no firing         marked success
         its sensor has fired                            launch failed, or else fired
         no triggerer runs it                            unwatched
         it has waited for `stuck_after`                 stuck
         a job, or its report, cannot be read            blocked
         a period is past its `due`                      late
         a fired period has had a rerun                  outdated
         anything else                                   waiting
"""

from typing import Literal, NamedTuple, get_args

from airflow_provider_xws.core.explain.advice import CAUSES
from airflow_provider_xws.core.model.report import JobReport, PeriodReport, Report
from airflow_provider_xws.core.model.runs import TroubleKind
from airflow_provider_xws.core.text import one_line

# In the order in which they are listed.
Status = Literal[
    "stuck",
    "blocked",
    "unwatched",
    "failed",
    "late",
    "outdated",
    "launch failed",
    "waiting",
    "paused",
    "skipped",
    "fired",
    "marked success",
]
STATUSES: tuple[Status, ...] = get_args(Status)
_NEED_ATTENTION = STATUSES[: STATUSES.index("waiting")]
_NOTES: dict[Status, str] = {
    "unwatched": "No triggerer is running this barrier. Check that one is up, and has capacity left.",
    "paused": "Its DAG is paused. Runs that end meanwhile count once it is unpaused.",
    "failed": "It was marked failed, or was ended from outside. See its log.",
    "skipped": "The sensor was skipped, with no firing.",
    "launch failed": "It fired, but its launch failed. Clear the launch task to try again.",
    "marked success": "Somebody marked the sensor as a success. It took no firing.",
}


class Facts(NamedTuple):
    """What Airflow has stored of one barrier."""

    report: Report | None
    fault: str = ""  # why the report cannot be read
    is_paused: bool = False
    is_unwatched: bool = False
    # Of a sensor's DAG run:
    task_state: str | None = None
    has_firing: bool = False
    has_failed_launch: bool = False


class BarrierView(NamedTuple):
    status: Status
    needs_attention: bool
    note: str  # what there is to say beyond the count and the jobs
    holder: JobReport | None  # the job to look at first


def barrier_view(facts: Facts, now_ms: int) -> BarrierView:
    status, report = _status(facts, now_ms), facts.report
    has_lost_alert = status == "waiting" and bool(report and report.alert_failure)
    holder = min(report.missing if report else (), key=lambda job: list(CAUSES).index(job.cause), default=None)
    return BarrierView(status, status in _NEED_ATTENTION or has_lost_alert, _note(facts, status), holder)


def _status(facts: Facts, now_ms: int) -> Status:
    if facts.is_paused:
        return "paused"
    if facts.task_state == "failed":
        return "failed"
    if facts.task_state == "skipped":
        return "skipped"
    if facts.task_state == "success":
        if not facts.has_firing:
            return "marked success"
        return "launch failed" if facts.has_failed_launch else "fired"
    if facts.is_unwatched:
        return "unwatched"
    if (report := facts.report) is None:
        return "blocked" if facts.fault else "waiting"
    if report.is_stuck(now_ms):
        return "stuck"
    if not report.jobs or any(job.cause in get_args(TroubleKind) for job in report.jobs):
        return "blocked"  # a watcher's own error names no job
    if any(is_late(period, now_ms) for period in report.periods):
        return "late"
    return "outdated" if any(period.state == "outdated" for period in report.periods) else "waiting"


def is_late(period: PeriodReport, now_ms: int) -> bool:
    """Its `due` may have passed since it was reported."""
    is_overdue = period.filled < period.needed and period.due_ms is not None and period.due_ms < now_ms
    return period.state == "late" or is_overdue


def _note(facts: Facts, status: Status) -> str:
    report = facts.report
    if facts.fault:
        return facts.fault
    if report and report.ending and status in ("failed", "skipped"):
        return report.ending
    if status in _NOTES:
        return _NOTES[status]
    if report is None:
        return "It has not reported yet." if status == "waiting" else ""
    return "" if report.only_counts else one_line(report.headline, 500)

"""A barrier's status. The first row that applies decides.

STATUS   several DAGs have an asset of its name          blocked
         a firing has failed, and not been dropped       failed
         its DAG is paused                               paused
         its sensor has failed, or was skipped           failed, skipped
         a period has not succeeded by `finish_by`       overdue
         its jobs pair a cycle apart                     out of step
         its sensor has succeeded with no firing         marked success
         its sensor has fired                            behind, if it left a firing waiting; or else fired
         no triggerer runs it                            unwatched
         it has waited for `stuck_after`                 stuck
         a job, or its report, cannot be read            blocked
         a period is past its `due`                      late
         a fired period has had a rerun                  outdated
         anything else                                   waiting
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

from airflow_provider_xws.core.explain.advice import CAUSES
from airflow_provider_xws.core.explain.results import backlog_text, failure_text, slip_text, title_of
from airflow_provider_xws.core.model.cursor import Slip
from airflow_provider_xws.core.model.report import JobReport, PeriodReport, Report
from airflow_provider_xws.core.model.result import Failure, Followed
from airflow_provider_xws.core.model.runs import TroubleKind
from airflow_provider_xws.core.stored.records import Definition
from airflow_provider_xws.core.text import listed, one_line

# In the order in which they are listed.
Status = Literal[
    "failed",
    "overdue",
    "stuck",
    "blocked",
    "unwatched",
    "out of step",
    "late",
    "behind",
    "outdated",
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
    "marked success": "Somebody marked the sensor as a success. It took no firing.",
}


class Facts(NamedTuple):
    """What Airflow has stored of one barrier."""

    report: Report | None
    fault: str = ""  # why the report cannot be read
    is_paused: bool = False
    is_unwatched: bool = False
    definitions: Sequence[Definition] = ()  # of an asset: one for each DAG that runs on it
    # Of a sensor's DAG run:
    task_state: str | None = None
    has_firing: bool = False
    has_failed_launch: bool = False  # with no cursor, where a firing has no result
    # Of a barrier with a cursor:
    name: str = ""
    followed: Sequence[Followed] = ()  # as they stand now, oldest first
    slip: Slip | None = None

    @property
    def has_clash(self) -> bool:
        return len(self.definitions) > 1

    @property
    def failures(self) -> list[Followed]:
        return [each for each in self.followed if each.is_failure]

    @property
    def has_given_up(self) -> bool:
        """Its sensor has ended with no firing, and not because none was expected."""
        is_lacking = bool(self.report and self.report.missing)
        return self.task_state == "failed" or (self.task_state == "skipped" and is_lacking)

    @property
    def backlog(self) -> int:
        return self.followed[-1].backlog if self.followed else 0


class BarrierView(NamedTuple):
    status: Status
    needs_attention: bool
    note: str  # what there is to say beyond the count and the jobs
    holder: JobReport | None  # the job to look at first


def barrier_view(facts: Facts, now_ms: int) -> BarrierView:
    status, report = _status(facts, now_ms), facts.report
    has_lost_alert = status == "waiting" and bool(report and report.alert_failure)
    holder = min(report.missing if report else (), key=lambda job: list(CAUSES).index(job.cause), default=None)
    return BarrierView(status, status in _NEED_ATTENTION or has_lost_alert, _note(facts, status, now_ms), holder)


def _status(facts: Facts, now_ms: int) -> Status:
    if facts.has_clash:
        return "blocked"
    if facts.failures:
        return "failed"
    if facts.is_paused:
        return "paused"
    if facts.task_state == "failed" or facts.has_failed_launch:
        return "failed"
    if _overdue(facts, now_ms):
        return "overdue"
    if facts.slip:
        return "out of step"
    if facts.task_state == "skipped":
        return "skipped"
    if facts.task_state == "success":
        if not facts.has_firing:
            return "marked success"
        return "behind" if facts.backlog else "fired"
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


def _overdue(facts: Facts, now_ms: int) -> list[str]:
    """Their labels. The report may still show as open what has been claimed since."""
    claimed = {each.subject for each in facts.followed}
    waiting = (
        each for each in (facts.report.periods if facts.report else ()) if each.state in ("open", "late", "held")
    )
    labels = {each.label for each in waiting if each.label not in claimed and (each.finish_by_ms or now_ms) < now_ms}
    return sorted(labels | {each.subject for each in facts.followed if each.is_overdue(now_ms)})


def _note(facts: Facts, status: Status, now_ms: int) -> str:
    if facts.has_clash:
        return (
            f"{len(facts.definitions)} DAGs run on an asset of this name, in {listed([*map(str, facts.definitions)])}. "
            "Only one of them can fire. Give each an asset with a name of its own."
        )
    if failures := facts.failures:
        first, more = failures[0], f" So have {len(failures) - 1} more." if failures[1:] else ""
        return f"{title_of(first)} failed: {failure_text(first.failure or Failure('dag run'))}{more}"
    if status == "overdue":
        return f"{listed(_overdue(facts, now_ms))} did not succeed by finish_by."
    if status == "out of step" and facts.slip:
        return slip_text(facts.name, facts.slip)
    if status == "behind":
        return backlog_text(facts.backlog)
    if status == "failed" and facts.has_failed_launch:
        return "It fired, but its launch failed. Clear the launch task to try again."
    under_way = [f"{title_of(each)} is {each.result}." for each in facts.followed if each.is_outstanding]
    return " ".join(filter(None, [*under_way[:1], _note_on_wait(facts, status)]))


def _note_on_wait(facts: Facts, status: Status) -> str:
    report = facts.report
    if facts.fault:
        return facts.fault
    if report and report.ending and status in ("failed", "skipped"):
        return report.ending
    if status == "unwatched" and facts.definitions:
        return f"{_NOTES[status]} If so, another file may be replacing its watcher: run `xws check` on all DAGs."
    if status in _NOTES:
        return _NOTES[status]
    if report is None:
        return "It has not reported yet." if status == "waiting" else ""
    return "" if report.only_counts else one_line(report.headline, 500)

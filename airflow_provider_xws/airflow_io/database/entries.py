"""One barrier in the list: where it lives, what it last reported, and what that amounts to."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

from airflow_provider_xws.core.report import JobReport, Report
from airflow_provider_xws.core.runs import TroubleKind
from airflow_provider_xws.core.text import one_line

NAME_HELP = "an asset's name, or DAG/TASK of a sensor or a claim"

Status = Literal["stuck", "blocked", "unwatched", "failed", "late", "outdated", "waiting", "paused", "skipped", "fired"]
STATUSES: tuple[Status, ...] = get_args(Status)
NEED_ATTENTION: tuple[Status, ...] = ("stuck", "blocked", "unwatched", "failed", "late", "outdated")

# Each cause in a word or two. Of several missing jobs, the one whose cause comes first holds the barrier up.
CAUSES = {
    "misconfigured": "Misconfigured",
    "deleted": "Deleted",
    "forbidden": "Forbidden",
    "over_limit": "Over a limit",
    "unreachable": "Unreachable",
    "mismatch": "Did not match",
    "paused": "Schedule paused",
    "unscheduled": "No schedule",
    "other_parameters": "Other parameters",
    "stale": "Too old",
    "idle": "Has not run",
    "unread": "Not read yet",
    "running": "Running",
    "waived": "Waived",
    "satisfied": "Satisfied",
}
_URGENCY = {cause: rank for rank, cause in enumerate(CAUSES)}
_ENDINGS: dict[str | None, Status] = {"success": "fired", "skipped": "skipped", "failed": "failed"}
_NOTES: dict[Status, str] = {
    "unwatched": "No triggerer is running this barrier. Check that one is up, and has capacity left.",
    "paused": "Its DAG is paused. Runs that end meanwhile count once it is unpaused.",
    "failed": "It was marked failed, or was ended from outside. See its log.",
    "skipped": "The sensor was skipped, with no firing.",
}


@dataclass(frozen=True, slots=True)
class Sensor:
    """The task instance that waits, or that waited last."""

    dag_id: str
    task_id: str
    run_id: str
    map_index: int
    state: str | None
    ended_ms: int | None
    trigger_id: int | None
    dag_run_id: int  # higher for a later DAG run


@dataclass(frozen=True, slots=True)
class Entry:
    name: str  # of the asset, or DAG/TASK
    dag_ids: tuple[str, ...]
    sensor: Sensor | None  # None for an asset
    at_ms: int  # when it was listed
    report: Report | None
    fault: str = ""  # why the report cannot be read
    paused: bool = False
    unwatched: bool = False

    @property
    def kind(self) -> str:
        return "sensor" if self.sensor else "asset"

    @property
    def status(self) -> Status:
        if self.paused:
            return "paused"
        if self.sensor and self.sensor.state in _ENDINGS:
            return _ENDINGS[self.sensor.state]
        if self.unwatched:
            return "unwatched"
        if self.report is None:
            return "blocked" if self.fault else "waiting"
        if self.report.is_stuck(self.at_ms):
            return "stuck"
        troubled = any(job.cause in get_args(TroubleKind) for job in self.jobs)
        if troubled or not self.jobs:  # a watcher's own error names no job
            return "blocked"
        periods = self.report.periods
        if any(each.state == "late" or each.is_overdue(self.at_ms) for each in periods):
            return "late"
        return "outdated" if any(each.state == "outdated" for each in periods) else "waiting"

    @property
    def needs_attention(self) -> bool:
        has_lost_alert = self.status == "waiting" and bool(self.report and self.report.alert_failure)
        return self.status in NEED_ATTENTION or has_lost_alert

    @property
    def jobs(self) -> tuple[JobReport, ...]:
        return self.report.jobs if self.report else ()

    @property
    def satisfied(self) -> int:
        return sum(job.cause == "satisfied" for job in self.jobs)

    @property
    def opened_ms(self) -> int | None:
        return self.report.opened_ms if self.report else None

    @property
    def holder(self) -> JobReport | None:
        """The job to look at first."""
        missing = self.report.missing if self.report else ()
        return min(missing, key=lambda job: _URGENCY[job.cause], default=None)

    @property
    def note(self) -> str:
        """What there is to say beyond the count and the jobs."""
        headline = self.report.headline if self.report else ""
        if headline == f"{self.satisfied} of {len(self.jobs)} jobs have completed.":
            headline = ""
        silent = "It has not reported yet." if self.report is None and self.status == "waiting" else ""
        ending = self.report.ending if self.report and self.status in ("failed", "skipped") else ""
        return self.fault or ending or _NOTES.get(self.status) or one_line(headline, 500) or silent


def latest_of(entries: Iterable[Entry]) -> Entry:
    """A sensor has an entry for each DAG run in which it waits. The arguments of the latest count."""
    return max(entries, key=lambda each: each.sensor.dag_run_id if each.sensor else 0)


def by_urgency(entries: Iterable[Entry]) -> list[Entry]:
    """The longest stuck first."""
    return sorted(
        entries, key=lambda e: (not e.needs_attention, STATUSES.index(e.status), e.opened_ms or e.at_ms, e.name)
    )

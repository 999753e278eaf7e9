"""Makes the report from an evaluation."""

from airflow_provider_xws.core.calendar.periods import local_text
from airflow_provider_xws.core.engine.diagnosis import Diagnosis, OpenPeriod
from airflow_provider_xws.core.engine.evaluation import Evaluation
from airflow_provider_xws.core.explain.periods import with_periods
from airflow_provider_xws.core.explain.reasons import reason_text
from airflow_provider_xws.core.model.barrier import Barrier, Target
from airflow_provider_xws.core.model.cursor import Cursor
from airflow_provider_xws.core.model.report import GroupReport, JobReport, Report
from airflow_provider_xws.core.model.runs import Snapshot
from airflow_provider_xws.core.text import digest, one_line
from airflow_provider_xws.core.times import iso

MAX_GROUPS_SHOWN = 20
MAX_NAME_CHARACTERS = 300


def report_of(evaluation: Evaluation) -> Report:
    barrier, snapshots = evaluation.barrier, evaluation.snapshots
    diagnosis, cursor = evaluation.verdict.diagnosis, evaluation.verdict.cursor
    jobs = tuple(
        JobReport(
            label=target.label,
            name=_name(target, snapshot),
            cause=reason.cause,
            text=reason_text(barrier, target, snapshot, reason),
            url=reason.run.url if reason.run else "",
            job_id=snapshot.job.job_id if snapshot.job else None,
            conn_id=target.conn_id,
            given_name=target.job if isinstance(target.job, str) else "",
            has_schedule=snapshot.has_schedule,
        )
        for target, snapshot, reason in zip(barrier.targets, snapshots, diagnosis.reasons, strict=True)
    )
    headline, only_counts = _headline(barrier, diagnosis)
    report = Report(
        at_ms=evaluation.at_ms,
        headline=headline,
        only_counts=only_counts,
        jobs=jobs,
        opened_ms=diagnosis.opened_ms,
        stuck_ms=evaluation.stuck_ms,
        groups=tuple(
            GroupReport(one_line(name, 60), len(group.held), group.opened_ms or 0)
            for name, group in diagnosis.groups[:MAX_GROUPS_SHOWN]
            if barrier.group_by
        ),
        open_groups=len(diagnosis.groups) if barrier.group_by else 0,
        notices=cursor.notices,
        last_order=cursor.orders.last,
    )
    return with_periods(report, barrier, cursor, diagnosis, snapshots) if barrier.periods else report


def _name(target: Target, snapshot: Snapshot) -> str:
    """Empty where the label has all of it."""
    is_in_label = isinstance(target.job, str) and repr(target.job) in target.label
    return one_line(snapshot.job.name, MAX_NAME_CHARACTERS) if snapshot.job and not is_in_label else ""


def _headline(barrier: Barrier, diagnosis: Diagnosis) -> tuple[str, bool]:
    """With whether it only counts the jobs."""
    total, detail = len(barrier.targets), ""
    if diagnosis.group:
        detail += f" for {one_line(f'{barrier.group_by}={diagnosis.group}', 80)}"
        detail += f", the oldest of {len(diagnosis.groups)} open groups" if len(diagnosis.groups) > 1 else ""
    if window := barrier.window:
        detail += f" since {iso(window.since_ms)}" + (f" until {iso(window.until_ms)}" if window.until_ms else "")
    if diagnosis.confirm_ms is not None:
        detail += f"; it fires once the workspaces have been read after {iso(diagnosis.confirm_ms)}"
    if barrier.require == "any":
        return f"Any of {total} jobs will do{detail}.", False
    count = sum(reason.cause == "satisfied" for reason in diagnosis.reasons)
    return f"{count} of {total} jobs have completed{detail}.", not detail


def arming_note(cursor: Cursor) -> str:
    if periods := cursor.periods:
        first = local_text(periods.zone, periods.awaited[0][0])
        return f"Earlier runs count for the periods from {first} on, and any that is complete already is skipped."
    return f"Runs that ended before {iso(cursor.armed_ms)} will not fire it."


def report_digest(diagnosis: Diagnosis) -> str:
    """Changes when there is something new to tell."""
    causes = [(r.cause, r.run.run_id if r.run and r.cause != "satisfied" else 0) for r in diagnosis.reasons]
    periods = [
        (each.period.label, [slot.reason.cause for slot in each.empty], *_holder(each)) for each in diagnosis.periods
    ]
    return digest(causes, diagnosis.group, len(diagnosis.groups), diagnosis.confirm_ms, *periods)


def _holder(period: OpenPeriod) -> tuple[str, ...]:
    return (period.holder.period.label, period.holder.state) if period.holder else ()

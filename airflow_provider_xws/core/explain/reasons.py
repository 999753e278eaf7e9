"""Why one job holds a barrier up, as a sentence."""

from statistics import median

from airflow_provider_xws.core.credentials import without_credentials
from airflow_provider_xws.core.engine.diagnosis import Reason
from airflow_provider_xws.core.model.barrier import Barrier, Target
from airflow_provider_xws.core.model.codes import SUCCESS_CODES
from airflow_provider_xws.core.model.references import UNRESOLVED, has_reference
from airflow_provider_xws.core.model.runs import Snapshot
from airflow_provider_xws.core.text import one_line
from airflow_provider_xws.core.times import iso, span_text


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

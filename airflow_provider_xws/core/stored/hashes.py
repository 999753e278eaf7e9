"""What goes into each stored hash. A changed one re-arms users' barriers, or launches a firing again."""

from collections.abc import Iterable

from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.model.firing import Firing
from airflow_provider_xws.core.stored.keys import rule_of
from airflow_provider_xws.core.stored.records import Progress
from airflow_provider_xws.core.text import digest


def fingerprint(barrier: Barrier) -> str:
    """Changes exactly when the cursor has to be gone through again."""
    periods = [barrier.periods.unit, barrier.periods.zone] if barrier.periods else []
    return fingerprint_of((target.key for target in barrier.targets), barrier.joins, barrier.group_by, *periods)


def fingerprint_of(keys: Iterable[str], joins: bool, group_by: str | None, *periods: str) -> str:
    return digest(sorted(keys), joins, group_by, *periods)


def terms(barrier: Barrier) -> str:
    """Changes with the options that keep a barrier's progress, but can undo a firing that nobody has claimed."""
    if (rules := barrier.periods) is None:
        return ""
    jobs = sorted(
        digest(rule_of(t), t.workdays.days, t.workdays.holidays, t.optional, *t.workdays.worked)
        for t in barrier.targets
    )
    later: list[object] = ["in_order"] if rules.in_order else []
    later += [] if rules.not_before is None else [["not_before", rules.not_before]]
    later += rules.workdays.worked
    return digest(jobs, rules.workdays.days, rules.workdays.holidays, rules.due, rules.refires, *later)[:16]


def window_id(barrier: Barrier) -> str:
    """Stands in for an arming's id. It leaves out the workspaces, which a firing's completions name."""
    rules = sorted(digest(*rule_of(target)) for target in barrier.targets)
    window = barrier.window and (
        barrier.window.since_ms,
        barrier.window.until_ms if barrier.window.has_own_end else None,
    )
    return digest(rules, barrier.joins, barrier.group_by, window)


def firing_id(barrier: Barrier, progress: Progress, firing: Firing) -> str:
    arming = progress.arming
    ends = sorted((c.end_ms, c.run_id, c.job_id, c.workspace_id) for c in firing.completions)
    if arming is None:
        dated = [firing.period, barrier.window.dag_run] if firing.period and barrier.window else []
        return digest(window_id(barrier), ends, *dated)
    if firing.period or firing.orders:  # it may fire again with the very same runs
        return digest(arming.id, firing.subject, progress.sequence)
    # One run can end for two tasks or two entries of its job, and under `require="any"` each of them fires.
    alone = firing.completions[0] if not barrier.joins and len(barrier.targets) > 1 else None
    return digest(arming.id, ends, *filter(None, (alone.task_key, alone.entry) if alone else ()))

"""Why a barrier is still waiting, job by job, as facts. `report` puts them into words."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from airflow_provider_xws.core.cursor import Completion, Cursor, Group
from airflow_provider_xws.core.replay import Replay
from airflow_provider_xws.core.runs import Run, Snapshot, TroubleKind
from airflow_provider_xws.core.spec import Barrier, Target

Cause = (
    TroubleKind
    | Literal[
        "satisfied",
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


class Reason(NamedTuple):
    cause: Cause
    run: Run | None = None  # the run that the cause is about
    held: Completion | None = None


class Standing(NamedTuple):
    reasons: tuple[Reason, ...]  # one for each target
    groups: Sequence[tuple[str, Group]]  # the open ones, oldest first
    group: str | None  # the one that the reasons are about
    confirm_ms: int | None  # a firing is in sight, and is final once the jobs are read after this
    awaited: tuple[int, ...]  # positions of the running targets, if a group lacks nothing else

    @property
    def opened_ms(self) -> int | None:
        return self.groups[0][1].opened_ms if self.groups else None


def standing_of(barrier: Barrier, cursor: Cursor, snapshots: Sequence[Snapshot], ahead: Replay) -> Standing:
    """`ahead` has also replayed what is not final yet, which is how people see the barrier."""

    def reasons(name: str | None, group: Group) -> tuple[Reason, ...]:
        return tuple(
            _reason(barrier, cursor, target, snapshot, name, group.held.get(target.key), now_ms)
            for target, snapshot in zip(barrier.targets, snapshots, strict=True)
        )

    now_ms = max(snapshot.read_ms or 0 for snapshot in snapshots)
    if barrier.window and barrier.window.until_ms is not None:
        now_ms = min(now_ms, barrier.window.until_ms)
    groups = sorted(
        ((name, group) for name, group in ahead.groups.items() if group.opened_ms is not None),
        key=lambda entry: entry[1].opened_ms or 0,
    )
    if ahead.firings:
        closer, firing = ahead.firings[0]
        targets = barrier.targets if barrier.joins else [barrier.targets[closer.position]]
        closing = Group({t.key: c for t, c in zip(targets, firing.completions, strict=True)}, closer.end_ms)
        now_ms = closer.end_ms
        groups.insert(0, (firing.group, closing))
        return Standing(reasons(firing.group, closing), groups, firing.group, closer.end_ms, ())

    name, group = groups[0] if groups else (None, ahead.groups.get("", Group({})))
    oldest = reasons(name, group)
    # Where an old group is stuck, the newest is the one about to fire.
    likeliest = reasons(*groups[-1]) if len(groups) > 1 else oldest
    running = tuple(position for position, reason in enumerate(likeliest) if reason.cause == "running")
    only_running = all(reason.cause in ("running", "satisfied") for reason in likeliest)
    return Standing(oldest, groups, name, None, running if only_running or not barrier.joins else ())


def _reason(
    barrier: Barrier,
    cursor: Cursor,
    target: Target,
    snapshot: Snapshot,
    group: str | None,
    held: Completion | None,
    now_ms: int,
) -> Reason:
    def belongs(run: Run) -> bool:
        own = barrier.group_of(run)
        return target.filter.takes_parameters(run) and own is not None and group in (None, own)

    if snapshot.trouble:
        return Reason(snapshot.trouble.kind, held=held)
    if snapshot.read_ms is None:
        return Reason("unread", held=held)
    if held and not target.filter.is_stale(held.end_ms, now_ms):
        return Reason("satisfied", next((r for r in reversed(snapshot.ended) if r.run_id == held.run_id), None), held)
    until_ms = barrier.window.until_ms if barrier.window else None
    for run in snapshot.active:
        if belongs(run) and (until_ms is None or run.start_ms < until_ms):
            return Reason("running", run)

    from_ms = cursor.lanes[target.key].armed_ms
    if barrier.group_by is None:
        from_ms = max(from_ms, cursor.fired_ms + 1)
    in_range = [run for run in snapshot.ended_from(from_ms) if until_ms is None or run.end_ms < until_ms]
    latest = next((run for run in reversed(in_range) if belongs(run)), None)
    if latest and not target.filter.takes_code(latest.code):
        return Reason("mismatch", latest)
    if held:
        return Reason("stale", held=held)
    if in_range and not belongs(in_range[-1]):
        return Reason("other_parameters", in_range[-1])

    last = snapshot.ended[-1] if snapshot.ended else None
    if snapshot.job and snapshot.job.paused:
        return Reason("paused", last)
    return Reason("unscheduled" if snapshot.job and not snapshot.job.started_by else "idle", last)

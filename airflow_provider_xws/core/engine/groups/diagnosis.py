"""What each job of the oldest open group lacks, as facts."""

from collections.abc import Sequence

from airflow_provider_xws.core.engine.diagnosis import Diagnosis, Reason, why_idle
from airflow_provider_xws.core.engine.groups.replay import Replayed
from airflow_provider_xws.core.model.barrier import Barrier, Target
from airflow_provider_xws.core.model.cursor import Cursor, Group
from airflow_provider_xws.core.model.firing import Completion
from airflow_provider_xws.core.model.runs import Run, Snapshot


def diagnose(barrier: Barrier, cursor: Cursor, snapshots: Sequence[Snapshot], ahead: Replayed) -> Diagnosis:
    """`ahead` has also replayed what is not final yet, which is how people see the barrier."""

    def reasons(name: str | None, group: Group) -> tuple[Reason, ...]:
        held = group.counting(barrier)
        return tuple(
            _reason(barrier, cursor, target, snapshot, name, held.get(target.key), now_ms)
            for target, snapshot in zip(barrier.targets, snapshots, strict=True)
        )

    now_ms = min(max(snapshot.read_ms or 0 for snapshot in snapshots), barrier.until_ms)
    groups = sorted(
        ((name, group) for name, group in ahead.groups.items() if group.opened_ms is not None),
        key=lambda entry: entry[1].opened_ms or 0,
    )
    if ahead.firings:
        closer, firing = ahead.firings[0]
        missing = {each.target for each in firing.missing}
        targets = [target for target in barrier.targets if target.key not in missing]
        targets = [barrier.targets[closer.position]] if barrier.require == "any" else targets
        closing = Group({t.key: c for t, c in zip(targets, firing.completions, strict=True)}, closer.end_ms)
        now_ms = closer.end_ms
        groups.insert(0, (firing.group, closing))
        return Diagnosis(reasons(firing.group, closing), groups, firing.group, closer.end_ms, ())

    name, group = groups[0] if groups else (None, ahead.groups.get("", Group({})))
    oldest = reasons(name, group)
    # Where an old group is stuck, the newest is the one about to fire.
    likeliest = reasons(*groups[-1]) if len(groups) > 1 else oldest
    running = tuple(position for position, reason in enumerate(likeliest) if reason.cause == "running")
    only_running = all(reason.cause in ("running", "satisfied", "waived") for reason in likeliest)
    if barrier.joins and not only_running:
        running = ()
    return Diagnosis(oldest, groups, name, None, running, passes_over=ahead.passed_ms > cursor.passed_ms)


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
        own = barrier.group_of(target, run)
        return target.filter.takes_parameters(run) and own is not None and group in (None, own)

    waiver = next((order for order in cursor.orders.about(group or "") if order.waives(target.key)), None)
    if waiver and (snapshot.trouble or not held):
        return Reason("waived", waiver=waiver)
    if snapshot.trouble:
        return Reason(snapshot.trouble.kind, held=held)
    if snapshot.read_ms is None:
        return Reason("unread", held=held)
    if held and not target.filter.is_stale(held.end_ms, now_ms):
        return Reason("satisfied", next((r for r in reversed(snapshot.ended) if r.run_id == held.run_id), None), held)
    for run in snapshot.active:
        if belongs(run) and run.start_ms < barrier.until_ms and run.run_id not in cursor.lanes[target.key].stood_for:
            return Reason("running", run)

    from_ms = cursor.lanes[target.key].armed_ms
    if barrier.group_by is None:
        from_ms = max(from_ms, cursor.fired_ms + 1)
    in_range = [run for run in snapshot.ended_from(from_ms) if run.end_ms < barrier.until_ms]
    latest = next((run for run in reversed(in_range) if belongs(run)), None)
    if latest and not target.filter.takes_code(latest.code):
        return Reason("mismatch", latest)
    if held:
        return Reason("stale", held=held)
    if in_range and not belongs(in_range[-1]):
        return Reason("other_parameters", in_range[-1])
    return why_idle(snapshot)

"""Why a barrier is still waiting, job by job, as facts. `report` puts them into words."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from airflow_provider_xws.core.calendar.periods import Period
from airflow_provider_xws.core.cursor import Completion, Cursor, Group
from airflow_provider_xws.core.orders import Order
from airflow_provider_xws.core.replay import Replay
from airflow_provider_xws.core.runs import Run, Snapshot, TroubleKind
from airflow_provider_xws.core.spec import Barrier, Target
from airflow_provider_xws.core.values import nearest

Cause = (
    TroubleKind
    | Literal[
        "satisfied",
        "waived",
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
    waiver: Order | None = None


class EmptySlot(NamedTuple):
    position: int  # of the target
    slot: Period
    reason: Reason
    is_rerun: bool = False  # it has had a completion, and a rerun since is active or has failed


class OpenPeriod(NamedTuple):
    period: Period
    due_ms: int | None
    needed: int  # slots
    empty: tuple[EmptySlot, ...]
    closed_ms: int | None  # when it closes, if no run is lacking for that
    again: bool  # it has fired, and waits to fire again

    @property
    def lacking(self) -> list[EmptySlot]:
        return [slot for slot in self.empty if not slot.reason.waiver]

    @property
    def deadline_ms(self) -> int:
        return self.due_ms or self.period.end_ms


class Diagnosis(NamedTuple):
    reasons: tuple[Reason, ...]  # one for each target
    groups: Sequence[tuple[str, Group]]  # the open ones, oldest first
    group: str | None  # the one that the reasons are about
    confirm_ms: int | None  # a firing is in sight, and is final once the jobs are read after this
    awaited: tuple[int, ...]  # positions of the running targets, if a group lacks nothing else
    periods: Sequence[OpenPeriod] = ()  # oldest first, up to the next that is expected
    resting: tuple[int, ...] = ()  # positions of the targets of which no run that is needed can have started yet
    passes_over: bool = False  # a later run replaces one that is held, once the other jobs have been read past it

    @property
    def opened_ms(self) -> int | None:
        return self.groups[0][1].opened_ms if self.groups else None


def diagnose(barrier: Barrier, cursor: Cursor, snapshots: Sequence[Snapshot], ahead: Replay) -> Diagnosis:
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
    awaited = running if only_running or not barrier.joins else ()
    return Diagnosis(oldest, groups, name, None, awaited, passes_over=ahead.passed_ms > cursor.passed_ms)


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


def why_idle(snapshot: Snapshot) -> Reason:
    last = snapshot.ended[-1] if snapshot.ended else None
    if snapshot.job and snapshot.job.paused:
        return Reason("paused", last)
    return Reason("unscheduled" if snapshot.job and not snapshot.job.started_by else "idle", last)


def misconfigurations(
    barrier: Barrier, snapshots: Sequence[Snapshot], user_names: Mapping[str, str], metastores: Mapping[str, str]
) -> Iterator[tuple[int, str]]:
    """The positions at which what was read is not what was asked for, and why. The mappings are by connection."""
    first: dict[object, Target] = {}
    for position, (target, snapshot) in enumerate(zip(barrier.targets, snapshots, strict=True)):
        if not snapshot.workspace_id:
            continue
        job = snapshot.job
        twin = first.setdefault((snapshot.workspace_id, job.job_id if job else target.job, target.task_key), target)
        if fault := _wrong_login(barrier, target, snapshot.workspace_id, user_names[target.conn_id], metastores):
            yield position, fault
        elif twin is not target:
            yield position, f"it is the same as {twin.label}. List it once."
        elif job and target.task_key and target.task_key not in job.max_retries:
            hint = f" The nearest is {nearest(target.task_key, job.max_retries)!r}." if job.max_retries else ""
            yield position, f"the job has no such task. Correct task_key.{hint}"


def _wrong_login(
    barrier: Barrier, target: Target, workspace_id: str, user_name: str, metastores: Mapping[str, str]
) -> str | None:
    if target.workspace_id not in (None, workspace_id):
        return (
            f"the connection leads to workspace {workspace_id}, not {target.workspace_id}. "
            "Correct its host, or the workspace id."
        )
    if barrier.run_as and not user_name:
        return (
            "the workspace does not say who the connection logs in as, which run_as needs. "
            "Add the scope 'scim' to its secret and to its `scopes`, or drop run_as."
        )
    if barrier.run_as and barrier.run_as.casefold() != user_name.casefold():
        return (
            f"the connection logs in as {user_name!r}, but run_as is {barrier.run_as!r}. "
            "Give it that identity's credential."
        )
    if len(set(metastores.values())) > 1:
        listed = ", ".join(f"{conn_id!r} has {metastore!r}" for conn_id, metastore in metastores.items())
        return f"the workspaces have different metastores: {listed}. Drop require_same_metastore to allow that."
    return None

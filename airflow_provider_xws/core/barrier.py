"""The heart: one pure function from a barrier, a cursor and snapshots to a verdict.

The snapshots carry the time. Any verdict's cursor can stand in for the one that it was made from, so it
makes no difference how often anyone evaluates, or which of the cursors survives a crash.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from airflow_provider_xws.core import lanes, waivers
from airflow_provider_xws.core.cursor import Cursor, Firing, missing_from, present_ms
from airflow_provider_xws.core.diagnosis import Diagnosis, diagnose
from airflow_provider_xws.core.errors import HistoryError
from airflow_provider_xws.core.lanes import horizon_ms
from airflow_provider_xws.core.periods import cursors, filing
from airflow_provider_xws.core.periods.diagnosis import diagnose_periods
from airflow_provider_xws.core.periods.replay import PeriodReplay
from airflow_provider_xws.core.periods.report import with_periods
from airflow_provider_xws.core.replay import Arrival, Replay, order_arrivals
from airflow_provider_xws.core.report import Report, report_of
from airflow_provider_xws.core.runs import HISTORY_MS, LATE_MS, Snapshot, Trouble
from airflow_provider_xws.core.spec import Barrier, Target
from airflow_provider_xws.core.times import FAR_FUTURE_MS, iso, span_text
from airflow_provider_xws.core.upgrade import upgraded


class Verdict(NamedTuple):
    firing: Firing | None
    cursor: Cursor  # after the firing, if there is one
    backlog: int  # further firings that are ready, as far as the jobs have been listed
    diagnosis: Diagnosis  # what the next firing waits for
    closed: bool  # the window has passed without a firing
    notices: tuple[str, ...]  # those that the cursor did not have yet
    unsettled: Cursor  # the same as `cursor`, but with a period that fires still open: only its claim closes it


class Evaluation(NamedTuple):
    """A verdict with what it was made from, which is all that waiting and reporting need to know."""

    barrier: Barrier
    verdict: Verdict
    snapshots: list[Snapshot]
    at_ms: int  # on the host's clock
    stuck_after_ms: int  # the barrier's own, or the installation's

    def report(self) -> Report:
        barrier, diagnosis, cursor = self.barrier, self.verdict.diagnosis, self.verdict.cursor
        report = report_of(
            barrier, diagnosis, self.snapshots, now_ms=self.at_ms, stuck_ms=self.stuck_ms, notices=cursor.notices
        )
        report = replace(report, last_order=cursor.orders.last)
        return with_periods(report, barrier, cursor, diagnosis, self.snapshots) if barrier.periods else report

    @property
    def waiting_since(self) -> list[int]:
        """The moments that `stuck_after` counts from, oldest first: one for each open group or period.

        A barrier that holds nothing can be stuck only if it has a `stuck_after` of its own.
        """
        cursor, groups = self.verdict.cursor, self.verdict.diagnosis.groups
        if self.barrier.periods:
            deadlines = {each.deadline_ms for each in self.verdict.diagnosis.periods if not each.again}
            return sorted(deadline_ms for deadline_ms in deadlines if deadline_ms > cursor.armed_ms)
        if groups or self.barrier.stuck_after_ms is None:
            return sorted(group.opened_ms or 0 for _, group in groups)
        return [max(cursor.fired_ms + 1, *(lane.armed_ms for lane in cursor.lanes.values()))]

    @property
    def stuck_ms(self) -> int | None:
        return moments[0] + self.stuck_after_ms if (moments := self.waiting_since) else None

    @property
    def is_cut_short(self) -> bool:
        """Whether later runs have to be listed: to find a firing, or to tell if another waits behind it."""
        verdict, window = self.verdict, self.barrier.window
        has_enough = verdict.firing and (window or verdict.backlog)
        return not has_enough and horizon_ms(self.snapshots) < self.barrier.until_ms

    @property
    def troubles(self) -> list[tuple[Target, Trouble]]:
        return [(t, s.trouble) for t, s in zip(self.barrier.targets, self.snapshots, strict=True) if s.trouble]

    @property
    def refusal(self) -> str:
        """A line for each trouble that somebody has to act on."""
        return _refusal(self.troubles)

    @property
    def required_refusal(self) -> str:
        firing = self.verdict.firing
        waived = {order.target for order in (*self.verdict.cursor.orders.standing, *(firing.orders if firing else ()))}
        return _refusal([(t, trouble) for t, trouble in self.troubles if not t.optional and t.key not in waived])

    @property
    def unreadable(self) -> str:
        """A line for each trouble, for one who will not try again."""
        return "\n".join(f"Cannot read {target.label}: {why.message}" for target, why in self.troubles)

    @property
    def read_moments(self) -> list[int] | None:
        """When each job was read, on its workspace's clock. None unless all could be."""
        moments = [moment for snapshot in self.snapshots if (moment := present_ms(snapshot)) is not None]
        return moments if len(moments) == len(self.snapshots) and not self.troubles else None

    @property
    def workspace_ids(self) -> dict[str, str]:
        return {t.conn_id: s.workspace_id for t, s in zip(self.barrier.targets, self.snapshots, strict=True)}


def _refusal(troubles: Sequence[tuple[Target, Trouble]]) -> str:
    return "\n".join(f"Cannot wait for {target.label}: {why.message}" for target, why in troubles if why.lasting)


def evaluate(barrier: Barrier, cursor: Cursor, snapshots: Sequence[Snapshot], host_ms: int = 0) -> Verdict:
    """`host_ms` decides no firing. It says which periods have begun while no workspace can be read."""
    _check_history(barrier, cursor, snapshots)
    if barrier.periods:
        return _evaluate_periods(barrier, cursor, snapshots, host_ms)
    return _evaluate_groups(barrier, cursor, snapshots)


def _reads(snapshots: Sequence[Snapshot]) -> list[int]:
    """For each job, the moment before which all of its ends are known."""
    horizon = horizon_ms(snapshots)
    return [min(snapshot.read_ms or 0, horizon) for snapshot in snapshots]


def _evaluate_groups(barrier: Barrier, cursor: Cursor, snapshots: Sequence[Snapshot]) -> Verdict:
    if barrier.group_by:
        cursor = upgraded(barrier, cursor, snapshots)
    cursor = waivers.with_runs(barrier, cursor, snapshots)
    arrivals = sorted([*lanes.arrivals(barrier, cursor, snapshots), *order_arrivals(barrier, cursor)])
    reads = _reads(snapshots)
    all_read_ms = min(reads)
    waived_reads = _reads_with_waivers(barrier, cursor, snapshots, reads)
    final: list[Arrival] = []
    rest: list[Arrival] = []
    for arrival in arrivals:
        read_ms = all_read_ms if barrier.joins or arrival.is_order else reads[arrival.position]
        read_ms = waived_reads.get(arrival.group, read_ms)
        (final if arrival.end_ms < read_ms or not arrival.new else rest).append(arrival)

    replay = Replay(barrier, cursor, final)
    firing, backlog, replayed_ms = None, 0, all_read_ms
    if ready := replay.firings:
        closer, firing = _choose(barrier, ready)
        oldest = ready[0][0]
        taken = {a for a in final if a <= oldest or (a.group == closer.group and a <= closer)}
        final, rest = sorted(taken), [arrival for arrival in arrivals if arrival not in taken]
        replay = Replay(barrier, cursor, final)
        backlog, replayed_ms = len(ready) - len(replay.firings), oldest.end_ms
        firing = _with_ids(barrier, snapshots, firing)
    replay.expire(min(replayed_ms - LATE_MS, *(s.settled_ms for s in snapshots)), replay.groups)

    # An edit must not let a run count that the barrier has passed over. A window has no edits.
    passed_until_ms = replayed_ms if firing else min([horizon_ms(snapshots), *(each.end_ms for each in rest)])
    passed = {} if barrier.window else lanes.mismatches(barrier, cursor, snapshots, passed_until_ms)
    completions = [arrival for arrival in final if not arrival.is_order]
    moved = lanes.advanced(barrier, cursor, snapshots, completions, rest, passed=passed)
    for _, each in replay.firings if barrier.joins else ():  # a run that fires alone keeps its firing
        moved |= waivers.after(each, moved)
    notices = tuple(replay.notices)
    cursor = cursor._replace(
        lanes=moved,
        groups=replay.groups,
        fired_ms=firing.closed_ms if firing else cursor.fired_ms,
        orders=replay.orders,
        passed_ms=max([replay.passed_ms, *(run.end_ms for runs in passed.values() for run in runs)]),
    ).with_notices(*notices)
    closed = firing is None and all_read_ms >= barrier.until_ms
    diagnosis = diagnose(barrier, cursor, snapshots, Replay(barrier, cursor, rest))
    return Verdict(firing, cursor, backlog, diagnosis, closed, notices, cursor)


def _evaluate_periods(barrier: Barrier, cursor: Cursor, snapshots: Sequence[Snapshot], host_ms: int) -> Verdict:
    pairs = zip(barrier.targets, snapshots, strict=True)
    snapshots = [filing.with_slots(barrier, target, cursor.lanes[target.key], each) for target, each in pairs]
    arrivals = sorted(lanes.arrivals(barrier, cursor, snapshots))
    replay = PeriodReplay(barrier, cursor, snapshots, arrivals, _reads(snapshots), host_ms)
    rest, notices = sorted(set(arrivals).difference(replay.replayed)), tuple(replay.notices)
    moved = lanes.advanced(barrier, cursor, snapshots, sorted(replay.replayed), rest, holding=replay.failed_reruns)
    unsettled = cursor._replace(lanes=moved, groups=replay.groups, periods=replay.periods, orders=replay.orders)
    unsettled = unsettled.with_notices(*notices)
    cursor = cursors.settled(unsettled, replay.firing)
    diagnosis = diagnose_periods(barrier, cursor, snapshots, replay)
    return Verdict(replay.firing, cursor, replay.backlog, diagnosis, False, notices, unsettled)


def _reads_with_waivers(
    barrier: Barrier, cursor: Cursor, snapshots: Sequence[Snapshot], reads: Sequence[int]
) -> dict[str | None, int]:
    """How far each group with an order has been read. A waived job holds it up only while it can be read."""

    def read_ms(name: str) -> int:
        waived = {order.target for order in cursor.orders.about(name)}
        triples = zip(barrier.targets, snapshots, reads, strict=True)
        return min((ms for t, s, ms in triples if not (s.trouble and t.key in waived)), default=FAR_FUTURE_MS)

    return {order.subject: read_ms(order.subject) for order in cursor.orders.standing}


def _with_ids(barrier: Barrier, snapshots: Sequence[Snapshot], firing: Firing) -> Firing:
    jobs = {target.key: (target, snapshot) for target, snapshot in zip(barrier.targets, snapshots, strict=True)}
    return firing._replace(missing=tuple(missing_from(*jobs[m.target], "", m.reason) for m in firing.missing))


def _check_history(barrier: Barrier, cursor: Cursor, snapshots: Sequence[Snapshot]) -> None:
    for target, snapshot in zip(barrier.targets, snapshots, strict=True):
        lane = cursor.lanes[target.key]
        from_ms = max(lane.floor_ms, lane.armed_ms)
        # An old date may have been run again lately, and a period never waits long for an optional job.
        if target.optional or (barrier.periods and barrier.window):
            continue
        if snapshot.read_ms is not None and from_ms < snapshot.read_ms - HISTORY_MS:
            remedy = "Move `since` forward." if barrier.window else "Check them, then re-arm with `xws reset`."
            raise HistoryError(
                f"Runs of {target.label} are needed from {iso(from_ms)}, but Databricks keeps only "
                f"{span_text(HISTORY_MS)} of history, so firings could be missed. {remedy}"
            )


def _choose(barrier: Barrier, ready: Sequence[tuple[Arrival, Firing]]) -> tuple[Arrival, Firing]:
    if barrier.on_backlog == "each":
        return ready[0]
    if barrier.window:
        return ready[-1]
    return next(entry for entry in reversed(ready) if entry[1].group == ready[0][1].group)

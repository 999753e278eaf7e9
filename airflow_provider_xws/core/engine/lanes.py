"""Each job's position in its runs: which completions lie ahead of it, and how it moves on."""

from collections.abc import Iterator, Mapping, Sequence

from airflow_provider_xws.core.engine import filing
from airflow_provider_xws.core.engine.arrival import Arrival
from airflow_provider_xws.core.model.barrier import Barrier, Target
from airflow_provider_xws.core.model.cursor import Cursor, Lane, Seen
from airflow_provider_xws.core.model.errors import HistoryError
from airflow_provider_xws.core.model.firing import Completion
from airflow_provider_xws.core.model.runs import HISTORY_MS, Run, Snapshot
from airflow_provider_xws.core.times import DAY, iso, span_text

# These keep a stored cursor small. Past MAX_SEEN, floors rise early: a late run may be missed, none doubled.
MAX_SEEN = 600
# Each failure that is followed costs a request at a cold start. A barrier of many jobs follows fewer of each.
MOST_FAILURES_FOLLOWED, FEWEST_FAILURES_FOLLOWED, FAILURES_FOLLOWED_IN_ALL = 10, 3, 300
MADE_GOOD_FOLLOWED_MS = 14 * DAY  # for a failure with a success after it


def horizon_ms(snapshots: Sequence[Snapshot]) -> int:
    """Every run that ended before this has been listed, since it started earlier still."""
    return min(snapshot.listed_until_ms for snapshot in snapshots)


def known_until_ms(snapshots: Sequence[Snapshot]) -> list[int]:
    """For each job, the moment before which all of its ends are known."""
    horizon = horizon_ms(snapshots)
    return [min(snapshot.read_ms or 0, horizon) for snapshot in snapshots]


def refuse_lost_history(barrier: Barrier, cursor: Cursor, snapshots: Sequence[Snapshot]) -> None:
    """An optional job is exempt, since nothing waits long for it."""
    for target, snapshot in zip(barrier.targets, snapshots, strict=True):
        lane = cursor.lanes[target.key]
        from_ms = max(lane.floor_ms, lane.armed_ms)
        if not target.optional and snapshot.read_ms is not None and from_ms < snapshot.read_ms - HISTORY_MS:
            remedy = "Move `since` forward." if barrier.window else "Check them, then re-arm with `xws reset`."
            raise HistoryError(
                f"Runs of {target.label} are needed from {iso(from_ms)}, but Databricks keeps only "
                f"{span_text(HISTORY_MS)} of history, so firings could be missed. {remedy}"
            )


class SeenRuns:
    """The ends that a lane has seen, by what each stands for: a group's runs, or one run."""

    def __init__(self, seen: Sequence[Seen], *, joins: bool) -> None:
        self._joins = joins
        self._latest: dict[str | int, Seen] = {}
        for each in seen:
            self.add(each)

    def __iter__(self) -> Iterator[Seen]:
        return iter(self._latest.values())

    def add(self, end: Seen) -> None:
        subject = end.group if self._joins and end.group is not None else end.run_id
        if subject not in self._latest or self._latest[subject][:2] < end[:2]:
            self._latest[subject] = end

    def cover(self, run: Run, group: str | None) -> bool:
        """Whether this end of the run has been dealt with."""
        found = (self._latest.get(subject) for subject in (run.run_id, group) if subject is not None)
        return any(each and (run.end_ms, run.run_id) <= each[:2] for each in found)


def completion_of(target: Target, snapshot: Snapshot, run: Run) -> Completion:
    return Completion(run.end_ms, run.run_id, run.job_id, snapshot.workspace_id, run.code or "", target.task_key)


def arrivals(barrier: Barrier, cursor: Cursor, snapshots: Sequence[Snapshot]) -> Iterator[Arrival]:
    """The matching completions that the cursor has not replayed."""
    until_ms = min(barrier.until_ms, horizon_ms(snapshots))
    for position, (target, snapshot) in enumerate(zip(barrier.targets, snapshots, strict=True)):
        lane = cursor.lanes[target.key]
        for each in lane.carried:
            yield Arrival(each.new, each.completion.end_ms, position, each.completion, each.group)
        seen = SeenRuns(lane.seen, joins=barrier.joins)
        for run in snapshot.ended_from(lane.floor_ms):
            if run.end_ms >= until_ms:
                break
            if not target.filter.takes(run) or (run.failed_ms and _has_counted(lane, run)):
                continue
            group = barrier.group_of(target, run)
            if not seen.cover(run, group):
                completion = completion_of(target, snapshot, run)
                value = barrier.why_ungrouped(target, run) if group is None else ""
                yield Arrival(run.end_ms >= lane.armed_ms, run.end_ms, position, completion, group, value)


def _has_counted(lane: Lane, run: Run) -> bool:
    """Whether a task's failure was replayed at its attempt's end, so that the run's end must not repeat it.

    That happens if the task came to be retried, as a serverless one is, only after it had failed. A lane follows each
    run whose failure lies below its floor and has yet to count.
    """
    if run.failed_ms < lane.armed_ms:
        return False
    if run.failed_ms < lane.floor_ms:
        return (run.job_id, run.run_id) not in lane.follow
    return any(end[:2] == (run.failed_ms, run.run_id) for end in lane.seen)


def mismatches(barrier: Barrier, cursor: Cursor, snapshots: Sequence[Snapshot], until_ms: int) -> dict[int, list[Run]]:
    """By position, the runs that ended before then and do not match, and that the cursor has not passed over yet."""
    found = {}
    for position, (target, snapshot) in enumerate(zip(barrier.targets, snapshots, strict=True)):
        lane = cursor.lanes[target.key]
        seen = SeenRuns(lane.seen, joins=False)
        runs = (run for run in snapshot.ended_from(lane.floor_ms) if run.end_ms < until_ms)
        found[position] = [run for run in runs if not target.filter.takes(run) and not seen.cover(run, None)]
    return found


def advanced(
    barrier: Barrier,
    cursor: Cursor,
    snapshots: Sequence[Snapshot],
    replayed: Sequence[Arrival],
    rest: Sequence[Arrival],
    *,
    passed: Mapping[int, Sequence[Run]] = {},
    holding: Sequence[Run] = (),
) -> dict[str, Lane]:
    """The lanes after these arrivals, and short of the `rest`.

    `passed` has the runs that it passes over, by position. `holding` are failed reruns that an open period depends on.
    """
    lanes = [cursor.lanes[target.key] for target in barrier.targets]
    seen = [SeenRuns(lane.seen, joins=barrier.joins) for lane in lanes]
    for arrival in replayed:
        seen[arrival.position].add(Seen(arrival.end_ms, arrival.completion.run_id, arrival.group))
    for position, runs in passed.items():
        for run in runs:
            seen[position].add(Seen(run.end_ms, run.run_id, None))
    ends = sorted(each.end_ms for lane_seen in seen for each in lane_seen)
    crowded_ms = ends[-MAX_SEEN - 1] + 1 if len(ends) > MAX_SEEN else 0
    next_ms = {arrival.position: arrival.end_ms for arrival in reversed(rest)}
    done = {arrival.completion for arrival in replayed}

    moved, horizon = {}, horizon_ms(snapshots)
    for position, (target, snapshot, lane) in enumerate(zip(barrier.targets, snapshots, lanes, strict=True)):
        lane = lane._replace(
            carried=tuple(each for each in lane.carried if each.completion not in done),
            refused=snapshot.trouble.lasting if snapshot.trouble else lane.refused and snapshot.read_ms is None,
        )
        if snapshot.read_ms is not None:
            settled_ms = min(max(snapshot.settled_ms, crowded_ms), next_ms.get(position, snapshot.read_ms))
            floor_ms = max(lane.floor_ms, min(settled_ms, snapshot.read_ms, horizon))
            failures = _open_failures(barrier, target, snapshot)
            failures += [run for run in holding if snapshot.job and run.job_id == snapshot.job.job_id]
            lane = lane._replace(
                floor_ms=floor_ms,
                seen=tuple(each for each in seen[position] if each.end_ms >= floor_ms),
                follow=_to_follow(barrier, lane, snapshot, floor_ms, failures),
                unseen_ms=snapshot.unseen_ms,
            )
            if barrier.periods:
                lane = filing.remembered(barrier, target, lane, snapshot, failures)
        moved[target.key] = lane
    return moved


def _to_follow(
    barrier: Barrier, lane: Lane, snapshot: Snapshot, floor_ms: int, failures: Sequence[Run]
) -> tuple[tuple[int, int], ...]:
    """The runs that may still count, and started too early for a cold read from this floor, or failed before it."""
    listed_ms = floor_ms - barrier.lookback_ms
    runs = [
        run
        for run in (*snapshot.active, *snapshot.ended_from(floor_ms))
        if (run.start_ms < listed_ms or 0 < run.failed_ms < floor_ms)
        and not (run.failed_ms and _has_counted(lane, run))
    ]
    runs += [run for run in failures if run.start_ms < listed_ms]
    return tuple(sorted({(run.job_id, run.run_id) for run in runs}))


def _open_failures(barrier: Barrier, target: Target, snapshot: Snapshot) -> list[Run]:
    """The failures that somebody is most likely to repair: first those that no later run has made good."""
    urgent, others, made_good = [], [], set()
    if not any(run.repairable for run in snapshot.ended):
        return []
    for run in reversed(snapshot.ended):
        if run.skipped or not target.filter.takes_parameters(run):
            continue
        if not run.repairable:
            made_good.add(barrier.group_of(target, run))
        elif barrier.group_of(target, run) not in made_good:
            urgent.append(run)
        elif run.end_ms > (snapshot.read_ms or 0) - MADE_GOOD_FOLLOWED_MS:
            others.append(run)
    share = FAILURES_FOLLOWED_IN_ALL // len(barrier.targets)
    return [*urgent, *others][: max(FEWEST_FAILURES_FOLLOWED, min(share, MOST_FAILURES_FOLLOWED))]

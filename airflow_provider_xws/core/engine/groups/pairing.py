"""Whether the jobs of a plain barrier have got out of step. It changes no firing.

From one firing to the next, jobs that share a rhythm all move on by the same time. After a failure or a rerun, one of
them has moved a whole cycle further than another, and stays there. A slow night can look like that once, but not twice.
"""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import median_high

from airflow_provider_xws.core.model.barrier import Barrier, Target
from airflow_provider_xws.core.model.cursor import Cursor, Pairing, Slip
from airflow_provider_xws.core.model.firing import Firing
from airflow_provider_xws.core.model.runs import Run, Snapshot

# Shares of a cycle:
UNUSUAL, SLIPPED = 1 / 8, 3 / 4
RUNS_FOR_A_RHYTHM = 10
# After this many firings that are unusual and no more, a schedule has moved.
MOST_UNUSUAL = 5


def pairing_after(barrier: Barrier, cursor: Cursor, snapshots: Sequence[Snapshot], firing: Firing) -> Pairing | None:
    if barrier.has_groups or barrier.window or not barrier.joins:
        return None
    if firing.missing:
        return cursor.pairing
    jobs = list(zip(barrier.targets, snapshots, firing.completions, strict=True))
    ends_ms = {target.key: run.end_ms for target, _, run in jobs if not target.filter.reusable}
    runs = {target.key: _runs_until(target, snapshot, firing.closed_ms) for target, snapshot, _ in jobs}
    before = cursor.pairing
    if before is None or len(before.usual_ms.keys() & ends_ms.keys()) < 2:
        return _first(barrier, cursor, ends_ms, runs)

    moved_ms = {key: end_ms - before.usual_ms[key] for key, end_ms in ends_ms.items() if key in before.usual_ms}
    ahead = max(moved_ms, key=moved_ms.__getitem__)
    rhythm_ms = _rhythm_ms(runs[ahead])
    lags_ms = {key: moved_ms[ahead] - ms for key, ms in moved_ms.items() if key != ahead}
    if rhythm_ms and max(lags_ms.values()) < UNUSUAL * rhythm_ms:
        return Pairing(ends_ms)

    behind = [key for key, lag_ms in lags_ms.items() if lag_ms >= SLIPPED * rhythm_ms and _keeps(runs[key], rhythm_ms)]
    if behind and before.unusual and _keeps(runs[ahead], rhythm_ms):
        labels = {target.key: target.label for target in barrier.targets}
        from_ms = max(ends_ms[key] for key in behind) + 1
        since_ms = before.slip.since_ms if before.slip else firing.closed_ms
        return before._replace(slip=Slip(labels[ahead], labels[behind[0]], rhythm_ms, since_ms, from_ms))
    if before.unusual >= MOST_UNUSUAL and not (behind or before.slip):
        return Pairing(ends_ms)
    return before._replace(unusual=before.unusual + 1)


def _first(barrier: Barrier, cursor: Cursor, ends_ms: Mapping[str, int], runs: Mapping[str, Sequence[Run]]) -> Pairing:
    """The first firing says what is usual, unless its last job had failed while the others ran once."""
    last = max((t for t in barrier.targets if t.key in ends_ms), key=lambda t: ends_ms[t.key], default=None)
    since = {key: [run for run in runs[key] if run.end_ms >= cursor.lanes[key].armed_ms] for key in ends_ms}
    if last is None or len(own := since[last.key]) < 2 or last.filter.takes_code(own[-2].code):
        return Pairing(ends_ms)
    cycle_ms = own[-1].start_ms - own[-2].start_ms
    is_behind = {key: ends_ms[last.key] - ms > cycle_ms / 2 and len(since[key]) == 1 for key, ms in ends_ms.items()}
    if not all(own[-2].end_ms < ends_ms[key] for key in ends_ms if is_behind[key]):
        return Pairing(ends_ms)
    return Pairing({key: ms + cycle_ms * is_behind[key] for key, ms in ends_ms.items()}, int(any(is_behind.values())))


def _runs_until(target: Target, snapshot: Snapshot, moment_ms: int) -> list[Run]:
    count = len(snapshot.ended) - len(snapshot.ended_from(moment_ms + 1))
    latest = snapshot.ended[max(count - RUNS_FOR_A_RHYTHM, 0) : count]
    return sorted((run for run in latest if target.filter.takes_parameters(run)), key=lambda run: run.start_ms)


def _rhythm_ms(runs: Sequence[Run]) -> int:
    """The usual time from one start to the next, or 0."""
    gaps_ms = [later.start_ms - earlier.start_ms for earlier, later in pairwise(runs)]
    return median_high(gaps_ms) if gaps_ms else 0


def _keeps(runs: Sequence[Run], rhythm_ms: int) -> bool:
    """Whether most of the runs start at one point of the cycle, as a rule one cycle apart."""
    slack_ms = UNUSUAL * rhythm_ms

    def in_phase_with(first: Run) -> list[Run]:
        return [run for run in runs if (run.start_ms - first.start_ms + slack_ms) % rhythm_ms < 2 * slack_ms]

    regular = max(map(in_phase_with, runs), key=len, default=[]) if rhythm_ms else []
    return 2 * len(regular) > len(runs) and abs(_rhythm_ms(regular) - rhythm_ms) < slack_ms

"""When fast checks are worth their requests: around the time at which a job's active runs usually end."""

import math
from itertools import pairwise
from statistics import median
from typing import NamedTuple

from airflow_provider_xws.core.model.barrier import Filter
from airflow_provider_xws.core.model.runs import PAGE_SIZE, Snapshot
from airflow_provider_xws.core.times import DAY, FAR_FUTURE_MS, MINUTE, SECOND

# Ticks fall on the workspace's clock, so that all workspaces are read together and confirm each other's ends.
TICK_MS = 3 * SECOND
# A run may have one check for each such span since the run before, so that they add little to a day's polls.
SPAN_PER_CHECK_MS, FEWEST_CHECKS = 5 * MINUTE, 3
TRIAL_MS = 5 * MINUTE
OVERRUN_PER_TICK = 20  # a run that is two minutes over its time is checked every six seconds


class Pace(NamedTuple):
    """The default is at every tick."""

    from_ms: int = 0
    until_ms: int = FAR_FUTURE_MS
    tick_ms: int = TICK_MS
    slowest_ms: int = FAR_FUTURE_MS

    def next_ms(self, last_ms: int) -> int:
        """The first check after that moment."""
        overrun_tick_ms = _as_tick((last_ms - self.until_ms) / OVERRUN_PER_TICK)
        tick_ms = min(max(self.tick_ms, overrun_tick_ms), self.slowest_ms)
        return (max(last_ms, self.from_ms) // tick_ms + 1) * tick_ms


def pace_for(wanted: Filter, snapshot: Snapshot) -> Pace:
    recent = [run for run in snapshot.ended[-PAGE_SIZE:] if wanted.takes_parameters(run) and not run.skipped]
    durations = sorted(run.end_ms - run.start_ms for run in recent if wanted.takes(run) or not run.repairable)
    starts = [run.start_ms for run in snapshot.active]
    if not starts:
        return Pace()
    if not durations:  # it may end at any time, and a job's first runs are often short trials
        return Pace(0, max(starts) + TRIAL_MS, SECOND, TICK_MS)
    usual = durations[1:-1] if len(durations) >= 10 else durations  # without a repair, say, or a run that did nothing
    margin_ms = SECOND + round((usual[-1] - usual[0]) / len(usual) if len(usual) >= 3 else usual[-1] / 4)
    from_ms, until_ms = min(starts) + usual[0] - margin_ms, max(starts) + usual[-1] + margin_ms
    gap_ms = median([later - earlier for earlier, later in pairwise(sorted(run.start_ms for run in recent))] or [DAY])
    checks = max(min(gap_ms, DAY) / SPAN_PER_CHECK_MS, FEWEST_CHECKS)
    return Pace(from_ms, until_ms, _as_tick((until_ms - from_ms) / checks))


def _as_tick(interval_ms: float) -> int:
    return SECOND if interval_ms <= SECOND else math.ceil(interval_ms / TICK_MS) * TICK_MS

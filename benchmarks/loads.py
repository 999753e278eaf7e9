"""What happens in the workspaces and who waits for it, as plain data. Times are milliseconds from the start."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from random import Random
from typing import NamedTuple

from airflow_provider_xws.core.times import DAY, HOUR, MINUTE, SECOND


class Kind(NamedTuple):
    share: float
    period_ms: int
    shortest_ms: int
    longest_ms: int


MIX = (
    Kind(0.02, 5 * MINUTE, 30 * SECOND, 3 * MINUTE),
    Kind(0.18, HOUR, 2 * MINUTE, 30 * MINUTE),
    Kind(0.78, DAY, 5 * MINUTE, 90 * MINUTE),
    Kind(0.02, DAY, 4 * HOUR, 20 * HOUR),
)
FAILING = 0.05
REPAIRED = 0.5  # of the failures of hourly and daily jobs
# Enough history to fill a job's latest page, and the default lookback of a barrier that is a day old.
HISTORY_RUNS, HISTORY_MS = 26, 73 * HOUR


class JobKey(NamedTuple):
    workspace: int
    job_id: int


class PlannedRun(NamedTuple):
    job: JobKey
    run_id: int
    start_ms: int
    end_ms: int
    failed: bool = False
    repair_ms: tuple[int, int] | None = None  # when its repair starts, and succeeds


class Waiter(NamedTuple):
    """A barrier. After each firing it waits again, from the end that closed it."""

    jobs: tuple[JobKey, ...]
    since_ms: int
    run_ids: tuple[int, ...] = ()  # for the official trigger, which has to be told its runs


class Firing(NamedTuple):
    closed_ms: int
    run_ids: tuple[int, ...]


@dataclass
class Load:
    jobs: list[JobKey]
    runs: list[PlannedRun]
    waiters: list[Waiter]
    poke_seconds: float
    seconds: float

    @property
    def workspaces(self) -> int:
        return 1 + max(job.workspace for job in self.jobs)

    @cached_property
    def _successes(self) -> dict[JobKey, list[tuple[int, int]]]:
        successes = {job: [] for job in self.jobs}
        for run in self.runs:
            if run.repair_ms or not run.failed:
                successes[run.job].append((run.repair_ms[1] if run.repair_ms else run.end_ms, run.run_id))
        return {job: sorted(ends) for job, ends in successes.items()}

    def firings(self, waiter: Waiter) -> Iterator[Firing]:
        """What has to fire, worked out from the plan alone."""
        since_ms, lanes = waiter.since_ms, [self._successes[job] for job in waiter.jobs]
        while all(lane and lane[-1][0] >= since_ms for lane in lanes):
            closed_ms = max(lane[bisect_left(lane, (since_ms,))][0] for lane in lanes)
            latest = (lane[bisect_right(lane, (closed_ms + 1,)) - 1][1] for lane in lanes)
            yield Firing(closed_ms, tuple(latest))
            since_ms = closed_ms + 1

    def judge(self, fired: list[list[Firing]]) -> dict[str, int]:
        """Compares each waiter's firings with the plan. One that closed in the last two polls may be outstanding."""
        due_ms = (self.seconds - 2 * self.poke_seconds) * SECOND
        due = missed = extra = 0
        for waiter, firings in zip(self.waiters, fired, strict=True):
            planned = set(self.firings(waiter))
            wanted = {firing for firing in planned if firing.closed_ms <= due_ms}
            due += len(wanted)
            missed += len(wanted.difference(firings))
            extra += len(firings) - len(planned.intersection(firings))
        return {"due": due, "missed": missed, "extra": extra}


def mixed(
    *, barriers: int, watched: int, seconds: float, time_of_day_ms: int, workspaces: int = 3, poke_seconds: float = 30
) -> Load:
    """Workspaces of `MIX`, where half of the jobs are watched. A barrier has ten jobs of one period."""
    rng, run_ids = Random(1), count(1)
    jobs, runs, pools = [], [], {kind.period_ms: [] for kind in MIX}
    kinds = [kind for kind in MIX for _ in range(round(kind.share * watched))]
    for workspace in range(workspaces):
        for number, kind in enumerate(kinds * 2):
            jobs.append(job := JobKey(workspace, number + 1))
            if number < len(kinds):
                pools[kind.period_ms].append(job)
                back_ms = max(HISTORY_RUNS * kind.period_ms, HISTORY_MS)
            else:  # no reader sees more of an unwatched job
                back_ms = max(2 * kind.period_ms, HOUR)
            runs += _scheduled(rng, job, kind, run_ids, time_of_day_ms, back_ms, round(seconds * SECOND))

    periods = [kind.period_ms for kind in kinds]
    decks = {period_ms: _deal(rng, pool) for period_ms, pool in pools.items()}
    chosen = [periods[number * len(periods) // barriers] for number in range(barriers)]
    waiters = [Waiter(next(decks[period_ms]), -rng.randrange(period_ms)) for period_ms in chosen]
    rng.shuffle(waiters)
    return Load(jobs, runs, waiters, poke_seconds, seconds)


def _scheduled(
    rng: Random, job: JobKey, kind: Kind, run_ids: Iterator[int], time_of_day_ms: int, back_ms: int, until_ms: int
) -> Iterator[PlannedRun]:
    # People like round times: half of the jobs start together, the daily ones on an hour from 00:00 to 05:00.
    round_ms = rng.randrange(6) * HOUR if kind.period_ms == DAY else 0
    phase_ms = (round_ms if rng.random() < 0.5 else rng.randrange(kind.period_ms)) - time_of_day_ms
    usual_ms = rng.uniform(kind.shortest_ms, kind.longest_ms)
    for due_ms in range(phase_ms % kind.period_ms - back_ms, until_ms, kind.period_ms):
        start_ms = due_ms + rng.randrange(5 * SECOND)
        end_ms = start_ms + round(usual_ms * rng.uniform(0.8, 1.2))
        failed, repair_ms = rng.random() < FAILING, None
        if failed and kind.period_ms >= HOUR and rng.random() < REPAIRED:
            repair_start_ms = end_ms + rng.randrange(2 * MINUTE, kind.period_ms // 4)
            repair_ms = repair_start_ms, repair_start_ms + round(usual_ms * rng.uniform(0.1, 1))
        yield PlannedRun(job, next(run_ids), start_ms, end_ms, failed, repair_ms)


def _deal(rng: Random, jobs: list[JobKey]) -> Iterator[tuple[JobKey, ...]]:
    """Hands of ten, so that every job is watched about equally often."""
    while True:
        deck = rng.sample(jobs, len(jobs))
        for first in range(0, len(deck), 10):
            yield tuple((deck + deck)[first : first + min(10, len(deck))])


def quiet(*, barriers: int = 1000, run_at_seconds: float = 150) -> Load:
    """100 jobs in each of three workspaces. They last ran half a day ago, and then all run for five seconds."""
    rng, run_ids = Random(2), count(1)
    jobs = [JobKey(workspace, number + 1) for workspace in range(3) for number in range(100)]
    runs = [run for job in jobs for run in _past(job, run_ids)]
    start_ms = round(run_at_seconds * SECOND)
    runs += [PlannedRun(job, next(run_ids), start_ms, start_ms + 5 * SECOND + rng.randrange(SECOND)) for job in jobs]
    deck = _deal(rng, jobs)
    return Load(jobs, runs, [Waiter(next(deck), 0) for _ in range(barriers)], 10, run_at_seconds + 27)


def awaited(*, barriers: int = 200) -> Load:
    """Each barrier waits for one running job in each of three workspaces. Half of them close, within a minute.

    A job whose run ends starts the next at once, so the number of awaited runs never falls.
    """
    rng, run_ids = Random(3), count(1)
    jobs, runs, waiters = [], [], []
    for number in range(barriers):
        own = tuple(JobKey(workspace, number + 1) for workspace in range(3))
        closed_ms = rng.randrange(45 * SECOND, 105 * SECOND) if number % 2 else HOUR
        ends_ms = rng.sample([closed_ms, *(closed_ms - rng.randrange(10 * SECOND) for _ in range(2))], 3)
        current = [
            PlannedRun(job, next(run_ids), -rng.randrange(MINUTE, HOUR), end_ms)
            for job, end_ms in zip(own, ends_ms, strict=True)
        ]
        following = [PlannedRun(run.job, next(run_ids), run.end_ms, DAY) for run in current]
        jobs += own
        runs += [*current, *following, *(run for job in own for run in _past(job, run_ids))]
        waiters.append(Waiter(own, 0, tuple(run.run_id for run in current)))
    return Load(jobs, runs, waiters, 30, 166)


def _past(job: JobKey, run_ids: Iterator[int]) -> Iterator[PlannedRun]:
    for days in range(HISTORY_RUNS):
        start_ms = -days * DAY - 12 * HOUR + job.job_id * SECOND
        yield PlannedRun(job, next(run_ids), start_ms, start_ms + 10 * MINUTE)

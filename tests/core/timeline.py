"""Drives `evaluate` over a list of runs. Times are minutes from arming, and a run's job is its first letter."""

from datetime import timedelta

from airflow_provider_xws.core.arguments.barrier import BarrierArguments
from airflow_provider_xws.core.arguments.values import parse
from airflow_provider_xws.core.engine.interface import evaluate
from airflow_provider_xws.core.model.cursor import cursor_from
from airflow_provider_xws.core.model.runs import LATE_MS, Run, Snapshot, ended_and_active
from airflow_provider_xws.core.stored import codec
from airflow_provider_xws.core.stored.records import Progress
from airflow_provider_xws.core.times import MINUTE

ARMED_MS = 1_800_000_000_000


def at(minutes):
    return ARMED_MS + round(minutes * MINUTE)


def run(name, end, code="SUCCESS", *, start=None, **parameters):
    start = (end or 0) - 5 if start is None else start
    ending = {} if end is None else {"end_ms": at(end), "code": code}
    return Run(ord(name[0]), ord(name[0]) * 10_000 + int(name[1:]), at(start), parameters=parameters, **ending)


def name_of(completion):
    return f"{chr(completion.job_id)}{completion.run_id % 10_000}"


def barrier_of(jobs, window=None, **options):
    def in_minutes(given):
        return given | ({"max_age": timedelta(minutes=given["max_age"])} if "max_age" in given else {})

    entries = [{"job": job} if isinstance(job, str) else dict(job) for job in jobs]
    upstreams = [in_minutes({"databricks_conn_id": "c", "job_id": ord(e.pop("job")), **e}) for e in entries]
    return parse(BarrierArguments, in_minutes({"jobs": upstreams, **options})).barrier(window)


def snapshot_at(runs, job_id, minutes):
    """What the API shows at that time: of a repaired run, only its latest end."""
    shown = {}
    for whole in sorted(runs, key=lambda r: r.end_ms or 2**62):
        if whole.job_id == job_id and whole.start_ms <= at(minutes):
            if not whole.active and whole.end_ms <= at(minutes):
                shown[whole.run_id] = whole
            else:
                shown.setdefault(whole.run_id, whole._replace(end_ms=0, code=None))
    return Snapshot("1", None, *ended_and_active(shown.values()), at(minutes), at(minutes) - LATE_MS)


class Observer:
    def __init__(self, barrier):
        self.barrier = barrier
        self.cursor = cursor_from(
            barrier, [barrier.window.since_ms if barrier.window else ARMED_MS] * len(barrier.targets)
        )
        self.firings = []
        self.notices = []

    def read(self, runs, minutes):
        """Takes every firing that is ready. `minutes` is one time of reading, or one for each job."""
        times = minutes if isinstance(minutes, list | tuple) else [minutes] * len(self.barrier.targets)
        snapshots = [snapshot_at(runs, t.job, time) for t, time in zip(self.barrier.targets, times, strict=False)]
        while True:
            verdict = evaluate(self.barrier, self.cursor, snapshots)
            self.cursor = codec.decode(Progress, codec.encode(Progress(cursor=verdict.cursor))).cursor
            self.notices += verdict.notices
            if not verdict.firing:
                return verdict
            self.firings.append([name_of(completion) for completion in verdict.firing.completions])

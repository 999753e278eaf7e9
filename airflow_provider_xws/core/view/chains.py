"""Where one barrier launches a job that another waits for: what holds the second up, and whom the first holds up."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from airflow_provider_xws.core.explain.advice import WAITS_FOR_A_START, next_step
from airflow_provider_xws.core.model.report import JobReport
from airflow_provider_xws.core.text import one_line
from airflow_provider_xws.core.view.status import BarrierView, Status

# With any other status, the barrier would not launch even if its jobs had run.
_HELD_BY_ITS_JOBS: tuple[Status, ...] = ("overdue", "stuck", "blocked", "late", "outdated", "waiting")


class LaunchedJob(NamedTuple):
    conn_id: str
    job: int | str  # its id or its name


class Member(NamedTuple):
    """A barrier, as far as chains go."""

    name: str
    view: BarrierView
    jobs: Sequence[JobReport]
    launches: Sequence[LaunchedJob]
    is_visible: bool  # to whoever is asking


@dataclass(frozen=True, slots=True)
class Chain:
    """From a job that another barrier launches to the first cause."""

    job: str  # its label
    barriers: tuple[str, ...]  # the one that launches it, then each that the one before waits for
    cause: str  # how the last of them stands
    next_step: str  # for that cause

    def __str__(self) -> str:
        launcher = self.barriers[0] if self.barriers else "another barrier"
        waits = "".join(f" That waits for {name}." for name in self.barriers[1:])
        return f"Do not start it by hand: {launcher} launches it.{waits} {self.cause}"


class Chains:
    """`members` has the most urgent first. `hosts` has each connection's workspace, where that is known."""

    def __init__(self, members: Sequence[Member], hosts: Mapping[str, str]) -> None:
        self._hosts = hosts
        self._launches: dict[int | str, list[tuple[LaunchedJob, Member]]] = defaultdict(list)
        for member in members:
            for launch in member.launches:
                self._launches[launch.job].append((launch, member))
        self._waiters: dict[str, list[Member]] = defaultdict(list)
        for member in members:
            lacking = (job for job in member.jobs if job.cause in WAITS_FOR_A_START)
            for launcher in (each for job in lacking for each in self._launchers(member.name, job)):
                if member.view.status in _HELD_BY_ITS_JOBS:
                    self._waiters[launcher.name].append(member)

    def upstream(self, name: str, jobs: Sequence[JobReport]) -> tuple[Chain, ...]:
        """One for each of that barrier's jobs that another launches."""
        launchers = ((job, next(self._launchers(name, job), None)) for job in jobs)
        return tuple(self._followed(name, job, launcher) for job, launcher in launchers if launcher)

    def downstream(self, name: str) -> tuple[str, ...]:
        """Those that wait for it, or for one of those, the nearest first."""
        names, shown = [name], {name: False}
        for each in names:  # it grows meanwhile
            for waiter in self._waiters.get(each, ()):
                if waiter.name not in shown:
                    names.append(waiter.name)
                    shown[waiter.name] = waiter.is_visible
        return tuple(each for each in names if shown[each])

    def _followed(self, name: str, job: JobReport, member: Member) -> Chain:
        path: list[str] = []
        while member.is_visible:
            if member.name == name or member.name in path:
                cause = f"That waits for {member.name}, so they wait for each other."
                return Chain(job.label, tuple(path), cause, "Waive one of those jobs, or correct the DAGs.")
            path.append(member.name)
            holder = member.view.holder if member.view.status in _HELD_BY_ITS_JOBS else None
            if holder is None:
                cause = f"First cause: the status of {member.name} is {member.view.status}. {member.view.note}".rstrip()
                return Chain(job.label, tuple(path), cause, "")
            launcher = next(self._launchers(member.name, holder), None) if holder.cause in WAITS_FOR_A_START else None
            if launcher is None:
                cause = f"First cause: {member.name} is {member.view.status}, held up by {one_line(str(holder), 600)}"
                return Chain(job.label, tuple(path), cause, next_step(holder.cause, has_schedule=holder.has_schedule))
            member = launcher
        waits = "That waits for a barrier whose DAG you may not read." if path else "You may not read its DAG."
        return Chain(job.label, tuple(path), waits, "")

    def _launchers(self, name: str, job: JobReport) -> Iterator[Member]:
        """A barrier that launches its own job needs a first run from elsewhere, so it does not count."""
        keys: tuple[int | str, ...] = job.job_id or 0, job.given_name or job.name
        for key in keys:
            for launch, member in self._launches.get(key, ()):
                if member.name != name and self._is_same_workspace(launch, job):
                    yield member

    def _is_same_workspace(self, launch: LaunchedJob, job: JobReport) -> bool:
        """Teams may have their own connections to a workspace. If those say nothing, a job's random id will do."""
        hosts = self._hosts.get(launch.conn_id), self._hosts.get(job.conn_id)
        if all(hosts):
            return hosts[0] == hosts[1]
        return launch.conn_id == job.conn_id or isinstance(launch.job, int)

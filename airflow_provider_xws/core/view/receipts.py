"""A firing as people see it: its runs, what it went without, and its launches."""

from typing import Literal, NamedTuple

from airflow_provider_xws.core.model.firing import Completion, WhyMissing
from airflow_provider_xws.core.model.order import Order

Outcome = Literal["pending", "running", "succeeded", "failed", "skipped", "not launched"]


class LaunchedRun(NamedTuple):
    task_id: str
    map_index: int
    outcome: Outcome  # of the task, which follows the run unless `wait_for_termination` is off
    run_id: int | None  # in Databricks. None if there is none, or its XCom has been cleaned
    url: str


class UpstreamRun(NamedTuple):
    job: str  # its name
    position: int | None  # in the barrier's `jobs`; None if it no longer has that job
    completion: Completion
    url: str  # empty if the workspace's address is not known here


class LeftOut(NamedTuple):
    """A slot, or a job, that a firing went without."""

    job: str
    position: int | None
    slot: str
    reason: WhyMissing
    waiver: Order | None


class FullReceipt(NamedTuple):
    firing_id: str
    period: str
    group: str
    closed_ms: int
    due_ms: int | None
    dag_id: str
    run_id: str  # of the DAG run
    runs: tuple[UpstreamRun, ...]
    missing: tuple[LeftOut, ...]
    orders: tuple[Order, ...]  # the waivers and the redo that it used
    again: bool  # its period or group had fired before
    launches: tuple[LaunchedRun, ...] | None  # None if they are no longer known, as the DAG run has been cleaned
    is_outdated: bool
    outdated_ms: int | None  # since when, if that is known
    replaced_by: str  # the DAG run that took the next firing of its period or group

    @property
    def subject(self) -> str:
        return self.period or self.group

    @property
    def has_failed_launch(self) -> bool:
        return any(launch.outcome == "failed" for launch in self.launches or ())

    @property
    def late_ms(self) -> int | None:
        """0 if it was on time. None with no `due`, and for a second firing, which has no deadline of its own."""
        return None if self.due_ms is None or self.again else max(self.closed_ms - self.due_ms, 0)

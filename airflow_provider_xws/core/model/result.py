"""What becomes of a firing after its claim. `view.results` works it out."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

Result = Literal["pending", "running", "succeeded", "started", "failed"]


def instance_name(task_id: str, map_index: int) -> str:
    """As Airflow names a task instance when it is asked for the states in a DAG run."""
    return task_id if map_index < 0 else f"{task_id}_{map_index}"


class DagRunState(NamedTuple):
    """What Airflow says of a DAG run."""

    state: str
    tasks: Mapping[str, str | None]  # the states, by `instance_name`
    # Only its database tells these:
    ended_ms: int | None = None
    failed_ms: int = 0  # when the last of its failed tasks ended


class LaunchOutcome(NamedTuple):
    """What a launch last said of itself. A worker that is killed says nothing more."""

    task_id: str
    map_index: int
    result: Result
    at_ms: int  # when it said so
    run_id: int | None = None
    url: str = ""
    code: str = ""
    started_ms: int | None = None
    ended_ms: int | None = None

    @property
    def name(self) -> str:
        return instance_name(self.task_id, self.map_index)


class Failure(NamedTuple):
    cause: Literal["run", "launch", "task", "dag run", "deleted"]
    task: str = ""
    run_id: int | None = None
    code: str = ""
    url: str = ""


class Followed(NamedTuple):
    """A firing that has been claimed, and how it stood when it was last looked at."""

    sequence: int  # of its receipt
    firing_id: str
    subject: str
    dag_id: str
    run_id: str
    task_id: str  # of the sensor or the claim
    launch_ids: tuple[str, ...]
    claimed_ms: int
    is_period: bool = False  # its subject is a period's label
    finish_by_ms: int | None = None  # None too if an earlier firing of its period has succeeded
    holds_later: bool = False  # under `in_order`
    backlog: int = 0  # the firings that it left waiting for later scheduled DAG runs
    result: Result = "pending"
    finished_ms: int | None = None
    failure: Failure | None = None
    is_queued: bool = False  # its DAG run has been cleared, and waits for room
    is_replaced: bool = False  # its period or group has fired again
    dismissed_ms: int = 0
    was_restarted: bool = False  # it has been cleared or marked since it first ended
    earlier_success_ms: int = 0  # from before that

    @property
    def is_done(self) -> bool:
        return self.result in ("succeeded", "started")

    @property
    def is_outstanding(self) -> bool:
        """Whether anybody still waits for it to succeed."""
        return not (self.is_done or self.is_replaced or self.dismissed_ms)

    @property
    def is_failure(self) -> bool:
        """One that needs a person."""
        return self.is_outstanding and self.result == "failed"

    @property
    def succeeded_ms(self) -> int | None:
        """Its first success, which a later clear does not take back."""
        return self.earlier_success_ms or (self.finished_ms if self.is_done else None)

    def is_overdue(self, now_ms: int) -> bool:
        is_awaited = self.is_outstanding and self.succeeded_ms is None
        return is_awaited and self.finish_by_ms is not None and self.finish_by_ms < now_ms

    @property
    def duration_ms(self) -> int | None:
        """From its claim to its success. None if that includes a wait for a person."""
        is_usual = self.result == "succeeded" and not self.was_restarted
        return self.finished_ms - self.claimed_ms if self.finished_ms and is_usual else None

    @property
    def has_finished_late(self) -> bool:
        return self.is_done and self.finish_by_ms is not None and self.finish_by_ms < (self.succeeded_ms or 0)

    def is_launch(self, name: str) -> bool:
        """`name` is an `instance_name`."""
        task_id, _, index = name.rpartition("_")
        return name in self.launch_ids or (index.isdecimal() and task_id in self.launch_ids)

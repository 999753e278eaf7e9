"""A job: its settings, who may see it, and the making of its runs."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING, Literal

from .identities import Identity
from .index import History
from .messages import Json
from .runs import Run, unfinished
from .timeline import Duration, Moment, milliseconds

if TYPE_CHECKING:
    from .workspace import Workspace

Permission = Literal["CAN_VIEW", "CAN_MANAGE_RUN"]


@dataclass(eq=False, repr=False, kw_only=True)
class Job:
    """Made by `Workspace.job`. Its settings can be assigned at any time."""

    workspace: Workspace
    job_id: int
    name: str
    parameters: dict[str, str]
    max_concurrent_runs: int
    tasks: dict[str, Json]
    schedule: str | None
    trigger: Json | None
    continuous: bool
    paused: bool
    run_as: str
    run_duration: Duration | None
    run_outcome: str
    created_ms: int
    task_retry_mode: Literal["NEVER", "ON_FAILURE"] = "NEVER"  # of a continuous job
    deleted: bool = False
    history: History = field(default_factory=History)
    _runs: list[Run] = field(default_factory=list)
    _queue: deque[Run] = field(default_factory=deque)

    def __repr__(self) -> str:
        return f"Job({self.job_id}, name={self.name!r})"

    @property
    def runs(self) -> list[Run]:
        """Every run, oldest first, with those that are deleted or yet to start."""
        with self.workspace.timeline:
            return sorted(self._runs, key=lambda run: run.attempts[0].start_ms)

    @property
    def launched(self) -> list[Run]:
        """The runs that run-now made, oldest first, with those that were skipped."""
        with self.workspace.timeline:
            return [run for run in self._runs if run.launched]

    def start(
        self,
        *,
        at: Moment | None = None,
        parameters: Mapping[str, str] | None = None,
        state: str = "RUNNING",
        code: str | None = None,
        run_id: int | str | None = None,
        listed_after: Duration = 0,
        trigger: str | None = None,
        task_parameters: Mapping[str, Mapping[str, str]] | None = None,
    ) -> Run:
        """Add a run that stays active until it is finished, whatever the concurrency limit.

        ``trigger`` is PERIODIC by default if the job has a schedule, and otherwise ONE_TIME.
        ``task_parameters`` are as run-now takes them, such as ``{"notebook_params": {"day": "2026-12-24"}}``.
        """
        workspace = self.workspace
        with workspace.timeline:
            if self.deleted:
                raise ValueError(f"{self!r} is deleted: make another with workspace.job().")
            run_id = workspace.new_id() if run_id is None else int(run_id)
            if run_id in workspace.runs:
                raise ValueError(f"Run {run_id} already exists in this workspace: choose another run_id.")
            start_ms = workspace.timeline.resolve(at)
            delay_ms = max(milliseconds(listed_after), milliseconds(workspace.quirks.listing_delay_seconds))
            status, listed_ms = unfinished(state, code), start_ms + delay_ms
            run = Run(self, run_id, start_ms, status, parameters or {}, listed_ms, task_parameters=task_parameters)
            run.trigger = trigger or run.trigger
            workspace.runs[run_id] = run
            self._runs.append(run)
            workspace.timeline.at(start_ms, run.begin)
            return run

    def recover(self) -> None:
        """Let the runs that the API starts or repairs succeed from now on."""
        self.run_outcome = "SUCCESS"

    def complete(
        self,
        code: str = "SUCCESS",
        *,
        start: Moment | None = None,
        end: Moment | None = None,
        parameters: Mapping[str, str] | None = None,
        run_id: int | str | None = None,
        listed_after: Duration = 0,
        message: str = "",
        trigger: str | None = None,
        task_parameters: Mapping[str, Mapping[str, str]] | None = None,
    ) -> Run:
        """Add a whole run. ``end`` defaults to now, and ``start`` to ``end``."""
        timeline = self.workspace.timeline
        with timeline:
            start = end if start is None else start
            if timeline.resolve(end) < timeline.resolve(start):
                raise ValueError("A run cannot end before it starts: give a later end.")
            run = self.start(
                at=start,
                parameters=parameters,
                run_id=run_id,
                listed_after=listed_after,
                trigger=trigger,
                task_parameters=task_parameters,
            )
            run.finish(code, at=end, message=message)
            return run

    def delete(self) -> None:
        """Remove the job and its runs from the API."""
        with self.workspace.timeline:
            self.deleted = True
            self._queue.clear()
            for run in self._runs:
                run.delete()

    def grant(self, identity: Identity, permission: Permission = "CAN_VIEW") -> None:
        if permission not in ("CAN_VIEW", "CAN_MANAGE_RUN"):
            raise ValueError(f"Unknown permission {permission!r}: use CAN_VIEW or CAN_MANAGE_RUN.")
        with self.workspace.timeline:
            if self.workspace.directory.by_name.get(identity.name) is not identity:
                raise ValueError(f"{identity!r} is of another workspace: use this one's identity().")
            identity.grants[self.job_id] = permission

    def revoke(self, identity: Identity) -> None:
        with self.workspace.timeline:
            identity.grants.pop(self.job_id, None)

    # The rest is for the emulator itself, which already holds the timeline.

    def allows(self, identity: Identity, permission: Permission = "CAN_VIEW") -> bool:
        return identity.admin or identity.grants.get(self.job_id) in (permission, "CAN_MANAGE_RUN")

    @property
    def busy(self) -> bool:
        return len(self.history.active) - len(self._waiting()) >= self.max_concurrent_runs

    def launch(self, parameters: Mapping[str, str], *, queue: bool) -> Run:
        busy = self.busy
        run = self.start(parameters=parameters, state="QUEUED" if busy else "RUNNING")
        run.mark_launched()
        if not busy:
            self.run_its_course(run)
        elif queue:
            self._queue.append(run)
        else:
            run.set_state("PENDING")
            later = timedelta(seconds=self.workspace.quirks.pending_before_skip_seconds)
            run.skip("MAX_CONCURRENT_RUNS_EXCEEDED", at=later, message="The job is at its limit of concurrent runs.")
        return run

    def start_queued(self) -> None:
        while self._waiting() and not self.busy:
            run = self._queue.popleft()
            run.leave_queue()
            self.run_its_course(run)

    def run_its_course(self, run: Run) -> None:
        if self.run_duration is None:
            return
        timeline, attempt, outcome = self.workspace.timeline, run.attempts[-1], self.run_outcome
        end_ms = timeline.now_ms + milliseconds(self.run_duration)
        timeline.at(end_ms, lambda: run.end(outcome, end_ms) if attempt.status.end_ms is None else None)

    def _waiting(self) -> deque[Run]:
        if self._queue:
            self._queue = deque(run for run in self._queue if run.exists and run.state == "QUEUED")
        return self._queue

"""One run of a job: its life from start to end, through task retries and repairs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from .messages import Json
from .references import with_times
from .timeline import Moment, milliseconds

if TYPE_CHECKING:
    from .jobs import Job

SUCCESS_CODES = ("SUCCESS", "SUCCESS_WITH_FAILURES")
# Of a task that was left out: one that it depends on failed, or it is switched off or not part of a partial run.
LEFT_OUT_CODES = ("SKIPPED", "DISABLED")
TASK_PARAMETER_FIELDS = (
    "dbt_commands",
    "jar_params",
    "notebook_params",
    "python_named_params",
    "python_params",
    "spark_submit_params",
    "sql_params",
)
HISTORY_MS = 60 * 24 * 3600 * 1000


class Status(NamedTuple):
    state: str
    code: str | None = None
    message: str = ""
    end_ms: int | None = None


@dataclass(slots=True)
class Attempt:
    """One try of a task, or of the whole run: the original or a repair."""

    id: int
    start_ms: int
    status: Status
    task_key: str = ""
    number: int = 0
    skipped: bool = False  # it ended without having started
    error: str = ""  # what runs/get-output says of a task


class Run:
    """Made by `Job.start`, `Job.complete` or run-now.

    A change whose ``at`` lies ahead is scheduled, and dropped if by then it no longer makes sense.
    """

    def __init__(
        self,
        job: Job,
        run_id: int,
        start_ms: int,
        status: Status,
        given_parameters: Mapping[str, str],
        listed_ms: int,
        *,
        task_parameters: Mapping[str, Mapping[str, str]] | None = None,
    ) -> None:
        self.job = job
        self.run_id = run_id
        self.given_parameters = dict(given_parameters)
        self.listed_ms = listed_ms
        self.launched = False
        self.trigger = "PERIODIC" if job.schedule else "ONE_TIME"
        self.task_parameters: Json = dict(task_parameters or {})  # of a run that a test has added
        self.requests: list[Json] = []  # the bodies of its run-now and of each repair that was taken
        self.deleted = False
        self.attempts = [Attempt(run_id, start_ms, status)]
        self.tasks: list[Attempt] = []
        self.key = (start_ms, run_id)
        self._timeline = job.workspace.timeline
        self._started = False
        self._stale_until_ms = 0

    def __repr__(self) -> str:
        return f"Run({self.run_id}, job={self.job.job_id}, {self.code or self.state})"

    @property
    def status(self) -> Status:
        with self._timeline:
            return self.attempts[-1].status

    @property
    def state(self) -> str:
        return self.status.state

    @property
    def code(self) -> str | None:
        return self.status.code

    @property
    def start_ms(self) -> int:
        with self._timeline:
            return self.key[0]

    @property
    def end_ms(self) -> int | None:
        return self.status.end_ms

    @property
    def active(self) -> bool:
        with self._timeline:
            return self._started and self.end_ms is None

    @property
    def scheduled(self) -> bool:
        return self.trigger == "PERIODIC"

    @property
    def defaults(self) -> dict[str, str]:
        """The job's defaults, with their time references filled in."""
        start_ms = self.attempts[0].start_ms
        return {
            name: with_times(text, start_ms, scheduled=self.scheduled) for name, text in self.job.parameters.items()
        }

    @property
    def parameters(self) -> dict[str, str]:
        """The job's defaults, overlaid with what this run was given."""
        return self.defaults | self.given_parameters

    def finish(self, code: str = "SUCCESS", *, at: Moment | None = None, message: str = "") -> None:
        """End the run, and with it every task that has not ended."""
        self._change(at, lambda ms: self.end(code, ms, message))

    def skip(self, code: str = "SKIPPED", *, at: Moment | None = None, message: str = "") -> None:
        """End the run as one that never started, and so ran no task."""
        self._change(at, lambda ms: self._skip(code, ms, message))

    def set_state(self, state: str, *, code: str | None = None, at: Moment | None = None) -> None:
        """Move to another unfinished state, such as BLOCKED, or TERMINATING with its code already set."""
        status = unfinished(state, code)
        self._change(at, lambda _: setattr(self.attempts[-1], "status", status))

    def repair(self, at: Moment | None = None, *, tasks: Iterable[str] = ()) -> None:
        """Make a finished run active again, with a new attempt of these tasks, or else of each that failed."""
        task_keys = list(tasks)
        for task_key in task_keys:
            self._require_task(task_key)
        self._change(at, lambda ms: self.reopen(ms, task_keys), while_active=False)

    def finish_task(self, task_key: str, code: str = "SUCCESS", *, at: Moment | None = None, error: str = "") -> None:
        """End a task. With SKIPPED or DISABLED it never ran. ``error`` goes into its output."""
        self._require_task(task_key)
        self._change(at, lambda ms: self._end_task(self.latest_tasks()[task_key], code, ms, error))

    def retry_task(self, task_key: str, *, at: Moment | None = None) -> None:
        """Start a task's next attempt. One that is still running fails first."""
        self._require_task(task_key)
        self._change(at, lambda ms: self._retry(self.latest_tasks()[task_key], ms))

    def delete(self) -> None:
        """Remove the run from the API. `Job.runs` keeps it."""
        with self._timeline:
            self._unindex()
            self.deleted = True
            self.job.start_queued()

    # The rest is for the emulator itself, which already holds the timeline.

    def shown_attempts(self) -> list[Attempt]:
        return self.attempts[:-1] if self._timeline.now_ms < self._stale_until_ms else self.attempts

    def latest_tasks(self) -> dict[str, Attempt]:
        return {task.task_key: task for task in self.tasks}

    def begin(self) -> None:
        self._started = True
        self.tasks = [self._new_attempt(self.key[0], key) for key in self.job.tasks]
        self._index()

    def end(self, code: str, end_ms: int, message: str = "") -> None:
        attempt = self.attempts[-1]
        attempt.status = Status("TERMINATED", code, message, end_ms)
        self._stale_until_ms = 0
        for task in self.tasks:
            self._end_task(task, "SUCCESS" if code in SUCCESS_CODES else code, end_ms)
        self.job.history.active.discard(self.key)
        self.job.workspace.history.active.discard(self.key)
        self.job.start_queued()
        self._timeline.at(end_ms + HISTORY_MS, lambda: self.delete() if attempt is self.attempts[-1] else None)

    def mark_launched(self) -> None:
        self.launched, self.trigger = True, "ONE_TIME"

    def leave_queue(self) -> None:
        self.attempts[-1].status = Status("RUNNING")

    def give_parameters(self, parameters: Mapping[str, str]) -> None:
        self.given_parameters = dict(parameters)

    def cancel(self) -> None:
        attempt = self.attempts[-1]
        attempt.status = Status("TERMINATING")
        end_ms = self._timeline.now_ms + milliseconds(self.job.workspace.quirks.terminating_seconds)
        message = "The run was cancelled by a user."
        self._timeline.at(end_ms, lambda: None if attempt.status.end_ms else self.end("USER_CANCELED", end_ms, message))

    def reopen(self, start_ms: int, task_keys: list[str] | None = None, *, dependents: bool = False) -> None:
        quirks = self.job.workspace.quirks
        latest = self.latest_tasks()
        failed = [key for key, task in latest.items() if task.status.code not in (*SUCCESS_CODES, "DISABLED")]
        chosen = task_keys or failed or list(latest)
        for key in self._with_dependents(chosen) if dependents else chosen:
            self._retry(latest[key], start_ms)
        self.attempts.append(self._new_attempt(start_ms))
        self._stale_until_ms = start_ms + milliseconds(quirks.stale_after_repair_seconds)
        self._unindex()
        if quirks.repair_moves_start_time:
            self.key = (start_ms, self.run_id)
        self._index()

    def _with_dependents(self, task_keys: list[str]) -> list[str]:
        dependents = [
            key
            for key, task in self.latest_tasks().items()
            if key not in task_keys and task.status.code != "DISABLED"
            if any(need["task_key"] in task_keys for need in self.job.tasks.get(key, {}).get("depends_on") or ())
        ]
        return self._with_dependents(task_keys + dependents) if dependents else task_keys

    def _change(self, at: Moment | None, change: Callable[[int], None], *, while_active: bool = True) -> None:
        with self._timeline as now_ms:
            when_ms = self._timeline.resolve(at)
            latest = self.attempts[-1]
            if when_ms < (latest.status.end_ms or latest.start_ms):
                raise ValueError(f"{self!r} cannot change before its latest start or end: give a later time.")
            if when_ms <= now_ms and self.active != while_active:
                advice = "has ended: repair it" if while_active else "is active: finish it"
                raise ValueError(f"{self!r} {advice} first.")
            self._timeline.at(when_ms, lambda: change(when_ms) if self.active == while_active else None)

    def _require_task(self, task_key: str) -> None:
        if task_key not in self.job.tasks:
            raise ValueError(f"{self.job!r} has no task {task_key!r}: name it in workspace.job(tasks=...).")

    def _new_attempt(self, start_ms: int, task_key: str = "", number: int = 0) -> Attempt:
        return Attempt(self.job.workspace.new_id(), start_ms, Status("RUNNING"), task_key, number)

    def _end_task(self, task: Attempt, code: str, end_ms: int, error: str = "") -> None:
        if task.status.end_ms is None:
            task.status, task.error = Status("TERMINATED", code, "", end_ms), error
            if code in LEFT_OUT_CODES or self.attempts[-1].skipped:
                task.start_ms, task.skipped = end_ms, True

    def _skip(self, code: str, end_ms: int, message: str) -> None:
        self.attempts[-1].skipped = True
        self.end(code, end_ms, message)

    def _retry(self, task: Attempt, start_ms: int) -> None:
        self._end_task(task, "RUN_EXECUTION_ERROR", start_ms)
        self.tasks.append(self._new_attempt(start_ms, task.task_key, task.number + 1))

    def _index(self) -> None:
        if not self.deleted:
            for history in (self.job.history, self.job.workspace.history):
                history.all.add(self.key)
                history.active.add(self.key)

    def _unindex(self) -> None:
        for history in (self.job.history, self.job.workspace.history):
            history.all.discard(self.key)
            history.active.discard(self.key)

    @property
    def exists(self) -> bool:
        return self._started and not self.deleted


def unfinished(state: str, code: str | None = None) -> Status:
    if state == "TERMINATED":
        raise ValueError("TERMINATED needs an end time: use run.finish() or job.complete().")
    return Status(state, code)

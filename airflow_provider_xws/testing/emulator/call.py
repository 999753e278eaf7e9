"""One authenticated call to an endpoint, and the jobs and runs that its caller may reach."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from .identities import Identity
from .jobs import Job, Permission
from .messages import ApiError, Arguments
from .runs import Attempt, Run

if TYPE_CHECKING:
    from .workspace import Workspace


@dataclass(frozen=True, slots=True)
class Call:
    workspace: Workspace
    caller: Identity
    arguments: Arguments
    version: str

    def job(self, permission: Permission = "CAN_VIEW") -> Job:
        job_id = self.arguments.required_number("job_id")
        job = self.workspace.jobs.get(job_id)
        if job is None or (job.deleted and self.caller.admin):
            raise self.missing(f"Job {job_id}")
        self._require(job, permission)
        return job

    def run(self, permission: Permission = "CAN_VIEW") -> Run:
        run_id = self.arguments.required_number("run_id")
        run = self.workspace.runs.get(run_id)
        if run is None or not run.exists:
            raise self.missing(f"Run {run_id}")
        self._require(run.job, permission)
        return run

    def task(self) -> tuple[Run, Attempt]:
        """The task that ``run_id`` names. A run's own id serves if it has only one task."""
        run_id = self.arguments.required_number("run_id")
        if run_id in self.workspace.runs:
            run = self.run()
            if len(run.latest_tasks()) != 1:
                raise ApiError(f"Run {run_id} has several tasks. Ask for the output of each by its own run_id.")
            return run, run.tasks[-1]
        for run in reversed(self.workspace.runs.values()):
            for task in run.tasks:
                if task.id == run_id and run.exists:
                    self._require(run.job, "CAN_VIEW")
                    return run, task
        raise self.missing(f"Run {run_id}")

    def missing(self, what: str) -> ApiError:
        if self.workspace.quirks.missing_is_404:
            return ApiError(f"{what} does not exist.", 404, "RESOURCE_DOES_NOT_EXIST")
        return ApiError(f"{what} does not exist.")

    def _require(self, job: Job, permission: Permission) -> None:
        # A deleted job takes its permissions with it, so to all but admins it looks forbidden.
        if job.deleted or not job.allows(self.caller, permission):
            message = f"User {self.caller.name} does not have {permission} on job {job.job_id}."
            raise ApiError(message, 403, "PERMISSION_DENIED")

"""What a barrier fires with."""

from typing import Literal, NamedTuple

from airflow_provider_xws.core.model.barrier import Target
from airflow_provider_xws.core.model.order import Order
from airflow_provider_xws.core.model.runs import Snapshot
from airflow_provider_xws.core.times import iso

WhyMissing = Literal["optional", "waived", "unchanged"]


class Completion(NamedTuple):
    end_ms: int
    run_id: int
    job_id: int
    workspace_id: str
    code: str
    task_key: str | None = None
    # In a period's firing:
    slot: str = ""
    target: str = ""  # its key
    entry: str = ""  # in any firing: see `Target.entry`

    def native(self) -> dict[str, str]:
        """The entry of `upstream_completions`."""
        extras = {"task_key": self.task_key, "entry": self.entry, "period": self.slot}
        return {
            "workspace_id": self.workspace_id,
            "job_id": str(self.job_id),
            "run_id": str(self.run_id),
            "termination_code": self.code,
            "completion_time": iso(self.end_ms, "milliseconds"),
        } | {key: value for key, value in extras.items() if value}


class Missing(NamedTuple):
    """A slot, or a job, that a firing goes without. An "unchanged" one is filled from the last receipt."""

    workspace_id: str
    job_id: str
    slot: str
    target: str
    reason: WhyMissing
    entry: str = ""

    def native(self) -> dict[str, str]:
        """The entry of `missing`."""
        extras = {key: value for key, value in {"entry": self.entry, "period": self.slot}.items() if value}
        return {"workspace_id": self.workspace_id, "job_id": self.job_id, **extras, "reason": self.reason}


def missing_from(target: Target, snapshot: Snapshot, slot: str, reason: WhyMissing) -> Missing:
    """A job that is given by name, and has never been read, keeps that name in place of its id."""
    job = snapshot.job.job_id if snapshot.job else target.job
    return Missing(snapshot.workspace_id or target.workspace_id or "", str(job), slot, target.key, reason, target.entry)


class Firing(NamedTuple):
    completions: tuple[Completion, ...]  # in configured order
    group: str = ""
    period: str = ""
    missing: tuple[Missing, ...] = ()
    at_ms: int = 0  # when the period closed, which may be at its start, its `due` or an order
    again: bool = False  # the period or the group has fired before
    orders: tuple[Order, ...] = ()  # those that it used up

    @property
    def subject(self) -> str:
        return self.period or self.group

    @property
    def closed_ms(self) -> int:
        return self.at_ms or max(completion.end_ms for completion in self.completions)

"""Why a barrier is still waiting, job by job, as facts. `explain` puts them into words."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from airflow_provider_xws.core.calendar.periods import Period
from airflow_provider_xws.core.model.cursor import Group
from airflow_provider_xws.core.model.firing import Completion
from airflow_provider_xws.core.model.order import Order
from airflow_provider_xws.core.model.report import Cause
from airflow_provider_xws.core.model.runs import Run, Snapshot


class Reason(NamedTuple):
    cause: Cause
    run: Run | None = None  # the run that the cause is about
    held: Completion | None = None
    waiver: Order | None = None


class EmptySlot(NamedTuple):
    position: int  # of the target
    slot: Period
    reason: Reason
    is_rerun: bool = False  # it has had a completion, and a rerun since is active or has failed


class Holder(NamedTuple):
    """A period that holds later ones, under `in_order`."""

    period: Period
    state: Literal["open", "again", "running", "failed"]


class OpenPeriod(NamedTuple):
    period: Period
    due_ms: int | None
    needed: int  # slots
    empty: tuple[EmptySlot, ...]
    closed_ms: int | None  # when it closes, if no run is lacking for that
    again: bool  # it has fired, and waits to fire again
    not_before_ms: int = 0
    has_early_run: bool = False  # one of its slots has only runs that came far ahead of their date
    holder: Holder | None = None

    @property
    def lacking(self) -> list[EmptySlot]:
        return [slot for slot in self.empty if not slot.reason.waiver]

    @property
    def deadline_ms(self) -> int:
        return self.due_ms or max(self.period.end_ms, self.not_before_ms)


class Diagnosis(NamedTuple):
    reasons: tuple[Reason, ...]  # one for each target
    groups: Sequence[tuple[str, Group]]  # the open ones, oldest first
    group: str | None  # the one that the reasons are about
    confirm_ms: int | None  # a firing is in sight, and is final once the jobs are read after this
    running: tuple[int, ...]  # positions of the running targets, if a group lacks nothing else
    periods: Sequence[OpenPeriod] = ()  # oldest first, up to the next that is expected
    resting: tuple[int, ...] = ()  # positions of the targets of which no run that is needed can have started yet
    passes_over: bool = False  # a later run replaces one that is held, once the other jobs have been read past it

    @property
    def opened_ms(self) -> int | None:
        return self.groups[0][1].opened_ms if self.groups else None


def why_idle(snapshot: Snapshot) -> Reason:
    last = snapshot.ended[-1] if snapshot.ended else None
    if snapshot.job and snapshot.job.paused:
        return Reason("paused", last)
    return Reason("unscheduled" if snapshot.job and not snapshot.job.started_by else "idle", last)

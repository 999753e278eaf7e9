"""An order as somebody types it: which job, which period or group, and why."""

from collections.abc import Sequence
from typing import NamedTuple

from airflow_provider_xws.core.arguments.periods import PeriodArguments
from airflow_provider_xws.core.calendar.periods import Period, Unit
from airflow_provider_xws.core.engine.periods.needs import needs_of
from airflow_provider_xws.core.model.barrier import MAX_GROUP_CHARACTERS, Barrier, Target
from airflow_provider_xws.core.model.errors import ArgumentError
from airflow_provider_xws.core.model.order import MAX_REASON_CHARACTERS, Verb
from airflow_provider_xws.core.model.report import JobReport
from airflow_provider_xws.core.text import listed, nearest, one_line


class OrderRequest(NamedTuple):
    verb: Verb
    by: str
    reason: str
    period: str | None = None
    group: str | None = None
    job: str | None = None
    slot: str | None = None

    def checked_reason(self) -> str:
        if not (reason := " ".join(self.reason.split())):
            raise ArgumentError("The reason is empty. Say why, for whoever reads the receipt later.")
        if len(reason) > MAX_REASON_CHARACTERS:
            raise ArgumentError(
                f"The reason has {len(reason):,} characters, and {MAX_REASON_CHARACTERS} is the limit. Shorten it."
            )
        return one_line(reason, MAX_REASON_CHARACTERS)

    def period_in(self, barrier: Barrier) -> Period:
        if self.group is not None or not self.period:
            what = "--period alone" if self.group is not None else "that as --period"
            raise ArgumentError(f"This barrier fires once for each {barrier.period_rules.unit}. Give {what}.")
        return _period(barrier, barrier.period_rules.unit, self.period, "--period")

    def group_in(self, barrier: Barrier) -> str:
        """Empty for the next firing of a barrier that has no groups."""
        if self.period is not None or self.slot is not None:
            instead = "Give --group." if barrier.group_by else "A waiver is then for its next firing."
            raise ArgumentError(f"This barrier has no period, so --period and --slot name nothing. {instead}")
        if barrier.require == "any" and not (self.verb == "drop" and barrier.group_by):
            raise ArgumentError(f"Under require='any' each run fires alone, so there is nothing to {self.verb}.")
        if barrier.group_by is None and (self.group is not None or self.verb != "waive"):
            raise ArgumentError(
                "This barrier has neither period nor group_by, so it takes only a waiver for its next firing. To "
                "launch a firing again, clear its launch task. To drop what it holds, use `xws reset`."
            )
        if barrier.group_by and not (self.group and self.group.strip() and len(self.group) <= MAX_GROUP_CHARACTERS):
            raise ArgumentError(f"This barrier fires once for each {barrier.group_by}. Give that value as --group.")
        return self.group or ""

    def position_in(self, barrier: Barrier, jobs: Sequence[JobReport]) -> int:
        """Of the job that it names. The report's `jobs` know the name of one given by id, and the other way round."""
        reported = {job.label: job for job in jobs}
        names = [_names(target, reported.get(target.label)) for target in barrier.targets]
        typed = (self.job or "").strip()
        found = [position for position, own in enumerate(names) if typed in own]
        found = found or [position for position, own in enumerate(names) if typed.casefold() in map(str.casefold, own)]
        if len(found) > 1:
            choices = listed([repr(_full_name(barrier.targets[position])) for position in found])
            raise ArgumentError(f"--job: {one_line(typed)!r} names {len(found)} of its jobs. Give one of {choices}.")
        if not found:
            near = nearest(one_line(typed), (name for own in names for name in own))
            raise ArgumentError(f"--job: the barrier has no job {one_line(typed)!r}. The nearest is {near!r}.")
        return found[0]

    def slot_in(self, barrier: Barrier, period: Period, position: int) -> str:
        """Empty for all of the job's slots."""
        target = barrier.targets[position]
        slots = [need.slot for need in needs_of(barrier, period) if need.position == position]
        if not slots:
            raise ArgumentError(f"{period.label} expects no run of {target.label}, so there is nothing to waive.")
        if self.slot is None:
            return ""
        slot = _period(barrier, slots[0].unit, self.slot, "--slot")
        if slot not in slots:
            near = min(slots, key=lambda each: abs(each.start_ms - slot.start_ms))
            raise ArgumentError(f"--slot: {period.label} needs no run for {slot.label}. The nearest is {near.label}.")
        return slot.label


def subject_in(barrier: Barrier, period: str | None, group: str | None) -> str | None:
    """The period's label or the group, for one who only looks. None if neither is given."""
    if period is not None and not barrier.periods:
        raise ArgumentError("This barrier has no period, so --period names nothing. Leave it out.")
    if group is not None and not barrier.group_by:
        raise ArgumentError("This barrier has no group_by, so --group names nothing. Leave it out.")
    return group if period is None else _period(barrier, barrier.period_rules.unit, period, "--period").label


def _period(barrier: Barrier, unit: Unit, typed: str, option: str) -> Period:
    return PeriodArguments(period=unit, timezone=barrier.period_rules.zone).period_of(one_line(typed), option)


def _names(target: Target, reported: JobReport | None) -> list[str]:
    plain = [str(target.job), *((reported.name, str(reported.job_id or "")) if reported else ("", ""))]
    qualified = [f"{target.conn_id}:{name}" for name in plain if name]
    return [name for name in (*plain, *qualified, _full_name(target), target.label) if name]


def _full_name(target: Target) -> str:
    return ":".join(map(str, filter(None, (target.conn_id, target.job, target.task_key))))

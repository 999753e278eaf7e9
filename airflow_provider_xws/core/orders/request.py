"""An order as somebody types it: which job, which period or group, and why."""

from collections.abc import Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from airflow_provider_xws.core.arguments.periods import period_named
from airflow_provider_xws.core.calendar.dates import read_date
from airflow_provider_xws.core.calendar.periods import Period, Unit, is_coarser, length_of, overlapping
from airflow_provider_xws.core.engine.periods.needs import needs_of
from airflow_provider_xws.core.model.barrier import MAX_GROUP_CHARACTERS, Barrier, Target, choices
from airflow_provider_xws.core.model.errors import ArgumentError
from airflow_provider_xws.core.model.order import MAX_NAME_CHARACTERS, MAX_REASON_CHARACTERS, Verb
from airflow_provider_xws.core.model.report import JobReport
from airflow_provider_xws.core.model.result import Followed
from airflow_provider_xws.core.orders.checks import NotApplicableError
from airflow_provider_xws.core.orders.refusals import OrderRefusedError
from airflow_provider_xws.core.text import listed, nearest, one_line
from airflow_provider_xws.core.times import FAR_FUTURE_MS

FEWEST_ID_CHARACTERS = 6
MOST_IN_A_RANGE = 100
_USE_BUTTONS = "Use the buttons on the barrier's page."


class OrderRequest(NamedTuple):
    verb: Verb
    by: str
    reason: str
    period: str | None = None
    group: str | None = None
    job: str | None = None
    slot: str | None = None
    firing: str | None = None  # the id of one that has failed, or its first characters
    # In place of `period`, a range:
    first: str | None = None
    last: str | None = None
    conn: str | None = None  # in place of `job`, each job of this connection
    may_fire_again: bool = True  # even with the very words of an order that a firing has followed

    @property
    def is_range(self) -> bool:
        return self.first is not None or self.last is not None

    def checked_by(self) -> str:
        return one_line(self.by, MAX_NAME_CHARACTERS)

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
            why = f"This barrier fires once for each {length_of(barrier.period_rules.unit)}."
            raise OrderRefusedError(f"{why} Give {what}.", on_page=f"{why} Choose one in its grid of dates.")
        return _period(barrier, barrier.period_rules.unit, self.period, "--period")

    def group_in(self, barrier: Barrier) -> str:
        """Empty for the next firing of a barrier that has no groups."""
        if self.period is not None or self.slot is not None:
            instead = "Give --group." if barrier.group_by else "A waiver is then for its next firing."
            raise OrderRefusedError(
                f"This barrier has no period, so --period and --slot name nothing. {instead}",
                on_page=f"This barrier has no period. {_USE_BUTTONS}",
            )
        if barrier.require == "any" and not (self.verb == "drop" and barrier.group_by):
            raise ArgumentError(f"Under require='any' each run fires alone, so there is nothing to {self.verb}.")
        if barrier.group_by is None and (self.group is not None or self.verb != "waive"):
            why = "This barrier has neither period nor group_by, so it takes only a waiver for its next firing, or"
            again = "To launch a firing again, clear its launch task."
            raise OrderRefusedError(
                f"{why} a drop with --firing for one that has failed. {again} To drop what it holds, use `xws reset`.",
                on_page=f"{why} a drop of one that has failed. {again}",
            )
        if barrier.group_by and not (self.group and self.group.strip() and len(self.group) <= MAX_GROUP_CHARACTERS):
            why = f"This barrier fires once for each {barrier.group_by}."
            raise OrderRefusedError(f"{why} Give that value as --group.", on_page=f"{why} Choose one on its page.")
        return self.group or ""

    def failure_in(self, followed: Sequence[Followed]) -> Followed:
        """The firing that `firing` names. One that has been dropped counts, so that a repeat is seen as one."""
        if self.period is not None or self.group is not None:
            raise OrderRefusedError(
                "--firing names one firing by itself. Leave out --period and --group.",
                on_page=f"This address names both a firing and a period or a group. {_USE_BUTTONS}",
            )
        typed, failed = (self.firing or "").strip().lower(), [each for each in followed if each.result == "failed"]
        found = [each for each in failed if len(typed) >= FEWEST_ID_CHARACTERS and each.firing_id.startswith(typed)]
        if len(found) == 1:
            return found[0]
        ids = [each.firing_id for each in failed if each.is_failure]
        hint = f"Give the id of {listed(ids)}, or its first 8 characters." if ids else "None needs attention."
        raise OrderRefusedError(
            f"--firing: {one_line(typed, 60)!r} names no one firing that has failed. {hint}",
            on_page="That firing has no failure to drop. Its task may have been cleared since.",
        )

    def position_in(self, barrier: Barrier, jobs: Sequence[JobReport]) -> int:
        """Of the job that it names. The report's `jobs` know the name of one given by id, and the other way round."""
        reported = {job.label: job for job in jobs}
        names = [_names(target, reported.get(target.label)) for target in barrier.targets]
        typed = (self.job or "").strip()
        found = [position for position, own in enumerate(names) if typed in own]
        found = found or [position for position, own in enumerate(names) if typed.casefold() in map(str.casefold, own)]
        if len(found) > 1:
            options = listed([repr(barrier.targets[position].full_name) for position in found])
            raise _bad_value("--job", f"{one_line(typed)!r} names {len(found)} of its jobs. Give one of {options}.")
        if not found:
            near = nearest(one_line(typed), (name for own in names for name in own))
            why = f"the barrier has no job {one_line(typed)!r}. The nearest is {near!r}."
            if not typed.isdecimal() and (unread := _without_names(barrier, reported)):
                raise _bad_value("--job", f"{why} No name has been read for {listed(unread)}, so give the id for that.")
            raise _bad_value("--job", why)
        return found[0]

    def may_name_a_job(self, barrier: Barrier, jobs: Sequence[JobReport]) -> bool:
        reported, typed = {job.label: job for job in jobs}, (self.job or "").strip()
        names = {name.casefold() for target in barrier.targets for name in _names(target, reported.get(target.label))}
        return typed.casefold() in names or (not typed.isdecimal() and bool(_without_names(barrier, reported)))

    def slot_in(self, barrier: Barrier, period: Period, position: int) -> str:
        """Empty for all of the job's slots."""
        target = barrier.targets[position]
        slots = [need.slot for need in needs_of(barrier, period) if need.position == position]
        if not slots:
            raise NotApplicableError(f"{period.label} expects no run of {target.label}, so there is nothing to waive.")
        if self.slot is None:
            return ""
        slot = _period(barrier, slots[0].unit, self.slot, "--slot")
        if slot not in slots:
            near = min(slots, key=lambda each: abs(each.start_ms - slot.start_ms))
            raise _bad_value("--slot", f"{period.label} needs no run for {slot.label}. The nearest is {near.label}.")
        return slot.label


def subject_in(barrier: Barrier, period: str | None, group: str | None) -> str | None:
    """The period's label or the group, for one who only looks. None if neither is given."""
    if period is not None and not barrier.periods:
        raise ArgumentError("This barrier has no period, so --period names nothing. Leave it out.")
    if group is not None and not barrier.group_by:
        raise ArgumentError("This barrier has no group_by, so --group names nothing. Leave it out.")
    return group if period is None else _period(barrier, barrier.period_rules.unit, period, "--period").label


def range_in(barrier: Barrier, first: str | None, last: str | None) -> tuple[int, int]:
    """The time from the start of one period to the end of another. With no `period`, they are days in UTC."""
    unit, zone = barrier.periods[:2] if barrier.periods else ("day", "UTC")

    def read(typed: str, option: str) -> Period:
        """A longer period, such as a month on a daily barrier, stands for all that it holds."""
        _, precision = read_date(typed.strip()) or (None, unit)
        its_unit = precision if is_coarser(precision, unit) else unit
        return period_named(zone, its_unit, one_line(typed), option)

    start_ms = 0 if first is None else read(first, "--from").start_ms
    end_ms = FAR_FUTURE_MS if last is None else read(last, "--to").end_ms
    if end_ms <= start_ms:
        raise ArgumentError(f"--from {one_line(first or '')} comes after --to {one_line(last or '')}. Swap them.")
    return start_ms, end_ms


def single_requests(barrier: Barrier, request: OrderRequest) -> list[OrderRequest]:
    """One for each order that it asks for."""
    requests = _for_each_period(barrier, request) if request.is_range else [request]
    if request.conn is None:
        return requests
    if not (labels := jobs_on(barrier, request.conn)):
        known = listed(sorted({repr(target.conn_id) for target in barrier.targets}))
        raise ArgumentError(f"--conn: the barrier has no job on {one_line(request.conn)!r}, only on {known}.")
    return [each._replace(job=label, conn=None) for each in requests for label in labels]


def jobs_on(barrier: Barrier, conn: str) -> list[str]:
    """Their labels. Case counts only where two of its connections differ in nothing else."""
    typed = conn.strip()
    found = [target.label for target in barrier.targets if target.conn_id == typed]
    return found or [target.label for target in barrier.targets if target.conn_id.casefold() == typed.casefold()]


def _for_each_period(barrier: Barrier, request: OrderRequest) -> list[OrderRequest]:
    """One request for each expected period of the range, oldest first."""
    first, last = request.first, request.last
    if not barrier.periods:
        raise ArgumentError("This barrier has no period, so --from and --to name nothing. Leave them out.")
    if first is None or last is None or any(getattr(request, name) for name in ("period", "group", "slot", "firing")):
        raise ArgumentError("A range needs both --from and --to, and no --period, --group, --slot or --firing.")
    periods = overlapping(barrier.periods.zone, barrier.periods.unit, *range_in(barrier, first, last))
    expected = list(islice((period for period in periods if needs_of(barrier, period)), MOST_IN_A_RANGE + 1))
    if not 0 < len(expected) <= MOST_IN_A_RANGE:
        raise ArgumentError(f"--from and --to must span 1 to {MOST_IN_A_RANGE} expected periods. Give another range.")
    return [request._replace(period=period.label, first=None, last=None) for period in expected]


def _period(barrier: Barrier, unit: Unit, typed: str, option: str) -> Period:
    try:
        return period_named(barrier.period_rules.zone, unit, one_line(typed), option)
    except ArgumentError as error:
        raise _bad_value(option, str(error).removeprefix(f"{option}: ")) from None


def _bad_value(option: str, why: str) -> OrderRefusedError:
    return OrderRefusedError(f"{option}: {why}", on_page=why[:1].upper() + why[1:])


def _without_names(barrier: Barrier, reported: Mapping[str, JobReport]) -> list[str]:
    """The labels of the jobs known only by id, as after a triggerer's restart during an outage."""
    named = {label for label, job in reported.items() if job.name}
    return [target.label for target in barrier.targets if isinstance(target.job, int) and target.label not in named]


def _names(target: Target, reported: JobReport | None) -> list[str]:
    plain = [str(target.job), *((reported.name, str(reported.job_id or "")) if reported else ("", ""))]
    qualified = [f"{target.conn_id}:{name}" for name in plain if name]
    as_shown = [target.with_entry(name) for name in plain if name]

    filtered = target.filter.parameters if target.entry else ()
    values = [f"{name}={value}" for name, wanted in filtered for value in choices(wanted)]
    names = *plain, *qualified, *as_shown, *values, target.entry, target.full_name, target.label
    return [name for name in names if name]

"""The arguments that go with `period`, on the barrier and on an upstream."""

import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Annotated, Literal, TypeGuard
from zoneinfo import ZoneInfo, available_timezones

from pydantic import BeforeValidator

from airflow_provider_xws.core.arguments.values import LONGEST, Arguments, Name, choice, parse
from airflow_provider_xws.core.calendar.dates import as_date_if_midnight, precision_of, read_date, readings_ms
from airflow_provider_xws.core.calendar.due import Due, counts_working_days, read_due
from airflow_provider_xws.core.calendar.periods import UNITS, Period, Unit, is_coarser, overlapping, period_at
from airflow_provider_xws.core.calendar.workdays import EVERY_DAY, Workdays, read_days, read_holidays
from airflow_provider_xws.core.model.barrier import PeriodRules
from airflow_provider_xws.core.model.dating import Dating
from airflow_provider_xws.core.model.errors import ArgumentError
from airflow_provider_xws.core.text import nearest
from airflow_provider_xws.core.times import DAY, HOUR, SECOND, to_ms

MAX_OFFSET_DAYS = 366
_YEARS = range(2000, 2100)
_MINUTES_IN_A_DAY = 24 * 60
_FIRST_COMPACT_DATE = 20_000_101
_DEADLINES = ("due", "finish_by")
_TRIAL_YEAR_MS = to_ms(datetime(2027, 1, 2, tzinfo=UTC)), to_ms(datetime(2028, 1, 2, tzinfo=UTC))
_NEEDS_DAYS = "counts working days, and without `days` weekends are among them; give days='MON-FRI', or 'MON-SUN'"


def _timezone(value: object) -> str:
    name = "_".join(str(value).split()).replace("_/", "/").replace("/_", "/")
    try:
        if name != "localtime":  # that would differ from one machine to the next
            return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        pass
    known = {zone.lower(): zone for zone in available_timezones() - {"localtime"}}
    if name.lower() not in known and not re.search("[a-z]", re.sub("utc|gmt", "", name.lower())):
        raise ValueError(f"{value!r} is not an IANA timezone; name a place, as in 'Europe/Berlin', or write 'UTC'")
    if name.lower() not in known:
        raise ValueError(f"{value!r} is not an IANA timezone; the nearest is {known[nearest(name.lower(), known)]!r}")
    return known[name.lower()]


def _offset_seconds(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, timedelta | int | float):
        raise ValueError(f"{value!r} is not a duration; write timedelta(days=-1) for a job that runs the day after")
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if not abs(seconds) * SECOND <= MAX_OFFSET_DAYS * DAY:
        raise ValueError(f"{value!r} is out of range; give up to {MAX_OFFSET_DAYS} days either way")
    return seconds


def _date_format(value: object) -> str:
    text, sample = str(value).strip(), datetime(2026, 12, 24, tzinfo=ZoneInfo("UTC"))
    if not (precision_of(text) and read_date(sample.strftime(text), text)):
        raise ValueError(f"{value!r} is not a strptime format with a year and a month; write it as '%d.%m.%Y'")
    return text


_Unit = Annotated[Unit, choice(*UNITS)]
_Days = Annotated[str, BeforeValidator(read_days)]
_Holidays = Annotated[tuple[str, ...], BeforeValidator(read_holidays)]


class SlotArguments(Arguments):
    """Those of an upstream."""

    date_from: Name | None = None
    date_format: Annotated[str, BeforeValidator(_date_format)] | None = None
    date_offset: Annotated[float, BeforeValidator(_offset_seconds)] | None = None
    every: _Unit | None = None
    days: _Days | None = None
    holidays: _Holidays | None = None
    optional: bool = False


class PeriodArguments(Arguments):
    """Those of a barrier."""

    period: _Unit | None = None
    timezone: Annotated[str, BeforeValidator(_timezone)] | None = None
    days: _Days | None = None
    holidays: _Holidays | None = None
    due: Annotated[Due, BeforeValidator(read_due)] | None = None
    on_rerun: Annotated[Literal["report", "refire"], choice("report", "refire")] | None = None
    finish_by: Annotated[Due, BeforeValidator(read_due)] | None = None
    in_order: bool = False

    def period_rules(self) -> PeriodRules | None:
        if not (self.period and self.timezone):
            return None
        refires = self.on_rerun == "refire"
        return PeriodRules(
            self.period, self.timezone, self._workdays(), self.due, refires, self.finish_by, self.in_order
        )

    def period_for(self, for_date: object, anchor_ms: int | None) -> Period:
        """The period that `for_date` names. A duration counts back from `anchor_ms`, on the barrier's clock."""
        back = read_duration_back(for_date)
        if back is None or not (self.period and self.timezone):
            return self.period_of(for_date)
        if anchor_ms is None:
            raise ArgumentError("for_date: a trigger has no DAG run to count from; give a label, a date or a time")
        from airflow_provider_xws.core.arguments.cron import Cron  # croniter takes a while to import

        return period_at(self.timezone, self.period, Cron((), ZoneInfo(self.timezone)).add(anchor_ms, -back))

    def in_own_zone(self, given: object) -> object:
        """A time with an offset, on the barrier's clock. Anything else comes back as it is."""
        moment, _ = read_date(str(given).strip()) or (None, None)
        return moment.astimezone(ZoneInfo(self.timezone)) if moment and moment.tzinfo and self.timezone else given

    def period_of(self, given: object, name: str = "for_date") -> Period:
        """The period that a label, a date or a time falls in."""
        if not (self.period and self.timezone):
            raise ArgumentError("for_date needs period and timezone; give them, or use since and until")
        moment, precision = read_date(str(given).strip()) or (None, self.period)
        if moment is None or moment.year not in _YEARS:
            raise ArgumentError(
                f"{name}: {given!r} is not a date of this century; write it as 2026-12-24, 2026-W52, 2026-12 "
                "or 2026-12-24T13:00+01:00" + (", or a duration as a timedelta" if name == "for_date" else "")
            )
        if is_coarser(precision, self.period):
            raise ArgumentError(f"{name}: {given!r} is a whole {precision}; name one {self.period}")
        moment = moment if self.period == "hour" else as_date_if_midnight(moment)
        first, *others = {period_at(self.timezone, self.period, ms) for ms in readings_ms(self.timezone, moment)}
        if others:
            raise ArgumentError(f"{name}: {given!r} occurs twice, as the clocks go back; add its UTC offset")
        return first

    def _dating(self, job: SlotArguments) -> Dating | None:
        if self.period is None:
            return None
        return Dating(job.every or self.period, job.date_from, job.date_format, round((job.date_offset or 0) * SECOND))

    def _workdays(self, job: SlotArguments | None = None) -> Workdays:
        holidays = job.holidays if job and job.holidays is not None else self.holidays
        return Workdays((job and job.days) or self.days or EVERY_DAY, holidays or ())

    def _period_fault(self) -> str | None:
        if self.period is None:
            return _needs_period(self, PeriodArguments)
        if self.timezone is None:
            return "period needs timezone, which says when a day begins; give an IANA name, as in 'Europe/Berlin'"
        for name in _DEADLINES:
            if self.period == "hour" and isinstance(getattr(self, name), str):
                return f"{name}: an hour is due some time after its end; write it as timedelta(minutes=30)"
        return self._deadlines_fault()

    def _deadlines_fault(self) -> str | None:
        """Deadlines in different forms can swap places, as around a weekend. So they are tried on a year."""
        rules = self.period_rules()
        if rules is None or self.due is None or self.finish_by is None:
            return None
        for period in islice(overlapping(rules.zone, rules.unit, *_TRIAL_YEAR_MS), 366):
            is_expected = period.first_day != period.last_day or not rules.workdays.why_off(period.first_day)
            if is_expected and (rules.finish_by_ms(period) or 0) < (rules.due_ms(period) or 0):
                return (
                    f"finish_by comes before due, as for {period.label}. The job cannot finish before its inputs "
                    "are due; give a later finish_by, or an earlier due"
                )
        return None

    def _slot_fault(self, job: SlotArguments) -> str | None:
        if self.period is None:
            return _needs_period(job, SlotArguments)
        every = job.every or self.period
        if is_coarser(self.period, "day") and job.every in (None, "hour"):
            return f"under period={self.period!r}, say how often it runs: give every='day', 'week' or 'month'"
        if job.optional and self.due is None:
            return "optional needs due, which says how long to wait for it"
        if job.date_format and not job.date_from:
            return "date_format needs date_from, the parameter that has the date"
        if job.date_format and is_coarser(precision := precision_of(job.date_format) or every, every):
            return f"date_format tells only the {precision}, but it runs every {every}; correct one of them"
        if job.date_from and every != "hour" and (job.date_offset or 0) * SECOND % DAY:
            return "with date_from, date_offset is in whole days; write it as timedelta(days=-1)"
        return None

    def _period_doubts(self) -> Iterator[str]:
        if counts_working_days(self.due) and not self.days:  # a trigger cannot refuse it: it may have been stored
            yield f"due={self.due!r} {_NEEDS_DAYS}."

    def _slot_doubts(self, job: SlotArguments) -> Iterator[str]:
        if 0 < abs(job.date_offset or 0) < 60:
            yield f"date_offset is {job.date_offset:g} seconds. For days, write timedelta(days={job.date_offset:g})."
        if job.every in ("week", "month") and (job.days or job.holidays):
            yield f"days and holidays take out hours and days, but never a job's {job.every}. Drop them from that job."

    def _can_be_expected(self, job: SlotArguments) -> bool:
        """Whether it is required on some day of the week."""
        is_daily = {self.period, job.every or self.period} <= {"hour", "day"}
        shared = set(self._workdays().days.split(",")) & set(self._workdays(job).days.split(","))
        return not job.optional and bool(shared or not is_daily)


def read_duration_back(for_date: object) -> timedelta | None:
    """`for_date` as a duration, if it is one.

    Only whole hours pass as seconds. Any other number is a date, or a slip such as 1 for a day or 202612 for a month.
    """
    if isinstance(for_date, timedelta):
        back = for_date
    elif _is_number(for_date) and abs(for_date) < _FIRST_COMPACT_DATE and for_date * SECOND % HOUR == 0:
        back = timedelta(seconds=for_date)
    else:
        return None
    if back < timedelta():
        raise ArgumentError("for_date: a duration already counts back; give it without the minus sign")
    if back > LONGEST:
        raise ArgumentError(f"for_date: {for_date!r} is out of range; give a duration from zero to ten years")
    return back


def refuse_ambiguous_due(typed: Mapping[str, object]) -> None:
    """For arguments as an author typed them.

    This is no part of the model, which also reads what is stored. There a timedelta has become a number of seconds.
    """
    arguments = parse(PeriodArguments, {name: typed.get(name) for name in PeriodArguments.model_fields})
    for name in _DEADLINES:
        if counts_working_days(getattr(arguments, name)) and not arguments.days:
            raise ArgumentError(f"{name}: {typed[name]!r} {_NEEDS_DAYS}")
        refuse_time_as_number(name, typed.get(name), arguments.period)


def refuse_time_as_number(name: str, due: object, period: Unit | None) -> None:
    """YAML reads 18:00 as the number 1080. An hour has no time of day, so there a number can only be seconds."""
    if period not in (None, "hour") and _is_number(due) and 0 < due < _MINUTES_IN_A_DAY:
        hours, minutes = divmod(int(due), 60)
        raise ArgumentError(
            f"{name}: {due!r} may be seconds, or a time of day, since YAML reads {hours}:{minutes:02} as {int(due)}; "
            f"write a time in quotes, as in '18:00', or a duration as timedelta(seconds={due!r})"
        )


def _is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool)


def _needs_period(given: Arguments, model: type[Arguments]) -> str | None:
    names = (name for name, field in model.model_fields.items() if getattr(given, name) != field.default)
    return next((f"{name} needs period on the barrier; give period and timezone, or drop it" for name in names), None)

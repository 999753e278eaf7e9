"""The arguments that go with `period`, on the barrier and on an upstream."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise
from typing import Annotated, Literal, TypeGuard
from zoneinfo import ZoneInfo

from airflow_provider_xws.core.arguments.calendar_values import (
    DateFormat,
    DateOffset,
    Days,
    DaysOff,
    DaysWorked,
    Deadline,
    Length,
    WeekStart,
    YearStart,
    Zone,
)
from airflow_provider_xws.core.arguments.values import LONGEST, Arguments, Name, choice, parse
from airflow_provider_xws.core.calendar.dates import (
    as_date_if_midnight,
    precision_of,
    read_date,
    readings_ms,
    why_unfit,
)
from airflow_provider_xws.core.calendar.due import counts_working_days, due_ms
from airflow_provider_xws.core.calendar.durations import read_duration
from airflow_provider_xws.core.calendar.holiday_codes import coming_holidays
from airflow_provider_xws.core.calendar.periods import (
    Period,
    Unit,
    is_coarser,
    length_of,
    overlapping,
    period_at,
    unit_of,
)
from airflow_provider_xws.core.calendar.workdays import (
    EVERY_DAY,
    Workdays,
)
from airflow_provider_xws.core.model.barrier import PeriodRules
from airflow_provider_xws.core.model.dating import Dating, Offset
from airflow_provider_xws.core.model.errors import ArgumentError
from airflow_provider_xws.core.times import DAY, HOUR, SECOND, to_ms

_YEARS = range(2000, 2100)
_MINUTES_IN_A_DAY = 24 * 60
_FIRST_COMPACT_DATE = 20_000_101
_DEADLINES = ("not_before", "due", "finish_by")  # in the order in which they must come
_OFFSETS = ("date_offset", "default_date")
_TRIAL_YEAR_MS = to_ms(datetime(2027, 1, 2, tzinfo=UTC)), to_ms(datetime(2028, 1, 2, tzinfo=UTC))
_NEEDS_DAYS = "counts working days, and without `days` weekends are among them; give days='MON-FRI', or 'MON-SUN'"


class SlotArguments(Arguments):
    """Those of an upstream."""

    date_from: Name | None = None
    date_format: DateFormat | None = None
    date_offset: DateOffset | None = None
    every: Length | None = None
    days: Days | None = None
    holidays: DaysOff | None = None
    optional: bool = False
    default_date: DateOffset | None = None
    timezone: Zone | None = None
    workdays: DaysWorked | None = None


class PeriodArguments(Arguments):
    """Those of a barrier."""

    period: Length | None = None
    timezone: Zone | None = None
    days: Days | None = None
    holidays: DaysOff | None = None
    due: Deadline | None = None
    on_rerun: Annotated[Literal["report", "refire"], choice("report", "refire")] | None = None
    finish_by: Deadline | None = None
    in_order: bool = False
    not_before: Deadline | None = None
    workdays: DaysWorked | None = None
    week_start: WeekStart | None = None
    year_start: YearStart | None = None

    def period_rules(self) -> PeriodRules | None:
        if not (self.period and self.timezone):
            return None
        return PeriodRules(
            unit=self._unit(self.period),
            zone=self.timezone,
            workdays=self._workdays(),
            due=self.due,
            refires=self.on_rerun == "refire",
            finish_by=self.finish_by,
            in_order=self.in_order,
            not_before=self.not_before,
        )

    def period_for(self, for_date: object, anchor_ms: int | None) -> Period:
        """The period that `for_date` names. A duration counts back from `anchor_ms`, on the barrier's clock."""
        back = read_duration_back(for_date)
        if back is None or not (self.period and self.timezone):
            return self.period_of(for_date)
        if anchor_ms is None:
            raise ArgumentError("for_date: a trigger has no DAG run to count from; give a label, a date or a time")
        from airflow_provider_xws.core.arguments.cron import Cron  # croniter takes a while to import

        return period_at(
            self.timezone, self._unit(self.period), Cron((), ZoneInfo(self.timezone)).add(anchor_ms, -back)
        )

    def in_own_zone(self, given: object) -> object:
        """A time with an offset, on the barrier's clock. Anything else comes back as it is."""
        moment, _ = read_date(str(given).strip()) or (None, None)
        return moment.astimezone(ZoneInfo(self.timezone)) if moment and moment.tzinfo and self.timezone else given

    def period_of(self, given: object, name: str = "for_date") -> Period:
        """The period that a label, a date or a time falls in."""
        if not (self.period and self.timezone):
            raise ArgumentError("for_date needs period and timezone; give them, or use since and until")
        return period_named(self.timezone, self._unit(self.period), given, name)

    def _unit(self, length: str) -> Unit:
        return unit_of(length, self.week_start, self.year_start)

    def _dating(self, job: SlotArguments) -> Dating | None:
        if self.period is None:
            return None

        def offset(given: float | str) -> Offset:
            if isinstance(given, str):
                return Offset(days=int(given[:-1]), workdays=self._workdays(job))
            return Offset(round(given * SECOND))

        return Dating(
            every=self._unit(job.every or self.period),
            parameter=job.date_from,
            format=job.date_format,
            offset=offset(job.date_offset or 0),
            default=None if job.default_date is None else offset(job.default_date),
            zone=None if job.timezone == self.timezone else job.timezone,
        )

    def _workdays(self, job: SlotArguments | None = None) -> Workdays:
        """A job with a calendar of its own does not work on the barrier's `workdays`."""
        if job is None or (job.days, job.holidays, job.workdays) == (None, None, None):
            return Workdays(self.days or EVERY_DAY, self.holidays or (), self.workdays or ())
        holidays = self.holidays if job.holidays is None else job.holidays
        return Workdays(job.days or self.days or EVERY_DAY, holidays or (), job.workdays or ())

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
        given = {name: getattr(self, name) for name in _DEADLINES if getattr(self, name) is not None}
        if rules is None or len(given) < 2:
            return None
        for period in islice(overlapping(rules.zone, rules.unit, *_TRIAL_YEAR_MS), 366):
            is_expected = period.first_day != period.last_day or not rules.workdays.why_off(period.first_day)
            moments_ms = {name: due_ms(rules.zone, rules.workdays, due, period) for name, due in given.items()}
            for first, second in pairwise(given) if is_expected else ():
                if moments_ms[second] < moments_ms[first]:
                    return (
                        f"{second} comes before {first}, as for {period.label}, so it could not be met in that "
                        f"order; give a later {second}, or an earlier {first}"
                    )
        return None

    def _start_fault(self, jobs: Sequence[SlotArguments]) -> str | None:
        lengths = {self.period, *(job.every for job in jobs)}
        if self.week_start and "week" not in lengths:
            return "week_start needs a period, or a job's every, of 'week'; drop it"
        if self.year_start and lengths.isdisjoint({"quarter", "year"}):
            return "year_start needs a period, or a job's every, of 'quarter' or 'year'; drop it"
        return None

    def _slot_fault(self, job: SlotArguments) -> str | None:
        if self.period is None:
            return _needs_period(job, SlotArguments)
        every = job.every or self.period
        if is_coarser(self.period, "day") and job.every in (None, "hour"):
            return f"under period={self.period!r}, say how often it runs: give every='day', or 'week' up to 'year'"
        if job.optional and self.due is None:
            return "optional needs due, which says how long to wait for it"
        for name in ("date_format", "default_date"):
            if getattr(job, name) is not None and not job.date_from:
                return f"{name} needs date_from, the parameter that has the date"
        if job.date_format and is_coarser(precision := precision_of(job.date_format) or every, every):
            return f"date_format tells only the {precision}, but it runs every {every}; correct one of them"
        if every == "hour" != self.period and job.timezone not in (None, self.timezone):
            return "a day has other hours in each timezone, and an hourly job fills the barrier's; drop its timezone"
        return self._offset_fault(job, every)

    def _offset_fault(self, job: SlotArguments, every: str) -> str | None:
        for name in _OFFSETS:
            if isinstance(offset := getattr(job, name), str) and every == "hour":
                return f"{name}: an hour has no working days; write it as '-1h'"
            if isinstance(offset, str) and not (job.days or self.days):
                return f"{name}: {offset!r} {_NEEDS_DAYS}"
        if job.date_from and every != "hour" and _is_number(job.date_offset) and job.date_offset * SECOND % DAY:
            return "with date_from, date_offset is in whole days; write it as timedelta(days=-1)"
        return None

    def _period_doubts(self) -> Iterator[str]:
        if counts_working_days(self.due) and not self.days:  # a trigger cannot refuse it: it may have been stored
            yield f"due={self.due!r} {_NEEDS_DAYS}."

    def _slot_doubts(self, job: SlotArguments) -> Iterator[str]:
        offsets = {name: getattr(job, name) for name in _OFFSETS}
        for name, offset in offsets.items():
            if _is_number(offset) and 0 < abs(offset) < 60:
                yield f"{name} is {offset:g} seconds. For days, write timedelta(days={offset:g})."
        has_calendar = (job.days or job.holidays) and not any(isinstance(each, str) for each in offsets.values())
        if job.every and is_coarser(job.every, "day") and has_calendar:
            yield f"days and holidays take out hours and days, but never a job's {job.every}. Drop them from that job."

    def _can_be_expected(self, job: SlotArguments) -> bool:
        """Whether it is required on some day of the week."""
        is_daily = {self.period, job.every or self.period} <= {"hour", "day"}
        shared = set(self._workdays().days.split(",")) & set(self._workdays(job).days.split(","))
        return not job.optional and bool(shared or not is_daily)


def period_named(zone: str, unit: Unit, given: object, name: str) -> Period:
    """The period that a label, a date or a time falls in. `name` is that of the argument."""
    text = str(given).strip()
    moment, precision = read_date(text) or (None, unit)
    example = period_at(zone, unit, _TRIAL_YEAR_MS[0]).label
    if moment is None or moment.year not in _YEARS:
        raise ArgumentError(
            f"{name}: {given!r} is not a date of this century; write it as 2026-12-24, or as a label such as {example}"
            + (", or a duration as a timedelta or as '1d'" if name == "for_date" else "")
        )
    if unfit := why_unfit(precision, unit):
        raise ArgumentError(f"{name}: {given!r} is {unfit}; name one {length_of(unit)}, as in {example}")
    moment = moment if unit == "hour" else as_date_if_midnight(text, moment)
    first, *others = {period_at(zone, unit, ms) for ms in readings_ms(zone, moment)}
    if others:
        raise ArgumentError(f"{name}: {given!r} occurs twice, as the clocks go back; add its UTC offset")
    return first


def read_duration_back(for_date: object) -> timedelta | None:
    """`for_date` as a duration, if it is one.

    Only whole hours pass as seconds. Any other number is a date, or a slip such as 1 for a day or 202612 for a month.
    """
    try:
        span = read_duration(for_date)
    except ValueError as error:
        raise ArgumentError(f"for_date: {error}") from None
    if isinstance(span, timedelta):
        back = span
    elif _is_number(for_date) and abs(for_date) < _FIRST_COMPACT_DATE and for_date * SECOND % HOUR == 0:
        back = timedelta(seconds=for_date)
    else:
        return None
    if back < timedelta():
        raise ArgumentError("for_date: a duration already counts back; give it without the minus sign")
    if back > LONGEST:
        raise ArgumentError(f"for_date: {for_date!r} is out of range; give a duration from zero to ten years")
    return back


def refuse_doubtful_calendar(typed: Mapping[str, object], jobs: Sequence[SlotArguments]) -> None:
    """For arguments as an author typed them.

    This is no part of the model, which also reads what is stored. There a timedelta has become a number of seconds.
    """
    arguments = parse(PeriodArguments, {name: typed.get(name) for name in PeriodArguments.model_fields})
    for name in _DEADLINES:
        if counts_working_days(getattr(arguments, name)) and not arguments.days:
            raise ArgumentError(f"{name}: {typed[name]!r} {_NEEDS_DAYS}")
        refuse_time_as_number(name, typed.get(name), arguments.period)
    holidays = {entry for each in (arguments.holidays, *(job.holidays for job in jobs)) for entry in each or ()}
    for code in Workdays(holidays=tuple(sorted(holidays))).codes:
        if not coming_holidays(code, datetime.now(UTC).date()):
            raise ArgumentError(
                f"holidays: {code!r} has none in the coming year, so each would be a working day. List the dates, or "
                "upgrade the holidays package."
            )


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

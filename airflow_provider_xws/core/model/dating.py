"""Which slot a run is for, by its own date."""

from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from airflow_provider_xws.core.calendar.dates import as_date_if_midnight, read_date, readings_ms, why_unfit
from airflow_provider_xws.core.calendar.periods import (
    Period,
    Unit,
    labelled,
    length_of,
    local_ms,
    period_at,
    period_on,
    wall_clock,
)
from airflow_provider_xws.core.calendar.workdays import Workdays
from airflow_provider_xws.core.model.references import UNRESOLVED, has_reference
from airflow_provider_xws.core.model.runs import Run
from airflow_provider_xws.core.text import one_line
from airflow_provider_xws.core.times import DAY, to_ms

# A date further than this from its run's start is a placeholder or a slip, such as 1970-01-01 or 2062-12-24.
YEARS_BACK, YEARS_AHEAD = 10, 1


class UndatedError(ValueError):
    """Completes the sentence "The run ...", and says why it fills no slot."""


class Offset(NamedTuple):
    """What is added to a date: a duration on the wall clock, or working days."""

    ms: int = 0
    days: int = 0
    workdays: Workdays | None = None

    def added_to(self, moment: datetime) -> datetime:
        if self.workdays:
            return moment + (self.workdays.count_from(moment.date(), self.days) - moment.date())
        return moment + timedelta(milliseconds=self.ms)

    def reach_ms(self, day: date) -> int:
        """At most how long before that day a date can lie that it moves there. Negative if all lie after it."""
        if self.workdays and self.days > 0:
            return (day - self.workdays.count_from(day, -self.days)).days * DAY
        return -DAY if self.days else self.ms


class Dating(NamedTuple):
    """How a job's runs are put into slots."""

    every: Unit
    parameter: str | None = None  # None dates a run by its start
    format: str | None = None
    offset: Offset = Offset()
    default: Offset | None = None  # with it, the start stands in for a parameter that has no value
    zone: str | None = None  # of the job's own clock

    def slot_of(self, zone: str, run: Run) -> Period:
        return labelled(zone, run.slot) if run.slot else self.slots_named(zone, run)[0]

    def slots_named(self, zone: str, run: Run) -> list[Period]:
        """By the run's own date. There are two for a full hour that comes twice, as the clocks go back."""
        own_zone = self.zone or zone
        moment = self._moment_of(own_zone, run)
        if self.every == "hour":
            readings = readings_ms(own_zone, moment)
            if moment.minute or moment.second:  # a reading of the clock, and not the name of an hour
                readings = [min(readings, key=lambda moment_ms: abs(moment_ms - run.start_ms))]
            return [period_at(zone, "hour", moment_ms + self.offset.ms) for moment_ms in readings]
        local = moment.astimezone(ZoneInfo(own_zone)) if moment.tzinfo else moment
        return [period_on(zone, self.every, self.offset.added_to(local).date())]

    def goes_by_start(self, run: Run) -> bool:
        if self.parameter is None:
            return True
        return self.default is not None and not run.parameters.get(self.parameter, "").strip()

    def earliest_ms(self, slot: Period) -> int:
        """The first moment that is dated into that slot."""
        start_ms = local_ms(self.zone, slot.first_day) if self.zone and self.every != "hour" else slot.start_ms
        return start_ms - self.offset.reach_ms(slot.first_day)

    def _moment_of(self, zone: str, run: Run) -> datetime:
        start = wall_clock(zone, run.start_ms or run.end_ms)
        if self.parameter is None or self.goes_by_start(run):
            default = self.default or Offset()
            return wall_clock(zone, to_ms(start) + default.ms) if self.every == "hour" else default.added_to(start)
        moment, precision = self._date_of(self.parameter, run, start)
        in_utc = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
        # A workspace may list a default with its reference filled in. That is then the run's own start, in UTC.
        was_filled_in = self.parameter in run.defaulted and timedelta() <= start - in_utc < timedelta(hours=1)
        if precision == "hour" and (self.parameter in run.resolved or was_filled_in):
            return in_utc
        return moment if self.every == "hour" else as_date_if_midnight(run.parameters[self.parameter].strip(), moment)

    def _date_of(self, parameter: str, run: Run, start: datetime) -> tuple[datetime, Unit]:
        value = run.parameters.get(parameter, "").strip()
        if not value:
            raise UndatedError(
                f"has no value for the parameter {parameter!r} (to date such runs by their start, give the job "
                "default_date='0d', or '-1d' for the day before)"
            )
        has = f"has {parameter}={one_line(value, 60)!r}"
        if has_reference(value):
            raise UndatedError(f"{has}, {UNRESOLVED}")
        if not (found := read_date(value, self.format)):
            why = f"does not fit date_format {self.format!r}" if self.format else "is not a date such as 2026-12-24"
            raise UndatedError(f"{has}, which {why}" + ("" if self.format else " (others need a date_format)"))
        moment, precision = found
        if unfit := why_unfit(precision, self.every):
            example = period_on("UTC", self.every, start.date()).label if self.every != "hour" else "2026-12-24T13:00"
            every = f"every {length_of(self.every)}, such as {example}"
            raise UndatedError(f"{has}, which names {unfit}, where the job runs {every}")
        if not -YEARS_BACK <= (moment.date() - start.date()).days / 366 <= YEARS_AHEAD:
            raise UndatedError(f"{has}, which is over {YEARS_BACK} years before its start, or a year after")
        return found

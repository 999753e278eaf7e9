"""Which slot a run is for, by its own date."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from airflow_provider_xws.core.calendar.dates import as_date_if_midnight, read_date, readings_ms
from airflow_provider_xws.core.calendar.periods import (
    Period,
    Unit,
    is_coarser,
    labelled,
    period_at,
    period_on,
    wall_clock,
)
from airflow_provider_xws.core.model.references import UNRESOLVED, has_reference
from airflow_provider_xws.core.model.runs import Run
from airflow_provider_xws.core.text import one_line

# A date further than this from its run's start is a placeholder or a slip, such as 1970-01-01 or 2062-12-24.
YEARS_BACK, YEARS_AHEAD = 10, 1


class UndatedError(ValueError):
    """Completes the sentence "The run ...", and says why it fills no slot."""


class Dating(NamedTuple):
    """How a job's runs are put into slots."""

    every: Unit
    parameter: str | None = None  # None dates a run by its start
    format: str | None = None
    offset_ms: int = 0

    def slot_of(self, zone: str, run: Run) -> Period:
        return labelled(zone, run.slot) if run.slot else self.slots_named(zone, run)[0]

    def slots_named(self, zone: str, run: Run) -> list[Period]:
        """By the run's own date. There are two for a full hour that comes twice, as the clocks go back."""
        moment = self._moment_of(zone, run)
        if self.every == "hour":
            readings = readings_ms(zone, moment)
            if moment.minute or moment.second:  # a reading of the clock, and not the name of an hour
                readings = [min(readings, key=lambda moment_ms: abs(moment_ms - run.start_ms))]
            return [period_at(zone, "hour", moment_ms + self.offset_ms) for moment_ms in readings]
        local = moment.astimezone(ZoneInfo(zone)) if moment.tzinfo else moment
        return [period_on(zone, self.every, (local + timedelta(milliseconds=self.offset_ms)).date())]

    def _moment_of(self, zone: str, run: Run) -> datetime:
        start = wall_clock(zone, run.start_ms or run.end_ms)
        if self.parameter is None:
            return start
        moment, precision = self._date_of(self.parameter, run, start)
        in_utc = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
        # A workspace may list a default with its reference filled in. That is then the run's own start, in UTC.
        was_filled_in = self.parameter in run.defaulted and timedelta() <= start - in_utc < timedelta(hours=1)
        if precision == "hour" and (self.parameter in run.resolved or was_filled_in):
            return in_utc
        return moment if self.every == "hour" else as_date_if_midnight(moment)

    def _date_of(self, parameter: str, run: Run, start: datetime) -> tuple[datetime, Unit]:
        value = run.parameters.get(parameter, "").strip()
        if not value:
            raise UndatedError(f"has no value for the parameter {parameter!r}")
        has = f"has {parameter}={one_line(value, 60)!r}"
        if has_reference(value):
            raise UndatedError(f"{has}, {UNRESOLVED}")
        if not (found := read_date(value, self.format)):
            why = f"does not fit date_format {self.format!r}" if self.format else "is not a date such as 2026-12-24"
            raise UndatedError(f"{has}, which {why}" + ("" if self.format else " (others need a date_format)"))
        moment, precision = found
        if is_coarser(precision, self.every):
            raise UndatedError(f"{has}, which names a {precision}, where the job runs every {self.every}")
        if not -YEARS_BACK <= (moment.date() - start.date()).days / 366 <= YEARS_AHEAD:
            raise UndatedError(f"{has}, which is over {YEARS_BACK} years before its start, or a year after")
        return found

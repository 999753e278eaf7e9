"""Working days: the days of the week, less holidays."""

from collections.abc import Collection, Iterator
from datetime import date, datetime, time, timedelta
from typing import NamedTuple

from airflow_provider_xws.core.calendar import holiday_codes
from airflow_provider_xws.core.calendar.dates import read_date

DAY_NAMES = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
EVERY_DAY = "MON,TUE,WED,THU,FRI,SAT,SUN"
MAX_HOLIDAYS = 1000


class Workdays(NamedTuple):
    days: str = EVERY_DAY  # as `read_days` returns them
    holidays: tuple[str, ...] = ()  # as `read_holidays` returns them
    worked: tuple[str, ...] = ()  # dates that are working days, whatever the others say

    @property
    def codes(self) -> list[str]:
        return [entry for entry in self.holidays if entry[0].isalpha()]

    def why_off(self, day: date) -> str:
        """Such as "a Saturday". Empty for a working day."""
        if day.isoformat() in self.worked:
            return ""
        if not (self._has_weekday(day.weekday()) or self._is_made_up(day)):
            return f"a {DAY_NAMES[day.weekday()]}"
        if day.isoformat() in self.holidays:
            return "a holiday"
        for code in self.codes:
            if holiday := holiday_codes.calendar_of(code).get(day):
                return f"a holiday in {code} ({holiday})"
        return ""

    def exceptions(self, first: date, count: int) -> Iterator[date]:
        """Among so many days, those that do not go by their day of the week."""
        days = (first + timedelta(step) for step in range(count))
        return (day for day in days if bool(self.why_off(day)) == self._has_weekday(day.weekday()))

    def count_from(self, day: date, count: int) -> date:
        """The working day that is so many after this day, or before it. With 0, the last one up to it."""
        while count == 0 and self.why_off(day):
            day -= timedelta(1)
        for _ in range(abs(count)):
            step = timedelta(1 if count > 0 else -1)
            day += step
            while self.why_off(day):
                day += step
        return day

    def _has_weekday(self, number: int) -> bool:
        return DAY_NAMES[number][:3].upper() in self.days

    def _is_made_up(self, day: date) -> bool:
        """Some countries work a Saturday for a bridge day. That is for those who work their whole week."""
        return bool(self.codes) and all(
            holiday_codes.is_worked(code, day) and all(map(self._has_weekday, holiday_codes.working_week(code)))
            for code in self.codes
        )


def read_days(value: object) -> str:
    """From "MON-FRI", "sun - thu" or "Monday,Thursday" to a plain list of days."""

    def number(word: str) -> int:
        for index, name in enumerate(DAY_NAMES):
            if len(word) >= 3 and name.upper().startswith(word):
                return index
        raise ValueError(f"{value!r} does not name days of the week; write 'MON-FRI', 'SUN-THU' or 'MON,THU'")

    numbers: set[int] = set()
    for entry in _entries(value) or [""]:
        first, dash, last = "".join(entry.upper().split()).partition("-")
        start, end = number(first), number(last if dash else first)
        numbers.update((start + step) % 7 for step in range((end - start) % 7 + 1))
    return ",".join(DAY_NAMES[index][:3].upper() for index in sorted(numbers))


def read_holidays(value: object) -> tuple[str, ...]:
    """ISO dates and codes, each in its one spelling."""
    entries = _entries(value)
    if len(entries) > MAX_HOLIDAYS:
        raise ValueError(f"{len(entries)} holidays are more than {MAX_HOLIDAYS}; give a code such as 'DE' for most")
    return tuple(sorted({_holiday(entry) for entry in entries}))


def read_worked(value: object) -> tuple[str, ...]:
    entries = _entries(value)
    if len(entries) > MAX_HOLIDAYS:
        raise ValueError(f"{len(entries)} dates are more than {MAX_HOLIDAYS}; give the usual week as `days`")
    return tuple(sorted({_date(entry) for entry in entries}))


def _holiday(entry: str) -> str:
    if entry[0].isalpha():
        code = "".join(entry.upper().split())
        holiday_codes.calendar_of(code)
        return code
    return _date(entry)


def _date(entry: str) -> str:
    moment, precision = read_date(entry) or (None, None)
    if moment is None or not (precision == "day" or (precision == "hour" and moment.time() == time())):
        raise ValueError(f"{entry!r} is not a date; write it as 2026-12-24")
    return moment.date().isoformat()


def _entries(value: object) -> list[str]:
    if holiday_codes.is_calendar(value):
        return holiday_codes.entries_for(value)
    if isinstance(value, Collection) and not isinstance(value, str | bytes):
        return [entry for each in value for entry in _entries(each)]
    if not isinstance(value, str | int | date) and not read_date(str(value)):
        # An iterator would be empty when the arguments are read again.
        raise ValueError(f"a {type(value).__name__} is no collection; give a list, as in ['2026-12-24', '2026-12-31']")
    text = str(value.date() if isinstance(value, datetime) else value)
    return [entry.strip() for entry in text.split(",") if entry.strip()]

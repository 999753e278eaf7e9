"""Working days: the days of the week, less holidays. The `holidays` package loads only once a code names it."""

import re
from collections.abc import Iterable, Mapping
from datetime import date, datetime, timedelta
from functools import cache
from typing import NamedTuple

from airflow_provider_xws.core.calendar.dates import read_date

DAY_NAMES = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
EVERY_DAY = "MON,TUE,WED,THU,FRI,SAT,SUN"
MAX_HOLIDAYS = 1000


class Workdays(NamedTuple):
    days: str = EVERY_DAY  # as `read_days` returns them
    holidays: tuple[str, ...] = ()  # as `read_holidays` returns them

    def why_off(self, day: date) -> str:
        """Such as "a Saturday". Empty for a working day."""
        name = DAY_NAMES[day.weekday()]
        if name[:3].upper() not in self.days:
            return f"a {name}"
        if day.isoformat() in self.holidays:
            return "a holiday"
        for code in self.holidays:
            if code[0].isalpha() and (holiday := _holidays_of(code).get(day)):
                return f"a holiday in {code} ({holiday})"
        return ""

    def count_from(self, day: date, count: int) -> date:
        """The working day that is so many after this day. With 0, the last one up to it."""
        while count == 0 and self.why_off(day):
            day -= timedelta(1)
        while count > 0:
            day += timedelta(1)
            count -= not self.why_off(day)
        return day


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


def _holiday(entry: str) -> str:
    if entry[0].isalpha():
        code = "".join(entry.upper().split())
        _holidays_of(code)
        return code
    moment, precision = read_date(entry) or (None, None)
    if moment is None or precision != "day":
        raise ValueError(f"{entry!r} is not a date; write it as 2026-12-24")
    return moment.date().isoformat()


def _entries(value: object) -> list[str]:
    listed: Iterable[object] = value if isinstance(value, list | tuple | set | frozenset) else [value]
    texts = (str(each.date() if isinstance(each, datetime) else each) for each in listed)
    return [entry.strip() for text in texts for entry in text.split(",") if entry.strip()]


@cache
def _holidays_of(code: str) -> Mapping[date, str]:
    import holidays

    name, _, region = code.partition("-")
    is_market = name in holidays.registry.EntityLoader.get_financial_codes()
    if not (is_market or name in holidays.registry.EntityLoader.get_country_codes()):
        raise ValueError(
            f"{code!r} is not a code of the holidays package; write a country ('DE'), a region ('DE-HE'), "
            "a market ('XECB') or a date (2026-12-24)"
        )
    entity = getattr(holidays, name)
    regions = {re.sub(r"\s", "", each.upper()): each for each in entity().subdivisions}
    if region and region not in regions:
        raise ValueError(f"{name} has no region {region!r}; write {name!r}, or add one of: {', '.join(regions)}")
    found: Mapping[date, str] = entity(subdiv=regions.get(region), language="en_US")
    return found

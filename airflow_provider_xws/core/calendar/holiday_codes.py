"""The calendars of the `holidays` package, by their codes. The package loads only once a code names it."""

import re
import sys
from collections import Counter
from copy import deepcopy
from datetime import UTC, date, datetime, timedelta
from functools import cache
from typing import Any


@cache
def calendar_of(code: str) -> Any:
    import holidays

    name, _, region = code.partition("-")
    is_market = name in holidays.registry.EntityLoader.get_financial_codes()
    if not (is_market or name in holidays.registry.EntityLoader.get_country_codes()):
        raise ValueError(
            f"{code!r} is not a code of the holidays package; write a country ('DE'), a region ('DE-HE'), "
            "a market ('XECB') or a date (2026-12-24)"
        )
    entity = getattr(holidays, name)
    regions = {_as_code(each): each for each in entity().subdivisions}
    aliases = {_as_code(alias): each for alias, each in entity().subdivisions_aliases.items()}
    if region and region not in regions | aliases:
        raise ValueError(f"{name} has no region {region!r}; write {name!r}, or add one of: {', '.join(regions)}")
    return entity(subdiv=(aliases | regions).get(region), language="en_US")


def is_worked(code: str, day: date) -> bool:
    """Whether that day of a weekend is worked, to make up for another."""
    calendar = calendar_of(code)
    for year in (day.year, day.year + 1):  # it learns of such a day as it loads the year of the other one
        calendar.get(date(year, 1, 1))
    return day in calendar.weekend_workdays


def working_week(code: str) -> set[int]:
    return set(range(7)) - set(calendar_of(code).weekend)


def coming_holidays(code: str, today: date) -> dict[date, str]:
    """Within a year."""
    calendar, days = calendar_of(code), (today + timedelta(step) for step in range(366))
    return {day: calendar[day] for day in days if day in calendar}


def regional_holidays(code: str, today: date) -> list[tuple[str, str]]:
    """The coming ones that a country's code leaves out, each with the code of a region. The commonest come first."""
    calendar = calendar_of(code)
    regions = [] if calendar.subdiv else [f"{code}-{_as_code(each)}" for each in calendar.subdivisions]
    counts, examples = Counter[str](), dict[str, str]()
    for region in regions:
        for day, name in coming_holidays(region, today).items():
            if day not in calendar:
                counts[name] += 1
                examples.setdefault(name, region)
    return [(name, examples[name]) for name, _ in counts.most_common()]


def is_calendar(value: object) -> bool:
    """Such as `holidays.NYSE()`, which holds only the years that it has been asked about."""
    package = sys.modules.get("holidays")
    return package is not None and isinstance(value, package.HolidayBase) and bool(value.expand)


def entries_for(given: Any) -> list[str]:
    """The codes that a calendar stands for, and the dates that have been added to it."""
    parts = getattr(given, "holidays", [given])  # of a sum
    names = ((getattr(each, "country", None) or getattr(each, "market", None), each.subdiv) for each in parts)
    codes = ["-".join(map(_as_code, filter(None, pair))) for pair in names if pair[0]]
    # What differs in a year that nobody has touched differs by a rule, such as another category.
    untouched = max(datetime.now(UTC).year, *given.years, 0) + 1
    years = [*given.years, *range(untouched, untouched + 7)]
    own = _days_in(deepcopy(given), years)
    usual = {day for code in codes for day in _days_in(calendar_of(code), years)}
    if usual - own or any(day.year >= untouched for day in own - usual):
        raise ValueError(
            "that calendar is not a plain one of the holidays package, so only its dates can be stored; make it "
            "with years=range(2026, 2036), and give list(calendar)"
        )
    return [*codes, *(day.isoformat() for day in own - usual)]


def _days_in(calendar: Any, years: list[int]) -> set[date]:
    for year in years:
        calendar.get(date(year, 1, 1))
    return {day for day in calendar if day.year in years}


def _as_code(name: str) -> str:
    return re.sub(r"\s", "", name.upper())

"""What a barrier's calendars come to, so that their author can compare them with the company's."""

from collections.abc import Iterator
from datetime import date
from itertools import islice

from airflow_provider_xws.cli.check.parameters import Remark
from airflow_provider_xws.core.calendar.holiday_codes import regional_holidays
from airflow_provider_xws.core.calendar.periods import is_coarser, overlapping, period_at, wall_clock
from airflow_provider_xws.core.calendar.workdays import Workdays
from airflow_provider_xws.core.engine.periods.needs import next_expected
from airflow_provider_xws.core.model.barrier import Barrier
from airflow_provider_xws.core.text import listed
from airflow_provider_xws.core.times import FAR_FUTURE_MS

_DAYS_SHOWN = 4


def calendar_remarks(barrier: Barrier, now_ms: int) -> Iterator[tuple[str, Remark]]:
    """Each with its subject."""
    if (rules := barrier.periods) is None:
        return
    coming = overlapping(rules.zone, rules.unit, now_ms, FAR_FUTURE_MS)
    period = next_expected(barrier, coming) or period_at(rules.zone, rules.unit, now_ms)
    today = wall_clock(rules.zone, now_ms).date()
    facts = [f"runs from {period.first_day} to {period.last_day}"] if is_coarser(rules.unit, "day") else []
    if not_before_ms := rules.not_before_ms(period):
        facts.append(f"fires no earlier than {barrier.time_text(not_before_ms)}")
    if facts:
        yield "period", ("ok", f"{period.label} {listed(facts)}.")

    subjects = {rules.workdays: "calendar"}
    for target in barrier.targets:
        subjects.setdefault(target.workdays, f"calendar of {target.label}")
    for workdays, subject in subjects.items():
        yield from ((subject, remark) for remark in _about(workdays, today))


def _about(workdays: Workdays, today: date) -> Iterator[Remark]:
    exceptions = list(workdays.exceptions(today, 366))
    if off := [f"{day}, {why}" for day in exceptions if (why := workdays.why_off(day))]:
        yield "ok", f"its next days off are {'; '.join(islice(off, _DAYS_SHOWN))}."
    elif workdays.holidays:
        yield "warning", "none of its holidays is a working day in the coming year. Add the next ones."
    if worked := [f"{day:%A} {day}" for day in exceptions if not workdays.why_off(day)]:
        yield "ok", f"it also works on {listed(worked, _DAYS_SHOWN)}."
    for code in workdays.codes:
        has_region = any(other.startswith(f"{code}-") for other in workdays.codes)
        if not has_region and (regional := regional_holidays(code, today)):
            names = listed([name for name, _ in regional], _DAYS_SHOWN)
            step = f"If you keep those, name your region, as in {regional[0][1]!r}."
            yield "warning", f"{code} leaves out its regions' days: {names}. {step}"

"""The oracle's calendar. It imports nothing from the product, and takes the arguments as a DAG's author writes them."""

from datetime import date, datetime, time, timedelta
from functools import cache, lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

import holidays

UNITS = ("hour", "day", "week", "month")
WEEK = ("MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN")
QUARTER_MS = 900_000
FOREVER = float("inf")


class Span(NamedTuple):
    """A period or a slot."""

    start_ms: int
    end_ms: int
    unit: str
    label: str
    last_day: date

    def is_coarser_than(self, other):
        return UNITS.index(self.unit) > UNITS.index(other.unit)


def local(zone, ms):
    return datetime.fromtimestamp(ms // 1000, ZoneInfo(zone))


def ms_of(zone, wall, fold=0):
    return round(1000 * wall.replace(tzinfo=ZoneInfo(zone), fold=fold).timestamp())


def span_at(zone, unit, ms):
    return _hour(zone, ms - ms % QUARTER_MS) if unit == "hour" else span_on(zone, unit, local(zone, ms).date())


@lru_cache(4096)
def _hour(zone, ms):
    full_hours = [
        at for at in range(ms - 6 * QUARTER_MS, ms + 7 * QUARTER_MS, QUARTER_MS) if not local(zone, at).minute
    ]
    start_ms, end_ms = max(at for at in full_hours if at <= ms), min(at for at in full_hours if at > ms)
    start = local(zone, start_ms)
    return Span(start_ms, end_ms, "hour", start.isoformat(timespec="minutes"), start.date())


@lru_cache(4096)
def span_on(zone, unit, day):
    form = {"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}[unit]
    reach, label = {"day": 0, "week": 6, "month": 30}[unit], day.strftime(form)
    days = [each for n in range(-reach, reach + 1) if (each := day + timedelta(n)).strftime(form) == label]
    midnights = (ms_of(zone, datetime.combine(each, time())) for each in (days[0], days[-1] + timedelta(1)))
    return Span(*midnights, unit, label, days[-1])


def spans(zone, unit, start_ms, end_ms):
    """All that overlap that time."""
    while start_ms < end_ms:
        yield (span := span_at(zone, unit, start_ms))
        start_ms = span.end_ms


def works_on(options, day):
    """`options` are a barrier's arguments, or those with a job's laid over them."""
    days = options.get("days", "MON-SUN")
    if "-" in days:
        first, last = (WEEK.index(name) for name in days.split("-"))
        days = (WEEK * 2)[first : last + (8 if last < first else 1)]
    is_off = any(day in _holidays(entry) for entry in options.get("holidays", ()))
    return WEEK[day.weekday()] in days and not is_off


@cache
def _holidays(entry):
    if entry[0].isdigit():
        return {date.fromisoformat(entry)}
    if entry == "XECB":
        return holidays.financial_holidays(entry)
    return holidays.country_holidays(*entry.split("-"))


def due_ms(arguments, period):
    due = arguments.get("due")
    if not isinstance(due, str):
        return FOREVER if due is None else period.end_ms + 1000 * due
    days, _, clock = due.rpartition(" ")
    count, day = int(days[2:] or 0), period.last_day + timedelta(int(days[2:] or 0))
    if days.startswith("B"):
        steps = range(1, 100) if count else range(0, -100, -1)
        working = [each for step in steps if works_on(arguments, each := period.last_day + timedelta(step))]
        day = working[max(count - 1, 0)]
    return ms_of(arguments["timezone"], datetime.combine(day, time.fromisoformat(clock)))


def slot_of(arguments, job, run, runs):
    """P1. None for a run with no usable date. `runs` are all of the job's that meet `match_parameters`."""
    zone, every, offset = arguments["timezone"], job.get("every", arguments["period"]), job.get("date_offset", 0)
    if "date_from" not in job:
        own = _slot_at(zone, every, offset, local(zone, run.start_ms))
        scheduled = [each.start_ms for each in runs if each.is_scheduled and each.start_ms <= run.start_ms]
        if run.is_scheduled or not scheduled:
            return own
        other = _slot_at(zone, every, offset, local(zone, max(scheduled)))
        is_rerun = other.end_ms == own.start_ms and 4 * (run.start_ms - max(scheduled)) < 3 * (other[1] - other[0])
        return other if is_rerun else own
    if (when := run.date) is None:
        return None
    if every != "hour" or when.tzinfo:
        is_a_date = every != "hour" and when.time() == time()
        return _slot_at(zone, every, offset, when.replace(tzinfo=None) if is_a_date else when)
    first_ms, second_ms = (ms_of(zone, when, fold) for fold in (0, 1))
    if when.minute or second_ms <= first_ms:
        return span_at(zone, "hour", min(first_ms, second_ms, key=lambda ms: abs(ms - run.start_ms)) + 1000 * offset)
    earlier = [
        each for each in runs if each.text == run.text and (each.start_ms, each.run_id) < (run.start_ms, run.run_id)
    ]
    is_taken = any(each.succeeded or each.end_ms > run.start_ms for each in earlier) and run.start_ms >= second_ms
    is_next = any(run.start_ms - each.start_ms >= 3 * QUARTER_MS for each in earlier)
    return span_at(zone, "hour", (second_ms if is_taken or is_next else first_ms) + 1000 * offset)


def _slot_at(zone, every, offset, when):
    if every == "hour":
        return span_at(zone, "hour", round(1000 * when.timestamp()) + 1000 * offset)
    wall = when.astimezone(ZoneInfo(zone)).replace(tzinfo=None) if when.tzinfo else when
    return span_on(zone, every, (wall + timedelta(seconds=offset)).date())


def needs(arguments, period):
    """P2. Each is a job's arguments and a slot. There are none if the period is not expected."""

    def is_off(options, span):
        return span.unit in ("hour", "day") and not works_on(options, span.last_day)

    found = [
        (job, slot)
        for job in arguments["jobs"]
        for slot in spans(arguments["timezone"], job.get("every", period.unit), period.start_ms, period.end_ms)
        if not is_off(arguments | job, slot)
    ]
    return [] if is_off(arguments, period) or all(job.get("optional") for job, _ in found) else found

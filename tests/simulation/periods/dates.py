"""The oracle's calendar. It imports nothing from the product, and takes the arguments as a DAG's author writes them."""

from datetime import date, datetime, time, timedelta
from functools import cache, lru_cache, partial
from typing import NamedTuple
from zoneinfo import ZoneInfo

import holidays

UNITS = ("hour", "day", "week", "month", "quarter", "year")
MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
WEEK = ("MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN")
QUARTER_MS, DAY_MS = 900_000, 86_400_000
FOREVER = float("inf")


class Span(NamedTuple):
    """A period or a slot."""

    start_ms: int
    end_ms: int
    unit: str
    label: str
    last_day: date

    def is_coarser_than(self, other):
        return UNITS.index(self.unit.split()[0]) > UNITS.index(other.unit.split()[0])


def unit_of(arguments, job=None):
    """Of the barrier's periods or a job's slots, with where it begins, as in "week SUN"."""
    unit = (job or {}).get("every", arguments["period"])
    start = arguments.get({"week": "week_start", "quarter": "year_start", "year": "year_start"}.get(unit))
    return f"{unit} {start}" if start else unit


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
    reach, label = {"day": 0, "week": 6, "month": 30, "quarter": 91, "year": 365}[unit.split()[0]], _label(unit, day)
    days = [each for n in range(-reach, reach + 1) if _label(unit, each := day + timedelta(n)) == label]
    midnights = (ms_of(zone, datetime.combine(each, time())) for each in (days[0], days[-1] + timedelta(1)))
    return Span(*midnights, unit, label, days[-1])


def _label(unit, day):
    length, _, start = unit.partition(" ")
    if length == "week" and start:
        while WEEK[day.weekday()] != start:
            day -= timedelta(1)
        while day.weekday():
            day += timedelta(1)
        return f"{day:%G-W%V}-{start}"
    if length in ("quarter", "year"):
        first = MONTHS.index(start or "JAN") + 1
        year = f"FY{day.year - (day.month < first)}-{start}" if start else str(day.year)
        return year if length == "year" else f"{year}-Q{(day.month - first) % 12 // 3 + 1}"
    return day.strftime({"day": "%Y-%m-%d", "week": "%G-W%V", "month": "%Y-%m"}[length])


def spans(zone, unit, start_ms, end_ms):
    """All that overlap that time."""
    while start_ms < end_ms:
        yield (span := span_at(zone, unit, start_ms))
        start_ms = span.end_ms


def calendar_of(arguments, job):
    has_its_own = job.keys() & {"days", "holidays", "workdays"}
    return arguments | ({"workdays": []} if has_its_own else {}) | job


def works_on(options, day):
    """`options` are a barrier's arguments, or from `calendar_of`."""
    if day.isoformat() in options.get("workdays", ()):
        return True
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


def not_before_ms(arguments, period):
    return due_ms(arguments | {"due": arguments["not_before"]}, period) if "not_before" in arguments else 0


def over_ms(arguments, period):
    return max(period.end_ms, due_ms(arguments, period) if "due" in arguments else 0, not_before_ms(arguments, period))


def waits_until_ms(arguments, period, slot, end_ms):
    """P3. For a run that came too far ahead of its date. None for any other."""
    start_ms = min(period.start_ms, slot.start_ms)
    if slot.start_ms - end_ms > 60 * DAY_MS:
        return over_ms(arguments, period)
    if start_ms - end_ms <= DAY_MS:
        return None
    between = spans(arguments["timezone"], period.unit, end_ms, start_ms)
    if sum(each.start_ms > end_ms and bool(needs(arguments, each)) for each in between) < 3:
        return None
    return over_ms(arguments, period)


def slot_of(arguments, job, run, runs):
    """P1. None for a run with no usable date. `runs` are all of the job's that meet `match_parameters`."""
    zone, every = job.get("timezone", arguments["timezone"]), unit_of(arguments, job)
    offset, slot_at = job.get("date_offset", 0), partial(_slot_at, arguments, job)
    if _goes_by_start(job, run):
        own = _slot_by_start(arguments, job, run.start_ms)
        scheduled = [each.start_ms for each in runs if each.is_scheduled and _goes_by_start(job, each)]
        scheduled = [start_ms for start_ms in scheduled if start_ms <= run.start_ms]
        if run.is_scheduled or not scheduled:
            return own
        other = _slot_by_start(arguments, job, max(scheduled))
        return other if 4 * (run.start_ms - max(scheduled)) < 3 * (other.end_ms - other.start_ms) else own
    if (when := run.date) is None or (when.date() - local(zone, run.start_ms).date()).days > 366:
        return None
    if every != "hour" or when.tzinfo:
        is_a_date = every != "hour" and when.time() == time() and not (run.text.isdigit() and len(run.text) > 8)
        return slot_at(when.replace(tzinfo=None) if is_a_date else when)
    first_ms, second_ms = (ms_of(zone, when, fold) for fold in (0, 1))
    if second_ms < first_ms:  # the clocks skip that time
        return span_at(zone, "hour", first_ms + 1000 * offset)
    if when.minute or second_ms == first_ms:
        return span_at(zone, "hour", min(first_ms, second_ms, key=lambda ms: abs(ms - run.start_ms)) + 1000 * offset)
    earlier = [
        each for each in runs if each.text == run.text and (each.start_ms, each.run_id) < (run.start_ms, run.run_id)
    ]
    is_taken = any(each.succeeded or each.end_ms > run.start_ms for each in earlier) and run.start_ms >= second_ms
    is_next = any(run.start_ms - each.start_ms >= 3 * QUARTER_MS for each in earlier)
    return span_at(zone, "hour", (second_ms if is_taken or is_next else first_ms) + 1000 * offset)


def _goes_by_start(job, run):
    return "date_from" not in job or (not run.text and "default_date" in job)


def _slot_by_start(arguments, job, start_ms):
    start = local(job.get("timezone", arguments["timezone"]), start_ms)
    if "default_date" in job:
        start = start.replace(tzinfo=None) + timedelta(seconds=job["default_date"])
    return _slot_at(arguments, job, start)


def _slot_at(arguments, job, when):
    zone, every, offset = arguments["timezone"], unit_of(arguments, job), job.get("date_offset", 0)
    if every == "hour":
        return span_at(zone, "hour", round(1000 * when.timestamp()) + 1000 * offset)
    wall = when.astimezone(ZoneInfo(job.get("timezone", zone))).replace(tzinfo=None) if when.tzinfo else when
    if offset == "-1B":
        earlier = (wall.date() - timedelta(back) for back in range(1, 100))
        return span_on(zone, every, next(day for day in earlier if works_on(calendar_of(arguments, job), day)))
    return span_on(zone, every, (wall + timedelta(seconds=offset)).date())


def needs(arguments, period):
    """P2. Each is a job's arguments and a slot. There are none if the period is not expected."""

    def is_off(options, span):
        return span.unit in ("hour", "day") and not works_on(options, span.last_day)

    found = [
        (job, slot)
        for job in arguments["jobs"]
        for slot in spans(arguments["timezone"], unit_of(arguments, job), period.start_ms, period.end_ms)
        if not is_off(calendar_of(arguments, job), slot)
    ]
    return [] if is_off(arguments, period) or all(job.get("optional") for job, _ in found) else found

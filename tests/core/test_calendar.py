"""Periods, working days, deadlines and dates in text."""

from datetime import UTC, date, datetime, timedelta
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_provider_xws.core.calendar import ranges
from airflow_provider_xws.core.calendar.due import due_ms, read_due
from airflow_provider_xws.core.calendar.periods import LENGTHS, labelled, local_text, overlapping, period_at
from airflow_provider_xws.core.calendar.workdays import Workdays, read_days, read_holidays
from airflow_provider_xws.core.model.dating import Dating, Offset, UndatedError
from airflow_provider_xws.core.model.runs import Run
from airflow_provider_xws.core.times import DAY, HOUR, MINUTE, to_ms

BERLIN, LORD_HOWE = "Europe/Berlin", "Australia/Lord_Howe"
ZONES = [BERLIN, "America/New_York", "Asia/Kolkata", LORD_HOWE, "America/Santiago"]  # the last skips a midnight
UNITS = (*LENGTHS, "week-SUN", "week-THU", "quarter-FEB", "quarter-APR", "year-OCT")
QUICK = settings(max_examples=200, derandomize=True, deadline=None)


def ms(text):
    return to_ms(datetime.fromisoformat(text))


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize("unit", UNITS)
def test_the_slots_of_a_year_follow_each_other_and_have_their_own_labels(zone, unit):
    slots = list(overlapping(zone, unit, ms("2026-01-01T00:00Z"), ms("2027-01-01T00:00Z")))
    assert all(earlier.start_ms < earlier.end_ms == later.start_ms for earlier, later in pairwise(slots))
    assert [labelled(zone, slot.label) for slot in slots] == slots


@QUICK
@given(st.sampled_from(ZONES), st.sampled_from(UNITS), st.integers(ms("2016-01-01T00:00Z"), ms("2040-01-01T00:00Z")))
def test_each_moment_is_in_one_slot_and_finer_slots_tile_it(zone, unit, moment_ms):
    slot = period_at(zone, unit, moment_ms)
    assert slot.start_ms <= moment_ms < slot.end_ms
    assert period_at(zone, unit, slot.start_ms) == slot == period_at(zone, unit, slot.end_ms - 1)
    hours = list(overlapping(zone, "hour", slot.start_ms, slot.end_ms))
    assert (hours[0].start_ms, hours[-1].end_ms) == (slot.start_ms, slot.end_ms)
    assert sum(hour.end_ms - hour.start_ms for hour in hours) == slot.end_ms - slot.start_ms


@pytest.mark.parametrize(
    ("zone", "day", "count", "longest"),
    [
        (BERLIN, "2026-03-29", 23, 60),
        (BERLIN, "2026-10-25", 25, 60),
        (LORD_HOWE, "2026-04-05", 24, 90),
        (LORD_HOWE, "2026-10-04", 23, 90),
    ],
)
def test_the_hours_of_a_day_on_which_the_clocks_change(zone, day, count, longest):
    hours = list(overlapping(zone, "hour", *labelled(zone, day)[:2]))
    assert (len(hours), max(hour.end_ms - hour.start_ms for hour in hours) // MINUTE) == (count, longest)


def test_labels():
    labels = [period_at(BERLIN, unit, ms("2027-01-01T12:30Z")).label for unit in LENGTHS[:4]]
    assert labels == ["2027-01-01T13:00+01:00", "2027-01-01", "2026-W53", "2027-01"]


@QUICK
@given(st.lists(st.tuples(st.booleans(), st.integers(0, 20))))
def test_ranges_are_sets_of_periods(changes):
    days = list(overlapping(BERLIN, "day", ms("2026-10-15T00:00Z"), ms("2026-11-05T00:00Z")))
    kept, expected = (), set()
    for is_added, index in changes:
        kept = (ranges.plus if is_added else ranges.minus)(kept, days[index])
        (expected.add if is_added else expected.discard)(index)
    assert {index for index, day in enumerate(days) if ranges.has(kept, day)} == expected
    assert len(kept) == sum(index - 1 not in expected for index in expected)
    others = tuple(ranges.gaps(kept, days[0].start_ms, days[-1].end_ms))
    assert all(ranges.has(others, day) != ranges.has(kept, day) for day in days)


@pytest.mark.parametrize(
    ("typed", "days"),
    [(" mon - Fri ", "MON,TUE,WED,THU,FRI"), ("SAT-MON", "MON,SAT,SUN"), (["Thursday", "mon"], "MON,THU")],
)
def test_days_as_people_type_them(typed, days):
    assert read_days(typed) == days


def test_holidays_by_date_country_region_and_market():
    codes = read_holidays([" de-he", "xecb", date(2026, 7, 1), "2026/07/02", 20260703])
    assert codes == ("2026-07-01", "2026-07-02", "2026-07-03", "DE-HE", "XECB")
    assert "DE-HE (Corpus Christi)" in Workdays(holidays=codes).why_off(date(2026, 6, 4))
    assert not Workdays(holidays=("DE",)).why_off(date(2026, 6, 4))
    assert Workdays(holidays=("XECB",)).why_off(date(2026, 5, 1))


@pytest.mark.parametrize(
    ("due", "label", "expected"),
    [
        ("18:00", "2026-W51", "2026-12-20 18:00 CET"),
        (" d + 1  7:00", "2026-10-24", "2026-10-25 07:00 CET"),
        (timedelta(hours=7), "2026-10-24", "2026-10-25 06:00 CET"),
        ("B+3 12:00", "2026-12", "2027-01-06 12:00 CET"),
        ("B+0 12:00", "2026-10", "2026-10-30 12:00 CET"),
        ("B+1 07:00", "2026-12-24", "2026-12-28 07:00 CET"),
    ],
)
def test_due(due, label, expected):
    workdays = Workdays(read_days("MON-FRI"), ("DE",))
    assert local_text(BERLIN, due_ms(BERLIN, workdays, read_due(due), labelled(BERLIN, label))) == expected


def slot(value, every="day", date_format=None, offset_ms=0, start="2026-12-25T01:00Z"):
    run = Run(1, 1, ms(start), parameters={"date": value})
    return Dating(every, "date", date_format, Offset(offset_ms)).slot_of(BERLIN, run).label


@pytest.mark.parametrize(
    "value",
    [
        *["2026-12-24", "20261224", "2026/12/24", " 2026-12-24 ", "2026-W52-4"],
        *["2026-12-24 23:59:59", "2026-12-23t23:30:00z", "20261224T0000", "2026-12-25T03:00:00.120+05:30"],
    ],
)
def test_dates_that_need_no_format(value):
    assert slot(value) == "2026-12-24"


def test_dates_with_a_format_an_offset_or_a_coarser_slot():
    assert slot("24.12.26", date_format="%d.%m.%y") == "2026-12-24"
    assert slot("2026-12-25", offset_ms=-DAY) == "2026-12-24"
    assert slot("2026-W52", "week") == slot("52/2026", "week", "%V/%G") == "2026-W52"
    assert slot("2026-12", "month") == slot("202612", "month", "%Y%m") == slot("2026-12-24", "month") == "2026-12"


def test_a_reading_of_the_clock_that_occurs_twice_is_the_one_nearer_the_start():
    assert slot("2026-10-25T02:10", "hour", start="2026-10-25T00:10Z") == "2026-10-25T02:00+02:00"
    assert slot("2026-10-25T02:10", "hour", start="2026-10-25T01:10Z") == "2026-10-25T02:00+01:00"
    assert slot("2026-10-25T03:00", "hour", offset_ms=-2 * HOUR) == "2026-10-25T02:00+02:00"


def test_an_offset_of_a_day_is_on_the_wall_clock():
    start_ms = to_ms(datetime(2026, 3, 29, 22, 30, tzinfo=UTC))  # 00:30, after a day of 23 hours
    assert Dating("day", offset=Offset(-DAY)).slot_of(BERLIN, Run(1, 1, start_ms)).label == "2026-03-29"


@pytest.mark.parametrize(
    ("value", "why"),
    [
        ("", "has no value"),
        *[(text, "is not a date") for text in ("01/02/2026", "202612", "2026122413", "2026-02-30", "9" * 10**6)],
        ("2026-12", "names a whole month"),
        ("{{tasks.a.values.date}}", "only Databricks can resolve"),
        *[(text, "over 10 years") for text in ("1970-01-01", "9999-12-31", "0001-01-01T00:00+14:00", "2062-12-24")],
    ],
    ids=lambda text: text[:20],
)
def test_what_fills_no_slot(value, why):
    with pytest.raises(UndatedError, match=why):
        slot(value)

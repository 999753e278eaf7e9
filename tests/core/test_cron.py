from datetime import datetime, timedelta
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest

from airflow_provider_xws.core.arguments.barrier import WindowArguments
from airflow_provider_xws.core.arguments.cron import Cron
from airflow_provider_xws.core.arguments.values import parse
from airflow_provider_xws.core.times import DAY, HOUR, from_ms, to_ms


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe", "UTC"])
@pytest.mark.parametrize("expression", ["0 6 * * *", "0 0 * * *", "0 2 * * *", "30 2 * * *", "30 3 * * *"])
@pytest.mark.parametrize(("since", "until"), [(24, 0), (30, -6), (0, 24)])
def test_a_years_daily_windows_leave_no_gap_and_never_overlap(zone, expression, since, until):
    cron, start_ms = Cron((expression,), ZoneInfo(zone)), to_ms(datetime.fromisoformat("2026-01-01T12:00Z"))
    times = parse(WindowArguments, {"since": timedelta(hours=since), "until": timedelta(hours=until)})
    windows = [times.window(tick_ms, cron) for tick_ms in cron.ticks(start_ms, start_ms + 365 * DAY)]
    assert len(windows) == 365
    assert [pair for pair in pairwise(windows) if pair[0].until_ms != pair[1].since_ms] == []


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/Santiago"])
@pytest.mark.parametrize("expression", ["0 0 * * *", "30 2 * * *", "0 6 * * MON-FRI"])
@pytest.mark.parametrize("hours", [0, 6, 24])
def test_with_no_until_a_window_ends_where_the_next_begins(zone, expression, hours):
    cron, start_ms = Cron((expression,), ZoneInfo(zone)), to_ms(datetime.fromisoformat("2026-01-01T12:00Z"))
    times = parse(WindowArguments, {"since": timedelta(hours=hours)})
    windows = [times.window(ms, cron, cron.next_tick(ms)) for ms in cron.ticks(start_ms, start_ms + 365 * DAY)]
    assert [pair for pair in pairwise(windows) if pair[0].until_ms != pair[1].since_ms] == []


def test_hours_are_time_that_passes_and_an_hourly_schedule_runs_in_each():
    cron = Cron(("0 * * * *",), ZoneInfo("Europe/Berlin"))
    morning_ms = to_ms(datetime.fromisoformat("2026-10-25T06:00+01:00"))
    assert cron.add(morning_ms, timedelta(hours=-6)) == morning_ms - 6 * HOUR
    assert cron.ticks(morning_ms - 6 * HOUR, morning_ms) == [morning_ms - hours * HOUR for hours in range(6, 0, -1)]


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe"])
def test_a_schedule_for_every_quarter_of_an_hour_keeps_its_step_when_the_clocks_change(zone):
    cron, step_ms = Cron(("*/15 * * * *",), ZoneInfo(zone)), HOUR // 4
    start_ms = to_ms(datetime.fromisoformat("2026-01-01T00:00Z"))
    days_ms = range(start_ms, start_ms + 365 * DAY, DAY)
    offsets = {day_ms: from_ms(day_ms).astimezone(cron.zone).utcoffset() for day_ms in days_ms}
    changes_ms = [day_ms for day_ms, next_ms in pairwise(days_ms) if offsets[day_ms] != offsets[next_ms]]
    assert len(changes_ms) == 2
    for day_ms in changes_ms:
        ticks = cron.ticks(day_ms, day_ms + DAY)
        assert ticks == list(range(day_ms, day_ms + DAY, step_ms))
        assert [cron.next_tick(tick_ms) for tick_ms in ticks] == [tick_ms + step_ms for tick_ms in ticks]

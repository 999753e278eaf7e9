"""Calendars, offsets and durations as people write them, and what they are told where that cannot work."""

from datetime import date, timedelta

import holidays
import pytest

from airflow_provider_xws import JobCompletionSensor
from airflow_provider_xws.core.calendar.durations import read_duration
from airflow_provider_xws.exceptions import ArgumentError

JOB = {"databricks_conn_id": "eu", "job_id": 11}


def refusal(job=(), more_jobs=(), **options):
    options = {"period": "day", "timezone": "UTC"} | options
    with pytest.raises(ArgumentError) as caught:
        JobCompletionSensor(task_id="wait", jobs=[JOB | dict(job), *more_jobs], **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("text", "minutes"),
    [("8h", 480), ("-1d", -1440), ("90m", 90), ("PT8H", 480), (" 1H 30min ", 90), ("-P1DT1M", -1441), ("2 days", 2880)],
)
def test_a_duration_as_text(text, minutes):
    assert read_duration(text) == timedelta(minutes=minutes)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"lookback": "1M"}, "may be minutes or months"),
        ({"stuck_after": "soon"}, "'90m'"),
        ({"job": {"date_offset": "-1B"}}, "give days='MON-FRI'"),
        ({"job": {"date_offset": "-1B", "every": "hour"}, "days": "MON-FRI"}, "an hour has no working days"),
        ({"job": {"default_date": "-1d"}}, "default_date needs date_from"),
        ({"job": {"every": "hour", "timezone": "Asia/Tokyo"}}, "drop its timezone"),
        ({"job": {"date_from": "d", "date_format": "%Y-W%V", "every": "week"}}, "write '%G-W%V'"),
        ({"more_jobs": [JOB]}, "give each its own match_parameters"),
        (
            {"job": {"match_parameters": {"e": [1]}}, "more_jobs": [JOB | {"match_parameters": {"e": "1"}}]},
            "once",
        ),
        ({"match_parameters": {"entity": []}}, "entity"),
        ({"timezone": "SGT"}, "name a place"),
        ({"timezone": "Berlin"}, "'Europe/Berlin'"),
        ({"job": {"date_from": "d", "date_format": "%s"}}, "Drop it"),
        ({"week_start": "SUN"}, "week_start needs"),
        ({"period": "year", "job": {"every": "month"}, "year_start": 4}, "not one of JAN"),
        ({"not_before": "D+2 06:00", "due": "D+1 07:00"}, "due comes before not_before"),
        ({"not_before": "B+3 06:00"}, "give days='MON-FRI'"),
        ({"not_before": 360}, "YAML reads 6:00"),
        ({"holidays": (day for day in [date(2026, 12, 24)])}, "give a list"),
        ({"holidays": holidays.US(observed=False)}, "list(calendar)"),
        ({"holidays": "UA"}, "none in the coming year"),
        ({"workdays": "HU"}, "2026-12"),
        ({"job": {"pipeline_id": "a1"}}, "pipeline"),
        ({"job": {"date_form": "d"}}, "date_format"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_work_is_refused_with_the_way_out(given, said):
    assert said in refusal(**given)


@pytest.mark.parametrize("name", ["pipeline_id", "calendar", "region"])
def test_a_name_is_offered_only_if_it_is_close(name):
    assert "did you mean" not in refusal({name: "x"}).lower()


def test_the_format_that_is_advised_for_weeks_works():
    job = JOB | {"date_from": "week", "date_format": "%G-W%V", "every": "week"}
    assert JobCompletionSensor(task_id="wait", jobs=[job], period="week", timezone="UTC").jobs == [job]


def test_a_region_may_go_by_its_name():
    england = holidays.UK(subdiv="England")
    sensor = JobCompletionSensor(task_id="wait", jobs=[JOB | {"holidays": england}], period="day", timezone="UTC")
    assert sensor.jobs[0]["holidays"] in (["GB-ENG"], ["GB-ENGLAND"])

"""What is refused, or doubted, when a DAG with `period` is parsed."""

import json
import subprocess
import sys
from datetime import date, timedelta
from zoneinfo import ZoneInfo

import pytest

from airflow_provider_xws.core.arguments.barrier import BarrierArguments
from airflow_provider_xws.core.arguments.values import parse
from airflow_provider_xws.core.model.errors import ArgumentError
from airflow_provider_xws.core.stored import hashes
from tests.core.dated import DATED, Close


def arguments(job=None, **options):
    return Close({"A": job or {}, "B": {"every": "day"} if options.get("period", "day") else {}}, **options).arguments


@pytest.mark.parametrize(
    ("job", "options", "error"),
    [
        ({}, {"period": "daily"}, "not one of hour, day, week, month"),
        ({}, {"timezone": None}, "period needs timezone"),
        ({}, {"timezone": "Europe/Berln"}, "the nearest is 'Europe/Berlin'"),
        ({}, {"timezone": "Berlin"}, "the nearest is 'Europe/Berlin'"),
        *[({}, {"timezone": name}, "not an IANA timezone") for name in ("../passwd", "Europe", "localtime")],
        *[({}, {"timezone": name}, "name a place") for name in ("+01:00", "UTC+1", "gmt-5", "")],
        ({}, {"period": None}, "timezone needs period"),
        (DATED, {"period": None, "timezone": None}, r"jobs\[0\]: date_from needs period"),
        *[({}, {"days": days}, "write 'MON-FRI'") for days in ("weekdays", "1-5", "", "MO-FR", "MON-")],
        ({}, {"holidays": "Narnia"}, "not a code of the holidays package"),
        ({}, {"holidays": "DE-XX"}, "DE has no region 'XX'.*HE"),
        ({}, {"holidays": ["24.12.2026"]}, "write it as 2026-12-24"),
        *[
            ({}, {"due": due}, "is not a deadline")
            for due in ("7am", "1800", "24:00", "D-1 07:00", "B+99 07:00", "D+1")
        ],
        ({}, {"due": timedelta(hours=-1)}, "from zero to 60 days"),
        ({}, {"period": "hour", "due": "18:00"}, "an hour is due some time after its end"),
        ({}, {"group_by": "date"}, "group_by contradicts period"),
        ({}, {"require": "any"}, "require='any' contradicts period"),
        ({}, {"max_age": 60}, "max_age contradicts period"),
        ({"reusable": True, "max_age": 60}, {}, "reusable contradicts period"),
        ({}, {"period": "month"}, "say how often it runs"),
        ({"every": "hour"}, {"period": "week"}, "say how often it runs"),
        ({"optional": True}, {}, "optional needs due"),
        ({"date_format": "%d.%m.%Y"}, {}, "date_format needs date_from"),
        *[(DATED | {"date_format": text}, {}, "not a strptime format") for text in ("dd.MM.yyyy", "%d.%m.", "%Y%m%Q")],
        (DATED | {"date_format": "%Y%m"}, {}, "tells only the month"),
        (DATED | {"date_offset": timedelta(hours=-6)}, {}, "whole days"),
        ({"date_offset": "yesterday"}, {}, "is not a duration"),
        (DATED | {"match_parameters": {"date": "x"}}, {}, "both date_from and match_parameters"),
    ],
)
def test_what_is_refused(job, options, error):
    with pytest.raises(ArgumentError, match=error):
        arguments(job, **options)


@pytest.mark.parametrize("job", [{"optional": True}, {"days": "SAT,SUN"}])
def test_some_job_must_be_required_on_some_day(job):
    with pytest.raises(ArgumentError, match="no job is required"):
        Close({"A": job}, days="MON-FRI", due="18:00").read("12-15 00:00")


@pytest.mark.parametrize(
    ("job", "doubt"), [({"date_offset": -1}, "timedelta(days=-1)"), ({"every": "week", "days": "MON"}, "Drop them")]
)
def test_what_is_doubted(job, doubt):
    [text] = arguments(job).doubts()
    assert doubt in text


def test_a_stored_due_in_working_days_with_no_days_is_doubted():
    assert "give days='MON-FRI'" in next(arguments(due="B+3 12:00").doubts())
    assert list(arguments(due="B+3 12:00", days="MON-SUN").doubts()) == list(arguments(due="7:00").doubts()) == []


def test_letter_case_and_spaces_do_not_matter_and_json_keeps_everything():
    job = {"date_offset": timedelta(days=-1), "every": "day", "holidays": []}
    clean = arguments(job, timezone=ZoneInfo("America/New_York"), holidays=["DE", date(2026, 1, 2)], due="D+0 07:00")
    typed = arguments(job, period=" Day", timezone=" america / new york", holidays="de, 20260102", due="7:00")
    assert typed.barrier() == clean.barrier() == parse(BarrierArguments, json.loads(clean.as_json())).barrier()
    assert [target.workdays.holidays for target in clean.barrier().targets] == [(), ("2026-01-02", "DE")]


@pytest.mark.parametrize(
    ("job", "options", "arms_again"),
    [
        *[({}, option, False) for option in ({"days": "MON"}, {"holidays": "DE"}, {"on_rerun": "refire"})],
        *[(option, {}, False) for option in ({"days": "MON"}, {"holidays": "DE"}, {"optional": True})],
        ({}, {"due": "19:00"}, False),
        *[(option, {}, True) for option in (DATED, {"every": "hour"}, {"date_offset": 3600})],
        *[({}, option, True) for option in ({"timezone": "UTC"}, {"period": "hour", "due": 60})],
    ],
)
def test_which_edits_arm_again(job, options, arms_again):
    old, new = arguments(due="18:00").barrier(), arguments(job, **{"due": "18:00", **options}).barrier()
    assert (hashes.fingerprint(old) != hashes.fingerprint(new)) == arms_again
    assert arms_again or hashes.terms(old) != hashes.terms(new)


def test_the_holidays_package_loads_only_for_a_code():
    script = """
import sys
from tests.core.dated import Close
Close("A", days="MON-FRI", holidays="2026-12-15").read("12-22 00:00")
assert "holidays" not in sys.modules
Close("A", holidays="DE").read("12-22 00:00")
assert "holidays" in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0

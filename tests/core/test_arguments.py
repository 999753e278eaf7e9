import re
from datetime import UTC, date, datetime, timedelta

import pytest

from airflow_provider_xws.core.arguments.barrier import BarrierArguments, WindowArguments
from airflow_provider_xws.core.arguments.values import parse
from airflow_provider_xws.core.model.errors import ArgumentError
from airflow_provider_xws.core.times import HOUR, to_ms

JOB = {"databricks_conn_id": "eu", "job_id": 11}
OTHER = {"databricks_conn_id": "eu", "job_id": 12}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"jobs": []}, "list 1 to 100"),
        ({"jobs": JOB}, "give a list"),
        ({"jobs": [11]}, "jobs[0]: 11 is not a dict"),
        ({"jobs": [JOB] * 1_000_000}, "1000000 jobs are more than 100"),
        ({"jobs": [JOB, OTHER, JOB | {"job_id": " 11"}]}, "jobs[2]: job 11 is already jobs[0]"),
        ({"jobs": [JOB, {"workspace_id": 7, "job_id": 11}], "workspaces": {7: "eu"}}, "already jobs[0]"),
        ({"jobs": [OTHER, JOB | {"jobid": 1}]}, "jobs[1]: unknown key 'jobid'. Did you mean 'job_id'?"),
        ({"if_staus": "DONE"}, "Did you mean 'if_status'?"),
        ({"if_status": "SUCESS"}, "if_status: 'SUCESS' is not one of SUCCESS, FAILED, DONE"),
        *(({"jobs": [JOB | {"job_id": bad}]}, "jobs[0].job_id:") for bad in (0, -1, 1.5, True, "x", "", "1e3", 2**63)),
        ({"jobs": [{"job_id": 1}]}, "give databricks_conn_id"),
        ({"jobs": [{"workspace_id": "7", "job_id": 1}]}, "jobs[0]: workspace 7 has no connection"),
        ({"jobs": [JOB | {"job_name": "sales"}]}, "one of job_id and job_name"),
        ({"poke_interval": 0}, "poke_interval: 0 is too short"),
        ({"lookback": "2x"}, "lookback: '2x' is not a duration"),
        ({"max_age": float("nan")}, "max_age: nan is out of range"),
        ({"jobs": [JOB | {"if_status": "DONE", "termination_codes": ["X"]}]}, "in place of if_status"),
        ({"jobs": [JOB | {"termination_codes": []}]}, "termination_codes is empty"),
        ({"jobs": [JOB | {"termination_codes": ["a", "b"], "ignore_codes": "A"}]}, "A is in both"),
        ({"jobs": [JOB | {"termination_codes": "X"}], "ignore_codes": ["X"]}, "ignore_codes rules out all"),
        ({"jobs": [JOB | {"reusable": True}]}, "reusable needs max_age"),
        ({"require": "any", "max_age": 5}, "max_age has no meaning with require='any'"),
        ({"group_by": "day", "match_parameters": {"day": "mon"}}, "both group_by and match_parameters"),
        ({"match_parameters": {"day": None}}, "match_parameters.day: None"),
    ],
)
def test_refused_by_name(given, message):
    with pytest.raises(ArgumentError, match=re.escape(message)):
        parse(BarrierArguments, {"jobs": [JOB]} | given)


def test_values_as_people_type_them_mean_the_same():
    clean = {
        "jobs": [JOB | {"workspace_id": 7, "ignore_codes": ["CANCELED"], "match_parameters": {"n": "1", "on": "true"}}],
        "if_status": "DONE",
        "max_age": timedelta(hours=1),
    }
    typed = {
        "jobs": ({"workspace_id": " 7", "job_id": "11 ", "ignore_codes": "canceled", "task_key": None},),
        "workspaces": {"7": " eu"},
        "match_parameters": {"on": True, "n": 1},
        "if_status": " Done",
        "on_backlog": "EACH",
        "max_age": "3600",
    }
    assert parse(BarrierArguments, typed).barrier() == parse(BarrierArguments, clean).barrier()


@pytest.mark.parametrize(
    ("given", "doubt"),
    [
        ({"if_status": "FAILED"}, "only once all of them have failed"),
        ({"ignore_codes": ["USER_CANCELLED"]}, "The nearest is USER_CANCELED."),
        ({"if_status": "FAILED", "require": "all"}, None),
        ({"if_status": "FAILED", "jobs": [JOB]}, None),
    ],
)
def test_doubts(given, doubt):
    doubts = list(parse(BarrierArguments, {"jobs": [JOB, OTHER]} | given).doubts())
    assert [doubt in text for text in doubts] == ([True] if doubt else [])


MIDNIGHT = datetime(2026, 12, 25, tzinfo=UTC)


@pytest.mark.parametrize(
    "since",
    [
        MIDNIGHT,
        date(2026, 12, 25),
        "2026-12-25",
        "20261225",
        " 2026-12-25t00:00:00z ",
        "2026-12-25 01:00:00+01:00",
        timedelta(hours=6),
        6 * 3600,
    ],
)
def test_spellings_of_since(since):
    window = parse(WindowArguments, {"since": since, "until": timedelta(hours=1)}).window(to_ms(MIDNIGHT) + 6 * HOUR)
    assert window[:2] == (to_ms(MIDNIGHT), to_ms(MIDNIGHT) + 7 * HOUR)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"since": "01/02/2026"}, "since: '01/02/2026' is not a time"),
        ({"since": timedelta(hours=-6)}, "already counts back"),
        ({"until": MIDNIGHT}, "until needs since"),
        ({"since": MIDNIGHT, "until": "2026-12-24"}, "until is not after since"),
    ],
)
def test_bad_windows(given, message):
    with pytest.raises(ArgumentError, match=message):
        parse(WindowArguments, given)

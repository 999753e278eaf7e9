"""How `xws check` and `xws replay` show calendars, and dates in each of their forms."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from tests.cli.test_check import details

_SOME_DAYS_AGO = datetime.now(UTC).replace(hour=20, minute=0, second=0, microsecond=0) - timedelta(days=3)
MONDAY = _SOME_DAYS_AGO - timedelta(_SOME_DAYS_AGO.weekday())
SPAN = "--since", MONDAY - timedelta(days=6), "--until", MONDAY + timedelta(days=2)
THURSDAY, FRIDAY, SATURDAY, TUESDAY = (f"{MONDAY + timedelta(days):%F}" for days in (-4, -3, -2, 1))
QUARTER = f"{MONDAY.year}-Q{(MONDAY.month + 2) // 3}"
FISCAL_YEAR = f"FY{MONDAY.year - (MONDAY.month < 4)}-APR"


def barrier(scene, job, **options):
    options = {"period": "day", "timezone": "Europe/Berlin", "days": "MON-FRI", "holidays": [FRIDAY]} | options
    return scene.dag_file(f"jobs=[JOBS[0] | {job!r}], **{options!r}")


def replayed(xws, path):
    [found] = xws("replay", path, *SPAN, "--json").json
    return found


@pytest.mark.parametrize(
    ("job", "options", "run", "label"),
    [
        ({"date_from": "d"}, {}, {"task_parameters": {"notebook_params": {"d": THURSDAY}}}, THURSDAY),
        ({"date_from": "d", "default_date": "0d"}, {}, {"parameters": {"d": ""}}, f"{MONDAY:%F}"),
        ({"date_from": "d"}, {}, {"parameters": {"d": f"{MONDAY.timestamp():.0f}000"}}, f"{MONDAY:%F}"),
        ({"date_offset": "-1B"}, {}, {}, THURSDAY),
        ({"timezone": "Asia/Singapore"}, {}, {}, TUESDAY),
        ({"match_parameters": {"e": ["DE", "ALL"]}}, {}, {"parameters": {"e": "ALL"}}, f"{MONDAY:%F}"),
        ({"date_offset": "-2d"}, {"workdays": SATURDAY}, {}, SATURDAY),
        ({"every": "quarter"}, {"period": "quarter"}, {}, QUARTER),
        ({"every": "year"}, {"period": "year"}, {}, str(MONDAY.year)),
        ({"every": "year"}, {"period": "year", "year_start": "APR"}, {}, FISCAL_YEAR),
        ({"every": "week", "date_offset": "-1d"}, {"period": "week", "week_start": "SUN"}, {}, f"{MONDAY:%G-W%V}-SUN"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, dict) else value,
)
def test_both_commands_put_a_run_under_its_date(xws, scene, job, options, run, label):
    scene.eu_sales.complete(end=MONDAY, trigger="PERIODIC", **run)
    path = barrier(scene, job, **options)
    checked = xws("check", path, "--json")

    assert checked.code == 0
    assert label in (shown := xws("replay", path, *SPAN)).out, shown.err
    assert any(f"its last runs are for {label} (" in each for each in details(checked, "ok"))
    assert [each["period"] for each in replayed(xws, path)["firings"]] == [label]


def test_not_before_is_shown_and_puts_off_the_close(xws, scene):
    scene.eu_sales.complete(end=MONDAY)
    path = barrier(scene, {"every": "week", "date_offset": "-3d"}, period="week", not_before="B+2 06:00")
    assert any("fires no earlier than" in each for each in details(xws("check", path, "--json"), "ok"))
    assert f"{TUESDAY} 06:00 CE" in " ".join(xws("replay", path, *SPAN).out.split())


def test_each_entry_of_one_job_has_its_own_lines(xws, scene):
    for entity, minutes in (("DE", 0), ("FR", 30)):
        scene.eu_sales.complete(end=MONDAY + timedelta(minutes=minutes), parameters={"entity": entity})
    jobs = "[JOBS[0] | {'match_parameters': {'entity': entity}} for entity in ('DE', 'FR')]"
    path = scene.dag_file(f"jobs={jobs}, period='day', timezone='UTC'")

    lines = details(xws("check", path, "--json"), "ok")
    assert [any(f"[entity={entity}]" in line for line in lines) for entity in ("DE", "FR")] == [True, True]
    [firing] = replayed(xws, path)["firings"]
    assert [each["entry"] for each in firing["upstream_completions"]] == ["entity=DE", "entity=FR"]
    assert "[entity=FR]" in xws("replay", path, *SPAN).out


@pytest.mark.parametrize(("code", "is_warned"), [("GB", True), ("GB-ENG", False), ("XECB", False)])
def test_check_lists_days_off_and_what_a_country_leaves_out(xws, scene, code, is_warned):
    checked = xws("check", barrier(scene, {}, holidays=code), "--json")
    assert any("its next days off are 20" in each for each in details(checked, "ok"))
    assert any("Easter Monday" in each for each in details(checked, "warning")) == is_warned


def test_an_email_beside_a_valid_token_is_told_to_go(xws, scene, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_EU", json.dumps(scene.eu.connection() | {"login": "me@example.com"}))
    [failure] = details(xws("check", "--conn", "eu", "--json"), "failed")
    assert "leave the connection's login empty" in failure
    assert "enew" not in failure
